"""A team's message as events of the `jobs` topic, confined to what is the team's own.

Each event is built afresh from the message's fields. So no team sets a cluster, node, version,
epoch or time, and each name by which the ledger joins two things carries the team's.
"""

from collections.abc import Mapping

from msgspec.structs import replace

from fairtide.formats.fields import check_byte_unit
from fairtide.formats.job_topology import check_slices, rules_of_term
from fairtide.formats.times import parse_time_limit
from fairtide.formats.topology import PREFERRED, REQUIRED, SLICES
from fairtide.gateway.grants import Grants
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import (
    CALLED_OFF,
    NO_CLUSTER,
    BudgetEvent,
    GangSpec,
    GroupEvent,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
)
from fairtide.model.policy import NATIVE_RESOURCE
from fairtide.model.quantity import GPU, is_bytes, is_flavored, parse_quantity
from fairtide.model.shape import PodTerm, Requirement, Selector, Shape, Spread
from fairtide.model.teams import RESERVED, TEAM_LABEL, scoped, unscoped
from fairtide.sdk.submissions import SHAPE_FIELDS, Answer, Budget, Cancel, End, Group, Job

Forwarded = Job | End | Cancel | Answer | Group | Budget
JobsEvent = PodEvent | OutcomeEvent | GroupEvent | BudgetEvent

# By its labels a pod can have its use left out of a node's reclaimable capacity.
_RECLAIM_LABELS = "koordinator.sh/"


def translate(message: Forwarded, grants: Grants, time_ms: int) -> JobsEvent:
    """For a gang in one message, the pattern of its members. Raises `InputError` with the cause."""
    if isinstance(message, Job):
        return _job(message, grants, time_ms)
    if isinstance(message, End | Cancel):
        return _end(message, grants.team, time_ms)
    if isinstance(message, Answer):
        return _outcome(message, grants, time_ms)
    if isinstance(message, Group):
        return _group(message, grants, time_ms)
    return _budget(message, grants, time_ms)


def gang_member(pattern: JobsEvent, index: int) -> PodEvent:
    assert isinstance(pattern, PodEvent)
    name = pattern.name and f"{pattern.name}-{index}"
    return replace(pattern, uid=f"{pattern.uid}-{index}", name=name)


def own_name(team: str, written: str) -> str:
    """A team may write a name of its own as the feed has it, or without the first two parts."""
    owner, name = unscoped(written)
    if owner and (owner != team or not name):
        raise InputError(f"{quoted(written)} is not team {team}'s")
    return name


def _scoped(team: str, written: str) -> str:
    return scoped(team, own_name(team, written))


def _source(team: str) -> str:
    return f"team {team}"


def _job(job: Job, grants: Grants, time_ms: int) -> PodEvent:
    team, uid = grants.team, own_name(grants.team, job.uid)
    queue, namespace = grants.place(job.queue, job.queue_alias, job.namespace)
    for key in job.labels:
        if key.startswith((RESERVED, _RECLAIM_LABELS)):
            raise InputError(f"labels: a team can't set {quoted(key)}")
    shape = _shape(job, grants)
    kind, slash, workload = job.workload.partition("/")
    if job.workload and not (kind and slash and workload):
        raise InputError(f"workload: {quoted(job.workload)} is not KIND/NAME, such as Job/train")
    return PodEvent(
        source=_source(team),
        time_ms=time_ms,
        uid=scoped(team, uid),
        namespace=namespace,
        name=job.name or uid,
        queue=queue,
        shape=shape,
        labels={**job.labels, TEAM_LABEL: team},
        owner=job.owner and _scoped(team, job.owner),
        gang=_gang(job, shape, team),
        gang_run=job.gang_run,
        array_size=job.array_size,
        workload=job.workload and f"{kind}/{_scoped(team, workload)}",
    )


def _gang(job: Job, shape: Shape, team: str) -> GangSpec | None:
    if job.gang_minimum > job.gang_size:
        raise InputError("gang_minimum: it needs a gang_size that is at least as large")
    if not job.gang_size:
        return job.gang and replace(job.gang, name=_scoped(team, job.gang.name))
    if job.gang:
        raise InputError("give gang_size for a whole gang, or gang for one member, but not both")
    check_slices(shape.topology, job.gang_size, job.gang_minimum)
    return GangSpec(_scoped(team, job.uid), job.gang_size, job.gang_minimum)


