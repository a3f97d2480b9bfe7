"""Kubernetes' own Jobs and CronJobs."""

from collections.abc import Iterator

from fairtide.formats.metadata import Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Find, Listed, Operator, PodToCome
from fairtide.formats.workloads.paths import count_at, mapping_at, value_at
from fairtide.formats.workloads.workload import Role, Workload

COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"


def width_of(job_spec: object) -> int:
    """How many pods a Job runs at once."""
    parallelism = count_at(job_spec, "parallelism", 1)
    return min(parallelism, count_at(job_spec, "completions", parallelism))


def job_labels(name: str, index: int) -> dict[str, str]:
    """Those that the Job controller gives a pod, and that its constraints may select."""
    return {"job-name": name, "batch.kubernetes.io/job-name": name, COMPLETION_INDEX: str(index)}


class Job(Operator):
    """It runs no more pods than it needs completions."""

    def roles(self, raw: Object, listed: list[Listed]) -> list[Role]:
        return [role.sized(width_of(spec)) for role, spec in listed]

    def succeeded(self, raw: Object) -> int:
        return min(count_at(raw, "status.succeeded", 0), width_of(value_at(raw, "spec")))

    def pod_count(self, workload: Workload, raw: Object) -> int:
        """One without `completions` starts no more pods once one has succeeded."""
        width, succeeded = super().pod_count(workload, raw), count_at(raw, "status.succeeded", 0)
        left = count_at(raw, "spec.completions", 0 if succeeded else width) - succeeded
        return max(0, min(width, left))

    def pods(self, workload: Workload, raw: Object) -> Iterator[PodToCome]:
        for index, pod in enumerate(super().pods(workload, raw)):
            yield pod._replace(labels=job_labels(workload.name, index))


class CronJob(Operator):
    """Each run is a Job, and a workload of its own."""

    def child(self, raw: Object, find: Find) -> Object:
        return {**mapping_at(raw, "spec.jobTemplate"), "apiVersion": "batch/v1", "kind": "Job"}

    def templates(self, kind: Kind, raw: Object) -> Iterator[Object]:
        if mapping_at(raw, "spec.jobTemplate"):
            yield value_at(raw, "spec.jobTemplate")
