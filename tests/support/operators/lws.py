"""LeaderWorkerSet v0.10: a StatefulSet of leaders, each of which owns a StatefulSet of workers."""

import json

from support.operators.objects import (
    annotations_of,
    holds,
    is_terminating,
    labels_of,
    marked,
    merged,
    name_of,
    set_condition,
    sha1,
    with_exclusive_affinities,
)

PREFIX = "leaderworkerset.sigs.k8s.io/"
NAME = f"{PREFIX}name"
EXCLUSIVE = f"{PREFIX}exclusive-topology"
_GROUP_INDEX = f"{PREFIX}group-index"
_GROUP_KEY = f"{PREFIX}group-key"
_WORKER_INDEX = f"{PREFIX}worker-index"
_REVISION = f"{PREFIX}template-revision-hash"


def reconcile(api, lws):
    replicas = lws["spec"].get("replicas", 1)
    if not (leaders := api.children(lws, "StatefulSet").get(name_of(lws))):
        api.create(lws, "StatefulSet", _leader_set(lws, replicas), name=name_of(lws))
        return
    if leaders["spec"]["replicas"] != replicas:
        api.patch(leaders, {"spec": {"replicas": replicas}})
    live = [pod for pod in api.children(leaders, "Pod").values() if not is_terminating(pod)]
    ready = sum(_run_group(api, lws, leader) for leader in live)
    lws["status"] |= {"replicas": len(live), "readyReplicas": ready}
    set_condition(lws, "Available", ready == replicas, "AllGroupsReady")


def _run_group(api, lws, leader):
    """Returns whether it is ready."""
    worker_set = api.children(leader, "StatefulSet").get(name_of(leader))
    workers = list(api.children(worker_set, "Pod").values()) if worker_set else []
    # An unbound pod may be deleted and replaced between two passes.
    seen = api.memory(leader).setdefault("workers", set())
    seen |= {pod["metadata"]["uid"] for pod in workers}
    policy = lws["spec"]["leaderWorkerTemplate"].get("restartPolicy", "RecreateGroupOnPodRestart")
    if policy.startswith("Recreate") and len(seen) > sum(not is_terminating(p) for p in workers):
        api.delete(leader, propagation="Foreground")
        return False
    if not worker_set and _size(lws) > 1:
        _start_workers(api, lws, leader)
    return sum(holds(pod, "Ready") for pod in (leader, *workers)) == _size(lws)


def _size(lws):
    return lws["spec"]["leaderWorkerTemplate"].get("size", 1)


def _leader_set(lws, replicas):
    templates = lws["spec"]["leaderWorkerTemplate"]
    labels = {NAME: name_of(lws), _REVISION: sha1(json.dumps(templates))[:10]}
    selector = {NAME: name_of(lws), _WORKER_INDEX: "0"}
    pod = templates.get("leaderTemplate", templates["workerTemplate"])
    made = _stateful_set(lws, pod, labels, selector, replicas=replicas)
    return marked(made, annotations={f"{PREFIX}replicas": str(replicas)})


def _start_workers(api, lws, leader):
    if lws["spec"].get("startupPolicy") == "LeaderReady" and not holds(leader, "Ready"):
        return
    pod = lws["spec"]["leaderWorkerTemplate"]["workerTemplate"]
    pod = marked(pod, annotations={f"{PREFIX}leader-name": name_of(leader)})
    if key := annotations_of(lws).get(EXCLUSIVE):
        if not (domain := api.domain_of(leader, key)):
            return
        pod = merged(pod, {"spec": {"nodeSelector": {key: domain}}})
    selector = {label: labels_of(leader)[label] for label in (NAME, _GROUP_INDEX, _GROUP_KEY)}
    labels = selector | {_REVISION: labels_of(leader)[_REVISION]}
    made = _stateful_set(lws, pod, labels, selector, replicas=_size(lws) - 1, ordinals={"start": 1})
    api.create(leader, "StatefulSet", made, name=name_of(leader))


def _stateful_set(lws, pod, labels, selector, **spec):
    annotations = {f"{PREFIX}size": str(_size(lws))}
    if key := annotations_of(lws).get(EXCLUSIVE):
        annotations[EXCLUSIVE] = key
    spec |= {
        "serviceName": name_of(lws),
        "podManagementPolicy": "Parallel",
        "selector": {"matchLabels": selector},
        "template": marked(pod, labels | selector, annotations),
    }
    return marked({"spec": spec}, labels_of(lws) | labels, annotations_of(lws))


def admit(api, pod):
    """Adds what differs among the pods of one StatefulSet."""
    ordinal = name_of(pod).rpartition("-")[2]
    if labels_of(pod).get(_WORKER_INDEX) != "0":
        return marked(pod, {_WORKER_INDEX: ordinal})
    group_key = sha1(f"{pod['metadata']['namespace']}/{name_of(pod)}")
    pod = marked(pod, {_GROUP_INDEX: ordinal, _GROUP_KEY: group_key})
    key = annotations_of(pod).get(EXCLUSIVE)
    return with_exclusive_affinities(pod, _GROUP_KEY, key) if key else pod
