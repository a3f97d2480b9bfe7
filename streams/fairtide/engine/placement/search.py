"""The best node for one pod: the first in the finder's order that passes the filter.

Walking that order is enough for most pods. For one that minds its neighbours it could pass over
most of the pool, so the search leaves out nodes that the filter is sure to refuse.
"""

from collections.abc import Iterable, Iterator, Set
from itertools import chain, islice
from typing import Any

from fairtide.engine.placement.affinity import any_counts
from fairtide.engine.placement.filter import Standing
from fairtide.engine.placement.finder import FEW_NODES, NodeFinder
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.vacancies import Vacancies
from fairtide.ledger.state.objects import Node, Pod, domain_of, minds_neighbours
from fairtide.ledger.state.selections import AntiAffinity, Domain
from fairtide.model.reasons import Exclusion

Within = Set[Node] | None  # None for anywhere

# Passing over this many nodes, or going through this many domains, is cheaper than avoiding it.
_FEW = 8
_LASTING = (Exclusion.HOST_PORT, Exclusion.POD_ANTI_AFFINITY)


class NodeSearch:
    """For one round."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._filter = fits.filter
        self._memos: dict[object, Any] = {}
        self._memos_at: object = None

    @property
    def until_loosened(self) -> dict[object, Any]:
        """For what stays true while pods are only assumed, such as that something doesn't fit."""
        now = (self._fits.table.loosenings, *self._filter.holds.values())
        if self._memos_at != now:
            self._memos, self._memos_at = {}, now
        return self._memos

    def best(
        self, fit: Fit, pod: Pod, standing: Standing, within: Within, soon: bool
    ) -> Node | None:
        """With `soon`, a node that leaving pods will make room on comes after those with room."""
        if not minds_neighbours(pod):
            node = self._best_for_packing(fit, pod, standing, within, soon)
        elif self._fits.shortcuts:
            node = self._best_for_neighbours(fit, pod, standing, within, soon)
        else:
            node = self._first(fit.now.nodes(within), pod, standing, soon)
        if node is None and soon:
            return self._first(fit.coming_free(within), pod, standing, soon)
        return node

    def _first(
        self, nodes: Iterable[Node], pod: Pod, standing: Standing, soon: bool
    ) -> Node | None:
        for node in nodes:
            if self._filter.check(pod, node, standing, soon) is None:
                return node
        return None

    def _best_for_packing(
        self, fit: Fit, pod: Pod, standing: Standing, within: Within, soon: bool
    ) -> Node | None:
        if not fit.could_waste(None):
            tightest = self._first(fit.now.nodes(within), pod, standing, soon)
            if not fit.could_waste(tightest):
                return tightest
        return self._first(fit.least_wasteful(within), pod, standing, soon)

    def _best_for_neighbours(
        self, fit: Fit, pod: Pod, standing: Standing, within: Within, soon: bool
    ) -> Node | None:
        if (near := self.near_company(pod, soon)) is not None:
            within = near if within is None or within is near else near & within
        if within is not None and len(within) <= FEW_NODES:
            return self._first(fit.now.nodes(within), pod, standing, soon)
        parts = [fit]
        if key := self._zone_key(pod):
            zones = self._zones_open_to(pod, key)
            tightest = islice(fit.now.nodes(within), _FEW)
            nodes = (node for node in tightest if domain_of(node, key) in zones)
            if node := self._first(nodes, pod, standing, soon):
                return node
            parts = [fit.narrowed(key, zone) for zone in zones]
        found = {n for part in parts for n in self._contenders(part, pod, standing, within, soon)}
        return next(fit.now.nodes(found) if len(found) > 1 else iter(found), None)

    def near_company(self, pod: Pod, soon: bool) -> Within:
        """The nodes to which the pod's affinity confines it, if they are quick to name."""
        if pod.terms is None or (wanted := pod.terms.near) is None:
            return None
        key = pod.terms.near_keys[0]
        if len(wanted.located[key]) > _FEW:
            return None
        domains = [at for at, pods in wanted.located[key].items() if any_counts(pods, soon)]
        reached = {cluster for cluster, _ in domains}
        if pod in wanted.pods and not reached.issuperset(self._fits.clusters_for(pod)):
            return None  # it may be the first in a cluster
        return self._nodes_of(key, domains)

    def _nodes_of(self, key: str, domains: Iterable[Domain]) -> Within:
        """None if joining them would cost more than it saves."""
        sets = list(map(self._fits.domains(key).__getitem__, domains))
        if len(sets) == 1:
            return sets[0]
        return set().union(*sets) if sum(map(len, sets)) <= FEW_NODES else None

    def _zone_key(self, pod: Pod) -> str:
        """A key by which the pod spreads over a few large domains."""
        for rule in pod.profile.shape.spread:
            if len(self._fits.domains(rule.topology_key)) <= 2 * _FEW:
                return rule.topology_key
        return ""

    def _zones_open_to(self, pod: Pod, key: str) -> list[Domain]:
        zones: list[Domain] = []
        for cluster in self._fits.clusters_for(pod):
            for its_key, counts, most in self._filter.spread.bounds(pod, cluster):
                if its_key == key:
                    in_cluster = (zone for zone in self._fits.domains(key) if zone[0] == cluster)
                    zones += [zone for zone in in_cluster if counts.get(zone, 0) <= most]
        return zones

    def _contenders(
        self, fit: Fit, pod: Pod, standing: Standing, within: Within, soon: bool
    ) -> Iterator[Node]:
        """Nodes that pass the filter, among them the best."""
        own: NodeFinder | None = None if soon else self.until_loosened.get((fit, pod.line))
        shared, homes = (None, None) if own else self._shared_finder(fit, pod, soon)
        finder = own or shared or fit.now
        if homes and (homes := homes if within is None else homes & within):
            yield from filter(None, [self._first(fit.now.nodes(homes), pod, standing, soon)])
        best, closed = None, []
        for node in finder.nodes(within):
            exclusion = self._filter.check(pod, node, standing, soon)
            if exclusion is None:
                best = node
                break
            if exclusion in _LASTING:
                closed.append(node)
        # While pods are only assumed, a node on which a line has a rival stays closed to it.
        if own is None and len(closed) > _FEW and not soon:
            own = self.until_loosened[fit, pod.line] = fit.new_finder()
        if own is not None:
            for node in closed:
                own.bar(node)
        if best is not None:
            yield best

    def _shared_finder(self, fit: Fit, pod: Pod, soon: bool) -> tuple[NodeFinder | None, Within]:
        """One that bars nodes for many jobs, and the barred nodes that this pod may use."""
        if term := shared_anti_affinity(pod):
            exempt = term.exempt.located[term.topology_key] if term.exempt else {}
            homes = self._nodes_of(term.topology_key, exempt) if len(exempt) <= _FEW else None
            if homes is not None and len(homes) <= FEW_NODES:
                return _away_from(fit, term, soon).finder, homes
        for index, (selection, _) in enumerate(pod.terms.spread if pod.terms else ()):
            if len(selection.pods) > _FEW and (below := self._below_bound(fit, pod, index)):
                return below.finder, None
        return None, None

    def _below_bound(self, fit: Fit, pod: Pod, index: int) -> Vacancies | None:
        """For one of the pod's spread constraints, if its pods are in many domains."""
        assert pod.terms is not None
        (selection, rule), bounds_in = pod.terms.spread[index], self._filter.spread.bounds
        bounds = {each: bounds_in(pod, each)[index] for each in self._fits.clusters_for(pod)}
        if sum(len(bound.counts) for bound in bounds.values()) <= 2 * _FEW:
            return None

        def is_full(domain: Domain) -> bool:
            bound = bounds.get(domain[0])
            return bound is not None and bound.counts.get(domain, 0) > bound.most

        keys = [each.topology_key for each in pod.profile.shape.spread]
        vacancies = fit.vacancies(selection, rule.topology_key, (rule, *keys))
        occupied = chain.from_iterable(bound.counts for bound in bounds.values())
        vacancies.sync(selection, occupied, is_full, [bound.most for bound in bounds.values()])
        return vacancies

    def vacancies(self, pod: Pod, *, soon: bool) -> Vacancies | None:
        """Outside these the pod has rivals, wherever others of its job go."""
        term = shared_anti_affinity(pod)
        if term is None or (term.exempt and term.exempt.located[term.topology_key]):
            return None
        return _away_from(self._fits.of(pod), term, soon)


def _away_from(fit: Fit, term: AntiAffinity[Pod], soon: bool) -> Vacancies:
    """From all of the term's selection, exempt or not."""
    located = term.selection.located[term.topology_key]
    vacancies = fit.vacancies(term.selection, term.topology_key, soon)
    vacancies.sync(term.selection, located, lambda at: any_counts(located.get(at, ()), soon))
    return vacancies


def shared_anti_affinity(pod: Pod) -> AntiAffinity[Pod] | None:
    """A term of the pod's that is likely to keep other jobs out of the same domains."""
    for term in pod.terms.apart if pod.terms else ():
        if term.exempt or len(term.selection.located[term.topology_key]) > _FEW:
            return term
    return None
