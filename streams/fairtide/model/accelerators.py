"""Which resources are accelerators."""

from collections.abc import Collection

from fairtide.model.quantity import GPU

_SHARED_GPU = "nvidia.com/gpu.shared"
_MIG_PREFIX = "nvidia.com/mig-"
_MOST_REMEMBERED = 1_024  # pods choose the names


class Accelerators(dict[str, bool]):
    """By resource, whether it is one. MIG slices and shared replicas are if whole GPUs are."""

    def __init__(self, listed: Collection[str]) -> None:
        super().__init__(dict.fromkeys(listed, True))
        self._has_gpus = GPU in listed

    def __missing__(self, resource: str) -> bool:
        is_slice = resource == _SHARED_GPU or resource.startswith(_MIG_PREFIX)
        is_one = self._has_gpus and is_slice and "@" not in resource
        if len(self) < _MOST_REMEMBERED:
            self[resource] = is_one
        return is_one
