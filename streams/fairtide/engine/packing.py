"""Finding nodes for a unit's pods: all of them, or none."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from functools import partial
from itertools import chain, islice
from operator import attrgetter

from fairtide.engine.choosing import Chooser, standing_of
from fairtide.engine.gangs.domains import ANYWHERE, RankedDomains, domains_for, survey_of
from fairtide.engine.gangs.mixed import GaveUpError
from fairtide.engine.gangs.mixed_packing import MixedPacking, can_search
from fairtide.engine.placement.eligibility import copies_in, has_room
from fairtide.engine.placement.filter import copies_beyond_hold
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.search import Within
from fairtide.engine.topology.nesting import Nesting
from fairtide.engine.topology.openings import Openings, candidates
from fairtide.engine.topology.ranks import trades_for_rank
from fairtide.engine.topology.room import When
from fairtide.engine.topology.seating import Seating
from fairtide.engine.topology.survey import Survey, no_price
from fairtide.engine.topology.ways import ways_to_count
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod

__all__ = ["ANYWHERE", "Packer", "PlanSeater", "Within", "standing_of"]

NodeChooser = Callable[[Pod], Node | None]

# Unlike members are packed from the largest. If that fails, the one left over goes first next time.
_MEMBER_ORDERS = 4
_HOMES_TRIED = 16  # for members that share a claim
_PROFILE = attrgetter("profile")


class Packer(Chooser):
    """For one round."""

    def __init__(self, fits: FitIndex, transaction: Transaction, ledger: Ledger) -> None:
        super().__init__(fits, ledger)
        self.transaction = transaction
        self.gave_up = False  # the last `fit_in_room` can't say that there is no way
        self._holds, self._search_steps = ledger.pods.holds, ledger.policy.gangs.max_search_steps

    def pack_in_room(self, unit: Unit, plan: Plan, within: Within, *, soon: bool) -> bool:
        """`pack`, on the nodes that the pods prefer or, if not all fit then, as if they didn't."""
        choose = partial(self.choose, unit, within=within, soon=soon)
        if self.pack(unit.pods, plan, choose):
            return True
        if soon or not (self.heeds_preferences and unit.prefers):
            return False
        with self.without_preferences():
            return self.pack(unit.pods, plan, choose)

    def domains(self, unit: Unit) -> Sequence[Within]:
        """The sets of nodes of which the unit must stay within one, in the order to try them."""
        return domains_for(self.fits, unit)

    def fit_in_room(self, unit: Unit, domains: Sequence[Within], *, soon: bool) -> Plan | None:
        """Assume the unit without evicting anything."""
        if unit.gang is not None and unit.gang.topology:
            return self._seat(unit, Plan(), soon=soon)
        return self._pack_in_room(unit, domains, Plan(), soon=soon)

    def seat_again(self, unit: Unit, plan: Plan) -> None:
        """Move a gang with topology to the best seats that there are, now that victims leave."""
        before = self.transaction.lift(plan)
        if not self._seat(unit, plan, soon=True):
            self.transaction.put(plan, before)

    def _seat(self, unit: Unit, plan: Plan, *, soon: bool) -> Plan | None:
        """Where counting seats fails, they only choose the domain, and it is packed pod by pod."""
        self.gave_up, survey = False, survey_of(self.fits, unit)
        shapes = {pod.profile: pod.profile.shape for pod in unit.pods}.values()
        is_countable = not (unit.gate or any(each.pod_affinity or each.spread for each in shapes))
        plain = Openings(self.fits, survey, standing_of(unit), When.SOON if soon else When.NOW)
        costs = self.preferences.costs if self.heeds_preferences and not soon else None
        for domain, way in candidates(survey.scope, None, ways_to_count(plain, costs)):
            if is_countable and Seating(way, self.transaction, plan).fill(survey.scope, domain):
                return plan
            if not way.choosy and self._pack_domain(unit, survey, domain.nodes, plan, soon=soon):
                takers = trades_for_rank(survey.tree, plan.pods)
                lifted = self.transaction.lift(plan)
                self.transaction.put(plan, [(takers[pod], node, has) for pod, node, has in lifted])
                return plan
        return None

    def _pack_domain(
        self, unit: Unit, survey: Survey, nodes: Set[Node], plan: Plan, *, soon: bool
    ) -> bool:
        if not survey.scope.is_nested:
            gave_up_before = self.gave_up
            is_packed = self._pack_in_room(unit, [nodes], plan, soon=soon) is not None
            self.gave_up |= gave_up_before
            return is_packed
        seater = PlanSeater(self, plan, partial(self.choose, unit, soon=soon))
        with self.without_preferences():
            return Nesting(survey, seater, nodes, no_price).run()

    def _pack_in_room(
        self, unit: Unit, domains: Sequence[Within], plan: Plan, *, soon: bool
    ) -> Plan | None:
        is_single = len(unit.pods) == 1
        counts_first = self.fits.shortcuts and (not is_single or len(domains) > 1)
        tried, self.gave_up = [], False
        for within in self._with_room(unit, domains, soon) if counts_first else domains:
            tried.append(within)
            if is_single:
                if node := self.choose(unit, unit.pods[0], within, soon=soon):
                    self.transaction.place(plan, unit.pods[0], node)
                    return plan
            elif self.pack_in_room(unit, plan, within, soon=soon):
                return plan
        if not is_single and any(self._pack_on_one_node(unit, plan, each, soon) for each in tried):
            return plan
        if tried and len(unit.lines) > 1 and unit.gate is None and can_search(unit.pods):
            standing, steps = standing_of(unit), self._search_steps
            packing = MixedPacking(
                self.fits, partial(self.fit_of, unit), unit.pods, standing, steps, soon=soon
            )
            try:
                if any(packing.pack(self.transaction, plan, within) for within in tried):
                    return plan
            except GaveUpError:
                self.gave_up = True
        return None

    def _pack_on_one_node(self, unit: Unit, plan: Plan, within: Within, soon: bool) -> bool:
        """Members that share a claim follow the first, whose best node may be too small for all."""
        sharers = [pod for pod in unit.pods if pod.profile.need.has_shared_claims]
        if len(sharers) < 2:
            return False
        total: Counter[str] = Counter()
        for pod in sharers:
            total.update(pod.profile.request)
        items, nodes = tuple(total.items()), self.fit_of(unit, sharers[0]).now.nodes(within)
        homes = list(islice((n for n in nodes if has_room(n.free, items)), _HOMES_TRIED))

        def choose(home: Node, pod: Pod) -> Node | None:
            where = {home} if pod.profile.need.has_shared_claims else within
            return self.choose(unit, pod, where, soon=soon)

        return any(self.pack(unit.pods, plan, partial(choose, home)) for home in homes)

    def needs(self, unit: Unit) -> dict[Fit, int]:
        """How many of the unit's pods make each request."""
        if len(unit.lines) == 1:
            return {unit.fit: len(unit.pods)}
        samples = dict(zip(map(_PROFILE, unit.pods), unit.pods, strict=True))
        needs: Counter[Fit] = Counter()
        for profile, count in Counter(map(_PROFILE, unit.pods)).items():
            needs[self.fit_of(unit, samples[profile])] += count
        return needs

    def _with_room(self, unit: Unit, domains: Sequence[Within], soon: bool) -> Iterator[Within]:
        """Counting the room for each kind of member is far cheaper than assuming them on trial."""
        needs = self.needs(unit)

        def has_enough(within: Within) -> bool:
            return all(self._has_room(unit, *need, within, soon) for need in needs.items())

        if not isinstance(domains, RankedDomains):
            yield from filter(has_enough, domains)
            return
        vacancies = self.search.vacancies(domains.pod, soon=soon)
        if vacancies is not None and vacancies.topology_key != domains.label:
            vacancies = None
        taken, lacking = vacancies.taken if vacancies else (), self.search.until_loosened
        holder = unit.id if unit.id in self._holds else ""
        ask = (domains.label, vacancies, soon, unit.rank, holder, unit.borrows, *needs.items())
        if ask in lacking:
            return
        # The first is nearly always the one, so the rest are ranked only after its trial.
        if first := next(filter(has_enough, domains.ranked(taken)), None):
            yield first
            yield from filter(has_enough, [at for at in domains.ranked(taken) if at is not first])
        else:
            lacking[ask] = True

    def _has_room(self, unit: Unit, fit: Fit, missing: int, within: Within, soon: bool) -> bool:
        nodes: Iterable[Node]
        if within is not None:
            nodes = filter(fit.eligibility.nodes.__contains__, within)
        elif soon:
            nodes = chain(fit.coming_free(), (n for n in fit.now.nodes() if not n.leaving))
        else:
            nodes = fit.now.nodes()
        for node in nodes:
            missing -= self.copies_on(node, unit, fit, soon=soon)
            if missing <= 0:
                return True
        return False

    def copies_on(self, node: Node, unit: Unit, fit: Fit, *, soon: bool) -> int:
        """For how many such pods of the unit the node has room."""
        if node.held_for and self.is_withheld(node, unit):
            return copies_beyond_hold(node, fit.items)
        return copies_in(node.soon if soon else node.free, fit.items)

    def pack(self, pods: list[Pod], plan: Plan, choose: NodeChooser) -> bool:
        """Assume each pod where `choose` says. On failure the plan is as it was."""
        members = sorted(pods, key=lambda pod: pod.profile.size, reverse=True)
        undo = self.transaction.checkpoint(plan)
        for _ in range(_MEMBER_ORDERS):
            left_over = self._assume_all(members, plan, choose)
            if left_over is None:
                return True
            undo()
            if left_over.line is members[0].line:
                break
            members.sort(key=lambda pod: pod.line is not left_over.line)
        return False

    def _assume_all(self, members: list[Pod], plan: Plan, choose: NodeChooser) -> Pod | None:
        """Returns a pod that found no node."""
        while members:
            deferred: list[Pod] = []
            for pod in members:
                if not (deferred and deferred[-1].line is pod.line) and (node := choose(pod)):
                    self.transaction.place(plan, pod, node)
                elif pod.terms is None:
                    return pod
                else:
                    deferred.append(pod)  # a later member may be the company that it needs
            if len(deferred) == len(members):
                return deferred[0]
            members = deferred
        return None


class PlanSeater:
    """A `Seater` that adds to a plan, with the nodes that `choose` finds within a domain."""

    def __init__(
        self, packer: Packer, plan: Plan, choose: Callable[[Pod, Within], Node | None]
    ) -> None:
        self._packer, self._plan, self._choose = packer, plan, choose

    def put(self, pods: list[Pod], within: Set[Node]) -> bool:
        """Assume them all, or none."""
        return self._packer.pack(pods, self._plan, lambda pod: self._choose(pod, within))

    def checkpoint(self) -> Callable[[], None]:
        """Of the plan."""
        return self._packer.transaction.checkpoint(self._plan)
