"""What is due when."""

from heapq import heappop, heappush
from typing import Generic, TypeVar

_SLACK = 64

_T = TypeVar("_T")


class Agenda(Generic[_T]):
    """Kept by time, since all that one round decides comes due together."""

    def __init__(self) -> None:
        self._due: dict[int, dict[_T, None]] = {}
        self._times_ms: list[int] = []  # a heap, in which times that nothing is due at may linger

    @property
    def next_ms(self) -> int | None:
        """The first time at which something is due."""
        times_ms = self._times_ms
        while times_ms and times_ms[0] not in self._due:
            heappop(times_ms)
        return times_ms[0] if times_ms else None

    def move(self, item: _T, from_ms: int | None, to_ms: int | None) -> None:
        """Enter an item, change its time, or take it out."""
        due = self._due
        if from_ms is not None:
            del due[from_ms][item]
            if not due[from_ms]:
                del due[from_ms]
        if to_ms is not None:
            if to_ms not in due:
                due[to_ms] = {}
                heappush(self._times_ms, to_ms)
                if len(self._times_ms) > 2 * len(due) + _SLACK:
                    self._times_ms = sorted(due)
            due[to_ms][item] = None

    def take(self, now_ms: int) -> list[_T]:
        """Take out all that is due by now."""
        items: list[_T] = []
        while (next_ms := self.next_ms) is not None and next_ms <= now_ms:
            items += self._due.pop(next_ms)
        return items
