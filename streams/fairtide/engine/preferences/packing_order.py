"""The order of `NodeSearch`, for nodes that cost a pod the same and so have as many soft taints."""

from collections.abc import Iterator
from typing import Any

from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.least_waste import Rank, State
from fairtide.engine.placement.search import Within
from fairtide.ledger.state.objects import Node
from fairtide.ledger.state.profiles import packing_size

Key = tuple[Any, ...]

_MOST_RANKS = 4_096


class PackingOrder:
    """For one request and mix. A pod that `minds` its neighbours goes by tightness alone."""

    def __init__(self, fits: FitIndex, fit: Fit, *, minds: bool) -> None:
        self._fits, self._fit, self._waste = fits, fit, fits.least_waste
        self.by_waste = bool(self._waste.mix.refreshed) and not minds
        self._ranks: dict[State, Rank | None] = {}
        self._basis: tuple[object, object] = (None, None)
        if self.by_waste:
            (workload := self._waste.workload).sync()
            self._basis = (workload.wastes, workload.kinds)

    def is_as(self, other: "PackingOrder") -> bool:
        """Whether both, being for one request, give the same keys."""
        return self._basis[0] is other._basis[0] and self._basis[1] is other._basis[1]

    def key(self, node: Node) -> Key | None:
        """The least is best. None if the node has no room."""
        fit, accelerators = self._fit, self._fits.accelerators
        if not has_room(node.free, fit.items):
            return None
        if node.devices is not None and not self._fits.devices.may_meet(fit.need, node, False):
            return None
        size = packing_size(node.free, accelerators)
        if not (self.by_waste and (size[0] or fit.is_accelerated)):
            is_accelerated = packing_size(node.allocatable, accelerators)[0] > 0
            return int(is_accelerated), size, node.id
        state = self._waste.state_of(node)
        rank = state and self._rank(state)
        return (2, rank, node.id) if rank else None

    def _rank(self, state: State) -> Rank | None:
        if state not in self._ranks:
            if len(self._ranks) >= _MOST_RANKS:
                self._ranks.clear()
            waste, fit = self._waste.waste_of(state), self._fit
            self._ranks[state] = self._waste.rank(state, waste, dict(fit.items), fit.tolerations)
        return self._ranks[state]

    def nodes(self, cell: Fit, within: Within) -> Iterator[Node]:
        """Those of a cell that have room, by their keys. Assume nothing meanwhile."""
        return self._by_least_waste(cell, within) if self.by_waste else cell.now.nodes(within)

    def _by_least_waste(self, cell: Fit, within: Within) -> Iterator[Node]:
        if not cell.is_accelerated:
            for node in cell.now.nodes(within):
                if cell.could_waste(node):
                    break
                yield node
            else:
                return
        yield from cell.least_wasteful(within)
