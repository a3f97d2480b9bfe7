"""Questions to the brokers, repeated through the failures that pass."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import AdminClient, ClusterMetadata

from fairtide.log.contract import LogError, Unavailable
from fairtide.log.kafka.client import FAILOVER_S, PATIENCE_S, Diagnosis
from fairtide.log.kafka.settings import KafkaSettings

_ATTEMPT_S = 3.0
_REFRESH_S = 1.0
_FIRST_RETRY_S = 0.02
_RETRY_S = 0.25

Answer = TypeVar("Answer")


class Admin:
    def __init__(self, settings: KafkaSettings) -> None:
        self.settings = settings
        self._diagnosis = Diagnosis(settings)
        self._found: dict[str, ClusterMetadata] = {}
        self.reconnect()

    def reconnect(self) -> None:
        """Start again from the bootstrap list. A client keeps to the broker that last answered."""
        self.client = self._diagnosis.connect(AdminClient, self.settings.client_config())

    def partitions(self, name: str) -> int:
        """0 if there is no such topic."""
        return len(self._metadata(name).topics[name].partitions)

    def replicas(self, name: str) -> int:
        partitions = self._metadata(name).topics[name].partitions
        return min(len(partition.replicas) for partition in partitions.values())

    def live_brokers(self, name: str) -> int:
        """How many were up when the topic was found."""
        return len(self._metadata(name).brokers)

    def cluster_id(self, name: str) -> str:
        return self._metadata(name).cluster_id or ""

    def ask(self, verb: str, names: Sequence[str], request: Callable[[float], Answer]) -> Answer:
        """Repeat a request, which is given its timeout, while some broker is there to mend it."""
        others = f" or {len(names) - 1} more of its pool" if names[1:] else ""
        action = f"{verb} topic {names[0]}{others}"
        heard_at = began_at = time.monotonic()
        self.client.poll(0)
        self._diagnosis.heard.clear()  # of earlier outages
        best: LogError | None = None
        rest_s = _FIRST_RETRY_S
        while True:
            left_s = min(heard_at + PATIENCE_S, began_at + FAILOVER_S) - time.monotonic()
            if left_s <= _FIRST_RETRY_S:
                raise best or Unavailable(f"no time was left to {action}")
            try:
                if best:  # the client may remember a leader that has moved, or that there was none
                    for name in names:
                        self.client.list_topics(name, timeout=_REFRESH_S)
                    heard_at = time.monotonic()
                return request(min(_ATTEMPT_S, left_s))
            except KafkaException as error:
                self.client.poll(rest_s)
                rest_s = min(2 * rest_s, _RETRY_S)
                if best is None or self._diagnosis.heard or error.args[0].code() > 0:
                    best = self._diagnosis.explain(error.args[0], action)
                if not isinstance(best, Unavailable):
                    raise best from None

    def _metadata(self, name: str) -> ClusterMetadata:
        def describe(timeout_s: float) -> ClusterMetadata:
            cluster: ClusterMetadata = self.client.list_topics(name, timeout=timeout_s)
            error = cluster.topics[name].error
            if error and error.code() != KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise KafkaException(error)
            return cluster

        cluster = self._found.get(name) or self.ask("use", [name], describe)
        if cluster.topics[name].partitions:
            self._found[name] = cluster
        return cluster
