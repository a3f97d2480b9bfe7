"""`CSINode`s: how many volumes each node can attach, by driver."""

from collections import Counter
from typing import Annotated

from msgspec import Meta, field

from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.metadata import Object
from fairtide.model.limits import FEW, Name


class _Allocatable(Fields):
    count: Annotated[int, Meta(ge=0)] | None = None


class _Driver(Fields):
    name: Name
    allocatable: _Allocatable = field(default_factory=_Allocatable)


class _Spec(Fields):
    drivers: Annotated[tuple[_Driver, ...], FEW] = ()


class AttachLimits:
    """`stale_nodes` names those whose limits have changed, for the caller to clear."""

    def __init__(self) -> None:
        self.by_node: dict[str, dict[str, int]] = {}
        self.drivers: Counter[str] = Counter()  # that any node limits
        self.stale_nodes: set[str] = set()

    def add(self, name: str, raw: Object) -> None:
        """In place of any earlier one of its name."""
        drivers = read_fields(raw.get("spec") or {}, _Spec, "spec").drivers
        self.remove(name)
        limits = {d.name: count for d in drivers if (count := d.allocatable.count) is not None}
        if limits:
            self.by_node[name] = limits
            self.drivers.update(limits.keys())
            self.stale_nodes.add(name)

    def remove(self, name: str) -> None:
        """If it is known."""
        if limits := self.by_node.pop(name, None):
            self.drivers -= Counter(limits.keys())
            self.stale_nodes.add(name)
