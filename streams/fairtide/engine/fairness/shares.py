"""All that a round knows of how the pool is shared."""

from typing import NamedTuple

from fairtide.engine.fairness.costs import Costs
from fairtide.engine.fairness.entitlement import Divider, Entitlements
from fairtide.engine.fairness.parts import Parts
from fairtide.model.quantity import Amounts


class Shares(NamedTuple):
    """As the round found it."""

    capacity: Amounts
    costs: Costs
    entitlements: Entitlements
    parts: Parts
    divider: Divider
