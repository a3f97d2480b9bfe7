"""Pods that ask for no topology fill the domains in use first, which keeps others whole."""

from collections import Counter
from heapq import nsmallest

from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.topology.room import Rooms
from fairtide.engine.topology.survey import MOST_TRIED
from fairtide.engine.topology.tree import Domain
from fairtide.ledger.state.objects import Node


def is_idle(node: Node) -> bool:
    """Whether none of Fairtide's pods is there. Other schedulers' daemons are everywhere."""
    return not any(pod.queue for pod in node.pods)


class Filling:
    """Kept current from the journal."""

    def __init__(self, fits: FitIndex) -> None:
        self._fits = fits
        self._busy: set[Node] = set()
        self._counts: Counter[Domain] = Counter()  # of busy nodes
        self._partly_used: set[Domain] = set()
        self._position = self._revision = -1

    def in_use(self) -> list[Domain]:
        """Those with busy and idle nodes: the narrowest first, then those with the fewest idle."""
        self._sync()
        counts = self._counts
        wide_enough = (
            domain for domain in self._partly_used if domain.depth and domain.is_labelled
        )
        return nsmallest(
            MOST_TRIED, wide_enough, key=lambda d: (-d.depth, len(d.nodes) - counts[d], d.id)
        )

    def _sync(self) -> None:
        table = self._fits.table
        tree = self._fits.cache(Rooms).tree(table.levels)
        is_current = self._revision == tree.revision and self._fits.shortcuts
        changed = table.changed.since(self._position) if is_current else None
        self._position, self._revision = table.changed.end, tree.revision
        if changed is None:
            self._busy, self._counts, self._partly_used = set(), Counter(), set()
        for node in tree.leaf_of if changed is None else set(changed):
            if node in tree.leaf_of and (sign := (not is_idle(node)) - (node in self._busy)):
                (self._busy.add if sign > 0 else self._busy.remove)(node)
                for domain in tree.leaf_of[node].lineage():
                    self._counts[domain] += sign
                    is_partly = 0 < self._counts[domain] < len(domain.nodes)
                    (self._partly_used.add if is_partly else self._partly_used.discard)(domain)
