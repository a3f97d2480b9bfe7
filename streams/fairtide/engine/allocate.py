"""Allocation: the passes over the waiting units in which a round assumes and evicts."""

from bisect import insort
from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain

from fairtide.engine.admission import Candidates
from fairtide.engine.attempt import AWAITING_ROOM, NO_NODE_FITS, Attempts
from fairtide.engine.backlog import Backlog
from fairtide.engine.backlog_turns import BacklogTurns
from fairtide.engine.commit import commit
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.order import Order
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.fill import Fill
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.holds.entitlement import HoldEntitlement
from fairtide.engine.holds.grants import HoldGrants
from fairtide.engine.holds.guests import Guests
from fairtide.engine.holds.register import HoldRegister
from fairtide.engine.holds.review import HoldReview
from fairtide.engine.holds.starvation import Starvation
from fairtide.engine.packing import Packer
from fairtide.engine.parking import Parking
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.placement.nominations import EVERY_RANK, Nominations
from fairtide.engine.preemption.preemptor import Preemptor
from fairtide.engine.preemption.rules import PreemptionRules, turnover_ends_ms
from fairtide.engine.preemption.swaps import Swaps
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.reclaim.capacity import is_low
from fairtide.engine.recorder import Recorder
from fairtide.engine.refusals import ROOMLESS, Refusals
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.engine.verdicts import Verdicts
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import tally
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.events import Mode
from fairtide.model.reasons import Wait

_PROMISED = Blocked(Wait.AWAITING_ROOM, "the free room is promised to a pod ahead of it")

Levels = defaultdict[tuple[int, bool], list[Unit]]  # by rank, and whether they repair a gang


