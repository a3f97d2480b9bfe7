"""When backlogs are parked, and when their lines join the order.

A backlog stands in the order as its first unit. At that unit's turn it is parked whole, if nothing
that has a chance could come between its lines, or if nothing that is left has one. Otherwise it is
opened, and what remains of it may be parked later on the same terms.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from fairtide.engine.admission import Candidates
from fairtide.engine.backlog import Backlog, Extremes
from fairtide.engine.fairness.order import Order
from fairtide.engine.parking import Parking
from fairtide.engine.units import Unit
from fairtide.engine.verdicts import Verdicts
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue

# Judging fewer lines together costs more than trying each.
FEWEST_PARKED = 4


class _EverRarer:
    """Judging open backlogs costs about as much as trying them, so gaps between looks double."""

    def __init__(self) -> None:
        self._turns = self._next_look = 0

    def is_due(self) -> bool:
        self._turns += 1
        if is_due := self._turns > self._next_look:
            self._next_look = 2 * self._turns
        return is_due


class BacklogTurns:
    """For one round."""

    def __init__(
        self,
        candidates: Candidates,
        verdicts: Verdicts,
        parking: Parking,
        considered: defaultdict[Queue, int],
        on_parked: Callable[[Extremes, Blocked], None],
    ) -> None:
        self.closed: dict[Unit, Backlog] = {}  # of this pass, by the unit that stands for each
        self._backlogs = candidates.backlogs.values()
        self._verdicts, self._parking = verdicts, parking
        self._considered, self._on_parked = considered, on_parked
        self._opened = {each for each in self._backlogs if len(each.units) < FEWEST_PARKED}
        self.may_park = len(self._opened) < len(self._backlogs)
        self._looks_abreast, self._looks_at_all = _EverRarer(), _EverRarer()

    def units(self) -> Iterator[Unit]:
        """For a pass: the first of each closed backlog, and the unplaced of the others."""
        for backlog in self._backlogs:
            if backlog in self._opened:
                yield from backlog.unplaced()
            else:
                self.closed[backlog.first] = backlog
                yield backlog.first

    def any_waiting(self) -> bool:
        """Whether any backlog has an unplaced pod."""
        return any(unit.rewind() for each in self._backlogs for unit in each.units.values())

    def with_room(self) -> Iterator[Unit]:
        """The unplaced units, leaving out the backlogs of which none has room."""
        for backlog in self._backlogs:
            if backlog in self._opened or self._parking.has_room(backlog.extremes):
                yield from self.open(backlog)

    def take_turn(self, unit: Unit, order: Order) -> bool:
        """Park or open what can be, at a unit's turn. False if the unit is to be tried now."""
        backlog = self.closed.get(unit)
        looks = self._looks_abreast.is_due()
        abreast = order.abreast(unit.queue) if backlog or looks else []
        looks = looks or all(order.only_unit_in(leaf) in self.closed for leaf in abreast)
        if abreast and looks and self._park_all(map(order.units_in, abreast)):
            for leaf in abreast:
                order.drop(leaf)
            self._looks_abreast = _EverRarer()
            return True
        if self._looks_at_all.is_due() and self._park_all(map(order.units_in, order.leaves())):
            order.top.next_unit = None
            return True
        if backlog:
            order.add_behind(unit, [each for each in self.open(backlog) if each is not unit])
            del self.closed[unit]
        return backlog is not None

    def open(self, backlog: Backlog) -> list[Unit]:
        """Its unplaced units, each of which has its own verdict from now on."""
        self._opened.add(backlog)
        backlog.forget_order()
        if verdict := self._verdicts.parked.pop(backlog, None):
            self._verdicts.refused.update(dict.fromkeys(backlog.units, verdict))
        return backlog.unplaced()

    def _park_all(self, leaves: Iterable[list[Unit]]) -> bool:
        by_leaf, judged = list(leaves), []
        if not all(unit.kind for units in by_leaf for unit in units):
            return False
        # The longest last, since an open backlog's extremes have to be worked out.
        for units in sorted(by_leaf, key=len):
            backlog = self.closed.get(units[0])
            extremes = backlog.extremes if backlog else Extremes(units)
            if (verdict := self._parking.verdict(extremes)) is None:
                return False
            judged.append((units, extremes, verdict))
        for each in judged:
            self._park(*each)
        return True

    def _park(self, units: list[Unit], extremes: Extremes, verdict: Blocked) -> None:
        if backlog := self.closed.pop(units[0], None):
            self._verdicts.parked[backlog] = verdict
        else:
            self._verdicts.refused.update({unit.lines[0]: verdict for unit in units})
        self._considered[units[0].queue] += len(backlog.units if backlog else units)
        self._on_parked(extremes, verdict)

    def end_level(self) -> None:
        """All units of a rank have had their turn."""
        self._looks_abreast, self._looks_at_all = _EverRarer(), _EverRarer()
