"""All that the engine caches about where a profile fits. None of it changes an answer."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set
from functools import cached_property, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary, WeakValueDictionary

from msgspec.structs import replace

from fairtide.engine.placement.affinity import Affinity
from fairtide.engine.placement.eligibility import (
    Eligibility,
    Items,
    copies_in,
    has_room,
    node_constraints,
)
from fairtide.engine.placement.filter import NodeFilter
from fairtide.engine.placement.finder import FEW_NODES, Finder, NodeFinder
from fairtide.engine.placement.free_room import FreeRoomIndex
from fairtide.engine.placement.least_waste import LeastWaste
from fairtide.engine.placement.spread import Spreading
from fairtide.engine.placement.states import Rankings
from fairtide.engine.placement.vacancies import Vacancies
from fairtide.ledger import Ledger
from fairtide.ledger.state.needs import Need, need_of
from fairtide.ledger.state.objects import Gang, Node, Pod, domain_of
from fairtide.ledger.state.profiles import Profile, packing_size
from fairtide.ledger.state.selections import Domain, Selection
from fairtide.model.flavors import accelerators_of
from fairtide.model.matching import (
    count_untolerated,
    soft_taints,
    without_node_names,
)
from fairtide.model.shape import Shape, Toleration

_RECENT_ELIGIBILITIES = 32
_NO_NEED = need_of((), ())

_T = TypeVar("_T")


def gang_domain(node: Node, label: str) -> Domain | None:
    """The node's cluster and, if a gang has a uniform label, its value of that."""
    return domain_of(node, label) if label else (node.cluster, "")


