"""What the checker knows of a pod's present run, and of the runs that it has lost."""

import math
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

SECOND_MS = 1_000
HOUR_SECONDS = 3_600


@lru_cache(maxsize=1 << 10)
def whole(duration: float, parts: int) -> int:
    """A duration of the policy in units that are so many times smaller, rounded up."""
    return math.ceil(Fraction(str(duration)) * parts)


@dataclass(slots=True)
class Run:
    """One stay on a node."""

    limit_seconds: int = 0
    started_ms: int | None = None
    stopped_ms: int = 0  # when it was last preempted or withdrawn
    immune_until_ms: int = 0
    waited_seconds: int = 0
    guest: bool = False

    @property
    def end_ms(self) -> int | None:
        """When it reaches its time limit."""
        if self.started_ms is None or not self.limit_seconds:
            return None
        return self.started_ms + self.limit_seconds * SECOND_MS

    def turn_back(self, from_ms: int, to_ms: int) -> None:
        """Nothing has happened after `to_ms`, and the immunity has as long left as it had."""
        self.stopped_ms = min(self.stopped_ms, to_ms)
        if self.started_ms is not None:
            self.started_ms = turned_back(self.started_ms, from_ms, to_ms)
        self.immune_until_ms = turned_back(self.immune_until_ms, from_ms, to_ms)


def turned_back(time_ms: int, from_ms: int, to_ms: int) -> int:
    return time_ms if time_ms <= to_ms else to_ms + max(0, time_ms - from_ms)


class Past(NamedTuple):
    """What its earlier runs, or those of the pod that it replaces, have left a pod."""

    longest_lost_seconds: int = 0
    was_guest: bool = False
    timed_out: bool = False
