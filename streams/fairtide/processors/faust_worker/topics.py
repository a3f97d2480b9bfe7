"""Creating and checking the topics that only Faust uses. They are no part of a pool's history."""

from fairtide.log.kafka import provision
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.kafka.settings import MAX_BATCH_BYTES, KafkaSettings


def changelog_spec(name: str, partitions: int) -> TopicSpec:
    return TopicSpec(
        name,
        partitions,
        exactly={"cleanup.policy": "compact"},  # with `delete` too, old values would expire
        at_least={"max.message.bytes": MAX_BATCH_BYTES},
        # A worker reads its changelogs whole when it starts, so they are compacted soon and often.
        tuning={"min.cleanable.dirty.ratio": "0.1", "segment.bytes": str(16 << 20)},
    )


class Topics:
    def __init__(self, settings: KafkaSettings) -> None:
        self._admin = Admin(settings)

    def ensure(self, spec: TopicSpec) -> int:
        """Create the topic unless it exists. Returns how many partitions it has."""
        provision.create_missing(self._admin, [spec])
        return self._admin.partitions(spec.name)

    def check(self, spec: TopicSpec) -> None:
        """Refuse a topic that could lose records."""
        provision.check(self._admin, [spec])
