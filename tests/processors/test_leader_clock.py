"""A leader's clock against a real broker's, and against one that the test sets."""

import time
from contextlib import closing

import pytest
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from fairtide.audit.replay import replay
from fairtide.formats.times import DAY_MS, wall_clock_ms
from fairtide.ledger.state.clock import MAX_SKEW_MS
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import OUTPUTS
from fairtide.model.policy import HOUR_MS, MINUTE_MS
from fairtide.processors.leader_clock import LeaderClock, monotonic_ms
from fairtide.processors.scheduler import Scheduler
from fairtide.views.log_query import LogQuery
from support.memory_log import MemoryLog
from support.pools import eventually, job, node, send
from support.stories import Story
from support.views import core_hours

YEAR_MS = 365 * DAY_MS
NOW_MS = 50 * YEAR_MS


class Machine:
    """Moves the wall clock of this process, and not the broker's."""

    def __init__(self, monkeypatch):
        self.error_ms, self._true_ns = 0, time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: self._true_ns() + self.error_ms * 1_000_000)

    def is_true(self, step):
        return abs(step.record.time_ms - self._true_ns() // 1_000_000) < MAX_SKEW_MS


@pytest.fixture
def machine(monkeypatch):
    return Machine(monkeypatch)


@pytest.fixture
def log(kafka, pool):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        yield log


def lead(log):
    return closing(Scheduler(log, steady_ms=monotonic_ms))


def take_any_timestamp(log):
    """As Kafka 3 does."""
    entry = ConfigEntry(
        "message.timestamp.after.max.ms", str(2**62), incremental_operation=AlterConfigOpType.SET
    )
    names = map(log.settings.name, (*OUTPUTS, "schemas"))
    topics = [ConfigResource("topic", name, incremental_configs=[entry]) for name in names]
    admin = AdminClient({"bootstrap.servers": log.settings.brokers})
    for answer in admin.incremental_alter_configs(topics).values():
        answer.result()
    eventually(
        lambda: all(
            each.result()[entry.name].value == entry.value
            for each in admin.describe_configs(topics).values()
        )
    )


@pytest.mark.parametrize("error_ms", [YEAR_MS, -YEAR_MS])
def test_a_clock_that_is_wrong_from_the_start_is_not_used(log, machine, error_ms, caplog):
    send(log, node("n"), job("a"))
    machine.error_ms = error_ms
    with lead(log) as scheduler:
        assert machine.is_true(scheduler.step())
    assert "this machine's clock says" in caplog.text


def test_a_jump_either_way_moves_no_round(log, machine):
    take_any_timestamp(log)
    with lead(log) as scheduler:
        for number, error_ms in enumerate((0, YEAR_MS, 0, -YEAR_MS, 0)):
            send(log, node("n"), job(f"j{number}"))
            machine.error_ms = error_ms
            assert machine.is_true(scheduler.step())
            assert scheduler.step() is None
            machine.error_ms = 0
    assert replay(log).verified


def test_a_pool_that_is_stuck_ahead_is_turned_back_at_once(log, machine, caplog):
    take_any_timestamp(log)
    with closing(Scheduler(log)) as unchecked:  # its records hide the markers of two topics
        send(log, node("n"))
        unchecked.step(10)
        send(log, job("a"))
        machine.error_ms = YEAR_MS
        assert unchecked.step(10).record.time_ms > wall_clock_ms() - MAX_SKEW_MS
    machine.error_ms = 0
    with lead(log) as scheduler:
        assert machine.is_true(scheduler.step())
        assert scheduler.step() is None
    assert "round 3 turns its time back" in caplog.text
    assert replay(log).verified


class Clocks:
    def __init__(self, own_ms=0, broker_ms=0, rounds_ms=()):
        story = Story(MemoryLog())
        for time_ms in rounds_ms:
            story.scheduler._now_ms = lambda time_ms=time_ms: NOW_MS + time_ms
            story.play(story.node())
        self.errors_ms, self.passed_ms, self.asked = [own_ms, broker_ms], 0, 0
        self.leader = LeaderClock(
            story.log, lambda: self._read(0), lambda: self.passed_ms, self._ask
        )

    def _read(self, which):
        error_ms = self.errors_ms[which]
        return None if error_ms is None else NOW_MS + self.passed_ms + error_ms

    def _ask(self):
        self.asked += 1
        return self._read(1)


@pytest.mark.parametrize(
    ("own_ms", "broker_ms", "ledger_ms", "expected_ms"),
    [
        (30_000, 0, -1_000, 30_000),  # within the skew, its own
        (0, 0, 30_000, 30_000),  # a small step back waits
        (0, 0, -YEAR_MS, 0),  # an idle year
        (0, YEAR_MS, -1_000, 0),  # the brokers are the wrong ones
        (0, -YEAR_MS, -1_000, 0),
        (YEAR_MS, -600_000, -1_000, -1_000),  # both are, and time stands rather than jumps
        (0, YEAR_MS, YEAR_MS, YEAR_MS),  # one clock alone turns nothing back
        (0, None, YEAR_MS, YEAR_MS),
        (0, -600_000, YEAR_MS, 0),  # both are behind it
    ],
)
def test_the_time_of_a_round(own_ms, broker_ms, ledger_ms, expected_ms):
    clocks = Clocks(own_ms, broker_ms, rounds_ms=(-YEAR_MS, ledger_ms))
    assert clocks.leader.now_ms(NOW_MS + ledger_ms) == NOW_MS + expected_ms


def test_the_brokers_are_asked_after_a_jump_and_hourly_but_not_for_each_round():
    clocks, asked = Clocks(), []
    for passed_ms, error_ms in ((1_000, 0), (2_000, 0), (HOUR_MS, 0), *[(HOUR_MS, YEAR_MS)] * 2):
        clocks.passed_ms, clocks.errors_ms[0] = passed_ms, error_ms
        assert clocks.leader.now_ms(NOW_MS) == NOW_MS + passed_ms
        asked.append(clocks.asked)
    assert asked == [1, 1, 2, 3, 3]


@pytest.mark.parametrize(
    ("rounds_h", "at_once", "after_waiting"),
    [
        pytest.param((-1, 9, 10), True, True, id="a leap"),
        pytest.param((-3, -1, 1, 3, 5, 7), False, False, id="steady rounds"),
        pytest.param((-99, -1, 1, 3, 5), False, False, id="a leap that is past"),
        pytest.param((-1, 99, 1, 3, 5), False, False, id="a leap that was turned back"),
        pytest.param((-1, 99, 9, 10), True, True, id="a leap that was turned back in part"),
        pytest.param((5, 6, 7), False, True, id="all rounds are later"),
    ],
)
def test_what_it_takes_to_turn_time_back(rounds_h, at_once, after_waiting, caplog):
    rounds_ms = [each * HOUR_MS for each in rounds_h]
    clocks, ledger_ms = Clocks(rounds_ms=rounds_ms), NOW_MS + rounds_ms[-1]
    for minutes, turns in ((0, at_once), (9, at_once), (10, after_waiting)):
        clocks.passed_ms = minutes * MINUTE_MS
        assert clocks.leader.now_ms(ledger_ms) == (
            NOW_MS + clocks.passed_ms if turns else ledger_ms
        )
    assert ("its time stands still" in caplog.text) != at_once


def test_the_wait_begins_anew_if_the_clocks_were_right_meanwhile():
    clocks = Clocks(rounds_ms=[0])
    for minutes, error_ms in ((0, -YEAR_MS), (5, 0), (6, -YEAR_MS), (15, -YEAR_MS)):
        clocks.passed_ms, clocks.errors_ms = minutes * MINUTE_MS, [error_ms] * 2
        assert clocks.leader.now_ms(NOW_MS) >= NOW_MS


def test_a_leap_many_rounds_ago_is_found_a_little_at_a_time(monkeypatch):
    monkeypatch.setattr("fairtide.processors.leaps._ROUNDS_AT_ONCE", 2)
    leader = Clocks(rounds_ms=[-1, *range(YEAR_MS, YEAR_MS + 5)]).leader
    ledger_ms = NOW_MS + YEAR_MS + 4
    assert [leader.now_ms(ledger_ms) for _ in range(3)] == [ledger_ms, ledger_ms, NOW_MS]


@pytest.mark.parametrize("behind_days", [3, 30])
def test_a_shared_clock_that_is_briefly_behind_changes_no_bill(behind_days, monkeypatch):
    story = Story(MemoryLog())
    monkeypatch.setattr("fairtide.log.local._Writer.broker_time_ms", lambda _: story.now_ms)
    story.scheduler = Scheduler(story.log, lambda: story.now_ms, steady_ms=lambda: 0)
    for day in range(5):
        story.play(story.node(), story.pod(f"a{day}", queue="a"), then_s=86_400)
        story.play(story.end(f"a{day}"), then_s=0)
    story.now_ms -= behind_days * DAY_MS
    assert story.play(story.pod("b", "4", queue="b"), then_s=3_600)
    story.now_ms += behind_days * DAY_MS
    story.play(story.end("b"))
    usage = LogQuery(story.log).usage()
    assert (core_hours(usage), usage.gaps) == ({"a": 120, "b": 4}, ())
