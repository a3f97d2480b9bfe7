"""What follows when a unit must wait: its verdict, perhaps a hold, and a later round."""

from bisect import bisect_right

from fairtide.engine.attempt import NO_NODE_FITS, Attempts
from fairtide.engine.backlog import Extremes
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.holds.grants import HoldGrants
from fairtide.engine.preemption.newcomers import Newcomers
from fairtide.engine.preemption.preemptor import Preemptor
from fairtide.engine.recorder import Recorder
from fairtide.engine.search_limit import PASSED_OVER, SearchLimit
from fairtide.engine.units import Unit
from fairtide.engine.verdicts import Verdicts
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.reasons import Wait

ROOMLESS = (Wait.NO_NODE_FITS, Wait.DISRUPTION_BUDGET, Wait.SEARCH_GAVE_UP)


class Refusals:
    """For one round."""

    def __init__(
        self,
        verdicts: Verdicts,
        attempts: Attempts,
        preemptor: Preemptor,
        newcomers: Newcomers,
        holds: HoldGrants,
        limits: Limits,
        searches: SearchLimit,
        recorder: Recorder,
    ) -> None:
        self.hit_round_limit = False
        self._verdicts, self._attempts, self._preemptor = verdicts, attempts, preemptor
        self._newcomers, self._holds, self._limits = newcomers, holds, limits
        self._searches, self._recorder = searches, recorder

    def note(self, unit: Unit, verdict: Blocked) -> bool:
        """The unit waits. True if a hold has given way to it, so that it is worth another try."""
        self._searches.note_refused(unit)
        for line in unit.lines:
            self._verdicts.refused[line] = verdict
        newcomers = self._newcomers
        if not newcomers.has_waited(unit) and newcomers.could_be_in(unit.queue):
            self._recorder.wake_at(unit.seniority[0] + newcomers.wait_ms)
        if unit.gang and self._attempts.gang_has_changed(unit):
            return False
        changes, gave_way = len(self._recorder.changes), False
        if unit.choices and verdict.reason in (*ROOMLESS, Wait.QUEUE_LIMIT):
            gave_way = self._hold_a_flavor(unit)
        elif verdict is NO_NODE_FITS or (
            verdict.reason in ROOMLESS and not self._limits.check(unit)
        ):
            gave_way = self._holds.give_way_to(unit)
            self._holds.consider(unit)
        elif verdict.reason in (Wait.QUEUE_LIMIT, Wait.DISRUPTION_BUDGET):
            self._holds.consider_limit(unit)
        elif verdict.reason is Wait.ROUND_LIMIT and verdict is not PASSED_OVER:
            self.hit_round_limit = True
        if len(self._recorder.changes) > changes:  # a hold may have ended, and its guests with it
            self._preemptor.forget_failures()
            self._attempts.roomless.forget()
        return gave_way

    def _hold_a_flavor(self, unit: Unit) -> bool:
        """Nodes of one that its limits allow, else room under a limit. True if a hold gave way."""
        variants = self._attempts.preference.for_holds(unit)
        allowed = [each for each in variants if not self._limits.check(each)]
        gave_way, changes = False, self._recorder.changes
        for each in allowed:
            gave_way |= self._holds.give_way_to(each)
        recorded = len(changes)
        for each in allowed or variants:
            (self._holds.consider if allowed else self._holds.consider_limit)(each)
            if len(changes) > recorded:
                break
        return gave_way

    def note_parked(self, extremes: Extremes, verdict: Blocked) -> None:
        """Take the notes that trying each would."""
        for unit in extremes.by_age if self._searches.any_placed else ():
            self._searches.note_refused(unit)
        newcomers = self._newcomers
        if newcomers.could_be_in(extremes.smallest[0].queue):
            units = extremes.by_age
            waited = bisect_right(units, newcomers.submitted_by_ms, key=lambda u: u.seniority[0])
            if waited < len(units):
                self._recorder.wake_at(units[waited].seniority[0] + newcomers.wait_ms)
        if verdict is NO_NODE_FITS:
            by_flavor = extremes.by_flavor if self._attempts.preference.has_flavors else {}
            for each in by_flavor.values() or (extremes,):
                if not (by_flavor and self._limits.check(each.smallest[0])):
                    self._holds.note_ruled_out(each)
