"""Once each, through crashes and torn transactions, and what is said when something is lost."""

import json
from random import Random

import pytest

from fairtide.formats.times import wall_clock_ms
from fairtide.gateway.checkpoints import last_checkpoint
from fairtide.gateway.term import Term
from fairtide.log.codec import encode
from fairtide.log.contract import CommitUnknown, LogError, Message, Unavailable
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import find_snapshot
from fairtide.log.side_topics import CHECKPOINTS, FEED, team_topic
from fairtide.log.topics import Topic
from fairtide.model.events import ControlEvent, Mode, PolicyEvent
from support.backups import exported, restored
from support.gateway import Committer, LogWithSides, MemoryGateway, Runner, end, job, judge, outcome
from support.pools import settle

GRANTED = {"teams": {"a": {"max_priority": 1}}}


class Tearing(Committer):
    """A late commit takes what each topic has got so far, and the gateway dies with the rest."""

    def __init__(self, log, random):
        super().__init__(log)
        self._random = random

    def commit(self, batch):
        if self._random.random() > 0.2:
            return super().commit(batch)
        super().commit({t: each[: self._random.randint(0, len(each))] for t, each in batch.items()})
        raise CommitUnknown("torn")


@pytest.mark.parametrize("seed", range(8))
def test_the_feed_equals_the_rounds_and_each_message_counts_once_through_torn_commits(seed):
    random = Random(seed)
    gateway, runner, heard, tears = MemoryGateway(Runner.POLICY), Runner(random), 0, 0
    committer, is_down = Tearing(gateway.log, random), True
    for _ in range(120):
        sent = runner.due(gateway.now_s)
        for _ in range(random.randint(0, 4) if len(runner.unfinished) < 20 else 0):
            sent += runner.submit()
        for record in gateway.log.read(FEED, heard):
            sent += runner.hear(json.loads(record.value), gateway.now_s)
            heard = record.offset + 1
        for team, message in sent:
            gateway.write(team, message)
        try:
            if is_down:
                gateway.restart(committer)
            is_down = False
            gateway.turn(random.uniform(0, 0.8))
        except CommitUnknown:
            is_down, tears = True, tears + 1
        settle(gateway.scheduler)
    gateway.restart()
    gateway.settle()
    counts = judge(gateway.log, Runner.TEAMS)
    assert tears > 10
    assert min(counts.values()) > 0
    gateway.checkpoint()
    assert len(last_checkpoint(gateway.log).message().value) < 400


def test_a_verdict_stands_though_the_policy_changes_before_a_successor_reads_the_message():
    gateway = MemoryGateway(GRANTED)
    gateway.write("a", job("granted", priority=1))
    gateway.write("b", job("refused", priority=1))
    gateway.turn()
    gateway.trusted.set_policy({"teams": {"b": {"max_priority": 1}}})
    gateway.restart()
    assert [(each["kind"], each["team_uid"]) for each in gateway.settle()] == [
        ("refused", "refused"),
        ("placed", "granted"),
    ]


def test_a_successor_goes_on_in_the_middle_of_a_gang_and_finds_an_earlier_claim():
    gateway = MemoryGateway(GRANTED)
    gateway.send("a", job("low", 8))
    victim, claim = gateway.send("a", job("high", 8, priority=1))
    gateway.write("a", job("g", 99, gang_size=900), outcome(victim))
    gateway.checkpoint()
    gateway.restart()
    (ready,) = gateway.settle()
    assert (ready["kind"], ready["id"], ready["node"]) == ("ready", claim["id"], "n")
    assert judge(gateway.log, ["a"])["forwarded"] == 903


def test_no_checkpoint_accounts_for_what_has_not_settled_and_a_mark_mends_lost_markers(monkeypatch):
    gateway = MemoryGateway()
    ends, stuck = gateway.log.ends, gateway.log.ends([Topic.JOBS])
    gateway.checkpoint()
    gateway.write("a", job("j"))
    gateway.turn()
    committer_ends = lambda topics: ends(topics) | (stuck if FEED in topics else {})  # noqa: E731
    monkeypatch.setattr(gateway.log, "ends", committer_ends)
    written = ends([Topic.JOBS])[Topic.JOBS]
    for _ in range(12):
        gateway.turn(1)
    assert last_checkpoint(gateway.log).teams == {}
    assert ends([Topic.JOBS])[Topic.JOBS] == written + 1
    monkeypatch.undo()
    gateway.checkpoint()
    assert last_checkpoint(gateway.log).teams["a id"].offset == 1


def test_an_idle_gateway_writes_nothing():
    gateway = MemoryGateway()
    gateway.send("a", job("j"))
    gateway.checkpoint()
    ends = gateway.log.ends([FEED, CHECKPOINTS, Topic.JOBS])
    gateway.checkpoint()
    assert gateway.log.ends(list(ends)) == ends


def trim_to_a_new_snapshot(gateway):
    before = find_snapshot(gateway.log)
    for index in range(100):
        gateway.trusted.submit_job("t", {"cpu": 1}, uid=f"t{index}")
        settle(gateway.scheduler)
        gateway.trusted.report_end(f"t{index}")
        settle(gateway.scheduler)
        if index > 1 and (offset := find_snapshot(gateway.log)) != before:
            gateway.log.trim(Topic.ROUNDS, offset)
            gateway.log.trim(Topic.POLICY, gateway.log.span(Topic.POLICY).end)
            return next(envelopes(gateway.log))[2].number
    raise AssertionError("there is no snapshot")


