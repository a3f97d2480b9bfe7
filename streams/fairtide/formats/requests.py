"""What a pod takes on its node, counted as kube-scheduler counts it."""

from collections.abc import Iterator, Mapping
from fractions import Fraction
from typing import Any

from fairtide.formats.fields import Fields, read_fields, read_quantities, unknown_fields
from fairtide.formats.pod_spec import Container, ContainerStatus, Granted, PodSpec
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    CPU,
    MEMORY,
    PODS,
    Quantities,
    format_amounts,
    in_whole_devices,
    to_amount,
)
from fairtide.model.shape import HostPort

_Values = dict[str, Fraction]
_EVERY_ADDRESS = "0.0.0.0"


class Resize(Fields):
    """What the kubelet has granted a running pod and its containers."""

    statuses: tuple[ContainerStatus, ...] = ()
    infeasible: bool = False  # so the spec's requests will never apply
    of_pod: Granted | None = None
    allocated_to_pod: dict[str, str] = {}


class _Resources(Fields):
    requests: dict[str, str] = {}
    limits: dict[str, str] = {}
    claims: Any = None


def _sum(*parts: Mapping[str, Fraction]) -> _Values:
    total: _Values = {}
    for part in parts:
        for name, value in part.items():
            total[name] = total.get(name, 0) + value
    return total


def _largest(*parts: Mapping[str, Fraction]) -> _Values:
    largest: _Values = {}
    for part in parts:
        for name, value in part.items():
            largest[name] = max(largest.get(name, value), value)
    return largest


def _requests_and_limits(written: object, path: str) -> tuple[_Values, _Values]:
    resources = read_fields(written, _Resources, path)
    return (
        read_quantities(resources.requests, f"{path}.requests"),
        read_quantities(resources.limits, f"{path}.limits"),
    )


def _all_resources(spec: PodSpec) -> Iterator[tuple[object, str]]:
    yield spec.resources, "spec.resources"
    for key, group in (("containers", spec.containers), ("initContainers", spec.init_containers)):
        for index, container in enumerate(group):
            yield container.resources, f"spec.{key}[{index}].resources"


def _container_requests(container: Container, path: str, resize: Resize) -> _Values:
    requests, limits = _requests_and_limits(container.resources, f"{path}.resources")
    asked = limits | requests
    for status in resize.statuses:
        if status.name == container.name and (status.resources or status.allocated_resources):
            return _largest(
                {} if resize.infeasible else asked,
                read_quantities(
                    (status.resources or Granted()).requests, "status.containerStatuses"
                ),
                read_quantities(status.allocated_resources, "status.containerStatuses"),
            )
    return asked


def _containers_total(spec: PodSpec, resize: Resize) -> _Values:
    sidecars: _Values = {}
    peak: _Values = {}
    for index, container in enumerate(spec.init_containers):
        path = f"spec.initContainers[{index}]"
        if container.is_sidecar:
            sidecars = _sum(sidecars, _container_requests(container, path, resize))
        else:
            peak = _largest(peak, _sum(sidecars, _container_requests(container, path, Resize())))
    running = (
        _container_requests(container, f"spec.containers[{index}]", resize)
        for index, container in enumerate(spec.containers)
    )
    return _largest(peak, _sum(sidecars, *running))


def _granted_to_pod(resize: Resize) -> _Values:
    """The kubelet's figures include the pod's overhead."""
    return _largest(
        read_quantities((resize.of_pod or Granted()).requests, "status.resources.requests"),
        read_quantities(resize.allocated_to_pod, "status.allocatedResources"),
    )


def pod_requests(spec: PodSpec, resize: Resize) -> Quantities:
    """The pod's total. A batch resource stays even at zero: naming it makes a pod revocable."""
    total = _containers_total(spec, resize)
    requests, limits = _requests_and_limits(spec.resources, "spec.resources")
    for name, value in (limits | requests).items():
        # A pod-level limit of CPU or memory stands in only where no container asks for it.
        replaces = name in (CPU, MEMORY) and (name in requests or name not in total)
        if replaces or name.startswith("hugepages-"):
            total[name] = value
    total = _sum(total, read_quantities(spec.overhead, "spec.overhead"))
    granted = _granted_to_pod(resize)
    total = total | granted if resize.infeasible else _largest(total, granted)
    amounts = {
        name: to_amount(name, value)
        for name, value in total.items()
        if name in BATCH_RESOURCES or (value and name != PODS)
    }
    return format_amounts(in_whole_devices(amounts))


def is_best_effort(spec: PodSpec) -> bool:
    """Whether Kubernetes' QoS class for the pod is BestEffort."""
    return not any(
        values.get(CPU) or values.get(MEMORY)
        for resources, path in _all_resources(spec)
        for values in _requests_and_limits(resources, path)
    )


def unknown_resource_fields(spec: PodSpec) -> Iterator[str]:
    """The paths of fields beside `requests` and `limits`, such as a misspelling of either."""
    for resources, path in _all_resources(spec):
        yield from unknown_fields(resources, _Resources, path)


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    """The node's ports that the pod takes. A plain init container ends, so it holds none."""
    sidecars = (container for container in spec.init_containers if container.is_sidecar)
    taken = {
        (
            number,
            port.protocol.upper() or "TCP",
            "" if port.host_ip == _EVERY_ADDRESS else port.host_ip,
        )
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    }
    return tuple(HostPort(*port) for port in sorted(taken))
