"""The gateway's transactional producer."""

import time
from collections.abc import Mapping

from confluent_kafka import KafkaException

from fairtide.log.contract import Batch, CommitUnknown, Fenced, LogError
from fairtide.log.kafka.client import DENIED, PATIENCE_S
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.kafka.writer import FENCED, Sender
from fairtide.log.side_topics import CHECKPOINTS, FEED
from fairtide.log.topics import Topic

ROLE = "gateway"  # names its transactional id and its group
TOPICS = (Topic.JOBS, FEED, CHECKPOINTS)
# Without a standby, a dead gateway's open transaction holds back `jobs` for this long.
_TIMEOUT_S = 10


class Transactions:
    """Making one fences every earlier gateway of the pool. After any error, close it.

    It never aborts, since an abort that is delayed could take the first half of a later
    transaction. What it leaves open is aborted by its successor, under a new epoch.
    """

    def __init__(self, settings: KafkaSettings) -> None:
        self._names = {topic: settings.name(topic) for topic in TOPICS}
        self._id = settings.name(ROLE)
        defaults = {"transaction.timeout.ms": str(_TIMEOUT_S * 1000), "compression.type": "lz4"}
        config = settings.producer_config(defaults) | {"transactional.id": self._id}
        self._sender = Sender(settings, config, _TIMEOUT_S)
        try:
            for name in self._names.values():
                self._sender.meet(name)
            self._sender.producer.init_transactions(PATIENCE_S)
        except KafkaException as raised:
            action = f"lead with transactional id {self._id}"
            explained = self._sender.diagnosis.explain(raised.args[0], action)
            self.close()
            raise explained from None

    def commit(self, batch: Batch) -> Mapping[Topic, int]:
        """Returns the offset after the last message of each topic that got any."""
        topics, producer = [topic for topic in batch if batch[topic]], self._sender.producer
        try:
            producer.begin_transaction()
            named = {self._names[topic]: batch[topic] for topic in topics}
            receipts = self._sender.send(named, atomic=True)
        except KafkaException as raised:
            raise self._failure(raised, f"write topic {self._sender.topic_at_fault}") from None
        # A retried batch that the broker already had can be acknowledged without offsets.
        ends = {topic: each.end or 0 for topic, each in zip(topics, receipts, strict=True)}
        for topic, each in zip(topics, receipts, strict=True):
            if each.start is None or ends[topic] - each.start < len(batch[topic]):
                raise CommitUnknown(f"{each.name}: Kafka gave no offsets")
        deadline = time.monotonic() + 2 * _TIMEOUT_S
        while True:
            try:
                producer.commit_transaction(PATIENCE_S / 2)
                return ends
            except KafkaException as raised:
                if not raised.args[0].retriable() or time.monotonic() > deadline:
                    raise self._failure(raised, f"commit as {self._id}") from None

    def close(self) -> None:
        self._sender.close()

    def _failure(self, raised: KafkaException, action: str) -> LogError:
        error, diagnosis = raised.args[0], self._sender.diagnosis
        if any(each.code() in FENCED for each in (error, *diagnosis.heard)):
            return Fenced("another gateway has taken over, or a transaction timed out")
        explained = diagnosis.explain(error, action)
        return explained if error.code() in DENIED else CommitUnknown(str(explained))
