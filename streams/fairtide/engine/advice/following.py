"""Steps as the events that taking them would send."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from fairtide.engine.advice import steps as do
from fairtide.engine.advice.steps import Constraint, Step, Steps
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.model.events import (
    ControlEvent,
    Event,
    GroupEvent,
    Mode,
    NodeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
)
from fairtide.model.matching import CORDON, HOSTNAME
from fairtide.model.quantity import parse_quantity
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, Shape, Toleration

ADDED_NODE_PREFIX = "(added) "  # which no real node's name has

# The fields of a shape that are left, once a constraint is dropped.
WITHOUT: dict[Constraint, dict[str, Any]] = {
    Constraint.NODE_AFFINITY: {"node_affinity": ()},
    Constraint.POD_AFFINITY: {"pod_affinity": ()},
    Constraint.POD_ANTI_AFFINITY: {"pod_anti_affinity": ()},
    Constraint.SPREAD: {"spread": ()},
    Constraint.HOST_PORTS: {"host_ports": ()},
    Constraint.TOPOLOGY: {"topology": ()},
    Constraint.NEVER_PREEMPTS: {"never_preempts": False},
    Constraint.PRIORITY: {"priority": 0, "priority_class": ""},
}


def waiting_with(pod: Pod) -> list[Pod]:
    """The pod and its gang's other waiting members, from the oldest."""
    mates = pod.gang.members if pod.gang else (pod,)
    waiting = (each for each in mates if each.line and not each.event.terminating_ms)
    return sorted(waiting, key=lambda each: each.seniority)


def is_scheduling_gate(blocker: Blocker) -> bool:
    """The same reason also tells of a workload that is suspended or gone, in words."""
    return blocker.reason == Wait.GATED and not blocker.detail.startswith("its ")


def anew(event: PodEvent, uid: str, now_ms: int) -> PodEvent:
    """A pod like this one, just created."""
    times = {"time_ms": now_ms, "created_ms": now_ms, "started_ms": 0, "terminating_ms": 0}
    return replace(event, uid=uid, version=0, phase=Phase.PENDING, node="", devices=(), **times)


def follow(ledger: Ledger, pod: Pod, steps: Steps, now_ms: int) -> tuple[list[Event], str]:
    """The events, and the uid that the pod has after them."""
    events: list[Event] = [*_of_policy(ledger, steps, now_ms)]
    for number, step in enumerate(steps):
        events += _of_objects(ledger, pod, step, number, now_ms)
    is_resubmitted = any(isinstance(step, do.Resubmit) for step in steps)
    members = {each: _edited(each.event, steps) for each in waiting_with(pod)}
    if is_resubmitted:
        events += [replace(each.event, version=0, deleted=True) for each in members]
        members = {each: anew(new, f"{new.uid} again", now_ms) for each, new in members.items()}
    events += [replace(new, version=0) for each, new in members.items() if new != each.event]
    like = members[pod]
    for number in range(sum(step.count for step in steps if isinstance(step, do.AddMembers))):
        events.append(anew(like, f"{like.uid} mate {number}", now_ms))
    return events, like.uid


def _edited(event: PodEvent, steps: Steps) -> PodEvent:
    for step in steps:
        if isinstance(step, do.UseQueue):
            event = replace(event, queue=step.queue, queue_alias="")
        elif step == do.DropConstraint(Constraint.UNIFORM_LABEL):
            event = replace(event, gang=event.gang and replace(event.gang, uniform_label=""))
        elif event.shape and (fields := _changed_fields(event.shape, step)):
            event = replace(event, shape=replace(event.shape, **fields))
    return event


def _changed_fields(shape: Shape, step: Step) -> dict[str, Any]:
    match step:
        case do.AskFor(most):
            asked = shape.requests.items()
            return {"requests": {r: min(q, most.get(r, q), key=parse_quantity) for r, q in asked}}
        case do.Tolerate(taint):
            added = Toleration(taint.key, "Equal", taint.value, taint.effect)
            return {"tolerations": (*shape.tolerations, added)}
        case do.DropSelector(label):
            return {"node_selector": {k: v for k, v in shape.node_selector.items() if k != label}}
        case do.DropConstraint(constraint):
            return WITHOUT[constraint]
        case do.SetTimeLimit(seconds):
            return {"time_limit_seconds": seconds}
        case do.RemoveGates():
            return {"blockers": tuple(b for b in shape.blockers if not is_scheduling_gate(b))}
    return {}


def _of_policy(ledger: Ledger, steps: Steps, now_ms: int) -> Iterator[PolicyEvent]:
    settings = [step for step in steps if isinstance(step, do.SetPolicy)]
    settings += [
        do.SetPolicy(("queues", step.queue, "limit", step.resource), step.limit)  # type: ignore[arg-type]
        for step in steps
        if isinstance(step, do.RaiseLimit)
    ]
    if not settings:
        return
    document = msgspec.json.decode(ledger.policy.document())
    for setting in settings:
        section = document
        for name in setting.key[:-1]:
            section = section.setdefault(name, {})
        section[setting.key[-1]] = setting.value
    yield PolicyEvent(time_ms=now_ms, document=msgspec.json.encode(document).decode())


def _of_objects(ledger: Ledger, pod: Pod, step: Step, number: int, now_ms: int) -> Iterator[Event]:
    match step:
        case do.Uncordon(nodes):
            yield from (_uncordoned(ledger, id_) for id_ in nodes)
        case do.AddNodes():
            yield from _added_nodes(ledger, step, f"{ADDED_NODE_PREFIX}{number}-")
        case do.AllowDisruptions(budget, count):
            yield replace(ledger.budgets[budget], version=0, disruptions_allowed=count)
        case do.Resume():
            yield ControlEvent(time_ms=now_ms, mode=Mode.RUNNING)
        case do.CreateGroup(name, minimum):
            cluster, namespace = pod.event.cluster, pod.event.namespace
            yield GroupEvent(
                time_ms=now_ms, cluster=cluster, namespace=namespace, name=name, minimum=minimum
            )


def _uncordoned(ledger: Ledger, node_id: str) -> NodeEvent:
    event = ledger.nodes.by_id[node_id].event
    assert event is not None
    taints = tuple(taint for taint in event.taints if taint.key != CORDON.key)
    return replace(event, version=0, cordoned=False, taints=taints)


def _added_nodes(ledger: Ledger, step: do.AddNodes, stem: str) -> Iterator[NodeEvent]:
    if step.like:
        like = _uncordoned(ledger, step.like)
    else:
        bridged = ledger.clusters.is_bridged(step.cluster)
        like = NodeEvent(
            time_ms=0, cluster=step.cluster, name=stem, labels=step.labels, bridged=bridged
        )
    for name in (f"{stem}{number}" for number in range(step.count)):
        labels = like.labels | {HOSTNAME: name}
        yield replace(like, name=name, labels=labels, allocatable=step.allocatable, capacity={})
