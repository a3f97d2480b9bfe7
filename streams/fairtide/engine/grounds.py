"""Whom a claimant may preempt, and on what grounds."""

from typing import NamedTuple

from fairtide.engine.costs import Costs
from fairtide.engine.entitlement import Entitlements, Ratio
from fairtide.engine.units import Unit
from fairtide.ledger.profiles import is_revocable_rank
from fairtide.ledger.queues import Queue
from fairtide.model.policy import Policy, exact
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Cause


class Ground(NamedTuple):
    """Why pods of one queue and rank may be victims."""

    cause: Cause
    spares_long_runs: bool = False


_YIELDED = Ground(Cause.YIELDED)
_PRIORITY = Ground(Cause.PRIORITY)
_RESERVATION = Ground(Cause.RESERVATION)


class Grounds:
    """Judged on what queues hold at the moment, so the answer changes with each victim."""

    def __init__(self, policy: Policy, costs: Costs, entitlements: Entitlements) -> None:
        self._mode = policy.preemption.mode
        self._costs = costs
        self._entitlements = entitlements
        self._protected = exact(policy.round.protected_fraction_of_fair_share).as_integer_ratio()
        self._long_run = exact(policy.preemption.long_run_protected_fraction).as_integer_ratio()

    def reach(self, unit: Unit) -> int | None:
        """The highest rank that the unit could have grounds against; None for any."""
        if unit.restrained or self._mode != "all":
            return unit.rank - 1
        if unit.revocable or not any(queue.reservation for queue in unit.queue.path):
            return unit.rank
        return None

    def is_exposed(self, leaf: Queue, *, batch: bool) -> bool:
        """Whether the leaf holds enough for its pods to be victims of their equals."""
        return self._is_above(leaf, self._protected, batch)

    def _is_above(self, queue: Queue, fraction: Ratio, batch: bool) -> bool:
        return self._entitlements.exceeded(queue, queue.allocated, fraction, batch=batch)

    def against(self, unit: Unit, pending: Amounts, leaf: Queue, rank: int) -> Ground | None:
        """The unit's grounds against a leaf's pods of one rank, with `pending` still to book."""
        if is_revocable_rank(rank) != unit.revocable:
            return None if unit.revocable else _YIELDED
        if leaf is unit.queue:
            return _PRIORITY if rank < unit.rank and self._mode != "none" else None
        if self._mode != "all":
            return None
        depth = 0
        while leaf.path[depth] is unit.queue.path[depth]:
            depth += 1
        for queue in leaf.path[depth:]:
            if queue.reservation and self._entitlements.within_reservation(queue):
                return None
        if rank < unit.rank:
            return _PRIORITY
        return None if unit.restrained else self._by_share(unit, pending, leaf, rank, depth)

    def _by_share(
        self, unit: Unit, pending: Amounts, leaf: Queue, rank: int, depth: int
    ) -> Ground | None:
        mine, theirs, batch = unit.queue.path[depth], leaf.path[depth], unit.revocable
        reclaims = not batch and self._entitlements.within_reservation(mine, pending)
        if not reclaims:
            cost = self._costs.cost
            if rank > unit.rank or cost(mine, pending, revocable=batch) >= cost(
                theirs, revocable=batch
            ):
                return None
        sides = {theirs, leaf}
        if not all(self._is_above(queue, self._protected, batch) for queue in sides):
            return None
        if reclaims:
            return _RESERVATION
        far_above = all(self._is_above(queue, self._long_run, batch) for queue in sides)
        return Ground(Cause.FAIR_SHARE, spares_long_runs=not far_above)
