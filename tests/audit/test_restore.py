"""Seeding an empty pool from an export."""

import json
import shutil
from collections import defaultdict
from contextlib import closing, suppress
from itertools import count
from pathlib import Path

import pytest
from msgspec.json import decode
from msgspec.structs import replace

from fairtide.audit import restore as restoring
from fairtide.audit.lineage import prove_link
from fairtide.audit.replay import replay
from fairtide.audit.restore import read_source, restore
from fairtide.audit.verdict import Check
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import LogError, Message, Unavailable
from fairtide.log.folder.archive import read_entry
from fairtide.log.folder.log import FolderLog
from fairtide.log.links import link_of
from fairtide.log.ranges import last_whole_round
from fairtide.log.schemas import header_of
from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError
from fairtide.model.events import ControlEvent, GangSpec, Mode, ObjectKind, SyncEvent
from fairtide.model.rounds import SchemaRecord
from fairtide.model.state import PodRecord
from fairtide.processors.contender import Contender
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk import Pool
from fairtide.views.live.store import COVERAGE, Key
from fairtide.views.live.tabulator import TABLES, Tabulator
from fairtide.views.records.stamps import Stamp
from fairtide.views.usage import carry
from fairtide.views.usage.accounts import Account, Coverage, Day, all_days
from fairtide.views.usage.carried import unpack
from fairtide.views.usage.days import period
from fairtide.views.usage.sums import Counted, summed
from support.backups import exported, replayed_across, restored, usage_of
from support.command import in_process
from support.faulty_log import Broker, Crash, FaultyLog
from support.memory_log import MemoryLog
from support.pools import send
from support.stories import Story, answer_of
from support.views import DAY_MS, HOUR_MS, Cluster, flat

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1" / "log"


def after_the_loss(story, folder, outage_ms=DAY_MS):
    now_ms = story.now_ms + outage_ms
    return Story(restored(folder, now_ms), now_ms + 1000)


def resume(story):
    return story.event(ControlEvent, mode=Mode.RUNNING)


def states(story):
    return {pod.event.uid: pod.state.value for pod in story.scheduler.ledger.pods.values()}


def told(decisions):
    return [(each.kind.value, each.uid) for each in decisions]


@pytest.fixture(scope="module")
def lost(tmp_path_factory):
    """`early` runs and `next` waits at the export. Afterwards `next` was placed in its stead."""
    story = Story(MemoryLog())
    story.play(
        story.policy(queues={"default": {"weight": 3}}), story.node(), story.pod("early", "4")
    )
    story.play(story.pod("next", "4"), story.pod("gone"), story.end("gone"))
    story.folder = exported(story.log, tmp_path_factory.mktemp("lost") / "export")
    story.source = read_source(story.folder, carry)
    story.exported = story.steps[-1]
    story.play(story.end("early"))
    return story


def test_jobs_stay_and_none_is_placed_until_submitters_have_told_what_happened(lost):
    story = after_the_loss(lost, lost.folder)
    assert story.play(story.node("n2"), story.pod("new")) == []
    assert states(story) == {"early": "running", "next": "waiting", "new": "waiting"}
    assert story.scheduler.ledger.policy == lost.scheduler.ledger.policy
    story.play(story.end("early"), story.pod("next", "4", node="n1", node_cluster="default"))
    (placed,) = story.play(resume(story))
    assert (placed.uid, placed.node) == ("new", "n2")
    assert placed.round > lost.steps[-1].record.number + DAY_MS
    verdict = replayed_across(story.log, lost.folder)
    assert verdict.fault is None
    assert [each.check for each in verdict.stretches] == ["redecided", "link", "redecided"]
    assert verdict.void_rounds == []


def test_a_pool_that_had_no_nodes_yet_begins_paused_too(tmp_path):
    old = Story(MemoryLog())
    old.play(old.policy())
    story = after_the_loss(old, exported(old.log, tmp_path))
    assert story.play(story.node(), story.pod("started-since")) == []


