"""Whether a pool's rounds show that its time leapt ahead."""

from contextlib import closing
from itertools import islice

from fairtide.core import MAX_SKEW_MS
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import open_envelope
from fairtide.log.topics import Topic

_ROUNDS_AT_ONCE = 1_000


class LeapSearch:
    """Reads back from the last round, a little at each call, so that scheduling goes on."""

    def __init__(self, log: Log, ledger_ms: int) -> None:
        self.ledger_ms = ledger_ms
        self._log, self._codec = log, Codec(log)
        self._position: int | None = None
        self._earliest_ms = ledger_ms
        self._has_read_all = False
        self._leap_ms = self._leapt_to_ms = 0  # of the longest

    def read_back_to(self, now_ms: int) -> None:
        if self._has_read_all or self._earliest_ms <= now_ms:
            return
        count = 0
        with closing(self._log.read_backwards(Topic.ROUNDS, self._position)) as messages:
            for message in islice(messages, _ROUNDS_AT_ONCE):
                time_ms = open_envelope(self._codec, message.value)[1].time_ms
                if self._earliest_ms - time_ms > self._leap_ms:
                    self._leap_ms = self._earliest_ms - time_ms
                    self._leapt_to_ms = self._earliest_ms
                # A time after a later round's has been turned back already, and explains nothing.
                self._earliest_ms = min(self._earliest_ms, time_ms)
                self._position, count = message.offset, count + 1
                if time_ms <= now_ms:
                    return
        self._has_read_all = count < _ROUNDS_AT_ONCE

    def explains_lead_over(self, now_ms: int) -> bool:
        lead_ms = self.ledger_ms - now_ms
        return self._leapt_to_ms > now_ms and self._leap_ms >= lead_ms - MAX_SKEW_MS

    def all_rounds_follow(self, now_ms: int) -> bool:
        return self._has_read_all and self._earliest_ms > now_ms
