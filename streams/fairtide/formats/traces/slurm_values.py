"""Times, amounts and lists, as Slurm's commands print them."""

import re
from collections import Counter
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import product
from math import prod
from typing import NamedTuple

from fairtide.formats.times import parse_time
from fairtide.formats.trace import MAX_NODES
from fairtide.formats.trace_cells import MAX_SECONDS
from fairtide.model.errors import InputError, quoted
from fairtide.model.policy import SECOND_MS

_NO_TIME = frozenset({"", "unknown", "none", "n/a"})
_NO_DURATION = _NO_TIME | {"unlimited", "infinite", "partition_limit", "invalid"}
# What SLURM_TIME_FORMAT may give, beyond Unix times and dates with the year first.
_TIME_FORMATS = (
    "%a %b %d %H:%M:%S %Y",
    "%a %d %b %Y %H:%M:%S",
    "%d %b %Y %H:%M:%S",
    "%d-%b-%Y %H:%M:%S",
    "%b %d %Y %H:%M:%S",
    "%d.%m.%Y %H:%M:%S",
    "%Y%m%d%H%M%S",
)
_YEAR_FIRST = re.compile(r"(\d{4}[-/.]\d\d?[-/.]\d\d?)[-T_ ] *(\d\d?:.*)", re.IGNORECASE)
_DURATION = re.compile(r"(?:(\d{1,5})-)?(?:(\d{1,6}):)?(\d\d?):(\d\d)(?:\.\d+)?")
_AMOUNT = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)([KMGTP]?)", re.IGNORECASE)
_UNITS = ("", "K", "M", "G", "T", "P")
_MAX_COUNT = 10**9
_MAX_BYTES = 2**60
_GPU_GRES = re.compile(r"(?:gres[:/])?gpu(?::(.+?))??(?::no_consume)?(?:[:=](\d+))?", re.IGNORECASE)


class Tres(NamedTuple):
    """A list of trackable resources."""

    nodes: int = 0
    cpus: int = 0
    memory_bytes: int = 0
    gpus: int = 0
    gpu_types: tuple[str, ...] = ()
    has_others: bool = False  # that a job can wait for


@lru_cache(maxsize=4096)
def time_ms(text: str) -> int | None:
    """None for `Unknown`. A time without a zone is taken as UTC."""
    if text.lower() in _NO_TIME:
        return None
    if re.fullmatch(r"0|\d{9,10}", text):
        return int(text) * SECOND_MS or None
    moment_ms = _date_ms(text)
    if not 0 <= moment_ms <= MAX_SECONDS * SECOND_MS:
        raise InputError(f"{quoted(text)} is outside the years 1970 to 2286")
    return moment_ms


def _date_ms(text: str) -> int:
    if parts := _YEAR_FIRST.fullmatch(text):
        return parse_time(f"{parts[1]}T{parts[2]}")
    for spelling in _TIME_FORMATS:
        with suppress(ValueError):
            moment = datetime.strptime(text, spelling).replace(tzinfo=UTC)
            return int(moment.timestamp()) * SECOND_MS
    raise InputError(
        f"{quoted(text)} is not a whole date and time with one meaning; "
        "run sacct with SLURM_TIME_FORMAT=%s"
    )


def duration_seconds(text: str) -> int | None:
    """`[DD-[HH:]]MM:SS`. None for `UNLIMITED` and the like."""
    if text.lower() in _NO_DURATION:
        return None
    if not (parts := _DURATION.fullmatch(text)):
        raise InputError(f"{quoted(text)} is not a duration such as 1-12:00:00 or 05:30")
    days, hours, minutes, seconds = map(int, parts.groups("0"))
    return ((days * 24 + hours) * 60 + minutes) * 60 + seconds


def raw_duration(text: str) -> int | None:
    """A plain number, in its column's unit. None for `UNLIMITED` and the like."""
    return None if text.lower() in _NO_DURATION else count(text)


def count(text: str) -> int:
    """Slurm shortens 2048 to `2K`. Empty is 0."""
    return _amount(text, "", _MAX_COUNT)


def memory_bytes(text: str) -> int:
    """Units are powers of 1,024, and a plain number is in mebibytes."""
    return _amount(text, "M", _MAX_BYTES)


def _amount(text: str, default_unit: str, most: int) -> int:
    if not (parts := _AMOUNT.fullmatch(text or "0")):
        raise InputError(f"{quoted(text)} is not a number such as 16 or 1.5G")
    amount = round(Decimal(parts[1]) * 1024 ** _UNITS.index(parts[2].upper() or default_unit))
    if amount > most:
        raise InputError(f"{quoted(text)} is more than any cluster has")
    return int(amount)


@lru_cache(maxsize=4096)
def tres(text: str) -> Tres:
    """Such as `cpu=8,gres/gpu:a100=1,gres/gpu=1,mem=64G,node=1`."""
    amounts = {}
    for item in filter(None, map(str.strip, text.split(","))):
        name, equals, amount = item.partition("=")
        if not equals or amount.endswith("+"):
            raise InputError(f"{quoted(text)} is not a whole list such as cpu=8,mem=64G,node=1")
        amounts[name.lower()] = amount
    typed = {
        name.removeprefix("gres/gpu:"): count(amount)
        for name, amount in amounts.items()
        if name.startswith("gres/gpu:")
    }
    return Tres(
        nodes=count(amounts.get("node", "")),
        cpus=count(amounts.get("cpu", "")),
        memory_bytes=memory_bytes(amounts.get("mem", "")),
        # Where both are tracked, the untyped count includes the typed ones.
        gpus=count(amounts.get("gres/gpu", "")) or sum(typed.values()),
        gpu_types=tuple(name for name, gpus in typed.items() if gpus),
        has_others=any(re.match(r"license/|gres/(?!gpu)", name) for name in amounts),
    )


def gpus_by_type(gres: str) -> Counter[str]:
    """From a list such as `gpu:a100:4(S:0-1),shard:8`. An untyped GPU has the empty type."""
    gpus = Counter[str]()
    for item in re.sub(r"\([^()]*\)", "", gres).split(","):
        if parts := _GPU_GRES.fullmatch(item.strip()):
            gpus[parts[1] or ""] += count(parts[2] or "1")
    return +gpus


def host_names(hostlist: str) -> list[str]:
    """The names in a list such as `login,rack[1-2]-n[01-16,20]`."""
    names: list[str] = []
    name = r"(?:[^\[\],]|\[[\d,-]+\])+"
    if not re.fullmatch(rf"{name}(?:,{name})*", hostlist):
        raise InputError(f"{quoted(hostlist)} is not a list of nodes such as gpu[01-16]")
    for pattern in re.findall(name, hostlist):
        pieces: list[list[str]] = []
        for index, piece in enumerate(re.split(r"[\[\]]", pattern)):
            pieces.append(_numbers(piece) if index % 2 else [piece])
            _check_node_count(len(names) + prod(map(len, pieces)))
        names += map("".join, product(*pieces))
    return names


def _numbers(ranges: str) -> list[str]:
    numbers: list[str] = []
    for each in ranges.split(","):
        ends = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", each)
        if not ends or not (span := range(int(ends[1]), int(ends[2] or ends[1]) + 1)):
            raise InputError(f"{quoted(each)} is not a range of nodes such as 01-16")
        _check_node_count(len(numbers) + len(span))
        numbers += (str(number).zfill(len(ends[1])) for number in span)
    return numbers


def _check_node_count(nodes: int) -> None:
    if nodes > MAX_NODES:
        raise InputError(f"the trace is over the limit of {MAX_NODES:,} nodes")
