import json
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from fairtide.engine import Engine
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import CommitUnknown, Fenced, LogError, Message, Unavailable
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.rounds import BadRound, RoundReader, find_round, find_snapshot
from fairtide.log.schemas import header_of
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Decision
from fairtide.model.errors import InputError
from fairtide.model.events import PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.rounds import SchemaRecord
from fairtide.model.rows import NodeRow, PodRow
from fairtide.processors import scheduler as scheduler_module
from fairtide.processors import step as step_module
from fairtide.processors.contender import Contender
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.step import State
from fairtide.sdk import Pool
from support.fault_simulation import Seat, World
from support.faulty_log import Broker, FaultyLog
from support.memory_log import MemoryLog
from support.pools import end, foreign_pod, job, node, send, settle


@pytest.fixture
def log():
    return MemoryLog()


@pytest.fixture
def kafka_log(kafka, pool):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        yield log


def lead(log, **settings):
    return Scheduler(log, lambda: 1_000, **settings)


def placed(steps):
    changes = [change for step in steps for change in step.changes]
    return [each.uid for each in changes if isinstance(each, Decision) and each.kind == "placed"]


def churn(log, scheduler, numbers):
    for number in numbers:
        send(log, node("n"), job(f"j{number}"), end(f"j{number - 3}"))
        settle(scheduler)


def assert_replays(log):
    with closing(RoundReader(log)) as reader:
        state = State(reader.codec)
        reader.codec.refresh()
        for whole in reader.read():
            assert state.redo(whole.record, reader.inputs(whole.record)).hash == whole.hash
        assert state.last


def without(log, topic, offset, instead=None):
    """A copy of the log in which one record is removed or changed."""
    copy = MemoryLog()
    for each in Topic:
        values = [record.value for record in log.read(each)]
        if each is topic:
            values[offset : offset + 1] = [instead] if instead else []
        copy.append(each, list(map(Message, values)))
    return copy


def test_an_idle_pool_writes_nothing(log):
    scheduler = lead(log)
    assert scheduler.step() is None
    send(log, node("n"), job("a"))
    assert placed(settle(scheduler)) == ["a"]
    spans = [log.span(topic) for topic in Topic]
    assert scheduler.step(0.01) is None
    assert lead(log).step() is None
    assert [log.span(topic) for topic in Topic] == spans


def test_a_step_hands_over_exactly_what_it_committed(log):
    send(log, node("n"), job("a"))
    log.append(Topic.JOBS, [Message(b"garbage")])
    step = lead(log).step()
    (whole,) = RoundReader(log).read()
    assert (whole.record, whole.hash) == (step.record, step.hash)
    assert (whole.changes(), whole.rows(), whole.rejects()) == (
        step.changes,
        step.rows,
        step.rejects,
    )


def test_a_deadline_brings_a_round_without_input(log):
    now_ms = 1_000
    scheduler = Scheduler(log, lambda: now_ms)
    document = parse_policy({"round": {"max_jobs_per_round": 1}}).document()
    send(log, PolicyEvent(time_ms=1, document=document), node("n"), job("a"), job("b"))
    assert placed(settle(scheduler)) == ["a"]
    now_ms = scheduler.next_deadline_ms
    assert placed(settle(scheduler)) == ["b"]


def test_a_rejects_cause_never_echoes_a_large_payload(log):
    send(log, PolicyEvent(time_ms=1, document=json.dumps({"k" * 10_000: 1})))
    (reject,) = lead(log).step().rejects
    assert (reject.topic, reject.offset, len(reject.cause) <= 300) == ("policy", 0, True)


def test_a_backlog_is_read_to_its_end_before_anything_is_placed(log):
    send(log, *(node(f"n{index}") for index in range(8)), job("a"))
    send(log, *(foreign_pod(f"f{index}", on=f"n{index}") for index in range(7)))
    steps = settle(lead(log, max_batch_records=3))
    assert [step.record.decided for step in steps] == [False] * 5 + [True]
    assert [(each.uid, each.node) for step in steps for each in step.changes] == [("a", "n7")]
    assert_replays(log)


def test_a_backlogs_nodes_and_pods_all_get_their_rows(log):
    send(log, node("n1"), node("n2"), *(job(name, cpu="9") for name in "abcde"))
    rows = [row for step in settle(lead(log, max_batch_records=2)) for row in step.rows]
    assert {row.name for row in rows if isinstance(row, NodeRow)} == {"n1", "n2"}
    assert {row.id for row in rows if isinstance(row, PodRow)} == {f"/{name}" for name in "abcde"}


