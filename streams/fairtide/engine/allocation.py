"""Allocation: the passes over the waiting units in which a round books and evicts."""

from collections import defaultdict
from collections.abc import Callable, Iterable

from fairtide.engine.attempt import AWAITING_ROOM, NO_NODE_FITS, Attempts
from fairtide.engine.costs import Costs
from fairtide.engine.draft import Draft, Plan, tally
from fairtide.engine.eligibility import has_room
from fairtide.engine.entitlement import Entitlements
from fairtide.engine.fit import FitIndex
from fairtide.engine.grounds import Grounds
from fairtide.engine.holds import Holds
from fairtide.engine.intake import Intake
from fairtide.engine.limits import Limits
from fairtide.engine.order import Order
from fairtide.engine.packing import Packer
from fairtide.engine.preemption import Preemptor
from fairtide.engine.reclaim import is_low
from fairtide.engine.recorder import Recorder
from fairtide.engine.sealing import seal
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.units import Unit
from fairtide.engine.victims import Victims
from fairtide.ledger import Ledger
from fairtide.ledger.booking import book
from fairtide.ledger.pods import Pod
from fairtide.ledger.profiles import Blocked
from fairtide.ledger.queues import Queue
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Wait

_PROMISED = Blocked(Wait.AWAITING_ROOM, "the free room is promised to a pod ahead of it")

Levels = defaultdict[tuple[int, bool], list[Unit]]  # by rank, and whether they repair a gang


