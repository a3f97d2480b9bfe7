"""Keeping one pool's gateway going, through outages and takeovers, until told to stop."""

import logging
import time
from contextlib import ExitStack, closing
from threading import Event

from fairtide.gateway.inbox import Inbox
from fairtide.gateway.metrics import Metrics
from fairtide.gateway.term import Term
from fairtide.gateway.topics import TeamTopics, provide_own_topics
from fairtide.gateway.transactions import ROLE, Transactions
from fairtide.log.contract import CommitUnknown, Fenced, LogError, Trimmed, Unavailable
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.identity import TopicIdentity
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.links import UNFINISHED, link_of, link_record
from fairtide.log.topics import Topic
from fairtide.processors.election import Election, Load
from fairtide.sdk.feed import Expired, Gap

_WAIT_S = 0.005
# Kafka answers a commit before its markers are written, and the client waits 20 ms if it then
# refuses the next transaction.
_AFTER_COMMIT_S = 0.004
_STAND_BY_S = 0.05
_RETRY_S = 0.5
_REPORT_EVERY_S = 1.0

logger = logging.getLogger("fairtide")


class Gateway:
    """One pool in one process. A standby holds nothing, since a takeover reads little."""

    def __init__(self, settings: KafkaSettings, load: Load) -> None:
        self._settings = settings
        self._election = Election(settings, load, ROLE)
        self._metrics = Metrics(settings.pool)
        self.registry = self._metrics.registry
        self._is_warm = False
        self._role = ""

    @property
    def healthy(self) -> bool:
        return not self._election.hung

    @property
    def ready(self) -> bool:
        return self._is_warm and self.healthy

    def run(self, stop: Event) -> None:
        """A `LogError` that time won't mend, such as a right that it lacks, ends this."""
        try:
            if self._await_pool(stop):
                provide_own_topics(self._settings)
                identity = TopicIdentity(self._settings)
                with self._election.running(), identity.watching():
                    while not stop.is_set():
                        self._attempt(stop, identity)
        except LogError as error:
            raise LogError(f"pool {self._settings.pool}: {error}") from None

    def _await_pool(self, stop: Event) -> bool:
        admin = Admin(self._settings)
        while not all(admin.partitions(self._settings.name(topic)) for topic in Topic):
            self._announce("waiting for `fairtide run` to create its topics")
            if stop.wait(_RETRY_S):
                return False
        return True

    def _attempt(self, stop: Event, identity: TopicIdentity) -> None:
        try:
            with closing(KafkaLog(self._settings)) as log:
                if term := self._stand_by(log, stop, identity):
                    self._lead(log, term, stop, identity)
        except (Fenced, Unavailable, CommitUnknown, Trimmed) as error:
            self._is_warm, self._role = False, ""
            if isinstance(error, Fenced):
                self._election.resign()
            elif isinstance(error, Unavailable):
                self._election.renew()
            logger.warning("pool %s: %s; recovering from the log", self._settings.pool, error)
            stop.wait(_RETRY_S)
        finally:
            self._metrics.stand_by()

    def _stand_by(self, log: KafkaLog, stop: Event, identity: TopicIdentity) -> int:
        """Until it has won a term, or is to stop."""
        asked_s = float("-inf")
        while self._goes_on(stop, identity):
            if time.monotonic() - asked_s > _REPORT_EVERY_S:
                log.ends([Topic.ROUNDS])
                self._is_warm, asked_s = True, time.monotonic()
            if (term := self._election.term) and self._election.confirm():
                return term
            self._announce("standing by")
            stop.wait(_STAND_BY_S)
        return 0

    def _lead(self, log: KafkaLog, number: int, stop: Event, identity: TopicIdentity) -> None:
        if link_record(log) and not link_of(log):
            raise Unavailable(UNFINISHED)  # before a takeover writes its marks
        with ExitStack() as stack:
            transactions = stack.enter_context(closing(Transactions(self._settings)))
            topics = stack.enter_context(closing(TeamTopics(self._settings)))
            term = stack.enter_context(closing(Term(log, transactions)))
            inbox = stack.enter_context(closing(Inbox(self._settings, term.stream)))
            self._announce(f"leading after round {term.checkpoint.rounds.number}")
            self._metrics.leader.set(1)
            report_due_s, wait_s = 0.0, 0.0
            while self._goes_on(stop, identity) and self._election.term == number:
                topics.provide(term.policies.policy.teams)
                inbox.follow(topics.found)
                inbox.fetch(wait_s)
                output, commit_s = term.turn(list(inbox.streams.values()))
                wait_s = _WAIT_S if commit_s is None else 0.0
                if commit_s is not None:
                    self._metrics.observe(output, commit_s)
                    for notice in output.notices:
                        if isinstance(notice, Gap | Expired):
                            whose = getattr(notice, "team", "the feed")
                            logger.warning("pool %s: %s: %s", log.pool, whose, notice.cause)
                    time.sleep(_AFTER_COMMIT_S)
                if time.monotonic() >= report_due_s:
                    report_due_s = time.monotonic() + _REPORT_EVERY_S
                    self._metrics.round.set(term.checkpoint.rounds.number)
                    self._metrics.feed_lag.set(term.rounds.lag())
                    self._metrics.unread.set(len(topics.found.faults) + len(inbox.faults))
                    self._metrics.set_team_lags(inbox.lag())

    def _goes_on(self, stop: Event, identity: TopicIdentity) -> bool:
        if identity.change:
            raise LogError(identity.change)
        self._election.stand()
        return not stop.is_set()

    def _announce(self, role: str) -> None:
        if role != self._role:
            self._role = role
            logger.info("pool %s: %s", self._settings.pool, role)
