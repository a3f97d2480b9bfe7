"""Which resources are accelerators."""

from collections.abc import Collection

from fairtide.model.quantity import GPU

_SLICES = ("nvidia.com/gpu.shared", "mig.nvidia.com")
_MIG_PREFIX = "nvidia.com/mig-"
_MOST_REMEMBERED = 1_024  # pods choose the names


class Accelerators(dict[str, bool]):
    """By resource, whether it is one. MIG slices and shared replicas are if whole GPUs are.

    So is the device class `gpu.amd.com` if `amd.com/gpu` is, and likewise for other vendors.
    """

    def __init__(self, listed: Collection[str]) -> None:
        classes = [".".join(reversed(name.split("/"))) for name in listed]
        super().__init__(dict.fromkeys([*listed, *classes], True))
        self._has_gpus = GPU in listed

    def __missing__(self, resource: str) -> bool:
        is_slice = resource in _SLICES or resource.startswith(_MIG_PREFIX)
        is_one = self._has_gpus and is_slice and "@" not in resource
        if len(self) < _MOST_REMEMBERED:
            self[resource] = is_one
        return is_one
