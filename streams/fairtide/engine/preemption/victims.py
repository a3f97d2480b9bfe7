"""Possible victims in the order they are taken: lowest rank, costliest queue, least work lost."""

import heapq
import math
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, islice
from operator import itemgetter
from typing import NamedTuple

from fairtide.engine.fairness.costs import NOTHING, Cost, Costs
from fairtide.engine.preemption.budgets import Budgets
from fairtide.engine.preemption.rules import Ground, PreemptionRules, View
from fairtide.engine.preemption.work import Work
from fairtide.engine.transaction import Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.objects import STAYING, Gang, Pod, is_indispensable
from fairtide.ledger.state.queues import Queue
from fairtide.model.policy import HOUR_MS, to_ms
from fairtide.model.quantity import Amounts
from fairtide.model.reasons import Cause

# Minus the work lost, then the pod's entry in its lane: the greatest goes first.
Candidate = tuple[int, Entry]
_ENTRY, _POD = itemgetter(1), itemgetter(-1)
_FAIR_SHARE = Cause.FAIR_SHARE


class Bracket(NamedTuple):
    """A leaf's pods of one rank, against which a claimant has grounds."""

    order: tuple[int, list[Cost]]  # rank, then minus each cost down the path
    leaf: Queue
    ground: Ground

    @property
    def rank(self) -> int:
        """Of its pods."""
        return self.order[0]


_Ranked = tuple[list[Cost], str, Queue]  # minus each cost down the leaf's path, and its name


class _CostRanking:
    """Leaves from the costliest, as they were at a position in the transaction's journal."""

    __slots__ = ("entries", "order", "position")

    def __init__(self) -> None:
        self.order: list[_Ranked] = []
        self.entries: dict[Queue, _Ranked] = {}
        self.position = 0


class _Ranking:
    """A bracket's running pods, merged from its lanes only as far as anyone looks."""

    __slots__ = ("rest", "seen", "start")

    def __init__(self, rest: Iterator[Candidate]) -> None:
        self.rest = rest
        self.seen: list[Candidate] = []
        self.start = 0  # those before it are evicted


