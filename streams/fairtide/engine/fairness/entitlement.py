"""Entitlement: each queue's part of each resource, divided down the queue tree."""

from collections.abc import Container, Iterable, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from fairtide.engine.fairness.costs import NOTHING, as_integers, inverses
from fairtide.engine.fairness.division import Division
from fairtide.engine.units import Unit
from fairtide.ledger.state.profiles import is_revocable_rank
from fairtide.ledger.state.queue_tree import QueueTree
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.shares import FINE, ZERO, Allotment, Ratio
from fairtide.model.policy import exact
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    CPU,
    PODS,
    Amounts,
    add_amounts,
    is_flavored,
    unflavored,
)


class Demand(NamedTuple):
    """What the waiting pods that could run ask for, by leaf."""

    ordinary: dict[Queue, Amounts]
    revocable: dict[Queue, Amounts]


def slack_limit(leaf: Queue, resource: str) -> Fraction | None:
    """The most of an ordinary resource that the leaf's revocable pods may hold."""
    percent = leaf.policy.slack_limit_percent
    if percent is None or resource == PODS or resource in BATCH_RESOURCES:
        return None
    if is_flavored(resource) and resource not in leaf.reservation:
        return None
    return leaf.granted.get(resource, 0) * exact(percent) / 100


def _weight(queue: Queue, resource: str) -> float:
    weights = queue.policy.resource_weights
    return weights.get(resource, weights.get(unflavored(resource), queue.policy.weight))


def _limit_on(queue: Queue, resource: str) -> int | None:
    """That of the plain resource bounds each of its flavors too."""
    limits = (queue.limit.get(name) for name in (resource, unflavored(resource)))
    return min((each for each in limits if each is not None), default=None)


def _strays(held: Mapping[str, int], reservation: Amounts) -> bool:
    """Whether a resource that is reserved only by flavor is held on another."""
    rest: Amounts = {}
    for name in reservation:
        if "@" in name and (whole := unflavored(name)) not in reservation:
            rest[whole] = rest.get(whole, held.get(whole, 0)) - held.get(name, 0)
    return any(rest.values())


class _Family:
    """A queue's children, and what the policy says about their parts of one resource."""

    def __init__(self, parent: Queue, resource: str) -> None:
        children = parent.children
        weighed = CPU if resource in BATCH_RESOURCES else resource
        self.parent = parent
        self.positions = [child.position for child in children]
        self.weights = as_integers(
            exact(_weight(child, weighed)) * child.weight_factor for child in children
        )
        self.per_weight = inverses(self.weights)
        self.reserved = [child.granted.get(resource, 0) * FINE for child in children]
        self.has_limits = any(_limit_on(child, resource) is not None for child in children)


class _Resource:
    """Divides one resource down one form of the queue tree, again only if its inputs changed."""

    def __init__(self, tree: QueueTree, name: str) -> None:
        self._name, self._is_batch = name, name in BATCH_RESOURCES
        self._queues = tree.all
        self._families = [_Family(q, name) for q in (tree.root, *tree.all) if q.children]
        self._shaped = [q for q in reversed(tree.all) if q.children or q.limit or q.policy.static]
        limits = ((queue, _limit_on(queue, name)) for queue in self._shaped)
        self._limits = {queue: limit * FINE for queue, limit in limits if limit is not None}
        self._inputs: object = None

    def parts(self, capacity: int, demand: Demand, *, any_revocable: bool) -> Allotment:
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

    def in_part(self, capacity: int, needs: list[int], elsewhere: list[int]) -> Allotment:
        """Among some nodes. What a queue holds on others counts against reservations and limits."""
        return self._divide(capacity, [n * FINE for n in needs], {}, [e * FINE for e in elsewhere])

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

    def _limit(self, queue: Queue, elsewhere: Sequence[int]) -> int:
        limit = self._limits[queue]
        return max(limit - elsewhere[queue.position], 0) if elsewhere else limit

    def _sum_up(
        self, needs: list[int], more: Mapping[Queue, int], elsewhere: Sequence[int] = ()
    ) -> list[int]:
        """A figure of the leaves for every queue, none above its limit."""
        totals, name = list(needs), self._name
        for leaf, amount in more.items():
            totals[leaf.position] += amount
        for queue in self._shaped:
            total = totals[queue.position] + sum([totals[c.position] for c in queue.children])
            if queue in self._limits:
                total = min(total, self._limit(queue, elsewhere))
            if queue.policy.static and not (self._is_batch or elsewhere):
                total = max(total, queue.withheld.get(name, 0) * FINE)
            totals[queue.position] = total
        return totals

    def _divide(
        self,
        capacity: int,
        needs: list[int],
        slack_needs: dict[Queue, int],
        elsewhere: Sequence[int] = (),
    ) -> Allotment:
        wants, entitlement = self._sum_up(needs, slack_needs, elsewhere), [ZERO] * len(needs)
        held = self._sum_up(needs, {}) if self._is_batch else []
        for family in self._families:
            parent, positions = family.parent, family.positions
            pool, unit = entitlement[parent.position] if parent.parent else (capacity * FINE, FINE)
            division = Division(pool, unit // FINE, family.weights, family.per_weight)
            goals = [wants[position] for position in positions]
            if held:
                allocated = [held[position] for position in positions]
                (division.grant if division.covers(allocated) else division.fill)(allocated)
            elif any(reserved := family.reserved):
                if elsewhere:
                    pairs = zip(reserved, positions, strict=True)
                    reserved = [max(amount - elsewhere[at], 0) for amount, at in pairs]
                division.grant(list(map(min, goals, reserved)))
            division.fill(goals)
            if family.has_limits:
                division.fill(
                    [
                        self._limit(child, elsewhere) if child in self._limits else capacity * FINE
                        for child in parent.children
                    ]
                )
            else:
                division.share_out()
            unit = division.denominator * FINE
            for position, level in zip(positions, division.levels, strict=True):
                entitlement[position] = (level, unit)
        if self._is_batch:
            return Allotment(entitlement, wants, dict(zip(self._queues, entitlement, strict=True)))
        return Allotment(entitlement, wants, _slack(entitlement, needs, slack_needs))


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

    def __init__(self, tree: QueueTree, running_ranks: list[int], divided: frozenset[str]) -> None:
        self._tree, self._divided = tree, divided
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
            },
            self._divided,
        )

    def divide_part(
        self,
        capacity: Amounts,
        held: Mapping[Queue, Amounts],
        waiting: Mapping[Queue, Amounts],
        elsewhere: Mapping[Queue, Amounts],
    ) -> "Entitlements":
        """The same for some of the nodes, from what leaves hold, wait for and hold elsewhere."""
        by_resource = {}
        for name in capacity.keys() & self._resources.keys():
            needs, away = [0] * len(self._tree.all), [0] * len(self._tree.all)
            for leaf, amounts in (*held.items(), *waiting.items()):
                needs[leaf.position] += amounts.get(name, 0)
            for leaf, amounts in elsewhere.items():
                for queue in leaf.path:
                    away[queue.position] += amounts.get(name, 0)
            by_resource[name] = self._resources[name].in_part(capacity[name], needs, away)
        return Entitlements(by_resource)


