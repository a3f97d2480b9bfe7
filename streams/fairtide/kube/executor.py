"""The way out: what is done about each order, for real or in a dry run."""

import asyncio
from contextlib import closing

from fairtide.formats.metadata import Object
from fairtide.kube.advertiser import Advertiser
from fairtide.kube.api import Api
from fairtide.kube.binder import Binder
from fairtide.kube.claim_writer import ClaimWriter
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.evictor import Evictor
from fairtide.kube.mirror import Mirror
from fairtide.kube.notices import Notices
from fairtide.kube.orders import Order, Standing
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.settings import Settings
from fairtide.kube.suspender import Suspender
from fairtide.kube.sweeper import Sweeper
from fairtide.kube.timeouts import Timeouts
from fairtide.kube.tracking import Tracking
from fairtide.kube.volcano_groups import Enqueuer
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.events import Outcome
from fairtide.model.rows import PodState


class DryRunExecutor:
    """A dry run's. It answers that nothing happened, so that the ledger follows the real cluster.

    A placement stays charged until the real scheduler binds the pod, or its deadline passes.
    """

    def __init__(self, desired: DesiredState) -> None:
        self._desired = desired

    def consider(self, pod: OwnPod, order: Order) -> None:
        if order.state in (PodState.PREEMPTED, PodState.WITHDRAWN):
            outcome = Outcome.KEPT if pod.node else Outcome.STOPPED
            self._desired.answer(pod.uid, order, outcome, "dry run")

    def see_any_change(self, uid: str) -> None:
        """No claim gets a volume or a device."""

    def see_pod(self, pod: OwnPod) -> None:
        """No pod is changed."""

    def see_node(self, name: str, raw: Object | None) -> None:
        """Nothing is advertised."""

    def see_topology(self, name: str, raw: Object | None) -> None:
        """Nothing is advertised."""

    def see_standing(self, before: Standing) -> None:
        """Nothing is advertised."""

    def see_timed_out_workload(self, ref: WorkloadRef, raw: Object) -> None:
        """No workload is changed."""

    async def run(self) -> None:
        """Nothing is queued."""


class Executor:
    """Carries orders out, while the gate is open."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        mirror: Mirror,
        producer: EventProducer,
        settings: Settings,
        gate: asyncio.Event,
    ) -> None:
        pods = mirror.pods
        advertiser = Advertiser(api, desired, mirror.holdings, mirror.topology_path, gate)
        notices = Notices(api, desired, pods, lambda: bool(len(binder.queue)), gate)
        writer = ClaimWriter(api, mirror.sight, mirror.claims.written)
        sweeper = Sweeper(api, writer, mirror.references.resource_claims, gate)
        pods.claims.deserted = sweeper.queue.add
        binder: Binder = Binder(
            api, desired, mirror, writer, settings.scheduler_name, advertiser, notices, gate
        )
        self._suspender = Suspender(api, desired, mirror, producer, settings.scheduler_name, gate)
        tracking = Tracking(api, desired, pods, gate)
        self._timeouts = Timeouts(api, desired, mirror, self._suspender, notices, gate)
        evictor = Evictor(
            api,
            desired,
            pods,
            notices,
            self._suspender,
            self._timeouts,
            tracking,
            gate,
            require_policy=settings.require_policy,
        )
        self._actors = (binder, evictor, notices)
        self._queues = (
            binder.queue,
            binder.preparation.queue,
            binder.pins.queue,
            sweeper.queue,
            evictor.queue,
            tracking.queue,
            Enqueuer(api, mirror.pending_groups, gate).queue,
            self._timeouts.queue,
            advertiser.queue,
            notices.statuses,
            notices.events,
        )
        self.see_any_change = binder.preparation.consider
        self.see_pod = tracking.see_pod
        self.see_node = advertiser.see_node
        self.see_topology = advertiser.see_topology
        self.see_timed_out_workload = self._timeouts.see_workload
        self._advertiser = advertiser
        self._pins = binder.pins

    def see_standing(self, before: Standing) -> None:
        self._advertiser.see_standing(before)
        self._timeouts.see_ledger()

    def consider(self, pod: OwnPod, order: Order) -> None:
        for actor in self._actors:
            actor.consider(pod, order)

    async def run(self) -> None:
        with closing(self._pins):
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._suspender.run())
                for queue in self._queues:
                    tasks.create_task(queue.run())
