"""Resource claims, from Kubernetes' objects to a round's decisions."""

import pytest

from fairtide.formats.asks import MAX_ASKS_OF_A_NAMESPACE
from fairtide.log.codec import Codec, encode
from fairtide.model.events import NodeEvent
from support.bridged_pool import node
from support.claim_objects import (
    DRIVER,
    allocated,
    attribute,
    claim,
    claimant,
    device,
    device_class,
    option,
    resource_slice,
    selector,
    shareable,
)
from support.manifests import blockers_in, pod, pods_in

GPU = "nvidia.com/gpu"
A, B = node("a", 8), node("b", 8)
PAIR = resource_slice("a", device("old", {"model": "T4"}), device("new", {"model": "H100"}))
BASE = (A, device_class(), PAIR)
H100 = f"{attribute('model')} == 'H100'"


def given(plan):
    """By pod, its node and the last part of each device's name."""
    return {
        each.pod.partition("/")[2]: " ".join([each.node, *(d.split("/")[-1] for d in each.devices)])
        for each in plan.placed
    }


def waits(plan):
    return {each.pod.partition("/")[2]: each.reason for each in plan.waiting}


def held(plan):
    (queue,) = plan.queues
    return {name: each for name, each in queue.allocated.items() if name not in ("cpu", "pods")}


def with_claims(*names, **fields):
    return [each for name in names for each in (claim(name, **fields), claimant(name))]


@pytest.mark.parametrize(
    ("spec", "names", "resource"),
    [
        ({}, {}, DRIVER),
        ({}, {DRIVER: GPU}, GPU),
        ({"extendedResourceName": "example.com/gpu"}, {DRIVER: GPU}, "example.com/gpu"),
    ],
)
def test_no_claim_slips_past_a_limit(planned, spec, names, resource):
    objects = (A, device_class(**spec), PAIR, *with_claims("p", "r"))
    plan = planned(
        *objects, nodes={"device_classes": names}, queues={"q": {"limit": {resource: 1}}}
    )
    assert (held(plan), waits(plan)) == ({resource: "1"}, {"r": "queue-limit"})
    assert plan.report.capacity[resource] == "2"


def test_a_name_from_the_policy_meets_no_plain_request(planned):
    plain = pod("p")
    plain["spec"]["containers"][0]["resources"]["requests"][GPU] = 1
    assert waits(planned(*BASE, plain, nodes={"device_classes": {DRIVER: GPU}})) == {
        "p": "never-fits"
    }
    assert given(planned(A, device_class(extendedResourceName=GPU), PAIR, plain)) == {"p": "a old"}


def test_claims_count_by_flavor(planned):
    fast = node("a", 8, {"model": "fast"})
    policy = {
        "nodes": {"device_classes": {DRIVER: GPU}},
        "flavors": {"fast": {"node_labels": {"model": ["fast"]}}},
        "queues": {"q": {"limit": {f"{GPU}@fast": 1}}},
    }
    plan = planned(fast, *BASE[1:], *with_claims("p", "r"), **policy)
    assert (held(plan), waits(plan)) == ({GPU: "1", f"{GPU}@fast": "1"}, {"r": "queue-limit"})


def test_a_claim_with_options_is_charged_the_most_until_it_has_devices(planned):
    options = [option(H100, name="one"), option(name="two", count=2)]
    either = claim("p", requests=[{"name": "gpu", "firstAvailable": options}])
    plan = planned(*BASE, either, claimant("p"))
    assert (given(plan), held(plan)) == ({"p": "a new"}, {DRIVER: "2"})
    got = allocated(either, "a", "new", request="gpu/one")
    assert held(planned(*BASE, got, claimant("p", nodeName="a"))) == {DRIVER: "1"}


def test_a_pod_preempts_only_the_one_whose_device_it_can_use(planned):
    running = [
        each
        for name in ("new", "old")
        for each in (allocated(claim(name), "a", name), claimant(name, nodeName="a"))
    ]
    plan = planned(*BASE, *running, claim("p", option(H100)), claimant("p", priority=5))
    assert [each.pod for each in plan.preempted] == ["default/new"]
    assert (given(plan), plan.placed[0].after) == ({"p": "a new"}, ["default/new"])


