"""The checker on held room, backfill and guests."""

import pytest
from msgspec.structs import replace

from fairtide.model.events import BudgetEvent, ControlEvent, GangSpec, Mode, Outcome
from fairtide.model.quantity import BATCH_CPU
from fairtide.model.rows import PodState
from fairtide.model.state import PodRecord
from support.forged_rounds import (
    Rounds,
    held,
    node,
    outcome,
    placed,
    pod,
    policy,
    preempted,
    running,
)

HOLD = held("big", amounts=({"cpu": "3"},))
TAKEN = "of cpu on c/n, where 3000m is held for default/big (guarantee 4)"
PAIR = GangSpec("g", size=2)


def limit(seconds):
    return {"time_limit_seconds": seconds}


def holding(*events, hold=HOLD):
    play = Rounds()
    assert (
        play([node(more={"memory": "9", BATCH_CPU: "9"}), pod("big", "3"), *events], [hold]) == ""
    )
    return play


@pytest.mark.parametrize(
    ("neighbours", "newcomer", "lawful"),
    [
        ([], pod("a", "1"), True),
        ([], pod("a", "1001m"), False),
        ([running("r", "2")], pod("a"), False),
        ([running("r", "2", terminating_ms=9)], pod("a"), True),
        ([running("r", "2")], pod("a", shape={"requests": {"memory": "9"}}), True),
        ([running("r", "2")], pod("a", shape={"priority": 1}), True),
        ([running("r", "2", limit(60))], pod("a", shape=limit(60)), True),
        ([running("r", "2", limit(60))], pod("a", shape=limit(61)), False),
        ([running("r", "2", limit(60))], pod("a", shape={"deadline_seconds": 60}), True),
        ([running("r", "2", limit(60))], pod("a"), False),
        ([running("r", "2")], pod("a", shape=limit(1)), False),
        ([running("r", "2", limit(60)), running("s")], pod("a", shape=limit(60)), True),
        (
            [running("r", "2", limit(60)), running("s", shape=limit(90))],
            pod("a", shape=limit(90)),
            False,
        ),
    ],
)
def test_held_room_goes_only_to_higher_priority_or_backfill(neighbours, newcomer, lawful):
    found = holding(*neighbours)([newcomer], [placed("a")])
    assert not found if lawful else found.endswith(TAKEN)


def test_a_gang_backfills_by_its_longest_limit():
    play = holding(running("r", "2", limit(60)), node("m"))
    members = [pod("a", shape=limit(60), gang=PAIR), pod("b", shape=limit(61), gang=PAIR)]
    assert TAKEN in play(members, [placed("a"), placed("b", on="m")])


def test_a_hold_binds_neither_its_holder_nor_anyone_once_it_has_ended():
    assert holding()([], [placed("big")]) == ""
    assert holding()([pod("a", "4")], [replace(HOLD, ended="hopeless"), placed("a")]) == ""


@pytest.mark.parametrize(("revision", "objects"), [(1, False), (2, True)])
def test_a_hold_without_amounts_keeps_whole_nodes(revision, objects):
    found = holding(hold=held("big"))([pod("a")], [placed("a")], revision=revision)
    assert ("on c/n, which is held for default/big" in found) is objects


@pytest.mark.parametrize(
    ("newcomer", "lawful"),
    [
        (pod("a", "1", queue="p.x"), True),
        (pod("a", "2", queue="p.x"), False),
        (pod("a", "2", {"priority": 1}, queue="p.x"), True),
        (pod("a", "2", queue="p.reserved"), True),
        (pod("a", "3", queue="p.reserved"), False),
        (pod("a", "2", queue="q"), True),
    ],
)
def test_a_limit_counts_a_held_request_as_used(newcomer, lawful):
    queues = {"p": {"limit": {"cpu": 4}}, "p.x": {}, "p.reserved": {"reservation": {"cpu": 2}}}
    hold = held("big", nodes=(), limits=("p",), request={"cpu": "3"})
    found = holding(policy(queues=queues | {"q": {}}), hold=hold)([newcomer], [placed("a")])
    assert not found if lawful else "takes cpu under the limit of p that is held for" in found


