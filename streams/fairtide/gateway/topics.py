"""Creating the gateway's topics, and finding those of the teams as they appear."""

# The admin client has few annotations, and no list of exports.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import logging
from collections.abc import Collection
from threading import Event, Thread
from typing import NamedTuple

from confluent_kafka import KafkaException, TopicCollection, TopicPartition
from confluent_kafka.admin import OffsetSpec

from fairtide.formats.times import DAY_MS
from fairtide.log.contract import LogError, Unavailable
from fairtide.log.kafka import provision
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.provision import TopicSpec
from fairtide.log.kafka.settings import MAX_BATCH_BYTES, KafkaSettings
from fairtide.log.side_topics import CHECKPOINTS, FEED, SUBMIT_PREFIX, team_topic
from fairtide.model.errors import InputError
from fairtide.model.teams import MAX_TEAMS, check_team

RETENTION_DAYS = 7
_RETENTION = {"retention.ms": str(RETENTION_DAYS * DAY_MS), "segment.ms": str(DAY_MS)}
_LARGE_ENOUGH = {"max.message.bytes": MAX_BATCH_BYTES}
_LOOK_EVERY_S = 5.0
_ASK_S = 3.0

logger = logging.getLogger("fairtide")


def provide_own_topics(settings: KafkaSettings) -> None:
    """Create the feed and the checkpoints' topic, and refuse ones that could lose records."""
    specs = [
        # Compacted by uid, it would keep only each job's last decision.
        TopicSpec(settings.name(FEED), 1, {"cleanup.policy": "delete"}, _LARGE_ENOUGH, _RETENTION),
        TopicSpec(
            settings.name(CHECKPOINTS),
            exactly={"cleanup.policy": "compact"},
            at_least=_LARGE_ENOUGH,
            tuning={"segment.bytes": str(16 << 20)},
        ),
    ]
    admin = Admin(settings)
    provision.create_missing(admin, specs)
    provision.check(admin, specs)


def _team_spec(settings: KafkaSettings, team: str) -> TopicSpec:
    # So a team can neither have a batch unpack to gigabytes, nor keep its records by their dates.
    bounds = {"compression.type": "uncompressed", "message.timestamp.type": "LogAppendTime"}
    name = settings.name(team_topic(team))
    return TopicSpec(name, exactly={"cleanup.policy": "delete"}, tuning=_RETENTION | bounds)


class Found(NamedTuple):
    topic_ids: dict[str, str]  # by team
    faults: dict[str, str]  # why a topic isn't read, by its name
    ends: dict[str, int]  # by the name of the topic, for those whose leader answered


class TeamTopics:
    """It looks in a thread of its own, so that a slow answer holds back no message."""

    def __init__(self, settings: KafkaSettings) -> None:
        self.found = Found({}, {}, {})  # replaced after each look
        self._settings = settings
        self._listed: Collection[str] = ()
        self._due, self._ended = Event(), Event()
        self._due.set()
        Thread(target=self._run, daemon=True).start()

    def provide(self, teams: Collection[str]) -> None:
        """Have a topic for each of these."""
        if teams is not self._listed:
            self._listed = teams
            self._due.set()

    def close(self) -> None:
        self._ended.set()
        self._due.set()

    def _run(self) -> None:
        admin = None
        while True:
            self._due.wait(_LOOK_EVERY_S)
            self._due.clear()
            if self._ended.is_set():
                return
            try:
                admin = admin or Admin(self._settings)
                found = self._look(admin)
            except (KafkaException, LogError):
                admin = None  # one that has been through an outage may never find the brokers
                continue
            for name in found.faults.keys() - self.found.faults.keys():
                logger.warning("pool %s: %s", self._settings.pool, found.faults[name])
            self.found = found

    def _look(self, admin: Admin) -> Found:
        prefix, found = self._settings.name(SUBMIT_PREFIX), Found({}, {}, {})
        names = {
            name
            for name in admin.client.list_topics(timeout=_ASK_S).topics
            if name.startswith(prefix)
        }
        for spec in (_team_spec(self._settings, team) for team in self._listed):
            try:
                if spec.name not in names:
                    provision.create_missing(Admin(self._settings), [spec])
                    names.add(spec.name)
            except Unavailable:
                raise
            except LogError as error:
                found.faults[spec.name] = str(error)
        if not names:
            return found
        answers = admin.client.describe_topics(
            TopicCollection(sorted(names)), request_timeout=_ASK_S
        )
        for name, answer in sorted(answers.items()):
            team = name.removeprefix(prefix)
            if answer.exception():  # it is just being made or deleted, or the broker was slow
                if known := self.found.topic_ids.get(team):
                    found.topic_ids[team] = known
                continue
            try:
                _check_readable(team, len(answer.result().partitions))
                if len(found.topic_ids) >= MAX_TEAMS:
                    raise InputError(f"a pool has at most {MAX_TEAMS:,} teams")
                found.topic_ids[team] = str(answer.result().topic_id)
            except InputError as error:
                found.faults[name] = f"topic {name} is not read: {error}"
        read = [prefix + team for team in found.topic_ids]
        return found._replace(ends=_ends_of(admin, read) if read else {})


def _ends_of(admin: Admin, names: list[str]) -> dict[str, int]:
    latest = {TopicPartition(name, 0): OffsetSpec.latest() for name in names}
    answers = admin.client.list_offsets(latest, request_timeout=_ASK_S)
    return {
        partition.topic: answer.result().offset
        for partition, answer in answers.items()
        if not answer.exception()
    }


def _check_readable(team: str, partitions: int) -> None:
    if partitions > 1:
        raise InputError(f"it has {partitions} partitions, and must have 1 to keep one order")
    check_team(team)
