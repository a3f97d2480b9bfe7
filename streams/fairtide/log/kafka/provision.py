"""Creating topics that keep their records, and refusing ones that wouldn't.

Managed services refuse some settings and quietly change others. So a topic is created with as many
as the brokers take, and is then judged by the values in effect.
"""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import ConfigResource, NewTopic, ResourceType

from fairtide.log.contract import LogError
from fairtide.log.kafka.admin import Admin

_REPLICAS = 3
_IN_SYNC_REPLICAS = 2
_CLEAN_ELECTIONS = {"unclean.leader.election.enable": "false"}
_REFUSED = {KafkaError.POLICY_VIOLATION, KafkaError.INVALID_CONFIG, KafkaError.INVALID_REQUEST}

logger = logging.getLogger("fairtide")


@dataclass(frozen=True)
class TopicSpec:
    """Replicas, in-sync replicas and clean elections are the same for all, and go unsaid."""

    name: str
    partitions: int = 1
    exactly: Mapping[str, str] = field(default_factory=dict)
    at_least: Mapping[str, int] = field(default_factory=dict)
    tuning: Mapping[str, str] = field(default_factory=dict)  # dropped if refused; never checked

    @property
    def required(self) -> dict[str, str]:
        return {**self.exactly, **{key: str(low) for key, low in self.at_least.items()}}


def create_missing(admin: Admin, specs: Sequence[TopicSpec]) -> list[str]:
    """Returns the names of those that were missing. A peer may create them at the same time."""
    missing = [spec for spec in specs if not admin.partitions(spec.name)]
    if not missing:
        return []
    names = [spec.name for spec in missing]
    creation = _Creation(admin, missing)
    admin.ask("create", names, creation.attempt)
    return names


def check(admin: Admin, specs: Sequence[TopicSpec]) -> None:
    """Raise `LogError` if a topic could lose records. It takes the right DescribeConfigs."""
    names = [spec.name for spec in specs]

    def describe(timeout_s: float) -> list[dict[str, str]]:
        topics = [ConfigResource(ResourceType.TOPIC, name) for name in names]
        answers = admin.client.describe_configs(topics, request_timeout=timeout_s)
        configs = [answers[topic].result() for topic in topics]
        return [{key: entry.value for key, entry in config.items()} for config in configs]

    configs = zip(specs, admin.ask("read the settings of", names, describe), strict=True)
    faults = [fault for spec, config in configs for fault in _faults(admin, spec, config)]
    if faults:
        more = f" (and {len(faults) - 1} more in this pool's topics)" if faults[1:] else ""
        raise LogError(faults[0] + more)
    for name in names:
        if admin.replicas(name) < _REPLICAS <= admin.live_brokers(name):
            logger.warning(
                "topic %s has only 2 replicas, so it takes no writes while either is down; "
                "raise it to 3 with kafka-reassign-partitions.sh",
                name,
            )


class _Creation:
    """Asks for less after each refusal, until the topics are there or no less will do."""

    def __init__(self, admin: Admin, specs: Sequence[TopicSpec]) -> None:
        self._admin = admin
        self._specs = specs
        self._left = {spec.name: spec for spec in specs}
        # Metadata leaves out a broker that is down. Only the controller counts all, by refusing.
        self._replicas = _REPLICAS
        self._refusals = 0

    def attempt(self, timeout_s: float) -> None:
        while self._left:
            topics = list(map(self._new_topic, self._left.values()))
            answers = self._admin.client.create_topics(topics, request_timeout=timeout_s)
            errors = {
                name: raised.args[0]
                for name, answer in answers.items()
                if (raised := answer.exception())
                and raised.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS
            }
            self._left = {name: self._left[name] for name in errors}
            if name := min(errors, default=None):
                self._give_way(self._left[name], errors[name])
        if not all(self._admin.partitions(spec.name) for spec in self._specs):
            raise KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART))  # not served yet

    def _new_topic(self, spec: TopicSpec) -> NewTopic:
        config = self._configs(spec)[self._refusals]
        return NewTopic(spec.name, spec.partitions, self._replicas, config=config)

    def _configs(self, spec: TopicSpec) -> list[dict[str, str]]:
        """The best first. The last leaves replication to a service that lets nobody set it."""
        in_sync = {"min.insync.replicas": str(min(_IN_SYNC_REPLICAS, self._replicas))}
        safe = spec.required | in_sync | _CLEAN_ELECTIONS
        return [{**spec.tuning, **safe}, safe, spec.required]

    def _give_way(self, spec: TopicSpec, error: KafkaError) -> None:
        if error.code() == KafkaError.INVALID_REPLICATION_FACTOR and self._replicas > 1:
            self._replicas -= 1
        elif error.code() not in _REFUSED:
            raise KafkaException(error)
        elif self._refusals + 1 < len(self._configs(spec)):
            self._refusals += 1
        else:
            settings = self._admin.settings
            raise LogError(
                f"Kafka at {settings.brokers} refuses topic {spec.name} with "
                f"{_listed(spec.required, ', ')}, and without those it could lose records: "
                f"{settings.redact(error.str())}"
            )


def _faults(admin: Admin, spec: TopicSpec, config: Mapping[str, str]) -> Iterator[str]:
    name, replicas = spec.name, admin.replicas(spec.name)
    if replicas == 1 and admin.live_brokers(name) >= _REPLICAS:
        yield (
            f"topic {name} has replication factor 1, so one failed disk would lose history; "
            f"raise it to {_REPLICAS} with kafka-reassign-partitions.sh"
        )
    exactly = {**spec.exactly, **_CLEAN_ELECTIONS}
    at_least = {"min.insync.replicas": min(_IN_SYNC_REPLICAS, replicas), **spec.at_least}
    fixes = {key: value for key, value in exactly.items() if config.get(key, value) != value}
    fixes |= {key: str(low) for key, low in at_least.items() if int(config.get(key, low)) < low}
    if fixes:
        yield (
            f"topic {name} could lose records with "
            f"{_listed({key: config[key] for key in fixes}, ', ')}; fix it with: "
            f"kafka-configs.sh --bootstrap-server {admin.settings.brokers} --alter --topic "
            f"{name} --add-config {_listed(fixes, ',')}"
        )


def _listed(config: Mapping[str, str], separator: str) -> str:
    return separator.join(f"{key}={value}" for key, value in config.items())
