"""Making and closing librdkafka clients, and putting their errors in one line."""

import sys
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from confluent_kafka import KafkaError, KafkaException

from fairtide.log.contract import LogError, Unavailable
from fairtide.log.kafka.settings import Config, KafkaSettings
from fairtide.model.errors import InputError

# How long the brokers may be silent before they count as unreachable.
PATIENCE_S = 10.0
# How long the others may take to replace a lost broker. Stock brokers miss it after 9 to 14 s.
FAILOVER_S = 40.0
CLOSE_S = 3.0

DENIED = {
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}
_LOGIN_FAILED = {KafkaError._AUTHENTICATION, KafkaError.SASL_AUTHENTICATION_FAILED}
# What a restart or a change of leader causes, and time mends.
_PASSING = {
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._DESTROY_BROKER,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._NOENT,  # no leader is known
    KafkaError._RESOLVE,
    KafkaError._SSL,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError._WAIT_COORD,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.UNKNOWN_LEADER_EPOCH,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError.UNKNOWN_TOPIC_OR_PART,  # a broker that has just started says so for a moment
}

Client = TypeVar("Client")


class Diagnosis:
    """Listens to one client's connection errors, which say more than the time-out they cause."""

    def __init__(self, settings: KafkaSettings) -> None:
        self._settings = settings
        self.heard: deque[KafkaError] = deque(maxlen=1)

    def connect(self, kind: Callable[[dict[str, Any]], Client], config: Config) -> Client:
        if self._settings.uses_msk_iam:
            self._settings.msk_token()  # the client would drop its callback's error, and time out
        try:
            return kind({**config, "error_cb": self._hear})
        except (KafkaException, TypeError, ValueError) as error:
            cause = error.args[0].str() if isinstance(error, KafkaException) else str(error)
            raise InputError(f"Kafka settings: {self._settings.redact(cause)}") from None

    def explain(self, error: KafkaError, action: str) -> LogError:
        """`action` completes "can't ...", and names the topic."""
        where = f"Kafka at {self._settings.brokers}"
        if error.code() in DENIED:
            return LogError(f"not authorised to {action} on {where}; check this user's ACLs")
        if self.heard and error.code() in _PASSING:
            error = self.heard.pop()
        cause = self._settings.redact(error.str())
        # A broker that goes down midway through a login hasn't refused it.
        if error.code() in _LOGIN_FAILED and "transport failure" not in cause:
            return LogError(f"can't log in to {where}: {cause}")
        if error.code() in _PASSING | _LOGIN_FAILED or error.retriable():
            return Unavailable(f"can't reach {where} to {action}: {cause}")
        return LogError(f"can't {action} on {where}: {cause}")

    def _hear(self, error: KafkaError) -> None:
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self.heard.append(error)


def close_in_time(*closers: Callable[[], object]) -> None:
    """librdkafka can wait for ever on a broker that is gone, so leave it behind at a deadline."""
    if sys.is_finalizing():  # a thread would never start, and the wait for it never end
        return

    def close(closer: Callable[[], object]) -> None:
        with suppress(KafkaException):
            closer()

    threads = [threading.Thread(target=close, args=[closer], daemon=True) for closer in closers]
    deadline = time.monotonic() + CLOSE_S
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
