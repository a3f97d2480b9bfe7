"""The ledger: the fold of input events and recorded changes."""

from collections.abc import Iterable, Iterator

import msgspec

from fairtide.ledger import snapshot
from fairtide.ledger.pulse import Pulse, no_pulse, pulsing
from fairtide.ledger.rewind import rewound
from fairtide.ledger.state.clock import MAX_SKEW_MS
from fairtide.ledger.state.objects import PREEMPTED, Pod
from fairtide.ledger.tables import Tables, substance
from fairtide.model.arrays import members
from fairtide.model.errors import InputError
from fairtide.model.events import (
    KIND_OF_EVENT,
    NO_CLUSTER,
    BudgetEvent,
    ControlEvent,
    Event,
    GroupEvent,
    Mode,
    NamedEvent,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
    SyncEvent,
    object_id,
)
from fairtide.model.flavors import Flavors
from fairtide.model.policy import MINUTE_MS, Policy, parse_policy_document, to_ms
from fairtide.model.restores import RESTORE_SOURCE, UNTIL_LISTED_SOURCE
from fairtide.model.state import StateRecord, version_of

_POD = ObjectKind.POD
_VOUCHED = (ObjectKind.NODE, _POD)
_OF_JOBS_TOO = (NamespaceEvent, GroupEvent, BudgetEvent)


def _bearing_on_all(policy: Policy) -> object:
    """What could change any node's room, or any pod's size or queue."""
    return policy.nodes, policy.reclaim, policy.topology, policy.queue_aliases()


