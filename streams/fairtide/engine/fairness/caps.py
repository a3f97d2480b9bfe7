"""Caps: the limits that no victim could make room in. Each counts the unit too."""

from collections.abc import Collection
from typing import Protocol

from fairtide.engine.fairness.entitlement import slack_limit
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.policy import RoundPolicy, exact
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Wait


class Cap(Protocol):
    """One rule."""

    def check(self, unit: Unit) -> Blocked | None:
        """Why the unit waits, if it would pass the cap."""


def _passed_fraction(
    fractions: dict[str, float], capacity: Amounts, held: Collection[Amounts], asked: Amounts
) -> str:
    for resource in sorted(fractions.keys() & asked.keys() & capacity.keys()):
        total = asked[resource] + sum(amounts.get(resource, 0) for amounts in held)
        if total > exact(fractions[resource]) * capacity[resource]:
            return f"{fractions[resource]:g} of the pool's {resource}"
    return ""


class SlackCap:
    """`slack_limit_percent`, on a leaf's revocable pods."""

    def check(self, unit: Unit) -> Blocked | None:
        if unit.revocable and unit.queue.policy.slack_limit_percent is not None:
            asked = unit.charge([pod for pod in unit.pods if pod.profile.revocable])
            for resource in sorted(asked):
                limit = slack_limit(unit.queue, resource)
                if limit is not None and unit.queue.revocable[resource] + asked[resource] > limit:
                    return Blocked(Wait.SLACK_LIMIT, resource)
        return None


class ClassCap:
    """`max_fraction_per_queue`, on a priority class's pods in one leaf."""

    def __init__(self, capacity: Amounts) -> None:
        self._capacity = capacity

    def check(self, unit: Unit, *, alone: bool = False) -> Blocked | None:
        classes = {pod.profile.shape.priority_class: pod.profile.class_policy for pod in unit.pods}
        for name, policy in sorted(classes.items()):
            if fractions := policy.max_fraction_per_queue:
                pods = [pod for pod in unit.pods if pod.profile.shape.priority_class == name]
                by_class = {} if alone else unit.queue.by_class()
                held = [totals for key, totals in by_class.items() if key[1] == name]
                if passed := _passed_fraction(fractions, self._capacity, held, unit.charge(pods)):
                    return Blocked(Wait.CLASS_CAP, f"{name} may hold {passed}")
        return None


class RoundCap:
    """`max_jobs_per_round` and `max_fraction_per_round`."""

    def __init__(self, policy: RoundPolicy, capacity: Amounts, transaction: Transaction) -> None:
        self._most, self._fractions = policy.max_jobs_per_round, policy.max_fraction_per_round
        self._policy, self._capacity, self._transaction = policy, capacity, transaction

    def pods_surely_allowed(self) -> int:
        """How many more pods, whatever they are, stay within it."""
        return 0 if self._fractions else self._most - len(self._transaction.placed)

    def check(self, unit: Unit) -> Blocked | None:
        transaction = self._transaction
        placed = transaction.placed_by_leaf.values()
        return round_refusal(self._policy, self._capacity, unit, len(transaction.placed), placed)


def round_refusal(
    policy: RoundPolicy, capacity: Amounts, unit: Unit, count: int, placed: Collection[Amounts]
) -> Blocked | None:
    """Why the unit can't join a round that has placed so many pods, of such amounts."""
    if count + len(unit.pods) > policy.max_jobs_per_round:
        return Blocked(Wait.ROUND_LIMIT, f"{policy.max_jobs_per_round} pods")
    fractions = policy.max_fraction_per_round
    if fractions and (passed := _passed_fraction(fractions, capacity, placed, unit.request)):
        return Blocked(Wait.ROUND_LIMIT, passed)
    return None
