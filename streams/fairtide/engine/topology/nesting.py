"""Keeping each scope and slice within one domain, while the caller finds each pod its node.

It serves where seats can't be counted: for victims, holds, and pods that mind their neighbours.
"""

from collections.abc import Callable, Iterable, Set
from heapq import nsmallest
from typing import Protocol

from fairtide.engine.topology.room import Slices, When
from fairtide.engine.topology.scopes import Kind, Scope
from fairtide.engine.topology.survey import MOST_TRIED, Survey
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
    """For one try, on some of the nodes or on all."""

    def __init__(self, survey: Survey, seater: Seater, within: Set[Node] | None) -> None:
        self._survey, self._seater, self._within = survey, seater, within
        self._failures = 0
        self._reached: set[Domain] | None = None
        if within is not None:
            leaves = {survey.tree.leaf_of.get(node) for node in within}
            self._reached = {domain for leaf in leaves if leaf for domain in leaf.lineage()}

    def run(self) -> bool:
        """Assume every pod, or none."""
        scope, depth = self._survey.scope, self._survey.scope.required
        options = self._reachable(self._survey.options(scope, None, depth))
        return any(self._try(self._fill, scope, each) for each in self._nearest(scope, options))

    def _reachable(self, domains: Iterable[Domain]) -> list[Domain]:
        return [each for each in domains if self._reached is None or each in self._reached]

    def _nearest(self, scope: Scope, options: list[Domain]) -> list[Domain]:
        """The tightest of those that have seats, then those that lack the fewest."""
        kind = scope.all_kinds()[0]
        seats, count = self._survey.room(kind, When.SOON).below, len(kind.pods)
        options = self._survey.could_hold(scope, options, When.EMPTY)
        return nsmallest(
            MOST_TRIED, options, key=lambda d: (seats[d] < count, abs(seats[d] - count), d.id)
        )

    def _try(self, step: Callable[..., bool], *arguments: object) -> bool:
        if self._failures > _MOST_FAILURES:
            return False
        undo = self._seater.checkpoint()
        if step(*arguments):
            return True
        undo()
        self._failures += 1
        return False

    def _put(self, pods: list[Pod], domain: Domain) -> bool:
        nodes = domain.nodes if self._within is None else domain.nodes & self._within
        return not pods or self._seater.put(pods, nodes)

    def _fill(self, scope: Scope, domain: Domain) -> bool:
        for inner in scope.scopes:
            options = self._reachable(self._survey.options(inner, domain, inner.required))
            if not any(
                self._try(self._fill, inner, each) for each in self._nearest(inner, options)
            ):
                return False
        if not all(self._slice_up(kind, domain) for kind in scope.kinds if kind.slices):
            return False
        return self._put(
            [pod for kind in scope.kinds if not kind.slices for pod in kind.pods], domain
        )

    def _slice_up(self, kind: Kind, domain: Domain) -> bool:
        grains, left = self._survey.room(kind, When.SOON).grains, kind.pods
        for broken, lack in kind.gaps(self._survey.tree, grains):
            inner = tuple(each for each in kind.slices if each[0] > broken.depth)
            is_inside = domain in broken.lineage() or broken in domain.lineage()
            narrower = max(domain, broken, key=lambda each: each.depth)
            if not (
                is_inside and lack <= len(left) and self._sliced(kind, left[:lack], inner, narrower)
            ):
                return False
            left = left[lack:]
        return self._sliced(kind, left, kind.slices, domain)

    def _sliced(self, kind: Kind, pods: list[Pod], slices: Slices, domain: Domain) -> bool:
        if not (slices and pods):
            return self._put(pods, domain)
        room, depth = self._survey.room(kind, When.SOON), slices[0][0]
        size, inner = room.grains[depth], tuple(each for each in slices if each[0] > depth)
        if len(pods) % size:
            return False
        options = self._reachable(domain.below(depth))
        if self._survey.is_exact(kind):
            most = self._survey.room(kind, When.EMPTY).in_domain
            options = [each for each in options if most[each] >= size]
        options.sort(key=lambda each: (-room.below[each], each.id))
        free = [(each, room.below[each] // size) for each in options]
        options.sort(key=lambda each: -(room.below[each] % size))
        # First the slices that there is room for, then more where the least is lacking.
        for each, count in (*free, *((each, len(pods)) for each in options)):
            for _ in range(count):
                if not (pods and self._try(self._sliced, kind, pods[:size], inner, each)):
                    break
                pods = pods[size:]
        return not pods
