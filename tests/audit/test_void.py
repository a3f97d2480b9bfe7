"""Messages that were committed without their round, and forgeries that pose as such."""

import json
import subprocess
from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.audit.export import export
from fairtide.audit.replay import replay
from fairtide.formats.times import format_time
from fairtide.log import commits
from fairtide.log.codec import Codec, encode, encode_all
from fairtide.log.contract import Message, OpenTransaction
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import BadRound
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Hold
from fairtide.model.rounds import Fragment, Tally, round_hash, tally_of
from fairtide.model.rows import QueueRow
from fairtide.processors.metric_state import recall_rows
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk import Pool
from fairtide.views.log_query import LogQuery
from support.attempts import commit_attempt
from support.faulty_log import Broker, Crash, FaultyLog
from support.memory_log import MemoryLog
from support.stories import Story
from support.views import core_hours


def crash_after_a_late_commit(pool, monkeypatch, *events):
    def commit_without_a_record(writer, *_):
        writer.commit({})
        raise Crash

    with monkeypatch.context() as patch:
        patch.setattr(commits, "commit_envelope", commit_without_a_record)
        with pytest.raises(Crash):
            pool.play(*events)
    pool.scheduler.close()


def starts(log):
    return [(r.number, each.uid) for r in Pool(log).rounds(1, follow=False) for each in r.starts]


def test_the_next_leader_makes_them_void(kafka, pool, pool_on, monkeypatch, tmp_path):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        for name in "ab":  # round 1 has a snapshot
            leader = pool_on(log)
            log.append(Topic.JOBS, [Message(b"garbage")])
            crash_after_a_late_commit(leader, monkeypatch, leader.node(), leader.job(name))
            assert "no round accounts for" in replay(log).fault.difference
            leader = pool_on(log)
            leader.play()
            leader.scheduler.close()
        verdict = replay(log)
        assert (verdict.fault, verdict.void_rounds) == (None, [1, 2])
        written = [Topic.DECISIONS, Topic.LEDGER, Topic.REJECTS, Topic.SNAPSHOTS]
        assert 2 * verdict.void_messages == sum(len(list(log.read(each))) for each in written)
        assert starts(log) == [(1, "a"), (2, "b")]
        export(log, tmp_path)
    assert replay(FolderLog(tmp_path)) == verdict


def test_a_trim_that_stopped_after_the_inputs_leaves_a_void_attempt_verifiable(pool_on):
    log = MemoryLog()
    leader = pool_on(log)
    placement = leader.play(leader.node(), leader.job("a")).changes[0]
    log.append(Topic.DECISIONS, [Message(encode(replace(placement, round=2, id="2-1")))] * 2)
    leader = pool_on(log, min_snapshot_work=1)
    while not leader.play(leader.node(), leader.job(f"j{len(leader.steps)}")).record.snapshot:
        pass
    for topic in INPUTS:
        log.trim(topic, log.span(topic).end)
    verdict = replay(log)
    assert (verdict.fault, verdict.void_rounds) == (None, [2])


def test_what_completed_a_commit_is_made_void_once(pool_on):
    faults = {"lost markers", "lost marker in rejects"}
    log = FaultyLog(Broker(), faults.__contains__)
    log.append(Topic.JOBS, [Message(b"garbage")])
    with pytest.raises(OpenTransaction):
        pool_on(log).play()
    faults.clear()
    for _ in range(2):  # the second leader starts from a snapshot, after the last reject
        leader = pool_on(log, min_snapshot_work=1)
        while not leader.play(leader.node()).record.snapshot:
            pass
    verdict = replay(log)
    assert (verdict.fault, verdict.void_rounds, verdict.rejects) == (None, [2], 1)


@pytest.mark.parametrize("number", [1, 2])
def test_only_the_fragments_of_the_round_at_hand_are_its_orphans(number):
    hold = Hold(
        round=1, unit="u", name="n", queue="q", priority=0, since_ms=0, nodes=("n" * 999,) * 1_200
    )
    log = MemoryLog()
    log.append(Topic.DECISIONS, list(map(Message, encode_all([hold, replace(hold, round=number)]))))
    found = commits._of_round(Codec(), 2, log.read_backwards(Topic.DECISIONS))
    assert [each.offset for each in found] == ([2, 3] if number == 2 else [])


@pytest.fixture
def claimed(pool_on):
    """A pool in whose round 2 a placement waits for its victim, for consumers to look up later."""
    log = FaultyLog(Broker())
    leader = pool_on(log)
    leader.play(leader.node(), leader.job("low", "4"))
    return log, leader.play(leader.job("urgent", "4", 9)).changes[-1]


FORGERIES = {
    "an earlier placement": lambda claim: replace(claim, node="elsewhere"),
    "an earlier placement's id": lambda claim: replace(claim, node="elsewhere", round=3),
    "the head of a record": lambda claim: Fragment(data=encode(claim)[:40], last=False),
    "a whole one in a fragment": lambda claim: Fragment(data=encode(claim), last=True),
}


