"""What can be asked about a pool. Imports no client library.

    query = LogQuery(FolderLog(folder))       # views.log_query; `.at("round or time")` looks back
    query = RedisQuery(url, pool)             # views.redis_query
    query.explain("vision/train-7").sentence

Each answer is of one whole round, which its `stamp` names. Answers are structs that
`msgspec.json` encodes, and all their text may be a user's. Amounts are Kubernetes quantities
unless they are floats, which count whole units: cores, bytes, devices. Calls block, and any
thread may make them. Failures are `FairtideError`s, whose messages are fit to show.
"""

# ruff: noqa: N818 (the errors are named for what happened, as in `except NotFound`)

from collections.abc import Collection, Sequence
from datetime import date
from enum import StrEnum
from typing import Protocol

from msgspec import Struct

from fairtide.core import Obstacle
from fairtide.core import steps as do
from fairtide.model.changes import PodRef
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import ControlEvent
from fairtide.model.policy import Policy
from fairtide.model.quantity import Quantities
from fairtide.model.rows import NodeRow, NodeTypeRow, PodState, Report, Waiters

MAX_ROUNDS = 1_000
MAX_PODS = 200
MAX_DECISIONS = 1_000
MAX_POINTS = 2_000
MAX_SERIES = 200
MAX_SEARCH_CHARACTERS = 700
PATIENCE_MS = 15_000  # a large round or a failover takes less

Figures = dict[str, float]
States = Collection[PodState]  # none means any
DayName = date | int  # in UTC; on a trace that starts at 0, the day's number from 0


class NotFound(InputError):
    """No pod, queue, node or round has that name. The message lists the `near` matches too."""

    def __init__(self, kind: str, name: str, near: Sequence[str] = (), aside: str = "") -> None:
        hint = f"; did you mean {', '.join(near)}?" if near else f"; {aside}" * bool(aside)
        super().__init__(f"there is no {kind} {name[:MAX_SEARCH_CHARACTERS]!r}{hint}")
        self.near = tuple(near)


class Ambiguous(InputError):
    """Several have that name. Each of `near` names just one."""

    def __init__(self, kind: str, name: str, near: Sequence[str]) -> None:
        super().__init__(f"more than one {kind} is named {name!r}; say which: {', '.join(near)}")
        self.near = tuple(near)


class NotReady(FairtideError):
    """There is no round to show now. Asking again later may work."""


class Unreachable(NotReady):
    """Redis can't be reached."""


class Stamp(Struct, frozen=True, kw_only=True):
    """The round that an answer is of. An idle pool writes no rounds, so age alone is no fault."""

    pool: str
    round: int
    time_ms: int
    age_ms: int | None = None  # of the round; absent for a log
    unchecked_ms: int | None = None  # for how long later rounds may have gone unseen; likewise
    stalled_ms: int | None = None  # for how long the next round had been due by then; likewise


class Answer(Struct, frozen=True, kw_only=True):
    stamp: Stamp


class Culprit(StrEnum):
    SCHEDULER = "scheduler"
    VIEWS = "views"


class Trouble(Struct, frozen=True, kw_only=True):
    """Why a live pool's round may not show it as it is now."""

    cause: Culprit
    for_ms: int
    sentence: str


class Overview(Answer, frozen=True, kw_only=True):
    """The round as a whole. Cheap enough to poll."""

    report: Report
    trouble: Trouble | None = None


class PodCounts(Struct, frozen=True, kw_only=True):
    """Each pod counts once."""

    waiting: int = 0
    claiming: int = 0  # placed, and waiting for their victims to stop
    running: int = 0  # or being bound
    stopping: int = 0  # preempted, withdrawn or being deleted


class QueueView(Struct, frozen=True, kw_only=True):
    """A queue. In an answer, a parent's usage, demand, pods and waiters are its children's."""

    name: str
    parent: str = ""
    leaf: bool = True
    weight: float = 0.0
    reservation: Quantities = {}
    limit: Quantities = {}
    entitlement: Quantities = {}
    slack_entitlement: Quantities = {}
    allocated: Quantities = {}
    usage: Quantities = {}  # as measured
    demand: Quantities = {}  # of the waiting pods that could run
    pods: dict[str, int] = {}  # by state
    counts: PodCounts = PodCounts()  # the same, in fewer groups
    waiting: tuple[Waiters, ...] = ()  # by reason, each a `Wait`
    fair_share: float = 0.0
    adjusted_fair_share: float = 0.0
    actual_share: float = 0.0
    recent_share: float = 0.0  # its dominant share over time, decayed
    weight_factor: float = 1.0  # by which that bends its weight


class Queues(Answer, frozen=True, kw_only=True):
    capacity: Quantities
    queues: tuple[QueueView, ...]  # each parent, then its children by name


