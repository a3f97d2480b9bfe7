"""Resource claims on a real API server, with its real controllers. A test is the kubelet."""

import os
from itertools import count

import pytest

from control_plane import render_chart
from fairtide.formats.devices.specs import ALLOCATED_FOR, FINALIZER
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent
from support.claims import (
    DRIVER,
    GPU,
    Witness,
    allocated,
    claiming,
    clear_claims,
    device_class,
    gpus,
    holdings,
    local_class,
    local_volume,
    mounting,
    resource_claim,
    resource_claims,
    resource_slice,
    results,
    selecting,
    template,
    volume_claim,
    wanting,
)
from support.kube import (
    audit,
    bound,
    condition,
    gang,
    node,
    patch,
    pod,
    pods,
    remove,
    set_phase,
    terminating,
    thing,
    waits,
)
from support.pools import eventually

NIC = "nic.example.com"
CONFIG = {"opaque": {"driver": DRIVER, "parameters": {"mode": "fast"}}}
ONE_GPU = {"limits": {GPU: "1"}}


@pytest.fixture(autouse=True)
def equipment(cluster, claim_controllers):
    """Two GPUs on each of two nodes, and a network card that both reach."""
    cluster.create(*(node(name, 8, {"rack": "r", "name": name}) for name in "ab"))
    rack = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r"]}]}
    cluster.create(
        device_class(config=[CONFIG], extendedResourceName=GPU),
        device_class("nic", NIC),
        *(resource_slice(name, gpus(2)) for name in "ab"),
        resource_slice("r", [{"name": "nic"}], NIC, nodeSelector={"nodeSelectorTerms": [rack]}),
        template("one"),
        template("two", wanting(2)),
    )
    with Witness(cluster):
        yield
    clear_claims(cluster)


@pytest.fixture
def live(deployment, cluster):
    deployment.bridge(cluster.bridge_config).wait_to_work()
    return deployment


def claim_of(cluster, name):
    (entry,) = pods(cluster)[name]["status"]["resourceClaimStatuses"]
    return resource_claims(cluster)[entry["resourceClaimName"]]


def test_a_gang_starts_is_preempted_and_starts_again(live, cluster, claim_controllers):
    def start():
        cluster.create(*(claiming(each, templates=["two"]) for each in gang("g", 2)))

    def has_started():
        places = bound(cluster)
        own = {name: {f"{at}/gpu-0", f"{at}/gpu-1"} for name, at in places.items()}
        return places.keys() == {"g-0", "g-1"} and holdings(cluster) == own

    with claim_controllers.frozen():  # so the pods are placed before their claims are made
        start()
        eventually(lambda: live.decisions("g-1"))
        assert not bound(cluster)
    eventually(has_started)
    raw = claim_of(cluster, "g-0")
    assert raw["metadata"]["finalizers"] == [FINALIZER]
    (term,) = raw["status"]["allocation"]["nodeSelector"]["nodeSelectorTerms"]
    assert term["matchFields"][0]["values"] == [bound(cluster)["g-0"]]

    cluster.create(claiming(pod("urgent", priorityClassName="urgent"), templates=["one"]))
    eventually(lambda: terminating(cluster) == {"g-0", "g-1"})
    with claim_controllers.frozen():  # so the victims' claims outlast them
        remove(cluster, "g-0", "g-1")
        eventually(lambda: claim_of(cluster, "urgent")["metadata"].get("finalizers"))
        cluster.create(pod("marker"))
        eventually(lambda: bound(cluster))
        assert bound(cluster).keys() == {"marker"}
    eventually(lambda: "urgent" in bound(cluster))
    assert [kind for kind, _, _ in live.decisions("urgent")] == ["placed"]

    start()
    waits(cluster, "g-0", "Unschedulable")
    assert holdings(cluster).keys() == {"urgent"}
    remove(cluster, "marker", "urgent")
    eventually(has_started)


