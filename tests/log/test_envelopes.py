import random
from io import BytesIO

import fastavro
from msgspec.structs import asdict

from fairtide.log.contract import Record
from fairtide.log.folder.envelopes import ENVELOPE, blocks_of, records_in


def by_fastavro(block, count):
    stream = BytesIO(block)
    envelopes = [fastavro.schemaless_reader(stream, ENVELOPE) for _ in range(count)]
    return [Record(each["offset"], each["value"], each["key"]) for each in envelopes]


def outcome(read, block, count):
    try:
        return read(block, count)
    except (EOFError, IndexError, OverflowError, ValueError) as error:
        return type(error)


def test_a_block_reads_as_fastavro_reads_it_whole_or_damaged():
    pick = random.Random(1)
    for _ in range(2_000):
        stream = BytesIO()
        for _ in range(3):
            envelope = {
                "offset": pick.choice([0, 63, 64, 8_191, 8_192, 2**40, 2**63 - 1, -1, -200]),
                "key": pick.choice([None, None, b"", b"key"]),
                "value": pick.randbytes(pick.choice([0, 1, 5, 63, 64])),
            }
            fastavro.schemaless_writer(stream, ENVELOPE, envelope)
        block = bytearray(stream.getvalue())
        assert records_in(bytes(block), 3) == by_fastavro(block, 3)
        block[pick.randrange(len(block))] = pick.randrange(128)
        damaged = bytes(block[: pick.choice([None, pick.randrange(len(block))])])
        assert outcome(records_in, damaged, 3) == outcome(by_fastavro, damaged, 3)


def test_blocks_are_written_as_fastavro_writes_their_envelopes():
    pick = random.Random(2)
    offsets = [*range(200), 8_191, 8_192, 2**40, 2**63 - 1]
    records = [
        Record(offset, pick.randbytes(pick.choice([0, 63, 64])), pick.choice([None, b"", b"key"]))
        for offset in offsets
    ]
    stream = BytesIO()
    for record in records:
        fastavro.schemaless_writer(stream, ENVELOPE, asdict(record))
    blocks = list(blocks_of(records, 1_000))
    assert b"".join(block for _, block in blocks) == stream.getvalue()
    assert [each for count, block in blocks for each in by_fastavro(block, count)] == records
    assert all(1_000 <= len(block) < 1_100 for _, block in blocks[:-1])
