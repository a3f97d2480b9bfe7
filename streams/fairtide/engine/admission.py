"""Which waiting pods could run at all, what they ask for, and the units that they form."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import partial

from fairtide.engine.backlog import Backlog
from fairtide.engine.fairness.entitlement import Demand
from fairtide.engine.fairness.limits import bounds_on_one_unit, passed_alone
from fairtide.engine.fairness.parts import Parts
from fairtide.engine.flavors.choices import FlavorDemand, choices_for
from fairtide.engine.gangs.domains import survey_of
from fairtide.engine.gangs.members import choose_members, could_hold_all, too_few, unplaced
from fairtide.engine.gangs.placeholders import AWAITING_HANDOVER, set_aside_in
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.topology.room import When
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.queues import Queue
from fairtide.model.flavors import NO_FLAVOR
from fairtide.model.quantity import PODS
from fairtide.model.reasons import Wait

_NEVER_FITS = Blocked(Wait.NEVER_FITS)


class Candidates:
    """It follows the lines that change. One that can't run adds no demand and blocks nobody."""

    def __init__(self, ledger: Ledger, fits: FitIndex) -> None:
        self.set_aside: dict[Line, Blocked] = {}  # the lines that can't run, and why
        self.reviewed: set[Line] = set()  # by `review`, for the caller to clear
        self.demand = Demand({}, {})
        self.flavor_demand = FlavorDemand()
        self.backlogs: dict[tuple[Queue, int], Backlog] = {}  # by leaf and rank
        self.handovers: dict[Gang, list[Line]] = {}  # whose pods take placeholders' places
        self.parts = Parts(ledger, fits)
        self._ledger, self._fits = ledger, fits
        self._bounds: tuple[object, ...] = ()
        self._bounds_at: tuple[int, int] | None = None
        self._most_pods = 0  # in one round
        self._lines_at = self._reshaped_at = -1
        self._known: dict[Line, LineUnit] = {}  # that some node could hold
        self._demanded: dict[Line, int] = {}  # how many of its pods `demand` counts
        self._singles: dict[Line, LineUnit] = {}  # in no gang or backlog
        self._gangs: dict[Gang, dict[Line, LineUnit]] = {}
        self._judged: dict[Gang, int] = {}  # its revision then
        self._startable: dict[Gang, None] = {}
        self._unstarted: dict[Gang, list[Unit]] = {}  # of those with no member placed

    @property
    def is_empty(self) -> bool:
        """Whether no waiting pod could run."""
        return not self._demanded

    def review(self) -> None:
        """Catch up with the ledger."""
        waiting, reshaped_at = self._ledger.pods.waiting, self._ledger.nodes.reshaped.end
        changed = waiting.changed.since(self._lines_at)
        if self._bounds_have_changed() or changed is None or reshaped_at != self._reshaped_at:
            changed = [*self._known, *self.set_aside, *waiting.lines.values()]
        self._lines_at, self._reshaped_at = waiting.changed.end, reshaped_at
        for line in dict.fromkeys(changed):
            self._review_line(line)
        for gang in [g for g in self._gangs if self._judged.get(g) != g.revision]:
            self._review_gang(gang)

    def _bounds_have_changed(self) -> bool:
        ledger, before = self._ledger, (self._bounds, self._most_pods)
        revisions = (ledger.pods.queues.revision, ledger.nodes.types.revision)
        if self._bounds_at != revisions:
            self._bounds_at, self._bounds = revisions, bounds_on_one_unit(ledger)
            self._most_pods = ledger.policy.round.max_jobs_per_round
        return before != (self._bounds, self._most_pods)

    def unreviewed(self) -> list[Line]:
        """The lines that have changed since `review`, in this round."""
        return self._ledger.pods.waiting.changed.since(self._lines_at) or []

    def _review_line(self, line: Line) -> None:
        self._ledger.pulse()
        self.reviewed.add(line)
        self.set_aside.pop(line, None)
        known = self._known.get(line)
        unit = self._admit(line, known) if line.entries else None
        if either := unit or known:
            self._count_demand(either, len(line.entries) if unit else 0)
            for table in (self._known, self._home(either)):
                if unit:
                    table[line] = unit
                else:
                    del table[line]
            if either.kind and not either.revocable:
                self._prune(either)

    def _admit(self, line: Line, unit: LineUnit | None) -> LineUnit | None:
        if line.blocked is not None:
            self.set_aside[line] = line.blocked
            return None
        fit, cluster = unit.fit if unit else self._fits.of(oldest(line)), line.key.cluster
        if fit.could_fit():
            unit = unit or LineUnit(line, fit)
            if line.key.profile.flavored and unit.rewind():
                unit.choices = choices_for(self._fits, unit)
            if self._bounds and unit.rewind() and (verdict := passed_alone(self._ledger, unit)):
                self.set_aside[line] = verdict
                return None
            return unit
        is_closed = self._ledger.clusters.is_closed(cluster)
        self.set_aside[line] = (
            Blocked(Wait.CLUSTER_NOT_READY, cluster) if is_closed else _NEVER_FITS
        )
        return None

    def _home(self, unit: LineUnit) -> dict[Line, LineUnit]:
        """Where the unit is kept, which is about to change."""
        if unit.gang is not None:
            self._judged.pop(unit.gang, None)
            return self._gangs.setdefault(unit.gang, {})
        if unit.kind is None or unit.revocable or not self._fits.shortcuts:
            return self._singles
        if (unit.queue, unit.rank) not in self.backlogs:
            self.backlogs[unit.queue, unit.rank] = Backlog()
        self.backlogs[unit.queue, unit.rank].forget()
        return self.backlogs[unit.queue, unit.rank].units

    def _prune(self, unit: Unit) -> None:
        backlog = self.backlogs.get((unit.queue, unit.rank))
        if backlog is not None and not backlog.units:
            del self.backlogs[unit.queue, unit.rank]

    def _count_demand(self, unit: LineUnit, count: int) -> None:
        (line,) = unit.lines
        more = count - self._demanded.pop(line, 0)
        if count:
            self._demanded[line] = count
        leaf, profile = line.key.queue, line.key.profile
        if more or (count and profile.flavored):
            by_leaf = self.demand.revocable if profile.revocable else self.demand.ordinary
            totals = by_leaf.setdefault(leaf, defaultdict(int))
            for name, amount in profile.on(NO_FLAVOR).items:
                totals[name] += amount * more
            if profile.flavored:
                self.flavor_demand.count(unit, count, totals)
            if not totals[PODS]:
                del by_leaf[leaf]
            if not profile.revocable:
                self.parts.note_waiting(unit.fit, leaf, more)

    def _review_gang(self, gang: Gang) -> None:
        lines = self._gangs[gang]
        for table in (self._judged, self._startable, self._unstarted, self.handovers):
            table.pop(gang, None)
        if not lines:
            del self._gangs[gang]
            return
        self._judged[gang] = gang.revision
        problem = gang.problem or self._gang_problem(gang, lines)
        self.reviewed.update(lines)
        idle = dict.fromkeys(lines, problem) if problem else {}
        if not problem and gang.missing <= 0:
            idle = set_aside_in(gang, lines)
            if heirs := [line for line, verdict in idle.items() if verdict is AWAITING_HANDOVER]:
                self.handovers[gang] = heirs
        for line, unit in lines.items():
            self._count_demand(unit, 0 if line in idle else len(line.entries))
            if line in idle:
                self.set_aside[line] = idle[line]
            else:
                self.set_aside.pop(line, None)
                self._startable[gang] = None

    def _gang_problem(self, gang: Gang, lines: dict[Line, LineUnit]) -> Blocked | None:
        if (missing := gang.missing) > 0 and (incomplete := too_few(gang, lines)):
            return incomplete
        if missing > 0 and gang.is_confined and (shortfall := self._lack_of_seats(gang)):
            return Blocked(Wait.NEVER_FITS, shortfall)
        if missing > 0 and not self._could_fit(gang, lines):
            return Blocked(Wait.NEVER_FITS, f"the gang needs room for {missing} pods together")
        if missing > 0 and (self._bounds or missing > self._most_pods):
            units = [each for unit in self.gang_units(gang) for each in (unit, unit.fallback)]
            verdicts = [passed_alone(self._ledger, unit) for unit in units if unit]
            return verdicts[0] if all(verdicts) else None
        return None

    def _lack_of_seats(self, gang: Gang) -> str:
        """Of a gang that has yet to start. A repair may find seats once a node comes back."""
        units = () if gang.active else self.gang_units(gang)
        surveys = [survey_of(self._fits, each) for u in units for each in (u, u.fallback) if each]
        shortfalls = [each.shortfall(partial(each.room, when=When.EMPTY)) for each in surveys]
        return shortfalls[0] if shortfalls and all(shortfalls) else ""

    def _could_fit(self, gang: Gang, lines: dict[Line, LineUnit]) -> bool:
        """Only bounds: each kind of member alone on the nodes, and the sum of all."""
        waiting: Counter[tuple[Fit, Profile]] = Counter()
        for line, unit in lines.items():
            waiting[unit.fit, line.key.profile] += len(line.entries)
        startable: dict[tuple[str, str], int] = {}
        for (fit, _), count in waiting.items():
            for domain, copies in fit.copies_when_empty(gang.uniform_label).items():
                startable[domain] = startable.get(domain, 0) + min(count, copies)
        if max(startable.values(), default=0) < gang.missing:
            return False
        return len(waiting) == 1 or waiting.total() > gang.missing or could_hold_all(waiting)

    def runnable(self) -> Iterator[Unit]:
        """A unit of each line that could run."""
        return map(self._known.__getitem__, self._demanded)

    def lines(self) -> Iterator[Line]:
        """Those that could run, outside backlogs."""
        yield from self._singles
        for gang in self._startable:
            yield from self._gangs[gang]

    def units(self) -> list[Unit]:
        """For the unplaced pods outside backlogs. Those handed out earlier start over."""
        units = self.single_units()
        for gang in self._startable:
            units += self.gang_units(gang)
        return units

    def all_units(self) -> Iterator[Unit]:
        """Those, and the unplaced of every backlog."""
        yield from self.units()
        for backlog in self.backlogs.values():
            yield from backlog.unplaced()

    def single_units(self) -> list[Unit]:
        """Those of `units` that are in no gang."""
        return [unit for unit in self._singles.values() if unit.rewind()]

    def gang_units(self, gang: Gang) -> Iterable[Unit]:
        """The members that take the gang to its minimum or, once it is there, the others singly."""
        if gang in self._unstarted and self._judged[gang] == gang.revision and not gang.active:
            return self._unstarted[gang]
        units = list(self._form_gang_units(gang))
        if not gang.active and gang.missing > 0:
            self._unstarted[gang] = units
        return units

    def _form_gang_units(self, gang: Gang) -> Iterator[Unit]:
        lines, missing = self._gangs[gang], gang.missing
        if missing <= 0:
            for line, spare in lines.items():
                is_idle = line in self.set_aside or line.key.profile.shape.placeholder
                if not is_idle and spare.rewind():
                    yield spare
            return
        pods = [pod for line in lines for pod in unplaced(line, missing)]
        if len(pods) < missing:
            return
        if len(lines) == 1:
            if gang.quorum and not choose_members(gang, pods):
                return
            unit = Unit(pods, list(lines), lines[next(iter(lines))].fit, whole=True)
            held = gang.unit in self._ledger.pods.holds
            if not (held or gang.active or gang.is_confined or minds_neighbours(pods[0])):
                unit.alike = unit.fit
            unit.choices = choices_for(self._fits, unit)
            yield unit
            return
        by_age = sorted(pods, key=lambda pod: pod.seniority)
        smallest = choose_members(gang, sorted(by_age, key=lambda pod: pod.profile.size))
        if not smallest:
            return
        unit = self._of_unlike(choose_members(gang, by_age), lines)
        if set(smallest) != set(unit.pods):
            fallback = self._of_unlike(smallest, lines)
            if fallback.revocable and not unit.revocable:
                yield fallback  # its turn comes with the revocable units
            else:
                unit.fallback = fallback
        yield unit

    def _of_unlike(self, pods: list[Pod], lines: Iterable[Line]) -> Unit:
        largest = max(pods, key=lambda pod: pod.profile.size)
        unit = Unit(pods, list(lines), self._fits.of(largest), whole=True)
        unit.choices = choices_for(self._fits, unit)
        return unit
