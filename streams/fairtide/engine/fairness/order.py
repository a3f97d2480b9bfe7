"""The order of units of equal rank: down the queue tree, to the child that is furthest behind."""

from collections.abc import Callable, Iterable, Iterator
from heapq import heapify, heappop, heappush, heapreplace, merge
from itertools import chain, count, islice, repeat, takewhile
from math import inf
from operator import itemgetter
from typing import Any

from fairtide.engine.fairness.costs import NOTHING, Costs
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.queues import Queue
from fairtide.model.flavors import accelerators_of
from fairtide.model.quantity import Amounts, is_flavored

_TURN = _POD = itemgetter(-1)


def _stop(turn: Entry) -> Entry:
    """A turn at which a run of alike pods ends."""
    return (*turn[:4], None)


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
    """Hands out units. After one is tried, `move_on`; then `refresh` other leaves that changed."""

    def __init__(
        self, ledger: Ledger, units: list[Unit], costs: Costs, entitlements: Entitlements
    ) -> None:
        root = ledger.pods.queues.root
        self._accelerators = accelerators_of(ledger.policy.nodes.accelerators)
        self._costs = costs
        self._entitlements = entitlements
        self.top = _Branch(root, None)  # its `next_unit` goes next
        self._branches = branches = {root: self.top}
        self._serial = count()
        self.size = len(units)  # about how many it has
        for unit in units:
            branch = branches.get(unit.queue) or self._branch(unit.queue)
            branch.heap.append((unit.turn, unit))
        for leaf in {unit.queue for unit in units}:
            heapify(branches[leaf].heap)
            self.refresh(leaf)

    def add(self, unit: Unit) -> None:
        """Put a unit in its leaf."""
        heappush(self._branch(unit.queue).heap, (unit.turn, unit))
        self.refresh(unit.queue)

    def add_behind(self, first: Unit, units: list[Unit]) -> None:
        """Put units in the leaf of `first`, whose turn comes before theirs."""
        heap = self._branches[first.queue].heap
        heap += [(unit.turn, unit) for unit in units]
        heapify(heap)

    def leaves(self) -> list[Queue]:
        """Those that have units left."""
        return [queue for queue, each in self._branches.items() if each.heap and not queue.children]

    def units_in(self, leaf: Queue) -> list[Unit]:
        """Those that are left, starting with the next."""
        return [entry[-1] for entry in self._branches[leaf].heap]

    def only_unit_in(self, leaf: Queue) -> Unit | None:
        """None if it has several."""
        branch = self._branches[leaf]
        return branch.next_unit if len(branch.heap) == 1 else None

    def abreast(self, leaf: Queue) -> list[Queue]:
        """The next leaf, and those whose turns could come among its own. Empty if unsure."""
        branch: _Branch = self._branches[leaf]
        level = [branch]
        while (parent := branch.parent) is not None:
            heap = parent.heap
            if any(rival[:4] <= heap[0][:4] for rival in heap[1:3]):
                tied = (entry for entry in heap if entry[:4] == heap[0][:4])
                level += [e[-1] for e in tied if e is e[-1].entry and e[-1] is not branch]
            # A smaller or larger unit may be favoured where this one isn't, or the reverse.
            if self._could_be_favoured(branch.queue):
                return []
            branch = parent
        if any(each.queue.children or self._could_be_favoured(each.queue) for each in level):
            return []
        return [each.queue for each in level]

    def _could_be_favoured(self, queue: Queue) -> bool:
        if not (reserved := queue.summed_reservation):
            return False
        apart = [name for name in reserved if self._accelerators[name] or is_flavored(name)]
        return self._entitlements.within_reservation(queue, NOTHING, apart, summed=True)

    def drop(self, leaf: Queue) -> None:
        """Take out all of a leaf's units."""
        self._branches[leaf].heap.clear()
        self.refresh(leaf)

    def move_on(self, unit: Unit, *, assumed: bool) -> None:
        """The next unit has been tried. If it was assumed, the next pod of its line follows it."""
        branch = self._branches[unit.queue]
        heap = branch.heap
        if assumed and unit.advance():
            heapreplace(heap, (unit.turn, unit))
        else:
            heappop(heap)
        following = branch.next_unit = heap[0][1] if heap else None
        # The branch that the unit came from is at the top of each heap above it.
        while (parent := branch.parent) is not None:
            heap = parent.heap
            if following is None:
                branch.entry = None
                heappop(heap)
            elif assumed or following.revocable or branch.queue.summed_reservation:
                branch.entry = self._entry(branch, following)
                heapreplace(heap, branch.entry)
            else:  # it costs what it did
                branch.entry = (*heap[0][:4], following.turn, next(self._serial), branch)
                heapreplace(heap, branch.entry)
            while heap and heap[0] is not heap[0][-1].entry:
                heappop(heap)
            following = parent.next_unit = heap[0][-1].next_unit if heap else None
            branch = parent

    def refresh(self, leaf: Queue) -> None:
        """Rank a leaf and its ancestors again."""
        branch = self._branches.get(leaf)
        if branch is not None:
            branch.next_unit = branch.heap[0][-1] if branch.heap else None
        elif len(leaf.path) == 1:
            return
        else:
            branch = next(filter(None, map(self._branches.get, reversed(leaf.path))), self.top)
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

    def ahead(self, request: Amounts, is_alike: Callable[[LineUnit], bool]) -> Iterator[Pod]:
        """The pods that would go next if each were assumed, while they are alike and within limits.

        Charge their queues only when done with it, and then `catch_up`.
        """
        pods = map(_POD, self._turns(self.top, request, is_alike))
        return takewhile(bool, pods)

    def _turns(
        self, branch: _Branch, request: Amounts, is_alike: Callable[[LineUnit], bool]
    ) -> Iterator[Entry]:
        if not branch.queue.children:
            return merge(
                *[
                    unit.turns() if type(unit) is LineUnit and is_alike(unit) else [_stop(turn)]
                    for turn, unit in branch.heap
                ]
            )
        ranked: list[Iterable[tuple[Any, ...]]] = []
        for entry in branch.heap:
            if entry is not (child := entry[-1]).entry:
                continue
            queue = child.queue
            if queue.summed_reservation or entry[1] is inf:  # its place doesn't follow its cost
                ranked.append([(entry[1] if entry[0] else -1, (-1.0,), _stop(entry[4]))])
                continue
            turns = self._turns(child, request, is_alike)
            if headroom := [
                max(limit - queue.allocated[name], 0) // request[name]
                for name, limit in queue.limit.items()
                if name in request
            ]:
                turns = chain(islice(turns, min(headroom)), map(_stop, turns))
            costs = self._costs.rising(queue, request)
            ranked.append(zip(costs, repeat(queue.recent_use), turns, strict=False))
        return map(_TURN, merge(*ranked))

    def catch_up(self, leaf: Queue) -> list[Unit]:
        """Move on the leaf's units whose pods `ahead` gave. Returns them."""
        heap = self._branches[leaf].heap
        units = [unit for _, unit in heap]
        moved = [unit for unit in units if unit.kind and unit.pods[0].node is not None]
        ended = {unit for unit in moved if not unit.advance()}
        heap[:] = [(unit.turn, unit) for unit in units if unit not in ended]
        heapify(heap)
        self.refresh(leaf)
        return moved

    def _entry(self, branch: _Branch, unit: Unit) -> tuple[Any, ...]:
        queue, revocable = branch.queue, unit.revocable
        if revocable:
            favoured = self._entitlements.within_slack(unit.queue, unit.request)
        elif queue.summed_reservation:
            favoured = self._entitlements.reserves(queue, unit, unit.request, summed=True)
        else:
            favoured = False
        cost, share = self._costs.cost(queue, NOTHING, revocable), 0
        if cost is inf:  # queues of weight 0 take turns by their shares
            share = self._costs.share(queue.allocated, revocable=revocable)
        return not favoured, cost, share, queue.recent_use, unit.turn, next(self._serial), branch

    def _branch(self, queue: Queue) -> _Branch:
        branch = self._branches.get(queue)
        if branch is None:
            assert queue.parent is not None
            branch = self._branches[queue] = _Branch(queue, self._branch(queue.parent))
        return branch
