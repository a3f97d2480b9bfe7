"""Whom a claimant may preempt, and on what grounds."""

from typing import NamedTuple

from msgspec import Struct

from fairtide.engine.fairness.costs import NOTHING, Cost, Costs
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.units import Unit
from fairtide.ledger.state.profiles import is_revocable_rank
from fairtide.ledger.state.queues import Queue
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
_FAIR_SHARE = Ground(Cause.FAIR_SHARE)
_FAIR_SHARE_OF_RECENT = Ground(Cause.FAIR_SHARE, spares_long_runs=True)


class Standing(Struct, gc=False):
    """How a queue stands as a source of victims."""

    charges: int  # the queue's, when this was worked out
    cost: Cost
    is_safe: bool  # it is within its reservation
    is_above: bool  # its protected share
    is_far_above: bool  # enough for long runs to lose their protection too


class PreemptionRules:
    """Judged on what queues hold at the moment, so the answer changes with each victim."""

    def __init__(self, policy: Policy, costs: Costs, entitlements: Entitlements) -> None:
        self._mode = policy.preemption.mode
        self._costs = costs
        self._entitlements = entitlements
        self._protected = exact(policy.round.protected_fraction_of_fair_share).as_integer_ratio()
        self._long_run = exact(policy.preemption.long_run_protected_fraction).as_integer_ratio()
        self._standings: tuple[dict[Queue, Standing], ...] = ({}, {})

    def reach(self, unit: Unit) -> int | None:
        """The highest rank that the unit could have grounds against; None for any."""
        if unit.restrained or self._mode != "all":
            return unit.rank - 1
        for queue in () if unit.revocable else unit.queue.path:
            if queue.reservation:
                return None
        return unit.rank

    def standing(self, queue: Queue, batch: bool) -> Standing:
        """With `batch`, as revocable claimants see it."""
        standing = self._standings[batch].get(queue)
        if standing is None or standing.charges != queue.charges:
            exceeded, held = self._entitlements.exceeded, queue.allocated
            is_above = exceeded(queue, held, self._protected, batch=batch)
            standing = self._standings[batch][queue] = Standing(
                queue.charges,
                self._costs.cost(queue, NOTHING, batch),
                bool(queue.reservation) and self._entitlements.within_reservation(queue),
                is_above,
                is_above and exceeded(queue, held, self._long_run, batch=batch),
            )
        return standing

    def against(self, unit: Unit, pending: Amounts, leaf: Queue, rank: int) -> Ground | None:
        """The unit's grounds against a leaf's pods of one rank, with `pending` still to assume."""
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
            if queue.reservation and self.standing(queue, unit.revocable).is_safe:
                return None
        if rank < unit.rank:
            return _PRIORITY
        return None if unit.restrained else self._by_share(unit, pending, leaf, rank, depth)

    def _by_share(
        self, unit: Unit, pending: Amounts, leaf: Queue, rank: int, depth: int
    ) -> Ground | None:
        mine, batch = unit.queue.path[depth], unit.revocable
        side, own = self.standing(leaf.path[depth], batch), self.standing(leaf, batch)
        if not (side.is_above and own.is_above):
            return None
        if mine.reservation and not batch and self._entitlements.within_reservation(mine, pending):
            return _RESERVATION
        if rank > unit.rank or self._costs.cost(mine, pending, revocable=batch) >= side.cost:
            return None
        return _FAIR_SHARE if side.is_far_above and own.is_far_above else _FAIR_SHARE_OF_RECENT
