"""Producers that wait for their deliveries: a plain one, and one that writes in transactions."""

import time
from collections.abc import Iterable, Sequence

import confluent_kafka
from confluent_kafka import KafkaError, KafkaException, Producer

from fairtide.log.contract import CommitUnknown, Message, Span
from fairtide.log.kafka.client import PATIENCE_S, Diagnosis, close_in_time
from fairtide.log.kafka.settings import Config, KafkaSettings

PURGED = {KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT}
_SILENT_BROKER = {KafkaError._TIMED_OUT, KafkaError._TIMED_OUT_QUEUE}
_FENCED = {KafkaError._FENCED, KafkaError.PRODUCER_FENCED, KafkaError.INVALID_PRODUCER_EPOCH}
_WAIT_S = 0.1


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
    """After a failure, close it."""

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
                error = max(failures.values(), key=lambda each: each.code() not in PURGED)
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


class TransactionalSender(Sender):
    """Making one fences every earlier one with its id, and aborts what those left open."""

    def __init__(
        self, settings: KafkaSettings, transactional_id: str, names: Iterable[str], timeout_s: int
    ) -> None:
        defaults = {"transaction.timeout.ms": str(timeout_s * 1000), "compression.type": "lz4"}
        config = settings.producer_config(defaults) | {"transactional.id": transactional_id}
        super().__init__(settings, config, timeout_s)
        self.in_transaction = False
        try:
            for name in names:
                self.meet(name)
            self.producer.init_transactions(PATIENCE_S)
        except KafkaException as error:
            action = f"lead with transactional id {transactional_id}"
            explained = self.diagnosis.explain(error.args[0], action)
            self.close()
            raise explained from None

    def stage(self, batch: dict[str, Sequence[Message]], timestamp_ms: int = 0) -> list[Span]:
        """Where each topic's messages will lie. Raises `KafkaException` or `CommitUnknown`."""
        if not self.in_transaction:
            self.producer.begin_transaction()
            self.in_transaction = True
        spans = []
        for receipt in self.send(batch, timestamp_ms, atomic=True):
            start, end = receipt.start, receipt.end
            # A retried batch that the broker already had can be acknowledged without offsets.
            if start is None or end is None or end - start < len(batch[receipt.name]):
                raise CommitUnknown(f"{receipt.name}: Kafka gave no offsets")
            spans.append(Span(start, end))
        return spans

    def commit(self, patience_s: float) -> None:
        """Commit all that is staged, if anything is. Raises `KafkaException`."""
        deadline = time.monotonic() + patience_s
        while self.in_transaction:
            try:
                self.producer.commit_transaction(PATIENCE_S / 2)
                self.in_transaction = False
            except KafkaException as error:
                # A commit that timed out may yet land, so only the commit is ever repeated.
                if not error.args[0].retriable() or time.monotonic() > deadline:
                    raise

    def abort(self, timeout_s: float) -> None:
        """Drop all that is staged. Raises `KafkaException`."""
        self.producer.abort_transaction(timeout_s)
        self.in_transaction = False

    def is_fenced(self, error: KafkaError) -> bool:
        """Whether this failure, or one heard beside it, says that its epoch is over."""
        return any(each.code() in _FENCED for each in (error, *self.diagnosis.heard))
