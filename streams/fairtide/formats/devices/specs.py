"""What resource claims, their templates and device classes say."""

from collections.abc import Mapping
from typing import Annotated, Any

from msgspec import Meta, field

from fairtide.formats.constraints import NodeSelector
from fairtide.formats.devices.slices import DeviceId
from fairtide.formats.fields import Fields, checked_quantities, read_fields, unknown_fields
from fairtide.formats.metadata import Metadata, Object
from fairtide.model.shape import Taint, Toleration

# On a claim that a bridge has allocated, or is about to: its scheduler name, `/` and a pod's uid.
ALLOCATED_FOR = "fairtide.io/allocated-for"
# Kubernetes deallocates a claim that has it, once its last pod has ended.
FINALIZER = "resource.kubernetes.io/delete-protection"
# On the claim that a scheduler makes for a pod's extended resources.
EXTENDED_RESOURCE_CLAIM = "resource.kubernetes.io/extended-resource-claim"


class _Cel(Fields):
    expression: str


class Selector(Fields):
    """One that isn't in CEL is of a kind that Fairtide doesn't know."""

    cel: _Cel | None = None


class DeviceToleration(Fields):
    """How long it tolerates a taint is the eviction controller's business."""

    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def toleration(self) -> Toleration:
        """As taints are matched."""
        return Toleration(self.key, self.operator or "Equal", self.value, self.effect)


class _CapacityRequests(Fields):
    requests: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.requests = checked_quantities(self.requests, "requests")


class Option(Fields):
    """What a request asks for exactly, or one of the ways that it lists."""

    name: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()
    allocation_mode: str = "ExactCount"
    count: Annotated[int, Meta(ge=0)] = 1
    admin_access: bool = False
    tolerations: tuple[DeviceToleration, ...] = ()
    capacity: _CapacityRequests = field(default_factory=_CapacityRequests)


class _Request(Option):
    """In `v1beta1`, it is an option itself."""

    exactly: Option | None = None
    first_available: tuple[Option, ...] = ()

    def options(self) -> dict[str, Option]:
        if self.first_available:
            return {f"{self.name}/{each.name}": each for each in self.first_available}
        return {self.name: self.exactly or self}


class Constraint(Fields):
    """With no requests, it binds all."""

    requests: tuple[str, ...] = ()
    match_attribute: str = ""
    distinct_attribute: str = ""


class _Devices(Fields):
    requests: tuple[_Request, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    config: tuple[dict[str, Any], ...] = ()


class _Spec(Fields):
    devices: _Devices = field(default_factory=_Devices)


class ClaimSpec:
    """A claim's, or a template's. Each request has its options by the names that results use."""

    __slots__ = ("config", "constraints", "requests", "unknown")

    def __init__(self, raw: object, path: str) -> None:
        devices = read_fields(raw or {}, _Spec, path).devices
        self.requests = [request.options() for request in devices.requests]
        self.constraints, self.config = devices.constraints, devices.config
        self.unknown = next(unknown_fields(raw, _Spec, path), "")

    def option(self, name: str) -> Option | None:
        """The one that a result names."""
        return next((options[name] for options in self.requests if name in options), None)


class Result(Fields):
    """A device that a claim has."""

    request: str
    driver: str
    pool: str
    device: str
    admin_access: bool = False
    consumed_capacity: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.consumed_capacity = checked_quantities(self.consumed_capacity, "consumedCapacity")

    @property
    def id(self) -> DeviceId:
        """Of the device."""
        return DeviceId(self.driver, self.pool, self.device)


class _Results(Fields):
    results: tuple[Result, ...] = ()


class Allocation(Fields):
    """A claim's devices, and the nodes that reach them all."""

    devices: _Results = field(default_factory=_Results)
    node_selector: NodeSelector | None = None


class Consumer(Fields):
    """An entry of `reservedFor`."""

    api_group: str = ""
    resource: str = ""
    name: str = ""
    uid: str = ""


class _Status(Fields):
    allocation: Allocation | None = None
    reserved_for: tuple[Consumer, ...] = ()


class _Finalized(Fields):
    finalizers: tuple[str, ...] = ()


class ResourceClaim:
    """A `ResourceClaim`."""

    __slots__ = ("allocation", "finalizers", "metadata", "reserved_for", "spec")

    def __init__(self, metadata: Metadata, raw: Object, spec: ClaimSpec) -> None:
        status = read_fields(raw.get("status") or {}, _Status, "status")
        self.metadata, self.spec = metadata, spec
        self.allocation, self.reserved_for = status.allocation, status.reserved_for
        self.finalizers = read_fields(raw["metadata"], _Finalized, "metadata").finalizers

    @property
    def results(self) -> list[Result]:
        """What it denies to others. Access for an administrator denies nothing."""
        results = self.allocation.devices.results if self.allocation else ()
        return [each for each in results if not each.admin_access]

    def is_reserved_for(self, uid: str) -> bool:
        """Whether that pod may use it."""
        return any(each.uid == uid for each in self.reserved_for)


class _ClassSpec(Fields):
    selectors: tuple[Selector, ...] = ()
    config: tuple[dict[str, Any], ...] = ()
    extended_resource_name: str = ""


class DeviceClass:
    """A `DeviceClass`."""

    def __init__(self, metadata: Metadata, raw: Object) -> None:
        spec = read_fields(raw.get("spec") or {}, _ClassSpec, "spec")
        self.metadata, self.config = metadata, spec.config
        self.expressions = tuple(each.cel.expression for each in spec.selectors if each.cel)
        self.extended_resource = spec.extended_resource_name
        self.unknown = next(unknown_fields(raw.get("spec"), _ClassSpec, "spec"), "")


class _Targets(Fields):
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class_name: str = ""
    selectors: tuple[Selector, ...] = ()


class TaintRule(Fields):
    """The `spec` of a `DeviceTaintRule`. Without a selector, it taints nothing."""

    taint: Taint
    device_selector: _Targets | None = None

    def expressions(self, classes: Mapping[str, DeviceClass]) -> tuple[str, ...] | None:
        """Those that a device must pass. None if it names a class that doesn't exist."""
        wanted = self.device_selector or _Targets()
        own = tuple(each.cel.expression for each in wanted.selectors if each.cel)
        if not wanted.device_class_name:
            return own
        known = classes.get(wanted.device_class_name)
        return None if known is None else known.expressions + own

    def names(self, device: DeviceId) -> bool:
        """Whether the device has its driver, pool and name."""
        if (wanted := self.device_selector) is None:
            return False
        names = (wanted.driver, wanted.pool, wanted.device)
        return all(name in ("", its) for name, its in zip(names, device, strict=True))
