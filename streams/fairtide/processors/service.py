"""Keeping one pool scheduled, through outages and takeovers, until told to stop."""

import logging
import time
from contextlib import closing
from threading import Event

from fairtide.log.contract import CommitUnknown, Fenced, Log, Unavailable
from fairtide.processors.election import Election
from fairtide.processors.metrics import Metrics
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.step import Step

_WAIT_S = 0.1
_RETRY_S = 0.5
_SUMMARY_S = 10.0

logger = logging.getLogger("fairtide")


class Service:
    def __init__(self, metrics: Metrics, stop: Event) -> None:
        self.ready = False  # it has recovered, and leads or stands by
        self._metrics = metrics
        self._stop = stop
        self._summary = _Summary()

    def run(self, log: Log) -> None:
        """Any other `LogError`, such as a record that it can't read, ends this."""
        election = Election(log, self._stop)
        while not self._stop.is_set():
            try:
                self._serve(log, election)
            except Fenced as error:
                logger.warning("%s; standing by", error)
                election.lose()
            except (Unavailable, CommitUnknown) as error:
                logger.warning("%s; recovering from the log", error)
                time.sleep(_RETRY_S)

    def _serve(self, log: Log, election: Election) -> None:
        # Recovering comes before fencing, so a process that can't read the log deposes nobody.
        with closing(Replica(log)) as replica:
            try:
                replica.catch_up()
                self.ready = not election.won
                election.stand_by(replica)
                if not self._stop.is_set():
                    with closing(Scheduler(log, replica=replica)) as scheduler:
                        logger.info(
                            "leading pool %s after round %d", log.pool, scheduler.ledger.round
                        )
                        self._lead(scheduler)
            finally:
                self.ready = False
                self._metrics.leader.set(0)
                self._summary.flush()

    def _lead(self, scheduler: Scheduler) -> None:
        self.ready = True
        self._metrics.leader.set(1)
        while not self._stop.is_set():
            if step := scheduler.step(_WAIT_S):
                self._metrics.observe_round(step)
                self._summary.add(step)
            self._metrics.observe_lag(scheduler.lag())
            if time.monotonic() >= self._summary.due:
                self._summary.flush()


class _Summary:
    """At most a line or two every few seconds, however many rounds there are."""

    def __init__(self) -> None:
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
        counts = (self._placed, self._preempted, self._waiting)
        logger.info("up to round %d: %d placed, %d preempted, %d waiting", self._number, *counts)
        if self._rejected:
            last = (self._reject.topic, self._reject.offset, self._reject.cause)
            logger.warning("%d rejected; the last, %s offset %d: %r", self._rejected, *last)
        self.due = time.monotonic() + _SUMMARY_S
        self._reset()

    def _reset(self) -> None:
        self._number = self._placed = self._preempted = self._waiting = self._rejected = 0
