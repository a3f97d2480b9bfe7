"""Each pod's latest setback, as a Faust table and Redis hold it."""

from collections.abc import Container, Mapping, Sequence

from msgspec.json import decode
from msgspec.structs import asdict

from fairtide.model.changes import Change, Kind
from fairtide.model.rounds import RoundRecord
from fairtide.views.live.publisher import Update
from fairtide.views.live.store import Key
from fairtide.views.pods import setbacks_in
from fairtide.views.records.pods import Setback


class _Stored(Setback, frozen=True, kw_only=True):
    preemption: Setback | None = None  # the latest, if this is a later withdrawal


def preemption_in(stored: bytes) -> Setback | None:
    """The pod's latest."""
    latest = decode(stored, type=_Stored)
    return decode(stored, type=Setback) if latest.kind == Kind.PREEMPTED else latest.preemption


class SetbackTable:
    def __init__(self, stored: Mapping[str, bytes]) -> None:
        self._preemptions = {pod_id: preemption_in(each) for pod_id, each in stored.items()}

    def take(self, record: RoundRecord, changes: Sequence[Change], update: Update) -> None:
        for pod_id, setback in setbacks_in(record, changes):
            if setback.kind == Kind.PREEMPTED:
                self._preemptions[pod_id] = setback
                update.put(Key.SETBACKS, pod_id, setback)
            else:
                earlier = self._preemptions.setdefault(pod_id, None)
                update.put(Key.SETBACKS, pod_id, _Stored(**asdict(setback), preemption=earlier))

    def forget(self, pod_id: str, update: Update) -> None:
        if pod_id in self._preemptions:
            del self._preemptions[pod_id]
            update.put(Key.SETBACKS, pod_id, None)

    def keep_only(self, pod_ids: Container[str], update: Update) -> None:
        for pod_id in [each for each in self._preemptions if each not in pod_ids]:
            self.forget(pod_id, update)
