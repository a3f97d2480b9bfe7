"""Which new pod replaces which preempted one, and so takes over its age and its past."""

from collections import OrderedDict
from typing import NamedTuple

from fairtide.audit.checker.books import Pod
from fairtide.audit.checker.runs import Past, turned_back
from fairtide.model.state import Legacy


class _Estate(NamedTuple):
    age_ms: int
    pod_id: str
    owner: str  # cluster/namespace/owner
    shape: str
    past: Past
    since_ms: int


def _owner_of(pod: Pod) -> str:
    return f"{pod.event.cluster}/{pod.event.namespace}/{pod.event.owner}"


class Heirs:
    def __init__(self) -> None:
        self._estates: OrderedDict[str, _Estate] = OrderedDict()  # by pod id, oldest first
        self._by_owner: dict[str, set[str]] = {}
        self._newcomers: list[Pod] = []

    def leave(self, pod: Pod, now_ms: int) -> None:
        self._add(_Estate(pod.age_ms, pod.id, _owner_of(pod), pod.shape.kin_key, pod.past, now_ms))

    def restore(self, legacy: Legacy, past: Past) -> None:
        owner, _, shape = legacy.heir.rpartition("/")
        self._add(_Estate(legacy.age_ms, legacy.pod_id, owner, shape, past, legacy.since_ms))

    def _add(self, estate: _Estate) -> None:
        self.cancel(estate.pod_id)
        self._estates[estate.pod_id] = estate
        self._by_owner.setdefault(estate.owner, set()).add(estate.pod_id)

    def cancel(self, pod_id: str) -> None:
        if estate := self._estates.pop(pod_id, None):
            self._by_owner[estate.owner].remove(pod_id)
            if not self._by_owner[estate.owner]:
                del self._by_owner[estate.owner]

    def is_of_a_timeout(self, pod_id: str) -> bool:
        return pod_id in self._estates and self._estates[pod_id].past.timed_out

    def forget(self, before_ms: int) -> None:
        while (
            self._estates and (oldest := next(iter(self._estates.values()))).since_ms <= before_ms
        ):
            self.cancel(oldest.pod_id)

    def turn_back(self, from_ms: int, to_ms: int) -> None:
        for pod_id, estate in self._estates.items():
            age_ms = turned_back(estate.age_ms, from_ms, to_ms)
            since_ms = min(estate.since_ms, to_ms)
            self._estates[pod_id] = estate._replace(age_ms=age_ms, since_ms=since_ms)

    def note_new(self, pod: Pod) -> None:
        if self._estates and pod.event.owner:
            self._newcomers.append(pod)

    def hand_down(self, waiting: set[str]) -> None:
        """The oldest new pod replaces the oldest of its owner and shape; a blocked one, any."""
        newcomers, self._newcomers = self._newcomers, []
        newcomers.sort(key=lambda pod: (pod.age_ms, pod.event.namespace, pod.event.name, pod.id))
        for pod in newcomers:
            left = map(self._estates.__getitem__, self._by_owner.get(_owner_of(pod), ()))
            fitting = (
                each for each in left if pod.shape.blockers or each.shape == pod.shape.kin_key
            )
            if pod.id in waiting and (estate := min(fitting, default=None)):
                pod.age_ms, pod.past = min(pod.age_ms, estate.age_ms), estate.past
                self.cancel(estate.pod_id)
