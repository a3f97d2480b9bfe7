"""Keeping each scope and slice within one domain, while the caller finds each pod its node.

It serves where seats can't be counted: for victims, holds, and pods that mind their neighbours.
"""

from collections.abc import Callable, Iterable, Set
from functools import partial
from heapq import heapify, heappop, heappush
from typing import Protocol

from fairtide.engine.topology.kinds import Batch, Kind, slices_below
from fairtide.engine.topology.room import When, grain_at
from fairtide.engine.topology.scopes import Scope
from fairtide.engine.topology.survey import Price, Survey
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Node, Pod

_MOST_FAILURES = 256


class Seater(Protocol):
    """The caller's way to place pods."""

    def put(self, pods: list[Pod], within: Set[Node]) -> bool:
        """Assume them. On failure it may leave some assumed."""

    def checkpoint(self) -> Callable[[], None]:
        """What takes back all that is done from now on."""


class Nesting:
    """For one try, on some of the nodes or on all. `price` ranks the domains that lack room."""

    def __init__(
        self, survey: Survey, seater: Seater, within: Set[Node] | None, price: Price
    ) -> None:
        self._survey, self._seater, self._within, self._price = survey, seater, within, price
        self._failures = 0
        self._reached = None if within is None else survey.tree.around(within)

    def run(self) -> bool:
        """Assume every pod, or none."""
        return self._place_scope(self._survey.scope, None)

    def _reachable(self, domains: Iterable[Domain]) -> list[Domain]:
        return [each for each in domains if self._reached is None or each in self._reached]

    def _nodes(self, domain: Domain) -> Set[Node]:
        return domain.nodes if self._within is None else domain.nodes & self._within

    def _price_within(self, pod: Pod, count: int, nodes: Set[Node]) -> tuple[int, ...]:
        return self._price(pod, count, nodes if self._within is None else nodes & self._within)

    def _try(self, step: Callable[[], bool]) -> bool:
        if self._failures > _MOST_FAILURES:
            return False
        undo = self._seater.checkpoint()
        if step():
            return True
        undo()
        self._failures += 1
        return False

    def _place_scope(self, scope: Scope, outer: Domain | None) -> bool:
        options = self._reachable(self._survey.options(scope, outer, scope.required))
        nearest = self._survey.nearest(scope, options, self._price_within)
        return any(self._try(partial(self._fill, scope, domain)) for domain in nearest)

    def _fill(self, scope: Scope, domain: Domain) -> bool:
        unsliced = [pod for kind in scope.kinds if not kind.slices for pod in kind.pods]
        return (
            all(self._place_scope(inner, domain) for inner in scope.inner)
            and all(self._place_kind(kind, domain) for kind in scope.kinds if kind.slices)
            and (not unsliced or self._seater.put(unsliced, self._nodes(domain)))
        )

    def _place_kind(self, kind: Kind, domain: Domain) -> bool:
        batches = kind.batches(self._survey.tree, domain)
        return batches is not None and all(self._place_batch(kind, each) for each in batches)

    def _place_batch(self, kind: Kind, batch: Batch) -> bool:
        """Slice by slice: into the domains that have room, from the roomiest; then the cheapest."""
        left, domain, slices = batch
        if not slices:
            return self._seater.put(left, self._nodes(domain))
        depth = slices[0][0]
        size, options = grain_at(slices, depth), self._reachable(domain.below(depth))
        if self._survey.is_exact(kind):
            most = self._survey.room(kind, When.EMPTY).in_domain
            options = [each for each in options if most[each] >= size]
        seats = self._survey.room(kind, When.SOON).below
        options.sort(key=lambda each: (-seats[each], each.id))

        def entry(index: int, seats: int) -> tuple[tuple[int, ...], int]:
            nodes = self._nodes(options[index])
            return (() if seats >= size else self._price(kind.pods[0], size, nodes)), index

        heap = [entry(index, seats[each]) for index, each in enumerate(options)]
        heapify(heap)
        while left and heap:
            chosen = options[index := heappop(heap)[1]]
            one = Batch(left[:size], chosen, slices_below(slices, depth))
            if self._try(partial(self._place_batch, kind, one)):
                left = left[size:]
                heappush(heap, entry(index, self._survey.room(kind, When.SOON).below[chosen]))
        return not left
