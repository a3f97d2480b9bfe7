"""One topic of a log folder: an Avro container file of (offset, key, value) envelopes."""

import mmap
import os
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import fastavro
from fastavro.schema import to_parsing_canonical_form

from fairtide.log.contract import Damaged, Record, Span
from fairtide.log.folder.envelopes import ENVELOPE, blocks_of, records_in
from fairtide.log.folder.manifest import Extent, Manifest
from fairtide.log.topics import Topic
from fairtide.log.writers import long_bytes

_CANONICAL_ENVELOPE = to_parsing_canonical_form(ENVELOPE)
_BLOCK_BYTES = 64 << 10
_MAX_BLOCK_BYTES = 4 << 20  # Fairtide's own end with the record that passes `_BLOCK_BYTES`
_CHECKSUM_CHUNK_BYTES = 1 << 20
SYNC_MARKER_BYTES = 16


def create_file(path: Path, sync_marker: bytes) -> Extent:
    with path.open("x+b") as file:
        fastavro.writer(file, ENVELOPE, [], codec="deflate", sync_marker=sync_marker)
        file.flush()
        os.fsync(file.fileno())
        return Extent(0, 0, 0, file.tell(), _crc32(file, 0, file.tell(), 0))


def extend_file(
    path: Path, extent: Extent, records: Iterable[Record], span: Span, sync_marker: bytes
) -> Extent:
    """Write records durably after the committed part, and return the extent that commits them."""
    count, length_bytes, crc32 = extent.records, extent.length_bytes, extent.crc32
    with path.open("ab") as file:
        file.truncate(length_bytes)  # a failed attempt may have left a tail
        for envelopes, data in blocks_of(records, _BLOCK_BYTES):
            packed = zlib.compress(data, 1, -zlib.MAX_WBITS)
            block = long_bytes(envelopes) + long_bytes(len(packed)) + packed + sync_marker
            length_bytes += file.write(block)
            count, crc32 = count + envelopes, zlib.crc32(block, crc32)
        file.flush()
        os.fsync(file.fileno())
    return Extent(span.start, span.end, count, length_bytes, crc32)


def _crc32(file: BinaryIO, start: int, end: int, crc32: int) -> int:
    file.seek(start)
    for at in range(start, end, _CHECKSUM_CHUNK_BYTES):
        crc32 = zlib.crc32(file.read(min(_CHECKSUM_CHUNK_BYTES, end - at)), crc32)
    return crc32


@contextmanager
def open_file(path: Path) -> Iterator[BinaryIO]:
    try:
        file = path.open("rb")
    except FileNotFoundError:
        raise Damaged(f"{path} is missing") from None
    except OSError as error:
        raise Damaged(f"{path} can't be read: {error.strerror}") from None
    with file:
        yield file


