"""Static reservations: what such a queue doesn't use is withheld from all others."""

from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.ledger import Ledger
from fairtide.ledger.state.queues import Queue


class StaticReservations:
    """For one round."""

    def __init__(self, ledger: Ledger, entitlements: Entitlements) -> None:
        tree, types = ledger.pods.queues, ledger.nodes.types
        self._root, self._toward_statics = tree.root, tree.toward_statics
        self._capacity, self._unbacked = types.capacity, types.unbacked
        self._entitlements = entitlements

    def is_taken(self, leaf: Queue, resource: str, amount: int) -> bool:
        """Whether the leaf, holding so much more, would take what is withheld from it."""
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
        reserved = min(queue.withheld.get(resource, 0), numerator // denominator)
        return reserved - queue.allocated.get(resource, 0)

    def _withheld(self, queue: Queue, resource: str) -> int:
        nested = sum(self._withheld(c, resource) for c in self._toward_statics.get(queue, ()))
        return max(nested, self._unused(queue, resource) if queue.policy.static else 0)
