"""Other schedulers' pods that the ledger has no use for yet.

On a node outside the pool, a pod matters only to rules about neighbours, and to pods that want its
`ReadWriteOncePod` volumes. Most clusters have many such pods and few such rules, so it is sent once
it has one, or a rule looks at its namespace. Its own preferred terms bear only on pods that have
some too, so they wait for the first of those.
"""

from collections.abc import Collection, Iterator

from fairtide.formats.indexes import unindex
from fairtide.model.events import PodEvent


class Withheld:
    """What is released comes as a uid and a version, and must be sent before what released it."""

    def __init__(self, nodes: Collection[str]) -> None:
        self._nodes = nodes
        self._pods: dict[str, tuple[PodEvent, int]] = {}  # by uid
        self._by_node: dict[str, set[str]] = {}
        self._by_namespace: dict[str, set[str]] = {}
        self._looked_at: set[str] = set()  # namespaces
        self._all_looked_at = False
        self._terms_are_heeded = False

    def keep(self, event: PodEvent, version: int) -> bool:
        """Whether a pod that the ledger doesn't know is withheld."""
        shape = event.shape
        if shape is None or not shape.foreign or shape.pod_anti_affinity or event.nominated_node:
            return False
        if shape.exclusive_volumes:  # another pod names one, and may be Fairtide's
            return False
        if event.node in self._nodes or self._all_looked_at or event.namespace in self._looked_at:
            return False
        if shape.preferred_pods and self._terms_are_heeded:
            return False
        self._pods[event.uid] = (event, version)
        self._by_node.setdefault(event.node, set()).add(event.uid)
        self._by_namespace.setdefault(event.namespace, set()).add(event.uid)
        return True

    def discard(self, uid: str) -> bool:
        """Whether the pod was withheld."""
        if uid not in self._pods:
            return False
        event, _ = self._pods.pop(uid)
        for index, key in ((self._by_node, event.node), (self._by_namespace, event.namespace)):
            unindex(index, key, uid)
        return True

    def release_on(self, node: str) -> Iterator[tuple[str, int]]:
        """The node is the pool's."""
        return self._release(self._by_node.get(node, ()))

    def release_for(self, event: PodEvent) -> Iterator[tuple[str, int]]:
        """The pods that the rules of a waiting pod may count."""
        shape = event.shape
        if event.node or shape is None:
            return
        preferred = () if shape.foreign else [each.term for each in shape.preferred_pods]
        if preferred and not self._terms_are_heeded:
            self._terms_are_heeded = True
            shapes = {uid: each.shape for uid, (each, _) in self._pods.items()}
            yield from self._release([u for u, its in shapes.items() if its and its.preferred_pods])
        namespaces = {event.namespace} if shape.spread or shape.preferred_spread else set()
        for term in (*shape.pod_affinity, *shape.pod_anti_affinity, *preferred):
            namespaces.update(term.namespaces or [event.namespace])
            if term.namespace_selector is not None:
                self._all_looked_at = True
                namespaces.update(self._by_namespace)
        self._looked_at |= namespaces
        for namespace in sorted(namespaces):
            yield from self._release(self._by_namespace.get(namespace, ()))

    def _release(self, uids: Collection[str]) -> Iterator[tuple[str, int]]:
        for uid in sorted(uids):
            yield uid, self._pods[uid][1]
            self.discard(uid)
