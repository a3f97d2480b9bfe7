"""Where volume claims let a pod run, and which existing volumes they get."""

import pytest

from fairtide.model.events import NodeEvent
from fairtide.model.matching import wants_node
from support.bridged_pool import node
from support.manifests import blockers_in, pod, pods_in, template, workload

ZONE, OLD_ZONE = "topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"
NODES = [node(name, 1, {ZONE: name, "host": name}) for name in "abc"]
READER = pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
DRIVER = {"kind": "CSIDriver", "metadata": {"name": "disks"}, "spec": {"storageCapacity": True}}
SELECTED = {"volume.kubernetes.io/selected-node": "b"}


def storage_class(annotations=None, **fields):
    mode = {"provisioner": "disks", "volumeBindingMode": "WaitForFirstConsumer"}
    metadata = {"name": "fast", "annotations": annotations or {}}
    return {"kind": "StorageClass", "metadata": metadata, **mode, **fields}


def claim(annotations=None, **spec):
    wanted = {"storageClassName": "fast", "resources": {"requests": {"storage": "10Gi"}}}
    metadata = {"name": "data", "annotations": annotations or {}}
    return {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": wanted | spec}


def capacity(host, **fields):
    where = {"storageClassName": "fast", "nodeTopology": {"matchLabels": {"host": host}}}
    return {"kind": "CSIStorageCapacity", "metadata": {"name": host}, **where, **fields}


def zones(*names):
    return [{"matchLabelExpressions": [{"key": ZONE, "values": [name]}]} for name in names]


def allowed_in(manifests):
    (reader,) = pods_in(manifests)
    nodes = (each for each in manifests.events if isinstance(each, NodeEvent))
    assert not reader.shape.blockers
    return "".join(each.name for each in nodes if wants_node(reader.shape, each))


DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}
ROOM = [capacity("a", capacity="9Gi"), capacity("b", capacity="10Gi"), capacity("c")]


@pytest.mark.parametrize(
    ("objects", "allowed"),
    [
        ([storage_class(), claim()], "abc"),
        ([storage_class(DEFAULT), claim(storageClassName=None)], "abc"),
        ([storage_class(allowedTopologies=zones("a", "c")), claim()], "ac"),
        ([storage_class(), claim(SELECTED)], "b"),
        ([storage_class(), claim(SELECTED, accessModes=["ReadWriteMany"])], "abc"),
        (
            [
                storage_class(allowedTopologies=zones("b", "c")),
                claim(SELECTED, accessModes=["ReadWriteMany"]),
            ],
            "bc",
        ),
        ([storage_class(), claim(), *ROOM], "abc"),
        ([storage_class(), claim(), *ROOM, DRIVER], "b"),
        ([storage_class(), claim(), capacity("x", nodeTopology={}, capacity="1Ti"), DRIVER], "abc"),
        ([storage_class(), claim(SELECTED), DRIVER], "b"),  # its own volume may have taken the rest
    ],
)
def test_a_claim_to_provision_says_where(read_objects, objects, allowed):
    manifests = read_objects(*NODES, *objects, READER)
    assert allowed_in(manifests) == allowed
    assert pods_in(manifests)[0].shape.awaits_volumes


@pytest.mark.parametrize(
    ("objects", "problem"),
    [
        ([], "isn't bound, and its storage class fast hasn't been seen"),
        ([storage_class(volumeBindingMode="Immediate")], "isn't bound"),
        (
            [storage_class(provisioner="kubernetes.io/no-provisioner")],
            "has no provisioner, and no free volume suits it",
        ),
        (
            [storage_class(), DRIVER, capacity("a", capacity="1Ti", maximumVolumeSize="9Gi")],
            "is too large for any free storage",
        ),
    ],
)
def test_a_claim_that_cannot_be_provisioned_says_why(read_objects, objects, problem):
    manifests = read_objects(*objects, claim(), READER)
    assert blockers_in(manifests) == {("unbound-volume", f"claim data {problem}")}


