"""Whether a request fits in some room, and which nodes a shape may use whatever runs on them."""

from collections.abc import Iterable, Mapping, Set

from fairtide.engine.devices.rules import DeviceRules
from fairtide.ledger.state.needs import need_of
from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.events import NO_CLUSTER
from fairtide.model.matching import CORDON, repelling_taint, tolerates, wants_node
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Exclusion
from fairtide.model.shape import Shape

Items = tuple[tuple[str, int], ...]


def has_room(room: Mapping[str, int], items: Items) -> bool:
    """Whether every requested amount is there."""
    for name, amount in items:  # noqa: SIM110 (a generator costs three times as much)
        if room.get(name, 0) < amount:
            return False
    return True


def copies_in(room: Mapping[str, int], items: Items) -> int:
    """How many times the request fits."""
    return max(min([room.get(name, 0) // amount for name, amount in items]), 0)


def relieve(lack: Amounts, pod: Pod) -> bool:
    """Count a pod's request toward what is lacking. True once nothing is."""
    request = pod.profile.request
    enough = True
    for name in lack:
        lack[name] -= request.get(name, 0)
        enough = enough and lack[name] <= 0
    return enough


def static_exclusion(shape: Shape, cluster: str, node: Node) -> Exclusion | None:
    """Why a pod of this shape and cluster may never use the node as it is."""
    event = node.event
    if event is None or (event.bridged if cluster == NO_CLUSTER else cluster != node.cluster):
        return Exclusion.OTHER_CLUSTER
    if not node.ready:
        return Exclusion.CLUSTER_NOT_READY
    if event.cordoned and not tolerates(shape.tolerations, CORDON):
        return Exclusion.CORDONED
    if event.taints and repelling_taint(shape, event):
        return Exclusion.TAINT
    if (shape.node_selector or shape.node_affinity) and not wants_node(shape, event):
        return Exclusion.SELECTOR
    if shape.topology and node.lacks_level:
        return Exclusion.NO_TOPOLOGY
    return None


def node_constraints(shape: Shape) -> object:
    """Equal for shapes that select and tolerate the same nodes."""
    selector = tuple(sorted(shape.node_selector.items()))
    devices = shape.claims, shape.claimed
    return selector, shape.node_affinity, shape.tolerations, devices, bool(shape.topology)


class Eligibility:
    """The nodes open to all shapes with the same constraints, kept current from the journal."""

    __slots__ = (
        "__weakref__", "_devices", "_need", "_nodes", "_position", "_table", "cluster", "flavor",
        "shape",
    )  # fmt: skip

    def __init__(
        self,
        table: NodeTable,
        devices: DeviceRules,
        shape: Shape,
        cluster: str,
        candidates: Iterable[Node],
        flavor: str | None = None,
    ) -> None:
        self.flavor = flavor  # None for any
        self._table, self.shape, self.cluster = table, shape, cluster
        self._devices, self._need = devices, need_of(shape.claims, ()) if shape.claims else None
        self._nodes: set[Node] = set()
        self._position = table.reshaped.end
        self._judge(candidates)

    @property
    def nodes(self) -> set[Node]:
        """Their order means nothing."""
        journal = self._table.reshaped
        if self._position != journal.end:
            reshaped = journal.since(self._position)
            if reshaped is None:
                self._nodes.clear()
            self._judge(self._table.by_id.values() if reshaped is None else set(reshaped))
            self._position = journal.end
        return self._nodes

    def among(self, nodes: Set[Node]) -> "Eligibility":
        """Only some of them, until a node is reshaped."""
        within = nodes & self.nodes
        return Eligibility(
            self._table, self._devices, self.shape, self.cluster, within, self.flavor
        )

    def admits(self, node: Node) -> bool:
        """Whether the node is one of them."""
        is_its_kind = self.flavor is None or self.flavor == node.flavor
        return (
            is_its_kind
            and static_exclusion(self.shape, self.cluster, node) is None
            and (self._need is None or self._devices.could_meet(self._need, node))
        )

    def _judge(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if self.admits(node):
                self._nodes.add(node)
            else:
                self._nodes.discard(node)