@pytest.mark.parametrize("named", [False, True], ids=["left for the leader", "named by the forger"])
@pytest.mark.parametrize("forgery", FORGERIES)
def test_what_could_shadow_a_placement_is_never_void(claimed, pool_on, forgery, named):
    log, claim = claimed
    assert (claim.uid, claim.ready) == ("urgent", False)
    forged = encode(FORGERIES[forgery](claim))
    if named:
        commit_attempt(log, [forged], Tally(2, ""))
    else:
        log.lead().commit({Topic.DECISIONS: [Message(forged)]})
    leader = pool_on(log)
    leader.play(leader.node("n2"), leader.job("next"))
    fault = replay(log).fault
    assert fault.round == 3
    assert fault.difference.startswith("decisions holds")


def test_decisions_that_consumers_were_shown_are_never_void(claimed, pool_on, monkeypatch):
    log, claim = claimed
    forged = [encode(replace(claim, round=3, id="3-1", uid="forged", ready=True))]
    commit_attempt(log, forged, tally_of(forged))
    assert starts(log)[-1] == (3, "forged")
    with pytest.raises(BadRound, match=r"round 3: .* consumers may have acted on its decisions"):
        pool_on(log)

    shown = property(lambda _: None, lambda *_: None)
    with monkeypatch.context() as patch:  # the forger goes on to make the round honestly
        patch.setattr("fairtide.log.rounds.RoundReader.shown", shown, raising=False)
        pool_on(log).play()
    fault = replay(log).fault
    assert (fault.round, fault.difference[:20]) == (3, "consumers were shown")


def commit_rows(log, rows, **fields):
    """An attempt at the next round, with no decisions and whole rows."""
    last, values = last_whole_round(log), list(map(encode, rows))
    record = replace(
        last.record,
        number=last.record.number + 1,
        previous_hash=last.hash,
        inputs=tuple(replace(each, start=each.end, count=0) for each in last.record.inputs),
        decisions=tally_of(()),
        rows=tally_of(values),
        **fields,
    )
    envelope = replace(last.envelope, record=encode(record), hash=round_hash(encode(record)))
    commits.commit_round(log.lead(), {Topic.DECISIONS: [], Topic.LEDGER: values}, envelope, None)


@pytest.mark.parametrize("missing", ["rejects", "snapshot"])
def test_the_rows_of_a_void_attempt_reach_no_reader(missing):
    story = Story(log := MemoryLog())
    story.play(story.node(cpu="100"))
    story.play(story.pod("a", queue="a"), then_s=1_800)
    row = next(r for r in story.steps[-1].rows if isinstance(r, QueueRow) and r.name == "a")
    forged = replace(row, round=3, allocated={"cpu": "99"})
    commit_rows(log, [forged], refresh=False, **{missing: Tally(1, "")})
    assert forged not in recall_rows(log)[1]
    assert LogQuery(log).overview().stamp.round == 2
    story.scheduler = Scheduler(log, lambda: story.now_ms)
    story.play(then_s=1_800)
    story.play(story.end("a"))
    verdict = replay(log)
    assert (verdict.fault, verdict.void_rounds) == (None, [3])
    assert core_hours(LogQuery(log).usage()) == {"a": 1}


def test_the_time_of_a_void_attempt_misleads_no_search():
    story = Story(log := MemoryLog())
    for _ in range(2):
        story.play(story.node())
    commit_rows(log, [], rejects=Tally(1, ""), time_ms=story.now_ms + 90_000)
    story.scheduler = Scheduler(log, lambda: story.now_ms)
    story.play(story.node(), then_s=600)
    story.play(story.node())
    moment = format_time(story.steps[2].record.time_ms + 60_000)
    assert LogQuery(log, moment).overview().stamp.round == 3


def test_an_earlier_releases_consumer_passes_over_the_repairs(
    pool_on, old_release, monkeypatch, tmp_path
):
    faults = {"lost markers", "lost marker in decisions"}
    log = FaultyLog(Broker(), faults.__contains__)
    leader = pool_on(log)
    with pytest.raises(OpenTransaction):
        leader.play(leader.node(), leader.job("a"))
    faults.clear()
    leader = pool_on(log)
    crash_after_a_late_commit(leader, monkeypatch, leader.job("b"))
    pool_on(log).play()
    assert replay(log).void_rounds == [2, 2]
    export(log, tmp_path)
    watch = [old_release.program, "watch", "--log", tmp_path, "--no-follow", "--output", "json"]
    lines = subprocess.run(watch, capture_output=True, check=True).stdout.splitlines()
    assert [json.loads(line)["uid"] for line in lines] == ["a", "b"]
