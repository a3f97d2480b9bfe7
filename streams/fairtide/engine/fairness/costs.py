"""Cost: a queue's dominant share of the pool divided by its weight.

Costs are scaled to integers by common multiples, so they compare exactly and quickly.
"""

import math
from collections.abc import Iterable, Iterator, Mapping
from fractions import Fraction
from itertools import count, repeat

from fairtide.ledger.state.queues import Queue, Totals
from fairtide.model.policy import Policy, exact
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, is_flavored, unflavored

Cost = int | float  # infinite for a weight of 0
NOTHING: Amounts = {}


def as_integers(values: Iterable[Fraction]) -> list[int]:
    """Whole numbers in the same proportions."""
    values = list(values)
    scale = math.lcm(*(value.denominator for value in values))
    return [value.numerator * (scale // value.denominator) for value in values]


def inverses(weights: list[int]) -> list[int]:
    """Whole numbers in the inverse proportions; 0 stays 0."""
    scale = math.lcm(*filter(None, weights))
    return [weight and scale // weight for weight in weights]


def _scarcity(policy: Policy, resource: str) -> float:
    """Or a pod that took a rare flavor by chance would put its whole queue last."""
    return policy.scarcity.get(resource, 0.0 if is_flavored(resource) else 1.0)


class Costs:
    """For one capacity and one queue tree. Batch resources count only among revocable pods."""

    def __init__(self, policy: Policy, capacity: Amounts, queues: list[Queue]) -> None:
        names = sorted(capacity)
        scales = as_integers(exact(_scarcity(policy, r)) / capacity[r] for r in names)
        self._all_scales = [(r, scale) for r, scale in zip(names, scales, strict=True) if scale]
        self._scales = [
            each for each in self._all_scales if unflavored(each[0]) not in BATCH_RESOURCES
        ]
        weights = as_integers(exact(queue.policy.weight) * queue.weight_factor for queue in queues)
        self.weights = dict(zip(queues, weights, strict=True))  # as recent use bends them
        self._per_weight = dict(zip(queues, inverses(weights), strict=True))

    def share(self, held: Mapping[str, int], *, revocable: bool = False) -> int:
        """The dominant share of what is held, on this object's scale."""
        most = 0
        for name, scale in self._all_scales if revocable else self._scales:
            share = held.get(name, 0) * scale
            if share > most:
                most = share
        return most

    def rising(self, queue: Queue, request: Amounts) -> Iterator[int]:
        """The cost of a queue that has weight: as it is, and with each further such request."""
        per_weight, held = self._per_weight[queue], queue.allocated
        by_resource = [
            count(held[name] * scale * per_weight, request.get(name, 0) * scale * per_weight)
            for name, scale in self._scales
        ]
        return map(max, repeat(0), *by_resource) if by_resource else repeat(0)

    def cost(
        self,
        queue: Queue,
        extra: Amounts = NOTHING,
        revocable: bool = False,
        held: Totals | None = None,
    ) -> Cost:
        """The queue's cost if it held `extra` too, beside `held` or else its allocation."""
        per_weight = self._per_weight[queue]
        if not per_weight:
            return math.inf
        # Not through `share`, since this is the commonest call of a round.
        most, held = 0, queue.allocated if held is None else held
        for name, scale in self._all_scales if revocable else self._scales:
            share = (held[name] + extra[name] if name in extra else held[name]) * scale
            if share > most:
                most = share
        return most * per_weight
