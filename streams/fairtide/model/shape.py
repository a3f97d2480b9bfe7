"""A shape: the requests and constraints that many pods share.

Operators and effects are text, not enumerations, so that one Fairtide doesn't know still arrives
and makes its pod wait.
"""

from functools import cached_property
from hashlib import blake2b
from typing import Annotated

import msgspec
from msgspec.structs import replace

from fairtide.model.limits import (
    FEW,
    MANY,
    MAX_DEVICES,
    MAX_GANG_SIZE,
    Labels,
    Name,
    Resources,
    Seconds,
    Sentence,
    Text,
)
from fairtide.model.quantity import parse_amounts


class Part(msgspec.Struct, frozen=True, omit_defaults=True):
    """Defaults stay out of a shape's key, so a field added later leaves old keys as they were."""


def digest_of(value: object) -> str:
    """A short name for a value that is the same on every machine."""
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=12).hexdigest()


class Requirement(Part, frozen=True):
    """One test of a label: In, NotIn, Exists, DoesNotExist or, for nodes, Gt and Lt."""

    key: Text
    operator: Text
    values: Annotated[tuple[Text, ...], MANY] = ()


Selector = Annotated[tuple[Requirement, ...], FEW]


class NodeTerm(Part, frozen=True):
    """Matches a node that passes every test. A term with no test matches none."""

    labels: Selector = ()
    fields: Selector = ()


class NodeAffinity(Part, frozen=True):
    """Matches a node that matches any term."""

    terms: Annotated[tuple[NodeTerm, ...], MANY] = ()


class Taint(Part, frozen=True, order=True):
    """A node's taint."""

    key: Name
    value: Text = ""
    effect: Text = "NoSchedule"


class Toleration(Part, frozen=True):
    """A pod's toleration. An empty key or effect matches every key or effect."""

    key: Text = ""
    operator: Text = "Equal"
    value: Text = ""
    effect: Text = ""


class HostPort(Part, frozen=True):
    """A port that the pod takes on its node. An empty address means every address."""

    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    protocol: Text = "TCP"
    address: Text = ""


class PodTerm(Part, frozen=True):
    """A required pod affinity or anti-affinity term. An absent selector matches nothing."""

    topology_key: Text
    selector: Selector | None = None
    namespaces: Annotated[tuple[Text, ...], MANY] = ()
    namespace_selector: Selector | None = None


class Spread(Part, frozen=True):
    """A topology spread constraint."""

    topology_key: Text
    max_skew: Annotated[int, msgspec.Meta(ge=1)] = 1
    selector: Selector | None = None
    min_domains: Annotated[int, msgspec.Meta(ge=1)] = 1
    honor_node_affinity: bool = True
    honor_taints: bool = False


class PreferredNodes(Part, frozen=True):
    """A node that matches the term scores the weight."""

    weight: Annotated[int, msgspec.Meta(ge=1, le=100)]
    term: NodeTerm


class PreferredPods(Part, frozen=True):
    """A node scores the weight for each such pod in its domain. Anti-affinity's is negative."""

    weight: Annotated[int, msgspec.Meta(ge=-100, le=100)]
    term: PodTerm


class TopologyRule(Part, frozen=True):
    """Members of the pod's gang lie in one domain of a level: all, some, or each slice."""

    level: Name
    preferred: bool = False  # if they can
    members: Text = ""  # it binds those whose rule has this name; if empty, the whole gang
    slice_size: Annotated[int, msgspec.Meta(ge=0, le=MAX_GANG_SIZE)] = 0  # of members like this


class Blocker(Part, frozen=True):
    """Why the pod must wait whatever room there is: one of `reasons.PRODUCER_REASONS`."""

    reason: Name
    detail: Sentence = ""


class DeviceOption(Part, frozen=True):
    """One way to meet a request: so many devices that a selector takes."""

    name: Name
    # As a node's devices list it. With a count of 0, the name of a device that is yet to be made on
    # the pod's node: it is granted, so the pods that share the claim follow the first.
    selector: Text = ""
    count: Annotated[int, msgspec.Meta(ge=0, le=MAX_DEVICES)] = 1
    takes_all: bool = False  # instead, all that the node has, which must be one or more
    nodes: Annotated[tuple[NodeAffinity, ...], FEW] = ()  # where it is open; all must match


