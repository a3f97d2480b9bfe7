"""Quantities as integers: millicores for `cpu`, whole units for the rest, rounded up."""

import math
import string
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

Amounts = dict[str, int]

BATCH = ("kubernetes.io/batch-cpu", "kubernetes.io/batch-memory")

_SCALE = {
    **{letter: Fraction(1000) ** power for power, letter in enumerate("num", -3)},
    "": Fraction(1),
    **{letter: Fraction(1000) ** power for power, letter in enumerate("kMGTPE", 1)},
    **{letter + "i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
}


def _is_cpu(resource: str) -> bool:
    return resource.partition("@")[0] == "cpu"


@lru_cache(maxsize=1 << 14)
def amount(resource: str, quantity: str) -> int:
    number = quantity.rstrip(string.ascii_letters)
    value = Fraction(number) * _SCALE[quantity[len(number) :]]
    return math.ceil(value * 1000 if _is_cpu(resource) else value)


def amounts(quantities: Mapping[str, object]) -> Amounts:
    return {name: amount(name, str(quantity)) for name, quantity in quantities.items()}


def add(total: Amounts, more: Amounts, sign: int = 1) -> None:
    for name, value in more.items():
        total[name] = total.get(name, 0) + sign * value


def total_of(resource: str, requests: Iterable[Amounts]) -> int:
    return sum(request.get(resource, 0) for request in requests)


def spell(resource: str, value: int) -> str:
    return f"{value}m" if _is_cpu(resource) else str(value)
