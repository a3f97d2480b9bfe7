"""What preempted pods leave to the pods that their controllers create in their place."""

from collections import OrderedDict

from fairtide.ledger.pods import Pod
from fairtide.model.state import Legacy


def _heir_of(pod: Pod) -> str:
    event = pod.event
    return f"{event.cluster}/{event.namespace}/{event.owner}/{pod.profile.shape.key}"


class Legacies:
    """Each is inherited once, or expires."""

    def __init__(self) -> None:
        self._by_pod: OrderedDict[str, Legacy] = OrderedDict()  # from the oldest
        self._by_heir: dict[str, dict[str, Legacy]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_pod)

    def bequeath(self, pod: Pod, now_ms: int) -> None:
        """Leave the pod's age and memory behind. Controllers don't wait until it is gone."""
        assert pod.memory is not None
        self.restore(
            Legacy(
                pod_id=pod.id,
                heir=_heir_of(pod),
                age_ms=pod.age_ms,
                memory=pod.memory,
                since_ms=now_ms,
            )
        )

    def restore(self, legacy: Legacy) -> None:
        """Add a legacy that is no older than any other."""
        self.cancel(legacy.pod_id)
        self._by_pod[legacy.pod_id] = legacy
        self._by_heir.setdefault(legacy.heir, {})[legacy.pod_id] = legacy

    def cancel(self, pod_id: str) -> None:
        """Drop a pod's legacy, if it left one."""
        if legacy := self._by_pod.pop(pod_id, None):
            del self._by_heir[legacy.heir][pod_id]
            if not self._by_heir[legacy.heir]:
                del self._by_heir[legacy.heir]

    def inherit(self, pod: Pod) -> None:
        """Give a new pod the most senior legacy left for its owner and shape."""
        if legacies := self._by_heir.get(_heir_of(pod)):
            legacy = min(legacies.values(), key=lambda each: (each.age_ms, each.pod_id))
            pod.age_ms, pod.memory = min(pod.age_ms, legacy.age_ms), legacy.memory
            self.cancel(legacy.pod_id)

    def expire(self, before_ms: int) -> None:
        """Forget the legacies left at or before a time."""
        while self._by_pod and (oldest := next(iter(self._by_pod.values()))).since_ms <= before_ms:
            self.cancel(oldest.pod_id)

    def dump(self) -> list[Legacy]:
        """From the oldest."""
        return sorted(self._by_pod.values(), key=lambda each: (each.since_ms, each.pod_id))
