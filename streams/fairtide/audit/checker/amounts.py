"""Quantities as integers: thousandths of a core or a device, whole units of the rest."""

import math
import string
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

Amounts = dict[str, int]

WHOLE = 1000  # one device
BATCH = ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory")

_SCALE = {
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num", -3)},
    "": Fraction(1),
    **{letter: Fraction(1000) ** power for power, letter in enumerate("kMGTPE", 1)},
    **{letter + "i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


def _is_cpu(resource: str) -> bool:
    return resource.partition("@")[0] == "cpu"


@lru_cache(maxsize=1 << 12)
def is_device(resource: str) -> bool:
    name = resource.partition("@")[0]
    is_bytes = name.endswith(("memory", "storage")) or name.startswith("hugepages-")
    return not (is_bytes or name in ("cpu", "pods", *BATCH))


def rounded_up(exact: Amounts) -> Amounts:
    """To whole devices."""
    return {r: -(-each // WHOLE) * WHOLE if is_device(r) else each for r, each in exact.items()}


@lru_cache(maxsize=1 << 14)
def amount(resource: str, quantity: str) -> int:
    number = quantity.rstrip(string.ascii_letters)
    value = Fraction(number) * _SCALE[quantity[len(number) :]]
    return math.ceil(value * 1000 if _is_cpu(resource) or is_device(resource) else value)


def amounts(quantities: Mapping[str, object]) -> Amounts:
    return {name: amount(name, str(quantity)) for name, quantity in quantities.items()}


def add(total: Amounts, more: Amounts, sign: int = 1) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + sign * value


def total_of(resource: str, requests: Iterable[Amounts]) -> int:
    return sum(request.get(resource, 0) for request in requests)


def spell(resource: str, value: int) -> str:
    if is_device(resource):
        return f"{value}m" if value % WHOLE else str(value // WHOLE)
    return f"{value}m" if _is_cpu(resource) else str(value)
