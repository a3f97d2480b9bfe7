"""The checker, fed rounds written by hand: lawful ones, and ones doctored to break a rule."""

import pytest
from msgspec.structs import replace

from fairtide.audit.checker.amounts import amount
from fairtide.model.changes import Figure, Ready
from fairtide.model.events import (
    ControlEvent,
    GangSpec,
    GroupEvent,
    Mode,
    Outcome,
    Phase,
)
from fairtide.model.quantity import BATCH_CPU
from fairtide.model.rows import LineRow, PodRow, PodState, Report
from fairtide.model.shape import (
    Blocker,
    HostPort,
    NodeAffinity,
    NodeTerm,
    PodTerm,
    Requirement,
    Taint,
    Toleration,
)
from support.forged_rounds import (
    Rounds,
    foreign,
    node,
    outcome,
    placed,
    pod,
    policy,
    preempted,
    running,
    synced,
)

AWAY_FROM_WEB = (PodTerm("zone", (Requirement("app", "In", ("web",)),)),)
PAIR = GangSpec("g", size=2)


@pytest.fixture
def play():
    return Rounds()


LAWFUL = {
    "exactly full": ([node(), pod("a", "3500m"), pod("b", "0.5")], [placed("a"), placed("b")]),
    "foreign pods count toward the minimum held": (
        [
            policy(nodes={"min_held_by_others": {"cpu": 1}}),
            node(),
            foreign("f", "1"),
            pod("a", "3"),
        ],
        [placed("a")],
    ),
    "over-full only in what the pod doesn't ask for": (
        [
            node(more={"memory": "1"}),
            foreign("f", "9"),
            pod("a", "0", {"requests": {"memory": "1"}}),
        ],
        [placed("a")],
    ),
    "a claimant overlaps its victim": (
        [node(), running("v", "4"), pod("a", "4")],
        [preempted("v", "a"), placed("a", after=["v"])],
    ),
    "two claimants each overlap their own victim": (
        [node(), running("v", "2"), running("w", "2"), pod("a", "2"), pod("b", "2")],
        [
            preempted("v", "a"),
            placed("a", after=["v"]),
            preempted("w", "b"),
            placed("b", after=["w"]),
        ],
    ),
    "a tolerated taint and cordon": (
        [
            node(taints=(Taint("t"),), cordoned=True),
            pod("a", shape={"tolerations": (Toleration(operator="Exists"),)}),
        ],
        [placed("a")],
    ),
    "one port on two addresses": (
        [
            node(),
            running("r", shape={"host_ports": (HostPort(80, address="10.0.0.1"),)}),
            pod("a", shape={"host_ports": (HostPort(80, address="10.0.0.2"),)}),
        ],
        [placed("a")],
    ),
    "a late event doesn't shrink the node": (
        [node(version=5), node(cpu="1", version=4), pod("a", "4")],
        [placed("a")],
    ),
    "a late event doesn't bring a pod back": (
        [
            node(),
            foreign("f", "4", version=3, deleted=True),
            foreign("f", "4", version=2),
            pod("a", "4"),
        ],
        [placed("a")],
    ),
    "a list lacked the pod that held the room": (
        [
            node(version=9, bridged=True),
            foreign("f", "4", version=2),
            *synced(9),
            pod("a", "4", cluster="c", version=10),
        ],
        [placed("a", job=False)],
    ),
    "a member that succeeded counts toward the minimum": (
        [node(), pod("b", gang=PAIR), pod("a", gang=PAIR, phase=Phase.SUCCEEDED)],
        [placed("b")],
    ),
    "a gang loses a member above its minimum": (
        [node(), pod("a", "3"), *(running(name, gang=GangSpec("g", 2, 1)) for name in "vw")],
        [preempted("v", "a"), placed("a", after=["v"])],
    ),
    "a scattered gang grows beside a member whose node is gone": (
        [
            node(),
            node(cluster="d"),
            running("r", on="gone", gang=GangSpec("g", 3, 1)),
            pod("s", node="n", node_cluster="d", gang=GangSpec("g", 3, 1)),
            pod("a", gang=GangSpec("g", 3, 1)),
        ],
        [placed("a")],
    ),
    "a revocation needs no claimant": (
        [node(), running("v")],
        [preempted("v", None, reason="revoked")],
    ),
}

