"""What the bridge sends of devices and volumes, and in what order. There is no server."""

import asyncio
import json
from types import SimpleNamespace
from unittest.mock import AsyncMock

import pytest

from fairtide.formats import asks
from fairtide.formats.devices.specs import ALLOCATED_FOR
from fairtide.formats.persistent_volumes import NEW_VOLUME
from fairtide.kube import claim_links
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.provisioning import Provisioning
from fairtide.kube.resources import (
    ATTACH_LIMITS,
    CAPACITIES,
    CATALOG,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    TAINT_RULES,
)
from fairtide.kube.sight import Sight
from fairtide.kube.steps import Placement
from fairtide.log.topics import Topic
from fairtide.model.devices import Grant
from fairtide.model.events import NodeEvent, PodEvent
from support import pools
from support.bridged_pool import BridgedPool, node
from support.claims import (
    allocated,
    claiming,
    csi_node,
    device_class,
    gpus,
    local_class,
    local_volume,
    mounting,
    resource_claim,
    resource_slice,
    selecting,
    template,
    volume_claim,
    wanting,
)
from support.kube import foreign_pod, pod, thing
from support.memory_log import MemoryLog


def pool_of(*objects, **options):
    """Nodes a and b are the pool's, and c isn't. Each has one GPU."""
    nodes = (node(name, 4, {"pool": "no" if name == "c" else "yes"}) for name in "abc")
    made = BridgedPool(*nodes, selector="pool=yes", **options)
    made.put(device_class(), *(resource_slice(name, gpus(1)) for name in "abc"), *objects)
    made.run()
    return made


def sent(bridged):
    """Since the last round: the names of nodes and pods, with `-` before those that are gone."""
    bridged.equipment.settle()
    events = (each for each in bridged.pool.inbox if isinstance(each, NodeEvent | PodEvent))
    return ["-" * each.deleted + each.name for each in events]


def held(name, at, *users, mark=None):
    raw = resource_claim(name) | {"status": allocated(at, "gpu-0", to=users)}
    raw["metadata"]["annotations"] = {ALLOCATED_FOR: mark} if mark else {}
    return raw


def numbered(name, number):
    return template(
        name, wanting(**selecting(f'device.attributes["gpu.example.com"].n == {number}'))
    )


def bound_claim(name, **more):
    volume = local_volume(f"pv-{name}", "a", claimRef={"namespace": "default", "name": name})
    del volume["spec"]["nodeAffinity"]
    volume["spec"]["csi"] = {"driver": "x.io"}
    return volume, volume_claim(name, volumeName=f"pv-{name}", **more)


def test_pods_with_new_selectors_follow_one_event_of_each_node_that_they_match():
    bridged = pool_of(
        numbered("x", 0), template("y", wanting(**selecting("true"))), numbered("z", 7)
    )
    bridged.put(*(claiming(pod(name), templates=[name]) for name in "xy"), pod("plain"))
    assert sent(bridged) == ["plain", "a", "b", "x", "y"]
    bridged.run()
    assert bridged.named("running") == {"plain", "x", "y"}
    bridged.put(claiming(pod("again"), templates=["x"]), claiming(pod("none"), templates=["z"]))
    assert sent(bridged) == ["again", "none"]


def test_a_pod_that_is_deleted_while_it_is_held_never_arrives():
    bridged = pool_of(numbered("x", 0))
    bridged.put(claiming(pod("p"), templates=["x"]))
    bridged.drop("p")
    assert sent(bridged) == ["-p", "a", "b"]


def test_a_change_to_a_slice_sends_its_node_and_reads_no_waiting_pod(monkeypatch):
    bridged = pool_of(template("many", wanting(3)), claiming(pod("p"), templates=["many"]))
    with monkeypatch.context() as patched:
        patched.delattr("fairtide.kube.pods.read_pod")
        bridged.put(resource_slice("a", gpus(1)), resource_slice("b", gpus(3)))
        bridged.put(resource_slice("c", gpus(3)))
        assert sent(bridged) == ["b"]
    bridged.run()
    assert bridged.objects["p"]["spec"]["nodeName"] == "b"


