"""Suspending a workload that loses all its pods, and resuming it once they are gone.

Its controller then deletes the pods without counting them, and makes new ones with no back-off. A
label, set in the same write as its switch, is the only record that it is to be resumed.

A controller that is down deletes nothing. So a suspension has a deadline, which counts from the
API server's record of that write. Past it, the evictor evicts the victims that are left.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

from fairtide.formats.metadata import Object
from fairtide.formats.times import wall_clock_ms
from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.jobs import Job, disruption, fetch_workload, is_job
from fairtide.kube.mirror import Mirror
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.work import WorkQueue
from fairtide.kube.workloads import SUSPENDED_BY, LiveWorkload, WorkloadRef
from fairtide.model.events import Event, ObjectKind, PodEvent, SyncEvent
from fairtide.model.policy import SECOND_MS, to_ms
from fairtide.model.rows import PodState

_FIELD_MANAGER = "fairtide-bridge"
_WRITE = {"fieldManager": _FIELD_MANAGER}
_AT_ONCE = 32
_SWEEP_SECONDS = 10
_POLL_SECONDS = 0.05
# A resumed workload's pods are awaited for as long as they keep coming, up to the second figure.
_NEXT_POD_SECONDS = 5
_ALL_PODS_SECONDS = 30


class Suspender:
    """Resuming an emptied workload rests on nothing in the ledger, so it ignores the gate."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        mirror: Mirror,
        producer: EventProducer,
        name: str,
        gate: asyncio.Event,
    ) -> None:
        self._listed = asyncio.Event()
        self._queue = WorkQueue("resume a workload", self._resume, self._listed, workers=_AT_ONCE)
        self._api = api
        self._desired = desired
        self._mirror = mirror
        self._pods = mirror.pods
        self._producer = producer
        self._name = name
        self._gate = gate
        self._suspended: dict[WorkloadRef, int] = {}  # since when, in ms

    def seconds_left(self, suspended_ms: int) -> float:
        """Until a suspension's deadline. Claimants wait twice as long, so eviction is in time."""
        deadline_s = self._desired.standing.policy.preemption.eviction_deadline_seconds / 2
        return deadline_s - (wall_clock_ms() - suspended_ms) / SECOND_MS

    async def can_suspend(self, workload: LiveWorkload) -> bool:
        change = self._suspension(workload) if workload.may_be_suspended else None
        return change is not None and await workload.takes(self._api, change, _WRITE)

    async def suspend(self, workload: LiveWorkload, pods: Iterable[OwnPod]) -> None:
        await self.mark_disrupted(pods, f"preempting by suspending its {workload.ref.kind}")
        try:
            await self._api.patch(workload.ref.path, self._suspension(workload), query=_WRITE)
        finally:  # the write may have landed without an answer
            self._suspended[workload.ref] = wall_clock_ms()

    def _suspension(self, workload: LiveWorkload) -> Object:
        metadata = {**workload.preconditions, "labels": {SUSPENDED_BY: self._name}}
        return {"metadata": metadata, **workload.switched(suspended=True)}

    async def mark_disrupted(self, pods: Iterable[OwnPod], why: str) -> None:
        """As an eviction would, for pods that go by other means."""
        for pod in pods:
            if not pod.disrupted:
                status = {"conditions": [disruption(f"{self._name}: {why}")]}
                patch = {"metadata": pod.preconditions, "status": status}
                await self._api.patch(f"{pod.path}/status", patch, STRATEGIC_PATCH)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._queue.run())
            # Room that came free while no bridge worked is on offer only once these are back.
            with self._producer.deferring(_is_marker_of_pods):
                while not self._mirror.healthy:
                    await asyncio.sleep(_POLL_SECONDS)
                self._listed.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ALL_PODS_SECONDS):
                        self._sweep()
                        while len(self._queue):
                            await asyncio.sleep(_POLL_SECONDS)
            tasks.create_task(self._follow_pods())
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                self._sweep()

    async def _follow_pods(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for ref in filter(self._is_due, self._suspended):
                self._queue.add(ref)

    def _sweep(self) -> None:
        """Finds what another bridge suspended, and what someone else has resumed."""
        for ref, name in self._mirror.marked.suspended_by.items():
            if name == self._name:
                self._suspended.setdefault(ref, wall_clock_ms())
        for ref in self._suspended:
            self._queue.add(ref)

    async def _resume(self, ref: WorkloadRef) -> None:
        """The label goes last, so that the next bridge awaits the new pods if this one can't."""
        if ref not in self._suspended:
            return
        with self._producer.deferring(self._frees_room):
            workload = await self._fetch_marked(ref)
            if workload and _is_set_by_bridge(workload):
                if workload.is_suspended:
                    self._suspended[ref] = workload.switched_ms or self._suspended[ref]
                    if not self._is_due(ref):
                        return
                    await workload.resume(self._api, _WRITE)
                await self._await_pods(workload)
        while workload := await self._fetch_marked(ref):
            if workload.is_suspended and _is_set_by_bridge(workload):  # it is preempted again
                return
            try:
                unmarked = {**workload.preconditions, "labels": {SUSPENDED_BY: None}}
                await self._api.patch(ref.path, {"metadata": unmarked})
                break
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
        del self._suspended[ref]

    async def _fetch_marked(self, ref: WorkloadRef) -> LiveWorkload | None:
        workload = await fetch_workload(self._api, ref)
        marked = workload and workload.metadata.get("labels", {}).get(SUSPENDED_BY) == self._name
        return workload if marked else None

    def _is_due(self, ref: WorkloadRef) -> bool:
        """Whether its pods are gone, or past the eviction deadline, as on a dead node."""
        deadline_s = self._desired.standing.policy.preemption.eviction_deadline_seconds
        overdue_ms = wall_clock_ms() - to_ms(deadline_s, SECOND_MS)
        pods = list(self._pods.of_workload(ref))
        if not is_job(ref):  # an operator would take one that it has stopped for a failure
            pods += (pod for pod in self._pods.of_workload(ref, ended=True) if pod.terminating)
        if self._gate.is_set() and self.seconds_left(self._suspended[ref]) <= 0:
            # Nothing will stop the others: they wait, or their eviction was refused or called off.
            pods = [pod for pod in pods if pod.terminating or self._is_victim(pod.uid)]
        return all(0 < self._pods.events[pod.uid].terminating_ms <= overdue_ms for pod in pods)

    def _is_victim(self, uid: str) -> bool:
        order = self._desired.orders.get(uid)
        return order is not None and order.state is PodState.PREEMPTED

    def _frees_room(self, event: Event) -> bool:
        """Younger pods would take it before the new ones are there. No claimant is kept waiting."""
        if not (isinstance(event, PodEvent) and (event.ended or event.terminating_ms)):
            return False
        return not self._is_victim(event.uid)

    async def _await_pods(self, workload: LiveWorkload) -> None:
        count, ref = 0, workload.ref
        began_at = counted_at = time.monotonic()
        while time.monotonic() < min(counted_at + _NEXT_POD_SECONDS, began_at + _ALL_PODS_SECONDS):
            present = [pod for pod in self._pods.of_workload(ref) if not pod.terminating]
            known = self._mirror.workloads.by_uid.get(ref.uid)
            if known and known.suspended:
                present = []  # they can't be placed until the watch shows it resumed
            if len(present) >= _wanted_pods(workload, present):
                return
            if len(present) > count:
                count, counted_at = len(present), time.monotonic()
            await asyncio.sleep(_POLL_SECONDS)


def _wanted_pods(workload: LiveWorkload, present: list[OwnPod]) -> int:
    if isinstance(workload, Job):
        return workload.wanted_pods
    return 0 if workload.is_over else max((pod.created_with for pod in present), default=1)


def _is_marker_of_pods(event: Event) -> bool:
    return isinstance(event, SyncEvent) and event.kind is ObjectKind.POD


def _is_set_by_bridge(workload: LiveWorkload) -> bool:
    """False once someone else has resumed it, also if they have suspended it again."""
    return workload.suspenders <= {_FIELD_MANAGER}
