"""The gateway's transactional producer."""

from collections.abc import Mapping

from confluent_kafka import KafkaException

from fairtide.log.contract import Batch, CommitUnknown, Fenced, LogError
from fairtide.log.kafka.client import DENIED
from fairtide.log.kafka.sender import TransactionalSender
from fairtide.log.kafka.settings import KafkaSettings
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
        self._sender = TransactionalSender(settings, self._id, self._names.values(), _TIMEOUT_S)

    def commit(self, batch: Batch) -> Mapping[Topic, int]:
        """Returns the offset after the last message of each topic that got any."""
        topics = [topic for topic in batch if batch[topic]]
        try:
            spans = self._sender.stage({self._names[topic]: batch[topic] for topic in topics})
        except KafkaException as raised:
            raise self._failure(raised, f"write topic {self._sender.topic_at_fault}") from None
        try:
            self._sender.commit(2 * _TIMEOUT_S)
        except KafkaException as raised:
            raise self._failure(raised, f"commit as {self._id}") from None
        return {topic: span.end for topic, span in zip(topics, spans, strict=True)}

    def close(self) -> None:
        self._sender.close()

    def _failure(self, raised: KafkaException, action: str) -> LogError:
        if self._sender.is_fenced(error := raised.args[0]):
            return Fenced("another gateway has taken over, or a transaction timed out")
        explained = self._sender.diagnosis.explain(error, action)
        return explained if error.code() in DENIED else CommitUnknown(str(explained))