@pytest.mark.parametrize("users", [[], [claimant("other", "taken", nodeName="a")]])
def test_a_claim_that_another_scheduler_allocated_keeps_its_device(planned, users):
    for user in users:
        user["spec"]["schedulerName"] = "default-scheduler"
        user["status"] = {"phase": "Running"}
    taken = allocated(claim("taken"), "a", "old")
    plan = planned(*BASE, taken, *users, *with_claims("p", "r"))
    assert (given(plan), waits(plan)) == ({"p": "a new"}, {"r": "no-node-fits"})
    assert plan.nodes[0].held_by_others[DRIVER] == "1"
    assert plan.nodes[0].available["pods"] == str(999 - len(users))


def test_access_for_an_administrator_takes_nothing(planned):
    watcher = allocated(claim("watcher"), "a", "old", "new", adminAccess=True)
    assert len(given(planned(*BASE, watcher, *with_claims("p", "r")))) == 2


def test_pods_that_share_a_running_claim_are_charged_once(planned):
    users = [claimant(name, "team", nodeName="a") for name in "pr"]
    plan = planned(*BASE, B, allocated(claim("team"), "a", "old"), *users, claimant("s", "team"))
    assert (given(plan), held(plan)) == ({"s": "a"}, {DRIVER: "1"})


def test_a_device_that_all_nodes_reach_is_given_once(planned):
    fabric = resource_slice("fabric", device("only"), allNodes=True)
    plan = planned(A, B, device_class(), fabric, *with_claims("p", "r"))
    assert (given(plan), waits(plan)) == ({"p": "a only"}, {"r": "no-node-fits"})


def test_a_gang_gets_devices_for_all_its_members_or_for_none(planned):
    gang = {"fairtide.io/gang": "g", "fairtide.io/gang-size": "2"}
    members = [e for n in "pr" for e in (claim(n, option(H100)), claimant(n, annotations=gang))]
    assert given(planned(*BASE, *members)) == {}
    second = resource_slice("b", device("new", {"model": "H100"}))
    assert sorted(given(planned(*BASE, B, second, *members)).values()) == ["a new", "b new"]


@pytest.mark.parametrize(
    ("policy", "asked", "charged"),
    [
        ({}, "20Gi", "250m"),
        ({}, None, "1"),
        ({"default": "8Gi"}, None, "100m"),
        ({"default": "8Gi", "validValues": ["8Gi", "40Gi"]}, "9Gi", "500m"),
        ({"default": "8Gi", "validValues": ["8Gi", "40Gi"]}, "41Gi", None),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "step": "16Gi"}}, "9Gi", "300m"),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "max": "16Gi"}}, "1Gi", "100m"),
        ({"default": "8Gi", "validRange": {"min": "8Gi", "max": "16Gi"}}, "17Gi", None),
    ],
)
def test_a_part_of_a_device_is_charged_as_its_policy_rounds_it(planned, policy, asked, charged):
    wanted = option(capacity={"requests": {"memory": asked} if asked else {}})
    card = resource_slice("a", shareable("card", "80Gi", **policy))
    plan = planned(A, device_class(), card, claim("p", wanted), claimant("p"))
    assert held(plan).get(DRIVER) == charged


def test_parts_fill_the_fullest_device_first(planned):
    cards = resource_slice("a", shareable("x", "80Gi"), shareable("y", "80Gi"))
    taken = allocated(claim("taken"), "a", "y", consumedCapacity={"memory": "40Gi"})
    part = option(capacity={"requests": {"memory": "30Gi"}})
    plan = planned(A, device_class(), cards, taken, *with_claims("p", "r", exactly=part))
    assert given(plan) == {"p": "a y", "r": "a x"}


def test_distinct_attributes_keep_two_requests_apart(planned):
    cards = resource_slice("a", *(device(n, {"card": n[0]}) for n in ("x1", "x2", "y1")))
    apart = claim("p", option(count=2), constraints=[{"distinctAttribute": f"{DRIVER}/card"}])
    assert given(planned(A, device_class(), cards, apart, claimant("p"))) == {"p": "a x1 y1"}


def test_a_taint_rule_keeps_claims_off_the_device_that_it_names(planned):
    spec = {"deviceSelector": {"device": "old"}, "taint": {"key": "bad", "effect": "NoSchedule"}}
    rule = {"kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": spec}
    assert given(planned(*BASE, rule, *with_claims("p"))) == {"p": "a new"}


def test_all_of_an_incomplete_pool_is_not_given(planned):
    part = resource_slice("a", device("one"), slices=2)
    everything = with_claims("p", exactly=option(allocationMode="All"))
    assert waits(planned(A, device_class(), part, *everything)) == {"p": "never-fits"}


