"""The checks before an allocation is written, and the claim for extended resources."""

import asyncio
from types import SimpleNamespace

import pytest

from fairtide.formats.claim_users import RESOURCE_CLAIM, ClaimKey
from fairtide.formats.devices.allocation import NodeDevices, checked
from fairtide.formats.devices.extended import Wanted, requests_for
from fairtide.formats.devices.specs import ALLOCATED_FOR, FINALIZER, ClaimSpec, Result
from fairtide.formats.references import References
from fairtide.kube.device_holders import DeviceHolders
from fairtide.kube.orders import Order
from fairtide.kube.reservations import Reservations
from fairtide.kube.steps import Placement
from fairtide.model.devices import Grant
from fairtide.model.errors import InputError
from fairtide.model.rows import PodState
from support.claims import (
    DRIVER,
    GPU,
    device_class,
    gpus,
    resource_claim,
    resource_slice,
    selecting,
    wanting,
)
from support.pools import node

NODE = node("a")
SHAREABLE = {"allowMultipleAllocations": True, "capacity": {"memory": {"value": "10"}}}


def catalog_of(devices, **more):
    references, raw = References(), resource_slice("a", devices)
    raw["spec"] |= more
    references.add("DeviceClass", device_class())
    references.add("ResourceSlice", raw)
    return references.catalog


def given(*numbers, **consumed):
    return [Result("r", DRIVER, "a", f"gpu-{n}", consumed_capacity=consumed) for n in numbers]


def key(name):
    return ClaimKey(RESOURCE_CLAIM, "default", name)


@pytest.mark.parametrize(
    ("devices", "wanted", "results", "fault"),
    [
        (gpus(1), wanting(), given(1), "device gpu.example.com/a/gpu-1 is gone"),
        (gpus(2), wanting(2), given(0), "no longer meet"),
        (gpus(1), wanting(), [], "no longer meet"),
        (gpus(1), wanting(**selecting("false")), given(0), "no longer meet"),
        (gpus(1, taints=[{"key": "k", "effect": "NoSchedule"}]), wanting(), given(0), "no longer"),
        (gpus(3), wanting(allocationMode="All"), given(0, 1), "no longer meet"),
        (gpus(1, **SHAREABLE), wanting(), given(0, memory="4"), "no longer meet"),
        (
            gpus(2),
            wanting(2) | {"constraints": [{"matchAttribute": f"{DRIVER}/n"}]},
            given(0, 1),
            "no longer meet",
        ),
    ],
)
def test_devices_that_have_changed_are_not_allocated(devices, wanted, results, fault):
    with pytest.raises(InputError, match=fault):
        checked(ClaimSpec({"devices": wanted}, ""), results, catalog_of(devices), NODE, "u", "n")


def test_a_write_holds_its_devices_until_the_claim_is_seen_to_change():
    holders, listed = DeviceHolders(), NodeDevices(catalog_of(gpus(2)), NODE)
    holders.promise(key("x"), given(0))
    assert holders.rivals(key("y"), given(0, 1), listed) == {key("x")}
    assert not holders.rivals(key("y"), given(1), listed)
    assert not holders.rivals(key("x"), given(0), listed)
    assert holders.rivals(key("y"), given(1, 1), listed) == {key("y")}
    holders.see(key("x"), None)
    assert not holders.rivals(key("y"), given(0), listed)


@pytest.mark.parametrize(("placed", "unmarked"), [({"x", "y"}, []), ({"y"}, ["x"])])
def test_an_unanswered_write_for_a_pod_that_is_gone_is_called_off(placed, unmarked):
    references, holders, written = References(), DeviceHolders(), []
    references.add("DeviceClass", device_class())
    references.add("ResourceSlice", resource_slice("a", gpus(1)))
    for name in "xy":
        raw, mark = resource_claim(name), {ALLOCATED_FOR: f"fairtide/{name}"}
        raw["metadata"] |= {"finalizers": [FINALIZER], "annotations": mark}
        references.add(RESOURCE_CLAIM, raw)
    holders.promise(key("x"), given(0))

    async def unmark(claim):
        written.append(claim.metadata.name)

    writer, is_placed = SimpleNamespace(unmark=unmark), placed.__contains__
    reservations = Reservations(
        writer, references, holders, {"a": NODE}, "fairtide", str, is_placed
    )
    pod = SimpleNamespace(uid="y", namespace="default", resource_claims=("y",), extended_claim="")
    grant = Grant(given(0)[0].id.name_on("a"), "0", "r")
    placement = Placement(pod, Order(PodState.PLACED, 1, "q", "a", devices=(grant,)))
    for write in reservations.todo(placement).writes.values():
        asyncio.run(write([placement]))
    assert written == unmarked


def test_capacity_is_not_overdrawn():
    holders, listed = DeviceHolders(), NodeDevices(catalog_of(gpus(2, **SHAREABLE)), NODE)
    holders.promise(key("x"), given(0, memory="3") * 2)
    holders.promise(key("whole"), given(1))
    assert not holders.rivals(key("y"), given(0, memory="4"), listed)
    assert holders.rivals(key("y"), given(0, memory="5"), listed) == {key("x")}
    assert holders.rivals(key("y"), given(1, memory="1"), listed) == {key("whole")}


def test_counters_are_not_overdrawn():
    taking = [{"counterSet": "card", "counters": {"slices": {"value": "2"}}}]
    shared = [{"name": "card", "counters": {"slices": {"value": "4"}}}]
    catalog = catalog_of(gpus(3, consumesCounters=taking), sharedCounters=shared)
    holders, listed = DeviceHolders(), NodeDevices(catalog, NODE)
    holders.promise(key("x"), given(0))
    assert not holders.rivals(key("y"), given(1), listed)
    assert holders.rivals(key("y"), given(1, 2), listed) == {key("x")}


@pytest.mark.parametrize(
    ("inits", "total", "counts", "uses"),
    [
        ({}, 3, [1, 2], {"one": [1], "two": [2]}),
        ({"init": 2}, 3, [1, 2], {"one": [1], "two": [2], "init": [2]}),
        ({"init": 7}, 7, [1, 2, 4], {"one": [1], "two": [2], "init": [4, 2, 1]}),
        # A sidecar that has started keeps its devices to itself.
        (
            {"side": 5, "init": 3},
            8,
            [5, 1, 2],
            {"side": [5], "one": [1], "two": [2], "init": [2, 1]},
        ),
    ],
)
def test_init_containers_borrow_the_devices_of_later_ones(inits, total, counts, uses):
    def container(name, count):
        restarts = {"restartPolicy": "Always"} if name == "side" else {}
        return {"name": name, "resources": {"requests": {GPU: str(count)}}, **restarts}

    spec = {"containers": [container("one", 1), container("two", 2)]}
    spec["initContainers"] = [container(*each) for each in inits.items()]
    requests, mappings = requests_for(spec, {GPU: Wanted("gpu", total)})
    count_of, used = {each["name"]: each["exactly"]["count"] for each in requests}, {}
    for each in mappings:
        used.setdefault(each["containerName"], []).append(count_of[each["requestName"]])
    assert (list(count_of.values()), used) == (counts, uses)
