"""Consumable capacity: what a request takes of a device that several claims may share."""

import math
from collections.abc import Mapping
from fractions import Fraction

from fairtide.formats.fields import Fields
from fairtide.model.quantity import (
    WHOLE_DEVICE,
    Quantities,
    format_amount,
    parse_quantity,
    to_amount,
)


class _Range(Fields):
    min: str = "0"
    max: str = ""
    step: str = ""


class _RequestPolicy(Fields):
    default: str = ""
    valid_values: tuple[str, ...] = ()
    valid_range: _Range | None = None


class Capacity(Fields):
    """One of a device's. Reading it raises `InputError` for a malformed quantity."""

    value: str
    request_policy: _RequestPolicy | None = None

    def __post_init__(self) -> None:
        parse_quantity(self.value)
        if policy := self.request_policy:
            bounds = policy.valid_range or _Range()
            for text in (policy.default, *policy.valid_values, bounds.min, bounds.max, bounds.step):
                parse_quantity(text or "0")

    def taken_by(self, asked: str) -> Fraction | None:
        """What is asked, or else the default, rounded up as the policy says. None if too much."""
        policy, whole = self.request_policy or _RequestPolicy(), parse_quantity(self.value)
        amount = parse_quantity(asked or policy.default or self.value)
        if asked and policy.valid_values:
            values = [
                value for value in map(parse_quantity, policy.valid_values) if value >= amount
            ]
            if not values:
                return None
            amount = min(values)
        elif asked and (bounds := policy.valid_range):
            least, step = parse_quantity(bounds.min), parse_quantity(bounds.step or "0")
            amount = max(amount, least)
            amount = least + math.ceil((amount - least) / step) * step if step else amount
            whole = min(whole, parse_quantity(bounds.max or self.value))
        return amount if amount <= whole else None


def qualified(name: str, driver: str) -> str:
    """An attribute's or a capacity's name, with the driver's domain where it has none."""
    return name if "/" in name else f"{driver}/{name}"


def consumed(
    capacities: Mapping[str, Capacity], driver: str, asked: Mapping[str, str], *, shareable: bool
) -> Quantities | None:
    """Of a shareable device, by the names that it gives them. None if it can't meet the request."""
    wanted = {qualified(name, driver): text for name, text in asked.items()}
    taken = {}
    for name, capacity in capacities.items():
        text = wanted.pop(qualified(name, driver), "")
        if shareable:
            if (amount := capacity.taken_by(text)) is None:
                return None
            taken[name] = format_amount(name, to_amount(name, amount))
        elif text and parse_quantity(text) > parse_quantity(capacity.value):
            return None
    return None if wanted else taken


def thousandths(capacities: Mapping[str, Capacity], taken: Mapping[str, str]) -> tuple[int, int]:
    """Of a shareable device: the least and the greatest part that is taken of any capacity."""
    parts = [
        WHOLE_DEVICE * parse_quantity(taken.get(name, capacity.value)) // whole
        for name, capacity in capacities.items()
        if (whole := parse_quantity(capacity.value))
    ]
    return min(parts, default=0), max(1, max(parts, default=WHOLE_DEVICE))
