"""A claim that has no devices yet, as a shape holds it."""

from collections.abc import Iterator
from typing import NamedTuple

from fairtide.formats.devices.catalog import Catalog
from fairtide.formats.devices.matching import Ask
from fairtide.formats.devices.prospects import Scope
from fairtide.formats.devices.specs import ClaimSpec, Option
from fairtide.formats.markers import UnsupportedError
from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import MAX_DEVICES_OF_A_CLAIM
from fairtide.model.quantity import WHOLE_DEVICE
from fairtide.model.shape import Claimed, DeviceConstraint, DeviceOption, DeviceRequest

_MODES = {"exactcount": False, "": False, "all": True}


class Asker(NamedTuple):
    """A pod."""

    uid: str
    namespace: str
    scope: Scope


class Requests(NamedTuple):
    """A claim's."""

    requests: tuple[DeviceRequest, ...]
    constraints: tuple[DeviceConstraint, ...]
    claimed: list[Claimed]


def requests_of(spec: ClaimSpec, catalog: Catalog, asker: Asker) -> Requests:
    """For a pod. Raises `InputError`, or `UnsupportedError`, with why the claim can't be met."""
    if spec.unknown:
        raise UnsupportedError(spec.unknown)
    requests: list[DeviceRequest] = []
    claimed: list[Claimed] = []
    for options in spec.requests:
        read = [_option(name, each, catalog, asker) for name, each in options.items()]
        requests.append(DeviceRequest(tuple(option for option, _, _ in read)))
        claimed += _bounds([each for _, each, matches in read if matches] or [read[0][1]])
    counts = (min(each.count for each in request.options) for request in requests)
    if sum(counts) > MAX_DEVICES_OF_A_CLAIM:
        raise InputError(f"it asks for more than {MAX_DEVICES_OF_A_CLAIM} devices")
    constraints = tuple(_constraints(spec))
    for each in constraints:
        catalog.enter(each.attribute, asker.uid, asker.namespace)
    return Requests(tuple(requests), constraints, claimed)


def _ask(option: Option, catalog: Catalog) -> Ask:
    name, mode = option.device_class_name, option.allocation_mode
    if option.admin_access:
        raise UnsupportedError("adminAccess")
    if mode.lower() not in _MODES:
        raise UnsupportedError(f"allocationMode {quoted(mode)}")
    if not all(each.cel for each in option.selectors):
        raise UnsupportedError("a selector without cel")
    for each in option.tolerations:
        if each.operator not in ("", "Equal", "Exists"):
            raise UnsupportedError(f"toleration operator {quoted(each.operator)}")
    if name not in catalog.classes:
        raise InputError(f"device class {name} hasn't been seen" if name else "it names no class")
    if unknown := catalog.classes[name].unknown:
        raise UnsupportedError(f"{unknown} of device class {name}")
    return Ask(
        name,
        tuple(each.cel.expression for each in option.selectors if each.cel),
        tuple(each.toleration() for each in option.tolerations),
        tuple(sorted(option.capacity.requests.items())),
        _MODES[mode.lower()],
    )


def _option(
    name: str, option: Option, catalog: Catalog, asker: Asker
) -> tuple[DeviceOption, Claimed, bool]:
    """With what it would take, and whether any node could meet it."""
    try:
        catalog.check(ask := _ask(option, catalog))
        selector = catalog.selector_for(ask, asker.uid, asker.namespace)
        prospect = catalog.prospect(ask, asker.scope)
        if prospect.error:
            raise InputError(prospect.error)
        if prospect.unknown:
            raise UnsupportedError(f"{prospect.unknown} of the devices that it selects")
    except InputError as error:
        raise type(error)(f"request {name}: {error}") from None
    count = 1 if ask.takes_all else min(option.count or 1, MAX_DEVICES_OF_A_CLAIM + 1)
    least, most = prospect.amounts or (WHOLE_DEVICE, WHOLE_DEVICE)
    resource = catalog.classes[ask.device_class].extended_resource
    claimed = Claimed(ask.device_class, resource, count * least, count * most)
    is_too_many = prospect.is_too_many or count > MAX_DEVICES_OF_A_CLAIM
    if is_too_many:  # so that it isn't taken, and a claim that has no other option says why
        return DeviceOption(name, selector, MAX_DEVICES_OF_A_CLAIM + 1), claimed, False
    return DeviceOption(name, selector, count, ask.takes_all), claimed, prospect.amounts is not None


def _bounds(options: list[Claimed]) -> Iterator[Claimed]:
    """Whichever is taken, it takes no less than the least of each class, nor more than the most."""
    for device_class, resource in sorted({(o.device_class, o.extended_resource) for o in options}):
        least = min(each.least if each.device_class == device_class else 0 for each in options)
        most = max(each.most for each in options if each.device_class == device_class)
        yield Claimed(device_class, resource, least, most)


def _constraints(spec: ClaimSpec) -> Iterator[DeviceConstraint]:
    names = [name for options in spec.requests for name in options]
    for each in spec.constraints:
        attribute = each.match_attribute or each.distinct_attribute
        if not attribute or (each.match_attribute and each.distinct_attribute):
            raise UnsupportedError(
                "a constraint without one of matchAttribute and distinctAttribute"
            )
        if "/" not in attribute:
            raise InputError(f"the attribute {quoted(attribute)} of a constraint has no domain")
        bound = {name: {name, name.partition("/")[0]} & {*each.requests} for name in names}
        if strangers := {*each.requests}.difference(*bound.values()):
            raise InputError(f"a constraint names {quoted(min(strangers))}, which is no request")
        options = tuple(name for name in names if bound[name] or not each.requests)
        yield DeviceConstraint(attribute, options, distinct=bool(each.distinct_attribute))
