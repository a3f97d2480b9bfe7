"""All that the bridge knows of `batch/v1` Jobs, and of how their controller counts pods."""

from http import HTTPStatus

from fairtide.formats.metadata import Object
from fairtide.formats.times import timestamp_now
from fairtide.kube.api import Api, ApiError
from fairtide.kube.workloads import LiveWorkload, WorkloadRef, controller_of

# The controller counts a pod's end, as a success or a failure, only while the pod has this.
TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"
DISRUPTION_TARGET = "DisruptionTarget"

_JOB, _CRON_JOB = ("batch/v1", "Job"), ("batch/v1", "CronJob")
_CONTROLLER = "kubernetes.io/job-controller"


def is_job(ref: WorkloadRef) -> bool:
    return (ref.api_version, ref.kind) == _JOB


async def fetch_workload(api: Api, ref: WorkloadRef) -> LiveWorkload | None:
    """None if it is gone, or another has taken its name."""
    try:
        raw = await api.get(ref.path)
    except ApiError as error:
        if error.status != HTTPStatus.NOT_FOUND:
            raise
        return None
    return live(ref, raw) if raw["metadata"]["uid"] == ref.uid else None


def live(ref: WorkloadRef, raw: Object) -> LiveWorkload:
    return (Job if is_job(ref) else LiveWorkload)(ref, raw)


def disruption(message: str) -> Object:
    """The condition that an eviction sets. A `podFailurePolicy` judges even uncounted pods."""
    return {
        "type": DISRUPTION_TARGET,
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": message,
        "lastTransitionTime": timestamp_now(),
    }


class Job(LiveWorkload):
    """A Job, as the API server showed it."""

    def __init__(self, ref: WorkloadRef, raw: Object) -> None:
        super().__init__(ref, raw)
        self._spec: Object = raw["spec"]
        self._status: Object = raw.get("status", {})

    @property
    def is_top_owner(self) -> bool:
        """A CronJob's run counts as one."""
        owner = controller_of(self.metadata)
        unowned = owner is None or (owner["apiVersion"], owner["kind"]) == _CRON_JOB
        return unowned and self._spec.get("managedBy", _CONTROLLER) == _CONTROLLER

    @property
    def is_out_of_time(self) -> bool:
        """Whether its own deadline has been cut to the least, so that its controller fails it."""
        return self._spec.get("activeDeadlineSeconds") == 1

    @property
    def has_stale_start(self) -> bool:
        """Whether it is suspended, and still has the `startTime` of its last run."""
        return self.is_suspended and "startTime" in self._status and not self.is_over

    @property
    def is_work_queue(self) -> bool:
        """After one pod's success it replaces no others, and is complete when none is left."""
        return "completions" not in self._spec

    @property
    def has_success(self) -> bool:
        uncounted = self._status.get("uncountedTerminatedPods", {})
        return bool(self._status.get("succeeded") or uncounted.get("succeeded"))

    @property
    def wanted_pods(self) -> int:
        """How many pods its controller makes for it once it has none."""
        parallelism, succeeded = self._spec["parallelism"], self._status.get("succeeded", 0)
        if self.is_over or (self.is_work_queue and self.has_success):
            return 0
        return int(min(parallelism, self._spec.get("completions", parallelism) - succeeded))

    async def blocks_next_run(self, api: Api) -> bool:
        """Whether its CronJob forbids concurrent runs. A suspended one counts as active."""
        owner = controller_of(self.metadata)
        if owner is None:
            return False
        try:
            path = f"/apis/batch/v1/namespaces/{self.ref.namespace}/cronjobs/{owner['name']}"
            return bool((await api.get(path))["spec"].get("concurrencyPolicy") == "Forbid")
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return False

    async def clear_start(self, api: Api) -> "Job":
        """Kubernetes 1.32.0 to 1.34.1 refuse the controller's own reset of this on resuming.

        With it they refuse every later status of the Job.
        """
        cleared = {"metadata": self.preconditions, "status": {"startTime": None}}
        return Job(self.ref, await api.patch(f"{self.ref.path}/status", cleared))

    async def resume(self, api: Api, query: dict[str, str]) -> None:
        job = await self.clear_start(api) if self.has_stale_start else self
        await LiveWorkload.resume(job, api, query)
