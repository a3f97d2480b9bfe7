"""A placement's grants as a claim's `status.allocation`, if they still meet the claim."""

import uuid
from collections.abc import Iterator, Sequence

import msgspec

from fairtide.formats.devices.catalog import Catalog
from fairtide.formats.devices.prospects import NOWHERE
from fairtide.formats.devices.requests import Asker, requests_of
from fairtide.formats.devices.slices import DeviceId
from fairtide.formats.devices.specs import ClaimSpec, Result
from fairtide.formats.metadata import Object
from fairtide.model.devices import Device, Grant
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.limits import MAX_DEVICES_OF_A_CLAIM
from fairtide.model.quantity import parse_amounts
from fairtide.model.shape import DeviceConstraint, DeviceRequest, Requirement


class NodeDevices:
    """Those that a node reaches now, and the counters that they share."""

    def __init__(self, catalog: Catalog, node: NodeEvent) -> None:
        devices, self.counters = catalog.on(node)
        self.name = node.name
        self.by_id = {DeviceId.named(each.name, node.name): each for each in devices}


def result_of(grant: Grant, node: str) -> Result:
    """As an allocation has it."""
    device = DeviceId.named(grant.device, node)
    return Result(grant.request, *device, consumed_capacity=grant.consumed)


def are_alike(some: Sequence[Result], others: Sequence[Result]) -> bool:
    """Whether they give each request the same devices."""
    return sorted((e.request, e.id) for e in some) == sorted((e.request, e.id) for e in others)


def checked(
    spec: ClaimSpec,
    results: Sequence[Result],
    catalog: Catalog,
    node: NodeEvent,
    uid: str,
    namespace: str,
) -> NodeDevices:
    """Raises `InputError` unless they meet the claim of that pod."""
    # What other nodes' devices make of its selectors no longer matters.
    requests, constraints, _ = requests_of(spec, catalog, Asker(uid, namespace, NOWHERE))
    listed = NodeDevices(catalog, node)
    given: dict[str, list[tuple[Device, Result]]] = {}
    for result in results:
        if result.id not in listed.by_id:
            raise InputError(f"device {'/'.join(result.id)} is gone")
        given.setdefault(result.request, []).append((listed.by_id[result.id], result))
    if len(results) > MAX_DEVICES_OF_A_CLAIM:
        raise InputError(f"it would have more than {MAX_DEVICES_OF_A_CLAIM} devices")
    is_met = len(given) == len(requests) and all(_is_met(r, given, listed) for r in requests)
    if not (is_met and all(_is_kept(each, given) for each in constraints)):
        raise InputError("the devices that were chosen no longer meet it")
    return listed


def _is_met(
    request: DeviceRequest, given: dict[str, list[tuple[Device, Result]]], node: NodeDevices
) -> bool:
    if (option := next((each for each in request.options if each.name in given), None)) is None:
        return False
    selector, its = option.selector, given[option.name]
    matching = sum(selector in each.matches for each in node.by_id.values())
    return len(its) == (matching if option.takes_all else option.count) and all(
        selector in device.matches
        and parse_amounts(device.matches[selector]) == parse_amounts(result.consumed_capacity)
        for device, result in its
    )


def _is_kept(constraint: DeviceConstraint, given: dict[str, list[tuple[Device, Result]]]) -> bool:
    devices = (device for name in constraint.options for device, _ in given.get(name, ()))
    values = [each.attributes.get(constraint.attribute) for each in devices]
    kinds = len(set(values))
    return None not in values and (kinds == len(values) if constraint.distinct else kinds <= 1)


def allocation_of(
    spec: ClaimSpec, results: Sequence[Result], catalog: Catalog, node: NodeDevices
) -> Object:
    """Of results that have been `checked`."""
    devices = {"results": [_written(spec, each, node) for each in results]}
    if config := list(_config(spec, results, catalog)):
        devices["config"] = config
    term = _reach(results, catalog, node.name)
    return {"devices": devices} | ({"nodeSelector": {"nodeSelectorTerms": [term]}} if term else {})


def _written(spec: ClaimSpec, result: Result, node: NodeDevices) -> Object:
    written: Object = msgspec.to_builtins(result)
    if node.by_id[result.id].shareable:
        written["shareID"] = str(uuid.uuid4())
    # The controller that evicts for devices' taints reads these, and not the request's.
    if (option := spec.option(result.request)) and option.tolerations:
        tolerations = msgspec.to_builtins(option.tolerations)
        written["tolerations"] = [{"operator": "Equal"} | each for each in tolerations]
    return written


def _config(spec: ClaimSpec, results: Sequence[Result], catalog: Catalog) -> Iterator[Object]:
    """Classes' comes first, since drivers let the later win."""
    chosen = list(dict.fromkeys(each.request for each in results))
    by_class: dict[str, list[str]] = {}
    for name in chosen:
        if option := spec.option(name):
            by_class.setdefault(option.device_class_name, []).append(name)
    for name, requests in by_class.items():
        for each in catalog.classes[name].config:
            yield {**each, "source": "FromClass", "requests": requests}
    names = {*chosen, *(name.partition("/")[0] for name in chosen)}
    for each in spec.config:
        if not each.get("requests") or names.intersection(each["requests"]):
            yield {**each, "source": "FromClaim"}


def _reach(results: Sequence[Result], catalog: Catalog, node: str) -> Object:
    """The term for the nodes that reach all the devices. The server gives a slice only one."""
    listed = list(filter(None, (catalog.find(each.id) for each in results)))
    if any(each.node for each in listed):
        return {"matchFields": [_test(Requirement("metadata.name", "In", (node,)))]}
    terms = [term for each in listed if each.reach for term in each.reach.terms]
    tests = {
        "matchExpressions": dict.fromkeys(test for term in terms for test in term.labels),
        "matchFields": dict.fromkeys(test for term in terms for test in term.fields),
    }
    return {key: list(map(_test, its)) for key, its in tests.items() if its}


def _test(test: Requirement) -> Object:
    return {"key": test.key, "operator": test.operator, "values": list(test.values)}
