"""The policy in force, without a ledger: the latest snapshot's, and those sent since."""

import logging
from contextlib import closing

from fairtide.gateway.grants import Grants
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, find_snapshot
from fairtide.log.spans import SpanReader
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import PolicyEvent
from fairtide.model.policy import Policy, parse_policy_document

logger = logging.getLogger("fairtide")


class PolicyFollower:
    """It reads the topic and not the rounds, so a job may follow its policy at once."""

    def __init__(self, log: Log) -> None:
        self.policy = Policy()
        self.unreadable: dict[int, str] = {}  # the causes, by offset
        self._log, self._codec = log, Codec(log)
        self._version = self._position = 0
        self._grants: dict[str, Grants] = {}
        self._reader = SpanReader(log, Topic.POLICY)
        if (offset := find_snapshot(log)) is not None:
            self._load(offset)
        self.has_snapshot = offset is not None
        self.catch_up()

    def grants(self, team: str) -> Grants:
        if team not in self._grants:
            self._grants[team] = Grants(self.policy, team)
        return self._grants[team]

    def follow(self) -> None:
        """Take what has arrived. Cheap, and doesn't wait."""
        if self._reader.has_records(self._position):
            self.catch_up()

    def catch_up(self) -> None:
        """Take all that is committed by now."""
        end = self._log.ends([Topic.POLICY])[Topic.POLICY]
        if end > self._position:
            self._codec.refresh()
            for record in self._reader.read(self._position, end):
                try:
                    self._take(record.value)
                except InputError as error:  # the scheduler rejects it too, unless it knows more
                    self.unreadable[record.offset] = str(error)
                    logger.warning("pool %s: ignoring a policy: %s", self._log.pool, error)
            self._position = end

    def close(self) -> None:
        self._reader.close()

    def _load(self, offset: int) -> None:
        with closing(RoundReader(self._log, offset)) as reader:
            whole = next(reader.read(offset + 1))
        event = next(each for each in whole.snapshot() if isinstance(each, PolicyEvent))
        self.policy, self._version = parse_policy_document(event.document), event.version
        (self._position,) = (span.end for span in whole.record.inputs if span.topic == Topic.POLICY)

    def _take(self, value: bytes) -> None:
        event = self._codec.decode_event(Topic.POLICY, value)
        assert isinstance(event, PolicyEvent)
        policy = parse_policy_document(event.document)
        policy.check_flavors()
        if not 0 < event.version < self._version:
            self.policy, self._version, self._grants = policy, event.version, {}
