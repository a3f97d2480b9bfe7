"""Guarantee 1: a placement fits its node, whichever of the leaving pods go first."""

import math
from collections.abc import Iterator

from fairtide.audit.checker.amounts import (
    BATCH,
    WHOLE,
    Amounts,
    add,
    amounts,
    rounded_up,
    spell,
    total_of,
)
from fairtide.audit.checker.books import ACTIVE, Books, Pod
from fairtide.audit.checker.requests import counted_as


def named_amounts(books: Books, node_id: str) -> Amounts:
    """The node's own named devices, by the resources that no device plugin advertises."""
    node, total = books.nodes[node_id], Amounts()
    for device in node.devices:
        if not device.roaming:
            names = (counted_as(books.policy.nodes, *each) for each in device.classes.items())
            add(total, dict.fromkeys(names, WHOLE))
    advertised = amounts(node.allocatable) if total else {}
    return {name: value for name, value in total.items() if not advertised.get(name)}


def capacity(books: Books, node_id: str) -> Amounts:
    room = rounded_up(amounts(books.nodes[node_id].allocatable)) | named_amounts(books, node_id)
    if books.policy.reclaim.enabled:
        figure = books.figures.get(node_id, {})
        room.update({name: figure.get(name, 0) for name in BATCH})
    return room


def left_beside(books: Books, node_id: str, resource: str, pods: list[Pod]) -> float:
    """What the node has free if it holds only these pods."""
    room = capacity(books, node_id).get(resource, math.inf if resource == "pods" else 0)
    ours = total_of(resource, (pod.requests for pod in pods if not pod.shape.foreign))
    others = total_of(resource, (pod.requests for pod in pods if pod.shape.foreign))
    return room - ours - max(others, books.least_held_by_others(node_id, resource))


def _taken(books: Books, node_id: str, resource: str, gone: frozenset[str]) -> int:
    """What the node holds once exactly these pods are gone, and all that waited for them bind."""
    load = books.loads[node_id]
    absent = [load.pods[pod_id] for pod_id in gone if pod_id in load.pods]
    absent += [pod for pod in load.claiming.values() if not books.awaited(pod) <= gone]
    ours = load.ours.get(resource, 0)
    ours -= total_of(resource, (pod.requests for pod in absent if not pod.shape.foreign))
    others = load.others.get(resource, 0)
    others -= total_of(resource, (pod.requests for pod in absent if pod.shape.foreign))
    return ours + max(others, books.least_held_by_others(node_id, resource))


def _orders_of_leaving(books: Books, pod: Pod, resource: str) -> Iterator[frozenset[str]]:
    """The pod's own victims go, then nobody else's, or everybody's, or those that make it worse."""
    own = books.awaited(pod)
    yield own
    load = books.loads[pod.node]
    claims: dict[frozenset[str], int] = {}
    for other in load.claiming.values():
        awaited = books.awaited(other)
        claims[awaited] = claims.get(awaited, 0) + other.requests.get(resource, 0)
    if not claims:
        return
    yield own.union(*claims)
    worse = set(own)
    for awaited, claimed in claims.items():
        freed = (load.pods[pod_id].requests for pod_id in awaited - own if pod_id in load.pods)
        if claimed > total_of(resource, freed):
            worse |= awaited
    yield frozenset(worse)


def overfills(books: Books, pod: Pod) -> Iterator[str]:
    room = capacity(books, pod.node)
    for resource in pod.requests:
        if resource == "pods" and resource not in room:
            continue
        orders = _orders_of_leaving(books, pod, resource)
        taken = max(_taken(books, pod.node, resource, gone) for gone in orders)
        if taken > room.get(resource, 0):
            yield (
                f"overfills it: {spell(resource, taken)} of {resource} is taken, "
                f"of {spell(resource, room.get(resource, 0))}"
            )


def nominated_by(nominee: Pod) -> Amounts:
    """A fraction has no number yet, and so a whole device."""
    room = dict(nominee.requests)
    add(room, rounded_up(nominee.asked.plain))
    add(room, nominee.asked.plain, -1)
    return room


def takes_nominated_room(books: Books, pod: Pod, placed: dict[str, Pod]) -> Iterator[str]:
    def binds(nominee: Pod, other: Pod) -> bool:
        return other.revocable or books.priority_of(other) <= books.priority_of(nominee)

    here = (n for n in books.nominees if f"{n.event.cluster}/{n.event.nominated_node}" == pod.node)
    if nominees := sorted((each for each in here if binds(each, pod)), key=lambda each: each.id):
        # Those that a nomination doesn't bind may have come later.
        staying = [
            other
            for other in books.pods_on(pod.node)
            if other.state in ACTIVE
            if other.id not in placed or all(binds(nominee, other) for nominee in nominees)
        ]
        for resource in pod.requests:
            nominated = total_of(resource, map(nominated_by, nominees))
            if nominated and left_beside(books, pod.node, resource, staying) < nominated:
                yield f"takes {resource} that is nominated for {nominees[0].name}"


def passes_limits(books: Books, pod: Pod, *, exact: bool = True) -> Iterator[str]:
    """Unless it is `exact`, a limit on devices rounds up."""
    for queue in pod.queues:
        limits = books.limits.get(queue, {})
        for resource, limit in (limits if exact else rounded_up(limits)).items():
            held = books.allocated[queue].get(resource, 0)
            if resource in books.charged(pod) and held > limit:
                yield (
                    f"takes queue {queue} to {spell(resource, held)} of {resource}, "
                    f"past its limit of {spell(resource, limit)}"
                )
