"""The steps of one pod's life, each with who or what caused it."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct

from fairtide.core import ReadOnlyPod
from fairtide.formats.times import format_time_limit
from fairtide.formats.words import some_of
from fairtide.model.arrays import without_index
from fairtide.model.changes import Change, Decision, Hold, Kind, Ready
from fairtide.model.events import (
    ControlEvent,
    Event,
    ObjectKind,
    OutcomeEvent,
    PodEvent,
    PolicyEvent,
    SyncEvent,
    bound_node_id,
    gang_id,
    object_id,
    run_id,
)
from fairtide.model.hints import cause_in_words
from fairtide.model.reasons import Cause, Explained, Wait
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import LineRow, PodRow, Row
from fairtide.model.state import version_of
from fairtide.model.stops import Stop, stops_in
from fairtide.processors.handovers import handovers_in

SCHEDULER = "scheduler"
_NAMED = 5
_Reason = TypeVar("_Reason", bound=Explained)
_POLICY_REASONS = frozenset(
    {
        *(Wait.QUEUE_LIMIT, Wait.CLASS_CAP, Wait.SLACK_LIMIT, Wait.STATIC_RESERVATION),
        *(Wait.UNKNOWN_QUEUE, Wait.NOT_ADMITTED, Wait.TIME_LIMIT),
    }
)


class Step(Struct, frozen=True, kw_only=True):
    round: int
    time_ms: int  # of the round
    what: str
    by: str  # the source of the event behind it, or the scheduler
    detail: str = ""  # in words
    reason: str = ""  # a `Wait` or a `Cause`
    node: str = ""  # id
    decision: str = ""
    claimant: str = ""  # namespace/name
    victims: tuple[str, ...] = ()
    went_with: str = ""  # as in a `Stop`


class Life(Struct, frozen=True, kw_only=True):
    id: str
    pod: str  # namespace/name
    steps: list[Step]


class Teller:
    """Takes each round's records, and keeps those about its pod as steps."""

    def __init__(self, id_: str, title: str) -> None:
        self.id = id_
        self._title = title
        self._steps: list[Step] = []
        self._event: PodEvent | None = None  # the latest that counted
        self._settings: dict[type, PolicyEvent | ControlEvent] = {}
        self._line = ""
        self._waiting: tuple[str, str] | None = None
        self._round = self._time_ms = 0

    @property
    def is_live(self) -> bool:
        return self._event is not None and not self._event.ended

    def life(self) -> Life:
        return Life(id=self.id, pod=self._title, steps=self._steps)

    def needles(self) -> list[bytes]:
        """Any record about the pod holds one of these."""
        uid = without_index(self.id.partition("/")[2])
        texts = {uid, self._unit(), Cause.HANDED_OVER.value}
        return [text.encode() for text in texts]

    def begin_round(self, record: RoundRecord) -> None:
        self._round, self._time_ms = record.number, record.time_ms

    def meet(self, pod: ReadOnlyPod) -> None:
        """The pod is in the snapshot that the log starts with."""
        self._event, self._line = pod.event, pod.line.id if pod.line else ""
        node = pod.node.id if pod.node else ""
        detail = f"{pod.shown_state}{f' on {node}' * bool(node)} where the log starts"
        self._add("present", _source(pod.event), f"{detail}; {_asks(pod.event)}", node=node)

    def hear(self, event: Event, rejection: str = "") -> None:
        if isinstance(event, PodEvent | OutcomeEvent):
            if object_id(event.cluster, event.uid) != self.id:
                return
            if rejection:
                self._add("rejected", _source(event), rejection)
            elif isinstance(event, PodEvent):
                self._hear_pod(event)
            else:
                detail = f"answers decision {event.decision}" + _aside(event.detail)
                self._add(event.outcome.value, _source(event), detail, decision=event.decision)
        elif isinstance(event, SyncEvent) and not rejection:
            self._hear_sync(event)
        elif isinstance(event, PolicyEvent | ControlEvent) and not rejection:
            known = self._settings.get(type(event))
            if not (known and 0 < event.version < known.version):
                self._settings[type(event)] = event

    def end_round(
        self, changes: Sequence[Change], rows: Sequence[Row], lines: Mapping[str, LineRow]
    ) -> None:
        for change in changes:
            if isinstance(change, Decision) and change.pod_id == self.id:
                self._see_decision(change, changes)
            elif isinstance(change, Ready) and change.pod_id == self.id:
                detail = "the pods that it waited for are gone"
                self._add("ready", SCHEDULER, detail, decision=change.decision)
            elif isinstance(change, Hold) and change.unit == self._unit() and self.is_live:
                self._see_hold(change)
        for row in rows:
            if isinstance(row, PodRow) and row.id == self.id:
                self._line = row.line
        if not self._line:
            self._waiting = None
        elif (line := lines.get(self._line)) and (line.reason, line.detail) != self._waiting:
            self._waiting = line.reason, line.detail
            self._see_wait(line)

    def _unit(self) -> str:
        event = self._event
        if event is None or event.gang is None:
            return self.id
        group_id = gang_id(event.cluster, event.namespace, event.gang.name)
        return f"gang:{run_id(group_id, event.gang_run)}"

    def _is_placeholder(self) -> bool:
        return bool(self._event and self._event.shape and self._event.shape.placeholder)

    def _hear_pod(self, event: PodEvent) -> None:
        known, by = self._event, _source(event)
        if known and event.version and version_of(event) < version_of(known):
            self._add("ignored", by, f"version {event.version} came after {known.version}")
            return
        self._event = event
        if event.ended:
            if known is None or not known.ended:
                self._add("deleted" if event.deleted else event.phase.value, by)
            return
        if known is None or known.ended:
            known = None
            self._add("submitted", by, _asks(event))
        elif _terms(known) != _terms(event):
            self._add("changed", by, _asks(event))
        if (node := _nominated(event)) and not (known and _nominated(known) == node):
            self._add("nominated", by, f"for {node}, where its room counts as taken", node=node)
        if event.node and not (known and known.node == event.node):
            self._add("seen bound", by, f"on {bound_node_id(event)}", node=bound_node_id(event))
        if event.terminating_ms and not (known and known.terminating_ms):
            self._add("terminating", by, "it is being deleted")

    def _hear_sync(self, sync: SyncEvent) -> None:
        known = self._event
        if known is None or known.ended or sync.kind is not ObjectKind.POD:
            return
        if known.cluster == sync.cluster and version_of(known) < version_of(sync):
            self._event = None
            self._add("deleted", _source(sync), "a full list of its cluster's pods lacked it")

    def _see_decision(self, decision: Decision, changes: Sequence[Change]) -> None:
        node = object_id(decision.cluster, decision.node)
        facts: dict[str, Any] = {"node": node, "decision": decision.id}
        if decision.kind is Kind.PLACED:
            facts["victims"] = victims = tuple(victim.pod for victim in decision.after)
            detail = f"on {node}" + ", as a guest in held room" * decision.guest
            detail += ", in room that a placeholder kept" * (decision.id in handovers_in(changes))
            detail += ", to keep room for a member yet to be created" * self._is_placeholder()
            if not decision.ready:
                leaving = some_of(victims, _NAMED) or "the victims of its gang"
                detail += f", once room is freed by {leaving}"
        else:
            alone = Stop(decision, 0, "")
            stop = next((each for each in stops_in(changes) if each.decision is decision), alone)
            detail = f"on {node}, {_cause(stop)}"
            facts["reason"] = decision.reason
            if decision.claimant:
                facts["claimant"] = decision.claimant.pod
                detail += f"; for {decision.claimant.pod}"
            detail += ", despite its disruption budget" * decision.despite_budget
            if stop.went_with:
                facts["went_with"] = stop.went_with
                detail += f"; it went with {stop.went_with} of its gang, whose node was needed"
        self._waiting = None
        self._add(decision.kind.value, SCHEDULER, detail, **facts)

    def _see_hold(self, hold: Hold) -> None:
        if hold.ended:
            self._add("hold ended", SCHEDULER, hold.ended)
            return
        places = [f"on {some_of(hold.nodes, _NAMED)}"] * bool(hold.nodes)
        places += [f"under the limit of {some_of(hold.limits, _NAMED)}"] * bool(hold.limits)
        detail = f"room is kept for {hold.name} {', and '.join(places)}"
        detail += "; it has waited long enough to pass its entitlement" * hold.overdue
        self._add("hold", SCHEDULER, detail)

    def _see_wait(self, line: LineRow) -> None:
        by, detail = SCHEDULER, _explained(Wait, line.reason) + _aside(line.detail)
        control, policy = self._settings.get(ControlEvent), self._settings.get(PolicyEvent)
        if line.reason == Wait.PAUSED and isinstance(control, ControlEvent):
            by, detail = _source(control), detail + _aside(control.note)
        elif line.reason in _POLICY_REASONS and policy and policy.source:
            by = f"policy from {policy.source}"
        self._add("waiting", by, detail, reason=line.reason)

    def _add(self, what: str, by: str, detail: str = "", **facts: Any) -> None:
        self._steps.append(
            Step(round=self._round, time_ms=self._time_ms, what=what, by=by, detail=detail, **facts)
        )


