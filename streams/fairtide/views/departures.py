"""What is kept of pods that have ended. A row doesn't name a pod's workload, but its event did."""

from typing import NamedTuple

from msgspec.structs import replace

from fairtide.model.events import PodEvent, object_id
from fairtide.model.rows import PodRow, PodState
from fairtide.views.records.pods import PodView


class _Belonging(NamedTuple):
    workload: str
    gang: str
    run: str
    role: str
    placeholder: bool


class Departures:
    """Tell it a pod's event before the row that ends it. It keeps only those that belong to one."""

    def __init__(self) -> None:
        self._belongings: dict[str, _Belonging] = {}
        self._states: dict[str, PodState] = {}

    def hear(self, event: PodEvent, state: PodState | None = None) -> None:
        pod_id, shape, gang = object_id(event.cluster, event.uid), event.shape, event.gang
        if shape is None or shape.foreign:
            return
        if not (event.workload or gang):
            self.forget(pod_id)
            return
        self._belongings[pod_id] = _Belonging(
            event.workload, gang.name if gang else "", event.gang_run, shape.role, shape.placeholder
        )
        if state:
            self._states[pod_id] = state

    def forget(self, pod_id: str) -> None:
        self._belongings.pop(pod_id, None)
        self._states.pop(pod_id, None)

    def take(self, row: PodRow) -> PodView | None:
        """The pod, if the row ends it."""
        belonging = self._belongings.get(row.id)
        if row.state is not PodState.ENDED:
            if belonging:
                self._states[row.id] = row.state
            return None
        pod = PodView(
            id=row.id, pod=row.pod, queue=row.queue, state=row.state, since_ms=row.since_ms
        )
        if belonging is None:
            return pod
        return replace(pod, **belonging._asdict(), last_state=self._states.pop(row.id, None))