class Fit:
    """One request on one set of eligible nodes, whatever else its shapes ask for."""

    def __init__(
        self,
        index: "FitIndex",
        eligibility: Eligibility,
        items: Items,
        tolerations: tuple[Toleration, ...],
        need: Need,
    ) -> None:
        self.eligibility = eligibility
        self.items = items
        self.tolerations = tolerations
        self.need = need
        self.is_accelerated = any(index.accelerators[name] for name, _ in items)
        self.free_rooms = index.now  # which has at least its nodes
        self._index = index
        self._witness: Node | None = None
        self._judged_at = -1
        self._memos: dict[object, Any] = {}
        self._memos_at = -1
        self._by_flavor: dict[str, Fit] = {}

    def _finder(self, items: Items, need: Need, *, soon: bool) -> NodeFinder:
        index = self._index
        size = packing_size(dict(items), index.accelerators)
        rooms = index.soon if soon else self.free_rooms
        meets = partial(index.devices.may_meet, need, view=soon)
        return Finder(rooms, self.eligibility, items, size, self.tolerations, meets)

    def best(self) -> tuple[Node | None, bool]:
        """The best node with free room, and whether it stays so for as long as it has room."""
        if self._index.least_waste.mix.refreshed and self.is_accelerated:
            return next(self.least_wasteful(None), None), False
        node = self.now.first()
        if node is not None and self.could_waste(node):
            return next(self.least_wasteful(None)), False
        return node, node is not None and node.devices is None

    def run_length(self, node: Node) -> int:
        """For how many more pods the node stays best, now that it has taken one as the best."""
        ranking = self._index.rankings.known(self.eligibility, self.items)
        return ranking.run_length(node) if ranking else 0

    def could_waste(self, node: Node | None) -> bool:
        """Whether `least_wasteful` has the say. If it needs no accelerator, give the tightest."""
        order = self._index.least_waste
        if not order.mix.refreshed:
            return False
        return self.is_accelerated or (node is not None and order.has_accelerators_free(node))

    def least_wasteful(self, within: Set[Node] | None) -> Iterator[Node]:
        """The nodes with room that have accelerators free, from the best. Assume none meanwhile."""
        eligible = self.eligibility.nodes
        if len(eligible if within is None else within) <= FEW_NODES:
            return self._ranked(
                filter(self._takes, eligible if within is None else eligible & within)
            )
        ranking = self._index.rankings.find(
            self.eligibility, within, self.items, self.tolerations, self.now.first
        )
        return ranking.nodes(self._takes) if ranking else iter(())

    def _ranked(self, nodes: Iterable[Node]) -> Iterator[Node]:
        return iter(self._index.least_waste.in_order(nodes, self.items, self.tolerations))

    def _takes(self, node: Node) -> bool | None:
        """None where its devices don't do, and so neither do those of any node in its state."""
        if not has_room(node.free, self.items):
            return False
        if node.devices is None or self._index.devices.may_meet(self.need, node, False):
            return True
        # A state tells all only of named devices, and of whether they give the first accelerator.
        first, named = self._index.least_waste.first_of(node), node.devices.resources
        is_in_state = all(name == first and name in named for name, _ in self.need.plain)
        return None if is_in_state and not self.need.varies_by_node else False

    @cached_property
    def now(self) -> NodeFinder:
        """Finds free room."""
        return self.new_finder()

    def new_finder(self) -> NodeFinder:
        """Like `now`, for a caller that will bar nodes."""
        return self._finder(self.items, self.need, soon=False)

    @cached_property
    def soon(self) -> NodeFinder:
        """Finds room that leaving pods will free."""
        return self._finder(self.items, self.need, soon=True)

    def coming_free(self, within: Set[Node] | None = None) -> Iterator[Node]:
        """The nodes of `soon`, then those with a roaming device whose pod is leaving another."""
        yield from self.soon.nodes(within)
        usage = self._index.devices.named.usage
        for node in self.roaming_nodes(within):
            is_freed = not node.leaving and usage(node, True) != usage(node, False)
            if is_freed and has_room(node.soon, self.items):
                yield node

    def roaming_nodes(self, within: Set[Node] | None) -> list[Node]:
        """By id, those on which its claims could depend on pods elsewhere."""
        if not self.need.claims:
            return []
        nodes = self._index.table.with_roaming_devices & self.eligibility.nodes
        return sorted(nodes if within is None else nodes & within, key=lambda node: node.id)

    @cached_property
    def sliver(self) -> NodeFinder:
        """Finds nodes with a little of everything that the profile asks for."""
        return self._finder(tuple((name, 1) for name, _ in self.items), _NO_NEED, soon=False)

    def on(self, flavor: str) -> "Fit":
        """The same for the nodes of one flavor."""
        if flavor not in self._by_flavor:
            self._by_flavor[flavor] = self._index.on_flavor(self, flavor)
        return self._by_flavor[flavor]

    def aversion(self, node: Node) -> tuple[int, bool]:
        """The soft taints that it doesn't tolerate, and whether it would waste accelerators."""
        event = node.event
        assert event is not None
        shunned = count_untolerated(self.tolerations, soft_taints(event)) if event.taints else 0
        has_any = packing_size(node.allocatable, self._index.accelerators)[0] > 0
        return shunned, has_any and not self.is_accelerated

    def fits_when_empty(self, node: Node) -> bool:
        """Of an eligible node."""
        return has_room(node.empty_room, self.items) and (
            node.devices is None or self._index.devices.could_meet(self.need, node)
        )

    def could_fit(self) -> bool:
        """Whether any node could hold such a pod when empty."""
        journal = self._index.table.reshaped
        if self._judged_at != journal.end:
            eligible = self.eligibility.nodes
            reshaped = None if self._witness else journal.since(self._judged_at)
            candidates: Iterable[Node] = eligible if reshaped is None else reshaped
            witness = self._witness
            if not (witness in eligible and witness and self.fits_when_empty(witness)):
                nodes = (node for node in candidates if node in eligible)
                self._witness = next(filter(self.fits_when_empty, nodes), None)
            self._judged_at = journal.end
        return self._witness is not None

    def copies_when_empty(self, label: str) -> Counter[Domain]:
        """How many such pods each of a gang's possible domains could hold."""

        def count() -> Counter[Domain]:
            copies: Counter[Domain] = Counter()
            for node in self.eligibility.nodes:
                if domain := gang_domain(node, label):
                    copies[domain] += copies_in(node.empty_room, self.items)
            return copies

        return self.until_reshaped(("copies", label), count)

    def possible_domains(self, label: str) -> list[Domain]:
        """By name, those that could hold such a pod."""
        return self.until_reshaped(
            ("domains", label), lambda: sorted(+self.copies_when_empty(label))
        )

    def narrowed(self, label: str, domain: Domain) -> "Fit":
        """The same for one domain, until a node is reshaped."""

        def narrow() -> Fit:
            eligibility = self.eligibility.among(self._index.domains(label)[domain])
            return Fit(self._index, eligibility, self.items, self.tolerations, self.need)

        return self.until_reshaped(("narrowed", label, domain), narrow)

    def vacancies(self, selection: Selection[Pod], topology_key: str, rule: object) -> Vacancies:
        """One for each `rule` by which the selection's pods take a domain. The caller syncs it."""
        by_selection: WeakKeyDictionary[Selection[Pod], dict[object, Vacancies]]
        by_selection = self.until_reshaped(Vacancies, WeakKeyDictionary)
        known = by_selection.setdefault(selection, {})
        if (topology_key, rule) not in known:
            domains = self._index.domains(topology_key)
            known[topology_key, rule] = Vacancies(self.new_finder(), topology_key, domains)
        return known[topology_key, rule]

    def until_reshaped(self, key: object, work_out: Callable[[], _T]) -> _T:
        """Remember something that depends only on the nodes' events."""
        end = self._index.table.reshaped.end
        if self._memos_at != end:
            self._memos, self._memos_at = {}, end
        if key not in self._memos:
            self._memos[key] = work_out()
        memo: _T = self._memos[key]
        return memo


