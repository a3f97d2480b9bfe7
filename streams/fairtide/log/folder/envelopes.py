"""A block's envelopes as records, and back. All of a folder's records pass through here."""

import re
from collections.abc import Iterable, Iterator
from io import BytesIO
from typing import Any

import fastavro

from fairtide.log.contract import Record
from fairtide.log.memo import Memo
from fairtide.log.writers import long_bytes

ENVELOPE = fastavro.parse_schema(
    {
        "type": "record",
        "name": "fairtide.log.Envelope",
        "fields": [
            {"name": "offset", "type": "long", "doc": "The record's place in its topic."},
            {"name": "key", "type": ["null", "bytes"], "doc": "The record's key, if it has one."},
            {"name": "value", "type": "bytes", "doc": "The record, as it would be on Kafka."},
        ],
    }
)
_LONG = rb"[\x80-\xff]{0,7}[\x00-\x7f]"
# An offset's first byte and the rest of it, no key, and the value's length.
_plain_start = re.compile(rb"(?:[\x00-\x7f]|[\x80-\xff](%b))\x00(%b)" % (_LONG, _LONG)).match


def _unsigned(written: bytes | None) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(written or b""))


_numbers = Memo(_unsigned)
_longs = Memo(long_bytes)
_LOW_BYTES = [long_bytes(64 + low)[:1] for low in range(64)]
_high_bytes = Memo(lambda high: long_bytes(high << 6)[1:])


def records_in(block: bytes, count: int) -> list[Record]:
    """Plain ones take half of fastavro's time here. It reads the rest, and so judges all damage."""
    records, at = [], 0
    for _ in range(count):
        if start := _plain_start(block, at):
            # Avro doubles a number, and a negative one comes out odd.
            offset, size = _numbers[start[1]] << 7 | block[at] & 0x7F, _numbers[start[2]]
            value_at = start.end()
            if not (offset | size) & 1 and (end := value_at + (size >> 1)) <= len(block):
                records.append(Record(offset >> 1, block[value_at:end]))
                at = end
                continue
        (stream := BytesIO(block)).seek(at)
        fields: Any = fastavro.schemaless_reader(stream, ENVELOPE)
        records.append(Record(fields["offset"], fields["value"], fields["key"]))
        at = stream.tell()
    return records


def blocks_of(records: Iterable[Record], least_bytes: int) -> Iterator[tuple[int, bytes]]:
    """Each block's count of envelopes, and the bytes that fastavro would give for them."""
    parts: list[bytes] = []
    size_bytes = 0
    for record in records:
        offset, value, key = record.offset, record.value, record.key
        # Offsets don't recur, but all that follows their first byte does.
        start = (
            _LOW_BYTES[offset & 63] + _high_bytes[offset >> 6] if offset > 63 else _longs[offset]
        )
        keyed = b"\0" if key is None else b"\2" + _longs[len(key)] + key
        parts.append(envelope := b"".join((start, keyed, _longs[len(value)], value)))
        if (size_bytes := size_bytes + len(envelope)) >= least_bytes:
            yield len(parts), b"".join(parts)
            parts, size_bytes = [], 0
    if parts:
        yield len(parts), b"".join(parts)