def _source(event: Event) -> str:
    return event.source or "an unnamed producer"


def _aside(text: str) -> str:
    return f" ({text})" if text else ""


def _cause(stop: Stop) -> str:
    words = partial(cause_in_words, of_a_gang=bool(stop.gang_mates))
    return _explained(Cause, stop.decision.reason, words)


def _explained(
    names: type[_Reason], reason: str, words: Callable[[_Reason], str] = attrgetter("sentence")
) -> str:
    """Another release may have written a reason that this one lacks."""
    return next((f"{reason}: {words(name)}" for name in names if name == reason), reason)


def _terms(event: PodEvent) -> object:
    return event.shape, event.queue, event.queue_alias, event.gang, event.gang_run


def _nominated(event: PodEvent) -> str:
    is_nominee = event.nominated_node and not event.node and event.shape and event.shape.foreign
    return object_id(event.cluster, event.nominated_node) if is_nominee else ""


def _asks(event: PodEvent) -> str:
    shape = event.shape
    assert shape is not None
    parts = ["a placeholder"] * shape.placeholder
    parts += [
        "another scheduler's" if shape.foreign else f"queue {event.queue_alias or event.queue}"
    ]
    parts += [f"priority {shape.priority}"] * bool(shape.priority)
    parts += [f"class {shape.priority_class}"] * bool(shape.priority_class)
    parts += [f"workload {event.workload}"] * bool(event.workload)
    parts += [f"gang {event.gang.name}"] if event.gang else []
    parts += [f"run {event.gang_run}"] * bool(event.gang and event.gang_run)
    parts += [f"role {shape.role}"] * bool(shape.role)
    parts += [" ".join(f"{name}={amount}" for name, amount in shape.requests.items())]
    parts += [f"claims of {each.device_class}" for each in shape.claimed]
    spans = ("time limit", shape.time_limit_seconds), ("deadline", shape.deadline_seconds)
    parts += [f"{name} {format_time_limit(seconds)}" for name, seconds in spans if seconds]
    parts += [blocker.reason for blocker in shape.blockers]
    return ", ".join(filter(None, parts))