class Point(Struct, frozen=True, kw_only=True):
    """A queue from this time until its next point."""

    time_ms: int
    round: int = 0  # if it is known
    allocated: Figures = {}
    entitlement: Figures = {}
    demand: Figures = {}
    waiting: int = 0  # pods


class Series(Struct, frozen=True, kw_only=True):
    queue: str
    points: tuple[Point, ...]  # the oldest first; the last holds until the stamp's time


class History(Answer, frozen=True, kw_only=True):
    series: tuple[Series, ...]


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


class RoundView(Struct, frozen=True, kw_only=True):
    number: int
    time_ms: int
    hash: str
    events: int
    rejects: int
    snapshot: bool
    timings_us: dict[str, int]  # fold, decide, encode; a simulation may record none
    report: Report


class RoundOrder(StrEnum):
    LATEST = "latest"
    PREEMPTED = "preempted"  # only those that preempted, the most pods first


class Rounds(Answer, frozen=True, kw_only=True):
    rounds: tuple[RoundView, ...]
    more: bool
    first_round: int  # this and the next: of the oldest that is known
    first_time_ms: int


class DecidedPod(Struct, frozen=True):
    id: str
    pod: str  # namespace/name
    queue: str
    node: str  # id
    gang: str
    priority: int
    requests: Quantities


class Placement(DecidedPod, frozen=True, kw_only=True):
    devices: tuple[str, ...]
    ready: bool  # it needn't wait for pods to leave
    guest: bool  # in held room
    victims: int  # that must leave its own node first


class Victim(DecidedPod, frozen=True, kw_only=True):
    kind: str  # preempted or withdrawn
    reason: str  # a `Cause`
    claimant: PodRef | None


class Claimant(Struct, frozen=True, kw_only=True):
    """A pod for which others were stopped."""

    id: str
    pod: str
    queue: str
    gang: str
    victims: int


class RoundTotals(Struct, frozen=True, kw_only=True):
    placements: int
    victims: int
    claimants: int


class RoundDetail(Answer, frozen=True, kw_only=True):
    """One round, with a page of each of its lists."""

    round: RoundView
    kept: bool  # false if Redis no longer has its decisions, or never had room for them
    totals: RoundTotals
    placements: tuple[Placement, ...]
    victims: tuple[Victim, ...]
    claimants: tuple[Claimant, ...]  # those with the most victims first


class PodView(Struct, frozen=True, kw_only=True):
    """One of Fairtide's pods. One that has ended keeps only its names, role and times."""

    id: str
    pod: str  # namespace/name
    queue: str
    state: PodState
    since_ms: int  # when it entered that state
    node: str = ""  # id
    requests: Quantities = {}
    devices: tuple[str, ...] = ()  # that it has on its node
    priority: int = 0
    gang: str = ""
    line: str = ""  # shared by the waiting pods that the rules can't tell apart
    fit: str = ""  # shared by the waiting pods that the same nodes exclude
    after: tuple[str, ...] = ()  # some of the pods that must be gone before it starts
    retry_ms: int = 0  # not placed before then
    restrained_until_ms: int = 0  # once preempted, it takes no equal's room before then
    patient_until_ms: int = 0  # its last victims were slow to go, so it takes none before then
    never_preempts: bool = False
    held_nodes: int = 0  # that keep room for it, or for its gang
    held_on_nodes: Quantities = {}  # in all
    held_limits: tuple[str, ...] = ()  # the queues whose limits keep room for it
    held_under_limits: Quantities = {}  # under each
    guest_of: str = ""  # namespace/name of the pod or gang in whose held room it runs
    guest_of_unit: str = ""  # the same, as a name that `explain` takes
    times_out_ms: int = 0  # when its run reaches its time limit
    protected_until_ms: int = 0  # fair share doesn't preempt its run before then
    kept_until_ms: int = 0  # its eviction was refused, and isn't tried again before then
    workload: str = ""  # such as Job/train
    role: str = ""
    run: str = ""  # pods of one gang name but different runs are different gangs
    placeholder: bool = False  # it keeps room for a member that is yet to be created
    last_state: PodState | None = None  # of a workload's or gang's pod that has ended


class Members(Answer, frozen=True, kw_only=True):
    """A page of a workload's or gang's pods: the live ones first, and then by name."""

    name: str  # such as ml/Job/train
    total: int
    pods: tuple[PodView, ...]


class Step(Struct, frozen=True):
    """A pod entered a state, or moved to another node."""

    round: int
    time_ms: int
    state: PodState
    node: str  # id
    reason: str  # a `Cause`, if it was preempted or withdrawn
    claimant: str  # namespace/name


class Steps(Answer, frozen=True, kw_only=True):
    """A pod's history."""

    id: str
    pod: str
    complete: bool  # no earlier step is missing
    steps: tuple[Step, ...]  # the oldest first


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


