"""What people see in kubectl: a waiting pod's condition, its nominated node, and Events.

These writes are paced, and slow to a trickle while there are pods to bind.
"""

import asyncio
import hashlib
import socket
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from fairtide.formats.times import format_time_limit, timestamp_now
from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.orders import Order
from fairtide.kube.own_pod import QOS_CLASS_LABEL, OwnPod
from fairtide.kube.pods import PodTable
from fairtide.kube.waiting_status import Status, status_of
from fairtide.kube.work import Complaint, WorkQueue
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.hints import CAUSE_HINTS, cause_in_words
from fairtide.model.quantity import BATCH_RESOURCES
from fairtide.model.reasons import Cause

_WRITES_A_SECOND = 25  # of conditions, and of Events as many again
_WRITES_A_SECOND_WHILE_BINDING = 2
_MAX_EVENTS_WAITING = 5_000
_MAX_ROUTINE_EVENTS_WAITING = 1_000  # so that a burst of binds leaves room for the others
_MAX_NOTE_BYTES = 1_000
_UNCONFINED = (
    "Batch requests limit nothing, so this revocable pod can exhaust its node's memory. Label it "
    f"{QOS_CLASS_LABEL}: BE where koordlet runs, or else give each container a memory limit."
)
_AS_GUEST = (
    ", as a guest: the room is held for work that has waited long, and this pod is preempted as "
    "soon as that can start"
)
_MAX_WORKLOADS_REMEMBERED = 20_000


class _Event(NamedTuple):
    subject: OwnPod | WorkloadRef
    type: str
    action: str
    reason: str
    note: str
    time: datetime
    key: str = ""  # of those with the same, only one is stored


def overrun(order: Order) -> str:
    """A gang's member or a driver's executor may go for another pod's limit."""
    limit = format_time_limit(order.time_limit_seconds)
    return f"ran past its time limit of {limit}" if limit else "ran past its workload's time limit"


