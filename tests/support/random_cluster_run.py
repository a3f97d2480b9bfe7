"""Runs a random case on the real ledger and engine, and holds each round against the properties."""

import math
from collections import Counter
from random import Random
from unittest.mock import patch

from msgspec.structs import replace

from fairtide.audit.checker import Checker
from fairtide.core import SnapshotDraft
from fairtide.engine import Engine, backlog_turns, fill
from fairtide.ledger import Ledger
from fairtide.log.snapshots import framed
from fairtide.model.changes import Decision, Hold, Kind, SearchMark
from fairtide.model.errors import InputError
from fairtide.model.events import OutcomeEvent, Phase, PodEvent, SyncEvent, topic_of
from fairtide.model.rows import LineRow, NodeTypeRow, QueueRow, ShareRow
from fairtide.model.state import ClockState, MixRecord, PodRecord
from support.random_cluster import START_MS, Delete, unrelated_pod
from support.random_cluster_judge import needless_victims, overlooked_room
from support.random_cluster_tally import Tally
from support.random_cluster_world import World

PROPERTIES = (
    "guarantees",  # the checker finds nothing
    "settles",  # with no input but answers, decisions stop
    "goes-idle",  # and then so do rounds
    "minimal",  # no victim could have been spared
    "rebuilds",  # a rebuilt engine, and a recovered ledger, agree with the ones that ran on
    "reference",  # so does the reference mode, which takes no shortcut
    "any-order",  # duplicated and reordered input gives the same ledger
    "work-conserving",  # no pod waits for room that is there
)
_FOLD_ORDER = ("policy", "control", "nodes", "pods", "jobs", "usage")
_ROUNDS_BETWEEN_STEPS = 8
_ROUNDS_TO_SETTLE = 400  # at one search a round, each deadline takes a round for each pod
_ROUNDS_WITHOUT_DECISIONS = 30
_HALVINGS_TO_CONVERGE = 21  # recent use is kept in millionths
_YEAR_MS = 365 * 24 * 3_600_000


class BrokenPropertyError(AssertionError):
    def __init__(self, name, detail):
        super().__init__(f"{name}: {detail}")
        self.name = name


def _without_outcomes(events):
    return [event for event in events if not isinstance(event, OutcomeEvent)]


def _without_history(record):
    """A run's limit, and whether an end was news, depend on the order of events by design."""
    if isinstance(record, ClockState):
        return replace(record, finished_ms=None)
    return replace(record, time_limit_seconds=0) if isinstance(record, PodRecord) else record


def _begin(ledger, number, now_ms, events):
    ledger.begin_round(number, now_ms)
    for event in events:
        ledger.fold(event)
    return ledger


def _fold_accepted(ledger, events):
    """The one event that the world makes and the ledger refuses is a change to a placed job."""
    for event in events:
        try:
            ledger.fold(event)
        except InputError as error:
            if "is placed" not in str(error):
                raise
        else:
            yield event


def _take_rows(table, rows):
    for row in rows:
        if isinstance(row, LineRow | NodeTypeRow | QueueRow | ShareRow):
            key = (type(row).__name__, getattr(row, "id", None) or row.name)
            table[key] = replace(row, round=0)
            if row.deleted:
                del table[key]
    return table


def _require_equal(name, what, ours, theirs):
    if ours != theirs:
        if isinstance(ours, list):
            lone = [x for x in ours if x not in theirs], [x for x in theirs if x not in ours]
            ours, theirs = lone if any(lone) else (ours, theirs)
        raise BrokenPropertyError(name, f"{what}\n  one:   {ours}\n  other: {theirs}")