class ExcludedNodes(Struct, frozen=True, kw_only=True):
    reason: str  # an `Exclusion`
    detail: str  # the resource, taint or holder
    sentence: str
    nodes: int


class NodeCount(Struct, frozen=True, kw_only=True):
    """Excluded and fitting nodes add up to all nodes, as of this round, which may be earlier."""

    round: int
    time_ms: int
    fitting: int
    excluded: tuple[ExcludedNodes, ...]  # the commonest first
    best_domain: str = ""  # in words, how near one comes to holding its gang
    nominees: tuple[str, ...] = ()  # some of other schedulers' unbound pods whose room is taken


class Outlook(Struct, frozen=True, kw_only=True):
    """Where a waiting pod stands, as of this round, which may be earlier."""

    round: int
    time_ms: int
    place: int  # from 1, in the order that its queue is tried; a gang counts once
    waiting: int  # how many places that line has
    start_by_ms: int | None = None  # if time limits give a time, and no new work goes ahead


class Obstacles(Struct, frozen=True, kw_only=True):
    """The rules that keep a pod waiting, as of this round, which may be earlier."""

    round: int
    time_ms: int
    found: tuple[Obstacle, ...]


class Way(Struct, frozen=True, kw_only=True):
    """Steps that started the pod, on a copy of the pool where nothing else changed."""

    who: do.Actor  # an operator, if any step needs one
    sentence: str
    steps: do.Steps


class Advice(Struct, frozen=True, kw_only=True):
    """What would start a waiting pod, as of this round, which may be earlier."""

    round: int
    time_ms: int
    ways: tuple[Way, ...] = ()  # any one will do
    too_large: bool = False  # the pool is, for the search to be made or finished


class Setback(Struct, frozen=True, kw_only=True):
    """A pod's latest preemption, or withdrawn placement."""

    round: int
    time_ms: int
    kind: str  # preempted or withdrawn
    reason: str  # a `Cause`
    node: str  # id
    claimant: str = ""  # namespace/name
    claimant_queue: str = ""
    gang_mates: int = 0  # that were stopped with it, for the same cause
    went_with: str = ""  # namespace/name of one whose node the claimant took, if not its own


class Pods(Answer, frozen=True, kw_only=True):
    pods: tuple[PodView, ...]
    near: bool = False  # nothing matched, and these have names like the text
    more: bool = False  # more matched than were asked for
    preemptions: dict[
        str, Setback
    ] = {}  # the latest of each, by id, if preempted pods were asked for


class RoleView(Struct, frozen=True, kw_only=True):
    role: str  # empty for the pods that have none
    pods: dict[str, int]  # by state
    placeholders: dict[str, int]  # likewise, without those that have been handed over
    kept: Quantities  # by the placeholders


class WorkloadView(Struct, frozen=True, kw_only=True):
    """A workload or gang as a whole, as of this round, which may be earlier."""

    round: int
    cluster: str
    namespace: str
    kind: str  # such as Job, or else gang
    name: str
    sentence: str = ""  # what its pods are doing
    notes: tuple[str, ...] = ()  # more sentences: room that is kept, its last preemption
    pods: dict[str, int]  # this and the next two: the totals of its roles
    placeholders: dict[str, int]
    kept: Quantities
    kept_nodes: int
    gangs: int  # that its live pods are in
    roles: tuple[RoleView, ...]  # by name


class Explanation(Answer, frozen=True, kw_only=True):
    """Of a pod. For a workload, that is the one of its pods that tells most."""

    pod: PodView
    sentence: str  # why it waits or was preempted, or else what it is doing
    reason: str = ""  # a `Wait` while it waits, a `Cause` while it is being stopped
    detail: str = ""  # such as the limit
    remedy: str = ""  # what to do: the first of `advice`, or else a hint that promises nothing
    alternatives: tuple[str, ...] = ()  # the other ways of `advice`, in words
    estimate: str = ""  # `outlook`, in words
    notes: tuple[str, ...] = ()  # the details: figures, obstacles, its last preemption
    advice: Advice | None = None  # while it waits, once it has been worked out
    outlook: Outlook | None = None  # while it waits, if more room would start it
    obstacles: Obstacles | None = None  # if there are any
    nodes: NodeCount | None = None  # while it waits, once they have been counted
    setback: Setback | None = None
    workload: WorkloadView | None = None  # if a workload or gang was asked about


class DayUsage(Struct, frozen=True, kw_only=True):
    """What a leaf queue's pods held on one day."""

    day: DayName
    queue: str
    resource_seconds: Figures


class GapCause(StrEnum):
    TRIMMED = "trimmed"  # the log lacked the rounds
    CLOCK = "clock"  # the scheduler's clock was ahead, so the rounds' true times are unknown
    LOST = "lost"  # from an export's last round until the pool that was restored from it ran


