"""Node types, which are nodes alike in taints and tracked labels, and the pool's capacity."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from fairtide.model.events import NodeEvent
from fairtide.model.policy import Policy
from fairtide.model.quantity import PODS, Amounts, Quantities, add_amounts, format_amounts
from fairtide.model.shape import Taint, digest_of

if TYPE_CHECKING:
    from fairtide.ledger.nodes import Node


@dataclass(slots=True, eq=False)
class NodeType:
    """Totals over the nodes of one type."""

    id: str
    taints: tuple[Taint, ...]
    labels: dict[str, str]
    capacity: Amounts = field(default_factory=dict)
    open_capacity: Amounts = field(default_factory=dict)
    cordoned_usage: Amounts = field(default_factory=dict)
    nodes: int = 0
    schedulable_nodes: int = 0


class Share(NamedTuple):
    """What one node adds to its type."""

    type: NodeType | None  # None once the node is gone, while pods that were on it remain
    schedulable: bool
    capacity: Amounts
    shared: Amounts  # its open capacity or, if it takes no work, what Fairtide's pods hold there
    unbacked: Amounts  # what they hold beyond the room of such a node, or on one that is unknown
    counted_room: Amounts  # the `own_room` object that this was worked out from
    allocatable: Quantities  # this and the next, as rows show them
    held_by_others: Quantities


class NodeTypes:
    """Kept up to date one node at a time."""

    def __init__(self, policy: Policy) -> None:
        self.by_id: dict[str, NodeType] = {}
        self.capacity: Amounts = {}  # what queues share
        self.unbacked: Amounts = {}  # what queues hold that isn't part of it
        self.node_count = 0
        self.revision = 0  # rises whenever any of the above changes
        self._tracked_labels = policy.nodes.tracked_labels

    def recount(self, node: Node) -> None:
        """Replace what the node adds to its type and to the pool."""
        old = node.share
        if old is not None:
            if old.schedulable and old.counted_room is node.own_room:
                return
            self._count(old, -1)
        node.share = None
        if node.event is not None or node.pods:
            shared = {name: room for name, room in node.own_room.items() if room > 0}
            unbacked: Amounts = {}
            if not node.schedulable:
                unbacked = node.held_by_fairtide
                shared = {r: min(shared[r], unbacked[r]) for r in shared.keys() & unbacked.keys()}
                add_amounts(unbacked, shared, -1)
            shared.pop(PODS, None)
            node_type = self._type_of(event) if (event := node.pool_event) else None
            stated, others = node.stated, dict(node.allocatable)
            add_amounts(others, node.own_room, -1)
            shown = format_amounts(stated), format_amounts(others)
            node.share = Share(
                node_type, node.schedulable, stated, shared, unbacked, node.own_room, *shown
            )
            self._count(node.share, 1)

    def _type_of(self, event: NodeEvent) -> NodeType:
        taints = tuple(sorted(event.taints))
        labels = {k: event.labels[k] for k in sorted(self._tracked_labels) if k in event.labels}
        id_ = digest_of((taints, labels))[:12]
        return self.by_id.setdefault(id_, NodeType(id_, taints, labels))

    def _count(self, share: Share, sign: int) -> None:
        add_amounts(self.capacity, share.shared, sign)
        add_amounts(self.unbacked, share.unbacked, sign)
        self.revision += 1
        node_type = share.type
        if node_type is None:
            return
        node_type.nodes += sign
        node_type.schedulable_nodes += sign * share.schedulable
        add_amounts(node_type.capacity, share.capacity, sign)
        total = node_type.open_capacity if share.schedulable else node_type.cordoned_usage
        add_amounts(total, share.shared, sign)
        self.node_count += sign
        if not node_type.nodes:
            del self.by_id[node_type.id]
