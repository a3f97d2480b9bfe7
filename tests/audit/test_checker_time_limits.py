"""The checker on time limits, fed rounds that keep the rules and rounds that break one."""

import pytest
from msgspec.structs import replace

from fairtide.model.events import ControlEvent, GangSpec, Mode, Outcome, OutcomeEvent
from fairtide.model.reasons import Ending
from fairtide.model.rows import PodState, Report
from fairtide.model.state import ClockState, Legacy, Memory, PodRecord
from support.forged_rounds import Rounds, node, outcome, placed, pod, policy, preempted, running

MINUTE = {"time_limit_seconds": 60}
EARLY = "is timed out before its limit, and not with its gang or its owner (guarantee 8)"
OVERRUN = "default/a runs on past its time limit of {} s (guarantee 8)"
RESTART = "is placed, though it or the pod that it replaces has timed out (guarantee 8)"


def timed_out(name, **fields):
    return preempted(name, None, reason="timed-out", **fields)


def started(*events):
    play = Rounds()
    assert play([node(), *events]) == ""
    return play


@pytest.mark.parametrize(("time_ms", "found"), [(59_999, f"default/a {EARLY}"), (60_000, "")])
def test_a_run_is_not_timed_out_before_its_limit(time_ms, found):
    assert started(running("a", shape=MINUTE))([], [timed_out("a")], time_ms=time_ms) == found


def test_a_deadline_is_not_the_schedulers_to_enforce():
    play = started(running("a", shape={"deadline_seconds": 60}))
    assert play(time_ms=60_000) == ""
    assert EARLY in play([], [timed_out("a")], time_ms=60_000)


@pytest.mark.parametrize(
    ("own_seconds", "parent", "leaf", "limit_seconds"),
    [
        (60, {}, {}, 60),
        (60, {"default_time_limit_hours": 1}, {}, 60),
        (0, {"default_time_limit_hours": 1}, {}, 3600),
        (0, {"default_time_limit_hours": 1}, {"default_time_limit_hours": 2}, 7200),
        (0, {"max_time_limit_hours": 1}, {"default_time_limit_hours": 2}, 3600),
        (0, {"max_time_limit_hours": 0.001}, {"max_time_limit_hours": 2}, 4),
        (9999, {}, {"max_time_limit_hours": 1}, 3600),
    ],
)
def test_a_run_does_not_outlive_its_limit(own_seconds, parent, leaf, limit_seconds):
    event = running("a", shape={"time_limit_seconds": own_seconds}, queue="p.x")
    play = started(policy(queues={"p": parent, "p.x": leaf}), event)
    assert play(time_ms=limit_seconds * 1000 - 1) == ""
    assert play(time_ms=limit_seconds * 1000) == OVERRUN.format(limit_seconds)


def test_a_limit_counts_from_the_binding_and_no_edit_changes_it():
    play, event = Rounds(), pod("a", shape=MINUTE, cluster="c")
    assert play([node(), event], [placed("a", job=False)]) == ""
    edited = pod("a", shape={"time_limit_seconds": 1}, cluster="c", node="n", started_ms=9_000)
    assert play([edited], time_ms=10_000) == play(time_ms=68_999) == ""
    assert play(time_ms=69_000) == OVERRUN.format(60)


def test_a_run_may_outlive_its_limit_until_a_round_can_stop_it():
    play = started(running("a", shape=MINUTE))
    assert play(report=Report(ended=Ending.CATCHING_UP), time_ms=60_000) == ""
    assert play([ControlEvent(time_ms=0, mode=Mode.PAUSED)], time_ms=60_000) == ""
    assert play([ControlEvent(time_ms=0, mode=Mode.RUNNING)], time_ms=60_000) == OVERRUN.format(60)


def test_nothing_is_timed_out_during_a_pause():
    play = started(running("a", shape=MINUTE), ControlEvent(time_ms=0, mode=Mode.PAUSED))
    assert "while evictions are paused" in play([], [timed_out("a")], time_ms=60_000)


def test_a_run_that_was_kept_is_due_again_once_it_is_no_longer_immune():
    play = started(running("a", shape=MINUTE))
    assert play([], [timed_out("a")], time_ms=60_000) == ""
    assert play([outcome("a", "2-0", Outcome.KEPT)], time_ms=61_000) == play(time_ms=660_999) == ""
    assert play(time_ms=661_000) == OVERRUN.format(60)


