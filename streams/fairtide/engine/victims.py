"""Possible victims in the order they are taken: lowest rank, costliest queue, least work lost."""

import heapq
from collections.abc import Iterator
from itertools import chain, groupby
from operator import attrgetter, itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from fairtide.engine.costs import Cost, Costs
from fairtide.engine.draft import Draft, Plan
from fairtide.engine.grounds import Ground, Grounds
from fairtide.engine.units import Unit
from fairtide.engine.work import Work
from fairtide.ledger import Ledger
from fairtide.ledger.pods import Pod, Presence
from fairtide.ledger.queues import Queue
from fairtide.model.policy import HOUR_MS, to_ms
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Cause

if TYPE_CHECKING:
    from sortedcontainers import SortedList

    from fairtide.ledger.pods import Entry

# Minus the work lost, then the pod's entry in its lane: the greatest goes first.
Candidate = tuple[int, "Entry"]


class Bracket(NamedTuple):
    """A leaf's pods of one rank, against which a claimant has grounds."""

    order: tuple[int, list[Cost]]  # rank, then minus each cost down the path
    leaf: Queue
    ground: Ground

    @property
    def rank(self) -> int:
        """Of its pods."""
        return self.order[0]


class _Ranking:
    """A bracket's running pods, merged from its lanes only as far as anyone looks."""

    __slots__ = ("rest", "seen", "start")

    def __init__(self, rest: Iterator[Candidate]) -> None:
        self.rest = rest
        self.seen: list[Candidate] = []
        self.start = 0  # those before it are evicted


