"""KubeRay v1.7's RayJob: a RayCluster and, once all of that is ready, a Job that submits to it."""

from support.operators import raycluster
from support.operators.objects import (
    annotations_of,
    container,
    dig,
    holds,
    labels_of,
    marked,
    merged,
    name_of,
    random_suffix,
    with_container,
)

MANAGER = raycluster.MANAGER
_SUBMITTER = container("ray-job-submitter", "500m", "200Mi", {"cpu": "1", "memory": "1Gi"})


def reconcile(api, job):
    spec, state = job["spec"], job["status"].get("jobDeploymentStatus", "")
    if spec.get("suspend") and (
        "clusterSelector" in spec or not spec.get("shutdownAfterJobFinishes")
    ):
        state = "ValidationFailed"  # nothing is deleted, and nothing leads out of it
    elif spec.get("suspend") and state in ("Initializing", "Running"):
        state = "Suspending"
    elif state in _STEPS:
        state = _STEPS[state](api, job) or state
    job["status"]["jobDeploymentStatus"] = state


def _start(api, job):
    chosen = dig(job, "spec", "clusterSelector", "ray.io/cluster")
    job["status"]["rayClusterName"] = chosen or f"{name_of(job)}-{random_suffix()}"
    return "Initializing"


def _initialize(api, job):
    name = job["status"]["rayClusterName"]
    cluster = api.find("RayCluster", name, job["metadata"]["namespace"])
    if not cluster and "clusterSelector" not in job["spec"]:
        api.create(job, "RayCluster", _cluster(job), name=name)
    if not cluster or dig(cluster, "status", "state") != "ready":
        return None
    if _mode(job) == "K8sJobMode" and not api.children(job, "Job"):
        api.create(job, "Job", _submitter(api, job), name=name_of(job))
    return "Running"


def _watch(api, job):
    """With no Ray to ask, the job ends as its submitter does."""
    submitter = api.children(job, "Job").get(name_of(job), {})
    if holds(submitter, "Complete"):
        job["status"]["jobStatus"] = "SUCCEEDED"
        return "Complete"
    return "Failed" if holds(submitter, "Failed") else None


def _suspend(api, job):
    """It doesn't wait for their pods."""
    children = [*api.children(job, "RayCluster").values(), *api.children(job, "Job").values()]
    api.delete(*children)
    if children:
        return None
    job["status"].pop("rayClusterName")
    return "Suspended"


def _resume(api, job):
    return None if job["spec"].get("suspend") else _start(api, job)


def _shut_down(api, job):
    if job["spec"].get("shutdownAfterJobFinishes"):
        api.delete(*api.children(job, "RayCluster").values())


# Each returns the next state, or None to stay.
_STEPS = {
    "": _start,
    "Initializing": _initialize,
    "Running": _watch,
    "Suspending": _suspend,
    "Suspended": _resume,
    "Complete": _shut_down,
    "Failed": _shut_down,
}


def _mode(job):
    return job["spec"].get("submissionMode", "K8sJobMode")


def _origin(job):
    return {raycluster.ORIGIN: name_of(job), "ray.io/originated-from-crd": "RayJob"}


def _cluster(job):
    spec = job["spec"]["rayClusterSpec"]
    if _mode(job) == "SidecarMode":
        head = with_container(spec["headGroupSpec"]["template"], _SUBMITTER)
        head = merged(head, {"spec": {"restartPolicy": "Never"}})
        spec = merged(spec, {"headGroupSpec": {"template": head}})
    labels = labels_of(job) | _origin(job) | {"ray.io/job-submission-mode": _mode(job)}
    return marked({"spec": spec}, labels, annotations_of(job))


def _submitter(api, job):
    default = {"spec": {"containers": [_SUBMITTER], "restartPolicy": "Never"}}
    labels = _origin(job) | raycluster.CREATED_BY
    pod = marked(job["spec"].get("submitterPodTemplate", default), labels)
    spec = {
        "backoffLimit": dig(job, "spec", "submitterConfig", "backoffLimit", default=2),
        "template": raycluster.for_batch_scheduler(api, pod, name_of(job), "submittergroup"),
    }
    return marked({"spec": spec}, labels)
