"""A Faust application on a pool's brokers, with no web server and no command line."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, cast

import faust
from faust.transport.drivers.aiokafka import Transport
from faust.types import TP, EventT

from fairtide.log.contract import LogError
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.processors.faust_worker.changelog import ChangelogWriter
from fairtide.processors.faust_worker.commits import PositionConsumer
from fairtide.processors.faust_worker.credentials import credentials
from fairtide.processors.faust_worker.isolation import CommittedReader
from fairtide.processors.faust_worker.table import Shard, Table, UnrecoveredTables
from fairtide.processors.faust_worker.topics import Topics, changelog_spec
from fairtide.processors.faust_worker.watchdog import Watchdog

_SESSION_TIMEOUT_MS = 10_000
_REQUEST_MARGIN_S = 2.0  # joining the group may take as long as a dead member's session
_METADATA_AGE_MS = 5_000  # a broker that has gone silent won't say that it was replaced
_GROUP = "keeping its place in the group"
_BATCH_EVENTS = 1_000
_NAP_S = 0.02
_STOP_S = 10.0
# Faust's defaults come to gigabytes for each table and partition.
_ROCKSDB = {"write_buffer_size": 4 << 20, "block_cache_size": 8 << 20, "max_open_files": 64}

Event = EventT[Any]


class _Consumer(PositionConsumer):
    def _new_consumer_thread(self) -> CommittedReader:
        return CommittedReader(self, loop=self.loop, beacon=self.beacon)

    def verify_event_path(self, now: float, tp: TP) -> None:
        """The watchdog looks for stalls. Faust's look can crash it in a rebalance."""

    @property
    def confirmed(self) -> bool:
        """Whether this worker is known to be a member still. After a pause it may not be."""
        age_s = time.monotonic() - cast(CommittedReader, self._thread).confirmed_at
        return age_s < self.app.conf.broker_session_timeout


class _Transport(Transport):
    Consumer = _Consumer


class _App(faust.App):
    def _new_transport(self) -> Any:
        return _Transport(self.conf.broker_consumer, self)


class Inbox:
    """An agent's events, in batches. One is delivered again unless it is passed to `done`."""

    def __init__(self, app: faust.App, topic: str) -> None:
        self._app = app
        self._topic = topic
        self._events: list[Event] = []
        channel = app.topic(topic)
        app.agent(channel, name=topic)(self._collect)

    @property
    def generation(self) -> int:
        """Rises by one at each rebalance of the workers."""
        return self._app.consumer_generation_id

    @property
    def settled(self) -> bool:
        """Whether this worker has its partitions."""
        return self.generation > 0 and not self._app.rebalancing

    def owns(self, partition: int) -> bool:
        return TP(self._topic, partition) in self._app.assignor.assigned_actives()

    def may_claim(self, partition: int) -> bool:
        """A worker that was replaced unawares would fence its successor, and slow it."""
        return self.settled and self.owns(partition) and self._consumer.confirmed

    def committed(self, partition: int) -> int:
        return self._consumer.committed(TP(self._topic, partition))

    def take(self) -> list[Event]:
        """None during a rebalance, after which the partitions are read from their commits."""
        if not self.settled:
            for event in self._events:
                event.ack()  # lets the rebalance go on, and commits nothing
            return []
        events, self._events = self._events, []
        return [event for event in events if event.message.generation_id == self.generation]

    def done(self, events: Iterable[Event]) -> None:
        """These, and all before them in their partitions, have had their whole effect."""
        for event in events:
            self._consumer.processed[event.message.tp] = event.message.offset + 1
            event.ack()

    @property
    def _consumer(self) -> _Consumer:
        return cast(_Consumer, self._app.consumer)

    async def _collect(self, stream: Any) -> None:
        async for event in stream.noack().events():
            self._events.append(event)
            while len(self._events) >= _BATCH_EVENTS:
                await asyncio.sleep(_NAP_S)


