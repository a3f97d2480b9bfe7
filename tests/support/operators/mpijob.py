"""The MPI operator v0.8: bare worker pods, and then a batch Job for the launcher."""

from support.operators.jobs import TRAINING, clean_up_pods, resume_job, suspend_job
from support.operators.objects import dig, holds, marked, merged, name_of, set_condition

MANAGER = "kubeflow.org/mpi-operator"


def reconcile(api, job):
    if holds(job, "Succeeded", "Failed"):
        clean_up_pods(api, job)
        return
    launcher = api.children(job, "Job").get(f"{name_of(job)}-launcher")
    if launcher and holds(launcher, "Complete", "Failed"):
        state = "Succeeded" if holds(launcher, "Complete") else "Failed"
        set_condition(job, state, True, f"MPIJob{state}")
        return
    is_suspended = bool(dig(job, "spec", "runPolicy", "suspend"))
    count = dig(job, "spec", "mpiReplicaSpecs", "Worker", "replicas", default=0)
    workers_are_ready = _run_workers(api, job, 0 if is_suspended else count)
    if not launcher:
        # None of no workers is unready, so after a suspension the launcher waits no more.
        if workers_are_ready or job["spec"].get("launcherCreationPolicy") != "WaitForWorkersReady":
            api.create(job, "Job", _launcher(job, is_suspended))
    elif is_suspended:
        suspend_job(api, launcher)
    else:
        resume_job(api, launcher, _pod(job, "Launcher"))
    reason = "MPIJobSuspended" if is_suspended else "MPIJobResumed"
    set_condition(job, "Suspended", is_suspended, reason)


def _run_workers(api, job, count):
    """Returns whether all are ready."""
    pods = api.children(job, "Pod")
    names = [f"{name_of(job)}-worker-{index}" for index in range(count)]
    for index, name in enumerate(names):
        if name not in pods:
            api.create(job, "Pod", _pod(job, "Worker", index), name=name)
    api.delete(*(pod for name, pod in pods.items() if name not in names))
    return all(holds(pods.get(name, {}), "Ready") for name in names)


def _launcher(job, is_suspended):
    spec = {
        "suspend": is_suspended,
        "backoffLimit": dig(job, "spec", "runPolicy", "backoffLimit", default=6),
        "podReplacementPolicy": "Failed",
        "template": _pod(job, "Launcher"),
    }
    return marked({"spec": spec}, {"app": name_of(job)}, name=f"{name_of(job)}-launcher")


def _pod(job, role, index=None):
    spec, is_worker = job["spec"]["mpiReplicaSpecs"][role], role == "Worker"
    labels = {"operator-name": "mpi-operator", "job-name": name_of(job), "job-role": role.lower()}
    if job["spec"].get("runLauncherAsWorker"):
        labels["replica-index"] = str(index + 1 if is_worker else 0)
    elif is_worker:
        labels["replica-index"] = str(index)
    policy = spec.get("restartPolicy", "Never" if is_worker else "OnFailure")
    pod = merged(spec["template"], {"spec": {"restartPolicy": policy}})
    return marked(pod, {TRAINING + key: value for key, value in labels.items()})
