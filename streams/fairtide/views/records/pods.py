"""Pods, their histories, and the workloads that they make up."""

from msgspec import Struct

from fairtide.model.quantity import Quantities
from fairtide.model.rows import PodState
from fairtide.views.records.stamps import Answer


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
    # The latest of each, by id, if preempted pods were asked for.
    preemptions: dict[str, Setback] = {}  # noqa: RUF012 (msgspec copies it)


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
