"""What programs of other releases read is written with the oldest schema that holds it."""

import json
from pathlib import Path
from typing import get_args

import pytest
from msgspec.structs import replace

from fairtide.log.codec import Codec, encode
from fairtide.log.schemas import (
    ADDITIONS,
    HEADER_BYTES,
    INPUT_TYPES,
    own_schema,
    own_schemas,
    schema_definition,
)
from fairtide.model.changes import Change, Decision, Hold, Kind
from fairtide.model.events import GroupEvent, ObjectKind, PodEvent, SyncEvent
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.model.shape import Shape

GOLDEN = json.loads((Path(__file__).parents[1] / "fixtures/format-1/golden.json").read_text())
SHARED = [*INPUT_TYPES, *get_args(Change), RoundRecord, RoundEnvelope]
SHAPE = Shape(requests={"cpu": "1"})
POD = PodEvent(time_ms=1, uid="u", name="p", shape=SHAPE)
SYNC = SyncEvent(time_ms=1, cluster="c", kind=ObjectKind.USAGE, version=1)
HOLD = Hold(round=1, unit="u", name="n", queue="q", priority=0, since_ms=0, nodes=("c/n",))
DECISION = Decision(
    round=1, id="d", kind=Kind.PLACED, pod="p", uid="u", job=True, cluster="c", node="n",
    queue="q", priority=0,
)  # fmt: skip


def first_header(kind):
    return bytes.fromhex(GOLDEN[kind.__name__]["hex"])[:HEADER_BYTES]


@pytest.mark.parametrize("kind", [each for each in SHARED if each.__name__ in GOLDEN])
def test_the_first_releases_schema_is_still_written(kind):
    assert own_schemas(kind)[-1].header == first_header(kind), "list what is new in ADDITIONS"


@pytest.mark.parametrize("kind", ADDITIONS)
def test_an_added_field_is_unset_by_default(kind):
    defaults = {each["name"]: each.get("default", 1) for each in schema_definition(kind)["fields"]}
    assert not any(defaults[name] for added in ADDITIONS[kind] for name in added.fields)


@pytest.mark.parametrize(
    ("plain", "news"),
    [
        (SHAPE, {"time_limit_seconds": 60}),
        (SHAPE, {"deadline_seconds": 60}),
        (SHAPE, {"role": "worker"}),
        (SHAPE, {"placeholder": True}),
        (SHAPE, {"awaits_volumes": True}),
        (POD, {"gang_run": "r"}),
        (POD, {"workload": "Job/train"}),
        (POD, {"nominated_node": "n"}),
        (POD, {"queue_alias": "q"}),
        (GroupEvent(time_ms=1, name="g"), {"roles": {"worker": 2}}),
        (GroupEvent(time_ms=1, name="g"), {"succeeded": 2}),
        (SYNC, {"kind": ObjectKind.BUDGET}),
        (DECISION, {"guest": True}),
        (DECISION, {"despite_budget": True}),
        (HOLD, {"amounts": ({"cpu": "1"},)}),
        (HOLD, {"limits": ("q",)}),
        (HOLD, {"request": {"cpu": "1"}}),
        (HOLD, {"overdue": True}),
    ],
)
def test_only_a_record_with_something_new_takes_the_new_schema(plain, news):
    kind, novel = type(plain), replace(plain, **news)
    assert encode(plain).startswith(first_header(kind))
    assert encode(novel).startswith(own_schema(kind).header)
    assert [Codec().decode(encode(each)) for each in (plain, novel)] == [plain, novel]


def test_a_pods_shape_is_written_likewise():
    for shape in (SHAPE, replace(SHAPE, time_limit_seconds=60), SHAPE):
        pod = PodEvent(time_ms=1, uid="u", name="p", shape=shape)
        assert encode(shape) in encode(pod)
        assert Codec().decode(encode(pod)) == pod
