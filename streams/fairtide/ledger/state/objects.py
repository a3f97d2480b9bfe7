"""Pods, nodes and gangs as the ledger knows them. Each refers to the others."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping
from enum import IntEnum
from operator import attrgetter
from typing import Any

from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.gang_topology import rules_of, topology_problem
from fairtide.ledger.state.layouts import NO_LAYOUT
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.node_types import Share
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.quorum import Quorum
from fairtide.ledger.state.selections import Domain, Selection, Terms
from fairtide.ledger.state.time_limits import shorter
from fairtide.model.devices import Grants
from fairtide.model.events import NO_CLUSTER, GroupEvent, NodeEvent, PodEvent, gang_id
from fairtide.model.node_labels import is_outside
from fairtide.model.policy import SECOND_MS, PreemptionPolicy, to_ms
from fairtide.model.quantity import PODS, Amounts
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState
from fairtide.model.shape import TopologyRule
from fairtide.model.state import Memory, PodRecord, Success

NO_POD_LIMIT = 2**40
_QUEUE_AND_PROFILE = attrgetter("queue", "profile")
_NO_RULES: frozenset[TopologyRule] = frozenset()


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
        "patient_until_ms", "memory", "guest", "time_limit_seconds", "waited_seconds", "devices",
        "profile", "presence", "queue", "gang", "terms", "selections", "claimants",
        "line", "is_ranked", "entry", "due_ms", "counted", "owner", "owned",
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
        self.guest = False
        self.time_limit_seconds = 0
        self.waited_seconds = 0
        self.devices: Grants = ()

        self.profile = profile
        self.presence = STAYING
        self.queue: Queue | None = None  # None for another scheduler's pod
        self.gang: Gang | None = None
        self.terms: Terms[Pod] | None = None  # its own affinity and spread
        self.selections: tuple[Selection[Pod], ...] = ()  # the selectors that match it
        self.claimants: set[Pod] | None = None  # those whose `after` names it
        self.line: Line | None = None
        self.is_ranked = False  # it is in the running index
        self.entry: Entry | None = None
        self.due_ms: int | None = None
        self.counted: PodState | None = None
        self.owner: Pod | None = None  # its controller, if that is a pod
        self.owned: set[Pod] | None = None  # Fairtide's pods whose controller it is

    @property
    def queue_name(self) -> str:
        """As its event names it, unless that is an alias."""
        return self.queue.label if self.queue else self.event.queue

    @property
    def title(self) -> str:
        """`namespace/name`."""
        return f"{self.event.namespace}/{self.event.name}"

    @property
    def is_job(self) -> bool:
        """Whether it lives in no cluster."""
        return self.event.cluster == NO_CLUSTER

    @property
    def charge(self) -> Profile:
        """Its profile, with what it takes of its node's flavor."""
        return self.profile.on(self.node.flavor) if self.node else self.profile

    @property
    def seniority(self) -> tuple[int, str, str, str]:
        """Sorts pods from the oldest."""
        return self.age_ms, self.event.namespace, self.event.name, self.id

    @property
    def work_since_ms(self) -> int:
        """When the work that preempting it would lose began."""
        return self.since_ms if self.started_ms is None else self.started_ms

    @property
    def times_out_ms(self) -> int:
        """When its run is to be stopped, or 0."""
        if self.started_ms is None or not self.time_limit_seconds:
            return 0
        return self.started_ms + self.time_limit_seconds * SECOND_MS

    def ends_by_ms(self, now_ms: int) -> int | None:
        """When its limits say that its run is over. One that hasn't begun is taken to begin now."""
        if self.line is not None:  # it is only assumed
            limit_seconds = self.line.limit_seconds
        else:
            limit_seconds = shorter(self.time_limit_seconds, self.profile.shape.deadline_seconds)
        start_ms = now_ms if self.started_ms is None else self.started_ms
        return start_ms + limit_seconds * SECOND_MS if limit_seconds else None

    def protected_until_ms(self, policy: PreemptionPolicy) -> int:
        """Until when its run is safe from fair share."""
        lost_ms = self.memory.longest_lost_seconds * SECOND_MS if self.memory else 0
        for_lost_ms = to_ms(policy.lost_run_protection_factor, lost_ms)
        return self.work_since_ms + max(for_lost_ms, self.waited_seconds * SECOND_MS)

    def leave_by_ms(self, max_grace_ms: int) -> int:
        """When it should be gone, since it was told to go. A deletion's grace period counts."""
        event = self.event
        if not event.terminating_ms:
            return self.since_ms
        stopped = self.state is PREEMPTED or self.state is WITHDRAWN
        told_ms = self.since_ms if stopped else min(event.time_ms, event.terminating_ms)
        return max(told_ms, min(event.terminating_ms, told_ms + max_grace_ms))

    @property
    def may_have_started(self) -> bool:
        """Whether, on its node, it holds its room until it has been stopped."""
        return self.state is not CLAIMING and not self.profile.shape.placeholder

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
            guest=self.guest,
            time_limit_seconds=self.time_limit_seconds,
            waited_seconds=self.waited_seconds,
            devices=self.devices,
        )

    def restore(self, record: PodRecord) -> None:
        """Take a snapshot's state, apart from the node, its devices and `after`."""
        self.state, self.since_ms, self.age_ms = record.state, record.since_ms, record.age_ms
        self.started_ms = record.started_ms
        self.placement, self.plan, self.ending = record.placement, record.plan, record.ending
        self.failed, self.failures, self.retry_ms = record.failed, record.failures, record.retry_ms
        self.immune_until_ms = record.immune_until_ms
        self.hold_lapsed_round = record.hold_lapsed_round
        self.patient_until_ms, self.memory = record.patient_until_ms, record.memory
        self.guest, self.time_limit_seconds = record.guest, record.time_limit_seconds
        self.waited_seconds = record.waited_seconds


