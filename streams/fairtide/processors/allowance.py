"""A share of the CPU for work that can wait."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

_LONGEST_TURN_S = 0.25


class Allowance:
    """A step that overruns it is paid for by later turns."""

    def __init__(self) -> None:
        self._spare_s = _LONGEST_TURN_S
        self._turn_at = time.monotonic()
        self._began_s = 0.0

    @contextmanager
    def turn(self, share: float) -> Iterator[None]:
        """Earn a share of the time since the last turn, and spend what this one takes."""
        now = time.monotonic()
        self._spare_s = min(self._spare_s + (now - self._turn_at) * share, _LONGEST_TURN_S)
        self._turn_at, self._began_s = now, time.thread_time()
        yield
        self._spare_s -= time.thread_time() - self._began_s

    @property
    def is_left(self) -> bool:
        """During a turn."""
        return self._spare_s > time.thread_time() - self._began_s
