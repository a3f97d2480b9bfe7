"""Suspending a Job that loses all its pods, and resuming it once they are gone.

Its controller then deletes the pods without counting them, and makes new ones with no back-off. A
label, set in the same write as `spec.suspend`, is the only record that the Job is to be resumed.
"""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from http import HTTPStatus

from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer, now_ms
from fairtide.kube.jobs import JOBS, Job, JobRef, disruption
from fairtide.kube.mirror import Mirror
from fairtide.kube.pods import OwnPod
from fairtide.kube.work import Complaint, WorkQueue, logger
from fairtide.model.events import Event, ObjectKind, PodEvent, SyncEvent
from fairtide.model.policy import SECOND_MS, to_ms
from fairtide.model.rows import PodState

SUSPENDED_BY = "fairtide.io/suspended-by"  # holds the scheduler's name

_FIELD_MANAGER = "fairtide-bridge"
_WRITE = {"fieldManager": _FIELD_MANAGER}
_JOBS_AT_ONCE = 32
_SWEEP_SECONDS = 30
_POLL_SECONDS = 0.05
# A resumed Job's pods are awaited for as long as they keep coming, up to the second figure.
_NEXT_POD_SECONDS = 5
_ALL_PODS_SECONDS = 30


class Suspender:
    """Resuming rests on nothing in the ledger, so it doesn't wait until the bridge is in step."""

    def __init__(
        self, api: Api, desired: DesiredState, mirror: Mirror, producer: EventProducer, name: str
    ) -> None:
        self._listed = asyncio.Event()
        self._queue = WorkQueue("resume a Job", self._resume, self._listed, workers=_JOBS_AT_ONCE)
        self._api = api
        self._desired = desired
        self._mirror = mirror
        self._pods = mirror.pods
        self._producer = producer
        self._name = name
        self._suspended: set[JobRef] = set()
        self._complain = Complaint("list suspended Jobs")

    async def can_suspend(self, job: Job) -> bool:
        if not job.may_be_suspended:
            return False
        try:
            labels = {SUSPENDED_BY: self._name}
            await job.set_suspended(self._api, True, labels, _WRITE | {"dryRun": "All"})
        except ApiError as error:
            if error.transient or error.status == HTTPStatus.CONFLICT:
                raise
            logger.info("Job %s/%s can't be suspended: %s", job.ref.namespace, job.ref.name, error)
            return False
        return True

    async def suspend(self, job: Job, pods: Iterable[OwnPod]) -> None:
        await self.mark_disrupted(pods, "preempting by suspending its Job")
        try:
            await job.set_suspended(self._api, True, {SUSPENDED_BY: self._name}, _WRITE)
        finally:  # the write may have landed without an answer
            self._suspended.add(job.ref)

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
            # Room that came free while no bridge worked is on offer only once these Jobs are back.
            with self._producer.deferring(_is_marker_of_pods):
                while not self._mirror.healthy:
                    await asyncio.sleep(_POLL_SECONDS)
                self._listed.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(_ALL_PODS_SECONDS):
                        await self._sweep()
                        while len(self._queue):
                            await asyncio.sleep(_POLL_SECONDS)
            tasks.create_task(self._follow_pods())
            while True:
                await asyncio.sleep(_SWEEP_SECONDS)
                await self._sweep()

    async def _follow_pods(self) -> None:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            for ref in filter(self._is_empty, self._suspended):
                self._queue.add(ref)

    async def _sweep(self) -> None:
        """Finds what another bridge suspended, and what someone else has resumed."""
        query = {"labelSelector": f"{SUSPENDED_BY}={self._name}", "resourceVersion": "0"}
        try:
            listed = (await self._api.get(JOBS, query))["items"]
            self._suspended.update(Job(raw).ref for raw in listed)
        except ApiError as error:
            self._complain(f"{error}; trying again")
        for ref in self._suspended:
            self._queue.add(ref)

    async def _resume(self, ref: JobRef) -> None:
        """The label goes last, so that the next bridge awaits the new pods if this one can't."""
        if ref not in self._suspended:
            return
        with self._producer.deferring(self._frees_room):
            job = await self._fetch_marked(ref)
            if job and _is_set_by_bridge(job):
                if job.is_suspended:
                    if not self._is_empty(ref):
                        return
                    await job.set_suspended(self._api, False, {}, _WRITE)
                await self._await_pods(job)
        while job := await self._fetch_marked(ref):
            if job.is_suspended and _is_set_by_bridge(job):  # it has been preempted again
                return
            try:
                unmarked = {**job.preconditions, "labels": {SUSPENDED_BY: None}}
                await self._api.patch(ref.path, {"metadata": unmarked})
                break
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
        self._suspended.discard(ref)

    async def _fetch_marked(self, ref: JobRef) -> Job | None:
        job = await Job.fetch(self._api, ref)
        marked = job and job.metadata.get("labels", {}).get(SUSPENDED_BY) == self._name
        return job if marked else None

    def _is_empty(self, ref: JobRef) -> bool:
        """Whether its pods are gone, or past the eviction deadline, as on a dead node."""
        deadline_s = self._desired.standing.policy.preemption.eviction_deadline_seconds
        overdue_ms = now_ms() - to_ms(deadline_s, SECOND_MS)
        events = (self._pods.events[pod.uid] for pod in self._pods.of_job(ref))
        return all(0 < each.terminating_ms <= overdue_ms for each in events)

    def _frees_room(self, event: Event) -> bool:
        """Younger pods would take it before the Job's are there. No claimant is kept waiting."""
        if not (isinstance(event, PodEvent) and (event.ended or event.terminating_ms)):
            return False
        order = self._desired.orders.get(event.uid)
        return order is None or order.state is not PodState.PREEMPTED

    async def _await_pods(self, job: Job) -> None:
        count = 0
        began_at = counted_at = time.monotonic()
        while count < job.wanted_pods and time.monotonic() < min(
            counted_at + _NEXT_POD_SECONDS, began_at + _ALL_PODS_SECONDS
        ):
            await asyncio.sleep(_POLL_SECONDS)
            if self._mirror.jobs.is_suspended(job.ref.namespace, job.ref.name):
                continue  # its pods can't be placed until the watch shows it resumed
            present = sum(not pod.terminating for pod in self._pods.of_job(job.ref))
            if present > count:
                count, counted_at = present, time.monotonic()


def _is_marker_of_pods(event: Event) -> bool:
    return isinstance(event, SyncEvent) and event.kind is ObjectKind.POD


def _is_set_by_bridge(job: Job) -> bool:
    """False once someone else has resumed it, also if they have suspended it again."""
    return job.suspenders <= {_FIELD_MANAGER}