def test_a_pod_waits_for_its_class_and_for_a_place_among_the_selectors(monkeypatch):
    monkeypatch.setattr(asks, "MAX_ASKS", 1)
    later = template("later", wanting(of="later", **selecting("true")))
    bridged = pool_of(numbered("z", 7), claiming(pod("first"), templates=["z"]), later)
    bridged.put(claiming(pod("p"), templates=["later"]), device_class("later"))
    bridged.run()
    assert bridged.named("waiting") == {"first", "p"}
    bridged.drop("first")
    bridged.equipment.review()
    bridged.run()
    assert bridged.named("running") == {"p"}


def test_requests_that_outgrow_a_nodes_event_make_way(monkeypatch):
    monkeypatch.setattr(asks, "MAX_ASKED_BYTES", 10 * asks.ENTRY_BYTES)
    templates = [template(name, wanting(**selecting(f'"{name}" != ""'))) for name in "xy"]
    bridged = pool_of(*templates, *(claiming(pod(name, 99), templates=[name]) for name in "xy"))
    bridged.put(resource_slice("a", gpus(8)))
    bridged.run()
    ledger = bridged.pool.ledger
    blocked = [bool(ledger.pods.by_id[f"default/{name}"].event.shape.blockers) for name in "xy"]
    assert sorted(blocked) == [False, True]
    assert len(ledger.nodes.by_id["default/a"].event.devices[0].matches) == 2  # with its class


def test_a_pod_is_charged_afresh_when_a_larger_node_gets_its_label():
    everything = template("all", wanting(allocationMode="All"))
    user = claiming(pod("p", 99, nodeSelector={"x": "y"}), templates=["all"])
    bridged = pool_of(resource_slice("b", gpus(4)), everything, user)
    for name, charged in (("a", 1000), ("b", 4000)):
        bridged.put(node(name, 4, {"pool": "yes", "x": "y"}))
        bridged.run()
        assert bridged.pool.ledger.pods.by_id["default/p"].event.shape.claimed[0].most == charged


def test_a_pod_gets_the_place_on_a_full_claim_that_another_leaves(monkeypatch):
    monkeypatch.setattr("fairtide.formats.devices.claims.MAX_CONSUMERS", 1)
    bridged = pool_of(resource_claim("x"), *(claiming(pod(name), "x") for name in "pr"))
    assert bridged.named("waiting") == {"r"}
    bridged.drop("p")
    bridged.equipment.review()
    bridged.run()
    assert bridged.named("running") == {"r"}


def test_devices_pass_between_a_stand_in_and_a_pod_with_no_gap():
    bridged = pool_of(held("x", "a"), held("y", "b"), template("one"))
    bridged.put(claiming(pod("rival"), templates=["one"]))
    for name in ("first", "second"):  # the second stand-in must get past the first's tombstone
        bridged.run()
        bridged.put(claiming(pod(name, nodeName="a"), "x"))
        assert sent(bridged) == [name, "-default.x"]
        bridged.run()
        bridged.drop(name)
        assert sent(bridged) == ["default.x", f"-{name}"]
    bridged.run()
    bridged.restart()
    bridged.run()
    assert bridged.named("waiting") == {"rival"}
    bridged.put(resource_claim("x"))
    bridged.run()
    assert bridged.objects["rival"]["spec"]["nodeName"] == "a"


def test_a_stand_in_keeps_a_charged_pods_devices_while_another_scheduler_shares_them():
    bridged = pool_of(held("x", "a", "p"), claiming(pod("p", nodeName="a"), "x"))
    bridged.put(claiming(foreign_pod("side", nodeName="a"), "x"))
    bridged.run()
    shapes = {each.event.name: each.event.shape for each in bridged.pool.ledger.pods.by_id.values()}
    assert (len(shapes["p"].claimed), shapes["default.x"].claimed) == (1, ())
    bridged.drop("side")
    bridged.run()
    assert bridged.named("running") == {"p"}


def test_a_stand_in_outside_the_pool_is_sent_only_before_its_node_joins():
    bridged = pool_of()
    bridged.put(held("x", "c"))
    assert sent(bridged) == []
    bridged.put(node("c", 4, {"pool": "yes"}))
    assert set(sent(bridged)) == {"default.x", "c"}  # the producer writes pods first