def test_so_is_one_that_would_take_an_immune_pod_with_it():
    play = started(running("a", shape=MINUTE), running("b", owner="a"))
    assert play([], [preempted("b", None, reason="revoked")]) == ""
    assert play([outcome("b", "2-0", Outcome.KEPT)]) == play(time_ms=599_999) == ""
    assert play(time_ms=600_000) == OVERRUN.format(60)


@pytest.mark.parametrize(("minimum", "found"), [(2, ""), (1, f"default/b {EARLY}")])
def test_a_gang_goes_with_a_member_only_if_it_has_none_to_spare(minimum, found):
    gang = GangSpec("g", 2, minimum)
    play = started(running("a", shape=MINUTE, gang=gang), running("b", gang=gang))
    assert play([], [timed_out("a"), timed_out("b")], time_ms=60_000) == found


def test_an_owner_that_times_out_takes_its_pods_and_theirs():
    family = running("a", shape=MINUTE), running("b", owner="a"), running("c", owner="b")
    assert started(*family)([], [*map(timed_out, "abc")], time_ms=60_000) == ""
    found = started(*family)([], [*map(timed_out, "ab")], time_ms=60_000)
    assert found == "default/b is stopped without default/c, which it owns (guarantee 4)"


def test_a_job_that_timed_out_is_not_placed_again():
    play = started(running("a", shape=MINUTE))
    assert play([], [timed_out("a")], time_ms=60_000) == ""
    found = play([outcome("a", "2-0", Outcome.STOPPED)], [placed("a")], time_ms=61_000)
    assert found == f"default/a {RESTART}"


@pytest.mark.parametrize(
    ("owner", "suspended", "inherits"),
    [("o", False, True), ("o", True, False), ("p", False, False)],
)
def test_nor_is_its_replacement_unless_the_workload_was_suspended(owner, suspended, inherits):
    first = pod("a", shape=MINUTE, cluster="c", owner="o", node="n")
    play = started(first)
    assert play([], [timed_out("a", job=False)], time_ms=60_000) == ""
    answer = OutcomeEvent(time_ms=0, cluster="c", uid="a", decision="2-0", outcome=Outcome.STOPPED)
    heir = pod("b", shape=MINUTE, cluster="c", owner=owner)
    events = [replace(first, deleted=True), *[answer] * suspended, heir]
    found = play(events, [placed("b", job=False)], time_ms=61_000)
    assert found == f"default/b {RESTART}" * inherits


@pytest.mark.parametrize(("seconds", "lawful"), [(3600, True), (3601, False)])
def test_nothing_is_placed_above_its_queues_maximum(seconds, lawful):
    play = started(policy(queues={"default": {"max_time_limit_hours": 1}}))
    found = play([pod("a", shape={"time_limit_seconds": seconds})], [placed("a")])
    assert ("above its queue's maximum of 3600 s" in found) is not lawful


def test_a_snapshot_gives_the_limits_of_runs_and_what_has_timed_out():
    heir, memory = pod("b", cluster="c", owner="o"), Memory(preemptions=1, round=1, until_ms=0)
    record = PodRecord(event=pod("a"), state=PodState.RUNNING, since_ms=0, age_ms=0, node="c/n")
    snapshot = [
        ClockState(round=0, time_ms=0, progress_round=0),
        node(),
        replace(record, started_ms=0, time_limit_seconds=7),
        Legacy(
            pod_id="c/x",
            heir=f"c/default/o/{heir.shape.key}",
            age_ms=0,
            memory=replace(memory, timed_out=True),
            since_ms=0,
        ),
    ]
    found = Rounds(snapshot)([heir], [placed("b", job=False)], time_ms=7_000)
    assert found == f"default/b {RESTART}; {OVERRUN.format(7)}"


@pytest.mark.parametrize(
    ("uid", "limit", "later_ms", "is_wrong"),
    [
        ("fairtide:t:a", {}, 299_999, False),
        ("fairtide:t:a", {}, 300_000, True),
        ("fairtide:t:a", {"limit": {"cpu": 1}}, 1, True),
        ("fairtide:t:a", {"limit": {"cpu": 2}}, 1, False),
        ("a", {"limit": {"cpu": 1}}, 300_000, False),
    ],
)
def test_nothing_starts_beside_a_teams_job_that_does_not_stop(uid, limit, later_ms, is_wrong):
    play = started(policy(queues={"default": limit}), running(uid, shape=MINUTE))
    assert play([], [timed_out(uid)], time_ms=60_000) == ""
    found = play([pod("b")], [placed("b")], time_ms=60_000 + later_ms)
    expected = "b is placed, though jobs of default haven't stopped (guarantee 4)"
    assert found == (expected if is_wrong else "")
