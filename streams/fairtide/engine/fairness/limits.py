"""All limits on what a queue may take: caps, its own `limit`, and others' static reservations."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

from fairtide.engine.fairness.caps import Cap, ClassCap, RoundCap, SlackCap, round_refusal
from fairtide.engine.fairness.costs import NOTHING
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.fairness.spanning import limit_on_spanning
from fairtide.engine.fairness.static_reservations import StaticReservations
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.changes import Hold
from fairtide.model.quantity import Amounts, format_amount, parse_amounts
from fairtide.model.reasons import ALONE, Wait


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


def passed_alone(ledger: Ledger, unit: Unit) -> Blocked | None:
    """The limit or cap that the unit would pass even in an empty pool."""
    if unit.choices and not unit.may_span:
        alone = [passed_alone(ledger, unit.on(choice)) for choice in unit.choices]
        return alone[0] if all(alone) else None
    policy, capacity = ledger.policy, ledger.nodes.types.capacity
    verdicts = (
        Excess(queue, name).verdict
        for queue in reversed(unit.queue.path)
        for name, limit in queue.limit.items()
        if unit.request.get(name, 0) > limit
    )
    verdict = (
        ClassCap(capacity).check(unit, alone=True)
        or round_refusal(policy.round, capacity, unit, 0, ())
        or next(verdicts, None)
    )
    if verdict is None and unit.may_span:
        return limit_on_spanning(unit, partial(passed_alone, ledger))
    return verdict and Blocked(verdict.reason, verdict.detail + ALONE)


def bounds_on_one_unit(ledger: Ledger) -> tuple[object, ...]:
    """All that `passed_alone` rests on. Empty if no single pod could pass any."""
    policy = ledger.policy
    limits = {name: queue.limit for name, queue in policy.queues.items() if queue.limit}
    fractions = [each.max_fraction_per_queue for each in policy.priority_classes.values()]
    if any(fractions := [*fractions, policy.round.max_fraction_per_round]):
        return limits, fractions, dict(ledger.nodes.types.capacity)
    return (limits,) if limits else ()


class Limits:
    """For one round. It holds only the rules that the policy uses, so the others cost nothing."""

    def __init__(
        self, ledger: Ledger, entitlements: Entitlements, transaction: Transaction
    ) -> None:
        policy, tree, capacity = ledger.policy, ledger.pods.queues, ledger.nodes.types.capacity
        self.round = RoundCap(policy.round, capacity, transaction)
        self.caps: list[Cap] = []  # on ordinary pods, besides the round's
        if any(each.max_fraction_per_queue for each in policy.priority_classes.values()):
            self.caps.append(ClassCap(capacity))
        self._all_caps: list[Cap] = [SlackCap(), *self.caps, self.round]
        self._statics = StaticReservations(ledger, entitlements) if tree.toward_statics else None
        self._any_quota = tree.has_limits or self._statics is not None
        self.bind_queues = self._any_quota or bool(self.caps)
        self._transaction, self._entitlements = transaction, entitlements
        self._holds, self.limit_holds = ledger.pods.holds, ledger.pods.limit_holds

    @property
    def are_only_amounts(self) -> bool:
        """Whether an ordinary pod is bound by nothing but its queues' `limit`s, and the round's."""
        return not (self.caps or self._statics or self.limit_holds)

    def check(self, unit: Unit) -> Blocked | Excess | None:
        """The first limit that the unit would pass."""
        only_count = not (self.bind_queues or unit.revocable)
        if only_count and len(unit.pods) <= self.round.pods_surely_allowed():
            return None
        for cap in self._all_caps:
            if refusal := cap.check(unit):
                return refusal
        # Or two units with holds could each wait for what the other keeps.
        is_bound = self.limit_holds and unit.id not in self._holds
        kept = self.kept_from(unit, unit.request) if is_bound else None
        return kept or self.excess(unit.queue, unit.request, unit.request)

    def verdict(self, unit: Unit) -> Blocked | None:
        """Why it would wait, if no victim made room under a limit."""
        found = self.check(unit)
        return found.verdict if isinstance(found, Excess) else found

    def holds_over(self, unit: Unit) -> Iterator[tuple[Queue, Hold]]:
        """The holds on limits that bind units of this queue and rank."""
        for queue in reversed(unit.queue.path) if self.limit_holds else ():
            if (hold := self.limit_holds.get(queue.name)) and hold.priority >= unit.rank:
                yield queue, hold

    def kept_from(self, unit: Unit, request: Amounts) -> Blocked | None:
        """Why the request waits, if it would take what a hold keeps under a limit."""
        for queue, hold in self.holds_over(unit):
            kept = parse_amounts(hold.request)
            for name, limit in queue.limit.items():
                if (
                    name in request
                    and name in kept
                    and queue.allocated[name] + kept[name] + request[name] > limit
                    and not self._is_reserved_below(queue, unit)
                ):
                    detail = Excess(queue, name).verdict.detail
                    kept_for = f"{hold.request[name]} are held for {hold.name}"
                    return Blocked(Wait.QUEUE_LIMIT, f"{detail}, of which {kept_for}")
        return None

    def _is_reserved_below(self, queue: Queue, unit: Unit) -> bool:
        return any(
            self._entitlements.reserves(below, unit, unit.request)
            for below in unit.queue.path[len(queue.path) :]
        )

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
        for resource in resources:
            if self._statics and self._statics.is_taken(leaf, resource, extra.get(resource, 0)):
                return Excess(None, resource)
        return None

    def broken_by_transaction(self) -> bool:
        """Whether, as things now stand, a pod placed in this round breaks a limit."""
        for leaf, totals in self._transaction.placed_by_leaf.items() if self._any_quota else ():
            resources = [name for name, amount in totals.items() if amount]
            if self.excess(leaf, resources, NOTHING):
                return True
        return False
