"""Who has what pods on different nodes could both want."""

from collections.abc import Collection, Iterable, Iterator
from enum import Enum

from fairtide.ledger.state.objects import Node, Pod


class Wanted(Enum):
    """The kinds of such things."""

    EXCLUSIVE_VOLUME = 0
    SHARED_CLAIM = 1
    ROAMING_DEVICE = 2


def _holdings(pod: Pod) -> Iterator[tuple[Wanted, str]]:
    for name in pod.profile.shape.exclusive_volumes:
        yield Wanted.EXCLUSIVE_VOLUME, name
    for grant in pod.devices:
        if grant.shared_as:
            yield Wanted.SHARED_CLAIM, grant.shared_as
        if grant.roaming:
            yield Wanted.ROAMING_DEVICE, grant.device


class ClaimIndex:
    """Of the pods on nodes."""

    def __init__(self) -> None:
        self._holders: dict[tuple[str, Wanted, str], set[Pod]] = {}

    def __bool__(self) -> bool:
        return bool(self._holders)

    def nodes_shared_with(self, pods: Iterable[Pod]) -> set[Node]:
        """Those of all the pods that have any such thing that one of these has."""
        keys = {(pod.node.cluster, *each) for pod in pods if pod.node for each in _holdings(pod)}
        return {other.node for key in keys for other in self._holders[key] if other.node}

    def holders(self, cluster: str, kind: Wanted, name: str) -> Collection[Pod]:
        """Their order means nothing."""
        return self._holders.get((cluster, kind, name), ())

    def count(self, pod: Pod, cluster: str, *, present: bool) -> None:
        """The pod has come to a node of the cluster, or is about to leave it."""
        for kind, name in set(_holdings(pod)):
            holders = self._holders.setdefault(key := (cluster, kind, name), set())
            (holders.add if present else holders.remove)(pod)
            if not holders:
                del self._holders[key]
