"""All nodes, and the room that each has."""

from collections import defaultdict
from weakref import WeakValueDictionary

from fairtide.ledger.containers.journal import Journal
from fairtide.ledger.state.claims import ClaimIndex
from fairtide.ledger.state.layouts import NO_LAYOUT, Layout
from fairtide.ledger.state.node_types import NodeTypes, Share
from fairtide.ledger.state.objects import NO_POD_LIMIT, Node, NodeDevices
from fairtide.model.changes import Figure
from fairtide.model.flavors import Flavors
from fairtide.model.policy import Policy, quota_amounts
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    PODS,
    Amounts,
    Quantities,
    add_amounts,
    format_amounts,
    in_whole_devices,
    parse_amounts,
    unflavored,
)
from fairtide.model.shape import digest_of


def _less(allocatable: Amounts, held: Amounts, floor: Amounts) -> Amounts:
    return {
        name: allocatable.get(name, 0) - max(held.get(name, 0), floor.get(name, 0))
        for name in (*allocatable, *held)
    }


def _whole(quantities: Quantities) -> Amounts:
    return in_whole_devices(parse_amounts(quantities))


def _on_flavor(amounts: Amounts, flavor: str) -> Amounts:
    """With those that name the flavor in place of the plain ones."""
    return amounts | {unflavored(r): a for r, a in amounts.items() if r.endswith(f"@{flavor}")}


def _shift(room: defaultdict[str, int], old: Amounts, new: Amounts) -> None:
    for name in {**old, **new}:
        room[name] += new.get(name, 0) - old.get(name, 0)


class NodeTable:
    """All nodes, with journals from which the engine's caches learn what changed."""

    def __init__(self, policy: Policy) -> None:
        self.by_id: dict[str, Node] = {}
        self.flavors = Flavors(policy)
        self.types = NodeTypes(policy, self.flavors)
        self.figures: dict[str, Figure] = {}
        self.overloaded_since_ms: dict[str, int] = {}
        self.lenders: set[Node] = set()  # that have batch resources
        self.claims = ClaimIndex()
        self.with_roaming_devices: set[Node] = set()
        self.changed: Journal[Node] = Journal()  # in any way, trial assumed pods too
        self.reshaped: Journal[Node] = Journal()  # in what it could hold when empty
        self.loosenings = 0  # rises with each change other than assuming one of our pods
        self.touched: set[str] = set()  # ids, by this round's inputs and changes, once settled
        self._unsettled: set[Node] = set()
        self.touch = self._unsettled.add  # the node gets a new row in this round
        floors = in_whole_devices(quota_amounts(policy.nodes.min_held_by_others))
        self._min_held = {name: _on_flavor(floors, name) for name in ("", *policy.flavors)}
        self._reclaims = policy.reclaim.enabled
        self._policy = policy.nodes
        self._layouts: WeakValueDictionary[str, Layout] = WeakValueDictionary()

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
            allocatable = {PODS: NO_POD_LIMIT, **_whole(node.event.allocatable)}
            if self._reclaims:
                for name in BATCH_RESOURCES:
                    allocatable.pop(name, None)
                if figure := self.figures.get(node.id):
                    allocatable.update(parse_amounts(figure.reclaimable or {}))
        if node.devices or (node.event and node.event.devices):
            self._lay_out(node, allocatable)
        node.allocatable = allocatable
        lends = any(name in allocatable for name in BATCH_RESOURCES)
        (self.lenders.add if lends else self.lenders.discard)(node)
        node.empty_room = _less(allocatable, {}, self._min_held[node.flavor])
        self.recount(node)
        self.reshaped.note(node)
        self.touch(node)

    def _lay_out(self, node: Node, allocatable: Amounts) -> None:
        """Named devices count where no device plugin advertises their resource."""
        event, layout = node.event, NO_LAYOUT
        if event is not None and event.devices:
            key = digest_of((event.devices, event.counters))
            layout = self._layouts.get(key) or Layout(
                key, event.devices, event.counters, self._policy
            )
            self._layouts[key] = layout
        provided = {r: amount for r, amount in layout.amounts.items() if not allocatable.get(r)}
        allocatable.update(provided)
        devices = node.devices or NodeDevices()
        devices.layout, devices.resources = layout, frozenset(provided)
        devices.memo.clear()
        node.devices = devices if devices.users or layout.devices else None
        roaming = self.with_roaming_devices
        (roaming.add if layout.roaming else roaming.discard)(node)

    def recount(self, node: Node) -> None:
        """Work out the node's room again, after other schedulers' pods changed."""
        own_room = _less(node.allocatable, node.foreign, self._min_held[node.flavor])
        own_room_soon = _less(node.allocatable, node.foreign_staying, self._min_held[node.flavor])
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
            self._count_in_type(node)
            if node.event is None and not node.pods and not node.held_for:
                del self.by_id[node.id]
        return nodes

    def _count_in_type(self, node: Node) -> None:
        """Replace what the node adds to its type and to the pool."""
        old = node.share
        if old is not None:
            if old.schedulable and old.counted_room is node.own_room:
                return
            self.types.count(old, -1)
        node.share = None
        if node.event is not None or node.pods:
            shared = {name: room for name, room in node.own_room.items() if room > 0}
            unbacked: Amounts = {}
            if not node.schedulable:
                unbacked = node.held_by_fairtide
                shared = {r: min(shared[r], unbacked[r]) for r in shared.keys() & unbacked.keys()}
                add_amounts(unbacked, shared, -1)
            shared.pop(PODS, None)
            event = node.pool_event
            node_type = self.types.type_of(event, node.flavor) if event else None
            stated, others = node.stated, dict(node.allocatable)
            add_amounts(others, node.own_room, -1)
            shown = format_amounts(stated), format_amounts(others)
            node.share = Share(
                node_type,
                node.flavor,
                node.schedulable,
                stated,
                shared,
                unbacked,
                node.own_room,
                *shown,
            )
            self.types.count(node.share, 1)

    def end_round(self) -> None:
        """Forget what was touched, and keep the journals in proportion to the nodes."""
        self.touched = set()
        for journal in (self.changed, self.reshaped):
            journal.trim(len(self.by_id) + 64)