def test_the_older_api_gives_the_same(planned):
    nested = [{"name": "new", "basic": {"attributes": {"model": {"string": "H100"}}}}]
    flat = claim("p", requests=[option(H100, name="gpu")])
    objects = (A, device_class(), resource_slice("a", *nested), flat, claimant("p"))
    assert given(planned(*objects)) == {"p": "a new"}


UNUSABLE, UNKNOWN = "unusable-claim", "unsupported-constraint"
NESTED = "[1,2,3,4,5,6,7,8,9].all(x, " * 8 + "true" + ")" * 8


@pytest.mark.parametrize(
    ("made", "reason", "words"),
    [
        (claim("other"), UNUSABLE, "it hasn't been seen"),
        (claim("p", option(deviceClassName="tpu")), UNUSABLE, "device class tpu hasn't been seen"),
        (claim("p", option("1 +")), UNUSABLE, "request gpu: selector 1: "),
        (claim("p", option(f"{attribute('numa')} == 1")), UNUSABLE, "/a/old: no such key: numa"),
        (claim("p", option(NESTED)), UNUSABLE, "costs too much"),
        (claim("p", option(count=33)), UNUSABLE, "more than 32 devices"),
        (claim("p", constraints=[{"matchAttribute": "numa"}]), UNUSABLE, "has no domain"),
        (claim("p", option(adminAccess=True)), UNKNOWN, "adminAccess"),
        (claim("p", option(allocationMode="Most")), UNKNOWN, "allocationMode 'Most'"),
        (claim("p", option(nearTo="x")), UNKNOWN, "spec.devices.requests[0].exactly.nearTo"),
        (claim("p", constraints=[{"sameRack": True}]), UNKNOWN, "constraints[0].sameRack"),
    ],
)
def test_a_claim_that_cannot_be_met_says_why_and_stops_no_other(planned, made, reason, words):
    plan = planned(*BASE, made, claimant("p"), *with_claims("r"))
    (waiting,) = plan.waiting
    assert (waiting.reason, list(given(plan))) == (reason, ["r"])
    assert waiting.detail.startswith("resource claim p: ")
    assert words in waiting.detail


def test_a_device_with_an_unknown_feature_is_not_given(planned):
    odd = resource_slice("a", device("slow", bindingConditions=["Attached"]))
    (waiting,) = planned(A, device_class(), odd, *with_claims("p")).waiting
    assert (waiting.reason, "bindingConditions" in waiting.detail) == (UNKNOWN, True)
    plain = resource_slice("b", device("plain"))
    assert given(planned(A, B, device_class(), odd, plain, *with_claims("p"))) == {"p": "b plain"}


def test_one_namespace_cannot_use_up_the_selectors(read_objects):
    count = MAX_ASKS_OF_A_NAMESPACE + 1
    many = [e for n in range(count) for e in with_claims(f"p{n}", exactly=option(f"{n} >= 0"))]
    ((reason, detail),) = blockers_in(read_objects(*BASE, *many))
    assert (reason, "64 other kinds of request" in detail) == (UNUSABLE, True)


def test_alike_nodes_and_pods_stay_alike_whatever_their_names_and_uuids(read_objects):
    slices = [resource_slice(n, device("gpu", {"uuid": n, "model": "H100"})) for n in "ab"]
    read = read_objects(A, B, device_class(), *slices, *with_claims("p", "r", exactly=option(H100)))
    one, other = (each for each in read.events if isinstance(each, NodeEvent))
    assert one.devices == other.devices != ()
    assert len({each.shape.key for each in pods_in(read)}) == 1


def test_a_job_without_a_cluster_gets_no_claim(read_objects):
    read = read_objects(*BASE, *with_claims("p"), jobs=True)
    assert blockers_in(read) == {(UNKNOWN, "resource claim p")}


def shared_with_another_scheduler():
    side = claimant("side", "team", nodeName="a")
    side["spec"]["schedulerName"] = "default-scheduler"
    return allocated(claim("team"), "a", "old"), claimant("own", "team", nodeName="a"), side


def test_a_sharer_of_another_scheduler_takes_no_charge_away(planned):
    objects = (*BASE, *shared_with_another_scheduler(), *with_claims("p"))
    plan = planned(*objects, queues={"q": {"limit": {DRIVER: 1}}})
    assert (held(plan), waits(plan)) == ({DRIVER: "1"}, {"p": "queue-limit"})
    assert given(planned(*objects)) == {"p": "a new"}


