"""Who leads a pool. Fencing makes any answer safe; a good one prevents duels and shares the work.

A thread for each pool keeps up its membership, so a long round costs nothing. The pool's own
thread only has to show, now and then, that it isn't hung.
"""

import logging
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from threading import Event, Lock, Thread

from fairtide.log.contract import Unavailable
from fairtide.log.kafka.group import Membership
from fairtide.log.kafka.settings import KafkaSettings

_HUNG_AFTER_MS = 120_000
_RENEW_AFTER_S = 60.0  # for an outage too short to be noticed
_POLL_S = 0.02
_RETRY_S = 1.0
_DOUBT_S = 10.0  # a winner that can't take up its term must not keep the others out
# How long the load must be steady before it is announced anew, and before it moves a pool. The
# second leaves the standby that took the last pool the time to announce that.
_ANNOUNCE_AFTER_S = 1.0
_SHED_AFTER_S = 5.0

logger = logging.getLogger("fairtide")


class Load:
    """The pools that this process leads."""

    def __init__(self) -> None:
        self.pools: set[str] = set()
        self._changed_at = time.monotonic()
        self._lock = Lock()

    @property
    def steady_s(self) -> float:
        return time.monotonic() - self._changed_at

    def note(self, pool: str, *, leads: bool) -> None:
        if leads != (pool in self.pools):
            self.pools.symmetric_difference_update({pool})
            self._changed_at = time.monotonic()

    def shed(self, pool: str, lightest: int) -> bool:
        """Give up the pool if that evens things out with a standby of that load. One at a time."""
        with self._lock:
            if uneven := self.steady_s > _SHED_AFTER_S and len(self.pools) >= lightest + 2:
                self.note(pool, leads=False)
            return uneven


class Election:
    """This process's `Seat` in one pool's election."""

    def __init__(self, settings: KafkaSettings, load: Load, role: str = "scheduler") -> None:
        self._settings = settings
        self._role = role
        self._load = load
        self._terms = count(1)
        self._term = self._resigned = 0
        self._renew_at = 0.0
        self._membership: Membership | None = None
        self._failure: Exception | None = None
        self._doubted_at: float | None = None
        self._ended = Event()
        self._alive_at: float | None = None
        self._hung_after_ms = int(settings.properties.get("max.poll.interval.ms", _HUNG_AFTER_MS))

    @contextmanager
    def running(self) -> Iterator[None]:
        thread = Thread(target=self._run, daemon=True)
        thread.start()
        try:
            yield
        finally:
            self._ended.set()
            thread.join()

    @property
    def hung(self) -> bool:
        if self._alive_at is None:
            return False
        return (time.monotonic() - self._alive_at) * 1000 > self._hung_after_ms

    @property
    def term(self) -> int:
        if self._failure:
            raise self._failure
        term = self._term
        return term if term > self._resigned else 0

    def stand(self) -> None:
        self._alive_at = time.monotonic()

    def sit_out(self) -> None:
        self._alive_at = None

    def confirm(self) -> bool:
        membership = self._membership
        if membership and membership.confirm():
            self._doubted_at = None
            return True
        self._doubted_at = doubted_at = self._doubted_at or time.monotonic()
        if time.monotonic() - doubted_at > _DOUBT_S:
            logger.warning("pool %s: Kafka doesn't confirm the election", self._settings.pool)
            self.resign()
        return False

    def renew(self) -> None:
        """Join afresh, unless elected: after an outage a consumer may never find its group."""
        self._renew_at = 0.0

    def resign(self) -> None:
        self._resigned = max(self._resigned, self._term)

    @property
    def _standing(self) -> bool:
        return self._alive_at is not None and not self.hung and not self._ended.is_set()

    def _run(self) -> None:
        try:
            while not self._ended.wait(_POLL_S):
                try:
                    if self._standing:
                        self._attend()
                except Unavailable as error:  # of the credentials: Kafka's own outages don't raise
                    logger.warning("pool %s: %s; trying again", self._settings.pool, error)
                    self._ended.wait(_RETRY_S)
        except Exception as error:  # noqa: BLE001 (the pool's thread raises it)
            self._failure = error

    def _attend(self) -> None:
        """Be a member, until there is a reason to leave."""
        announced, review_at = len(self._load.pools), 0.0
        self._renew_at = time.monotonic() + _RENEW_AFTER_S
        with closing(Membership(self._settings, announced, self._role)) as membership:
            self._membership = membership
            try:
                while self._standing and not 0 < self._term <= self._resigned:
                    membership.poll(_POLL_S)
                    self._note(elected=membership.elected)
                    if not membership.elected and time.monotonic() > self._renew_at:
                        return
                    if self._load.steady_s > _ANNOUNCE_AFTER_S and time.monotonic() > review_at:
                        rest_s = _SHED_AFTER_S if membership.elected else _ANNOUNCE_AFTER_S
                        review_at = time.monotonic() + rest_s
                        if self._should_rejoin(membership, announced):
                            return
                if self.hung:
                    logger.warning("pool %s: stuck, so leaving its election", self._settings.pool)
            finally:
                self._note(elected=False)
                self._membership = None

    def _note(self, *, elected: bool) -> None:
        self._term = (self._term or next(self._terms)) if elected else 0
        self._load.note(self._settings.pool, leads=elected)
        if not elected:
            self._doubted_at = None

    def _should_rejoin(self, membership: Membership, announced: int) -> bool:
        load = len(self._load.pools)
        if not membership.elected:
            return load != announced
        loads = membership.other_loads() if load > 1 else []
        return bool(loads) and self._load.shed(self._settings.pool, min(loads))