UNLAWFUL = {
    "overfills it: 4001m of cpu is taken, of 4000m (guarantee 1)": (
        [node(), pod("a", "3501m"), pod("b", "0.5")],
        [placed("a"), placed("b")],
    ),
    "5000m of cpu": ([node(), foreign("f", "2"), pod("a", "3")], [placed("a")]),
    "4500m of cpu": (
        [policy(nodes={"min_held_by_others": {"cpu": 1}}), node(), pod("a", "3.5")],
        [placed("a")],
    ),
    "2 of pods": ([node(more={"pods": "1"}), running("r"), pod("a")], [placed("a")]),
    "6000m of cpu": ([node(), running("t", "3", terminating_ms=1), pod("a", "3")], [placed("a")]),
    "7000m of cpu": (
        [node(), running("v", "3"), running("w", "1"), pod("a", "4")],
        [preempted("v", "a"), preempted("w", "a"), placed("a", after=["w"])],
    ),
    "8000m of cpu": (  # if v goes before w, then a, w and x are there together
        [node(cpu="6"), running("v"), running("w", "3"), pod("a", "3"), pod("b"), pod("x", "2")],
        [
            preempted("v", "a"),
            placed("a", after=["v"]),
            preempted("w", "b"),
            placed("b", after=["w"]),
            placed("x"),
        ],
    ),
    "600 of kubernetes.io/batch-cpu is taken, of 500": (
        [
            policy(reclaim={"enabled": True}),
            node(more={BATCH_CPU: "9000"}),
            pod("a", shape={"requests": {BATCH_CPU: "600"}}),
        ],
        [
            Figure(round=0, time_ms=0, cluster="c", node="n", reclaimable={BATCH_CPU: "500"}),
            placed("a"),
        ],
    ),
    "is ready before default/v is gone": (
        [node(), running("v"), pod("a")],
        [preempted("v", "a"), placed("a", after=["v"], ready=True)],
    ),
    "which isn't leaving": ([node(), running("r", "4"), pod("a")], [placed("a", after=["r"])]),
    "no such node": ([node(), node(deleted=True), pod("a")], [placed("a")]),
    "a bridge manages": ([node(bridged=True), *synced(0), pod("a")], [placed("a")]),
    "isn't synced": ([node(bridged=True), pod("a", cluster="c")], [placed("a", job=False)]),
    "cordon": ([node(cordoned=True), pod("a")], [placed("a")]),
    "the taint t": ([node(taints=(Taint("t"),)), pod("a")], [placed("a")]),
    "node selector": ([node(), pod("a", shape={"node_selector": {"zone": "1"}})], [placed("a")]),
    "selector or affinity": (
        [
            node(labels={"rank": "3"}),
            pod(
                "a",
                shape={
                    "node_affinity": (
                        NodeAffinity((NodeTerm((Requirement("rank", "Gt", ("3",)),)),)),
                    )
                },
            ),
        ],
        [placed("a")],
    ),
    "shares a host port with default/b": (
        [node(), *(pod(name, shape={"host_ports": (HostPort(80),)}) for name in "ab")],
        [placed("a"), placed("b")],
    ),
    "breaks its anti-affinity to default/r": (
        [node(name, labels={"zone": "1"}) for name in "nm"]
        + [
            running("r", on="m", labels={"app": "web"}),
            pod("a", shape={"pod_anti_affinity": AWAY_FROM_WEB}),
        ],
        [placed("a")],
    ),
    "breaks the anti-affinity of default/r": (
        [node(name, labels={"zone": "1"}) for name in "nm"]
        + [
            running("r", on="m", shape={"pod_anti_affinity": AWAY_FROM_WEB}),
            pod("a", labels={"app": "web"}),
        ],
        [placed("a")],
    ),
    "takes queue p to 3000m of cpu, past its limit of 2000m": (
        [
            policy(queues={"p": {"limit": {"cpu": 2}}, "p.x": {}, "p.y": {}}),
            node(),
            running("r", "2", queue="p.x"),
            pod("a", queue="p.y"),
        ],
        [placed("a")],
    ),
    "while scheduling is paused": (
        [ControlEvent(time_ms=0, mode=Mode.PAUSED), node(), pod("a")],
        [placed("a")],
    ),
    "in spite of scheduling-gated": (
        [node(), pod("a", shape={"blockers": (Blocker("scheduling-gated"),)})],
        [placed("a")],
    ),
    "is placed again while running on c/n (guarantee 2)": ([node(), pod("a")], [placed("a")] * 2),
    "no such pod": ([node()], [placed("a")]),
    "id 1-0 is used twice": ([node(), pod("a"), pod("b")], [placed("a"), placed("b", id="1-0")]),
    "id 7-0 is used twice, or belongs to another round": (
        [node(), pod("a")],
        [placed("a", id="7-0")],
    ),
    "starts with 1 members, below its minimum of 2 (guarantee 3)": (
        [node(), pod("a", gang=PAIR), pod("b", gang=PAIR)],
        [placed("a")],
    ),
    "gang default/g starts with 1 members": (  # the name is used again, so the gang is new
        [node(), pod("a", gang=PAIR, phase=Phase.SUCCEEDED), pod("b", gang=PAIR)],
        [placed("b")],
    ),
    "below its minimum of 3": (
        [
            node(),
            GroupEvent(time_ms=0, cluster="", name="g", minimum=3),
            pod("a", gang=GangSpec("g")),
        ],
        [placed("a")],
    ),
    "before its PodGroup was seen": ([node(), pod("a", gang=GangSpec("g"))], [placed("a")]),
    "spans clusters": (
        [node(), node(cluster="d"), pod("a", gang=PAIR), pod("b", gang=PAIR)],
        [placed("a"), placed("b", cluster="d")],
    ),
    "values of zone": (
        [node(name, labels={"zone": name}) for name in "nm"]
        + [
            make(name, gang=GangSpec("g", 2, 1, "zone"))
            for make, name in ((running, "r"), (pod, "a"))
        ],
        [placed("a", on="m")],
    ),
    "is preempted down to 1 members": (
        [node(), running("v", gang=PAIR), running("w", gang=PAIR), pod("a", "3")],
        [preempted("v", "a"), placed("a", after=["v"])],
    ),
    "no claimant of it is placed in this round (guarantee 4)": (
        [node(), running("v"), pod("a")],
        [preempted("v", "a")],
    ),
    "is another scheduler's (guarantee 4)": (
        [node(), foreign("f", "1"), pod("a")],
        [preempted("f", "a", job=False), placed("a")],
    ),
    "its class firm isn't preemptible": (
        [
            policy(priority_classes={"firm": {"preemptible": False}}),
            node(),
            pod("a"),
            running("v", shape={"priority_class": "firm"}),
        ],
        [preempted("v", "a"), placed("a")],
    ),
    "never preempts": (
        [node(), running("v"), pod("a", shape={"never_preempts": True})],
        [preempted("v", "a"), placed("a")],
    ),
    "mode is none": (
        [policy(preemption={"mode": "none"}), node(), running("v"), pod("a")],
        [preempted("v", "a"), placed("a")],
    ),
    "without a named cause (guarantee 6)": (
        [node(), running("v")],
        [preempted("v", None, reason="")],
    ),
}


