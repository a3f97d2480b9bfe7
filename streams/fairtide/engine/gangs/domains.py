"""The domains of which a gang must stay within one, in the order to try them."""

from collections.abc import Container, Iterator, Sequence
from functools import cached_property
from heapq import heapify, heappop
from itertools import filterfalse, islice
from typing import Any

from fairtide.engine.placement.fit import FitIndex, anchored_domain, gang_domain
from fairtide.engine.placement.search import Within
from fairtide.engine.topology.room import Rooms, Seat, When
from fairtide.engine.topology.survey import Survey, no_price
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import Gang, Node, Pod
from fairtide.ledger.state.selections import Domain

ANYWHERE: Sequence[Within] = [None]
# How many of the tightest nodes decide which of a gang's domains are tried first.
_NODES_THAT_RANK_DOMAINS = 256


class RankedDomains(Sequence[Within]):
    """Ranked only when they are read, which must not be during a trial."""

    def __init__(self, fits: FitIndex, pod: Pod, label: str, uniform: Unit | None) -> None:
        self.pod, self.label = pod, label
        self._fits, self._uniform = fits, uniform  # a unit with a uniform label
        self._fit = fits.of(pod)
        self._nodes = fits.domains(label)
        self._possible = self._fit.possible_domains(label)

    def ranked(self, skipping: Container[Domain] = ()) -> Iterator[Within]:
        """Those with the tightest nodes, then the others by name. Assume nothing meanwhile."""
        if self._uniform is not None:
            yield from self._by_seats(self._uniform, skipping)
            return
        seen = set()
        for node in islice(self._fit.now.nodes(), _NODES_THAT_RANK_DOMAINS):
            domain = gang_domain(node, self.label)
            if domain is not None and domain not in skipping and domain not in seen:
                seen.add(domain)
                yield self._nodes[domain]
        for domain in filterfalse(skipping.__contains__, self._possible):
            if domain not in seen:
                yield self._nodes[domain]

    def _by_seats(self, unit: Unit, skipping: Container[Domain]) -> Iterator[Within]:
        """The tightest with seats for all, spare members too; then those with the most seats."""
        fit = unit.choice.fits[self.pod.profile] if unit.choice else self._fit
        room = self._fits.cache(Rooms).room(Seat((self.label,), fit, When.NOW))
        lines = {pod.line for pod in unit.pods if pod.profile is self.pod.profile}
        wanted = sum(len(line.entries) for line in lines if line)
        seats = {domain.id: room.in_domain[domain] for domain in room.tree.by_depth[1]}
        heap = [
            ((count := seats.get(domain, 0)) < wanted, abs(count - wanted), domain)
            for domain in filterfalse(skipping.__contains__, self._possible)
        ]
        heapify(heap)
        while heap:
            yield self._nodes[heappop(heap)[-1]]

    @cached_property
    def _all(self) -> list[Within]:
        return list(self.ranked())

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __len__(self) -> int:
        return len(self._possible)


class RequiredDomains(Sequence[Within]):
    """Of a gang with topology, from the nearest to having room by seats alone."""

    def __init__(self, fits: FitIndex, unit: Unit) -> None:
        self._fits, self._unit = fits, unit

    @cached_property
    def _all(self) -> list[Within]:
        return [domain.nodes for domain in survey_of(self._fits, self._unit).required(no_price)]

    def __getitem__(self, index: Any) -> Any:
        return self._all[index]

    def __len__(self) -> int:
        return len(self._all)


def domains_for(fits: FitIndex, unit: Unit) -> Sequence[Within]:
    """The sets of nodes of which the unit must stay within one."""
    gang = unit.gang
    if gang is None:
        return ANYWHERE
    if gang.topology:
        return _by_topology(fits, gang, unit)
    if gang.active:
        domain = anchored_domain(gang)
        nodes = fits.domains(gang.uniform_label).get(domain) if domain else None
        return [nodes] if nodes else []
    label = gang.uniform_label or _shared_affinity_key(unit.pods)
    if not label and len(fits.clusters_for(unit.pods[0])) == 1:
        return ANYWHERE
    largest = max(unit.pods, key=lambda pod: pod.profile.size)
    ranked = RankedDomains(fits, largest, label, unit if gang.uniform_label else None)
    return ranked if fits.shortcuts else list(ranked.ranked())


def lie_in_a_domain(fits: FitIndex, unit: Unit, nodes: set[Node]) -> bool:
    """Whether one of the unit's has them all."""
    domains = domains_for(fits, unit)
    if isinstance(domains, RequiredDomains):  # which lists only the nearest
        survey = survey_of(fits, unit)
        domains = [each.nodes for each in survey.options(survey.scope, None, survey.scope.required)]
    return any(each is None or nodes.issubset(each) for each in domains)


def survey_of(fits: FitIndex, unit: Unit) -> Survey:
    """For a gang's unit, on the flavor that it is being tried with."""
    assert unit.gang is not None
    choice = unit.choice
    return Survey(
        fits, unit.gang, unit.pods, lambda p: choice.fits[p.profile] if choice else fits.of(p)
    )


def _by_topology(fits: FitIndex, gang: Gang, unit: Unit) -> Sequence[Within]:
    if not gang.is_confined and unit.alike and len(fits.clusters_for(unit.pods[0])) == 1:
        return ANYWHERE
    return RequiredDomains(fits, unit)


def _shared_affinity_key(pods: list[Pod]) -> str:
    """A topology key by which all the pods want each other, which confines them as a label does."""
    terms = pods[0].terms
    if terms is None or terms.near is None or len(pods) == 1:
        return ""
    near = terms.near
    alike = all(p.terms and p.terms[:2] == terms[:2] and p in near.pods for p in pods)
    return terms.near_keys[0] if alike and not any(p.node for p in near.pods) else ""
