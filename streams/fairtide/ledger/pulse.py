"""Signs of life from a long round, so that nobody takes it for a stuck one."""

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Pulse = Callable[[], None]

_T = TypeVar("_T")


def no_pulse() -> None:
    """For a caller that nobody watches."""


def pulsing(items: Iterable[_T], pulse: Pulse) -> Iterator[_T]:
    """The items, with a pulse before each."""
    for item in items:
        pulse()
        yield item
