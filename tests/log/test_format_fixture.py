"""This release reads what each release wrote, as the committed fixtures have it."""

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
from fairtide.model.devices import device_names
from fairtide.processors.replica import Replica
from support.backups import replayed_across
from support.stories import Story

FIXTURES = Path(__file__).parent.parent / "fixtures"
FIRST, SECOND = "format-1", "format-1-revision-2"  # of 0.1.0 and 0.2.0
GOLDEN = {
    (fixture, name): each
    for fixture in (FIRST, SECOND)
    for name, each in json.loads((FIXTURES / fixture / "golden.json").read_text()).items()
}


@pytest.fixture
def log(request, tmp_path):
    shutil.copytree(FIXTURES / getattr(request, "param", FIRST), tmp_path, dirs_exist_ok=True)
    with closing(FolderLog(tmp_path / "log")) as log:
        yield log


def of_the(*fixtures):
    return pytest.mark.parametrize("log", fixtures, indirect=True)


def includes(value, golden):
    """A later release may add fields."""
    if isinstance(golden, dict):
        return all(key in value and includes(value[key], golden[key]) for key in golden)
    if isinstance(golden, list):
        return len(value) == len(golden) and all(map(includes, value, golden))
    return value == golden


@pytest.mark.parametrize(("fixture", "name"), GOLDEN)
def test_the_golden_bytes_of_each_record_type_keep_their_meaning(fixture, name):
    golden = GOLDEN[fixture, name]
    kind, value = TYPE_OF_NAME[f"fairtide.{name}"], bytes.fromhex(golden["hex"])
    with closing(FolderLog(FIXTURES / fixture / "log")) as log:
        record = Codec(log).decode(value, kind)
    assert includes(msgspec.to_builtins(record), golden["value"])
    if value.startswith(tuple(each.header for each in own_schemas(kind))):
        assert encode(record) == value


def test_the_first_fixture_has_every_kind_of_happening(log):
    rounds = list(RoundReader(log).read())
    changes = [change for whole in rounds for change in whole.changes()]
    decisions = [change for change in changes if isinstance(change, Decision)]
    assert sum(whole.record.snapshot is not None for whole in rounds) > 1
    assert [reject.topic for whole in rounds for reject in whole.rejects()] == ["jobs"]
    assert [each.uid for each in decisions if each.kind is Kind.PREEMPTED] == ["serve"]
    assert [each.uid for each in decisions if each.gang] == ["train-0", "train-1"]
    assert {Hold, Figure} <= set(map(type, changes))


@of_the(SECOND)
def test_the_second_fixture_has_what_its_release_added(log):
    changes = [change for whole in RoundReader(log).read() for change in whole.changes()]
    last = {each.uid: each for each in changes if isinstance(each, Decision)}
    devices = {uid: device_names(each.devices) for uid, each in last.items() if each.devices}
    assert devices == {
        "claiming": ["card-0"],
        "halves[0]": ["0"],
        "halves[1]": ["0"],
        "guest": ["0"],
    }
    assert (last["guest"].guest, last["limited"].reason) == (True, "timed-out")
    assert any(each.amounts for each in changes if isinstance(each, Hold))


@pytest.mark.parametrize(
    ("log", "check"), [(FIRST, Check.APPLIED), (SECOND, Check.REDECIDED)], indirect=["log"]
)
def test_a_fixture_replays(log, check):
    """While its revision is this one, that takes the same decisions and the same bytes."""
    verdict = replay(log)
    assert verdict.fault is None
    assert verdict.last_hash == last_whole_round(log).hash
    assert [(each.first_round, each.check) for each in verdict.stretches] == [(1, check)]


@of_the(SECOND)
def test_a_restored_pool_replays_across_its_link(log, tmp_path):
    with closing(FolderLog(tmp_path / "restored")) as restored:
        verdict = replayed_across(restored, log.folder)
    assert verdict.fault is None
    assert [each.check for each in verdict.stretches] == ["redecided", "link", "redecided"]


@pytest.mark.parametrize(
    ("log", "some_pods"),
    [
        (FIRST, {"/large": "waiting", "/train-1": "running", "east/urgent": "running"}),
        (SECOND, {"/claiming": "running", "/ranked-0": "waiting", "/limited": "preempted"}),
    ],
    indirect=["log"],
)
def test_recovery_from_any_snapshot_gives_the_same_ledger(log, some_pods):
    dumps = []
    for before in (1, None):
        replica = Replica(log, before=before)
        replica.catch_up()
        dumps.append(list(replica.state.ledger.dump()))
    assert dumps[0] == dumps[1]
    pods = replica.state.ledger.pods
    assert {id_: pods[id_].state for id_ in some_pods} == some_pods


def test_this_revision_goes_on_from_the_first(log):
    story = Story(log, last_whole_round(log).record.time_ms)
    assert [(each.kind, each.uid) for each in story.play(story.end("train-1"))] == [
        ("placed", "large")
    ]
    verdict = replay(log)
    assert verdict.fault is None
    assert [each.check for each in verdict.stretches] == [Check.APPLIED, Check.REDECIDED]
