"""A Faust application on a pool's brokers, with no web server and no command line."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from typing import Any, cast

import faust
from faust.transport.drivers.aiokafka import Transport
from faust.types import TP, EventT

from fairtide.log.contract import LogError
from fairtide.log.kafka_settings import MAX_BATCH_BYTES, KafkaSettings
from fairtide.processors.faust_worker.commits import PositionConsumer
from fairtide.processors.faust_worker.credentials import credentials
from fairtide.processors.faust_worker.isolation import CommittedReader
from fairtide.processors.faust_worker.table import Table
from fairtide.processors.faust_worker.topics import CHANGELOG, Topics

_SESSION_TIMEOUT_MS = 10_000
_BATCH_EVENTS = 1_000
_NAP_S = 0.02
_STOP_S = 10.0
# Faust's defaults come to gigabytes for each table and partition.
_ROCKSDB = {"write_buffer_size": 4 << 20, "block_cache_size": 8 << 20, "max_open_files": 64}

Event = EventT[Any]


class _Consumer(PositionConsumer):
    def _new_consumer_thread(self) -> CommittedReader:
        return CommittedReader(self, loop=self.loop, beacon=self.beacon)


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
        """Whether this worker has its partitions, and has recovered their tables."""
        return self.generation > 0 and not self._app.rebalancing

    def owns(self, partition: int) -> bool:
        return TP(self._topic, partition) in self._app.assignor.assigned_actives()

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
    def _consumer(self) -> PositionConsumer:
        return cast(PositionConsumer, self._app.consumer)

    async def _collect(self, stream: Any) -> None:
        async for event in stream.noack().events():
            self._events.append(event)
            while len(self._events) >= _BATCH_EVENTS:
                await asyncio.sleep(_NAP_S)


class Worker:
    """Make it inside the event loop, declare its inboxes and tables, and then `run` it."""

    def __init__(self, settings: KafkaSettings, group: str, folder: Path) -> None:
        self.settings = settings
        self.topics = Topics(settings)
        session_s = int(settings.properties.get("session.timeout.ms", _SESSION_TIMEOUT_MS)) / 1000
        hosts = [each.strip().rpartition("://")[2] for each in settings.brokers.split(",")]
        self.app = _App(
            settings.name(group),
            broker=[f"kafka://{host}" for host in hosts if host],
            broker_client_id=settings.properties.get("client.id", "fairtide"),
            broker_credentials=credentials(settings.properties),
            broker_commit_interval=1.0,
            broker_heartbeat_interval=session_s / 5,
            broker_session_timeout=session_s,
            broker_request_timeout=max(30.0, session_s),
            broker_rebalance_timeout=max(30.0, session_s),
            datadir=folder,
            key_serializer="raw",
            value_serializer="raw",
            producer_acks=-1,
            producer_linger=0.005,
            producer_max_batch_size=256 << 10,
            producer_max_request_size=MAX_BATCH_BYTES,
            store="rocksdb://",
            stream_recovery_delay=0.0,
            table_standby_replicas=0,
            topic_allow_declare=False,
            topic_disable_leader=True,
            web_enabled=False,
        )

    def inbox(self, topic: str) -> Inbox:
        """Of a topic of the pool. Workers share its partitions."""
        return Inbox(self.app, self.settings.name(topic))

    def table(self, name: str, partitions: int = 1) -> Table:
        """With as many partitions as the inbox that feeds it, so that one worker gets both."""
        table = Table(self.app, name, partitions, _ROCKSDB)
        if (found := self.topics.ensure(table.changelog, partitions, CHANGELOG)) != partitions:
            raise LogError(
                f"topic {table.changelog} has {found} partitions, and its source has "
                f"{partitions}; stop all views, delete it, and start them again"
            )
        return table

    async def run(self, stop: asyncio.Event, *processors: Callable[[], Awaitable[None]]) -> None:
        """Until told to stop, or until Faust or a processor fails, which raises."""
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

    async def _run_faust(self) -> None:
        try:
            await self.app.start()
            await self.app.wait(asyncio.Event().wait())  # returns if it stops or crashes
            cause = self.app.crash_reason
        except Exception as error:  # noqa: BLE001 (Faust and aiokafka raise many kinds)
            cause = error
        raise LogError(self.settings.redact(f"the Faust worker stopped: {cause!r}"))
