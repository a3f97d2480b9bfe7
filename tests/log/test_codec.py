import json
import re
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path
from random import Random
from types import SimpleNamespace

import fastavro
import pytest
from fastavro.schema import to_parsing_canonical_form
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import NODEFAULT, Struct, inspect
from msgspec.structs import fields, force_setattr, replace

from fairtide.audit.replay import replay
from fairtide.log.codec import Codec, Unreadable, encode, encode_all
from fairtide.log.contract import MAX_RECORD_BYTES, Message
from fairtide.log.schemas import ALL_TYPES, header_of, own_schema, own_schemas, schema_definition
from fairtide.log.topics import Topic
from fairtide.log.writers import compile_writer
from fairtide.model.changes import Change, Hold, Ready
from fairtide.model.devices import Device
from fairtide.model.errors import InputError
from fairtide.model.events import GangSpec, NodeEvent, PodEvent, SyncEvent
from fairtide.model.limits import MAX_EVENT_BYTES, MAX_TIME_MS
from fairtide.model.rounds import SchemaRecord
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import Scheduler
from support.memory_log import MemoryLog

NODE = NodeEvent(time_ms=1, name="n", allocatable={"cpu": "4"})
POD = PodEvent(time_ms=1, uid="u", name="p", shape=Shape(requests={"cpu": "1"}), gang=GangSpec("g"))
OWN_SCHEMAS = sum(len(own_schemas(kind)) for kind in ALL_TYPES)
HUGE = b"\xfe\xff\xff\xff\xff\xff\xff\x7f"  # a length or count of 2^55
PRIMITIVES = {
    "null": st.none(),
    "boolean": st.booleans(),
    "long": st.integers(-(2**63), 2**63 - 1),
    "double": st.floats(allow_nan=False),
    "bytes": st.binary(max_size=200),
    "string": st.text(max_size=5) | st.just("é" * 100),
}


def filled(kind):
    """A value with something in every field."""
    match kind:
        case inspect.StructType() if kind.cls is PodEvent:  # an array has no cluster
            return PodEvent(**{f.name: filled(f.type) for f in kind.fields} | {"array_size": 0})
        case inspect.StructType():
            return kind.cls(**{field.name: filled(field.type) for field in kind.fields})
        case inspect.UnionType():
            return filled(kind.types[0])
        case inspect.VarTupleType(item_type=inspect.StructType(cls=cls)) if cls is Device:
            return (filled(kind.item_type),)  # no two have one name
        case inspect.VarTupleType():
            return (filled(kind.item_type),) * 2
        case inspect.DictType():
            return {"b": filled(kind.value_type), "é": filled(kind.value_type)}
        case inspect.EnumType():
            return list(kind.cls)[-1]
    samples = {"Str": "2", "Int": 7, "Float": 0.1, "Bool": True, "Bytes": b"\xff"}
    return samples[type(kind).__name__.removesuffix("Type")]


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.__name__)
@settings(max_examples=15, derandomize=True, deadline=None)
@given(data=st.data())
def test_a_compiled_writer_gives_the_bytes_of_fastavro(kind, data):
    schema, buffer = own_schema(kind).parsed, BytesIO()
    record, fields = data.draw(records_of(kind))
    fastavro.schemaless_writer(buffer, schema, fields)
    assert compile_writer(schema_definition(kind), b"", {})(record) == buffer.getvalue()


def verdict(decode, *arguments):
    try:
        return repr(decode(*arguments))
    except (InputError, Unreadable) as error:
        return str(error)


def thinned(value, random):
    """With some fields, at any depth, back at their defaults."""
    if isinstance(value, tuple):
        return tuple(thinned(each, random) for each in value)
    if not isinstance(value, Struct):
        return value
    for field in fields(value):
        changed = thinned(getattr(value, field.name), random)
        if not field.required and random.random() < 0.25:
            changed = field.default_factory() if field.default is NODEFAULT else field.default
        with suppress(InputError):
            value = replace(value, **{field.name: changed})
    return value


def by_fastavro_alone():
    codec = Codec()
    codec._quick = {}
    return codec


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.__name__)
def test_a_compiled_reader_gives_the_record_or_the_verdict_of_fastavro(kind):
    quick, slow, random = Codec(), by_fastavro_alone(), Random(kind.__name__)
    full = filled(inspect.type_info(kind))
    for value in map(encode, [full, *(thinned(full, random) for _ in range(19))]):
        assert repr(quick._quick[value[:10]](value)) == repr(slow.decode(value))
        for _ in range(20):
            at = random.randrange(10, len(value))
            put = random.choice([b"", b"\0", b"\1", b"\2", b"\x80", HUGE, random.randbytes(1)])
            changed = value[:at] + put + value[at + random.choice([0, 1, 1, 1, 2, 999]) :]
            assert verdict(quick.decode, changed) == verdict(slow.decode, changed), changed


