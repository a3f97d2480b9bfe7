"""Events on their way to Kafka: in order, in batches, and none dropped."""

import asyncio
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Protocol

from msgspec.structs import replace

from fairtide.kube.work import Complaint, backoff_seconds
from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Log, Message, Unavailable
from fairtide.log.schemas import INPUT_TYPES
from fairtide.log.topics import Topic
from fairtide.model.events import Event, OutcomeEvent, PodEvent, topic_of
from fairtide.model.limits import MAX_EVENT_BYTES
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, Shape

# The scheduler never reads a node without the pods that were written before it.
_ORDER = (Topic.PODS, Topic.NODES, Topic.USAGE)
# Each batch costs the scheduler a round, so a busy bridge gathers for this long.
_BATCH_SECONDS = 0.1
# In a burst of binds, most events only confirm what the ledger has already charged.
_BURST_OUTCOMES = 20
_BURST_BATCH_SECONDS = 0.5
_MAX_BACKLOG = 50_000
_TOO_LARGE = Blocker(Wait.UNSUPPORTED, f"its constraints take over {MAX_EVENT_BYTES:,} bytes")


class Sender(Protocol):
    """The producer, or something in front of it."""

    def send(self, event: Event) -> None: ...


@dataclass(eq=False)
class _Deferral:
    matches: Callable[[Event], bool]
    events: list[Event] = field(default_factory=list)


class EventProducer:
    """Owns the log, which only its own thread uses."""

    def __init__(self, log: Log) -> None:
        self.backlog = 0  # events that aren't durable yet
        self.pool = log.pool
        self._log = log
        self._thread = ThreadPoolExecutor(1, "producer")
        self._registered = False
        self._gathered: dict[str, list[Message]] = {}
        self._fenced: list[dict[str, list[Message]]] = []  # batches to write before those
        self._deferrals: list[_Deferral] = []  # from the oldest
        self._outcomes = 0  # among those gathered
        self._arrived = asyncio.Event()
        self._written = asyncio.Event()
        self._complain = Complaint("write to Kafka")

    def send(self, event: Event) -> None:
        self._send_after(self._deferrals, event)

    @contextmanager
    def deferring(self, matches: Callable[[Event], bool]) -> Iterator[None]:
        """The events that match wait until it ends. One that begins later doesn't hold them up."""
        self._deferrals.append(deferral := _Deferral(matches))
        try:
            yield
        finally:
            older = self._deferrals[: self._deferrals.index(deferral)]
            self._deferrals.remove(deferral)
            for event in deferral.events:
                self._send_after(older, event)

    @contextmanager
    def diverting(self, matches: Callable[[Event], bool]) -> Iterator[list[Event]]:
        """The events that match go to the list instead, for the caller to send afterwards."""
        self._deferrals.append(deferral := _Deferral(matches))
        try:
            yield deferral.events
        finally:
            self._deferrals.remove(deferral)

    def fence(self) -> None:
        """Pods that are sent from now on are written after the nodes that have been sent."""
        if Topic.NODES in self._gathered:
            self._fenced.append(self._gathered)
            self._gathered = {}

    def _send_after(self, deferrals: list[_Deferral], event: Event) -> None:
        for deferral in reversed(deferrals):
            if deferral.matches(event):
                deferral.events.append(event)
                return
        value = encode(event)
        if len(value) > MAX_EVENT_BYTES and isinstance(event, PodEvent) and event.shape:
            # It would be rejected, and its room would go uncounted.
            held = event.shape
            shape = Shape(requests=held.requests, foreign=held.foreign, blockers=(_TOO_LARGE,))
            value = encode(replace(event, shape=shape))
        # The scheduler rejects any other event that is too large, and says why, whatever it holds.
        self._gathered.setdefault(topic_of(event), []).append(Message(value[: MAX_EVENT_BYTES + 1]))
        self.backlog += 1
        self._outcomes += isinstance(event, OutcomeEvent)
        self._arrived.set()

    async def drain(self, down_to: int = _MAX_BACKLOG) -> None:
        """Wait for Kafka. A watch that does so holds its events back in the API server."""
        while self.backlog > down_to:
            self._written.clear()
            await self._written.wait()

    async def append_once(self, topic: Topic, messages: list[Message]) -> int:
        """Out of turn, and a failure is the caller's. Returns where the topic ended before."""

        def append() -> int:
            end = self._log.span(topic).end
            self._append(topic, messages)
            return end

        return await asyncio.wrap_future(self._thread.submit(append))

    async def run(self) -> None:
        while True:
            await self._arrived.wait()
            self._arrived.clear()
            batches, self._fenced, self._gathered = [*self._fenced, self._gathered], [], {}
            in_burst, self._outcomes = self._outcomes >= _BURST_OUTCOMES, 0
            for batch, topic in product(batches, _ORDER):
                if messages := batch.get(topic):
                    await self._deliver(topic, messages)
                    self.backlog -= len(messages)
            self._written.set()
            await asyncio.sleep(_BURST_BATCH_SECONDS if in_burst else _BATCH_SECONDS)

    def close(self) -> None:
        self._thread.submit(self._log.close)
        self._thread.shutdown()

    async def _deliver(self, topic: Topic, messages: list[Message]) -> None:
        failures = 0
        while True:
            try:
                return await asyncio.wrap_future(self._thread.submit(self._append, topic, messages))
            except Unavailable as error:  # some may have landed, and repeating them is harmless
                self._complain(f"{error}; trying again")
                await asyncio.sleep(backoff_seconds(failures))
                failures += 1

    def _append(self, topic: Topic, messages: list[Message]) -> None:
        if not self._registered:
            Codec(self._log).register(INPUT_TYPES)
            self._registered = True
        self._log.append(topic, messages)
