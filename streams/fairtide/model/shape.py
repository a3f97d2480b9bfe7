"""A shape: the requests and constraints that many pods share.

Operators and effects are text, not enumerations, so that one Fairtide doesn't know still arrives
and makes its pod wait.
"""

from functools import cached_property
from hashlib import blake2b
from typing import Annotated

import msgspec

from fairtide.model.limits import FEW, MANY, Labels, Name, Resources, Seconds, Sentence, Text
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
    """A `DoNotSchedule` topology spread constraint."""

    topology_key: Text
    max_skew: Annotated[int, msgspec.Meta(ge=1)] = 1
    selector: Selector | None = None
    min_domains: Annotated[int, msgspec.Meta(ge=1)] = 1
    honor_node_affinity: bool = True
    honor_taints: bool = False


class Blocker(Part, frozen=True):
    """Why the pod must wait whatever room there is: one of `reasons.PRODUCER_REASONS`."""

    reason: Name
    detail: Sentence = ""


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
    placeholder: bool = False  # it keeps room for a member of its role that is yet to be created
    awaits_volumes: bool = False  # they may be provisioned only once it is placed

    def __post_init__(self) -> None:
        parse_amounts(self.requests)

    @cached_property
    def key(self) -> str:
        """Equal for equal shapes."""
        return digest_of(self)
