"""Kubeflow Trainer v2.3: one JobSet, made from a ClusterTrainingRuntime."""

from copy import deepcopy

from support.operators.loop import TryAgainError
from support.operators.objects import (
    annotations_of,
    dig,
    holds,
    labels_of,
    marked,
    merged,
    name_of,
    set_condition,
)

MANAGER = "trainer.kubeflow.org/trainjob-controller"
ANCESTOR = "trainer.kubeflow.org/trainjob-ancestor-step"
# Not schedulerName, priorityClassName or resources, which the real schema drops from a patch.
_PATCHABLE = ("serviceAccountName", "nodeSelector", "affinity", "tolerations", "schedulingGates")


def reconcile(api, trainjob):
    if holds(trainjob, "Complete", "Failed"):
        return
    wanted, is_suspended = _jobset(api, trainjob), trainjob["spec"]["suspend"]
    if not (jobset := api.children(trainjob, "JobSet").get(name_of(trainjob))):
        api.create(trainjob, "JobSet", wanted, name=name_of(trainjob))
    else:
        present = marked({"spec": jobset["spec"]}, labels_of(jobset), annotations_of(jobset))
        if (is_suspended or jobset["spec"].get("suspend")) and merged(present, wanted) != present:
            api.patch(jobset, wanted)
        trainjob["status"]["jobsStatus"] = dig(jobset, "status", "replicatedJobsStatus", default=[])
        set_condition(trainjob, "Complete", holds(jobset, "Completed"), "AllJobsCompleted")
        set_condition(trainjob, "Failed", holds(jobset, "Failed"), "FailedJobs")
    set_condition(trainjob, "Suspended", is_suspended, "Suspended" if is_suspended else "Resumed")


def _jobset(api, trainjob):
    spec = trainjob["spec"]
    if not (runtime := api.find("ClusterTrainingRuntime", spec["runtimeRef"]["name"])):
        raise TryAgainError(f"there is no runtime {spec['runtimeRef']['name']}")
    jobset = deepcopy(runtime["spec"]["template"])
    roles = {role["name"]: role for role in jobset["spec"]["replicatedJobs"]}
    for patch in spec.get("runtimePatches", []):
        change = dig(patch, "trainingRuntimeSpec", "template", default={})
        jobset = _with_marks_of(change, jobset)
        for each in dig(change, "spec", "replicatedJobs", default=[]):
            _patch_role(roles[each["name"]], each.get("template", {}))
    for role in roles.values():
        _size_role(role, runtime["spec"].get("mlPolicy"), spec.get("trainer", {}))
    return merged(jobset, {"spec": {"suspend": spec["suspend"]}})


def _with_marks_of(change, raw):
    return marked(raw, labels_of(change), annotations_of(change))


def _patch_role(role, change):
    pod_change = dig(change, "spec", "template", default={})
    fields = {key: value for key, value in pod_change.get("spec", {}).items() if key in _PATCHABLE}
    pod = _with_marks_of(pod_change, {"spec": fields})
    role["template"] = merged(role["template"], _with_marks_of(change, {"spec": {"template": pod}}))


def _size_role(role, policy, trainer):
    job = role["template"]["spec"]
    is_trainer = policy is not None and labels_of(role["template"]).get(ANCESTOR) == "trainer"
    mpi = (policy or {}).get("mpi")
    is_mpi_node = mpi is not None and role["name"] == "node"
    launcher_is_node = is_mpi_node and mpi.get("runLauncherAsNode", False)
    count = policy.get("numNodes", 1) if is_trainer else job.get("parallelism", 1)
    if "numNodes" in trainer and (is_trainer if mpi is None else is_mpi_node):
        count = max(trainer["numNodes"] - launcher_is_node, 1)
    job |= {"parallelism": count, "completions": count}
    if ANCESTOR in labels_of(role["template"]):
        role["replicas"] = 1
    for each in job["template"]["spec"]["containers"]:
        if each["name"] == "node" and (is_trainer or launcher_is_node):
            wanted = trainer.get("resourcesPerNode", {})
            each["resources"] = merged(each.get("resources", {}), wanted)
