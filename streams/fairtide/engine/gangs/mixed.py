"""An exact search for room for unlike members, for when packing them from the largest fails.

It goes through the nodes, and tries on each every way to fill it that leaves room for no further
member. A *step* is one such filling. What is left to place after a node is never tried twice.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from operator import add, gt, mul, sub
from typing import NamedTuple

Counts = tuple[int, ...]  # of each kind of member


class Bin(NamedTuple):
    """A node, as the search sees it."""

    room: tuple[int, ...]  # of each resource
    most: Counts  # that it could take of each kind alone


class GaveUpError(Exception):
    """The steps are used up."""


class MixedSearch:
    """`requests` has each kind's amount of each resource.

    `rivals` has the other kinds that each can't share a node with.
    `step` is called for each step, and may raise `GaveUpError`.
    """

    def __init__(
        self,
        requests: Sequence[tuple[int, ...]],
        rivals: Mapping[int, Sequence[int]],
        bins: Sequence[Bin],
        step: Callable[[], None],
    ) -> None:
        self._requests, self._rivals, self._bins, self._step = requests, rivals, bins, step
        self._by_resource = list(zip(*requests, strict=True))
        nothing = (0,) * (len(requests) + len(self._by_resource))
        bounds = [(*each.most, *self._usable(each)) for each in reversed(bins)]
        sums = accumulate(bounds, lambda total, more: tuple(map(add, total, more)), initial=nothing)
        self._bounds = list(sums)[::-1]  # on what the bins from each on can take

    def _asked(self, counts: Counts) -> list[int]:
        return [sum(map(mul, amounts, counts)) for amounts in self._by_resource]

    def _usable(self, bin_: Bin) -> Iterator[int]:
        return map(min, bin_.room, self._asked(bin_.most))

    def _is_hopeless(self, index: int, left: Counts) -> bool:
        return any(map(gt, (*left, *self._asked(left)), self._bounds[index]))

    def solve(self, counts: Counts) -> list[Counts] | None:
        """What the first bins take, or None if there is no way."""
        if self._is_hopeless(0, counts):
            return None
        seen: set[tuple[int, Counts]] = set()
        path = [(counts, self._fillings(self._bins[0], counts))]
        while path:
            left, fillings = path[-1]
            if (filling := next(fillings, None)) is None:
                path.pop()
                continue
            index, rest = len(path), tuple(map(sub, left, filling))
            if not any(rest):
                lefts = [each for each, _ in path]
                pairs = zip(lefts, [*lefts[1:], rest], strict=True)
                return [tuple(map(sub, before, after)) for before, after in pairs]
            if (index, rest) not in seen and not self._is_hopeless(index, rest):
                seen.add((index, rest))
                path.append((rest, self._fillings(self._bins[index], rest)))
        return None

    def _fillings(self, bin_: Bin, left: Counts) -> Iterator[Counts]:
        """From the one with the most of the first kind."""
        most, room = list(map(min, bin_.most, left)), list(bin_.room)
        taken, start = [0] * len(most), 0
        while True:
            for kind in range(start, len(most)):
                self._take(kind, self._more(kind, most, taken, room), taken, room)
            self._step()
            if not any(self._more(kind, most, taken, room) for kind in range(len(most))):
                yield tuple(taken)
            self._take(len(most) - 1, -taken[-1], taken, room)  # fewer of the last helps nothing
            last = max((kind for kind, count in enumerate(taken) if count), default=None)
            if last is None:
                return
            self._take(last, -1, taken, room)
            start = last + 1

    def _more(self, kind: int, most: list[int], taken: list[int], room: list[int]) -> int:
        if any(taken[rival] for rival in self._rivals.get(kind, ())):
            return 0
        amounts = zip(room, self._requests[kind], strict=True)
        return min(most[kind] - taken[kind], *[free // each for free, each in amounts if each])

    def _take(self, kind: int, count: int, taken: list[int], room: list[int]) -> None:
        taken[kind] += count
        for resource, amount in enumerate(self._requests[kind]):
            room[resource] -= amount * count
