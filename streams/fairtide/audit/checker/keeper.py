"""Keeping the books: what each event, change and snapshot record does to them."""

from collections.abc import Iterable
from itertools import takewhile

from msgspec.structs import replace

from fairtide.audit.checker.amounts import amounts
from fairtide.audit.checker.books import Books, Gang, Pod, gang_of, group_of
from fairtide.audit.checker.heirs import Heirs
from fairtide.audit.checker.runs import SECOND_MS, Past, Run, turned_back, whole
from fairtide.audit.checker.time_limits import limit_seconds
from fairtide.model.changes import Decision, Figure, Hold, Kind
from fairtide.model.events import (
    CALLED_OFF,
    BudgetEvent,
    ControlEvent,
    Event,
    GroupEvent,
    Mode,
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
from fairtide.model.policy import parse_policy_document
from fairtide.model.reasons import PLACEMENT_FAILURES, Cause
from fairtide.model.restores import RESTORE_SOURCE, UNTIL_LISTED_SOURCE
from fairtide.model.rows import PodState
from fairtide.model.state import (
    Arrival,
    ClockState,
    GangRecord,
    Legacy,
    Memory,
    PodRecord,
    StateRecord,
    Success,
    Tombstone,
)

_Object = NodeEvent | NamespaceEvent | GroupEvent | BudgetEvent | PodEvent
_NO_LOSS = PLACEMENT_FAILURES | {Cause.HANDED_OVER}


def _identity(event: _Object) -> tuple[ObjectKind, str]:
    if isinstance(event, PodEvent):
        return ObjectKind.POD, f"{event.cluster}/{event.uid}"
    if isinstance(event, GroupEvent | BudgetEvent):
        kind = ObjectKind.GROUP if isinstance(event, GroupEvent) else ObjectKind.BUDGET
        return kind, f"{event.cluster}/{event.namespace}/{event.name}"
    kind = ObjectKind.NODE if isinstance(event, NodeEvent) else ObjectKind.NAMESPACE
    return kind, f"{event.cluster}/{event.name}"


def _past(memory: Memory | None) -> Past:
    if memory is None:
        return Past()
    return Past(memory.longest_lost_seconds, memory.was_guest, memory.timed_out)


class Keeper:
    def __init__(self) -> None:
        self.books = Books()
        self.revived_jobs: list[str] = []  # by the last round's events
        self._policy_version = self._control_version = 0
        self._resumes_when_listed = False  # the pause is a restore's
        self._tombstone_ms = self._tombstone_life_ms()
        self._gang_of_success: dict[str, str] = {}
        self._thinned_gangs: set[str] = set()
        # When each owner last lost a pod to preemption, by `cluster/namespace/owner`, oldest first.
        self._preempted_ms: dict[str, int] = {}
        self._interrupted_gangs: set[str] = set()
        self._heirs = Heirs()

    def fold_round(self, now_ms: int, events: Iterable[Event]) -> None:
        if now_ms < self.books.now_ms:
            self._turn_back(self.books.now_ms, now_ms)
        self.books.now_ms, self.revived_jobs = now_ms, []
        self.books.versions.forget_ended(now_ms - self._tombstone_ms)
        self._forget_preemptions(now_ms - self._tombstone_ms)
        self._heirs.forget(now_ms - self._tombstone_ms)
        for event in events:
            self._fold(event)
        self._heirs.hand_down(self.books.waiting)
        while self._thinned_gangs:
            self._drop_if_over(self._thinned_gangs.pop())

    def _turn_back(self, from_ms: int, to_ms: int) -> None:
        self.books.versions.turn_back(to_ms)
        self._preempted_ms = {key: min(ms, to_ms) for key, ms in self._preempted_ms.items()}
        self._heirs.turn_back(from_ms, to_ms)
        for pod in self.books.pods.values():
            pod.age_ms = turned_back(pod.age_ms, from_ms, to_ms)
            pod.run.turn_back(from_ms, to_ms)
            self.books.touched.add(pod.id)

    def _drop_if_over(self, gang_id: str, newcomer: PodEvent | None = None) -> None:
        """A name that is used again after all its pods are gone is a new gang's.

        Not so for an owner that was lately preempted: it won't run again what has succeeded.
        """
        gang = self.books.gangs.get(gang_id)
        if not gang or gang.members or not all(each.gone for each in gang.succeeded.values()):
            return
        owners = {each.owner for each in gang.succeeded.values()}
        if newcomer:
            owners &= {newcomer.owner}
        if any("/".join([*gang_id.split("/")[:2], each]) in self._preempted_ms for each in owners):
            self._interrupted_gangs.add(gang_id)
            return
        for member in self.books.gangs.pop(gang_id).succeeded:
            del self._gang_of_success[member]

    def _note_preemption(self, owner: str, time_ms: int) -> None:
        self._preempted_ms.pop(owner, None)
        self._preempted_ms[owner] = time_ms

    def _forget_preemptions(self, before_ms: int) -> None:
        for owner, _ in list(takewhile(lambda at: at[1] <= before_ms, self._preempted_ms.items())):
            del self._preempted_ms[owner]
            self._thinned_gangs |= self._interrupted_gangs
            self._interrupted_gangs.clear()

    def _tombstone_life_ms(self) -> int:
        return whole(self.books.policy.events.tombstone_minutes, 60_000)

    def _fold(self, event: Event) -> None:
        """Usage and zones are left out: they reach placements only through published figures."""
        if isinstance(event, _Object):
            self._fold_object(event)
        elif isinstance(event, OutcomeEvent):
            self._fold_outcome(event)
        elif isinstance(event, SyncEvent):
            self._fold_sync(event)
        elif isinstance(event, PolicyEvent):
            if not 0 < event.version < self._policy_version:
                self._policy_version = event.version
                if not (policy := parse_policy_document(event.document)).is_same(self.books.policy):
                    self._heirs.hand_down(self.books.waiting)
                    self.books.set_policy(policy)
                self._tombstone_ms = self._tombstone_life_ms()
        elif isinstance(event, ControlEvent) and not 0 < event.version < self._control_version:
            self._control_version, self.books.mode = event.version, event.mode
            self._resumes_when_listed = event.source == UNTIL_LISTED_SOURCE

    def _fold_object(self, event: _Object, *, restored: bool = False) -> None:
        books = self.books
        kind, object_id = _identity(event)
        ends = event.ended if isinstance(event, PodEvent) else event.deleted
        if isinstance(event, PodEvent) and not ends and (pod := books.pods.get(object_id)):
            pod.age_ms = min(pod.age_ms, event.created_ms or event.time_ms)
        if not (restored or books.versions.counts(kind, object_id, event, ends=ends)):
            return
        if ends:
            version = {"epoch": event.epoch, "version": event.version}
            tombstone = Tombstone(kind=kind, id=object_id, since_ms=books.now_ms, **version)
            is_first_word = books.versions.note_ended(tombstone)
            if isinstance(event, PodEvent):
                self._count_success(object_id, event, is_first_word)
            self._remove(kind, object_id)
            return
        if (
            isinstance(event, PodEvent)
            and not event.cluster
            and books.versions.is_retry(kind, object_id, event)
        ):
            self.revived_jobs.append(f"{event.namespace}/{event.name}")
        books.versions.note_live(kind, object_id, event)
        if isinstance(event, PodEvent):
            self._fold_pod(object_id, event)
        elif isinstance(event, NodeEvent):
            books.set_node(object_id, event)
        elif isinstance(event, GroupEvent):
            books.groups[object_id] = event
        elif isinstance(event, BudgetEvent):
            books.set_budget(object_id, event)
        else:
            books.namespaces[object_id] = event.labels

    def _fold_sync(self, sync: SyncEvent) -> None:
        lacking = self.books.versions.note_sync(sync)
        if lacking is not None and self._resumes_when_listed and self._are_all_listed():
            self.books.mode, self._resumes_when_listed = Mode.RUNNING, False
        for object_id in lacking or ():
            self._remove(sync.kind, object_id)
        if lacking is not None and sync.kind is ObjectKind.POD:
            for pod_id, gang_id in list(self._gang_of_success.items()):
                success = self.books.gangs[gang_id].succeeded[pod_id]
                older = (success.epoch, success.version) < (sync.epoch, sync.version)
                if older and pod_id.startswith(f"{sync.cluster}/"):
                    self._set_success(gang_id, replace(success, gone=True))

    def _are_all_listed(self) -> bool:
        return all(
            sync.source != RESTORE_SOURCE
            for (kind, _), sync in self.books.versions.syncs.items()
            if kind in (ObjectKind.NODE, ObjectKind.POD)
        )

    def _remove(self, kind: ObjectKind, object_id: str) -> None:
        if kind is ObjectKind.POD and (pod := self.books.pods.get(object_id)):
            self.books.vacate(pod)
            self.books.take_out(pod)
            self._thinned_gangs.add(pod.gang)
        elif kind is ObjectKind.NODE:
            self.books.set_node(object_id, None)
        elif kind is ObjectKind.GROUP:
            self.books.groups.pop(object_id, None)
        elif kind is ObjectKind.BUDGET:
            self.books.set_budget(object_id, None)
        elif kind is ObjectKind.NAMESPACE:
            self.books.namespaces.pop(object_id, None)

    def _fold_pod(self, pod_id: str, event: PodEvent) -> None:
        books, was_bound_to, was_in = self.books, "", ""
        if pod := books.pods.get(pod_id):
            was_bound_to, was_in = pod.bound_to, pod.gang
            self._thinned_gangs.add(pod.gang)
            books.take_out(pod)
            pod.describe(event, books.policy)
        else:
            self._forget_success(pod_id)
            pod = Pod(event, books.policy)
            self._heirs.note_new(pod)
            if not self._predates_a_success(pod):
                self._drop_if_over(pod.gang, event)
        books.put_in(pod)
        if pod.gang not in ("", was_in) and event.owner:
            self._bring_successes(pod)
        if not pod.bound_to:
            unbound = was_bound_to and not (pod.is_job and pod.placement)
            called_off = pod.state is PodState.CLAIMING and event.terminating_ms
            if pod.node and (unbound or called_off or pod.shape.foreign):
                books.vacate(pod)
        # A job's events may go on naming a node that it has since been preempted from.
        elif not (pod.is_job and pod.bound_to == was_bound_to):
            if pod.node != pod.bound_to:
                books.vacate(pod)
                pod.run.limit_seconds = limit_seconds(books, pod)
            if pod.state is not PodState.PREEMPTED:
                self._run(pod, pod.bound_to)
            if event.devices:
                books.move(pod, pod.state, pod.node, event.devices)
        if pod.bound_to and pod.node and event.started_ms and not (pod.is_job and pod.placement):
            pod.run.started_ms = event.started_ms

    def _bring_successes(self, pod: Pod) -> None:
        """From the gang that its owner's pods were in, alone or with others."""
        group, owner = group_of(pod.event), pod.event.owner
        former = self.books.gangs.get(group if pod.event.gang_run else f"{group}#{owner}")
        for success in list(former.succeeded.values()) if former else ():
            if success.owner == owner:
                self._set_success(pod.gang, success)

    def _predates_a_success(self, pod: Pod) -> bool:
        """Then it was a member before the gang was over, however late its event comes."""
        gang, version = self.books.gangs.get(pod.gang), (pod.event.epoch, pod.event.version)
        ends = ((end.epoch, end.version) for end in gang.succeeded.values()) if gang else ()
        return pod.event.version > 0 and any(version < end for end in ends)

    def _count_success(self, pod_id: str, event: PodEvent, is_first_word: bool) -> None:
        """A pod that exits cleanly because it is being deleted hasn't succeeded."""
        pod, gang_id = self.books.pods.get(pod_id), ""
        foreign = event.shape and event.shape.foreign
        deleted_first = event.terminating_ms or (pod and pod.event.terminating_ms)
        counts = is_first_word and not (foreign or deleted_first)
        if event.phase is Phase.SUCCEEDED and counts:
            gang_id = pod.gang if pod else self._gang_of_success.get(pod_id) or gang_of(event)
            if self._heirs.is_of_a_timeout(pod_id):
                self._heirs.cancel(pod_id)
        if event.phase is Phase.FAILED and event.deleted:
            self._forget_success(pod_id)
        owner = (pod.event if pod else event).owner
        if not gang_id and (gang_id := self._gang_of_success.get(pod_id, "")):
            owner = self.books.gangs[gang_id].succeeded[pod_id].owner
        if gang_id:
            gone = event.deleted or not event.cluster
            self._set_success(gang_id, Success(pod_id, event.epoch, event.version, gone, owner))

    def _set_success(self, gang_id: str, success: Success) -> None:
        self._forget_success(success.pod_id)
        self.books.gangs.setdefault(gang_id, Gang()).succeeded[success.pod_id] = success
        self._gang_of_success[success.pod_id] = gang_id
        self._thinned_gangs.add(gang_id)

    def _forget_success(self, pod_id: str) -> None:
        if gang_id := self._gang_of_success.pop(pod_id, ""):
            del self.books.gangs[gang_id].succeeded[pod_id]
            self._thinned_gangs.add(gang_id)

    def _fold_outcome(self, event: OutcomeEvent) -> None:
        pod_id = f"{event.cluster}/{event.uid}"
        pod, stopped = self.books.pods.get(pod_id), event.outcome is Outcome.STOPPED
        answers = pod is None or event.decision == pod.ending
        if stopped and answers and self._heirs.is_of_a_timeout(pod_id):
            self._heirs.cancel(pod_id)  # its workload is suspended, and will start afresh
        if pod is None or pod.shape.placeholder:
            return
        if event.decision == pod.placement:
            landed = event.outcome is Outcome.BOUND and not pod.is_job
            if landed and pod.state not in (PodState.CLAIMING, PodState.PREEMPTED):
                self._run(pod, pod.node)
        elif event.decision == pod.ending:
            if stopped and (pod.is_job or not pod.bound_to):
                self._heirs.cancel(pod_id)
                self.books.vacate(pod)
            elif event.outcome is Outcome.KEPT and pod.state is PodState.PREEMPTED:
                self._keep(pod, immune=not event.detail.startswith(CALLED_OFF))

    def _keep(self, pod: Pod, *, immune: bool) -> None:
        books = self.books
        if immune:
            immunity_ms = whole(books.policy.preemption.skip_kept_victim_seconds, SECOND_MS)
            pod.run.immune_until_ms = books.now_ms + immunity_ms
        self._heirs.cancel(pod.id)
        pod.past = pod.past._replace(timed_out=False)
        self._run(pod, pod.node, starts=bool(pod.bound_to))

    def _run(self, pod: Pod, node_id: str, *, starts: bool = True) -> None:
        self.books.move(pod, PodState.RUNNING, node_id)
        pod.ending = ""
        if starts and pod.run.started_ms is None:
            pod.run.started_ms = self.books.now_ms

    def apply_ready(self, pod: Pod) -> None:
        self._run(pod, pod.node, starts=pod.is_job)

    def apply_decision(self, pod: Pod, decision: Decision, *, counts_losses: bool) -> None:
        books = self.books
        if decision.kind is not Kind.PLACED and decision.reason not in _NO_LOSS:
            self._remember(pod, decision.reason, counts_losses=counts_losses)
        if decision.kind is Kind.PLACED:
            pod.placement = decision.id
            victims = (books.pods.get(victim.id) for victim in decision.after)
            pod.after = frozenset(victim.id for victim in victims if victim and victim.node)
            state = PodState.RUNNING if decision.ready else PodState.CLAIMING
            books.move(pod, state, f"{decision.cluster}/{decision.node}", decision.devices)
            started_ms = books.now_ms if decision.ready and pod.is_job else None
            pod.run = Run(limit_seconds(books, pod), started_ms, guest=decision.guest)
        elif decision.pending:
            preempted = decision.kind is Kind.PREEMPTED
            books.move(pod, PodState.PREEMPTED if preempted else PodState.WITHDRAWN, pod.node)
            pod.ending, pod.run.stopped_ms = decision.id, books.now_ms
            if preempted and (event := pod.event).owner and not pod.is_job:
                owner = f"{event.cluster}/{event.namespace}/{event.owner}"
                self._note_preemption(owner, books.now_ms)
                self._heirs.leave(pod, books.now_ms)
        else:
            books.vacate(pod)

    def _remember(self, pod: Pod, cause: str, *, counts_losses: bool) -> None:
        past, started_ms = pod.past, pod.run.started_ms
        lost_seconds = past.longest_lost_seconds
        if counts_losses and started_ms is not None and cause != Cause.TIMED_OUT:
            lost_seconds = max(lost_seconds, (self.books.now_ms - started_ms) // SECOND_MS)
        was_guest = past.was_guest or cause == Cause.GUEST
        pod.past = Past(lost_seconds, was_guest, past.timed_out or cause == Cause.TIMED_OUT)

    def apply_figure(self, figure: Figure) -> None:
        self.books.figures[f"{figure.cluster}/{figure.node}"] = amounts(figure.reclaimable or {})

    def restore(self, record: StateRecord) -> None:
        if isinstance(record, PodRecord):
            pod = Pod(record.event, self.books.policy)
            pod.state, pod.node, pod.after = record.state, record.node, frozenset(record.after)
            pod.placement, pod.ending, pod.devices = record.placement, record.ending, record.devices
            pod.age_ms, pod.past = record.age_ms, _past(record.memory)
            pod.run = Run(
                limit_seconds=record.time_limit_seconds,
                started_ms=record.started_ms,
                stopped_ms=record.since_ms,
                immune_until_ms=record.immune_until_ms,
                waited_seconds=record.waited_seconds,
                guest=record.guest,
            )
            self.books.versions.note_live(ObjectKind.POD, pod.id, record.event)
            self.books.put_in(pod)
        elif isinstance(record, Tombstone):
            self.books.versions.note_ended(record, restored=True)
        elif isinstance(record, ClockState):
            self.books.now_ms = record.time_ms
        elif isinstance(record, Arrival):
            syncs, key = self.books.versions.syncs, (record.kind, record.cluster)
            syncs[key] = replace(syncs[key], time_ms=record.time_ms)
        elif isinstance(record, Legacy):
            self._note_preemption(record.heir.rpartition("/")[0], record.since_ms)
            self._heirs.restore(record, _past(record.memory))
        elif isinstance(record, Hold):
            self.books.set_holds([record])
        elif isinstance(record, GangRecord):
            for success in record.succeeded:
                self._set_success(record.id, success)
        elif isinstance(record, Figure):
            self.apply_figure(record)
        else:
            self._restore_event(record)

    def _restore_event(self, record: StateRecord) -> None:
        if isinstance(record, _Object):
            self._fold_object(record, restored=True)  # a link's markers are above all versions
        elif isinstance(record, SyncEvent):
            self.books.versions.note_sync(record)
        elif isinstance(record, PolicyEvent | ControlEvent):
            self._fold(record)
