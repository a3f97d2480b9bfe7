"""Newcomers: claimants that have waited long for a modest part, for whom long runs go too."""

from fairtide.engine.fairness.costs import NOTHING, Costs
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import CLAIMING, PLACED, RUNNING, WAITING
from fairtide.ledger.state.queues import Queue
from fairtide.model.policy import HOUR_MS, exact, to_ms
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, is_flavored


def _is_active(queue: Queue) -> bool:
    if queue.children:
        return any(map(_is_active, queue.children))
    counts = queue.pod_counts
    return bool(counts[RUNNING] or counts[WAITING] or counts[PLACED] or counts[CLAIMING])


class Newcomers:
    """For one round. `fair_share` is a queue's weight over its active siblings', down the tree."""

    def __init__(self, ledger: Ledger, costs: Costs) -> None:
        policy = ledger.policy.preemption
        self.wait_ms = to_ms(policy.newcomer_wait_hours, HOUR_MS)
        self.submitted_by_ms = ledger.now_ms - self.wait_ms
        self._is_on = policy.mode == "all"
        self._fraction = exact(policy.newcomer_fraction_of_fair_share).as_integer_ratio()
        self._capacity, self._weights = ledger.nodes.types.capacity, costs.weights
        self._active_weights: dict[Queue, int] = {}  # of a parent's children
        self._could_be: dict[Queue, tuple[int, bool]] = {}  # with the charges of its top queue

    def has_waited(self, unit: Unit) -> bool:
        """Whether it was submitted long enough ago."""
        is_old: bool = unit.seniority[0] <= self.submitted_by_ms
        return is_old

    def is_modest(self, side: Queue, extra: Amounts = NOTHING) -> bool:
        """Whether the side, with `extra`, stays well within its fair share."""
        numerator, denominator = self._fraction
        for queue in side.path:
            assert queue.parent is not None
            numerator *= self._weights[queue]
            denominator *= self._active_weight(queue.parent) or 1
        held = side.held()
        for name, total in self._capacity.items():
            amount = held.get(name, 0) + extra.get(name, 0)
            if amount * denominator > numerator * total and not (
                name in BATCH_RESOURCES or is_flavored(name)
            ):
                return False
        return True

    def could_be_in(self, leaf: Queue) -> bool:
        """Whether any side that the leaf could be on is modest, and has a rival."""
        known, charges = self._could_be.get(leaf), leaf.path[0].charges
        if known is None or known[0] != charges:
            known = self._could_be[leaf] = (
                charges,
                self._is_on and any(self._has_rival(q) and self.is_modest(q) for q in leaf.path),
            )
        return known[1]

    def _has_rival(self, queue: Queue) -> bool:
        assert queue.parent is not None
        return self._active_weight(queue.parent) > self._weights[queue] or any(
            other is not queue and _is_active(other) for other in queue.parent.children
        )

    def _active_weight(self, parent: Queue) -> int:
        if parent not in self._active_weights:
            active = filter(_is_active, parent.children)
            self._active_weights[parent] = sum(map(self._weights.__getitem__, active))
        return self._active_weights[parent]
