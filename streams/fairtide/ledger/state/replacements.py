"""What preempted pods leave to the pods that their controllers create in their place."""

from collections import OrderedDict

from fairtide.ledger.state.objects import Pod
from fairtide.model.state import Legacy


def _heir_of(pod: Pod) -> str:
    event = pod.event
    return f"{event.cluster}/{event.namespace}/{event.owner}/{pod.profile.shape.kin_key}"


def _owner_of(heir: str) -> str:
    return heir.rpartition("/")[0]


class Replacements:
    """Each is inherited once, or expires."""

    def __init__(self) -> None:
        self._by_pod: OrderedDict[str, Legacy] = OrderedDict()  # from the oldest
        self._by_owner: dict[str, dict[str, Legacy]] = {}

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
        self._by_owner.setdefault(_owner_of(legacy.heir), {})[legacy.pod_id] = legacy

    def cancel(self, pod_id: str) -> None:
        """Drop a pod's legacy, if it left one."""
        if legacy := self._by_pod.pop(pod_id, None):
            owner = _owner_of(legacy.heir)
            del self._by_owner[owner][pod_id]
            if not self._by_owner[owner]:
                del self._by_owner[owner]

    def release_timed_out(self, pod_id: str) -> None:
        """The pod's workload stays suspended, so pods that its owner resumes start afresh."""
        if (legacy := self._by_pod.get(pod_id)) and legacy.memory.timed_out:
            self.cancel(pod_id)

    def are_due(self, gang_id: str, owner: str) -> bool:
        """Whether an owner in the gang's namespace has yet to replace a preempted pod."""
        cluster, namespace, _ = gang_id.split("/", 2)
        return f"{cluster}/{namespace}/{owner}" in self._by_owner

    def inherit(self, pod: Pod) -> None:
        """Give a new pod the most senior legacy left for its owner and shape."""
        heir = _heir_of(pod)
        replacements = self._by_owner.get(_owner_of(heir), {}).values()
        # Behind a gate or an unbound volume, a pod hasn't yet the shape that it will run with.
        if own := [
            each for each in replacements if each.heir == heir or pod.profile.shape.blockers
        ]:
            legacy = min(own, key=lambda each: (each.age_ms, each.pod_id))
            pod.age_ms, pod.memory = min(pod.age_ms, legacy.age_ms), legacy.memory
            self.cancel(legacy.pod_id)

    def expire(self, before_ms: int) -> None:
        """Forget the legacies left at or before a time."""
        while self._by_pod and (oldest := next(iter(self._by_pod.values()))).since_ms <= before_ms:
            self.cancel(oldest.pod_id)

    def dump(self) -> list[Legacy]:
        """From the oldest."""
        return sorted(self._by_pod.values(), key=lambda each: (each.since_ms, each.pod_id))