def test_a_leader_that_dies_within_a_backlog_leaves_a_round_due(log):
    send(log, node("n"), job("a"), job("b"))
    assert not lead(log, max_batch_records=2).step().record.decided
    assert placed(settle(lead(log))) == ["a", "b"]


@pytest.mark.parametrize("topic", INPUTS)
def test_a_flood_that_outruns_the_scheduler_starves_no_decision(log, topic):
    scheduler = lead(log, max_batch_records=5)
    send(log, node("n", cpu="100"))
    settle(scheduler)
    steps = []
    for number in range(40):
        send(log, node("n", cpu="100"), job(f"j{number}"))
        log.append(topic, [Message(b"flood")] * 20)
        steps.append(scheduler.step())
    assert max(sum(span.count for span in step.record.inputs) for step in steps) == 5
    assert "-" * 17 not in "".join("+" if step.record.decided else "-" for step in steps)
    assert placed(steps)[:2] == ["j0", "j1"]


def test_a_flood_of_large_records_is_read_in_batches_of_bounded_size(log, monkeypatch):
    monkeypatch.setattr(scheduler_module, "MAX_BATCH_BYTES", 1_000_000)
    log.append(Topic.JOBS, [Message(b"x" * 300_000)] * 10)
    assert [len(step.rejects) for step in settle(lead(log))] == [4, 4, 2]


def test_a_new_leader_reads_the_whole_backlog_before_it_uses_new_nodes(log):
    send(log, node("n", cpu="30"), job("a"))
    send(log, *(foreign_pod(f"f{index}", on="n", cpu="1") for index in range(30)))
    assert placed(settle(lead(log, max_batch_records=2))) == []


def test_recovery_gives_the_same_ledger_without_deciding(log, monkeypatch):
    first = lead(log)
    churn(log, first, range(5))
    log.append(Topic.NODES, [Message(b"garbage")])
    churn(log, first, range(5, 10))
    with monkeypatch.context() as patch:
        patch.delattr(Engine, "decide")
        second = lead(log)
    assert list(second.ledger.dump()) == list(first.ledger.dump())
    churn(log, second, range(10, 12))
    assert_replays(log)


def test_recovery_needs_nothing_from_before_the_latest_snapshot(log):
    first = lead(log, min_snapshot_work=40)
    churn(log, first, range(42))
    latest = next(RoundReader(log, find_snapshot(log)).read())
    assert latest.record.number > 30
    assert_replays(log)
    log.trim(Topic.ROUNDS, latest.offset)
    for topic, span in latest.envelope.spans.items():
        log.trim(Topic(topic), span.start)
    for span in latest.record.inputs:
        log.trim(Topic(span.topic), span.end)
    assert list(lead(log).ledger.dump()) == list(first.ledger.dump())


def test_a_large_snapshot_is_encoded_over_several_rounds_with_the_same_bytes(log):
    send(log, node("n"))
    scheduler = lead(log, min_snapshot_work=1)
    settle(scheduler)
    send(log, *(job(f"j{number}") for number in range(-3, 800)))
    settle(scheduler)
    churn(log, scheduler, range(5))
    sizes = [whole.record.snapshot_records for whole in RoundReader(log).read()]
    assert [size > 800 for size in sizes[1:]] == [False, False, False, False, True, False]
    assert_replays(log)


def test_a_new_engine_revision_starts_with_a_snapshot(log, monkeypatch):
    churn(log, lead(log), range(3))
    for module in (step_module, scheduler_module):
        monkeypatch.setattr(module, "ENGINE_REVISION", 999)
    (step,) = settle(lead(log))
    assert (step.record.engine_revision, step.record.snapshot.count) == (999, 1)


def test_nobody_leads_or_stands_after_a_round_of_a_later_revision(log, monkeypatch):
    seat = Seat(SimpleNamespace(elected="another"))
    standby = Contender(log, seat)
    churn(log, lead(log), range(2))
    standby.turn()
    assert standby.warm
    with monkeypatch.context() as patch:
        for module in (step_module, scheduler_module):
            patch.setattr(module, "ENGINE_REVISION", 999)
        later = lead(log)
        settle(later)
    with pytest.raises(LogError, match="round 3 was made by engine revision 999"):
        standby.turn()
    send(log, job("unfenced"))
    assert later.step()
    with monkeypatch.context() as patch:
        patch.setattr(scheduler_module, "ENGINE_REVISION", 1)
        with pytest.raises(LogError, match="this release has 1, so it can't lead"):
            lead(log)


