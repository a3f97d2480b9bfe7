"""A block's envelopes as records. Every read of a folder passes through here."""

import re
from io import BytesIO
from typing import Any

import fastavro

from fairtide.log.contract import Record
from fairtide.log.memo import Memo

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
