"""A round's report, and the rows that it writes to the `ledger` topic.

Rows are absolute: the one with the highest round is the truth, and `deleted` removes it.
"""

from enum import StrEnum

import msgspec

from fairtide.model.events import Zone
from fairtide.model.quantity import Quantities
from fairtide.model.shape import Taint

# Pods can name a queue that also has children. They then compete as one more child, so named.
OWN_PODS_SUFFIX = ".(own)"


class PodState(StrEnum):
    """Where a pod is in its life. `ledger/lifecycle.py` has the transitions."""

    WAITING = "waiting"
    CLAIMING = "claiming"  # placed, but its victims aren't gone
    PLACED = "placed"  # may bind, and hasn't been seen bound
    RUNNING = "running"
    TERMINATING = "terminating"
    PREEMPTED = "preempted"
    WITHDRAWN = "withdrawn"  # its bind may still land
    ENDED = "ended"


class AtPriority(msgspec.Struct, frozen=True):
    """Pods of one priority, and what they request. The quantity `pods` counts them."""

    priority: int
    resources: Quantities


class QueueUsage(msgspec.Struct, frozen=True):
    """What a queue's pods are measured to use."""

    queue: str
    resources: Quantities


class BaseRow(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """What every row has."""

    round: int
    deleted: bool = False


class NodeRow(BaseRow, frozen=True, kw_only=True):
    """A node's capacity and what holds it."""

    cluster: str
    name: str
    node_type: str = ""
    schedulable: bool = False
    allocatable: Quantities = {}
    available: Quantities = {}
    allocated: tuple[AtPriority, ...] = ()  # by Fairtide's pods
    held_by_others: Quantities = {}
    usage: tuple[QueueUsage, ...] = ()
    pods: dict[str, int] = {}  # Fairtide's, by state
    taints: tuple[Taint, ...] = ()
    labels: dict[str, str] = {}  # tracked ones, and the topology's levels
    reclaimable: Quantities | None = None
    zones: tuple[Zone, ...] = ()
    held_for: str = ""


class NodeTypeRow(BaseRow, frozen=True, kw_only=True):
    """Nodes alike in taints and tracked labels."""

    id: str
    taints: tuple[Taint, ...] = ()
    labels: dict[str, str] = {}
    capacity: Quantities = {}
    open_capacity: Quantities = {}
    cordoned_usage: Quantities = {}
    nodes: int = 0
    schedulable_nodes: int = 0


class Waiters(msgspec.Struct, frozen=True):
    """A queue's pods that wait for one reason, with the oldest as examples."""

    reason: str
    count: int
    examples: tuple[str, ...]


class QueueRow(BaseRow, frozen=True, kw_only=True):
    """A queue's allocation, and what the round did for it. Only leaves list details."""

    name: str
    parent: str = ""
    leaf: bool = True
    weight: float = 0.0
    reservation: Quantities = {}
    limit: Quantities = {}
    allocated: Quantities = {}
    allocated_by_priority: tuple[AtPriority, ...] = ()
    usage: Quantities = {}
    demand: Quantities = {}  # of the waiting pods that could run
    pods: dict[str, int] = {}  # by state
    placed: tuple[AtPriority, ...] = ()
    preempted: tuple[AtPriority, ...] = ()
    considered: int = 0
    waiting: tuple[Waiters, ...] = ()


class ShareRow(BaseRow, frozen=True, kw_only=True):
    """What a queue was entitled to when the round started, and its shares when it ended."""

    name: str
    entitlement: Quantities = {}
    slack_entitlement: Quantities = {}  # the part for revocable pods
    fair_share: float = 0.0
    adjusted_fair_share: float = 0.0
    actual_share: float = 0.0
    recent_share: float = 0.0  # its dominant share over time, decayed
    weight_factor: float = 1.0  # by which that bends its weights


class LineRow(BaseRow, frozen=True, kw_only=True):
    """Why the interchangeable pods of one line wait."""

    id: str
    queue: str = ""
    reason: str = ""  # a `Wait`
    detail: str = ""


class PodRow(BaseRow, frozen=True, kw_only=True):
    """One of Fairtide's pods. Its line's row says why it waits."""

    id: str
    pod: str  # namespace/name
    queue: str
    state: PodState
    since_ms: int  # when it entered that state
    node: str = ""  # id
    line: str = ""


class CarriedUsage(msgspec.Struct, frozen=True, kw_only=True):
    """In the link that a restored pool begins with: the usage of all the rounds before it."""

    round: int
    data: bytes


Row = NodeRow | NodeTypeRow | QueueRow | ShareRow | LineRow | PodRow | CarriedUsage


class Report(msgspec.Struct, frozen=True, kw_only=True):
    """The round as a whole. Its rows have the detail."""

    capacity: Quantities = {}  # what queues share
    allocated: Quantities = {}
    nodes: int = 0
    pods_placed: int = 0
    gangs_placed: int = 0
    pods_preempted: int = 0
    pods_withdrawn: int = 0
    pods_waiting: int = 0
    placed: tuple[AtPriority, ...] = ()  # the highest priorities, if there are very many
    preempted: tuple[AtPriority, ...] = ()
    ended: str = ""  # an `Ending`
