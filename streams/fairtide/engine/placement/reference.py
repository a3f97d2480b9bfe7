"""The reference mode: where a pod fits, worked out from the nodes and pods each time.

It has no index and remembers nothing, so it is slow and plainly right. Tests compare the engine
with it round by round. The rules and the bounds on a search are the engine's own.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Set
from typing import TypeVar

from fairtide.engine.placement.affinity import Affinity
from fairtide.engine.placement.eligibility import Eligibility, Items, has_room
from fairtide.engine.placement.finder import NodeFinder
from fairtide.engine.placement.fit import Fit, FitIndex, gang_domain
from fairtide.engine.placement.spread import Bound, CountedNodes, Spreading, bound_of
from fairtide.ledger import Ledger
from fairtide.ledger.state.needs import Need
from fairtide.ledger.state.objects import STAYING, Node, Pod, domain_of
from fairtide.ledger.state.profiles import packing_size
from fairtide.ledger.state.selections import Domain, Matcher, term_matcher
from fairtide.model.shape import PodTerm, Shape

_T = TypeVar("_T")


class _ScannedEligibility(Eligibility):
    @property
    def nodes(self) -> set[Node]:
        return set(filter(self.admits, self._table.by_id.values()))


class _Scan:
    def __init__(self, fit: Fit, index: FitIndex, items: Items, need: Need, soon: bool) -> None:
        self._fit, self._items, self._need, self._soon = fit, items, need, soon
        self._accelerators, self._devices = index.accelerators, index.devices

    def first(self) -> Node | None:
        return next(self.nodes(), None)

    def bar(self, node: Node) -> None:
        """It is judged again for the next pod."""

    unbar = bar

    def nodes(self, within: Collection[Node] | None = None) -> Iterator[Node]:
        found = [
            node
            for node in self._fit.eligibility.nodes
            if (within is None or node in within)
            and (node.leaving or not self._soon)
            and has_room(node.soon if self._soon else node.free, self._items)
            and self._devices.may_meet(self._need, node, self._soon)
        ]
        return iter(sorted(found, key=self._rank))

    def _rank(self, node: Node) -> tuple[int, bool, tuple[int, int, int], str]:
        room = packing_size(node.soon if self._soon else node.free, self._accelerators)
        return *self._fit.aversion(node), room, node.id


class _ScannedFit(Fit):
    def _finder(self, items: Items, need: Need, *, soon: bool) -> NodeFinder:
        return _Scan(self, self._index, items, need, soon)

    def least_wasteful(self, within: Set[Node] | None) -> Iterator[Node]:
        return self._ranked(self.now.nodes(within))

    def could_fit(self) -> bool:
        return any(map(self.fits_when_empty, self.eligibility.nodes))

    def until_reshaped(self, key: object, work_out: Callable[[], _T]) -> _T:
        return work_out()


class _ScannedAffinity(Affinity):
    def __init__(self, ledger: Ledger) -> None:
        self._nodes = ledger.nodes.by_id.values()
        self._matches = ledger.pods.selectors.matches

    def _selects(self, term: PodTerm, owner: Pod, other: Pod) -> bool:
        return self._matches(term_matcher(term, owner.event.namespace), other)

    def _pods_in(self, topology_key: str, wanted: Callable[[Domain], bool]) -> Iterator[Pod]:
        for node in self._nodes:
            if (domain := domain_of(node, topology_key)) and wanted(domain):
                yield from node.pods

    def rivals(self, pod: Pod, node: Node) -> Iterator[Pod]:
        def is_near(term: PodTerm, other_node: Node) -> bool:
            here = domain_of(node, term.topology_key)
            return here is not None and here == domain_of(other_node, term.topology_key)

        for other_node in self._nodes:
            for other in other_node.pods:
                for owner, shunned in ((pod, other), (other, pod)):
                    for term in owner.profile.shape.pod_anti_affinity:
                        if is_near(term, other_node) and self._selects(term, owner, shunned):
                            yield other

    def _wants(self, pod: Pod, other: Pod) -> bool:
        return all(self._selects(term, pod, other) for term in pod.profile.shape.pod_affinity)

    def _wants_itself(self, pod: Pod) -> bool:
        return self._wants(pod, pod)

    def _wanted_in(self, pod: Pod, topology_key: str, domain: Domain) -> Iterable[Pod]:
        near = self._pods_in(topology_key, lambda each: each == domain)
        return (other for other in near if self._wants(pod, other))

    def _wanted_in_cluster(self, pod: Pod, topology_key: str, cluster: str) -> Iterable[Pod]:
        located = self._pods_in(topology_key, lambda domain: domain[0] == cluster)
        return (other for other in located if self._wants(pod, other))


class _ScannedSpreading(Spreading):
    def __init__(self, ledger: Ledger) -> None:
        self._table = ledger.nodes
        self._matches = ledger.pods.selectors.matches

    def bounds(self, pod: Pod, cluster: str) -> list[Bound]:
        bounds = []
        for rule in pod.profile.shape.spread:
            nodes = CountedNodes(self._table, pod.profile.shape, rule, cluster)
            matcher = Matcher(rule.selector, (pod.event.namespace,))
            counts = Counter(
                domain
                for node, domain in nodes.domain_of.items()
                for other in node.pods
                if other.presence is STAYING and self._matches(matcher, other)
            )
            least, counted = min(counts.values(), default=0), self._matches(matcher, pod)
            bounds.append(bound_of(rule, counts, least, nodes.domain_count, counted=counted))
        return bounds


class ReferenceFits(FitIndex):
    """Stands in for the index, and tells the round to take none of its own shortcuts either."""

    shortcuts = False
    _fit_type = _ScannedFit

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger)
        self.filter.affinity = _ScannedAffinity(ledger)
        self.filter.spread = _ScannedSpreading(ledger)

    def _new_eligibility(self, shape: Shape, cluster: str, flavor: str | None) -> Eligibility:
        return _ScannedEligibility(self.table, self.devices, shape, cluster, (), flavor)

    def any_leaving(self) -> bool:
        return any(node.leaving for node in self.table.by_id.values() if node.event)

    def domains(self, label: str) -> dict[Domain, set[Node]]:
        domains: dict[Domain, set[Node]] = {}
        for node in self.table.by_id.values():
            if node.event is not None and (domain := gang_domain(node, label)):
                domains.setdefault(domain, set()).add(node)
        return domains
