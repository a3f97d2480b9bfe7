"""Each case needs one condition of a shortcut, and random clusters rarely reach it. A scenario's
pool compares every round with a restarted engine and with the reference mode."""

import random
from itertools import permutations

import pytest

from support.scenario_commands import backlog, play


def holds(printed):
    return [line for line in printed if line.startswith("hold ")]


# Parking


def test_grounds_are_judged_by_the_least_of_each_resource():
    printed = play(
        "node n1 cpu=4 memory=4Gi",
        *(f"pod b{n} queue=b cpu=1 memory=1Gi on=n1" for n in range(4)),
        *backlog("a", ("100m", "200m", "300m"), "memory=4Gi"),
        "pod modest queue=a cpu=1 memory=1Gi",
        "round",
    )
    assert any(" for modest: fair-share" in line for line in printed)


def test_a_restrained_pod_does_not_speak_for_larger_ones():
    printed = play(
        "node n1 cpu=8",
        "node n2 cpu=1",
        *(f"pod b{n} queue=b cpu=1 on=n1" for n in range(8)),
        "pod small queue=a cpu=1 on=n2",
        "pod high queue=c cpu=1 priority=1 select=host:n2",
        "settle",
        "wait 6m",
        *backlog("a", range(2, 6)),
        "round",
    )
    assert any(" for a2: fair-share" in line for line in printed)


def test_a_displaced_pod_leaves_room_for_a_parked_backlog():
    printed = play(
        "policy {queues: {a: {reservation: {cpu: 1}}, b: {}, c: {}}, holds: {max_holds: 0}}",
        "node n1 cpu=8",
        "pod large queue=b cpu=8 priority=2",
        *backlog("c", range(4, 8), "priority=1 never-preempts"),
        "pod reserved queue=a cpu=1",
        "round",
    )
    assert "place c4 on n1" in printed


def test_room_on_a_held_node_is_open_to_a_higher_backlog_only():
    printed = play(
        "policy {holds: {max_holds: 1}}",
        "node n1 cpu=10",
        "pod low cpu=9 priority=-1 on=n1",
        "pod old cpu=10 age=1h never-preempts",
        "round",
        "pod crumb cpu=1 priority=3",
        *backlog("default", range(3, 7), "priority=2 never-preempts"),
        "pod claimant cpu=2 priority=1",
        *backlog("default", ("2", "2100m", "2200m", "2300m"), "never-preempts"),
        "round",
    )
    assert "place default3 on n1 after low" in printed


def test_a_backlog_that_was_opened_gets_its_reasons_again_when_parked():
    printed = play(
        "node n1 cpu=8",
        "pod going cpu=4 on=n1 terminating",
        "pod first cpu=8 priority=1",
        *backlog("a", range(3, 8)),
        "round",
        "delete pod going",
        "round",
    )
    assert "waiting a4: no-node-fits" in printed


def test_a_backlog_over_its_limit_has_failed_no_search():
    printed = play(
        "policy {queues: {a: {limit: {cpu: 500m}}, b: {}}, preemption: {mode: within-queue}}",
        "node n1 cpu=8",
        "pod low queue=b cpu=8 priority=-1 on=n1",
        *backlog("a", range(1, 5)),
        "pod large queue=b cpu=8",
        "round",
    )
    assert "preempt low for large: priority" in printed


def test_a_backlog_is_not_parked_when_only_its_oldest_is_within_the_reservation():
    printed = play(
        "policy {queues: {a: {reservation: {cpu: 3}}, b: {}}, round: {max_jobs_per_round: 1},"
        " preemption: {mode: none}, holds: {max_holds: 0}}",
        "node n1 cpu=10",
        "pod own queue=a cpu=1 on=n1",
        "pod other cpu=8 on=n1",
        *backlog("a", range(2, 6)),
        "pod b queue=b cpu=1",
        "round",
    )
    assert {"waiting a2: no-node-fits", "waiting a3: round-limit"} <= set(printed)


@pytest.mark.parametrize("queues", ["".join(each) for each in permutations("bcd")])
def test_a_backlog_is_not_parked_when_a_queue_of_equal_cost_comes_between(queues):
    equal, *costlier = queues
    printed = play(
        "policy {round: {max_jobs_per_round: 1}, preemption: {mode: none}, holds: {max_holds: 0}}",
        "node n1 cpu=9",
        *(f"pod own-{queue} queue={queue} cpu=4 on=n1" for queue in costlier),
        *backlog("a", [2]),
        *(f"pod {queue} queue={queue} cpu=1" for queue in queues),
        *backlog("a", range(3, 6)),
        "round",
    )
    assert {f"place {equal} on n1", "waiting a3: round-limit"} <= set(printed)


# Quiet rounds


def test_a_round_that_only_folds_does_not_repeat_a_quiet_one():
    printed = play("node n1 cpu=1", "pod p cpu=1 on=n1", "pod q cpu=1", "round", "backlog")
    assert printed == ["waiting q: catching-up"]


def test_a_search_that_had_victims_is_made_again():
    printed = play(
        "policy {preemption: {max_evictions_per_minute: 1, long_run_hours: 1,"
        " long_run_protected_fraction: 10}}",
        "node n1 cpu=4",
        *(f"pod b{n} queue=b cpu=1 on=n1" for n in range(4)),
        "pod a queue=a cpu=2",
        "round",
        "clock +2h",
        "round",
    )
    assert printed == ["waiting a: no-node-fits"]


# Victims


