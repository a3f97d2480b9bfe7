"""Whom a claimant may preempt, and on what grounds."""

from math import inf
from typing import NamedTuple

from msgspec import Struct

from fairtide.engine.fairness.costs import NOTHING, Cost
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.fairness.parts import Part
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.placement.fit import Fit
from fairtide.engine.preemption.newcomers import Newcomers
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.profiles import is_revocable_rank
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.shares import Ratio
from fairtide.model.flavors import accelerators_of
from fairtide.model.policy import MINUTE_MS, exact, to_ms
from fairtide.model.quantity import Amounts, is_flavored
from fairtide.model.reasons import Cause


class Ground(NamedTuple):
    """Why pods of one queue and rank may be victims."""

    cause: Cause
    spares_long_runs: bool = False
    spares_users_of: tuple[str, ...] = ()  # accelerators, of which their queue is within its own


GUEST = Ground(Cause.GUEST)
_YIELDED = Ground(Cause.YIELDED)
_PRIORITY = Ground(Cause.PRIORITY)
_RESERVATION = Ground(Cause.RESERVATION)
_FAIR_SHARE = Ground(Cause.FAIR_SHARE)
_FAIR_SHARE_OF_RECENT = Ground(Cause.FAIR_SHARE, spares_long_runs=True)

# How claimants see queues: whether they are revocable, their part of the pool, and its flavors.
View = tuple[bool, Part | None, tuple[str, ...]]
_OF_BATCH: View = (True, None, ())


class Standing(Struct, gc=False):
    """How a queue stands as a source of victims. Its guests don't count."""

    charges: int  # the queue's, when this was worked out
    cost: Cost
    is_safe: bool  # it is within its reservation
    safe_accelerators: tuple[str, ...]  # for whose users it is
    is_above: bool  # its protected share
    is_far_above: bool  # enough for long runs to lose their protection too


def turnover_ends_ms(ledger: Ledger) -> int:
    """Until when the pool counts as one in which pods keep finishing."""
    finished_ms, policy = ledger.clock.finished_ms, ledger.policy.preemption
    if finished_ms is None or policy.mode != "all":
        return 0
    return finished_ms + to_ms(policy.turnover_minutes, MINUTE_MS)