class TopicFile:
    """Reads a file as far as its manifest commits; or all of it, if it was plainly altered.

    An audit needs an altered file's records, to name the first round that they make wrong.
    """

    def __init__(self, file: BinaryIO, size_bytes: int, manifest: Manifest, topic: Topic) -> None:
        self._file = file
        self._size_bytes = size_bytes
        self._extent = manifest.topics[topic]
        with self._decoding(0):
            blocks = fastavro.block_reader(file)
            if to_parsing_canonical_form(blocks.writer_schema) != _CANONICAL_ENVELOPE:
                raise ValueError("its records aren't log envelopes")
            if blocks.codec not in ("deflate", "null"):
                raise ValueError("its blocks could unpack without limit")
        self._deflated = blocks.codec == "deflate"
        self._first_block = file.tell()
        self._marker = self._marker_before(self._first_block)
        self._rewritten = self._marker.hex() != manifest.sync_marker
        length = self._extent.length_bytes
        self._as_committed = (
            not self._rewritten
            and self._first_block <= length <= size_bytes
            and self._marker_before(length) == self._marker
            and (length == size_bytes or not manifest.closed)
        )
        self._limit = length if self._as_committed else size_bytes

    def records(self, start: int, end: int | None) -> Generator[Record, None, None]:
        skipping = start > self._extent.first_offset
        first_block = self._find(start) if skipping else self._first_block
        for block in self._blocks(first_block):
            for record in block:
                if end is not None and record.offset >= end:
                    return
                skipping = skipping and record.offset < start
                if not skipping:
                    yield record
        if not self._rewritten and self._size_bytes < self._extent.length_bytes:
            raise Damaged(self.shape_fault())

    def records_backwards(self, end: int) -> Generator[Record, None, None]:
        if fault := self.shape_fault():
            raise Damaged(fault)
        block_start = self._find(end)
        while block_start >= self._first_block:
            block = next(self._blocks(block_start), [])
            yield from (record for record in reversed(block) if record.offset < end)
            if block_start == self._first_block:
                return
            with self._mapped() as content:
                block_start = content.rfind(self._marker, 0, block_start - 1) + SYNC_MARKER_BYTES

    def shape_fault(self) -> str | None:
        """What shows without reading the records."""
        name, size, length = self._file.name, self._size_bytes, self._extent.length_bytes
        if self._as_committed:
            return None
        if self._rewritten:
            return f"{name} was rewritten, or belongs to another log"
        if size < length:
            return f"{name} is cut short: it has {size:,} of {length:,} bytes"
        if size > length:
            return f"{name} has {size - length:,} bytes more than were committed"
        return f"{name} doesn't end as it was committed"

    def fault(self) -> str | None:
        name, extent = self._file.name, self._extent
        if fault := self.shape_fault():
            return fault
        if _crc32(self._file, 0, self._limit, 0) != extent.crc32:
            return f"{name} doesn't match its checksum in the manifest"
        count, position = 0, extent.first_offset
        for record in self.records(position, None):
            if not position <= record.offset < extent.next_offset:
                return f"{name} has a record at offset {record.offset}, which is out of place"
            count, position = count + 1, record.offset + 1
        if count != extent.records:
            return f"{name} has {count:,} records, and the manifest says {extent.records:,}"
        return None

    def _find(self, offset: int) -> int:
        """Bisect by sync markers for the last block that begins at or before an offset."""
        low, high = self._first_block, self._limit
        if not self._as_committed:
            return low  # its offsets may be in any order
        with self._mapped() as content:
            while low + 1 < high:
                middle = (low + high) // 2
                marker = content.find(self._marker, middle - SYNC_MARKER_BYTES)
                block_start = marker + SYNC_MARKER_BYTES
                inside = marker >= 0 and block_start < high
                block = next(self._blocks(block_start, most=1), []) if inside else []
                if block and block[0].offset <= offset:
                    low = block_start
                else:
                    high = middle
        return low

    def _blocks(self, at: int, most: int | None = None) -> Iterator[list[Record]]:
        while at < self._limit:
            with self._decoding(at):
                self._file.seek(at)
                count, data = self._unpack_block()
                block = records_in(data, len(range(count)[:most]))
            at = self._file.tell()
            yield block

    def _unpack_block(self) -> tuple[int, bytes]:
        """How many envelopes the next block has, and their bytes. fastavro sets no limit."""
        count: Any = fastavro.schemaless_reader(self._file, "long")
        size_bytes: Any = fastavro.schemaless_reader(self._file, "long")
        if not 0 <= size_bytes <= _MAX_BLOCK_BYTES:
            raise ValueError("the block is too large")
        data = self._file.read(size_bytes)
        if self._file.read(SYNC_MARKER_BYTES) != self._marker:
            raise ValueError("no marker follows the block")
        if self._deflated:
            inflater = zlib.decompressobj(-zlib.MAX_WBITS)
            data = inflater.decompress(data, _MAX_BLOCK_BYTES)
            if not inflater.eof:
                raise ValueError("the block is cut short, or unpacks to too much")
        return count, data

    def _marker_before(self, at: int) -> bytes:
        self._file.seek(at - SYNC_MARKER_BYTES)
        return self._file.read(SYNC_MARKER_BYTES)

    def _mapped(self) -> mmap.mmap:
        return mmap.mmap(self._file.fileno(), self._limit, access=mmap.ACCESS_READ)

    @contextmanager
    def _decoding(self, at: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # fastavro and zlib raise a dozen kinds on bad bytes
            cut_short = self._size_bytes < self._extent.length_bytes
            raise Damaged(
                f"{self._file.name} can't be read from byte {at:,}: it is "
                + ("cut short or altered" if cut_short else "damaged or altered")
            ) from error