class DeviceRequest(Part, frozen=True):
    """Met by the first of its options that leaves a way to meet the pod's other requests."""

    options: Annotated[tuple[DeviceOption, ...], FEW]


class DeviceConstraint(Part, frozen=True):
    """The devices of some options all have an attribute, with one value or with distinct ones."""

    attribute: Name
    options: Annotated[tuple[Name, ...], MANY]
    distinct: bool = False


class DeviceClaim(Part, frozen=True):
    """A claim that has no devices yet."""

    name: Name
    requests: Annotated[tuple[DeviceRequest, ...], FEW]
    constraints: Annotated[tuple[DeviceConstraint, ...], FEW] = ()
    shared_as: Text = ""  # its name in the cluster, if other pods use it too

    def is_to_be_made(self, option: DeviceOption) -> bool:
        """Whether its selector names a device that no node lists, which keeps sharers together."""
        return bool(self.shared_as and option.selector) and not (option.count or option.takes_all)

    def devices_to_be_made(self) -> set[str]:
        """Their names."""
        options = (option for request in self.requests for option in request.options)
        return {option.selector for option in options if self.is_to_be_made(option)}


class Claimed(Part, frozen=True):
    """Thousandths of a device that claims take of one class. Which ones they get may decide it."""

    device_class: Name
    extended_resource: Text = ""
    least: Annotated[int, msgspec.Meta(ge=0, le=2**40)] = 0  # counted against its node
    most: Annotated[int, msgspec.Meta(ge=0, le=2**40)] = 0  # charged to its queue


class Attachment(Part, frozen=True):
    """A volume that counts toward a driver's limit on a node."""

    driver: Name
    shared_as: Text = ""  # its name, if other pods use it too


class Shape(Part, frozen=True, kw_only=True, dict=True):
    """What a pod asks for, and where it may run."""

    requests: Resources = {}  # the pod's total; naming a batch resource makes it revocable
    foreign: bool = False  # another scheduler's pod, which only takes up room
    priority: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0
    priority_class: Text = ""
    never_preempts: bool = False
    best_effort: bool = False  # Kubernetes' QoS class is BestEffort
    node_selector: Labels = {}
    node_affinity: Annotated[tuple[NodeAffinity, ...], FEW] = ()  # all must match
    tolerations: Annotated[tuple[Toleration, ...], MANY] = ()
    host_ports: Annotated[tuple[HostPort, ...], MANY] = ()
    pod_affinity: Annotated[tuple[PodTerm, ...], FEW] = ()
    pod_anti_affinity: Annotated[tuple[PodTerm, ...], FEW] = ()
    spread: Annotated[tuple[Spread, ...], FEW] = ()
    blockers: Annotated[tuple[Blocker, ...], FEW] = ()
    time_limit_seconds: Seconds = 0  # a run is stopped after so long; 0 for its queue's default
    deadline_seconds: Seconds = 0  # the same, but someone else stops it: `activeDeadlineSeconds`
    role: Text = ""  # in its gang
    # It keeps room for a member of its role that is yet to be created or, if foreign, for a claim.
    placeholder: bool = False
    awaits_volumes: bool = False  # they may be provisioned only once it is placed
    claims: Annotated[tuple[DeviceClaim, ...], FEW] = ()
    claimed: Annotated[tuple[Claimed, ...], FEW] = ()  # by all its claims, with devices or not
    attachments: Annotated[tuple[Attachment, ...], MANY] = ()
    exclusive_volumes: Annotated[tuple[Name, ...], FEW] = ()  # one pod at a time may use each
    topology: Annotated[tuple[TopologyRule, ...], FEW] = ()
    preferred_nodes: Annotated[tuple[PreferredNodes, ...], FEW] = ()
    preferred_pods: Annotated[tuple[PreferredPods, ...], FEW] = ()
    preferred_spread: Annotated[tuple[Spread, ...], FEW] = ()  # `ScheduleAnyway`

    def __post_init__(self) -> None:
        parse_amounts(self.requests)

    @cached_property
    def key(self) -> str:
        """Equal for equal shapes."""
        return digest_of(self)

    @cached_property
    def kin_key(self) -> str:
        """Equal for a pod and its replacement, whose claims are not as far along."""
        if not (self.claims or self.claimed or self.attachments or self.exclusive_volumes):
            return self.key
        return digest_of(replace(self, claims=(), claimed=(), attachments=(), exclusive_volumes=()))
