"""Following several topics fairly, for any back end that has a cursor over one."""

import time
from collections import deque
from collections.abc import Mapping
from typing import Protocol

from fairtide.log.contract import LogError, PastEnd, Record, Span, Trimmed
from fairtide.log.topics import Topic

# The Python client can't wait on several Kafka consumers at once, so an idle follower naps.
_NAP_S = 0.01


class Cursor(Protocol):
    position: int

    def take(self) -> Record | None:
        """Step over the next record, if it is at hand."""

    def known_end(self) -> int: ...

    def check_alive(self) -> None:
        """Raise if the silence of this cursor means an outage."""

    def close(self) -> None: ...


def check_position(topic: str, position: int, span: Span) -> None:
    if position < span.start:
        raise Trimmed(topic, position, span.start)
    if position > span.end:
        raise PastEnd(topic, position, span.end)


class FairFollower:
    def __init__(self, cursors: dict[Topic, Cursor]) -> None:
        self.closed = False
        self._cursors = cursors
        self._first_ends = {topic: cursor.known_end() for topic, cursor in cursors.items()}
        self._turns = deque(cursors)  # kept between polls, so that small caps are fair too
        self._postponed: LogError | None = None

    @property
    def positions(self) -> Mapping[Topic, int]:
        return {topic: cursor.position for topic, cursor in self._cursors.items()}

    @property
    def caught_up(self) -> bool:
        return all(self._cursors[topic].position >= end for topic, end in self._first_ends.items())

    def lag(self) -> dict[Topic, int]:
        return {
            topic: max(0, cursor.known_end() - cursor.position)
            for topic, cursor in self._cursors.items()
        }

    def poll(
        self, *, max_records: int = 10_000, max_bytes: int = 16 << 20, timeout_s: float = 0.0
    ) -> dict[Topic, list[Record]]:
        if self.closed:
            raise LogError("the follower is closed")
        if self._postponed:
            error, self._postponed = self._postponed, None
            raise error
        deadline = time.monotonic() + timeout_s
        was_caught_up = self.caught_up
        while True:
            taken: dict[Topic, list[Record]] = {}
            try:
                self._share(taken, max_records, max_bytes)
            except LogError as error:
                if not taken:
                    raise
                self._postponed = error  # the positions have moved, so hand the records over first
            if taken:
                return {topic: taken[topic] for topic in self._cursors if topic in taken}
            for cursor in self._cursors.values():
                cursor.check_alive()
            left_s = deadline - time.monotonic()
            if left_s <= 0 or self.caught_up != was_caught_up:
                return {}
            time.sleep(min(left_s, _NAP_S))

    def _share(self, taken: dict[Topic, list[Record]], count_left: int, bytes_left: int) -> None:
        """Give each topic an equal turn, then share what is left among those that have more."""
        waiting = set(self._cursors)
        while waiting:
            count_share = max(1, count_left // len(waiting))
            bytes_share = max(1, bytes_left // len(waiting))
            for _ in range(len(self._turns)):
                if count_left <= 0 or bytes_left <= 0:
                    return
                topic = self._turns[0]
                self._turns.rotate(-1)
                if topic not in waiting:
                    continue
                take = self._cursors[topic].take
                records, count, size = taken.get(topic, []), 0, 0
                bytes_cap = min(bytes_share, bytes_left)
                while count < count_share and size < bytes_cap:
                    record = take()
                    if record is None:
                        waiting.remove(topic)
                        break
                    if not records:
                        taken[topic] = records
                    records.append(record)
                    count += 1
                    size += len(record.value) + len(record.key or b"")
                count_left -= count
                bytes_left -= size

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            for cursor in self._cursors.values():
                cursor.close()
