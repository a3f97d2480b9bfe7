"""The node that a pod prefers: of those that take it, the cheapest, and then the best for packing.

Nodes that the pod is drawn to are few, and are judged one by one. Each cell is then walked in
packing order, up to its first node that no pod nearby makes dearer.
"""

from collections.abc import Callable, Iterable, Iterator, Set
from operator import itemgetter

from fairtide.engine.placement.filter import Standing
from fairtide.engine.placement.finder import FEW_NODES
from fairtide.engine.placement.fit import Fit, FitIndex
from fairtide.engine.placement.search import NodeSearch, Within
from fairtide.engine.preferences.cells import Cell
from fairtide.engine.preferences.costs import CostIndex, Costs
from fairtide.engine.preferences.ladder import Charge, Rung, cost_on
from fairtide.engine.preferences.packing_order import Key, PackingOrder
from fairtide.engine.preferences.reference import scanned_costs
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod, minds_neighbours

_FIRST = itemgetter(0)


class PreferenceSearch:
    """For one round. Ask it only about a pod whose profile `prefers`."""

    def __init__(self, ledger: Ledger, fits: FitIndex, search: NodeSearch) -> None:
        self._ledger, self._fits, self._search = ledger, fits, search

    @property
    def _index(self) -> CostIndex:
        return self._fits.cache(CostIndex, self._ledger)

    def costs(self, pod: Pod) -> Callable[[Node], int]:
        """What each node costs the pod, soft taints included. Assume nothing meanwhile."""
        if self._fits.shortcuts:
            return self._index.costs(pod).of
        return scanned_costs(self._ledger, self._fits, pod)

    def best(self, fit: Fit, pod: Pod, standing: Standing, within: Within) -> Node | None:
        """In free room. It finds a node exactly if `NodeSearch` does."""
        search = self._search
        if not self._fits.shortcuts:
            cost_of, by_cost = self.costs(pod), dict[int, set[Node]]()
            for node in fit.now.nodes(within):
                by_cost.setdefault(cost_of(node), set()).add(node)
            found = (search.best(fit, pod, standing, by_cost[at], False) for at in sorted(by_cost))
            return next(filter(None, found), None)
        if minds_neighbours(pod):
            # That search knows quick ways to fail.
            if search.best(fit, pod, standing, within, False) is None:
                return None
            if (near := search.near_company(pod, False)) is not None:
                within = near if within is None or within is near else near & within
        index = self._index
        contest = _Contest(self._fits, search, fit, pod, standing, within, index.costs(pod))
        eligible = fit.eligibility.nodes
        if len(eligible if within is None else within) <= FEW_NODES:
            contest.enter(eligible if within is None else within)
        else:
            contest.enter_cells(index)
        return contest.winner