def test_the_outage_doesnt_let_a_retry_run_an_ended_job_again(lost):
    story = after_the_loss(lost, lost.folder)
    story.play(story.pod("gone"))
    assert "has ended" in story.steps[-1].rejects[0].cause


def test_a_second_restore_of_one_export_uses_no_number_again(lost):
    first = after_the_loss(lost, lost.folder)
    for _ in range(3):
        first.play(first.end("nobody"), then_s=0)
        first.now_ms += 1
    second = restored(lost.folder, first.now_ms)
    assert link_of(second).record.number > first.steps[-1].record.number


def test_a_consumer_with_a_checkpoint_of_the_lost_pool_is_told_where_to_go_on(lost):
    story = after_the_loss(lost, lost.folder)
    story.play(story.end("early"), resume(story))
    link, pool = link_of(story.log), Pool(story.log)
    for step in (lost.exported, lost.steps[-1]):
        with pytest.raises(LogError, match=f"restored.*after {link.record.number}:{link.hash}"):
            pool.rounds(after=(step.record.number, step.hash))
    number = link.record.number
    for start in ({"after": (number, link.hash)}, {"start": number}, {"start": 0}):
        assert [s.uid for r in pool.rounds(**start, follow=False) for s in r.starts] == ["next"]


def test_a_claim_waits_again_and_its_victims_answer_still_counts(tmp_path):
    old = Story(MemoryLog())
    old.play(old.node(), old.pod("low", "4"))
    victim, _ = old.play(old.pod("urgent", "4", priority=9), then_s=1)
    story = after_the_loss(old, exported(old.log, tmp_path))
    assert states(story) == {"low": "preempted", "urgent": "waiting"}
    assert told(story.play(story.answer(victim), resume(story))) == [("placed", "urgent")]
    assert [s.uid for r in Pool(story.log).rounds(0, follow=False) for s in r.starts] == ["urgent"]
    assert replayed_across(story.log, tmp_path).fault is None


def test_an_operators_pause_and_a_producers_schema_carry_over(tmp_path):
    old = Story(MemoryLog())
    fields = [{"name": "time_ms", "type": "long"}, {"name": "name", "type": "string"}]
    schema = {"name": "fairtide.NodeEvent", "type": "record", "fields": fields}
    text = json.dumps(schema, separators=(",", ":"))
    old.log.append(Topic.SCHEMAS, [Message(encode(SchemaRecord(text)))])
    old.play(old.node(), pause := old.event(ControlEvent, mode=Mode.PAUSED, note="kernel"))
    story = after_the_loss(old, exported(old.log, tmp_path))
    story.log.append(Topic.NODES, [Message(header_of(text) + b"\x02\x04n2")])
    story.play()
    assert story.scheduler.ledger.control == pause
    assert set(story.scheduler.ledger.nodes) == {"default/n1", "default/n2"}


class Bridge:
    def __init__(self, story, epoch, cluster="default"):
        self.story, self.about = story, {"cluster": cluster, "epoch": epoch, "version": 5}

    def node(self, name="n1", cpu="4"):
        return self.story.node(name, cpu, bridged=True, **self.about)

    def pod(self, name, cpu="1", **fields):
        return self.story.pod(name, cpu, **self.about, **fields)

    def member(self, name, **fields):
        return self.pod(name, gang=GangSpec(name="train", size=2), **fields)

    def syncs(self):
        kinds = (ObjectKind.NODE, ObjectKind.POD)
        return [self.story.event(SyncEvent, kind=kind, **self.about) for kind in kinds]


