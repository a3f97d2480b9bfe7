"""The nodes with room for one request, best first.

Best means: the fewest soft taints that the pod doesn't tolerate, then no accelerators for a pod
that needs none, then the least free accelerators, CPU and memory, then the node's id.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Collection, Iterator
from typing import Any

from fairtide.engine.eligibility import Eligibility, Items, has_room
from fairtide.engine.shelves import Shelf, Shelves, Slot
from fairtide.ledger.nodes import Node
from fairtide.ledger.selectors import tolerates
from fairtide.model.shape import Toleration

# Among this few nodes, looking at each beats walking the shelves.
_FEW_NODES = 48
_PAST_THE_END = (math.inf,)


class Finder:
    """Keeps a cursor on each shelf, below which only nodes that have since changed can fit."""

    __slots__ = (
        "_barred", "_best", "_best_at", "_cursors", "_eligibility", "_items", "_loosenings",
        "_position", "_revision", "_shelves", "_size", "_steps", "_tiers", "_tolerations",
    )  # fmt: skip

    def __init__(
        self,
        shelves: Shelves,
        eligibility: Eligibility,
        items: Items,
        size: tuple[int, int, int],
        tolerations: tuple[Toleration, ...],
    ) -> None:
        self._shelves, self._eligibility = shelves, eligibility
        self._items, self._size, self._tolerations = items, size, tolerations
        self._tiers: list[list[Shelf]] = []
        self._revision = -1
        self._cursors: dict[Shelf, tuple[Any, ...]] = {}
        self._position = 0
        self._steps = 0  # that the cursors save
        self._best: Node | None = None
        self._best_at = self._loosenings = -1
        self._barred: set[Node] = set()

    def first(self) -> Node | None:
        """The best node. It stays the best while it is the only one that is booked, and fits."""
        table, best = self._shelves.table, self._best
        if not (
            best is not None
            and self._loosenings == table.loosenings
            and table.changed.only(best, self._best_at)
            and has_room(self._shelves.room(best), self._items)
        ):
            best = self._best = next(self.nodes(), None)
            self._loosenings = table.loosenings
        self._best_at = table.changed.end
        return best

    def bar(self, node: Node) -> None:
        """Never name this node again."""
        self._barred.add(node)

    def nodes(self, within: Collection[Node] | None = None) -> Iterator[Node]:
        """Book nothing while iterating."""
        shelves = self._shelves
        shelves.sync()
        eligible = self._eligibility.nodes
        if len(eligible) <= _FEW_NODES or (within is not None and len(within) <= _FEW_NODES):
            yield from self._among(eligible if within is None else eligible.intersection(within))
            return
        if self._revision != shelves.revision:
            self._rank_shelves()
        self._rewind(eligible)
        for tier in self._tiers:
            if len(tier) == 1:
                slots = self._walk(tier[0], eligible)
            else:
                slots = heapq.merge(*[self._walk(shelf, eligible) for shelf in tier])
            for slot in slots:
                if within is None or slot[4] in within:
                    yield slot[4]

    def _aversion(self, shelf: Shelf) -> tuple[int, bool]:
        taints = sum(not tolerates(self._tolerations, taint) for taint in shelf.kind.soft_taints)
        return taints, shelf.kind.accelerated and not self._size[0]

    def _among(self, nodes: set[Node]) -> list[Node]:
        shelves = self._shelves
        found = [
            (self._aversion(place[0]), place[1])
            for node in nodes - self._barred
            if has_room(shelves.room(node), self._items) and (place := shelves.places.get(node))
        ]
        return [slot[4] for _, slot in sorted(found)]

    def _rank_shelves(self) -> None:
        tiers: dict[tuple[int, bool], list[Shelf]] = {}
        for shelf in self._shelves.by_kind.values():
            if shelf.kind.accelerated or not self._size[0]:
                tiers.setdefault(self._aversion(shelf), []).append(shelf)
        self._tiers = [tiers[aversion] for aversion in sorted(tiers)]
        self._revision = self._shelves.revision
        self._cursors.clear()

    def _rewind(self, eligible: set[Node]) -> None:
        shelves, cursors = self._shelves, self._cursors
        journal = shelves.table.changed
        position, self._position = self._position, journal.end
        if not cursors or position == self._position:
            return
        # Going through what changed must cost less than walking from the start.
        changed = journal.since(position) if self._position - position <= self._steps else None
        if changed is None:
            cursors.clear()
            self._steps = 0
            return
        for node in changed:
            if (
                node in eligible
                and node not in self._barred
                and has_room(shelves.room(node), self._items)
            ):
                place = shelves.places.get(node)
                if place is not None and place[0] in cursors:
                    cursors[place[0]] = min(cursors[place[0]], place[1][:4])

    def _walk(self, shelf: Shelf, eligible: set[Node]) -> Iterator[Slot]:
        slots, items, soon, barred = shelf.slots, self._items, self._shelves.soon, self._barred
        _, cpu, memory = self._size
        index = bisect_left(slots, self._cursors.get(shelf, self._size))
        found = False
        while index < len(slots):
            slot = slots[index]
            node = slot[4]
            if slot[1] < cpu:
                index = bisect_left(slots, (slot[0], cpu, memory), index)
            elif slot[2] < memory:
                index = bisect_left(slots, (slot[0], slot[1], memory), index)
            else:
                index += 1
                usable = node in eligible and node not in barred
                if usable and has_room(node.soon if soon else node.free, items):
                    if self._steps and not found:
                        self._cursors[shelf] = slot[:4]
                    found = True
                    yield slot
            self._steps += not found
        if self._steps and not found:
            self._cursors[shelf] = _PAST_THE_END
