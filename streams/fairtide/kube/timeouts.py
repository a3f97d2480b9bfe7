"""Ending a Job whose pod has run past its time limit, until its owner resumes it.

One write suspends the Job and annotates it. The rest follows from that annotation, so a bridge that
is killed just after leaves nothing undone for the next.
"""

import asyncio
from collections.abc import Mapping
from http import HTTPStatus

from fairtide.formats.metadata import Object
from fairtide.formats.times import format_time
from fairtide.kube.api import Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.jobs import LAST_TIMEOUT, Job, JobRef
from fairtide.kube.mirror import Mirror
from fairtide.kube.notices import Notices, overrun
from fairtide.kube.orders import Order
from fairtide.kube.pods import OwnPod
from fairtide.kube.suspender import SUSPENDED_BY, Suspender
from fairtide.kube.work import WorkQueue, logger

_WRITE = {"fieldManager": "fairtide-time-limit"}
_SUSPENDED = "The Job is suspended until you set spec.suspend to false."
_FAILED = "The Job is ended, since its CronJob starts no other run while this one is unfinished."


class Timeouts:
    """Like the Job's own deadline, this heeds no disruption budget."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        mirror: Mirror,
        suspender: Suspender,
        notices: Notices,
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("prepare a Job to be resumed", self._prepare, gate, workers=1)
        self._api = api
        self._desired = desired
        self._jobs = mirror.jobs
        self._pods = mirror.pods
        self._suspender = suspender
        self._notices = notices

    async def end(self, job: Job, victims: Mapping[OwnPod, Order]) -> bool:
        """Has the Job's controller delete all its pods. False if the Job must be left as it is."""
        if not job.may_be_suspended:
            return False
        annotated = LAST_TIMEOUT in job.metadata.get("annotations", ())
        is_to_resume = SUSPENDED_BY in job.metadata.get("labels", ())
        stays_suspended = job.is_suspended and not is_to_resume
        if annotated and (stays_suspended or job.is_out_of_time):
            return True
        pod, order = next(iter(victims.items()))
        # Read after the Job: its owner may have resumed it already, while the watch is behind.
        latest = OwnPod.of(await self._api.get(pod.path))
        if latest.uid != pod.uid or latest.terminating:
            return True
        fails = not stays_suspended and await job.blocks_next_run(self._api)
        cause = f"Pod {pod.name} {overrun(order)}"
        metadata = {
            **job.preconditions,
            # A deadline counts only once a Job that is suspended for a preemption is resumed.
            "labels": {} if fails else {SUSPENDED_BY: None},
            "annotations": {LAST_TIMEOUT: f"{cause} at {format_time(order.since_ms)}"},
        }
        spec = {"activeDeadlineSeconds": 1} if fails else {"suspend": True}
        change = {"metadata": metadata, "spec": spec}
        if not await self._is_allowed(job.ref, change):
            return False
        sequel = _FAILED if fails else _SUSPENDED
        await self._suspender.mark_disrupted(
            [each for each in self._pods.of_job(job.ref) if each.node and not each.terminating],
            f"a pod of its Job {overrun(order)}",
        )
        await self._notices.job_timed_out(job.ref, order, f"{cause}. {sequel}")
        ended = await self._api.patch(job.ref.path, change, query=_WRITE)
        self.see_job(ended)
        for each, its_order in victims.items():
            self._notices.timed_out(each, its_order, sequel)
        return True

    async def _is_allowed(self, ref: JobRef, change: Object) -> bool:
        try:
            await self._api.patch(ref.path, change, query=_WRITE | {"dryRun": "All"})
        except ApiError as error:
            if error.transient or error.status in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
            logger.info("Job %s/%s can't be suspended: %s", ref.namespace, ref.name, error)
            return False
        return True

    def see_job(self, raw: Object) -> None:
        """One that has timed out, now or earlier."""
        job = Job(raw)
        self._desired.acquit({job.ref.uid})
        if job.has_stale_start:
            self.queue.add(job.ref)

    def see_ledger(self) -> None:
        """A Job's other pods may time out a moment after the first, or while no bridge works."""
        self._desired.acquit(self._jobs.timed_out)

    async def _prepare(self, ref: JobRef) -> None:
        try:
            if (job := await Job.fetch(self._api, ref)) and job.has_stale_start:
                await job.clear_start(self._api)
        except ApiError as error:
            # After either, the watch brings the Job's latest state.
            if error.status not in (HTTPStatus.CONFLICT, HTTPStatus.NOT_FOUND):
                raise
