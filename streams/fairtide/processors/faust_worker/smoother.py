"""The processor that reads `samples` and writes `usage`."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from faust.types import Message as Received

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Log, Message, Unavailable
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import UsageEvent, object_id
from fairtide.model.limits import MAX_EVENT_BYTES
from fairtide.model.policy import HOUR_MS, MINUTE_MS
from fairtide.processors.faust_worker.worker import Worker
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
        name = worker.settings.name(SAMPLES)
        self._table = worker.table("smoothed", worker.topics.ensure(name, _PARTITIONS, _RETENTION))
        self._inbox = worker.inbox(SAMPLES)
        self._log = log
        self._codec = Codec(log)
        self._codec.register([UsageEvent])
        self._dropped = 0
        self._warn_at = 0.0

    async def run(self) -> None:
        while True:
            await self._step()
            await asyncio.sleep(_NAP_S)

    async def _step(self) -> None:
        events = self._inbox.take()
        while events:
            try:
                # Events are sent before the state that says so is kept, and so are never lost.
                kept = await asyncio.to_thread(self._send, [event.message for event in events])
            except Unavailable as error:
                logger.warning("%s; trying again", error)
                await asyncio.sleep(_NAP_S)
                continue
            for partition, changes in kept.items():
                await self._table.write(changes, partition)
            self._inbox.done(events)
            return

    def _send(self, messages: Sequence[Received]) -> dict[int, dict[str, bytes | None]]:
        kept: dict[int, dict[str, bytes | None]] = defaultdict(dict)
        due = []
        self._codec.refresh()
        for message in messages:
            try:
                if usage := self._smooth(message, kept[message.partition]):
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
