"""Free room by domain, summed from the nodes' rows."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from fairtide.model.node_labels import domain_path
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    PODS,
    Amounts,
    add_amounts,
    format_amounts,
    parse_amounts,
)
from fairtide.model.rows import NodeRow
from fairtide.views.records.nodes import DomainView, LevelView

# Other schedulers' daemons are on every node, and may take this much of one that counts as free.
_DAEMONS_PERCENT = 10


class _Room(NamedTuple):
    schedulable: bool
    wholly_free: bool
    allocatable: Amounts
    available: Amounts


def level_views(rows: Iterable[NodeRow], levels: Sequence[str]) -> tuple[LevelView, ...]:
    """A node that lacks any level takes no pod that asks for topology, so it is in no domain."""
    domains: list[dict[tuple[str, ...], list[_Room]]] = [defaultdict(list) for _ in levels]
    lacking: dict[str, list[_Room]] = defaultdict(list)
    for row in rows if levels else ():
        room = _room(row)
        if path := domain_path(row.cluster, row.labels, levels):
            for length, by_path in enumerate(domains, 2):
                by_path[path[:length]].append(room)
        else:
            lacking[next(level for level in levels if level not in row.labels)].append(room)
    return tuple(
        LevelView(
            name=level,
            domains=tuple(_total(path, by_path[path]) for path in sorted(by_path)),
            lacking=_total((), lacking[level]) if level in lacking else None,
        )
        for level, by_path in zip(levels, domains, strict=True)
    )


def _room(row: NodeRow) -> _Room:
    allocatable = parse_amounts(row.allocatable)
    if not row.schedulable:
        return _Room(schedulable=False, wholly_free=False, allocatable=allocatable, available={})
    is_used = any(
        held * 100 > allocatable.get(name, 0) * (0 if _is_device(name) else _DAEMONS_PERCENT)
        for name, held in parse_amounts(row.held_by_others).items()
        if name != PODS and name not in BATCH_RESOURCES
    )
    wholly_free = not (is_used or row.pods or row.held_for)
    return _Room(row.schedulable, wholly_free, allocatable, parse_amounts(row.available))


def _is_device(resource: str) -> bool:
    """Extended resources and device classes have a domain in their names."""
    return "." in resource


def _total(path: tuple[str, ...], rooms: Sequence[_Room]) -> DomainView:
    allocatable: Amounts = {}
    available: Amounts = {}
    for room in rooms:
        add_amounts(allocatable, room.allocatable)
        add_amounts(available, room.available)
    return DomainView(
        path=path,
        nodes=len(rooms),
        schedulable_nodes=sum(room.schedulable for room in rooms),
        free_nodes=sum(room.wholly_free for room in rooms),
        allocatable=format_amounts(allocatable),
        available=format_amounts(available),
    )
