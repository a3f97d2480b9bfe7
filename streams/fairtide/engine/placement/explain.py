"""Why each node does or doesn't take a pod, worked out on demand from the ledger."""

from collections import Counter

import msgspec

from fairtide.engine.placement.eligibility import static_exclusion
from fairtide.engine.placement.fit import FitIndex, anchored_domain, gang_domain
from fairtide.engine.placement.neighbours import Neighbours
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.matching import repelling_taint
from fairtide.model.reasons import Exclusion


class Excluded(msgspec.Struct, frozen=True):
    """So many nodes are out for one reason. The detail names the resource, taint or holder."""

    reason: Exclusion
    detail: str
    nodes: int


class PodExplanation(msgspec.Struct, frozen=True):
    """The excluded and the fitting nodes add up to all nodes."""

    matching_node_types: tuple[str, ...]  # ids of the types with a node that it may use
    excluded: tuple[Excluded, ...]  # the commonest first
    fitting_nodes: int


def explain_pod(ledger: Ledger, pod_id: str) -> PodExplanation:
    """Judge every node for a waiting pod, taken alone."""
    pod = ledger.pods.by_id[pod_id]
    neighbours = FitIndex(ledger).neighbours(pod)
    shape, cluster = pod.profile.shape, pod.event.cluster
    counts: Counter[tuple[Exclusion, str] | None] = Counter()
    types = set()
    for node in ledger.nodes.by_id.values():
        if node.event is None or node.share is None or node.share.type is None:
            continue
        if reason := static_exclusion(shape, cluster, node):
            taint = repelling_taint(shape, node.event) if reason is Exclusion.TAINT else None
            counts[reason, taint.key if taint else ""] += 1
        else:
            types.add(node.share.type.id)
            counts[
                _room_exclusion(pod, node) or _other_exclusion(ledger, pod, node, neighbours)
            ] += 1
    excluded = [Excluded(*key, nodes) for key, nodes in counts.items() if key is not None]
    excluded.sort(key=lambda each: (-each.nodes, each.reason, each.detail))
    return PodExplanation(tuple(sorted(types)), tuple(excluded), counts[None])


def _room_exclusion(pod: Pod, node: Node) -> tuple[Exclusion, str] | None:
    for reason, room in (
        (Exclusion.TOO_SMALL, node.empty_room),
        (Exclusion.INSUFFICIENT, node.free),
    ):
        if lacking := [name for name, amount in pod.profile.items if room.get(name, 0) < amount]:
            return reason, ", ".join(lacking)
    return None


def _other_exclusion(
    ledger: Ledger, pod: Pod, node: Node, neighbours: Neighbours | None
) -> tuple[Exclusion, str] | None:
    gang = pod.gang
    if gang is not None:
        domain = gang_domain(node, gang.uniform_label)
        if domain is None or (gang.active and domain != anchored_domain(gang)):
            return Exclusion.GANG_DOMAIN, gang.uniform_label
    if neighbours is not None and (reason := neighbours.exclusion(node, soon=False)):
        return reason, ""
    hold = ledger.pods.holds.get(node.held_for)
    is_own = hold is not None and hold.unit in {pod.id, gang.unit if gang else ""}
    if hold is not None and not is_own and hold.priority >= pod.profile.rank:
        return Exclusion.HELD, hold.name
    return None
