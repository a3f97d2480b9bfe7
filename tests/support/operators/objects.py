"""Reading and building Kubernetes objects, which are plain dictionaries here."""

import hashlib
import random
from datetime import UTC, datetime


def dig(raw, *keys, default=None):
    for key in keys:
        if (raw := raw.get(key)) is None:
            return default
    return raw


def merged(base, change):
    """A copy of `base`, with maps merged and anything else replaced."""
    if not (isinstance(base, dict) and isinstance(change, dict)):
        return change
    return base | {key: merged(base.get(key), value) for key, value in change.items()}


def marked(raw, labels=None, annotations=None, **metadata):
    metadata |= {"labels": labels or {}, "annotations": annotations or {}}
    return merged(raw, {"metadata": metadata})


def with_container(template, container, among="containers"):
    return merged(template, {"spec": {among: [*template["spec"].get(among, []), container]}})


def container(name, cpu, memory, limits=None):
    requests = {"cpu": cpu, "memory": memory}
    resources = {"requests": requests, "limits": limits or requests}
    return {"name": name, "image": "none", "resources": resources}


def with_exclusive_affinities(pod, label, topology_key, *rivals_also, **term):
    """Draws the pod to those with its value of the label, and from those with another."""
    own = {"key": label, "operator": "In", "values": [labels_of(pod)[label]]}
    rivals = [{"key": label, "operator": "Exists"}, own | {"operator": "NotIn"}, *rivals_also]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    for kind, expressions in (("podAffinity", [own]), ("podAntiAffinity", rivals)):
        added = {"labelSelector": {"matchExpressions": expressions}, "topologyKey": topology_key}
        terms = [*dig(pod, "spec", "affinity", kind, required, default=[]), added | term]
        pod = merged(pod, {"spec": {"affinity": {kind: {required: terms}}}})
    return pod


def reference_to(owner):
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return {"apiVersion": owner["apiVersion"], "kind": owner["kind"], **identity}


def name_of(raw):
    return raw["metadata"]["name"]


def labels_of(raw):
    return dig(raw, "metadata", "labels", default={})


def annotations_of(raw):
    return dig(raw, "metadata", "annotations", default={})


def controller_uid(raw):
    owners = raw["metadata"].get("ownerReferences", [])
    return next((each["uid"] for each in owners if each.get("controller")), None)


def phase_of(pod):
    return pod["status"]["phase"]


def has_ended(pod):
    return phase_of(pod) in ("Succeeded", "Failed")


def is_terminating(raw):
    return "deletionTimestamp" in raw["metadata"]


def holds(raw, *types):
    """Whether any of those conditions is true."""
    conditions = dig(raw, "status", "conditions", default=[])
    return any(each["type"] in types and each["status"] == "True" for each in conditions)


def set_condition(raw, kind, value, reason=""):
    """One that has never been true is left out."""
    if holds(raw, kind) != bool(value):
        others = [each for each in raw["status"].get("conditions", []) if each["type"] != kind]
        changed = {"type": kind, "status": str(bool(value)), "reason": reason}
        raw["status"]["conditions"] = [*others, changed | {"lastTransitionTime": now()}]


def now():
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


def sha1(text):
    return hashlib.sha1(text.encode()).hexdigest()


def random_suffix():
    return "".join(random.SystemRandom().choices("bcdfghjklmnpqrstvwxz2456789", k=5))
