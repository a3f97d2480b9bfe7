"""The leader's writer on Kafka: its transactions, their leftovers, and the brokers' time."""

import time
from collections.abc import Callable, Sequence

from confluent_kafka import KafkaError, KafkaException

from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import (
    Batch,
    CommitUnknown,
    Fenced,
    LogError,
    Message,
    Record,
    Span,
    check_sizes,
)
from fairtide.log.kafka.client import CLOSE_S, DENIED, PATIENCE_S, close_in_time
from fairtide.log.kafka.sender import PURGED, TransactionalSender
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.kafka.uncommitted import read_uncommitted
from fairtide.log.topics import OUTPUTS, Topic

# Long enough to outlast a broker's restart. A takeover doesn't wait for it: `init_transactions`
# aborts a dead leader's transaction at once.
TRANSACTION_TIMEOUT_S = 30
_NO_TIMESTAMP = -1
# The least written first: any record that was stamped ahead hides the markers of its topic.
_CLOCK_TOPICS = (Topic.SNAPSHOTS, Topic.REJECTS, Topic.DECISIONS)


class KafkaWriter:
    def __init__(
        self,
        settings: KafkaSettings,
        topics: KafkaTopics,
        transactional_id: str,
        on_commit: Callable[[dict[Topic, int]], None],
    ) -> None:
        self._settings = settings
        self._pool = settings.pool
        self._broker_less_monotonic_s: float | None = None
        self._topics = topics
        self._on_commit = on_commit
        self._staged_ends: dict[Topic, int] = {}
        self._finished: LogError | None = None
        names = [topics.require(topic) for topic in OUTPUTS]
        self._sender = TransactionalSender(settings, transactional_id, names, TRANSACTION_TIMEOUT_S)

    def timestamp_ms(self) -> int:
        """Never ahead of the brokers: Kafka 4 would refuse it, and it would hide their time."""
        if self._broker_less_monotonic_s is None:
            return wall_clock_ms()
        return min(wall_clock_ms(), int((self._broker_less_monotonic_s + time.monotonic()) * 1000))

    def stage(self, batch: Batch) -> dict[Topic, Span]:
        return self._stage(batch, self.timestamp_ms())

    def _stage(self, batch: Batch, timestamp_ms: int) -> dict[Topic, Span]:
        if self._finished:
            raise self._finished
        check_sizes(batch)
        topics = [topic for topic, messages in batch.items() if messages]
        if not topics:
            return {}
        named = {self._topics.require(topic): batch[topic] for topic in topics}
        try:
            spans = dict(zip(topics, self._sender.stage(named, timestamp_ms), strict=True))
        except KafkaException as error:
            raise self._fail(error.args[0], f"write topic {self._sender.topic_at_fault}") from None
        except CommitUnknown as error:
            raise self.finish(error) from None
        self._staged_ends |= {topic: span.end for topic, span in spans.items()}
        return spans

    def commit(self, batch: Batch) -> dict[Topic, Span]:
        spans = self.stage(batch)
        try:
            self._sender.commit(TRANSACTION_TIMEOUT_S)
        except KafkaException as error:
            raise self._fail(error.args[0], f"commit to pool {self._pool}") from None
        self._on_commit(self._staged_ends)
        self._staged_ends = {}
        return spans

    def unsettled(self) -> list[Topic]:
        return self._topics.unsettled(OUTPUTS)

    def abort_leftovers(self) -> None:
        if topics := self.unsettled():
            self._write_abort_markers(topics)

    def read_uncommitted(self, topic: Topic, span: Span) -> list[Record]:
        return read_uncommitted(self._settings, self._topics, topic, span)

    def broker_time_ms(self) -> int | None:
        """Brokers stamp a transaction's markers, and tell a topic's highest timestamp."""
        bounds_ms = []  # each is the brokers' time, or that of a record stamped ahead of it
        for topic in _CLOCK_TOPICS:
            marker = self._write_abort_markers([topic])[topic].end
            offset, timestamp_ms = self._topics.latest_stamped(topic)
            if timestamp_ms < 0:
                return None
            bounds_ms.append(timestamp_ms)
            if offset >= marker:
                break
        self._broker_less_monotonic_s = min(bounds_ms) / 1000 - time.monotonic()
        return min(bounds_ms)

    def close(self) -> None:
        if self._sender.in_transaction and not self._finished:
            # Spares readers the wait for the transaction's timeout.
            close_in_time(lambda: self._sender.abort(CLOSE_S / 2))
        self.finish(LogError("the writer is closed"))

    def finish(self, reason: LogError) -> LogError:
        """The producer is never used again, so no late request can end a later transaction."""
        if not self._finished:
            self._finished = reason
            self._sender.close()
        return reason

    def _write_abort_markers(self, topics: Sequence[Topic]) -> dict[Topic, Span]:
        """A marker ends all that is open under this id, but goes only to topics just written."""
        spans = self._stage({topic: [Message(b"")] for topic in topics}, _NO_TIMESTAMP)
        try:
            self._sender.abort(PATIENCE_S)
        except KafkaException as error:
            raise self._fail(error.args[0], f"abort in pool {self._pool}") from None
        self._staged_ends = {}
        for topic, span in spans.items():
            self._topics.await_end(topic, span.end)
        return spans

    def _fail(self, error: KafkaError, action: str) -> LogError:
        try:
            self._sender.producer.poll(0)
            if error.code() in PURGED or error.code() == KafkaError._STATE:
                self._sender.producer.begin_transaction()  # refused, with what broke the last one
        except KafkaException as cause:
            error = cause.args[0]
        if self._sender.is_fenced(error):
            return self.finish(Fenced(f"another writer has taken over pool {self._pool}"))
        explained = self._sender.diagnosis.explain(error, action)
        if error.code() not in DENIED:
            explained = CommitUnknown(f"{explained}; the commit was given up")
        return self.finish(explained)
