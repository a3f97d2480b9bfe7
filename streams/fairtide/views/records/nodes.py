"""Nodes, their devices, and the room in each domain."""

from msgspec import Struct

from fairtide.model.quantity import Quantities
from fairtide.model.rows import NodeRow, NodeTypeRow
from fairtide.views.records.pods import PodView
from fairtide.views.records.stamps import Answer


class NodeBrief(Struct, frozen=True, kw_only=True):
    """A node in a few bytes. Its lists follow `NodeMap.resources`."""

    id: str  # cluster/name
    node_type: str
    schedulable: bool
    pods: int  # Fairtide's
    held_for: str
    flavor: str
    domain: tuple[str, ...]  # the cluster, then a value for each level; none if it lacks one
    allocatable: tuple[float, ...]  # with reclaimed capacity, as batch-cpu and batch-memory
    available: tuple[float, ...]  # not allocated
    free: tuple[float, ...]  # the same, if it takes pods
    whole: tuple[float, ...] | None  # of that, devices that nobody has a part of; on request


class NodeMap(Answer, frozen=True, kw_only=True):
    resources: tuple[str, ...]
    accelerators: tuple[str, ...]  # of those
    levels: tuple[str, ...]  # from the widest
    types: tuple[NodeTypeRow, ...]
    nodes: tuple[NodeBrief, ...]  # by id


class DomainView(Struct, frozen=True, kw_only=True):
    """Some nodes' room."""

    path: tuple[str, ...]  # the cluster, then a value for each level down to its own
    nodes: int
    schedulable_nodes: int
    free_nodes: int  # schedulable, and with nothing on them but other schedulers' daemons
    allocatable: Quantities
    available: Quantities  # on the schedulable ones


class LevelView(Struct, frozen=True, kw_only=True):
    """One of the policy's `topology.levels`."""

    name: str
    domains: tuple[DomainView, ...] = ()  # by path
    lacking: DomainView | None = None  # the nodes for which this is the first missing label


class NodeView(NodeRow, frozen=True, kw_only=True):
    """A node. What is `available` is not allocated, and it is `free` if the node takes pods."""

    flavor: str
    domain: tuple[str, ...]  # the cluster, then a value for each level; none if it lacks one
    free: Quantities


class DeviceUser(Struct, frozen=True):
    id: str
    pod: str
    share: float


class DeviceView(Struct, frozen=True, kw_only=True):
    """Its figures are parts of the device, from 0 to 1."""

    name: str  # a number or a driver's name; empty where nobody knows which of the node's it is
    resource: str
    used: float
    free: float
    pods: tuple[DeviceUser, ...]


class NodeDetail(Struct, frozen=True, kw_only=True):
    pods: tuple[PodView, ...]  # Fairtide's, by name
    more: bool
    others: tuple[str, ...]  # namespace/name of other schedulers' pods
    holder: str  # the pod or gang that it is held for, as a name that `explain` takes
    devices: tuple[DeviceView, ...]


class Nodes(Answer, frozen=True, kw_only=True):
    types: tuple[NodeTypeRow, ...]
    nodes: tuple[NodeView, ...]  # by id
    levels: tuple[LevelView, ...] = ()  # from the widest; none if one node was asked for
    detail: NodeDetail | None = None  # if one was
