"""`ResourceSlice`s: the devices that drivers publish, pool by pool."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from msgspec import field

from fairtide.formats.constraints import NodeSelector
from fairtide.formats.devices.capacity import Capacity, qualified
from fairtide.formats.devices.cel.facts import DeviceFacts, Version
from fairtide.formats.fields import Fields, read_fields, set_but_unknown
from fairtide.formats.metadata import Object
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.matching import matches_all
from fairtide.model.quantity import Quantities, parse_quantity
from fairtide.model.shape import NodeAffinity, Taint

EVERY_NODE = ""  # among the names of nodes


class _Attribute(Fields):
    number: int | None = field(default=None, name="int")
    flag: bool | None = field(default=None, name="bool")
    string: str | None = None
    version: str | None = None


class _Counter(Fields):
    value: str

    def __post_init__(self) -> None:
        parse_quantity(self.value)


class _CounterSet(Fields):
    name: str = ""
    counter_set: str = ""  # its name, where a device takes from it
    counters: dict[str, _Counter] = {}


class _Reach(Fields):
    node_name: str = ""
    node_selector: NodeSelector | None = None
    all_nodes: bool = False


class _Device(_Reach):
    name: str = ""
    attributes: dict[str, _Attribute] = {}
    capacity: dict[str, Capacity] = {}
    consumes_counters: tuple[_CounterSet, ...] = ()
    taints: tuple[Taint, ...] = ()
    allow_multiple_allocations: bool = False


class _Pool(Fields):
    name: str
    generation: int = 0
    resource_slice_count: int = 1


class _Spec(_Reach, kw_only=True):
    driver: str
    pool: _Pool
    devices: tuple[dict[str, Any], ...] = ()
    shared_counters: tuple[_CounterSet, ...] = ()
    per_device_node_selection: bool = False


class DeviceId(NamedTuple):
    """As an allocation names a device."""

    driver: str
    pool: str
    device: str

    def name_on(self, node: str) -> str:
        """As events name it. A node's own pool is left out, so that alike nodes stay alike."""
        return f"{self.driver}/{self.device}" if self.pool == node else "/".join(self)

    @classmethod
    def named(cls, name: str, node: str) -> "DeviceId":
        """The inverse of `name_on`."""
        driver, _, rest = name.partition("/")
        pool, _, device = rest.rpartition("/")
        return cls(driver, pool or node, device)


class Listed(NamedTuple):
    """A device as its slice lists it."""

    id: DeviceId
    facts: DeviceFacts
    node: str  # empty for one that roams
    reach: NodeAffinity | None  # of one that roams; None for every node
    capacities: Mapping[str, Capacity]
    counters: Quantities
    taints: tuple[Taint, ...]
    unknown: str  # a feature of it that Fairtide doesn't know

    @property
    def name(self) -> str:
        """As events name it."""
        return self.id.name_on(self.node)

    def reaches(self, node: NodeEvent) -> bool:
        """Whether pods on the node can use it."""
        if self.node:
            return self.node == node.name
        return self.reach is None or matches_all([self.reach], node)


class Slice(NamedTuple):
    """A part of a pool."""

    pool: tuple[str, str]  # driver and name
    generation: int
    slice_count: int
    devices: list[Listed]
    counters: Quantities


def _counters(sets: Iterable[_CounterSet]) -> Quantities:
    return {
        f"{each.counter_set or each.name}/{name}": counter.value
        for each in sets
        for name, counter in each.counters.items()
    }


def _value(attribute: _Attribute) -> int | bool | str | Version | None:
    if attribute.version is not None:
        return Version(attribute.version)
    values = (attribute.string, attribute.number, attribute.flag)
    return next((value for value in values if value is not None), None)


def _listed(raw: Object, path: str, spec: _Spec, unknown: str) -> Listed:
    if isinstance(basic := raw.get("basic"), dict):  # as `v1beta1` nests it
        raw = {"name": raw.get("name"), **basic}
    device, driver = read_fields(raw, _Device, path), spec.driver
    if not device.name:
        raise InputError(f"{path}: it has no name")
    values = {qualified(name, driver): _value(each) for name, each in device.attributes.items()}
    attributes = {name: value for name, value in values.items() if value is not None}
    capacity = {qualified(name, driver): each.value for name, each in device.capacity.items()}
    reach = device if spec.per_device_node_selection else spec
    if not (reach.node_name or reach.node_selector or reach.all_nodes):
        raise InputError(f"{path}: none of nodeName, nodeSelector and allNodes says where it is")
    return Listed(
        DeviceId(driver, spec.pool.name, device.name),
        DeviceFacts(driver, attributes, capacity, device.allow_multiple_allocations),
        reach.node_name,
        reach.node_selector.affinity() if reach.node_selector else None,
        device.capacity,
        _counters(device.consumes_counters),
        device.taints,
        unknown
        or set_but_unknown(raw, _Device)
        or next((f"attributes[{name}]" for name in values if name not in attributes), ""),
    )


def read_slice(raw: Object) -> Slice:
    """A `ResourceSlice`."""
    spec = read_fields(raw.get("spec"), _Spec, "spec")
    unknown = set_but_unknown(raw["spec"], _Spec)
    return Slice(
        (spec.driver, spec.pool.name),
        spec.pool.generation,
        spec.pool.resource_slice_count,
        [_listed(each, f"spec.devices[{i}]", spec, unknown) for i, each in enumerate(spec.devices)],
        _counters(spec.shared_counters),
    )


def _with_own_counters(slices: list[Slice]) -> list[Slice]:
    """In Kubernetes 1.34 counters are a slice's, so names may recur. Later they are a pool's."""
    defined = Counter(name for each in slices for name in each.counters)
    if len(defined) == defined.total():
        return slices

    def renamed(number: int, counters: Quantities) -> Quantities:
        own = slices[number].counters
        return {
            f"{number}/{name}" if name in own and defined[name] > 1 else name: text
            for name, text in counters.items()
        }

    return [
        each._replace(
            counters=renamed(number, each.counters),
            devices=[d._replace(counters=renamed(number, d.counters)) for d in each.devices],
        )
        for number, each in enumerate(slices)
    ]


class Pool:
    """The slices of its newest generation. One that lists a device twice has none."""

    def __init__(self, slices: Mapping[str, Slice]) -> None:
        newest = max(each.generation for each in slices.values())
        current = [slices[name] for name in sorted(slices) if slices[name].generation == newest]
        current = _with_own_counters(current)
        self.is_complete = len(current) == current[0].slice_count
        self.counters = {name: text for each in current for name, text in each.counters.items()}
        listed = [device for each in current for device in each.devices]
        if any(each.counters for each in listed) and len({(d.node, d.reach) for d in listed}) > 1:
            unknown = "consumesCounters across nodes"
            listed = [each._replace(unknown=unknown) if each.counters else each for each in listed]
        self.devices = {each.id: each for each in listed}
        if len(self.devices) < len(listed):
            self.devices, self.is_complete = {}, False
        self.listed, self.nodes = listed, {each.node for each in listed}