class Entitlements:
    """What a round started from. A pod count is no part of it."""

    def __init__(
        self, by_resource: dict[str, Allotment], divided: frozenset[str] = frozenset()
    ) -> None:
        self.by_resource = by_resource
        self.divided = divided  # the flavored resources whose entitlements count

    def divided_for(self, unit: Unit) -> tuple[str, ...]:
        """Those of `divided` that the unit would be charged."""
        return tuple(filter(self.divided.__contains__, unit.request)) if unit.choice else ()

    def of(self, queue: Queue, resource: str) -> Ratio:
        """The queue's entitlement of one resource."""
        parts = self.by_resource.get(resource)
        return parts.entitlement[queue.position] if parts else ZERO

    def exceeded(
        self,
        queue: Queue,
        held: Mapping[str, int],
        times: Ratio = (1, 1),
        *,
        batch: bool = False,
        flavored: Container[str] = (),
    ) -> bool:
        """Whether `held` is above a multiple of the entitlement in a plain resource, or these."""
        for resource, amount in held.items():
            if amount and resource != PODS and (batch or resource not in BATCH_RESOURCES):
                parts = self.by_resource.get(resource)
                numerator, denominator = parts.entitlement[queue.position] if parts else ZERO
                if amount * denominator * times[1] > numerator * times[0] and (
                    "@" not in resource or resource in flavored
                ):
                    return True
        return False

    def within_reservation(
        self,
        queue: Queue,
        extra: Amounts = NOTHING,
        accelerators: Iterable[str] = (),
        *,
        aside: Amounts = NOTHING,
        summed: bool = False,
    ) -> bool:
        """Whether the queue has a reservation, and with `extra` would stay within it.

        For pods that ask for an accelerator that it reserves, only its pods that do so count:
        `aside` is the part of `extra` that is for others.
        """
        reservation = queue.summed_reservation if summed else queue.reservation
        for accelerator in ("", *filter(reservation.get, accelerators)) if reservation else ():
            held = dict(queue.held(accelerator))
            add_amounts(held, extra)
            add_amounts(held, aside if accelerator and accelerator not in aside else NOTHING, -1)
            if self.divided and _strays(held, reservation):
                continue
            # Past a flavor's amount, a reservation of the plain resource still holds.
            if all(
                held.pop(name, 0) <= reserved
                or ("@" in name and unflavored(name) in reservation and "@" not in accelerator)
                for name, reserved in reservation.items()
            ) and not self.exceeded(queue, held):
                return True
        return False

    def reserves(self, queue: Queue, unit: Unit, pending: Amounts, *, summed: bool = False) -> bool:
        """Whether the queue stays within its reservation with what is `pending` of a unit."""
        if unit.choices:
            return any(
                self.within_reservation(
                    queue, each.request, each.accelerators, aside=each.unaccelerated, summed=summed
                )
                for each in unit.choices
            )
        return self.within_reservation(
            queue, pending, unit.accelerators, aside=unit.unaccelerated, summed=summed
        )

    def within_slack(self, leaf: Queue, extra: Amounts = NOTHING) -> bool:
        """Whether the leaf's revocable pods, with `extra`, stay within its slack entitlement."""
        for resource in extra or leaf.revocable:
            held = leaf.revocable.get(resource, 0) + extra.get(resource, 0)
            parts = self.by_resource.get(resource)
            numerator, denominator = parts.slack.get(leaf, ZERO) if parts else ZERO
            if resource != PODS and held * denominator > numerator and not is_flavored(resource):
                return False
        return True
