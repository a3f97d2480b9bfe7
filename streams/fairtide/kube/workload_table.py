"""The little that the bridge keeps of every workload in the cluster."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.workloads.index import Workloads
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.reading import identity_of, read_workload, slimmed
from fairtide.formats.workloads.workload import Workload
from fairtide.kube.tables import name_key
from fairtide.kube.workloads import LAST_TIMEOUT, SUSPENDED_BY, WorkloadRef
from fairtide.model.errors import InputError


class Marked:
    """The workloads that carry a bridge's marks, of all kinds."""

    def __init__(self) -> None:
        self.timed_out: set[str] = set()  # by `workload_key`
        self.suspended_by: dict[WorkloadRef, str] = {}


class WorkloadTable:
    """Of one kind. `seen` hears of each workload that has ever timed out.

    `changed` is told a workload's `namespace/name` when its pods must be read again.
    """

    def __init__(
        self,
        kind: Kind,
        workloads: Workloads,
        marked: Marked,
        seen: Callable[[WorkloadRef, Object], None],
        changed: Callable[[str], None],
    ) -> None:
        self._kind = kind
        self._workloads = workloads
        self._marked = marked
        self._seen = seen
        self._changed = changed
        self._known: dict[str, Workload] = {}

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self._known.keys()

    def put(self, raw: Object, version: int) -> None:
        key, metadata, workload = name_key(raw), raw["metadata"], self._read(raw)
        before, ref = self._unmark(key), WorkloadRef.of(workload)
        # While its pods run, the ledger counts their successes; each would have all read again.
        if before and before.uid == workload.uid and raw.get("status", {}).get("ready"):
            workload = replace(workload, succeeded=before.succeeded)
        self._known[key] = workload
        if name := metadata.get("labels", {}).get(SUSPENDED_BY):
            self._marked.suspended_by[ref] = name
        # Before its pods are read, since they must not inherit the timeout.
        if LAST_TIMEOUT in metadata.get("annotations", ()):
            self._marked.timed_out.add(ref.key)
            self._seen(ref, raw)
        if workload != before:  # most changes are to its status
            self._workloads.put(workload)
            self._changed(key)

    def drop(self, key: str, version: int) -> None:
        if workload := self._unmark(key):
            del self._known[key]
            self._workloads.remove(self._kind, workload.namespace, workload.name)
            self._changed(key)

    def _unmark(self, key: str) -> Workload | None:
        if workload := self._known.get(key):
            ref = WorkloadRef.of(workload)
            self._marked.suspended_by.pop(ref, None)
            self._marked.timed_out.discard(ref.key)
        return workload

    def _read(self, raw: Object) -> Workload:
        try:
            return slimmed(read_workload(self._kind, raw))
        except InputError as error:
            known = Metadata(*(raw["metadata"][key] for key in ("name", "namespace", "uid")))
            return replace(
                identity_of(self._kind, known),
                api_version=raw.get("apiVersion", ""),
                problem=f"its {self._kind.kind} {known.name} can't be read: {error}",
            )
