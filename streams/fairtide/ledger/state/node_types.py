"""Node types, which are nodes alike in taints and tracked labels, and the pool's capacity."""

from dataclasses import dataclass, field
from typing import NamedTuple

from fairtide.model.events import NodeEvent
from fairtide.model.flavors import Flavors
from fairtide.model.node_labels import FLAVOR_LABEL
from fairtide.model.policy import Policy
from fairtide.model.quantity import Amounts, Quantities, add_amounts
from fairtide.model.shape import Taint, digest_of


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
    flavor: str
    schedulable: bool
    capacity: Amounts
    shared: Amounts  # its open capacity or, if it takes no work, what Fairtide's pods hold there
    unbacked: Amounts  # what they hold beyond the room of such a node, or on one that is unknown
    counted_room: Amounts  # the `own_room` object that this was worked out from
    allocatable: Quantities  # this and the next, as rows show them
    held_by_others: Quantities


class NodeTypes:
    """Kept up to date one node at a time."""

    def __init__(self, policy: Policy, flavors: Flavors) -> None:
        self.by_id: dict[str, NodeType] = {}
        self.capacity: Amounts = {}  # what queues share
        self.unbacked: Amounts = {}  # what queues hold that isn't part of it
        self.node_count = 0
        self.revision = 0  # rises whenever any of the above changes
        self._flavors = flavors
        self._tracked_labels = policy.nodes.tracked_labels

    def type_of(self, event: NodeEvent, flavor: str) -> NodeType:
        """The type of such a node, which lasts once a share of it is counted."""
        taints = tuple(sorted(event.taints))
        labels = {k: event.labels[k] for k in sorted(self._tracked_labels) if k in event.labels}
        if flavor:
            labels[FLAVOR_LABEL] = flavor
        id_ = digest_of((taints, labels))[:12]
        return self.by_id.setdefault(id_, NodeType(id_, taints, labels))

    def count(self, share: Share, sign: int) -> None:
        """Add a node's share to its type and to the pool or, with sign -1, take it off."""
        add_amounts(self.capacity, share.shared, sign)
        add_amounts(self.unbacked, share.unbacked, sign)
        if share.flavor:
            add_amounts(self.capacity, self._flavors.counted(share.shared, share.flavor), sign)
            add_amounts(self.unbacked, self._flavors.counted(share.unbacked, share.flavor), sign)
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
