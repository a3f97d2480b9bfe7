"""Reading a topic span by span, with one follower rather than a round trip for each."""

import time
from collections import deque
from collections.abc import Iterator
from contextlib import closing

from fairtide.log.contract import Follower, Log, Record
from fairtide.log.topics import Topic

_POLL_RECORDS = 2_000
_POLL_BYTES = 2 << 20
_PATIENCE_S = 1.0
_FIRST_NAP_S = 0.001
_NAP_S = 0.005
_SKIP_OFFSETS = 10_000  # a gap longer than this is quicker to jump than to read


class SpanReader:
    """Fastest when each span starts at or soon after the end of the last."""

    def __init__(self, log: Log, topic: Topic) -> None:
        self._log = log
        self._topic = topic
        self._follower: Follower | None = None
        self._ahead: deque[Record] = deque()
        self._position = 0  # the records before it are no longer at hand

    def read(self, start: int, end: int) -> Iterator[Record]:
        """The committed records in a span; fewer if the topic never got that far."""
        if start >= end:
            return
        follower, ahead = self._seek(start), self._ahead
        while True:
            while ahead and ahead[0].offset < end:
                record = ahead.popleft()
                self._position = record.offset + 1
                if record.offset >= start:
                    yield record
            reached = follower.positions[self._topic]
            if reached >= end:
                return
            if not self._advance(follower, reached):
                # Only `read` can tell records that are on their way from ones that never come.
                with closing(self._log.read(self._topic, max(start, reached), end)) as records:
                    yield from records
                return

    def has_records(self, start: int) -> bool:
        """Whether a record at or after `start` is at hand. Doesn't wait for one."""
        follower = self._seek(start)
        while self._ahead and self._ahead[0].offset < start:
            self._position = self._ahead.popleft().offset + 1
        if not self._ahead:
            self._poll(follower)
        return bool(self._ahead) and self._ahead[-1].offset >= start

    def end_at_hand(self) -> int:
        """The offset after the records that `has_records` found."""
        return self._ahead[-1].offset + 1

    def lag(self) -> int:
        """About how many offsets are still to be read."""
        return len(self._ahead) + (self._follower.lag()[self._topic] if self._follower else 0)

    def is_written_past(self, end: int) -> bool:
        """Whether the topic is known to have been written beyond an offset."""
        follower, topic = self._follower, self._topic
        return follower is not None and follower.positions[topic] + follower.lag()[topic] > end

    def close(self) -> None:
        if self._follower:
            self._follower.close()
        self._follower = None
        self._ahead.clear()

    def _seek(self, start: int) -> Follower:
        follower = self._follower
        if follower and self._position <= start <= follower.positions[self._topic] + _SKIP_OFFSETS:
            return follower
        self.close()
        self._follower = self._log.follow({self._topic: start})
        self._position = start
        return self._follower

    def _advance(self, follower: Follower, reached: int) -> bool:
        """Wait for any progress. A follower's own wait would sit out a step over mere markers."""
        deadline, nap_s = time.monotonic() + _PATIENCE_S, _FIRST_NAP_S
        while True:
            self._poll(follower)
            if follower.positions[self._topic] > reached:
                return True
            if time.monotonic() > deadline:
                return False
            time.sleep(nap_s)
            nap_s = min(2 * nap_s, _NAP_S)

    def _poll(self, follower: Follower) -> None:
        polled = follower.poll(max_records=_POLL_RECORDS, max_bytes=_POLL_BYTES)
        self._ahead.extend(polled.get(self._topic, ()))