def test_a_trim_that_passes_the_gateway_is_said_once_and_the_grants_outlive_it():
    gateway = MemoryGateway(GRANTED, min_snapshot_work=50)
    (placed,) = gateway.send("a", job("j"))
    gateway.checkpoint()
    first = trim_to_a_new_snapshot(gateway)
    gateway.restart()
    gateway.turn()
    gateway.restart()
    news = gateway.send("a", job("k", priority=1))
    (gap,) = (each for each in news if each["kind"] == "gap")
    assert (news[0], gap["after_round"], gap["round"]) == (gap, placed["round"], first)
    assert (news[-1]["kind"], news[-1]["team_uid"]) == ("placed", "k")


def test_a_first_gateway_on_a_trimmed_pool_starts_at_the_earliest_round_kept():
    gateway = MemoryGateway(GRANTED, min_snapshot_work=50)
    first = trim_to_a_new_snapshot(gateway)
    gateway.restart()
    news = gateway.send("a", job("k", priority=1))
    assert {each["kind"] for each in news} == {"placed"}
    assert news[0]["round"] >= first


def test_messages_that_expire_unread_are_said_once():
    gateway = MemoryGateway()
    gateway.write("a", job("lost"), end("lost"), job("kept"))
    gateway.log.trim(team_topic("a"), 2)
    gateway.turn()
    gateway.restart()
    expired, placed = gateway.settle()
    assert (expired["kind"], expired["offset"], expired["end_offset"]) == ("expired", 0, 2)
    assert placed["team_uid"] == "kept"


def test_it_stops_rather_than_repeat_everything():
    gateway = MemoryGateway()
    gateway.send("a", job("j"))
    gateway.checkpoint()
    other = MemoryGateway(cpus=1)
    other.send("a", job("k"))
    other.log.append(CHECKPOINTS, [last_checkpoint(gateway.log).message()])
    other.restart()
    with pytest.raises(LogError, match="which the pool's topics no longer have"):
        other.turn()
    gateway.log.trim(CHECKPOINTS, gateway.log.span(CHECKPOINTS).end)
    with pytest.raises(LogError, match="the topic gateway has no checkpoint"):
        gateway.restart()


def test_a_policy_that_the_scheduler_rejects_or_outdates_changes_no_grant():
    gateway = MemoryGateway()
    documents = {5: json.dumps(GRANTED), 4: "{}", 6: '{"teems": {}}'}
    events = [PolicyEvent(time_ms=1, version=v, document=each) for v, each in documents.items()]
    gateway.log.append(Topic.POLICY, [*(Message(encode(each)) for each in events), Message(b"x")])
    (placed,) = gateway.send("a", job("j", priority=1))
    assert placed["priority"] == 1


def test_it_stops_at_a_policy_that_only_the_scheduler_can_read():
    gateway = MemoryGateway(GRANTED)
    gateway.term.policies.unreadable[0] = "unknown key `later`"
    with pytest.raises(LogError, match="took a policy that this release can't read: unknown key"):
        gateway.settle()


def lose_and_export(tmp_path):
    lost = MemoryGateway(GRANTED)
    (placed,) = lost.send("a", job("before", 4))
    lost.checkpoint()
    return lost, placed, exported(lost.log, tmp_path / "export")


def resume_with_a_granted_job(gateway):
    gateway.trusted.emit([ControlEvent(time_ms=1, mode=Mode.RUNNING)])
    return gateway.send("a", end("before"), job("after", 8, priority=1))


@pytest.mark.parametrize("survive", [False, True], ids=["all lost", "its topics survive"])
def test_a_restored_pool_is_said_once_and_teams_keep_their_jobs_and_grants(tmp_path, survive):
    lost, before, folder = lose_and_export(tmp_path)
    log = restored(folder, wall_clock_ms(), LogWithSides())
    for topic in (FEED, CHECKPOINTS, team_topic("a")) if survive else ():
        log.append(topic, [Message(each.value, each.key) for each in lost.log.read(topic)])
    gateway = MemoryGateway(cpus=0, log=log)
    gateway.turn()
    gateway.restart()
    *earlier, notice, placed = resume_with_a_granted_job(gateway)
    assert earlier == [before] * survive
    assert (notice["kind"], notice["restored_from_round"]) == ("restored", before["round"])
    assert (placed["team_uid"], placed["ready"]) == ("after", True)


def test_a_gateway_that_led_the_empty_pool_starts_again_once_it_is_restored(tmp_path):
    *_, folder = lose_and_export(tmp_path)
    log = LogWithSides()
    early = Term(log, Committer(log))
    restored(folder, wall_clock_ms(), log)
    with pytest.raises(Unavailable, match="has been restored"):
        early.turn([])
    news = resume_with_a_granted_job(MemoryGateway(cpus=0, log=log))
    assert [each["kind"] for each in news] == ["restored", "placed"]
