"""Devices, volumes and claims on them, and a witness of every allocation on a real server."""

import json
import socket
import threading
from collections import Counter
from contextlib import suppress
from http.client import HTTPException

from fairtide.model.quantity import parse_quantity
from support.kube import pods, remove, succeeds, thing
from support.pools import eventually

API = "resource.k8s.io/v1"
RESOURCE_CLAIMS = f"/apis/{API}/namespaces/default/resourceclaims"
DRIVER, GPU = "gpu.example.com", "example.com/gpu"


def device_class(name="gpu", driver=DRIVER, **spec):
    return thing(API, "DeviceClass", name, spec=selecting(f'device.driver == "{driver}"') | spec)


def selecting(expression):
    return {"selectors": [{"cel": {"expression": expression}}]}


def gpus(count, **more):
    return [{"name": f"gpu-{n}", "attributes": {"n": {"int": n}}, **more} for n in range(count)]


def resource_slice(name, devices, driver=DRIVER, **reach):
    """Of the node of that name, unless `reach` says otherwise."""
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": driver, "pool": pool, "devices": devices, **(reach or {"nodeName": name})}
    return thing(API, "ResourceSlice", f"{name}-{driver}", spec=spec)


def wanting(count=1, of="gpu", **more):
    exactly = {"deviceClassName": of, "count": count, **more}
    return {"requests": [{"name": "r", "exactly": exactly}]}


def resource_claim(name, devices=None):
    return thing(API, "ResourceClaim", name, "default", spec={"devices": devices or wanting()})


def template(name, devices=None):
    spec = {"spec": {"devices": devices or wanting()}}
    return thing(API, "ResourceClaimTemplate", name, "default", spec=spec)


def claiming(raw, *names, templates=()):
    entries = [{"name": name, "resourceClaimName": name} for name in names]
    entries += [{"name": name, "resourceClaimTemplateName": name} for name in templates]
    raw["spec"]["resourceClaims"] = entries
    return raw


def allocated(node, *devices, to=()):
    """A claim's status. `to` has the uids of pods."""
    results = [{"request": "r", "driver": DRIVER, "pool": node, "device": d} for d in devices]
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    allocation = {"devices": {"results": results}, "nodeSelector": {"nodeSelectorTerms": [there]}}
    consumers = [{"resource": "pods", "name": uid, "uid": uid} for uid in to]
    return {"allocation": allocation, "reservedFor": consumers}


def local_class():
    late = {"provisioner": "kubernetes.io/no-provisioner"}
    late["volumeBindingMode"] = "WaitForFirstConsumer"
    return thing("storage.k8s.io/v1", "StorageClass", "local", **late)


def local_volume(name, node, size_gib=1, **more):
    there = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "storageClassName": "local",
        "capacity": {"storage": f"{size_gib}Gi"},
        "local": {"path": f"/mnt/{name}"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [there]}},
    }
    return thing("v1", "PersistentVolume", name, spec=spec | more)


def volume_claim(name, size_gib=1, **more):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    spec["resources"] = {"requests": {"storage": f"{size_gib}Gi"}}
    return thing("v1", "PersistentVolumeClaim", name, "default", spec=spec | more)


def mounting(raw, claim_name):
    raw["spec"]["volumes"] = [{"name": "v", "persistentVolumeClaim": {"claimName": claim_name}}]
    return raw


def csi_node(name, driver, limit):
    drivers = [{"name": driver, "nodeID": name, "allocatable": {"count": limit}}]
    return thing("storage.k8s.io/v1", "CSINode", name, spec={"drivers": drivers})


def resource_claims(cluster):
    listed = cluster.request("GET", RESOURCE_CLAIMS)["items"]
    return {each["metadata"]["name"]: each for each in listed}


def results(raw):
    return raw["status"].get("allocation", {}).get("devices", {}).get("results", [])


def holdings(cluster):
    """The devices of each pod that a claim is reserved for, and under None those of no pod's."""
    held = {}
    for raw in resource_claims(cluster).values():
        for consumer in raw["status"].get("reservedFor", [{"name": None}]):
            for each in results(raw):
                held.setdefault(consumer["name"], set()).add(f"{each['pool']}/{each['device']}")
    return held


def clear_claims(cluster):
    """Kubernetes' controller takes the finalizers off, once the pods are gone."""
    remove(cluster, *pods(cluster))
    for path in (
        RESOURCE_CLAIMS,
        f"/apis/{API}/namespaces/default/resourceclaimtemplates",
        f"/apis/{API}/resourceslices",
        f"/apis/{API}/deviceclasses",
        "/apis/resource.k8s.io/v1alpha3/devicetaintrules",
        "/api/v1/namespaces/default/persistentvolumeclaims",
        "/api/v1/persistentvolumes",
        "/apis/storage.k8s.io/v1/csinodes",
        "/apis/storage.k8s.io/v1/storageclasses",
    ):
        succeeds(cluster, "DELETE", path)
    eventually(lambda: not resource_claims(cluster))


class Witness(threading.Thread):
    """Watches every change to a claim. At a clean exit, no device has ever been overdrawn.

    A shareable device has 10 of `memory`.
    """

    def __init__(self, cluster):
        super().__init__()
        self._cluster, self._connection = cluster, cluster.connect()
        self._held, self._faults, self._has_seen_all = {}, [], False

    def __enter__(self):
        version = self._cluster.request("GET", RESOURCE_CLAIMS)["metadata"]["resourceVersion"]
        headers = {"Authorization": f"Bearer {self._cluster.api.admin_token}"}
        path = f"{RESOURCE_CLAIMS}?watch=1&resourceVersion={version}"
        self._connection.request("GET", path, headers=headers)
        self._events = self._connection.getresponse()
        self.start()
        return self

    def run(self):
        with suppress(OSError, HTTPException):
            for event in map(json.loads, self._events):
                raw = event["object"]
                if (name := raw["metadata"]["name"]) == "the-end":
                    self._has_seen_all = True
                    return
                self._held[name] = [] if event["type"] == "DELETED" else results(raw)
                taken = Counter()
                for each in (each for its in self._held.values() for each in its):
                    amount = each.get("consumedCapacity", {}).get("memory", "10")
                    taken[each["driver"], each["pool"], each["device"]] += parse_quantity(amount)
                self._faults += [(name, device) for device in taken if taken[device] > 10]

    def __exit__(self, failure, *_):
        if failure:
            self._connection.sock.shutdown(socket.SHUT_RDWR)
        else:
            self._cluster.create(resource_claim("the-end"))
        self.join()
        self._connection.close()
        assert failure or (self._has_seen_all and not self._faults), self._faults
