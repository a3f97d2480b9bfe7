"""Who gets a hold, on nodes or under a limit: a unit that smaller work would pass for ever."""

from collections.abc import Iterable

from msgspec.structs import replace

from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.limits import Excess, Limits
from fairtide.engine.holds.entitlement import HoldEntitlement
from fairtide.engine.holds.nodes import Seating, nodes_to_hold
from fairtide.engine.holds.register import HoldRegister
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import Eligibility
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import Amounts, format_amounts


class HoldGrants:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        recorder: Recorder,
        packer: Packer,
        limits: Limits,
        register: HoldRegister,
        entitlement: HoldEntitlement,
    ) -> None:
        self._ledger, self._recorder, self._packer = ledger, recorder, packer
        self._holds, self._policy = ledger.pods.holds, ledger.policy.holds
        self._limits, self._register, self._entitlement = limits, register, entitlement
        self._starvation = register.starvation
        self._reserved: set[tuple[Eligibility, Queue]] = set()  # where reserved units wait
        self._overdue: dict[tuple[str, str | None], Unit] = {}  # by id and flavor

    def consider(self, unit: Unit) -> None:
        """Give a hold on nodes to a unit that has just found none, if it is due one."""
        if unit.rank <= self._register.rank_to_beat or not self._may_hold(unit):
            return
        if (hold := self._holds.get(unit.id)) and hold.nodes:
            return
        sees_slivers = self._starvation.sees_slivers(unit)
        if not (sees_slivers or self._starvation.starves_unseen(unit)):
            return
        overdue = not (sees_slivers and self._entitlement.allows_new(unit))
        if not self._register.is_due(unit, overdue=overdue):
            return
        if overdue or (hold and hold.overdue):
            self._overdue.setdefault((unit.id, unit.choice and unit.choice.flavor), unit)
        elif seating := nodes_to_hold(self._packer, unit):
            self._grant_nodes(unit, seating, overdue=False)

    def grant_overdue(self, untried: Iterable[Unit]) -> None:
        """At the round's end, and not on nodes that another's reservation waits for."""
        for unit in untried if self._overdue else ():
            if self._entitlement.is_reserved(unit) and not self._limits.check(unit):
                self._reserved.add((unit.fit.eligibility, unit.queue))
        served: set[str] = set()
        for (unit_id, _), unit in self._overdue.items():
            if unit_id in served or (unit.choice and self._has_nodes(unit_id)):
                continue
            still_waits = unit.id == unit_id and not any(pod.node for pod in unit.pods)
            if unit.rank > self._register.rank_to_beat and still_waits:
                seating = nodes_to_hold(self._packer, unit)
                nodes = [self._ledger.nodes.by_id[node_id] for node_id, _ in seating]
                wanted = (each.nodes for each, leaf in self._reserved if leaf is not unit.queue)
                if seating and all(each.isdisjoint(nodes) for each in wanted):
                    served.add(unit_id)
                    holders = set(self._holds)
                    self._grant_nodes(unit, seating, overdue=True)
                    if not holders.issubset(self._holds):  # their room was kept at the others' turn
                        self._recorder.retry_soon()

    def _has_nodes(self, unit_id: str) -> bool:
        return unit_id in self._holds and bool(self._holds[unit_id].nodes)

    def give_way_to(self, unit: Unit) -> bool:
        """End the overdue holds that a unit within its reservation could use. True if any."""
        if not self._entitlement.is_reserved(unit):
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
            self._register.end(holder, "outranked")
        return bool(in_the_way)

    def consider_limit(self, unit: Unit) -> None:
        """The same for a unit that has just found no room under a limit."""
        excess = self._limits.check(unit)
        if not (
            isinstance(excess, Excess)
            and self._is_open(excess, unit, unit.request)
            and self._may_hold(unit)
        ):
            return
        assert excess.queue is not None
        overdue = excess.queue is not unit.queue and not self._entitlement.allows_new(unit)
        if self._register.is_due(unit, overdue=overdue):
            if rival := self._ledger.pods.limit_holds.get(excess.queue.name):
                self._register.end(rival.unit, "outranked")
            hold = self._register.hold_of(unit, overdue=overdue)
            limits = (*hold.limits, excess.queue.name)
            self._register.record(
                replace(hold, limits=limits, request=format_amounts(unit.request))
            )

    def _is_open(self, excess: Excess, unit: Unit, request: Amounts) -> bool:
        """Whether the limit can be held, and has room that others could take from under a unit."""
        queue, resource = excess
        if queue is None or not self._policy.max_holds:
            return False
        rival = self._ledger.pods.limit_holds.get(queue.name)
        placed = self._packer.transaction.placed_by_leaf.items()
        taken = sum(totals.get(resource, 0) for leaf, totals in placed if queue in leaf.path)
        room = queue.limit[resource] - queue.allocated[resource]
        # Smaller pods may have had their turn first.
        has_slivers = room > 0 or 0 < room + taken < request[resource]
        return has_slivers and (rival is None or rival.priority < unit.rank)

    def may_have_new_holder(self, leaf: Queue) -> bool:
        """One that got its hold in this round still stands in a line with others."""
        return leaf.label in self._register.changed_in

    def are_ruled_out(self, extremes: Extremes, excess: Excess | None) -> bool:
        """Whether no hold is considered for any of these pods of one leaf and rank."""
        unit = extremes.smallest[0]
        if excess is not None:
            return not self._is_open(excess, unit, extremes.most)
        if any(map(self._entitlement.is_reserved, extremes.smallest)):
            return False
        if unit.rank <= self._register.rank_to_beat:
            return True
        if any(map(self._starvation.sees_slivers, extremes.smallest)):
            return False
        oldest = self._oldest_unseen(extremes)
        return oldest is None or self._ledger.now_ms < self._register.due_ms(oldest, overdue=True)

    def note_ruled_out(self, extremes: Extremes) -> None:
        """Ask for the round that `consider` would, for pods that found no node."""
        if extremes.smallest[0].rank > self._register.rank_to_beat and (
            oldest := self._oldest_unseen(extremes)
        ):
            self._register.is_due(oldest, overdue=True)

    def _oldest_unseen(self, extremes: Extremes) -> Unit | None:
        units = extremes.by_age if self._starvation.could_starve_unseen(extremes) else ()
        return next(
            (u for u in units if self._starvation.starves_unseen(u) and self._may_hold(u)), None
        )

    def _may_hold(self, unit: Unit) -> bool:
        if unit.revocable or (unit.gang and not unit.whole):
            return False
        lapsed_round = max([pod.hold_lapsed_round for pod in unit.pods])
        return not lapsed_round or self._ledger.clock.progress_round > lapsed_round

    def _grant_nodes(self, unit: Unit, seating: Seating, *, overdue: bool) -> None:
        node_ids, amounts = zip(*seating, strict=True)
        by_id = self._ledger.nodes.by_id
        for holder in sorted({by_id[node_id].held_for for node_id in node_ids} - {""}):
            self._register.end(holder, "outranked")
        if len(holds := self._register.on_nodes()) >= self._policy.max_holds:
            self._register.end(
                min(holds, key=lambda h: (h.priority, -h.since_ms, h.unit)).unit, "outranked"
            )
        hold = self._register.hold_of(unit, overdue=overdue)
        self._register.record(
            replace(hold, nodes=node_ids, amounts=tuple(map(format_amounts, amounts)))
        )
