"""Creating the topics that only Faust uses. They are no part of a pool's history."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import time
from collections.abc import Mapping

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from fairtide.log.contract import Unavailable
from fairtide.log.kafka_client import PATIENCE_S, Diagnosis
from fairtide.log.kafka_settings import KafkaSettings

# A worker reads its changelogs whole when it starts, so they are compacted soon and often.
CHANGELOG = {
    "cleanup.policy": "compact",
    "min.cleanable.dirty.ratio": "0.1",
    "segment.bytes": str(16 << 20),
}
_REPLICAS = 3
_IN_SYNC_REPLICAS = 2
_RETRY_S = 0.05


class Topics:
    def __init__(self, settings: KafkaSettings) -> None:
        self._diagnosis = Diagnosis(settings)
        self._admin = self._diagnosis.connect(AdminClient, settings.client_config())

    def ensure(self, name: str, partitions: int, config: Mapping[str, str]) -> int:
        """Create the topic unless it exists. Returns how many partitions it has."""
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline:
            try:
                cluster = self._admin.list_topics(name, timeout=PATIENCE_S)
                if found := len(cluster.topics[name].partitions):
                    return found
                replicas = min(_REPLICAS, len(cluster.brokers))
                safe = {"min.insync.replicas": str(min(_IN_SYNC_REPLICAS, replicas)), **config}
                topic = NewTopic(name, partitions, replicas, config=safe)
                self._admin.create_topics([topic], request_timeout=PATIENCE_S)[name].result()
            except KafkaException as error:
                if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                    raise self._diagnosis.explain(error.args[0], f"create topic {name}") from None
            time.sleep(_RETRY_S)
        raise Unavailable(f"topic {name} was created, but isn't being served yet")
