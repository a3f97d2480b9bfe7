"""What the fold promises of any events. `tests/scenarios` has the behaviours one by one."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.errors import InputError
from fairtide.model.events import (
    ControlEvent,
    Mode,
    NodeEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    PodEvent,
    PolicyEvent,
    SyncEvent,
)
from fairtide.model.policy import HOUR_MS
from fairtide.model.shape import Shape
from fairtide.model.state import Tombstone

NOW_MS = 1_000_000


def node(name, cpu="4", **more):
    return NodeEvent(time_ms=1, name=name, allocatable={"cpu": cpu}, **more)


def pod(uid, **more):
    return PodEvent(time_ms=1, uid=uid, name=uid, shape=Shape(requests={"cpu": "1"}), **more)


def decide(ledger, events=(), now_ms=NOW_MS):
    ledger.begin_round(ledger.round + 1, now_ms)
    for event in events:
        ledger.fold(event)
    return Engine(ledger).decide(refresh=True)


HISTORY = [
    node("n1", version=1),
    node("n1", cpu="8", version=2),
    node("n2", version=3),
    node("n2", version=4, deleted=True),
    pod("unlisted", cluster="default", version=1, node="n1"),
    pod("bound", cluster="default", version=2),
    SyncEvent(time_ms=1, cluster="default", kind=ObjectKind.POD, version=2),
    pod("bound", cluster="default", version=3, node="n1"),
    pod("gone", cluster="default", version=4, node="n1"),
    pod("gone", cluster="default", version=5, deleted=True),
    PolicyEvent(time_ms=1, version=1, document='{"queues": {"a": {}}}'),
    PolicyEvent(time_ms=1, version=2, document='{"queues": {"default": {}}}'),
    ControlEvent(time_ms=1, version=1, mode=Mode.PAUSED),
    ControlEvent(time_ms=1, version=2, mode=Mode.RUNNING),
]


@given(st.permutations(HISTORY * 2))
def test_versioned_events_give_one_ledger_in_any_order_and_repeated(events):
    in_order, shuffled = Ledger(), Ledger()
    decide(in_order, HISTORY)
    report = decide(shuffled, events).report
    assert (report.capacity, report.allocated) == ({"cpu": "8"}, {"cpu": "1"})
    assert list(shuffled.dump()) == list(in_order.dump())


def test_unversioned_events_follow_log_order():
    events = [node("n1", cpu="8"), node("n1", deleted=True), node("n1", cpu="2")]
    assert decide(Ledger(), events).report.capacity == {"cpu": "2"}


@pytest.mark.parametrize(
    "event",
    [
        PolicyEvent(time_ms=1, document='{"queues": {"a": {"weight": -1}}}'),
        PodEvent(time_ms=1, uid="p", name="p", shape=Shape(foreign=True)),
        node("n1", cluster=""),
    ],
    ids=["a bad policy", "a foreign job", "a node of no cluster"],
)
def test_a_rejected_event_changes_nothing(event):
    ledger = Ledger()
    decide(ledger, [node("n1"), pod("p")])
    ledger.begin_round(2, NOW_MS)
    before = list(ledger.dump())
    with pytest.raises(InputError):
        ledger.fold(event)
    assert list(ledger.dump()) == before


def test_an_outcome_of_another_decision_is_ignored():
    ledger = Ledger()
    (placement,) = decide(ledger, [node("n1"), pod("p")]).changes

    def failure(decision):
        return OutcomeEvent(time_ms=1, uid="p", decision=decision, outcome=Outcome.FAILED)

    assert decide(ledger, [failure("another")]).changes == []
    assert [each.reason for each in decide(ledger, [failure(placement.id)]).changes] == [
        "bind-failed"
    ]


def test_a_tombstone_expires_by_round_time():
    ledger, counts = Ledger(), []
    decide(ledger, [pod("p", version=2, deleted=True)])
    for now_ms in (NOW_MS + HOUR_MS - 1, NOW_MS + HOUR_MS):
        decide(ledger, now_ms=now_ms)
        counts.append(sum(isinstance(record, Tombstone) for record in ledger.dump()))
    assert counts == [1, 0]


def test_time_stands_still_for_a_clock_that_is_a_little_behind():
    ledger = Ledger()
    decide(ledger)
    decide(ledger, now_ms=NOW_MS - 5_000)
    assert ledger.now_ms == NOW_MS


def test_a_grace_period_counts_from_the_arrival_of_a_deletion_dated_in_the_future():
    year_ahead_ms = NOW_MS + 365 * 24 * HOUR_MS
    leaving = replace(pod("p", node="n1"), time_ms=year_ahead_ms, terminating_ms=year_ahead_ms)
    deadline_ms = decide(Ledger(), [node("n1"), leaving]).next_deadline_ms
    assert deadline_ms == NOW_MS + HOUR_MS + 300_000


def test_applying_recorded_changes_gives_the_ledger_that_deciding_did():
    events = [node("n1", cpu="1"), pod("p1"), pod("p2")]
    leader, standby = Ledger(), Ledger()
    changes = decide(leader, events).changes
    standby.begin_round(1, NOW_MS)
    for event in events:
        standby.fold(event)
    standby.finish_round(changes)
    assert [each.uid for each in changes] == ["p1"]
    assert list(standby.dump()) == list(leader.dump())


def test_a_flood_of_jobs_is_refused_without_locking_out_nodes_or_ends():
    ledger = Ledger()
    small = PolicyEvent(time_ms=1, document='{"events": {"max_ledger_mib": 1}}')
    with pytest.raises(InputError, match=r"events\.max_ledger_mib"):
        decide(ledger, [small, *(pod(f"p{index}") for index in range(5_000))])
    ends = [pod(f"p{index}", deleted=True) for index in range(10)]
    report = decide(ledger, [node("n1"), *ends, pod("late")]).report
    assert report.pods_placed == 4
