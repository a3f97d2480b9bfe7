"""The nodes as a tree of domains. A domain is a whole path of values, since rack names repeat."""

from collections.abc import Iterable, Iterator

from fairtide.ledger.state.node_table import NodeTable
from fairtide.ledger.state.objects import Node

Path = tuple[str, ...]  # the cluster, then a value for each level

_LACKING = "\0"  # stands in a path for a label that the node doesn't have


class Domain:
    """A cluster at depth 0, and below that the nodes that share a path."""

    __slots__ = ("children", "depth", "id", "is_labelled", "nodes", "parent")

    def __init__(self, path: Path, parent: "Domain | None") -> None:
        self.id, self.parent, self.depth = path, parent, len(path) - 1
        self.is_labelled = _LACKING not in path  # if not, no rule is met by lying in it
        self.children: set[Domain] = set()  # none at the narrowest level
        self.nodes: set[Node] = set()

    def lineage(self) -> Iterator["Domain"]:
        """Itself, and each wider one."""
        domain: Domain | None = self
        while domain is not None:
            yield domain
            domain = domain.parent

    def at(self, depth: int) -> "Domain":
        """The one of a depth that it lies in. Of a narrower depth, itself."""
        domain = self
        while domain.depth > depth and domain.parent:
            domain = domain.parent
        return domain

    def overlap(self, other: "Domain") -> "Domain | None":
        """The narrower of the two, if one lies in the other."""
        wide, narrow = (self, other) if self.depth <= other.depth else (other, self)
        return narrow if narrow.at(wide.depth) is wide else None

    def below(self, depth: int) -> Iterable["Domain"]:
        """The labelled ones of a depth within it, in no order. Of a wider depth, itself."""
        found: Iterable[Domain] = [self]
        for _ in range(depth - self.depth):
            found = [child for domain in found for child in domain.children if child.is_labelled]
        return found


class Tree:
    """Of all the pool's nodes, as some members may ask for no topology. It follows the journal."""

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
        if node is not None and not depth:  # its cluster is known even once it has gone
            return self._by_path.get((node.cluster,))
        leaf = self.leaf_of.get(node) if node else None
        return domain if leaf and (domain := leaf.at(depth)).is_labelled else None

    def around(self, nodes: Iterable[Node]) -> set[Domain]:
        """The domains of every depth that have any of these nodes."""
        leaves = {self.leaf_of.get(node) for node in nodes}
        return {domain for leaf in leaves if leaf for domain in leaf.lineage()}

    def _place(self, node: Node) -> None:
        path, old = None, self.leaf_of.get(node)
        if event := node.pool_event:
            path = (node.cluster, *(event.labels.get(level, _LACKING) for level in self.levels))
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
            self.leaf_of[node] = self._domain(path)
            for domain in self.leaf_of[node].lineage():
                domain.nodes.add(node)

    def _domain(self, path: Path) -> Domain:
        if (domain := self._by_path.get(path)) is None:
            parent = self._domain(path[:-1]) if len(path) > 1 else None
            domain = self._by_path[path] = Domain(path, parent)
            self.by_depth[domain.depth].add(domain)
            if parent:
                parent.children.add(domain)
        return domain