def test_revocable_claimants_rank_queues_by_their_batch_resources_too():
    printed = play(
        "node n1 cpu=1 batch-cpu=3000",
        "pod firm queue=c cpu=1 priority=9 on=n1",
        *(f"pod a{n} queue=a batch-cpu=1000 on=n1 ran=1m" for n in (1, 2)),
        "pod b1 queue=b batch-cpu=1000 on=n1",
        "pod ordinary queue=c cpu=1",
        "pod revocable queue=d batch-cpu=1000 priority=1",
        "round",
    )
    assert "preempt a2 for revocable: priority" in printed


def test_a_reservation_is_taken_back_from_a_queue_that_costs_less():
    printed = play(
        "policy {queues: {a: {weight: 0.1, reservation: {cpu: 1}}, b: {}}}",
        "node n1 cpu=2",
        *(f"pod b{n} queue=b cpu=1 on=n1" for n in (1, 2)),
        "pod a queue=a cpu=1",
        "round",
    )
    assert "preempt b2 for a: reservation" in printed


# Holds


def test_a_hold_that_ends_uncovers_free_room():
    printed = play(
        "node n1 cpu=4",
        "pod p cpu=2 on=n1",
        "pod held cpu=3 age=1h",
        "round",
        "finish p",
        "pod older cpu=4 age=2h",
        "round",
    )
    assert holds(printed) == ["hold n1 for older"]


def test_a_backlog_can_outrank_the_last_hold():
    printed = play(
        "policy {holds: {max_holds: 1}}",
        "node n1 cpu=8",
        "pod p cpu=7 priority=9 on=n1",
        "pod low cpu=2 age=1h",
        "round",
        *backlog("default", range(3, 7), "priority=1 age=1h"),
        "round",
    )
    assert holds(printed) == ["hold n1 for default3"]


# Each queue is entitled to 5 CPUs and `b` is short, so `a` gets a hold only if it was overtaken.
CONTESTED = ("policy {preemption: {mode: none}}", "node n1 cpu=10", "pod short queue=b cpu=6")


@pytest.mark.parametrize(
    ("younger", "first"), [("ran=90m", ""), ("priority=1", "priority=1")], ids=["start", "rank"]
)
def test_a_pod_that_overtook_one_unit_need_not_have_overtaken_the_next(younger, first):
    printed = play(
        *CONTESTED,
        "pod other queue=b cpu=4 on=n1",
        "pod old queue=a cpu=3 on=n1 age=9h ran=9h",
        f"pod younger queue=a cpu=2 on=n1 {younger}",
        f"pod first queue=a cpu=4 age=2h {first}",
        "pod second queue=a cpu=2 age=1h",
        "round",
    )
    assert holds(printed) == []


def test_a_pod_that_joins_older_ones_like_it_has_overtaken():
    printed = play(
        *CONTESTED,
        "pod other queue=b cpu=5 on=n1",
        "pod old queue=a cpu=1 on=n1 age=9h ran=9h",
        "pod ending queue=a cpu=2 on=n1 age=9h ran=9h",
        "pod large queue=a cpu=4 age=1h",
        "round",
        "finish ending",
        "pod younger queue=a cpu=1 on=n1",
        "round",
    )
    assert holds(printed) == ["hold n1 for large"]


HALF_FULL = (
    *(f"node n{n} cpu=2 labels=zone:{zone}" for n, zone in ((1, "x"), (2, "x"), (3, "y"))),
    *(f"pod p{n} cpu=1 on=n{n} labels=app:{app}" for n, app in ((1, "db"), (2, "db"), (3, "web"))),
)


@pytest.mark.parametrize(
    "units",
    [
        ("pod a cpu=2 age=3h", "gang b size=2 cpu=2 age=2h uniform=zone"),
        ("gang b size=2 cpu=2 age=2h apart=app:db@zone",),
    ],
    ids=["uniform", "anti-affinity"],
)
def test_a_count_of_seats_serves_only_units_with_the_same_constraints(units):
    printed = play(*HALF_FULL, *units, "gang g size=2 cpu=2 age=1h", "round")
    assert holds(printed)[-1].endswith(" for g")


def test_one_members_anti_affinity_costs_the_others_no_seat():
    printed = play(
        *HALF_FULL,
        "pod g1 gang=g size=2 cpu=2 age=1h apart=app:db@zone",
        "pod g2 gang=g size=2 cpu=2 age=1h select=zone:x",
        "round",
    )
    assert holds(printed) == ["hold n1, n3 for g"]


def test_what_found_no_room_rules_out_nothing_once_a_hold_has_ended():
    printed = play(
        "policy {queues: {owner: {reservation: {cpu: 1}}, a: {}, b: {}}, holds: {guests: false}}",
        "node n1 cpu=8",
        "pod service queue=a cpu=4 on=n1",
        "pod hero queue=b cpu=8 age=4h",
        "round",
        "pod own queue=owner cpu=1",
        "pod other queue=a cpu=2",
        "round",
        "show queue a considered",
    )
    assert printed == ["a considered: 1"]


# Least waste


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_alike_gpu_pods_go_where_each_alone_would(seed):
    """On more nodes than are ranked one by one."""
    pick, commands = random.Random(seed).choice, []
    for n in range(56):
        gpus, cpus, memory = pick((2, 4, 8, 8)), pick((8, 32, 64)), pick((64, 256))
        commands.append(f"node n{n} gpu={gpus} cpu={cpus} memory={memory}Gi")
    for run in range(8):
        shape = f"gpu={pick((1, 1, 1, 2, 4))} cpu={pick((1, 4, 12))} memory={pick((4, 32))}Gi"
        commands += [*(f"pod p{run}-{n} {shape}" for n in range(pick((5, 12, 20)))), "round"]
    assert any(line.startswith("place p7-") for line in play(*commands))
