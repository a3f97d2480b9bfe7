"""How a resource is divided among the queues: what the engine works out, and rows show."""

from typing import NamedTuple

from fairtide.ledger.state.queues import Queue

Ratio = tuple[int, int]  # numerator and denominator, in the resource's unit
ZERO: Ratio = (0, 1)
# Amounts are multiplied by this, so that a percentage of a reservation stays whole.
FINE = 100_000


class Allotment(NamedTuple):
    """One resource. The lists are by queues' positions."""

    entitlement: list[Ratio]
    wants: list[int]  # what the queue has a use for, times `FINE`
    slack: dict[Queue, Ratio]  # only where it isn't 0