def _shape(job: Job, grants: Grants) -> Shape:
    grants.check_tolerations(job.tolerations)
    if job.host_ports:
        grants.require("host_ports", "host_ports: taking a node's port")
    fields = {name: value for name in SHAPE_FIELDS if (value := getattr(job, name))}
    fields["priority"] = grants.priority(job.priority, job.priority_class)
    terms = {
        REQUIRED: job.topology_required,
        PREFERRED: job.topology_preferred,
        SLICES: job.topology_slices,
    }
    if rules := [rule for key, term in terms.items() if term for rule in rules_of_term(key, term)]:
        fields["topology"] = tuple(dict.fromkeys([*job.topology, *rules]))
    # Anti-affinity binds both ways, so a selector that reached others' jobs could shut them out.
    for name in ("pod_affinity", "pod_anti_affinity", "spread", "preferred_spread"):
        if name in fields:
            fields[name] = tuple(_confined(term, grants.team) for term in fields[name])
    if job.preferred_pods:
        fields["preferred_pods"] = tuple(
            replace(each, term=_confined(each.term, grants.team)) for each in job.preferred_pods
        )
    try:
        fields["time_limit_seconds"] = parse_time_limit(job.time_limit) if job.time_limit else 0
    except InputError as error:
        raise InputError(f"time_limit: {error}") from None
    return Shape(requests=_quantities(job.requests), **fields)


def _quantities(requests: Mapping[str, str | int | float]) -> dict[str, str]:
    quantities = {name: str(quantity).strip() for name, quantity in requests.items()}
    for name, quantity in quantities.items():
        if is_flavored(name) or not NATIVE_RESOURCE.fullmatch(name):
            raise InputError(
                f"requests: {quoted(name)} is no Kubernetes resource, such as cpu, memory or {GPU}"
            )
        try:
            parse_quantity(quantity)
            if is_bytes(name):
                check_byte_unit(quantity)
        except InputError as error:
            raise InputError(f"requests.{name}: {error}") from None
    return quantities


def _confined(term: PodTerm | Spread, team: str) -> PodTerm | Spread:
    return replace(term, selector=_only_own(term.selector, team))


def _only_own(selector: Selector | None, team: str) -> Selector | None:
    return None if selector is None else (Requirement(TEAM_LABEL, "In", (team,)), *selector)


def _end(end: End | Cancel, team: str, time_ms: int) -> PodEvent:
    phase = Phase.FAILED if isinstance(end, Cancel) or end.failed else Phase.SUCCEEDED
    uid, size = _scoped(team, end.uid), end.array_size
    return PodEvent(source=_source(team), time_ms=time_ms, uid=uid, phase=phase, array_size=size)


def _outcome(answer: Answer, grants: Grants, time_ms: int) -> OutcomeEvent:
    if (outcome := Outcome(answer.outcome)) is Outcome.KEPT:
        grants.require("may_resist_preemption", "outcome: keeping a job that is to stop")
        if answer.detail.startswith(CALLED_OFF):  # it would be the same claimant's victim for ever
            raise InputError(f"detail: a team's can't begin with {quoted(CALLED_OFF)}")
    return OutcomeEvent(
        source=_source(grants.team),
        time_ms=time_ms,
        uid=_scoped(grants.team, answer.uid),
        decision=answer.decision,
        outcome=outcome,
        detail=answer.detail,
    )


def _group(group: Group, grants: Grants, time_ms: int) -> GroupEvent:
    return GroupEvent(
        source=_source(grants.team),
        time_ms=time_ms,
        cluster=NO_CLUSTER,
        namespace=_namespace_of(group, grants),
        name=_scoped(grants.team, group.name),
        deleted=group.deleted,
        minimum=group.minimum,
        roles=group.roles,
        succeeded=group.succeeded,
    )


def _budget(budget: Budget, grants: Grants, time_ms: int) -> BudgetEvent:
    selector, team = None, grants.team
    if not budget.deleted:
        grants.require("may_resist_preemption", "a disruption budget")
        if budget.labels is None and budget.selector is None:
            raise InputError("give labels or a selector; {} as labels selects all the team's jobs")
        labels = sorted((budget.labels or {}).items())
        selector = (*(Requirement(k, "In", (v,)) for k, v in labels), *(budget.selector or ()))
    return BudgetEvent(
        source=_source(team),
        time_ms=time_ms,
        cluster=NO_CLUSTER,
        namespace=_namespace_of(budget, grants),
        name=_scoped(team, budget.name),
        deleted=budget.deleted,
        selector=_only_own(selector, team),
        disruptions_allowed=budget.disruptions_allowed,
        exempt=tuple(_scoped(team, uid) for uid in budget.exempt),
    )


def _namespace_of(message: Group | Budget, grants: Grants) -> str:
    """A team may delete what it has in a namespace that is no longer granted."""
    if message.deleted and message.namespace and not set(message.namespace) & set("/:"):
        return message.namespace
    return grants.namespace(message.namespace)