def test_failing_leftover_foreign_and_shared_claims(live, cluster, claim_controllers):
    cluster.create(template("faulty", wanting(**selecting('device.attributes["x.io"].y == 1'))))
    cluster.create(claiming(pod("faulty"), templates=["faulty"]))
    assert "selector 1 fails on device" in waits(cluster, "faulty", "UnusableClaim")

    # As a bridge of a pool that has since been lost may have left it.
    (left,) = cluster.create(resource_claim("left"))
    (stuck,) = cluster.create(claiming(pod("stuck", 99), "left"))
    uid = stuck["metadata"]["uid"]
    marks = {"finalizers": [FINALIZER], "annotations": {ALLOCATED_FOR: f"fairtide/{uid}"}}
    consumer = {"reservedFor": [{"resource": "pods", "name": "stuck", "uid": uid}]}
    waits(cluster, "stuck", "Unschedulable")
    patch(cluster, left, {"metadata": marks})
    eventually(lambda: "finalizers" not in resource_claims(cluster)["left"]["metadata"])
    patch(cluster, left, {"metadata": {"finalizers": [FINALIZER]}})
    patch(cluster, left, {"status": allocated("a", "gpu-0") | consumer}, "/status")
    eventually(lambda: not holdings(cluster))

    with claim_controllers.frozen():
        cluster.create(claiming(pod("loser"), templates=["two"]))
        ((_, taken, _),) = eventually(lambda: live.decisions("loser"))
        (theirs,) = cluster.create(resource_claim("theirs"))
        patch(cluster, theirs, {"status": allocated(taken, "gpu-0")}, "/status")
        eventually(lambda: len(live.decisions("loser")) > 1)
    eventually(lambda: "loser" in bound(cluster))
    assert bound(cluster)["loser"] != taken

    cluster.create(resource_claim("card", wanting(of="nic")))
    first, second = gang("g", 2)
    first["spec"]["nodeSelector"], second["spec"]["nodeSelector"] = {"name": "a"}, {"name": "b"}
    cluster.create(claiming(first, "card"), claiming(second, "card"))
    eventually(lambda: len(bound(cluster)) == 3)
    cluster.create(claiming(pod("joiner"), "card", "theirs"))
    eventually(lambda: bound(cluster).get("joiner") == taken)
    held = holdings(cluster)
    assert held["g-0"] == held["g-1"] == held["joiner"] - {f"{taken}/gpu-0"} == {"r/nic"}
    (term,) = resource_claims(cluster)["card"]["status"]["allocation"]["nodeSelector"][
        "nodeSelectorTerms"
    ]
    assert term == {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["r"]}]}

    cluster.create(template("card", wanting(of="nic")), claiming(pod("next"), templates=["card"]))
    remove(cluster, "g-0", "g-1")
    waits(cluster, "next", "Unschedulable")
    set_phase(cluster, "joiner", "Succeeded")
    eventually(lambda: holdings(cluster).get("next") == {"r/nic"} and "next" in bound(cluster))


