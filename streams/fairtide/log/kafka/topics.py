"""Creating, checking, measuring and trimming a pool's topics on Kafka."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import time
from collections import defaultdict
from collections.abc import Sequence

from confluent_kafka import IsolationLevel, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from fairtide.log.contract import LogError, OpenTransaction, Span
from fairtide.log.kafka import provision
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.client import FAILOVER_S, PATIENCE_S
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.kafka.settings import MAX_BATCH_BYTES, KafkaSettings
from fairtide.log.side_topics import creator_of
from fairtide.log.topics import OUTPUTS, Topic
from fairtide.model.errors import InputError

_LOSSLESS = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}
_TOO_OLD = {KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION}  # before Kafka 3.0
# A coordinator that sent a commit's markers to a silent broker sends them to the next leader only
# after once to twice its own request.timeout.ms, by default 30 s.
_RESENT_MARKERS_S = 65.0
_FIRST_NAP_S = 0.005
_NAP_S = 0.1


class KafkaTopics:
    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self._admin = Admin(settings)
        self._reached = defaultdict[Topic, int](int)  # offsets that topics are known to have had
        self._short_ends: dict[Topic, int] = {}  # less than those, and yet true

    def require(self, topic: Topic) -> str:
        """The topic's full name, once it is known to exist. Asks about no other topic."""
        name = self._settings.name(topic)
        partitions = self._admin.partitions(name)
        if not partitions:
            raise InputError(
                f"pool {self._settings.pool} isn't on Kafka at {self._settings.brokers}: "
                f"there is no topic {name}; {creator_of(topic)}"
            )
        if partitions > 1:
            raise LogError(_partitions_fault(name, partitions))
        return name

    def cluster_id(self) -> str:
        """The id of the Kafka cluster, whichever of its brokers were named."""
        return self._admin.cluster_id(self.require(Topic.SCHEMAS))

    def is_replicated(self, topic: Topic) -> bool:
        return self._admin.replicas(self.require(topic)) > 1

    def patience_s(self, topic: Topic) -> float:
        """How long the topic may be stuck. Another replica is worth waiting for."""
        return FAILOVER_S if self.is_replicated(topic) else PATIENCE_S

    def create_missing(self) -> None:
        if names := provision.create_missing(self._admin, list(map(self._spec, Topic))):
            self._offsets(names, OffsetSpec.earliest())  # waits until they have leaders

    def check(self) -> None:
        """Refuse topics that could lose history, or that have no single order."""
        for topic in Topic:
            self.require(topic)
        provision.check(self._admin, list(map(self._spec, Topic)))

    def note_reached(self, topic: Topic, offset: int) -> None:
        """The topic has been written this far, so an answer of less is to be doubted."""
        self._reached[topic] = max(self._reached[topic], offset)

    def span(self, topic: Topic) -> Span:
        (start,) = self._offsets([self.require(topic)], OffsetSpec.earliest())
        return Span(start, self.end(topic))

    def ends(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        """Where the committed records end: at the first open transaction, if there is one."""
        ends = self._latest(topics, IsolationLevel.READ_COMMITTED)
        for topic, end in ends.items():
            if end < self._reached[topic] and self.written_end(topic) > end:
                ends |= self._latest([topic], IsolationLevel.READ_COMMITTED)
            self.note_reached(topic, end)
        return ends

    def end(self, topic: Topic) -> int:
        return self.ends([topic])[topic]

    def written_end(self, topic: Topic) -> int:
        """Where the records end, open transactions included.

        A broker that was frozen or cut off answers as the leader, from its old copy, until it hears
        that it was replaced. So an end that has gone back is believed only if it stays there.
        """
        deadline = time.monotonic() + PATIENCE_S
        while True:
            end = self._latest([topic], IsolationLevel.READ_UNCOMMITTED)[topic]
            if end >= self._reached[topic]:
                return end
            is_certain = not self.is_replicated(topic) or end == self._short_ends.get(topic)
            if is_certain or time.monotonic() > deadline:
                self._reached[topic] = self._short_ends[topic] = end
                return end
            time.sleep(_NAP_S)
            self._admin.reconnect()

    def unsettled(self, topics: Sequence[Topic]) -> list[Topic]:
        """Those that have an open transaction."""
        written = self._latest(topics, IsolationLevel.READ_UNCOMMITTED)
        return [topic for topic, end in self.ends(topics).items() if end < written[topic]]

    def await_end(self, topic: Topic, end: int) -> int:
        """Wait for the transactions before `end` to settle. Returns the committed end by then."""
        self.note_reached(topic, end)
        end = min(end, self.written_end(topic))
        patience_s = _RESENT_MARKERS_S if self.is_replicated(topic) else PATIENCE_S
        deadline, nap_s = time.monotonic() + patience_s, _FIRST_NAP_S
        while (settled := self.end(topic)) < end:
            if time.monotonic() > deadline:
                name = self._settings.name(topic)
                raise OpenTransaction(f"{name}: the transaction at offset {settled} is still open")
            time.sleep(nap_s)
            nap_s = min(1.2 * nap_s, _NAP_S)
        return settled

    def latest_stamped(self, topic: Topic) -> tuple[int, int]:
        """The offset and timestamp of the record or marker with the highest; -1 if none."""
        name = self.require(topic)

        def look_up(timeout_s: float) -> tuple[int, int]:
            partition = TopicPartition(name, 0)
            answers = self._admin.client.list_offsets(
                {partition: OffsetSpec.max_timestamp()},
                isolation_level=IsolationLevel.READ_UNCOMMITTED,
                request_timeout=timeout_s,
            )
            try:
                found = answers[partition].result()
            except KafkaException as error:
                if error.args[0].code() in _TOO_OLD:
                    return -1, -1
                raise
            return -1 if found.offset == -1 else _answered(found.offset), found.timestamp

        return self._admin.ask("read", [name], look_up)

    def trim(self, topic: Topic, before: int) -> None:
        name = self.require(topic)

        def delete(timeout_s: float) -> None:
            partition = TopicPartition(name, 0, before)
            answers = self._admin.client.delete_records([partition], request_timeout=timeout_s)
            _answered(answers[partition].result().low_watermark)

        self._admin.ask("trim", [name], delete)

    def _spec(self, topic: Topic) -> TopicSpec:
        return TopicSpec(
            self._settings.name(topic),
            exactly=_LOSSLESS,
            at_least={"max.message.bytes": MAX_BATCH_BYTES},
            # Uncompressed, the size limit holds for what a reader unpacks, whoever produced it.
            tuning={"compression.type": "producer" if topic in OUTPUTS else "uncompressed"},
        )

    def _latest(self, topics: Sequence[Topic], level: IsolationLevel) -> dict[Topic, int]:
        ends = self._offsets(list(map(self.require, topics)), OffsetSpec.latest(), level)
        return dict(zip(topics, ends, strict=True))

    def _offsets(
        self,
        names: list[str],
        which: OffsetSpec,
        level: IsolationLevel = IsolationLevel.READ_COMMITTED,
    ) -> list[int]:
        def look_up(timeout_s: float) -> list[int]:
            partitions = {TopicPartition(name, 0): which for name in names}
            answers = self._admin.client.list_offsets(
                partitions, isolation_level=level, request_timeout=timeout_s
            )
            return [_answered(answers[partition].result().offset) for partition in partitions]

        return self._admin.ask("read", names, look_up)


def _answered(offset: int) -> int:
    """Where a topic's leader fails to answer, the client reports success and offset -1001."""
    if offset < 0:
        raise KafkaException(KafkaError(KafkaError._TRANSPORT, "its leader didn't answer"))
    return offset


def _partitions_fault(name: str, partitions: int) -> str:
    return (
        f"topic {name} has {partitions} partitions, and must have 1 to keep one order; "
        "delete it and let `fairtide run` create it, or choose another pool name"
    )