@pytest.mark.parametrize(("key", "allowed"), [(OLD_ZONE, "acdf"), (ZONE, "acef")])
def test_a_zone_label_binds_the_nodes_that_have_any(read_objects, key, allowed):
    both = node("e", 1, {OLD_ZONE: "b", ZONE: "a"})
    nodes = [*NODES, node("d", 1, {OLD_ZONE: "a"}), both, node("f", 1)]
    disk = {"kind": "PersistentVolume", "metadata": {"name": "disk", "labels": {key: "a__c"}}}
    assert allowed_in(read_objects(*nodes, disk, claim(volumeName="disk"), READER)) == allowed


def volume(name, size="10Gi", host=None, **spec):
    fields = {"storageClassName": "fast", "capacity": {"storage": size}, **spec}
    if host:
        there = {"key": "metadata.name", "operator": "In", "values": [host]}
        fields["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchFields": [there]}]}}
    return {"kind": "PersistentVolume", "metadata": {"name": name}, "spec": fields}


def user_of(claim_name, name, cpu="100m", **spec):
    mount = {"name": "v", "persistentVolumeClaim": {"claimName": claim_name}}
    return pod(name, cpu=cpu, volumes=[mount], **spec)


def named(made, name):
    return made | {"metadata": {"name": name}}


def where(plan):
    return {each.pod[8:]: (each.node, *each.devices) for each in plan.placed}


LOCAL = storage_class(provisioner="kubernetes.io/no-provisioner")


def test_a_claim_gets_the_smallest_volume_that_suits_it(planned):
    volumes = [
        volume(name, size, "b") for name, size in (("x", "1Ti"), ("y", "11Gi"), ("z", "9Gi"))
    ]
    assert where(planned(*NODES, LOCAL, *volumes, claim(), READER)) == {"p": ("b", "volume:y")}


def test_a_volume_that_every_node_reaches_goes_to_one_claim(planned):
    rival = (named(claim(), "more"), user_of("more", "r"))
    plan = planned(*NODES, LOCAL, volume("x"), claim(), READER, *rival)
    assert where(plan) == {"p": ("a", "volume:x")}
    assert {each.reason for each in plan.waiting[0].excluded} == {"insufficient", "devices-taken"}


def test_pods_that_share_a_claim_share_its_volume(planned):
    volumes = [volume(host, host=host) for host in "ab"]
    plan = planned(*NODES, LOCAL, *volumes, claim(), user_of("data", "p"), user_of("data", "r"))
    assert where(plan) == {"p": ("a", "volume:a"), "r": ("a", "volume:a")}


def test_a_class_provisions_where_no_volume_is_left(planned):
    users = [each for n in "pr" for each in (named(claim(), n), user_of(n, n))]
    plan = planned(
        *NODES, storage_class(allowedTopologies=zones("c")), volume("x", host="a"), *users
    )
    assert where(plan) == {"p": ("a", "volume:x"), "r": ("c",)}


def attach_limit(name, count):
    drivers = [{"name": "disks", "allocatable": {"count": count}}]
    return {"kind": "CSINode", "metadata": {"name": name}, "spec": {"drivers": drivers}}


def test_a_pod_preempts_for_an_attachment(planned):
    users = [user_of("low", "low", nodeName="a"), user_of("high", "high", priority=5)]
    claims = [named(claim(), name) for name in ("low", "high")]
    plan = planned(NODES[0], attach_limit("a", 1), storage_class(), *claims, *users)
    assert [(each.pod, each.after) for each in plan.placed] == [("default/high", ["default/low"])]


def test_a_pod_preempts_the_user_of_its_exclusive_volume_on_any_node(planned):
    only = claim(accessModes=["ReadWriteOncePod"], volumeName="x")
    low = user_of("data", "low", nodeName="a")
    high = user_of("data", "high", priority=5, nodeSelector={"host": "b"})
    plan = planned(*NODES, volume("x"), only, low, high)
    assert [(each.node, each.after) for each in plan.placed] == [("b", ["default/low"])]