class _Contest:
    """One search, and the best node that it has met."""

    def __init__(
        self,
        fits: FitIndex,
        search: NodeSearch,
        fit: Fit,
        pod: Pod,
        standing: Standing,
        within: Within,
        costs: Costs,
    ) -> None:
        self.winner: Node | None = None
        self._fits, self._search, self._fit = fits, search, fit
        self._pod, self._standing, self._within, self._costs = pod, standing, within, costs
        self._minds = minds_neighbours(pod)
        self._order = PackingOrder(fits, fit, minds=self._minds)
        self._cost = 0  # of the winner
        self._steps = 0  # that a ladder could have saved

    def _takes(self, node: Node) -> bool:
        return self._fits.filter.check(self._pod, node, self._standing, False) is None

    def _is_too_dear(self, cost: int) -> bool:
        return self.winner is not None and cost > self._cost

    def _offer(self, node: Node, cost: int) -> None:
        """Of a node that takes the pod."""
        if self.winner is not None and cost == self._cost:
            ours, theirs = self._order.key(node), self._order.key(self.winner)
            assert ours
            assert theirs
            if ours < theirs:
                self.winner = node
        elif not self._is_too_dear(cost):
            self.winner, self._cost = node, cost

    def enter(self, nodes: Iterable[Node]) -> None:
        """Judge each of some nodes."""
        eligible, within = self._fit.eligibility.nodes, self._within
        entries: list[tuple[int, Key, Node]] = []
        for node in nodes:
            is_open = node in eligible and (within is None or node in within)
            if is_open and (key := self._order.key(node)):
                entries.append((self._costs.of(node), key, node))
        entries.sort()
        for cost, _, node in entries:
            if self._is_too_dear(cost) or self._takes(node):
                self._offer(node, cost)
                return

    def enter_cells(self, index: CostIndex) -> None:
        """Judge all nodes."""
        fit, ladders = self._fit, index.ladders
        cells = index.cells(fit, self._costs)
        by_cell: list[Charge] = []
        by_ladder: list[Charge] = []
        loose: list[Charge] = []
        for charge in self._costs.charges:
            if charge[0].topology_key in cells.keys:
                by_cell.append(charge)
            else:
                (by_ladder if ladders.is_due(fit, cells, charge[0]) else loose).append(charge)
        if drawn := self._drawn_to(loose):
            self.enter(drawn)
        ladder = ladders.find(fit, cells, self._order, by_ladder) if by_ladder else None
        floors = [(_floor(cell, by_cell), at) for at, cell in enumerate(cells.all)]
        for floor, at in sorted(floors, key=_FIRST):
            if self._minds and self._is_skewed(cells.all[at]):
                continue
            if ladder is not None:
                self._climb(ladder.by_cell[at], floor, loose, drawn)
            elif self._is_too_dear(floor):
                break
            else:
                self._walk(cells.narrow(fit, at), floor, loose, drawn)
        ladders.note_walk(fit, loose, self._steps)

    def _drawn_to(self, loose: list[Charge]) -> Set[Node]:
        """No other node costs less than its cell and its ladder say."""
        drawn: set[Node] = set()
        for tally, cost in loose:
            if cost < 0:
                nodes = self._fits.domains(tally.topology_key)
                drawn.update(*map(nodes.__getitem__, tally.by_domain))
        self._steps += len(drawn)
        drawn.update(self._costs.wishes.favourites)
        return drawn

    def _is_skewed(self, cell: Cell) -> bool:
        """Whether a required spread keeps the pod out of all the cell."""
        for rule_at, rule in enumerate(self._pod.profile.shape.spread):
            if domain := cell.domains.get(rule.topology_key):
                _, counts, most = self._fits.filter.spread.bounds(self._pod, domain[0])[rule_at]
                if counts.get(domain, 0) > most:
                    return True
        return False

    def _walk(self, cell: Fit, floor: int, loose: list[Charge], drawn: Set[Node]) -> None:
        if self._minds:
            node = self._search.best(cell, self._pod, self._standing, self._within, False)
            if node is None:
                return
            if node not in drawn and not cost_on(node, loose):
                self._offer(node, floor)
                return
        dearer = []
        for node in self._order.nodes(cell, self._within):
            if node in drawn or (loose and cost_on(node, loose)):
                dearer.append(node)
            elif self._takes(node):
                self._offer(node, floor)
                break
        else:
            self.enter(dearer)
        self._steps += len(dearer)

    def _climb(self, rungs: list[Rung], floor: int, loose: list[Charge], drawn: Set[Node]) -> None:
        for node, cost in self._open(rungs, floor, drawn):
            more = cost_on(node, loose) if loose else 0
            self._steps += bool(more)
            if not self._is_too_dear(cost + more) and self._takes(node):
                self._offer(node, cost + more)
                if not more:
                    return

    def _open(self, rungs: list[Rung], floor: int, drawn: Set[Node]) -> Iterator[tuple[Node, int]]:
        within = self._within
        for cost, _, node in rungs:
            if self._is_too_dear(floor + cost):
                return
            if node not in drawn and (within is None or node in within):
                yield node, floor + cost


def _floor(cell: Cell, charges: list[Charge]) -> int:
    total = cell.cost
    for tally, cost in charges:
        if domain := cell.domains[tally.topology_key]:
            total += cost * tally.by_domain.get(domain, 0)
    return total