class NodeDevices:
    """Of a node on which it matters which device a pod has."""

    __slots__ = ("layout", "memo", "resources", "users")

    def __init__(self) -> None:
        self.layout = NO_LAYOUT
        self.resources: frozenset[str] = frozenset()  # that only the layout provides
        self.users: set[Pod] = set()  # with grants, or with a part of some device
        self.memo: dict[object, Any] = {}  # the engine's, until a user comes, leaves or goes


class Node:
    """A node, or with no event a name that pods are bound to. Room may be negative."""

    __slots__ = (
        "allocatable", "cluster", "devices", "empty_room", "event", "flavor", "foreign",
        "foreign_staying", "free", "held", "held_for", "id", "lacks_level", "leaving", "name",
        "own_room", "own_room_soon", "pods", "port_users", "promised", "ready", "share", "soon",
        "usage_by_queue",
    )  # fmt: skip

    def __init__(self, id_: str) -> None:
        self.id = id_
        self.cluster, _, self.name = id_.partition("/")
        self.event: NodeEvent | None = None
        self.flavor = ""
        self.lacks_level = ""  # the first of the policy's that it has no label for
        self.ready = False  # it exists, and its cluster is synced and not silent
        self.allocatable: Amounts = {}  # with the published figure
        self.empty_room: Amounts = {}  # less the minimum held for other schedulers
        self.own_room: Amounts = {}  # less other schedulers' pods
        self.own_room_soon: Amounts = {}  # the same, once those that are leaving are gone
        self.free: defaultdict[str, int] = defaultdict(int)  # less Fairtide's pods too
        self.soon: defaultdict[str, int] = defaultdict(int)  # free once leaving pods are gone
        self.foreign: Amounts = {}
        self.foreign_staying: Amounts = {}
        self.pods: set[Pod] = set()
        self.leaving: set[Pod] = set()
        self.port_users: set[Pod] = set()
        self.devices: NodeDevices | None = None
        self.promised: set[Pod] = set()  # those of `pods` that only keep room during a round
        self.held_for = ""  # a hold's unit
        self.held: Amounts | None = None  # what that hold keeps; None for the whole node
        self.share: Share | None = None  # what its type has counted for it
        self.usage_by_queue: dict[str, Amounts] = {}

    @property
    def pool_event(self) -> NodeEvent | None:
        """Its event, unless it lies outside the pool."""
        return None if is_outside(self.event) else self.event

    @property
    def schedulable(self) -> bool:
        """Whether its room counts toward the capacity that queues share."""
        return self.ready and (event := self.pool_event) is not None and not event.cordoned

    @property
    def stated(self) -> Amounts:
        """Its allocatable without the stand-in for no pod limit."""
        return {r: a for r, a in self.allocatable.items() if r != PODS or a != NO_POD_LIMIT}

    @property
    def held_by_fairtide(self) -> Amounts:
        """What Fairtide's pods hold, leaving or not."""
        room = self.own_room
        return {r: held for r, free in self.free.items() if (held := room.get(r, 0) - free)}


