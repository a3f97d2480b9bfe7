"""One round, step by step."""

from functools import partial
from typing import NamedTuple

from fairtide.engine.admission import Candidates
from fairtide.engine.allocate import Allocation
from fairtide.engine.attempt import NO_NODE_FITS
from fairtide.engine.fairness.costs import Costs
from fairtide.engine.fairness.entitlement import Divider
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.gangs.placeholders import Handover, free_unsuited, hand_over
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.placement.reference import ReferenceFits
from fairtide.engine.preemption.work import Work
from fairtide.engine.reclaim.publishing import Publisher
from fairtide.engine.reclaim.revocation import revocation_times_ms, revoke
from fairtide.engine.recorder import Recorder
from fairtide.engine.search_limit import SEARCH_LIMIT, end_search
from fairtide.engine.timeouts.gangs import next_release_ms, release_broken_gangs
from fairtide.engine.timeouts.placements import keep_up, let_start
from fairtide.engine.timeouts.runs import stop_overrunning
from fairtide.engine.verdicts import Verdicts
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.changes import Change
from fairtide.model.events import Mode
from fairtide.model.policy import MINUTE_MS, to_ms
from fairtide.model.reasons import Ending, Wait
from fairtide.model.rows import Report, Row
from fairtide.report.reporter import Proceedings, Reporter

# Raise it with any change that could give other bytes for the same log: replay decides again
# only the rounds of its own revision.
ENGINE_REVISION = 2


class RoundResult(NamedTuple):
    """What a round gives, to be committed together before anyone acts on it."""

    changes: list[Change]
    rows: list[Row]
    report: Report
    next_deadline_ms: int | None  # when a round is due even without input
    work: dict[str, int]  # counts of work done, which are no part of the decision


class _QuietRound(NamedTuple):
    """A round that changed nothing and found no victim. Until its deadline, so would the next."""

    inputs: object  # what it rested on, besides the pods and nodes
    deadline_ms: int | None
    proceedings: Proceedings


class Caches:
    """All that the engine keeps about one set of the ledger's tables."""

    def __init__(self, ledger: Ledger, *, reference: bool) -> None:
        self.fits = ReferenceFits(ledger) if reference else FitIndex(ledger)
        self.publisher = Publisher(ledger)
        self._ledger = ledger
        self._revisions = (-1, -1)
        self.candidates = Candidates(ledger, self.fits)
        self.verdicts = Verdicts(self.candidates)
        self.quiet: _QuietRound | None = None

    def shares(self) -> Shares:
        """Capacity, costs and entitlements as they now stand."""
        self.candidates.review()
        tree, types = self._ledger.pods.queues, self._ledger.nodes.types
        if self._revisions[0] != tree.revision:
            self._divider = Divider(
                tree, self._ledger.pods.running.ranks, self._ledger.nodes.flavors.divided
            )
        if self._revisions != (tree.revision, types.revision):
            self._revisions = (tree.revision, types.revision)
            self._capacity = dict(sorted(types.capacity.items()))
            self._costs = Costs(self._ledger.policy, self._capacity, tree.all)
        entitlements = self._divider.divide(self._capacity, self.candidates.demand)
        return Shares(
            self._capacity,
            self._costs,
            entitlements,
            self.candidates.parts,
            self._divider,
            self.candidates.runnable,
            self.candidates.flavor_demand.needed,
        )


