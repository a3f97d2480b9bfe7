"""Quantities as Kubernetes' CEL library has them: signed, and rounded up to billionths."""

import math
import re
from fractions import Fraction

from fairtide.formats.devices.cel.cost import TooCostlyError
from fairtide.formats.devices.cel.values import EvaluationError, Quantity
from fairtide.model.errors import quoted
from fairtide.model.quantity import MAX_QUANTITY

_NANOS = 10**9
_MOST_CHARACTERS = 256
_MOST_EXPONENT = 999
_DECIMAL_POWERS = {"n": -9, "u": -6, "m": -3, "": 0} | {
    letter: 3 * rank for rank, letter in enumerate("kMGTPE", 1)
}
_BINARY_RANKS = {f"{letter}i": rank for rank, letter in enumerate("KMGTPE", 1)}
_QUANTITY = re.compile(
    r"([-+]?)0*+(\d*)(?:\.(\d*))?(?:[eE]([-+]?\d+)|([KMGTPE]i|[numkMGTPE]?))", re.ASCII
)


def parse(text: str) -> Quantity:
    match = _QUANTITY.fullmatch(text)
    if not text or match is None:
        raise EvaluationError(f"{quoted(text)} is not a quantity")
    sign, whole, decimals, exponent, suffix = match.groups("")
    if len(text) > _MOST_CHARACTERS or abs(int(exponent or 0)) > _MOST_EXPONENT:
        raise TooCostlyError
    digits = (whole or "0") + decimals
    if rank := _BINARY_RANKS.get(suffix):
        nanos = -(-int(digits) * 1024**rank * _NANOS // 10 ** len(decimals))
        nanos = min(nanos, MAX_QUANTITY * _NANOS)
        scale, is_small = 0, not decimals and len(digits) + 3 * rank <= 14
    else:
        scale = int(exponent or _DECIMAL_POWERS[suffix]) - len(decimals)
        nanos = -(-int(digits) * 10 ** max(scale + 9, 0) // 10 ** max(-scale - 9, 0))
        is_small = len(digits) <= 18 and scale >= -9
    # Kubernetes takes a bare suffix for zero, except where it needs a big decimal.
    if not is_small and not text[len(sign) :].lstrip(".")[:1].isdigit():
        raise EvaluationError(f"{quoted(text)} is not a quantity")
    return Quantity(-nanos if sign == "-" else nanos, scale if is_small else None)


def add(left: Quantity, right: Quantity | int, sign: int = 1) -> Quantity:
    if isinstance(right, int):
        right = Quantity(right * _NANOS, 0)
    nanos = left.nanos + sign * right.nanos
    if left.scale is None or right.scale is None:
        return Quantity(nanos, None)
    if not left.nanos or not right.nanos:
        return Quantity(nanos, right.scale if right.nanos else left.scale)
    scale = min(left.scale, right.scale)
    fits = all(_fits(each // 10 ** (scale + 9)) for each in (left.nanos, right.nanos, nanos))
    return Quantity(nanos, scale if fits else None)


def is_integer(quantity: Quantity) -> bool:
    return quantity.scale is not None and quantity.scale >= 0 and _fits(quantity.nanos // _NANOS)


def as_integer(quantity: Quantity) -> int:
    if not is_integer(quantity):
        raise EvaluationError("the quantity is not an integer")
    return quantity.nanos // _NANOS


def as_float(quantity: Quantity) -> float:
    """Rounded twice, as in Kubernetes, where `300m` times ten need not be 3."""
    scale = -9 if quantity.scale is None else quantity.scale
    try:
        return float(quantity.nanos // 10 ** (scale + 9)) * float(Fraction(10) ** scale)
    except OverflowError:
        return math.inf if quantity.nanos > 0 else -math.inf


def _fits(number: int) -> bool:
    return -MAX_QUANTITY - 1 <= number <= MAX_QUANTITY
