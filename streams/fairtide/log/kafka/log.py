"""A pool's log on Apache Kafka."""

from collections import deque
from collections.abc import Generator, Mapping, Sequence
from contextlib import ExitStack

from confluent_kafka import KafkaException

from fairtide.log.contract import (
    Fenced,
    Follower,
    Message,
    PastEnd,
    Record,
    Span,
    Trimmed,
    Writer,
    check_sizes,
)
from fairtide.log.follower import Cursor, FairFollower, check_position
from fairtide.log.kafka.client import close_in_time
from fairtide.log.kafka.cursor import KafkaCursor
from fairtide.log.kafka.sender import Sender
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.kafka.writer import KafkaWriter
from fairtide.log.topics import Topic

# A read that starts this near to where the last one stopped goes on with its consumer.
_REUSE_OFFSETS = 1_000
_FIRST_WINDOW_OFFSETS = 16
_WINDOW_OFFSETS = 16_384
_WINDOW_BYTES = 16 << 20


class KafkaLog:
    """Connects to a pool. With `create`, makes the topics it lacks and checks all their settings.

    Without it, only `home` and the topics used are touched, so narrow ACLs are enough.
    """

    def __init__(
        self, settings: KafkaSettings, *, create: bool = False, home: Topic = Topic.SCHEMAS
    ) -> None:
        self.settings = settings
        self.pool = settings.pool
        self.transactional_id = settings.name("scheduler")
        self._topics = KafkaTopics(settings)
        self._sender: Sender | None = None
        self._writer: KafkaWriter | None = None
        self._followers: list[FairFollower] = []
        self._resting: dict[Topic, KafkaCursor] = {}
        self._committed_ends: dict[Topic, int] = {}
        if create:
            self._topics.create_missing()
            self._topics.check()
        self._topics.require(home)

    def append(self, topic: Topic, messages: Sequence[Message]) -> None:
        check_sizes({topic: messages})
        name = self._topics.require(topic)
        patience_s = self._topics.patience_s(topic)
        sender = self._sender or Sender(self.settings, self.settings.producer_config(), patience_s)
        self._sender = None
        try:
            sender.send({name: messages}, self._writer.timestamp_ms() if self._writer else 0)
            self._sender = sender
        except KafkaException as error:
            raise sender.diagnosis.explain(error.args[0], f"write topic {name}") from None
        finally:
            if self._sender is None:  # so that what it still holds isn't delivered later
                sender.close()

    def span(self, topic: Topic) -> Span:
        # Kafka answers a commit before it has marked the topics. Wait once, as it may never.
        return self._span_reaching(topic, self._committed_ends.pop(topic, 0))

    def ends(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        ends = self._topics.ends(topics)
        for topic, end in ends.items():
            if end < self._committed_ends.get(topic, 0):
                ends[topic] = self.span(topic).end
        return ends

    def end_reaching(self, topic: Topic, position: int) -> int:
        return self._span_reaching(topic, max(position, self._committed_ends.get(topic, 0))).end

    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]:
        span = self._span_until(topic, end)
        start = span.start if start is None else start
        if start < span.start:
            raise Trimmed(self.settings.name(topic), start, span.start)
        if start >= span.end:
            return
        cursor = self._cursor_near(topic, span.start, Span(start, span.end))
        try:
            while record := cursor.wait_for(span.end):
                if record.offset >= start:
                    yield record
        except BaseException:
            cursor.close()
            raise
        if other := self._resting.pop(topic, None):
            other.close()
        self._resting[topic] = cursor

    def read_backwards(self, topic: Topic, end: int | None = None) -> Generator[Record, None, None]:
        first, end = self._span_until(topic, end)
        width = _FIRST_WINDOW_OFFSETS
        while end > first:
            start = max(first, end - width)
            window: deque[Record] = deque()
            size = 0
            for record in self.read(topic, start, end):
                window.append(record)
                size += _size(record)
                while size > _WINDOW_BYTES and len(window) > 1:
                    dropped = window.popleft()
                    size -= _size(dropped)
                    start = dropped.offset + 1
            yield from reversed(window)
            growth = 4 if size * 4 < _WINDOW_BYTES else 1
            width, end = min((end - start) * growth, _WINDOW_OFFSETS), start

    def follow(self, positions: Mapping[Topic, int]) -> Follower:
        cursors: dict[Topic, Cursor] = {}
        with ExitStack() as on_failure:
            for topic, position in positions.items():
                span = self._span_reaching(topic, max(position, self._committed_ends.get(topic, 0)))
                check_position(self.settings.name(topic), position, span)
                cursors[topic] = KafkaCursor(self.settings, self._topics, topic, position, span.end)
                on_failure.callback(cursors[topic].close)
            on_failure.pop_all()
        follower = FairFollower(cursors)
        self._followers = [other for other in self._followers if not other.closed] + [follower]
        return follower

    def lead(self) -> Writer:
        if self._writer:
            self._writer.finish(Fenced(f"another writer has taken over pool {self.pool}"))
        self._writer = KafkaWriter(
            self.settings, self._topics, self.transactional_id, self._committed_ends.update
        )
        return self._writer

    def trim(self, topic: Topic, before: int) -> None:
        first, end = self._span_reaching(topic, before)
        if before > end:
            raise PastEnd(self.settings.name(topic), before, end)
        if before > first:
            self._topics.trim(topic, before)

    def cluster_id(self) -> str:
        return self._topics.cluster_id()

    def verify(self) -> list[str]:
        """Kafka's checksums are checked as records are read."""
        return []

    def close(self) -> None:
        parts = [self._writer, self._sender, *self._followers, *self._resting.values()]
        self._writer, self._sender, self._followers, self._resting = None, None, [], {}
        close_in_time(*(part.close for part in parts if part))

    def _span_reaching(self, topic: Topic, end: int) -> Span:
        span = self._topics.span(topic)
        return span if end <= span.end else Span(span.start, self._topics.await_end(topic, end))

    def _span_until(self, topic: Topic, end: int | None) -> Span:
        if end is None:
            return self.span(topic)
        span = self._span_reaching(topic, end)
        return Span(span.start, min(end, span.end))

    def _cursor_near(self, topic: Topic, first: int, span: Span) -> KafkaCursor:
        if cursor := self._resting.pop(topic, None):
            if first <= cursor.position and 0 <= span.start - cursor.position <= _REUSE_OFFSETS:
                return cursor
            cursor.close()
        return KafkaCursor(self.settings, self._topics, topic, *span)


def _size(record: Record) -> int:
    return len(record.value) + len(record.key or b"")