@pytest.mark.parametrize(("mark", "stands_in"), [("fairtide/p", False), ("other/p", True)])
def test_only_the_pools_own_allocation_is_in_flight(mark, stands_in):
    unplaceable = pod("p", 99, schedulerName=mark.partition("/")[0])
    bridged = pool_of(resource_claim("x"), claiming(unplaceable, "x"))
    bridged.put(held("x", "a", "p", mark=mark))
    assert sent(bridged) == ["default.x"] * stands_in


def test_a_claim_gets_a_stand_in_only_if_it_long_outlasts_its_pod(monkeypatch):
    bridged = pool_of(held("x", "a", "p"), claiming(pod("p", nodeName="a"), "x"))
    bridged.drop("p")
    bridged.equipment.review()
    assert sent(bridged) == ["-p"]
    monkeypatch.setattr(claim_links, "LAPSE_SECONDS", 0)
    bridged.equipment.review()
    assert sent(bridged) == ["-p", "default.x"]


@pytest.mark.parametrize("fault", ["quantity", "owner", "nesting"])
def test_a_claim_that_cannot_be_read_still_has_its_devices(fault):
    raw = held("x", "a")
    if fault == "quantity":
        raw["spec"]["devices"] = wanting(capacity={"requests": {"memory": "much"}})
    elif fault == "owner":
        raw["metadata"]["ownerReferences"] = [{"name": "n" * 999}]
    else:
        parameters = json.loads("[" * 150 + "]" * 150)
        raw["spec"]["devices"]["config"] = [{"opaque": {"parameters": parameters}}]
    bridged = pool_of(raw)
    assert bridged.named("running") == {"default.x"}
    bridged.put(raw | {"status": {}}, claiming(pod("p"), "x"))
    bridged.run()
    assert bridged.named("waiting") == {"p"}


@pytest.mark.parametrize(
    ("needed", "waiting"), [(ATTACH_LIMITS, {"attached", "new"}), (CAPACITIES, {"new"})]
)
def test_a_pod_waits_while_a_limit_on_its_volume_cannot_be_read(needed, waiting):
    late = {"provisioner": "x.io", "volumeBindingMode": "WaitForFirstConsumer"}
    bridged = pool_of(thing("storage.k8s.io/v1", "StorageClass", "local", **late))
    disk = local_volume("disk", "a", claimRef={"namespace": "default", "name": "local"})
    bridged.put(disk, volume_claim("local", volumeName="disk"), volume_claim("new"))
    bridged.put(*bound_claim("attached"), pod("plain"))
    bridged.put(*(mounting(pod(name), name) for name in ("attached", "new", "local")))
    bridged.equipment.set_storage_unseen(needed, "it is dark")
    bridged.run()
    assert bridged.named("waiting") == waiting
    (blocker,) = bridged.pool.ledger.pods.by_id["default/new"].event.shape.blockers
    assert blocker.detail == "claim new can't be checked: it is dark"


def test_without_sight_of_claims_nodes_list_no_devices():
    bridged = pool_of(template("one"))
    bridged.equipment.set_unseen("it is dark")
    bridged.put(claiming(pod("p"), templates=["one"]))
    bridged.run()
    ledger = bridged.pool.ledger
    assert not any(each.event.devices for each in ledger.nodes.by_id.values())
    (blocker,) = ledger.pods.by_id["default/p"].event.shape.blockers
    assert blocker.detail == "resource claim one: it is dark"


def test_a_node_with_more_than_an_event_holds_loses_only_some_devices(monkeypatch):
    monkeypatch.setattr("fairtide.kube.nodes._ROOM_BYTES", 3_000)
    bridged = pool_of(resource_slice("a", gpus(128)))
    assert 32 < len(bridged.pool.ledger.nodes.by_id["default/a"].event.devices) < 128


def test_a_pod_outside_the_pool_is_sent_once_its_exclusive_volume_is_wanted():
    bridged = pool_of(*bound_claim("v", accessModes=["ReadWriteOncePod"]))
    bridged.put(mounting(foreign_pod("theirs", nodeName="c"), "v"))
    assert sent(bridged) == []
    bridged.put(mounting(pod("p"), "v"))
    assert sent(bridged) == ["theirs", "p"]
    bridged.run()
    assert bridged.named("waiting") == {"p"}
    bridged.drop("theirs")
    bridged.run()
    assert bridged.named("running") == {"p"}