class Victims:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        transaction: Transaction,
        costs: Costs,
        grounds: PreemptionRules,
        *,
        shortcuts: bool,
    ) -> None:
        self._skips = shortcuts
        self.grounds = grounds
        self.budgets = Budgets(ledger, transaction)
        self.spares_protected_runs = True  # but not when asked what stands in a unit's way
        self._policy = ledger.policy.preemption
        self.work = Work(costs, ledger.now_ms)
        self._now_ms = ledger.now_ms
        self._long_run_ms = to_ms(ledger.policy.preemption.long_run_hours, HOUR_MS)
        self._leaves_by_rank = ledger.pods.running.leaves_by_rank
        self._ranks = list(ledger.pods.running.ranks)  # at which any pod may be left
        self._taken: defaultdict[int, set[Pod]] = defaultdict(set)  # by kept plans, by rank
        self._counts: dict[int, int] = {}  # of the running pods, by rank
        self._victims_seen = 0
        self.found = 0  # how often a search has met one
        self._lanes_of = ledger.pods.running.lanes_of
        self._transaction = transaction
        self._rankings: dict[tuple[Queue, int, bool], _Ranking] = {}
        self._plans_seen = 0
        self._groundless: dict[object, bool] = {}
        self._groundless_at = 0  # in the transaction's journal of charges
        self._fresh: dict[int, dict[Queue, list[Pod]]] = {}  # assumed in this round, by rank
        self._by_costs: dict[tuple[int, View, bool], _CostRanking] = {}

    def _catch_up(self) -> None:
        """Plans were kept, so queues hold other amounts and their pods may be displaced."""
        transaction = self._transaction
        for plan in transaction.kept[self._plans_seen :]:
            for pod in () if plan.locked else plan.pods:
                assert pod.queue is not None
                rank = pod.profile.rank
                if rank not in self._fresh:
                    self._list_rank(rank, listed=True)
                self._fresh.setdefault(rank, {}).setdefault(pod.queue, []).append(pod)
                transaction.charged.append(pod.queue)
        self._plans_seen = len(transaction.kept)
        for pod in transaction.victims[self._victims_seen :] if self._skips else ():
            if pod.is_ranked:
                self._note_victim(pod)
        self._victims_seen = len(transaction.victims)

    def _note_victim(self, pod: Pod) -> None:
        """Later claimants needn't walk past the pods, and whole ranks, that are taken."""
        rank, eviction = pod.profile.rank, self._transaction.evicted.get(pod)
        if eviction is not None and eviction.plan.kept:
            self._taken[rank].add(pod)
        else:
            self._taken[rank].discard(pod)
            for recent_only in (False, True):
                if pod.queue and (ranking := self._rankings.get((pod.queue, rank, recent_only))):
                    ranking.start = 0
        if rank not in self._counts:
            lanes = (self._lanes_of[leaf][rank].values() for leaf in self._leaves_by_rank[rank])
            self._counts[rank] = sum(len(lane.in_order()) for lane in chain(*lanes))
        is_left = rank in self._fresh or len(self._taken[rank]) < self._counts[rank]
        self._list_rank(rank, listed=is_left)

    def _list_rank(self, rank: int, *, listed: bool) -> None:
        at = bisect_left(self._ranks, rank)
        was_listed = self._ranks[at : at + 1] == [rank]
        if listed != was_listed:
            self._ranks[at : at + was_listed] = [rank] * listed

    def brackets(self, unit: Unit, pending: Amounts) -> Iterator[Bracket]:
        """All that the unit has grounds against, in order. Undo a trial before taking the next."""
        if self._plans_seen < len(self._transaction.kept):
            self._catch_up()
        reach, view = self.grounds.reach(unit), self.grounds.view(unit)
        for rank in self._ranks:
            if reach is not None and rank > reach:
                return
            # A unit that would cost as much as a whole branch has grounds only within its own.
            top, least = unit.queue.path[0], math.inf
            if rank == unit.rank and reach is not None:
                least = -self.grounds.cost_to_pass(top, pending, view)
            for costs, _, leaf in self._by_cost(rank, view, only_above=rank >= unit.rank):
                if costs[0] < least or leaf.path[0] is top:
                    if ground := self.grounds.against(unit, pending, leaf, rank):
                        yield Bracket((rank, costs), leaf, ground)
                elif not top.children:
                    break

    def _by_cost(self, rank: int, view: View, *, only_above: bool) -> list[_Ranked]:
        """The leaves with pods of a rank, from the costliest."""
        key, journal = (rank, view, only_above), self._transaction.charged
        ranking = self._by_costs.get(key)
        if ranking is None:
            ranking = self._by_costs[key] = _CostRanking()
            changed = {*self._leaves_by_rank.get(rank, ()), *self._fresh.get(rank, ())}
        else:
            branches = {leaf.path[0] for leaf in journal[ranking.position :]}
            changed = {leaf for top in branches for leaf in top.leaves()}
        ranking.position = len(journal)
        running, fresh = self._leaves_by_rank.get(rank, ()), self._fresh.get(rank, ())
        for leaf in changed:
            if entry := ranking.entries.pop(leaf, None):
                ranking.order.remove(entry)
            if (leaf in running or leaf in fresh) and (
                not only_above or self.grounds.standing(leaf, view).is_above
            ):
                entry = ranking.entries[leaf] = (self._minus_costs(leaf, view), leaf.name, leaf)
                insort(ranking.order, entry)
        return ranking.order

    def _minus_costs(self, leaf: Queue, view: View) -> list[Cost]:
        return [-self.grounds.standing(queue, view).cost for queue in leaf.path]

    def bracket(self, unit: Unit, pending: Amounts, leaf: Queue, rank: int) -> Bracket | None:
        """One bracket, if the unit has grounds against it at the moment."""
        ground = self.grounds.against(unit, pending, leaf, rank)
        if ground is None:
            return None
        return Bracket((rank, self._minus_costs(leaf, self.grounds.view(unit))), leaf, ground)

    def may_go(self, pod: Pod, ground: Ground) -> bool:
        """Whether nothing about the pod itself protects it."""
        if pod.node is None or pod.presence is not STAYING:
            return False
        if not (pod.profile.class_policy.preemptible or ground.cause is Cause.YIELDED):
            return False
        if ground.spares_users_of and set(ground.spares_users_of) & {*pod.charge.accelerators}:
            return False
        if plan := self._transaction.placed.get(pod):
            return plan.kept and not plan.locked
        if pod.immune_until_ms > self._now_ms and self.spares_protected_runs:
            return False
        if ground.cause is _FAIR_SHARE and self.spares_protected_runs:
            if ground.spares_long_runs and self._now_ms - pod.work_since_ms > self._long_run_ms:
                return False
            if (pod.memory or pod.waited_seconds) and self._now_ms < pod.protected_until_ms(
                self._policy
            ):
                return False
        return True

    def walk(self, brackets: Iterable[Bracket]) -> Iterator[tuple[Pod, int]]:
        """The brackets' pods that may go, each with its rank. Of a rank, owners come last."""
        owners: list[tuple[Pod, int]] = []
        budgets = self.budgets
        for (rank, _), group in groupby(brackets, key=itemgetter(0)):
            if owners and owners[0][1] != rank:
                yield from owners
                owners = []
            equals = list(group)
            ground_of = {bracket.leaf: bracket.ground for bracket in equals}
            for pod in self._pods_of(equals, rank):
                ground = ground_of[pod.queue]  # type: ignore[index]
                if self.may_go(pod, ground):
                    self.found += 1
                    if budgets.exist and not budgets.allow((pod,), ground.cause):
                        continue
                    if pod.owned:
                        owners.append((pod, rank))
                    else:
                        yield pod, rank
        yield from owners

    def firsts(self, unit: Unit) -> Iterator[tuple[Pod, Ground]]:
        """A single pod's first victim, again and again, if each goes for a pod of its line."""
        request, against = unit.request, self.grounds.against
        front = list(islice(self.brackets(unit, request), 2))
        # As its queue grows, grounds only dwindle, but for those within a reservation of its own.
        if front and not unit.queue.reservation and all(b.rank > front[0].rank for b in front[1:]):
            (rank, _), leaf, ground = front[0]
            for pod, _ in self.walk(front[:1]):
                yield pod, ground
                if against(unit, request, leaf, rank) != ground:
                    return
            return
        while found := next(self.walk(self.brackets(unit, request)), None):
            pod, rank = found
            assert pod.queue is not None
            if (its_ground := against(unit, request, pod.queue, rank)) is None:
                return
            yield pod, its_ground

    def _pods_of(self, equals: list[Bracket], rank: int) -> Iterable[Pod]:
        rankings = [self._ranked(bracket) for bracket in equals]
        merged = rankings[0] if len(equals) == 1 else heapq.merge(*rankings, reverse=True)
        running = map(_POD, map(_ENTRY, merged))
        if (fresh := self._fresh.get(rank)) is None:
            return running
        return chain(*[reversed(fresh.get(bracket.leaf, ())) for bracket in equals], running)

    def are_out_of_reach(self, unit: Unit) -> bool:
        """A quick test: true only if the unit has grounds against nobody, whatever its size."""
        if not unit.may_preempt:
            return True
        if not self._skips or unit.queue.path[0].summed_reservation:
            return False
        if self._groundless_at != (position := len(self._transaction.charged)):
            self._groundless_at, self._groundless = position, {}
        key = (unit.queue, unit.rank, unit.restrained, self.grounds.view(unit))
        if (known := self._groundless.get(key)) is None:
            known = self._groundless[key] = next(self.brackets(unit, NOTHING), None) is None
        return known

    def exist_for(self, unit: Unit, pending: Amounts) -> bool:
        """Whether the unit has grounds against any pod that may go, budgets aside."""
        found = self.found
        next(self.walk(self.brackets(unit, pending)), None)
        return self.found > found

    def _ranked(self, bracket: Bracket) -> Iterator[Candidate]:
        recent_only = bracket.ground.spares_long_runs and self.spares_protected_runs
        key = (bracket.leaf, bracket.rank, recent_only)
        ranking = self._rankings.get(key)
        if ranking is None:
            ranking = self._rankings[key] = _Ranking(self._merge_lanes(*key))
        seen, taken = ranking.seen, self._taken.get(bracket.rank, ())
        while ranking.start < len(seen) and seen[ranking.start][1][-1] in taken:
            ranking.start += 1
        for index in range(ranking.start, len(seen)):
            yield seen[index]
        for candidate in ranking.rest:
            seen.append(candidate)
            yield candidate

    def _merge_lanes(self, leaf: Queue, rank: int, recent_only: bool) -> Iterator[Candidate]:
        earliest_ms = self._now_ms - self._long_run_ms if recent_only else -1
        lanes = [
            self._members(lane.in_order())
            if isinstance(key, Gang)
            else self._by_work(lane.in_order(), earliest_ms)
            for key, lane in self._lanes_of.get(leaf, {}).get(rank, {}).items()
        ]
        return lanes[0] if len(lanes) == 1 else heapq.merge(*lanes, reverse=True)

    def _members(self, entries: list[Entry]) -> Iterator[Candidate]:
        lost = self.work.lost(youngest := entries[-1][-1])
        if youngest.gang.quorum:
            entries = sorted(entries, key=lambda entry: not is_indispensable(entry[-1]))
        return ((-lost, entry) for entry in reversed(entries))

    def _by_work(self, entries: list[Entry], earliest_ms: int) -> Iterator[Candidate]:
        now_ms, rate = self._now_ms, self.work.rate(entries[0][-1])
        for entry in reversed(entries):
            if entry[0] < earliest_ms:
                return
            yield (entry[0] - now_ms) * rate if entry[0] < now_ms else 0, entry