@pytest.mark.parametrize("alike", [False, True])
@pytest.mark.parametrize(
    "changes",
    [
        *({"uid": text} for text in ("", "x" * 63, "x" * 64, "x" * 320, "x" * 321, "é" * 320)),
        *({"time_ms": number} for number in (-1, 0, MAX_TIME_MS, MAX_TIME_MS + 1)),
        *({"labels": dict.fromkeys(map(str, range(size)), "")} for size in (1_024, 1_025)),
        {"version": 2**63 - 1},
        {"name": ""},
        {"cluster": "a/b"},
        {"cluster": "east"},
    ],
    ids=lambda changes: str(changes)[:20],
)
def test_a_compiled_reader_keeps_each_limit(changes, alike):
    quick, unchecked = Codec(), replace(POD)
    for name, each in changes.items():
        force_setattr(unchecked, name, each)
    value = encode(unchecked)
    if alike:
        quick.decode_event(Topic.JOBS, encode(POD))
    expected = verdict(by_fastavro_alone().decode_event, Topic.JOBS, value)
    assert verdict(quick.decode_event, Topic.JOBS, value) == expected


def test_a_map_that_changes_between_two_records_is_written_as_it_then_is():
    labels = {"a": "1"}
    encode(replace(NODE, labels=labels))
    labels["a"] = "2"
    assert Codec().decode(encode(replace(NODE, labels=labels))).labels == {"a": "2"}


def test_a_number_past_64_bits_is_not_written():
    with pytest.raises(OverflowError):
        encode(replace(NODE, version=2**63))


@cache
def records_of(kind):
    """Building and validating a strategy costs more than drawing from it."""
    schema = own_schema(kind).parsed
    return arbitrary(schema, schema["__named_schemas"])


def arbitrary(schema, named):
    """Values of a schema, each as attributes and as fastavro takes it."""
    match named.get(schema, schema) if isinstance(schema, str) else schema:
        case list(branches):
            return st.one_of([arbitrary(branch, named) for branch in branches])
        case {"type": "array", "items": items}:
            pairs = st.lists(arbitrary(items, named), max_size=2)
            return pairs.map(lambda pairs: ([a for a, _ in pairs], [b for _, b in pairs]))
        case {"type": "map", "values": values}:
            pairs = st.dictionaries(st.text(max_size=3), arbitrary(values, named), max_size=8)
            return pairs.map(lambda d: ({k: d[k][0] for k in d}, {k: d[k][1] for k in sorted(d)}))
        case {"type": "record", "fields": fields}:
            pairs = st.fixed_dictionaries({f["name"]: arbitrary(f["type"], named) for f in fields})
            return pairs.map(
                lambda d: (SimpleNamespace(**{k: d[k][0] for k in d}), {k: d[k][1] for k in d})
            )
        case {"type": "enum", "symbols": symbols}:
            values = st.sampled_from(symbols)
        case primitive:
            values = PRIMITIVES[primitive]
    return values.map(lambda value: (value, value))


def register(log, schema):
    log.append(Topic.SCHEMAS, [Message(encode(SchemaRecord(json.dumps(schema))))])
    return header_of(to_parsing_canonical_form(schema))


def written_with(log, schema, fields):
    buffer = BytesIO()
    fastavro.schemaless_writer(buffer, schema, fields)
    return register(log, schema) + buffer.getvalue()


def with_field(kind, name, avro_type):
    schema = schema_definition(kind)
    return schema | {"fields": [*schema["fields"], {"name": name, "type": avro_type}]}


def pod_with(log, shape):
    fields = {"time_ms": 1, "uid": "u", "name": "p", "shape": shape}
    return written_with(log, schema_definition(PodEvent), fields)


def codec_of(log):
    codec = Codec(log)
    codec.refresh()
    return codec


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.__name__)
def test_every_record_type_comes_back_as_it_was(kind):
    record = filled(inspect.type_info(kind))
    assert Codec().decode(encode(record), kind) == record


def test_equal_values_have_equal_bytes_whatever_the_order_of_their_maps():
    def pod(pairs):
        return replace(POD, labels=dict(pairs), shape=Shape(requests=dict(pairs)))

    pairs = [("cpu", "1"), ("memory", "2")]
    assert encode(pod(pairs)) == encode(pod(pairs[::-1]))
    assert encode(pod(pairs).shape) == encode(pod(pairs[::-1]).shape)