def test_a_hold_on_a_limit_does_not_bind_another_holder():
    hold = held("big", nodes=(), limits=("default",), request={"cpu": "3"})
    play = holding(policy(queues={"default": {"limit": {"cpu": 4}}}), pod("a", "2"), hold=hold)
    assert play([], [held("a")]) == play([], [held("a", ended="started"), placed("a")]) == ""


def test_a_node_and_a_limit_each_have_one_hold():
    first, second = replace(HOLD, limits=("p",)), held("a", limits=("p",))
    assert holding(hold=first)([], [replace(first, ended="outranked"), second]) == ""
    assert holding(hold=first)([], [first]) == ""
    found = holding(hold=first)([], [second])
    assert "node c/n is held for both default/big and default/a" in found
    assert "the limit of p is held for both default/big and default/a" in found


@pytest.mark.parametrize(
    ("events", "why"),
    [
        ([pod("a", "2")], ""),
        ([pod("a", gang=GangSpec("g", size=1))], "it is in a gang"),
        ([pod("a", shape={"requests": {BATCH_CPU: "1"}})], "it is revocable"),
        (
            [
                policy(priority_classes={"firm": {"preemptible": False}}),
                pod("a", shape={"priority_class": "firm"}),
            ],
            "it isn't preemptible",
        ),
        (
            [BudgetEvent(time_ms=0, cluster="", name="all", selector=()), pod("a")],
            "it is under a disruption budget",
        ),
        ([ControlEvent(time_ms=0, mode=Mode.EVICTIONS_PAUSED), pod("a")], "evictions are paused"),
        ([policy(holds={"guests": False}), pod("a")], "the policy allows no guests"),
        ([policy(preemption={"mode": "none"}), pod("a")], "the policy's preemption mode is none"),
        ([policy(preemption={"mode": "within-queue"}), pod("a")], ""),
        (
            [policy(preemption={"mode": "within-queue"}), pod("a", queue="other")],
            "the policy's preemption mode is within-queue",
        ),
    ],
)
def test_who_may_be_a_guest(events, why):
    found = holding()(events, [placed("a", guest=True)])
    assert found == (why and f"default/a is a guest, but {why} (guarantee 4)")


def test_a_guest_needs_a_hold():
    assert "its node has no hold" in Rounds()([node(), pod("a")], [placed("a", guest=True)])


def hosting(*events):
    play = holding(*events)
    assert play([pod("a", "2")], [placed("a", guest=True)]) == ""
    return play


def stop_a(claimant="big"):
    return [preempted("a", claimant, reason="guest"), placed(claimant, after=["a"])]


def test_a_guest_is_stopped_in_any_mode_for_a_holder_that_never_preempts():
    play = hosting(pod("big", "3", {"never_preempts": True}))
    changes = [replace(HOLD, ended="started"), *stop_a()]
    assert play([policy(preemption={"mode": "none"})], changes) == ""


def test_a_guest_is_stopped_only_for_the_holder():
    assert "as a guest for default/b, not the holder" in hosting()([pod("b")], stop_a("b"))


def test_only_a_guest_is_stopped_as_one():
    assert "default/a is stopped as a guest, but is none" in holding(running("a"))([], stop_a())


def test_a_guest_becomes_ordinary_when_its_hold_ends():
    play = hosting()
    assert play([], [replace(HOLD, ended="timed-out")]) == play([], [HOLD]) == ""
    assert "but is none" in play([], stop_a())


def test_a_guest_that_was_stopped_is_none_again():
    play = hosting(node("m"))
    assert play([], [replace(HOLD, ended="started"), *stop_a(), held("b", nodes=("c/m",))]) == ""
    found = play([outcome("a", "3-1", Outcome.STOPPED)], [placed("a", on="m", guest=True)])
    assert "it was stopped as one before" in found


def test_a_snapshot_gives_holds_and_guests():
    guest = PodRecord(
        event=pod("a", "2"), state=PodState.RUNNING, since_ms=0, age_ms=0, node="c/n", guest=True
    )
    assert TAKEN in Rounds([node(), guest, HOLD])([pod("b")], [placed("b")])
    assert Rounds([node(), guest, HOLD])([pod("big", "3")], stop_a()) == ""