def test_attached_volumes_are_sent_only_under_a_limit_and_before_it():
    bridged = pool_of(mounting(foreign_pod("theirs", nodeName="a"), "v"))
    bridged.put(*bound_claim("v"), csi_node("a", "x.io", None))
    assert sent(bridged) == []
    bridged.put(csi_node("a", "x.io", 1))
    assert sent(bridged) == ["theirs", "a"]


def test_a_running_pod_is_read_again_when_its_volume_gets_a_twin():
    bridged = pool_of(csi_node("a", "x.io", 1))
    for name, at in (("v", {"nodeName": "a"}), ("w", {})):
        volume, claim = bound_claim(name)
        volume["spec"]["csi"]["volumeHandle"] = "one"
        bridged.put(volume, claim, mounting(pod(f"p-{name}", **at), name))
    bridged.run()
    assert bridged.objects["p-w"]["spec"]["nodeName"] == "a"


def test_a_new_volume_that_pods_share_is_provisioned_for_their_node():
    users = (mounting(pod(name, 99), "v") for name in "pr")
    bridged = pool_of(local_class() | {"provisioner": "x.io"}, volume_claim("v"), *users)
    pins = SimpleNamespace(select=AsyncMock(return_value=1))
    pods = SimpleNamespace(late_claims={"p": [("default", "v")]})
    order = SimpleNamespace(node="b", devices=[Grant(NEW_VOLUME, "volume:0", "provisioned")])
    placement = Placement(SimpleNamespace(uid="p"), order)
    volumes = bridged.references.volumes
    (write,) = Provisioning(None, pins, pods, volumes).todo(placement).writes.values()
    asyncio.run(write([placement]))
    pins.select.assert_awaited_once_with(volumes.claims["default", "v"], "b")


def test_free_volumes_are_listed_only_while_a_claim_could_get_them():
    bridged = pool_of(local_class(), volume_claim("v"))
    bridged.put(local_volume("free", "b"))
    assert sent(bridged) == []
    bridged.put(mounting(pod("p"), "v"))
    assert sent(bridged) == ["b", "p"]


def test_the_first_release_is_sent_nothing_new():
    mine = claiming(pod("p", nodeName="a"), "x")
    bridged = pool_of(held("x", "a", "p"), mine, csi_node("a", "x.io", 1), first_release=True)
    ledger = bridged.pool.ledger
    assert not any(e.event.devices or e.event.attach_limits for e in ledger.nodes.by_id.values())
    assert [(each.event.name, each.devices) for each in ledger.pods.by_id.values()] == [("p", ())]


def test_pods_are_written_before_nodes_but_not_across_a_fence():
    topics, log = [], MemoryLog()
    log.append = lambda topic, _: topics.append(topic)

    async def scenario():
        producer = EventProducer(log)
        producer._registered = True
        for event in (pools.node("n"), pools.foreign_pod("before", "n")):
            producer.send(event)
        producer.fence()
        producer.send(pools.foreign_pod("after", "n"))
        writing = asyncio.create_task(producer.run())
        await producer.drain(down_to=0)
        writing.cancel()
        producer.close()

    asyncio.run(scenario())
    assert topics == [Topic.PODS, Topic.NODES, Topic.PODS]


@pytest.mark.parametrize(
    ("resource", "state", "gap"),
    [
        (TAINT_RULES, "absent", ""),
        (TAINT_RULES, "forbidden", "the bridge lacks permission to list and watch {}"),
        (RESOURCE_CLAIMS, "absent", "the cluster doesn't serve {}"),
        (RESOURCE_CLAIMS, "listed", "the bridge can't watch {}"),
    ],
)
def test_only_taint_rules_may_be_missing(resource, state, gap):
    def watcher(flag):
        flags = ("healthy", "listed", "absent", "forbidden")
        return SimpleNamespace(**{each: each == flag for each in flags})

    watchers = dict.fromkeys((NODES, PODS, RESOURCE_CLAIMS, *CATALOG.values()), watcher("healthy"))
    assert Sight(watchers | {resource: watcher(state)}).gap() == gap.format(resource)
