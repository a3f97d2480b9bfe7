"""What the commands that run until stopped have in common."""

import asyncio
import logging
import signal
import time
from collections.abc import Coroutine
from contextlib import suppress
from threading import Event
from typing import Annotated

import typer

from fairtide.log.topics import check_pool

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)

ProbesOption = Annotated[
    str | None,
    typer.Option(
        "--http",
        metavar="HOST:PORT",
        help="Serve /metrics, /healthz and /readyz. A port alone means loopback; [::], everywhere.",
    ),
]
PoolsOption = Annotated[
    list[str] | None,
    typer.Option("--pool", metavar="NAME", help="A pool. For several, repeat it or use commas."),
]


def pool_names(given: list[str] | None) -> list[str]:
    names = (name for each in given or () for name in each.replace(",", " ").split())
    return list(dict.fromkeys(map(check_pool, names)))


def log_to_stderr(level: str = "INFO") -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(level=level, format="%(asctime)s %(message)s", datefmt="%Y-%m-%dT%H:%M:%SZ")


async def until_signal(work: Coroutine[None, None, None]) -> None:
    """The first signal lets the work wind down. A second ends the process, which is safe too."""
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def stop() -> None:
        for number in _STOP_SIGNALS:
            loop.remove_signal_handler(number)
            signal.signal(number, signal.SIG_DFL)
        task.cancel()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop)
    with suppress(asyncio.CancelledError):
        await task


def stop_on_signal() -> Event:
    """The first signal lets a commit finish. A second ends the process, which is safe too."""
    stop = Event()

    def handle(*_: object) -> None:
        for number in _STOP_SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stop.set()

    for number in _STOP_SIGNALS:
        signal.signal(number, handle)
    return stop
