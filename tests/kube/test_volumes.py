"""Volumes that are provisioned for placed pods. The controllers are real; a test is the driver."""

import pytest

from support.claims import clear_claims, csi_node, local_class, local_volume, mounting, volume_claim
from support.kube import (
    bound,
    condition,
    foreign_pod,
    gang,
    node,
    patch,
    pod,
    pods,
    remove,
    terminating,
    thing,
    waits,
)
from support.pools import eventually

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
SELECTED, ZONE = "volume.kubernetes.io/selected-node", "topology.kubernetes.io/zone"
MINIMUM = "fairtide.io/gang-min"
WANTED = {
    "accessModes": ["ReadWriteOnce"],
    "storageClassName": "zonal",
    "resources": {"requests": {"storage": "1Gi"}},
}


@pytest.fixture(scope="module", autouse=True)
def classes(control_planes, claim_controllers):
    cluster = control_planes[0]
    zones = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a", "b"]}]}]
    late = {"volumeBindingMode": "WaitForFirstConsumer", "allowedTopologies": zones}
    cluster.create(thing("storage.k8s.io/v1", "StorageClass", "zonal", provisioner="x.io", **late))
    yield
    clear_claims(cluster)


@pytest.fixture(autouse=True)
def nodes(cluster):
    cluster.create(*(node(name, 2, {ZONE: name}) for name in "abc"))


@pytest.fixture
def live(deployment, cluster):
    deployment.bridge(cluster.bridge_config).wait_to_work()
    return deployment


def claim(name, **more):
    return volume_claim(name, **WANTED | more)


def selected(cluster, name):
    return (
        cluster.request("GET", f"{CLAIMS}/{name}")["metadata"].get("annotations", {}).get(SELECTED)
    )


def provision(cluster, name):
    """Returns the zone, which is the node's name."""
    eventually(lambda: selected(cluster, name))
    its = cluster.request("GET", f"{CLAIMS}/{name}")
    zone, uid = selected(cluster, name), its["metadata"]["uid"]
    there = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": [zone]}]}
    spec = {
        "storageClassName": "zonal",
        "accessModes": its["spec"]["accessModes"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "x.io", "volumeHandle": uid},
        "claimRef": {"namespace": "default", "name": name, "uid": uid},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [there]}},
    }
    cluster.create(thing("v1", "PersistentVolume", f"pvc-{uid}", spec=spec))
    eventually(lambda: cluster.request("GET", f"{CLAIMS}/{name}")["status"]["phase"] == "Bound")
    return zone


def test_a_gang_binds_once_all_have_volumes_and_returns_to_them(deployment, cluster):
    def members():
        first, second, plain = gang("g", 3, 2)
        return mounting(first, "first"), mounting(second, "second"), plain

    deployment.bridge(cluster.bridge_config, dies_after="/persistentvolumeclaims/")
    cluster.create(claim("first"), claim("second"), *members())
    eventually(lambda: selected(cluster, "first") or selected(cluster, "second"))
    deployment.bridge(cluster.bridge_config).wait_to_work()
    first = provision(cluster, "first")
    cluster.create(pod("marker", 0))  # any bind that was due comes before its own
    eventually(lambda: bound(cluster))
    assert bound(cluster).keys() == {"marker"}
    remove(cluster, "marker")
    places = {"g-0": first, "g-1": provision(cluster, "second"), "g-2": "c"}
    eventually(lambda: bound(cluster) == places)

    cluster.create(pod("urgent", 2, priorityClassName="urgent"))
    eventually(lambda: set(terminating(cluster)) == places.keys())
    remove(cluster, *places)
    eventually(lambda: "urgent" in bound(cluster))
    remove(cluster, "urgent")
    cluster.create(*reversed(members()))
    eventually(lambda: bound(cluster) == places)