class Allocation:
    """For one round. `republish` brings reclaimable figures up to date."""

    def __init__(
        self,
        ledger: Ledger,
        fits: FitIndex,
        candidates: Candidates,
        verdicts: Verdicts,
        shares: Shares,
        recorder: Recorder,
        republish: Callable[[], None],
    ) -> None:
        costs, entitlements = shares.costs, shares.entitlements
        self.considered: defaultdict[Queue, int] = defaultdict(int)
        self.searches = searches = SearchLimit(ledger)
        self._ledger, self._fits, self._recorder = ledger, fits, recorder
        self._candidates, self._verdicts = candidates, verdicts
        self._costs, self._entitlements, self._publish = costs, entitlements, republish
        self._transaction = transaction = Transaction(ledger.nodes, fits.devices.pick)
        self._packer = packer = Packer(fits, transaction, ledger)
        self._nominations = Nominations(ledger)
        self._limits = limits = Limits(ledger, entitlements, transaction)
        self._preference = preference = Preference(ledger, packer, limits, shares)
        self.victims = victims = Victims(
            ledger,
            transaction,
            costs,
            PreemptionRules(ledger, shares, transaction),
            shortcuts=fits.shortcuts,
        )
        self._preemptor = Preemptor(ledger, packer, victims, limits, searches, transaction)
        self._swaps = Swaps(ledger, packer, victims, self._preemptor, limits)
        self._starvation = Starvation(ledger, packer, entitlements)
        self._holds = holds = HoldRegister(ledger, recorder, packer, self._starvation)
        entitled = HoldEntitlement(
            ledger.pods.running, packer, entitlements, candidates.demand.ordinary
        )
        self._hold_review = HoldReview(
            ledger, recorder, packer, limits, holds, entitled, preference
        )
        self._hold_grants = grants = HoldGrants(ledger, recorder, packer, limits, holds, entitled)
        self._attempts = attempts = Attempts(
            ledger,
            transaction,
            limits,
            searches,
            packer,
            self._preemptor,
            holds.backfill,
            recorder,
            preference,
        )
        newcomers = victims.grounds.newcomers
        self.refusals = refusals = Refusals(
            verdicts, attempts, self._preemptor, newcomers, grants, limits, searches, recorder
        )
        evictable = victims if ledger.mode is Mode.RUNNING else None
        parking = Parking(packer, limits, evictable, grants, holds.backfill, recorder)
        self._backlogs = BacklogTurns(
            candidates, verdicts, parking, self.considered, refusals.note_parked
        )
        self._filler = Fill(packer, limits, searches, self._backlogs.closed)
        self._promises: list[Plan] = []
        self._worth_another_pass = False
        self._unfinished = False  # a later round could do more, even without input

    def run(self) -> None:
        """Plan the round's placements and preemptions: ordinary pods, then revocable ones."""
        units = self._candidates.units()
        if self._ledger.pods.holds:
            self._hold_review.run({unit.id: unit for unit in units if unit.kind is None})
        any_revocable = self._passes(units, revocable=False)
        self._nominations.bind(EVERY_RANK)
        self._hold_review.end_doubtful()
        untried = self._candidates.all_units() if self.searches.has_left_out else ()
        self._hold_grants.grant_overdue(
            chain.from_iterable(map(self._preference.variants, untried))
        )
        if self._ledger.pods.holds and not self.searches.reached:
            self._lend()
        if any_revocable and not self.searches.reached:
            self._republish()
            self._passes(self._candidates.units(), revocable=True)
            recorded = len(self._recorder.changes)
            self._republish()
            self._unfinished |= len(self._recorder.changes) > recorded  # a figure may have risen
        self._finish()
        self._nominations.lift()

    def _republish(self) -> None:
        with self._nominations.lifted():
            self._publish()

    def _passes(self, units: list[Unit], *, revocable: bool) -> bool:
        """Returns whether there were units of the other sort."""
        while True:
            levels: Levels = defaultdict(list)
            others = revocable and self._backlogs.any_waiting()
            for unit in units if revocable else [*units, *self._backlogs.units()]:
                if unit.revocable is revocable:
                    levels[unit.rank, unit.repairs].append(unit)
                else:
                    others = True
            self._worth_another_pass = False
            self._attempts.roomless.forget()
            to_do = sorted(levels)
            while to_do and not self.searches.reached:
                others |= self._level(levels, to_do, revocable=revocable)
            # Each further pass follows one that locked a plan or ended a hold, so they end.
            if self.searches.reached or not self._worth_another_pass:
                return others
            self._unfinished |= revocable and others
            units = self._candidates.units()

    def _order(self, units: list[Unit]) -> Order:
        return Order(self._ledger, units, self._costs, self._entitlements)

    def _lend(self) -> None:
        """Place guests, from the pods that found neither room nor victims."""
        guests = Guests(self._ledger, self._packer, self._preference, self.victims.budgets)
        if not guests.nodes:
            return
        backlogs, refused = self._backlogs, self._verdicts.refused
        units = self._candidates.single_units()
        closed: dict[Unit, Backlog] = {}
        for backlog in self._candidates.backlogs.values():
            verdict = self._verdicts.parked.get(backlog)
            if verdict is None:
                units += backlogs.open(backlog)
            elif verdict is NO_NODE_FITS and guests.could_take(backlog.extremes):
                # Under a reservation, even a unit that fails bears on the order.
                if backlog.first.queue.path[0].summed_reservation:
                    units += backlogs.open(backlog)
                else:
                    closed[backlog.first] = backlog
        roomless = (u for u in units if refused.get(u.lines[0], _PROMISED).reason in ROOMLESS)
        guests.place(roomless, closed, backlogs.open, self._order)
        if any(map(guests.could_take_former_holder, self._hold_review.reviewed)):
            self._recorder.retry_soon()

    def _level(self, levels: Levels, to_do: list[tuple[int, bool]], *, revocable: bool) -> bool:
        """Try the units of the highest level. Returns whether any of the other sort turned up."""
        level, others, backlogs = to_do.pop(), False, self._backlogs
        if self._nominations:
            self._nominations.bind(level[0])
        order = self._order(levels.pop(level))
        fills, roomless = self._fits.shortcuts and not revocable, self._attempts.roomless
        while (unit := order.top.next_unit) is not None:
            if fills and unit.kind and roomless[unit.kind] > 1 and self._fill(order):
                continue
            if fills and backlogs.may_park and backlogs.take_turn(unit, order):
                continue
            for follower in self._try(unit, order):
                if (follower.rank, False) == level:
                    order.add(follower)
                elif follower.revocable is revocable:
                    if (follower.rank, False) not in levels:
                        insort(to_do, (follower.rank, False))
                    levels[follower.rank, False].append(follower)
                else:
                    others = self._unfinished = True
            if self.searches.reached:
                break
        backlogs.end_level()
        return others

    def _fill(self, order: Order) -> bool:
        """Returns whether it assumed any pod."""
        assumed = self._filler.run(order)
        if assumed:
            counts = tally(assumed)
            self._transaction.adopt(assumed, counts)
            for (leaf, _), count in counts.items():
                self.considered[leaf] += count
        return bool(assumed)

    def _try(self, unit: Unit, order: Order) -> Iterable[Unit]:
        """Try a unit. Returns the members that its gang has to spare, once it has started."""
        self._ledger.pulse()
        self.considered[unit.queue] += len(unit.pods)
        outcome = self._attempts.attempt(unit)
        if not isinstance(outcome, Plan):
            self._worth_another_pass |= self.refusals.note(unit, outcome)
            order.move_on(unit, assumed=False)
            return ()
        if not outcome.promise:
            self.searches.note_placed(unit)
        charged, before = self._transaction.charged, len(self._transaction.charged)
        self._keep(unit, outcome)  # which may put earlier victims back
        is_swap = self._fits.shortcuts and outcome.is_swap
        order.move_on(unit, assumed=True)
        for leaf in {*charged[before:], *(each.pod.queue for each in outcome.evictions)}:
            assert leaf is not None
            order.refresh(leaf)
        if unit.whole and unit.gang is not None and not outcome.promise:
            return self._candidates.gang_units(unit.gang)
        if is_swap and unit.kind and self._attempts.roomless[unit.kind] == 1:
            self.considered[unit.queue] += self._swaps.follow(unit, order)
        return ()

    def _keep(self, unit: Unit, plan: Plan) -> None:
        self._transaction.keep(plan)
        if plan.promise:
            self._keep_promise(unit, plan)
        elif unit.kind is None:
            if unit.id in self._ledger.pods.holds:
                self._holds.end(unit.id, "started")
                plan.locked = True
            # Others may be placed for being near these pods, or to even out their spread.
            for pod in plan.pods:
                plan.locked |= bool(pod.selections)
        waiting = self._ledger.pods.waiting.lines_of
        for eviction in plan.evictions:
            # It waits again at once, or its gang's waiting members are no longer tied to a place.
            gang = eviction.pod.gang
            self._unfinished |= not eviction.stops_work or bool(gang and gang.id in waiting)
        if plan.evictions:
            self._starvation.room_was_freed()
        if plan.locked:
            self._worth_another_pass = True
            if not (unit.kind and plan.is_swap):
                self._attempts.roomless.forget()
        self._preemptor.note(plan)
        if unit.revocable and not all(map(is_low, plan.pods)):
            self._republish()

    def _keep_promise(self, unit: Unit, plan: Plan) -> None:
        self._promises.append(plan)
        self._attempts.promised_selections.update(
            selection for pod in plan.pods for selection in pod.selections
        )
        if unit.gang is not None:
            self._attempts.promised_gangs.add(unit.gang)
        for line in unit.lines:
            self._verdicts.refused[line] = AWAITING_ROOM

    def _finish(self) -> None:
        transaction = self._transaction
        for plan in self._promises:
            for pod in plan.pods:
                if transaction.placed.get(pod) is plan:
                    transaction.unplace(pod)
        if transaction.evicted:
            self._preemptor.reprieve.spare_with_gangs(list(transaction.evicted.values()))
        if self._promises:
            self._explain_promised_room()
        if transaction.placed and (self._unfinished or self.refusals.hit_round_limit):
            self._recorder.retry_soon()
        self._hold_review.ask_for_deadlines()
        any_waits = self._verdicts.refused or self._verdicts.parked
        if any_waits and self.victims.grounds.has_turnover and self._ledger.pods.queues.all[1:]:
            self._recorder.wake_at(turnover_ends_ms(self._ledger))
        self.searches.mark(self._recorder, placed=bool(transaction.placed))

    def _in_free_room(self, unit: Unit) -> Plan | None:
        for each in self._preference.within_limits(unit) if unit.choices else (unit,):
            if plan := self._packer.fit_in_room(each, self._packer.domains(each), soon=False):
                return plan
        return None

    def _explain_promised_room(self) -> None:
        """Units that only a promise kept out mustn't say that there is no room."""
        verdicts = self._verdicts.refused
        for unit in [*self._candidates.units(), *self._backlogs.with_room()]:
            self._ledger.pulse()
            if all(verdicts.get(line) is NO_NODE_FITS for line in unit.lines) and (
                trial := self._in_free_room(unit)
            ):
                self._transaction.undo(trial)
                verdicts.update(dict.fromkeys(unit.lines, _PROMISED))

    def commit(self) -> None:
        """Record what was assumed and evicted."""
        if self._transaction.placed:
            commit(self._transaction, self._fits, self._recorder, self._ledger.round)
