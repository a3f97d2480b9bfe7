"""A bridge: one cluster's objects into a pool, and the pool's orders into the cluster.

    API server -> watch -> mirror -> event producer -> Kafka -> scheduler
    API server <- executor <- desired state <- order reader <- Kafka

Each start lists the cluster under a new epoch, so the ledger forgets whatever the list lacks, even
after a restore from a backup. Of two bridges of one cluster, the one with the later epoch works and
the other stands by. In the moment that both act, preconditions keep them from doing harm.
"""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress

from fairtide.formats.metadata import Origin
from fairtide.formats.times import wall_clock_ms
from fairtide.kube.api import Api
from fairtide.kube.credentials import Credentials
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.lease import Lease
from fairtide.kube.metrics import BridgeMetrics
from fairtide.kube.orders import OrderReader, Update
from fairtide.kube.permissions import check_access
from fairtide.kube.session import (
    CLAIM,
    TICK_SECONDS,
    Session,
    Superseded,
    Upgraded,
    heartbeat_seconds,
)
from fairtide.kube.settings import Settings
from fairtide.kube.sight import Regained
from fairtide.kube.watch import Rewound
from fairtide.kube.work import logger, patiently
from fairtide.log.kafka.log import KafkaLog
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.events import DRY_RUN_SOURCE
from fairtide.model.restores import RESTORE_SOURCE

_MISSED_HEARTBEATS = 3  # after which a standby takes over
_FLUSH_SECONDS = 5
_STUCK_SECONDS = 60
_DRY_RUN, _REAL = DRY_RUN_SOURCE, "bridge"  # how the events' source begins


