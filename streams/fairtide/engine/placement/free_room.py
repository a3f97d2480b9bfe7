"""Nodes in the order of their room, so that the tightest fit is a binary search away."""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import NamedTuple

from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import Node
from fairtide.ledger.state.profiles import packing_size
from fairtide.model.accelerators import Accelerators
from fairtide.model.matching import soft_taints
from fairtide.model.shape import Taint

Slot = tuple[int, int, int, str, Node]  # free accelerators, CPU and memory; id; node


class GroupKind(NamedTuple):
    """What makes pods prefer or shun a node, apart from its room."""

    accelerated: bool
    soft_taints: tuple[Taint, ...]


class NodeGroup:
    """The nodes of one kind, from the fullest."""

    __slots__ = ("kind", "slots")

    def __init__(self, kind: GroupKind) -> None:
        self.kind = kind
        self.slots: list[Slot] = []


class FreeRoomIndex:
    """All nodes by free room or, if `soon`, those with leaving pods by the room they will have."""

    def __init__(self, table: NodeTable, accelerators: Accelerators, *, soon: bool) -> None:
        self.table = table
        self.soon = soon
        self.by_kind: dict[GroupKind, NodeGroup] = {}
        self.revision = 0  # rises when a group comes or goes
        # A node's group and slot, and the allocatable from which the group was chosen.
        self.places: dict[Node, tuple[NodeGroup, Slot, object]] = {}
        self._accelerators = accelerators
        self.position = -1  # in the journal of changed nodes

    def room(self, node: Node) -> defaultdict[str, int]:
        """The room by which this index is ordered."""
        return node.soon if self.soon else node.free

    def sync(self) -> None:
        """Place again each node that changed."""
        journal = self.table.changed
        end = journal.end
        if self.position == end:
            return
        changed = journal.since(self.position)
        self.position = end
        if changed is None:
            changed = [*self.places, *self.table.by_id.values()]
        # In journal order: a deleted node must leave before a new one with its id comes.
        for node in dict.fromkeys(changed) if len(changed) > 1 else changed:
            self._place(node)

    def _place(self, node: Node) -> None:
        place, slot = self.places.pop(node, None), None
        if node.event is not None and (node.leaving or not self.soon):
            devices, cpu, memory = packing_size(self.room(node), self._accelerators)
            slot = (devices, cpu, memory, node.id, node)
            group = place[0] if place and place[2] is node.allocatable else self._group_for(node)
            self.places[node] = (group, slot, node.allocatable)
        if place is not None:
            slots, old = place[0].slots, place[1]
            if slot == old and group is place[0]:
                return
            index = bisect_left(slots, old)
            # A node that is being filled tends to keep its position, which spares moving the rest.
            if slot and group is place[0] and slot < old and (not index or slots[index - 1] < slot):
                slots[index] = slot
                return
            del slots[index]
        if slot is not None:
            insort(group.slots, slot)
        if place is not None and not place[0].slots:
            del self.by_kind[place[0].kind]
            self.revision += 1

    def _group_for(self, node: Node) -> NodeGroup:
        assert node.event is not None
        kind = GroupKind(
            accelerated=packing_size(node.allocatable, self._accelerators)[0] > 0,
            soft_taints=soft_taints(node.event),
        )
        if kind not in self.by_kind:
            self.by_kind[kind] = NodeGroup(kind)
            self.revision += 1
        return self.by_kind[kind]