class Gap(Struct, frozen=True, kw_only=True):
    """A span in which no queue's usage is counted, since it isn't known."""

    cause: GapCause
    from_ms: int | None  # absent if it reaches back to the pool's first round
    until_ms: int
    after_round: int  # 0 if unknown, or if there is none
    before_round: int
    last_hash: str  # of the round before `before_round`


class GapView(Gap, frozen=True, kw_only=True):
    sentence: str


class Grouping(StrEnum):
    QUEUE = "queue"
    NAMESPACE = "namespace"
    FLAVOR = "flavor"
    DAY = "day"


class UsageRow(Struct, frozen=True, kw_only=True):
    """What some pods held, and what their preempted runs had held. It has the keys asked for."""

    queue: str | None = None  # a leaf
    namespace: str | None = None  # empty for usage that was counted without one
    flavor: str | None = None  # empty on nodes that have none
    day: DayName | None = None
    hours: Figures  # this and the next: in `Usage.units`
    lost_hours: Figures
    resource_seconds: Figures
    lost_resource_seconds: Figures


class Usage(Answer, frozen=True, kw_only=True):
    """Counted up to the stamp's time, but for the gaps."""

    by: tuple[Grouping, ...]
    first: DayName | None  # this and the next: of the period's days that have usage
    last: DayName | None
    units: dict[str, str]  # by resource: hours or GiB-hours
    rows: tuple[UsageRow, ...]  # in the order of their keys
    total: UsageRow
    days: tuple[DayUsage, ...]  # by day, then queue
    gaps: tuple[GapView, ...] = ()  # that touch the period, the oldest first


class PoolState(Answer, frozen=True, kw_only=True):
    """All of a pool after one round, which only a log can give."""

    hash: str
    report: Report
    control: ControlEvent | None
    policy: Policy
    policy_source: str
    queues: tuple[QueueView, ...]
    node_types: tuple[NodeTypeRow, ...]
    nodes: tuple[NodeView, ...]
    pods: tuple[PodView, ...]
    reasons: dict[str, str]  # why each waiting pod waits, by its id


class Query(Protocol):
    """A name that nothing has raises `NotFound`, and one that several have `Ambiguous`."""

    def overview(self) -> Overview: ...

    def queues(self, name: str = "") -> Queues:
        """The whole tree, or one queue and those below it."""

    def history(
        self, queues: Sequence[str] = (), *, since_ms: int = 0, points: int = 300
    ) -> History:
        """At most so many points for each of these queues; by default, for up to `MAX_SERIES`.

        Redis keeps a day, by the minute. A log has it all, and the first call reads all of it.
        """

    def node_map(self, *, devices: bool = False) -> NodeMap:
        """All nodes, compactly. To count their wholly free `devices`, a log rebuilds its ledger."""

    def nodes(self, name: str = "") -> Nodes:
        """All nodes in full with their domains, or one by name or id with its pods and devices."""

    def rounds(
        self, limit: int = 20, *, before: int | None = None, order: RoundOrder = RoundOrder.LATEST
    ) -> Rounds:
        """Up to `MAX_ROUNDS`, of those with a lower number than `before`. Redis keeps that many."""

    def round(self, number: int, *, offset: int = 0, limit: int = 100) -> RoundDetail:
        """Up to `MAX_DECISIONS` each of its placements, victims and claimants."""

    def preempted(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        """As `search`, of the pods that were ever preempted. The latest to be so comes first."""

    def members(self, name: str, *, offset: int = 0, limit: int = 50) -> Members:
        """Up to `MAX_PODS` of a workload or gang, which is named as for `explain`."""

    def steps(self, pod: str) -> Steps:
        """The history of a pod, which is named as for `explain`."""

    def search(
        self, text: str = "", *, states: States = (), queue: str = "", limit: int = 20
    ) -> Pods:
        """Up to `MAX_PODS` pods whose title, workload or gang holds the text, in any case.

        A live pod's whole name leaves out the pods that have ended, unless `states` asks for them.
        """

    def explain(self, pod: str, *, advice: bool = True) -> Explanation:
        """A pod by `namespace/name`, name, id or uid. Of namesakes, the live or latest one.

        Failing that, a workload or gang by `[[cluster/]namespace/][kind/]name`. Without `advice`,
        a log spares the search for it, which may take seconds.
        """

    def usage(
        self,
        queue: str = "",
        *,
        first: DayName | None = None,
        last: DayName | None = None,
        by: Sequence[Grouping] = (Grouping.QUEUE,),
        namespace: str | None = None,
    ) -> Usage:
        """Of all queues, or of one and those below it, on these days. A log reads all of itself."""

    def close(self) -> None: ...