def test_no_pod_is_preempted_for_a_device_that_another_scheduler_would_keep(planned):
    both = (claim("p", option(count=2)), claimant("p", priority=5))
    plan = planned(*BASE, *shared_with_another_scheduler(), *both)
    assert (plan.preempted, waits(plan)) == ([], {"p": "no-node-fits"})


def test_a_template_without_its_inner_spec_is_not_taken_for_empty(read_objects):
    user = pod("p", resourceClaims=[{"name": "g", "resourceClaimTemplateName": "t"}])
    flat = claim("t") | {"kind": "ResourceClaimTemplate"}
    why = "resource claim g: spec.devices of its template, whose claim belongs under spec.spec"
    assert blockers_in(read_objects(*BASE, flat, user)) == {(UNKNOWN, why)}


@pytest.mark.parametrize(
    ("targets", "placed"),
    [
        ({"deviceClassName": "t4"}, {"p": "a new"}),
        ({"deviceClassName": "absent"}, {"p": "a old", "r": "a new"}),
        ({"selectors": [selector(H100)]}, {"p": "a old"}),
        ({"deviceClassName": "t4", "selectors": [selector(H100)]}, {"p": "a old", "r": "a new"}),
        ({"selectors": [selector(f"{attribute('numa')} == 1")]}, {"p": "a old", "r": "a new"}),
        ({"selectors": [selector("isURL(device.driver)")]}, {}),
        ({"selectors": [selector(NESTED)]}, {}),
    ],
)
def test_a_taint_rule_goes_by_its_class_and_selectors(planned, targets, placed):
    spec = {"deviceSelector": targets, "taint": {"key": "bad", "effect": "NoSchedule"}}
    rule = {"kind": "DeviceTaintRule", "metadata": {"name": "r"}, "spec": spec}
    t4 = device_class("t4", selectors=[selector(f"{attribute('model')} == 'T4'")])
    assert given(planned(*BASE, t4, rule, *with_claims("p", "r"))) == placed


@pytest.mark.parametrize(
    ("name", "resource"),
    [
        ("dra.net", "dra.net"),
        ("dra.memory", "dra.memory/devices"),
        ("cpu", "cpu/devices"),
        ("gpu", "gpu/devices"),
    ],
)
def test_a_class_of_any_name_is_counted_and_limited_as_devices(planned, name, resource):
    users = with_claims("p", "r", exactly=option(deviceClassName=name))
    plan = planned(A, device_class(name), PAIR, *users, queues={"q": {"limit": {resource: 1}}})
    assert (held(plan), waits(plan)) == ({resource: "1"}, {"r": "queue-limit"})
    assert plan.report.capacity["cpu"] == "8"


@pytest.mark.parametrize(
    ("defined_in", "placed"), [("xy", {"p": "a x", "r": "a y"}), ("x", {"p": "a x"})]
)
def test_a_counter_set_is_a_slices_own_or_else_its_pools(planned, defined_in, placed):
    counters = {"counters": {"memory": {"value": "40Gi"}}}
    slices = [
        resource_slice(
            "a",
            device(name, consumesCounters=[{"counterSet": "card", **counters}]),
            name=name,
            slices=2,
            sharedCounters=[{"name": "card", **counters}] * (name in defined_in),
        )
        for name in "xy"
    ]
    assert given(planned(A, device_class(), *slices, *with_claims("p", "r"))) == placed


ALL = option(allocationMode="All")
TAINTED = [{"key": "bad", "effect": "NoSchedule"}]


def cards(count, at="a"):
    return resource_slice(at, *(device(f"g{n}") for n in range(count)))


def on_node(made, name):
    return made | {"spec": made["spec"] | {"nodeName": name}}


@pytest.mark.parametrize(
    "other",
    [
        resource_slice("other", device("x", taints=TAINTED), device("y")),
        resource_slice("other", device("x"), slices=2),
        resource_slice("other", device("x"), device("x")),
    ],
)
def test_all_means_all_of_a_nodes_pools(planned, other):
    everything = with_claims("p", exactly=ALL)
    assert waits(planned(*BASE, on_node(other, "a"), *everything)) == {"p": "never-fits"}
    assert given(planned(*BASE, B, on_node(other, "b"), *everything)) == {"p": "a old new"}


