"""The nodes with room for one request, tightest first.

That is: the fewest soft taints that the pod doesn't tolerate, then no accelerators for a pod that
needs none, then the least free accelerators, CPU and memory, then the node's id.
"""

import heapq
import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator
from typing import Any, Protocol

from fairtide.engine.placement.eligibility import Eligibility, Items, has_room
from fairtide.engine.placement.free_room import FreeRoomIndex, NodeGroup, Slot
from fairtide.ledger.state.objects import Node
from fairtide.model.matching import count_untolerated
from fairtide.model.shape import Toleration

# Among this few nodes, looking at each beats walking the index.
FEW_NODES = 48
_MOST_STRAYS = 32
_PAST_THE_END = (math.inf,)


class NodeFinder(Protocol):
    """`Finder`, or the reference mode's scan."""

    def first(self) -> Node | None:
        """The best node."""

    def bar(self, node: Node) -> None:
        """The caller has no more use for this node."""

    def unbar(self, node: Node) -> None:
        """Undo `bar`."""

    def nodes(self, within: Collection[Node] | None = None) -> Iterator[Node]:
        """All of them, from the best."""


class Finder:
    """Keeps a cursor on each group, below which only *strays* can fit: nodes that have changed."""

    __slots__ = (
        "_aversions",
        "_barred",
        "_best",
        "_best_at",
        "_cursors",
        "_eligibility",
        "_index",
        "_items",
        "_loosenings",
        "_meets",
        "_position",
        "_revision",
        "_size",
        "_steps",
        "_strays",
        "_tiers",
        "_tolerations",
        "_unbarred",
    )  # fmt: skip

    def __init__(
        self,
        index: FreeRoomIndex,
        eligibility: Eligibility,
        items: Items,
        size: tuple[int, int, int],
        tolerations: tuple[Toleration, ...],
        meets: Callable[[Node], bool],
    ) -> None:
        self._index, self._eligibility = index, eligibility
        self._meets = meets  # asked of a node on which it matters which devices are free
        self._items, self._size, self._tolerations = items, size, tolerations
        self._tiers: list[list[NodeGroup]] = []
        self._revision = -1
        self._cursors: dict[NodeGroup, tuple[Any, ...]] = {}
        self._strays: dict[NodeGroup, dict[Node, Slot]] = {}
        self._position = 0
        self._steps = 0  # that the cursors save
        self._best: Node | None = None
        self._best_at = self._loosenings = -1
        self._barred: set[Node] = set()
        self._unbarred: set[Node] = set()  # since the last search
        self._aversions: dict[NodeGroup, tuple[int, bool]] = {}

    def first(self) -> Node | None:
        """The best node with free room. It stays so while it fits, and no other is assumed."""
        table, best = self._index.table, self._best
        if best is not None and self._loosenings == table.loosenings:
            self._best_at = table.changed.pass_over(best, self._best_at)
            has_its_room = self._best_at >= 0 and has_room(best.free, self._items)
            if has_its_room and (best.devices is None or self._meets(best)):
                return best
        best = self._best = self._search()
        self._loosenings, self._best_at = table.loosenings, table.changed.end
        return best

    def _search(self) -> Node | None:
        eligible = self._prepare()
        if len(eligible) <= FEW_NODES:
            return next(iter(self._among(eligible)), None)
        for tier in self._tiers:
            best = None
            for group in tier:
                if strays := self._strays.get(group):
                    slot = min(strays.values())
                elif (index := self._seek_first(group, eligible)) < len(group.slots):
                    slot = group.slots[index]
                else:
                    continue
                best = slot if best is None or slot < best else best
            if best is not None:
                return best[4]
        return None

    def _prepare(self) -> set[Node]:
        """Bring the index and cursors up to date. Returns the eligible nodes."""
        index, eligible = self._index, self._eligibility.nodes
        index.sync()
        if self._revision != index.revision:
            self._rank_groups()
        if self._cursors:
            self._find_strays(eligible)
        self._position = index.position
        self._unbarred.clear()
        return eligible

    def bar(self, node: Node) -> None:
        """Stop naming this node."""
        self._barred.add(node)
        for strays in self._strays.values():
            strays.pop(node, None)

    def unbar(self, node: Node) -> None:
        """Name it again."""
        self._barred.discard(node)
        self._unbarred.add(node)

    def nodes(self, within: Collection[Node] | None = None) -> Iterator[Node]:
        """Assume nothing while iterating."""
        if within is not None and len(within) <= FEW_NODES:
            yield from self._among(self._eligibility.nodes.intersection(within))
            return
        eligible = self._prepare()
        if len(eligible) <= FEW_NODES:
            yield from self._among(eligible if within is None else eligible.intersection(within))
            return
        named = passed = 0
        for tier in self._tiers:
            if len(tier) == 1:
                slots = self._walk(tier[0], eligible)
            else:
                slots = heapq.merge(*[self._walk(group, eligible) for group in tier])
            for slot in slots:
                if within is None or slot[4] in within:
                    named += 1
                    yield slot[4]
                elif (passed := passed + 1) > len(within) // 2:
                    yield from self._among(eligible.intersection(within))[named:]
                    return

    def _aversion(self, group: NodeGroup) -> tuple[int, bool]:
        taints = count_untolerated(self._tolerations, group.kind.soft_taints)
        return taints, group.kind.accelerated and not self._size[0]

    def _among(self, nodes: set[Node]) -> list[Node]:
        items, unbarred = self._items, nodes - self._barred
        if self._index.soon:
            found = [node for node in unbarred if node.leaving and has_room(node.soon, items)]
        else:
            found = [node for node in unbarred if has_room(node.free, items)]
        found = [node for node in found if node.devices is None or self._meets(node)]
        if len(found) > 1:
            self._prepare()
            places, aversions = self._index.places, self._aversions
            found.sort(key=lambda node: (aversions[places[node][0]], places[node][1]))
        return found

    def _rank_groups(self) -> None:
        tiers: dict[tuple[int, bool], list[NodeGroup]] = {}
        self._aversions = {group: self._aversion(group) for group in self._index.by_kind.values()}
        for group, aversion in self._aversions.items():
            if group.kind.accelerated or not self._size[0]:
                tiers.setdefault(aversion, []).append(group)
        self._tiers = [tiers[aversion] for aversion in sorted(tiers)]
        self._revision = self._index.revision
        self._start_over()

    def _start_over(self) -> None:
        self._cursors.clear()
        self._strays.clear()
        self._steps = 0

    def _find_strays(self, eligible: set[Node]) -> None:
        index, cursors = self._index, self._cursors
        unread = index.position - self._position
        if not (unread or self._unbarred):
            return
        # Going through what changed must cost less than walking from the start.
        changed = index.table.changed.since(self._position) if unread <= self._steps else None
        if changed is None:
            self._start_over()
            return
        for node in (*changed, *self._unbarred):
            for strays in self._strays.values():
                strays.pop(node, None)
            place = index.places.get(node)
            if (
                place is not None
                and place[1] < cursors.get(place[0], ())
                and node in eligible
                and node not in self._barred
                and has_room(index.room(node), self._items)
                and (node.devices is None or self._meets(node))
            ):
                strays = self._strays.setdefault(place[0], {})
                strays[node] = place[1]
                if len(strays) > _MOST_STRAYS:
                    cursors[place[0]] = min(self._strays.pop(place[0]).values())[:4]

    def _walk(self, group: NodeGroup, eligible: set[Node]) -> Iterator[Slot]:
        if strays := self._strays.get(group):
            yield from sorted(strays.values())
        slots, index = group.slots, self._seek_first(group, eligible)
        barred, soon, items = self._barred, self._index.soon, self._items
        while index < len(slots):
            node = slots[index][4]
            usable = node in eligible and node not in barred
            usable = usable and has_room(node.soon if soon else node.free, items)
            if usable and (node.devices is None or self._meets(node)):
                yield slots[index]
                index += 1
            else:
                index = self._seek(slots, index, eligible)[0]

    def _seek_first(self, group: NodeGroup, eligible: set[Node]) -> int:
        slots = group.slots
        start = bisect_left(slots, self._cursors.get(group, self._size))
        index, steps = self._seek(slots, start, eligible)
        self._steps += steps
        if self._steps:
            self._cursors[group] = slots[index][:4] if index < len(slots) else _PAST_THE_END
        return index

    def _seek(self, slots: list[Slot], index: int, eligible: set[Node]) -> tuple[int, int]:
        """The first slot from an index on that will do, and how many steps away it was."""
        (_, cpu, memory), soon, steps = self._size, self._index.soon, 0
        while index < len(slots):
            slot = slots[index]
            if slot[1] < cpu:
                index = bisect_left(slots, (slot[0], cpu, memory), index)
            elif slot[2] < memory:
                index = bisect_left(slots, (slot[0], slot[1], memory), index)
            else:
                node = slot[4]
                usable = node in eligible and node not in self._barred
                usable = usable and has_room(node.soon if soon else node.free, self._items)
                if usable and (node.devices is None or self._meets(node)):
                    break
                index += 1
            steps += 1
        return index, steps