def test_capacity_taints_config_and_extended_resources(live, cluster):
    shareable = gpus(1, allowMultipleAllocations=True, capacity={"memory": {"value": "10"}})
    rule = {"deviceSelector": {"pool": "c"}, "taint": {"key": "hot", "effect": "NoSchedule"}}
    cluster.create(thing("resource.k8s.io/v1alpha3", "DeviceTaintRule", "hot", spec=rule))
    cluster.create(node("c", 8), resource_slice("c", shareable))
    tolerations = [{"key": "hot", "operator": "Exists"}]
    part = {"capacity": {"requests": {"memory": "4"}}, "tolerations": tolerations}
    options = [
        {"name": "many", "deviceClassName": "gpu", "count": 9},
        {"name": "part", "deviceClassName": "gpu", **part},
    ]
    # The parameters are sent with spaces, so the server refuses to patch these claims.
    config = [CONFIG | {"requests": [name]} for name in ("r/many", "r")]
    requests = [{"name": "r", "firstAvailable": options}]
    cluster.create(template("part", {"requests": requests, "config": config}))
    cluster.create(*(claiming(pod(f"p{n}"), templates=["part"]) for n in range(3)))
    waits(cluster, "p2", "Unschedulable")
    eventually(lambda: bound(cluster) == {"p0": "c", "p1": "c"})
    given = claim_of(cluster, "p0")["status"]["allocation"]["devices"]
    (result,), (other,) = given["results"], results(claim_of(cluster, "p1"))
    assert result.pop("shareID") != other["shareID"]
    device = {"request": "r/part", "driver": DRIVER, "pool": "c", "device": "gpu-0"}
    assert result == device | {"consumedCapacity": {"memory": "4"}, "tolerations": tolerations}
    assert given["config"] == [
        CONFIG | {"source": "FromClass", "requests": ["r/part"]},
        CONFIG | {"source": "FromClaim", "requests": ["r"]},
    ]

    # A new bridge sends each node once, already with what the waiting pod asks for.
    def sent_nodes():
        return [each for each in live.sent(Topic.NODES) if isinstance(each, NodeEvent)]

    before = sent_nodes()
    live.bridge(cluster.bridge_config).wait_to_work()
    again = sent_nodes()[len(before) :]
    assert sorted(each.name for each in again) == ["a", "b", "c"]
    assert {e.name: e.devices for e in again} == {e.name: e.devices for e in before}
    remove(cluster, "p0")
    eventually(lambda: "p2" in bound(cluster))

    plain = pod("plain", resources=ONE_GPU)
    (main,) = plain["spec"]["containers"]
    plain["spec"] |= {"containers": [main, main | {"name": "second"}]}
    cluster.create(plain | {"spec": plain["spec"] | {"initContainers": [main | {"name": "init"}]}})
    at = eventually(lambda: bound(cluster).get("plain"))
    assert holdings(cluster)["plain"] == {f"{at}/gpu-0", f"{at}/gpu-1"}
    status = pods(cluster)["plain"]["status"]["extendedResourceClaimStatus"]
    made = resource_claims(cluster)[status["resourceClaimName"]]
    device_of = {each["request"]: each["device"] for each in results(made)}
    uses = {e["containerName"]: device_of[e["requestName"]] for e in status["requestMappings"]}
    assert uses == {"init": "gpu-0", "main": "gpu-0", "second": "gpu-1"}
    set_phase(cluster, "plain", "Succeeded")
    eventually(lambda: made["metadata"]["name"] not in resource_claims(cluster))


def test_claims_wait_for_a_right_and_a_dry_run_only_mirrors_them(deployment, cluster):
    trial = cluster.install_bridge_role("devices-trial", "bridge.dryRun.enabled=true")
    cluster.create(claiming(pod("p"), templates=["one"]))
    dry_run = deployment.bridge(trial, "--dry-run").wait_to_work()
    eventually(lambda: deployment.decisions("p"))
    dry_run.kill()
    assert {verb for verb, _ in audit(cluster, "devices-trial")} <= {"get", "list", "watch"}
    remove(cluster, "p")

    wanted = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    made = [each for each in render_chart("blind") if each["kind"] in wanted]
    role = next(each for each in made if each["kind"] == "ClusterRole")
    reading = next(r["resources"] for r in role["rules"] if "resourceslices" in r["resources"])
    reading.remove("resourceclaims")
    deployment.bridge(cluster.sign_in("blind", made)).wait_to_work()
    cluster.create(claiming(pod("q"), templates=["one"]), pod("plain", resources=ONE_GPU))
    cluster.create(pod("marker"))
    message = waits(cluster, "q", "UnusableClaim")
    assert "lacks permission to list and watch resourceclaims.resource.k8s.io" in message
    eventually(lambda: bound(cluster))
    assert bound(cluster).keys() == {"marker"}

    reading.append("resourceclaims")
    patch(cluster, role, {"rules": role["rules"]})
    touches = count()

    def both_run():
        """A change to a pod that needs the claims has the bridge look for them again."""
        patch(cluster, pod("q"), {"metadata": {"annotations": {"touch": str(next(touches))}}})
        return {"q", "plain"} <= bound(cluster).keys()

    eventually(both_run)


