"""Limits on what a queue may take. Each is checked with the unit included."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from fairtide.engine.fairness.costs import NOTHING
from fairtide.engine.fairness.entitlement import Entitlements, slack_limit
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit, total_request
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue, QueueTree
from fairtide.model.policy import Policy, exact
from fairtide.model.quantity import Amounts, format_amount
from fairtide.model.reasons import Wait

_ALONE = ", which it passes alone, so it can never start"


class Excess(NamedTuple):
    """A limit that victims under `queue` (or, if it is None, anywhere) could make room in."""

    queue: Queue | None
    resource: str

    @property
    def verdict(self) -> Blocked:
        """Why the unit waits if none do."""
        if self.queue is None:
            return Blocked(Wait.STATIC_RESERVATION, self.resource)
        limit = format_amount(self.resource, self.queue.limit[self.resource])
        return Blocked(Wait.QUEUE_LIMIT, f"{self.queue.name} may hold {limit} of {self.resource}")


class Limits:
    """For one round."""

    def __init__(
        self,
        policy: Policy,
        tree: QueueTree,
        capacity: Amounts,
        unbacked: Amounts,
        entitlements: Entitlements,
        transaction: Transaction,
    ) -> None:
        self._round = policy.round
        self._root = tree.root
        self._capacity = capacity
        self._unbacked = unbacked
        self._entitlements = entitlements
        self._transaction = transaction
        self._has_caps = any(c.max_fraction_per_queue for c in policy.priority_classes.values())
        self._toward_statics = tree.toward_statics
        self._any_quota = tree.has_limits or bool(tree.toward_statics)
        self.bind_queues = self._any_quota or self._has_caps

    def pods_surely_allowed(self) -> int:
        """How many more pods, whatever they are, stay within the limits of a round."""
        if self._round.max_fraction_per_round:
            return 0
        return self._round.max_jobs_per_round - len(self._transaction.placed)

    def surely_allow(self, unit: Unit) -> bool:
        """Whether the unit is within every limit, since there is none but the count of a round."""
        only_count = not (self.bind_queues or unit.revocable)
        return only_count and len(unit.pods) <= self.pods_surely_allowed()

    def may_refuse(self) -> bool:
        """Whether `refusal` may find anything against an ordinary pod."""
        return self._has_caps or self.pods_surely_allowed() < 1

    def hinder(self, unit: Unit) -> bool:
        """Whether an ordinary unit would pass a queue's limit or cap."""
        capped = self._has_caps and self._class_refusal(unit)
        return bool(capped or self.excess(unit.queue, unit.request, unit.request))

    def _round_refusal(self, unit: Unit) -> Blocked | None:
        most = self._round.max_jobs_per_round
        if len(self._transaction.placed) + len(unit.pods) > most:
            return Blocked(Wait.ROUND_LIMIT, f"{most} pods" + _ALONE * (len(unit.pods) > most))
        if self._round.max_fraction_per_round:
            fractions, placed = (
                self._round.max_fraction_per_round,
                self._transaction.placed_by_leaf.values(),
            )
            if passed := self._passed_fraction(fractions, placed, unit.request):
                alone = bool(self._passed_fraction(fractions, (), unit.request))
                return Blocked(Wait.ROUND_LIMIT, passed + _ALONE * alone)
        return None

    def refusal(self, unit: Unit) -> Blocked | None:
        """Whether the unit would pass a cap that no victim could make room in."""
        if unit.revocable and unit.queue.policy.slack_limit_percent is not None:
            asked = total_request([pod for pod in unit.pods if pod.profile.revocable])
            for resource in sorted(asked):
                limit = slack_limit(unit.queue, resource)
                if limit is not None and unit.queue.revocable[resource] + asked[resource] > limit:
                    return Blocked(Wait.SLACK_LIMIT, resource)
        return (self._class_refusal(unit) if self._has_caps else None) or self._round_refusal(unit)

    def _class_refusal(self, unit: Unit) -> Blocked | None:
        classes = {pod.profile.shape.priority_class: pod.profile.class_policy for pod in unit.pods}
        for name, policy in sorted(classes.items()):
            if policy.max_fraction_per_queue:
                pods = [pod for pod in unit.pods if pod.profile.shape.priority_class == name]
                held = [totals for key, totals in unit.queue.by_class().items() if key[1] == name]
                asked = total_request(pods)
                if passed := self._passed_fraction(policy.max_fraction_per_queue, held, asked):
                    return Blocked(Wait.CLASS_CAP, f"{name} may hold {passed}")
        return None

    def _passed_fraction(
        self, fractions: dict[str, float], held: Collection[Amounts], asked: Amounts
    ) -> str:
        for resource in sorted(fractions.keys() & asked.keys() & self._capacity.keys()):
            total = asked[resource] + sum(amounts.get(resource, 0) for amounts in held)
            if total > exact(fractions[resource]) * self._capacity[resource]:
                return f"{fractions[resource]:g} of the pool's {resource}"
        return ""

    def excess(self, leaf: Queue, resources: Iterable[str], extra: Amounts) -> Excess | None:
        """The first limit or static reservation that the leaf, holding `extra` too, would break."""
        if not self._any_quota:
            return None
        resources = sorted(resources)
        for queue in reversed(leaf.path):
            for resource in resources if queue.limit else ():
                held = queue.allocated.get(resource, 0) + extra.get(resource, 0)
                if held > queue.limit.get(resource, held):
                    return Excess(queue, resource)
        for resource in resources if self._toward_statics else ():
            if self._takes_withheld(leaf, resource, extra.get(resource, 0)):
                return Excess(None, resource)
        return None

    def broken_by_transaction(self) -> bool:
        """Whether, as things now stand, a pod placed in this round breaks a limit."""
        for leaf, totals in self._transaction.placed_by_leaf.items() if self._any_quota else ():
            resources = [name for name, amount in totals.items() if amount]
            if self.excess(leaf, resources, NOTHING):
                return True
        return False

    def _takes_withheld(self, leaf: Queue, resource: str, amount: int) -> bool:
        withheld = sum(
            self._withheld(child, resource)
            for parent in (self._root, *leaf.path)
            for child in self._toward_statics.get(parent, ())
            if child not in leaf.path
        )
        if not withheld or self._has_own_room(leaf, resource, amount):
            return False
        allocated = sum(queue.allocated.get(resource, 0) for queue in self._root.children)
        allocated -= self._unbacked.get(resource, 0)
        return allocated + amount + withheld > self._capacity.get(resource, 0)

    def _has_own_room(self, leaf: Queue, resource: str, amount: int) -> bool:
        """Whether a static reservation above the leaf covers it, beside those nested within."""
        for queue in reversed(leaf.path):
            amount += sum(
                self._withheld(child, resource)
                for child in self._toward_statics.get(queue, ())
                if child not in leaf.path
            )
            if queue.policy.static and amount <= self._unused(queue, resource):
                return True
        return False

    def _unused(self, queue: Queue, resource: str) -> int:
        numerator, denominator = self._entitlements.of(queue, resource)
        reserved = min(queue.reservation.get(resource, 0), numerator // denominator)
        return reserved - queue.allocated.get(resource, 0)

    def _withheld(self, queue: Queue, resource: str) -> int:
        nested = sum(self._withheld(c, resource) for c in self._toward_statics.get(queue, ()))
        return max(nested, self._unused(queue, resource) if queue.policy.static else 0)
