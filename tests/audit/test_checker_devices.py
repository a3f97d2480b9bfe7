import pytest
from msgspec.structs import replace

from fairtide.model.changes import Ready
from fairtide.model.devices import Device, Grant
from fairtide.model.quantity import GPU
from fairtide.model.shape import (
    Attachment,
    Claimed,
    DeviceClaim,
    DeviceConstraint,
    DeviceOption,
    DeviceRequest,
    NodeAffinity,
    NodeTerm,
    Requirement,
)
from support.forged_rounds import Rounds, node, placed, pod, policy, preempted, running

CLASS = "card.example.com"
HALF = {"memory": "2Gi"}
ELSEWHERE = (NodeAffinity((NodeTerm((Requirement("zone", "Exists"),)),)),)
DEVICES = (
    Device("d0", {"any": {}, "big": {}}, {CLASS: ""}, {"numa": "0"}),
    Device("d1", {"any": {}}, {CLASS: ""}, {"numa": "0"}),
    Device("d2", {"any": {}}, {CLASS: ""}, {"numa": "1"}),
    Device("bare", {"any": {}}),
    Device("split", {"half": HALF, "whole": {}}, shareable=True, capacity={"memory": "4Gi"}),
    *(Device(f"part{n}", {"part": {}}, counters={"slices": "2"}) for n in range(2)),
    Device("disk", {"disk": {}}, roaming=True),
)
NODES = [node(name, "64", devices=DEVICES, counters={"slices": "3"}) for name in "nm"]


def gpus(count):
    return node(more={GPU: count})


def asks(amount):
    return {"requests": {GPU: amount}}


def numbers(*names):
    return tuple(Grant(str(name)) for name in names)


def option(selector="any", count=1, name="a", **more):
    return DeviceOption(name, selector, count, **more)


def claims(*options, constraints=(), shared_as=""):
    request = DeviceRequest(options or (option(),))
    return {"claims": (DeviceClaim("c", (request,), constraints, shared_as),)}


def given(*names, **terms):
    return tuple(Grant(name, "c", "a", **terms) for name in names)


def judged(shape, devices, *events, on="n", **how):
    """The placement of a pod `a`."""
    return Rounds()([*events, pod("a", shape=shape)], [placed("a", on, devices=devices)], **how)


def assert_says(found, objection):
    assert objection in found if objection else not found


@pytest.mark.parametrize(
    ("amount", "devices", "objection"),
    [
        ("400m", numbers(0), ""),
        ("500m", numbers(1), ""),
        ("1", numbers(1), ""),
        ("1", (), ""),
        ("500m", numbers(0), "overfills device 0 of nvidia.com/gpu: 1100m is taken"),
        ("1", numbers(0), "overfills device 0"),
        ("500m", (), "is given the device numbers [], but needs 1"),
        ("400m", numbers(0, 1), "is given the device numbers [0, 1], but needs 1"),
        ("500m", numbers(2), "is given device 2 of nvidia.com/gpu, of which there are 2"),
        ("1100m", numbers(1), "but needs 2"),
    ],
)
def test_a_fraction_lies_on_one_device(amount, devices, objection):
    neighbour = running("r", shape=asks("600m"), devices=numbers(0))
    assert_says(judged(asks(amount), devices, gpus("2"), neighbour), objection)


def test_a_pod_without_numbers_has_whole_devices():
    found = judged(asks("300m"), numbers(0), gpus("1"), running("r", shape=asks("300m")))
    assert "has 2 devices of nvidia.com/gpu in use, of 1" in found


@pytest.mark.parametrize(("after", "objection"), [(["r", "s"], ""), (["s"], "overfills device 0")])
def test_a_claimant_must_name_the_pod_on_its_own_device(after, objection):
    pods = [running(name, shape=asks("1"), devices=numbers(n)) for n, name in enumerate("rs")]
    changes = [
        preempted("r", "a"),
        preempted("s", "a"),
        placed("a", after=after, devices=numbers(0)),
    ]
    assert_says(Rounds()([gpus("2"), *pods, pod("a", shape=asks("1"))], changes), objection)


def test_an_earlier_claimant_keeps_its_device_whoever_leaves_first():
    rounds, shape = Rounds(), claims()
    first = [*NODES, running("r", shape=shape, devices=given("d1")), pod("a", shape=shape)]
    assert not rounds(first, [preempted("r", "a"), placed("a", after=["r"], devices=given("d1"))])
    found = rounds([pod("b", shape=shape)], [placed("b", after=["r"], devices=given("d1"))])
    assert "shares the device d1 with default/a" in found