@pytest.mark.parametrize("name", LAWFUL)
def test_a_lawful_round_passes(play, name):
    assert play(*LAWFUL[name]) == ""


@pytest.mark.parametrize("words", UNLAWFUL)
def test_a_doctored_round_is_caught(play, words):
    assert words in play(*UNLAWFUL[words])


def test_a_clusters_pod_is_unknown_in_any_other_cluster(play):
    events = [node(), pod("a", cluster="d")]
    assert "no such pod" in play(events, [placed("a", job=False)])


def test_a_placement_that_is_not_yet_bound_holds_its_room(play):
    pods = [pod(name, "3", cluster="c") for name in "ab"]
    assert play([node(), *pods], [placed("a", job=False)]) == ""
    assert "6000m of cpu" in play([], [placed("b", job=False)])


def test_a_silent_cluster_takes_nothing(play):
    play([*synced(), node(bridged=True), pod("a", cluster="c")])
    assert "is silent" in play([], [placed("a", job=False)], time_ms=121_000)


@pytest.mark.parametrize(
    ("answer", "lawful"),
    [
        ([outcome("v", "1-0", Outcome.STOPPED)], True),
        ([running("v", deleted=True)], True),
        ([], False),
        ([outcome("v", "1-0", Outcome.KEPT)], False),
        ([outcome("v", "0-9", Outcome.STOPPED)], False),
    ],
)
def test_a_claimant_is_ready_only_once_its_victim_is_gone(play, answer, lawful):
    assert play(*LAWFUL["a claimant overlaps its victim"]) == ""
    found = play(answer, [Ready(round=0, decision="1-1", pod_id="/a")])
    assert found == ("" if lawful else "default/a is ready before default/v is gone (guarantee 1)")


