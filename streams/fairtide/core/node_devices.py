"""How full each of a node's devices is, and who has it."""

from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from fairtide.core.protocols import ReadOnlyPod
from fairtide.engine.devices.fractions import numbers_of, sharing_of
from fairtide.engine.devices.usage import consumption, counters_left, usage_of
from fairtide.ledger.state.objects import Node, Pod
from fairtide.model.accelerators import Accelerators
from fairtide.model.devices import Device
from fairtide.model.policy import NodePolicy
from fairtide.model.quantity import WHOLE_DEVICE, Amounts, is_device, parse_amounts


class DeviceUse(NamedTuple):
    """One device. Amounts are thousandths of it."""

    name: str  # empty where nobody knows which of the node's it is
    resource: str
    used: int
    free: int  # none, too, if a partition that overlaps it is in use
    users: tuple[tuple[ReadOnlyPod, int], ...] = ()


def counted_devices(node: Node, accelerators: Accelerators) -> Iterator[DeviceUse]:
    """Those of which the node only states how many it has. It may state any number."""
    for resource in _counted_resources(node, accelerators):
        numbered: dict[str, list[tuple[ReadOnlyPod, int]]] = {}
        unnumbered: list[tuple[Pod, int]] = []
        for pod in sorted(node.pods, key=lambda pod: (pod.title, pod.id)):
            numbers = list(numbers_of(pod)) if pod.profile.numbered == resource else []
            for number in numbers:
                numbered.setdefault(number, []).append((pod, pod.profile.fraction or WHOLE_DEVICE))
            if not numbers and (amount := pod.profile.request.get(resource)):
                unnumbered.append((pod, amount))
        yield from _listed(node, resource, numbered, unnumbered)


def named_devices(node: Node, policy: NodePolicy) -> Iterator[DeviceUse]:
    """Those that a driver publishes. Volumes have no class, and are left out."""
    if node.devices is None or not (layout := node.devices.layout).devices:
        return
    pods = sorted(node.devices.users, key=lambda pod: (pod.title, pod.id))
    in_use, consumed = usage_of(layout, [grant for pod in pods for grant in pod.devices])
    left = counters_left(layout, in_use)
    users: dict[int, dict[ReadOnlyPod, int]] = {}
    for pod in pods:
        for grant in pod.devices:
            if (index := layout.index_of.get(grant.device)) is not None:
                device, shares = layout.devices[index], users.setdefault(index, {})
                shares[pod] = shares.get(pod, 0) + _share(device, consumption(device, grant))
    for index, device in enumerate(layout.devices):
        if not device.classes:
            continue
        if index in users:
            used = _share(device, {name: each for at, name, each in consumed if at == index})
            free = WHOLE_DEVICE - used
        else:
            needs = parse_amounts(device.counters).items()
            used, free = 0, WHOLE_DEVICE * all(left.get(name, 0) >= each for name, each in needs)
        resources = [policy.resource_of(*each) for each in sorted(device.classes.items())]
        yield DeviceUse(device.name, resources[0], used, free, tuple(users.get(index, {}).items()))


def unused_devices(node: Node, policy: NodePolicy, accelerators: Accelerators) -> dict[str, int]:
    """How many nobody has a part of, for each resource of which the free amount doesn't tell."""
    if node.devices is None:
        return {}
    unused = {
        resource: sharing_of(node.devices.users, resource).whole(node.free[resource])
        for resource in _counted_resources(node, accelerators)
    }
    idle = {each.name for each in named_devices(node, policy) if each.free and not each.users}
    for device in node.devices.layout.devices:
        resources = {policy.resource_of(*each) for each in device.classes.items()}
        for resource in resources & node.devices.resources:
            unused[resource] = unused.get(resource, 0) + (device.name in idle)
    return {
        resource: max(0, devices)
        for resource, devices in sorted(unused.items())
        if devices < node.free[resource] // WHOLE_DEVICE
    }


def _counted_resources(node: Node, accelerators: Accelerators) -> list[str]:
    named = node.devices.resources if node.devices else ()
    return sorted(
        r for r in node.allocatable if accelerators[r] and is_device(r) and r not in named
    )


def _listed(
    node: Node,
    resource: str,
    numbered: dict[str, list[tuple[ReadOnlyPod, int]]],
    unnumbered: list[tuple[Pod, int]],
) -> Iterator[DeviceUse]:
    unlisted = node.allocatable[resource] // WHOLE_DEVICE - len(numbered)
    for number in sorted(numbered, key=lambda number: (len(number), number)):
        used = min(WHOLE_DEVICE, sum(share for _, share in numbered[number]))
        yield DeviceUse(number, resource, used, WHOLE_DEVICE - used, tuple(numbered[number]))
    for pod, amount in unnumbered:
        for rest in range(amount, 0, -WHOLE_DEVICE)[: max(0, unlisted)]:
            unlisted -= 1
            yield DeviceUse(
                "", resource, min(rest, WHOLE_DEVICE), 0, ((pod, min(rest, WHOLE_DEVICE)),)
            )
    idle = sharing_of(node.pods, resource).whole(node.free[resource])
    numbers = (str(number) for number in count() if str(number) not in numbered)
    for index in range(unlisted):  # those past the idle ones are kept for other schedulers
        yield DeviceUse(
            "" if unnumbered else next(numbers), resource, 0, WHOLE_DEVICE * (index < idle)
        )


def _share(device: Device, consumed: Amounts) -> int:
    """Of the capacity that it takes most of."""
    capacity = parse_amounts(device.capacity) if device.shareable else {}
    shares = [
        WHOLE_DEVICE * consumed.get(name, 0) // each for name, each in capacity.items() if each
    ]
    return min(WHOLE_DEVICE, max(shares, default=0 if device.shareable else WHOLE_DEVICE))