def test_volumes_that_no_limit_or_other_pod_bears_on_add_nothing_to_a_shape(read_objects):
    only = claim(accessModes=["ReadWriteOncePod"], volumeName="x")
    disk = volume("x", csi={"driver": "disks"})
    (reader,) = pods_in(read_objects(*NODES, disk, only, READER))
    assert reader.shape == pods_in(read_objects(pod("p")))[0].shape


GANG = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "2"}


def nodes_of(plan):
    return "".join(sorted(each.node for each in plan.placed))


@pytest.mark.parametrize("existing", [[], [volume("x", host="gone")]])
@pytest.mark.parametrize(("mode", "nodes"), [("ReadWriteOnce", "a"), ("ReadWriteMany", "ab")])
def test_pods_follow_the_first_to_a_volume_for_one_node(planned, existing, mode, nodes):
    users = [user_of("data", name, cpu=1) for name in "pr"]
    existing = [each | {"spec": each["spec"] | {"accessModes": [mode]}} for each in existing]
    plan = planned(*NODES, storage_class(), *existing, claim(accessModes=[mode]), *users)
    assert nodes_of(plan) == nodes


@pytest.mark.parametrize(("more", "nodes"), [([], ""), ([node("d", 2)], "dd")])
def test_a_gang_with_a_volume_for_one_node_needs_a_node_for_all(planned, more, nodes):
    members = [user_of("data", name, cpu=1, annotations=GANG) for name in "pr"]
    assert nodes_of(planned(*NODES, *more, storage_class(), claim(), *members)) == nodes


@pytest.mark.parametrize(("handles", "nodes"), [("hh", "aa"), ("hi", "a")])
def test_volumes_with_one_handle_are_attached_once(planned, handles, nodes):
    objects = [
        each
        for name, handle in zip("pr", handles, strict=True)
        for each in (
            volume(name, csi={"driver": "disks", "volumeHandle": handle}),
            named(claim(volumeName=name), name),
            user_of(name, name),
        )
    ]
    assert nodes_of(planned(NODES[0], attach_limit("a", 1), *objects)) == nodes


def test_nodes_that_reach_the_same_volumes_share_one_listing(read_objects):
    here = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a"]}]}
    zonal = volume("x", nodeAffinity={"required": {"nodeSelectorTerms": [here]}})
    read = read_objects(*NODES, node("d", 1, {ZONE: "a"}), LOCAL, zonal, claim(), READER)
    listed = {each.name: each.devices for each in read.events if isinstance(each, NodeEvent)}
    assert listed["a"][0] is listed["d"][0]
    assert listed["b"] == ()


WANTED = {"metadata": {"name": "v"}, "spec": claim()["spec"]}
SCRATCH = [{"name": "v", "ephemeral": {"volumeClaimTemplate": WANTED}}]
MINE = {"schedulerName": "fairtide"}


@pytest.mark.parametrize(
    ("made", "claim_name"),
    [
        (pod("p", volumes=SCRATCH), "p-v"),
        (workload("batch/v1", "Job", template=template(volumes=SCRATCH, **MINE)), "w-0-v"),
        (
            workload(
                "apps/v1", "StatefulSet", template=template(**MINE), volumeClaimTemplates=[WANTED]
            ),
            "v-w-0",
        ),
    ],
)
def test_a_new_pods_claim_is_made_unless_it_is_in_the_files(planned, made, claim_name):
    objects = (*NODES, storage_class(allowedTopologies=zones("c")), made)
    assert nodes_of(planned(*objects)) == "c"
    existing = (volume("x", host="b"), named(claim(volumeName="x"), claim_name))
    assert nodes_of(planned(*objects, *existing)) == "b"
