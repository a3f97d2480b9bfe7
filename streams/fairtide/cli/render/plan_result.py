"""One round's outcome, gathered from the engine's changes and rows. It is also `plan`'s JSON."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import TypeVar

import msgspec

from fairtide.core import Arithmetic, Core, Excluded, LedgerView, PodExplanation
from fairtide.formats.times import format_time
from fairtide.model.changes import Decision, Kind
from fairtide.model.devices import device_names
from fairtide.model.errors import InputError
from fairtide.model.events import Event, NamedEvent, PodEvent, PolicyEvent, object_id
from fairtide.model.policy import Policy
from fairtide.model.quantity import Quantities, format_ratio, parse_quantity, units_per_whole
from fairtide.model.rows import (
    AtPriority,
    LineRow,
    NodeRow,
    NodeTypeRow,
    PodRow,
    PodState,
    QueueRow,
    QueueUsage,
    Report,
    Row,
    ShareRow,
    Waiters,
)
from fairtide.model.shape import Taint

_RowT = TypeVar("_RowT", bound=LineRow | NodeRow | NodeTypeRow | PodRow | QueueRow | ShareRow)
_EntryT = TypeVar("_EntryT", bound=msgspec.Struct)


class Placed(msgspec.Struct, kw_only=True):
    """A pod that would be bound, once the pods in `after` are gone."""

    pod: str
    node: str
    queue: str
    priority: int
    requests: Quantities
    gang: str
    score: int
    ready: bool
    after: list[str]
    guest: bool  # it runs in held room
    devices: list[str]  # with the existing volumes that its claims would get


class Preempted(msgspec.Struct, kw_only=True):
    """A pod that would be evicted. A revoked one has no claimant."""

    pod: str
    node: str
    queue: str
    priority: int
    requests: Quantities
    gang: str
    reason: str
    claimant: str | None


class Waiting(msgspec.Struct, kw_only=True):
    """A pod that would still wait. Its excluded and fitting nodes add up to all nodes."""

    pod: str
    queue: str
    reason: str
    detail: str
    requests: Quantities
    excluded: tuple[Excluded, ...]
    fitting_nodes: int
    best_domain: str  # in words, how near one comes to holding its gang
    matching_node_types: tuple[str, ...]
    place: int | None  # in its queue's line, if more room would start it
    start_by: str | None  # if time limits give a time


class Queue(msgspec.Struct, kw_only=True):
    """A queue's entitlement when the round started, and all else when it ended."""

    name: str
    parent: str
    leaf: bool
    weight: float
    reservation: Quantities
    limit: Quantities
    entitlement: Quantities
    slack_entitlement: Quantities
    non_slack_entitlement: Quantities
    fair_share: float
    adjusted_fair_share: float
    actual_share: float
    allocated: Quantities
    allocated_by_priority: tuple[AtPriority, ...]
    usage: Quantities
    demand: Quantities
    pods: dict[str, int]
    placed: tuple[AtPriority, ...]
    preempted: tuple[AtPriority, ...]
    considered: int
    waiting: tuple[Waiters, ...]


class Node(msgspec.Struct, kw_only=True):
    """A node when the round ended."""

    name: str
    node_type: str
    schedulable: bool
    allocatable: Quantities
    available: Quantities
    allocated: tuple[AtPriority, ...]
    held_by_others: Quantities
    usage: tuple[QueueUsage, ...]
    pods: dict[str, int]
    taints: tuple[Taint, ...]
    labels: dict[str, str]
    held_for: str
    reclaimable: Quantities | None
    zones: dict[str, Quantities]
    reclaim: Arithmetic | None  # with reclaim on


class NodeType(msgspec.Struct, kw_only=True):
    """Nodes alike in taints and tracked labels."""

    id: str
    taints: tuple[Taint, ...]
    labels: dict[str, str]
    capacity: Quantities
    open_capacity: Quantities
    cordoned_usage: Quantities
    nodes: int
    schedulable_nodes: int


class Held(msgspec.Struct, kw_only=True):
    """Room that would be kept for a pod or gang that has waited long."""

    name: str
    queue: str
    priority: int
    nodes: list[str]
    amounts: tuple[Quantities, ...]  # on each node
    limits: tuple[str, ...]  # the queues whose limits count `request` as used
    request: Quantities


class Plan(msgspec.Struct, kw_only=True):
    """What one round would do."""

    time: str
    placed: list[Placed]
    placeholders: list[Placed]  # room that is kept for members that are yet to be created
    preempted: list[Preempted]
    waiting: list[Waiting]
    holds: list[Held]
    queues: list[Queue]
    nodes: list[Node]
    node_types: list[NodeType]
    report: Report


