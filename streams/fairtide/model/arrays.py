"""Job arrays: one event that stands for many alike jobs, each of which then has its own life."""

import re
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from fairtide.model.events import Event, PodEvent

_INDEX = re.compile(r"\[(\d{1,9})\]\Z", re.ASCII)


def member_uid(array_uid: str, index: int) -> str:
    """The uid of an array's job."""
    return f"{array_uid}[{index}]"


def member_name(array_name: str, index: int, size: int) -> str:
    """Padded with zeros, since jobs of one age start in the order of their names."""
    return f"{array_name}[{index:0{len(str(size - 1))}}]"


def array_index(uid: str) -> int | None:
    """Of a job in its array, from 0. None for a job that is in none."""
    found = _INDEX.search(uid)
    return int(found[1]) if found else None


def without_index(text: str) -> str:
    """A job's uid or name, as the event of its array has it."""
    return _INDEX.sub("", text)


def members(array: PodEvent) -> list[PodEvent]:
    """The events that an array stands for."""
    uid, name, size = array.uid, array.name, array.array_size
    single, digits = replace(array, array_size=0), len(str(size - 1))
    return [
        replace(single, uid=f"{uid}[{index}]", name=name and f"{name}[{index.zfill(digits)}]")
        for index in map(str, range(size))
    ]


def expanded(events: Iterable[Event]) -> Iterator[Event]:
    """The events, with each array's members in its place."""
    for event in events:
        if isinstance(event, PodEvent) and event.array_size:
            yield from members(event)
        else:
            yield event
