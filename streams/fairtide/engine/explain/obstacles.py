"""The rules that keep a unit waiting: each is named only if the unit would start without it."""

from collections.abc import Callable, Iterator
from enum import StrEnum

import msgspec
from msgspec.structs import replace

from fairtide.engine.explain.trial import Start, Trial
from fairtide.engine.holds.backfill import free_by_ms
from fairtide.engine.preemption.rules import turnover_ends_ms
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod
from fairtide.model.changes import Hold
from fairtide.model.events import Mode
from fairtide.model.policy import SECOND_MS


class Rule(StrEnum):
    """What stands in a unit's way."""

    HOLD = "hold"  # on nodes
    LIMIT_HOLD = "limit-hold"
    LONG_RUN = "long-run"
    PREEMPTED_BEFORE = "preempted-before"
    WAITED_LONG = "waited-long"  # the run began with an overdue hold
    EVICTION_REFUSED = "eviction-refused"
    NEARLY_LEVEL = "nearly-level"
    PREEMPTION_MODE = "preemption-mode"
    EVICTIONS_PAUSED = "evictions-paused"


class Obstacle(msgspec.Struct, frozen=True, kw_only=True):
    """Without this one rule, the claimant would start."""

    rule: Rule
    claimant: str  # namespace/name of the gang, or of the first pod of the line
    name: str  # of the holder, or of a pod that would be preempted
    until_ms: int | None = None  # when the protection ends, or the held nodes should be free
    detail: str = ""  # the held limits, or the `preemption.mode` that would do
    has_room: bool = False  # the held room is free, so the claimant needs no victims there
    no_guest: str = ""  # why it can't be a guest there


class Obstacles:
    """For one unit."""

    def __init__(self, ledger: Ledger, unit: Unit, new_trial: Callable[[], Trial]) -> None:
        self._ledger, self._unit, self._new_trial = ledger, unit, new_trial

    def find(self) -> tuple[Obstacle, ...]:
        """Nothing for a unit that the next round can start as things are."""
        if self._ledger.mode is Mode.PAUSED:
            return ()
        found = (*self._holds(), *self._protected_runs(), *self._level_sides(), *self._modes())
        return () if not found or self._new_trial().run(self._unit) else found

    def _holds(self) -> Iterator[Obstacle]:
        unit, holds = self._unit, self._ledger.pods.holds
        if not (others := sorted(holds.keys() - {unit.id})):
            return
        trial = self._new_trial()
        on_limits = {hold.unit for _, hold in trial.limits.holds_over(unit)}
        if (start := trial.run(unit, others)) is None:
            return
        needed = sorted({*on_limits, *(node.held_for for node in start.nodes)} & {*others})
        for holder in list(needed):
            rest = [each for each in needed if each != holder]
            if spared := self._new_trial().run(unit, rest):
                needed, start = rest, spared
        for holder in needed:
            yield self._of_hold(holds[holder], start)

    def _of_hold(self, hold: Hold, start: Start) -> Obstacle:
        unit, ledger, trial = self._unit, self._ledger, self._new_trial()
        about = Obstacle(rule=Rule.HOLD, claimant=unit.title, name=hold.name)
        trial.limits.limit_holds = dict.fromkeys(hold.limits, hold)
        variants = trial.preference.variants(unit)
        is_kept = any(trial.limits.kept_from(each, each.request) for each in variants)
        if unit.id not in ledger.pods.holds and is_kept:
            limits = ", ".join(queue.name for queue, _ in trial.limits.holds_over(unit))
            return replace(about, rule=Rule.LIMIT_HOLD, detail=limits)
        # Neither a shorter limit nor being a guest gets a unit past a hold on a limit.
        has_room = start.at_once and bool(self._new_trial().preference.within_limits(unit))
        return replace(
            about,
            until_ms=free_by_ms(ledger, hold),
            has_room=has_room,
            no_guest=trial.guests().refusal(unit, hold) if has_room else "",
        )

    def _protected_runs(self) -> Iterator[Obstacle]:
        trial = self._new_trial()
        trial.victims.spares_protected_runs = False
        start, protected = trial.run(self._unit), trial.victims.protected
        by_rule: dict[Rule, list[tuple[int, str]]] = {}
        for pod in start.victims if start else ():
            if pod in protected:
                rule, until_ms = (Rule.LONG_RUN, 0) if protected[pod] else self._protection(pod)
                by_rule.setdefault(rule, []).append((until_ms, pod.title))
        for rule, runs in sorted(by_rule.items()):
            latest_ms, name = max(runs)
            yield Obstacle(
                rule=rule,
                claimant=self._unit.title,
                name=name,
                until_ms=self._newcomer_at_ms() if rule is Rule.LONG_RUN else latest_ms,
            )

    def _protection(self, pod: Pod) -> tuple[Rule, int]:
        if pod.immune_until_ms > self._ledger.now_ms:
            return Rule.EVICTION_REFUSED, pod.immune_until_ms
        until_ms = pod.protected_until_ms(self._ledger.policy.preemption)
        waited = until_ms == pod.work_since_ms + pod.waited_seconds * SECOND_MS
        return Rule.WAITED_LONG if waited else Rule.PREEMPTED_BEFORE, until_ms

    def _newcomer_at_ms(self) -> int | None:
        """If waiting is all that it takes."""
        trial = self._new_trial()
        submitted_ms: int = self._unit.seniority[0]
        trial.rules.newcomers.submitted_by_ms = submitted_ms
        return submitted_ms + trial.rules.newcomers.wait_ms if trial.run(self._unit) else None

    def _level_sides(self) -> Iterator[Obstacle]:
        if self._ledger.now_ms < turnover_ends_ms(self._ledger):
            trial = self._new_trial()
            trial.rules.has_turnover = False
            yield from self._if_it_preempts(trial, Rule.NEARLY_LEVEL)

    def _modes(self) -> Iterator[Obstacle]:
        if self._ledger.mode is not Mode.RUNNING:
            trial = self._new_trial()
            trial.attempts.may_evict = True
            yield from self._if_it_preempts(trial, Rule.EVICTIONS_PAUSED)
            return
        modes = ("none", "within-queue", "all")
        for mode in modes[modes.index(self._ledger.policy.preemption.mode) + 1 :]:
            trial = self._new_trial()
            trial.rules.mode = mode  # type: ignore[assignment]
            if found := self._if_it_preempts(trial, Rule.PREEMPTION_MODE, mode):
                yield from found
                return

    def _if_it_preempts(self, trial: Trial, rule: Rule, detail: str = "") -> list[Obstacle]:
        start = trial.run(self._unit)
        if start is None or not start.victims:
            return []
        name = min(pod.title for pod in start.victims)
        return [Obstacle(rule=rule, claimant=self._unit.title, name=name, detail=detail)]
