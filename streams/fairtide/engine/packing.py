"""Finding nodes for a unit's pods: all of them, or none."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import chain, islice

from fairtide.engine.placement.eligibility import copies_in
from fairtide.engine.placement.finder import NodeFinder
from fairtide.engine.placement.fit import Fit, FitIndex, anchored_domain, gang_domain
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.changes import Hold
from fairtide.model.events import NO_CLUSTER
from fairtide.model.reasons import Exclusion

Within = Collection[Node] | None  # None for anywhere
NodeChooser = Callable[[Pod], Node | None]

ANYWHERE: list[Within] = [None]
# Unlike members are packed from the largest. If that fails, the one left over goes first next time.
_MEMBER_ORDERS = 4
# How many of the tightest nodes decide which of a gang's domains are tried first.
_NODES_THAT_RANK_DOMAINS = 256
_LASTING = (Exclusion.HOST_PORT, Exclusion.POD_ANTI_AFFINITY)


class Packer:
    """For one round."""

    def __init__(self, fits: FitIndex, transaction: Transaction, holds: Mapping[str, Hold]) -> None:
        self.fits = fits
        self.transaction = transaction
        self._holds = holds
        self._finders: dict[Line | None, NodeFinder] = {}
        self._loosenings = -1

    def is_withheld(self, node: Node, unit: Unit) -> bool:
        """Whether another unit's hold keeps this one off the node."""
        holder = node.held_for
        return bool(holder) and holder != unit.id and self._holds[holder].priority >= unit.rank

    def choose(self, unit: Unit, pod: Pod, within: Within, *, soon: bool) -> Node | None:
        """The best node for one pod. With `soon`, also one that leaving pods will make room on."""
        fit = unit.fit if isinstance(unit, LineUnit) else self.fits.of(pod)
        neighbours = self.fits.neighbours(pod)
        if (
            neighbours is None
            and within is None
            and (best := fit.now.first())
            and not best.held_for
        ):
            return best
        finder = fit.now if neighbours is None or soon else self._own_finder(pod, fit)
        nodes = finder.nodes(within)
        for node in chain(nodes, fit.soon.nodes(within)) if soon else nodes:
            if node.held_for and self.is_withheld(node, unit):
                continue
            exclusion = neighbours.exclusion(node, soon=soon) if neighbours else None
            if exclusion is None:
                return node
            if exclusion in _LASTING and not soon:
                finder.bar(node)
        return None

    def _own_finder(self, pod: Pod, fit: Fit) -> NodeFinder:
        """While pods are only assumed, a node on which a line has a rival stays closed to it."""
        if self._loosenings != self.fits.table.loosenings:
            self._finders, self._loosenings = {}, self.fits.table.loosenings
        if pod.line not in self._finders:
            self._finders[pod.line] = fit.new_finder()
        return self._finders[pod.line]

    def fit_in_room(self, unit: Unit, domains: Sequence[Within], *, soon: bool) -> Plan | None:
        """Assume the unit without evicting anything."""
        plan = Plan()
        counts_first = self.fits.shortcuts and len(unit.pods) > 1 and not soon
        if counts_first and unit.alike and self._lacks_room(unit, unit.alike):
            return None
        for within in domains:
            if len(unit.pods) == 1:
                if node := self.choose(unit, unit.pods[0], within, soon=soon):
                    self.transaction.place(plan, unit.pods[0], node)
                    return plan
            elif self.pack(unit, plan, partial(self.choose, unit, within=within, soon=soon)):
                return plan
        return None

    def _lacks_room(self, unit: Unit, fit: Fit) -> bool:
        """Counting the room for alike members is far cheaper than assuming them on trial."""
        missing, items = len(unit.pods), unit.pods[0].profile.items
        for node in fit.now.nodes():
            if not (node.held_for and self.is_withheld(node, unit)):
                missing -= copies_in(node.free, items)
                if missing <= 0:
                    return False
        return True

    def pack(self, unit: Unit, plan: Plan, choose: NodeChooser) -> bool:
        """Assume each pod where `choose` says. On failure the plan is as it was."""
        members = sorted(unit.pods, key=lambda pod: pod.profile.size, reverse=True)
        evictions_before = len(plan.evictions)
        for _ in range(_MEMBER_ORDERS):
            left_over = self._assume_all(members, plan, choose)
            if left_over is None:
                return True
            while plan.pods:
                self.transaction.unplace(plan.pods.pop())
            self.transaction.undo_evictions(plan, keep=evictions_before)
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

    def domains(self, unit: Unit) -> list[Within]:
        """The sets of nodes of which the unit must stay within one, in the order to try them."""
        gang = unit.gang
        if gang is None:
            return ANYWHERE
        if gang.active:
            domain = anchored_domain(gang)
            nodes = self.fits.domains(gang.uniform_label).get(domain) if domain else None
            return [nodes] if nodes else []
        label = gang.uniform_label or _shared_affinity_key(unit.pods)
        if not label and (unit.lines[0].key.cluster != NO_CLUSTER or self._is_one_cluster):
            return ANYWHERE
        return list(self._ranked_domains(max(unit.pods, key=lambda pod: pod.profile.size), label))

    @cached_property
    def _is_one_cluster(self) -> bool:
        return len(self.fits.domains("")) == 1

    def _ranked_domains(self, pod: Pod, label: str) -> Iterator[Within]:
        fit, nodes_by_domain = self.fits.of(pod), self.fits.domains(label)
        tightest = islice(fit.now.nodes(), _NODES_THAT_RANK_DOMAINS)
        possible = sorted(+fit.copies_when_empty(label))
        for domain in dict.fromkeys([*(gang_domain(node, label) for node in tightest), *possible]):
            if domain is not None:
                yield nodes_by_domain[domain]


def _shared_affinity_key(pods: list[Pod]) -> str:
    """A topology key by which all the pods want each other, which confines them as a label does."""
    terms = pods[0].terms
    if terms is None or terms.near is None or len(pods) == 1:
        return ""
    near = terms.near
    alike = all(p.terms and p.terms[:2] == terms[:2] and near in p.selections for p in pods)
    return terms.near_keys[0] if alike and not any(p.node for p in near.pods) else ""
