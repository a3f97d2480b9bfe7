"""The nodes whose domain has none of a selection's pods, for all the jobs that shun those pods."""

from collections.abc import Iterable, Mapping

from fairtide.engine.placement.affinity import any_counts
from fairtide.engine.placement.finder import NodeFinder
from fairtide.ledger.state.objects import Node, Pod, domain_of
from fairtide.ledger.state.selections import Domain, Selection


class Vacancies:
    """Kept current from the selection's moves, until a node is reshaped."""

    def __init__(
        self,
        finder: NodeFinder,
        topology_key: str,
        nodes_by_domain: Mapping[Domain, Iterable[Node]],
        *,
        soon: bool,
    ) -> None:
        self.finder = finder  # which bars the nodes of taken domains
        self.topology_key = topology_key
        self.taken: set[Domain] = set()
        self._nodes_by_domain = nodes_by_domain
        self._soon = soon
        self._position = -1

    def sync(self, selection: Selection[Pod]) -> None:
        """Judge again each domain in which a pod has moved."""
        journal, located = selection.follow(), selection.located[self.topology_key]
        if self._position == journal.end:
            return
        moved, self._position = journal.since(self._position), journal.end
        if moved is None:
            domains = self.taken.union(located)
        else:
            domains = {at for node in set(moved) if (at := domain_of(node, self.topology_key))}
        for domain in domains:
            is_taken = any_counts(located.get(domain, ()), self._soon)
            if is_taken != (domain in self.taken):
                (self.taken.add if is_taken else self.taken.remove)(domain)
                for node in self._nodes_by_domain[domain]:
                    (self.finder.bar if is_taken else self.finder.unbar)(node)
