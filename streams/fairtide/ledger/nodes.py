"""Nodes and their room."""

from __future__ import annotations

from collections import defaultdict
from typing import TYPE_CHECKING

from fairtide.ledger.journal import Journal
from fairtide.ledger.node_types import NodeTypes, Share
from fairtide.model.changes import Figure
from fairtide.model.events import NodeEvent
from fairtide.model.node_labels import is_outside
from fairtide.model.policy import Policy, quota_amounts
from fairtide.model.quantity import BATCH_RESOURCES, PODS, Amounts, parse_amounts

if TYPE_CHECKING:
    from fairtide.ledger.pods import Pod

_NO_POD_LIMIT = 2**40


class Node:
    """A node, or with no event a name that pods are bound to. Room may be negative."""

    __slots__ = (
        "allocatable", "cluster", "empty_room", "event", "foreign", "foreign_staying", "free",
        "held_for", "id", "leaving", "name", "own_room", "own_room_soon", "pods", "port_users",
        "promised", "ready", "share", "soon", "usage_by_queue",
    )  # fmt: skip

    def __init__(self, id_: str) -> None:
        self.id = id_
        self.cluster, _, self.name = id_.partition("/")
        self.event: NodeEvent | None = None
        self.ready = False  # it exists, and its cluster is synced and not silent
        self.allocatable: Amounts = {}  # with the published figure
        self.empty_room: Amounts = {}  # less the minimum held for other schedulers
        self.own_room: Amounts = {}  # less other schedulers' pods
        self.own_room_soon: Amounts = {}  # the same, once those that are leaving are gone
        self.free: defaultdict[str, int] = defaultdict(int)  # less Fairtide's pods too
        self.soon: defaultdict[str, int] = defaultdict(int)  # free once leaving pods are gone
        self.foreign: Amounts = {}
        self.foreign_staying: Amounts = {}
        self.pods: set[Pod] = set()
        self.leaving: set[Pod] = set()
        self.port_users: set[Pod] = set()
        self.promised: set[Pod] = set()  # those of `pods` that only keep room during a round
        self.held_for = ""  # a hold's unit
        self.share: Share | None = None  # what its type has counted for it
        self.usage_by_queue: dict[str, Amounts] = {}

    @property
    def pool_event(self) -> NodeEvent | None:
        """Its event, unless it lies outside the pool."""
        return None if is_outside(self.event) else self.event

    @property
    def schedulable(self) -> bool:
        """Whether its room counts toward the capacity that queues share."""
        return self.ready and (event := self.pool_event) is not None and not event.cordoned

    @property
    def stated(self) -> Amounts:
        """Its allocatable without the stand-in for no pod limit."""
        return {r: a for r, a in self.allocatable.items() if r != PODS or a != _NO_POD_LIMIT}

    @property
    def held_by_fairtide(self) -> Amounts:
        """What Fairtide's pods hold, leaving or not."""
        room = self.own_room
        return {r: held for r, free in self.free.items() if (held := room.get(r, 0) - free)}


def _less(allocatable: Amounts, held: Amounts, floor: Amounts) -> Amounts:
    return {
        name: allocatable.get(name, 0) - max(held.get(name, 0), floor.get(name, 0))
        for name in (*allocatable, *held)
    }


def _shift(room: defaultdict[str, int], old: Amounts, new: Amounts) -> None:
    for name in {**old, **new}:
        room[name] += new.get(name, 0) - old.get(name, 0)


class NodeTable:
    """All nodes, with journals from which the engine's caches learn what changed."""

    def __init__(self, policy: Policy) -> None:
        self.by_id: dict[str, Node] = {}
        self.types = NodeTypes(policy)
        self.figures: dict[str, Figure] = {}
        self.overloaded_since_ms: dict[str, int] = {}
        self.lenders: set[Node] = set()  # that have batch resources
        self.changed: Journal[Node] = Journal()  # in any way, trial bookings too
        self.reshaped: Journal[Node] = Journal()  # in what it could hold when empty
        self.loosenings = 0  # rises with each change other than the booking of one of our pods
        self.touched: set[str] = set()  # ids, by this round's inputs and changes, once settled
        self._unsettled: set[Node] = set()
        self.touch = self._unsettled.add  # the node gets a new row in this round
        self._min_held = quota_amounts(policy.nodes.min_held_by_others)
        self._reclaims = policy.reclaim.enabled

    def get(self, id_: str) -> Node:
        """The node with this id, made up if it isn't known."""
        node = self.by_id.get(id_)
        if node is None:
            node = self.by_id[id_] = Node(id_)
        return node

    def reshape(self, node: Node) -> None:
        """Work out the node's room again, after its event, figure or readiness changed."""
        allocatable: Amounts = {}
        if node.event is not None:
            allocatable = {PODS: _NO_POD_LIMIT, **parse_amounts(node.event.allocatable)}
            if self._reclaims:
                for name in BATCH_RESOURCES:
                    allocatable.pop(name, None)
                if figure := self.figures.get(node.id):
                    allocatable.update(parse_amounts(figure.reclaimable or {}))
        node.allocatable = allocatable
        lends = any(name in allocatable for name in BATCH_RESOURCES)
        (self.lenders.add if lends else self.lenders.discard)(node)
        node.empty_room = _less(allocatable, {}, self._min_held)
        self.recount(node)
        self.reshaped.note(node)
        self.touch(node)

    def recount(self, node: Node) -> None:
        """Work out the node's room again, after other schedulers' pods changed."""
        own_room = _less(node.allocatable, node.foreign, self._min_held)
        own_room_soon = _less(node.allocatable, node.foreign_staying, self._min_held)
        _shift(node.free, node.own_room, own_room)
        _shift(node.soon, node.own_room_soon, own_room_soon)
        node.own_room, node.own_room_soon = own_room, own_room_soon
        self.changed.note(node)
        self.loosenings += 1

    def settle(self) -> list[Node]:
        """Bring node types up to date and drop unused names. Returns the nodes looked at."""
        nodes = list(self._unsettled)
        self._unsettled.clear()
        for node in nodes:
            self.touched.add(node.id)
            self.types.recount(node)
            if node.event is None and not node.pods and not node.held_for:
                del self.by_id[node.id]
        return nodes

    def end_round(self) -> None:
        """Forget what was touched, and keep the journals in proportion to the nodes."""
        self.touched = set()
        for journal in (self.changed, self.reshaped):
            journal.trim(len(self.by_id) + 64)
