"""Input events. Each carries absolute state, so a duplicate or late one does no harm."""

from enum import StrEnum
from typing import Annotated

import msgspec

from fairtide.model.devices import Device, Grant
from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import (
    DEVICES,
    FEW,
    MANY,
    MAX_ARRAY_NAME_CHARACTERS,
    MAX_ARRAY_SIZE,
    MAX_EXEMPT_PODS,
    MAX_GANG_SIZE,
    Count,
    Labels,
    Name,
    Resources,
    Sentence,
    Text,
    TimeMs,
)
from fairtide.model.quantity import parse_amounts, parse_quantity
from fairtide.model.shape import Selector, Shape, Taint

DEFAULT_CLUSTER = "default"
DEFAULT_QUEUE = "default"
DRY_RUN_SOURCE = "dry-run"  # how the source of a dry run's events begins
NO_CLUSTER = ""  # where the pods of the `jobs` topic live

GangCount = Annotated[int, msgspec.Meta(ge=0, le=MAX_GANG_SIZE)]


def object_id(cluster: str, name: str) -> str:
    """The pool-wide id of a node (by name) or a pod (by uid)."""
    return f"{cluster}/{name}"


def gang_id(cluster: str, namespace: str, name: str) -> str:
    """A gang's pool-wide id, which is its `PodGroup`'s too."""
    return f"{cluster}/{namespace}/{name}"


def run_id(group_id: str, run: str) -> str:
    """The id of one of the gangs that share a name."""
    return f"{group_id}#{run}" if run else group_id


def _check_cluster(cluster: str) -> None:
    if "/" in cluster:
        raise InputError(f"cluster name {quoted(cluster)} may not contain a slash")


