"""The nodes outside the domains that a selection's pods have taken, for all who mind those pods."""

from collections.abc import Callable, Iterable, Mapping

from fairtide.engine.placement.finder import NodeFinder
from fairtide.ledger.state.objects import Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Selection


class Vacancies:
    """Kept current from the selection's moves, until a node is reshaped."""

    def __init__(
        self, finder: NodeFinder, topology_key: str, nodes: Mapping[Domain, Iterable[Node]]
    ) -> None:
        self.finder = finder  # which bars the nodes of taken domains
        self.topology_key = topology_key
        self.taken: set[Domain] = set()
        self._nodes = nodes
        self._position = -1
        self._limit: object = None

    def sync(
        self,
        selection: Selection[Pod],
        occupied: Iterable[Domain],
        is_taken: Callable[[Domain], bool],
        limit: object = None,
    ) -> None:
        """Judge the domains in which pods have moved; or all, if `is_taken` has a new `limit`."""
        journal = selection.follow()
        moved = journal.since(self._position) if limit == self._limit else None
        self._position, self._limit = journal.end, limit
        if moved is None:
            domains = self.taken.union(occupied)
        else:
            domains = {at for node in set(moved) if (at := domain_of(node, self.topology_key))}
        for domain in domains:
            if (taken := is_taken(domain)) != (domain in self.taken):
                (self.taken.add if taken else self.taken.remove)(domain)
                for node in self._nodes[domain]:
                    (self.finder.bar if taken else self.finder.unbar)(node)
