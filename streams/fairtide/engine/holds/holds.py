"""Holds: keeping room on nodes or under limits for a unit that others would pass for ever."""

import math
from collections.abc import Mapping

from msgspec.structs import replace

from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.fairness.limits import Excess, Limits
from fairtide.engine.holds.backfill import Backfill
from fairtide.engine.holds.entitlement import HoldEntitlement
from fairtide.engine.holds.nodes import Seating, nearest, nodes_to_hold
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import Eligibility, has_room
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import minds_neighbours
from fairtide.ledger.state.queues import Queue
from fairtide.model.changes import Hold
from fairtide.model.policy import HOUR_MS, MINUTE_MS, to_ms
from fairtide.model.quantity import Amounts, add_amounts, format_amounts

_NEVER = 2**63


class Holds:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        recorder: Recorder,
        packer: Packer,
        limits: Limits,
        entitlements: Entitlements,
        wanting: Mapping[Queue, Amounts],
    ) -> None:
        self.backfill = Backfill(ledger, packer)
        self._ledger, self._recorder, self._packer = ledger, recorder, packer
        self._holds, self._policy = ledger.pods.holds, ledger.policy.holds
        self._limits, self._exceeded = limits, entitlements.exceeded
        self._entitlement = HoldEntitlement(ledger.pods.running, packer, entitlements, wanting)
        self._entitlements = entitlements
        self._sliverless: set[object] = set()
        self._reserved: set[tuple[Eligibility, Queue]] = set()  # where reserved units wait
        self._overdue: dict[str, Unit] = {}
        self._count_holds()

    def _on_nodes(self) -> list[Hold]:
        return [hold for hold in self._holds.values() if hold.nodes]

    def _count_holds(self) -> None:
        self._rank_to_beat = -math.inf
        if len(holds := self._on_nodes()) >= self._policy.max_holds:
            self._rank_to_beat = min([math.inf, *(each.priority for each in holds)])

    def _record(self, hold: Hold) -> None:
        self._recorder.record(hold := replace(hold, round=self._ledger.round))
        self.backfill.note(hold)
        self.room_was_freed()
        self._count_holds()

    def room_was_freed(self) -> None:
        """Units that saw no free room may see some now."""
        self._sliverless.clear()

    def end(self, unit_id: str, why: str) -> None:
        """End a hold."""
        hold, by_id = self._holds[unit_id], self._ledger.nodes.by_id
        pods = (pod for node_id in hold.nodes for pod in by_id[node_id].pods)
        self._packer.transaction.charged += [pod.queue for pod in pods if pod.guest and pod.queue]
        self._record(replace(hold, nodes=(), amounts=(), limits=(), request={}, ended=why))

    def review(self, units: Mapping[str, Unit]) -> None:
        """End the holds that have no more use. `units` has those that could run, by id."""
        places = self._policy.max_holds
        for unit_id, hold in sorted(self._holds.items()):
            unit, places = units.get(unit_id), places - bool(hold.nodes)
            is_extra = places < 0 if hold.nodes else not self._policy.max_holds
            if unit is None:
                self.end(unit_id, "hopeless" if self._ledger.pods_of_unit(unit_id) else "gone")
            elif self._ledger.now_ms >= self._lapse_ms(hold):
                self.end(unit_id, "timed-out")
            elif is_extra or not self._can_succeed(unit, hold):
                self.end(unit_id, "hopeless")
            elif hold.overdue or not _binds_others(hold, unit) or self._entitlement.covers(unit):
                self.backfill.note(hold)
            elif self._is_due(unit, overdue=True):
                self._record(replace(hold, overdue=True))
            else:
                self.end(unit_id, "hopeless")

    def _lapse_ms(self, hold: Hold) -> int:
        return hold.since_ms + to_ms(self._policy.timeout_hours, HOUR_MS)

    def ask_for_deadlines(self) -> None:
        """A round is due when a hold times out, or when this one has served all who were short."""
        if self._entitlement.may_have_changed():
            self._recorder.retry_soon()
        for hold in self._holds.values():
            self._recorder.wake_at(self._lapse_ms(hold))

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
            isinstance(passed, Excess) and passed.queue and hold.limits
        ):
            return False
        return not hold.nodes or self._would_fit(unit, hold)

    def _would_fit(self, unit: Unit, hold: Hold) -> bool:
        nodes = {self._ledger.nodes.by_id[node_id] for node_id in hold.nodes}
        if not any(each is None or nodes.issubset(each) for each in self._packer.domains(unit)):
            return False
        kept: Amounts = {}
        for node in nodes:
            add_amounts(kept, node.held or {})
        if kept != unit.request:
            return False
        if len(unit.lines) > 1 or minds_neighbours(unit.pods[0]):
            return nearest(self._packer, unit, nodes) is not None
        return nodes <= unit.fit.eligibility.nodes and all(
            has_room(node.own_room_soon, tuple((node.held or {}).items())) for node in nodes
        )

    def give_way_to(self, unit: Unit) -> bool:
        """End the overdue holds that a unit within its reservation could use. True if any."""
        if not self._is_reserved(unit):
            return False
        self._reserved.add((unit.fit.eligibility, unit.queue))
        eligible, by_id = unit.fit.eligibility.nodes, self._ledger.nodes.by_id
        in_the_way = sorted(
            hold.unit
            for hold in self._holds.values()
            if hold.overdue and hold.queue != unit.queue.label
            if not eligible.isdisjoint(map(by_id.__getitem__, hold.nodes))
        )
        for holder in in_the_way:
            self.end(holder, "outranked")
        return bool(in_the_way)

    def _is_reserved(self, unit: Unit) -> bool:
        if unit.revocable or not unit.queue.path[0].summed_reservation:
            return False
        within = self._entitlements.within_reservation
        return any(within(queue, unit.request, unit.accelerators) for queue in unit.queue.path)

    def consider(self, unit: Unit) -> None:
        """Give a hold on nodes to a unit that has just found none, if it is due one."""
        if unit.rank <= self._rank_to_beat or not self._may_hold(unit):
            return
        if (hold := self._holds.get(unit.id)) and hold.nodes:
            return
        # One that alone passes the entitlement would never see room freed for it.
        if not (self._sees_slivers(unit) or self._exceeded(unit.queue, unit.request)):
            return
        overdue = not self._is_entitled(unit)
        if not self._is_due(unit, overdue=overdue):
            return
        if overdue or (hold and hold.overdue):
            self._overdue.setdefault(unit.id, unit)
        elif seating := nodes_to_hold(self._packer, unit):
            self._grant_nodes(unit, seating, overdue=False)

    def grant_overdue(self) -> None:
        """Once all have had their turn, and not on nodes that another's reservation waits for."""
        for unit_id, unit in self._overdue.items():
            still_waits = unit.id == unit_id and not any(pod.node for pod in unit.pods)
            if unit.rank > self._rank_to_beat and still_waits:
                seating = nodes_to_hold(self._packer, unit)
                nodes = [self._ledger.nodes.by_id[node_id] for node_id, _ in seating]
                wanted = (each.nodes for each, leaf in self._reserved if leaf is not unit.queue)
                if seating and all(each.isdisjoint(nodes) for each in wanted):
                    holders = set(self._holds)
                    self._grant_nodes(unit, seating, overdue=True)
                    if not holders.issubset(self._holds):  # their room was kept at the others' turn
                        self._recorder.retry_soon()

    def consider_limit(self, unit: Unit) -> None:
        """The same for a unit that has just found no room under a limit."""
        excess = self._limits.check(unit)
        if not (
            isinstance(excess, Excess) and self._is_open(excess, unit) and self._may_hold(unit)
        ):
            return
        assert excess.queue is not None
        overdue = excess.queue is not unit.queue and not self._is_entitled(unit)
        if self._is_due(unit, overdue=overdue):
            if rival := self._ledger.pods.limit_holds.get(excess.queue.name):
                self.end(rival.unit, "outranked")
            hold = self._hold_of(unit, overdue=overdue)
            limits = (*hold.limits, excess.queue.name)
            self._record(replace(hold, limits=limits, request=format_amounts(unit.request)))

    def _is_open(self, excess: Excess, unit: Unit) -> bool:
        """Whether the limit can be held, and has room that others could take from under a unit."""
        queue, resource = excess
        if queue is None or not self._policy.max_holds:
            return False
        rival = self._ledger.pods.limit_holds.get(queue.name)
        has_slivers = queue.allocated[resource] < queue.limit[resource]
        return has_slivers and (rival is None or rival.priority < unit.rank)

    def are_ruled_out(self, extremes: Extremes, excess: Excess | None) -> bool:
        """Whether no hold is considered for any of these pods of one leaf and rank."""
        unit = extremes.smallest[0]
        if excess is not None:
            return not self._is_open(excess, unit)
        if any(map(self._is_reserved, extremes.smallest)):
            return False
        if unit.rank <= self._rank_to_beat:
            return True
        if any(map(self._sees_slivers, extremes.smallest)):
            return False
        oldest = self._oldest_oversized(extremes)
        return oldest is None or self._ledger.now_ms < self._due_ms(oldest, overdue=True)

    def note_ruled_out(self, extremes: Extremes) -> None:
        """Ask for the round that `consider` would, for pods that found no node."""
        if extremes.smallest[0].rank > self._rank_to_beat and (
            oldest := self._oldest_oversized(extremes)
        ):
            self._is_due(oldest, overdue=True)

    def _oldest_oversized(self, extremes: Extremes) -> Unit | None:
        queue = extremes.smallest[0].queue
        units = extremes.by_age if self._exceeded(queue, extremes.most) else ()
        return next(
            (u for u in units if self._exceeded(queue, u.request) and self._may_hold(u)), None
        )

    def _may_hold(self, unit: Unit) -> bool:
        if unit.revocable or (unit.gang and not unit.whole):
            return False
        lapsed_round = max([pod.hold_lapsed_round for pod in unit.pods])
        return not lapsed_round or self._ledger.clock.progress_round > lapsed_round

    def _is_entitled(self, unit: Unit) -> bool:
        return not self._exceeded(unit.queue, unit.queue.held()) and self._entitlement.covers(unit)

    def _due_ms(self, unit: Unit, *, overdue: bool) -> int:
        if overdue and not all(queue.policy.weight for queue in unit.queue.path):
            return _NEVER  # such a queue gets only what nobody else wants
        submitted_ms: int = unit.seniority[0]
        wait_ms = to_ms(self._policy.wait_minutes, MINUTE_MS)
        return submitted_ms + max(wait_ms, to_ms(self._policy.overdue_hours, HOUR_MS) * overdue)

    def _is_due(self, unit: Unit, *, overdue: bool) -> bool:
        """Whether it has waited long enough. If not, a round is due when it has."""
        due_ms = self._due_ms(unit, overdue=overdue)
        if self._ledger.now_ms < due_ms < _NEVER:
            self._recorder.wake_at(due_ms)
        return due_ms <= self._ledger.now_ms

    def _sees_slivers(self, unit: Unit) -> bool:
        """Where nothing of use to a unit is free, nothing can be taken from under it either."""
        for fit in self._packer.needs(unit):
            kind = (fit.eligibility, unit.rank, *[name for name, _ in fit.items])
            if kind not in self._sliverless:
                if any(not self._packer.is_withheld(node, unit) for node in fit.sliver.nodes()):
                    return True
                if self._packer.fits.shortcuts:
                    self._sliverless.add(kind)
        return False

    def _hold_of(self, unit: Unit, *, overdue: bool) -> Hold:
        """Its hold, or a new one that keeps nothing yet."""
        hold = self._holds.get(unit.id) or Hold(
            round=self._ledger.round,
            unit=unit.id,
            name=unit.title,
            queue=unit.queue.label,
            priority=unit.rank,
            since_ms=self._ledger.now_ms,
        )
        return replace(hold, overdue=hold.overdue or overdue)

    def _grant_nodes(self, unit: Unit, seating: Seating, *, overdue: bool) -> None:
        node_ids, amounts = zip(*seating, strict=True)
        by_id = self._ledger.nodes.by_id
        for holder in sorted({by_id[node_id].held_for for node_id in node_ids} - {""}):
            self.end(holder, "outranked")
        if len(holds := self._on_nodes()) >= self._policy.max_holds:
            self.end(min(holds, key=lambda h: (h.priority, -h.since_ms, h.unit)).unit, "outranked")
        hold = self._hold_of(unit, overdue=overdue)
        self._record(replace(hold, nodes=node_ids, amounts=tuple(map(format_amounts, amounts))))


def _binds_others(hold: Hold, unit: Unit) -> bool:
    """A hold on a leaf's own limit takes nothing from other queues."""
    return bool(hold.nodes) or hold.limits != (unit.queue.name,)
