"""Which waiting pods could run at all, what they ask for, and the units that they form."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import islice

from fairtide.engine.fairness.entitlement import Demand
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.reasons import Wait

_NEVER_FITS = Blocked(Wait.NEVER_FITS)


class Candidates:
    """Pods that can't run get their verdict here. They add no demand and block nobody.

    It takes the units of the lines that it already knew from an `earlier` one.
    """

    def __init__(self, ledger: Ledger, fits: FitIndex, earlier: "Candidates | None") -> None:
        self.verdicts: dict[Line, Blocked] = {}
        self.demand = Demand({}, {})
        self._ledger = ledger
        self._reshaped_at = ledger.nodes.reshaped.end
        self._known: dict[Line, LineUnit] = {}  # that some node could hold
        self._lines: list[LineUnit] = []  # that could run, outside gangs
        self._gangs: dict[Gang, dict[Line, LineUnit]] = {}
        known = earlier._known if earlier else {}
        are_nodes_new = earlier is None or earlier._reshaped_at != self._reshaped_at
        for line in ledger.pods.waiting.lines.values():
            unit = known.get(line)
            if (unit is None or are_nodes_new) and not (unit := self._admit(line, unit, fits)):
                continue
            self._known[line] = unit
            if unit.gang is None:
                self._lines.append(unit)
            else:
                self._gangs.setdefault(unit.gang, {})[line] = unit
        # Each gang that could start and had no member placed: its revision then, and its units.
        self._unstarted: dict[Gang, tuple[int, list[Unit]]] = {}
        if earlier is not None and not are_nodes_new:
            self._unstarted = {g: at for g, at in earlier._unstarted.items() if at[0] == g.revision}
        for gang in self._gangs.keys() - self._unstarted.keys():
            if problem := gang.problem or self._gang_problem(gang, self._gangs[gang]):
                self.verdicts.update(dict.fromkeys(self._gangs.pop(gang), problem))
        self._add_up_demand()

    @property
    def is_empty(self) -> bool:
        """Whether no waiting pod could run."""
        return not (self._lines or self._gangs)

    def _admit(self, line: Line, unit: LineUnit | None, fits: FitIndex) -> LineUnit | None:
        self._ledger.pulse()
        if line.blocked is not None:
            self.verdicts[line] = line.blocked
            return None
        fit, cluster = unit.fit if unit else fits.of(oldest(line)), line.key.cluster
        if fit.could_fit():
            return unit or LineUnit(line, fit)
        if self._ledger.clusters.is_closed(cluster):
            self.verdicts[line] = Blocked(Wait.CLUSTER_NOT_READY, cluster)
        else:
            self.verdicts[line] = _NEVER_FITS
        return None

    def _add_up_demand(self) -> None:
        ordinary, revocable = self.demand
        for line, unit in self._known.items():
            if line not in self.verdicts:
                by_leaf = revocable if unit.revocable else ordinary
                totals = by_leaf.get(unit.queue)
                if totals is None:
                    totals = by_leaf[unit.queue] = defaultdict(int)
                count = len(line.entries)
                for name, amount in line.key.profile.items:
                    totals[name] += amount * count

    def _gang_problem(self, gang: Gang, lines: dict[Line, LineUnit]) -> Blocked | None:
        self._ledger.pulse()
        missing, ready = gang.missing, sum([len(line.entries) for line in lines])
        if ready < missing:
            return Blocked(Wait.GANG_INCOMPLETE, f"{ready} of {missing} can start")
        if missing > 0 and not self._could_fit(gang, lines):
            return Blocked(Wait.NEVER_FITS, f"the gang needs room for {missing} pods together")
        return None

    def _could_fit(self, gang: Gang, lines: dict[Line, LineUnit]) -> bool:
        """Only a bound: each kind of member is counted as if it had the nodes to itself."""
        waiting: dict[Fit, int] = {}
        for line, unit in lines.items():
            waiting[unit.fit] = waiting.get(unit.fit, 0) + len(line.entries)
        startable: dict[tuple[str, str], int] = {}
        for fit, count in waiting.items():
            for domain, copies in fit.copies_when_empty(gang.uniform_label).items():
                startable[domain] = startable.get(domain, 0) + min(count, copies)
        return max(startable.values(), default=0) >= gang.missing

    def final_verdicts(self, otherwise: Blocked) -> dict[Line, Blocked]:
        """Why each line waits once the round's changes, which may make new lines, are applied."""
        verdicts, lines = self.verdicts, self._ledger.pods.waiting.lines.values()
        new = [line for line in lines if line not in verdicts]
        if new:
            # A pod whose hold began or ended has changed lines, but not reasons.
            by_key = {line.key._replace(held_as=""): each for line, each in verdicts.items()}
            for line in new:
                verdicts[line] = line.blocked or by_key.get(
                    line.key._replace(held_as=""), otherwise
                )
        return {line: verdicts[line] for line in lines}

    def units(self) -> list[Unit]:
        """The units for the pods that are still unplaced. Those handed out earlier start over."""
        units: list[Unit] = [unit for unit in self._lines if unit.rewind()]
        for gang in self._gangs:
            units += self.gang_units(gang)
        return units

    def gang_units(self, gang: Gang) -> Iterable[Unit]:
        """The members that take the gang to its minimum or, once it is there, the others singly."""
        known = self._unstarted.get(gang)
        if known and known[0] == gang.revision and not gang.active:
            return known[1]
        units = list(self._form_gang_units(gang))
        if not gang.active and gang.missing > 0:
            self._unstarted[gang] = (gang.revision, units)
        return units

    def _form_gang_units(self, gang: Gang) -> Iterator[Unit]:
        lines, missing = self._gangs[gang], gang.missing
        if missing <= 0:
            yield from filter(LineUnit.rewind, lines.values())
            return
        pods = [pod for line in lines for pod in _unplaced(line, missing)]
        if len(pods) < missing:
            return
        if len(lines) == 1:
            unit = Unit(pods, list(lines), whole=True)
            held = gang.unit in self._ledger.pods.holds
            if not (held or gang.active or gang.uniform_label or minds_neighbours(pods[0])):
                unit.alike = lines[unit.lines[0]].fit
            yield unit
            return
        by_age = sorted(pods, key=lambda pod: pod.seniority)
        smallest = sorted(by_age, key=lambda pod: pod.profile.size)[:missing]
        unit = Unit(by_age[:missing], list(lines), whole=True)
        if set(smallest) != set(unit.pods):
            fallback = Unit(smallest, unit.lines, whole=True)
            if fallback.revocable and not unit.revocable:
                yield fallback  # its turn comes with the revocable units
            else:
                unit.fallback = fallback
        yield unit


def _unplaced(line: Line, most: int) -> Iterator[Pod]:
    """The line's oldest pods that this round hasn't assumed."""
    return islice((entry[-1] for entry in line.entries if entry[-1].node is None), most)
