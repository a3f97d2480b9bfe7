"""The batch resources that pods hold on each node, added up as its kubelet adds them."""

from collections.abc import Callable, Mapping

from fairtide.model.events import PodEvent
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, Quantities, add_amounts, parse_amounts


def batch_amounts(quantities: Quantities) -> Amounts:
    return parse_amounts({name: quantities[name] for name in BATCH_RESOURCES if name in quantities})


class Holdings:
    """Any scheduler's pod counts until it has ended, and Fairtide's from before its bind."""

    def __init__(self, pods: Mapping[str, PodEvent]) -> None:
        self.changed: Callable[[str], None] = lambda node: None
        self._pods = pods
        self._binding: dict[str, str] = {}  # nodes, by uid, that the watch doesn't show yet
        self._counted: dict[str, tuple[str, Amounts]] = {}  # by uid
        self._by_node: dict[str, Amounts] = {}

    def on(self, node: str) -> Amounts:
        return self._by_node.get(node, {})

    def needed_for(self, uid: str, node: str) -> Amounts:
        """What the node must have, of each resource that the pod asks for, to admit it."""
        asked, held = self._asked(uid), self.on(node)
        if self._counted.get(uid) == (node, asked):
            return {name: held[name] for name in asked}
        return {name: held.get(name, 0) + amount for name, amount in asked.items()}

    def begin_bind(self, uid: str, node: str) -> None:
        self._binding[uid] = node
        self.recount(uid)

    def cancel_bind(self, uid: str) -> None:
        self._binding.pop(uid, None)
        self.recount(uid)

    def recount(self, uid: str) -> None:
        event, asked = self._pods.get(uid), self._asked(uid)
        if event is None or event.node or not asked:
            self._binding.pop(uid, None)
        node = (event and event.node) or self._binding.get(uid)
        before = self._counted.pop(uid, None)
        if node and asked:
            self._counted[uid] = (node, asked)
        if before != (after := self._counted.get(uid)):
            for holding, sign in ((before, -1), (after, 1)):
                if holding:
                    self._count(*holding, sign)

    def _asked(self, uid: str) -> Amounts:
        event = self._pods.get(uid)
        if event is None or event.shape is None or event.ended:
            return {}
        return {name: n for name, n in batch_amounts(event.shape.requests).items() if n}

    def _count(self, node: str, amounts: Amounts, sign: int) -> None:
        add_amounts(self._by_node.setdefault(node, {}), amounts, sign)
        if not self._by_node[node]:
            del self._by_node[node]
        self.changed(node)
