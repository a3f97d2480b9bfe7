"""KubeRay v1.7's RayCluster: a head and groups of workers, with generated names."""

import json
from collections import defaultdict

from support.operators.objects import (
    container,
    dig,
    has_ended,
    holds,
    labels_of,
    marked,
    merged,
    name_of,
    random_suffix,
    set_condition,
    sha1,
    with_container,
)

MANAGER = "ray.io/kuberay-operator"
CREATED_BY = {"app.kubernetes.io/created-by": "kuberay-operator"}
ORIGIN = "ray.io/originated-from-cr-name"
_REPLICA = "ray.io/worker-group-replica-index"


def reconcile(api, cluster):
    suspend, pods = cluster["spec"].get("suspend"), list(api.children(cluster, "Pod").values())
    if holds(cluster, "RayClusterSuspending"):  # to the end, whatever the spec says by now
        api.delete(*pods)
        if not pods:
            set_condition(cluster, "RayClusterSuspending", False, "RayClusterSuspended")
            set_condition(cluster, "RayClusterSuspended", True, "RayClusterSuspended")
            cluster["status"]["state"] = "suspended"
    elif holds(cluster, "RayClusterSuspended"):
        if suspend is False:  # removing the field isn't enough
            set_condition(cluster, "RayClusterSuspended", False, "RayClusterSuspended")
    elif suspend:
        set_condition(cluster, "RayClusterSuspending", True, "RayClusterSuspending")
    else:
        _run(api, cluster, pods)


def _run(api, cluster, pods):
    by_group = defaultdict(list)
    for pod in pods:
        by_group[labels_of(pod)["ray.io/group"]].append(pod)
    if not by_group["headgroup"]:
        api.create(cluster, "Pod", _head(api, cluster))
    api.delete(*filter(has_ended, by_group["headgroup"]))
    groups = cluster["spec"].get("workerGroupSpecs", [])
    wanted = 1 + sum(_run_group(api, cluster, g, by_group[g["groupName"]]) for g in groups)
    if len(pods) == wanted and all(holds(pod, "Ready") for pod in pods):
        cluster["status"]["state"] = "ready"


def _run_group(api, cluster, group, pods):
    """Returns how many pods it should have. The hosts of a replica come and go together."""
    at_least = max(group.get("replicas", 0), group.get("minReplicas", 0))
    replicas = 0 if group.get("suspend") else min(at_least, group.get("maxReplicas", at_least))
    hosts, present = group.get("numOfHosts", 1), defaultdict(list)
    for pod in pods:
        present[int(labels_of(pod)[_REPLICA])].append(pod)
    for index, members in present.items():
        if index >= replicas or len(members) < hosts or any(map(has_ended, members)):
            api.delete(*members)
    for index in sorted({*range(replicas)} - present.keys()):
        labels, name = {_REPLICA: str(index)}, f"{group['groupName']}-{random_suffix()}"
        for host in range(hosts):
            if hosts > 1:
                labels["ray.io/worker-group-replica-name"] = name
                labels["ray.io/replica-host-index"] = str(host)
            api.create(cluster, "Pod", marked(_worker(api, cluster, group), labels))
    return replicas * hosts


def _head(api, cluster):
    spec = cluster["spec"]
    pod = _pod(api, cluster, spec["headGroupSpec"], "head", "headgroup", name_of(cluster))
    if spec.get("enableInTreeAutoscaling"):
        sidecar = container("autoscaler", "500m", "512Mi")
        resources = dig(spec, "autoscalerOptions", "resources", default=sidecar["resources"])
        pod = with_container(pod, sidecar | {"resources": resources})
    annotations = {
        "ray.io/upgrade-strategy-recreate-hash": sha1(json.dumps(spec["headGroupSpec"])),
        "ray.io/kuberay-version": "v1.7.0",
    }
    return marked(pod, annotations=annotations)


def _worker(api, cluster, group):
    name = group["groupName"]
    pod = _pod(api, cluster, group, "worker", name, f"{name_of(cluster)}-{name}")
    return with_container(pod, container("wait-gcs-ready", "200m", "256Mi"), "initContainers")


def _pod(api, cluster, group, node_type, group_name, prefix):
    defaults = CREATED_BY | {
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{name_of(cluster)}-{node_type}",
        "app.kubernetes.io/name": "kuberay",
    }
    fixed = {
        "ray.io/cluster": name_of(cluster),
        "ray.io/node-type": node_type,
        "ray.io/group": group_name,
    }
    labels = defaults | labels_of(group["template"]) | group.get("labels", {}) | fixed
    pod = marked(group["template"], labels, generateName=f"{prefix[:50]}-{node_type}-".lower())
    return for_batch_scheduler(
        api, pod, labels_of(cluster).get(ORIGIN, name_of(cluster)), group_name
    )


def for_batch_scheduler(api, pod, workload_name, group_name):
    """It is set for the whole operator, and overrules every template."""
    if not (scheduler := api.loop.ray_batch_scheduler):
        return pod
    if scheduler == "volcano":
        group = {"scheduling.k8s.io/group-name": f"ray-{workload_name}-pg"}
        pod = marked(pod, annotations=group | {"volcano.sh/task-spec": group_name})
    return merged(pod, {"spec": {"schedulerName": scheduler}})