def test_a_claimant_is_not_ready_once_its_device_is_seen_to_be_taken():
    rounds, shape = Rounds(), claims()
    victim = running("r", shape=shape, devices=given("d1"))
    changes = [preempted("r", "a"), placed("a", after=["r"], devices=given("d1"))]
    assert not rounds([*NODES, victim, pod("a", shape=shape)], changes)
    events = [replace(victim, deleted=True), running("s", shape=shape, devices=given("d1"))]
    found = rounds(events, [Ready(round=0, decision="1-1", pod_id="/a")])
    assert "shares the device d1 with default/s" in found


SAME, DISTINCT = ((DeviceConstraint("numa", ("a",), distinct),) for distinct in (False, True))


@pytest.mark.parametrize(
    ("shape", "devices", "objection"),
    [
        (claims(), given("d1"), ""),
        (claims(), (), "is given nothing of a, for its claim c"),
        (claims(), given("d9"), "d9, which the node doesn't list"),
        (claims(option("big")), given("d1"), "d1, which a doesn't select"),
        (claims(option(count=2)), given("d1"), "[d1] where a takes 2"),
        (claims(option(count=2)), given("d1", "d1"), "[d1, d1] where a takes 2"),
        (claims(option(takes_all=True)), given("d0", "d1", "d2", "bare"), ""),
        (claims(option(takes_all=True)), given("d0"), "where a takes 4"),
        (claims(option("none", takes_all=True)), (), "is given nothing"),
        (claims(option(count=2), constraints=SAME), given("d0", "d1"), ""),
        (claims(option(count=2), constraints=SAME), given("d0", "d2"), "constraint on numa"),
        (claims(option(count=2), constraints=DISTINCT), given("d0", "d2"), ""),
        (claims(option(count=2), constraints=DISTINCT), given("d0", "d1"), "constraint on numa"),
        (claims(constraints=SAME), given("bare"), "constraint on numa"),
        (claims(option(nodes=ELSEWHERE)), given("d0"), "a, which is for other nodes"),
        (claims(option(), option(count=0, name="new")), (), ""),
        (claims(option(), option(count=0, name="new", nodes=ELSEWHERE)), (), "nothing of a or new"),
        (claims(option(), option(name="b")), (*given("d0"), Grant("d1", "c", "b")), "both a and b"),
        (claims(), (*given("d0"), Grant("d1", "c", "b")), "is given d1 unasked"),
        ({}, given("d0"), "for c, which is no claim of it"),
        (claims(option("half")), given("split", consumed=HALF), ""),
        (claims(option("half")), given("split", consumed={"memory": "1"}), "on other terms"),
        (claims(option("disk")), given("disk"), "on other terms"),
        (claims(), given("d0", shared_as="s"), "under another claim's name"),
    ],
)
def test_grants_must_meet_the_claims(shape, devices, objection):
    assert_says(judged(shape, devices, *NODES), objection)


@pytest.mark.parametrize(
    ("selector", "theirs", "ours", "on", "objection"),
    [
        ("any", given("d0"), given("d0"), "n", "shares the device d0 with default/r"),
        ("any", given("d0"), given("d0"), "m", ""),
        ("disk", given("disk", roaming=True), given("disk", roaming=True), "m", "the device disk"),
        ("half", given("split", consumed=HALF), given("split", consumed=HALF), "n", ""),
        ("half", given("split"), given("split", consumed=HALF), "n", "overdraws the device split"),
        ("whole", given("split", consumed=HALF), given("split"), "n", "overdraws the device"),
        ("part", given("part0"), given("part1"), "n", "a counter: 4 of slices is taken, of 3"),
    ],
)
def test_nothing_is_given_twice(selector, theirs, ours, on, objection):
    found = judged(claims(option(selector)), ours, *NODES, running("r", devices=theirs), on=on)
    assert_says(found, objection)


@pytest.mark.parametrize(
    ("name", "on", "is_lawful"), [("d0", "n", True), ("d1", "n", False), ("d0", "m", False)]
)
def test_pods_that_share_a_claim_have_the_same_devices(name, on, is_lawful):
    shape = claims(shared_as="s")
    holder = running("r", shape=shape, devices=given("d0", shared_as="s"))
    found = judged(shape, given(name, shared_as="s"), *NODES, holder, on=on)
    assert_says(found, "" if is_lawful else "doesn't get the devices that default/r has")