class Engine:
    """Decides rounds for one ledger. It holds only caches, and the rows that it last wrote.

    A `brief` one gives only line rows, share rows without entitlements, and a report with only the
    capacity and ending. A `reference` one takes no shortcut, and keeps no cache between rounds.
    """

    def __init__(self, ledger: Ledger, *, brief: bool = False, reference: bool = False) -> None:
        self._ledger = ledger
        self._reference = reference
        self._caches = Caches(ledger, reference=reference)
        self._reporter = Reporter(brief=brief)

    def decide(self, *, refresh: bool = False, fold_only: bool = False) -> RoundResult:
        """Decide the round that the ledger has begun, apply its changes, and finish it.

        With `refresh`, every node-type, queue, share and line row is written, changed or not.
        With `fold_only`, more input is known to be waiting, so nothing is placed or preempted.
        """
        ledger = self._ledger
        # A policy for nodes, or a clock turned back, makes new tables.
        if self._reference or self._caches.fits.table is not ledger.nodes:
            self._caches = Caches(ledger, reference=self._reference)
        if refresh:
            self._reporter = Reporter(brief=self._reporter.brief)
        recorder = Recorder(ledger)
        may_evict = ledger.mode is Mode.RUNNING and not fold_only
        cleared = self._keep_house(recorder, may_evict=may_evict)
        proceedings = self._repeat(recorder, fold_only=fold_only) or self._allocate(
            recorder, cleared, fold_only=fold_only
        )
        rows, round_report = self._reporter.write(ledger, proceedings)
        work = {
            "lines": len(proceedings.verdicts),
            "considered": sum(proceedings.considered.values()),
        }
        ledger.finish_round()
        self._ask_for_deadlines(recorder, may_evict=may_evict)
        if fold_only:
            recorder.wake_at(ledger.now_ms)
        return RoundResult(recorder.changes, rows, round_report, recorder.deadline_ms, work)

    def _keep_house(self, recorder: Recorder, *, may_evict: bool) -> set[Pod]:
        ledger, caches = self._ledger, self._caches
        ledger.settle()
        caches.publisher.review(recorder)
        cleared = keep_up(ledger, caches.fits.devices, recorder)
        ledger.settle()
        if recorder.withdrawn:  # they counted against what can be reclaimed
            caches.publisher.review(recorder)
        if not may_evict:
            return cleared
        stop_overrunning(ledger, recorder)
        ledger.settle()
        release_broken_gangs(ledger, recorder)
        ledger.settle()
        times_ms = revocation_times_ms(ledger)
        if overdue := sorted(id_ for id_ in times_ms if times_ms[id_] <= ledger.now_ms):
            shares = caches.shares()
            for id_ in overdue:
                work = Work(shares.costs, ledger.now_ms)
                revoke(ledger, ledger.nodes.by_id[id_], shares.entitlements, work, recorder)
            ledger.settle()
            caches.publisher.review(recorder)
        return cleared

    def _inputs(self, *, fold_only: bool) -> object:
        ledger = self._ledger
        step_end_ms = ledger.pods.queues.recent_uses.step_end_ms(ledger.now_ms)
        return ledger.puts, ledger.clock.progress_round, ledger.mode, step_end_ms, fold_only

    def _repeat(self, recorder: Recorder, *, fold_only: bool) -> Proceedings | None:
        """The last round's outcome, if nothing has happened that could change it."""
        ledger, quiet = self._ledger, self._caches.quiet
        if quiet is None or quiet.inputs != self._inputs(fold_only=fold_only):
            return None
        if (
            recorder.changes
            or ledger.pods.touched
            or ledger.nodes.touched
            or ledger.pods.gangs.touched
        ):
            return None
        if quiet.deadline_ms is not None:
            if quiet.deadline_ms <= ledger.now_ms:
                return None
            recorder.wake_at(quiet.deadline_ms)
        return quiet.proceedings

    def _allocate(self, recorder: Recorder, cleared: set[Pod], *, fold_only: bool) -> Proceedings:
        ledger, caches = self._ledger, self._caches
        candidates, verdicts = caches.candidates, caches.verdicts
        may_place = not (fold_only or ledger.mode is Mode.PAUSED)
        if may_place:
            candidates.review()
            self._for_each_handover(free_unsuited, recorder)
        shares = caches.shares()
        republish = partial(caches.publisher.review, recorder)
        allocation = None
        if fold_only:
            otherwise, ending = Blocked(Wait.CATCHING_UP), Ending.CATCHING_UP
        elif ledger.mode is Mode.PAUSED:
            otherwise, ending = Blocked(Wait.PAUSED), Ending.PAUSED
        elif candidates.is_empty and not ledger.pods.holds:
            otherwise, ending = NO_NODE_FITS, Ending.NOTHING_FITS
        else:
            allocation = Allocation(
                ledger,
                caches.fits,
                candidates,
                verdicts,
                shares,
                recorder,
                republish,
            )
            allocation.run()
            otherwise = SEARCH_LIMIT if allocation.searches.reached else NO_NODE_FITS
            ending = (
                Ending.ROUND_LIMIT if allocation.refusals.hit_round_limit else Ending.NOTHING_FITS
            )
        let_start(ledger, cleared, recorder)
        if allocation is None:
            end_search(ledger, recorder)
        else:
            allocation.commit()
        ledger.settle()
        if may_place and candidates.handovers:
            republish()  # the round's placements may have left a revocable placeholder no room
            self._for_each_handover(hand_over, recorder)
        if any(pod.gang for pod in recorder.withdrawn):
            # The member that the rest of a gang was waiting for may be among them.
            let_start(ledger, keep_up(ledger, caches.fits.devices, recorder), recorder)
            ledger.settle()
        recorded = len(recorder.changes)
        republish()
        if candidates.demand.revocable and len(recorder.changes) > recorded:
            recorder.retry_soon()
        ledger.settle()
        looked_at = verdicts.close(otherwise)
        if verdicts.by_line and recorder.decisions:
            # A later placement can give grounds to a unit that has already had its turn.
            recorder.wake_at(ledger.now_ms + to_ms(ledger.policy.round.recheck_minutes, MINUTE_MS))
        if ending is Ending.NOTHING_FITS and not verdicts.by_line:
            ending = Ending.IDLE
        considered = allocation.considered if allocation else {}
        decided = (recorder.placed, recorder.preempted, recorder.withdrawn)
        capacity, allotments = shares.capacity, shares.entitlements.by_resource
        proceedings = Proceedings(
            capacity, allotments, verdicts.by_line, looked_at, considered, *decided, ending
        )
        caches.quiet = None
        # The order of victims shifts with time, so a search that had any is made again.
        if not (recorder.changes or recorder.retries or (allocation and allocation.victims.found)):
            inputs = self._inputs(fold_only=fold_only)
            again = proceedings._replace(changed_lines=())
            caches.quiet = _QuietRound(inputs, recorder.deadline_ms, again)
        return proceedings

    def _for_each_handover(self, step: Handover, recorder: Recorder) -> None:
        if handovers := self._caches.candidates.handovers:
            for gang in sorted(handovers, key=lambda gang: gang.id):
                step(self._caches.fits, gang, handovers[gang], recorder)
            self._ledger.settle()

    def _ask_for_deadlines(self, recorder: Recorder, *, may_evict: bool) -> None:
        ledger = self._ledger
        times_ms = [
            ledger.pods.next_deadline_ms,
            self._caches.publisher.next_deadline_ms,
            *ledger.clusters.silent_at_ms.values(),
        ]
        recent_uses = ledger.pods.queues.recent_uses
        if not self._caches.candidates.is_empty and recent_uses.may_move_weights():
            times_ms.append(recent_uses.step_end_ms(ledger.now_ms))
        if may_evict:
            times_ms.append(next_release_ms(ledger))
            for id_, time_ms in revocation_times_ms(ledger).items():
                # One that was due and isn't mended waits for its pods' own deadlines.
                if (
                    time_ms > ledger.now_ms
                    or ledger.nodes.overloaded_since_ms[id_] == ledger.now_ms
                ):
                    times_ms.append(time_ms)
        for due_ms in times_ms:
            if due_ms is not None:
                recorder.wake_at(due_ms)
