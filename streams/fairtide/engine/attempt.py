"""One unit's attempt: its limits, free room, room that is coming free, backfill, then victims."""

from collections.abc import Sequence

from fairtide.engine.fairness.limits import Excess, Limits
from fairtide.engine.fairness.spanning import limit_on_spanning
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.holds.backfill import Backfill
from fairtide.engine.packing import ANYWHERE, Packer, Within
from fairtide.engine.preemption.preemptor import Preemptor
from fairtide.engine.reclaim.capacity import is_low, reclaimable, withdrawal_cause
from fairtide.engine.recorder import Recorder
from fairtide.engine.roomless import Roomless
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Gang, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.selections import Selection
from fairtide.model.events import Mode
from fairtide.model.policy import MINUTE_MS
from fairtide.model.reasons import Wait

NO_NODE_FITS = Blocked(Wait.NO_NODE_FITS)
AWAITING_ROOM = Blocked(Wait.AWAITING_ROOM)
_GAVE_UP = Blocked(Wait.SEARCH_GAVE_UP)
_EVICTION_RATE = Blocked(Wait.EVICTION_RATE)


def of_all_flavors(verdicts: Sequence[Blocked]) -> Blocked:
    """A unit waits for a limit only if one closes each of its flavors."""
    return NO_NODE_FITS if NO_NODE_FITS in verdicts else min(verdicts)