def test_a_leader_whose_log_was_rewound_does_not_begin_again():
    outages = []
    log = FaultyLog(Broker(), lambda fault: fault in outages)
    contender = Contender(log, Seat(World(0)))
    for name in "abc":
        send(log, node("n"), job(name))
        contender.turn()
    outages.append("unknown commit, lost")
    send(log, job("d"))
    with pytest.raises(CommitUnknown):
        contender.turn()
    log.broker = Broker()
    with pytest.raises(LogError, match="they reached round 2, and end at round 0"):
        contender.turn()


def test_a_leader_that_is_voted_out_with_a_round_unread_reads_the_log_anew(monkeypatch):
    monkeypatch.setattr(RoundReader, "has_more", lambda _: False)  # as Kafka's, before it fetches
    world, broker = World(0), Broker()

    def input_arrives_during_a_commit(fault):
        if fault == "pause after a commit":
            send(FaultyLog(broker, lambda _: False), job("late"))
        return False

    seat = Seat(world)
    contender = Contender(FaultyLog(broker, input_arrives_during_a_commit), seat)
    send(FaultyLog(broker, lambda _: False), node("n"))
    while not contender.turn():
        pass
    assert (contender.turn().record.number, contender.scheduler.confirmed_round) == (2, 1)
    world.elected, seat.term = "another", 0
    contender.turn()
    assert (contender.scheduler, contender.warm, contender.round) == (None, True, 2)


def test_a_standby_keeps_following_and_takes_over(log):
    first, standby = lead(log, min_snapshot_work=20), Replica(log)
    for number in range(8):
        churn(log, first, [number])
        standby.catch_up()
        assert list(standby.state.ledger.dump()) == list(first.ledger.dump())
    churn(log, first, [8])
    second = lead(log, replica=standby)
    send(log, job("last"))
    with pytest.raises(Fenced):
        first.step()
    with pytest.raises(LogError, match="has stopped"):
        first.step()
    assert placed(settle(second)) == ["last"]
    assert_replays(log)


def test_a_leader_that_was_told_an_old_end_commits_no_round_twice(monkeypatch):
    log = FaultyLog(Broker())
    first, standby = lead(log), Replica(log)
    churn(log, first, [0])
    standby.catch_up()
    old_ends = log.ends(list(Topic))
    churn(log, first, [1])
    with monkeypatch.context() as patch:
        patch.setattr(log, "ends", lambda topics: {topic: old_ends[topic] for topic in topics})
        second = lead(log, replica=standby)
    with pytest.raises(CommitUnknown, match="hadn't read"):
        second.step()
    churn(log, lead(log), [2])
    assert_replays(log)


def test_a_schema_registered_too_late_changes_no_verdict(log):
    text = (
        '{"name":"fairtide.NodeEvent","type":"record","fields":'
        '[{"name":"time_ms","type":"long"},{"name":"name","type":"string"}]}'
    )
    scheduler, message = lead(log), Message(header_of(text) + b"\x02\x02n")
    log.append(Topic.NODES, [message])
    assert "not in the schemas topic" in scheduler.step().rejects[0].cause
    log.append(Topic.SCHEMAS, [Message(encode(SchemaRecord(text)))])
    log.append(Topic.NODES, [message])
    assert scheduler.step().record.report.nodes == 1
    assert list(lead(log).ledger.dump()) == list(scheduler.ledger.dump())
    assert_replays(log)


def test_nobody_leads_on_a_history_that_was_changed(log):
    churn(log, lead(log), range(4))
    decision = Codec().decode(list(log.read(Topic.DECISIONS))[1].value)
    changes = {
        "round 2: its inputs are not": (Topic.JOBS, 2, encode(job("other"))),
        "round 2: its messages in decisions": (
            Topic.DECISIONS,
            1,
            encode(replace(decision, node="x")),
        ),
        "round 3: a record can't be read": (Topic.ROUNDS, 2, b"garbage"),
        "round 2: its record is missing": (Topic.ROUNDS, 1),
    }
    for cause, change in changes.items():
        with pytest.raises(BadRound, match=cause):
            lead(without(log, *change))


