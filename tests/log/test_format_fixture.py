"""This release reads format version 1, as the committed fixture has it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from fairtide.audit.replay import replay
from fairtide.audit.verdict import Check
from fairtide.engine import ENGINE_REVISION
from fairtide.log.codec import Codec, encode
from fairtide.log.folder import FolderLog
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import RoundReader
from fairtide.log.schemas import ALL_TYPES, own_schema
from fairtide.model.changes import Decision, Figure, Hold, Kind
from fairtide.processors.replica import Replica
from support.stories import Story

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format-1"
GOLDEN = json.loads((FIXTURE / "golden.json").read_text())
MEND = "raise ENGINE_REVISION or, if format 1 is unreleased, run tools/write_format_fixture.py"


@pytest.fixture
def log(tmp_path):
    with closing(FolderLog(shutil.copytree(FIXTURE / "log", tmp_path / "log"))) as log:
        yield log


def raise_revision(monkeypatch):
    for module in ("processors.step", "processors.scheduler", "audit.examiner"):
        monkeypatch.setattr(f"fairtide.{module}.ENGINE_REVISION", ENGINE_REVISION + 1)


def includes(value, golden):
    """A later release may add fields."""
    if isinstance(golden, dict):
        return all(key in value and includes(value[key], golden[key]) for key in golden)
    if isinstance(golden, list):
        return len(value) == len(golden) and all(map(includes, value, golden))
    return value == golden


@pytest.mark.parametrize("kind", ALL_TYPES, ids=lambda kind: kind.__name__)
def test_each_record_type_has_golden_bytes_that_keep_their_meaning(log, kind):
    assert kind.__name__ in GOLDEN, "add golden bytes for this record type"
    golden = GOLDEN[kind.__name__]
    value = bytes.fromhex(golden["hex"])
    record = Codec(log).decode(value, kind)
    assert includes(msgspec.to_builtins(record), golden["value"])
    if last_whole_round(log).record.engine_revision == ENGINE_REVISION:
        assert value.startswith(own_schema(kind).header), f"its schema has changed: {MEND}"
        assert encode(record) == value


def test_the_fixture_has_every_kind_of_happening(log):
    rounds = list(RoundReader(log).read())
    changes = [change for whole in rounds for change in whole.changes()]
    decisions = [change for change in changes if isinstance(change, Decision)]
    assert sum(whole.record.snapshot is not None for whole in rounds) > 1
    assert [reject.topic for whole in rounds for reject in whole.rejects()] == ["jobs"]
    assert [each.uid for each in decisions if each.kind is Kind.PREEMPTED] == ["serve"]
    assert [each.uid for each in decisions if each.gang] == ["train-0", "train-1"]
    assert {Hold, Figure} <= set(map(type, changes))


def test_the_fixture_replays(log):
    verdict = replay(log)
    assert verdict.fault is None, MEND
    assert verdict.last_hash == last_whole_round(log).hash


def test_a_later_revision_checks_its_chain_and_invariants(log, monkeypatch):
    raise_revision(monkeypatch)
    verdict = replay(log)
    assert verdict.fault is None
    assert [(each.first_round, each.check) for each in verdict.stretches] == [(1, Check.APPLIED)]


def test_recovery_from_any_snapshot_gives_the_same_ledger(log):
    dumps = []
    for before in (1, None):
        replica = Replica(log, before=before)
        replica.catch_up()
        dumps.append(list(replica.state.ledger.dump()))
    assert dumps[0] == dumps[1]
    pods = replica.state.ledger.pods.by_id
    assert {id_: pod.state for id_, pod in pods.items()} == {
        "/large": "waiting",
        "/train-1": "running",
        "east/urgent": "running",
    }


def test_a_later_revision_goes_on_from_it(log, monkeypatch):
    raise_revision(monkeypatch)
    story = Story(log, last_whole_round(log).record.time_ms)
    assert [(each.kind, each.uid) for each in story.play(story.end("train-1"))] == [
        ("placed", "large")
    ]
    verdict = replay(log)
    assert verdict.fault is None
    assert [each.check for each in verdict.stretches] == [Check.APPLIED, Check.REDECIDED]
