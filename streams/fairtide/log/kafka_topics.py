"""Creating, checking, measuring and trimming a pool's topics on Kafka."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import (
    AdminClient,
    ClusterMetadata,
    ConfigResource,
    NewTopic,
    OffsetSpec,
    ResourceType,
)

from fairtide.log.contract import LogError, Span, Unavailable
from fairtide.log.kafka_client import PATIENCE_S, Diagnosis
from fairtide.log.kafka_settings import MAX_BATCH_BYTES, KafkaSettings
from fairtide.log.topics import OUTPUTS, Topic
from fairtide.model.errors import InputError

_LOSSLESS = {
    "cleanup.policy": "delete",
    "retention.ms": "-1",
    "retention.bytes": "-1",
    "unclean.leader.election.enable": "false",
}
_REPLICAS = 3
_IN_SYNC_REPLICAS = 2
_ATTEMPT_S = 3.0
_REFRESH_S = 1.0
_RETRY_S = 0.02

Answer = TypeVar("Answer")


class KafkaTopics:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._diagnosis = Diagnosis(settings)
        self._admin = self._diagnosis.connect(AdminClient, settings.client_config())
        self._found: dict[str, ClusterMetadata] = {}

    def require(self, topic: Topic) -> str:
        """The topic's full name, once it is known to exist. Asks about no other topic."""
        name = self._settings.name(topic)
        partitions = len(self._metadata(name).topics[name].partitions)
        if not partitions:
            raise InputError(
                f"pool {self._settings.pool} isn't on Kafka at {self._settings.brokers}: "
                f"there is no topic {name}; `fairtide run` creates a pool's topics"
            )
        if partitions > 1:
            raise LogError(_partitions_fault(name, partitions))
        return name

    def create_missing(self) -> None:
        missing = {}
        for topic in Topic:
            name = self._settings.name(topic)
            cluster = self._metadata(name)
            if not cluster.topics[name].partitions:
                missing[name] = _new_topic(name, topic, len(cluster.brokers))
        if not missing:
            return
        answers = self._admin.create_topics(list(missing.values()), request_timeout=PATIENCE_S)
        for name, answer in answers.items():
            try:
                answer.result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:  # a peer came first
                    raise self._diagnosis.explain(error.args[0], f"create topic {name}") from None
        self._offsets(list(missing), OffsetSpec.earliest())  # waits until they are being served

    def check(self) -> None:
        """Refuse topics that could lose history, or that have no single order."""
        names = list(map(self.require, Topic))

        def describe(timeout_s: float) -> list[dict[str, str]]:
            topics = [ConfigResource(ResourceType.TOPIC, name) for name in names]
            answers = self._admin.describe_configs(topics, request_timeout=timeout_s)
            configs = [answers[topic].result() for topic in topics]
            return [{key: entry.value for key, entry in config.items()} for config in configs]

        configs = zip(names, self._ask("read the settings of", names, describe), strict=True)
        faults = [fault for name, config in configs for fault in self._faults(name, config)]
        if faults:
            more = f" (and {len(faults) - 1} more in this pool's topics)" if faults[1:] else ""
            raise LogError(faults[0] + more)

    def span(self, topic: Topic) -> Span:
        (start,) = self._offsets([self.require(topic)], OffsetSpec.earliest())
        return Span(start, self.end(topic))

    def ends(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        ends = self._offsets(list(map(self.require, topics)), OffsetSpec.latest())
        return dict(zip(topics, ends, strict=True))

    def end(self, topic: Topic, isolation: IsolationLevel = IsolationLevel.READ_COMMITTED) -> int:
        return self._offsets([self.require(topic)], OffsetSpec.latest(), isolation)[0]

    def unsettled(self, topics: Sequence[Topic]) -> list[Topic]:
        """Those that have an open transaction."""
        names = list(map(self.require, topics))
        written = self._offsets(names, OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED)
        settled = self.ends(topics)
        return [topic for topic, end in zip(topics, written, strict=True) if settled[topic] < end]

    def await_end(self, topic: Topic, end: int) -> int:
        """Wait for the transactions before `end` to settle. Returns the committed end by then."""
        end = min(end, self.end(topic, IsolationLevel.READ_UNCOMMITTED))
        deadline = time.monotonic() + PATIENCE_S
        while (settled := self.end(topic)) < end:
            if time.monotonic() > deadline:
                name = self._settings.name(topic)
                raise Unavailable(f"{name}: the transaction at offset {settled} is still open")
            time.sleep(_RETRY_S / 4)
        return settled

    def trim(self, topic: Topic, before: int) -> None:
        name = self.require(topic)

        def delete(timeout_s: float) -> None:
            partition = TopicPartition(name, 0, before)
            (answer,) = self._admin.delete_records([partition], request_timeout=timeout_s).values()
            answer.result()

        self._ask("trim", [name], delete)

    def _faults(self, name: str, config: dict[str, str]) -> Iterator[str]:
        cluster = self._metadata(name)
        replicas = len(cluster.topics[name].partitions[0].replicas)
        if replicas == 1 and len(cluster.brokers) >= _REPLICAS:
            yield (
                f"topic {name} has replication factor 1, so one failed disk would lose history; "
                f"raise it to {_REPLICAS} with kafka-reassign-partitions.sh"
            )
        least = {
            "min.insync.replicas": min(_IN_SYNC_REPLICAS, replicas),
            "max.message.bytes": MAX_BATCH_BYTES,
        }
        fixes = {key: value for key, value in _LOSSLESS.items() if config.get(key, value) != value}
        fixes |= {key: str(low) for key, low in least.items() if int(config.get(key, low)) < low}
        if fixes:
            yield (
                f"topic {name} could lose records with "
                f"{', '.join(f'{key}={config[key]}' for key in fixes)}; fix it with: "
                f"kafka-configs.sh --bootstrap-server {self._settings.brokers} --alter --topic "
                f"{name} --add-config {','.join(f'{key}={value}' for key, value in fixes.items())}"
            )

    def _metadata(self, name: str) -> ClusterMetadata:
        def describe(timeout_s: float) -> ClusterMetadata:
            cluster: ClusterMetadata = self._admin.list_topics(name, timeout=timeout_s)
            error = cluster.topics[name].error
            if error and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(error)
            return cluster

        cluster = self._found.get(name) or self._ask("use", [name], describe)
        if cluster.topics[name].partitions:
            self._found[name] = cluster
        return cluster

    def _offsets(
        self,
        names: list[str],
        which: OffsetSpec,
        level: IsolationLevel = IsolationLevel.READ_COMMITTED,
    ) -> list[int]:
        def look_up(timeout_s: float) -> list[int]:
            partitions = {TopicPartition(name, 0): which for name in names}
            answers = self._admin.list_offsets(
                partitions, isolation_level=level, request_timeout=timeout_s
            )
            return [int(answers[partition].result().offset) for partition in partitions]

        return self._ask("read", names, look_up)

    def _ask(self, verb: str, names: list[str], request: Callable[[float], Answer]) -> Answer:
        """Repeat a request through passing failures, for as long as patience lasts."""
        others = f" or {len(names) - 1} more of its pool" if names[1:] else ""
        action = f"{verb} topic {names[0]}{others}"
        deadline = time.monotonic() + PATIENCE_S
        self._admin.poll(0)
        self._diagnosis.heard.clear()  # of earlier outages
        best: LogError | None = None
        while (left_s := deadline - time.monotonic()) > _RETRY_S:
            try:
                if best:  # the client may remember a leader that has moved, or that there was none
                    for name in names:
                        self._admin.list_topics(name, timeout=_REFRESH_S)
                return request(min(_ATTEMPT_S, left_s))
            except KafkaException as error:
                self._admin.poll(_RETRY_S)
                if best is None or self._diagnosis.heard or error.args[0].code() > 0:
                    best = self._diagnosis.explain(error.args[0], action)
                if not isinstance(best, Unavailable):
                    break
        raise best or Unavailable(f"no time was left to {action}")


def _new_topic(name: str, topic: Topic, brokers: int) -> NewTopic:
    replicas = min(_REPLICAS, brokers)
    config = _LOSSLESS | {
        "min.insync.replicas": str(min(_IN_SYNC_REPLICAS, replicas)),
        "max.message.bytes": str(MAX_BATCH_BYTES),
        # Uncompressed, the size limit holds for what a reader unpacks, whoever produced it.
        "compression.type": "producer" if topic in OUTPUTS else "uncompressed",
    }
    return NewTopic(name, num_partitions=1, replication_factor=replicas, config=config)


def _partitions_fault(name: str, partitions: int) -> str:
    return (
        f"topic {name} has {partitions} partitions, and must have 1 to keep one order; "
        "delete it and let `fairtide run` create it, or choose another pool name"
    )
