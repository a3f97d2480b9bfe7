"""Noticing that a part of the worker has stopped making progress."""

import asyncio
import time

from fairtide.log.contract import LogError

# Losing one broker of three can hold a part up for half a minute.
UNHEALTHY_S = 60
FATAL_S = 120


class Watchdog:
    """It counts its own ticks, so a process that was frozen gets the time to recover."""

    def __init__(self) -> None:
        self._idle_s: dict[str, int] = {}
        self._ticked_at = time.monotonic()

    def note_progress(self, activity: str) -> None:
        """From any thread. The first call, which must be in the event loop, starts the watch."""
        self._idle_s[activity] = 0

    def healthy(self) -> bool:
        """For any thread, since the event loop itself may be stuck."""
        return max([time.monotonic() - self._ticked_at, *self._idle_s.values()]) < UNHEALTHY_S

    async def run(self) -> None:
        while True:
            self._ticked_at = time.monotonic()
            await asyncio.sleep(1)
            for activity in self._idle_s:
                self._idle_s[activity] += 1
                if self._idle_s[activity] >= FATAL_S:
                    raise LogError(f"no progress for {FATAL_S} seconds in {activity}")
