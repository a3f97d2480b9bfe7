"""Guests: single pods that run in held room, until they alone are in the holder's way."""

from collections.abc import Callable, Iterable, Mapping
from itertools import groupby
from operator import attrgetter

from fairtide.engine.backlog import Backlog, Extremes
from fairtide.engine.fairness.order import Order
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.placement.finder import FEW_NODES
from fairtide.engine.placement.fit import Fit
from fairtide.engine.preemption.budgets import Budgets
from fairtide.engine.transaction import Plan
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.accounting import set_guest
from fairtide.ledger.state.objects import Node
from fairtide.model.changes import Hold
from fairtide.model.events import Mode


def _why_not_its_kind(unit: Unit) -> str:
    """A pod that minds its neighbours could be in the way of more than the holder."""
    key = unit.lines[0].key
    if unit.kind is None:
        return (
            "it is in a gang"
            if unit.gang
            else "affinity, spread, a host port or a claim bears on it"
        )
    if unit.revocable:
        return "it is revocable"
    if key.was_guest:
        return "it has been stopped as a guest before"
    return "" if key.profile.class_policy.preemptible else "its priority class isn't preemptible"


class Guests:
    """For the end of a round, when every unit has tried free room and victims."""

    def __init__(
        self, ledger: Ledger, packer: Packer, preference: Preference, budgets: Budgets
    ) -> None:
        self._ledger, self._packer, self._budgets = ledger, packer, budgets
        self._preference = preference
        self._holds, self._mode = ledger.pods.holds, ledger.policy.preemption.mode
        self.nodes: set[Node] = set()  # that may have guests
        self._roomless: set[Fit] = set()
        if not self._why_none():
            by_id = ledger.nodes.by_id
            self.nodes = {by_id[id_] for hold in self._holds.values() for id_ in hold.nodes}

    def refusal(self, unit: Unit, hold: Hold) -> str:
        """Why the unit can't be a guest in the hold's room, if it can't."""
        return (
            self._why_none()
            or self._why_passed_over(unit)
            or _why_not_its_kind(unit)
            or ("" if self._lends_to(hold, unit) else "preemption.mode is within-queue")
        )

    def _why_none(self) -> str:
        if not self._ledger.policy.holds.guests:
            return "holds.guests is off"
        if self._mode == "none":
            return "preemption.mode is none"
        return "" if self._ledger.mode is Mode.RUNNING else "evictions are paused"

    def _lends_to(self, hold: Hold, unit: Unit) -> bool:
        return self._mode == "all" or hold.queue == unit.queue.label

    def _has_room(self, unit: Unit) -> bool:
        """Whether any held node has room for such a pod. Room only shrinks meanwhile."""
        fit = unit.fit
        if fit in self._roomless:
            return False
        # A finder is slow to set up, but passes over many full nodes at once.
        for node in self.nodes if len(self.nodes) <= FEW_NODES else fit.now.nodes(self.nodes):
            if has_room(node.free, fit.items) and node in fit.eligibility.nodes:
                return True
        self._roomless.add(fit)
        return False

    def could_take(self, extremes: Extremes) -> bool:
        """Whether there is room for any of these."""
        return any(map(self._has_room, extremes.smallest))

    def could_take_former_holder(self, unit: Unit) -> bool:
        """Its hold has just ended, so it can be a guest only from the next round on."""
        waits_alone = not (unit.gang or unit.pods[0].node or unit.id in self._holds)
        return waits_alone and self._has_room(unit)

    def place(
        self,
        units: Iterable[Unit],
        closed: Mapping[Unit, Backlog],
        units_of: Callable[[Backlog], Iterable[Unit]],
        order_of: Callable[[list[Unit]], Order],
    ) -> None:
        """Assume what fits, in the usual order. A `closed` backlog is opened at its turn."""
        by_rank, closed = attrgetter("rank"), dict(closed)
        willing = sorted([*filter(self._may_be_guest, units), *closed], key=by_rank, reverse=True)
        for _, equals in groupby(willing, key=by_rank):
            order = order_of(list(equals))
            while (unit := order.top.next_unit) is not None:
                self._ledger.pulse()
                if (backlog := closed.pop(unit, None)) and self.could_take(backlog.extremes):
                    others = (each for each in units_of(backlog) if each is not unit)
                    order.add_behind(unit, list(filter(self._may_be_guest, others)))
                goes_on = self._may_be_guest(unit) and (
                    bool(self._why_passed_over(unit)) or self._assume(unit)
                )
                order.move_on(unit, assumed=goes_on)

    def _may_be_guest(self, unit: Unit) -> bool:
        return unit.kind is not None and self._has_room(unit) and not _why_not_its_kind(unit)

    def _why_passed_over(self, unit: Unit) -> str:
        """It has just got a hold of its own, or it might be hard to stop."""
        if unit.id in self._holds:
            return "it has a hold of its own"
        if unit.pods[0].owned:
            return "it owns other pods"
        return "a disruption budget covers it" if self._budgets.selecting(unit.pods[0]) else ""

    def _assume(self, unit: Unit) -> bool:
        return any(map(self._assume_on_flavor, self._preference.within_limits(unit)))

    def _assume_on_flavor(self, unit: Unit) -> bool:
        pod, transaction = unit.pods[0], self._packer.transaction
        unit.borrows = tuple(id_ for id_, hold in self._holds.items() if self._lends_to(hold, unit))
        node, unit.borrows = self._packer.choose(unit, pod, self.nodes, soon=False), ()
        if node is None:
            return False
        # Room that has come free since its turn is no loan.
        is_lent = self._packer.is_withheld(node, unit)
        is_lent = is_lent and not self._packer.fits.filter.fits_beyond_hold(pod, node)
        transaction.place(plan := Plan(), pod, node)
        transaction.keep(plan)
        set_guest(self._ledger.nodes, pod, guest=is_lent)
        return True
