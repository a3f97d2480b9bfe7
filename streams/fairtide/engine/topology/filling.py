"""Pods that ask for no topology fill the domains in use first, which keeps others whole."""

from bisect import bisect_left, insort
from collections import Counter

from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.topology.room import Rooms
from fairtide.engine.topology.survey import MOST_TRIED
from fairtide.engine.topology.tree import Domain, Path
from fairtide.ledger.state.objects import Node

_Rank = tuple[int, int, Path, Domain]  # paths differ, so domains are never compared


def is_idle(node: Node) -> bool:
    """Whether none of Fairtide's pods is there. Other schedulers' daemons are everywhere."""
    return not any(pod.queue for pod in node.pods)


class Filling:
    """Kept current from the journal."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._busy: set[Node] = set()
        self._counts: Counter[Domain] = Counter()  # of busy nodes
        self._ranks: dict[Domain, _Rank] = {}  # of the partly used
        self._ranked: list[_Rank] = []
        self._position = self._revision = -1

    def in_use(self) -> list[Domain]:
        """Those with busy and idle nodes: the narrowest first, then those with the fewest idle."""
        self._sync()
        return [rank[-1] for rank in self._ranked[:MOST_TRIED]]

    def _sync(self) -> None:
        table = self._fits.table
        tree = self._fits.cache(Rooms).tree(table.levels)
        is_current = self._revision == tree.revision and self._fits.shortcuts
        changed = table.changed.since(self._position) if is_current else None
        self._position, self._revision = table.changed.end, tree.revision
        if changed is None:
            self._busy, self._counts, self._ranks, self._ranked = set(), Counter(), {}, []
        moved: set[Domain] = set()
        for node in tree.leaf_of if changed is None else set(changed):
            if node in tree.leaf_of and (sign := (not is_idle(node)) - (node in self._busy)):
                (self._busy.add if sign > 0 else self._busy.remove)(node)
                for domain in tree.leaf_of[node].lineage():
                    self._counts[domain] += sign
                    moved.add(domain)
        for domain in moved:
            self._rank(domain)

    def _rank(self, domain: Domain) -> None:
        if old := self._ranks.pop(domain, None):
            del self._ranked[bisect_left(self._ranked, old)]
        idle = len(domain.nodes) - self._counts[domain]
        if domain.depth and domain.is_labelled and 0 < idle < len(domain.nodes):
            self._ranks[domain] = (-domain.depth, idle, domain.id, domain)
            insort(self._ranked, self._ranks[domain])
