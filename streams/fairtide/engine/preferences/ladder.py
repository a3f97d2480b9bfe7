"""Ladders: each cell's nodes with room, sorted by what some large tallies cost there.

Without one, a replica that would rather be alone walks over the nodes of all the others. A ladder
costs a pass over the nodes, so it is made only once such walks have cost as much.
"""

from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Iterable

from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.preferences.cells import Cells
from fairtide.engine.preferences.census import Tally
from fairtide.engine.preferences.packing_order import Key, PackingOrder
from fairtide.ledger.containers.journal import Journal
from fairtide.ledger.state.objects import Node

Charge = tuple[Tally, int]  # and what each of its pods costs
Rung = tuple[int, Key, Node]

_FREE_STEPS = 12  # of one search: keeping a ladder would cost as much
_STEPS_A_NODE = 2  # that sorting it into a ladder costs
_MOST_LADDERS = 32
_MOST_TOLLS = 4_096


def cost_on(node: Node, charges: Iterable[Charge]) -> int:
    """Of the pods in the node's domains."""
    assert node.event is not None
    labels, total = node.event.labels, 0
    for tally, cost in charges:
        if (value := labels.get(tally.topology_key)) is not None:
            total += cost * tally.by_domain.get((node.cluster, value), 0)
    return total


class Ladder:
    """Kept current from the journals of nodes and tallies."""

    def __init__(
        self, fits: FitIndex, cells: Cells, order: PackingOrder, charges: list[Charge]
    ) -> None:
        self.order, self.charges = order, charges
        self.by_cell: list[list[Rung]] = [[] for _ in cells.all]
        self._fits, self._cell_of = fits, cells.index_of
        self._rungs: dict[Node, Rung] = {}
        self._position = -1
        self._positions: dict[Tally, int] = {}

    def sync(self) -> None:
        """Place again each node that changed, or whose domain did."""
        journal = self._fits.table.changed
        changed, self._position = journal.since(self._position), journal.end
        neighbours = self._neighbours()
        if changed is None or neighbours is None:
            self._rungs, self.by_cell = {}, [[] for _ in self.by_cell]
            for node, cell in self._cell_of.items():
                if key := self.order.key(node):
                    self.by_cell[cell].append(self._rung(node, key))
            for rungs in self.by_cell:
                rungs.sort()
            return
        for node in set(changed):
            if node in self._cell_of:
                self._replace(node, self.order.key(node))
        for node in neighbours.difference(changed):
            if node in self._rungs:
                self._replace(node, self._rungs[node][1])

    def _replace(self, node: Node, key: Key | None) -> None:
        rungs = self.by_cell[self._cell_of[node]]
        if old := self._rungs.pop(node, None):
            del rungs[bisect_left(rungs, old)]
        if key:
            insort(rungs, self._rung(node, key))

    def _neighbours(self) -> set[Node] | None:
        """The nodes of the domains whose counts have changed, if that is known."""
        changed: set[Node] | None = set()
        for tally in dict(self.charges):
            moves = tally.moves = tally.moves or Journal()
            domains = moves.since(self._positions.get(tally, -1))
            self._positions[tally] = moves.end
            if domains is None:
                changed = None
            elif changed is not None and domains:
                changed.update(*map(self._fits.domains(tally.topology_key).__getitem__, {*domains}))
        return changed

    def _rung(self, node: Node, key: Key) -> Rung:
        rung = self._rungs[node] = (cost_on(node, self.charges), key, node)
        return rung


class Ladders:
    """Those that were used last, until a node is reshaped."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._ladders: dict[tuple[Fit, object], Ladder] = {}
        self._tolls: Counter[tuple[Fit, Tally]] = Counter()

    def note_walk(self, fit: Fit, charges: list[Charge], steps: int) -> None:
        """A search has passed over so many nodes. The largest tallies are to blame."""
        if steps > _FREE_STEPS and charges:
            if len(self._tolls) >= _MOST_TOLLS:
                self._tolls.clear()
            most = max([len(tally.by_domain) for tally, _ in charges])
            for tally, _ in charges:
                if 2 * len(tally.by_domain) > most:
                    self._tolls[fit, tally] += steps

    def is_due(self, fit: Fit, cells: Cells, tally: Tally) -> bool:
        """Whether the tally belongs in a ladder."""
        return self._tolls.get((fit, tally), 0) > _STEPS_A_NODE * len(cells.index_of)

    def find(self, fit: Fit, cells: Cells, order: PackingOrder, charges: list[Charge]) -> Ladder:
        """Up to date."""
        key = (fit, (cells, order.by_waste, frozenset(Counter(charges).items())))
        ladder = self._ladders.pop(key, None)
        if ladder is None or not ladder.order.is_as(order):
            ladder = Ladder(self._fits, cells, order, charges)
        if len(self._ladders) >= _MOST_LADDERS:
            oldest = next(iter(self._ladders))
            for tally, _ in self._ladders.pop(oldest).charges:
                self._tolls.pop((oldest[0], tally), None)  # it has to be earned again
        self._ladders[key] = ladder
        ladder.sync()
        return ladder
