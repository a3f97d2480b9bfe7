"""Which waiting pods more nodes would start."""

import pytest

from fairtide.core import Core
from fairtide.model.events import NodeEvent, PodEvent, PolicyEvent
from fairtide.model.policy import MINUTE_MS, parse_policy
from fairtide.model.shape import Shape


def pod(name, queue, cpu, **shape):
    return PodEvent(
        time_ms=1,
        uid=name,
        name=name,
        queue=queue,
        shape=Shape(requests={"cpu": str(cpu)}, **shape),
    )


def marked(core):
    shortfalls, pods = core.ledger.shortfalls(), core.ledger.pods.values()
    return sorted(
        each.event.name
        for each in pods
        if each.line.id not in shortfalls or each.event.uid in shortfalls[each.line.id].starting
    )


def pool(queues, *pods):
    core, policy = (
        Core(),
        PolicyEvent(time_ms=1, document=parse_policy({"queues": queues}).document()),
    )
    core.run_round(1, [policy, *pods], pytest.fail)
    return core


def test_a_parents_limit_is_used_up_by_priority_and_smaller_pods_take_what_is_left():
    queues = {"p": {"limit": {"cpu": 5}}, "p.x": {}, "p.y": {}, "free": {}}
    pods = [
        pod("a", "p.x", 3),
        pod("b", "p.y", 3, priority=1),
        pod("c", "p.x", 2),
        pod("d", "p.y", 1),
    ]
    assert marked(pool(queues, *pods, pod("e", "free", 99))) == ["b", "c", "e"]


def test_pods_that_never_get_a_node_do_not_keep_others_from_one_for_ever():
    typos = [pod(f"a{n}", "q", 4, node_selector={"zone": "mars"}) for n in range(3)]
    core = pool({"q": {"limit": {"cpu": 4}}}, *typos, pod("b", "q", 4))
    assert marked(core) == ["a0"]
    core.run_round(16 * MINUTE_MS, [], pytest.fail)
    assert marked(core) == ["a0", "b"]


def test_a_flavor_s_limit_counts_for_pods_that_can_use_no_other():
    flavors = {name: {"node_labels": {"kind": [name]}} for name in "xy"}
    policy = parse_policy({"flavors": flavors, "queues": {"q": {"limit": {"cpu@x": 1}}}})
    nodes = [
        NodeEvent(time_ms=1, cluster="c", name=n, allocatable={"cpu": "1"}, labels={"kind": n})
        for n in "xy"
    ]
    pods = [pod(f"{name}{n}", "q", 1, node_selector={"kind": name}) for name in "xy" for n in "12"]
    core = Core()
    events = [PolicyEvent(time_ms=1, document=policy.document()), *nodes, *pods]
    core.run_round(1, events, pytest.fail)
    (closed,) = core.ledger.shortfalls()
    assert closed == core.ledger.pods["/x2"].line.id