class Worker:
    """Make it inside the event loop, declare its inboxes and tables, and then `run` it."""

    def __init__(
        self, settings: KafkaSettings, group: str, folder: Path, watchdog: Watchdog
    ) -> None:
        self.settings, self.watchdog, self._group = settings, watchdog, group
        self.topics = Topics(settings)
        session_s = int(settings.properties.get("session.timeout.ms", _SESSION_TIMEOUT_MS)) / 1000
        request_s = max(session_s, _SESSION_TIMEOUT_MS / 1000) + _REQUEST_MARGIN_S
        hosts = [each.strip().rpartition("://")[2] for each in settings.brokers.split(",")]
        self.app = _App(
            settings.name(group),
            broker=[f"kafka://{host}" for host in hosts if host],
            broker_client_id=settings.properties.get("client.id", "fairtide"),
            broker_credentials=credentials(settings),
            broker_commit_interval=1.0,
            broker_heartbeat_interval=session_s / 5,
            broker_session_timeout=session_s,
            broker_request_timeout=request_s,
            broker_rebalance_timeout=max(30.0, session_s),
            consumer_metadata_max_age_ms=_METADATA_AGE_MS,
            datadir=folder,
            key_serializer="raw",
            value_serializer="raw",
            producer_request_timeout=request_s,  # Faust starts a producer, though it sends nothing
            store="rocksdb://",
            stream_recovery_delay=0.0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
            TableManager=UnrecoveredTables,
        )

    def inbox(self, topic: str) -> Inbox:
        """Of a topic of the pool. Workers share its partitions."""
        return Inbox(self.app, self.settings.name(topic))

    def table(self, name: str, partitions: int = 1) -> Table:
        """With as many partitions as the inbox that feeds it, so that one worker gets both."""
        table = Table(self.app, name, partitions, _ROCKSDB)
        spec = changelog_spec(table.changelog, partitions)
        if (found := self.topics.ensure(spec)) != partitions:
            raise LogError(
                f"topic {table.changelog} has {found} partitions, and its source has "
                f"{partitions}; stop all views, delete it, and start them again"
            )
        self.topics.check(spec)
        return table

    def shard(self, topic: str, partition: int, tables: Iterable[Table]) -> Shard:
        """The tables that a partition of an inbox feeds."""
        transactional_id = self.settings.name(f"{self._group}-{topic}-{partition}")
        new_writer = partial(ChangelogWriter, self.settings, transactional_id, partition)
        return Shard(list(tables), partition, new_writer, self.progress(topic))

    def progress(self, topic: str) -> Callable[[], None]:
        """What the processor of an inbox calls, to show that it is getting on or has no work."""
        note = partial(self.watchdog.note_progress, f"processing {topic}")
        note()
        return note

    async def run(self, stop: asyncio.Event, *processors: Callable[[], Awaitable[None]]) -> None:
        """Until told to stop, or until Faust or a processor fails or stalls, which raises."""
        processors += (self.watchdog.run, self._watch_membership)
        work = (stop.wait(), self._run_faust(), *(processor() for processor in processors))
        tasks = list(map(asyncio.ensure_future, work))
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
        finally:
            for task in tasks[2:]:
                task.cancel()
            cast(PositionConsumer, self.app.consumer).abandon()
            await asyncio.wait([asyncio.ensure_future(self.app.stop())], timeout=_STOP_S)
            for task in tasks:
                task.cancel()

    async def _watch_membership(self) -> None:
        self.watchdog.note_progress(_GROUP)
        while True:
            await asyncio.sleep(1)
            if not self.app.rebalancing and cast(_Consumer, self.app.consumer).confirmed:
                self.watchdog.note_progress(_GROUP)

    async def _run_faust(self) -> None:
        try:
            await self.app.start()
            await self.app.wait(asyncio.Event().wait())  # returns if it stops or crashes
            cause = self.app.crash_reason
        except Exception as error:  # noqa: BLE001 (Faust and aiokafka raise many kinds)
            cause = error
        raise LogError(self.settings.redact(f"the Faust worker stopped: {cause!r}"))
