"""A gang's members and the nodes, as a problem for the exact search, and its answer as a plan."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from itertools import chain, combinations_with_replacement

from fairtide.engine.gangs.mixed import Bin, GaveUpError, MixedSearch
from fairtide.engine.placement.eligibility import copies_in
from fairtide.engine.placement.filter import Standing
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.search import Within
from fairtide.engine.transaction import Plan, Transaction
from fairtide.ledger.accounting import assume, forget
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours
from fairtide.ledger.state.profiles import packing_size
from fairtide.model.quantity import Amounts, add_amounts


def can_search(pods: list[Pod]) -> bool:
    """Affinity and spread depend on the order of members, which the search doesn't vary."""
    shapes = {pod.profile: pod.profile.shape for pod in pods}.values()
    return len(shapes) > 1 and not any(shape.pod_affinity or shape.spread for shape in shapes)


class MixedPacking:
    """For one try at a unit's pods. Its steps serve all the domains."""

    def __init__(
        self,
        fits: FitIndex,
        fit_of: Callable[[Pod], Fit],
        pods: list[Pod],
        standing: Standing,
        steps: int,
        *,
        soon: bool,
    ) -> None:
        self._fits, self._standing, self._soon, self._steps_left = fits, standing, soon, steps
        self._fit_of = fit_of
        kinds: dict[object, list[Pod]] = {}
        for pod in sorted(pods, key=lambda pod: pod.profile.size, reverse=True):
            kinds.setdefault(pod.line if minds_neighbours(pod) else pod.profile, []).append(pod)
        self._kinds = list(kinds.values())
        self._resources = sorted({name for each in self._kinds for name in each[0].profile.request})

    def pack(self, transaction: Transaction, plan: Plan, within: Within) -> bool:
        """Assume every pod, or none. Raises `GaveUpError`."""
        most = self._most_by_node(within)
        counts = tuple(map(len, self._kinds))
        if any(sum(each[k] for each in most.values()) < count for k, count in enumerate(counts)):
            return False
        rivals = self._rivals(most)
        nodes, bins = self._bins(most, alone={k for k in rivals if k in rivals[k]})
        requests = [self._vector(pods[0].profile.request) for pods in self._kinds]
        others = {kind: [each for each in its if each != kind] for kind, its in rivals.items()}
        fillings = MixedSearch(requests, others, bins, self._step).solve(counts)
        waiting = [list(reversed(pods)) for pods in self._kinds]
        undo = transaction.checkpoint(plan)  # the plan may have victims
        for node, filling in zip(nodes, fillings or (), strict=False):
            for pod in [waiting[k].pop() for k, count in enumerate(filling) for _ in range(count)]:
                if self._fits.filter.check(pod, node, self._standing, self._soon):
                    undo()  # members shun each other across nodes
                    raise GaveUpError
                transaction.place(plan, pod, node)
        return fillings is not None

    def _step(self) -> None:
        self._steps_left -= 1
        if self._steps_left < 0:
            raise GaveUpError

    def _vector(self, amounts: Amounts) -> tuple[int, ...]:
        return tuple(max(0, amounts.get(name, 0)) for name in self._resources)

    def _room(self, node: Node) -> Amounts:
        if node.held_for and self._fits.filter.is_withheld(node, self._standing):
            room = dict(node.free)
            add_amounts(room, node.held or {}, -1)
            return room
        return node.soon if self._soon else node.free

    def _most_by_node(self, within: Within) -> dict[Node, list[int]]:
        most: defaultdict[Node, list[int]] = defaultdict(lambda: [0] * len(self._kinds))
        for kind, pods in enumerate(self._kinds):
            fit = self._fit_of(pods[0])
            nodes: Iterable[Node] = fit.now.nodes(within)
            for node in chain(nodes, fit.coming_free(within) if self._soon else ()):
                if not self._fits.filter.check(pods[0], node, self._standing, self._soon):
                    most[node][kind] = min(len(pods), copies_in(self._room(node), fit.items))
        return most

    def _rivals(self, most: dict[Node, list[int]]) -> dict[int, list[int]]:
        """The kinds that a host port or anti-affinity keeps off each one's node, found by trial."""
        rivals: defaultdict[int, list[int]] = defaultdict(list)
        wary = [kind for kind, pods in enumerate(self._kinds) if minds_neighbours(pods[0])]
        nodes = sorted(most, key=lambda node: node.id) if wary else []
        for one, other in combinations_with_replacement(wary, 2):
            first, second = self._kinds[one][0], self._kinds[other][-1]
            node = next((each for each in nodes if most[each][one] and most[each][other]), None)
            if node is not None and first is not second:
                assume(self._fits.table, first, node)
                if first in self._fits.filter.rivals(second, node):
                    rivals[one].append(other)
                    rivals[other].append(one)
                forget(self._fits.table, first)
        return rivals

    def _bins(self, most: dict[Node, list[int]], alone: set[int]) -> tuple[list[Node], list[Bin]]:
        """Those for the largest members first, from the tightest. Few of alike ones are needed."""

        def order(node: Node) -> tuple[object, ...]:
            size = packing_size(self._room(node), self._fits.accelerators)
            return [not count for count in most[node]], size, node.id

        nodes, bins, pods = [], [], sum(map(len, self._kinds))
        alike: Counter[Bin] = Counter()
        for node in sorted(most, key=order):
            counts = tuple(min(n, 1) if kind in alone else n for kind, n in enumerate(most[node]))
            alike[bin_ := Bin(self._vector(self._room(node)), counts)] += 1
            if alike[bin_] <= pods:
                nodes.append(node)
                bins.append(bin_)
        return nodes, bins
