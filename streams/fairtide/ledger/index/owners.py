"""Which pods own others, as a Spark driver owns its executors."""

from collections.abc import Mapping

from fairtide.ledger.state.objects import Pod
from fairtide.model.events import object_id


class OwnerIndex:
    """Keeps `Pod.owner` and `Pod.owned`, whichever of the two pods comes first."""

    def __init__(self, pods: Mapping[str, Pod]) -> None:
        self._pods = pods
        self.owned: dict[str, set[Pod]] = {}  # by the id that the owner would have as a pod

    def add(self, pod: Pod) -> None:
        """Enter a pod that is in the table."""
        if owned := self.owned.get(pod.id):
            pod.owned = owned
            for each in owned:
                each.owner = pod
        if pod.event.owner and pod.event.owner != pod.event.uid and pod.queue is not None:
            owner_id = object_id(pod.event.cluster, pod.event.owner)
            self.owned.setdefault(owner_id, set()).add(pod)
            if owner := self._pods.get(owner_id):
                pod.owner, owner.owned = owner, self.owned[owner_id]

    def remove(self, pod: Pod) -> None:
        """Take out a pod, whose event is the one that it was entered with."""
        for each in pod.owned or ():
            each.owner = None
        owner_id = object_id(pod.event.cluster, pod.event.owner)
        if pod in (siblings := self.owned.get(owner_id, set())):
            siblings.remove(pod)
            if not siblings:
                del self.owned[owner_id]
                if pod.owner is not None:
                    pod.owner.owned = None
        pod.owner = pod.owned = None
