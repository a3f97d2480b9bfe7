"""Entitlement: each queue's part of each resource, divided down the queue tree."""

from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from fairtide.engine.fairness.costs import NOTHING, as_integers, inverses
from fairtide.engine.fairness.division import Division
from fairtide.ledger.state.profiles import is_revocable_rank
from fairtide.ledger.state.queues import Queue, QueueTree
from fairtide.ledger.state.shares import FINE, ZERO, Parts, Ratio
from fairtide.model.policy import exact
from fairtide.model.quantity import BATCH_RESOURCES, CPU, PODS, Amounts


class Demand(NamedTuple):
    """What the waiting pods that could run ask for, by leaf."""

    ordinary: dict[Queue, Amounts]
    revocable: dict[Queue, Amounts]


def slack_limit(leaf: Queue, resource: str) -> Fraction | None:
    """The most of an ordinary resource that the leaf's revocable pods may hold."""
    percent = leaf.policy.slack_limit_percent
    if percent is None or resource == PODS or resource in BATCH_RESOURCES:
        return None
    return leaf.reservation.get(resource, 0) * exact(percent) / 100


class _Family:
    """A queue's children, and what the policy says about their parts of one resource."""

    def __init__(self, parent: Queue, resource: str) -> None:
        children = parent.children
        weighed = CPU if resource in BATCH_RESOURCES else resource
        self.parent = parent
        self.positions = [child.position for child in children]
        self.weights = as_integers(
            exact(child.policy.resource_weights.get(weighed, child.policy.weight))
            for child in children
        )
        self.per_weight = inverses(self.weights)
        self.reserved = [child.reservation.get(resource, 0) * FINE for child in children]
        self.has_limits = any(resource in child.limit for child in children)


class _Resource:
    """Divides one resource down one form of the queue tree, again only if its inputs changed."""

    def __init__(self, tree: QueueTree, name: str) -> None:
        self._name, self._is_batch = name, name in BATCH_RESOURCES
        self._queues = tree.all
        self._families = [_Family(q, name) for q in (tree.root, *tree.all) if q.children]
        self._shaped = [q for q in reversed(tree.all) if q.children or q.limit or q.policy.static]
        self._inputs: object = None

    def parts(self, capacity: int, demand: Demand, *, any_revocable: bool) -> Parts:
        """`any_revocable` says whether a revocable pod holds or waits for anything."""
        name, queues = self._name, self._queues
        needs = [0 if queue.children else queue.allocated[name] * FINE for queue in queues]
        if not self._is_batch:
            for leaf, waiting in demand.ordinary.items():
                needs[leaf.position] += waiting.get(name, 0) * FINE
        slack_needs = self._split_off_slack(needs, demand) if any_revocable else {}
        if self._inputs != (capacity, needs, slack_needs):
            self._inputs = (capacity, needs, slack_needs)
            self._parts = self._divide(capacity, needs, slack_needs)
        return self._parts

    def _split_off_slack(self, needs: list[int], demand: Demand) -> dict[Queue, int]:
        """Each leaf's slack need or, of a batch resource, what waits. `needs` keeps the rest."""
        slack_needs = {}
        for leaf in self._queues:
            need = demand.revocable.get(leaf, NOTHING).get(self._name, 0) * FINE
            if not self._is_batch:
                held = leaf.revocable.get(self._name, 0) * FINE
                needs[leaf.position] -= held
                need += held
            if need and (limit := slack_limit(leaf, self._name)) is not None:
                need = min(need, int(limit * FINE))
            if need:
                slack_needs[leaf] = need
        return slack_needs

    def _sum_up(self, needs: list[int], more: Mapping[Queue, int]) -> list[int]:
        """A figure of the leaves for every queue, none above its limit."""
        totals, name = list(needs), self._name
        for leaf, amount in more.items():
            totals[leaf.position] += amount
        for queue in self._shaped:
            total = totals[queue.position] + sum([totals[c.position] for c in queue.children])
            if name in queue.limit:
                total = min(total, queue.limit[name] * FINE)
            if queue.policy.static and not self._is_batch:
                total = max(total, queue.reservation.get(name, 0) * FINE)
            totals[queue.position] = total
        return totals

    def _divide(self, capacity: int, needs: list[int], slack_needs: dict[Queue, int]) -> Parts:
        wants, entitlement = self._sum_up(needs, slack_needs), [ZERO] * len(needs)
        held = self._sum_up(needs, {}) if self._is_batch else []
        for family in self._families:
            parent, positions = family.parent, family.positions
            pool, unit = entitlement[parent.position] if parent.parent else (capacity * FINE, FINE)
            division = Division(pool, unit // FINE, family.weights, family.per_weight)
            goals = [wants[position] for position in positions]
            if held:
                allocated = [held[position] for position in positions]
                (division.grant if division.covers(allocated) else division.fill)(allocated)
            elif any(family.reserved):
                division.grant(list(map(min, goals, family.reserved)))
            division.fill(goals)
            if family.has_limits:
                division.fill([c.limit.get(self._name, capacity) * FINE for c in parent.children])
            else:
                division.share_out()
            unit = division.denominator * FINE
            for position, level in zip(positions, division.levels, strict=True):
                entitlement[position] = (level, unit)
        if self._is_batch:
            return Parts(entitlement, wants, dict(zip(self._queues, entitlement, strict=True)))
        return Parts(entitlement, wants, _slack(entitlement, needs, slack_needs))


def _slack(
    entitlement: list[Ratio], needs: list[int], slack_needs: dict[Queue, int]
) -> dict[Queue, Ratio]:
    if not slack_needs:
        return {}
    slack: dict[Queue, Fraction] = {}
    for leaf, slack_need in slack_needs.items():
        spare = Fraction(*entitlement[leaf.position]) - Fraction(needs[leaf.position], FINE)
        if (part := min(spare, Fraction(slack_need, FINE))) > 0:
            for queue in leaf.path:
                slack[queue] = slack.get(queue, Fraction()) + part
    return {queue: part.as_integer_ratio() for queue, part in slack.items()}


class Divider:
    """Works out entitlements for one form of the queue tree."""

    def __init__(self, tree: QueueTree, running_ranks: list[int]) -> None:
        self._tree = tree
        self._ranks = running_ranks
        self._resources: dict[str, _Resource] = {}

    def divide(self, capacity: Amounts, demand: Demand) -> "Entitlements":
        """The entitlements for a round. The capacity is in the order of its names."""
        if self._resources.keys() != capacity.keys():
            self._resources = {name: _Resource(self._tree, name) for name in capacity}
        revocable = bool(demand.revocable) or any(map(is_revocable_rank, self._ranks[:1]))
        return Entitlements(
            {
                name: resource.parts(capacity[name], demand, any_revocable=revocable)
                for name, resource in self._resources.items()
            }
        )


class Entitlements:
    """What a round started from. A pod count is no part of it."""

    def __init__(self, by_resource: dict[str, Parts]) -> None:
        self.by_resource = by_resource

    def of(self, queue: Queue, resource: str) -> Ratio:
        """The queue's entitlement of one resource."""
        parts = self.by_resource.get(resource)
        return parts.entitlement[queue.position] if parts else ZERO

    def exceeded(
        self, queue: Queue, held: Mapping[str, int], times: Ratio = (1, 1), *, batch: bool = False
    ) -> bool:
        """Whether `held` is above a multiple of the entitlement in some resource."""
        for resource, amount in held.items():
            if amount and resource != PODS and (batch or resource not in BATCH_RESOURCES):
                parts = self.by_resource.get(resource)
                numerator, denominator = parts.entitlement[queue.position] if parts else ZERO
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
