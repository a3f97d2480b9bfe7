"""Keeping pools scheduled, through outages and takeovers, until told to stop."""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from threading import Event
from typing import Protocol

from fairtide.log.contract import CommitUnknown, Fenced, Log, LogError, Unavailable
from fairtide.log.kafka.identity import TopicIdentity
from fairtide.log.links import UNFINISHED
from fairtide.processors.contender import Contender
from fairtide.processors.election import Election
from fairtide.processors.metrics import CYCLE_BUCKETS_S, Metrics
from fairtide.processors.step import Step

_WAIT_S = 0.1
_FOLLOW_S = 0.02
_RETRY_S = 0.5
_SUMMARY_S = 10.0
_NEW_POOL = (
    "pool %s is new: it begins at round 1, under the default policy unless it is sent one. "
    "If it has run before, its topics were replaced: stop its schedulers and run "
    "`fairtide restore`, or submit its policy again"
)
_AWAITING_RESTORE = "awaiting a restore"

logger = logging.getLogger("fairtide")


class Runnable(Protocol):
    def run(self, stop: Event) -> None: ...


def serve(services: Sequence[Runnable], stop: Event) -> None:
    """Run each pool in a thread. If one fails, the others hand over, and its error is raised."""

    def run(service: Runnable) -> None:
        try:
            service.run(stop)
        finally:
            stop.set()

    with ThreadPoolExecutor(len(services)) as threads:
        list(threads.map(run, services))


class Service:
    """One pool in one process."""

    def __init__(
        self,
        log: Log,
        election: Election,
        cycle_buckets_s: Sequence[float] = CYCLE_BUCKETS_S,
        identity: TopicIdentity | None = None,
    ) -> None:
        self.metrics = Metrics(log, cycle_buckets_s)
        self.registry = self.metrics.registry
        self._log = log
        self._election = election
        self._identity = identity
        self._had_outage = self._has_read_log = False
        self._contender = Contender(log, election)
        self._summary = _Summary(log.pool)
        self._role = ""

    @property
    def healthy(self) -> bool:
        """An outage of Kafka is no reason to restart the process, but a hang is."""
        return not self._election.hung

    @property
    def ready(self) -> bool:
        """Whether it has recovered, and leads or stands by."""
        return self._contender.warm and self.healthy

    def run(self, stop: Event) -> None:
        """A `LogError` that time won't mend, such as a record that it can't read, ends this."""
        # The election ends first: a successor needn't wait for the rest to close.
        with closing(self._log), closing(self._contender), self._election.running():
            try:
                with self._identity.watching() if self._identity else nullcontext():
                    while not stop.is_set():
                        stop.wait(self._turn())
            except LogError as error:
                raise LogError(f"pool {self._log.pool}: {error}") from None
            finally:
                self.metrics.observe(None)
                self._summary.flush()

    def _turn(self) -> float:
        """Returns the seconds to rest."""
        if self._identity and self._identity.change:
            raise LogError(self._identity.change)
        started_s, last_round = time.perf_counter(), self._contender.round
        try:
            step = self._contender.turn(_WAIT_S)
        except (Fenced, Unavailable, CommitUnknown) as error:
            self.metrics.observe(None)
            self._had_outage |= isinstance(error, Unavailable)
            self._announce("recovering")
            logger.warning("pool %s: %s; recovering from the log", self._log.pool, error)
            return _RETRY_S
        if self._contender.awaits_restore:
            self._announce(_AWAITING_RESTORE)
            return _RETRY_S
        if not self._has_read_log and not self._contender.round:
            logger.warning(_NEW_POOL, self._log.pool)
        self._has_read_log = True
        if self._had_outage:
            self._had_outage = False
            self._election.renew()
        scheduler = self._contender.scheduler
        self.metrics.observe(scheduler, step)
        if scheduler is None:
            if self._contender.round > last_round:
                self.metrics.observe_catching_up(time.perf_counter() - started_s)
            self._announce("standing by")
            return _FOLLOW_S
        self._announce("leading")
        if step:
            self._summary.add(step)
        if time.monotonic() >= self._summary.due:
            self._summary.flush()
        return 0.0

    def _announce(self, role: str) -> None:
        if role != self._role:
            self._role = role
            self._summary.flush()
            if role == _AWAITING_RESTORE:
                logger.warning("pool %s: waiting, since %s", self._log.pool, UNFINISHED)
            elif role != "recovering":
                logger.info(
                    "pool %s: %s after round %d", self._log.pool, role, self._contender.round
                )


class _Summary:
    """At most a line or two every few seconds, however many rounds there are."""

    def __init__(self, pool: str) -> None:
        self._pool = pool
        self.due = 0.0
        self._reset()

    def add(self, step: Step) -> None:
        self._number = step.record.number
        self._placed += step.record.report.pods_placed
        self._preempted += step.record.report.pods_preempted
        self._waiting = step.record.report.pods_waiting
        self._rejected += len(step.rejects)
        if step.rejects:
            self._reject = step.rejects[-1]

    def flush(self) -> None:
        if not self._number:
            return
        counts = (self._pool, self._number, self._placed, self._preempted, self._waiting)
        logger.info("pool %s: up to round %d, %d placed, %d preempted, %d waiting", *counts)
        if self._rejected:
            last = (self._rejected, self._reject.topic, self._reject.offset, self._reject.cause)
            logger.warning("pool %s: %d rejected; the last, %s offset %d: %r", self._pool, *last)
        self.due = time.monotonic() + _SUMMARY_S
        self._reset()

    def _reset(self) -> None:
        self._number = self._placed = self._preempted = self._waiting = self._rejected = 0
