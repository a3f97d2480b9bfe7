"""Cells: eligible nodes that cost a pod the same, but for the pods in their small domains."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from fairtide.engine.placement.eligibility import Eligibility
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.free_room import FreeRoomIndex
from fairtide.engine.preferences.terms import NodeWishes
from fairtide.ledger.state.objects import Node, domain_of
from fairtide.ledger.state.selections import Domain


class _CellRooms(FreeRoomIndex):
    """Only a cell's nodes, so that a walk doesn't pass over those of the other cells."""

    def __init__(self, fits: FitIndex, nodes: set[Node]) -> None:
        super().__init__(fits.table, fits.accelerators, soon=False)
        self._nodes = nodes

    def _place(self, node: Node) -> None:
        if node in self._nodes:
            super()._place(node)


class Cell(NamedTuple):
    """Its nodes are in one domain of each key that has few, such as the zone."""

    cost: int  # of their taints and labels
    domains: dict[str, Domain | None]
    eligibility: Eligibility
    rooms: FreeRoomIndex


class Cells:
    """For all requests and selectors, until a node is reshaped."""

    def __init__(
        self, fits: FitIndex, eligibility: Eligibility, wishes: NodeWishes, keys: frozenset[str]
    ) -> None:
        self.keys, self._index = keys, fits
        alike: dict[tuple[int, tuple[Domain | None, ...]], set[Node]] = {}
        for node in eligibility.nodes:
            assert node.event is not None
            domains = tuple([domain_of(node, key) for key in keys])
            alike.setdefault((wishes.cost(node.event), domains), set()).add(node)
        self.all = [
            Cell(
                cost,
                dict(zip(keys, domains, strict=True)),
                eligibility.among(nodes) if len(alike) > 1 else eligibility,
                _CellRooms(fits, nodes),
            )
            for (cost, domains), nodes in alike.items()
        ]
        self.index_of = {node: at for at, nodes in enumerate(alike.values()) for node in nodes}
        self._fits: WeakKeyDictionary[Fit, dict[int, Fit]] = WeakKeyDictionary()

    def narrow(self, fit: Fit, index: int) -> Fit:
        """The fit on one cell. It has its own cursors, so a full cell isn't searched again."""
        if len(self.all) == 1:
            return fit
        known = self._fits.get(fit) or self._fits.setdefault(fit, {})
        if index not in known:
            cell = self.all[index]
            known[index] = Fit(self._index, cell.eligibility, fit.items, fit.tolerations, fit.need)
            known[index].free_rooms = cell.rooms
        return known[index]
