"""Writing changelogs in transactions, and reading them back. Imports no Faust.

Faust's own writes aren't fenced, so a worker that was frozen could overwrite its successor's
values, and compaction would then keep the older ones.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from uuid import uuid4

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition

from fairtide.log.contract import Unavailable
from fairtide.log.kafka.client import DENIED, PATIENCE_S, Diagnosis, close_in_time
from fairtide.log.kafka.settings import KafkaSettings

Changes = Mapping[str, bytes | None]  # `None` deletes
Contents = dict[str, dict[str, bytes]]  # by changelog

_TRANSACTION_TIMEOUT_S = 30  # outlasts the election of a new leader for a partition
_WAIT_S = 0.1
_MESSAGES_AT_ONCE = 1_000
_CLAIM = "(claim)"  # a key that no table has, which each new writer deletes
# After any other failure a new writer may succeed.
_LASTING = DENIED | {
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TRANSACTION_TIMEOUT,
    KafkaError.MSG_SIZE_TOO_LARGE,
    KafkaError.RECORD_LIST_TOO_LARGE,
}


class ChangelogWriter:
    """The one writer of a partition of some changelogs. After a `LogError`, close it."""

    def __init__(self, settings: KafkaSettings, transactional_id: str, partition: int) -> None:
        self._settings, self._id, self._partition = settings, transactional_id, partition
        self._diagnosis = Diagnosis(settings)
        config = settings.producer_config(
            {"transaction.timeout.ms": str(_TRANSACTION_TIMEOUT_S * 1000)}
        )
        self._producer = self._diagnosis.connect(
            Producer, config | {"transactional.id": transactional_id}
        )

    def claim(self, changelogs: Collection[str], on_progress: Callable[[], None]) -> Contents:
        """Fence all earlier writers, and read all that they committed."""
        token = uuid4().bytes
        with self._trying(f"use transactional id {self._id}"):
            for name in changelogs:  # left to itself, librdkafka takes a second to find each
                self._producer.list_topics(name, timeout=PATIENCE_S)
            self._producer.init_transactions(PATIENCE_S)
        # Reading up to a record of its own, it can't be cut short by a broker that is behind.
        self.write({name: {_CLAIM: None} for name in changelogs}, token)
        return read_changelogs(self._settings, changelogs, self._partition, token, on_progress)

    def write(self, changes: Mapping[str, Changes], token: bytes | None = None) -> None:
        """In one transaction and in this order, by changelog."""
        with self._trying(f"use transactional id {self._id}"):
            self._producer.begin_transaction()
        for name, values in changes.items():
            with self._trying(f"write to topic {name}"):
                self._send(name, values, token)
        with self._trying(f"commit with transactional id {self._id}"):
            self._producer.commit_transaction(_TRANSACTION_TIMEOUT_S)

    def close(self) -> None:
        """The next writer's claim aborts what is open."""

        def drop() -> None:
            try:
                self._producer.purge()
                self._producer.poll(0)
            finally:
                del self._producer

        close_in_time(drop)

    def _send(self, name: str, values: Changes, token: bytes | None) -> None:
        errors: list[KafkaError] = []

        def note(error: KafkaError | None, _: Message) -> None:
            if error:
                errors.append(error)

        def produce(key: str, value: bytes | None) -> None:
            headers: dict[str, str | bytes | None] = {_CLAIM: token} if token else {}
            self._producer.produce(
                name, value, key, self._partition, on_delivery=note, headers=headers
            )

        def drain() -> None:
            deadline = time.monotonic() + _TRANSACTION_TIMEOUT_S
            while self._producer.flush(_WAIT_S) and not errors:
                if time.monotonic() > deadline:
                    errors.append(KafkaError(KafkaError._MSG_TIMED_OUT))
            if errors:  # one failure purges the other messages, so look for the cause
                raise KafkaException(max(errors, key=lambda error: error.code() in _LASTING))

        for key, value in values.items():
            try:
                produce(key, value)
            except BufferError:
                drain()
                produce(key, value)
        drain()

    @contextmanager
    def _trying(self, action: str) -> Iterator[None]:
        try:
            yield
        except KafkaException as raised:
            heard = (each for each in self._diagnosis.heard if each.code() in _LASTING)
            error = next(heard, raised.args[0])
            explained = self._diagnosis.explain(error, action)
            raise (explained if error.code() in _LASTING else Unavailable(str(explained))) from None


def read_changelogs(
    settings: KafkaSettings,
    changelogs: Collection[str],
    partition: int = 0,
    token: bytes | None = None,
    on_progress: Callable[[], None] = lambda: None,
) -> Contents:
    """The committed values, up to the claim with this token or else to the end."""
    contents: Contents = {name: {} for name in changelogs}
    unfinished, diagnosis = set(changelogs), Diagnosis(settings)
    # Compaction moves a changelog's start, and takes nothing that is needed.
    config = settings.consumer_config(settings.name("reader")) | {"auto.offset.reset": "earliest"}
    consumer = diagnosis.connect(Consumer, config)

    def take(name: str, message: Message) -> None:
        if error := message.error():
            if _is_end(error, name, diagnosis) and token is None:
                unfinished.discard(name)
        elif (value := message.value()) is not None:
            contents[name][(message.key() or b"").decode()] = value
        elif message.headers() == [(_CLAIM, token)]:
            unfinished.discard(name)
        else:
            contents[name].pop((message.key() or b"").decode(), None)

    try:
        consumer.assign([TopicPartition(name, partition, 0) for name in changelogs])
        heard_at = time.monotonic()
        while unfinished:
            messages = consumer.consume(_MESSAGES_AT_ONCE, _WAIT_S)
            for message in messages:
                take(message.topic() or "", message)
            if any(not message.error() for message in messages):
                heard_at = time.monotonic()
                on_progress()
            elif time.monotonic() > heard_at + _TRANSACTION_TIMEOUT_S:
                raise Unavailable(f"no records come from topic {min(unfinished)}")
    finally:
        close_in_time(consumer.close)
    return contents


def _is_end(error: KafkaError, name: str, diagnosis: Diagnosis) -> bool:
    """Raises for an error that the client won't mend by itself."""
    if error.code() not in {KafkaError._PARTITION_EOF, KafkaError.GROUP_AUTHORIZATION_FAILED}:
        explained = diagnosis.explain(error, f"read topic {name}")
        if not isinstance(explained, Unavailable):
            raise explained
    return error.code() == KafkaError._PARTITION_EOF
