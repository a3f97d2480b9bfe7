"""Kubeflow's training operator v1.9: bare pods with fixed names."""

from support.operators.jobs import TRAINING, clean_up_pods
from support.operators.objects import (
    container,
    dig,
    holds,
    is_terminating,
    labels_of,
    marked,
    merged,
    name_of,
    phase_of,
    set_condition,
    with_container,
)

MANAGER = "kubeflow.org/training-operator"
_WAIT_FOR_MASTER = container("init-pytorch", "50m", "10Mi", {"cpu": "100m", "memory": "20Mi"})


def reconcile(api, job):
    roles, pods = job["spec"]["pytorchReplicaSpecs"], api.children(job, "Pod")
    if holds(job, "Succeeded", "Failed"):
        clean_up_pods(api, job)
        return
    if dig(job, "spec", "runPolicy", "suspend"):
        api.delete(*pods.values())
        job["status"]["replicaStatuses"] = {role: {"active": 0} for role in roles}
        set_condition(job, "Suspended", True, "PyTorchJobSuspended")
    else:
        set_condition(job, "Suspended", False, "PyTorchJobResumed")
        # The real order is random. Workers first is the one that surprises.
        counts = {role: _run_role(api, job, role, pods) for role in sorted(roles, reverse=True)}
        job["status"]["replicaStatuses"] = counts
        chief = "Master" if "Master" in roles else "Worker"
        is_done = counts[chief]["succeeded"] == roles[chief].get("replicas", 1)
        is_lost = any(counts[r]["failed"] and _restart_policy(roles[r]) == "Never" for r in roles)
        set_condition(job, "Succeeded", is_done, "PyTorchJobSucceeded")
        set_condition(job, "Failed", is_lost and not is_done, "PyTorchJobFailed")


def _restart_policy(role_spec):
    return role_spec.get("restartPolicy", "OnFailure")


def _run_role(api, job, role, pods):
    """Returns its counts."""
    spec = job["spec"]["pytorchReplicaSpecs"][role]
    own = [p for p in pods.values() if labels_of(p)[f"{TRAINING}replica-type"] == role.lower()]
    names = [f"{name_of(job)}-{role.lower()}-{i}" for i in range(spec.get("replicas", 1))]
    for index, name in enumerate(names):
        if name not in pods:
            api.create(job, "Pod", _pod(job, role, index), name=name)
    for pod in own:
        is_replaced = phase_of(pod) == "Failed" and _restart_policy(spec) != "Never"
        if is_replaced or name_of(pod) not in names:
            api.delete(pod)
    # Whoever deleted it and why, a running pod on its way out has failed.
    phases = [
        "Failed" if phase_of(p) == "Running" and is_terminating(p) else phase_of(p) for p in own
    ]
    counted = {"active": "Running", "succeeded": "Succeeded", "failed": "Failed"}
    return {key: phases.count(phase) for key, phase in counted.items()}


def _pod(job, role, index):
    roles = job["spec"]["pytorchReplicaSpecs"]
    labels = {
        "operator-name": "pytorchjob-controller",
        "job-name": name_of(job),
        "replica-type": role.lower(),
        "replica-index": str(index),
    }
    policy = _restart_policy(roles[role]).replace("ExitCode", "Never")
    pod = merged(roles[role]["template"], {"spec": {"restartPolicy": policy}})
    if role == "Worker" and "Master" in roles:
        pod = with_container(pod, _WAIT_FOR_MASTER, "initContainers")
    elif index == 0:
        labels["job-role"] = "master"
    return marked(pod, {TRAINING + key: value for key, value in labels.items()})
