"""The annotations and labels by which other schedulers' pods ask for a share of a GPU."""

import re
from collections.abc import Iterator

from fairtide.formats.metadata import Metadata
from fairtide.model.quantity import GPU, Quantities
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker

_ANNOTATION = re.compile(
    r"gpu-(fraction|memory|fraction-num-devices)"  # KAI and Run:ai, as are the next two
    r"|nvidia\.com/mig-\d.*"
    r"|nvidia\.com/container\..+\.gpu-(memory|compute)\.(request|limit)"
    r"|kubeshare/gpu_(request|limit|mem)"
)
_LABELS = ("sharedgpu/gpu_request", "sharedgpu/gpu_limit", "sharedgpu/gpu_mem")  # KubeShare 2
_NOTHING = re.compile(r"[0. ]*")
_GPU_RESOURCE = re.compile(r"gpu|^nvidia\.com/")


def gpu_marker(metadata: Metadata) -> str:
    """The first annotation or label that asks for some of a GPU, if any."""
    for key, value in metadata.annotations.items():
        if _ANNOTATION.fullmatch(key) and not _NOTHING.fullmatch(value):
            return f"annotation {key}"
    for key in _LABELS:
        if key in metadata.labels and not _NOTHING.fullmatch(metadata.labels[key]):
            return f"label {key}"
    return ""


def gpu_blockers(marker: str, requests: Quantities) -> Iterator[Blocker]:
    """Beside a request for a GPU, a marker is harmless."""
    if marker and not any(map(_GPU_RESOURCE.search, requests)):
        yield Blocker(
            Wait.UNSUPPORTED,
            f"the {marker} gets it no GPU; under resources.limits, ask for {GPU}, "
            f"a shared replica ({GPU}.shared) or a MIG slice (nvidia.com/mig-PROFILE); "
            "or, in a resource claim, for a part of a device's capacity",
        )
