"""Which holds go on: those that can still succeed, for units that are still due them."""

from collections.abc import Mapping

from msgspec.structs import replace

from fairtide.engine.devices.rules import takes_devices
from fairtide.engine.fairness.limits import Excess, Limits
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.gangs.domains import lie_in_a_domain
from fairtide.engine.holds.entitlement import HoldEntitlement
from fairtide.engine.holds.nodes import nearest
from fairtide.engine.holds.register import HoldRegister
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import has_room
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit, total_request
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import minds_neighbours
from fairtide.model.changes import Hold
from fairtide.model.policy import HOUR_MS, to_ms
from fairtide.model.quantity import Amounts, add_amounts, format_amounts


class HoldReview:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        recorder: Recorder,
        packer: Packer,
        limits: Limits,
        register: HoldRegister,
        entitlement: HoldEntitlement,
        preference: Preference,
    ) -> None:
        self._preference = preference
        self._ledger, self._recorder, self._packer = ledger, recorder, packer
        self._holds, self._policy = ledger.pods.holds, ledger.policy.holds
        self._limits, self._register, self._entitlement = limits, register, entitlement
        self.reviewed: list[Unit] = []  # the holders at the round's start
        self._doubtful: dict[str, Unit] = {}  # holders that aren't entitled, and have guests

    def run(self, units: Mapping[str, Unit]) -> None:
        """End the holds that have no more use. `units` has those that could run, by id."""
        places = self._policy.max_holds
        self.reviewed = [units[unit_id] for unit_id in self._holds if unit_id in units]
        for unit_id, hold in sorted(self._holds.items()):
            unit, places = units.get(unit_id), places - bool(hold.nodes)
            is_extra = places < 0 if hold.nodes else not self._policy.max_holds
            if unit is None:
                self._register.end(
                    unit_id, "hopeless" if self._ledger.pods_of_unit(unit_id) else "gone"
                )
            elif self._ledger.now_ms >= self._lapse_ms(hold):
                self._register.end(unit_id, "timed-out")
            elif is_extra or (unit := self._as_held(unit, hold)) is None:
                self._register.end(unit_id, "hopeless")
            elif hold.overdue or not _binds_others(hold, unit) or self._entitlement.allows(unit):
                self._register.backfill.note(hold)
            elif self._register.is_due(unit, overdue=True):
                self._register.record(replace(hold, overdue=True))
            elif self._has_guests(hold):
                self._doubtful[unit_id] = unit
                self._register.backfill.note(hold)
            else:
                self._register.end(unit_id, "hopeless")

    def end_doubtful(self) -> None:
        """Once all have had their turn: the queues that were short may have been served."""
        for unit_id, unit in self._doubtful.items():
            if unit_id in self._holds and not self._entitlement.allows(unit):
                self._register.end(unit_id, "hopeless")
                self._recorder.retry_soon()

    def ask_for_deadlines(self) -> None:
        """A round is due when a hold times out, or when this one has served all who were short."""
        if self._entitlement.may_have_changed():
            self._recorder.retry_soon()
        for hold in self._holds.values():
            self._recorder.wake_at(self._lapse_ms(hold))

    def _has_guests(self, hold: Hold) -> bool:
        return any(self._ledger.guests_of(hold.unit))

    def _lapse_ms(self, hold: Hold) -> int:
        return hold.since_ms + to_ms(self._policy.timeout_hours, HOUR_MS)

    def _as_held(self, unit: Unit, hold: Hold) -> Unit | None:
        """The unit on the hold's flavor, if the hold can succeed."""
        variants = self._preference.for_holds(unit)
        return next((each for each in variants if self._can_succeed(each, hold)), None)

    def _can_succeed(self, unit: Unit, hold: Hold) -> bool:
        if unit.rank != hold.priority or len(hold.amounts) != len(hold.nodes):
            return False
        limited = {queue.name for queue in unit.queue.path if queue.limit}
        if hold.limits and not (
            limited.issuperset(hold.limits) and hold.request == format_amounts(unit.request)
        ):
            return False
        # Under a limit that it doesn't hold, nodes would be kept for nothing.
        if (passed := self._limits.check(unit)) and not (
            isinstance(passed, Excess) and passed.queue and (hold.limits or self._has_guests(hold))
        ):
            return False
        return not hold.nodes or self._would_fit(unit, hold)

    def _would_fit(self, unit: Unit, hold: Hold) -> bool:
        nodes = {self._ledger.nodes.by_id[node_id] for node_id in hold.nodes}
        if not lie_in_a_domain(self._packer.fits, unit, nodes):
            return False
        kept: Amounts = {}
        for node in nodes:
            add_amounts(kept, node.held or {})
        if kept != (total_request(unit.pods) if unit.choice else unit.request):
            return False
        pod = unit.pods[0]
        if (
            len(unit.lines) > 1
            or (unit.gang and unit.gang.topology)
            or minds_neighbours(pod)
            or any(takes_devices(pod, n) for n in nodes)
        ):
            return nearest(self._packer, unit, nodes) is not None
        return nodes <= unit.fit.eligibility.nodes and all(
            has_room(node.own_room_soon, tuple((node.held or {}).items())) for node in nodes
        )


def _binds_others(hold: Hold, unit: Unit) -> bool:
    """A hold on a leaf's own limit takes nothing from other queues."""
    return bool(hold.nodes) or hold.limits != (unit.queue.name,)