class Gang:
    """It exists until all its pods are gone."""

    __slots__ = (
        "_credit", "active", "age_ms", "awaits_volumes", "broken_since_ms", "id", "members",
        "minimum", "problem", "quorum", "revision", "senior", "succeeded", "title", "topology",
        "uniform_label",
    )  # fmt: skip

    def __init__(self, id_: str) -> None:
        self.id = id_
        self.title = id_.partition("/")[2]  # `namespace/name`, which its name's other runs share
        self.succeeded: dict[str, Success] = {}
        self.broken_since_ms: int | None = None
        self.members: set[Pod] = set()
        self.active: set[Pod] = set()  # on a node, and staying
        self.minimum: int | None = None  # unknown while its PodGroup is
        self.quorum: Quorum | None = None  # absent if any members will do
        self.uniform_label = ""
        self.topology: frozenset[TopologyRule] = _NO_RULES  # of all its members
        self.awaits_volumes = False  # some member does
        self.age_ms = 0
        self.senior: Pod | None = None  # the oldest active member, or else the oldest
        self._credit = 0  # the successes that count toward the minimum
        self.problem: Blocked | None = None
        self.revision = 0  # rises when it is touched, and again when it is reviewed

    @property
    def unit(self) -> str:
        """Its id among those of pods, as holds name it."""
        return f"gang:{self.id}"

    @property
    def missing(self) -> int:
        """How many more must run for it to reach its minimum. Negative if it has some to spare."""
        if self.minimum is None:
            return len(self.members) - len(self.active)
        missing = self.minimum - len(self.active) - self._credit
        return max(missing, self.quorum.short) if self.quorum and self.quorum.short else missing

    @property
    def has_successes(self) -> bool:
        """Whether members that have ended count toward its minimum."""
        return bool(self._credit)

    @property
    def is_confined(self) -> bool:
        """Whether it matters where its other members are, besides their cluster."""
        return bool(self.uniform_label) or any(not rule.preferred for rule in self.topology)

    def can_spare(self, member: Pod) -> bool:
        """Whether it keeps its minimum without this active member."""
        quorum = self.quorum
        return self.missing < 0 and (not quorum or quorum.spare(quorum.kind_of(member.profile)) > 0)

    @property
    def broken(self) -> bool:
        """Whether it holds room while below its minimum."""
        return self.minimum is not None and bool(self.active) and self.missing > 0

    @property
    def over(self) -> bool:
        """Whether all its pods are gone."""
        return not self.members and all(success.gone for success in self.succeeded.values())

    def review(self, groups: Mapping[str, GroupEvent]) -> None:
        """Work out its settings from its members."""
        self.quorum = None
        members = [p for p in self.members if p.presence is STAYING] or [*self.members]
        if not members:
            return
        # A member that runs has the say, so that a newcomer can't get the gang released.
        senior = self.senior = min(self.active or members, key=lambda pod: pod.seniority)
        event, spec = senior.event, senior.event.gang
        assert spec is not None
        self.title = f"{event.namespace}/{spec.name}"
        group = groups.get(gang_id(event.cluster, event.namespace, spec.name))
        self.age_ms = min(pod.age_ms for pod in self.members)
        self.uniform_label = spec.uniform_label
        self.awaits_volumes = any(pod.profile.shape.awaits_volumes for pod in members)
        self.minimum = spec.minimum or spec.size or (group.minimum if group else None)
        counted = self._count_successes(spec.size or self.minimum or 0, spec.size)
        self._credit = max(counted, group.succeeded if group else 0)
        self.problem = None
        if not self.active and any(pod.memory and pod.memory.timed_out for pod in self.members):
            self.problem = Blocked(Wait.TIMED_OUT)  # or its spare members would start it again
        elif disagreement := _disagreement(members):
            self.problem = Blocked(Wait.GANG_MISMATCH, disagreement)
        elif self.minimum is None:
            self.problem = Blocked(Wait.GANG_GROUP_MISSING, self.title)
        elif 0 < spec.size < spec.minimum:
            self.problem = Blocked(Wait.INVALID, "the gang's minimum is above its size")
        self.topology = _NO_RULES
        if any(pod.profile.shape.topology for pod in members):
            self._review_topology([pod.profile for pod in members], spec.size)
        # Once members succeed, those that are left no longer show what it needs.
        if self.minimum is not None and not self._credit:
            self._review_quorum(members, spec.size, group.roles if group else {})

    def _review_topology(self, members: list[Profile], size: int) -> None:
        self.topology = rules_of(members)
        if not (self.problem or self.active or self._credit):
            self.problem = topology_problem(members, self.minimum or 0, size)

    def _review_quorum(self, members: list[Pod], size: int, roles: Mapping[str, int]) -> None:
        assert self.minimum is not None
        if roles:
            self.quorum = Quorum.of_roles(roles)
        elif (size or len(members)) > self.minimum:
            counted = self.active if self.problem else members
            # Without a size, any pod may join, and a new kind that doesn't fit must not break it.
            if running := {pod.profile.member_kind for pod in (() if size else self.active)}:
                counted = [pod for pod in counted if pod.profile.member_kind in running]
            profiles = [pod.profile for pod in counted if not pod.event.terminating_ms]
            if not any(profile.shape.placeholder for profile in profiles):
                self.quorum = Quorum.of_shapes(profiles)
        if quorum := self.quorum:
            for pod in self.active:
                quorum.count(pod.profile, 1)
            quorum.unspared = {kind for kind in quorum.floors if quorum.spare(kind) <= 0}

    def _count_successes(self, whole: int, size: int) -> int:
        """Leave out an earlier run by another controller, such as a CronJob's last Job.

        It is one if its successes make a `whole` gang, or a live owner alone has the `size`.
        """
        if not self.succeeded:
            return 0
        owners = {pod.event.owner for pod in self.members}
        staying = Counter(pod.event.owner for pod in self.members if pod.presence is STAYING)
        is_new_run = any(owner and 0 < size <= count for owner, count in staying.items())
        by_owner = Counter(success.owner for success in self.succeeded.values())
        return sum(
            count
            for owner, count in by_owner.items()
            if not owner or owner in owners or not (is_new_run or count >= whole)
        )