def test_a_round_is_found_by_its_number(log):
    churn(log, lead(log), range(7))
    assert [find_round(log, number) for number in (0, 1, 4, 7, 8, 99)] == [0, 0, 3, 6, 7, 7]


class Tearing:
    """A log on which, when asked, a stray abort lands just before a round's record is written."""

    def __init__(self, log):
        self.tear = False
        self._log = log

    def __getattr__(self, name):
        return getattr(self._log, name)

    def lead(self):
        self._writer = self._log.lead()
        return self

    def stage(self, batch):
        if self.tear and Topic.ROUNDS in batch:
            self._writer.close()
            self._writer = self._log.lead()
        return self._writer.stage(batch)

    def unsettled(self):
        return self._writer.unsettled()

    def abort_leftovers(self):
        self._writer.abort_leftovers()

    def commit(self, batch):
        return self._writer.commit(batch)

    def close(self):
        self._writer.close()


def test_torn_rounds_on_kafka_are_void_and_decided_once_more(kafka_log):
    tearing = Tearing(kafka_log)
    for name in "ab":  # round 1 has a snapshot, and round 2 hasn't
        send(kafka_log, node("n"), job(name))
        tearing.tear = True
        with closing(lead(tearing)) as torn, pytest.raises(CommitUnknown, match="torn"):
            torn.step()
        assert name not in [
            each.decisions[0].uid for each in Pool(kafka_log).rounds(1, follow=False)
        ]
        with closing(lead(kafka_log)) as scheduler:
            assert placed(settle(scheduler)) == [name]
    for start, expected in {1: [(1, "a"), (2, "b")], 2: [(2, "b")]}.items():
        rounds = Pool(kafka_log).rounds(start, follow=False)
        assert [(each.number, *(d.uid for d in each.decisions)) for each in rounds] == expected
    assert_replays(kafka_log)


def test_nobody_leads_while_an_output_has_an_open_transaction(kafka_log, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka.topics.PATIENCE_S", 2)
    send(kafka_log, node("n"), job("a"))
    with closing(KafkaLog(kafka_log.settings)) as other:
        other.transactional_id += "-other"
        other.lead().stage({Topic.ROUNDS: [Message(b"open")]})
        with pytest.raises(Unavailable, match="rounds: the transaction at offset 0 is still open"):
            lead(kafka_log)
    with closing(lead(kafka_log)) as scheduler:
        assert placed(settle(scheduler)) == ["a"]
    assert_replays(kafka_log)


def test_a_snapshot_of_several_chunks_commits_on_kafka(kafka_log):
    labels = {f"label-{index}": "x" * 300 for index in range(1_000)}
    send(kafka_log, *(replace(node(f"n{index}"), labels=labels) for index in range(8)), job("a"))
    with closing(lead(kafka_log)) as scheduler:
        step = scheduler.step()
    assert step.record.snapshot.count > 1
    with closing(Replica(kafka_log)) as replica:
        replica.catch_up()
    assert list(replica.state.ledger.dump()) == list(scheduler.ledger.dump())


FILLS_THE_DISK = """
import resource, sys
from pathlib import Path
from fairtide.log.contract import LogError
from fairtide.log.folder.log import FolderLog
from fairtide.processors.scheduler import Scheduler

scheduler = Scheduler(FolderLog(Path(sys.argv[1])), max_batch_records=2)
resource.setrlimit(resource.RLIMIT_FSIZE, (8_000, 8_000))
try:
    while step := scheduler.step():
        print(step.hash)
except LogError as error:
    sys.exit(str(error))
"""


def test_a_full_disk_loses_no_round_and_a_second_scheduler_is_refused(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        send(log, node("n", cpu="100"), *(job(f"j{number}") for number in range(100)))
        lead(log)
        with pytest.raises(InputError, match="another writer"):
            lead(FolderLog(tmp_path))
    command = [sys.executable, "-c", FILLS_THE_DISK, tmp_path]
    full = subprocess.run(command, capture_output=True, text=True, check=False)
    assert full.stderr == f"can't write to {tmp_path}: File too large\n"
    with closing(FolderLog(tmp_path)) as log:
        assert [whole.hash for whole in RoundReader(log).read()] == full.stdout.split() != []
        assert len(placed(settle(lead(log)))) == 100
        assert_replays(log)
