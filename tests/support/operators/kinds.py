"""The operators' kinds of object, and where the API server keeps them."""

from contextlib import suppress

from control_plane import RefusedError, collection_path
from servers import START_TIMEOUT_SECONDS, wait_until
from support.operators.objects import marked

CUSTOM_KINDS = {
    "TrainJob": "trainer.kubeflow.org/v1alpha1",
    "ClusterTrainingRuntime": "trainer.kubeflow.org/v1alpha1",
    "JobSet": "jobset.x-k8s.io/v1alpha2",
    "PyTorchJob": "kubeflow.org/v1",
    "MPIJob": "kubeflow.org/v2beta1",
    "RayJob": "ray.io/v1",
    "RayCluster": "ray.io/v1",
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "SparkApplication": "sparkoperator.k8s.io/v1beta2",
}
API_VERSIONS = CUSTOM_KINDS | {
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "Job": "batch/v1",
    "Pod": "v1",
    "Node": "v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "MutatingWebhookConfiguration": "admissionregistration.k8s.io/v1",
}

_ANYTHING = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
# As of trainer v2.2, which silently drops the `labels` and overrides of earlier releases.
_TRAIN_JOB_SPEC = {
    "runtimeRef": _ANYTHING,
    "trainer": _ANYTHING,
    "initializer": _ANYTHING,
    "suspend": {"type": "boolean", "default": False},
    "runtimePatches": {"type": "array", "items": _ANYTHING},
    "managedBy": {"type": "string", "default": "trainer.kubeflow.org/trainjob-controller"},
}
_TRAIN_JOB = {
    "type": "object",
    "properties": {"spec": {"type": "object", "properties": _TRAIN_JOB_SPEC}, "status": _ANYTHING},
}


def new(kind, name=None, namespace=None, /, **fields):
    metadata = {key: value for key, value in (("name", name), ("namespace", namespace)) if value}
    return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": metadata, **fields}


def path_of(raw):
    return f"{collection_path(raw)}/{raw['metadata']['name']}"


def list_all(cluster, kind):
    """In every namespace. The items of built-in kinds come without their kind."""
    return [new(kind) | raw for raw in cluster.request("GET", collection_path(new(kind)))["items"]]


def install_kinds(cluster):
    """Returns once they are served. It may be called again."""
    present = {
        raw["spec"]["names"]["kind"] for raw in list_all(cluster, "CustomResourceDefinition")
    }
    cluster.create(*(_definition(kind) for kind in CUSTOM_KINDS if kind not in present))
    assert wait_until(
        lambda: all(_is_served(cluster, k) for k in CUSTOM_KINDS), START_TIMEOUT_SECONDS
    )


def _definition(kind):
    group, version = CUSTOM_KINDS[kind].split("/")
    plural = f"{kind.lower()}s"
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _TRAIN_JOB if kind == "TrainJob" else _ANYTHING},
    }
    spec = {
        "group": group,
        "scope": "Cluster" if kind == "ClusterTrainingRuntime" else "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [served],
    }
    made = new("CustomResourceDefinition", f"{plural}.{group}", spec=spec)
    return marked(made, annotations={"api-approved.kubernetes.io": "unapproved, for tests"})


def _is_served(cluster, kind):
    """In discovery too, which is where the garbage collector looks."""
    with suppress(RefusedError):
        list_all(cluster, kind)
        resources = cluster.request("GET", f"/apis/{CUSTOM_KINDS[kind]}")["resources"]
        return any(each["kind"] == kind for each in resources)
    return False


def remove_workloads(cluster):
    """Everything that makes pods, and each pod that has an owner, without waiting for kubelets."""
    makers = (*CUSTOM_KINDS, "Deployment", "ReplicaSet", "StatefulSet", "Job")
    sweeps = []

    def is_clean():
        found = [raw for kind in makers for raw in list_all(cluster, kind)]
        found += [raw for raw in list_all(cluster, "Pod") if "ownerReferences" in raw["metadata"]]
        for raw in found:
            with suppress(RefusedError):
                if raw["metadata"].get("finalizers"):
                    cluster.request("PATCH", path_of(raw), {"metadata": {"finalizers": None}})
                options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
                cluster.request("DELETE", path_of(raw), options)
        sweeps.append(len(found))
        return sweeps[-2:] == [0, 0]  # a controller may have been about to create something

    assert wait_until(is_clean, START_TIMEOUT_SECONDS), "the workloads keep coming back"
