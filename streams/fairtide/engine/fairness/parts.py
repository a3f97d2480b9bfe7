"""Parts: the nodes that could hold a claimant when empty, divided among queues like the pool.

A queue that holds every GPU that others can use is above its entitlement there, however many
unusable ones the pool has.
"""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

from fairtide.engine.fairness.entitlement import Divider, Entitlements
from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.transaction import Transaction
from fairtide.ledger import Ledger
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import STAYING, Node, Pod
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, add_amounts

ByLeaf = dict[Queue, Amounts]


def _add(by_leaf: ByLeaf, leaf: Queue, amounts: Amounts, times: int) -> None:
    add_amounts(by_leaf.setdefault(leaf, {}), amounts, times)
    if not by_leaf[leaf]:
        del by_leaf[leaf]


class Part:
    """Its totals follow the journal of changed nodes, but only when someone asks."""

    def __init__(self, table: NodeTable, nodes: frozenset[Node]) -> None:
        self.nodes = nodes
        self.capacity: Amounts = {}
        self.held: ByLeaf = {}
        self.overlaps: WeakKeyDictionary[Part, bool] = WeakKeyDictionary()
        self._guests: ByLeaf = {}
        self._counted: dict[Node, tuple[Amounts, list[tuple[Queue, Amounts, bool]]]] = {}
        self._journal, self._position = table.changed, -1

    def sync(self) -> None:
        """Count again the nodes that have changed."""
        changed, self._position = self._journal.since(self._position), self._journal.end
        for node in self.nodes if changed is None else self.nodes.intersection(changed):
            if node in self._counted:
                self._count(node, -1)
            self._counted[node] = (
                {r: a for r, a in node.own_room.items() if a > 0 and r not in BATCH_RESOURCES},
                [
                    (pod.queue, pod.profile.request, pod.guest)
                    for pod in node.pods
                    if pod.queue and pod.presence is STAYING
                ],
            )
            self._count(node, 1)

    def _count(self, node: Node, sign: int) -> None:
        room, pods = self._counted[node]
        add_amounts(self.capacity, room, sign)
        for leaf, request, is_guest in pods:
            _add(self.held, leaf, request, sign)
            if is_guest:
                _add(self._guests, leaf, request, sign)

    def held_by(self, queue: Queue) -> Amounts:
        """What the queue's pods other than guests hold here now."""
        self.sync()
        total: Amounts = {}
        for leaf in queue.leaves():
            add_amounts(total, self.held.get(leaf, {}))
            add_amounts(total, self._guests.get(leaf, {}), -1)
        return total


class Parts:
    """It lasts from round to round. The whole pool is None."""

    def __init__(self, ledger: Ledger, fits: FitIndex) -> None:
        self._ledger, self._fits = ledger, fits
        self._reshaped_at = -1
        self._of_fit: WeakKeyDictionary[Fit, Part | None] = WeakKeyDictionary()
        self._sizes: dict[object, dict[tuple[int, ...], list[Node]]] = {}
        self._by_sizes: dict[object, Part | None] = {}
        self._by_nodes: dict[frozenset[Node], Part] = {}
        self._earlier: dict[frozenset[Node], Part] = {}  # whose counts may still serve
        self._waiting: dict[tuple[Fit, Queue], int] = {}
        self._unsorted: dict[tuple[Fit, Queue], int] = {}  # yet to be added to the next
        self._waiting_by_part: dict[Part | None, ByLeaf] = {}

    def note_waiting(self, fit: Fit, leaf: Queue, more: int) -> None:
        """So many more ordinary pods wait that could run."""
        key = (fit, leaf)
        for counts in (self._waiting, self._unsorted):
            counts[key] = counts.get(key, 0) + more
            if not counts[key]:
                del counts[key]

    def of(self, fit: Fit) -> Part | None:
        """The part of such pods."""
        self._expire()
        try:
            return self._of_fit[fit]
        except KeyError:
            part = self._of_fit[fit] = self._find(fit)
            return part

    def _expire(self) -> None:
        if self._reshaped_at != (end := self._ledger.nodes.reshaped.end):
            self._reshaped_at, self._sizes, self._by_sizes = end, {}, {}
            self._earlier, self._by_nodes = self._by_nodes or self._earlier, {}
            self._unsorted, self._waiting_by_part = dict(self._waiting), {}
            self._of_fit.clear()

    def _find(self, fit: Fit) -> Part | None:
        """Nodes of one size are judged together, since there may be thousands of requests."""
        eligibility, names = self._fits.unpinned(fit.eligibility), tuple(dict(fit.items))
        sizes = self._sizes.get((eligibility, names))
        if sizes is None:
            sizes = self._sizes[eligibility, names] = {}
            for node in eligibility.nodes:
                if node.schedulable:
                    size = tuple([node.empty_room.get(name, 0) for name in names])
                    sizes.setdefault(size, []).append(node)
        enough = [s for s in sizes if has_room(dict(zip(names, s, strict=True)), fit.items)]
        key = (eligibility, names, *enough)
        if key not in self._by_sizes:
            self._by_sizes[key] = self._with(frozenset().union(*[sizes[size] for size in enough]))
        return self._by_sizes[key]

    def _with(self, nodes: frozenset[Node]) -> Part | None:
        table = self._ledger.nodes
        if len(nodes) == sum(each.schedulable_nodes for each in table.types.by_id.values()):
            return None
        if nodes not in self._by_nodes:
            self._by_nodes[nodes] = self._earlier.get(nodes) or Part(table, nodes)
        return self._by_nodes[nodes]

    def entitlements(self, part: Part, divider: Divider, transaction: Transaction) -> Entitlements:
        """As the round found the part, like those of the pool, whenever in the round it asks."""
        part.sync()
        held = {leaf: dict(amounts) for leaf, amounts in part.held.items()}
        leaves = self._ledger.pods.queues.leaves.values()
        elsewhere = {leaf: dict(leaf.allocated) for leaf in leaves}
        for leaf, amounts in held.items():
            add_amounts(elsewhere[leaf], amounts, -1)
        for pod, node, sign in _moves(transaction):
            assert pod.queue is not None
            _add(held if node in part.nodes else elsewhere, pod.queue, pod.profile.request, -sign)
        return divider.divide_part(part.capacity, held, self._waiting_for(part), elsewhere)

    def _waiting_for(self, part: Part) -> ByLeaf:
        self._expire()
        for (fit, leaf), more in self._unsorted.items():
            _add(self._waiting_by_part.setdefault(self.of(fit), {}), leaf, dict(fit.items), more)
        self._unsorted.clear()
        waiting: ByLeaf = {}
        for other, by_leaf in self._waiting_by_part.items():
            if other is not None and other not in part.overlaps:
                part.overlaps[other] = not part.nodes.isdisjoint(other.nodes)
            for leaf, amounts in by_leaf.items() if other is None or part.overlaps[other] else ():
                _add(waiting, leaf, amounts, 1)
        return waiting


def _moves(transaction: Transaction) -> Iterable[tuple[Pod, Node | None, int]]:
    """The pods that the round has charged so far or, with sign -1, taken off their queues."""
    yield from ((pod, pod.node, 1) for pod in transaction.placed)
    yield from ((e.pod, e.node, -1) for e in transaction.evicted.values() if not e.displaces)