class Ledger(Tables):
    """A round is `begin_round`, any number of `fold`s, then the engine or `finish_round`."""

    def begin_round(self, number: int, now_ms: int, pulse: Pulse = no_pulse) -> None:
        """Move on to a round, and let time do its work.

        A time more than `MAX_SKEW_MS` before the ledger's says that the ledger's was wrong.
        """
        self.pulse = pulse
        if now_ms < self.now_ms - MAX_SKEW_MS:
            self._rebuild(rewound(self.dump(), self.now_ms, now_ms))
        before_ms = self.now_ms
        self.clock.advance(number, now_ms)
        if self.pods.queues.recent_uses.advance(before_ms, self.now_ms):
            self.pods.queues.weigh()
        forgotten_ms = self.now_ms - to_ms(self.policy.events.tombstone_minutes, MINUTE_MS)
        self.versions.expire(forgotten_ms)
        self.pods.replacements.expire(forgotten_ms)
        self.pods.wake()
        self.review_clusters()

    def fold(self, event: Event, *, accepted: bool = False) -> None:
        """Take in an event. Raises `InputError`, having changed nothing, for one to reject.

        One that a recorded round has `accepted` isn't judged again.
        """
        if isinstance(event, PodEvent):
            if event.array_size:
                self._fold_array(event, accepted)
            elif not self._arrivals.take(event):
                self._fold_pod(event, accepted)
            return
        self._arrivals.forget()
        if isinstance(event, OutcomeEvent):
            if not accepted:
                self._admission.teams.check_outcome(event)
            pod_id = object_id(event.cluster, event.uid)
            if pod := self.pods.by_id.get(pod_id):
                self.lifecycle.hear(pod, event)
            if event.outcome is Outcome.STOPPED:
                self.pods.replacements.release_timed_out(pod_id)
        elif isinstance(event, SyncEvent):
            self._fold_sync(event)
        elif isinstance(event, PolicyEvent):
            self._fold_policy(event, accepted)
        elif isinstance(event, ControlEvent):
            if not (self.control and 0 < event.version < self.control.version):
                self._set_control(event)
        else:
            self._fold_named(event, accepted)

    def dump(self) -> Iterator[StateRecord]:
        """The whole state. Equal ledgers give equal records, in equal order."""
        return snapshot.dump(self)

    @classmethod
    def load(cls, records: Iterable[StateRecord]) -> "Ledger":
        """The ledger that gave these records."""
        ledger = cls()
        snapshot.restore(ledger, records)
        ledger.finish_round()
        return ledger

    def _rebuild(self, dump: Iterable[StateRecord]) -> None:
        snapshot.restore(self, pulsing(list(dump), self.pulse))

    def _fold_policy(self, event: PolicyEvent, accepted: bool) -> None:
        policy = parse_policy_document(event.document)
        if not accepted:
            policy.check_flavors()
        if 0 < event.version < self.policy_event.version:
            return
        self.policy_event = msgspec.structs.replace(event, document=policy.full_document())
        if policy.is_same(self.policy):
            return
        self.clock.note_progress()
        self.pods.hand_down()
        self.pods.queues.recent_uses.configure(policy.fair_share, self.now_ms)
        same_flavors = Flavors(policy).substance == self.nodes.flavors.substance
        if same_flavors and _bearing_on_all(policy) == _bearing_on_all(self.policy):
            self.pods.settle()
            self.settle_nodes()  # or a leaf that is dropped and named again would owe its usage
            self.policy = policy
            for part in (self.pods, self.pods.budget, self.lifecycle, self.clusters):
                part.configure(policy)
            self.review_clusters()
            return
        self.nodes.settle()
        touched_pods, touched_nodes = self.pods.touched, self.nodes.touched
        self._rebuild(self.dump())
        self.pods.touched = touched_pods | self.pods.touched
        self.nodes.touched |= touched_nodes

    def _fold_array(self, array: PodEvent, accepted: bool) -> None:
        """All or none, since recovery knows only whether the event was accepted."""
        if not accepted:
            self._admission.check_array(array, self.round)
        jobs = members(array)
        if array.ended and not accepted:
            self._admission.teams.check_end(array, jobs)
        for job in () if accepted or array.ended else jobs:
            self._admission.check_pod(object_id(NO_CLUSTER, job.uid), job)
        for job in pulsing(jobs, self.pulse):
            self.fold(job, accepted=True)

    def _fold_pod(self, event: PodEvent, accepted: bool) -> None:
        id_, ended, pods = object_id(event.cluster, event.uid), event.ended, self.pods
        if not (ended or accepted):
            self._admission.check_pod(id_, event)
        pod = pods.by_id.get(id_)
        if ended and pod is None and not accepted:
            self._admission.teams.check_end(event, [event])
        previous = pod.event if pod else None
        stale = self.versions.is_stale(_POD, id_, event, previous, ended)
        if ended:
            if not stale:
                self._end_pod(id_, event, pod)
            return
        if event.terminating_ms:  # its grace period counts from then
            event = self.dated_by_arrival(event)
        # A pod is as old as the earliest word of it, in whichever order the events come.
        if pod is not None and (created_ms := event.created_ms or event.time_ms) < pod.age_ms:
            pod.age_ms = created_ms
            pods.touch(pod)
        if stale:
            return
        if pod is None:
            self.versions.revive(_POD, id_)
            pods.gangs.forget_success(id_)
            pod = pods.add(id_, event, may_inherit=True)
            if pod.profile.accelerators and pod.queue is not None:
                pods.mix.count(pod.profile)
            self._arrivals.begin(pod)
        else:
            pods.update(pod, event)
        if event.node or previous is not None:
            self.lifecycle.observe(pod, previous)

    def _end_pod(self, id_: str, event: PodEvent, pod: Pod | None) -> None:
        is_news = self.versions.bury(_POD, id_, event, self.now_ms, known=pod is not None)
        # A pod may exit cleanly because it is being deleted. That is no success.
        deleted_first = event.terminating_ms or (pod is not None and pod.event.terminating_ms)
        succeeded = event.phase is Phase.SUCCEEDED and not deleted_first
        evicted = pod is not None and pod.state is PREEMPTED and not (succeeded or pod.is_job)
        if succeeded and is_news:  # it finished after all, so its owner's next pod is new work
            self.pods.replacements.release_timed_out(id_)
        succeeded_in = None
        if is_news and not (evicted or (pod and pod.profile.shape.placeholder)):
            self.clock.note_progress()
            self.clock.finished_ms = self.now_ms
            if succeeded and not (event.shape is not None and event.shape.foreign):
                succeeded_in = pod.gang if pod else self.pods.gangs.of_success(id_, event)
        self.pods.gangs.note_end(id_, event, succeeded_in, pod.event if pod else event)
        if pod is not None:
            self.lifecycle.end(pod)

    def _fold_named(self, event: NamedEvent, accepted: bool) -> None:
        kind, id_ = KIND_OF_EVENT[type(event)], snapshot.id_of(event)
        if event.cluster == NO_CLUSTER and not isinstance(event, _OF_JOBS_TOO):
            raise InputError(f"a {kind} event needs a cluster")
        known = self.objects[kind].get(id_)
        if self.versions.is_stale(kind, id_, event, known, event.deleted):
            return
        if known is None and not accepted:
            self._admission.teams.check_new(event)
        if event.deleted:
            is_news = self.versions.bury(kind, id_, event, self.now_ms, known=known is not None)
        else:
            if not accepted:
                self.pods.budget.check(event, known)
            self.versions.revive(kind, id_)
            is_news = isinstance(event, NodeEvent) and substance(event) != substance(known)
        if is_news and kind is ObjectKind.NODE:
            self.clock.note_progress()
        self.put(kind, id_, None if event.deleted else event)

    def _fold_sync(self, event: SyncEvent) -> None:
        if self.versions.sync(event, self.now_ms):
            self.clock.note_progress()

            def is_lacking(known: NamedEvent | PodEvent) -> bool:
                return known.cluster == event.cluster and version_of(known) < version_of(event)

            if event.kind is ObjectKind.POD:
                for pod in [pod for pod in self.pods.by_id.values() if is_lacking(pod.event)]:
                    self.lifecycle.end(pod)
                self.pods.gangs.sync(event)
            else:
                for id_, known in list(self.objects[event.kind].items()):
                    if is_lacking(known):
                        self.put(event.kind, id_, None)
            self._resume_if_listed()
        self.review_clusters()

    def _resume_if_listed(self) -> None:
        if (control := self.control) and control.source == UNTIL_LISTED_SOURCE:
            markers = self.versions.syncs.values()
            if not any(each.source == RESTORE_SOURCE and each.kind in _VOUCHED for each in markers):
                ended = {"source": RESTORE_SOURCE, "time_ms": self.now_ms, "note": ""}
                self._set_control(msgspec.structs.replace(control, mode=Mode.RUNNING, **ended))

    def _set_control(self, event: ControlEvent) -> None:
        before, self.control = self.control, event
        if before and before.mode is Mode.PAUSED and before.source.startswith(RESTORE_SOURCE):
            for gang in self.pods.gangs.broken:  # none could be repaired since the export
                gang.broken_since_ms = self.now_ms
