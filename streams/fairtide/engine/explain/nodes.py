"""Why each node does or doesn't take a pod, worked out on demand from the ledger."""

from collections import Counter
from collections.abc import Mapping

import msgspec

from fairtide.engine.placement.eligibility import static_exclusion
from fairtide.engine.placement.filter import NodeFilter, Standing
from fairtide.engine.placement.fit import FitIndex, anchored_domain, gang_domain
from fairtide.engine.placement.nominations import nominations_for
from fairtide.engine.topology.openings import Openings
from fairtide.engine.topology.room import When
from fairtide.engine.topology.survey import Survey
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.matching import repelling_taint
from fairtide.model.quantity import Amounts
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
    best_domain: str = ""  # in words, how near one comes to holding its gang


def explain_pod(
    ledger: Ledger, pod_id: str, closed: Mapping[str, str] | None = None, gang: Survey | None = None
) -> PodExplanation:
    """Judge every node for a waiting pod, taken alone. `closed` has flavors, and their limits."""
    pod = ledger.pods.by_id[pod_id]
    with nominations_for(ledger, pod.profile.rank):
        return _explain(ledger, pod, closed or {}, gang)


def _explain(
    ledger: Ledger, pod: Pod, closed: Mapping[str, str], gang: Survey | None
) -> PodExplanation:
    bound_to = gang.bound_to(pod) if gang else None
    node_filter = FitIndex(ledger).filter
    standing = Standing({pod.id, pod.gang.unit if pod.gang else ""}, pod.profile.rank)
    shape, cluster = pod.profile.shape, pod.event.cluster
    counts: Counter[tuple[Exclusion, str] | None] = Counter()
    types = set()
    for node in ledger.nodes.by_id.values():
        if node.event is None or node.share is None or node.share.type is None:
            continue
        if reason := static_exclusion(shape, cluster, node):
            taint = repelling_taint(shape, node.event) if reason is Exclusion.TAINT else None
            level = node.lacks_level if reason is Exclusion.NO_TOPOLOGY else ""
            counts[reason, taint.key if taint else level] += 1
        else:
            types.add(node.share.type.id)
            if node.flavor in closed and not _lacking(pod, node.empty_room):
                counts[Exclusion.FLAVOR, closed[node.flavor]] += 1
            elif gang and bound_to and node not in bound_to.nodes:
                counts[Exclusion.GANG_DOMAIN, gang.levels[bound_to.depth - 1]] += 1
            else:
                counts[_exclusion(node_filter, pod, node, standing)] += 1
    excluded = [Excluded(*key, nodes) for key, nodes in counts.items() if key is not None]
    excluded.sort(key=lambda each: (-each.nodes, each.reason, each.detail))
    best_domain = ""
    if gang is not None:
        best_domain = gang.shortfall(Openings(gang.fits, gang, standing, When.NOW).surest_room)
    return PodExplanation(tuple(sorted(types)), tuple(excluded), counts[None], best_domain)


def _exclusion(
    node_filter: NodeFilter, pod: Pod, node: Node, standing: Standing
) -> tuple[Exclusion, str] | None:
    reason = node_filter.check(pod, node, standing, soon=False)
    if reason and not node_filter.devices.could_meet(pod.profile.need, node):
        return Exclusion.NO_DEVICES, ""
    if reason is Exclusion.INSUFFICIENT:
        too_small = _lacking(pod, node.empty_room)
        return (Exclusion.TOO_SMALL, too_small) if too_small else (reason, _lacking(pod, node.free))
    if (gang := pod.gang) is not None:
        domain = gang_domain(node, gang.uniform_label)
        if domain is None or (gang.active and domain != anchored_domain(gang)):
            return Exclusion.GANG_DOMAIN, gang.uniform_label
    if reason is None:
        return None
    return reason, node_filter.holds[node.held_for].name if reason is Exclusion.HELD else ""


def _lacking(pod: Pod, room: Amounts) -> str:
    return ", ".join(name for name, amount in pod.profile.items if room.get(name, 0) < amount)