class Notices:
    """Conditions are always brought up to date in the end. Past a backlog, Events are dropped."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        pods: PodTable,
        busy: Callable[[], bool],
        gate: asyncio.Event,
    ) -> None:
        self.statuses = WorkQueue("update a pod's status", self._write_status, gate, workers=1)
        self.events = WorkQueue("record an Event", self._write_event, gate, workers=1)
        self._api = api
        self._desired = desired
        self._pods = pods
        self._busy = busy
        self._complain = Complaint("record an Event")
        self._told: dict[str, set[str]] = {}  # by workload's uid: since it was last preempted
        self._instance = socket.gethostname()[:128]

    def consider(self, pod: OwnPod, order: Order) -> None:
        if self._due(pod, order):
            self.statuses.add(pod.uid)

    def bound(self, pod: OwnPod, order: Order) -> None:
        if len(self.events) < _MAX_ROUTINE_EVENTS_WAITING:
            note = f"Assigned {pod.namespace}/{pod.name} to {order.node}, in queue {order.queue}"
            note += _AS_GUEST if order.guest else ""
            self._record(pod, "Normal", "Binding", "Scheduled", note)
            started = f"Started in queue {order.queue}: pod {pod.name} is bound to {order.node}"
            self._tell_workload(pod, "Binding", "Started", started)
        event = self._pods.events.get(pod.uid)
        requests = event.shape.requests if event and event.shape else {}
        if not pod.confined and any(name in requests for name in BATCH_RESOURCES):
            self._record(pod, "Warning", "Binding", "Unconfined", _UNCONFINED)

    def refused(self, pod: OwnPod, order: Order, error: ApiError) -> None:
        note = f"Binding to {order.node} was refused: {error}"
        self._record(pod, "Warning", "Binding", "FailedScheduling", note)

    def evicted(self, pod: OwnPod, order: Order) -> None:
        if order.timed_out:
            self.timed_out(pod, order, "It is evicted, and a pod that replaces it waits.")
            return
        why = hint = ""
        if decision := order.preemption:
            why += f" for {decision.claimant.pod}" if decision.claimant else ""
            cause = Cause(decision.reason)
            why += f": {cause_in_words(cause, of_a_gang=bool(decision.gang))} ({cause})"
            why += ", in spite of a disruption budget" if decision.despite_budget else ""
            hint = f". {CAUSE_HINTS[cause]}"
        note = f"Preempted on {order.node}{why}{hint}"
        self._record(pod, "Normal", "Preempting", "Preempted", note)
        number = str(decision.round if decision else "")
        self._tell_workload(
            pod, "Preempting", "Preempted", f"Pod {pod.name} is preempted{why}", number
        )

    def timed_out(self, pod: OwnPod, order: Order, sequel: str) -> None:
        note = f"On {order.node}, it {overrun(order)} (timed-out). {sequel}"
        self._record(pod, "Warning", "Stopping", "TimedOut", note)

    def overruns(self, pod: OwnPod, order: Order, why: str) -> None:
        note = f"It {overrun(order)}, but {why}. Fairtide will try again."
        self._record(pod, "Warning", "Stopping", "FailedTimeout", note)

    async def workload_timed_out(self, workload: WorkloadRef, order: Order, note: str) -> None:
        """Written at once, so that neither a backlog nor a crash loses it."""
        key = hashlib.sha256(f"{workload.uid} {order.decision}".encode()).hexdigest()[:16]
        try:
            await self._post(
                _Event(workload, "Warning", "Stopping", "TimedOut", note, datetime.now(UTC), key)
            )
        except ApiError as error:  # no reason to let it run on
            self._complain(error)

    def _tell_workload(
        self, pod: OwnPod, action: str, reason: str, note: str, sort: str = ""
    ) -> None:
        """Once for each reason and sort, however many of its pods the same befalls."""
        if pod.workload is None:
            return
        news, told = f"{reason} {sort}", self._told.pop(pod.workload.uid, set())
        if news not in told:
            told = {news} if reason == "Preempted" else {*told, news}
            self._record(pod.workload, "Normal", action, reason, note)
        self._told[pod.workload.uid] = told
        if len(self._told) > _MAX_WORKLOADS_REMEMBERED:
            del self._told[next(iter(self._told))]

    def _record(
        self, subject: OwnPod | WorkloadRef, type_: str, action: str, reason: str, note: str
    ) -> None:
        if len(self.events) < _MAX_EVENTS_WAITING:
            self.events.add(_Event(subject, type_, action, reason, note, datetime.now(UTC)))

    def _due(self, pod: OwnPod, order: Order) -> Status | None:
        """The status that the pod should show, if it doesn't yet."""
        status = None if pod.node else status_of(pod.uid, order, self._desired)
        return None if status == (pod.reason, pod.message, pod.nominated) else status

    async def _write_status(self, uid: str) -> None:
        order, pod = self._desired.orders.get(uid), self._pods.own.get(uid)
        if order is None or pod is None or not (status := self._due(pod, order)):
            return
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": status.reason,
            "message": status.message,
            "lastTransitionTime": pod.since or timestamp_now(),
        }
        patch = {
            "metadata": pod.preconditions,  # or a pod bound meanwhile would read as unscheduled
            "status": {"conditions": [condition], "nominatedNodeName": status.nominated or None},
        }
        try:
            await self._api.patch(f"{pod.path}/status", patch, STRATEGIC_PATCH)
            if status.reason != pod.reason:
                kind = (
                    ("Normal", "Nominated") if status.nominated else ("Warning", "FailedScheduling")
                )
                self._record(pod, kind[0], "Scheduling", kind[1], status.message)
                queued = f"Pod {pod.name}: {status.message}"
                self._tell_workload(pod, "Scheduling", "Queued", queued, status.reason)
        except ApiError as error:
            # After either, the watch brings the pod's latest state.
            if not error.outdated:
                raise
        await self._pace()

    async def _write_event(self, event: _Event) -> None:
        await self._post(event)
        await self._pace()

    async def _post(self, event: _Event) -> None:
        subject = event.subject
        version, kind = (
            ("v1", "Pod") if isinstance(subject, OwnPod) else (subject.api_version, subject.kind)
        )
        regarding = {"namespace": subject.namespace, "name": subject.name, "uid": subject.uid}
        stem = subject.name[:200].rstrip(".-")
        key = event.key or f"{round(event.time.timestamp() * 1e6):x}"
        body = {
            "metadata": {"name": f"{stem}.{key}"},
            "eventTime": f"{event.time:%Y-%m-%dT%H:%M:%S.%fZ}",
            "reportingController": "fairtide",
            "reportingInstance": self._instance,
            "regarding": {"apiVersion": version, "kind": kind, **regarding},
            "type": event.type,
            "action": event.action,
            "reason": event.reason,
            "note": event.note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
        }
        try:
            path = f"/apis/events.k8s.io/v1/namespaces/{subject.namespace}/events"
            await self._api.post(path, body)
        except ApiError as error:
            if error.transient:
                raise
            if error.status != HTTPStatus.CONFLICT:  # else an earlier attempt landed
                self._complain(error)

    async def _pace(self) -> None:
        await asyncio.sleep(
            1 / (_WRITES_A_SECOND_WHILE_BINDING if self._busy() else _WRITES_A_SECOND)
        )
