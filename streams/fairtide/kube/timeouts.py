"""Ending a workload whose pod has run past its time limit, until its owner resumes it.

One write suspends it and annotates it. The rest follows from that annotation, so a bridge that is
killed just after leaves nothing undone for the next.
"""

import asyncio
from collections.abc import Mapping

from fairtide.formats.metadata import Object
from fairtide.formats.times import format_time
from fairtide.kube.api import Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.jobs import Job, fetch_workload, live
from fairtide.kube.mirror import Mirror
from fairtide.kube.notices import Notices, overrun
from fairtide.kube.orders import Order
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.suspender import Suspender
from fairtide.kube.work import WorkQueue
from fairtide.kube.workloads import LAST_TIMEOUT, SUSPENDED_BY, LiveWorkload, WorkloadRef

_WRITE = {"fieldManager": "fairtide-time-limit"}
_FAILED = "The Job is ended, since its CronJob starts no other run while this one is unfinished."


class Timeouts:
    """Like a Job's own deadline, this heeds no disruption budget."""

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
        self._marked = mirror.marked
        self._pods = mirror.pods
        self._suspender = suspender
        self._notices = notices

    async def end(self, workload: LiveWorkload, victims: Mapping[OwnPod, Order]) -> bool:
        """Has its controller delete all its pods. False if it must be left as it is."""
        if not workload.may_be_suspended:
            return False
        ref, job = workload.ref, workload if isinstance(workload, Job) else None
        annotated = LAST_TIMEOUT in workload.metadata.get("annotations", ())
        is_to_resume = SUSPENDED_BY in workload.metadata.get("labels", ())
        stays_suspended = workload.is_suspended and not is_to_resume
        if annotated and (stays_suspended or (job and job.is_out_of_time)):
            return True
        pod, order = next(iter(victims.items()))
        # Read after the workload: its owner may have resumed it already, while the watch is behind.
        latest = OwnPod.of(await self._api.get(pod.path))
        if latest.uid != pod.uid or latest.terminating:
            return True
        fails = job and not stays_suspended and await job.blocks_next_run(self._api)
        cause = f"Pod {pod.name} {overrun(order)}"
        metadata = {
            **workload.preconditions,
            # A deadline counts only once a Job that is suspended for a preemption is resumed.
            "labels": {} if fails else {SUSPENDED_BY: None},
            "annotations": {LAST_TIMEOUT: f"{cause} at {format_time(order.since_ms)}"},
        }
        stop = (
            {"spec": {"activeDeadlineSeconds": 1}} if fails else workload.switched(suspended=True)
        )
        change = {"metadata": metadata, **stop}
        if not await workload.takes(self._api, change, _WRITE):
            return False
        suspended = f"The {ref.kind} is suspended until you set {workload.row.suspend} to false."
        sequel = _FAILED if fails else suspended
        await self._suspender.mark_disrupted(
            [each for each in self._pods.of_workload(ref) if each.node and not each.terminating],
            f"a pod of its {ref.kind} {overrun(order)}",
        )
        await self._notices.workload_timed_out(ref, order, f"{cause}. {sequel}")
        self.see_workload(ref, await self._api.patch(ref.path, change, query=_WRITE))
        for each, its_order in victims.items():
            self._notices.timed_out(each, its_order, sequel)
        return True

    def see_workload(self, ref: WorkloadRef, raw: Object) -> None:
        """One that has timed out, now or earlier."""
        self._desired.acquit({ref.key})
        if isinstance(job := live(ref, raw), Job) and job.has_stale_start:
            self.queue.add(ref)

    def see_ledger(self) -> None:
        """Its other pods may time out a moment after the first, or while no bridge works."""
        self._desired.acquit(self._marked.timed_out)

    async def _prepare(self, ref: WorkloadRef) -> None:
        try:
            job = await fetch_workload(self._api, ref)
            if isinstance(job, Job) and job.has_stale_start:
                await job.clear_start(self._api)
        except ApiError as error:
            # After either, the watch brings the Job's latest state.
            if not error.outdated:
                raise
