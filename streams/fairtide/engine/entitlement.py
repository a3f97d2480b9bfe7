"""Entitlement: each queue's part of each resource, divided down the queue tree."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from fairtide.engine.costs import NOTHING, as_integers, inverses
from fairtide.engine.division import Division
from fairtide.ledger.queues import Queue, QueueTree
from fairtide.model.policy import exact
from fairtide.model.quantity import BATCH_RESOURCES, CPU, PODS, Amounts

Ratio = tuple[int, int]  # numerator and denominator, in the resource's unit
ZERO: Ratio = (0, 1)
# Amounts are multiplied by this, so that a percentage of a reservation stays whole.
_FINE = 100_000


class Demand(NamedTuple):
    """What the waiting pods that could run ask for, by leaf."""

    ordinary: dict[Queue, Amounts]
    revocable: dict[Queue, Amounts]


class Parts(NamedTuple):
    """One resource, by queue."""

    entitlement: dict[Queue, Ratio]
    slack: dict[Queue, Ratio]  # only where it isn't 0
    wanted: dict[Queue, Ratio]  # the part of the entitlement that the queue has a use for


def slack_limit(leaf: Queue, resource: str) -> Fraction | None:
    """The most of an ordinary resource that the leaf's revocable pods may hold."""
    percent = leaf.policy.slack_limit_percent
    if percent is None or resource == PODS or resource in BATCH_RESOURCES:
        return None
    return leaf.reservation.get(resource, 0) * exact(percent) / 100


class Divider:
    """Works out entitlements for one form of the queue tree, again only where inputs changed."""

    def __init__(self, tree: QueueTree) -> None:
        self._root = tree.root
        self._queues = tree.all
        self._leaves = [queue for queue in tree.all if not queue.children]
        self._parents = [tree.root, *(queue for queue in tree.all if queue.children)]
        self._weights: dict[tuple[Queue, str], tuple[list[int], list[int]]] = {}
        self._last: dict[str, tuple[object, Parts]] = {}

    def divide(self, capacity: Amounts, demand: Demand) -> "Entitlements":
        """The entitlements for a round."""
        latest = {}
        for resource in sorted(capacity):
            needs = [self._needs(leaf, resource, demand) for leaf in self._leaves]
            inputs = (capacity[resource], needs)
            last = self._last.get(resource)
            if last is None or last[0] != inputs:
                divide = self._divide_batch if resource in BATCH_RESOURCES else self._divide
                last = (inputs, divide(resource, capacity[resource], needs))
            latest[resource] = last
        self._last = latest
        return Entitlements({resource: parts for resource, (_, parts) in latest.items()})

    def _needs(self, leaf: Queue, resource: str, demand: Demand) -> tuple[int, int]:
        """Need and slack need or, for a batch resource, what is allocated and what waits."""
        slack_held = leaf.revocable.get(resource, 0)
        slack_waiting = demand.revocable.get(leaf, NOTHING).get(resource, 0)
        if resource in BATCH_RESOURCES:
            return slack_held * _FINE, slack_waiting * _FINE
        waiting = demand.ordinary.get(leaf, NOTHING).get(resource, 0)
        slack_need = (slack_held + slack_waiting) * _FINE
        if slack_need and (limit := slack_limit(leaf, resource)) is not None:
            slack_need = min(slack_need, int(limit * _FINE))
        return (leaf.allocated.get(resource, 0) - slack_held + waiting) * _FINE, slack_need

    def _division(self, parent: Queue, resource: str, pool: Ratio) -> Division:
        if (parent, resource) not in self._weights:
            weights = as_integers(
                exact(child.policy.resource_weights.get(resource, child.policy.weight))
                for child in parent.children
            )
            self._weights[parent, resource] = weights, inverses(weights)
        return Division(*pool, *self._weights[parent, resource])

    def _sum_up(self, resource: str, by_leaf: list[int], *, statics: bool) -> dict[Queue, int]:
        """A figure of the leaves for every queue, none above its limit."""
        totals = dict(zip(self._leaves, by_leaf, strict=True))
        for queue in reversed(self._queues):
            if queue.children:
                totals[queue] = sum([totals[child] for child in queue.children])
            if resource in queue.limit:
                totals[queue] = min(totals[queue], queue.limit[resource] * _FINE)
            if statics and queue.policy.static:
                totals[queue] = max(totals[queue], queue.reservation.get(resource, 0) * _FINE)
        return totals

    def _divide(self, resource: str, capacity: int, needs: list[tuple[int, int]]) -> Parts:
        wants = self._sum_up(resource, [need + slack for need, slack in needs], statics=True)
        fine = {self._root: (capacity * _FINE, 1)}
        for parent in self._parents:
            children, division = parent.children, self._division(parent, resource, fine[parent])
            division.grant(
                [min(wants[c], c.reservation.get(resource, 0) * _FINE) for c in children]
            )
            division.fill([wants[child] for child in children])
            self._share_the_rest(parent, resource, capacity, division, fine)
        slack: dict[Queue, Fraction] = {}
        for leaf, (need, slack_need) in zip(self._leaves, needs, strict=True):
            if slack_need and (part := min(Fraction(*fine[leaf]) - need, Fraction(slack_need))) > 0:
                for queue in leaf.path:
                    slack[queue] = slack.get(queue, Fraction()) + part
        slack_ratios = {q: (part.numerator, part.denominator * _FINE) for q, part in slack.items()}
        entitlement, wanted = self._coarse(fine, wants)
        return Parts(entitlement, slack_ratios, wanted)

    def _divide_batch(self, resource: str, capacity: int, needs: list[tuple[int, int]]) -> Parts:
        held = self._sum_up(resource, [allocated for allocated, _ in needs], statics=False)
        wants = self._sum_up(resource, [sum(need) for need in needs], statics=False)
        fine = {self._root: (capacity * _FINE, 1)}
        for parent in self._parents:
            children, division = parent.children, self._division(parent, CPU, fine[parent])
            allocated = [held[child] for child in children]
            (division.grant if division.covers(allocated) else division.fill)(allocated)
            division.fill([wants[child] for child in children])
            self._share_the_rest(parent, resource, capacity, division, fine)
        entitlement, wanted = self._coarse(fine, wants)
        return Parts(entitlement, entitlement, wanted)

    def _share_the_rest(
        self, parent: Queue, resource: str, capacity: int, part: Division, fine: dict[Queue, Ratio]
    ) -> None:
        part.fill([child.limit.get(resource, capacity) * _FINE for child in parent.children])
        for child, level in zip(parent.children, part.levels, strict=True):
            fine[child] = (level, part.denominator)

    def _coarse(
        self, fine: dict[Queue, Ratio], wants: dict[Queue, int]
    ) -> tuple[dict[Queue, Ratio], dict[Queue, Ratio]]:
        entitlement, wanted = {}, {}
        for queue, want in wants.items():
            level, denominator = fine[queue]
            entitlement[queue] = ratio = (level, denominator * _FINE)
            wanted[queue] = ratio if level <= want * denominator else (want, _FINE)
        return entitlement, wanted


