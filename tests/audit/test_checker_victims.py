"""The checker on budgets, protected runs and owners."""

import pytest
from msgspec.structs import replace

from fairtide.model.events import BudgetEvent, Outcome
from fairtide.model.rows import PodState
from fairtide.model.shape import Requirement
from fairtide.model.state import Memory, PodRecord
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

PAST = "is preempted past the disruption budget default/web (guarantee 4)"
OVERRIDE = policy(preemption={"reservations_override_budgets": True})


def budget(allowed, name="web", **fields):
    fields = {"selector": (Requirement("app", "In", ("web",)),), **fields}
    return BudgetEvent(time_ms=0, cluster="", name=name, disruptions_allowed=allowed, **fields)


def web(name, **fields):
    return running(name, labels={"app": "web"}, **fields)


@pytest.mark.parametrize(
    ("events", "how", "words"),
    [
        ([budget(1)], {}, ""),
        ([budget(0)], {}, PAST),
        ([budget(0, selector=())], {}, PAST),
        ([budget(0, selector=None)], {}, ""),
        ([budget(0, namespace="other")], {}, ""),
        ([budget(0), budget(0, deleted=True)], {}, ""),
        ([budget(1, version=2), budget(0, version=1)], {}, ""),
        ([budget(1), budget(1, "all")], {}, "several disruption budgets cover it"),
        ([budget(0, exempt=("v",))], {}, ""),
        ([budget(0, exempt=("w",))], {}, PAST),
        ([budget(0, exempt=("v",)), budget(1, "all")], {}, "several disruption budgets cover it"),
        ([budget(0), OVERRIDE], {"reason": "reservation"}, PAST),
        ([budget(0), OVERRIDE], {"reason": "reservation", "despite_budget": True}, ""),
        ([budget(0), OVERRIDE], {"despite_budget": True}, "not for a reservation"),
        ([budget(0)], {"reason": "reservation", "despite_budget": True}, "doesn't allow"),
    ],
)
def test_a_victim_is_within_its_budget(events, how, words):
    changes = [preempted("v", "a", **how), placed("a", after=["v"])]
    found = Rounds()([node(), web("v"), pod("a"), *events], changes)
    assert words in found if words else not found


@pytest.mark.parametrize(
    ("events", "time_ms", "found"),
    [
        ([], 299_999, f"default/w {PAST}"),
        ([], 300_000, ""),
        ([web("v", terminating_ms=9)], 0, ""),
        ([budget(1, exempt=("v",))], 0, ""),
    ],
)
def test_a_victim_uses_its_budget_until_it_terminates_or_is_given_up(events, time_ms, found):
    play = Rounds()
    pool = [node(), budget(1), web("v"), web("w"), pod("a"), pod("b")]
    assert play(pool, [preempted("v", "a"), placed("a", after=["v"])]) == ""
    assert play(events, [preempted("w", "b"), placed("b", after=["w"])], time_ms=time_ms) == found


def test_no_budget_covers_a_revocation():
    assert Rounds()([node(), budget(0), web("v")], [preempted("v", None, reason="revoked")]) == ""


def take_v(play, time_ms, reason="fair-share", **how):
    changes = [preempted("v", "b", reason=reason), placed("b", after=["v"])]
    return play([pod("b")], changes, time_ms=time_ms, **how)


@pytest.mark.parametrize(
    ("time_ms", "reason", "revision", "safe"),
    [
        (299_999, "fair-share", 2, True),
        (300_000, "fair-share", 2, False),
        (299_999, "priority", 2, False),
        (299_999, "fair-share", 1, False),
    ],
)
def test_a_run_is_safe_from_fair_share_for_twice_what_it_lost(time_ms, reason, revision, safe):
    play, then = Rounds(), {"time_ms": 100_000, "revision": revision}
    play([node(), running("v"), pod("a")], revision=revision)
    assert play([], [preempted("v", "a"), placed("a", after=["v"])], **then) == ""
    assert play([outcome("v", "2-0", Outcome.STOPPED)], [placed("v")], **then) == ""
    found = take_v(play, time_ms, reason, revision=revision)
    assert (
        found == "default/v is preempted for fair share, though safe for 200 s (guarantee 4)" * safe
    )


@pytest.mark.parametrize(("overdue", "hours", "safe_s"), [(1, 24, 7200), (1, 1, 3600), (0, 24, 0)])
def test_a_run_that_an_overdue_hold_started_is_safe_for_as_long_as_it_waited(
    overdue, hours, safe_s
):
    play, hold = Rounds(), held("v", overdue=bool(overdue))
    play([policy(holds={"max_protection_hours": hours}), node(), pod("v")], [hold])
    assert play([], [replace(hold, ended="started"), placed("v")], time_ms=7_200_000) == ""
    found = take_v(play, 7_200_001)
    assert f"safe for {safe_s} s" in found if safe_s else not found


@pytest.mark.parametrize(
    "fields",
    [
        {"waited_seconds": 10},
        {"memory": Memory(preemptions=1, round=1, until_ms=0, longest_lost_seconds=5)},
    ],
)
def test_a_snapshot_gives_a_runs_protection(fields):
    place = {"state": PodState.RUNNING, "node": "c/n", "since_ms": 0, "started_ms": 0}
    play = Rounds([node(), PodRecord(event=pod("v"), age_ms=0, **place, **fields)])
    assert "safe for 10 s" in take_v(play, 9_999)


@pytest.mark.parametrize(("victims", "lawful"), [("vw", True), ("w", True), ("v", False)])
def test_an_owner_takes_its_pods(victims, lawful):
    events = [node(), running("v"), running("w", owner="v"), pod("x", owner="v"), pod("a")]
    found = Rounds()(events, [*(preempted(v, "a") for v in victims), placed("a", after=victims)])
    assert ("default/v is stopped without default/w, which it owns" in found) is not lawful
