"""Minimal workloads that know nothing of Fairtide, and what their operators say of them.

A builder takes a name and a number of workers, and returns objects to create, with the workload
last. That has one leader besides the workers, and each asks for 1 CPU. Keyword arguments are
merged into its spec. Where a kind can be set to fail over one lost pod, it is.
"""

from functools import partial

from support.operators.jobset import EXCLUSIVE as JOBSET_EXCLUSIVE
from support.operators.kinds import new, path_of
from support.operators.lws import EXCLUSIVE as LWS_EXCLUSIVE
from support.operators.objects import dig, holds, marked, merged
from support.operators.trainjob import ANCESTOR

TOPOLOGY_KEY = "rack"


def _template(container="main", **spec):
    main = {"name": container, "image": "none", "resources": {"requests": {"cpu": "1"}}}
    return {"spec": {"containers": [main], **spec}}


def _workload(kind, name, spec, changes):
    return new(kind, name, "default", spec=merged(spec, changes))


def _replicated_job(name, pods, container="main", **more):
    job = {"parallelism": pods, "completions": pods, "backoffLimit": 0}
    job["template"] = _template(container, restartPolicy="Never")
    return {"name": name, "replicas": 1, "template": {"spec": job}, **more}


def jobset(name, workers, **changes):
    roles = [_replicated_job("leader", 1), _replicated_job("workers", workers)]
    return [_workload("JobSet", name, {"replicatedJobs": roles}, changes)]


def jobset_in_order(name, workers, **changes):
    return jobset(name, workers, startupPolicy={"startupPolicyOrder": "InOrder"}, **changes)


def jobset_depends_on(name, workers, status="Ready", **changes):
    """With "Complete", the workers come only once the test has had the leader succeed."""
    (made,) = jobset(name, workers, **changes)
    made["spec"]["replicatedJobs"][1]["dependsOn"] = [{"name": "leader", "status": status}]
    return [made]


def jobset_exclusive(name, workers, **changes):
    """One Job, whose pod 0 is the leader."""
    spec = {"replicatedJobs": [_replicated_job("workers", 1 + workers)]}
    made = _workload("JobSet", name, spec, changes)
    return [marked(made, annotations={JOBSET_EXCLUSIVE: TOPOLOGY_KEY})]


def trainjob(name, workers, **changes):
    """One Job, whose pod 0 is the leader. The runtime is the TrainJob's own."""
    pod = _template("node", restartPolicy="Never")
    job = marked({"spec": {"backoffLimit": 0, "template": pod}}, {ANCESTOR: "trainer"})
    template = {"spec": {"replicatedJobs": [{"name": "node", "template": job}]}}
    runtime = {"mlPolicy": {"numNodes": 1, "torch": {}}, "template": template}
    spec = {"runtimeRef": {"name": f"{name}-runtime"}, "trainer": {"numNodes": 1 + workers}}
    return [
        new("ClusterTrainingRuntime", f"{name}-runtime", spec=runtime),
        _workload("TrainJob", name, spec, changes),
    ]


def pytorchjob(name, workers, **changes):
    roles = {
        role: {"replicas": count, "restartPolicy": "Never", "template": _template("pytorch")}
        for role, count in (("Master", 1), ("Worker", workers))
    }
    return [_workload("PyTorchJob", name, {"pytorchReplicaSpecs": roles}, changes)]


def mpijob(name, workers, **changes):
    roles = {
        role: {"replicas": count, "template": _template()}
        for role, count in (("Launcher", 1), ("Worker", workers))
    }
    spec = {"mpiReplicaSpecs": roles, "runPolicy": {"backoffLimit": 0}}
    return [_workload("MPIJob", name, spec, changes)]


def _ray_cluster_spec(workers):
    group = {"groupName": "workers", "replicas": workers, "template": _template("ray-worker")}
    return {"headGroupSpec": {"template": _template("ray-head")}, "workerGroupSpecs": [group]}


def raycluster(name, workers, **changes):
    return [_workload("RayCluster", name, _ray_cluster_spec(workers), changes)]


def rayjob(name, workers, **changes):
    """It can be suspended. Its submitter is one more pod, of half a CPU."""
    spec = {
        "entrypoint": "python main.py",
        "shutdownAfterJobFinishes": True,
        "rayClusterSpec": _ray_cluster_spec(workers),
    }
    return [_workload("RayJob", name, spec, changes)]


def lws(name, workers, **changes):
    group = {"size": 1 + workers, "leaderTemplate": _template(), "workerTemplate": _template()}
    spec = {"replicas": 1, "leaderWorkerTemplate": group}
    return [_workload("LeaderWorkerSet", name, spec, changes)]


def lws_exclusive(name, workers, **changes):
    (made,) = lws(name, workers, **changes)
    return [marked(made, annotations={LWS_EXCLUSIVE: TOPOLOGY_KEY})]


def spark(name, workers, **changes):
    spec = {
        "type": "Scala",
        "mode": "cluster",
        "sparkVersion": "3.5.5",
        "image": "none",
        "mainApplicationFile": "local:///main.jar",
        "driver": {"cores": 1, "memory": "512m"},
        "executor": {"cores": 1, "memory": "512m", "instances": workers},
    }
    return [_workload("SparkApplication", name, spec, changes)]


# Each comes to run all its pods at once, given a scheduler and `Kubelets`.
WORKLOADS = {
    "jobset": jobset,
    "jobset-in-order": jobset_in_order,
    "jobset-depends-on": jobset_depends_on,
    "jobset-exclusive": jobset_exclusive,
    "trainjob": trainjob,
    "pytorchjob": pytorchjob,
    "mpijob": mpijob,
    "mpijob-staged": partial(mpijob, launcherCreationPolicy="WaitForWorkersReady"),
    "raycluster": raycluster,
    "rayjob": rayjob,
    "lws": lws,
    "lws-leader-ready": partial(lws, startupPolicy="LeaderReady"),
    "lws-exclusive": lws_exclusive,
    "spark": spark,
}


def _is_in(cluster, workload, *states):
    """Some kinds have conditions, and some a state."""
    raw = cluster.request("GET", path_of(workload))
    status = raw.get("status", {})
    state = status.get("jobDeploymentStatus") or dig(status, "applicationState", "state")
    return state in states or holds(raw, *states)


def has_failed(cluster, workload):
    return _is_in(cluster, workload, "Failed", "ValidationFailed", "FAILED")


def has_succeeded(cluster, workload):
    return _is_in(cluster, workload, "Complete", "Completed", "Succeeded", "COMPLETED")


def is_suspended(cluster, workload):
    """By its status, so only once its operator has acted. Its pods may still be terminating."""
    return _is_in(cluster, workload, "Suspended", "RayClusterSuspended", "SUSPENDED")
