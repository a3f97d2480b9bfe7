"""Which nodes a hold keeps: those that are closest to having room for its unit."""

import heapq
from collections import defaultdict
from collections.abc import Iterable
from itertools import groupby

from fairtide.engine.packing import Packer, Within
from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.units import Unit
from fairtide.ledger.accounting import assume, forget
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.quantity import Amounts, add_amounts


def nodes_to_hold(packer: Packer, unit: Unit) -> list[str]:
    """The nodes closest to holding the unit, in any one of its domains. None if no nodes could."""
    options = (nearest(packer, unit, within) for within in packer.domains(unit))
    return min(filter(None, options), default=(0, []))[1]


def nearest(packer: Packer, unit: Unit, within: Within) -> tuple[int, list[str]] | None:
    """The nodes closest to holding the unit, after how far they are from it."""
    members = sorted(unit.pods, key=lambda pod: pod.profile.size, reverse=True)
    taken: defaultdict[Node, Amounts] = defaultdict(dict)
    total: int | None = 0
    for _, alike in groupby(members, key=lambda pod: pod.line):
        shortfall = _seat(packer, unit, list(alike), within, taken)
        if shortfall is None or total is None:
            total = None
            break
        total += shortfall
    node_ids = sorted({pod.node.id for pod in members if pod.node})
    for pod in members:
        if pod.node is not None:
            forget(packer.fits.table, pod)
    return None if total is None else (total, node_ids)


def _seat(
    packer: Packer, unit: Unit, pods: list[Pod], within: Within, taken: defaultdict[Node, Amounts]
) -> int | None:
    """Assume alike pods over the pods that run there now, to see where they would end up."""
    sample = pods[0]
    nodes: Iterable[Node] = packer.fits.of(sample).eligibility.nodes
    if within is not None:
        nodes = [node for node in within if node in nodes]
    heap = [(_shortfall(sample, node), node.id, node) for node in nodes]
    heapq.heapify(heap)
    total = 0
    for pod in pods:
        while heap and not _could_take(packer, unit, pod, heap[0][-1], taken):
            heapq.heappop(heap)
        if not heap:
            return None
        shortfall, _, node = heap[0]
        total += shortfall
        assume(packer.fits.table, pod, node)
        add_amounts(taken[node], pod.profile.request)
        heapq.heapreplace(heap, (_shortfall(sample, node), node.id, node))
    return total


def _could_take(
    packer: Packer, unit: Unit, pod: Pod, node: Node, taken: defaultdict[Node, Amounts]
) -> bool:
    """Whether the pod could run on the node once Fairtide's other pods there have ended."""
    room = dict(node.own_room_soon)
    add_amounts(room, taken[node], -1)
    if packer.is_withheld(node, unit) or not has_room(room, pod.profile.items):
        return False
    neighbours = packer.fits.neighbours(pod)
    if neighbours is None:
        return True
    lasting = (
        rival.queue is None or rival.node is not node or (rival.gang and rival.gang is pod.gang)
        for rival in neighbours.conflicts(node)
    )
    return (
        not any(lasting) and neighbours.has_company(node, soon=True) and neighbours.spreads_on(node)
    )


def _shortfall(pod: Pod, node: Node) -> int:
    """How much of the pod's request the node has yet to free, in thousandths."""
    return max(0, *(1000 - 1000 * node.soon[name] // amount for name, amount in pod.profile.items))
