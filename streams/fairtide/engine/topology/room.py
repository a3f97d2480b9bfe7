"""Seats: for how many pods of one request each node and domain has room, in whole slices.

They count only amounts, and parts of a GPU by device, so they are a bound.
A caller lowers them where it knows better.
"""

import math
from collections import defaultdict
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

from fairtide.engine.devices.fractions import UNSHARED
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.topology.tree import Domain, Tree
from fairtide.ledger.state.objects import Node
from fairtide.model.quantity import WHOLE_DEVICE

Slices = tuple[tuple[int, int], ...]  # each depth and size, from the widest

_MOST_KEPT = 64
_NO_BOUND = 2**40


def grain_at(slices: Slices, depth: int) -> int:
    """What the pods in one domain of this depth are a multiple of."""
    return math.lcm(*[size for at, size in slices if at >= depth])


class When(Enum):
    """Which of a node's rooms counts."""

    NOW = "free"
    SOON = "soon"
    EMPTY = "empty_room"


class Seat(NamedTuple):
    """All that a count of seats depends on, besides the nodes."""

    levels: tuple[str, ...]
    fit: Fit
    when: When
    slices: Slices = ()
    alone: bool = False  # no two such pods share a node
    choosy: bool = False  # nodes that such pods shun have none


class Room:
    """Kept current from the journals."""

    def __init__(self, fits: FitIndex, tree: Tree, seat: Seat) -> None:
        self.tree, self._seat, self._table = tree, seat, fits.table
        self._devices = fits.devices
        # By depth. The last is a node's.
        self.grains = [grain_at(seat.slices, depth) for depth in range(len(tree.levels) + 2)]
        self.on_node: defaultdict[Node, int] = defaultdict(int)
        self.in_domain: defaultdict[Domain, int] = defaultdict(int)
        self.below: defaultdict[Domain, int] = defaultdict(int)  # the same, before its own slices
        self._lowered: list[Node] = []
        self._position = self._revision = -1

    def sync(self) -> None:
        """Count again the nodes that changed, or were lowered."""
        journal = self._table.reshaped if self._seat.when is When.EMPTY else self._table.changed
        changed = journal.since(self._position) if self._revision == self.tree.revision else None
        self._position, self._revision = journal.end, self.tree.revision
        lowered, self._lowered = self._lowered, []
        if changed is None:
            self._count_all()
        elif changed or lowered:
            for node, seats in self._counted({*changed, *lowered}):
                self._set(node, seats)

    def lower(self, node: Node, seats: int) -> None:
        """Until the next `sync`."""
        if seats < self.on_node.get(node, 0):
            self._lowered.append(node)
            self._set(node, seats)

    def _counted(self, nodes: Iterable[Node]) -> Iterable[tuple[Node, int]]:
        seat, placed = self._seat, self.tree.leaf_of
        eligible, items = seat.fit.eligibility.nodes, seat.fit.items
        most = 1 if seat.alone else _NO_BOUND
        takes_part = any(amount < WHOLE_DEVICE for _, amount in seat.fit.need.plain)
        for node in nodes:
            if node not in placed:
                continue
            seats = most if node in eligible else 0
            room = getattr(node, seat.when.value)
            for name, amount in items:
                if (copies := room.get(name, 0) // amount) < seats:
                    seats = copies
            if seats > 0 and (takes_part or node.devices):
                seats = min([seats, *self._by_device(node)])
            if seats <= 0 or (seat.choosy and any(seat.fit.aversion(node))):
                seats = 0
            yield node, seats

    def _by_device(self, node: Node) -> Iterable[int]:
        """For each resource that the node only counts: no part lies on two devices."""
        when, named = self._seat.when, node.devices.resources if node.devices else ()
        for resource, amount in self._seat.fit.need.plain:
            if resource in named:
                continue
            if when is When.EMPTY:
                yield UNSHARED.copies(amount, node.allocatable.get(resource, 0))
            else:
                sharing = self._devices.sharing(node, resource, when is When.SOON)
                yield sharing.copies(amount, getattr(node, when.value).get(resource, 0))

    def _count_all(self) -> None:
        tree, below, in_domain = self.tree, self.below, self.in_domain
        for counts in (self.on_node, below, in_domain):
            counts.clear()
        self.on_node.update(self._counted(tree.leaf_of))
        for node, seats in self.on_node.items():
            below[tree.leaf_of[node]] += seats
        for depth in reversed(range(len(tree.by_depth))):
            grain = self.grains[depth]
            for domain in tree.by_depth[depth]:
                in_domain[domain] = seats = below[domain] // grain * grain
                if domain.parent is not None:
                    below[domain.parent] += seats

    def _set(self, node: Node, seats: int) -> None:
        change, self.on_node[node] = seats - self.on_node[node], seats
        domain: Domain | None = self.tree.leaf_of[node]
        while change and domain is not None:
            self.below[domain] += change
            grain = self.grains[domain.depth]
            change = self.below[domain] // grain * grain - self.in_domain[domain]
            self.in_domain[domain] += change
            domain = domain.parent


class Rooms:
    """The trees and the counts that were used last. The reference mode keeps no count."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._trees: dict[tuple[str, ...], Tree] = {}
        self._rooms: dict[Seat, Room] = {}

    def tree(self, levels: tuple[str, ...]) -> Tree:
        """As the nodes now are."""
        tree = self._trees.pop(levels, None) or Tree(self._fits.table, levels)
        self._trees[levels] = tree
        if len(self._trees) > _MOST_KEPT:
            del self._trees[next(iter(self._trees))]
        tree.sync()
        return tree

    def room(self, seat: Seat) -> Room:
        """Good until a pod is assumed or forgotten, or this is asked for again."""
        tree, room = self.tree(seat.levels), self._rooms.pop(seat, None)
        if room is None or room.tree is not tree or not self._fits.shortcuts:
            room = Room(self._fits, tree, seat)
        self._rooms[seat] = room
        if len(self._rooms) > _MOST_KEPT:
            del self._rooms[next(iter(self._rooms))]
        room.sync()
        return room
