"""A workload on the API server: whether it may be suspended, and who last did so."""

from typing import NamedTuple

from fairtide.formats import kueue
from fairtide.formats.metadata import Object
from fairtide.formats.times import parse_time
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.paths import flag_at, nested, value_at
from fairtide.formats.workloads.reading import is_finished
from fairtide.formats.workloads.take_over import was_taken
from fairtide.formats.workloads.workload import Workload
from fairtide.kube.api import Api, ApiError
from fairtide.kube.work import logger
from fairtide.model.policy import SECOND_MS

SUSPENDED_BY = "fairtide.io/suspended-by"  # the label's value is the scheduler's name
LAST_TIMEOUT = "fairtide.io/last-timeout"  # says which pod passed what limit, and when


def workload_key(namespace: str, title: str) -> str:
    """`namespace/Kind/name`, by which a pod's event and a watched workload are matched."""
    return f"{namespace}/{title}"


class WorkloadRef(NamedTuple):
    uid: str
    namespace: str
    name: str
    kind: str
    api_version: str
    row: Kind | None = None  # None for a kind that isn't in the table

    @classmethod
    def of(cls, workload: Workload) -> "WorkloadRef":
        row = workload.kind
        version = workload.api_version or f"{row.group}/v1"  # a list's built-in items have none
        return cls(workload.uid, workload.namespace, workload.name, row.kind, version, row)

    @property
    def key(self) -> str:
        return workload_key(self.namespace, f"{self.kind}/{self.name}")

    @property
    def path(self) -> str:
        assert self.row is not None
        return f"/apis/{self.api_version}/namespaces/{self.namespace}/{self.row.plural}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


def controller_of(metadata: Object) -> Object | None:
    return next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), None)


class LiveWorkload:
    """As the API server showed it."""

    def __init__(self, ref: WorkloadRef, raw: Object) -> None:
        assert ref.row is not None
        self.ref, self.row, self.raw = ref, ref.row, raw
        self.metadata: Object = raw["metadata"]

    @property
    def preconditions(self) -> Object:
        return {key: self.metadata[key] for key in ("uid", "resourceVersion")}

    @property
    def is_over(self) -> bool:
        """Whether it will start no more pods."""
        return "deletionTimestamp" in self.metadata or is_finished(self.row, self.raw)

    @property
    def is_top_owner(self) -> bool:
        """Any other would be resumed by its owner, or be missed by it."""
        return controller_of(self.metadata) is None

    @property
    def may_be_suspended(self) -> bool:
        """Kueue resumes at once what it has admitted, unless that has been taken from it."""
        is_kueues = kueue.QUEUE_NAME in self.metadata.get("labels", {}) and not was_taken(self.raw)
        return (
            bool(self.row.suspend) and not is_kueues and operator_of(self.row).may_suspend(self.raw)
        )

    @property
    def is_suspended(self) -> bool:
        return flag_at(self.raw, self.row.suspend)

    @property
    def suspenders(self) -> set[str]:
        """The field managers that last set its switch."""
        return {each.get("manager", "") for each in self._switch_writes()}

    @property
    def switched_ms(self) -> int:
        """When its switch was last set, at the latest. 0 if the API server has no record."""
        times = (each["time"] for each in self._switch_writes() if each.get("time"))
        return max((parse_time(each) + SECOND_MS for each in times), default=0)  # whole seconds

    def _switch_writes(self) -> list[Object]:
        field = ".".join(f"f:{key}" for key in self.row.suspend.split("."))
        writes = self.metadata.get("managedFields", ())
        return [each for each in writes if value_at(each.get("fieldsV1"), field) is not None]

    def switched(self, *, suspended: bool) -> Object:
        """A patch. An explicit false is the only thing that resumes a RayCluster."""
        return nested(self.row.suspend, suspended)

    async def takes(self, api: Api, change: Object, query: dict[str, str]) -> bool:
        """Whether a change that stops it would land. An older operator's kind drops the switch."""
        try:
            answer = await api.patch(self.ref.path, change, query=query | {"dryRun": "All"})
        except ApiError as error:
            is_passing = error.transient and not (error.lacks_right and self.row.group != "batch")
            if is_passing or error.outdated:
                raise
            logger.warning("%s can't be suspended: %s", self.ref, error)
            return False
        return flag_at(answer, self.row.suspend) or not flag_at(change, self.row.suspend)

    async def resume(self, api: Api, query: dict[str, str]) -> None:
        """It fails if the workload has changed meanwhile."""
        change = {"metadata": self.preconditions, **self.switched(suspended=False)}
        await api.patch(self.ref.path, change, query=query)
