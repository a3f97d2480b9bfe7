"""Placeholders have their templates' claims, in files and in the bridge."""

import pytest

from support.bridged_pool import BridgedPool, node
from support.claims import (
    allocated,
    csi_node,
    device_class,
    gpus,
    local_class,
    local_volume,
    resource_claim,
    resource_slice,
    volume_claim,
)
from support.manifests import pod, template, workload

LWS = "leaderworkerset.sigs.k8s.io"
CLAIM = {"resourceClaims": [{"name": "c", "resourceClaimName": "c"}]}
MOUNT = {"volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "v"}}]}


def nodes():
    return [node("a", 4), node("b", 4)]


def leader_of_two(leader, worker, worker_cpu=1):
    """Its workers are created once the leader is ready."""
    group = {
        "size": 3,
        "leaderTemplate": template(schedulerName="fairtide", **leader),
        "workerTemplate": template(worker_cpu, schedulerName="fairtide", **worker),
    }
    spec = {"replicas": 1, "startupPolicy": "LeaderReady", "leaderWorkerTemplate": group}
    owner = workload("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", **spec)
    leaders = workload("apps/v1", "StatefulSet", template=group["leaderTemplate"])
    labels = {f"{LWS}/name": "w", f"{LWS}/group-index": "0", f"{LWS}/worker-index": "0"}
    first = pod("w-0", labels=labels, annotations={f"{LWS}/size": "3"}, **leader)
    for child, parent in ((leaders, owner), (first, leaders)):
        reference = {key: parent[key] for key in ("apiVersion", "kind")}
        parent["metadata"]["uid"] = "w"
        child["metadata"]["ownerReferences"] = [
            reference | {"name": "w", "uid": "w", "controller": True}
        ]
    return owner, leaders, first


def nodes_of(plan):
    return "".join(sorted(each.node for each in (*plan.placed, *plan.placeholders)))


def gpu_on_b():
    return device_class(), resource_slice("b", gpus(1)), resource_claim("c")


def disk_on_b():
    return local_class(), local_volume("disk", "b"), volume_claim("v")


def bound_disk(at, **spec):
    reference = {"namespace": "default", "name": "v"}
    disk = local_volume("disk", at, csi={"driver": "x.io"}, claimRef=reference)
    return disk, volume_claim("v", volumeName="disk", **spec)


def disk_to_provision():
    return local_class() | {"provisioner": "x.io"}, volume_claim("v")


@pytest.mark.parametrize(
    ("objects", "spec", "there"),
    [(gpu_on_b, CLAIM, "bbb"), (disk_on_b, MOUNT, "bbb"), (disk_to_provision, MOUNT, "aaa")],
)
def test_they_must_fit_beside_the_member_whose_claim_they_share(planned, objects, spec, there):
    assert nodes_of(planned(*nodes(), *objects(), *leader_of_two(spec, spec))) == there
    assert nodes_of(planned(*nodes(), *objects(), *leader_of_two(spec, spec, 2))) == ""


def test_only_the_member_is_charged_for_a_claim_that_they_share(planned):
    limit = {"default": {"limit": {"gpu/devices": 1}}}
    plan = planned(*nodes(), *gpu_on_b(), *leader_of_two(CLAIM, CLAIM), queues=limit)
    assert nodes_of(plan) == "bbb"


def test_they_go_where_a_claim_that_no_member_has_is(planned):
    plan = planned(*nodes(), *bound_disk("b"), *leader_of_two({}, MOUNT, 2))
    assert nodes_of(plan) == "abb"


@pytest.mark.parametrize("leader", [MOUNT, {}])
def test_a_volume_that_they_share_is_attached_once(planned, leader):
    other = [] if leader else [pod("other", nodeName="a", **MOUNT)]
    objects = (node("a", 4), csi_node("a", "x.io", 1), *bound_disk("a"), *other)
    assert nodes_of(planned(*objects, *leader_of_two(leader, MOUNT))) == "aaa"


def test_they_cannot_share_a_volume_for_one_pod(planned):
    only = bound_disk("b", accessModes=["ReadWriteOncePod"])
    assert nodes_of(planned(*nodes(), *only, *leader_of_two({}, MOUNT))) == ""


def bridged_with(*objects):
    bridged = BridgedPool(*nodes())
    bridged.put(*objects)
    bridged.run()
    return bridged


def kept_on(bridged):
    pods = bridged.pool.ledger.pods.by_id.values()
    return [each.node.name for each in pods if each.profile.shape.placeholder and each.node]


def test_the_bridge_models_them_again_when_their_claim_is_bound():
    bridged = bridged_with(volume_claim("v"), *leader_of_two({}, MOUNT))
    assert kept_on(bridged) == []
    bridged.put(*bound_disk("b"))
    bridged.run()
    assert kept_on(bridged) == ["b", "b"]


def test_they_keep_their_room_when_the_member_gets_their_claim():
    bridged = bridged_with(*gpu_on_b(), *leader_of_two(CLAIM, CLAIM))
    bridged.put(resource_claim("c") | {"status": allocated("b", "gpu-0", to=["w-0"])})
    bridged.run()
    assert (kept_on(bridged), bridged.named("running"), bridged.stopped) == (
        ["b", "b"],
        {"w-0"},
        [],
    )
    bridged.drop("w-0")
    assert not bridged.references.users.placeholders


def test_the_bridge_reads_again_a_pod_whose_claim_they_come_to_share():
    objects = (csi_node("a", "x.io", 1), *bound_disk("a"), pod("other", nodeName="a", **MOUNT))
    assert kept_on(bridged_with(*objects, *leader_of_two({}, MOUNT))) == ["a", "a"]
