"""One epoch of a bridge's work: from its first list until a rival, restore or upgrade ends it."""

import asyncio
import time
from collections.abc import Iterable

from fairtide.formats.metadata import Object, Origin
from fairtide.kube.api import Api
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.executor import DryRunExecutor, Executor
from fairtide.kube.mirror import Mirror
from fairtide.kube.orders import Standing
from fairtide.kube.policy_keeper import PolicyKeeper
from fairtide.kube.settings import Settings
from fairtide.kube.tables import StateEvent
from fairtide.kube.work import logger
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.events import ObjectKind, SyncEvent
from fairtide.model.state import version_of

CLAIM = ObjectKind.NAMESPACE  # the marker by which a bridge holds its cluster
TICK_SECONDS = 0.1

_VOUCHED = (ObjectKind.NODE, ObjectKind.POD)
_HEARTBEATS_BEFORE_SILENCE = 8
_MAX_HEARTBEAT_SECONDS = 15.0


class Superseded(Exception):  # noqa: N818
    """Another bridge has claimed the cluster since this one did."""


class Upgraded(Exception):  # noqa: N818
    """Another release leads the pool than the one for which the cluster was listed."""


def heartbeat_seconds(standing: Standing) -> float:
    silence_s = standing.policy.events.cluster_silent_after_seconds
    return min(silence_s / _HEARTBEATS_BEFORE_SILENCE, _MAX_HEARTBEAT_SECONDS)


class Session:
    """It acts only while its watches are healthy and the ledger has folded all that they listed.

    Until then an order may rest on a node that has filled up meanwhile, and be about to be
    withdrawn.
    """

    def __init__(
        self,
        api: Api,
        producer: EventProducer,
        desired: DesiredState,
        settings: Settings,
        origin: Origin,
    ) -> None:
        self.gate = asyncio.Event()
        self._desired = desired
        self._origin = origin
        self._mirror = Mirror(api, producer, settings, origin, self)
        self._executor = (
            DryRunExecutor(desired)
            if settings.dry_run
            else Executor(api, desired, self._mirror, producer, settings, self.gate)
        )
        self._keeper = (
            PolicyKeeper(api, producer, desired, producer.pool, settings.cluster)
            if settings.policy_from_objects
            else None
        )
        self._awaited: list[SyncEvent] = []  # the first markers since the watches became healthy

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._keeper:
                tasks.create_task(self._keeper.run())
                await self._keeper.go_first()
            tasks.create_task(self._mirror.run())
            tasks.create_task(self._executor.run())
            await self._beat()

    def ledger_changed(
        self, uids: Iterable[str], before: Standing, rejected: Iterable[StateEvent]
    ) -> None:
        self._mirror.resender.note(rejected)
        self._review_gate()
        self._executor.see_standing(before)
        for uid in uids:
            self.pod_changed(uid)

    def pod_changed(self, uid: str) -> None:
        self._executor.see_any_change(uid)
        if pod := self._mirror.pods.own.get(uid):
            self._executor.see_pod(pod)
            if order := self._desired.owed(uid):
                self._executor.consider(pod, order)

    def node_changed(self, name: str, raw: Object | None) -> None:
        self._executor.see_node(name, raw)

    def topology_changed(self, name: str, raw: Object | None) -> None:
        self._executor.see_topology(name, raw)

    def timed_out_workload_changed(self, ref: WorkloadRef, raw: Object) -> None:
        self._executor.see_timed_out_workload(ref, raw)

    def health_changed(self) -> None:
        if not self._mirror.healthy:
            self._awaited = []
        elif not self._awaited:
            self._mirror.renew(_VOUCHED)
            self._awaited = [self._mirror.markers[kind] for kind in _VOUCHED]
        self._review_gate()

    def _review_gate(self) -> None:
        standing = self._desired.standing
        sure = standing.current and bool(self._awaited) and not self._is_superseded()
        sure = sure and all(_covers(standing.markers.get(own.kind), own) for own in self._awaited)
        if sure and not self.gate.is_set():
            counts = len(self._mirror.nodes.events), len(self._mirror.pods.events)
            logger.info("in step with the cluster and the ledger: %d nodes, %d pods", *counts)
        (self.gate.set if sure else self.gate.clear)()

    def _is_superseded(self) -> bool:
        own, latest = self._mirror.markers.get(CLAIM), self._desired.standing.markers.get(CLAIM)
        return own is not None and latest is not None and version_of(latest) > version_of(own)

    async def _beat(self) -> None:
        beaten_at, revision = time.monotonic(), self._desired.standing.engine_revision
        while not self._is_superseded():
            standing = self._desired.standing
            # Before a pool's first round, nothing tells which release leads it.
            misjudged = standing.first_release_leads != self._origin.for_first_release
            if misjudged or 0 < revision < standing.engine_revision:
                raise Upgraded
            revision = standing.engine_revision
            await asyncio.sleep(TICK_SECONDS)
            if time.monotonic() - beaten_at >= heartbeat_seconds(self._desired.standing):
                beaten_at = time.monotonic()
                self._mirror.renew((CLAIM, *_VOUCHED) if self._mirror.healthy else (CLAIM,))
                if self.gate.is_set():
                    self._mirror.resender.send_some()
        raise Superseded


def _covers(folded: SyncEvent | None, sent: SyncEvent) -> bool:
    return folded is not None and folded.epoch == sent.epoch and folded.time_ms >= sent.time_ms
