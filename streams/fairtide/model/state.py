"""The records of a snapshot: all that a ledger is, apart from what follows from it."""

import msgspec

from fairtide.model.changes import Figure, Hold, Overload, SearchMark
from fairtide.model.devices import Grant
from fairtide.model.events import (
    ControlEvent,
    NamedEvent,
    ObjectEvent,
    ObjectKind,
    PodEvent,
    PolicyEvent,
    SyncEvent,
)
from fairtide.model.rows import PodState


class Evictions(msgspec.Struct, frozen=True):
    """How many pods were preempted for claimants at one time."""

    time_ms: int
    count: int


class ClockState(msgspec.Struct, frozen=True, kw_only=True):
    """Where the ledger stands. It is a snapshot's first record."""

    round: int
    time_ms: int
    progress_round: int  # the last in which a pod finished, or nodes or policy changed
    evictions: tuple[Evictions, ...] = ()  # of the last minute
    finished_ms: int | None = None  # when a pod last finished


class Arrival(msgspec.Struct, frozen=True, kw_only=True):
    """When a sync marker that is dated in the future was read. Silence counts from then."""

    cluster: str
    kind: ObjectKind
    time_ms: int


class Tombstone(msgspec.Struct, frozen=True, kw_only=True, gc=False):
    """An object has ended, so older events about it are ignored for a while."""

    kind: ObjectKind
    id: str
    epoch: int
    version: int
    since_ms: int


class Memory(msgspec.Struct, frozen=True, kw_only=True):
    """What a pod remembers of being preempted."""

    preemptions: int
    round: int  # of the last
    until_ms: int
    longest_lost_seconds: int = 0  # of the runs that it has lost
    was_guest: bool = False  # it was stopped as one, and so is none again
    timed_out: bool = False  # it passed its time limit, and so doesn't start again


class Legacy(msgspec.Struct, frozen=True, kw_only=True):
    """What a preempted pod leaves to the one that its controller creates in its place."""

    pod_id: str
    heir: str  # cluster, namespace, owner and shape
    age_ms: int
    memory: Memory
    since_ms: int


class PodRecord(msgspec.Struct, frozen=True, kw_only=True):
    """A pod's last event, and what decisions and outcomes have made of it."""

    event: PodEvent
    state: PodState
    since_ms: int
    age_ms: int  # when it, or the pod that it replaces, was created
    node: str = ""  # id
    started_ms: int | None = None
    placement: str = ""  # decision id
    plan: str = ""
    ending: str = ""  # id of the decision that preempted or withdrew it
    after: tuple[str, ...] = ()  # pod ids
    failed: bool = False  # its placement was reported as failed
    failures: int = 0
    retry_ms: int = 0  # not placed before then
    patient_until_ms: int = 0  # takes no victim before then
    immune_until_ms: int = 0  # not a victim before then
    hold_lapsed_round: int = 0  # its hold timed out; it gets no other until the pool moves on
    memory: Memory | None = None
    guest: bool = False  # it runs in held room
    time_limit_seconds: int = 0  # of this run, as it was when the run was placed
    waited_seconds: int = 0  # before an overdue hold let it start; its run is safe for as long
    devices: tuple[Grant, ...] = ()


class Success(msgspec.Struct, frozen=True):
    """A gang member that succeeded."""

    pod_id: str
    epoch: int
    version: int
    gone: bool
    owner: str = ""


class GangRecord(msgspec.Struct, frozen=True, kw_only=True):
    """What a gang is beyond its live members."""

    id: str
    succeeded: tuple[Success, ...] = ()
    broken_since_ms: int | None = None


class RecentUse(msgspec.Struct, frozen=True, kw_only=True):
    """A queue's dominant share over time. Shares are in billionths of the pool."""

    queue: str
    recent: int  # decayed, up to the start of the step that the ledger is in
    current: int
    accrued: int  # share times milliseconds in this step, if `current` lasts until its end


class MixCount(msgspec.Struct, frozen=True):
    """How many pods of one shape have arrived, with older ones counting less."""

    shape: str  # as JSON
    count: int
    refreshed: int  # the count as packing knows it


class MixRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The accelerator pods that have arrived."""

    arrivals: int
    refreshed_at: int  # in arrivals
    has_fractions: bool = False  # one has asked for a part of a device
    counts: tuple[MixCount, ...] = ()


StateRecord = (
    ClockState
    | PolicyEvent
    | ControlEvent
    | SyncEvent
    | Arrival
    | NamedEvent
    | Tombstone
    | PodRecord
    | Legacy
    | GangRecord
    | Hold
    | Figure
    | Overload
    | SearchMark
    | RecentUse
    | MixRecord
)


def version_of(item: ObjectEvent | SyncEvent | Tombstone | Success) -> tuple[int, int]:
    """What orders the states of one object."""
    return item.epoch, item.version