def test_volumes_wait_for_a_right_and_odd_claims_stop_nobody(deployment, cluster):
    wanted = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    made = [each for each in render_chart("limitless") if each["kind"] in wanted]
    role = next(each for each in made if each["kind"] == "ClusterRole")
    reading = next(r["resources"] for r in role["rules"] if "csinodes" in r["resources"])
    reading.remove("csinodes")
    owned = resource_claim("owned")
    owner = {"apiVersion": "example.com/v1", "kind": "Thing", "name": "n" * 999, "uid": "u"}
    owned["metadata"]["ownerReferences"] = [owner]
    unpaired = {"opaque": {"driver": DRIVER, "parameters": {"text": "\ud800"}}}
    cluster.create(owned, template("unpaired", wanting() | {"config": [unpaired]}))
    deployment.bridge(cluster.sign_in("limitless", made)).wait_to_work()
    cluster.create(local_class(), local_volume("disk", "a"), volume_claim("v"))
    cluster.create(mounting(pod("q"), "v"), claiming(pod("p"), templates=["unpaired"]))
    eventually(lambda: "p" in bound(cluster))
    message = waits(cluster, "q", "UnboundVolume")
    assert "lacks permission to list and watch csinodes.storage.k8s.io" in message

    reading.append("csinodes")
    patch(cluster, role, {"rules": role["rules"]})
    touches = count()

    def it_runs():
        patch(cluster, pod("q"), {"metadata": {"annotations": {"touch": str(next(touches))}}})
        return "q" in bound(cluster)

    eventually(it_runs)


# The write after which a bridge dies, for each step.
STEPS = {
    "volume": "/persistentvolumes/",
    "create": "/resourceclaims {",
    "name": "extendedResourceClaimStatus",
    "mark": r'/resourceclaims/.*allocated-for": "',
    "allocate": '"allocation": {',
    "bind": "/binding",
    "evict": "/eviction",
    "fence": "withdrawn-at-ms",
    "release": '"allocation": null',
    "unmark": 'allocated-for": null',
}
FORWARD = ("volume", "create", "name", "mark", "allocate", "bind")
# Each is the steps at which bridges die, with what befalls the gang meanwhile.
STORIES = [
    ("allocate", "cordon", "fence", "release", "unmark"),
    *((step,) for step in FORWARD),
    *((step, "rival") for step in FORWARD[1:]),
    ("mark", "cordon", "fence", "unmark"),
    ("allocate", "rival", "release"),
    ("bind", "rival", "evict"),
]


def test_a_bridge_that_is_killed_gives_no_device_twice_and_leaves_none_behind(deployment, cluster):
    """`make chaos` runs every story."""

    def cordon(flag):
        for name in "ab":
            patch(cluster, node(name), {"spec": {"unschedulable": flag}})

    def settles_with(names):
        remove(cluster, *terminating(cluster))
        return bound(cluster).keys() == holdings(cluster).keys() == names

    deployment.set_policy(binding={"backoff_seconds": 0.1}, preemption={"backoff_seconds": 0.1})
    cluster.create(local_class(), resource_claim("card", wanting(of="nic")))
    stories = STORIES if os.environ.get("FAIRTIDE_TEST_ALL_KILLS") else STORIES[:1]
    for number, story in enumerate(stories):
        members = gang(f"g{number}", 2, resources=ONE_GPU)
        rivals = gang(f"rival{number}", 2, priorityClassName="urgent")
        cluster.create(local_volume(f"v{number}", "a"), volume_claim(f"v{number}"))
        mounting(members[0], f"v{number}")
        cluster.create(*(claiming(each, "card", templates=["one"]) for each in members))
        for turn in story:
            if turn == "cordon":
                cordon(True)
            elif turn == "rival":
                cluster.create(*(claiming(each, templates=["two"]) for each in rivals))
            else:
                deployment.bridge(cluster.bridge_config, dies_after=STEPS[turn]).wait_to_die()
        bridge = deployment.bridge(cluster.bridge_config).wait_to_work()
        names = {each["metadata"]["name"] for each in (rivals if "rival" in story else members)}
        if "cordon" in story:
            eventually(lambda names=names: all(condition(cluster, name) for name in names))
            eventually(lambda: settles_with(set()))
            cordon(False)
        eventually(lambda names=names: settles_with(names))
        remove(cluster, *pods(cluster))
        eventually(lambda: not holdings(cluster))
        bridge.kill()