def test_new_sharers_do_not_vouch_for_each_other():
    pods = [pod(name, shape=claims(option("big"), shared_as="s")) for name in "ab"]
    changes = [placed(name, devices=given("d1", shared_as="s")) for name in "ab"]
    assert "d1, which a doesn't select" in Rounds()([*NODES, *pods], changes)


@pytest.mark.parametrize(
    ("advertised", "devices", "objection"),
    [
        ({}, (Grant("d", "", GPU),), ""),
        ({}, (), "is given nothing of nvidia.com/gpu, for its requests"),
        ({GPU: "1"}, (), ""),
        ({GPU: "1"}, (Grant("d", "", GPU),), "is given d unasked"),
    ],
)
def test_a_plain_request_takes_named_devices_without_a_plugin(advertised, devices, objection):
    named = node(more=advertised, devices=(Device("d", {GPU: {}}, {CLASS: GPU}),))
    assert_says(judged(asks("1"), devices, named), objection)


def test_the_least_that_claims_take_counts_against_the_node():
    unseen = running("r", shape={"claimed": (Claimed(CLASS, "", 3000, 3000),)})
    shape = claims() | {"claimed": (Claimed(CLASS, "", 1000, 1000),)}
    assert f"4 of {CLASS} is taken, of 3" in judged(shape, given("d0"), *NODES, unseen)


@pytest.mark.parametrize(
    ("extended", "mapped", "name"),
    [("x.io/a", "x.io/b", "x.io/a"), ("", "x.io/b", "x.io/b"), ("", "", CLASS)],
)
def test_the_most_that_claims_take_counts_against_limits(extended, mapped, name):
    classes = {"device_classes": {CLASS: mapped} if mapped else {}}
    limited = policy(nodes=classes, queues={"default": {"limit": {name: 1.5}}})
    shape = claims() | {"claimed": (Claimed(CLASS, extended, 0, 2000),)}
    rounds = Rounds()
    assert not rounds([*NODES, pod("a", shape=shape)])
    found = rounds([limited], [placed("a", devices=given("d0"))])
    assert f"to 2 of {name}, past its limit of 1500m" in found


def test_a_foreign_placeholder_takes_devices_and_no_pod_slot():
    shape = {"requests": {}, "foreign": True, "placeholder": True}
    events = [
        node(more={"pods": "1"}, devices=DEVICES),
        pod("claim", shape=shape, cluster="c", node="n", devices=given("d0")),
    ]
    assert not judged(claims(), given("d1"), *events)
    assert "shares the device d0" in judged(claims(), given("d0"), *events)


@pytest.mark.parametrize(
    ("limit", "volume", "objection"),
    [
        (2, Attachment("csi"), "attaches 3 volumes of csi, past its limit of 2"),
        (3, Attachment("csi"), ""),
        (2, Attachment("csi", "v"), ""),
        (1, Attachment("csi", "v"), ""),
        (1, Attachment("other"), ""),
    ],
)
def test_a_new_volume_must_be_within_the_attach_limit(limit, volume, objection):
    there = running("r", shape={"attachments": (Attachment("csi"), Attachment("csi", "v"))})
    limited = node(attach_limits={"csi": limit})
    assert_says(judged({"attachments": (volume,)}, (), limited, there), objection)


@pytest.mark.parametrize(("cluster", "is_lawful"), [("c", False), ("far", True)])
def test_an_exclusive_volume_has_one_pod_in_its_cluster(cluster, is_lawful):
    shape = {"exclusive_volumes": ("v",)}
    events = [node(), node("m", cluster=cluster), running("r", shape=shape), pod("a", shape=shape)]
    found = Rounds()(events, [placed("a", "m", cluster=cluster)])
    assert_says(found, "" if is_lawful else "shares the exclusive volume v with default/r")


def test_the_first_release_named_no_devices_and_rounded_limits_up():
    limited = policy(queues={"default": {"limit": {GPU: 0.2}}})
    assert not judged(asks("500m"), (), limited, gpus("1"), revision=1)
    found = judged(asks("500m"), (), limited, gpus("1"))
    assert "past its limit of 200m" in found
    assert "but needs 1" in found


def test_the_first_release_gave_each_fraction_a_device():
    neighbour = running("r", shape=asks("500m"))
    assert "has 2 devices" in judged(asks("500m"), (), gpus("1"), neighbour, revision=1)
