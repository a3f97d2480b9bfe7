"""This release reads format version 1, as the committed fixture has it."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import msgspec
import pytest

from fairtide.audit.replay import replay
from fairtide.audit.verdict import Check
from fairtide.log.codec import Codec, encode
from fairtide.log.folder.log import FolderLog
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import RoundReader
from fairtide.log.schemas import TYPE_OF_NAME, own_schemas
from fairtide.model.changes import Decision, Figure, Hold, Kind
from fairtide.processors.replica import Replica
from support.stories import Story

FIXTURE = Path(__file__).parent.parent / "fixtures" / "format-1"
GOLDEN = json.loads((FIXTURE / "golden.json").read_text())


@pytest.fixture
def log(tmp_path):
    with closing(FolderLog(shutil.copytree(FIXTURE / "log", tmp_path / "log"))) as log:
        yield log


def includes(value, golden):
    """A later release may add fields."""
    if isinstance(golden, dict):
        return all(key in value and includes(value[key], golden[key]) for key in golden)
    if isinstance(golden, list):
        return len(value) == len(golden) and all(map(includes, value, golden))
    return value == golden


@pytest.mark.parametrize("name", GOLDEN)
def test_the_golden_bytes_of_each_record_type_keep_their_meaning(log, name):
    kind, value = TYPE_OF_NAME[f"fairtide.{name}"], bytes.fromhex(GOLDEN[name]["hex"])
    record = Codec(log).decode(value, kind)
    assert includes(msgspec.to_builtins(record), GOLDEN[name]["value"])
    if value.startswith(tuple(each.header for each in own_schemas(kind))):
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
    assert verdict.fault is None
    assert verdict.last_hash == last_whole_round(log).hash
    assert [(each.first_round, each.check) for each in verdict.stretches] == [(1, Check.APPLIED)]


def test_recovery_from_any_snapshot_gives_the_same_ledger(log):
    dumps = []
    for before in (1, None):
        replica = Replica(log, before=before)
        replica.catch_up()
        dumps.append(list(replica.state.ledger.dump()))
    assert dumps[0] == dumps[1]
    pods = replica.state.ledger.pods
    assert {id_: pod.state for id_, pod in pods.items()} == {
        "/large": "waiting",
        "/train-1": "running",
        "east/urgent": "running",
    }


def test_this_revision_goes_on_from_it(log):
    story = Story(log, last_whole_round(log).record.time_ms)
    assert [(each.kind, each.uid) for each in story.play(story.end("train-1"))] == [
        ("placed", "large")
    ]
    verdict = replay(log)
    assert verdict.fault is None
    assert [each.check for each in verdict.stretches] == [Check.APPLIED, Check.REDECIDED]
