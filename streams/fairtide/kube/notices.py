"""What people see in kubectl: a waiting pod's condition, its nominated node, and Events.

These writes are paced, and slow to a trickle while there are pods to bind.
"""

import asyncio
import socket
from collections.abc import Callable
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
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

# Autoscalers add nodes for `Unschedulable` pods, so it is kept for where that would help.
_MORE_NODES_HELP = frozenset(
    {Wait.NO_NODE_FITS, Wait.NEVER_FITS, Wait.STATIC_RESERVATION, Wait.EVICTION_RATE}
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
    pod: OwnPod
    type: str
    action: str
    reason: str
    note: str
    time: datetime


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
            self._record(pod, "Normal", "Binding", "Scheduled", note)
        event = self._pods.events.get(pod.uid)
        requests = event.shape.requests if event and event.shape else {}
        if not pod.confined and any(name in requests for name in BATCH_RESOURCES):
            self._record(pod, "Warning", "Binding", "Unconfined", _UNCONFINED)

    def refused(self, pod: OwnPod, order: Order, error: ApiError) -> None:
        note = f"Binding to {order.node} was refused: {error}"
        self._record(pod, "Warning", "Binding", "FailedScheduling", note)

    def evicted(self, pod: OwnPod, order: Order) -> None:
        note = f"Preempted on {order.node}"
        if decision := order.preemption:
            note += f" for {decision.claimant.pod}" if decision.claimant else ""
            note += f": {Cause(decision.reason).sentence} ({decision.reason})"
        self._record(pod, "Normal", "Preempting", "Preempted", note)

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
        return _Status(
            reason, f"It waits in queue {order.queue}: {wait.sentence} ({wait}{detail})."
        )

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
        pod = event.pod
        regarding = {"namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
        stem = pod.name[:200].rstrip(".-")
        body = {
            "metadata": {"name": f"{stem}.{round(event.time.timestamp() * 1e6):x}"},
            "eventTime": f"{event.time:%Y-%m-%dT%H:%M:%S.%fZ}",
            "reportingController": "fairtide",
            "reportingInstance": self._instance,
            "regarding": {"apiVersion": "v1", "kind": "Pod", **regarding},
            "type": event.type,
            "action": event.action,
            "reason": event.reason,
            "note": event.note.encode()[:_MAX_NOTE_BYTES].decode(errors="ignore"),
        }
        try:
            await self._api.post(f"/apis/events.k8s.io/v1/namespaces/{pod.namespace}/events", body)
        except ApiError as error:
            if error.transient:
                raise
            if error.status != HTTPStatus.CONFLICT:  # else an earlier attempt landed
                self._complain(error)
        await self._pace()

    async def _pace(self) -> None:
        await asyncio.sleep(
            1 / (_WRITES_A_SECOND_WHILE_BINDING if self._busy() else _WRITES_A_SECOND)
        )
