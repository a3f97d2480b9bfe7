"""The search for named devices, against trying every choice in order."""

from collections import Counter
from itertools import chain, combinations, product
from random import Random

import pytest

from fairtide.engine.devices.allocator import allocate
from fairtide.engine.devices.usage import UNUSED, usage_of
from fairtide.ledger.state.layouts import Layout
from fairtide.model.devices import Device, Grant
from fairtide.model.policy import NodePolicy
from fairtide.model.shape import DeviceClaim, DeviceConstraint, DeviceOption, DeviceRequest

SLICES = 3


def layout_of(devices):
    return Layout("", tuple(devices), {"slices": str(SLICES)}, NodePolicy())


def random_device(random):
    selectors = [name for name in "xy" if random.random() < 0.75]
    parts = {"attributes": {"numa": random.choice("01")} if random.random() < 0.9 else {}}
    if random.random() < 0.25:
        parts["counters"] = {"slices": random.choice("12")}
    if random.random() < 0.6:
        return {"matches": {name: {} for name in selectors}, **parts}
    takes = [{}, {"cores": "1"}, {"lanes": "1"}, {"cores": "2"}, {"lanes": "2"}]
    matches = {name: random.choice(takes) for name in selectors}
    return {
        "matches": matches,
        "shareable": True,
        "capacity": {"cores": "2", "lanes": "2"},
        **parts,
    }


def random_claim(random, name):
    def option(label):
        count = random.choice([0, 1, 1, 1, 1, 2])
        return DeviceOption(label, random.choice("xy"), count, takes_all=random.random() < 0.07)

    requests = tuple(
        DeviceRequest(tuple(option(f"{request}{n}") for n in range(random.choice([1, 1, 2]))))
        for request in "ab"[: random.randint(1, 2)]
    )
    bound = tuple(o.name for each in requests for o in each.options if random.random() < 0.8)
    constraint = DeviceConstraint("numa", bound, distinct=random.random() < 0.4)
    return DeviceClaim(name, requests, (constraint,) * (random.random() < 0.4))


def random_case(random):
    """Devices are of a few kinds, since the search tries only one of those that are alike."""
    kinds = [random_device(random) for _ in range(random.randint(1, 3))]
    devices = [Device(f"d{n}", **random.choice(kinds)) for n in range(random.randint(2, 5))]
    taken = []
    for device in devices:
        consumed = {random.choice(["cores", "lanes"]): "1"} if device.shareable else {}
        grant = Grant(device.name, "other", "a", consumed)
        if random.random() < 0.4 and is_within(devices, [*taken, grant]):
            taken.append(grant)
    return devices, taken, [random_claim(random, name) for name in "cd"[: random.randint(1, 2)]]


def is_within(devices, grants):
    slices = 0
    for device in devices:
        own = [grant for grant in grants if grant.device == device.name]
        slices += int(device.counters.get("slices", 0)) * bool(own)
        consumed = Counter()
        for grant in own:
            consumed.update({r: int(n) for r, n in (grant.consumed or device.capacity).items()})
        if max(consumed.values(), default=0) > 2 or (len(own) > 1 and not device.shareable):
            return False
    return slices <= SLICES


def keeps_constraints(devices, claim, grants):
    numa = {device.name: device.attributes.get("numa") for device in devices}
    for each in claim.constraints:
        values = [
            numa[g.device] for g in grants if g.claim == claim.name and g.request in each.options
        ]
        if None in values or len(set(values)) != (len(values) if each.distinct else bool(values)):
            return False
    return True


def choices(devices, claim, request):
    for option in request.options:
        matching = [device for device in devices if option.selector in device.matches]
        for chosen in combinations(
            matching, max(1, len(matching)) if option.takes_all else option.count
        ):
            yield [
                Grant(d.name, claim.name, option.name, d.matches[option.selector]) for d in chosen
            ]


def every_way(devices, taken, claims):
    requests = [choices(devices, claim, each) for claim in claims for each in claim.requests]
    for way in product(*requests):
        grants = list(chain(*way))
        if is_within(devices, [*taken, *grants]) and all(
            keeps_constraints(devices, claim, grants) for claim in claims
        ):
            yield grants


@pytest.mark.parametrize("first", [0, 1_000])
def test_devices_are_found_whenever_there_are_some(first):
    outcomes = Counter()
    for seed in range(first, first + 1_000):
        random = Random(seed)
        devices, taken, claims = random_case(random)
        layout, last_resort = layout_of(devices), random.choice([0, random.getrandbits(5)])
        found = allocate(layout, claims, usage_of(layout, taken), last_resort)
        ways = list(every_way(devices, taken, claims))
        assert (found is not None) is bool(ways), seed
        outcomes[bool(ways)] += 1
        if found is None:
            continue
        assert sorted(map(repr, found)) in [sorted(map(repr, way)) for way in ways], seed
        if not (last_resort or any(device.shareable for device in devices)):
            assert list(found) == ways[0], seed
    assert min(outcomes[True], outcomes[False]) > 200


def test_devices_that_have_given_out_different_capacities_are_not_alike():
    capacity, matches = {"cores": "2", "lanes": "2"}, {"x": {"cores": "1"}, "y": {"cores": "2"}}
    layout = layout_of(Device(name, matches, shareable=True, capacity=capacity) for name in "ab")
    usage = usage_of(
        layout, [Grant("a", consumed={"lanes": "1"}), Grant("b", consumed={"cores": "1"})]
    )
    requests = tuple(DeviceRequest((DeviceOption(name, name),)) for name in "xy")
    found = allocate(layout, [DeviceClaim("c", requests)], usage)
    assert [grant.device for grant in found] == ["b", "a"]


def test_options_that_take_no_device_do_not_make_the_search_endless():
    either = DeviceRequest((DeviceOption("a", count=0), DeviceOption("b", count=0)))
    claim = DeviceClaim("c", (*[either] * 63, DeviceRequest((DeviceOption("c", "none"),))))
    assert allocate(layout_of([]), [claim], UNUSED) is None