def test_nothing_is_stopped_or_placed_on_what_a_bridge_said_before_the_loss(tmp_path):
    old = Story(MemoryLog())
    bridge = Bridge(old, 7)
    running = [bridge.member(name, node="n1") for name in ("train-0", "train-1")]
    limited = [bridge.pod(name, node="n1", limit_s=3600) for name in ("done", "late")]
    old.play(bridge.node(), *running, *limited, bridge.pod("waits", "2"), *bridge.syncs(), then_s=1)
    old.play(old.end("train-1", deleted=True, phase="failed", **bridge.about | {"version": 6}))
    story = after_the_loss(old, exported(old.log, tmp_path))

    survivor = Bridge(story, old.now_ms)  # it had started after the export
    assert story.play(survivor.node("n2"), *survivor.syncs(), then_s=3600) == []
    assert set(states(story)) == {"train-0", "done", "late", "waits"}

    bridge = Bridge(story, story.now_ms)
    late = bridge.pod("late", node="n1", limit_s=3600)
    listed = [bridge.member("train-0", node="n1"), bridge.member("train-2"), late]
    assert story.play(bridge.node(), bridge.syncs()[0], *listed[:1]) == []
    decided = story.play(*listed[1:], bridge.pod("waits", "2"), bridge.syncs()[1], then_s=1)
    assert {*told(decided)} >= {("preempted", "late"), ("placed", "train-2")}
    assert [each.uid for each in decided if each.kind != "placed"] == ["late"]
    assert replayed_across(story.log, tmp_path).fault is None


def test_a_hold_outlasts_the_outage_and_the_pause_ends_with_the_last_cluster(tmp_path):
    def listing(story, epoch):
        near, far = Bridge(story, epoch), Bridge(story, epoch, "far")
        first = near.pod("first", node="n1", limit_s=30 * 86_400, created_ms=1)
        big = near.pod("big", "4", created_ms=1)
        return [near.node(), first, big, *near.syncs()], [far.node(), *far.syncs()]

    old = Story(MemoryLog())
    near, far = listing(old, 7)
    old.play(*near, *far, then_s=1)
    (hold,) = old.scheduler.ledger.holds.values()
    story = after_the_loss(old, exported(old.log, tmp_path), 2 * DAY_MS)
    near, far = listing(story, story.now_ms)
    story.play(*near, then_s=1)
    assert story.scheduler.ledger.mode is Mode.PAUSED
    story.play(*far, then_s=1)
    assert story.scheduler.ledger.mode is Mode.RUNNING
    assert [(h.round, h.nodes) for h in story.scheduler.ledger.holds.values()] == [
        (hold.round, hold.nodes)
    ]
    assert replayed_across(story.log, tmp_path).fault is None


def live_usage(log):
    """From views that start with no tables, and restart after their first turn."""
    tables = defaultdict(dict)
    for _ in range(2):
        with closing(Tabulator(log, tables.__getitem__)) as tabulator:
            update = tabulator.advance(log.span(Topic.ROUNDS).end)
        for key in TABLES:
            tables[key] |= {field: value for field, value in update.fields[key].items() if value}
    coverage = decode(tables[Key.POSITIONS][COVERAGE], type=Coverage)
    days = [decode(each, type=Day) for each in tables[Key.DAYS].values()]
    accounts = [decode(each, type=Account) for each in tables[Key.ACCOUNTS].values()]
    stamp = Stamp(pool=log.pool, round=coverage.round, time_ms=coverage.time_ms)
    counted = Counted(stamp, all_days(days, accounts, coverage.time_ms), ())
    usage = summed(counted, period(None, None), by=())
    return flat(usage), [gap.cause.value for gap in coverage.gaps]


def test_usage_is_kept_through_two_restores_and_the_outages_are_gaps(tmp_path):
    cluster = Cluster(MemoryLog())
    for _ in range(20):
        cluster.churn()
    log, now_ms, (before, _) = cluster.log, cluster.now_ms, usage_of(cluster.log)
    for losses in (1, 2):
        now_ms += 2 * DAY_MS
        log = restored(exported(log, tmp_path / str(losses)), now_ms)
        story = Story(log, now_ms)
        story.play(then_s=3600)
        assert usage_of(log) == live_usage(log) == (before, ["lost"] * losses)
        story.play(story.end("nobody"), then_s=0)
        after, now_ms = usage_of(log)[0], story.now_ms
        assert sum(after.values()) > sum(before.values())
        assert live_usage(log)[0] == (before := after)


