"""Exports, and trimming what they hold."""

from contextlib import closing

import pytest

from fairtide.audit.export import export
from fairtide.audit.replay import replay
from fairtide.audit.trim import carry_out, plan_trim
from fairtide.audit.verdict import Check
from fairtide.log.contract import Message, Unavailable
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import last_whole_round
from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError, InputError
from fairtide.processors.replica import Replica
from fairtide.sdk import Pool
from support.memory_log import MemoryLog
from support.pools import Run, eventually, fairtide, job, send
from support.stories import Story, answer_of

PAST_MS = 1_700_000_000_000  # a pool whose time is ahead can't be trimmed


def tell(log, name="urgent"):
    story = Story(log, PAST_MS, min_snapshot_work=30)
    log.append(Topic.JOBS, [Message(b"garbage")])
    story.base = story.claim_across_a_snapshot(name)
    return story


@pytest.fixture
def story():
    return tell(MemoryLog())


@pytest.fixture
def exported(tmp_path_factory):
    def exported(log, *rounds):
        folder = tmp_path_factory.mktemp("export")
        export(log, folder, *rounds)
        return FolderLog(folder)

    return exported


def spans(log):
    return {topic: log.span(topic) for topic in Topic}


def started(log):
    return [each.uid for whole in Pool(log).rounds(0, follow=False) for each in whole.starts]


def test_every_range_of_rounds_replays_alone(story, exported):
    story.snapshot()
    story.play(story.pod("last"))
    for step in story.steps:
        number = step.record.number
        for last in (number, None):
            verdict = replay(exported(story.log, number, last), expect={number: step.hash})
            assert (verdict.fault, verdict.last_round) == (None, last or len(story.steps))
            assert verdict.stretches[-1].check is Check.REDECIDED
            assert verdict.stretches[-1].first_round <= number


def test_a_range_starts_at_its_snapshot_and_keeps_the_placements_still_open(story, exported):
    copy = exported(story.log, story.base + 1)
    first, _ = replay(copy).stretches
    assert (first.first_round, first.check) == (story.base, Check.SNAPSHOT)
    assert started(copy) == ["urgent"]


@pytest.mark.parametrize("rounds", [(99, None), (None, 99), (4, 3)])
def test_a_range_that_the_log_lacks_is_refused(story, tmp_path, rounds):
    with pytest.raises(InputError, match=r"has rounds 1 to|is before"):
        export(story.log, tmp_path / "copy", *rounds)
    assert not (tmp_path / "copy").exists()


def test_an_export_overwrites_nothing(story, tmp_path):
    (tmp_path / "rounds.avro").write_text("mine")
    for taken in (tmp_path, tmp_path / "rounds.avro"):
        with pytest.raises(InputError, match="already exists"):
            export(story.log, taken)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_a_failed_export_leaves_nothing_that_passes_for_one(story, tmp_path, monkeypatch):
    read = story.log.read

    def failing(topic, *span):
        if topic is Topic.LEDGER and any(tmp_path.iterdir()):
            raise Unavailable("gone")
        return read(topic, *span)

    monkeypatch.setattr(story.log, "read", failing)
    with pytest.raises(Unavailable):
        export(story.log, tmp_path)
    assert not any(tmp_path.iterdir())


def test_a_trim_that_could_lose_anything_is_refused(story, exported):
    before = spans(story.log)
    later = exported(story.log, story.base + 1)
    with pytest.raises(FairtideError, match="doesn't cover all that would be dropped"):
        plan_trim(story.log, later)
    with pytest.raises(FairtideError, match="another history"):
        plan_trim(story.log, exported(tell(MemoryLog(), "other").log))
    with pytest.raises(InputError, match="of pool elsewhere"):
        plan_trim(story.log, exported(tell(MemoryLog("elsewhere")).log))
    cut = exported(story.log)
    file = cut.folder / "jobs.avro"
    file.write_bytes(file.read_bytes()[:-30])
    with pytest.raises(FairtideError, match="doesn't verify"):
        plan_trim(story.log, cut)
    assert spans(story.log) == before


def test_a_trim_stops_at_the_export_and_at_the_round_asked_for(story, exported):
    early = exported(story.log)
    second = story.snapshot()
    assert plan_trim(story.log, exported(story.log)).snapshot_round == story.base
    story.play(story.pod("last"))
    whole = exported(story.log)
    assert plan_trim(story.log, early).snapshot_round == story.base
    assert plan_trim(story.log, whole, second - 1).snapshot_round == story.base
    carry_out(story.log, plan := plan_trim(story.log, whole))
    assert plan.snapshot_round == second
    assert [plan_trim(story.log, copy).drops for copy in (early, whole)] == [[], []]


def test_a_pool_works_wherever_a_trim_is_interrupted(story, exported):
    log, copy = story.log, exported(story.log)
    ledger = list(story.scheduler.ledger.dump())
    while drops := plan_trim(log, copy).drops:
        log.trim(drops[0].topic, drops[0].before_offset)
        replica = Replica(log)
        replica.catch_up()
        assert list(replica.state.ledger.dump()) == ledger
        assert replay(log).fault is None
        assert replay(exported(log)).fault is None
        assert started(log)[-1] == "urgent"
    assert log.span(Topic.REJECTS).start == 1


def test_on_kafka_everything_works_after_a_trim(kafka, pool, tmp_path):
    where = ["--brokers", kafka.brokers, "--pool", pool]
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        story = tell(log)
        done = answer_of("export", tmp_path / "first", *where)
        assert (done["first_round"], done["last_hash"]) == (1, story.steps[-1].hash)
        before = spans(log)
        refused = fairtide("trim", "--export", tmp_path / "first", *where)
        assert (refused.returncode, spans(log)) == (1, before)
        assert f"before round {story.base}" in refused.stdout
        assert "--yes" in refused.stderr

        assert answer_of("trim", "--export", tmp_path / "first", "--yes", *where)["trimmed"]
        assert all(log.span(Topic(name)).start for name in ("jobs", "rounds", "snapshots"))
        assert [each.uid for each in story.play(story.pod("same-leader"))] == ["same-leader"]
        story.scheduler.close()
        with Run(kafka.brokers, pool, tmp_path / "run.log"):
            send(log, job("new-leader"))
            eventually(lambda: last_whole_round(log).record.number > len(story.steps))
        assert started(log) == ["urgent", "same-leader", "new-leader"]
    watched = fairtide("watch", "--from-start", "--no-follow", *where)
    assert (watched.returncode, "new-leader" in watched.stdout) == (0, True)
    verdict = answer_of("replay", *where)
    assert answer_of("export", tmp_path / "second", *where)["first_round"] == story.base
    expect = f"{done['last_round']}:{done['last_hash']}"
    replayed = answer_of("replay", "--log", tmp_path / "second", "--expect", expect)
    assert replayed == verdict | {"proven_round": done["last_round"]}
    (life,) = answer_of("history", "urgent", *where)["lives"]
    assert [step["what"] for step in life["steps"]] == ["present", "ready", "succeeded"]
    assert [pod["pod"] for pod in answer_of("state", *where)["pods"]] == [
        *("default/new-leader", "default/same-leader")
    ]