def test_a_gangs_member_waits_for_the_victims_of_the_others(play):
    events = [node(), node("m"), running("v", "4"), pod("a", gang=PAIR), pod("b", gang=PAIR)]
    members = [placed("a", after=["v"], plan="p"), placed("b", on="m", ready=False, plan="p")]
    assert play(events, [preempted("v", "a"), *members]) == ""
    assert "default/b is ready before" in play([], [Ready(round=0, decision="1-2", pod_id="/b")])


def waits(name, line="l"):
    return PodRow(
        round=0, id=f"/{name}", pod=name, queue="q", state=PodState.WAITING, since_ms=0, line=line
    )


def line(reason="no-node-fits", **fields):
    return LineRow(round=0, id="l", reason=reason, **fields)


@pytest.mark.parametrize(
    ("rows", "count", "words"),
    [
        ([line()], 1, "pod /a waits, but no row says so"),
        ([waits("a")], 1, "pod /a waits without a named reason"),
        ([waits("a"), line("because")], 1, "pod /a waits without a named reason"),
        ([waits("a"), waits("b"), line()], 1, "pod /b doesn't wait"),
        ([waits("a"), line()], 0, "1 pods wait, but the report counts 0"),
    ],
)
def test_a_waiting_pod_needs_a_named_reason(play, rows, count, words):
    assert words in play([pod("a")], [], rows, Report(pods_waiting=count))


@pytest.mark.parametrize("later", [{"rows": [line(deleted=True)]}, {"refresh": True}])
def test_a_reason_stands_until_its_line_is_dropped(play, later):
    report = Report(pods_waiting=1)
    assert play([pod("a")], [], [waits("a"), line()], report) == ""
    assert play(report=report) == ""
    assert "without a named reason" in play(report=report, **later)


@pytest.mark.parametrize(
    ("resource", "quantity", "expected"),
    [
        ("cpu", "1.5", 1500),
        ("cpu", "100n", 1),
        ("cpu", "+.5", 500),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "1E", 10**18),
        ("memory", "12e2", 1200),
        ("memory", "1E3", 1000),
        ("memory", "1500m", 2),
        ("memory", "2.k", 2000),
    ],
)
def test_quantities_are_read_as_kubernetes_reads_them(resource, quantity, expected):
    assert amount(resource, quantity) == expected


@pytest.mark.parametrize(("revision", "objects"), [(1, False), (2, True)])
def test_an_ended_job_is_not_taken_again_since_revision_2(play, revision, objects):
    play([node(), pod("a"), pod("a", phase=Phase.FAILED)], revision=revision)
    found = play([pod("a")], [placed("a")], revision=revision)
    assert found == "job default/a has ended, but is taken again (guarantee 2)" * objects


@pytest.mark.parametrize(("revision", "objects"), [(1, False), (2, True)])
def test_a_heartbeat_counts_from_its_arrival_since_revision_2(play, revision, objects):
    ahead = [replace(each, time_ms=10**12) for each in synced(0)]
    play([node(bridged=True), *ahead], revision=revision)
    late = {"time_ms": 120_000, "revision": revision}
    found = play([pod("a", cluster="c")], [placed("a", job=False)], **late)
    assert ("or is silent" in found) is objects
