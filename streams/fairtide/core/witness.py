"""A core that notes what its rounds change, for whoever turns a log back into a workload."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from fairtide.core.driver import Core
from fairtide.core.protocols import ReadOnlyPod
from fairtide.ledger import Ledger
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.events import Event, NamedEvent, ObjectKind, PodEvent, object_id
from fairtide.model.rows import PodState


@dataclass(frozen=True)
class Changed:
    """All by id. Events that came late or again, or were rejected, leave no trace here."""

    objects: dict[tuple[ObjectKind, str], NamedEvent | None] = field(default_factory=dict)
    pods: dict[str, ReadOnlyPod] = field(default_factory=dict)  # ended ones too
    endings: dict[str, PodEvent] = field(default_factory=dict)  # the events that ended pods
    causes: dict[str, str] = field(default_factory=dict)  # of preemptions and withdrawals


class _NotingLedger(Ledger):
    def __init__(self) -> None:
        self.noted = Changed()
        super().__init__()

    def fold(self, event: Event, *, accepted: bool = False) -> None:
        if not (isinstance(event, PodEvent) and event.ended):
            super().fold(event, accepted=accepted)
            return
        pod = self.pods.by_id.get(object_id(event.cluster, event.uid))
        super().fold(event, accepted=accepted)
        if pod and pod.state is PodState.ENDED:
            self.noted.endings[pod.id] = event

    def put(self, kind: ObjectKind, id_: str, event: NamedEvent | None) -> None:
        super().put(kind, id_, event)
        self.noted.objects[kind, id_] = event

    def apply(self, change: Change) -> None:
        super().apply(change)
        if isinstance(change, Decision) and change.kind is not Kind.PLACED:
            self.noted.causes[change.pod_id] = change.reason

    def finish_round(self, changes: Sequence[Change] = ()) -> None:
        touched = self.pods.touched
        super().finish_round(changes)
        self.noted.pods.update(touched)


class Witness(Core):
    """For `apply_round`. All that its snapshot holds counts as changed."""

    _ledger_type = _NotingLedger
    _ledger: _NotingLedger

    def take_changed(self) -> Changed:
        """What has changed since the last call."""
        changed, self._ledger.noted = self._ledger.noted, Changed()
        return changed
