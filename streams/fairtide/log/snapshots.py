"""A ledger's state records as compressed chunks, and back."""

import zlib
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fairtide.log.codec import SLICE_BYTES, Codec, encode
from fairtide.log.contract import Damaged
from fairtide.model.rounds import SnapshotChunk, Tally, tally_of
from fairtide.model.state import StateRecord

_LENGTH_BYTES = 4


def framed(record: StateRecord) -> bytes:
    """A record as a snapshot holds it: after its length."""
    value = encode(record)
    return len(value).to_bytes(_LENGTH_BYTES) + value


def pack(
    number: int, framed_records: Iterable[bytes], engine_revision: int
) -> tuple[list[bytes], Tally, int]:
    """A snapshot's messages, its tally and its count of records.

    The tally is of the uncompressed slices, since zlib's output differs between builds.
    """
    records = list(framed_records)
    stream = b"".join(records)
    slices = [stream[at : at + SLICE_BYTES] for at in range(0, len(stream), SLICE_BYTES)]
    heading = SnapshotChunk(round=number, data=b"", engine_revision=engine_revision)
    chunks = [encode(replace(heading, data=zlib.compress(each, 1))) for each in slices]
    return chunks, tally_of(slices), len(records)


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
