"""Which nodes a hold keeps: those that are closest to having room for its unit."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Set
from itertools import groupby

from fairtide.engine.devices.views import Drained
from fairtide.engine.gangs.domains import RankedDomains, survey_of
from fairtide.engine.packing import Packer, Within, standing_of
from fairtide.engine.placement.eligibility import copies_in
from fairtide.engine.placement.fit import Fit, gang_domain
from fairtide.engine.placement.search import shared_anti_affinity
from fairtide.engine.topology.nesting import Nesting
from fairtide.engine.units import Unit
from fairtide.ledger.accounting import assume, forget
from fairtide.ledger.state.objects import Node, Pod, domain_of
from fairtide.ledger.state.selections import Selection
from fairtide.model.quantity import Amounts, add_amounts

Seating = list[tuple[str, Amounts]]  # by node id, what the unit would take there


def nodes_to_hold(packer: Packer, unit: Unit) -> Seating:
    """The nodes closest to holding the unit, in any one of its domains, if any could."""
    domains = packer.domains(unit)
    label = domains.label if isinstance(domains, RankedDomains) else ""
    if packer.fits.shortcuts and _lacks_seats(packer, unit, label):
        return []
    if unit.gang and unit.gang.topology:  # by seats alone, all full domains would be equally near
        nearest_first = survey_of(packer.fits, unit).required(_HoldSeater(packer, unit).price)
        domains = [domain.nodes for domain in nearest_first]
    options = filter(None, (nearest(packer, unit, within) for within in domains))
    nearest_option = min(options, key=lambda each: (each[0], each[1][0][0]), default=None)
    return nearest_option[1] if nearest_option else []


def _lacks_seats(packer: Packer, unit: Unit, label: str) -> bool:
    """Counting is far cheaper than seating on trial, and one count serves all units like this."""
    term = shared_anti_affinity(unit.pods[0]) if len(unit.lines) == 1 else None
    shunned = None
    if term is not None and not (term.exempt and term.exempt.located[term.topology_key]):
        shunned = (term.selection, term.topology_key)
    known = packer.search.until_loosened
    for fit, count in packer.needs(unit).items():
        key = ("seats", fit, label, shunned, unit.rank)
        if key not in known:
            known[key] = _most_seats(packer, unit, fit, label, shunned)
        if known[key] < count:
            return True
    return False


def _most_seats(
    packer: Packer,
    unit: Unit,
    fit: Fit,
    label: str,
    shunned: tuple[Selection[Pod], str] | None,
) -> int:
    """How many such pods any one domain could take once Fairtide's other pods have ended."""
    seats: Counter[object] = Counter()
    key, rivals = (shunned[1], shunned[0].located[shunned[1]]) if shunned else ("", {})
    for node in fit.eligibility.nodes:
        domain = domain_of(node, key)
        if domain and not node.pods.issuperset(rivals.get(domain, ())):
            continue  # holding this node wouldn't end a rival on another
        if (place := gang_domain(node, label)) and not packer.is_withheld(node, unit):
            seats[place] += copies_in(node.own_room_soon, fit.items)
    return max(seats.values(), default=0)


def nearest(packer: Packer, unit: Unit, within: Within) -> tuple[int, Seating] | None:
    """The nodes closest to holding the unit, after how far they are from it."""
    seater = _HoldSeater(packer, unit)
    undo = seater.checkpoint()
    survey = survey_of(packer.fits, unit) if unit.gang and unit.gang.topology else None
    if survey is not None and survey.scope.is_nested:
        fits = Nesting(survey, seater, within, seater.price).run()
    else:
        fits = seater.put(unit.pods, within)
    seating = sorted((node.id, dict(amounts)) for node, amounts in seater.taken.items() if amounts)
    shortfall = seater.shortfall
    undo()
    return (shortfall, seating) if fits else None


class _HoldSeater:
    """Assumes a unit's pods over those that run now."""

    def __init__(self, packer: Packer, unit: Unit) -> None:
        self.taken: defaultdict[Node, Amounts] = defaultdict(dict)
        self.shortfall = 0
        self._packer, self._unit = packer, unit
        self._offered: list[Pod] = []

    def put(self, pods: list[Pod], within: Within) -> bool:
        members = sorted(pods, key=lambda pod: pod.profile.size, reverse=True)
        self._offered += members
        for _, alike in groupby(members, key=lambda pod: pod.line):
            if (more := _seat(self._packer, self._unit, list(alike), within, self.taken)) is None:
                return False
            self.shortfall += more
        return True

    def price(self, pod: Pod, count: int, nodes: Set[Node]) -> tuple[int, ...]:
        """How many seats they would lack even when drained, and the shortfall of the others."""
        packer, unit, items = self._packer, self._unit, pod.profile.items
        shortfalls = [
            _shortfall(pod, node, ahead)
            for node in nodes & packer.fit_of(unit, pod).eligibility.nodes
            if not packer.is_withheld(node, unit)
            for ahead in range(min(count, copies_in(_drained(pod, node, self.taken).room, items)))
        ]
        return max(0, count - len(shortfalls)), sum(heapq.nsmallest(count, shortfalls))

    def checkpoint(self) -> Callable[[], None]:
        offered, shortfall = len(self._offered), self.shortfall

        def go_back() -> None:
            for pod in self._offered[offered:]:
                if pod.node is not None:
                    add_amounts(self.taken[pod.node], pod.profile.request, -1)
                    forget(self._packer.fits.table, pod)
            del self._offered[offered:]
            self.shortfall = shortfall

        return go_back


def _seat(
    packer: Packer, unit: Unit, pods: list[Pod], within: Within, taken: defaultdict[Node, Amounts]
) -> int | None:
    """Assume alike pods over the pods that run there now, to see where they would end up."""
    sample = pods[0]
    nodes: Iterable[Node] = packer.fit_of(unit, sample).eligibility.nodes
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
        devices = packer.fits.devices.pick_in(pod.profile, node, _drained(pod, node, taken))
        assume(packer.fits.table, pod, node, devices or ())
        add_amounts(taken[node], pod.profile.request)
        heapq.heapreplace(heap, (_shortfall(sample, node), node.id, node))
    return total


def _could_take(
    packer: Packer, unit: Unit, pod: Pod, node: Node, taken: defaultdict[Node, Amounts]
) -> bool:
    """Whether the pod could run on the node once Fairtide's other pods there have ended."""
    drained = _drained(pod, node, taken)
    return not packer.fits.filter.check(pod, node, standing_of(unit), soon=True, drained=drained)


def _drained(pod: Pod, node: Node, taken: defaultdict[Node, Amounts]) -> Drained:
    room = dict(node.own_room_soon)
    add_amounts(room, taken[node], -1)

    def stays(rival: Pod) -> bool:
        is_own = rival.gang is not None and rival.gang is pod.gang
        return rival.queue is None or rival.node is not node or is_own

    return Drained(room, stays)


def _shortfall(pod: Pod, node: Node, ahead: int = 0) -> int:
    """How much of the pod's request the node has yet to free, in thousandths, behind others."""
    free = min(1000 * node.soon[name] // amount for name, amount in pod.profile.items)
    return max(0, 1000 * (ahead + 1) - free)
