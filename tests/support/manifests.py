"""Small Kubernetes objects, and what their events say of gangs."""

from collections import Counter

from fairtide.model.events import GroupEvent, PodEvent

QUEUE = "fairtide.io/queue"


def template(cpu=1, labels=None, annotations=None, **spec):
    container = {"name": "main", "resources": {"requests": {"cpu": cpu}}}
    metadata = {"labels": dict(labels or {}), "annotations": dict(annotations or {})}
    return {"metadata": metadata, "spec": {"containers": [container], **spec}}


def pod(name, cpu=1, labels=None, annotations=None, owner=None, **spec):
    made = template(cpu, labels, annotations, schedulerName="fairtide", **spec)
    made["metadata"]["name"] = name
    if owner:
        named = {key: owner[key] for key in ("apiVersion", "kind")}
        reference = named | {"name": owner["metadata"]["name"], "controller": True}
        made["metadata"]["ownerReferences"] = [reference]
    return {"kind": "Pod", **made}


def workload(api_version, kind, name="w", annotations=None, **spec):
    metadata = {"name": name, "labels": {QUEUE: "q"}, "annotations": annotations or {}}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}


def pods_in(manifests, *, placeholders=False):
    events = (each for each in manifests.events if isinstance(each, PodEvent))
    return [each for each in events if each.shape.placeholder is placeholders]


def roles_in(manifests, **which):
    """How many pods have each role and CPU request."""
    pods = pods_in(manifests, **which)
    return Counter((each.shape.role, each.shape.requests.get("cpu")) for each in pods)


def gangs_in(manifests):
    """The minimum of each gang, or that of each of its roles."""
    groups = {each.name: each for each in manifests.events if isinstance(each, GroupEvent)}

    def minimum(gang):
        group = groups.get(gang.name)
        return gang.minimum or gang.size or (group and (group.roles or group.minimum))

    return {each.gang.name: minimum(each.gang) for each in pods_in(manifests) if each.gang}


def blockers_in(manifests):
    return {(b.reason, b.detail) for p in pods_in(manifests) for b in p.shape.blockers}
