"""Reading every team's topic with one consumer, so that none waits for another.

An open transaction holds back only its own topic. One with a full backlog is not fetched, which
also drops what the consumer had queued of it.
"""

import logging
from collections.abc import Callable
from contextlib import suppress

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from fairtide.gateway.team_stream import TeamStream
from fairtide.gateway.topics import Found
from fairtide.log.contract import Record, Span, Unavailable
from fairtide.log.kafka.client import Diagnosis, close_in_time
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.side_topics import team_topic

_FULL_MESSAGES = 4_000
_FULL_BYTES = 2 << 20
_MESSAGES_AT_ONCE = 500
_FETCHES_A_TURN = 20
_ASK_S = 1.0
_TUNING = {
    "fetch.wait.max.ms": "100",  # a topic that is fetched again waits out the request in flight
    "max.partition.fetch.bytes": str(256 << 10),
    "topic.metadata.refresh.interval.ms": "10000",  # a replaced leader may go on answering
}

logger = logging.getLogger("fairtide")


class Inbox:
    def __init__(
        self, settings: KafkaSettings, new_stream: Callable[[str, str], TeamStream]
    ) -> None:
        self.streams: dict[str, TeamStream] = {}  # by the name of the topic, as are the others
        self.faults: dict[str, str] = {}
        self._settings, self._new_stream = settings, new_stream
        self._found: Found | None = None
        self._fetched: set[str] = set()
        self._full: set[str] = set()
        self._ends: dict[str, int] = {}
        self._diagnosis = Diagnosis(settings)
        self._consumer = self._diagnosis.connect(Consumer, settings.reader_config() | _TUNING)

    def follow(self, found: Found) -> None:
        """Read these topics. Each new look also gives those that failed another try."""
        if found is self._found:
            return
        self._found = found
        wanted = {
            self._settings.name(team_topic(t)): (t, id_) for t, id_ in found.topic_ids.items()
        }
        for name, stream in list(self.streams.items()):
            if wanted.get(name) != (stream.team, stream.topic_id):
                self._stop(name)
                self._full.discard(name)
                self._ends.pop(name, None)
                self.faults.pop(name, None)
                del self.streams[name]
        for name in wanted.keys() - self._fetched - self._full:
            self.streams[name] = self.streams.get(name) or self._new_stream(*wanted[name])
            self._start(name)
        for name in self._full & found.ends.keys():  # no fetch tells how those grow
            self._ends[name] = max(self._ends[name], found.ends[name])

    def fetch(self, wait_s: float) -> None:
        """Add what has arrived to the streams, waiting a while if nothing has."""
        for name in [name for name in self._full if _fullness(self.streams[name]) < 0.5]:
            self._full.remove(name)
            self._start(name)
        if (first := self._consumer.poll(wait_s)) is None:
            return
        messages = [first]
        for _ in range(_FETCHES_A_TURN):
            messages += self._consumer.consume(_MESSAGES_AT_ONCE, 0)
            if not messages:
                return
            for message in messages:
                self._take(message)
            for name in self._fetched.intersection(each.topic() for each in messages):
                self._note_end(name)
                if _fullness(self.streams[name]) >= 1:
                    self._stop(name)
                    self._full.add(name)
            messages = []

    def lag(self) -> dict[str, int]:
        """By team, as far as is known."""
        for name in self._fetched:
            self._note_end(name)
        return {
            stream.team: max(0, self._ends.get(name, 0) - stream.place.offset)
            for name, stream in self.streams.items()
        }

    def close(self) -> None:
        close_in_time(self._consumer.close)

    def _start(self, name: str) -> None:
        self._consumer.incremental_assign([TopicPartition(name, 0, self.streams[name].read_to)])
        self._fetched.add(name)

    def _stop(self, name: str) -> None:
        if name in self._fetched:
            self._consumer.incremental_unassign([TopicPartition(name, 0)])
            self._fetched.remove(name)

    def _note_end(self, name: str) -> None:
        _, end = self._consumer.get_watermark_offsets(TopicPartition(name, 0), cached=True)
        self._ends[name] = max(self._ends.get(name, 0), end)

    def _take(self, message: Message) -> None:
        name, offset, error = message.topic() or "", message.offset() or 0, message.error()
        if name not in self._fetched:
            return
        stream = self.streams[name]
        if error and error.code() != KafkaError._PARTITION_EOF:
            self._handle(name, error)
            return
        if self.faults:
            self.faults.pop(name, None)
        if not error and offset >= stream.read_to:
            stream.add(Record(offset, message.value() or b""))
        elif offset > stream.read_to:  # past the markers of a team's own transactions
            stream.add(offset)

    def _handle(self, name: str, error: KafkaError) -> None:
        stream = self.streams[name]
        if error.code() == KafkaError._AUTO_OFFSET_RESET:
            self._stop(name)
            with suppress(KafkaException):
                start, _ = self._consumer.get_watermark_offsets(TopicPartition(name, 0), _ASK_S)
                if start > stream.read_to:
                    stream.add(Span(stream.read_to, start))
                    self._start(name)
                    return
            fault = f"topic {name} has no offset {stream.read_to}: it was cut short, or made anew"
        else:
            explained = self._diagnosis.explain(error, f"read topic {name}")
            if isinstance(explained, Unavailable):  # the client mends those by itself
                return
            self._stop(name)
            fault = str(explained)
        if name not in self.faults:
            logger.warning("pool %s: %s", self._settings.pool, fault)
        self.faults[name] = fault


def _fullness(stream: TeamStream) -> float:
    return max(len(stream.backlog) / _FULL_MESSAGES, stream.backlog_bytes / _FULL_BYTES)
