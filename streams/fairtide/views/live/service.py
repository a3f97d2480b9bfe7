"""`fairtide views`: the Faust processors, and Redis kept in step with them."""

import asyncio
import faulthandler
import gc
import logging
import signal
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing

from fairtide.log.contract import Log, LogError, Trimmed, Unavailable
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors.faust_worker.scratch import scratch_folder
from fairtide.processors.faust_worker.smoother import Smoother
from fairtide.processors.faust_worker.watchdog import Watchdog
from fairtide.processors.faust_worker.worker import Event, Worker
from fairtide.views.live.publisher import Publisher, Update
from fairtide.views.live.store import Key, Store
from fairtide.views.live.tabulator import TABLES, Tabulator
from fairtide.views.query import NotReady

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

    def __init__(self, worker: Worker, log: Log, store: Store, exports: Sequence[Log]) -> None:
        self._tables = {key: worker.table(key.value) for key in TABLES}
        self._shard = worker.shard(Topic.ROUNDS, 0, self._tables.values())
        self._inbox = worker.inbox(Topic.ROUNDS)
        self._note_progress = worker.progress(Topic.ROUNDS)
        self._log, self._store, self._exports = log, store, exports
        self._tabulator: Tabulator | None = None
        self._publisher = Publisher(store)
        self._events: list[Event] = []
        self._published_at = 0.0
        self._outage = ""

    async def run(self) -> None:
        while True:
            started = time.monotonic()
            try:
                await self._step()
                self._note_progress()
            except (Unavailable, Trimmed) as error:
                logger.warning("%s; trying again", error)
                await self._shard.release()  # a round may be half taken, so start from the tables
            await asyncio.sleep(max(0.0, started + _TURN_S - time.monotonic()))

    async def _step(self) -> None:
        inbox = self._inbox
        if not inbox.settled:
            self._events = inbox.take()
            return
        self._events = self._events or inbox.take()
        if (tabulator := await self._own_tabulator()) is None:
            return
        update = await asyncio.to_thread(self._advance, tabulator)
        # Should anything fail, the next turn has a publisher that knows it must refill.
        publisher, self._publisher = self._publisher, Publisher(self._store)
        await self._shard.write({table: update.fields[key] for key, table in self._tables.items()})
        inbox.done(event for event in self._events if event.message.offset < tabulator.position)
        self._events = [each for each in self._events if each.message.offset >= tabulator.position]
        if not any(update.fields.values()) and time.monotonic() < self._published_at + _HEARTBEAT_S:
            self._publisher = publisher
        elif tabulator.current:
            await self._publish(publisher, tabulator, update)

    def _advance(self, tabulator: Tabulator) -> Update:
        end = max((event.message.offset + 1 for event in self._events), default=0)
        # Faust takes longer than the log's own client to get past a lost broker.
        if end <= tabulator.position and tabulator.current and tabulator.has_more():
            end = self._log.ends([Topic.ROUNDS])[Topic.ROUNDS]
        return tabulator.advance(end)

    async def _own_tabulator(self) -> Tabulator | None:
        inbox, shard = self._inbox, self._shard
        if not inbox.owns(0):
            self._events = []
            await shard.release()
        if self._tabulator and not shard.claimed:
            self._tabulator.close()
            self._tabulator, self._publisher = None, Publisher(self._store)
        if not self._tabulator and inbox.may_claim(0) and (self._events or inbox.committed(0)):
            await shard.claim()
            self._tabulator = await asyncio.to_thread(
                Tabulator,
                self._log,
                lambda key: self._tables[key].items(),
                self._exports,
                self._note_progress,
            )
        return self._tabulator

    async def _publish(self, publisher: Publisher, tabulator: Tabulator, update: Update) -> None:
        self._published_at = time.monotonic()
        try:
            head = await asyncio.to_thread(tabulator.head)
            if not await asyncio.to_thread(publisher.amend, head, update):
                await asyncio.to_thread(publisher.claim)
                positions = self._tables[Key.POSITIONS]
                await self._shard.write({positions: positions.items()})  # fails if it was fenced
                everything = await asyncio.to_thread(tabulator.everything)
                head = await asyncio.to_thread(tabulator.head)
                if not await asyncio.to_thread(publisher.refill, head, everything):
                    return
                logger.info("filled Redis at %s with round %d", self._store.where, head.round)
        except NotReady as error:
            if str(error) != self._outage:
                logger.warning("%s; it will be refilled when it answers", error)
            self._outage = str(error)
        else:
            self._publisher, self._outage = publisher, ""


def serve(
    settings: KafkaSettings, store: Store, exports: Sequence[Log], watchdog: Watchdog
) -> None:
    """Until SIGTERM or SIGINT. Any `LogError` but a short outage ends it, having lost nothing."""

    async def work(stack: ExitStack) -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT):  # first, since PID 1 has no default handlers
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        rounds_log = stack.enter_context(closing(KafkaLog(settings, create=True)))
        usage_log = stack.enter_context(closing(KafkaLog(settings)))
        worker = Worker(settings, GROUP, stack.enter_context(scratch_folder()), watchdog)
        rounds = RoundProcessor(worker, rounds_log, store, exports)
        samples = Smoother(worker, usage_log)
        gc.freeze()  # Faust collects garbage once for each table in a rebalance
        logger.info("following pool %s", settings.pool)
        await worker.run(stop, rounds.run, samples.run)

    with ExitStack() as stack, asyncio.Runner() as runner:
        try:
            runner.run(work(stack))
        except LogError as error:
            logger.error("stopping: %s", error)
            raise
        finally:
            # Faust's tasks can outlive being cancelled. This exits with no signal, which PID 1
            # would ignore, and shows where each thread was stuck.
            faulthandler.dump_traceback_later(_EXIT_S, exit=True)