def _disagreement(members: list[Pod]) -> str:
    if len({pod.queue_name for pod in members}) > 1:
        return "on their queue"
    if len({pod.profile.priority for pod in members}) > 1:
        return "on their priority"
    settings = {
        (spec.size, spec.minimum or spec.size, spec.uniform_label)
        for pod in members
        if (spec := pod.event.gang)
    }
    return "on the gang's size, minimum or uniform label" if len(settings) > 1 else ""


def domain_of(node: Node, topology_key: str) -> Domain | None:
    """The node's domain, if it has the label."""
    value = node.event.labels.get(topology_key) if node.event else None
    return None if value is None else (node.cluster, value)


def is_indispensable(pod: Pod) -> bool:
    """Whether, as the round began, its gang had no member of its kind to spare, as of a leader."""
    quorum = pod.gang.quorum if pod.gang else None
    return quorum is not None and quorum.kind_of(pod.profile) in quorum.unspared


def minds_neighbours(pod: Pod) -> bool:
    """Whether other pods can keep this one off a node that has room and devices for it."""
    return bool(pod.selections or pod.terms or pod.profile.is_particular)


def tally(pods: list[Pod]) -> dict[tuple[Queue, Profile], int]:
    """How many of the pods each leaf has of each profile."""
    counts: dict[Any, int] = {}
    for key in map(_QUEUE_AND_PROFILE, pods):
        counts[key] = counts.get(key, 0) + 1
    return counts
