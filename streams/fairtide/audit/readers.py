"""The readers whose places Kafka knows, so that a trim needn't pass one unawares."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import starmap

from confluent_kafka import ConsumerGroupTopicPartitions, KafkaException, TopicPartition

from fairtide.audit.trim import TrimPlan
from fairtide.gateway.checkpoints import rounds_position
from fairtide.log.contract import Log
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors.faust_worker.changelog import read_changelogs


def readers_behind(settings: KafkaSettings, log: Log, plan: TrimPlan) -> list[str]:
    """The names of those that have yet to read something that the plan drops."""
    admin = Admin(settings)
    return [*_views_behind(admin, plan), *_others_behind(admin, log, plan)] if plan.drops else []


def views_position(settings: KafkaSettings) -> int | None:
    """In `rounds`; None if the pool has no views."""
    name = settings.name("views-positions-changelog")
    if not Admin(settings).partitions(name):
        return None
    return int(read_changelogs(settings, [name])[name].get(Topic.ROUNDS, 0))


def _views_behind(admin: Admin, plan: TrimPlan) -> Iterator[str]:
    """They need the snapshot's round too, since only the next has every queue's allocation."""
    position = views_position(admin.settings)
    if position is not None and position <= plan.snapshot_offset:
        yield "`fairtide views`"


def _others_behind(admin: Admin, log: Log, plan: TrimPlan) -> Iterator[str]:
    position = rounds_position(admin.settings)
    if position is not None and position <= plan.snapshot_offset:
        yield "`fairtide gateway`"
    yield from _groups_behind(admin, log, plan)


def _groups_behind(admin: Admin, log: Log, plan: TrimPlan) -> Iterator[str]:
    """Kafka lists only the groups that the user may describe."""
    settings = admin.settings
    drops = {settings.name(drop.topic): drop for drop in plan.drops}

    def list_groups(timeout_s: float) -> set[str]:
        listing = admin.client.list_consumer_groups(request_timeout=timeout_s).result()
        if listing.errors:
            raise KafkaException(listing.errors[0])
        return {each.group_id for each in listing.valid}

    def offsets_of(group: str, timeout_s: float) -> dict[str, int]:
        asked = ConsumerGroupTopicPartitions(group, [TopicPartition(name, 0) for name in drops])
        answers = admin.client.list_consumer_group_offsets([asked], request_timeout=timeout_s)
        found = answers[group].result().topic_partitions
        return {each.topic: each.offset for each in found if each.offset >= 0}

    def has_unread(name: str, offset: int) -> bool:
        drop = drops[name]
        start = max(offset, log.span(drop.topic).start)
        with closing(log.read(drop.topic, start, drop.before_offset)) as records:
            return next(records, None) is not None

    verb, names = "find the readers of", list(drops)
    for group in sorted(admin.ask(verb, names, list_groups) - {settings.name("views")}):
        if any(starmap(has_unread, admin.ask(verb, names, partial(offsets_of, group)).items())):
            yield f"consumer group {group!r}"