class Entitlements:
    """What a round started from. A pod count is no part of it."""

    def __init__(self, by_resource: dict[str, Parts]) -> None:
        self.by_resource = by_resource

    def of(self, queue: Queue, resource: str) -> Ratio:
        """The queue's entitlement of one resource."""
        parts = self.by_resource.get(resource)
        return parts.entitlement[queue] if parts else ZERO

    def exceeded(
        self, queue: Queue, held: Mapping[str, int], times: Ratio = (1, 1), *, batch: bool = False
    ) -> bool:
        """Whether `held` is above a multiple of the entitlement in some resource."""
        for resource, amount in held.items():
            if amount and resource != PODS and (batch or resource not in BATCH_RESOURCES):
                numerator, denominator = self.of(queue, resource)
                if amount * denominator * times[1] > numerator * times[0]:
                    return True
        return False

    def within_reservation(self, queue: Queue, extra: Amounts = NOTHING) -> bool:
        """Whether the queue has a reservation, and with `extra` would stay within it."""
        reservation, allocated = queue.reservation, queue.allocated
        if not reservation:
            return False
        held = {r: allocated.get(r, 0) + extra.get(r, 0) for r in (*allocated, *extra)}
        for resource, reserved in reservation.items():
            if held.pop(resource, 0) > reserved:
                return False
        return not self.exceeded(queue, held)

    def within_slack(self, leaf: Queue, extra: Amounts = NOTHING) -> bool:
        """Whether the leaf's revocable pods, with `extra`, stay within its slack entitlement."""
        for resource in extra or leaf.revocable:
            held = leaf.revocable.get(resource, 0) + extra.get(resource, 0)
            parts = self.by_resource.get(resource)
            numerator, denominator = parts.slack.get(leaf, ZERO) if parts else ZERO
            if resource != PODS and held * denominator > numerator:
                return False
        return True
