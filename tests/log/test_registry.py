"""What fills the schema slots, and what is read when they are full."""

import json
from io import BytesIO

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form

from fairtide.log import registry
from fairtide.log.codec import Codec, Unreadable, encode
from fairtide.log.contract import Message
from fairtide.log.released import RELEASED_INPUTS, digest_of_schema
from fairtide.log.rounds import RoundReader
from fairtide.log.schemas import INPUT_TYPES, header_of, own_schema, schema_definition
from fairtide.log.topics import Topic
from fairtide.model.changes import Ready
from fairtide.model.errors import InputError
from fairtide.model.events import PodEvent
from fairtide.model.rounds import SchemaRecord
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.step import State
from support.memory_log import MemoryLog

SLOTS = 40


@pytest.fixture(autouse=True)
def few_slots(monkeypatch):
    monkeypatch.setattr(registry, "MAX_SCHEMAS", SLOTS)
    monkeypatch.setattr(registry, "_MOST_WITHOUT_SLOT", SLOTS // 4)


def record(name, /, **types):
    fields = [{"name": field, "type": kind} for field, kind in types.items()]
    return {"type": "record", "name": f"fairtide.{name}", "fields": fields}


def register(log, *schemas):
    log.append(Topic.SCHEMAS, [Message(encode(SchemaRecord(json.dumps(each)))) for each in schemas])


def written(schema, **fields):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, fields)
    return header_of(to_parsing_canonical_form(schema)) + buffer.getvalue()


def refreshed(log):
    codec = Codec(log)
    codec.refresh()
    return codec


def enum(number):
    return {"type": "enum", "name": f"E{number}", "symbols": ["a"]}


NODE = record("NodeEvent", time_ms="long", name="string")
A_NODE = written(NODE, time_ms=1, name="n")


@pytest.fixture
def full():
    """Usable variants of inputs and outputs have taken all the room there is."""
    log = MemoryLog()
    register(log, *(record("NodeEvent", time_ms="long", name=enum(n)) for n in range(SLOTS)))
    register(
        log,
        *(record("Ready", round="long", decision="string", pod_id=enum(n)) for n in range(SLOTS)),
    )
    return log


@pytest.mark.parametrize(
    "unusable",
    [
        lambda n: record(f"Other{n}", x="long"),
        lambda n: record("NodeEvent", time_ms="long", name="string", **{f"x{n}": "long"}),
        lambda n: record("NodeEvent", name=enum(n)),
        lambda n: record("Shape", **{f"x{n}": "null"}),
        lambda n: record("Ready", round="long", decision="string", pod_id=enum(n)),
    ],
    ids=["unknown type", "unknown field", "missing field", "unsafe", "output"],
)
def test_a_schema_that_no_event_can_use_takes_no_slot(unusable):
    log = MemoryLog()
    register(log, *map(unusable, range(SLOTS)), NODE)
    assert refreshed(log).decode_event(Topic.NODES, A_NODE).name == "n"


def test_the_last_slot_is_given_and_no_more(monkeypatch):
    monkeypatch.undo()
    full = MemoryLog()
    *_, last = variants = [record("NodeEvent", time_ms="long", name=enum(n)) for n in range(4_096)]
    register(full, *variants, NODE)
    codec = refreshed(full)
    assert codec.decode_event(Topic.NODES, written(last, time_ms=1, name="a")).name == "a"
    with pytest.raises(InputError, match="came after the first 4,096"):
        codec.decode_event(Topic.NODES, A_NODE)


def test_other_releases_outputs_are_read_in_a_full_pool(full):
    older = record("Ready", decision="string", round="long", pod_id="string")
    later = record("Ready", round="long", decision="string", pod_id="string", carbon="long")
    fields = {"round": 1, "decision": "d", "pod_id": "p"}
    codec = Codec(full)
    with pytest.raises(Unreadable, match="not in the schemas topic"):
        codec.decode(written(older, **fields))
    register(full, older, later)
    assert codec.decode(written(older, **fields)) == Ready(**fields)
    with pytest.raises(Unreadable, match="doesn't know: carbon"):
        codec.decode(written(later, **fields, carbon=1))


def test_a_verdict_depends_on_nothing_but_the_log(full):
    def cause(codec, schemas_end):
        with pytest.raises(InputError) as refusal:
            codec.decode_event(Topic.NODES, A_NODE, schemas_end)
        return str(refusal.value)

    before = cause(Codec(), 0)
    register(full, NODE)
    codec = refreshed(full)
    after = cause(codec, codec.schemas_end)
    assert codec.decode(A_NODE).name == "n"
    with codec.trusting([A_NODE]):
        assert codec.decode_event(Topic.NODES, A_NODE).name == "n"
    assert (cause(codec, 0), cause(codec, codec.schemas_end)) == (before, after)


def test_an_earlier_releases_producer_is_read_in_a_full_pool(full, monkeypatch):
    text = to_parsing_canonical_form(NODE)
    monkeypatch.setitem(RELEASED_INPUTS, header_of(text), digest_of_schema(text))
    register(full, NODE | {"doc": "as in its .avsc file"})
    assert refreshed(full).decode_event(Topic.NODES, A_NODE).name == "n"


def test_a_schema_cannot_take_the_fingerprint_of_a_released_one(monkeypatch):
    monkeypatch.setitem(RELEASED_INPUTS, A_NODE[:10], digest_of_schema("another schema"))
    log = MemoryLog()
    register(log, NODE)
    with pytest.raises(InputError, match="not in the schemas topic"):
        refreshed(log).decode_event(Topic.NODES, A_NODE)


def test_what_a_later_leader_accepted_is_followed_in_a_full_pool(full, monkeypatch):
    shape = record("Shape", requests={"type": "map", "values": "string"}, fabric="string")
    register(full, shape)
    nested = written(shape, requests={"cpu": "1"}, fabric="")
    pod = written(schema_definition(PodEvent), time_ms=1, uid="u", name="p", shape=nested)
    full.append(Topic.JOBS, [Message(pod)])
    with monkeypatch.context() as later_release:
        later_release.setattr(registry, "MAX_SCHEMAS", SLOTS + 1)
        assert Scheduler(full).step()
    reader = RoundReader(full)
    (whole,) = reader.read()
    state = State(refreshed(full))
    state.apply(whole, reader.inputs(whole.record))
    (followed,) = state.ledger.pods.values()
    assert followed.event.shape.requests == {"cpu": "1"}


@pytest.mark.parametrize("kind", INPUT_TYPES, ids=lambda kind: kind.__name__)
def test_every_input_schema_is_listed_for_later_releases(kind):
    schema = own_schema(kind)
    line = f'"{schema.header[2:].hex()}": "{digest_of_schema(schema.text)}"'
    assert RELEASED_INPUTS.get(schema.header) == digest_of_schema(schema.text), (
        f"add {line} to log/released.py"
    )
