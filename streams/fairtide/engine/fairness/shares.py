"""All that a round knows of how the pool is shared."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from fairtide.engine.fairness.costs import Costs
from fairtide.engine.fairness.entitlement import Divider, Entitlements
from fairtide.engine.fairness.parts import Parts
from fairtide.engine.units import Unit
from fairtide.model.quantity import Amounts


class Shares(NamedTuple):
    """As the round found it."""

    capacity: Amounts
    costs: Costs
    entitlements: Entitlements
    parts: Parts
    divider: Divider
    waiting: Callable[[], Iterable[Unit]]  # one for each line that could run
    needed_flavors: Amounts  # by waiting pods that can use no other