class Bridge:
    """`open_log` is called twice, since reading and writing each have a thread."""

    def __init__(self, settings: Settings, pool: str, open_log: Callable[[], KafkaLog]) -> None:
        self._settings = settings
        self._open_log = open_log
        self._metrics = metrics = BridgeMetrics(pool, settings.cluster)
        self.registry = metrics.registry
        self._session: Session | None = None
        self._standing_by = False
        self._epoch = 0
        self._ticked_at = time.monotonic()
        metrics.working.set_function(lambda: self._working)

    @property
    def healthy(self) -> bool:
        """Whether its event loop runs. An outage elsewhere is no reason to restart it."""
        return time.monotonic() - self._ticked_at < _STUCK_SECONDS

    @property
    def ready(self) -> bool:
        return self._standing_by or self._working

    @property
    def _working(self) -> bool:
        session = self._session
        return session is not None and session.gate.is_set()

    async def run(self) -> None:
        """Work until cancelled. Raises `FairtideError` for what waiting can't mend."""
        settings = self._settings
        self._tick()
        async with AsyncExitStack() as stack:
            credentials = Credentials(settings.kubeconfig, settings.context)
            await credentials.load()
            self._api = Api(credentials, read_only=settings.dry_run)
            stack.push_async_callback(self._api.close)
            await check_access(
                self._api,
                node_selector=settings.node_selector,
                polls_metrics=bool(settings.metrics_interval_s),
                scheduler_name=settings.scheduler_name,
                policy_from_objects=settings.policy_from_objects,
            )
            self._source = await patiently(self._identify)
            log = self._open_log()
            self._producer = EventProducer(log)
            stack.callback(self._producer.close)
            holder = (
                f"the bridge {settings.cluster!r} of pool {log.pool!r} "
                f"(prefix {log.settings.prefix!r}, Kafka cluster {log.cluster_id()})"
            )
            self._lease = Lease(self._api, settings.scheduler_name, holder)
            self._metrics.unsent.set_function(lambda: self._producer.backlog)
            self._desired = DesiredState(
                settings.cluster, self._source, self._producer, self._metrics.count
            )
            await self._serve()

    def _tick(self) -> None:
        self._ticked_at = time.monotonic()
        asyncio.get_running_loop().call_later(1, self._tick)

    async def _identify(self) -> str:
        """The events' source. By convention, a cluster is known by the uid of kube-system."""
        query = {"fieldSelector": "metadata.name=kube-system"}
        found = (await self._api.get("/api/v1/namespaces", query))["items"]
        role = _DRY_RUN if self._settings.dry_run else _REAL
        return "/".join((role, *(each["metadata"]["uid"] for each in found)))

    async def _serve(self) -> None:
        loop, stop = asyncio.get_running_loop(), threading.Event()
        reader = OrderReader(
            self._open_log(),
            self._settings.cluster,
            lambda update: loop.call_soon_threadsafe(self._take, update),
            advises=not self._settings.dry_run,
            follows_queues=self._settings.policy_from_objects and not self._settings.dry_run,
        )
        tasks = [
            asyncio.create_task(work)
            for work in (self._work(), asyncio.to_thread(reader.run, stop), self._producer.run())
        ]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            done.pop().result()
        except BaseExceptionGroup as errors:
            raise _first_explained(errors) from None
        finally:
            stop.set()
            tasks[0].cancel()
            with suppress(TimeoutError):  # what is lost here, the next start finds out again
                await asyncio.wait_for(self._producer.drain(down_to=0), _FLUSH_SECONDS)
            tasks[2].cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _take(self, update: Update) -> None:
        before = self._desired.standing
        changed = self._desired.take(update)
        if self._session:
            self._session.ledger_changed(changed, before, update.rejected)

    async def _work(self) -> None:
        while not self._desired.standing.current:
            await asyncio.sleep(TICK_SECONDS / 10)
        async with asyncio.TaskGroup() as tasks:
            if not self._settings.dry_run:
                self._refuse_a_taken_name()
                await self._lease.take()
                tasks.create_task(self._lease.keep())
            await self._take_turns()

    async def _take_turns(self) -> None:
        while True:
            self._refuse_a_taken_name()
            try:
                await self._work_one_term()
            except* Rewound as found:
                logger.warning("the cluster was restored: %s", _first_explained(found))
            except* Upgraded:
                logger.info("another release leads the pool, so everything is sent again")
            except* Regained:
                logger.info("devices or volumes can be read now, so everything is sent again")
            except* Superseded:
                await self._stand_by()

    def _refuse_a_taken_name(self) -> None:
        """A newcomer takes over, unless it is of another cluster or would stop real work."""
        standing = self._desired.standing
        claim = standing.markers.get(CLAIM)
        lapse_s = _MISSED_HEARTBEATS * heartbeat_seconds(standing)
        if (
            claim is None
            or claim.source == self._source
            or wall_clock_ms() > claim.time_ms + 1000 * lapse_s
        ):
            return
        if claim.source.partition("/")[2] != self._source.partition("/")[2]:
            holder, option = "another cluster", "--cluster"
        elif self._settings.dry_run:
            holder, option = "a bridge that is no dry run", "--pool"
        else:
            return
        raise InputError(
            f"the name {claim.cluster!r} is in use in this pool by {holder}: choose another "
            f"{option}, or stop that bridge and wait {lapse_s:g} seconds"
        )

    async def _work_one_term(self) -> None:
        # The clock covers epochs that are still on their way to the ledger.
        known = [marker.epoch for marker in self._desired.standing.markers.values()]
        self._epoch = max(wall_clock_ms(), 1 + max([self._epoch, *known]))
        cluster, server = self._settings.cluster, self._api.credentials.server
        logger.info("listing cluster %s at %s, as epoch %d", cluster, server, self._epoch)
        origin = Origin(
            cluster=cluster,
            epoch=self._epoch,
            bridged=True,
            for_first_release=self._desired.standing.first_release_leads,
            source=self._source,
            scheduler_name=self._settings.scheduler_name,
        )
        self._session = Session(self._api, self._producer, self._desired, self._settings, origin)
        try:
            await self._session.run()
        finally:
            self._session = None

    async def _stand_by(self) -> None:
        """Return once the holder of the claim has gone silent, or has no right to it."""
        claim, heard_at = None, 0.0
        while not self._outranks_the_holder():
            if not self._standing_by:
                logger.info("standing by: a newer bridge has taken over the cluster")
                self._standing_by = True
            standing = self._desired.standing
            if standing.markers.get(CLAIM) != claim or not standing.current:
                claim, heard_at = standing.markers.get(CLAIM), time.monotonic()
            if time.monotonic() - heard_at > _MISSED_HEARTBEATS * heartbeat_seconds(standing):
                break
            await asyncio.sleep(TICK_SECONDS)
        self._standing_by = False

    def _outranks_the_holder(self) -> bool:
        """Only its like is worth standing by for. Raises if this bridge must give way for good."""
        claim = self._desired.standing.markers.get(CLAIM)
        if claim is None or claim.source == self._source:
            return False
        if claim.source == RESTORE_SOURCE:
            logger.info("the pool was restored, so everything is sent again")
            return True
        role = claim.source.partition("/")[0]
        if self._settings.dry_run and role != _DRY_RUN:
            raise InputError(
                f"this dry run ends, since a real bridge has taken over {claim.cluster!r} in this "
                "pool: to go on, choose another --pool"
            )
        self._refuse_a_taken_name()
        if role == _DRY_RUN and not self._settings.dry_run:
            logger.info("taking the cluster back from a dry run")
            return True
        return False


def _first_explained(errors: BaseExceptionGroup[BaseException]) -> BaseException:
    """Task groups wrap errors. One with a message for people is unwrapped."""
    first: BaseException = errors
    while isinstance(first, BaseExceptionGroup):
        first = first.exceptions[0]
    return first if isinstance(first, FairtideError | Rewound) else errors
