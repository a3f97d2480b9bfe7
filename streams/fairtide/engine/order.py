"""The order of units of equal rank: down the queue tree, to the child that is furthest behind."""

from heapq import heappop, heappush
from itertools import count
from typing import Any

from fairtide.engine.costs import Costs
from fairtide.engine.entitlement import Entitlements
from fairtide.engine.units import Unit
from fairtide.ledger.queues import Queue


class _Branch:
    """A queue's children, or a leaf's units, as a heap whose entries end with the child or unit."""

    __slots__ = ("entry", "heap", "next_unit", "parent", "queue")

    def __init__(self, queue: Queue, parent: "_Branch | None") -> None:
        self.queue = queue
        self.parent = parent
        self.heap: list[tuple[Any, ...]] = []
        self.entry: tuple[Any, ...] | None = None  # in the parent's heap; older ones are void
        self.next_unit: Unit | None = None


class Order:
    """Hands out units. After a unit is tried, `refresh` its leaf, and its victims' too."""

    def __init__(
        self, root: Queue, units: list[Unit], costs: Costs, entitlements: Entitlements
    ) -> None:
        self._costs = costs
        self._entitlements = entitlements
        self._root = _Branch(root, None)
        self._branches = {root: self._root}
        self._serial = count()
        for unit in units:
            self.add(unit)
        for leaf in {unit.queue for unit in units}:
            self.refresh(leaf)

    def add(self, unit: Unit) -> None:
        """Put a unit in its leaf, which then needs a `refresh`."""
        heappush(self._branch(unit.queue).heap, (unit.seniority, unit))

    def take(self) -> Unit | None:
        """Remove the unit that goes next."""
        unit = self._root.next_unit
        if unit is not None:
            heappop(self._branches[unit.queue].heap)
        return unit

    def refresh(self, leaf: Queue) -> None:
        """Rank a leaf and its ancestors again."""
        branch = self._branches.get(leaf)
        if branch is not None:
            branch.next_unit = branch.heap[0][-1] if branch.heap else None
        else:
            branch = next(filter(None, map(self._branches.get, reversed(leaf.path))), self._root)
        while (parent := branch.parent) is not None:
            heap, unit = parent.heap, branch.next_unit
            branch.entry = None
            if unit is not None:
                branch.entry = self._entry(branch, unit)
                heappush(heap, branch.entry)
            while heap and heap[0] is not heap[0][-1].entry:
                heappop(heap)
            parent.next_unit = heap[0][-1].next_unit if heap else None
            branch = parent

    def _entry(self, branch: _Branch, unit: Unit) -> tuple[Any, ...]:
        queue, revocable = branch.queue, unit.revocable
        if revocable:
            favoured = self._entitlements.within_slack(unit.queue, unit.request)
        else:
            favoured = bool(queue.reservation) and self._entitlements.within_reservation(
                queue, unit.request
            )
        cost = self._costs.cost(queue, revocable=revocable)
        # Queues of weight 0 all cost infinitely much, and take turns by their shares.
        share = (
            0 if queue.policy.weight else self._costs.share(queue.allocated, revocable=revocable)
        )
        return not favoured, cost, share, unit.seniority, next(self._serial), branch

    def _branch(self, queue: Queue) -> _Branch:
        branch = self._branches.get(queue)
        if branch is None:
            assert queue.parent is not None
            branch = self._branches[queue] = _Branch(queue, self._branch(queue.parent))
        return branch