class Run:
    def __init__(self, case, properties=PROPERTIES, unrelated_ends=0):
        self.case, self.properties, self.unrelated_ends = case, properties, unrelated_ends
        self.recurring = set()  # the causes of preemption, if some followed each unrelated end
        self.world = World(case.conduct)
        self.ledger, self.standby, self.checker = Ledger(), Ledger(), Checker()
        self.engine = Engine(self.ledger)
        self.plain = Ledger()
        self.reference = Engine(self.plain, reference=True)
        self.snapshot = list(self.ledger.dump())
        self.draft = SnapshotDraft(self.ledger, framed)
        self.deadline_ms = None
        self.rows = {}
        self.history = []  # per round: its time, events and result
        self.tally = Tally(self.checker.books)
        self.exercised = self.tally.seen

    def play(self):
        # Few of these backlogs are long enough for the engine to find parking worth its while.
        fewest = self.case.seed % backlog_turns.FEWEST_PARKED or 1
        with (
            patch.object(backlog_turns, "FEWEST_PARKED", fewest),
            patch.object(fill, "SHORTEST_RUN", 1),
        ):
            return self._play()

    def _play(self):
        for step in self.case.steps:
            until_ms = self.world.now_ms + step.wait_s * 1000
            for _ in range(_ROUNDS_BETWEEN_STEPS):
                if (next_ms := self._next_ms()) is None or next_ms >= until_ms:
                    break
                self._round(next_ms)
            self._round(until_ms, step.actions)
        if "any-order" in self.properties:
            self._shuffle()
        if "settles" in self.properties:
            self._settle()
            self._end_unrelated_pods()
        if {"settles", "goes-idle"} <= set(self.properties):
            self._sleep()
        return self

    def _next_ms(self):
        return min(filter(None, (self.deadline_ms, self.world.next_ms)), default=None)

    def _steps_to_converge(self):
        """While recent use bends weights, each step is due a round, until it moves no more."""
        rules = self.checker.books.policy.fair_share
        halvings_a_step = rules.step_minutes / 60 / rules.half_life_hours
        return 2 + math.ceil(_HALVINGS_TO_CONVERGE / halvings_a_step) if rules.history_weight else 0

    def _settle(self):
        self.world.calm = True
        quiet, most_quiet = 0, _ROUNDS_WITHOUT_DECISIONS + self._steps_to_converge()
        for _ in range(_ROUNDS_TO_SETTLE):
            next_ms = self._next_ms()
            if next_ms is None or quiet == most_quiet:
                break
            decided = any(isinstance(each, Decision) for each in self._round(next_ms).changes)
            quiet = 0 if decided else quiet + (self.ledger.search_mark is None)
        else:
            raise BrokenPropertyError("settles", f"still deciding after {_ROUNDS_TO_SETTLE} rounds")
        if "goes-idle" in self.properties and next_ms is not None:
            raise BrokenPropertyError("goes-idle", f"a round is due after {quiet} that did nothing")

    def _end_unrelated_pods(self):
        """Each end lifts the restraint on victims, whose back-offs have passed by then."""
        causes = []
        for number in range(self.unrelated_ends):
            first, tiny = len(self.history), unrelated_pod(self.case, number)
            for actions in ([tiny], [], [Delete(tiny.uid, 0)]):
                self._round(self.world.now_ms + 1000, actions)
            self._settle()
            changes = (each for _, _, result in self.history[first:] for each in result.changes)
            victims = (each for each in changes if isinstance(each, Decision) and each.claimant)
            causes.append({each.reason for each in victims if each.uid != tiny.uid})
            if not causes[-1]:
                return
            self.exercised[f"preempted again after {number + 1} unrelated ends"] += 1
        self.recurring = set().union(*causes[len(causes) // 2 :])

    def _sleep(self):
        later = self._round(self.world.now_ms + _YEAR_MS).changes
        if changes := [each for each in later if not isinstance(each, SearchMark)]:
            raise BrokenPropertyError(
                "goes-idle", f"it named no deadline, yet later made {changes}"
            )

    def _round(self, now_ms, actions=()):
        events = self.world.events_until(now_ms, actions)
        events.sort(key=lambda event: _FOLD_ORDER.index(topic_of(event)))
        number = self.ledger.round + 1
        self.history.append((now_ms, events, None))
        self.ledger.begin_round(number, now_ms)
        events = list(_fold_accepted(self.ledger, events))
        touched = self.ledger.pods.touched
        result = self.engine.decide(refresh=number == 1)
        self.history[-1] = (now_ms, events, result)
        self.deadline_ms = result.next_deadline_ms
        if self.deadline_ms is not None and self.deadline_ms <= now_ms:
            raise BrokenPropertyError("settles", "its deadline isn't in the future")
        self._judge(number, now_ms, events, result)
        if "reference" in self.properties:
            _begin(self.plain, number, now_ms, events)
            plain = self.reference.decide(refresh=number == 1)
            for part in ("changes", "rows", "report", "next_deadline_ms"):
                what = f"the reference mode gives other {part}"
                _require_equal("reference", what, getattr(result, part), getattr(plain, part))
        if "rebuilds" in self.properties:
            self._rebuild(number, now_ms, events, result)
            self.draft.forget(touched)
            drafted = list(self.draft.finish())
            _require_equal("rebuilds", "a draft differs", drafted, [*map(framed, self.snapshot)])
            self.draft.advance(0)
        self.world.answer(result.changes)
        return result

    def _judge(self, number, now_ms, events, result):
        checker, decided = self.checker, (result.changes, result.rows, result.report)
        holds = [*checker.books.holds.values()]
        grants = {pod.id: pod.devices for pod in checker.books.pods.values()}
        if violations := checker.check(number, now_ms, events, *decided):
            raise BrokenPropertyError("guarantees", "; ".join(map(str, violations)))
        self.tally.note(result, holds)
        if "minimal" in self.properties and (
            spared := needless_victims(checker.books, result.changes, result.report, holds, grants)
        ):
            raise BrokenPropertyError("minimal", f"{', '.join(spared)} could have been spared")
        judged = "work-conserving" in self.properties and not self._will_look_again(now_ms, result)
        if judged and (fit := overlooked_room(checker, result.changes, result.report)):
            raise BrokenPropertyError("work-conserving", f"there is room for {fit}")

    def _will_look_again(self, now_ms, result):
        """What a round's own last steps make possible may wait for one that is due at once.

        That round is judged in turn. Its occasions: a revocable pod was placed, a gang lost
        members, a claimant lost its place, a hold ended early, or the search reached its bound.
        """
        books = self.checker.books
        retry_ms = now_ms + books.policy.round.retry_seconds * 1000
        due = result.next_deadline_ms is not None and result.next_deadline_ms <= retry_ms
        ends = {each.ended for each in result.changes if isinstance(each, Hold)}
        if due and (self.ledger.search_mark or ends & {"outranked", "hopeless", "timed-out"}):
            return True
        return due and any(
            books.pods[each.pod_id].revocable
            if each.kind is Kind.PLACED
            else each.claimant and (each.gang or not each.pending)
            for each in result.changes
            if isinstance(each, Decision)
        )

    def _rebuild(self, number, now_ms, events, result):
        rebuilt = _begin(Ledger.load(self.snapshot), number, now_ms, events)
        again = Engine(rebuilt).decide(refresh=True)
        for part in ("changes", "report", "next_deadline_ms"):
            what = f"a rebuilt engine gives other {part}"
            _require_equal("rebuilds", what, getattr(result, part), getattr(again, part))
        _require_equal(
            "rebuilds",
            "the rows so far add up to other than a rebuilt engine's",
            sorted(_take_rows(self.rows, result.rows).items()),
            sorted(_take_rows({}, again.rows).items()),
        )
        if result.changes and number % 3 == 0:
            decided = (again.changes, again.rows, again.report)
            found = Checker(self.snapshot).check(number, now_ms, events, *decided, refresh=True)
            _require_equal("rebuilds", "a checker that starts from a snapshot objects", found, [])
        self.snapshot = list(self.ledger.dump())
        _begin(self.standby, number, now_ms, events).finish_round(result.changes)
        recovered = list(self.standby.dump())
        _require_equal("rebuilds", "a recovered ledger differs", self.snapshot, recovered)

    def _shuffle(self):
        events = _without_outcomes(event for _, events, _ in self.history for event in events)
        # An event's place depends only on what it is about, so that a failure survives shrinking.
        places, seen, last_member, barrier = [], Counter(), 0, 0
        for event in events:
            subject = (type(event).__name__, getattr(event, "name", ""))
            seen[subject] += 1
            random = Random(f"{self.case.seed} {subject} {seen[subject]}")
            # Whether a gang was over when a newer member or list came follows its topic's order.
            member = isinstance(event, PodEvent) and event.gang is not None
            earliest = barrier if member else 0
            if barrier and isinstance(event, SyncEvent):
                earliest = last_member
            draws = [random.uniform(earliest, 1) for _ in range(random.randint(1, 2))]
            if member:
                last_member = max(last_member, min(draws))
                barrier = last_member if event.phase is Phase.SUCCEEDED else barrier
            places += [(draw, event) for draw in draws]
        shuffled = [event for _, event in sorted(places, key=lambda place: place[0])]
        dumps = []
        for order in (events, shuffled):
            ledger = _begin(Ledger(), 1, START_MS, order)
            ledger.finish_round([])
            # A pod whose end comes first never arrives, so the mix is history too.
            records = (each for each in ledger.dump() if not isinstance(each, MixRecord))
            dumps.append([*map(_without_history, records)])
        _require_equal("any-order", "shuffled input gives another ledger", *dumps)
