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

from fairtide.formats.times import format_time_limit
from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.jobs import JobRef
from fairtide.kube.orders import Order
from fairtide.kube.pods import QOS_CLASS_LABEL, OwnPod, PodTable
from fairtide.kube.work import Complaint, WorkQueue
from fairtide.model.quantity import BATCH_RESOURCES
from fairtide.model.reasons import Cause, Wait
from fairtide.model.rows import PodState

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
_AFTER_TIMEOUT = " Delete this pod, and its owner's next one starts with a fresh limit."

# Autoscalers add nodes for `Unschedulable` pods, so it is kept for where that would help.
_MORE_NODES_HELP = frozenset(
    {
        Wait.NO_NODE_FITS,
        Wait.NEVER_FITS,
        Wait.STATIC_RESERVATION,
        Wait.EVICTION_RATE,
        Wait.DISRUPTION_BUDGET,
    }
)
# These pass within moments, or Kubernetes says so itself.
_UNSPOKEN = frozenset(
    {Wait.CATCHING_UP, Wait.ROUND_LIMIT, Wait.CLUSTER_NOT_READY, Wait.TERMINATING, Wait.GATED}
)


class _Status(NamedTuple):
    reason: str
    message: str
    nominated: str = ""


class _Event(NamedTuple):
    subject: OwnPod | JobRef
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
        self._instance = socket.gethostname()[:128]

    def consider(self, pod: OwnPod, order: Order) -> None:
        if self._due(pod, order):
            self.statuses.add(pod.uid)

    def bound(self, pod: OwnPod, order: Order) -> None:
        if len(self.events) < _MAX_ROUTINE_EVENTS_WAITING:
            note = f"Assigned {pod.namespace}/{pod.name} to {order.node}, in queue {order.queue}"
            note += _AS_GUEST if order.guest else ""
            self._record(pod, "Normal", "Binding", "Scheduled", note)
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
        note = f"Preempted on {order.node}"
        if decision := order.preemption:
            note += f" for {decision.claimant.pod}" if decision.claimant else ""
            note += f": {Cause(decision.reason).sentence} ({decision.reason})"
            note += ", in spite of a disruption budget" if decision.despite_budget else ""
        self._record(pod, "Normal", "Preempting", "Preempted", note)

    def timed_out(self, pod: OwnPod, order: Order, sequel: str) -> None:
        note = f"On {order.node}, it {overrun(order)} (timed-out). {sequel}"
        self._record(pod, "Warning", "Stopping", "TimedOut", note)

    def overruns(self, pod: OwnPod, order: Order, why: str) -> None:
        note = f"It {overrun(order)}, but {why}. Fairtide will try again."
        self._record(pod, "Warning", "Stopping", "FailedTimeout", note)

    async def job_timed_out(self, job: JobRef, order: Order, note: str) -> None:
        """Written at once, so that neither a backlog nor a crash loses it."""
        key = hashlib.sha256(f"{job.uid} {order.decision}".encode()).hexdigest()[:16]
        try:
            await self._post(
                _Event(job, "Warning", "Stopping", "TimedOut", note, datetime.now(UTC), key)
            )
        except ApiError as error:  # no reason to let the Job run on
            self._complain(error)

    def _record(self, pod: OwnPod, type_: str, action: str, reason: str, note: str) -> None:
        if len(self.events) < _MAX_EVENTS_WAITING:
            self.events.add(_Event(pod, type_, action, reason, note, datetime.now(UTC)))

    def _due(self, pod: OwnPod, order: Order) -> _Status | None:
        """The status that the pod should show, if it doesn't yet."""
        status = None if pod.node else self._status(order)
        return None if status == (pod.reason, pod.message, pod.nominated) else status

    def _status(self, order: Order) -> _Status | None:
        if order.state is PodState.CLAIMING:
            message = f"It starts on {order.node} once the pods that must leave first are gone."
            return _Status("AwaitingVictims", message, order.node)
        verdict = self._desired.standing.verdicts.get(order.line)
        if verdict is None or verdict.reason in _UNSPOKEN:
            return None
        wait = Wait(verdict.reason)
        reason = "Unschedulable" if wait in _MORE_NODES_HELP else wait.title().replace("-", "")
        detail = f": {verdict.detail}" if verdict.detail else ""
        message = f"It waits in queue {order.queue}: {wait.sentence} ({wait}{detail})."
        return _Status(reason, message + (_AFTER_TIMEOUT if wait is Wait.TIMED_OUT else ""))

    async def _write_status(self, uid: str) -> None:
        order, pod = self._desired.orders.get(uid), self._pods.own.get(uid)
        if order is None or pod is None or not (status := self._due(pod, order)):
            return
        condition = {
            "type": "PodScheduled",
            "status": "False",
            "reason": status.reason,
            "message": status.message,
            "lastTransitionTime": pod.since or f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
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
        except ApiError as error:
            # After either, the watch brings the pod's latest state.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise
        await self._pace()

    async def _write_event(self, event: _Event) -> None:
        await self._post(event)
        await self._pace()

    async def _post(self, event: _Event) -> None:
        subject = event.subject
        version, kind = ("batch/v1", "Job") if isinstance(subject, JobRef) else ("v1", "Pod")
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
