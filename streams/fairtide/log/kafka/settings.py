"""Where a pool is on Kafka, and how every client connects to it. Imports no client library."""

import logging
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from fairtide.formats.documents import MEBIBYTE, read_text
from fairtide.log.contract import MAX_RECORD_BYTES
from fairtide.log.kafka import msk
from fairtide.log.topics import DEFAULT_PREFIX, qualified_name
from fairtide.model.errors import InputError

ENVIRONMENT_PREFIX = "FAIRTIDE_KAFKA_"
FILE_VARIABLE = f"{ENVIRONMENT_PREFIX}CONFIG"
MAX_BATCH_BYTES = MAX_RECORD_BYTES + 1_000  # the largest record and Kafka's framing

# A frozen broker closes no connection, so only a request's timeout makes a client look elsewhere.
# This is less than the 9 s that stock brokers take to replace it.
_REQUEST_TIMEOUT_MS = 5_000

Config = dict[str, Any]

# Errors reach users as exceptions. Without a logger, librdkafka prints fatal ones at any log level.
_SILENT = logging.Logger("librdkafka", logging.CRITICAL + 1)  # noqa: LOG001

_EVERY_CLIENT = {"allow.auto.create.topics": "false", "message.max.bytes": str(MAX_BATCH_BYTES)}
_PRODUCER = {"enable.idempotence": "true", "acks": "all", "partitioner": "murmur2_random"}
_CONSUMER = {
    "isolation.level": "read_committed",
    "auto.offset.reset": "error",
    "enable.auto.commit": "false",
    "enable.partition.eof": "true",
    "check.crcs": "true",
}
_REQUIRED = _EVERY_CLIENT | _PRODUCER | _CONSUMER
# Other names for the required properties, and those that would undo them.
_RESERVED = {
    "auto.commit.enable",
    "default.topic.config",
    "delivery.report.only.error",
    "group.id",
    "group.instance.id",
    "metadata.broker.list",
    "request.required.acks",
    "test.mock.num.brokers",
    "transactional.id",
}
# These are meant for the election, and librdkafka checks them against each other.
_OF_MEMBERS = {"heartbeat.interval.ms", "max.poll.interval.ms", "session.timeout.ms"}
_MECHANISM_NAMES = ("sasl.mechanism", "sasl.mechanisms")
_SECRET_NAME = re.compile(r"password|passphrase|secret|key\.pem|jaas|oauthbearer\.config")
_PROPERTY_LINE = re.compile(r"([a-z][a-z0-9._]*)\s*[=:]\s*(.*)")
# Kubernetes gives these to every pod in a namespace with a service named fairtide-kafka[-...].
_SERVICE_LINK = re.compile(r".*_(SERVICE_HOST|PORT)(_.*)?")


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    pool: str
    prefix: str = DEFAULT_PREFIX
    properties: Mapping[str, str] = field(default_factory=dict, repr=False)

    @classmethod
    def load(
        cls, brokers: str, pool: str, prefix: str = DEFAULT_PREFIX, config_file: Path | None = None
    ) -> Self:
        """Take librdkafka properties from a file, and then from `FAIRTIDE_KAFKA_*` variables."""
        path = config_file or os.environ.get(FILE_VARIABLE)
        from_file = _read_properties(Path(path)) if path else {}
        return cls(brokers, pool, prefix, from_file | _environment_properties())

    def __post_init__(self) -> None:
        qualified_name(self.prefix, self.pool, "")
        if not self.brokers.strip(", ") or "@" in self.brokers:
            raise InputError("brokers must be HOST:PORT[,HOST:PORT...], with no credentials")
        required = _REQUIRED | {"bootstrap.servers": self.brokers}
        for name, value in self.properties.items():
            plain = name.removeprefix("topic.")  # librdkafka takes either spelling
            if plain in _RESERVED or required.get(plain, value) != value:
                raise InputError(
                    f"Kafka property {name} can't be changed: Fairtide sets it, "
                    "and its guarantees depend on it"
                )
        if self.uses_msk_iam and self.properties.get("security.protocol", "").lower() != "sasl_ssl":
            raise InputError(f"{msk.MECHANISM} needs the Kafka property security.protocol=SASL_SSL")

    @property
    def uses_msk_iam(self) -> bool:
        return any(self.properties.get(name) == msk.MECHANISM for name in _MECHANISM_NAMES)

    def msk_token(self) -> tuple[str, float]:
        """For SASL/OAUTHBEARER, with its expiry in seconds since the epoch. It may block."""
        return msk.token(msk.region_of(self.brokers))

    def name(self, suffix: str) -> str:
        """The full name of one of this pool's topics or ids."""
        return qualified_name(self.prefix, self.pool, suffix)

    def client_config(self, defaults: Mapping[str, str] | None = None) -> Config:
        """For any client. The user's properties override `defaults`. It holds secrets."""
        quiet = {} if "debug" in self.properties else {"log_level": "0", "logger": _SILENT}
        common = {
            "client.id": "fairtide",
            "reconnect.backoff.max.ms": "1000",
            "socket.keepalive.enable": "true",
            "socket.nagle.disable": "true",
            "socket.timeout.ms": str(self._request_timeout_ms),
        }
        required: Config = _EVERY_CLIENT | {"bootstrap.servers": self.brokers}
        if self.uses_msk_iam:
            required |= dict.fromkeys(_MECHANISM_NAMES, "OAUTHBEARER")
            required["oauth_cb"] = lambda _: self.msk_token()
        return {**common, **(defaults or {}), **self.properties, **quiet, **required}

    def producer_config(self, defaults: Mapping[str, str] | None = None) -> Config:
        common = {"queue.buffering.max.kbytes": "32768", "retry.backoff.ms": "10"}
        return self.client_config({**common, **(defaults or {})}) | _PRODUCER

    def consumer_config(self, group_id: str, defaults: Mapping[str, str] | None = None) -> Config:
        common = {
            "queued.max.messages.kbytes": "4096",
            "queued.min.messages": "20000",
            # The defaults stall a reader for a second at a full queue, and half that at an error.
            "fetch.queue.backoff.ms": "5",
            "fetch.error.backoff.ms": "50",
            "fetch.wait.max.ms": "1000",  # a record or a marker ends the wait at once
        }
        config = self.client_config({**common, **(defaults or {})})
        return config | _CONSUMER | {"group.id": group_id}

    def reader_config(self) -> Config:
        """The client insists on a group, though readers never join it and need no right to it."""
        config = self.consumer_config(self.name("reader"))
        return {name: value for name, value in config.items() if name not in _OF_MEMBERS}

    @property
    def _request_timeout_ms(self) -> int:
        """librdkafka refuses one that is longer than a transaction's."""
        given = self.properties.get("transaction.timeout.ms", "")
        return min(_REQUEST_TIMEOUT_MS, int(given)) if given.isdecimal() else _REQUEST_TIMEOUT_MS

    def redact(self, text: str) -> str:
        """Make a client library's message fit to show: on one line, and without secrets."""
        secrets = [value for name, value in self.properties.items() if _SECRET_NAME.search(name)]
        for secret in sorted(filter(None, secrets), key=len, reverse=True):
            text = text.replace(secret, "[redacted]")
        return " ".join(text.split())


def _read_properties(path: Path) -> Config:
    try:
        text = read_text(path.absolute(), MEBIBYTE)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    properties = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if not line or line.startswith(("#", "!")):
            continue
        # The line isn't quoted in the message, since it may hold a secret.
        if not (match := _PROPERTY_LINE.fullmatch(line)):
            raise InputError(
                f"{path}, line {number}: expected one name=value, with a librdkafka property's "
                "name, such as security.protocol or sasl.password"
            )
        properties[match[1]] = match[2]
    return properties


def _environment_properties() -> Config:
    return {
        variable.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", "."): value
        for variable, value in os.environ.items()
        if variable.startswith(ENVIRONMENT_PREFIX)
        and variable != FILE_VARIABLE
        and not _SERVICE_LINK.fullmatch(variable)
    }
