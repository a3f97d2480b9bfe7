"""Nodes as answers show them: what is really free, and who is on each."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice

from msgspec import Struct
from msgspec.structs import asdict

from fairtide.core import DeviceUse, LedgerView
from fairtide.formats.readable import in_reading_order
from fairtide.model.changes import Hold
from fairtide.model.events import object_id
from fairtide.model.flavors import accelerators_of
from fairtide.model.node_labels import FLAVOR_LABEL, domain_path
from fairtide.model.quantity import PODS, WHOLE_DEVICE, Quantities, is_device
from fairtide.model.rows import NodeRow, NodeTypeRow
from fairtide.views.history import figure
from fairtide.views.query import MAX_PODS
from fairtide.views.records.nodes import DeviceUser, DeviceView, NodeBrief, NodeMap, NodeView
from fairtide.views.records.stamps import Stamp
from fairtide.views.workload_names import GANG

MAX_DEVICES = 256

Unused = Mapping[str, Mapping[str, int]]  # by node id, as `LedgerView.unused_devices` gives them


class NodeRows(Struct, frozen=True, kw_only=True):
    """All nodes in any order, and what the policy says of them."""

    stamp: Stamp
    types: Sequence[NodeTypeRow]
    nodes: Sequence[NodeRow]
    levels: tuple[str, ...]
    accelerators: tuple[str, ...]
    unused: Unused | None = None  # if it was asked for


class Occupancy(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Who is on a node."""

    pod_ids: tuple[str, ...] = ()  # Fairtide's, by name; one more than is shown, if it has more
    others: tuple[str, ...] = ()
    holder: str = ""
    devices: tuple[DeviceView, ...] = ()


def occupancy_of(ledger: LedgerView, row: NodeRow) -> Occupancy:
    node_id, schedulable = object_id(row.cluster, row.name), row.schedulable
    pods = sorted([(pod.title, pod.id, bool(pod.queue)) for pod in ledger.pods_on(node_id)])
    devices = islice(ledger.devices(node_id), MAX_DEVICES)
    hold = ledger.hold_on(node_id)
    return Occupancy(
        pod_ids=tuple([pod_id for _, pod_id, is_ours in pods if is_ours][: MAX_PODS + 1]),
        others=tuple([title for title, _, is_ours in pods if not is_ours][:MAX_PODS]),
        holder=unit_name(hold) if hold else "",
        devices=tuple([_device_view(each, schedulable=schedulable) for each in devices]),
    )


def unit_name(hold: Hold) -> str:
    """A text by which `explain` finds the holder, and no namesake."""
    kind, _, gang_id = hold.unit.partition(":")
    if kind != GANG:
        return hold.unit
    namespace, _, name = hold.name.partition("/")
    return "/".join((gang_id.partition("/")[0], namespace, GANG, name.partition("#")[0]))


def node_view(row: NodeRow, levels: Sequence[str]) -> NodeView:
    return NodeView(
        **asdict(row),
        flavor=row.labels.get(FLAVOR_LABEL, ""),
        domain=_domain(row, levels),
        free=row.available if row.schedulable else {},
    )


def node_map(rows: NodeRows) -> NodeMap:
    named = {name for row in rows.nodes for name in row.allocatable} - {PODS}
    resources = tuple(in_reading_order(named))
    nodes = (_brief(row, resources, rows) for row in rows.nodes)
    return NodeMap(
        stamp=rows.stamp,
        resources=resources,
        accelerators=tuple(filter(accelerators_of(rows.accelerators).__getitem__, resources)),
        levels=rows.levels,
        types=types_of(rows.nodes, rows.types),
        nodes=tuple(sorted(nodes, key=lambda node: node.id)),
    )


def types_of(nodes: Collection[NodeRow], types: Iterable[NodeTypeRow]) -> tuple[NodeTypeRow, ...]:
    used = {row.node_type for row in nodes}
    return tuple(sorted((row for row in types if row.id in used), key=lambda row: row.id))


def _brief(row: NodeRow, resources: Sequence[str], rows: NodeRows) -> NodeBrief:
    def listed(quantities: Quantities) -> tuple[float, ...]:
        return tuple([figure(quantities.get(name, "0")) for name in resources])

    node_id, available, whole = object_id(row.cluster, row.name), listed(row.available), None
    free = available if row.schedulable else listed({})
    if rows.unused is not None:
        unused = rows.unused.get(node_id, {})
        whole = tuple(
            float(min(amount // 1, unused.get(name, amount))) if is_device(name) else amount
            for name, amount in zip(resources, free, strict=True)
        )
    return NodeBrief(
        id=node_id,
        node_type=row.node_type,
        schedulable=row.schedulable,
        pods=sum(row.pods.values()),
        held_for=row.held_for,
        flavor=row.labels.get(FLAVOR_LABEL, ""),
        domain=_domain(row, rows.levels),
        allocatable=listed(row.allocatable),
        available=available,
        free=free,
        whole=whole,
    )


def _domain(row: NodeRow, levels: Sequence[str]) -> tuple[str, ...]:
    return domain_path(row.cluster, row.labels, levels) if levels else ()


def _device_view(device: DeviceUse, *, schedulable: bool) -> DeviceView:
    users = device.users[:MAX_PODS]
    return DeviceView(
        name=device.name,
        resource=device.resource,
        used=device.used / WHOLE_DEVICE,
        free=device.free * schedulable / WHOLE_DEVICE,
        pods=tuple([DeviceUser(pod.id, pod.title, share / WHOLE_DEVICE) for pod, share in users]),
    )
