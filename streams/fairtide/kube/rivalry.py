"""Backing off from a controller that undoes what the bridge writes, so that the two don't loop."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from fairtide.kube.work import Complaint

REMEDY = "if it is koord-manager, start it with --noderesource-plugins=*,-BatchResource"

FIRST_PAUSE_SECONDS = 10.0
_MAX_PAUSE_SECONDS = 600.0


@dataclass
class _Contest:
    overwrites: int = 0
    paused_until: float = 0.0


class Rivalry:
    """Over the objects of one kind, by name. `resume` is told when a pause is over."""

    def __init__(self, kind: str, resume: Callable[[str], None]) -> None:
        self._kind = kind
        self._resume = resume
        self._written: dict[str, object] = {}
        self._contests: dict[str, _Contest] = {}
        self._complain = Complaint("advertise reclaimed capacity")

    def wrote(self, name: str, value: object) -> None:
        self._written[name] = value

    def forget(self, name: str) -> None:
        self._written.pop(name, None)
        self._contests.pop(name, None)

    def is_paused(self, name: str) -> bool:
        contest = self._contests.get(name)
        return contest is not None and time.monotonic() < contest.paused_until

    def was_overwritten(self, name: str, seen: object) -> bool:
        return self._written.get(name, seen) != seen

    def may_write(self, name: str, seen: object) -> bool:
        """Ask just before each write. One overwrite is mended at once, since it may be a slip."""
        if self.was_overwritten(name, seen):
            self._back_off(name)
        self._written.pop(name, None)
        return not self.is_paused(name)

    def _back_off(self, name: str) -> None:
        now, contest = time.monotonic(), self._contests.get(name)
        if contest is None or now > contest.paused_until + _MAX_PAUSE_SECONDS:
            self._contests[name] = _Contest(paused_until=now)
            return
        pause_s = min(FIRST_PAUSE_SECONDS * 2 ** min(contest.overwrites, 16), _MAX_PAUSE_SECONDS)
        contest.overwrites += 1
        contest.paused_until = now + pause_s
        asyncio.get_running_loop().call_later(pause_s, self._end_pause, name, contest)
        self._complain(
            f"another controller rewrites the batch resources of {self._kind} {name}; "
            f"trying again in {pause_s:g} s; {REMEDY}"
        )

    def _end_pause(self, name: str, contest: _Contest) -> None:
        contest.paused_until = time.monotonic()  # a timer may fire a little early
        self._resume(name)
