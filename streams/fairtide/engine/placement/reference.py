"""The reference mode: where a pod fits, worked out from the nodes and pods each time.

It has no index and remembers nothing, so it is slow and plainly right. Tests compare the engine
with it round by round. The rules and the bounds on a search are the engine's own.
"""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import TypeVar

from fairtide.engine.placement.eligibility import Eligibility, Items, has_room, static_exclusion
from fairtide.engine.placement.finder import NodeFinder
from fairtide.engine.placement.fit import Fit, FitIndex, gang_domain
from fairtide.engine.placement.neighbours import Neighbours
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod, domain_of
from fairtide.ledger.state.profiles import packing_size
from fairtide.ledger.state.selections import Domain, Matcher, term_matcher
from fairtide.model.matching import SOFT_EFFECT, tolerates
from fairtide.model.shape import PodTerm, Shape, Spread

_T = TypeVar("_T")


class _ScannedEligibility(Eligibility):
    @property
    def nodes(self) -> set[Node]:
        shape, cluster = self._shape, self._cluster
        return {n for n in self._table.by_id.values() if not static_exclusion(shape, cluster, n)}


class _Scan:
    def __init__(self, fit: Fit, items: Items, accelerators: tuple[str, ...], soon: bool) -> None:
        self._fit, self._items, self._accelerators, self._soon = fit, items, accelerators, soon

    def first(self) -> Node | None:
        return next(self.nodes(), None)

    def bar(self, node: Node) -> None:
        """It is judged again for the next pod."""

    def nodes(self, within: Collection[Node] | None = None) -> Iterator[Node]:
        found = [
            node
            for node in self._fit.eligibility.nodes
            if (within is None or node in within)
            and (node.leaving or not self._soon)
            and has_room(node.soon if self._soon else node.free, self._items)
        ]
        return iter(sorted(found, key=self._rank))

    def _rank(self, node: Node) -> tuple[int, bool, tuple[int, int, int], str]:
        assert node.event is not None
        soft_taints = [taint for taint in node.event.taints if taint.effect == SOFT_EFFECT]
        shunned = sum(not tolerates(self._fit.tolerations, taint) for taint in soft_taints)
        has_devices = packing_size(node.allocatable, self._accelerators)[0] > 0
        needs_devices = packing_size(dict(self._items), self._accelerators)[0] > 0
        room = packing_size(node.soon if self._soon else node.free, self._accelerators)
        return shunned, has_devices and not needs_devices, room, node.id


class _ScannedFit(Fit):
    def _finder(self, items: Items, *, soon: bool) -> NodeFinder:
        return _Scan(self, items, self._index.accelerators, soon)

    def could_fit(self) -> bool:
        return any(has_room(node.empty_room, self._items) for node in self.eligibility.nodes)

    def until_reshaped(self, key: object, work_out: Callable[[], _T]) -> _T:
        return work_out()


class _ScannedNeighbours(Neighbours):
    def __init__(self, ledger: Ledger, pod: Pod) -> None:
        super().__init__(ledger.nodes, pod, lambda _, work_out: work_out())
        self._matches = ledger.pods.selectors.matches

    def _selects(self, term: PodTerm, owner: Pod, other: Pod) -> bool:
        return self._matches(term_matcher(term, owner.event.namespace), other)

    def _pods_in(self, topology_key: str, wanted: Callable[[Domain], bool]) -> Iterator[Pod]:
        for node in self._table.by_id.values():
            if (domain := domain_of(node, topology_key)) and wanted(domain):
                yield from node.pods

    def _pods_near(self, node: Node, topology_key: str) -> Iterator[Pod]:
        here = domain_of(node, topology_key)
        return self._pods_in(topology_key, lambda domain: domain == here)

    def _repulsions(self, node: Node) -> Iterator[Pod]:
        pod = self._pod
        for term in pod.profile.shape.pod_anti_affinity:
            near = self._pods_near(node, term.topology_key)
            yield from (other for other in near if self._selects(term, pod, other))
        for other_node in self._table.by_id.values():
            for other in other_node.pods:
                for term in other.profile.shape.pod_anti_affinity:
                    here = domain_of(node, term.topology_key)
                    is_near = here is not None and here == domain_of(other_node, term.topology_key)
                    if is_near and self._selects(term, other, pod):
                        yield other

    def _is_wanted(self, other: Pod) -> bool:
        terms = self._pod.profile.shape.pod_affinity
        return all(self._selects(term, self._pod, other) for term in terms)

    def _wanted_near(self, node: Node, topology_key: str) -> Iterable[Pod]:
        return filter(self._is_wanted, self._pods_near(node, topology_key))

    def _wanted_in(self, cluster: str, topology_key: str) -> Iterable[Pod]:
        return filter(self._is_wanted, self._pods_in(topology_key, lambda d: d[0] == cluster))

    def _is_spread_with(self, rule: Spread, other: Pod) -> bool:
        return self._matches(Matcher(rule.selector, (self._pod.event.namespace,)), other)

    def _spread_with(self, rule: Spread) -> Iterable[Pod]:
        located = self._pods_in(rule.topology_key, lambda _: True)
        return (other for other in located if self._is_spread_with(rule, other))


class ReferenceFits(FitIndex):
    """Stands in for the index, and tells the round to take none of its own shortcuts either."""

    shortcuts = False
    _fit_type = _ScannedFit

    def _new_eligibility(self, shape: Shape, cluster: str) -> Eligibility:
        return _ScannedEligibility(self.table, shape, cluster, ())

    def any_leaving(self) -> bool:
        return any(node.leaving for node in self.table.by_id.values() if node.event)

    def domains(self, label: str) -> dict[Domain, set[Node]]:
        domains: dict[Domain, set[Node]] = {}
        for node in self.table.by_id.values():
            if node.event is not None and (domain := gang_domain(node, label)):
                domains.setdefault(domain, set()).add(node)
        return domains

    def neighbours(self, pod: Pod) -> Neighbours:
        return _ScannedNeighbours(self._ledger, pod)
