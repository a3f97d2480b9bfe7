"""Producing to Kafka, plainly and in transactions."""

import time
from collections.abc import Callable, Sequence

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Producer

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
from fairtide.log.kafka.client import CLOSE_S, DENIED, PATIENCE_S, Diagnosis, close_in_time
from fairtide.log.kafka.settings import Config, KafkaSettings
from fairtide.log.kafka.topics import KafkaTopics
from fairtide.log.kafka.uncommitted import read_uncommitted
from fairtide.log.topics import OUTPUTS, Topic

# Long enough to outlast a broker's restart. A takeover doesn't wait for it: `init_transactions`
# aborts a dead leader's transaction at once.
TRANSACTION_TIMEOUT_S = 30
_WAIT_S = 0.1
_NO_TIMESTAMP = -1
# The least written first: any record that was stamped ahead hides the markers of its topic.
_CLOCK_TOPICS = (Topic.SNAPSHOTS, Topic.REJECTS, Topic.DECISIONS)
_PURGED = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}
_SILENT_BROKER = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE}
FENCED = {
    KafkaError._FENCED,
    KafkaError.PRODUCER_FENCED,
    KafkaError.INVALID_PRODUCER_EPOCH,
}


class _Receipt:
    """Collects the delivery reports of one topic's messages."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.start: int | None = None
        self.end: int | None = None
        self.error: KafkaError | None = None

    def __call__(self, error: KafkaError | None, message: confluent_kafka.Message) -> None:
        if error:
            self.error = self.error or error
        elif (offset := message.offset()) is not None:
            self.start = offset if self.start is None else self.start
            self.end = offset + 1


class Sender:
    """A producer that waits for its deliveries. After a failure, close it."""

    def __init__(self, settings: KafkaSettings, config: Config, patience_s: float) -> None:
        self.diagnosis = Diagnosis(settings)
        self.producer = self.diagnosis.connect(Producer, config)
        self.topic_at_fault = ""
        self._patience_s = patience_s
        self._met: set[str] = set()

    def meet(self, name: str) -> None:
        """Find a topic's leader now. Left to itself, librdkafka can take a second over it."""
        if name not in self._met:
            self.topic_at_fault = name
            try:
                self.producer.list_topics(name, timeout=PATIENCE_S)
            except KafkaException as error:
                # It logged in, and asked a broker that has gone silent. The client tries another.
                if error.args[0].code() not in _SILENT_BROKER:
                    raise
            self._met.add(name)

    def send(
        self, batch: dict[str, Sequence[Message]], timestamp_ms: int = 0, *, atomic: bool = False
    ) -> list[_Receipt]:
        """Raises `KafkaException` unless every message was acknowledged. Timestamp 0 is now.

        In an `atomic` batch, a transaction's, any message that fails makes the commit fail. So only
        the first and last of each topic are asked for their reports.
        """
        receipts = [_Receipt(name) for name in batch]
        produce = self.producer.produce
        for receipt, (name, messages) in zip(receipts, batch.items(), strict=True):
            self.meet(name)
            self.topic_at_fault = name
            reports: list[_Receipt | None] = [None if atomic else receipt] * len(messages)
            if reports:
                reports[0] = reports[-1] = receipt
            for message, report in zip(messages, reports, strict=True):
                value, key = message.value, message.key
                try:
                    produce(name, value, key, 0, on_delivery=report, timestamp=timestamp_ms)
                except BufferError:
                    self._drain(receipts)
                    produce(name, value, key, 0, on_delivery=report, timestamp=timestamp_ms)
        self._drain(receipts)
        return receipts

    def _drain(self, receipts: list[_Receipt]) -> None:
        fewest, deadline = len(self.producer), time.monotonic() + self._patience_s
        while True:
            waiting = self.producer.flush(_WAIT_S)
            # One topic's failure purges the others' messages; report the cause, not the purge.
            if failures := {each.name: each.error for each in receipts if each.error}:
                error = max(failures.values(), key=lambda each: each.code() not in _PURGED)
                names = [name for name, each in failures.items() if each.code() == error.code()]
                self.topic_at_fault = " or ".join(names)
                raise KafkaException(error)
            if not waiting:
                self.diagnosis.heard.clear()
                return
            if waiting < fewest:
                fewest, deadline = waiting, time.monotonic() + self._patience_s
            elif time.monotonic() > deadline:
                raise KafkaException(KafkaError(KafkaError._MSG_TIMED_OUT))

    def close(self) -> None:
        def drop() -> None:
            # Not `Producer.close`: that flushes, aborts, and warns on stderr when it can't.
            try:
                self.producer.purge()
                self.producer.poll(0)
            finally:
                del self.producer

        close_in_time(drop)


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
        self._in_transaction = False
        self._finished: LogError | None = None
        names = [topics.require(topic) for topic in OUTPUTS]
        timeout_ms = str(TRANSACTION_TIMEOUT_S * 1000)
        defaults = {"transaction.timeout.ms": timeout_ms, "compression.type": "lz4"}
        config = settings.producer_config(defaults) | {"transactional.id": transactional_id}
        self._sender = Sender(settings, config, TRANSACTION_TIMEOUT_S)
        try:
            for name in names:
                self._sender.meet(name)
            self._sender.producer.init_transactions(PATIENCE_S)
        except KafkaException as error:
            action = f"lead with transactional id {transactional_id}"
            explained = self._sender.diagnosis.explain(error.args[0], action)
            self._sender.close()
            raise explained from None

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
            if not self._in_transaction:
                self._sender.producer.begin_transaction()
                self._in_transaction = True
            receipts = self._sender.send(named, timestamp_ms, atomic=True)
        except KafkaException as error:
            raise self._fail(error.args[0], f"write topic {self._sender.topic_at_fault}") from None
        spans = {}
        for topic, receipt in zip(topics, receipts, strict=True):
            start, end = receipt.start, receipt.end
            # A retried batch that the broker already had can be acknowledged without offsets.
            if start is None or end is None or end - start < len(batch[topic]):
                raise self.finish(CommitUnknown(f"{receipt.name}: Kafka gave no offsets"))
            spans[topic] = Span(start, end)
            self._staged_ends[topic] = end
        return spans

    def commit(self, batch: Batch) -> dict[Topic, Span]:
        spans = self.stage(batch)
        deadline = time.monotonic() + TRANSACTION_TIMEOUT_S
        while self._in_transaction:
            try:
                self._sender.producer.commit_transaction(PATIENCE_S / 2)
                self._in_transaction = False
            except KafkaException as error:
                # A commit that timed out may yet land, so only the commit is ever repeated.
                if not error.args[0].retriable() or time.monotonic() > deadline:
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
        if self._in_transaction and not self._finished:
            # Spares readers the wait for the transaction's timeout.
            close_in_time(lambda: self._sender.producer.abort_transaction(CLOSE_S / 2))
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
            self._sender.producer.abort_transaction(PATIENCE_S)
        except KafkaException as error:
            raise self._fail(error.args[0], f"abort in pool {self._pool}") from None
        self._in_transaction, self._staged_ends = False, {}
        for topic, span in spans.items():
            self._topics.await_end(topic, span.end)
        return spans

    def _fail(self, error: KafkaError, action: str) -> LogError:
        try:
            self._sender.producer.poll(0)
            if error.code() in _PURGED or error.code() == KafkaError._STATE:
                self._sender.producer.begin_transaction()  # refused, with what broke the last one
        except KafkaException as cause:
            error = cause.args[0]
        heard = [error, *self._sender.diagnosis.heard]
        if any(each.code() in FENCED for each in heard):
            return self.finish(Fenced(f"another writer has taken over pool {self._pool}"))
        explained = self._sender.diagnosis.explain(error, action)
        if error.code() not in DENIED:
            explained = CommitUnknown(f"{explained}; the commit was given up")
        return self.finish(explained)
