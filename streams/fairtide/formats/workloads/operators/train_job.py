"""Kubeflow's TrainJob: a JobSet, made from a runtime and the TrainJob's changes to it."""

from collections.abc import Iterator

from fairtide.formats.metadata import QUEUE_LABEL, Object
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators.base import Find, Operator, set_queue
from fairtide.formats.workloads.paths import (
    copied,
    count_at,
    flag_at,
    list_at,
    made_at,
    mapping_at,
    merged,
    nested,
    text_at,
    value_at,
)
from fairtide.model.errors import InputError, quoted

_STEP = "trainer.kubeflow.org/trainjob-ancestor-step"
_NODE = "node"  # the name of the trainers' container, and under MPI of their role
_PATCHED_LABELS = "trainingRuntimeSpec.template.metadata.labels"
_PLACEMENT = ("nodeSelector", "affinity", "tolerations", "schedulingGates", "volumes")


class TrainJob(Operator):
    """On a cluster, its sizes are read from its JobSet."""

    def child(self, raw: Object, find: Find) -> Object:
        kind = text_at(raw, "spec.runtimeRef.kind") or "ClusterTrainingRuntime"
        runtime = find(kind, name := text_at(raw, "spec.runtimeRef.name"))
        if runtime is None:
            raise InputError(f"spec.runtimeRef: its {kind} {quoted(name)} isn't in the files")
        job_set: Object = copied(mapping_at(runtime, "spec.template"))
        roles = list_at(job_set, "spec.replicatedJobs")
        made_at(job_set, "spec")["replicatedJobs"] = roles
        for role in roles:
            _size(role, raw, runtime)
            for patch in _pod_patches(raw, text_at(role, "name")):
                job_spec = made_at(role, "template.spec")
                job_spec["template"] = merged(mapping_at(job_spec, "template"), patch)
        set_queue(job_set, "metadata.labels", self.passed_on(None, raw))
        return job_set | {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}

    def pass_on(self, kind: Kind, raw: Object, queue: str | None) -> None:
        """Both ways that its releases have. The API server drops the one that it doesn't know."""
        set_queue(raw, "spec.labels", queue)
        if queue != self._patched_queue(raw):
            patches = [p for p in list_at(raw, "spec.runtimePatches") if not _is_ours(p)]
            ours = {"manager": QUEUE_LABEL, **nested(_PATCHED_LABELS, {QUEUE_LABEL: queue})}
            made_at(raw, "spec")["runtimePatches"] = patches + [ours] * (queue is not None)

    def passed_on(self, kind: Kind | None, raw: Object) -> str | None:
        return self._patched_queue(raw) or mapping_at(raw, "spec.labels").get(QUEUE_LABEL)

    def _patched_queue(self, raw: Object) -> str | None:
        ours = next(filter(_is_ours, list_at(raw, "spec.runtimePatches")), {})
        return mapping_at(ours, _PATCHED_LABELS).get(QUEUE_LABEL)


def _is_ours(patch: Object) -> bool:
    return patch.get("manager") == QUEUE_LABEL


def _size(role: Object, raw: Object, runtime: Object) -> None:
    """Under MPI the step `trainer` is the launcher's, which may be one of the nodes."""
    step = mapping_at(role, "template.metadata.labels").get(_STEP)
    is_mpi = value_at(runtime, "spec.mlPolicy.mpi") is not None
    launcher_trains = flag_at(runtime, "spec.mlPolicy.mpi.runLauncherAsNode")
    is_node, nodes = text_at(role, "name") == _NODE, count_at(raw, "spec.trainer.numNodes", 0)
    count = count_at(role, "template.spec.parallelism", 1)
    if step == "trainer" and value_at(runtime, "spec.mlPolicy") is not None:
        count = count_at(runtime, "spec.mlPolicy.numNodes", 1)
    if nodes and (is_node if is_mpi else step == "trainer"):
        count = max(1, nodes - launcher_trains)
    made_at(role, "template.spec").update(parallelism=count, completions=count)
    if step:
        role["replicas"] = 1
    if step == "trainer" or (is_node and launcher_trains):
        asked = {"resources": mapping_at(raw, "spec.trainer.resourcesPerNode")}
        spec = made_at(role, "template.spec.template.spec")
        spec["containers"] = [
            merged(each, asked) if each.get("name") == _NODE else each
            for each in list_at(spec, "containers")
        ]


def _pod_patches(raw: Object, role: str) -> Iterator[Object]:
    """What the TrainJob changes of where a role's pods go, in the words of each release."""
    templates = [
        each if "spec" in each else {"spec": each}
        for path in ("spec.podSpecOverrides", "spec.podTemplateOverrides")
        for each in list_at(raw, path)
        if any(target.get("name") == role for target in list_at(each, "targetJobs"))
    ]
    templates += [
        mapping_at(each, "template.spec.template")
        for patch in list_at(raw, "spec.runtimePatches")
        for each in list_at(patch, "trainingRuntimeSpec.template.spec.replicatedJobs")
        if each.get("name") == role
    ]
    for template in templates:
        placement = {key: v for key, v in mapping_at(template, "spec").items() if key in _PLACEMENT}
        yield {"metadata": mapping_at(template, "metadata"), "spec": placement}
