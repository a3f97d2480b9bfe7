"""JobSet v0.12: a batch Job for each replica of each role."""

from support.operators.jobs import resume_job, suspend_job
from support.operators.loop import TryAgainError
from support.operators.objects import (
    annotations_of,
    controller_uid,
    dig,
    has_ended,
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

PREFIX = "jobset.sigs.k8s.io/"
MANAGER = f"{PREFIX}jobset-controller"
NAME = f"{PREFIX}jobset-name"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"


def reconcile(api, jobset):
    spec, status = jobset["spec"], jobset["status"]
    existing = api.children(jobset, "Job")
    if "terminalState" in status:
        api.delete(*filter(_is_unfinished, existing.values()), propagation="Foreground")
        return
    attempt = str(status.setdefault("restarts", 0))
    jobs = [j for j in existing.values() if labels_of(j)[f"{PREFIX}restart-attempt"] == attempt]
    api.delete(*(job for job in existing.values() if job not in jobs), propagation="Foreground")
    status["replicatedJobsStatus"] = [_count(role, jobs) for role in spec["replicatedJobs"]]
    if any(holds(job, "Failed") for job in jobs):
        _restart_or_fail(jobset)
    elif _has_succeeded(jobset):
        _finish(jobset, "Completed", "AllJobsCompleted")
    else:
        is_suspended = bool(spec.get("suspend"))
        for role in _due_roles(jobset):
            for index in range(role.get("replicas", 1)):
                wanted = _job(jobset, role, index)
                if not (job := existing.get(name_of(wanted))):
                    api.create(jobset, "Job", wanted)
                elif not is_suspended and job in jobs and _is_unfinished(job):
                    resume_job(api, job, wanted["spec"]["template"])
        for job in filter(_is_unfinished, jobs if is_suspended else []):
            suspend_job(api, job)
        reason = "SuspendedJobs" if is_suspended else "ResumeJobs"
        set_condition(jobset, "Suspended", is_suspended, reason)


def _is_unfinished(job):
    return not holds(job, "Complete", "Failed")


def _is_ready(job):
    spec, status = job["spec"], job["status"]
    wanted = min(spec["parallelism"], spec.get("completions", spec["parallelism"]))
    return status.get("ready", 0) + status.get("succeeded", 0) >= wanted


def _count(role, jobs):
    own = [job for job in jobs if labels_of(job)[f"{PREFIX}replicatedjob-name"] == role["name"]]
    unfinished = list(filter(_is_unfinished, own))
    return {
        "name": role["name"],
        "ready": sum(map(_is_ready, unfinished)),
        "active": sum(job["status"].get("active", 0) > 0 for job in unfinished),
        "suspended": sum(job["spec"]["suspend"] for job in unfinished),
        "succeeded": sum(holds(job, "Complete") for job in own),
        "failed": sum(holds(job, "Failed") for job in own),
    }


def _has_reached(jobset, name, state):
    role = next(each for each in jobset["spec"]["replicatedJobs"] if each["name"] == name)
    count = next(each for each in jobset["status"]["replicatedJobsStatus"] if each["name"] == name)
    counted = ("succeeded",) if state == "Complete" else ("ready", "succeeded", "failed")
    return sum(count[key] for key in counted) == role.get("replicas", 1)


def _due_roles(jobset):
    """A suspended JobSet that starts in order makes all its Jobs at once."""
    spec = jobset["spec"]
    in_order = dig(spec, "startupPolicy", "startupPolicyOrder") == "InOrder"
    for role in spec["replicatedJobs"]:
        if all(_has_reached(jobset, d["name"], d["status"]) for d in role.get("dependsOn", [])):
            yield role
        if in_order and not spec.get("suspend") and not _has_reached(jobset, role["name"], "Ready"):
            return


def _has_succeeded(jobset):
    policy, counts = (
        jobset["spec"].get("successPolicy", {}),
        jobset["status"]["replicatedJobsStatus"],
    )
    targets = policy.get("targetReplicatedJobs") or [each["name"] for each in counts]
    if policy.get("operator") == "Any":
        return any(each["succeeded"] for each in counts if each["name"] in targets)
    return all(_has_reached(jobset, name, "Complete") for name in targets)


def _restart_or_fail(jobset):
    policy = jobset["spec"].get("failurePolicy")
    if policy is None:
        _finish(jobset, "Failed", "FailedJobs")
    elif jobset["status"]["restarts"] >= policy.get("maxRestarts", 0):
        _finish(jobset, "Failed", "ReachedMaxRestarts")
    else:
        jobset["status"]["restarts"] += 1


def _finish(jobset, state, reason):
    jobset["status"]["terminalState"] = state
    set_condition(jobset, state, True, reason)


def _job(jobset, role, index):
    name, group = f"{name_of(jobset)}-{role['name']}-{index}", role.get("groupName", "default")
    roles = jobset["spec"]["replicatedJobs"]
    everyone = [(each, i) for each in roles for i in range(each.get("replicas", 1))]
    peers = [(each, i) for each, i in everyone if each.get("groupName", "default") == group]
    facts = {
        "jobset-name": name_of(jobset),
        "jobset-uid": jobset["metadata"]["uid"],
        "replicatedjob-name": role["name"],
        "replicatedjob-replicas": role.get("replicas", 1),
        "global-replicas": len(everyone),
        "job-index": index,
        "job-global-index": everyone.index((role, index)),
        "job-key": sha1(f"{jobset['metadata']['namespace']}/{name}"),
        "restart-attempt": jobset["status"]["restarts"],
        "group-name": group,
        "group-replicas": len(peers),
        "job-group-index": peers.index((role, index)),
    }
    labels = {PREFIX + key: str(value) for key, value in facts.items()}
    topology_key = (annotations_of(jobset) | annotations_of(role["template"])).get(EXCLUSIVE)
    annotations = labels | ({EXCLUSIVE: topology_key} if topology_key else {})
    pod = {"spec": {"restartPolicy": "OnFailure", "subdomain": name_of(jobset)}}
    job = merged({"spec": {"completionMode": "Indexed", "template": pod}}, role["template"])
    job["spec"]["template"] = marked(job["spec"]["template"], labels, annotations)
    job["spec"]["suspend"] = bool(jobset["spec"].get("suspend"))
    return marked(job, labels, annotations, name=name)


def admit(api, pod):
    """With exclusive placement, the other pods of a Job are refused until its pod 0 is bound."""
    priority = str(pod["spec"].get("priority", 0))
    pod = marked(pod, {f"{PREFIX}priority": priority})
    if not (key := annotations_of(pod).get(EXCLUSIVE)):
        return pod
    if _is_leader(pod):
        equals = {"key": f"{PREFIX}priority", "operator": "In", "values": [priority]}
        return with_exclusive_affinities(pod, f"{PREFIX}job-key", key, equals, namespaceSelector={})
    for other in filter(_is_leader, api.all("Pod")):
        is_live = not (is_terminating(other) or has_ended(other))
        is_own = controller_uid(other) == controller_uid(pod)
        if is_live and is_own and (domain := api.domain_of(other, key)):
            return merged(pod, {"spec": {"nodeSelector": {key: domain}}})
    raise TryAgainError(f"pod 0 isn't bound to a node with the label {key}")


def _is_leader(pod):
    return annotations_of(pod).get("batch.kubernetes.io/job-completion-index") == "0"
