"""Backlogs: a leaf's waiting lines of one rank whose pods need nothing but room."""

from collections.abc import Callable, Collection
from functools import cached_property

from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.quantity import Amounts

# A unit is compared with so many smaller ones. If none is within it, it counts as smallest too.
_COMPARED = 16


class Extremes:
    """The units by which all of these can be judged."""

    def __init__(self, units: Collection[Unit]) -> None:
        self._claimants: dict[object, Unit] | None = None
        fronts: dict[object, list[Unit]] = {}
        for unit in sorted(units, key=lambda unit: unit.pods[0].profile.size):
            assert unit.kind is not None
            front = fronts.setdefault((unit.kind.eligibility, unit.accelerators), [])
            for other in front[-_COMPARED:]:
                if has_room(unit.request, other.pods[0].profile.items):
                    break
            else:
                front.append(unit)
        # Each unit asks for as much as one of these, which has the same nodes and accelerators.
        self.smallest = smallest = [unit for front in fronts.values() for unit in front]
        shared = set(smallest[0].request).intersection(*[unit.request for unit in smallest])
        self.least: Amounts = {r: min([unit.request[r] for unit in smallest]) for r in shared}
        self._units = units

    @cached_property
    def by_age(self) -> list[Unit]:
        """From the oldest."""
        return sorted(self._units, key=lambda unit: unit.seniority)

    @cached_property
    def flavor_sets(self) -> set[tuple[str | None, ...]]:
        """The flavors that each could use. None stands for a unit that has no choice."""
        return {tuple([c.flavor for c in unit.choices]) or (None,) for unit in self._units}

    @cached_property
    def by_flavor(self) -> "dict[str | None, Extremes]":
        """Of the units as they would be tried on each. Empty if none has a choice."""
        if not any(unit.choices for unit in self._units):
            return {}
        variants: dict[str | None, list[Unit]] = {}
        for unit in self._units:
            for choice in unit.choices:
                variants.setdefault(choice.flavor, []).append(unit.on(choice))
            if not unit.choices:
                variants.setdefault(None, []).append(unit)
        return {flavor: Extremes(units) for flavor, units in variants.items()}

    @cached_property
    def shortest_limit_seconds(self) -> int:
        """Of those that have one, or 0."""
        return min(filter(None, [unit.limit_seconds for unit in self._units]), default=0)

    def claimants(self, kind_of: Callable[[Unit], object]) -> Collection[Unit]:
        """The oldest of each kind, of those that may preempt."""
        if self._claimants is None:
            self._claimants = {}
            for unit in self.by_age:
                if unit.may_preempt:
                    self._claimants.setdefault(kind_of(unit), unit)
        return self._claimants.values()

    @cached_property
    def most(self) -> Amounts:
        """Of each resource, the most that any asks for."""
        most: Amounts = {}
        for unit in self._units:
            for name, amount in unit.request.items():
                most[name] = max(amount, most.get(name, 0))
        return most


class Backlog:
    """It lasts from round to round. What it works out is kept until `forget`."""

    def __init__(self) -> None:
        self.units: dict[Line, LineUnit] = {}
        self.verdict: Blocked | None = None  # of all its lines, if the last round parked it

    def forget(self) -> None:
        """Its lines have changed."""
        self.verdict = None
        self.forget_order()

    def forget_order(self) -> None:
        """A round has moved its units on to younger pods."""
        self.__dict__.pop("first", None)
        self.__dict__.pop("extremes", None)

    def unplaced(self) -> list[Unit]:
        """Each line that this round hasn't wholly assumed, as its oldest such pod."""
        return [unit for unit in self.units.values() if unit.rewind()]

    @cached_property
    def first(self) -> LineUnit:
        """The first in turn. None of the backlog's pods may be assumed."""
        for unit in self.units.values():
            unit.rewind()
        return min(self.units.values(), key=lambda unit: unit.turn)

    @cached_property
    def extremes(self) -> Extremes:
        """Of all its units."""
        return Extremes(self.units.values())
