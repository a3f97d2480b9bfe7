"""The processor that reads `samples` and writes `usage`."""

import asyncio
import logging
import time
from collections.abc import Sequence

import msgspec
from faust.types import Message as Received

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Log, Message, Unavailable
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import UsageEvent, object_id
from fairtide.model.limits import MAX_EVENT_BYTES
from fairtide.model.policy import HOUR_MS, MINUTE_MS
from fairtide.processors.faust_worker.worker import Event, Worker
from fairtide.processors.smoothing import Smoothed, smooth

SAMPLES = "samples"
_PARTITIONS = 4
_RETENTION = {"retention.ms": str(6 * HOUR_MS), "segment.ms": str(HOUR_MS)}
_MOST_AHEAD_MS = 5 * MINUTE_MS  # a later sample would make all after it look old
_NAP_S = 0.1
_WARN_EVERY_S = 10.0

logger = logging.getLogger("fairtide")


class Smoother:
    def __init__(self, worker: Worker, log: Log) -> None:
        spec = TopicSpec(worker.settings.name(SAMPLES), _PARTITIONS, tuning=_RETENTION)
        partitions = worker.topics.ensure(spec)
        self._table = worker.table("smoothed", partitions)
        self._shards = [worker.shard(SAMPLES, each, [self._table]) for each in range(partitions)]
        self._note_progress = worker.progress(SAMPLES)
        self._events: list[Event] = []
        self._inbox = worker.inbox(SAMPLES)
        self._log = log
        self._codec = Codec(log)
        self._codec.register([UsageEvent])
        self._dropped = 0
        self._warn_at = 0.0

    async def run(self) -> None:
        while True:
            try:
                await self._step()
                self._note_progress()
            except Unavailable as error:
                logger.warning("%s; trying again", error)
            await asyncio.sleep(_NAP_S)

    async def _step(self) -> None:
        inbox = self._inbox
        if not inbox.settled:
            self._events = inbox.take()
            return
        self._events = self._events or inbox.take()
        for partition, shard in enumerate(self._shards):
            events = [each for each in self._events if each.message.partition == partition]
            if not inbox.owns(partition):
                await shard.release()
            elif events:
                if not shard.claimed:
                    if not inbox.may_claim(partition):
                        continue
                    await shard.claim()
                # Events are sent before the state that says so is kept, and so are never lost.
                kept = await asyncio.to_thread(self._send, [event.message for event in events])
                await shard.write({self._table: kept})
                inbox.done(events)
            self._events = [each for each in self._events if each.message.partition != partition]

    def _send(self, messages: Sequence[Received]) -> dict[str, bytes | None]:
        kept: dict[str, bytes | None] = {}
        due = []
        self._codec.refresh()
        for message in messages:
            try:
                if usage := self._smooth(message, kept):
                    due.append(Message(encode(usage)))
            except InputError as error:
                self._drop(message, error)
        if due:
            self._log.append(Topic.USAGE, due)
        return kept

    def _smooth(self, message: Received, changes: dict[str, bytes | None]) -> UsageEvent | None:
        sample = self._sample(message)
        node = object_id(sample.cluster, sample.name)
        stored = changes[node] if node in changes else self._table.get(node, message.partition)
        known = msgspec.msgpack.decode(stored, type=Smoothed) if stored else None
        state, usage = smooth(known, sample)
        if state is not known:
            packed = msgspec.msgpack.encode(state) if state else None
            if packed and len(packed) > MAX_EVENT_BYTES:
                raise InputError(f"smoothed, it is over the limit of {MAX_EVENT_BYTES:,} bytes")
            changes[node] = packed
        return usage

    def _sample(self, message: Received) -> UsageEvent:
        sample = self._codec.decode_event(Topic.USAGE, message.value or b"")
        if not isinstance(sample, UsageEvent):
            raise InputError(f"a {type(sample).__name__} is no sample")
        node = object_id(sample.cluster, sample.name)
        if message.key != node.encode():
            raise InputError(f"its key must be {node!r}, to keep a node's samples together")
        if sample.time_ms > time.time() * 1000 + _MOST_AHEAD_MS:
            raise InputError("its time is more than five minutes ahead")
        return sample

    def _drop(self, message: Received, cause: Exception) -> None:
        self._dropped += 1
        if time.monotonic() >= self._warn_at:
            self._warn_at = time.monotonic() + _WARN_EVERY_S
            place = (self._dropped, message.partition, message.offset, str(cause))
            logger.warning("%d samples dropped; the last, partition %d offset %d: %r", *place)
