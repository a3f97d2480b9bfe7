"""Preemption: the best plan for a unit that doesn't fit, or none."""

from collections import defaultdict
from collections.abc import Sequence

from fairtide.engine.fairness.costs import Cost
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.packing import ANYWHERE, Packer, Within
from fairtide.engine.placement.eligibility import Items, has_room
from fairtide.engine.placement.fit import Fit
from fairtide.engine.preemption.claim import Claim
from fairtide.engine.preemption.reprieve import Reprieve
from fairtide.engine.preemption.victims import Victims
from fairtide.engine.search_limit import SearchLimit
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.profiles import Blocked

# A gang's domains are tried in order until this many have given a plan.
_DOMAINS_COMPARED = 8

_Failure = tuple[Cost, int, Items]  # the queue's cost with it, its number of pods, their request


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
        self._packer, self._victims, self._limits, self._transaction = (
            packer,
            victims,
            limits,
            transaction,
        )
        self._searches = searches
        self._failed: defaultdict[object, list[_Failure]] = defaultdict(list)
        cap = ledger.policy.preemption.max_evictions_per_minute
        self._budget = cap and cap - sum(each.count for each in ledger.clock.evictions)

    def plan(
        self, unit: Unit, domains: Sequence[Within], *, only_for_room: bool
    ) -> Plan | Blocked | None:
        """A plan that is assumed in the transaction, and none of whose victims can be spared."""
        if not (unit.may_preempt and domains):
            return None
        if not only_for_room or unit.alike is None:
            return self._plan(unit, domains)
        if (failure := self._new_failure(unit, unit.alike)) is None:
            return None
        plan: Plan | Blocked | None
        known_full = unit.kind is not None and self._packer.fits.shortcuts
        if known_full and not self._searches.may_bind:
            plan = self._claim(unit, None, known_full=True)
        else:
            plan = self._plan(unit, domains, known_full=known_full)
        if plan is None and domains is ANYWHERE:
            failure[0].append(failure[1])
        return plan

    def note_victimless(self, unit: Unit) -> None:
        """As `plan`, for a pod that lacks only room, and is known to have no victim."""
        if unit.may_preempt and unit.kind and (failure := self._new_failure(unit, unit.kind)):
            failure[0].append(failure[1])

    def _new_failure(self, unit: Unit, fit: Fit) -> tuple[list[_Failure], _Failure] | None:
        """Where a unit has failed, a larger one of a sibling that costs no less would fail too.

        None for such a unit. Otherwise, the list to note its own failure in, and the note.
        """
        queue, profile, count = unit.queue, unit.pods[0].profile, len(unit.pods)
        family = queue if queue.reservation else queue.parent
        failed = self._failed[family, unit.rank, unit.restrained, fit.eligibility]
        cost = self._victims.costs.cost(queue, unit.request, unit.revocable)
        for least_cost, least_count, items in failed:
            if cost >= least_cost and count >= least_count and has_room(profile.request, items):
                return None
        return failed, (cost, count, profile.items)

    def _plan(
        self, unit: Unit, domains: Sequence[Within], *, known_full: bool = False
    ) -> Plan | Blocked | None:
        if not self._victims.exist_for(unit, unit.request):
            return None  # before a gang is assumed on trial for nothing
        if unsearched := self._searches.check(unit):
            return unsearched
        if len(domains) == 1:
            return self._claim(unit, domains[0], known_full=known_full)
        harms: list[tuple[tuple[int, int, int], int]] = []
        for index, within in enumerate(domains):
            if plan := self._claim(unit, within):
                victims = [eviction.pod for eviction in self._transaction.in_force(plan)]
                self._transaction.undo(plan)
                top_rank = max((pod.profile.rank for pod in victims), default=-(2**40))
                work = sum(self._victims.work.own(pod) for pod in victims)
                harms.append(((top_rank, work, len(victims)), index))
                if len(harms) == _DOMAINS_COMPARED:
                    break
        return self._claim(unit, domains[min(harms)[1]]) if harms else None

    def _claim(self, unit: Unit, within: Within, *, known_full: bool = False) -> Plan | None:
        claim = Claim(unit, within, self._packer, self._victims, self._limits, self._transaction)
        plan = claim.run_for_room() if known_full else claim.run()
        if plan is not None and not (known_full and len(plan.evictions) == 1):
            self.reprieve.spare_own(plan.evictions)
        return plan

    @property
    def over_budget(self) -> bool:
        """Whether the transaction passes the cap on evictions a minute."""
        return self._budget is not None and self._transaction.stopped_count > max(self._budget, 0)

    def note(self, plan: Plan) -> None:
        """A plan was kept."""
        if plan.locked:
            self._failed.clear()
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