class Allocation:
    """For one round. `republish` brings reclaimable figures up to date with the draft."""

    def __init__(
        self,
        ledger: Ledger,
        fits: FitIndex,
        intake: Intake,
        shares: tuple[Amounts, Costs, Entitlements],
        recorder: Recorder,
        republish: Callable[[], None],
    ) -> None:
        capacity, costs, entitlements = shares
        self.considered: defaultdict[Queue, int] = defaultdict(int)
        self.hit_round_limit = False
        self.searches = searches = SearchLimit(ledger)
        self._ledger, self._fits, self._intake, self._recorder = ledger, fits, intake, recorder
        self._costs, self._entitlements, self._republish = costs, entitlements, republish
        self._draft = draft = Draft(ledger.nodes)
        self._packer = packer = Packer(fits, draft, ledger.pods.holds)
        self._limits = limits = Limits(
            ledger.policy,
            ledger.pods.queues,
            capacity,
            ledger.nodes.types.unbacked,
            entitlements,
            draft,
        )
        victims = Victims(ledger, draft, costs, Grounds(ledger.policy, costs, entitlements))
        self._preemptor = Preemptor(ledger, packer, victims, limits, searches, draft)
        self._attempts = Attempts(
            ledger, draft, limits, searches, packer, self._preemptor, recorder
        )
        self._holds = Holds(ledger, recorder, packer, limits, entitlements, intake.demand.ordinary)
        self._promises: list[Plan] = []
        self._worth_another_pass = False
        self._unfinished = False  # a later round could do more, even without input

    def run(self) -> None:
        """Draft the round's placements and preemptions: ordinary pods, then revocable ones."""
        units = self._intake.units()
        if self._ledger.pods.holds:
            self._holds.review({unit.id: unit for unit in units if unit.kind is None})
        if self._passes(units, revocable=False) and not self.searches.reached:
            self._republish()
            self._passes(self._intake.units(), revocable=True)
            recorded = len(self._recorder.changes)
            self._republish()
            self._unfinished |= len(self._recorder.changes) > recorded  # a figure may have risen
        self._finish()

    def _passes(self, units: list[Unit], *, revocable: bool) -> bool:
        """Returns whether there were units of the other sort."""
        while True:
            levels: Levels = defaultdict(list)
            others = False
            for unit in units:
                if unit.revocable is revocable:
                    levels[unit.rank, unit.repairs].append(unit)
                else:
                    others = True
            self._worth_another_pass = False
            self._attempts.room_was_freed()
            while levels and not self.searches.reached:
                others |= self._level(levels, revocable=revocable)
            # Each further pass follows one that locked a plan, so they come to an end.
            if self.searches.reached or not self._worth_another_pass:
                return others
            self._unfinished |= revocable and others
            units = self._intake.units()

    def _level(self, levels: Levels, *, revocable: bool) -> bool:
        """Try the units of the highest level. Returns whether any of the other sort turned up."""
        level, others = max(levels), False
        root = self._ledger.pods.queues.root
        order = Order(root, levels.pop(level), self._costs, self._entitlements)
        fills = self._fits.shortcuts and not revocable
        while (unit := self._fill(order) if fills else order.top.next_unit) is not None:
            for follower in self._try(unit, order):
                if (follower.rank, False) == level:
                    order.add(follower)
                elif follower.revocable is revocable:
                    levels[follower.rank, False].append(follower)
                else:
                    others = self._unfinished = True
            if self.searches.reached:
                break
        return others

    def _fill(self, order: Order) -> Unit | None:
        """Book single pods in free room, as `_try` would. Returns the first unit that is harder."""
        top, nodes, limits = order.top, self._ledger.nodes, self._limits
        most, roomless = limits.pods_surely_allowed(), self._attempts.roomless
        booked: list[Pod] = []
        last_kind, node = None, None
        while (unit := top.next_unit) is not None and (kind := unit.kind) and len(booked) < most:
            if roomless.get(kind) == 1 or (limits.bind_queues and limits.hinder(unit)):
                break
            pod = unit.pods[0]
            if not (kind is last_kind and node and has_room(node.free, pod.profile.items)):
                last_kind, node = kind, kind.now.first()
                if node is None or node.held_for:
                    break
            book(nodes, pod, node)
            booked.append(pod)
            order.move_on(unit, booked=True)
        if booked:
            counts = tally(booked)
            self._draft.adopt(booked, counts)
            for (leaf, _), count in counts.items():
                self.considered[leaf] += count
        return unit

    def _try(self, unit: Unit, order: Order) -> Iterable[Unit]:
        """Try a unit. Returns the members that its gang has to spare, once it has started."""
        self._ledger.pulse()
        self.considered[unit.queue] += len(unit.pods)
        outcome = self._attempts.attempt(unit)
        if not isinstance(outcome, Plan):
            self._refuse(unit, outcome)
            self.searches.note_refused(unit)
            order.move_on(unit, booked=False)
            return ()
        if not outcome.promise:
            self.searches.note_placed(unit)
        charged, before = self._draft.charged, len(self._draft.charged)
        self._keep(unit, outcome)  # which may put earlier victims back
        order.move_on(unit, booked=True)
        for leaf in {*charged[before:], *(each.pod.queue for each in outcome.evictions)}:
            assert leaf is not None
            order.refresh(leaf)
        if unit.whole and unit.gang is not None and not outcome.promise:
            return self._intake.gang_units(unit.gang)
        return ()

    def _refuse(self, unit: Unit, verdict: Blocked) -> None:
        for line in unit.lines:
            self._intake.verdicts[line] = verdict
        if verdict is NO_NODE_FITS:
            if not (unit.gang and self._attempts.gang_has_changed(unit)):
                self._holds.consider(unit)
        elif verdict.reason is Wait.ROUND_LIMIT:
            self.hit_round_limit = self._unfinished = True

    def _keep(self, unit: Unit, plan: Plan) -> None:
        self._draft.keep(plan)
        if plan.promise:
            self._keep_promise(unit, plan)
        elif unit.kind is None:
            if unit.id in self._ledger.pods.holds:
                self._holds.end(unit.id, "started")
                plan.locked = True
            # Others may be placed for being near these pods, or to even out their spread.
            for pod in plan.pods:
                plan.locked |= bool(pod.watches)
        for eviction in plan.evictions:
            # It waits again at once, or its gang's waiting members are no longer tied to a place.
            gang = eviction.pod.gang
            self._unfinished |= not eviction.stops_work or bool(gang and gang.lines)
        if plan.locked:
            self._worth_another_pass = True
            if not (unit.kind and plan.is_swap):
                self._attempts.room_was_freed()
        self._preemptor.note(plan)
        if unit.revocable and not all(map(is_low, plan.pods)):
            self._republish()

    def _keep_promise(self, unit: Unit, plan: Plan) -> None:
        self._promises.append(plan)
        self._attempts.promised_watches.update(watch for pod in plan.pods for watch in pod.watches)
        if unit.gang is not None:
            self._attempts.promised_gangs.add(unit.gang)
        for line in unit.lines:
            self._intake.verdicts[line] = AWAITING_ROOM

    def _finish(self) -> None:
        draft = self._draft
        for plan in self._promises:
            for pod in plan.pods:
                if draft.placed.get(pod) is plan:
                    draft.unplace(pod)
        if draft.evicted:
            self._preemptor.sparer.spare_with_gangs(list(draft.evicted.values()))
        if self._promises:
            self._explain_promised_room()
        if draft.placed and self._unfinished:
            self._recorder.retry_soon()
        self._holds.ask_for_deadlines()
        self.searches.mark(self._recorder, placed=bool(draft.placed))

    def _explain_promised_room(self) -> None:
        """Units that only a promise kept out mustn't say that there is no room."""
        verdicts = self._intake.verdicts
        for unit in self._intake.units():
            self._ledger.pulse()
            if all(verdicts.get(line) is NO_NODE_FITS for line in unit.lines) and (
                trial := self._packer.fit_in_room(unit, self._packer.domains(unit), soon=False)
            ):
                self._draft.undo(trial)
                verdicts.update(dict.fromkeys(unit.lines, _PROMISED))

    def seal(self) -> None:
        """Record what was drafted."""
        if self._draft.placed:
            seal(self._draft, self._fits, self._recorder, self._ledger.round)