class PreemptionRules:
    """Judged on what queues hold at the moment, so the answer changes with each victim."""

    def __init__(self, ledger: Ledger, shares: Shares, transaction: Transaction) -> None:
        policy = ledger.policy
        self.mode = policy.preemption.mode
        self.newcomers = Newcomers(ledger, shares.costs)
        self.prefers_reservation = False  # to priority, where a claimant has both grounds
        self._shares, self._costs, self._transaction = shares, shares.costs, transaction
        self._entitlements = shares.entitlements
        self._accelerators = accelerators_of(policy.nodes.accelerators)
        self._protected = exact(policy.round.protected_fraction_of_fair_share).as_integer_ratio()
        self._long_run = exact(policy.preemption.long_run_protected_fraction).as_integer_ratio()
        self.has_turnover = ledger.now_ms < turnover_ends_ms(ledger)
        self._level = exact(policy.preemption.nearly_level_fraction).as_integer_ratio()
        self._standings: dict[tuple[Queue, View], Standing] = {}
        self._outranked: dict[object, bool] = {}
        self._views: dict[Fit, View] = {}
        self._in_parts: dict[Part, Entitlements] = {}

    def view(self, unit: Unit) -> View:
        """How the unit sees queues."""
        if unit.revocable:
            return _OF_BATCH
        if (view := self._views.get(unit.reach)) is None:
            view = self._views[unit.reach] = (False, self._shares.parts.of(unit.reach), ())
        return (False, view[1], self._entitlements.divided_for(unit)) if unit.choice else view

    def claimant_kind(self, unit: Unit) -> object:
        """Among units of one kind, queue, rank and age, a larger one has no more grounds."""
        return unit.restrained, unit.fit.eligibility, unit.accelerators, self.view(unit)

    def reach(self, unit: Unit) -> int | None:
        """The highest rank that the unit could have grounds against; None for any."""
        if unit.restrained or self.mode != "all":
            return unit.rank - 1
        return None if has_reservation(unit) else unit.rank

    def cost(self, queue: Queue, extra: Amounts, batch: bool) -> Cost:
        """Always of the whole pool, so that two queues never each see the other as ahead."""
        return self._costs.cost(queue, extra, batch, queue.held() if queue.guests else None)

    def cost_to_pass(self, side: Queue, pending: Amounts, view: View) -> Cost:
        """A claimant on this side takes nothing for fair share from one that costs no more."""
        cost = self.cost(side, pending, view[0])
        numerator, denominator = self._level
        if self.has_turnover and numerator and cost is not inf:
            return max(cost, (self.standing(side, view).cost * denominator - 1) // numerator)
        return cost

    def standing(self, queue: Queue, view: View) -> Standing:
        """As things are now."""
        standing = self._standings.get((queue, view))
        if standing is None or standing.charges != queue.charges:
            within, reserved = self._entitlements.within_reservation, queue.reservation
            is_above = self._is_above(queue, view, self._protected)
            standing = self._standings[queue, view] = Standing(
                queue.charges,
                self.cost(queue, NOTHING, view[0]),
                bool(reserved) and within(queue),
                tuple([r for r in reserved if self._is_safe_for(queue, r)]) if reserved else (),
                is_above,
                is_above and self._is_above(queue, view, self._long_run),
            )
        return standing

    def _is_safe_for(self, queue: Queue, resource: str) -> bool:
        within = self._entitlements.within_reservation
        stands_apart = self._accelerators[resource] or is_flavored(resource)
        return stands_apart and within(queue, NOTHING, (resource,))

    def _is_above(self, queue: Queue, view: View, times: Ratio) -> bool:
        batch, part, flavored = view
        if self._entitlements.exceeded(queue, queue.held(), times, batch=batch, flavored=flavored):
            return True
        if part is None:
            return False
        if part not in self._in_parts:
            parts, divider = self._shares.parts, self._shares.divider
            self._in_parts[part] = parts.entitlements(part, divider, self._transaction)
        return self._in_parts[part].exceeded(queue, part.held_by(queue), times)

    def against(self, unit: Unit, pending: Amounts, leaf: Queue, rank: int) -> Ground | None:
        """The unit's grounds against a leaf's pods of one rank, with `pending` still to assume."""
        if is_revocable_rank(rank) != unit.revocable:
            return None if unit.revocable else _YIELDED
        if leaf is unit.queue:
            is_lower = rank < unit.rank and self.mode != "none"
            return _PRIORITY if is_lower and not self._is_futile(unit, pending) else None
        if self.mode != "all":
            return None
        depth, view = 0, self.view(unit)
        while leaf.path[depth] is unit.queue.path[depth]:
            depth += 1
        spared: tuple[str, ...] = ()
        for queue in leaf.path[depth:]:
            if queue.reservation and not (view[2] and self._owes(queue, unit, pending, depth)):
                if (standing := self.standing(queue, view)).is_safe:
                    return None
                spared += standing.safe_accelerators
        ground = None
        if not unit.restrained and (rank >= unit.rank or self.prefers_reservation):
            ground = self._by_share(unit, pending, leaf, rank, depth, view)
        if rank < unit.rank and ground is not _RESERVATION:
            ground = _PRIORITY
        return ground._replace(spares_users_of=spared) if ground and spared else ground

    def _owes(self, queue: Queue, unit: Unit, pending: Amounts, depth: int) -> bool:
        """A reservation of the plain resource is no defence against one of the flavor."""
        flavored = [
            name
            for name in self.view(unit)[2]
            if queue.held()[name] > queue.reservation.get(name, 0)
            if any(
                mine.held()[name] + pending.get(name, 0) <= mine.reservation.get(name, -1)
                for mine in unit.queue.path[depth:]
            )
        ]
        borrowed = {name: queue.held()[name] for name in flavored}
        is_above = self._entitlements.exceeded(queue, borrowed, flavored=flavored)
        return is_above and self._reclaims(unit, pending, depth)

    def _would_owe(self, unit: Unit, pending: Amounts, leaf: Queue, depth: int) -> bool:
        """Whether it would leave too little of a flavor that the other side reserves.

        That side would take it back, and it would all begin again.
        """
        mine, theirs = unit.queue.path[depth], leaf.path[depth]
        assert mine.parent is not None
        for name in self.view(unit)[2]:
            own = mine.summed_reservation.get(name, 0)
            wanted = mine.held()[name] + pending.get(name, 0)
            if name in theirs.summed_reservation and wanted > own:
                reserved = sum(q.summed_reservation.get(name, 0) for q in mine.parent.children)
                if wanted + reserved - own > self._shares.capacity.get(name, 0):
                    return True
        return False

    def _is_futile(self, unit: Unit, pending: Amounts) -> bool:
        """Whether it would trade pods that the reservation protects for one that gets preempted.

        They would take the reservation back, and it would all begin again.
        """
        leaf = unit.queue
        if not (
            leaf.reservation and self.mode == "all" and self.standing(leaf, self.view(unit)).is_safe
        ):
            return False
        request = unit.request if unit.whole else pending
        if all(request.get(name, 0) <= amount for name, amount in leaf.reservation.items()):
            return False
        key = (leaf, unit.rank, eligibility := unit.fit.eligibility)
        if key not in self._outranked:
            rivals = {
                other.fit.eligibility
                for other in self._shares.waiting()
                if other.rank > unit.rank and other.queue is not leaf and other.may_preempt
            }
            self._outranked[key] = any(not eligibility.nodes.isdisjoint(r.nodes) for r in rivals)
        return self._outranked[key]

    def _by_share(
        self, unit: Unit, pending: Amounts, leaf: Queue, rank: int, depth: int, view: View
    ) -> Ground | None:
        mine = unit.queue.path[depth]
        side, own = self.standing(leaf.path[depth], view), self.standing(leaf, view)
        if not (side.is_above and own.is_above):
            return None
        if (
            mine.summed_reservation
            and not unit.revocable
            and self._reclaims(unit, pending, depth)
            and not (view[2] and self._would_owe(unit, pending, leaf, depth))
        ):
            return _RESERVATION
        if rank > unit.rank or self.cost(mine, pending, unit.revocable) >= side.cost:
            return None
        if self.has_turnover and self._are_nearly_level(self.standing(mine, view), side):
            return None
        newcomers = self.newcomers
        takes_long_runs = (side.is_far_above and own.is_far_above) or (
            not unit.revocable and newcomers.has_waited(unit) and newcomers.is_modest(mine, pending)
        )
        return _FAIR_SHARE if takes_long_runs else _FAIR_SHARE_OF_RECENT

    def _are_nearly_level(self, mine: Standing, theirs: Standing) -> bool:
        """Then the order evens them out as pods end, and loses no work."""
        numerator, denominator = self._level
        return theirs.cost is not inf and mine.cost * denominator > theirs.cost * numerator

    def _reclaims(self, unit: Unit, pending: Amounts, depth: int) -> bool:
        """The queues that name a reservation are judged: of each resource, the highest."""
        named: set[str] = set()
        for queue in unit.queue.path[depth:]:
            if not named.issuperset(queue.reservation):
                if self._entitlements.reserves(queue, unit, pending):
                    return True
                named.update(queue.reservation)
        return False


def has_reservation(unit: Unit) -> bool:
    """Whether the unit could be taking one back."""
    if unit.revocable or not unit.queue.path[0].summed_reservation:
        return False
    return any(queue.reservation for queue in unit.queue.path)
