"""Keeping the books: what each event, change and snapshot record does to them."""

import msgspec

from fairtide.audit.checker.amounts import amounts
from fairtide.audit.checker.books import LEAVING, Books, Gang, Pod
from fairtide.model.changes import Decision, Figure, Kind
from fairtide.model.events import (
    ControlEvent,
    Event,
    GroupEvent,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
    SyncEvent,
)
from fairtide.model.policy import Policy
from fairtide.model.rows import PodState
from fairtide.model.state import ClockState, GangRecord, PodRecord, StateRecord, Tombstone

_Object = NodeEvent | NamespaceEvent | GroupEvent | PodEvent


def _identity(event: _Object) -> tuple[ObjectKind, str]:
    if isinstance(event, PodEvent):
        return ObjectKind.POD, f"{event.cluster}/{event.uid}"
    if isinstance(event, GroupEvent):
        return ObjectKind.GROUP, f"{event.cluster}/{event.namespace}/{event.name}"
    kind = ObjectKind.NODE if isinstance(event, NodeEvent) else ObjectKind.NAMESPACE
    return kind, f"{event.cluster}/{event.name}"


class Keeper:
    def __init__(self) -> None:
        self.books = Books()
        self._policy_version = 0
        self._control_version = 0
        self._gang_of_success: dict[str, str] = {}

    def begin_round(self, now_ms: int) -> None:
        books = self.books
        books.now_ms = now_ms
        books.touched.clear()
        books.versions.forget_ended(now_ms - round(books.policy.events.tombstone_minutes * 60_000))

    def fold(self, event: Event) -> None:
        """Usage and zones are left out: they reach placements only through published figures."""
        if isinstance(event, _Object):
            self._fold_object(event)
        elif isinstance(event, OutcomeEvent):
            self._fold_outcome(event)
        elif isinstance(event, SyncEvent):
            for object_id in self.books.versions.note_sync(event):
                self._remove(event.kind, object_id)
        elif isinstance(event, PolicyEvent):
            if event.version == 0 or event.version > self._policy_version:
                self._policy_version = event.version
                self.books.set_policy(msgspec.json.decode(event.document, type=Policy))
        elif isinstance(event, ControlEvent) and (
            event.version == 0 or event.version > self._control_version
        ):
            self._control_version = event.version
            self.books.mode = event.mode

    def _fold_object(self, event: _Object) -> None:
        books = self.books
        kind, object_id = _identity(event)
        if not books.versions.is_news(kind, object_id, event):
            return
        if event.deleted or (isinstance(event, PodEvent) and event.ended):
            books.versions.note_ended(
                Tombstone(
                    kind=kind,
                    id=object_id,
                    epoch=event.epoch,
                    version=event.version,
                    since_ms=books.now_ms,
                )
            )
            if isinstance(event, PodEvent):
                self._end_pod(object_id, event.phase is Phase.SUCCEEDED, deleted=event.deleted)
            else:
                self._remove(kind, object_id)
            return
        books.versions.note_live(kind, object_id, event)
        if isinstance(event, PodEvent):
            self._fold_pod(object_id, event)
        elif isinstance(event, NodeEvent):
            books.set_node(object_id, event)
        elif isinstance(event, GroupEvent):
            books.groups[object_id] = event.minimum
        else:
            books.namespaces[object_id] = event.labels

    def _remove(self, kind: ObjectKind, object_id: str) -> None:
        if kind is ObjectKind.POD:
            self._end_pod(object_id, False, deleted=True)
        elif kind is ObjectKind.NODE:
            self.books.set_node(object_id, None)
        elif kind is ObjectKind.GROUP:
            self.books.groups.pop(object_id, None)
        elif kind is ObjectKind.NAMESPACE:
            self.books.namespaces.pop(object_id, None)

    def _fold_pod(self, pod_id: str, event: PodEvent) -> None:
        if pod := self.books.pods.get(pod_id):
            self.books.take_out(pod)
            pod.describe(event)
        else:
            pod = Pod(event)
        if event.node:
            pod.node = f"{event.cluster or event.node_cluster}/{event.node}"
            if pod.state is not PodState.PREEMPTED:
                pod.state = PodState.RUNNING
        if event.terminating_ms and pod.state is PodState.RUNNING:
            pod.state = PodState.TERMINATING
        self.books.put_in(pod)

    def _end_pod(self, pod_id: str, succeeded: bool, *, deleted: bool) -> None:
        gang_id = self._gang_of_success.get(pod_id, "")
        if pod := self.books.pods.get(pod_id):
            self.books.take_out(pod)
            gang_id = pod.gang
        if gang := self.books.gangs.get(gang_id):
            if pod and succeeded:
                self._add_success(gang_id, pod_id)
            if deleted or pod_id.startswith("/"):
                gang.undeleted.discard(pod_id)
            if not (gang.members or gang.undeleted):
                for member in self.books.gangs.pop(gang_id).succeeded:
                    self._gang_of_success.pop(member, None)

    def _add_success(self, gang_id: str, pod_id: str) -> Gang:
        gang = self.books.gangs.setdefault(gang_id, Gang())
        gang.succeeded.add(pod_id)
        gang.undeleted.add(pod_id)
        self._gang_of_success[pod_id] = gang_id
        return gang

    def _fold_outcome(self, event: OutcomeEvent) -> None:
        pod = self.books.pods.get(f"{event.cluster}/{event.uid}")
        if pod is None:
            return
        if event.outcome is Outcome.BOUND:
            if event.decision == pod.placement and pod.state is not PodState.PREEMPTED:
                self.books.move(pod, PodState.RUNNING, pod.node)
        elif event.decision == pod.ending and pod.state in LEAVING:
            if event.outcome is Outcome.STOPPED:
                self._requeue(pod)
            elif event.outcome is Outcome.KEPT and pod.state is PodState.PREEMPTED:
                self.books.move(pod, PodState.RUNNING, pod.node)

    def _requeue(self, pod: Pod) -> None:
        self.books.move(pod, PodState.WAITING, "")
        pod.placement = pod.ending = ""

    def apply_decision(self, pod: Pod, decision: Decision) -> None:
        if decision.kind is Kind.PLACED:
            self.books.take_out(pod)
            pod.placement, pod.plan = decision.id, decision.plan or decision.id
            pod.after = frozenset(victim.id for victim in decision.after)
            pod.node = f"{decision.cluster}/{decision.node}"
            pod.state = _started(pod) if decision.ready else PodState.CLAIMING
            self.books.put_in(pod)
        elif decision.pending:
            preempted = decision.kind is Kind.PREEMPTED
            self.books.move(pod, PodState.PREEMPTED if preempted else PodState.WITHDRAWN, pod.node)
            pod.ending = decision.id
        else:
            self._requeue(pod)

    def apply_ready(self, pod: Pod) -> None:
        self.books.move(pod, _started(pod), pod.node)

    def apply_figure(self, figure: Figure) -> None:
        self.books.figures[f"{figure.cluster}/{figure.node}"] = amounts(figure.reclaimable or {})

    def restore(self, record: StateRecord) -> None:
        if isinstance(record, ClockState):
            self.books.now_ms = record.time_ms
        elif isinstance(record, PodRecord):
            self._restore_pod(record)
        elif isinstance(record, Tombstone):
            self.books.versions.note_ended(record)
        elif isinstance(record, GangRecord):
            for success in record.succeeded:
                gang = self._add_success(record.id, success.pod_id)
                if success.gone:
                    gang.undeleted.remove(success.pod_id)
        elif isinstance(record, Figure):
            self.apply_figure(record)
        elif isinstance(record, _Object | SyncEvent | PolicyEvent | ControlEvent):
            self.fold(record)

    def _restore_pod(self, record: PodRecord) -> None:
        pod = Pod(record.event)
        pod.state, pod.node, pod.after = record.state, record.node, frozenset(record.after)
        pod.placement, pod.ending = record.placement, record.ending
        pod.plan = record.plan or record.placement
        self.books.versions.note_live(ObjectKind.POD, pod.id, record.event)
        self.books.put_in(pod)


def _started(pod: Pod) -> PodState:
    """A job needs no word that it was bound."""
    return PodState.RUNNING if pod.is_job else PodState.PLACED
