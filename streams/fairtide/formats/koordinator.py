"""Koordinator's labels and annotations, on nodes and on pods."""

import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

import msgspec

from fairtide.formats.fields import Fields, checked_quantities, read_fields
from fairtide.formats.metadata import Metadata
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import ReclaimSettings
from fairtide.model.limits import FEW, Resources
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    CPU,
    Amounts,
    Quantities,
    add_amounts,
    format_amounts,
    parse_amounts,
)

BATCH_PRIORITY = "koord-batch"
LOW_PRIORITIES = frozenset({BATCH_PRIORITY, "koord-free"})
RESOURCE_STATUS = "scheduling.koordinator.sh/resource-status"

_NODE_PREFIX = "node.koordinator.sh/"
_RATIO = re.compile(r"\+?(\d{1,6}(\.\d{0,20})?|\.\d{1,20})([eE](-\d\d?|\+?0?\d))?", re.ASCII)
_CPU_RANGE = re.compile(r" *(\d{1,5})(?:-(\d{1,5}))? *", re.ASCII)
_T = TypeVar("_T")


def _read_json(text: str, kind: type[_T]) -> _T:
    try:
        return read_fields(msgspec.json.decode(text) or {}, kind)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        raise InputError("it is not valid JSON") from None


def _ratio(text: str) -> str:
    if not _RATIO.fullmatch(text):
        raise InputError(f"{quoted(text)} is not a ratio, such as 0.6")
    return text


def _cpu_count(cpu_list: str) -> int:
    """How many CPUs a list such as `0-3,8` names."""
    ranges = []
    for part in cpu_list.split(","):
        match = _CPU_RANGE.fullmatch(part)
        if match is None or int(match[2] or match[1]) < int(match[1]):
            raise InputError(f"reservedCPUs: {quoted(part)} is not a CPU or a range such as 0-3")
        ranges.append((int(match[1]), int(match[2] or match[1]) + 1))
    count = counted_to = 0
    for start, end in sorted(ranges):
        count += max(0, end - max(start, counted_to))
        counted_to = max(counted_to, end)
    return count


class _Reservation(Fields):
    resources: Resources = {}
    cpus: str = msgspec.field(default="", name="reservedCPUs")


def _reserved(text: str) -> Quantities:
    reservation = _read_json(text, _Reservation)
    reserved = checked_quantities(reservation.resources, "resources")
    if reservation.cpus:
        reserved[CPU] = str(_cpu_count(reservation.cpus))
    return reserved


class _Allocation(Fields):
    priority: str = ""
    resources: Resources = {}


class _Allocations(Fields):
    allocations: tuple[_Allocation, ...] = ()


def _third_party(text: str) -> Quantities:
    total: Amounts = {}
    for allocation in _read_json(text, _Allocations).allocations:
        if allocation.priority == BATCH_PRIORITY:
            add_amounts(total, parse_amounts(allocation.resources))
    held = format_amounts({name: total[name] for name in BATCH_RESOURCES if name in total})
    return checked_quantities(held, "allocations")


def reclaim_settings(node: Metadata) -> ReclaimSettings | None:
    """What the node says about reclaim, if anything. A malformed part becomes its `problem`."""
    readers: tuple[tuple[str, Mapping[str, str], str, Callable[[str], Any]], ...] = (
        ("cpu_ratio", node.labels, "cpu-reclaim-ratio", _ratio),
        ("memory_ratio", node.labels, "memory-reclaim-ratio", _ratio),
        ("cpu_normalization", node.annotations, "cpu-normalization-ratio", _ratio),
        ("reserved", node.annotations, "reservation", _reserved),
        ("third_party", node.annotations, "thirdPartyAllocations", _third_party),
    )
    settings = {}
    for setting, written, key, read in readers:
        if text := written.get(_NODE_PREFIX + key, "").strip():
            try:
                settings[setting] = read(text)
            except InputError as error:
                return ReclaimSettings(problem=f"{_NODE_PREFIX}{key}: {error}"[:1_000])
    return ReclaimSettings(**settings) if settings else None


class _NumaResources(Fields):
    node: Annotated[int, msgspec.Meta(ge=-(2**31), lt=2**31)] = 0


class _ResourceStatus(Fields):
    numa_node_resources: Annotated[tuple[_NumaResources, ...], FEW] = ()


def numa_zones(resource_status: str) -> tuple[int, ...]:
    """The distinct zone positions in a pod's `resource-status` annotation."""
    listed = _read_json(resource_status, _ResourceStatus).numa_node_resources
    return tuple(sorted({zone.node for zone in listed if zone.node >= 0}))
