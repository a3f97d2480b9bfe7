"""A change of policy is made in place, and leaves the ledger that a rebuild would."""

import pytest

from fairtide.model.rows import PodRow
from support.scenario_commands import Commands


@pytest.mark.parametrize(
    ("queues", "reasons"),
    [
        ("{a: {weight: 2}, b: {}}", {"a": "no-node-fits", "b": "no-node-fits"}),
        ("{a: {}}", {"a": "no-node-fits", "b": "unknown-queue"}),
        ("{a: {}, b: {}, b.c: {}}", {"a": "no-node-fits", "b": "unknown-queue"}),
        ("{a: {namespaces: [other]}, b: {}}", {"a": "not-admitted", "b": "no-node-fits"}),
        ("{}", {"a": "no-node-fits", "b": "no-node-fits"}),
    ],
)
def test_it_touches_no_pod_and_gives_each_its_reason(queues, reasons):
    scenario = Commands()
    for command in (
        "policy {queues: {a: {}, b: {}}}",
        "node n1 cpu=2",
        *(f"pod own-{queue} queue={queue} cpu=1 priority=1 on=n1" for queue in "ab"),
        *(f"pod {queue} queue={queue} cpu=2" for queue in "ab"),
        "round",
        f"policy {{queues: {queues}}}",
    ):
        scenario.run(command)
    assert scenario.run("round") == [f"waiting {pod}: {why}" for pod, why in reasons.items()]
    assert not any(isinstance(row, PodRow) for row in scenario.pool.result.rows)


@pytest.mark.parametrize(
    ("change", "touched"),
    [
        ("priority_classes: {gold: {priority: 5}}", ["gold"]),
        ("preemption: {mode: none}, events: {tombstone_minutes: 1}", []),
        ("preemption: {eviction_deadline_seconds: 1}", ["going"]),
    ],
)
def test_it_touches_only_the_pods_that_it_bears_on(change, touched):
    scenario = Commands()
    for command in (
        "node n1 cpu=3",
        "pod gold class=gold cpu=1 on=n1",
        "pod plain cpu=1 on=n1",
        "pod going cpu=1 on=n1 terminating",
        "round",
        f"policy {{{change}}}",
        "round",
    ):
        scenario.run(command)
    rows = [row for row in scenario.pool.result.rows if isinstance(row, PodRow)]
    assert [row.pod.removeprefix("default/") for row in rows] == touched
