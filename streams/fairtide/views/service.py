"""`fairtide views`: the Faust processors, and Redis kept in step with them."""

import asyncio
import gc
import logging
import signal
import time
from contextlib import ExitStack, closing

from fairtide.log.contract import Log, Unavailable
from fairtide.log.kafka import KafkaLog
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors.faust_worker.scratch import scratch_folder
from fairtide.processors.faust_worker.smoother import Smoother
from fairtide.processors.faust_worker.worker import Event, Worker
from fairtide.views.publisher import Publisher, Update
from fairtide.views.query import NotReady
from fairtide.views.store import Store
from fairtide.views.tabulator import TABLES, Tabulator

GROUP = "views"
_TURN_S = 0.1
_HEARTBEAT_S = 0.5
_EXIT_S = 30

logger = logging.getLogger("fairtide")


class RoundProcessor:
    """Works on the one worker that Kafka gives `rounds` to.

    A message only says how far to go. The rounds are read along their hash chain, so one that
    is torn, repeated or dropped in a rebalance does no harm.
    """

    def __init__(self, worker: Worker, log: Log, store: Store) -> None:
        self._tables = {key: worker.table(key.value) for key in TABLES}
        self._positions = worker.table("positions")  # so that tables that were lost are rebuilt
        self._inbox = worker.inbox(Topic.ROUNDS)
        self._log, self._store = log, store
        self._tabulator: Tabulator | None = None
        self._publisher = Publisher(store)
        self._generation = 0
        self._events: list[Event] = []
        self._published_at = 0.0
        self._outage = ""

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            try:
                await self._step()
            except Unavailable as error:
                logger.warning("%s; trying again", error)
            await asyncio.sleep(max(0.0, started + _TURN_S - time.monotonic()))

    async def _step(self) -> None:
        inbox = self._inbox
        if not inbox.settled:
            self._events = inbox.take()
            return
        self._events = self._events or inbox.take()
        if (tabulator := await self._own_tabulator()) is None:
            return
        end = max((event.message.offset + 1 for event in self._events), default=0)
        update = await asyncio.to_thread(tabulator.advance, end)
        for key, table in self._tables.items():
            await table.write(update.fields[key])
        if tabulator.position > self._stored_position():
            await self._positions.write({Topic.ROUNDS: b"%d" % tabulator.position})
        inbox.done(event for event in self._events if event.message.offset < tabulator.position)
        self._events = [each for each in self._events if each.message.offset >= tabulator.position]
        is_due = any(update.fields.values()) or time.monotonic() > self._published_at + _HEARTBEAT_S
        if tabulator.current and is_due and inbox.settled:
            await asyncio.to_thread(self._publish, tabulator, update)
        elif any(update.fields.values()):
            self._publisher = Publisher(self._store)  # it has missed an update, so it must refill

    async def _own_tabulator(self) -> Tabulator | None:
        inbox = self._inbox
        # After a missed rebalance, another worker may have written the tables meanwhile.
        if self._tabulator and not (inbox.owns(0) and inbox.generation <= self._generation + 1):
            self._tabulator.close()
            self._tabulator, self._publisher = None, Publisher(self._store)
        self._generation = inbox.generation
        if not self._tabulator and inbox.owns(0) and (self._events or inbox.committed(0)):
            self._tabulator = await asyncio.to_thread(
                Tabulator, self._log, self._stored_position(), lambda key: self._tables[key].items()
            )
        return self._tabulator

    def _stored_position(self) -> int:
        return int(self._positions.get(Topic.ROUNDS) or 0)

    def _publish(self, tabulator: Tabulator, update: Update) -> None:
        # Should anything fail, the next turn has a publisher that knows it must refill.
        publisher, self._publisher = self._publisher, Publisher(self._store)
        self._published_at = time.monotonic()
        try:
            if not publisher.amend(tabulator.head(), update):
                everything = tabulator.everything()
                publisher.refill(head := tabulator.head(), everything)
                logger.info("filled Redis at %s with round %d", self._store.where, head.round)
        except NotReady as error:
            if str(error) != self._outage:
                logger.warning("%s; it will be refilled when it answers", error)
            self._outage = str(error)
        else:
            self._publisher, self._outage = publisher, ""


def serve(settings: KafkaSettings, store: Store) -> None:
    """Until SIGTERM or SIGINT. Any `LogError` but an outage ends it, having lost nothing."""
    with ExitStack() as stack:
        rounds_log = stack.enter_context(closing(KafkaLog(settings, create=True)))
        usage_log = stack.enter_context(closing(KafkaLog(settings)))
        folder = stack.enter_context(scratch_folder())

        async def work() -> None:
            stop = asyncio.Event()
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, stop.set)
            worker = Worker(settings, GROUP, folder)
            rounds, samples = RoundProcessor(worker, rounds_log, store), Smoother(worker, usage_log)
            gc.freeze()  # Faust collects garbage once for each table in a rebalance
            logger.info("following pool %s", settings.pool)
            try:
                await worker.run(stop, rounds.run, samples.run)
            finally:
                signal.alarm(_EXIT_S)  # Faust's tasks can outlive being cancelled

        asyncio.run(work())
