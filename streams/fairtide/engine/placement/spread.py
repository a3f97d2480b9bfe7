"""Topology spread: no domain gets too far ahead of the one with the fewest matching pods."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from fairtide.engine.placement.eligibility import node_constraints
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import STAYING, Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Selection
from fairtide.model.events import PodEvent
from fairtide.model.matching import repelling_taint, wants_node
from fairtide.model.node_labels import FEATURE_LABEL_PREFIX
from fairtide.model.shape import Shape, Spread


class Bound(NamedTuple):
    """One constraint as it stands for one pod, in one cluster."""

    topology_key: str
    counts: Mapping[Domain, int]
    most: int  # that a domain may have already, for the pod to join them


def bound_of(
    rule: Spread, counts: Mapping[Domain, int], least: int, domain_count: int, *, counted: bool
) -> Bound:
    """`least` is among the domains that have any pods. A `counted` pod matches its own rule."""
    if not len(counts) == domain_count >= rule.min_domains:
        least = 0
    # Kubernetes counts no other pod for an empty selector.
    if not rule.selector:
        counts, least = {}, 0
    return Bound(rule.topology_key, counts, least + rule.max_skew - counted)


class CountedNodes:
    """The nodes whose pods count for a constraint, with their domains."""

    def __init__(self, table: NodeTable, shape: Shape, rule: Spread, cluster: str) -> None:
        written = {
            key: value
            for key, value in shape.node_selector.items()
            if not key.startswith(FEATURE_LABEL_PREFIX)
        }
        shape, keys = replace(shape, node_selector=written), {r.topology_key for r in shape.spread}
        nodes = {
            node: (cluster, node.event.labels[rule.topology_key])
            for node in table.by_id.values()
            if node.event is not None
            and node.cluster == cluster
            and keys <= node.event.labels.keys()
            and not (rule.honor_node_affinity and not wants_node(shape, node.event))
            and not (rule.honor_taints and repelling_taint(shape, node.event))
        }
        # A domain that the pool can never fill would hold the least count down for ever.
        domains = {domain for node, domain in nodes.items() if node.pool_event}
        self.domain_of = {node: domain for node, domain in nodes.items() if domain in domains}
        self.domain_count = len(domains)


class _RunningCounts:
    """A selection's staying pods in each domain that has any, kept current from its moves."""

    def __init__(self, nodes: CountedNodes) -> None:
        self.nodes = nodes
        self.by_domain: dict[Domain, int] = {}
        self._by_node: dict[Node, int] = {}
        self._domains_with: Counter[int] = Counter()  # each count
        self._position = -1

    @property
    def least(self) -> int:
        return min(self._domains_with, default=0)

    def sync(self, selection: Selection[Pod]) -> None:
        journal = selection.follow()
        moved = journal.since(self._position)
        self._position = journal.end
        if moved is None:
            moved = [*self._by_node, *(pod.node for pod in selection.pods if pod.node)]
        for node in set(moved):
            if domain := self.nodes.domain_of.get(node):
                count = len([pod for pod in node.pods & selection.pods if pod.presence is STAYING])
                if change := count - self._by_node.get(node, 0):
                    self._by_node[node] = count
                    self._add(domain, change)

    def _add(self, domain: Domain, change: int) -> None:
        domains_with = self._domains_with
        if before := self.by_domain.pop(domain, 0):
            domains_with[before] -= 1
            if not domains_with[before]:
                domains_with.pop(before)
        if after := before + change:
            self.by_domain[domain] = after
            domains_with[after] += 1


class Spreading:
    """Its caches last until a node is reshaped."""

    def __init__(self, table: NodeTable) -> None:
        self._table = table
        self._nodes: WeakValueDictionary[object, CountedNodes] = WeakValueDictionary()
        self._counts: WeakKeyDictionary[Selection[Pod], dict[object, _RunningCounts]]
        self._counts = WeakKeyDictionary()
        self._reshaped_at = -1
        self._last_event: PodEvent | None = None
        self._last_at = -1
        self._last: dict[str, list[Bound]] = {}  # for that pod at that point, by cluster

    def allows(self, pod: Pod, node: Node) -> bool:
        """Whether the pod, which is on no node, would keep every skew within its bound there."""
        for key, counts, most in self.bounds(pod, node.cluster) if pod.profile.shape.spread else ():
            domain = domain_of(node, key)
            if domain is None or counts.get(domain, 0) > most:
                return False
        return True

    def bounds(self, pod: Pod, cluster: str) -> list[Bound]:
        """One for each of the pod's constraints, good until the next change to a node."""
        if pod.event is not self._last_event or self._last_at != self._table.changed.end:
            self._last_event, self._last_at, self._last = pod.event, self._table.changed.end, {}
        if cluster not in self._last:
            bounds = self._last[cluster] = []
            for selection, rule in pod.terms.spread if pod.terms else ():
                counts = self._counts_for(selection, pod.profile.shape, rule, cluster)
                standing = (counts.by_domain, counts.least, counts.nodes.domain_count)
                bounds.append(bound_of(rule, *standing, counted=pod in selection.pods))
        return self._last[cluster]

    def _counts_for(
        self, selection: Selection[Pod], shape: Shape, rule: Spread, cluster: str
    ) -> _RunningCounts:
        if self._reshaped_at != self._table.reshaped.end:
            self._reshaped_at = self._table.reshaped.end
            self._nodes.clear()
            self._counts.clear()
        keys = [each.topology_key for each in shape.spread]
        honors = (rule.honor_node_affinity, rule.honor_taints)
        scope = (cluster, node_constraints(shape), honors, rule.topology_key, *keys)
        by_scope = self._counts.setdefault(selection, {})
        counts = by_scope.get(scope)
        if counts is None:
            nodes = self._nodes.get(scope) or CountedNodes(self._table, shape, rule, cluster)
            self._nodes[scope] = nodes
            counts = by_scope[scope] = _RunningCounts(nodes)
        counts.sync(selection)
        return counts
