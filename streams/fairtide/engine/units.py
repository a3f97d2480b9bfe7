"""Units: what a round tries to start, one pod or one gang at a time."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice, repeat
from typing import NamedTuple

from fairtide.engine.placement.fit import Fit
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Pod, minds_neighbours
from fairtide.ledger.state.profiles import Profile
from fairtide.model.quantity import Amounts, add_amounts

_NOTHING: Amounts = {}


def total_request(pods: list[Pod]) -> Amounts:
    """What the pods ask for together."""
    total: Amounts = {}
    for pod in pods:
        add_amounts(total, pod.profile.request)
    return total


def _turn(seniority: Entry, handicap_ms: int) -> Entry:
    """Sorts a queue's units of one rank."""
    return (seniority[0] + handicap_ms, *seniority[1:]) if handicap_ms else seniority


class Choice(NamedTuple):
    """A flavor for each of a unit's pods, and what its queue would then be charged."""

    flavor: str  # of all that can use it
    fits: Mapping[Profile, Fit]
    charges: Mapping[Profile, Amounts]
    request: Amounts
    accelerators: tuple[str, ...]
    unaccelerated: Amounts


class Unit:
    """Pods that start together or not at all."""

    __slots__ = (
        "accelerators", "alike", "borrows", "choice", "choices", "fallback", "fit", "gang", "gate",
        "kind", "limit_seconds", "lines", "may_preempt", "pods", "queue", "rank", "reach",
        "request", "restrained", "revocable", "seniority", "turn", "unaccelerated", "whole",
    )  # fmt: skip

    def __init__(self, pods: list[Pod], lines: list[Line], fit: Fit, *, whole: bool) -> None:
        key = lines[0].key
        self.pods = pods
        self.lines = lines  # that share its verdict
        self.fit = fit  # of its largest pod
        self.reach = fit  # the same, whichever flavor is chosen
        self.choices: tuple[Choice, ...] = ()  # if it would be charged for a flavor
        self.choice: Choice | None = None  # the one that it is being tried with
        self.gate: Callable[[Pod], list[Fit]] | None = None  # where a member may go, by now
        self.queue = key.queue
        self.gang: Gang | None = pods[0].gang
        self.whole = whole  # it takes its gang to the minimum
        self.fallback: Unit | None = None  # other members that would do, if these don't fit
        # Units of one kind have the same nodes open to them, whatever their queues.
        self.kind: Fit | None = None
        self.alike: Fit | None = None  # the kind of each pod, also of a gang that is so simple
        self.borrows: tuple[str, ...] = ()  # the holds whose room it is being tried in
        self.seniority: Entry = pods[0].seniority
        self.request, self.accelerators = key.profile.request, key.profile.accelerators
        self.unaccelerated = _NOTHING  # what a gang's members without any ask for
        self.rank, self.revocable = key.profile.rank, key.profile.revocable
        self.restrained = key.restrained
        self.may_preempt = not (key.patient or key.profile.shape.never_preempts)
        self.limit_seconds = lines[0].limit_seconds
        if whole and self.gang is not None:
            self.seniority = (self.gang.age_ms, *min([pod.seniority for pod in pods])[1:])
            if len(lines) == 1:
                self.request = {name: len(pods) * amount for name, amount in key.profile.items}
            else:
                self._take_in_unlike_members()
        self.turn = _turn(self.seniority, max([line.handicap_ms for line in lines]))

    def _take_in_unlike_members(self) -> None:
        profiles = {pod.profile for pod in self.pods}
        self.request = total_request(self.pods)
        self.accelerators = tuple(sorted({r for each in profiles for r in each.accelerators}))
        self.unaccelerated = total_request([p for p in self.pods if not p.profile.accelerators])
        limits_seconds = [line.limit_seconds for line in self.lines]
        self.limit_seconds = max(limits_seconds) if all(limits_seconds) else 0
        self.rank = min(profile.rank for profile in profiles)
        self.revocable = any(profile.revocable for profile in profiles)
        self.restrained = any(line.key.restrained for line in self.lines)
        self.may_preempt = not (
            any(line.key.patient for line in self.lines)
            or any(profile.shape.never_preempts for profile in profiles)
        )

    def on(self, choice: Choice | None) -> "Unit":
        """A copy that has no choice left to make, and so is tried as any other unit is."""
        unit = Unit.__new__(Unit)
        for name in Unit.__slots__:
            setattr(unit, name, getattr(self, name))
        unit.choices, unit.choice, unit.fallback = (), choice, None
        if choice is not None:
            unit.fit = next(iter(choice.fits.values()))
            unit.kind, unit.alike = self.kind and unit.fit, self.alike and unit.fit
            unit.request, unit.accelerators = choice.request, choice.accelerators
            unit.unaccelerated = choice.unaccelerated
        return unit

    def charge(self, pods: list[Pod]) -> Amounts:
        """What its queue would be charged for these of its pods."""
        if self.choice is None:
            return total_request(pods)
        total: Amounts = {}
        for pod in pods:
            add_amounts(total, self.choice.charges[pod.profile])
        return total

    @property
    def id(self) -> str:
        """As holds name it."""
        return self.gang.unit if self.whole and self.gang else self.pods[0].id

    @property
    def title(self) -> str:
        """`namespace/name` of the gang or the pod."""
        return self.gang.title if self.whole and self.gang else self.pods[0].title

    @property
    def may_span(self) -> bool:
        """Whether its pods could be spread over flavors in a way that none of its choices has."""
        return len(self.choices) > 1 and len(self.pods) > 1

    @property
    def prefers(self) -> bool:
        """Whether any of its lines has preferences."""
        return any(line.key.profile.prefers for line in self.lines)

    @property
    def repairs(self) -> bool:
        """Whether it mends a gang that runs below its minimum."""
        return self.whole and self.gang is not None and bool(self.gang.active)

    def advance(self) -> bool:
        """Become the next unit like this one. False if there is none."""
        return False


class LineUnit(Unit):
    """Each pod of a line in turn, from the oldest. It lasts as long as its line."""

    __slots__ = ("_entries", "_index", "_line")

    def __init__(self, line: Line, fit: Fit) -> None:
        super().__init__([oldest(line)], [line], fit, whole=False)
        self._line, self._entries, self._index = line, line.entries, 0
        particular = self.gang or line.key.held_as or minds_neighbours(oldest(line))
        self.kind = self.alike = None if particular else fit

    def rewind(self) -> bool:
        """Become the line's oldest pod that this round hasn't assumed. False if there is none."""
        self._index, self.limit_seconds = -1, self._line.limit_seconds
        return self.advance()

    def turns(self) -> Iterator[Entry]:
        """Of this pod and those that `advance` would reach. Each ends with its pod."""
        turns = (e for e in islice(self._entries, self._index, None) if e[-1].node is None)
        handicap_ms = self._line.handicap_ms
        return map(_turn, turns, repeat(handicap_ms)) if handicap_ms else turns

    def advance(self) -> bool:
        """Move on to the next such pod."""
        entries, index = self._entries, self._index + 1
        while index < len(entries):
            entry = entries[index]
            if entry[-1].node is None:
                self._index, self.pods, self.seniority = index, [entry[-1]], entry
                handicap_ms = self._line.handicap_ms
                self.turn = _turn(entry, handicap_ms) if handicap_ms else entry
                return True
            index += 1
        return False
