"""The claim that a scheduler makes for the extended resources that a node meets from devices."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.devices.specs import ClaimSpec
from fairtide.formats.metadata import Object
from fairtide.model.devices import Grant
from fairtide.model.quantity import parse_quantity
from fairtide.model.shape import digest_of

_STEM_CHARACTERS = 200
_SUFFIX_CHARACTERS = 8


class Wanted(NamedTuple):
    """Of one extended resource."""

    device_class: str
    devices: int


def claim_name(pod_name: str, uid: str, wanted: Mapping[str, Wanted]) -> str:
    """Any bridge finds the same. A spec can't change, so another class means another claim."""
    suffix = digest_of((uid, sorted(wanted.items())))[:_SUFFIX_CHARACTERS]
    return f"{pod_name[:_STEM_CHARACTERS].rstrip('.-')}-extended-resources-{suffix}"


def requests_for(spec: Object, wanted: Mapping[str, Wanted]) -> tuple[list[Object], list[Object]]:
    """From a pod's spec: the claim's requests, and the `requestMappings` of the pod's status."""
    requests: list[Object] = []
    mappings: list[Object] = []
    for number, (resource, (device_class, total)) in enumerate(sorted(wanted.items())):
        counts, uses = _shares(spec, resource, total)
        names = {index: f"container-{index}-request-{number}" for index in counts}
        requests += (
            {"name": names[index], "exactly": {"deviceClassName": device_class, "count": count}}
            for index, count in counts.items()
        )
        mappings += (
            {"containerName": container, "resourceName": resource, "requestName": names[index]}
            for container, index in uses
        )
    return requests, mappings


def _shares(
    spec: Object, resource: str, total: int
) -> tuple[dict[int, int], list[tuple[str, int]]]:
    """The count of each request, by its container's index, and the requests that each one uses.

    An init container borrows from those that start after it, as a pod's request assumes.
    """
    inits = spec.get("initContainers", [])
    containers = [*inits, *spec["containers"]]
    asked = {index: n for index, each in enumerate(containers) if (n := _asked(each, resource))}
    brief = [i for i in asked if i < len(inits) and inits[i].get("restartPolicy") != "Always"]
    counts = {index: count for index, count in asked.items() if index not in brief}
    uses = [(containers[index]["name"], index) for index in counts]
    if brief and (rest := total - sum(counts.values())) > 0:
        counts[brief[-1]] = rest
    for index in brief:
        lenders = {other: count for other, count in counts.items() if other >= index}
        uses += ((containers[index]["name"], each) for each in _borrowed(lenders, asked[index]))
    return counts, uses


def _asked(container: Object, resource: str) -> int:
    return int(
        parse_quantity(container.get("resources", {}).get("requests", {}).get(resource, "0"))
    )


def _borrowed(lenders: Mapping[int, int], count: int) -> Iterator[int]:
    """One request if any is enough, since Kubernetes 1.34 maps a resource to no more."""
    if enough := [index for index in lenders if lenders[index] >= count]:
        yield min(enough, key=lenders.__getitem__)
        return
    for index in sorted(lenders, key=lenders.__getitem__, reverse=True):
        if count > 0:
            count -= lenders[index]
            yield index


def by_request(
    spec: ClaimSpec, grants: Sequence[Grant], wanted: Mapping[str, Wanted]
) -> list[Grant]:
    """Each grant with one of the claim's requests in place of its resource."""
    places: dict[str, list[str]] = {}
    for options in spec.requests:
        for name, option in options.items():
            places.setdefault(option.device_class_name, []).extend(
                [name] * min(option.count, len(grants))
            )
    named = []
    for grant in grants:
        free = places.get(wanted[grant.request].device_class)
        named.append(replace(grant, request=free.pop(0)) if free else grant)
    return named