def make_plan(events: Iterable[NamedEvent | PodEvent], policy: Policy, now_ms: int) -> Plan:
    """Decide one round on a ledger that holds only these events."""
    core, policy_event = Core(), PolicyEvent(time_ms=now_ms, document=policy.document())
    result = core.run_round(now_ms, chain([policy_event], events), _refuse, refresh=True)
    ledger, rows = core.ledger, result.rows
    decisions = [change for change in result.changes if isinstance(change, Decision)]
    placed = [each for each in decisions if each.kind is Kind.PLACED]
    shares = {row.name: row for row in _rows(rows, ShareRow)}
    queues = sorted(_rows(rows, QueueRow), key=lambda row: row.name.split("."))
    nodes = sorted(_rows(rows, NodeRow), key=lambda row: row.name)
    return Plan(
        time=format_time(now_ms),
        placed=[_placed(each) for each in placed if not _is_placeholder(ledger, each.pod_id)],
        placeholders=[_placed(each) for each in placed if _is_placeholder(ledger, each.pod_id)],
        preempted=[
            _entry(Preempted, each, claimant=each.claimant.pod if each.claimant else None)
            for each in decisions
            if each.kind is Kind.PREEMPTED
        ],
        waiting=list(_waiting(ledger, rows)),
        holds=[
            _entry(Held, hold, nodes=[node.partition("/")[2] for node in hold.nodes])
            for hold in ledger.holds.values()
        ],
        queues=[_queue(row, shares.get(row.name)) for row in queues],
        nodes=[_node(ledger, row) for row in nodes],
        node_types=[_entry(NodeType, row) for row in _rows(rows, NodeTypeRow)],
        report=result.report,
    )


def _is_placeholder(ledger: LedgerView, pod_id: str) -> bool:
    return ledger.pods[pod_id].profile.shape.placeholder


def _placed(decision: Decision) -> Placed:
    after = [victim.pod for victim in decision.after]
    return _entry(Placed, decision, after=after, devices=device_names(decision.devices))


def _refuse(event: Event, error: InputError) -> None:
    if isinstance(event, NamedEvent | PodEvent):
        raise InputError(f"{event.name}: {error}") from None
    raise error


def _rows(rows: Sequence[Row], kind: type[_RowT]) -> Iterator[_RowT]:
    return (row for row in rows if isinstance(row, kind) and not row.deleted)


def _entry(kind: type[_EntryT], source: object, **given: object) -> _EntryT:
    """A struct whose fields, unless given, are the source's of the same name."""
    copied = {name: getattr(source, name) for name in kind.__struct_fields__ if name not in given}
    return kind(**copied, **given)


def _waiting(ledger: LedgerView, rows: Sequence[Row]) -> Iterator[Waiting]:
    lines = {row.id: row for row in _rows(rows, LineRow)}
    explained: dict[str, PodExplanation] = {}
    survey = ledger.survey()
    pods = (row for row in _rows(rows, PodRow) if row.state is PodState.WAITING)
    for pod in sorted(pods, key=lambda row: row.pod):
        if _is_placeholder(ledger, pod.id):
            continue
        profile = ledger.pods[pod.id].profile
        if pod.line not in explained:
            explained[pod.line] = ledger.explain(pod.id)
        place, start_ms = survey.places.get(pod.id), survey.starts_ms.get(pod.id)
        yield _entry(
            Waiting,
            explained[pod.line],
            pod=pod.pod,
            queue=pod.queue,
            reason=lines[pod.line].reason,
            detail=lines[pod.line].detail,
            requests=profile.quantities,
            place=place.number if place else None,
            start_by=None if start_ms is None else format_time(start_ms),
        )


def _queue(row: QueueRow, share: ShareRow | None) -> Queue:
    share = share or ShareRow(round=row.round, name=row.name)
    non_slack = {}
    for name, quantity in share.entitlement.items():
        rest = parse_quantity(quantity) - parse_quantity(share.slack_entitlement.get(name, "0"))
        non_slack[name] = format_ratio(name, *(rest * units_per_whole(name)).as_integer_ratio())
    return _entry(
        Queue,
        row,
        entitlement=share.entitlement,
        slack_entitlement=share.slack_entitlement,
        non_slack_entitlement=non_slack,
        fair_share=share.fair_share,
        adjusted_fair_share=share.adjusted_fair_share,
        actual_share=share.actual_share,
    )


def _node(ledger: LedgerView, row: NodeRow) -> Node:
    reclaims = ledger.policy.reclaim.enabled
    return _entry(
        Node,
        row,
        zones={zone.name: zone.resources for zone in row.zones},
        reclaim=ledger.explain_reclaim(object_id(row.cluster, row.name)) if reclaims else None,
    )
