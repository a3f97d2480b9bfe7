"""A pod as the ledger knows it."""

from __future__ import annotations

from enum import IntEnum
from typing import TYPE_CHECKING

from fairtide.model.events import NO_CLUSTER, PodEvent
from fairtide.model.rows import PodState
from fairtide.model.state import Memory, PodRecord

if TYPE_CHECKING:
    from fairtide.ledger.entries import Entry
    from fairtide.ledger.gangs import Gang
    from fairtide.ledger.lanes import Lane
    from fairtide.ledger.lines import Line
    from fairtide.ledger.nodes import Node
    from fairtide.ledger.peers import Terms, Watch
    from fairtide.ledger.profiles import Profile
    from fairtide.ledger.queues import Queue


class Presence(IntEnum):
    """How a pod on a node counts."""

    STAYING = 0  # against its node and its queue
    LEAVING = 1  # against its node, and its room can be promised
    STUCK = 2  # against its node: it has outstayed the eviction deadline


# Looking a member up on its class costs as much as a call in Python 3.11, so the core uses these.
STAYING, LEAVING, STUCK = Presence
WAITING, CLAIMING, PLACED, RUNNING, TERMINATING, PREEMPTED, WITHDRAWN, ENDED = PodState


class Pod:
    """The first group of fields is state, as in `PodRecord`. The rest follows from it."""

    __slots__ = (  # noqa: RUF023
        "id", "event", "state", "since_ms", "age_ms", "node", "started_ms", "placement", "plan",
        "ending", "after", "failed", "failures", "retry_ms", "immune_until_ms", "hold_lapsed_round",
        "patient_until_ms", "memory",
        "profile", "presence", "queue", "gang", "terms", "watches", "claimants",
        "line", "lane", "entry", "due_ms", "counted",
    )  # fmt: skip

    def __init__(self, id_: str, event: PodEvent, profile: Profile, now_ms: int) -> None:
        self.id = id_
        self.event = event
        self.state = WAITING
        self.since_ms = now_ms
        self.age_ms = event.created_ms or event.time_ms
        self.node: Node | None = None
        self.started_ms: int | None = None
        self.placement = ""
        self.plan = ""
        self.ending = ""
        self.after: set[Pod] | None = None
        self.failed = False
        self.failures = 0
        self.retry_ms = 0
        self.immune_until_ms = 0
        self.patient_until_ms = 0
        self.hold_lapsed_round = 0
        self.memory: Memory | None = None

        self.profile = profile
        self.presence = STAYING
        self.queue: Queue | None = None  # None for another scheduler's pod
        self.gang: Gang | None = None
        self.terms: Terms | None = None  # its own affinity and spread
        self.watches: tuple[Watch, ...] = ()  # the selectors that match it
        self.claimants: set[Pod] | None = None  # those whose `after` names it
        self.line: Line | None = None
        self.lane: Lane | None = None
        self.entry: Entry | None = None
        self.due_ms: int | None = None
        self.counted: PodState | None = None

    @property
    def title(self) -> str:
        """`namespace/name`."""
        return f"{self.event.namespace}/{self.event.name}"

    @property
    def is_job(self) -> bool:
        """Whether it lives in no cluster."""
        return self.event.cluster == NO_CLUSTER

    @property
    def seniority(self) -> tuple[int, str, str, str]:
        """Sorts pods from the oldest."""
        return self.age_ms, self.event.namespace, self.event.name, self.id

    @property
    def work_since_ms(self) -> int:
        """When the work that preempting it would lose began."""
        return self.since_ms if self.started_ms is None else self.started_ms

    def leave_by_ms(self, max_grace_ms: int) -> int:
        """When it should be gone, since it was told to go. A deletion's grace period counts."""
        event = self.event
        if not event.terminating_ms:
            return self.since_ms
        stopped = self.state is PREEMPTED or self.state is WITHDRAWN
        told_ms = self.since_ms if stopped else min(event.time_ms, event.terminating_ms)
        return max(told_ms, min(event.terminating_ms, told_ms + max_grace_ms))

    @property
    def shown_state(self) -> PodState:
        """Its state, with a deletion taking the place of running."""
        if self.event.terminating_ms and self.state in {RUNNING, PLACED}:
            return TERMINATING
        return self.state

    def record(self) -> PodRecord:
        """Its state, for a snapshot."""
        return PodRecord(
            event=self.event,
            state=self.state,
            since_ms=self.since_ms,
            age_ms=self.age_ms,
            node=self.node.id if self.node else "",
            started_ms=self.started_ms,
            placement=self.placement,
            plan=self.plan,
            ending=self.ending,
            after=tuple(sorted(pod.id for pod in self.after or ())),
            failed=self.failed,
            failures=self.failures,
            retry_ms=self.retry_ms,
            immune_until_ms=self.immune_until_ms,
            patient_until_ms=self.patient_until_ms,
            hold_lapsed_round=self.hold_lapsed_round,
            memory=self.memory,
        )

    def restore(self, record: PodRecord) -> None:
        """Take a snapshot's state, apart from the node and `after`, which name other objects."""
        self.state, self.since_ms, self.age_ms = record.state, record.since_ms, record.age_ms
        self.started_ms = record.started_ms
        self.placement, self.plan, self.ending = record.placement, record.plan, record.ending
        self.failed, self.failures, self.retry_ms = record.failed, record.failures, record.retry_ms
        self.immune_until_ms, self.hold_lapsed_round = (
            record.immune_until_ms,
            record.hold_lapsed_round,
        )
        self.patient_until_ms, self.memory = record.patient_until_ms, record.memory
