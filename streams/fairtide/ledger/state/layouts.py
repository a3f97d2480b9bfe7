"""A layout: a node's named devices, worked out once for all the nodes that have the same."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from fairtide.model.devices import Device
from fairtide.model.policy import NodePolicy
from fairtide.model.quantity import WHOLE_DEVICE, Amounts


class Layout:
    """Immutable, but for `memo`, which is the engine's."""

    __slots__ = (
        "__weakref__", "amounts", "by_selector", "counters", "devices", "index_of", "key", "memo",
        "roaming",
    )  # fmt: skip

    def __init__(
        self, key: str, devices: tuple[Device, ...], counters: Mapping[str, str], policy: NodePolicy
    ) -> None:
        self.key, self.devices, self.counters = key, devices, counters
        self.index_of = {device.name: index for index, device in enumerate(devices)}
        self.roaming = [device.name for device in devices if device.roaming]
        self.by_selector: dict[str, list[int]] = {}
        counts: Counter[str] = Counter()
        for index, device in enumerate(devices):
            for selector in device.matches:
                self.by_selector.setdefault(selector, []).append(index)
            if not device.roaming:  # or each node that reaches it would count it
                counts.update({policy.resource_of(*each) for each in device.classes.items()})
        self.amounts: Amounts = {name: counts[name] * WHOLE_DEVICE for name in sorted(counts)}
        self.memo: dict[object, Any] = {}


NO_LAYOUT = Layout("", (), {}, NodePolicy())
