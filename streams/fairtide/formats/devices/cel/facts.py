"""What a selector can see of a device."""

from collections.abc import Mapping
from typing import NamedTuple


class Version(NamedTuple):
    """An attribute that is a semantic version."""

    text: str


class DeviceFacts(NamedTuple):
    """Attributes and capacities go by qualified name, such as `gpu.nvidia.com/productName`."""

    driver: str
    attributes: Mapping[str, int | bool | str | Version]
    capacity: Mapping[str, str]
    allow_multiple_allocations: bool
