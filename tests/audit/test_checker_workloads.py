"""The checker on roles, leaders, runs, nominated room and handovers."""

import pytest
from msgspec.structs import replace

from fairtide.model.changes import Kind
from fairtide.model.events import GangSpec, GroupEvent
from support.forged_rounds import Rounds, decision, held, node, placed, pod, policy, preempted

ELASTIC = GangSpec("g", size=4, minimum=2)
OF_GROUP = GangSpec("g")
IN_CLUSTER = {"job": False}


def group(minimum, cluster="", **roles):
    return GroupEvent(time_ms=0, cluster=cluster, name="g", minimum=minimum, roles=roles)


def with_roles():
    workers = [pod(f"w{n}", shape={"role": "worker"}, gang=OF_GROUP) for n in range(3)]
    leader = pod("leader", shape={"role": "leader"}, gang=OF_GROUP)
    return [node(cpu="5"), group(2, leader=1, worker=1), leader, *workers]


def with_a_leader():
    workers = [pod(f"w{n}", gang=ELASTIC) for n in range(3)]
    return [node(cpu="5"), pod("leader", "500m", gang=ELASTIC), *workers]


GANGS = pytest.mark.parametrize(
    ("events", "lack"),
    [
        (with_roles(), "0 of the 1 that it needs in the role leader"),
        (with_a_leader(), "no default/leader, which is unlike most of its members"),
    ],
    ids=["roles", "shapes"],
)


@GANGS
def test_a_gang_starts_only_with_its_leader(events, lack):
    assert Rounds()(events, [placed("leader"), placed("w0")]) == ""
    found = Rounds()(events, [placed("w0"), placed("w1")])
    assert found == f"gang default/g starts with {lack} (guarantee 3)"


def test_a_gang_starts_only_with_each_roles_minimum():
    events = [*with_roles(), pod("second", shape={"role": "leader"}, gang=OF_GROUP)]
    events.append(group(3, leader=1, worker=2))
    found = Rounds()(events, [placed("leader"), placed("second"), placed("w0")])
    assert "starts with 1 of the 2 that it needs in the role worker" in found


@GANGS
@pytest.mark.parametrize("victim", ["w0", "leader"])
@pytest.mark.parametrize("reason", ["priority", "revoked"])
def test_a_gang_is_not_left_without_its_leader(events, lack, victim, reason):
    play = Rounds()
    assert play(events, [placed(name) for name in ("leader", "w0", "w1", "w2")]) == ""
    changes = [preempted(victim, None, reason=reason)]
    if reason == "priority":
        changes = [preempted(victim, "urgent"), placed("urgent", after=[victim])]
    found = play([pod("urgent", shape={"priority": 1})], changes)
    assert found == ("" if victim == "w0" else f"gang default/g is left with {lack} (guarantee 3)")


def test_members_of_two_runs_make_no_gang():
    members = [pod(name, gang=GangSpec("g", 2), gang_run=name) for name in "ab"]
    found = Rounds()([node(), *members], [placed("a"), placed("b")])
    assert "gang default/g#a starts with 1 members, below its minimum of 2" in found


@pytest.mark.parametrize(
    ("newcomer", "nominee", "lawful"),
    [
        (pod("a", "2"), {}, True),
        (pod("a", "3"), {}, False),
        (pod("a", "3", {"priority": 5}), {}, False),
        (pod("a", "3", {"priority": 6}), {}, True),
        (pod("a", "3"), {"nominated_node": "m"}, True),
        (pod("a", "3"), {"terminating_ms": 1}, True),
    ],
)
def test_nominated_room_goes_only_to_higher_priority(newcomer, nominee, lawful):
    theirs = pod("theirs", "2", {"foreign": True, "priority": 5}, cluster="c", nominated_node="n")
    found = Rounds()([node(), replace(theirs, **nominee), newcomer], [placed("a")])
    taken = "takes cpu that is nominated for default/theirs (guarantee 1)"
    assert not found if lawful else found.endswith(taken)


def member(name, cpu="1", role="worker", placeholder=False, **fields):
    shape = {"role": role, "placeholder": placeholder}
    return pod(name, cpu, shape, cluster="c", gang=OF_GROUP, **fields)


def staged(*events, changes=(), placeholder=True):
    """A leader and a placeholder hold 2 of 4 cores. Then come these events and changes."""
    play = Rounds()
    members = member("leader", role="leader"), member("kept", placeholder=placeholder)
    starts = [placed(each.name, **IN_CLUSTER) for each in members]
    assert play([node(), node("m"), group(2, "c", leader=1, worker=1), *members], starts) == ""
    assert play(events, changes) == ""
    return play


def handover(on="n", **fields):
    withdrawal = decision(Kind.WITHDRAWN, "kept", "n", reason="handed-over", **IN_CLUSTER, **fields)
    return [withdrawal, placed("heir", on=on, **IN_CLUSTER)]


def test_only_a_placeholder_hands_over():
    assert staged()([member("heir")], handover()) == ""
    found = staged(placeholder=False)([member("heir")], handover())
    assert found == "default/kept hands over its room, but is no placeholder (guarantee 3)"


@pytest.mark.parametrize("events", [[], [member("heir", role="other")]])
def test_a_placeholder_hands_over_only_to_a_pod_of_its_role(events):
    assert "hands over its room, but no pod of its role has come" in staged()(
        events, handover()[:1]
    )


def test_a_placeholder_may_make_way_for_a_pod_that_then_finds_no_room():
    assert staged()([member("heir", "9")], handover()[:1]) == ""


@pytest.mark.parametrize(
    ("cpu", "on", "lawful"), [("1", "n", True), ("1001m", "n", False), ("1", "m", False)]
)
def test_a_handover_takes_no_more_held_room_than_its_placeholder_had(cpu, on, lawful):
    hold = held("big", nodes=("c/n", "c/m"), amounts=({"cpu": "4"}, {"cpu": "4"}))
    found = staged(pod("big", "4"), changes=[hold])([member("heir", cpu)], handover(on))
    assert not found if lawful else "is held for default/big (guarantee 4)" in found


@pytest.mark.parametrize(
    ("heir", "lawful"),
    [(member("heir"), True), (member("heir", "1001m"), False), (member("heir", queue="q"), False)],
)
def test_a_handover_passes_a_limit_by_no_more_than_its_placeholder_did(heir, lawful):
    lowered = policy(queues={name: {"limit": {"cpu": "500m"}} for name in ("default", "q")})
    found = staged(lowered)([heir], handover())
    assert not found if lawful else "past its limit of 500m (guarantee 1)" in found


def test_a_placeholder_has_one_heir():
    play = staged(policy(queues={"default": {"limit": {"cpu": 2}}}))
    found = play([member("heir"), member("more")], [*handover(), placed("more", **IN_CLUSTER)])
    assert found.startswith("default/more, placed on c/n, takes queue default to 3000m")