def test_a_pod_goes_elsewhere_when_its_provisioner_gives_up(live, cluster):
    raw = pod("p", volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": WANTED}}}])
    cluster.create(raw)
    eventually(lambda: live.decisions("p"))
    eventually(lambda: selected(cluster, "p-v"))
    first = selected(cluster, "p-v")
    patch(cluster, claim("p-v"), {"metadata": {"annotations": {SELECTED: None}}})
    zone = provision(cluster, "p-v")
    eventually(lambda: bound(cluster) == {"p": zone})
    assert zone != first


def test_no_member_is_bound_if_a_claim_is_deleted_meanwhile(live, cluster):
    first, second = gang("g", 2)
    cluster.create(claim("doomed"), mounting(first, "doomed"), second)
    eventually(lambda: selected(cluster, "doomed"))
    patch(cluster, claim("doomed"), {"metadata": {"finalizers": None}})
    cluster.request("DELETE", f"{CLAIMS}/doomed")
    eventually(lambda: "doomed" in waits(cluster, "g-0", "UnboundVolume"))
    assert not bound(cluster)


def test_a_claim_leaves_a_node_that_is_cordoned_or_takes_too_long(live, cluster):
    live.set_policy(binding={"deadline_seconds": 3, "volume_deadline_seconds": 3})
    cluster.create(claim("slow"), mounting(pod("slow"), "slow"))
    eventually(lambda: selected(cluster, "slow"))
    first = selected(cluster, "slow")
    eventually(lambda: selected(cluster, "slow") not in (None, first))
    remove(cluster, "slow")
    live.set_policy()

    cluster.create(claim("moved"), mounting(pod("p"), "moved"))
    eventually(lambda: selected(cluster, "moved"))
    first = selected(cluster, "moved")
    patch(cluster, node(first), {"spec": {"unschedulable": True}})
    eventually(lambda: selected(cluster, "moved") not in (None, first))
    zone = provision(cluster, "moved")
    eventually(lambda: pods(cluster)["p"]["spec"].get("nodeName") == zone)


def test_existing_volumes_exclusive_claims_attach_limits_and_spare_members(live, cluster):
    def volume_of(name):
        return cluster.request("GET", f"{CLAIMS}/{name}")["spec"].get("volumeName")

    sizes = {"small": ("b", 1), "large": ("b", 9), "medium": ("c", 5)}
    cluster.create(local_class(), *(local_volume(name, *its) for name, its in sizes.items()))
    cluster.create(local_volume("kept", "a", 1, claimRef={"namespace": "default", "name": "k"}))
    cluster.create(volume_claim("one"), volume_claim("seven", 7), volume_claim("k"))
    first, second = gang("g", 2, 0)
    cluster.create(mounting(first, "one"), mounting(second, "seven"), mounting(pod("k", 0), "k"))
    eventually(lambda: len(bound(cluster)) == 3)
    places = bound(cluster)
    assert (volume_of("seven"), places["g-1"]) == ("large", "b")
    assert (volume_of("one"), places["g-0"]) in {("small", "b"), ("medium", "c")}
    assert (volume_of("k"), places["k"]) == ("kept", "a")
    cluster.create(volume_claim("late", 7), mounting(pod("late", 0), "late"))
    assert "no free volume" in waits(cluster, "late", "UnboundVolume")
    cluster.create(local_volume("new", "a", 7))
    eventually(lambda: bound(cluster).get("late") == "a")

    # The spare member's volume is made only once the others run.
    members = gang("elastic", 3, 0)
    for each in members:
        each["metadata"]["annotations"] = each["metadata"]["annotations"] | {MINIMUM: "2"}
    cluster.create(claim("spare"), mounting(members[0], "spare"), *members[1:])
    eventually(lambda: {"elastic-1", "elastic-2"} <= bound(cluster).keys())
    assert "elastic-0" not in bound(cluster)
    zone = provision(cluster, "spare")
    eventually(lambda: bound(cluster).get("elastic-0") == zone)

    remove(cluster, "elastic-0")
    cluster.create(mounting(foreign_pod("attached", 0, nodeName=zone), "spare"))
    cluster.create(csi_node(zone, "x.io", 1))
    eventually(lambda: any(each.event.attach_limits for each in live.ledger.nodes.by_id.values()))
    cluster.create(claim("only", accessModes=["ReadWriteOncePod"]))
    cluster.create(mounting(pod("p", 0, nodeSelector={ZONE: zone}), "only"))
    eventually(lambda: "limit of attached volumes" in waits(cluster, "p", "Unschedulable"))
    remove(cluster, "attached")
    provision(cluster, "only")
    eventually(lambda: bound(cluster).get("p") == zone)

    cluster.create(mounting(pod("q", 0), "only"))
    eventually(lambda: "ReadWriteOncePod" in condition(cluster, "q").get("message", ""))
    remove(cluster, "p")
    eventually(lambda: bound(cluster).get("q") == zone)