def test_all_means_only_the_nodes_part_of_a_pool(planned):
    here = resource_slice("a", device("x"), slices=2)
    there = on_node(resource_slice("a", device("y", taints=TAINTED), name="b", slices=2), "b")
    plan = planned(A, B, device_class(), here, there, *with_claims("p", exactly=ALL))
    assert given(plan) == {"p": "a x"}


def first_of(name, *options):
    return {"name": name, "firstAvailable": [o | {"name": f"o{n}"} for n, o in enumerate(options)]}


@pytest.mark.parametrize(
    ("requests", "count"),
    [
        ([first_of("x", option(count=40), option())], 1),
        ([first_of("x", ALL, option())], 1),
        ([first_of(name, option(count=20), option()) for name in "xy"], 21),
    ],
)
def test_an_option_that_would_overfill_its_claim_is_passed_over(planned, requests, count):
    plan = planned(A, device_class(), cards(44), *with_claims("p", requests=requests))
    assert len(plan.placed[0].devices) == count


def test_all_is_not_given_on_a_node_with_more_than_a_claim_holds(planned):
    objects = (A, B, device_class(), cards(33), *with_claims("p", exactly=ALL))
    (waiting,) = planned(*objects).waiting
    assert waiting.detail == "resource claim p: it asks for more than 32 devices"
    plan = planned(*objects, cards(2, "b"))
    assert (given(plan), held(plan)) == ({"p": "b g0 g1"}, {DRIVER: "2"})


@pytest.mark.parametrize("running", [0, 200])
def test_a_claim_serves_no_more_than_256_pods(planned, running):
    made = allocated(claim("team"), "a", "old") if running else claim("team")
    if running:
        made["status"]["reservedFor"] = [{"uid": f"uid-{n}"} for n in range(running)]
    users = [claimant(f"p{n}", "team", cpu="1m") for n in range(300)]
    assert len(planned(*BASE, made, *users).placed) == 256 - running


def test_all_is_charged_by_the_nodes_that_its_pod_selects(planned):
    nodes = (node("a", 8, {"size": "small"}), B, device_class(), cards(2), cards(8, "b"))
    user = claimant("p", nodeSelector={"size": "small"})
    plan = planned(*nodes, claim("p", ALL), user, queues={"q": {"limit": {DRIVER: 4}}})
    assert (given(plan), held(plan)) == ({"p": "a g0 g1"}, {DRIVER: "2"})


def test_a_selector_may_fail_on_nodes_that_its_pod_excludes(planned):
    objects = (node("a", 8, {"new": "yes"}), B, *BASE[1:], cards(1, "b"), claim("p", option(H100)))
    assert given(planned(*objects, claimant("p", nodeSelector={"new": "yes"}))) == {"p": "a new"}
    assert waits(planned(*objects, claimant("p"))) == {"p": UNUSABLE}


def test_gated_pods_use_up_no_selectors(planned):
    gated = [
        each
        for n in range(MAX_ASKS_OF_A_NAMESPACE)
        for each in (
            claim(f"g{n}", option(f"{n} >= 0")),
            claimant(f"g{n}", schedulingGates=[{"name": "later"}]),
        )
    ]
    assert given(planned(*BASE, *gated, *with_claims("p", exactly=option(H100)))) == {"p": "a new"}


def node_through_the_codec(manifests):
    (event,) = (each for each in manifests.events if isinstance(each, NodeEvent))
    return Codec().decode(encode(event))


def test_no_claims_make_a_nodes_event_too_large(read_objects):
    users = []
    for number in range(200):
        for each in with_claims(f"p{number}", exactly=option(f"{number} >= 0")):
            each["metadata"]["namespace"] = f"team-{number % 8}"
            users.append(each)
    read = read_objects(A, device_class(), cards(200), *users)
    assert len(node_through_the_codec(read).devices) == 200
    assert {pod.namespace for pod in pods_in(read) if not pod.shape.blockers} == {
        f"team-{number}" for number in range(8)
    }
    assert all("a node's event can hold" in detail for _, detail in blockers_in(read))


def test_a_device_counts_toward_its_first_64_classes(read_objects):
    classes = [device_class(f"c{number:02}.example.com") for number in range(65)]
    listed = node_through_the_codec(read_objects(A, *classes, PAIR)).devices[0]
    assert max(listed.classes) == "c63.example.com"