def test_a_pool_that_has_rounds_is_refused_and_its_leader_goes_on(lost):
    other = Story(MemoryLog())
    other.play(other.node())
    with pytest.raises(FairtideError, match="has rounds, up to 1"):
        restored(lost.folder, lost.now_ms, other.log)
    assert told(other.play(other.pod("a"))) == [("placed", "a")]


def test_a_finished_restore_can_be_repeated_only_until_a_scheduler_goes_on(lost):
    source, log = read_source(lost.folder, carry), MemoryLog()
    first, again = restore(source, log), restore(source, log)
    assert (first.written, again) == (True, replace(first, written=False))
    Story(log, lost.now_ms).play()
    with pytest.raises(FairtideError, match="has gone on to round"):
        restore(source, log)


def test_an_export_that_doesnt_verify_is_refused_before_kafka_is_asked(lost, tmp_path):
    where = ("--brokers", "127.0.0.1:1", "--pool", "p")
    forged = in_process("restore", "--log", lost.folder, *where, "--expect", f"2:{'0' * 64}")
    assert (forged.returncode, "doesn't verify at round 2" in forged.stderr) == (1, True)
    assert "is no export" in in_process("restore", "--log", tmp_path, *where).stderr
    jobs = shutil.copytree(lost.folder, tmp_path / "cut") / "jobs.avro"
    jobs.write_bytes(jobs.read_bytes()[:-20])
    assert "doesn't verify" in in_process("restore", "--log", jobs.parent, *where).stderr


class Seat:
    term = 1
    stand = sit_out = resign = staticmethod(lambda: None)
    confirm = staticmethod(lambda: True)


def striking(*faults):
    """Each is a name, and how many of its chances pass first."""
    chances = defaultdict(count)

    def happens(name):
        if (name, next(chances[name])) in faults:
            happens.struck = True
            return True
        return name == "lost marker in ledger"

    happens.struck = False
    return happens


@pytest.mark.parametrize(
    "fault",
    [
        *("crash in a transaction", "crash after a commit", "stray abort", "stray commit"),
        *("unknown commit, lost", "unknown commit, landing later", "unknown commit, landed"),
        *("lost markers", "outage"),
    ],
)
@pytest.mark.parametrize("then", [None, ("crash in a transaction", 4)])
def test_a_restore_can_be_run_again_after_a_fault_at_any_point(lost, fault, then):
    source, exports = lost.source, [read_entry(lost.folder)]
    for chance in count(0, 7 if fault == "outage" else 1):
        broker = Broker(lambda: lost.now_ms)
        happens, log = striking((fault, chance)), FaultyLog(broker)
        with suppress(Crash, LogError):
            restore(source, FaultyLog(broker, striking(*filter(None, [then])) if then else happens))
        if then:
            with suppress(Crash, LogError):
                restore(source, FaultyLog(broker, happens))
        if not happens.struck:
            assert chance
            break
        restore(source, log)
        story = Story(log, lost.now_ms)
        assert told(story.play(story.end("early"), resume(story))) == [("placed", "next")]
        prove_link(log, verdict := replay(log), exports, carry)
        assert (verdict.fault, verdict.links[0].proven) == (None, True)


def test_schedulers_wait_for_a_restore_that_has_begun_and_then_read_what_came_early(lost):
    source, broker = read_source(lost.folder, carry), Broker(lambda: lost.now_ms)
    idle, standby = (Contender(FaultyLog(broker), Seat(), Scheduler) for _ in range(2))
    idle.turn()
    with pytest.raises(Crash):
        restore(source, FaultyLog(broker, striking(("crash after a commit", 0))))
    log, epoch = FaultyLog(broker), broker.epoch
    send(log, lost.pod("sent-early"))
    with pytest.raises(LogError, match="taken over"):
        idle.turn()
    for contender in (idle, standby):
        assert (contender.turn(), contender.awaits_restore, broker.epoch) == (None, True, epoch)
    with pytest.raises(Unavailable, match="not finished"):
        Scheduler(log)
    assert "not finished" in replay(log).fault.difference
    with pytest.raises(FairtideError, match="unfinished restore of another export"):
        restored(FIXTURE, lost.now_ms, log)
    restore(source, log)
    standby.turn()
    standby.turn()
    assert {"/early", "/sent-early"} <= set(standby.scheduler.ledger.pods)


