"""The steps of advice: each is one action, with its exact arguments."""

from enum import StrEnum
from typing import ClassVar

from msgspec import Struct

from fairtide.model.changes import PodRef
from fairtide.model.quantity import Quantities
from fairtide.model.shape import Taint


class Actor(StrEnum):
    """Who takes a step."""

    NOBODY = "nobody"
    OWNER = "owner"
    OPERATOR = "operator"


class Constraint(StrEnum):
    """What a pod can do without."""

    NODE_AFFINITY = "node-affinity"
    POD_AFFINITY = "pod-affinity"
    POD_ANTI_AFFINITY = "pod-anti-affinity"
    SPREAD = "spread"
    HOST_PORTS = "host-ports"
    TOPOLOGY = "topology"
    UNIFORM_LABEL = "uniform-label"
    NEVER_PREEMPTS = "never-preempts"
    PRIORITY = "priority"  # with its class


class _Step(Struct, frozen=True, tag_field="action"):
    actor: ClassVar[Actor] = Actor.OWNER


class WaitUntil(_Step, frozen=True, tag="wait"):
    """Without a time, only for the next rounds, and for pods that are already leaving."""

    actor: ClassVar[Actor] = Actor.NOBODY
    until_ms: int | None = None


class WaitForPods(_Step, frozen=True, tag="wait-for-pods"):
    """They end one by one, in this order."""

    actor: ClassVar[Actor] = Actor.NOBODY
    pods: tuple[PodRef, ...]


class WaitForTurn(_Step, frozen=True, tag="wait-for-turn"):
    """Other pods end, the oldest runs first. So do those that start ahead of it."""

    actor: ClassVar[Actor] = Actor.NOBODY
    ends: int = 0  # about how many that takes


class Resubmit(_Step, frozen=True, tag="resubmit"):
    """The pod, or each waiting member of its gang, is deleted and created anew.

    Kubernetes lets little of a pod be edited, so every change to it is this too, and costs its age.
    """


class AskFor(Resubmit, frozen=True, tag="ask-for"):
    """At most so much for each pod."""

    requests: Quantities


class Tolerate(Resubmit, frozen=True, tag="tolerate"):
    taint: Taint


class DropSelector(Resubmit, frozen=True, tag="drop-selector"):
    label: str


class DropConstraint(Resubmit, frozen=True, tag="drop-constraint"):
    constraint: Constraint


class SetTimeLimit(Resubmit, frozen=True, tag="set-time-limit"):
    seconds: int
    ends_by_ms: int | None = None  # to backfill, it must be submitted in time to end by then


class UseQueue(Resubmit, frozen=True, tag="use-queue"):
    queue: str


class RemoveGates(_Step, frozen=True, tag="remove-gates"):
    """From the pod, or from each waiting member of its gang."""

    gates: str


class AddMembers(_Step, frozen=True, tag="add-members"):
    """More pods like this one, for its gang."""

    count: int


class CreateGroup(_Step, frozen=True, tag="create-group"):
    """A `PodGroup`, in the pod's namespace."""

    name: str
    minimum: int


class _ByOperator(_Step, frozen=True):
    actor: ClassVar[Actor] = Actor.OPERATOR


class Uncordon(_ByOperator, frozen=True, tag="uncordon"):
    nodes: tuple[str, ...]  # ids


class AddNodes(_ByOperator, frozen=True, tag="add-nodes"):
    count: int
    cluster: str
    allocatable: Quantities
    like: str = ""  # the id of a node whose labels, taints and devices they have
    labels: dict[str, str] = {}  # otherwise


class RaiseLimit(_ByOperator, frozen=True, tag="raise-limit"):
    queue: str
    resource: str
    limit: str


class SetPolicy(_ByOperator, frozen=True, tag="set-policy"):
    key: tuple[str, ...]  # from the top of the policy
    value: bool | int | float | tuple[str, ...] | dict[str, str] | None


class AllowDisruptions(_ByOperator, frozen=True, tag="allow-disruptions"):
    budget: str  # cluster/namespace/name
    count: int


class Resume(_ByOperator, frozen=True, tag="resume"):
    """End a pause of scheduling or of evictions."""


Step = (
    WaitUntil
    | WaitForPods
    | WaitForTurn
    | Resubmit
    | AskFor
    | Tolerate
    | DropSelector
    | DropConstraint
    | SetTimeLimit
    | UseQueue
    | RemoveGates
    | AddMembers
    | CreateGroup
    | Uncordon
    | AddNodes
    | RaiseLimit
    | SetPolicy
    | AllowDisruptions
    | Resume
)
Steps = tuple[Step, ...]  # all taken at once, but for a wait, which is the last
Ladder = list[Step]  # one step in several strengths, from the weakest
Move = list[Ladder]  # steps that only help together