def test_pods_of_one_shape_share_one_decoded_shape():
    codec = Codec()
    first, second = (codec.decode(encode(replace(POD, uid=uid))) for uid in "ab")
    assert first.shape is second.shape


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        (b"", "single-object encoding"),
        (b'{"name": "a node"}', "single-object encoding"),
        (b"\xc3\x01" + bytes(20), "0000000000000000, is not in the schemas topic"),
        (encode(NODE)[:-1], "cut short or malformed"),
        (encode(NODE) + b"xy", "2 bytes follow"),
        (own_schema(NodeEvent).header + HUGE, "cut short or malformed"),
        (encode(NODE).replace(b"\x02\x06cpu", HUGE + b"\x06cpu"), "cut short or malformed"),
        (encode(NODE).replace(b"cpu", b"\xff\xfe\xfd"), "cut short or malformed"),
        (encode(NODE).replace(b"cpu\x024", b"cpu\x02x"), "'x' is not a Kubernetes quantity"),
        (
            encode(replace(NODE, name="n" * 321)),
            "NodeEvent.name: its 321 characters are over the limit of 320",
        ),
        (encode(replace(NODE, time_ms=-1)), "time_ms"),
        (encode(replace(NODE, source="s" * MAX_EVENT_BYTES)), "over the limit of 524,288"),
        (encode(POD), "belongs in topic jobs, not nodes"),
        (encode(SyncEvent(time_ms=1, cluster="c", kind="pod", version=1)), "in topic pods"),
        (encode(Ready(round=1, decision="d", pod_id="p")), "a Ready doesn't belong here"),
    ],
    ids=range(15),
)
def test_a_bad_event_is_refused_with_its_cause(value, cause):
    with pytest.raises(InputError, match=cause):
        Codec().decode_event(Topic.NODES, value)


@settings(max_examples=500)
@given(st.sampled_from([NodeEvent, PodEvent]), st.integers(10, 900), st.binary(max_size=12))
def test_mangled_bytes_raise_nothing_but_a_cause(kind, at, noise):
    value = encode(filled(inspect.type_info(kind)))
    at %= len(value)
    with suppress(InputError):
        Codec().decode_event(Topic.PODS, value[:at] + noise + value[at + len(noise) :])


def test_an_older_writers_missing_fields_take_their_defaults():
    log = MemoryLog()
    fields = [{"name": "name", "type": "string"}, {"name": "time_ms", "type": "int"}]
    schema = {"type": "record", "name": "fairtide.NodeEvent", "fields": fields}
    value = written_with(log, schema, {"name": "n", "time_ms": 5})
    assert Codec(log).decode(value) == NodeEvent(time_ms=5, name="n")


def test_an_event_with_an_unknown_field_is_refused_and_an_output_stops_its_reader():
    log = MemoryLog()
    node = written_with(
        log, with_field(NodeEvent, "x", "long"), {"time_ms": 1, "name": "n", "x": 1}
    )
    fields = {"round": 1, "decision": "d", "pod_id": "p", "x": 1}
    ready = written_with(log, with_field(Ready, "x", "long"), fields)
    with pytest.raises(InputError, match="doesn't know: x"):
        codec_of(log).decode_event(Topic.NODES, node)
    with pytest.raises(Unreadable, match="Ready has fields that this release doesn't know: x"):
        Codec(log).decode(ready, Change)


def test_an_unknown_field_is_noticed_in_a_nested_record():
    log = MemoryLog()
    schema = schema_definition(PodEvent)
    gang = next(field for field in schema["fields"] if field["name"] == "gang")["type"][1]
    gang["fields"].append({"name": "x", "type": "long"})
    value = written_with(log, schema, {"time_ms": 1, "uid": "u", "deleted": True})
    with pytest.raises(InputError, match=r"doesn't know: gang\.x"):
        codec_of(log).decode_event(Topic.JOBS, value)


def test_a_shape_with_an_unknown_field_keeps_its_requests_and_is_blocked():
    log = MemoryLog()
    fields = {"requests": {"cpu": "3"}, "fabric": "gpu"}
    value = pod_with(log, written_with(log, with_field(Shape, "fabric", "string"), fields))
    codec = codec_of(log)
    shape = codec.decode_event(Topic.JOBS, value).shape
    assert shape.requests == {"cpu": "3"}
    assert [(each.reason, each.detail) for each in shape.blockers] == [
        ("unsupported-constraint", "unknown fields: fabric")
    ]
    with pytest.raises(InputError, match=r"shape: its schema, \w+, is not in the schemas topic"):
        codec.decode_event(Topic.JOBS, value, schemas_end=0)


