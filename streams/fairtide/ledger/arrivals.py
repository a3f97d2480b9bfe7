"""Runs of arrivals: a new pod that is like one just folded needs none of its judging again."""

from typing import NamedTuple

from msgspec.structs import replace

from fairtide.ledger.inputs.versions import Versions
from fairtide.ledger.pod_table import PodTable
from fairtide.ledger.state.objects import Pod
from fairtide.ledger.state.profiles import Profile
from fairtide.ledger.state.queues import Queue
from fairtide.model.events import ObjectKind, PodEvent

_POD = ObjectKind.POD


class _Run(NamedTuple):
    first: PodEvent
    profile: Profile
    queue: Queue
    others: list[Pod]


class Arrivals:
    """A run for each queue and shape. Call `forget` before all but a pod's event is folded."""

    def __init__(self, versions: Versions, pods: PodTable) -> None:
        self._tombstones, self._pods = versions.tombstones, pods
        self._runs: dict[tuple[str, int], _Run] = {}
        self.forget = self._runs.clear

    def begin(self, pod: Pod) -> None:
        """This new pod was accepted."""
        event = pod.event
        if pod.queue and not (event.node or event.gang or event.owner or event.terminating_ms):
            self._runs[event.queue, id(event.shape)] = _Run(event, pod.profile, pod.queue, [])

    def take(self, event: PodEvent) -> bool:
        """Enter the pod, if it differs from its run's first only in who it is and when it came."""
        if (run := self._runs.get((event.queue, id(event.shape)))) is None:
            return False
        first, profile, queue, others = run
        if first != replace(
            event,
            uid=first.uid,
            name=first.name,
            time_ms=first.time_ms,
            created_ms=first.created_ms,
        ):
            return False
        id_ = f"{event.cluster}/{event.uid}"
        if self._tombstones and (_POD, id_) in self._tombstones:
            return False
        return self._pods.add_alike(id_, event, profile, queue, others)
