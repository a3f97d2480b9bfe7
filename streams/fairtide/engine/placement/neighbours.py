"""The placement rules that depend on other pods: host ports, spread, affinity and anti-affinity."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any

from msgspec.structs import replace

from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import LEAVING, STAYING, Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Domains, Selection
from fairtide.model.matching import repelling_taint, wants_node
from fairtide.model.node_labels import FEATURE_LABEL_PREFIX
from fairtide.model.reasons import Exclusion
from fairtide.model.shape import HostPort, Spread

_ANY_ADDRESS = frozenset({"", "0.0.0.0"})


def _clash(one: HostPort, other: HostPort) -> bool:
    return (one.port, one.protocol) == (other.port, other.protocol) and (
        one.address == other.address or not _ANY_ADDRESS.isdisjoint((one.address, other.address))
    )


def _around(domains: Domains[Pod], node: Node, topology_key: str) -> Iterable[Pod]:
    domain = domain_of(node, topology_key)
    return domains.get(domain, ()) if domain else ()


def _any_counts(pods: Iterable[Pod], soon: bool) -> bool:
    return any(not soon or pod.presence is not LEAVING for pod in pods)


class Neighbours:
    """One pod's view of the others. With `soon`, leaving pods are taken as gone."""

    def __init__(
        self, table: NodeTable, pod: Pod, until_reshaped: Callable[[object, Callable[[], Any]], Any]
    ) -> None:
        self._table = table
        self._pod = pod
        self._until_reshaped = until_reshaped
        self._counts: dict[tuple[Spread, str], tuple[Counter[Domain], int]] = {}
        self._counted_at = -1

    def exclusion(self, node: Node, *, soon: bool) -> Exclusion | None:
        """Why the pod, which is on no node, can't join this one's."""
        if _any_counts(self._port_conflicts(node), soon):
            return Exclusion.HOST_PORT
        if not self.spreads_on(node):
            return Exclusion.SPREAD
        if not self.has_company(node, soon=soon):
            return Exclusion.POD_AFFINITY
        if _any_counts(self._repulsions(node), soon):
            return Exclusion.POD_ANTI_AFFINITY
        return None

    def conflicts(self, node: Node) -> set[Pod]:
        """The pods, leaving or not, that can't run while this one runs on the node."""
        return {*self._port_conflicts(node), *self._repulsions(node)} - {self._pod}

    def _port_conflicts(self, node: Node) -> Iterator[Pod]:
        ports = self._pod.profile.shape.host_ports
        for other in node.port_users if ports else ():
            if any(_clash(a, b) for a in ports for b in other.profile.shape.host_ports):
                yield other

    def _repulsions(self, node: Node) -> Iterator[Pod]:
        pod = self._pod
        for selection, topology_key in pod.terms.apart if pod.terms else ():
            yield from _around(selection.located[topology_key], node, topology_key)
        for selection in pod.selections:
            for topology_key, domains in selection.repelling.items():
                yield from _around(domains, node, topology_key)

    def has_company(self, node: Node, *, soon: bool) -> bool:
        """Whether the pod's affinity holds on the node."""
        keys = [term.topology_key for term in self._pod.profile.shape.pod_affinity]
        if not all(domain_of(node, key) for key in keys):
            return False
        if all(_any_counts(self._wanted_near(node, key), soon) for key in keys):
            return True
        # The first of a set of pods that want each other has to be able to start.
        return self._is_wanted(self._pod) and not any(
            _any_counts(self._wanted_in(node.cluster, key), soon) for key in keys
        )

    @property
    def _wanted(self) -> Selection[Pod]:
        selection = self._pod.terms and self._pod.terms.near
        assert selection
        return selection

    def _is_wanted(self, other: Pod) -> bool:
        return other in self._wanted.pods

    def _wanted_near(self, node: Node, topology_key: str) -> Iterable[Pod]:
        return _around(self._wanted.located[topology_key], node, topology_key)

    def _wanted_in(self, cluster: str, topology_key: str) -> Iterable[Pod]:
        located = self._wanted.located[topology_key]
        return (pod for domain, pods in located.items() if domain[0] == cluster for pod in pods)

    def spreads_on(self, node: Node) -> bool:
        """Whether the pod on this node keeps every skew within its bound."""
        for rule in self._pod.profile.shape.spread:
            domain = domain_of(node, rule.topology_key)
            if domain is None:
                return False
            counts, least = self._spread_counts(rule, node.cluster)
            if counts[domain] + self._is_spread_with(rule, self._pod) - least > rule.max_skew:
                return False
        return True

    def _spread_selection(self, rule: Spread) -> Selection[Pod]:
        assert self._pod.terms
        return next(selection for selection, its in self._pod.terms.spread if its == rule)

    def _is_spread_with(self, rule: Spread, other: Pod) -> bool:
        return other in self._spread_selection(rule).pods

    def _spread_with(self, rule: Spread) -> Iterable[Pod]:
        return chain.from_iterable(self._spread_selection(rule).located[rule.topology_key].values())

    def _spread_counts(self, rule: Spread, cluster: str) -> tuple[Counter[Domain], int]:
        end = self._table.changed.end
        if self._counted_at != end:
            self._counts, self._counted_at = {}, end
        if (rule, cluster) not in self._counts:
            domain_of_node, domain_count = self._until_reshaped(
                (rule, cluster), lambda: self._spread_nodes(rule, cluster)
            )
            counts = Counter(
                domain_of_node[pod.node]
                # Kubernetes counts no pod for an empty selector.
                for pod in (self._spread_with(rule) if rule.selector else ())
                if pod.presence is STAYING and pod.node in domain_of_node
            )
            all_used = len(counts) == domain_count >= rule.min_domains
            self._counts[rule, cluster] = counts, min(counts.values()) if all_used else 0
        return self._counts[rule, cluster]

    def _spread_nodes(self, rule: Spread, cluster: str) -> tuple[dict[Node, Domain | None], int]:
        """The nodes whose pods count, with their domains, and the number of those."""
        shape = self._pod.profile.shape
        written = {
            key: value
            for key, value in shape.node_selector.items()
            if not key.startswith(FEATURE_LABEL_PREFIX)
        }
        shape = replace(shape, node_selector=written)
        nodes = {
            node
            for node in self._table.by_id.values()
            if node.event is not None
            and node.cluster == cluster
            and all(each.topology_key in node.event.labels for each in shape.spread)
            and not (rule.honor_node_affinity and not wants_node(shape, node.event))
            and not (rule.honor_taints and repelling_taint(shape, node.event))
        }
        # A domain that the pool can never fill would hold the least count down for ever.
        key = rule.topology_key
        domains = {domain_of(node, key) for node in nodes if node.pool_event}
        return {node: at for node in nodes if (at := domain_of(node, key)) in domains}, len(domains)