class Attempts:
    """For one round. A plan that it returns is assumed in the transaction, as a trial."""

    def __init__(
        self,
        ledger: Ledger,
        transaction: Transaction,
        limits: Limits,
        searches: SearchLimit,
        packer: Packer,
        preemptor: Preemptor,
        backfill: Backfill,
        recorder: Recorder,
        preference: Preference,
    ) -> None:
        self.preference = preference
        self.promised_gangs: set[Gang] = set()
        self.promised_selections: set[Selection[Pod]] = set()
        self._ledger, self._transaction, self._limits = ledger, transaction, limits
        self._packer, self._preemptor, self._recorder = packer, preemptor, recorder
        self._searches, self._backfill = searches, backfill
        self.may_evict = ledger.mode is Mode.RUNNING
        self.roomless = Roomless()
        self._one_cluster = len(packer.fits.domains("")) == 1

    def attempt(self, unit: Unit) -> Plan | Blocked:
        """A plan for the unit, or why it waits."""
        # With a backlog, this is by far the commonest case.
        if (
            (kind := unit.alike) is not None
            and not unit.choices
            and self.roomless[kind] <= len(unit.pods)
            and (unit.gang is None or (self._one_cluster and not self.gang_has_changed(unit)))
            and not (unit.revocable or self._limits.check(unit))
        ):
            plan = self._backfill.plan(unit, ANYWHERE) if unit.limit_seconds else None
            return plan or self._preempt(unit, ANYWHERE, True) or NO_NODE_FITS
        outcome = self._attempt(unit)
        if isinstance(outcome, Blocked) and unit.fallback is not None:
            second = self._attempt(unit.fallback)
            outcome = second if isinstance(second, Plan) else outcome
        if isinstance(outcome, Plan) and self._undoes_itself(unit, outcome):
            self._transaction.undo(outcome)
            if not (unit.prefers and self._packer.heeds_preferences):
                return NO_NODE_FITS
            with self._packer.without_preferences():
                return self.attempt(unit)
        return outcome

    def _attempt(self, unit: Unit) -> Plan | Blocked:
        if unit.gang is not None and self.gang_has_changed(unit):
            return NO_NODE_FITS
        if unit.choices:
            return self._attempt_flavors(unit)
        excess = self._limits.check(unit)
        if isinstance(excess, Blocked):
            return excess
        if self.promised_selections and self._counts_on_a_promise(unit):
            return AWAITING_ROOM
        if unit.alike is None and (unsearched := self._searches.check(unit)):
            return unsearched
        domains = self._packer.domains(unit)
        if excess:
            return self._preempt(unit, domains, False) or excess.verdict
        outcome = self._in_room(unit, domains)
        otherwise = _GAVE_UP if len(unit.lines) > 1 and self._packer.gave_up else NO_NODE_FITS
        outcome = outcome or self._backfill.plan(unit, domains)
        return outcome or self._preempt(unit, domains, True) or otherwise

    def _attempt_flavors(self, unit: Unit) -> Plan | Blocked:
        """Each step is tried on every flavor before the next, so free room comes before victims."""
        checked = [(each, self._limits.check(each)) for each in self.preference.variants(unit)]
        verdicts = [
            excess.verdict if isinstance(excess, Excess) else excess or NO_NODE_FITS
            for each, excess in checked
            if not each.gate
        ]
        spanning, excess = checked[-1]
        if spanning.gate and not (excess or limit_on_spanning(unit, self._limits.verdict)):
            verdicts.append(NO_NODE_FITS)
        otherwise = of_all_flavors(verdicts)
        if all(isinstance(excess, Blocked) for _, excess in checked):
            return otherwise
        if self.promised_selections and self._counts_on_a_promise(unit):
            return AWAITING_ROOM
        if unit.alike is None and (unsearched := self._searches.check(unit)):
            return unsearched
        domains, allowed = self._packer.domains(unit), [each for each, no in checked if not no]
        for each in allowed if len(allowed) > 1 and self._packer.fits.any_leaving() else ():
            if plan := self._packer.fit_in_room(each, domains, soon=False):
                return plan
        for each in allowed:
            if outcome := self._in_room(each, domains):
                return outcome
            if len(unit.lines) > 1 and self._packer.gave_up:
                otherwise = _GAVE_UP
        for each in allowed:
            if plan := self._backfill.plan(each, domains):
                return plan
        claims = [(each, not no) for each, no in checked if not isinstance(no, Blocked)]
        return self._preempt_least(claims, domains) or otherwise

    def _preempt_least(
        self, claims: list[tuple[Unit, bool]], domains: Sequence[Within]
    ) -> Plan | Blocked | None:
        """On a flavor that its queue reserves, else where it does the least harm."""
        refusal: Blocked | None = None
        harms: list[tuple[tuple[int, int, int], int]] = []
        for index, (variant, for_room) in enumerate(claims):
            if harms and variant.choice is None:
                break
            is_first_choice = self.preference.is_reserved(variant)
            outcome = self._preempt(variant, domains, for_room)
            if not isinstance(outcome, Plan):
                refusal = refusal or outcome
            elif is_first_choice or (index == len(claims) - 1 and not harms):
                return outcome
            else:
                harms.append((self._preemptor.harm(outcome), index))
                self._transaction.undo(outcome)
        if not harms:
            return refusal
        variant, for_room = claims[min(harms)[1]]
        return self._preempt(variant, domains, for_room)

    def _counts_on_a_promise(self, unit: Unit) -> bool:
        """Whether its affinity or spread would count a pod that is only promised room."""
        return any(
            selection in self.promised_selections
            for pod in unit.pods
            if pod.terms
            for selection in (pod.terms.near, *(selection for selection, _ in pod.terms.spread))
        )

    def gang_has_changed(self, unit: Unit) -> bool:
        """Whether this round has taken members of the unit's gang since the unit was formed."""
        gang = unit.gang
        assert gang is not None
        if self._transaction.evicted_from.get(gang):
            return True
        if unit.whole:
            return gang.missing != len(unit.pods)
        return gang.missing > 0 or gang in self.promised_gangs

    def _in_room(self, unit: Unit, domains: Sequence[Within]) -> Plan | Blocked | None:
        packer = self._packer
        kind, count = unit.alike, len(unit.pods)
        if kind is not None and self.roomless[kind] <= count:
            return None
        if plan := packer.fit_in_room(unit, domains, soon=False):
            return plan
        if packer.fits.any_leaving() and (plan := packer.fit_in_room(unit, domains, soon=True)):
            return self._place_or_promise(unit, plan)
        if kind is not None and domains is ANYWHERE and packer.fits.shortcuts:
            self.roomless.note(kind, count)
        return None

    def _place_or_promise(self, unit: Unit, plan: Plan) -> Plan | Blocked:
        """Room that this round's victims leave over is given out; older leavers are waited for."""
        for pod in plan.pods:
            node = pod.node
            assert node is not None
            overlaps = any(node.free[name] < 0 for name in pod.profile.request)
            overlaps = overlaps or bool(self._packer.fits.devices.contenders(pod, False))
            if (overlaps or minds_neighbours(pod)) and not self._transaction.evicted_on.get(node):
                plan.promise = True
        if plan.promise and unit.gang is not None and not unit.whole:
            # A promised member would count toward its gang's minimum, and then not be there.
            self._transaction.undo(plan)
            return AWAITING_ROOM
        return plan

    def _preempt(
        self, unit: Unit, domains: Sequence[Within], for_room: bool
    ) -> Plan | Blocked | None:
        if not self.may_evict:
            return None
        plan = self._preemptor.plan(unit, domains, only_for_room=for_room)
        if isinstance(plan, Plan) and self._preemptor.over_budget:
            self._transaction.undo(plan)
            if evictions := self._ledger.clock.evictions:
                self._recorder.wake_at(evictions[0].time_ms + MINUTE_MS)
            elif self._transaction.stopped_count:
                self._recorder.wake_at(self._ledger.now_ms + MINUTE_MS)
            return _EVICTION_RATE
        return plan

    def _undoes_itself(self, unit: Unit, plan: Plan) -> bool:
        """Whether the plan leads to the revocation of the unit, or again to that of its gang."""
        if unit.revocable:
            return self._eats_reclaimable_room(plan.pods)
        if unit.gang is None or not unit.restrained:
            return False
        shared = {mate.node for mate in unit.gang.active if mate.profile.revocable}
        return self._eats_reclaimable_room([pod for pod in plan.pods if pod.node in shared])

    def _eats_reclaimable_room(self, pods: list[Pod]) -> bool:
        """Whether pods that count against reclaim would leave too little for the revocable ones."""
        ledger = self._ledger
        for node in {pod.node for pod in pods if not is_low(pod)}:
            if node is not None and not withdrawal_cause(ledger, node):
                for name, amount in reclaimable(ledger, node).node.items():
                    if node.allocatable.get(name, 0) - node.free[name] > amount:
                        return True
        return False
