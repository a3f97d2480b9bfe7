"""Room that another scheduler has nominated for its pod is taken, but for higher priorities."""

from collections.abc import Iterator
from contextlib import contextmanager

from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.events import object_id
from fairtide.model.quantity import WHOLE_DEVICE

EVERY_RANK = -(2**40)


class Nominations:
    """It takes such room off what is free. Nothing but a search may see that, so `lift` it."""

    def __init__(self, ledger: Ledger) -> None:
        self._table = table = ledger.nodes
        self._nodes: dict[Pod, Node] = {
            pod: node
            for pod in ledger.pods.nominees
            if (node := table.by_id.get(object_id(pod.event.cluster, pod.event.nominated_node)))
        }
        self._taken: set[Pod] = set()

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def bind(self, rank: int) -> None:
        """Leave free what pods of this rank may use."""
        self._take({pod for pod in self._nodes if pod.profile.priority >= rank})

    def lift(self) -> None:
        """Give all of it back."""
        self._take(set())

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """For a step between searches."""
        taken = self._taken
        self.lift()
        yield
        self._take(taken)

    def _take(self, pods: set[Pod]) -> None:
        for pod in pods ^ self._taken:
            node, sign = self._nodes[pod], -1 if pod in pods else 1
            request = dict(pod.profile.request)
            if pod.profile.fraction:  # nobody knows on which device it will lie
                request[pod.profile.numbered] += WHOLE_DEVICE - pod.profile.fraction
            for name, amount in request.items():
                node.free[name] += sign * amount
                node.soon[name] += sign * amount
            self._table.changed.note(node)
            self._table.loosenings += 1
        self._taken = pods


@contextmanager
def nominations_for(ledger: Ledger, rank: int) -> Iterator[None]:
    """For a question about pods of one rank."""
    nominations = Nominations(ledger)
    nominations.bind(rank)
    try:
        yield
    finally:
        nominations.lift()