def _without_early(ledger):
    kept = [r for r in ledger.dump() if not (isinstance(r, PodRecord) and r.event.uid == "early")]
    return type("Forged", (), {"dump": staticmethod(lambda: kept)})


@pytest.mark.parametrize(
    ("forgery", "finding"),
    [
        ("state", "its state doesn't follow from round 2"),
        ("usage", "the usage that it carries"),
        ("hash", "another hash for round 2"),
    ],
)
def test_a_forged_link_with_sound_hashes_is_caught(lost, monkeypatch, forgery, finding):
    source, log, honest = read_source(lost.folder, carry), MemoryLog(), restoring.linked_ledger
    if forgery == "state":
        monkeypatch.setattr(restoring, "linked_ledger", lambda *all_: _without_early(honest(*all_)))
    elif forgery == "usage":
        source = replace(source, usage=replace(unpack(source.usage), accounts=[]).packed())
    else:
        source.state.hash = "0" * 64
    number = restore(source, log).round
    alone = replay(log)
    assert (alone.fault, [link.proven for link in alone.links]) == (None, [False])
    fault = replayed_across(log, lost.folder).fault
    assert (fault.round, finding in fault.difference) == (number, True), fault
    assert replay(log, expect={2: lost.exported.hash}).verified == (forgery != "hash")


def test_a_link_is_no_way_to_slip_a_snapshot_into_a_running_pool(lost):
    story = Story(MemoryLog())
    story.play(story.node())
    last = last_whole_round(story.log)
    inputs = tuple(replace(span, start=span.end, count=0) for span in last.record.inputs)
    link = link_of(restored(lost.folder, lost.now_ms)).record
    forged = replace(link, number=2, restored_from=1, previous_hash=last.hash, inputs=inputs)
    story.log.append(Topic.ROUNDS, [Message(encode(restoring._enveloped(forged)))])
    assert "only a log's first round" in replay(story.log).fault.difference
    with pytest.raises(LogError, match="only a log's first round"):
        Replica(story.log, before=1).catch_up()


def test_an_export_of_the_first_release_restores_and_every_command_reads_the_result(tmp_path):
    with closing(FolderLog(FIXTURE)) as old, closing(Replica(old)) as replica:
        replica.catch_up()
        before, now_ms = usage_of(old)[0], replica.state.ledger.now_ms + HOUR_MS
    running = {id_ for id_, pod in replica.state.ledger.pods.items() if pod.state == "running"}
    with closing(restored(FIXTURE, now_ms, FolderLog.create(tmp_path / "new"))) as log:
        story = Story(log, now_ms)
        assert story.play() == []
        assert usage_of(log) == (before, ["lost"])
        pods = story.scheduler.ledger.pods
        assert {id_ for id_ in pods if pods[id_].state == "running"} == running != set()
        story.play(resume(story), story.node("fresh"), story.pod("after"))
        story.play(story.end("after"))
        assert {Codec(log).decode(r.value) for r in log.read(Topic.SCHEMAS)} >= {
            Codec().decode(r.value) for r in old.read(Topic.SCHEMAS)
        }
    where = ("--log", tmp_path / "new")
    verdict = answer_of("replay", *where, "--restored-from", FIXTURE)
    checks = [each["check"] for each in verdict["stretches"]]
    assert checks == [Check.APPLIED, Check.LINK, Check.REDECIDED]
    assert "add --restored-from" in in_process("replay", *where).stdout
    for command in (["history", "after"], ["state"], ["what-if"], ["queues"], ["rounds"]):
        assert answer_of(*command, *where)
    assert answer_of("export", tmp_path / "again", *where)["last_hash"] == verdict["last_hash"]
