"""All that the bridge knows of `batch/v1` Jobs, and of how their controller counts pods."""

from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from fairtide.formats.metadata import Object
from fairtide.kube.api import Api, ApiError

JOBS = "/apis/batch/v1/jobs"
# The controller counts a pod's end, as a success or a failure, only while the pod has this.
TRACKING_FINALIZER = "batch.kubernetes.io/job-tracking"
DISRUPTION_TARGET = "DisruptionTarget"
LAST_TIMEOUT = "fairtide.io/last-timeout"  # says which pod passed what limit, and when

_JOB, _CRON_JOB = ("batch/v1", "Job"), ("batch/v1", "CronJob")
_CONTROLLER = "kubernetes.io/job-controller"
_KUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_FINAL_CONDITIONS = ("Complete", "Failed", "SuccessCriteriaMet", "FailureTarget")


class JobRef(NamedTuple):
    uid: str
    namespace: str
    name: str

    @property
    def path(self) -> str:
        return f"/apis/batch/v1/namespaces/{self.namespace}/jobs/{self.name}"


def job_of(pod_metadata: Object) -> JobRef | None:
    """The Job that controls a pod, if one does."""
    owner = _controller(pod_metadata)
    if owner is None or (owner["apiVersion"], owner["kind"]) != _JOB:
        return None
    return JobRef(owner["uid"], pod_metadata["namespace"], owner["name"])


def disruption(message: str) -> Object:
    """The condition that an eviction sets. A `podFailurePolicy` judges even uncounted pods."""
    return {
        "type": DISRUPTION_TARGET,
        "status": "True",
        "reason": "PreemptionByScheduler",
        "message": message,
        "lastTransitionTime": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
    }


def _controller(metadata: Object) -> Object | None:
    return next((o for o in metadata.get("ownerReferences", ()) if o.get("controller")), None)


class Job:
    """A Job, as the API server showed it."""

    def __init__(self, raw: Object) -> None:
        self.metadata: Object = raw["metadata"]
        self.ref = JobRef(*(self.metadata[key] for key in ("uid", "namespace", "name")))
        self._spec: Object = raw["spec"]
        self._status: Object = raw.get("status", {})

    @classmethod
    async def fetch(cls, api: Api, ref: JobRef) -> "Job | None":
        """None if it is gone, or another has taken its name."""
        try:
            job = cls(await api.get(ref.path))
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:
                raise
            return None
        return job if job.ref == ref else None

    @property
    def preconditions(self) -> Object:
        return {key: self.metadata[key] for key in ("uid", "resourceVersion")}

    @property
    def is_over(self) -> bool:
        """Whether it will start no more pods."""
        return "deletionTimestamp" in self.metadata or any(
            each["type"] in _FINAL_CONDITIONS and each["status"] == "True"
            for each in self._status.get("conditions", ())
        )

    @property
    def is_top_owner(self) -> bool:
        """A CronJob's run counts as one. Other owners, such as a JobSet, react to lost pods."""
        owner = _controller(self.metadata)
        unowned = owner is None or (owner["apiVersion"], owner["kind"]) == _CRON_JOB
        return unowned and self._spec.get("managedBy", _CONTROLLER) == _CONTROLLER

    @property
    def may_be_suspended(self) -> bool:
        """Kueue resumes at once a Job that it has admitted."""
        return _KUEUE_LABEL not in self.metadata.get("labels", {})

    @property
    def is_suspended(self) -> bool:
        return bool(self._spec.get("suspend"))

    @property
    def is_out_of_time(self) -> bool:
        """Whether its own deadline has been cut to the least, so that its controller fails it."""
        return self._spec.get("activeDeadlineSeconds") == 1

    @property
    def has_stale_start(self) -> bool:
        """Whether it is suspended, and still has the `startTime` of its last run."""
        return self.is_suspended and "startTime" in self._status and not self.is_over

    @property
    def suspenders(self) -> set[str]:
        """The field managers that last set `spec.suspend`."""
        entries = self.metadata.get("managedFields", ())
        return {
            each.get("manager", "")
            for each in entries
            if "f:suspend" in each.get("fieldsV1", {}).get("f:spec", ())
        }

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
        owner = _controller(self.metadata)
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
        return Job(await api.patch(f"{self.ref.path}/status", cleared))

    async def set_suspended(
        self, api: Api, suspended: bool, labels: Object, query: dict[str, str]
    ) -> None:
        """Sets the labels in the same write, which fails if the Job has changed meanwhile."""
        path, preconditions = self.ref.path, self.preconditions
        if not suspended and self.has_stale_start:
            preconditions = (await self.clear_start(api)).preconditions
        change = {"metadata": {**preconditions, "labels": labels}, "spec": {"suspend": suspended}}
        await api.patch(path, change, query=query)
