"""Keeping a Job from counting the end of a pod that is evicted.

Its controller does the same for a pod that it deletes: it first takes off its finalizer.
"""

import asyncio
from http import HTTPStatus

from fairtide.kube.api import STRATEGIC_PATCH, Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.jobs import DISRUPTION_TARGET, TRACKING_FINALIZER, disruption
from fairtide.kube.orders import Order
from fairtide.kube.own_pod import UNTRACKED_FOR, OwnPod
from fairtide.kube.pods import PodTable
from fairtide.kube.work import WorkQueue, logger
from fairtide.model.rows import PodState


class Tracking:
    """A pod that stays after all gets the finalizer back, from whichever bridge then works."""

    def __init__(
        self, api: Api, desired: DesiredState, pods: PodTable, gate: asyncio.Event
    ) -> None:
        self.queue = WorkQueue("have a Job count its pod again", self._restore, gate, workers=1)
        self._api = api
        self._desired = desired
        self._pods = pods

    async def lift(self, pod: OwnPod, order: Order) -> None:
        """Raises a conflict if the pod has changed: it may have just succeeded, which counts."""
        if not (pod.tracked or pod.untracked):
            return
        metadata = {
            **pod.preconditions,
            "$deleteFromPrimitiveList/finalizers": [TRACKING_FINALIZER],
            "annotations": {UNTRACKED_FOR: order.decision},
        }
        patch = {
            "metadata": metadata,
            "status": {"conditions": [disruption("about to be evicted")]},
        }
        try:
            await self._api.patch(f"{pod.path}/status", patch, STRATEGIC_PATCH)
        except ApiError as error:
            if error.transient or error.status == HTTPStatus.CONFLICT:
                raise
            if error.status != HTTPStatus.NOT_FOUND:
                logger.warning(
                    "pod %s/%s will count in its Job: %s", pod.namespace, pod.name, error
                )

    def see_pod(self, pod: OwnPod) -> None:
        if self._stays_untracked(pod):
            self.queue.add(pod.uid)

    def _stays_untracked(self, pod: OwnPod) -> bool:
        # One that has ended may have done so because a peer was evicted. Its Job replaces it.
        if not pod.untracked or pod.terminating or self._pods.events[pod.uid].ended:
            return False
        order = self._desired.orders.get(pod.uid)
        return order is None or order.state is not PodState.PREEMPTED

    async def _restore(self, uid: str) -> None:
        if (pod := self._pods.own.get(uid)) and self._stays_untracked(pod):
            metadata = {
                **pod.preconditions,
                "finalizers": [TRACKING_FINALIZER],
                "annotations": {UNTRACKED_FOR: None},
            }
            status = {"conditions": [{"type": DISRUPTION_TARGET, "$patch": "delete"}]}
            patch = {"metadata": metadata, "status": status}
            await self._api.patch(f"{pod.path}/status", patch, STRATEGIC_PATCH)
