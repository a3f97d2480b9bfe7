"""Allocation: the passes over the waiting units in which a round books and evicts."""

from collections import Counter, defaultdict
from collections.abc import Callable

from fairtide.engine.costs import Costs
from fairtide.engine.draft import Draft, Plan
from fairtide.engine.entitlement import Entitlements
from fairtide.engine.fit import FitIndex
from fairtide.engine.grounds import Grounds
from fairtide.engine.holds import Holds
from fairtide.engine.intake import Intake
from fairtide.engine.limits import Limits
from fairtide.engine.order import Order
from fairtide.engine.packing import Packer, Within
from fairtide.engine.preemption import Preemptor
from fairtide.engine.recorder import Recorder
from fairtide.engine.sealing import seal
from fairtide.engine.units import Unit
from fairtide.engine.victims import Victims
from fairtide.ledger import Ledger
from fairtide.ledger.profiles import Blocked, is_revocable_rank
from fairtide.ledger.queues import Queue
from fairtide.model.events import Mode
from fairtide.model.policy import MINUTE_MS, SECOND_MS, to_ms
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Wait

NO_NODE_FITS = Blocked(Wait.NO_NODE_FITS)
_AWAITING_ROOM = Blocked(Wait.AWAITING_ROOM)
_EVICTION_RATE = Blocked(Wait.EVICTION_RATE)


