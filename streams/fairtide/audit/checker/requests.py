"""What a shape takes of its node, and what its queue is charged for it."""

from typing import NamedTuple

from fairtide.audit.checker.amounts import WHOLE, Amounts, amounts, is_device, rounded_up
from fairtide.model.policy import NodePolicy
from fairtide.model.shape import Shape

_SLICES = ("nvidia.com/gpu.shared", "mig.nvidia.com")


class Asked(NamedTuple):
    of_node: Amounts
    of_queue: Amounts
    plain: Amounts  # the devices that it requests as resources
    numbered: str  # its first accelerator, the only one that it may have a fraction of


def is_accelerator(policy: NodePolicy, resource: str) -> bool:
    if resource.startswith("nvidia.com/mig-") or resource in _SLICES:
        return resource in policy.accelerators or "nvidia.com/gpu" in policy.accelerators
    return any(resource in (name, ".".join(name.split("/")[::-1])) for name in policy.accelerators)


def counted_as(policy: NodePolicy, device_class: str, extended_resource: str) -> str:
    return extended_resource or policy.device_classes.get(device_class) or device_class


def asked_by(policy: NodePolicy, shape: Shape) -> Asked:
    exact = {name: value for name, value in amounts(shape.requests).items() if value}
    devices = sorted(filter(is_device, exact))
    first = next((name for name in devices if is_accelerator(policy, name)), "")
    least = rounded_up(exact)
    if first and exact[first] < WHOLE:
        least[first] = exact[first]
    plain = {name: least[name] for name in devices}
    if not (shape.foreign and shape.placeholder):
        least["pods"] = 1
    most = dict(least) if shape.claimed else least
    for each in shape.claimed:
        name = counted_as(policy, each.device_class, each.extended_resource)
        for total, value in ((least, each.least), (most, max(each.least, each.most))):
            if value:
                total[name] = total.get(name, 0) + value
    return Asked(least, most, plain, first)
