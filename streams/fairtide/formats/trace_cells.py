"""Parsers for the cells of a trace's files. Those that take the table read its locale and units."""

import math
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal
from functools import cache

from fairtide.formats.fields import FLAGS, check_byte_unit
from fairtide.formats.table import Table
from fairtide.formats.times import parse_time_limit
from fairtide.formats.trace_topology import NO_VALUE
from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import MAX_RUN_SECONDS
from fairtide.model.policy import SECOND_MS, queue_name_problem
from fairtide.model.quantity import (
    CPU,
    GPU,
    MEMORY,
    parse_amount,
    parse_quantity,
)

MAX_SECONDS = 10**10  # leaves room for Unix times
MAX_USAGE_PERCENT = 10_000

_DECIMAL = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,3})?", re.ASCII)
_PLAIN_SECONDS = re.compile("[0-9]{1,10}")  # within `MAX_SECONDS`
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")
_SUFFIXES = {
    CPU: {"m": "m"},
    MEMORY: {
        spelling: suffix
        for suffix in ("k", "M", "G", "T", "P", "Ki", "Mi", "Gi", "Ti", "Pi")
        for spelling in (suffix, suffix.upper(), suffix.lower())
        if spelling != "m"  # that is a thousandth of a byte
    },
    GPU: {},
}
_EXAMPLES = {CPU: "4, 0.5 or 500m", MEMORY: "32Gi, 512Mi or 4G", GPU: "0, 0.5, 1 or 8"}
_NO_LIMIT = {"-", "none", "inf", "infinite", "unlimited", "partition_limit"}  # as Slurm prints
_TRUTHS = FLAGS | {"1": True, "y": True, "0": False, "n": False}


def unique_names(table: Table) -> Callable[[str], str]:
    """A parser for a column in which no name may come twice."""
    lines: dict[str, int] = {}

    def parse(cell: str) -> str:
        name = plain_name(cell)
        if lines.setdefault(name, table.line) != table.line:
            raise InputError(f"{quoted(name)} is already the name on line {lines[name]}")
        return name

    return parse


def spelt_one_way(table: Table, read: Callable[[str], str]) -> Callable[[str], str]:
    """Names are exact, so `Vision` among `vision` would silently be a second queue."""
    firsts: dict[str, tuple[str, int]] = {}

    @cache
    def parse(cell: str) -> str:
        name = read(cell)
        likeness = unicodedata.normalize("NFKC", name).casefold()
        first, line = firsts.setdefault(likeness, (name, table.line))
        if first != name:
            raise InputError(
                f"{quoted(name)} is spelt {quoted(first)} on line {line}; use one spelling"
            )
        return name

    return parse


def plain_name(cell: str) -> str:
    if _CONTROL.search(cell):
        raise InputError(f"{quoted(cell)} has a line break or control character")
    return unicodedata.normalize("NFC", cell)


def domain_name(cell: str) -> str:
    if re.fullmatch(r"#[A-Z/0]+[!?]", cell):
        raise InputError(f"{quoted(cell)} is a spreadsheet's error, not a domain")
    return "" if cell.lower() in NO_VALUE else plain_name(cell)


def queue_name(cell: str) -> str:
    if problem := queue_name_problem(cell):
        raise InputError(f"{quoted(cell)}: {problem}")
    return plain_name(cell)


def truth(cell: str) -> bool:
    if cell.lower() not in _TRUTHS:
        raise InputError(f"{quoted(cell)} is neither true nor false")
    return _TRUTHS[cell.lower()]


def _number(table: Table, lowest: int, highest: int, cell: str) -> Decimal:
    text = table.plain_number(cell)
    if not _DECIMAL.fullmatch(text):
        raise InputError(f"{quoted(cell)} is not a number")
    value = Decimal(text) * (table.scale or 1)
    if value < lowest:
        raise InputError(f"{quoted(cell)} is " + (f"below {lowest:,}" if lowest else "negative"))
    if value > highest:
        raise InputError(f"{quoted(cell)} is over the limit of {highest:,}")
    return value


def whole_number(table: Table, lowest: int, highest: int, cell: str) -> int:
    value = _number(table, lowest, highest, cell)
    if value != int(value):
        raise InputError(f"{quoted(cell)} is not a whole number")
    return int(value)


def seconds_as_ms(table: Table, cell: str) -> int:
    if _PLAIN_SECONDS.fullmatch(cell) and not table.scale:
        return int(cell) * SECOND_MS
    return round(_number(table, 0, MAX_SECONDS, cell) * SECOND_MS)


def time_limit(table: Table, cell: str) -> int:
    if cell.lower() in _NO_LIMIT:
        return 0
    if table.scale or _DECIMAL.fullmatch(table.plain_number(cell)):
        return math.ceil(_number(table, 0, MAX_RUN_SECONDS, cell))
    return parse_time_limit(cell)


def percentage(table: Table, cell: str) -> float:
    return float(_number(table, 0, MAX_USAGE_PERCENT, cell.removesuffix("%").strip()))


def resource_amount(table: Table, resource: str, cell: str) -> int:
    text = table.plain_number(cell)
    number = _DECIMAL.match(text)
    suffix = text[number.end() :] if number else ""
    if table.scale and (number is None or suffix):
        raise InputError(f"{quoted(cell)} must be a plain number, since the title gives the unit")
    if number is None or (suffix and suffix not in _SUFFIXES[resource]):
        raise InputError(f"{quoted(cell)} is not a quantity such as {_EXAMPLES[resource]}")
    quantity = number[0] + _SUFFIXES[resource].get(suffix, "")
    if table.scale:
        quantity = str(Decimal(quantity) * table.scale)
    if resource == GPU and (gpus := parse_quantity(quantity)) > 1 and gpus.denominator != 1:
        raise InputError(f"{quoted(cell)} is neither whole GPUs, nor a part of one GPU")
    if resource == MEMORY and not table.scale:
        check_byte_unit(quantity)
    return parse_amount(resource, quantity)
