"""Where a storage class can provision a volume: its topologies, and its driver's capacity."""

from collections.abc import Iterable, Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from msgspec import field

from fairtide.formats.constraints import label_selector
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.metadata import Metadata, Object
from fairtide.model.limits import MAX_VALUES
from fairtide.model.quantity import parse_quantity
from fairtide.model.shape import NodeAffinity, NodeTerm, Requirement

_DEFAULT_MARKS = tuple(
    f"storageclass.{domain}/is-default-class" for domain in ("kubernetes.io", "beta.kubernetes.io")
)
_NO_PROVISIONER = "kubernetes.io/no-provisioner"


class _Values(Fields):
    key: str
    values: tuple[str, ...] = ()


class _Topology(Fields):
    match_label_expressions: tuple[_Values, ...] = ()


class StorageClass(Fields):
    """A `StorageClass`."""

    metadata: Metadata
    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[_Topology, ...] = ()

    @property
    def waits_for_a_pod(self) -> bool:
        """Whether its claims are bound only once a scheduler has chosen a node."""
        return self.volume_binding_mode.lower() == "waitforfirstconsumer"

    @property
    def provisions(self) -> bool:
        """Whether anything makes volumes for it."""
        return self.provisioner not in ("", _NO_PROVISIONER)


class _DriverSpec(Fields):
    storage_capacity: bool = False


class _Driver(Fields):
    spec: _DriverSpec = field(default_factory=_DriverSpec)


class _CapacityFields(Fields):
    storage_class_name: str
    node_topology: Any = None
    capacity: str = ""
    maximum_volume_size: str = ""


class _Capacity(NamedTuple):
    class_name: str
    nodes: tuple[Requirement, ...] | None  # None matches no node
    largest_bytes: Fraction


def _read_capacity(raw: Object) -> _Capacity:
    fields = read_fields(raw, _CapacityFields)
    largest = parse_quantity(fields.maximum_volume_size or fields.capacity or "0")
    nodes = label_selector(fields.node_topology, "nodeTopology")
    return _Capacity(fields.storage_class_name, nodes, largest)


class StorageClasses:
    """The latest of each class, driver and capacity."""

    KINDS = frozenset({"StorageClass", "CSIDriver", "CSIStorageCapacity"})

    def __init__(self) -> None:
        self._classes: dict[str, StorageClass] = {}
        self._reporting: set[str] = set()  # the drivers that publish their capacity
        self._capacities: dict[tuple[str, str], _Capacity] = {}
        self._with_room: dict[tuple[str, Fraction], NodeAffinity | None] = {}  # a cache

    def add(self, kind: str, metadata: Metadata, raw: Object) -> None:
        """Keep an object of one of `KINDS`."""
        self.remove(kind, metadata.namespace, metadata.name)
        if kind == "StorageClass":
            self._classes[metadata.name] = read_fields(raw, StorageClass)
        elif kind == "CSIStorageCapacity":
            self._capacities[metadata.namespace, metadata.name] = _read_capacity(raw)
        elif read_fields(raw, _Driver).spec.storage_capacity:
            self._reporting.add(metadata.name)

    def remove(self, kind: str, namespace: str, name: str) -> None:
        """Forget one, if it is known."""
        self._with_room.clear()
        if kind == "StorageClass":
            self._classes.pop(name, None)
        elif kind == "CSIStorageCapacity":
            self._capacities.pop((namespace, name), None)
        else:
            self._reporting.discard(name)

    def get(self, name: str | None) -> StorageClass | None:
        """For no name, the one that an API server would fill in: the newest default."""
        if name is not None:
            return self._classes.get(name)
        defaults = (
            each
            for each in self._classes.values()
            if any(each.metadata.annotations.get(mark) == "true" for mark in _DEFAULT_MARKS)
        )
        return max(defaults, key=lambda each: each.metadata.creation_timestamp or "", default=None)

    def places(self, storage_class: StorageClass, size_bytes: Fraction) -> Iterator[NodeAffinity]:
        """A node must match each. As in kube-scheduler, claims aren't summed against capacity."""
        if topologies := storage_class.allowed_topologies:
            yield NodeAffinity(tuple(map(_term_of, topologies)))
        if size_bytes and storage_class.provisioner in self._reporting:
            key = (storage_class.metadata.name, size_bytes)
            if key not in self._with_room:
                self._with_room[key] = self._nodes_with_room(*key)
            if (affinity := self._with_room[key]) is not None:
                yield affinity

    def _nodes_with_room(self, class_name: str, size_bytes: Fraction) -> NodeAffinity | None:
        """None if every node has."""
        selectors = {
            each.nodes: None
            for _, each in sorted(self._capacities.items())
            if each.class_name == class_name and each.nodes is not None
            if each.largest_bytes >= size_bytes
        }
        return None if () in selectors else NodeAffinity(tuple(_merged(selectors)))


def _term_of(topology: _Topology) -> NodeTerm:
    tests = topology.match_label_expressions
    return NodeTerm(tuple(Requirement(each.key, "In", each.values) for each in tests))


def _merged(selectors: Iterable[tuple[Requirement, ...]]) -> Iterator[NodeTerm]:
    """A driver of local disks has a capacity for each node, and one test can list them all."""
    values: dict[str, list[str]] = {}
    for tests in selectors:
        if len(tests) == 1 and tests[0].operator == "In":
            values.setdefault(tests[0].key, []).extend(tests[0].values)
        else:
            yield NodeTerm(tests)
    for key, listed in values.items():
        for start in range(0, len(listed), MAX_VALUES):
            yield NodeTerm((Requirement(key, "In", tuple(listed[start : start + MAX_VALUES])),))