class BaseEvent(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """Who sent an event, and when."""

    source: Text = ""
    time_ms: TimeMs


class ObjectEvent(BaseEvent, frozen=True, kw_only=True):
    """The state of one object. The highest (epoch, version) wins; version 0 follows log order."""

    cluster: Text = DEFAULT_CLUSTER
    epoch: Count = 0
    version: Count = 0
    deleted: bool = False

    def __post_init__(self) -> None:
        _check_cluster(self.cluster)


class ReclaimSettings(msgspec.Struct, frozen=True, kw_only=True):
    """A node's Koordinator labels and annotations. Ratios are decimal text; empty means unset."""

    reserved: Resources = {}
    cpu_ratio: Text = ""
    memory_ratio: Text = ""
    cpu_normalization: Text = ""
    third_party: Resources = {}  # batch resources that other allocators hold
    problem: Sentence = ""  # a malformed annotation, which withdraws the node's figure

    def __post_init__(self) -> None:
        parse_amounts(self.reserved)
        parse_amounts(self.third_party)
        for ratio in (self.cpu_ratio, self.memory_ratio, self.cpu_normalization):
            parse_quantity(ratio or "0")


class NodeEvent(ObjectEvent, frozen=True, kw_only=True):
    """A node. Without `pods` among its allocatable resources, no pod limit applies."""

    name: Name
    allocatable: Resources = {}
    capacity: Resources = {}  # a resource left out equals its allocatable
    labels: Labels = {}
    taints: Annotated[tuple[Taint, ...], FEW] = ()
    cordoned: bool = False
    bridged: bool = False  # a bridge manages the cluster: no jobs, and nothing before a sync
    reclaim: ReclaimSettings | None = None
    devices: Annotated[tuple[Device, ...], DEVICES] = ()
    counters: Annotated[dict[Name, str], MANY] = {}  # that partitions of its devices take from
    attach_limits: Annotated[dict[Name, Count], FEW] = {}  # the most volumes, by driver

    def __post_init__(self) -> None:
        _check_cluster(self.cluster)
        parse_amounts(self.allocatable)
        parse_amounts(self.capacity)
        if self.counters:
            parse_amounts(self.counters)
        if self.devices and len({each.name for each in self.devices}) < len(self.devices):
            raise InputError(f"node {quoted(self.name)} lists a device twice")


class Zone(msgspec.Struct, frozen=True):
    """A NUMA zone and its resources."""

    name: Name
    resources: Resources = {}

    def __post_init__(self) -> None:
        parse_amounts(self.resources)


class TopologyEvent(ObjectEvent, frozen=True, kw_only=True):
    """The NUMA zones of the node `name`, in position order, each with its allocatable."""

    name: Name
    zones: Annotated[tuple[Zone, ...], FEW] = ()


class NamespaceEvent(ObjectEvent, frozen=True, kw_only=True):
    """A namespace's labels, for the namespace selectors of pod affinity."""

    name: Name
    labels: Labels = {}


class GroupEvent(ObjectEvent, frozen=True, kw_only=True):
    """A `PodGroup`: the minimum of the gang of that name."""

    namespace: Name = "default"
    name: Name
    minimum: GangCount = 1
    roles: Annotated[dict[Name, GangCount], MANY] = {}  # the minimum of each
    succeeded: Count = 0  # at least so many members have, though their pods may be gone


class BudgetEvent(ObjectEvent, frozen=True, kw_only=True):
    """A `PodDisruptionBudget`: how many more of the running pods that it selects may be evicted."""

    namespace: Name = "default"
    name: Name
    selector: Selector | None = None  # absent, it selects no pod; empty, all of its namespace
    disruptions_allowed: Count = 0
    # The uids of pods that go without taking from it, as unready ones may.
    exempt: Annotated[tuple[Name, ...], msgspec.Meta(max_length=MAX_EXEMPT_PODS)] = ()


class Phase(StrEnum):
    """A pod's phase as its cluster or submitter reports it."""

    PENDING = "pending"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


_FINAL_PHASES = frozenset({Phase.SUCCEEDED, Phase.FAILED})


class GangSpec(msgspec.Struct, frozen=True):
    """A pod's gang. With neither size nor minimum, its `PodGroup` gives the minimum."""

    name: Name
    size: GangCount = 0
    minimum: GangCount = 0  # 0 means all
    uniform_label: Text = ""


class PodEvent(ObjectEvent, frozen=True, kw_only=True):
    """A pod of a cluster or, with no cluster, a job. One that has ended needs only its uid."""

    cluster: Text = NO_CLUSTER
    uid: Name
    namespace: Name = "default"
    name: Text = ""
    queue: Name = DEFAULT_QUEUE
    shape: Shape | None = None  # travels as nested bytes
    phase: Phase = Phase.PENDING
    node: Text = ""  # where it is bound; a job's placement needs no echo here
    node_cluster: Text = ""  # for a job that names its node: that node's cluster
    created_ms: TimeMs = 0  # 0 means `time_ms`
    started_ms: TimeMs = 0
    terminating_ms: TimeMs = 0  # its deletion timestamp, or 0
    labels: Labels = {}
    owner: Text = ""  # the uid of its controller
    gang: GangSpec | None = None
    numa_zones: Annotated[tuple[int, ...], FEW] = ()
    gang_run: Text = ""  # pods of one gang name but different runs are different gangs
    workload: Text = ""  # what it belongs to, such as `Job/train`
    nominated_node: Text = ""  # where another scheduler has promised it room
    devices: Annotated[tuple[Grant, ...], DEVICES] = ()  # that it has on its node
    queue_alias: Text = ""  # another scheduler's name for its queue
    array_size: Annotated[int, msgspec.Meta(ge=0, le=MAX_ARRAY_SIZE)] = 0  # see `arrays.py`

    def __post_init__(self) -> None:
        if self.array_size:
            self._check_array()
        if self.cluster or self.node_cluster:
            _check_cluster(self.cluster + self.node_cluster)
        if not ((self.shape is not None and self.name) or self.ended):
            raise InputError(
                f"pod {quoted(self.uid)} has not ended, so it needs a name and a shape"
            )

    def _check_array(self) -> None:
        if self.cluster or self.node:
            raise InputError("an array is of jobs that wait, so it has no cluster or node")
        if max(len(self.uid), len(self.name)) > MAX_ARRAY_NAME_CHARACTERS:
            raise InputError(
                f"an array's uid and name have at most {MAX_ARRAY_NAME_CHARACTERS} characters"
            )

    @property
    def ended(self) -> bool:
        """Whether the pod holds no room any more."""
        return self.deleted or self.phase in _FINAL_PHASES


class Measurement(msgspec.Struct, frozen=True, kw_only=True):
    """What one pod or host application uses."""

    namespace: Text = ""
    name: Text
    usage: Resources = {}
    low: bool = False  # by the measurement's own priority; a matching pod's overrides it

    def __post_init__(self) -> None:
        parse_amounts(self.usage)


class UsageEvent(ObjectEvent, frozen=True, kw_only=True):
    """Smoothed usage of the node `name`, as measured at `time_ms`."""

    name: Name
    total: Resources = {}
    system: Resources = {}
    pods: Annotated[tuple[Measurement, ...], MANY] = ()
    host_applications: Annotated[tuple[Measurement, ...], MANY] = ()

    def __post_init__(self) -> None:
        _check_cluster(self.cluster)
        parse_amounts(self.total)
        parse_amounts(self.system)


class ObjectKind(StrEnum):
    """The kinds of object that clusters list. Versions compare within one cluster and kind."""

    NODE = "node"
    TOPOLOGY = "topology"
    POD = "pod"
    NAMESPACE = "namespace"
    GROUP = "group"
    USAGE = "usage"
    BUDGET = "budget"


class SyncEvent(BaseEvent, frozen=True, kw_only=True):
    """Ends a full list, whose objects were each sent with the list's own version.

    Objects of that cluster and kind with a lower version are deleted. Sent again with the same
    version, it is a heartbeat.
    """

    cluster: Name
    kind: ObjectKind
    epoch: Count = 0
    version: Count

    def __post_init__(self) -> None:
        _check_cluster(self.cluster)


class Outcome(StrEnum):
    """What came of a decision."""

    BOUND = "bound"  # answers `placed`
    FAILED = "failed"  # answers `placed`: it could not be bound or started
    STOPPED = "stopped"  # answers `preempted` or `withdrawn`: the pod holds no room, and may wait
    KEPT = "kept"  # answers `preempted`: the eviction was blocked or called off


CALLED_OFF = "called off: "  # begins the detail of a `kept` whose pod was not itself refused


class OutcomeEvent(BaseEvent, frozen=True, kw_only=True):
    """A bridge's or submitter's answer to a decision. One for an outdated decision is ignored."""

    cluster: Text = NO_CLUSTER
    uid: Name
    decision: Name
    outcome: Outcome
    detail: Sentence = ""

    def __post_init__(self) -> None:
        _check_cluster(self.cluster)


class PolicyEvent(BaseEvent, frozen=True, kw_only=True):
    """The whole policy as JSON, from `Policy.document`. A version of 0 follows log order."""

    version: Count = 0
    document: str


class Mode(StrEnum):
    """What the operator lets the scheduler do."""

    RUNNING = "running"
    EVICTIONS_PAUSED = "evictions_paused"
    PAUSED = "paused"


class ControlEvent(BaseEvent, frozen=True, kw_only=True):
    """An operator's pause or resume. A version of 0 follows log order."""

    version: Count = 0
    mode: Mode
    note: Sentence = ""


NamedEvent = NodeEvent | TopologyEvent | NamespaceEvent | GroupEvent | UsageEvent | BudgetEvent
Event = NamedEvent | PodEvent | SyncEvent | OutcomeEvent | PolicyEvent | ControlEvent

_TOPIC_OF_KIND = {
    ObjectKind.NODE: "nodes",
    ObjectKind.TOPOLOGY: "nodes",
    ObjectKind.POD: "pods",
    ObjectKind.NAMESPACE: "pods",
    ObjectKind.GROUP: "pods",
    ObjectKind.USAGE: "usage",
    ObjectKind.BUDGET: "pods",
}
KIND_OF_EVENT: dict[type, ObjectKind] = {
    NodeEvent: ObjectKind.NODE,
    TopologyEvent: ObjectKind.TOPOLOGY,
    PodEvent: ObjectKind.POD,
    OutcomeEvent: ObjectKind.POD,
    NamespaceEvent: ObjectKind.NAMESPACE,
    GroupEvent: ObjectKind.GROUP,
    UsageEvent: ObjectKind.USAGE,
    BudgetEvent: ObjectKind.BUDGET,
}


def topic_of(event: Event) -> str:
    """The only topic that accepts the event. ACLs on topics rest on this."""
    if isinstance(event, PolicyEvent):
        return "policy"
    if isinstance(event, ControlEvent):
        return "control"
    kind = event.kind if isinstance(event, SyncEvent) else KIND_OF_EVENT[type(event)]
    topic = _TOPIC_OF_KIND[kind]
    return "jobs" if topic == "pods" and event.cluster == NO_CLUSTER else topic


def bound_node_id(event: PodEvent) -> str:
    """The id of the node that an event says the pod is bound to, if any."""
    if not event.node:
        return ""
    return object_id(event.cluster or event.node_cluster or DEFAULT_CLUSTER, event.node)