class Victims:
    """For one round."""

    def __init__(self, ledger: Ledger, draft: Draft, costs: Costs, grounds: Grounds) -> None:
        self.grounds = grounds
        self.work = Work(costs, ledger.now_ms)
        self._now_ms = ledger.now_ms
        self._long_run_ms = to_ms(ledger.policy.preemption.long_run_hours, HOUR_MS)
        self._leaves_by_rank = ledger.pods.leaves_by_rank
        self._draft = draft
        self._costs = costs
        self._rankings: dict[tuple[Queue, int, bool], _Ranking] = {}
        self._plans: list[Plan] = []  # kept, and not yet entered below
        self._fresh: dict[int, dict[Queue, list[Pod]]] = {}  # booked in this round, by rank
        self._exposed: dict[tuple[int, bool], list[tuple[Cost, Queue]]] = {}

    def note(self, plan: Plan) -> None:
        """A plan was kept, so queues hold other amounts and its pods may be displaced."""
        self._plans.append(plan)

    def _catch_up(self) -> None:
        for plan in self._plans:
            for pod in () if plan.locked else plan.pods:
                assert pod.queue is not None
                self._fresh.setdefault(pod.profile.rank, {}).setdefault(pod.queue, []).append(pod)
        self._plans.clear()
        self._exposed.clear()

    def has_prey(self, unit: Unit) -> bool:
        """Whether the unit has grounds against any pod that may go."""
        brackets = self._brackets(unit, unit.request)
        return any(next(self.walk([bracket]), None) for bracket in brackets)

    def brackets(self, unit: Unit, pending: Amounts) -> list[Bracket]:
        """All that the unit has grounds against at the moment, in order."""
        return sorted(self._brackets(unit, pending), key=lambda each: (each.order, each.leaf.name))

    def _brackets(self, unit: Unit, pending: Amounts) -> Iterator[Bracket]:
        if self._plans:
            self._catch_up()
        reach = self.grounds.reach(unit)
        for rank in sorted(self._leaves_by_rank.keys() | self._fresh.keys()):
            if reach is not None and rank > reach:
                return
            for leaf in (
                self._leaves(rank) if rank < unit.rank else self._rivals(unit, pending, rank)
            ):
                if bracket := self.bracket(unit, pending, leaf, rank):
                    yield bracket

    def _leaves(self, rank: int) -> list[Queue]:
        leaves = {*self._leaves_by_rank.get(rank, ()), *self._fresh.get(rank, ())}
        return sorted(leaves, key=attrgetter("name"))

    def _rivals(self, unit: Unit, pending: Amounts, rank: int) -> list[Queue]:
        """The leaves that a unit of no higher rank might have grounds against.

        A trial only lowers what they hold, so a list made before one still leaves out nobody.
        """
        cost, batch, top = self._costs.cost, unit.revocable, unit.queue.path[0]
        exposed = self._exposed.get((rank, batch))
        if exposed is None:
            leaves = [q for q in self._leaves(rank) if self.grounds.is_exposed(q, batch=batch)]
            exposed = [(cost(leaf.path[0], revocable=batch), leaf) for leaf in leaves]
            self._exposed[rank, batch] = exposed
        mine = -1 if top.reservation or not exposed else cost(top, pending, revocable=batch)
        return [leaf for theirs, leaf in exposed if theirs > mine or leaf.path[0] is top]

    def bracket(self, unit: Unit, pending: Amounts, leaf: Queue, rank: int) -> Bracket | None:
        """One bracket, if the unit has grounds against it at the moment."""
        ground = self.grounds.against(unit, pending, leaf, rank)
        if ground is None:
            return None
        costs = [-self._costs.cost(queue, revocable=unit.revocable) for queue in leaf.path]
        return Bracket((rank, costs), leaf, ground)

    def may_go(self, pod: Pod, ground: Ground) -> bool:
        """Whether nothing about the pod itself protects it."""
        if pod.node is None or pod.presence is not Presence.STAYING:
            return False
        if not (pod.profile.class_policy.preemptible or ground.cause is Cause.YIELDED):
            return False
        if plan := self._draft.placed.get(pod):
            return plan.kept and not plan.locked
        if pod.immune_until_ms > self._now_ms:
            return False
        return not ground.spares_long_runs or self._now_ms - pod.work_since_ms <= self._long_run_ms

    def walk(self, brackets: list[Bracket]) -> Iterator[tuple[Pod, int]]:
        """The brackets' pods that may go, each with its rank."""
        for _, group in groupby(brackets, key=itemgetter(0)):
            equals = list(group)
            rank = equals[0].rank
            ground_of = {bracket.leaf: bracket.ground for bracket in equals}
            fresh = (reversed(self._fresh.get(rank, {}).get(b.leaf, ())) for b in equals)
            rankings = [self._ranked(bracket) for bracket in equals]
            running = rankings[0] if len(equals) == 1 else heapq.merge(*rankings, reverse=True)
            for pod in chain(*fresh, (entry[-1] for _, entry in running)):
                assert pod.queue is not None
                if self.may_go(pod, ground_of[pod.queue]):
                    yield pod, rank

    def _ranked(self, bracket: Bracket) -> Iterator[Candidate]:
        key = (bracket.leaf, bracket.rank, bracket.ground.spares_long_runs)
        ranking = self._rankings.get(key)
        if ranking is None:
            ranking = self._rankings[key] = _Ranking(self._merge_lanes(*key))
        seen, evicted = ranking.seen, self._draft.evicted
        while ranking.start < len(seen):
            eviction = evicted.get(seen[ranking.start][1][-1])
            if eviction is None or not eviction.plan.kept:
                break
            ranking.start += 1
        for index in range(ranking.start, len(seen)):
            yield seen[index]
        for candidate in ranking.rest:
            seen.append(candidate)
            yield candidate

    def _merge_lanes(self, leaf: Queue, rank: int, recent_only: bool) -> Iterator[Candidate]:
        earliest: Any = (self._now_ms - self._long_run_ms,) if recent_only else None
        lanes = [
            self._members(lane) if lane[0][-1].gang else self._by_work(lane, earliest)
            for lane in leaf.lanes.get(rank, {}).values()
        ]
        return heapq.merge(*lanes, reverse=True)

    def _members(self, lane: "SortedList[Entry]") -> Iterator[Candidate]:
        lost = self.work.lost(lane[-1][-1])
        return ((-lost, entry) for entry in reversed(lane))

    def _by_work(self, lane: "SortedList[Entry]", earliest: Any) -> Iterator[Candidate]:
        now_ms, rate = self._now_ms, self.work.rate(lane[0][-1])
        entries = lane.irange(earliest, reverse=True)
        return ((min(entry[0] - now_ms, 0) * rate, entry) for entry in entries)
