"""One attempt to make room for a unit by preempting, within one set of nodes."""

from collections.abc import Iterable, Iterator
from itertools import islice

from fairtide.engine.devices.rules import could_free_devices
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.gangs.domains import survey_of
from fairtide.engine.packing import Packer, PlanSeater, Within, standing_of
from fairtide.engine.placement.eligibility import relieve
from fairtide.engine.preemption.rules import GUEST, Ground
from fairtide.engine.preemption.victims import Bracket, Victims
from fairtide.engine.topology.nesting import Nesting
from fairtide.engine.topology.survey import Price
from fairtide.engine.transaction import Plan, Transaction, goes_with
from fairtide.engine.units import Unit
from fairtide.ledger.state.objects import (
    LEAVING,
    STAYING,
    Gang,
    Node,
    Pod,
    is_indispensable,
    minds_neighbours,
)
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import Amounts, add_amounts
from fairtide.model.reasons import Cause, Exclusion

# Nodes that have room, and on which only pods elsewhere are in the way: this many are tried.
_ROOMY_NODES = 64
_CURABLE = (Exclusion.INSUFFICIENT, Exclusion.DEVICES, Exclusion.ATTACH_LIMIT)  # by victims there


class Claim:
    """The claimant's grounds are tested again before each victim."""

    def __init__(
        self,
        unit: Unit,
        within: Within,
        packer: Packer,
        victims: Victims,
        limits: Limits,
        transaction: Transaction,
        price: Price | None,  # for a gang with topology
    ) -> None:
        self._price = price
        self._unit = unit
        self._within = within
        self._packer = packer
        self._filter = packer.fits.filter
        self._victims = victims
        self._limits = limits
        self._transaction = transaction
        self._plan = Plan()
        self._pending: Amounts = dict(unit.request)  # what is still to be assumed
        self._assumed: list[Pod] = []

    def run(self, guests: Iterable[Pod], *, known_full: bool) -> Plan | None:
        """A plan that is assumed in the transaction, with victims that may yet be spared.

        `known_full` says that the unit is one pod, is within its limits, and has no room.
        """
        if known_full:
            if node := self._make_room(pod := self._unit.pods[0]):
                self._transaction.place(self._plan, pod, node)
                return self._plan
            return None
        for guest in guests:
            self._evict(guest, GUEST)
        if self._make_quota() and self._pack():
            return self._plan
        self._transaction.undo(self._plan)
        return None

    def _pack(self) -> bool:
        unit, packer, within = self._unit, self._packer, self._within
        if self._price and (survey := survey_of(packer.fits, unit)).scope.is_nested:
            seater = PlanSeater(packer, self._plan, self._choose)
            return Nesting(survey, seater, within, self._price).run()
        return packer.pack(unit.pods, self._plan, lambda pod: self._choose(pod, within))

    def _brackets(self, pending: Amounts) -> Iterable[Bracket]:
        """A unit that may not preempt only gets its own room back from guests."""
        return self._victims.brackets(self._unit, pending) if self._unit.may_preempt else ()

    def _make_quota(self) -> bool:
        unit = self._unit
        while excess := self._limits.excess(unit.queue, unit.request, unit.request):
            brackets = [
                bracket
                for bracket in self._brackets(unit.request)
                if excess.queue is None or excess.queue in bracket.leaf.path
            ]
            holders = (
                pod
                for pod, _ in self._victims.walk(brackets)
                if excess.resource in pod.charge.request
                # What pods hold on a closed node leaves the pool when they do.
                and (excess.queue or (pod.node and pod.node.schedulable))
            )
            if not any(self._evict(pod) for pod in holders):
                return False
        return True

    def _choose(self, pod: Pod, within: Within) -> Node | None:
        self._within = within
        node = self._packer.choose(self._unit, pod, within, soon=True)
        if node is not None:
            return node
        assumed = self._plan.pods
        if assumed[: len(self._assumed)] != self._assumed:
            self._pending, self._assumed = dict(self._unit.request), []
        add_amounts(self._pending, self._unit.charge(assumed[len(self._assumed) :]), -1)
        self._assumed += assumed[len(self._assumed) :]
        return self._make_room(pod)

    def _make_room(self, pod: Pod) -> Node | None:
        for node, rank, sole_victim in self._promising_nodes(pod):
            before = len(self._plan.evictions)
            if sole_victim is not None and self._evict(sole_victim):
                return node
            if self._clear(node, pod, rank):
                return node
            self._transaction.undo_evictions(self._plan, keep=before)
        return None

    def _promising_nodes(self, pod: Pod) -> Iterator[tuple[Node, int, Pod | None]]:
        """Go through victims in order, and name each node once those seen on it would be enough.

        With it come the rank reached and, if the first victim seen there will do alone, that one.
        """
        brackets = self._brackets(self._pending)
        fit, items = self._unit.kind or self._packer.fit_of(self._unit, pod), pod.profile.items
        minds, rank = minds_neighbours(pod), None
        eligible, within = fit.eligibility.nodes, self._within
        if self._unit.gate is not None:
            eligible = set().union(*[each.eligibility.nodes for each in self._unit.gate(pod)])
        lacks: dict[Node, Amounts | None] = {}  # None for a node that the pod can't use
        gangs_seen: set[Gang] = set()

        def relieved(victim: Pod) -> Node | None:
            node = victim.node
            assert node is not None
            if node not in lacks:
                usable = node in eligible and (within is None or node in within)
                lacks[node] = self._lack(node, items) if usable else None
            lack = lacks[node]
            return node if lack is not None and relieve(lack, victim) else None

        for victim, rank in self._victims.walk(brackets):
            gang = victim.gang
            if gang is None or gang.can_spare(victim):
                alone = not (gang or minds or victim.owned) and victim.node not in lacks
                if node := relieved(victim):
                    yield node, rank, victim if alone and node.devices is None else None
            elif gang not in gangs_seen:
                gangs_seen.add(gang)
                members = (pod for pod in goes_with(victim) if pod.gang is gang)
                for node in dict.fromkeys(filter(None, map(relieved, members))):
                    yield node, rank, None
        if minds and rank is not None:
            roomy = list(islice(fit.now.nodes(within), _ROOMY_NODES))
            open_nodes = (node for node in roomy if not self._packer.is_withheld(node, self._unit))
            yield from ((node, rank, None) for node in open_nodes if node in eligible)
        if pod.profile.need.claims and rank is not None:
            users = self._filter.devices.named.users
            reaching = (
                node
                for node in fit.roaming_nodes(within)
                if node in eligible and not self._packer.is_withheld(node, self._unit)
                if any(user.queue and user.node is not node for user in users(node))
            )
            yield from ((node, rank, None) for node in list(islice(reaching, _ROOMY_NODES)))

    def _lack(self, node: Node, items: tuple[tuple[str, int], ...]) -> Amounts | None:
        if node.held_for and self._packer.is_withheld(node, self._unit):
            return None
        soon = node.soon
        return {name: amount - soon[name] for name, amount in items if soon[name] < amount}

    def _clear(self, node: Node, pod: Pod, top_rank: int) -> bool:
        """Evict until the pod fits on the node, taking no victim above `top_rank`."""
        if not self._evict_rivals(pod, node, top_rank):
            return False
        users = self._filter.devices.named.users(node) if pod.profile.need.claims else None
        lanes = self._lanes_of(node.pods | users if users else node.pods, top_rank)
        standing = standing_of(self._unit)
        while exclusion := self._filter.check(pod, node, standing, soon=True):
            skewed = not self._filter.spread.allows(pod, node)
            if not skewed and exclusion not in _CURABLE:
                return False
            lacking = {name for name, amount in pod.profile.items if node.soon[name] < amount}
            selections = (
                {selection for selection, _ in pod.terms.spread} if skewed and pod.terms else set()
            )
            for victim in self._in_order(lanes):
                helps = victim.node is node and (
                    not lacking.isdisjoint(victim.profile.request)
                    or not selections.isdisjoint(victim.selections)
                    or (exclusion is Exclusion.ATTACH_LIMIT and victim.profile.shape.attachments)
                )
                if exclusion is Exclusion.DEVICES and not helps:
                    helps = could_free_devices(victim, pod, node)
                if helps and self._evict_unless_needed(victim, pod, node):
                    break
            else:
                return False
        return True

    def _evict_rivals(self, pod: Pod, node: Node, top_rank: int) -> bool:
        if not self._filter.affinity.has_company(pod, node, soon=True):
            return False
        return all(
            rival.node is None
            or rival.presence is LEAVING
            or (rival.profile.rank <= top_rank and self._evict(rival))
            for rival in sorted(self._filter.rivals(pod, node), key=lambda rival: rival.seniority)
        )

    def _lanes_of(self, pods: set[Pod], top_rank: int) -> dict[tuple[Queue, int], list[Pod]]:
        lanes: dict[tuple[Queue, int], list[Pod]] = {}
        for pod in pods:
            if pod.queue and pod.presence is STAYING and pod.profile.rank <= top_rank:
                lanes.setdefault((pod.queue, pod.profile.rank), []).append(pod)
        return lanes

    def _in_order(self, lanes: dict[tuple[Queue, int], list[Pod]]) -> list[Pod]:
        victims = self._victims
        brackets: Iterable[tuple[Bracket | None, list[Pod]]] = (
            (victims.bracket(self._unit, self._pending, *key), pods) for key, pods in lanes.items()
        )
        ranked = [
            ((bracket.rank, bool(pod.owned), bracket.order, victims.work.lost(pod)), pod)
            for bracket, pods in brackets
            if bracket is not None
            for pod in pods
            if victims.may_go(pod, bracket.ground)
        ]
        ranked.sort(key=lambda each: each[1].seniority, reverse=True)  # the youngest of equals
        ranked.sort(key=lambda each: (each[0], is_indispensable(each[1])))
        return [pod for _, pod in ranked]

    def _evict_unless_needed(self, victim: Pod, pod: Pod, node: Node) -> bool:
        before = len(self._plan.evictions)
        if not self._evict(victim):
            return False
        if self._filter.affinity.has_company(pod, node, soon=True):
            return True
        self._transaction.undo_evictions(self._plan, keep=before)
        return False

    def _evict(self, victim: Pod, given: Ground | None = None) -> bool:
        """Evict a pod and those that go with it, provided that there are grounds against each."""
        unit, victims = self._unit, self._victims
        if victim.queue is None or victim.node is None or victim.presence is not STAYING:
            return False
        grounds: dict[tuple[Queue, int], Ground | None] = {}
        causes: dict[Pod, Cause] = {}
        for pod in goes_with(victim):
            if (pod.gang and pod.gang is unit.gang) or (pod.owned and pod.owned & {*unit.pods}):
                return False
            assert pod.queue is not None
            key = (pod.queue, pod.profile.rank)
            if key not in grounds:
                grounds[key] = given or victims.grounds.against(unit, self._pending, *key)
            ground = grounds[key]
            if ground is None or not victims.may_go(pod, ground):
                return False
            causes[pod] = ground.cause
        budgets = victims.budgets
        if budgets.exist and not all(budgets.allow(causes, each) for each in {*causes.values()}):
            return False
        for pod, cause in causes.items():
            self._transaction.evict(self._plan, pod, cause)
            if budgets.exist:
                budgets.note(pod)
        return True