@pytest.mark.parametrize(
    "hostile",
    [
        {"type": "array", "items": "null"},
        {"type": "array", "items": {"type": "record", "name": "Empty", "fields": []}},
        ["null", "fairtide.Shape"],
    ],
)
def test_a_schema_that_could_make_reading_endless_is_refused(hostile):
    log = MemoryLog()
    header = register(log, with_field(Shape, "x", hostile))
    value = pod_with(log, header + encode(Shape())[10:] + HUGE)
    with pytest.raises(InputError, match=r"takes no bytes|recursive"):
        codec_of(log).decode_event(Topic.JOBS, value)


def test_garbage_in_the_schemas_topic_is_passed_over_and_schemas_are_registered_once():
    log = MemoryLog()
    texts = ["{", "[" * 5000, '{"type": "record"}', '"nothing"', "7"]
    log.append(Topic.SCHEMAS, [Message(b"x"), *(Message(encode(SchemaRecord(t))) for t in texts)])
    for _ in range(2):
        Codec(log).register()
    assert log.span(Topic.SCHEMAS).end == 6 + OWN_SCHEMAS


@pytest.mark.parametrize("name", ["null", "array", "Outer"])
def test_a_bare_name_cannot_stand_for_another_type(name):
    log = MemoryLog()
    enum = {"type": "enum", "name": name, "namespace": "", "symbols": ["a"]}
    uses = [{"name": "items", "type": {"type": "array", "items": name}}]
    inner = {"type": "record", "name": "Inner", "namespace": "", "fields": uses}
    outer = {"type": "record", "name": "a.Outer", "fields": [{"name": "inner", "type": inner}]}
    schema = with_field(Shape, "x", enum)
    schema["fields"].append({"name": "y", "type": outer})
    value = pod_with(log, register(log, schema) + encode(Shape())[10:] + b"\0\2\0\0")
    with pytest.raises(InputError, match=r"has no namespace|not in the schemas topic"):
        codec_of(log).decode_event(Topic.JOBS, value)


@pytest.mark.parametrize("name", ["\\ud800", 'x","doc":"', ['x","doc":"']])
def test_a_name_that_would_alter_the_canonical_form_registers_nothing(name):
    log = MemoryLog()
    value = register(log, with_field(NodeEvent, name, "long")) + encode(NODE)[10:] + b"\0"
    with pytest.raises(InputError, match="is not in the schemas topic"):
        codec_of(log).decode_event(Topic.NODES, value)


def test_a_deep_schema_is_passed_over_however_much_stack_is_left():
    log, deep = MemoryLog(), "long"
    for _ in range(250):
        deep = {"type": "array", "items": deep}
    value = register(log, with_field(NodeEvent, "x", deep))
    with pytest.raises(InputError, match="is not in the schemas topic"):
        codec_of(log).decode_event(Topic.NODES, value)


def test_a_pool_whose_schema_slots_are_full_still_replays(monkeypatch):
    monkeypatch.setattr("fairtide.log.registry.MAX_SCHEMAS", 2)
    log = MemoryLog()
    for name in "AB":
        register(log, with_field(Shape, name, "long"))
    log.append(Topic.NODES, [Message(encode(NODE))])
    assert Scheduler(log).step()
    Codec(log).register()
    assert log.span(Topic.SCHEMAS).end == 2 + OWN_SCHEMAS
    assert replay(log).fault is None


def test_a_large_shape_with_unknown_fields_is_refused_unread():
    log = MemoryLog()
    header = register(log, with_field(Shape, "x", {"type": "array", "items": "boolean"}))
    value = pod_with(log, header + bytes(16 * 1024))
    with pytest.raises(InputError, match="16,394 bytes are over the limit of 16,384"):
        codec_of(log).decode_event(Topic.JOBS, value)


def test_an_output_too_large_for_one_message_travels_in_fragments():
    nodes = tuple(f"cluster/a-node-with-a-long-name-{index}" for index in range(60_000))
    hold = Hold(round=1, unit="u", name="n", queue="q", priority=0, since_ms=0, nodes=nodes)
    changes = [hold, Ready(round=1, decision="d", pod_id="p"), hold]
    values = encode_all(changes)
    assert max(map(len, values)) <= MAX_RECORD_BYTES
    assert Codec().decode_all(values, Change) == changes


def test_the_worked_example_in_the_docs_is_a_node():
    text = (Path(__file__).parents[2] / "docs" / "events.md").read_text()
    schema, listing = re.search(r"```json\n(.*?)```.*?```text\n(.*?)```", text, re.DOTALL).groups()
    value = bytes.fromhex("".join(line.partition("#")[0] for line in listing.splitlines()))
    log = MemoryLog()
    register(log, json.loads(schema))
    node = NodeEvent(time_ms=1_700_000_000_000, name="gpu-1", allocatable={"cpu": "32"})
    assert codec_of(log).decode_event(Topic.NODES, value) == node
    assert own_schema(SchemaRecord).header.hex(" ") in text