class Allocation:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        fits: FitIndex,
        intake: Intake,
        capacity: Amounts,
        costs: Costs,
        entitlements: Entitlements,
        recorder: Recorder,
    ) -> None:
        self.considered: Counter[Queue] = Counter()
        self.hit_round_limit = False
        self._ledger, self._fits, self._intake, self._recorder = ledger, fits, intake, recorder
        self._costs, self._entitlements = costs, entitlements
        self._draft = draft = Draft(ledger.nodes)
        self._packer = packer = Packer(fits, draft, ledger.pods.holds)
        self._limits = Limits(ledger.policy, ledger.pods.queues, capacity, entitlements, draft)
        self._victims = Victims(ledger, draft, costs, Grounds(ledger.policy, costs, entitlements))
        self._preemptor = Preemptor(ledger, packer, self._victims, self._limits, draft)
        self._holds = Holds(ledger, recorder, packer, self._limits, entitlements)
        self._may_evict = ledger.mode is Mode.RUNNING
        self._promises: list[Plan] = []
        self._worth_another_pass = True
        self._displaced = False

    def run(self, before_revocable: Callable[[], None]) -> None:
        """Draft the round's placements and preemptions."""
        units = list(self._intake.units())
        if self._ledger.pods.holds:
            self._holds.review({unit.id: unit for unit in units})
        self._pass(units, before_revocable)
        # Each further pass follows one that locked a plan, so they come to an end.
        while self._worth_another_pass:
            self._pass(list(self._intake.units()), None)
        self._finish()

    def _pass(self, units: list[Unit], before_revocable: Callable[[], None] | None) -> None:
        self._worth_another_pass = False
        levels: defaultdict[tuple[int, bool], list[Unit]] = defaultdict(list)
        for each in units:
            levels[each.rank, each.repairs].append(each)
        while levels:
            level = max(levels)
            if before_revocable and is_revocable_rank(level[0]):
                before_revocable()
                before_revocable = None
            root = self._ledger.pods.queues.root
            order = Order(root, levels.pop(level), self._costs, self._entitlements)
            while (unit := order.take()) is not None:
                for follower in self._try(unit, order):
                    if (follower.rank, False) == level:
                        order.add(follower)
                    else:
                        levels[follower.rank, False].append(follower)
                order.refresh(unit.queue)

    def _try(self, unit: Unit, order: Order) -> list[Unit]:
        """Try a unit. Returns the units that it makes way for."""
        self.considered[unit.queue] += len(unit.pods)
        outcome = self._attempt(unit)
        if isinstance(outcome, Blocked) and unit.fallback is not None:
            second = self._attempt(unit.fallback)
            outcome = second if isinstance(second, Plan) else outcome
        if isinstance(outcome, Blocked):
            self._refuse(unit, outcome)
            return []
        self._keep(unit, outcome)
        for leaf in {eviction.pod.queue for eviction in outcome.evictions}:
            assert leaf is not None
            order.refresh(leaf)
        if unit.whole and unit.gang is not None and not outcome.promise:
            return list(self._intake.gang_units(unit.gang))
        return [unit] if unit.advance() else []

    def _attempt(self, unit: Unit) -> Plan | Blocked:
        limits, packer = self._limits, self._packer
        if unit.gang is not None and self._gang_has_changed(unit):
            return NO_NODE_FITS
        if refusal := limits.refusal(unit) or limits.round_refusal(unit):
            return refusal
        domains = packer.domains(unit)
        excess = limits.excess(unit.queue, unit.request, unit.request)
        if excess is None:
            if plan := packer.fit_in_room(unit, domains, soon=False):
                return plan
            if self._fits.any_leaving() and (plan := packer.fit_in_room(unit, domains, soon=True)):
                return self._place_or_promise(unit, plan)
        return self._preempt(unit, domains) or (excess.verdict if excess else NO_NODE_FITS)

    def _gang_has_changed(self, unit: Unit) -> bool:
        """Whether this round has taken members of the unit's gang since the unit was formed."""
        gang = unit.gang
        assert gang is not None
        if self._draft.evicted_from.get(gang):
            return True
        if unit.whole:
            return gang.missing != len(unit.pods)
        return gang.missing > 0 or any(pod.gang is gang for p in self._promises for pod in p.pods)

    def _place_or_promise(self, unit: Unit, plan: Plan) -> Plan | Blocked:
        """Room that this round's victims leave over is given out; older leavers are waited for."""
        evicted_on = self._draft.evicted_on
        for pod in plan.pods:
            node = pod.node
            assert node is not None
            overlaps = any(node.free[name] < 0 for name in pod.profile.request)
            if not evicted_on.get(node) and (
                overlaps or pod.watches or pod.terms or node.port_users
            ):
                plan.promise = True
        if plan.promise and unit.gang is not None and not unit.whole:
            # A promised member would count toward its gang's minimum, and then not be there.
            self._draft.undo(plan)
            return _AWAITING_ROOM
        return plan

    def _preempt(self, unit: Unit, domains: list[Within]) -> Plan | Blocked | None:
        plan = self._preemptor.plan(unit, domains) if self._may_evict else None
        if plan is not None and self._preemptor.over_budget:
            self._draft.undo(plan)
            if evictions := self._ledger.clock.evictions:
                self._recorder.wake_at(evictions[0].time_ms + MINUTE_MS)
            elif self._draft.stopped_count:
                self._recorder.wake_at(self._ledger.now_ms + MINUTE_MS)
            return _EVICTION_RATE
        return plan

    def _refuse(self, unit: Unit, verdict: Blocked) -> None:
        for line in unit.lines:
            self._intake.verdicts[line] = verdict
        if verdict.reason is Wait.ROUND_LIMIT:
            self.hit_round_limit = True
        elif verdict is NO_NODE_FITS and not (unit.gang and self._gang_has_changed(unit)):
            self._holds.consider(unit)

    def _keep(self, unit: Unit, plan: Plan) -> None:
        self._draft.keep(plan)
        if plan.promise:
            self._promises.append(plan)
            for line in unit.lines:
                self._intake.verdicts[line] = _AWAITING_ROOM
        else:
            if self._ledger.pods.holds and unit.id in self._ledger.pods.holds:
                self._holds.end(unit.id, "started")
                plan.locked = True
            # Others may be placed for being near these pods, or to even out their spread.
            for pod in plan.pods:
                if pod.watches:
                    plan.locked = True
        if plan.evictions:
            self._displaced |= any(eviction.displaces for eviction in plan.evictions)
            self._preemptor.spare_around(plan)
        self._worth_another_pass |= plan.locked
        self._victims.note(plan)

    def _finish(self) -> None:
        draft, ledger = self._draft, self._ledger
        for plan in self._promises:
            for pod in plan.pods:
                if draft.placed.get(pod) is plan:
                    draft.unplace(pod)
        self._preemptor.sparer.spare_with_gangs(list(draft.evicted.values()))
        if draft.placed and (self.hit_round_limit or self._displaced):
            retry_ms = to_ms(ledger.policy.round.retry_seconds, SECOND_MS)
            self._recorder.wake_at(ledger.now_ms + retry_ms)
        self._holds.ask_for_deadlines()

    def seal(self) -> None:
        """Record what was drafted."""
        seal(self._draft, self._fits, self._recorder, self._ledger.round)
