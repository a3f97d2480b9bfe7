"""What a round writes to the `decisions` topic: every change to the ledger that isn't an input."""

from enum import StrEnum

import msgspec

from fairtide.model.devices import Grant
from fairtide.model.events import NO_CLUSTER, Zone, object_id
from fairtide.model.quantity import Quantities


class Kind(StrEnum):
    """The kinds of decision."""

    PLACED = "placed"
    PREEMPTED = "preempted"
    WITHDRAWN = "withdrawn"


class PodRef(msgspec.Struct, frozen=True, gc=False):
    """A pod, by pool-wide id and by `namespace/name`."""

    id: str
    pod: str


class Decision(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """A pod is to start, to stop, or not to start after all.

    A placement that isn't `ready` must not start before its `Ready` record. A preemption or
    withdrawal that is `pending` holds its room until the pod ends or is reported `stopped`.
    """

    round: int
    id: str  # unique in the pool; outcomes name it
    kind: Kind
    pod: str  # namespace/name
    uid: str
    job: bool  # from the `jobs` topic: its submitter acts, and bridges don't
    cluster: str  # the node's
    node: str
    queue: str
    priority: int
    priority_class: str = ""
    requests: Quantities = {}
    gang: str = ""
    plan: str = ""  # shared by a unit's placements and the preemptions made for them
    ready: bool = False
    after: tuple[PodRef, ...] = ()  # placed: the pods that must be gone first
    score: int = 0  # placed: how full it leaves the node, in thousandths
    reason: str = ""  # preempted, withdrawn: a `Cause`
    claimant: PodRef | None = None
    pending: bool = False
    backoff_until_ms: int = 0  # when the pod may again preempt its equals, or be placed again
    guest: bool = False  # placed: in held room, which it must give back
    despite_budget: bool = False  # preempted: a disruption budget would refuse its eviction
    devices: tuple[Grant, ...] = ()  # placed: those that it is to use

    @property
    def pod_id(self) -> str:
        """The pod's pool-wide id."""
        return object_id(NO_CLUSTER if self.job else self.cluster, self.uid)


class Ready(msgspec.Struct, frozen=True, kw_only=True):
    """All that a placement waited for is gone: it may start."""

    round: int
    decision: str
    pod_id: str


class Hold(msgspec.Struct, frozen=True, kw_only=True):
    """Room on nodes or under limits is kept for a unit that has waited long, until `ended`."""

    round: int
    unit: str  # a pod's id, or a gang's
    name: str  # namespace/name of that pod or gang
    queue: str
    priority: int
    since_ms: int
    nodes: tuple[str, ...] = ()  # ids
    ended: str = ""  # started, gone, outranked, hopeless or timed-out
    amounts: tuple[Quantities, ...] = ()  # for each node; with none, the nodes are kept whole
    limits: tuple[str, ...] = ()  # the queues whose limits count `request` as used
    request: Quantities = {}
    overdue: bool = False  # it is beyond its queue's entitlement, and due only for its long wait


class Figure(msgspec.Struct, frozen=True, kw_only=True):
    """A node's reclaimable capacity is published or, if absent, withdrawn."""

    round: int
    time_ms: int
    cluster: str
    node: str
    reclaimable: Quantities | None = None
    zones: tuple[Zone, ...] = ()
    cause: str = ""  # why it is withdrawn


class Overload(msgspec.Struct, frozen=True, kw_only=True):
    """Since when a node's revocable pods hold more than it can reclaim; absent once they don't."""

    round: int
    cluster: str
    node: str
    since_ms: int | None = None


class SearchMark(msgspec.Struct, frozen=True, kw_only=True):
    """Where the next round goes on with a search that is too long for one."""

    round: int
    searched: int = 0  # how many of the units in line have been searched for in vain
    repeat: bool = False  # the pool has changed since the first was, so they get another turn
    due_ms: int | None = None  # the first time at which any of them asked for a round
    finished: bool = False  # the next round starts afresh


Change = Decision | Ready | Hold | Figure | Overload | SearchMark
