"""Kubernetes quantities, exactly: text in, integers inside, text out.

An *amount* is an integer in the resource's unit: thousandths of a core or of a device, and whole
bytes, pods and millicores of `batch-cpu`.
"""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from fairtide.model.errors import InputError, quoted

Amounts = dict[str, int]
Quantities = dict[str, str]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"
BATCH_CPU = "kubernetes.io/batch-cpu"
BATCH_MEMORY = "kubernetes.io/batch-memory"
BATCH_RESOURCES = (BATCH_CPU, BATCH_MEMORY)

WHOLE_DEVICE = 1000

MAX_QUANTITY = 2**63 - 1
MAX_QUANTITY_CHARACTERS = 64

_BINARY_SUFFIXES = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL_SUFFIXES = {letter: 1000**power for power, letter in enumerate("kMGTPE", 1)}
_SCALES: dict[str, Fraction | int] = {
    "n": Fraction(1, 10**9),
    "u": Fraction(1, 10**6),
    "m": Fraction(1, 1000),
    "": 1,
    **_DECIMAL_SUFFIXES,
    **_BINARY_SUFFIXES,
}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+))(?:[eE]([-+]?\d{1,3})|([a-zA-Z]*))", re.ASCII)


@lru_cache(maxsize=1 << 16)
def parse_quantity(text: str) -> Fraction:
    """The exact value of a quantity such as `500m`, `1.5Gi` or `1e3`."""
    if len(text) > MAX_QUANTITY_CHARACTERS:
        raise InputError(f"a quantity may have at most {MAX_QUANTITY_CHARACTERS} characters")
    match = _QUANTITY.fullmatch(text)
    if match is None or (match[3] or "") not in _SCALES:
        raise InputError(
            f"{quoted(text)} is not a Kubernetes quantity, such as 2, 500m, 4Gi or 1.5G"
        )
    scale = Fraction(10) ** int(match[2]) if match[2] else _SCALES[match[3]]
    value = Fraction(match[1]) * scale
    if value < 0:
        raise InputError(f"quantity {quoted(text)} is negative")
    if value > MAX_QUANTITY:
        raise InputError(f"quantity {quoted(text)} is above the limit of 2^63-1")
    return value


def unflavored(resource: str) -> str:
    """`RESOURCE`, of `RESOURCE@FLAVOR`."""
    return resource.partition("@")[0]


def is_flavored(resource: str) -> bool:
    """Whether it is written `RESOURCE@FLAVOR`."""
    return "@" in resource


def summed_over_flavors(amounts: Mapping[str, int]) -> Amounts:
    """The flavored amounts alone, added up under their plain names."""
    summed: Amounts = {}
    for name in filter(is_flavored, amounts):
        add_amounts(summed, {unflavored(name): amounts[name]})
    return summed


@lru_cache(maxsize=1 << 12)
def units_per_whole(resource: str) -> int:
    """How many of the resource's units make the quantity `1`."""
    return 1 if unflavored(resource) in (PODS, BATCH_CPU) or is_bytes(resource) else 1000


@lru_cache(maxsize=1 << 12)
def is_device(resource: str) -> bool:
    """Whether Kubernetes hands it out in whole pieces, as it does GPUs."""
    return units_per_whole(resource) == WHOLE_DEVICE and unflavored(resource) != CPU


def in_whole_devices(amounts: Mapping[str, int]) -> Amounts:
    """With each part of a device rounded up."""
    return {r: a + -a % WHOLE_DEVICE if is_device(r) else a for r, a in amounts.items()}


def to_amount(resource: str, value: Fraction) -> int:
    """An exact value in the resource's unit, rounded up as Kubernetes does."""
    return math.ceil(value * units_per_whole(resource))


@lru_cache(maxsize=1 << 16)
def parse_amount(resource: str, text: str) -> int:
    """A quantity in the resource's unit, rounded up."""
    try:
        return to_amount(resource, parse_quantity(text))
    except InputError as error:
        raise InputError(f"{resource}: {error}") from None


def parse_amounts(quantities: Mapping[str, str]) -> Amounts:
    """Each quantity in its resource's unit, ordered by resource."""
    return {name: parse_amount(name, quantities[name]) for name in sorted(quantities)}


@lru_cache(maxsize=1 << 16)
def format_amount(resource: str, amount: int) -> str:
    """The exact quantity for an amount, with the suffix that people would write."""
    if units_per_whole(resource) > 1:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if amount and is_bytes(resource):
        for suffixes, smallest in ((_BINARY_SUFFIXES, 1024), (_DECIMAL_SUFFIXES, 1000)):
            for suffix, scale in () if amount % smallest else reversed(suffixes.items()):
                if amount % scale == 0 and (scale > 1024 or amount < 10**6):
                    return f"{amount // scale}{suffix}"
    return str(amount)


def format_amounts(amounts: Mapping[str, int]) -> Quantities:
    """Each amount as a quantity, ordered by resource."""
    return {name: format_amount(name, amounts[name]) for name in sorted(amounts)}


def format_ratio(resource: str, numerator: int, denominator: int) -> str:
    """A fractional amount as a quantity, cut off after a thousandth."""
    if units_per_whole(resource) > 1:
        return format_amount(resource, numerator // denominator)
    thousandths = numerator * 1000 // denominator
    return f"{thousandths}m" if thousandths % 1000 else format_amount(resource, thousandths // 1000)


def is_bytes(resource: str) -> bool:
    """Whether the resource is measured in bytes."""
    return unflavored(resource).endswith((MEMORY, "storage")) or resource.startswith("hugepages-")


def add_amounts(total: Amounts, amounts: Mapping[str, int], times: int = 1) -> None:
    """Add in place. Zeros are dropped, so equal totals are equal dictionaries."""
    for name, amount in amounts.items():
        if value := total.get(name, 0) + amount * times:
            total[name] = value
        else:
            total.pop(name, None)
