"""Nodes, their measured usage and their NUMA zones, as events."""

from typing import Annotated

from msgspec import field

from fairtide.formats.features import feature_labels
from fairtide.formats.fields import (
    Fields,
    checked_quantities,
    read_fields,
    read_time_ms,
)
from fairtide.formats.koordinator import LOW_PRIORITIES, reclaim_settings
from fairtide.formats.metadata import Metadata, Object, Origin, header
from fairtide.model.errors import InputError
from fairtide.model.events import Measurement, NodeEvent, TopologyEvent, UsageEvent, Zone
from fairtide.model.limits import FEW, MANY, MAX_LABELS, Name, Resources, Text
from fairtide.model.quantity import CPU, MEMORY, PODS
from fairtide.model.shape import Taint


class _NodeSpec(Fields):
    taints: Annotated[tuple[Taint, ...], FEW] = ()
    unschedulable: bool = False


class _NodeStatus(Fields):
    capacity: Resources = {}
    allocatable: Resources | None = None
    declared_features: tuple[str, ...] = ()


class _Node(Fields):
    metadata: Metadata
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def node_event(raw: Object, origin: Origin, now_ms: int) -> NodeEvent:
    """A `Node`. As in Kubernetes, one that doesn't list `pods` takes none."""
    node = read_fields(raw, _Node)
    labels = node.metadata.labels | feature_labels(node.status.declared_features)
    if len(labels) > MAX_LABELS:
        raise InputError(f"metadata.labels: a node may have at most {MAX_LABELS} labels")
    capacity = allocatable = checked_quantities(node.status.capacity, "status.capacity")
    if node.status.allocatable is not None:
        allocatable = checked_quantities(node.status.allocatable, "status.allocatable")
    return NodeEvent(
        **header(node.metadata, origin, now_ms),
        name=node.metadata.name,
        allocatable={PODS: "0", **allocatable},
        capacity={name: text for name, text in capacity.items() if text != allocatable.get(name)},
        labels=labels,
        taints=node.spec.taints,
        cordoned=node.spec.unschedulable,
        bridged=origin.bridged,
        reclaim=reclaim_settings(node.metadata),
    )


class _Usage(Fields):
    resources: Resources = {}


class _Measured(Fields):
    name: Text = ""
    namespace: Text = ""
    priority: str = ""
    pod_usage: _Usage = field(default_factory=_Usage)
    usage: _Usage = field(default_factory=_Usage)  # of a host application


class _NodeUsage(Fields):
    node_usage: _Usage = field(default_factory=_Usage)
    system_usage: _Usage = field(default_factory=_Usage)


class _MetricStatus(Fields):
    update_time: str | None = None
    node_metric: _NodeUsage | None = None
    pods_metric: Annotated[tuple[_Measured, ...], MANY] = ()
    host_application_metric: Annotated[tuple[_Measured, ...], MANY] = ()


class _NodeMetric(Fields):
    metadata: Metadata
    status: _MetricStatus = field(default_factory=_MetricStatus)


def _measurement(measured: _Measured, usage: _Usage, path: str) -> Measurement:
    return Measurement(
        namespace=measured.namespace,
        name=measured.name,
        usage=checked_quantities(usage.resources, f"status.{path}.resources"),
        low=measured.priority in LOW_PRIORITIES,
    )


def usage_event(raw: Object, origin: Origin) -> UsageEvent | None:
    """Koordinator's `NodeMetric`, at the time of its measurement. None if it never reported."""
    metric = read_fields(raw, _NodeMetric)
    status, node = metric.status, metric.status.node_metric
    if not status.update_time or node is None:
        return None
    path = "status.nodeMetric"
    return UsageEvent(
        **header(metric.metadata, origin, read_time_ms(status.update_time, "status.updateTime")),
        name=metric.metadata.name,
        total=checked_quantities(node.node_usage.resources, f"{path}.nodeUsage.resources"),
        system=checked_quantities(node.system_usage.resources, f"{path}.systemUsage.resources"),
        pods=tuple(
            _measurement(pod, pod.pod_usage, f"podsMetric[{index}].podUsage")
            for index, pod in enumerate(status.pods_metric)
        ),
        host_applications=tuple(
            _measurement(host, host.usage, f"hostApplicationMetric[{index}].usage")
            for index, host in enumerate(status.host_application_metric)
        ),
    )


class _ZoneResource(Fields):
    name: Name
    allocatable: str = "0"


class _Zone(Fields):
    name: Name
    resources: tuple[_ZoneResource, ...] = ()


class _Topology(Fields):
    metadata: Metadata
    zones: Annotated[tuple[_Zone, ...], FEW] = ()


def topology_event(raw: Object, origin: Origin, now_ms: int) -> TopologyEvent:
    """A `NodeResourceTopology`. Only CPU and memory count: the batch figures are Fairtide's own."""
    topology = read_fields(raw, _Topology)
    zones = []
    for index, zone in enumerate(topology.zones):
        listed = {each.name: each.allocatable for each in zone.resources}
        kept = {name: listed[name] for name in (CPU, MEMORY) if name in listed}
        zones.append(Zone(zone.name, checked_quantities(kept, f"zones[{index}].resources")))
    return TopologyEvent(
        **header(topology.metadata, origin, now_ms), name=topology.metadata.name, zones=tuple(zones)
    )
