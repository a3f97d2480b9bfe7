"""The nodes as a tree of domains. A domain is a whole path of values, since rack names repeat."""

from collections.abc import Iterable, Iterator

from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import Node

Path = tuple[str, ...]  # the cluster, then a value for each level


class Domain:
    """A cluster at depth 0, and below that the nodes that share a path."""

    __slots__ = ("children", "depth", "id", "nodes", "parent")

    def __init__(self, path: Path, parent: "Domain | None") -> None:
        self.id, self.parent, self.depth = path, parent, len(path) - 1
        self.children: set[Domain] = set()  # none at the narrowest level
        self.nodes: set[Node] = set()

    def lineage(self) -> Iterator["Domain"]:
        """Itself, and each wider one."""
        domain: Domain | None = self
        while domain is not None:
            yield domain
            domain = domain.parent

    def below(self, depth: int) -> Iterable["Domain"]:
        """Those of a depth within it, in no order."""
        found: Iterable[Domain] = [self]
        for _ in range(depth - self.depth):
            found = [child for domain in found for child in domain.children]
        return found


class Tree:
    """Of the nodes that have every level's label. Kept current from the journal."""

    def __init__(self, table: NodeTable, levels: tuple[str, ...]) -> None:
        self.levels = levels
        self.leaf_of: dict[Node, Domain] = {}
        self.by_depth: list[set[Domain]] = [set() for _ in range(len(levels) + 1)]
        self.revision = 0  # rises when a node comes, moves or goes
        self._table = table
        self._by_path: dict[Path, Domain] = {}
        self._position = -1

    def sync(self) -> None:
        """Place again each node that was reshaped."""
        journal = self._table.reshaped
        if self._position != journal.end:
            reshaped = journal.since(self._position)
            if reshaped is None:
                reshaped = [*self.leaf_of, *self._table.by_id.values()]
            self._position = journal.end
            for node in dict.fromkeys(reshaped):
                self._place(node)

    def at(self, node: Node | None, depth: int) -> Domain | None:
        """The node's domain of a depth, if it has one."""
        domain = self.leaf_of.get(node) if node else None
        while domain is not None and domain.depth > depth:
            domain = domain.parent
        return domain

    def _place(self, node: Node) -> None:
        path, old = None, self.leaf_of.get(node)
        if event := node.pool_event:
            values = [event.labels.get(level) for level in self.levels]
            path = None if None in values else (node.cluster, *map(str, values))
        if path == (old and old.id):
            return
        self.revision += 1
        for domain in self.leaf_of.pop(node).lineage() if old else ():
            domain.nodes.remove(node)
            if not domain.nodes:
                del self._by_path[domain.id]
                self.by_depth[domain.depth].remove(domain)
                if domain.parent:
                    domain.parent.children.remove(domain)
        if path is not None:
            above: Domain | None = self._domain(path)
            self.leaf_of[node] = self._by_path[path]
            while above is not None:
                above.nodes.add(node)
                above = above.parent

    def _domain(self, path: Path) -> Domain:
        if (domain := self._by_path.get(path)) is None:
            parent = self._domain(path[:-1]) if len(path) > 1 else None
            domain = self._by_path[path] = Domain(path, parent)
            self.by_depth[domain.depth].add(domain)
            if parent:
                parent.children.add(domain)
        return domain
