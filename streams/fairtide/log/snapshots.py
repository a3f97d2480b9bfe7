"""A ledger's state records as compressed chunks, and back."""

import zlib
from collections.abc import Iterable, Iterator

from fairtide.log.codec import SLICE_BYTES, Codec, encode
from fairtide.log.contract import Damaged
from fairtide.model.rounds import SnapshotChunk, Tally, tally_of
from fairtide.model.state import PodRecord, StateRecord, Tombstone

_LENGTH_BYTES = 4


class Draft:
    """An earlier dump, encoded a little at a time, so that `pack` encodes only what has changed."""

    def __init__(self, records: Iterable[StateRecord]) -> None:
        self._left = list(records)
        self._encoded: dict[object, tuple[StateRecord, bytes]] = {}

    @property
    def done(self) -> bool:
        return not self._left

    def advance(self, count: int) -> None:
        for _ in range(min(count, len(self._left))):
            record = self._left.pop()
            self._encoded[_identity(record)] = (record, encode(record))

    def encode(self, record: StateRecord) -> bytes:
        known = self._encoded.get(_identity(record))
        return known[1] if known and known[0] == record else encode(record)


def _identity(record: StateRecord) -> object:
    # Events can't be hashed, but a ledger dumps the very objects that it was given.
    if type(record) is PodRecord:
        return id(record.event)
    return record if type(record) is Tombstone else id(record)


def pack(
    number: int, records: Iterable[StateRecord], draft: Draft | None = None
) -> tuple[list[bytes], Tally, int]:
    """A snapshot's messages, its tally and its count of records.

    The tally is of the uncompressed slices, since zlib's output differs between builds.
    """
    stream, count = bytearray(), 0
    for value in map(draft.encode if draft else encode, records):
        stream += len(value).to_bytes(_LENGTH_BYTES) + value
        count += 1
    slices = [bytes(stream[at : at + SLICE_BYTES]) for at in range(0, len(stream), SLICE_BYTES)]
    chunks = [encode(SnapshotChunk(round=number, data=zlib.compress(each, 1))) for each in slices]
    return chunks, tally_of(slices), count


def slices_of(codec: Codec, number: int, chunks: Iterable[bytes]) -> Iterator[bytes]:
    """The uncompressed data of a round's chunks."""
    for value in chunks:
        chunk = codec.decode(value, SnapshotChunk)
        inflater = zlib.decompressobj()
        try:
            data = inflater.decompress(chunk.data, SLICE_BYTES + 1)
        except zlib.error:
            data = None
        if data is None or not inflater.eof or inflater.unused_data or chunk.round != number:
            raise Damaged("a chunk of its snapshot is damaged")
        yield data


def unpack(codec: Codec, number: int, chunks: Iterable[bytes]) -> Iterator[StateRecord]:
    """The state records of a snapshot whose tally has been checked."""
    stream, position = b"".join(slices_of(codec, number, chunks)), 0
    while position < len(stream):
        start = position + _LENGTH_BYTES
        position = start + int.from_bytes(stream[position:start])
        yield codec.decode(stream[start:position], StateRecord)
