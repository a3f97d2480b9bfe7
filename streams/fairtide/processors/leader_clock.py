"""The time of a leader's rounds: its own clock's, checked against the brokers'."""

import logging
import time
from collections.abc import Callable

from fairtide.core import MAX_SKEW_MS
from fairtide.formats.times import format_time
from fairtide.log.contract import Log
from fairtide.model.policy import HOUR_MS, MINUTE_MS, SECOND_MS
from fairtide.processors.leaps import LeapSearch

_JUMP_MS = 5 * SECOND_MS
_RECHECK_IN_DOUBT_MS = MINUTE_MS
# Asking is a transaction, so this also keeps an idle pool's transactional id from expiring.
_RECHECK_MS = HOUR_MS
# Before all rounds, a clock may be unset after a boot, or right for a pool that began ahead.
_BEFORE_ALL_ROUNDS_WAIT_MS = 10 * MINUTE_MS

logger = logging.getLogger("fairtide")


def monotonic_ms() -> int:
    return time.monotonic_ns() // 1_000_000


class LeaderClock:
    """Asks the brokers at the start, after any jump of its own clock, and now and then.

    `steady_ms` is a clock that never jumps. It carries their answer forward.
    """

    def __init__(
        self,
        log: Log,
        own_ms: Callable[[], int],
        steady_ms: Callable[[], int],
        broker_ms: Callable[[], int | None],
    ) -> None:
        self._log, self._pool = log, log.pool
        self._own_ms, self._steady_ms, self._broker_ms = own_ms, steady_ms, broker_ms
        self._broker_ahead_ms: int | None = 0  # of its own clock; None if the brokers don't say
        self._search: LeapSearch | None = None  # while both clocks are behind the ledger
        self._behind_since_ms = self._warn_ms = self._recheck_ms = 0  # on the steady clock
        self._ask()

    def now_ms(self, ledger_ms: int) -> int:
        """Less than the ledger's time only if both clocks are far behind that, and credibly so."""
        own_ms, steady_ms = self._own_ms(), self._steady_ms()
        jumped = abs(own_ms - steady_ms - self._own_less_steady_ms) > _JUMP_MS
        if jumped or steady_ms >= self._recheck_ms:
            own_ms = self._ask()
        if self._broker_ahead_ms is None:
            self._search = None
            return max(own_ms, ledger_ms)
        broker_ms, now_ms = own_ms + self._broker_ahead_ms, own_ms
        if self._in_doubt:
            # Either may be wrong. The one that has jumped is further from the last round, if any.
            now_ms = min(own_ms, broker_ms, key=lambda each: abs(each - (ledger_ms or broker_ms)))
        if max(own_ms, broker_ms) >= ledger_ms - MAX_SKEW_MS:
            self._search = None
            return max(now_ms, ledger_ms)
        return now_ms if self._is_pool_ahead(ledger_ms, now_ms, steady_ms) else ledger_ms

    def _is_pool_ahead(self, ledger_ms: int, now_ms: int, steady_ms: int) -> bool:
        """That both clocks are behind doesn't show it: on one host they are the same clock."""
        if self._search is None or self._search.ledger_ms != ledger_ms:
            self._search = LeapSearch(self._log, ledger_ms)
            self._behind_since_ms = self._warn_ms = steady_ms
        self._recheck_ms = min(self._recheck_ms, steady_ms + _RECHECK_IN_DOUBT_MS)
        self._search.read_back_to(now_ms)
        has_waited = steady_ms - self._behind_since_ms >= _BEFORE_ALL_ROUNDS_WAIT_MS
        if self._search.explains_lead_over(now_ms) or (
            has_waited and self._search.all_rounds_follow(now_ms)
        ):
            return True
        if steady_ms >= self._warn_ms:
            self._warn_ms = steady_ms + _RECHECK_IN_DOUBT_MS
            logger.warning(
                "pool %s: its time stands still at %s; this machine's clock says %s, and Kafka's "
                "is behind too, but no leap ahead has been found in its rounds",
                *(self._pool, format_time(ledger_ms), format_time(now_ms)),
            )
        return False

    @property
    def _in_doubt(self) -> bool:
        return abs(self._broker_ahead_ms or 0) > MAX_SKEW_MS

    def _ask(self) -> int:
        """Returns its own time, of the very reading that the answer was compared with."""
        was_in_doubt, was_known = self._in_doubt, self._broker_ahead_ms is not None
        broker_ms, own_ms, steady_ms = self._broker_ms(), self._own_ms(), self._steady_ms()
        self._broker_ahead_ms = None if broker_ms is None else broker_ms - own_ms
        self._own_less_steady_ms = own_ms - steady_ms
        self._recheck_ms = steady_ms + (_RECHECK_IN_DOUBT_MS if self._in_doubt else _RECHECK_MS)
        if broker_ms is None:
            if was_known:
                logger.warning("pool %s: Kafka doesn't tell its time, to check ours", self._pool)
        elif self._in_doubt:
            logger.warning(
                "pool %s: this machine's clock says %s, and Kafka's %s; "
                "rounds follow the one nearer to the last round, or Kafka's in a new pool",
                *(self._pool, format_time(own_ms), format_time(broker_ms)),
            )
        elif was_in_doubt:
            logger.info("pool %s: this machine's clock and Kafka's agree again", self._pool)
        return own_ms
