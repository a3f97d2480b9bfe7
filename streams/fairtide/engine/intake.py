"""Which waiting pods could run at all, what they ask for, and the units that they form."""

from collections.abc import Iterator
from itertools import islice

from fairtide.engine.entitlement import Demand
from fairtide.engine.fit import Fit, FitIndex, gang_domain
from fairtide.engine.neighbours import minds_neighbours
from fairtide.engine.units import Unit, line_unit, unplaced
from fairtide.ledger import Ledger
from fairtide.ledger.gangs import Gang
from fairtide.ledger.lines import Line
from fairtide.ledger.profiles import Blocked
from fairtide.model.quantity import add_amounts
from fairtide.model.reasons import Wait

_NEVER_FITS = Blocked(Wait.NEVER_FITS)


class Intake:
    """Pods that can't run get their verdict here. They add no demand and block nobody."""

    def __init__(self, ledger: Ledger, fits: FitIndex) -> None:
        self.verdicts: dict[Line, Blocked] = {}
        self.demand = Demand({}, {})
        self._ledger = ledger
        self._fits = fits
        self._lines: dict[Line, Fit] = {}  # that could run, outside gangs
        self._gangs: dict[Gang, dict[Line, Fit]] = {}
        for line in ledger.pods.lines.values():
            self._admit(line)
        for gang, lines in list(self._gangs.items()):
            if problem := gang.problem or self._gang_problem(gang, lines):
                self.verdicts.update(dict.fromkeys(self._gangs.pop(gang), problem))
        for lines in (self._lines, *self._gangs.values()):
            for line in lines:
                queue, profile = line.key.queue, line.key.profile
                by_leaf = self.demand.revocable if profile.revocable else self.demand.ordinary
                add_amounts(by_leaf.setdefault(queue, {}), profile.request, len(line.entries))

    def _admit(self, line: Line) -> None:
        if line.blocked is not None:
            self.verdicts[line] = line.blocked
            return
        fit, gang, cluster = self._fits.of(line.oldest), line.key.gang, line.key.cluster
        if fit.could_fit():
            (self._lines if gang is None else self._gangs.setdefault(gang, {}))[line] = fit
        elif self._ledger.clusters.is_closed(cluster):
            self.verdicts[line] = Blocked(Wait.CLUSTER_NOT_READY, cluster)
        else:
            self.verdicts[line] = _NEVER_FITS

    def _gang_problem(self, gang: Gang, lines: dict[Line, Fit]) -> Blocked | None:
        missing, ready = gang.missing, sum(len(line.entries) for line in lines)
        if ready < missing:
            return Blocked(Wait.GANG_INCOMPLETE, f"{ready} of {missing} can start")
        if missing > 0 and not self._could_fit(gang, lines):
            return Blocked(Wait.NEVER_FITS, f"the gang needs room for {missing} pods together")
        return None

    def _could_fit(self, gang: Gang, lines: dict[Line, Fit]) -> bool:
        """Only a bound: each kind of member is counted as if it had the nodes to itself."""
        waiting: dict[Fit, int] = {}
        for line, fit in lines.items():
            waiting[fit] = waiting.get(fit, 0) + len(line.entries)
        startable: dict[tuple[str, str], int] = {}
        for fit, count in waiting.items():
            for domain, copies in fit.copies_when_empty(gang.uniform_label).items():
                startable[domain] = startable.get(domain, 0) + min(count, copies)
        return max(startable.values(), default=0) >= gang.missing

    def final_verdicts(self, otherwise: Blocked) -> dict[Line, Blocked]:
        """Why each line waits once the round's changes, which may make new lines, are applied."""
        verdicts, lines = self.verdicts, self._ledger.pods.lines.values()
        new = [line for line in lines if line not in verdicts]
        if new:
            # A pod whose hold began or ended has changed lines, but not reasons.
            by_key = {line.key._replace(held_as=""): each for line, each in verdicts.items()}
            for line in new:
                verdicts[line] = line.blocked or by_key.get(
                    line.key._replace(held_as=""), otherwise
                )
        return {line: verdicts[line] for line in lines}

    def units(self) -> Iterator[Unit]:
        """The units for the pods that are still unplaced, in no particular order."""
        for line, fit in self._lines.items():
            if unit := line_unit(line, fit):
                yield unit
        for gang in self._gangs:
            yield from self.gang_units(gang)

    def gang_units(self, gang: Gang) -> Iterator[Unit]:
        """The members that take the gang to its minimum or, once it is there, the others singly."""
        lines, missing = self._gangs[gang], gang.missing
        if missing <= 0:
            yield from filter(None, (line_unit(line, fit) for line, fit in lines.items()))
            return
        pods = [pod for line in lines for pod in islice(unplaced(line), missing)]
        if len(pods) < missing:
            return
        if len(lines) == 1:
            unit = Unit(pods, list(lines), whole=True)
            held = gang.unit in self._ledger.pods.holds
            if not (held or gang.active or gang.uniform_label or minds_neighbours(pods[0])):
                (unit.alike,) = lines.values()
            yield unit
            return
        oldest = sorted(pods, key=lambda pod: pod.seniority)
        smallest = sorted(oldest, key=lambda pod: pod.profile.size)[:missing]
        unit = Unit(oldest[:missing], list(lines), whole=True)
        if set(smallest) != set(unit.pods):
            fallback = Unit(smallest, unit.lines, whole=True)
            if fallback.revocable and not unit.revocable:
                yield fallback  # its turn comes with the revocable units
            else:
                unit.fallback = fallback
        yield unit


def anchored_domain(gang: Gang) -> tuple[str, str] | None:
    """The cluster and label value in which the gang's running members are."""
    # Members that were all placed in this round are in one domain, so any of them will do.
    anchor = gang.senior if gang.senior and gang.senior.lane else next(iter(gang.active))
    return gang_domain(anchor.node, gang.uniform_label) if anchor.node else None
