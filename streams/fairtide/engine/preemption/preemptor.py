"""Preemption: the best plan for a unit that doesn't fit, or none."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from operator import le
from typing import NamedTuple

from fairtide.engine.fairness.costs import NOTHING, Cost
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.gangs.domains import survey_of
from fairtide.engine.packing import ANYWHERE, Packer, Within
from fairtide.engine.placement.eligibility import Items, has_room
from fairtide.engine.preemption.claim import Claim
from fairtide.engine.preemption.outlook import could_free_enough
from fairtide.engine.preemption.prices import VictimPrices
from fairtide.engine.preemption.reprieve import Reprieve
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.topology.survey import Price
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Pod, minds_neighbours
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.reasons import Cause, Wait

# A gang's domains are tried in order until this many have given a plan.
_DOMAINS_COMPARED = 8
_PREFERRED_TRIED = 3  # of each level, for a gang that already has a plan

_Claimer = Callable[[Within], Plan | None]


class _Failure(NamedTuple):
    queue: Queue
    pods: int
    items: Items  # of each
    costs: tuple[Cost, Cost]  # the queue's, without the unit and with it


class Preemptor:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        packer: Packer,
        victims: Victims,
        limits: Limits,
        searches: SearchLimit,
        transaction: Transaction,
    ) -> None:
        self.reprieve = Reprieve(packer.fits, transaction, limits)
        self._packer, self._victims, self._limits = packer, victims, limits
        self._ledger, self._searches, self._transaction = ledger, searches, transaction
        self._failed: defaultdict[object, list[_Failure]] = defaultdict(list)
        self._last_winner: Unit | None = None
        cap = ledger.policy.preemption.max_evictions_per_minute
        self._budget = cap and cap - sum(each.count for each in ledger.clock.evictions)

    def plan(
        self, unit: Unit, domains: Sequence[Within], *, only_for_room: bool
    ) -> Plan | Blocked | None:
        """A plan that is assumed in the transaction, and none of whose victims can be spared."""
        victims = self._victims
        # The quick test would only repeat the search's first step for a line that keeps winning.
        is_winning = unit is self._last_winner and unit.may_preempt
        if not domains or (unit.alike and not is_winning and victims.are_out_of_reach(unit)):
            return None
        if not only_for_room or unit.alike is None:
            return self._plan(unit, domains, for_room=only_for_room)
        if (note := self._new_failure(unit)) is None:
            return None
        found = victims.found
        plan = self._plan(unit, domains, for_room=True)
        self._last_winner = unit if isinstance(plan, Plan) else None
        if plan is None and domains is ANYWHERE and victims.found > found:
            note[0].append(note[1])
        return plan

    def _new_failure(self, unit: Unit) -> tuple[list[_Failure], _Failure] | None:
        """Where a unit has failed, a larger one of a sibling that costs no less would fail too.

        None for such a unit. Otherwise, the list to note its own failure in, and the note.
        """
        queue, profile, count = unit.queue, unit.pods[0].profile, len(unit.pods)
        rules = self._victims.grounds
        is_newcomer = rules.newcomers.has_waited(unit) and rules.newcomers.could_be_in(queue)
        # These have grounds that a sibling lacks.
        on_its_own = queue.reservation or is_newcomer or rules.mode != "all"
        family = queue if on_its_own else queue.parent
        failed = self._failed[family, is_newcomer, unit.rank, rules.claimant_kind(unit)]
        costs = None
        for its_queue, its_count, items, (now, then) in failed:
            if count >= its_count and has_room(profile.request, items):
                if its_queue is queue:
                    return None
                costs = costs or self._costs_of(unit)
                if costs[0] >= now and costs[1] >= then:
                    return None
        return failed, _Failure(queue, count, profile.items, costs or self._costs_of(unit))

    def _costs_of(self, unit: Unit) -> tuple[Cost, Cost]:
        cost, queue = self._victims.grounds.cost, unit.queue
        return cost(queue, NOTHING, unit.revocable), cost(queue, unit.request, unit.revocable)

    def _plan(
        self, unit: Unit, domains: Sequence[Within], *, for_room: bool
    ) -> Plan | Blocked | None:
        known_full = for_room and unit.kind is not None and self._packer.fits.shortcuts
        guests, victims = [] if unit.alike else self._guests_of(unit), self._victims
        if not (guests or unit.alike) and victims.are_out_of_reach(unit):
            return None
        # Unless searches are counted, the quick forms of one find out as much by themselves.
        is_bounded = for_room and self._can_bound(unit, guests)
        is_quick = (known_full or is_bounded) and not self._searches.may_bind
        if not (guests or is_quick or victims.exist_for(unit, unit.request)):
            return None  # before a gang is assumed on trial for nothing
        if unsearched := self._searches.check(unit):
            return unsearched
        if is_bounded and not could_free_enough(self._packer, victims, unit, guests):
            return None
        search = partial(self._search, unit, domains, guests, known_full=known_full)
        refusals = self._victims.budgets.refusals
        if (plan := search()) or self._victims.budgets.refusals == refusals:
            return plan
        return self._past_budgets(search)

    def _can_bound(self, unit: Unit, guests: list[Pod]) -> bool:
        """Whether `could_free_enough` applies, and could save a trial."""
        return (
            self._packer.fits.shortcuts
            and len(unit.lines) == 1
            and (len(unit.pods) > 1 or bool(guests))
            and not (self._victims.budgets.exist or minds_neighbours(unit.pods[0]))
            and not any(guest.owned for guest in guests)
        )

    def _guests_of(self, unit: Unit) -> list[Pod]:
        """From the youngest, who so are the last to be offered a reprieve."""
        guests = self._ledger.guests_of(unit.id)
        return sorted(guests, key=lambda pod: (pod.work_since_ms, pod.seniority), reverse=True)

    def _past_budgets(self, search: Callable[[], Plan | None]) -> Plan | Blocked | None:
        """A reservation's plan in spite of them, if the policy allows; or the one in the way."""
        budgets, rules = self._victims.budgets, self._victims.grounds
        plan = None
        if self._ledger.policy.preemption.reservations_override_budgets:
            budgets.waived_for, rules.prefers_reservation = (Cause.RESERVATION,), True
            plan = search()
            budgets.waived_for, rules.prefers_reservation = (), False
        if plan is not None:
            for each in self._transaction.in_force(plan):
                each.despite_budget = each.cause is Cause.RESERVATION and bool(
                    budgets.passed_by(each)
                )
            return plan
        budgets.waived_for = tuple(Cause)
        plan, budgets.waived_for = search(), ()
        if plan is None:
            return None
        name = min(
            filter(None, map(budgets.passed_by, self._transaction.in_force(plan))), default=""
        )
        if not name:  # those that passed a budget have been spared
            return plan
        self._transaction.undo(plan)
        return Blocked(Wait.DISRUPTION_BUDGET, name)

    def _search(
        self, unit: Unit, domains: Sequence[Within], guests: list[Pod], *, known_full: bool
    ) -> Plan | None:
        if unit.gang is not None and unit.gang.topology:
            return self._search_by_topology(unit, guests)
        if len(domains) == 1:
            return self._claim(unit, domains[0], guests, known_full=known_full)
        return self._least_harmful(domains, partial(self._claim, unit, guests=guests))

    def _least_harmful(self, domains: Sequence[Within], claim: _Claimer) -> Plan | None:
        harms: list[tuple[tuple[int, int, int], int]] = []
        for index, within in enumerate(domains):
            if plan := claim(within):
                harms.append((self.harm(plan), index))
                self._transaction.undo(plan)
                if len(harms) == _DOMAINS_COMPARED:
                    break
        return claim(domains[min(harms)[1]]) if harms else None

    def _search_by_topology(self, unit: Unit, guests: list[Pod]) -> Plan | None:
        """In the required domain that loses the least, or a preferred one that loses no more."""
        survey = survey_of(self._packer.fits, unit)
        price = VictimPrices(self._packer, self._victims, unit)
        claim = partial(self._claim, unit, guests=guests, price=price)
        required = [domain.nodes for domain in survey.required(price)]
        if len(required) == 1:
            search = partial(claim, required[0])
        else:
            search = partial(self._least_harmful, required, claim)
        plan = search()
        if plan is not None and (depths := survey.scope.preferred_depths):
            harm = self.harm(plan)
            self._transaction.undo(plan)
            cheapest = (survey.of_depth(depth, price)[:_PREFERRED_TRIED] for depth in depths)
            preferred = (domain.nodes for domain in chain.from_iterable(cheapest))
            plan = self._no_worse_than(harm, preferred, claim) or search()
        if plan is not None:
            # Pods took nodes in the order of their victims, which knows no ranks or levels.
            self._packer.seat_again(unit, plan)
            self.reprieve.spare_own(plan.evictions)
        return plan

    def _no_worse_than(
        self, harm: tuple[int, int, int], domains: Iterable[Within], claim: _Claimer
    ) -> Plan | None:
        for within in domains:
            if plan := claim(within):
                if all(map(le, self.harm(plan), harm)):
                    return plan
                self._transaction.undo(plan)
        return None

    def harm(self, plan: Plan) -> tuple[int, int, int]:
        """Sorts plans: by the highest rank of their victims, the work lost, and their number."""
        victims = [eviction.pod for eviction in self._transaction.in_force(plan)]
        top_rank = max((pod.profile.rank for pod in victims), default=-(2**40))
        return top_rank, sum(self._victims.work.own(pod) for pod in victims), len(victims)

    def _claim(
        self,
        unit: Unit,
        within: Within,
        guests: list[Pod],
        *,
        known_full: bool = False,
        price: Price | None = None,
    ) -> Plan | None:
        claim = Claim(
            unit, within, self._packer, self._victims, self._limits, self._transaction, price
        )
        plan = claim.run(guests, known_full=known_full)
        if plan is not None and not (known_full and len(plan.evictions) == 1):
            self.reprieve.spare_own(plan.evictions)
        return plan

    @property
    def over_budget(self) -> bool:
        """Whether the transaction passes the cap on evictions a minute."""
        return self._budget is not None and self._transaction.stopped_count > max(self._budget, 0)

    @property
    def may_stop_another(self) -> bool:
        """Whether one more eviction stays within it."""
        return self._budget is None or self._transaction.stopped_count < self._budget

    def forget_failures(self) -> None:
        """A search that failed may succeed now."""
        self._failed.clear()

    def note(self, plan: Plan) -> None:
        """A plan was kept."""
        if plan.locked:
            self.forget_failures()
        if plan.evictions and not plan.is_swap:
            self._spare_around(plan)

    def _spare_around(self, plan: Plan) -> None:
        """The plan may have freed more than it took, so earlier victims there may now stay."""
        nodes = dict.fromkeys(eviction.node for eviction in plan.evictions)
        earlier = [
            eviction
            for node in nodes
            for eviction in self._transaction.evicted_on[node].values()
            if eviction.plan is not plan
        ]
        self.reprieve.spare_with_gangs(earlier)