class FitIndex:
    """The caches for one table of nodes."""

    shortcuts = True  # false in the reference mode
    _fit_type = Fit

    def __init__(self, ledger: Ledger) -> None:
        self.table = table = ledger.nodes
        self.least_waste = LeastWaste(ledger, remembers=self.shortcuts)
        self.devices = self.least_waste.devices
        self.filter = NodeFilter(ledger, Affinity(), Spreading(table), self.devices)
        self.rankings = Rankings(table, self.least_waste)
        self.accelerators = accelerators_of(ledger.policy.nodes.accelerators)
        self.now = FreeRoomIndex(table, self.accelerators, soon=False)
        self.soon = FreeRoomIndex(table, self.accelerators, soon=True)
        self._fits: WeakKeyDictionary[Profile, dict[str, Fit]] = WeakKeyDictionary()
        self._shared: WeakValueDictionary[object, Fit] = WeakValueDictionary()
        self._eligibilities: WeakValueDictionary[object, Eligibility] = WeakValueDictionary()
        self._recent: dict[object, Eligibility] = {}  # kept alive between short-lived profiles
        self._by_label: dict[str, dict[Domain, set[Node]]] = {}
        self._by_value: dict[str, dict[str, list[Node]]] = {}
        self._labels_at = -1
        self._caches: dict[object, Any] = {}

    def of(self, pod: Pod) -> Fit:
        """The cache for pods like this one."""
        profile, cluster = pod.profile, pod.event.cluster
        by_cluster = self._fits.get(profile)
        if by_cluster is None:
            by_cluster = self._fits[profile] = {}
        fit = by_cluster.get(cluster)
        if fit is None:
            key = (self._eligibility(profile.shape, cluster), profile.items)
            fit = self._shared.get(key) or self._fit_type(
                self, *key, profile.shape.tolerations, profile.need
            )
            by_cluster[cluster] = self._shared[key] = fit
        return fit

    def on_flavor(self, fit: Fit, flavor: str) -> Fit:
        """Use `Fit.on`, which keeps it."""
        eligibility = self._eligibility(fit.eligibility.shape, fit.eligibility.cluster, flavor)
        return self._fit_type(self, eligibility, fit.items, fit.tolerations, fit.need)

    def unpinned(self, eligibility: Eligibility) -> Eligibility:
        """The same, but for its tests of nodes' names."""
        shape = replace(without_node_names(eligibility.shape), claims=eligibility.shape.claims)
        return self._eligibility(shape, eligibility.cluster)

    def cache(self, make: Callable[..., _T], *before: object) -> _T:
        """One `make(*before, self)`, for a package that this one knows nothing of."""
        if make not in self._caches:
            self._caches[make] = make(*before, self)
        known: _T = self._caches[make]
        return known

    def has_unlike_groups(self) -> bool:
        """False only if no pod shuns one node more than another."""
        self.now.sync()
        return len(self.now.by_kind) > 1

    def clusters_for(self, pod: Pod) -> list[str]:
        """Its own or, for a job, all that have nodes."""
        return [cluster for cluster, _ in self.domains("")] if pod.is_job else [pod.event.cluster]

    def any_leaving(self) -> bool:
        """Whether any node has a pod that is leaving."""
        self.soon.sync()
        return bool(self.soon.places)

    def domains(self, label: str) -> dict[Domain, set[Node]]:
        """The nodes by cluster and value of a label, or by cluster alone."""
        self._expire_labels()
        if label not in self._by_label:
            domains = self._by_label[label] = {}
            for node in self.table.by_id.values():
                if node.event is not None and (domain := gang_domain(node, label)):
                    domains.setdefault(domain, set()).add(node)
        return self._by_label[label]

    def _expire_labels(self) -> None:
        if self._labels_at != self.table.reshaped.end:
            self._by_label, self._by_value, self._labels_at = {}, {}, self.table.reshaped.end

    def labelled(self, label: str, value: str) -> list[Node]:
        """The nodes with a label, of all clusters."""
        self._expire_labels()
        if label not in self._by_value:
            by_value = self._by_value[label] = {}
            for node in self.table.by_id.values():
                if node.event is not None and label in node.event.labels:
                    by_value.setdefault(node.event.labels[label], []).append(node)
        return self._by_value[label].get(value, [])

    def _eligibility(self, shape: Shape, cluster: str, flavor: str | None = None) -> Eligibility:
        key = (cluster, node_constraints(shape), flavor)
        eligibility = self._eligibilities.get(key)
        if eligibility is None:
            eligibility = self._eligibilities[key] = self._new_eligibility(shape, cluster, flavor)
        self._recent.pop(key, None)
        self._recent[key] = eligibility
        if len(self._recent) > _RECENT_ELIGIBILITIES:
            del self._recent[next(iter(self._recent))]
        return eligibility

    def _new_eligibility(self, shape: Shape, cluster: str, flavor: str | None) -> Eligibility:
        labelled = (self.labelled(*label) for label in shape.node_selector.items())
        candidates = min(labelled, key=len, default=self.table.by_id.values())
        return Eligibility(self.table, self.devices, shape, cluster, candidates, flavor)


def anchored_domain(gang: Gang) -> tuple[str, str] | None:
    """The cluster and label value in which the gang's running members are."""
    # Members that were all placed in this round are in one domain, so any of them will do.
    anchor = gang.senior if gang.senior and gang.senior.is_ranked else next(iter(gang.active))
    return gang_domain(anchor.node, gang.uniform_label) if anchor.node else None
