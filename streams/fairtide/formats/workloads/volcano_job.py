"""Volcano's own Job, as the PodGroup and the pods that its controller would create."""

from collections.abc import Iterator

from fairtide.formats.foreign_queues import VOLCANO_QUEUE_KEYS, VOLCANO_SCHEDULER
from fairtide.formats.markers import VOLCANO_GROUP_KEYS, VOLCANO_ROLE
from fairtide.formats.metadata import Object
from fairtide.formats.workloads.paths import count_at, list_at, mapping_at, merged, text_at
from fairtide.model.events import DEFAULT_QUEUE

KIND = "Job.batch.volcano.sh"  # as `find_objects` calls it
_OVER = ("completed", "failed", "terminated", "aborted")
_GROUPS_TERMS = ("networkTopology", "priorityClassName")


def is_over(job: Object) -> bool:
    """Whether it will create no more pods."""
    return text_at(job, "status.state.phase").lower() in _OVER


def pod_count(job: Object) -> int:
    """Of all its tasks."""
    return sum(count_at(task, "replicas", 0) for _, task in _tasks(job))


def pod_group(job: Object, place: Object) -> Object:
    """`place` has the Job's name and namespace."""
    minimums = {
        name: count_at(task, "minAvailable", count_at(task, "replicas", 0))
        for name, task in _tasks(job)
    }
    spec = {
        **{key: value for key, value in mapping_at(job, "spec").items() if key in _GROUPS_TERMS},
        "minMember": count_at(job, "spec.minAvailable", 0) or sum(minimums.values()),
        "minTaskMember": minimums,
        "queue": _queue(job),
        "subGroupPolicy": [name for name, task in _tasks(job) if task.get("partitionPolicy")],
    }
    return {"metadata": place, "spec": spec}


def pods(job: Object, place: Object) -> Iterator[Object]:
    """Each names the group that `pod_group` gives."""
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "controller": True}
    inherited = {
        "schedulerName": text_at(job, "spec.schedulerName") or VOLCANO_SCHEDULER,
        "priorityClassName": text_at(job, "spec.priorityClassName"),
    }
    for name, task in _tasks(job):
        marks = {VOLCANO_ROLE: name, VOLCANO_QUEUE_KEYS[1]: _queue(job)}
        metadata = {
            "labels": marks | {"volcano.sh/job-name": place["name"]},
            "annotations": marks | {VOLCANO_GROUP_KEYS[0]: place["name"]},
            "ownerReferences": [owner | {"name": place["name"]}],
            "creationTimestamp": text_at(job, "metadata.creationTimestamp") or None,
        }
        metadata = merged(mapping_at(task, "template.metadata"), metadata)
        spec = inherited | mapping_at(task, "template.spec")
        for index in range(count_at(task, "replicas", 0)):
            named = place | {"name": f"{place['name']}-{name}-{index}"}
            yield {"metadata": metadata | named, "spec": spec}


def _queue(job: Object) -> str:
    return text_at(job, "spec.queue") or DEFAULT_QUEUE


def _tasks(job: Object) -> Iterator[tuple[str, Object]]:
    for index, task in enumerate(list_at(job, "spec.tasks")):
        yield text_at(task, "name") or f"default{index}", task
