"""Where claims that are yet to be provisioned, and volumes with zone labels, let a pod run."""

import pytest

from fairtide.model.events import NodeEvent
from fairtide.model.matching import wants_node
from support.bridged_pool import node
from support.manifests import blockers_in, pod, pods_in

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
