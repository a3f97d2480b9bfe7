"""Trying again, with back-off: one request, or a queue of things to look at."""

import asyncio
import logging
import random
import time
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeVar

from fairtide.kube.api import ApiError

logger = logging.getLogger("fairtide")

_FIRST_BACKOFF_SECONDS = 0.2
_MAX_BACKOFF_SECONDS = 10.0
_WARNING_INTERVAL_SECONDS = 10.0

_T = TypeVar("_T")
_KeyT = TypeVar("_KeyT", bound=Hashable)


def backoff_seconds(failures: int) -> float:
    """Doubles with each failure. It is spread out, so that retries don't come all at once."""
    longest = min(_FIRST_BACKOFF_SECONDS * 2.0 ** min(failures, 16), _MAX_BACKOFF_SECONDS)
    return random.uniform(longest / 2, longest)


class Complaint:
    """A warning that is repeated only now and then, however often its cause comes."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._quiet_until = 0.0

    def __call__(self, cause: object) -> None:
        if time.monotonic() >= self._quiet_until:
            self._quiet_until = time.monotonic() + _WARNING_INTERVAL_SECONDS
            logger.warning("can't %s: %s", self._doing, cause)


async def patiently(attempt: Callable[[], Awaitable[_T]]) -> _T:
    """Try again for as long as the server is busy."""
    complain, failures = Complaint("use the API server"), 0
    while True:
        try:
            return await attempt()
        except ApiError as error:
            if not error.busy:
                raise
            complain(f"{error}; trying again")
        await asyncio.sleep(backoff_seconds(failures))
        failures += 1


class WorkQueue(Generic[_KeyT]):
    """Calls `handle` for each key added, while the gate is open, and never twice at once for a key.

    A handler looks up what is wanted now, so one call serves any number of additions. After an
    `ApiError` the key comes back later.
    """

    def __init__(
        self,
        doing: str,
        handle: Callable[[_KeyT], Awaitable[None]],
        gate: asyncio.Event,
        *,
        workers: int,
    ) -> None:
        self._complain = Complaint(doing)
        self._handle = handle
        self._gate = gate
        self._workers = workers
        self._queue: asyncio.Queue[_KeyT] = asyncio.Queue()
        self._due: set[_KeyT] = set()
        self._active: set[_KeyT] = set()
        self._failures: dict[_KeyT, int] = {}
        self._resting: set[_KeyT] = set()
        self._later: set[_KeyT] = set()

    def __len__(self) -> int:
        """How many keys are due or in hand, leaving out those that are backing off."""
        return len(self._due) + len(self._active)

    def add(self, key: _KeyT) -> None:
        if key not in self._due and key not in self._resting:
            self._due.add(key)
            if key not in self._active:
                self._queue.put_nowait(key)

    def add_later(self, key: _KeyT, *, after_s: float) -> None:
        """Unless it is already to be added later."""

        def add() -> None:
            self._later.remove(key)
            self.add(key)

        if key not in self._later:
            self._later.add(key)
            asyncio.get_running_loop().call_later(after_s, add)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for _ in range(self._workers):
                tasks.create_task(self._work())

    async def _work(self) -> None:
        while True:
            key = await self._queue.get()
            while not self._gate.is_set():
                await self._gate.wait()
            self._due.remove(key)
            self._active.add(key)
            try:
                await self._handle(key)
                self._failures.pop(key, None)
            except ApiError as error:
                self._complain(f"{error}; trying again")
                self._rest(key)
                await asyncio.sleep(_FIRST_BACKOFF_SECONDS)  # spares a server that fails them all
            self._active.remove(key)
            if key in self._due:
                self._queue.put_nowait(key)

    def _rest(self, key: _KeyT) -> None:
        failures = self._failures.get(key, 0)
        self._failures[key] = failures + 1
        self._due.discard(key)
        self._resting.add(key)
        asyncio.get_running_loop().call_later(backoff_seconds(failures), self._wake, key)

    def _wake(self, key: _KeyT) -> None:
        self._resting.remove(key)
        self.add(key)
