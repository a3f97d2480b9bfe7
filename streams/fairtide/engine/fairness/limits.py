"""All limits on what a queue may take: caps, its own `limit`, and others' static reservations."""

from collections.abc import Iterable
from typing import NamedTuple

from fairtide.engine.fairness.caps import Cap, ClassCap, RoundCap, SlackCap
from fairtide.engine.fairness.costs import NOTHING
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.fairness.static_reservations import StaticReservations
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import Amounts, format_amount
from fairtide.model.reasons import Wait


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
        self._transaction = transaction

    def check(self, unit: Unit) -> Blocked | Excess | None:
        """The first limit that the unit would pass."""
        only_count = not (self.bind_queues or unit.revocable)
        if only_count and len(unit.pods) <= self.round.pods_surely_allowed():
            return None
        for cap in self._all_caps:
            if refusal := cap.check(unit):
                return refusal
        return self.excess(unit.queue, unit.request, unit.request)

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
