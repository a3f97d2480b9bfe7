"""Guarantee 1: the devices that a placement names are those that its pod asked for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from fairtide.audit.checker.amounts import WHOLE, amounts
from fairtide.audit.checker.books import Books, Pod
from fairtide.audit.checker.matching import passes_affinities
from fairtide.audit.checker.room import named_amounts
from fairtide.model.devices import Device, Grant
from fairtide.model.events import NodeEvent
from fairtide.model.shape import DeviceClaim, DeviceOption, DeviceRequest


def plain_claim(books: Books, pod: Pod, node_id: str) -> DeviceClaim:
    """The requests for resources that the node has only as named devices."""
    named = named_amounts(books, node_id) if pod.asked.plain else {}
    counts = {name: -(-each // WHOLE) for name, each in pod.asked.plain.items() if name in named}
    options = (DeviceOption(name, name, count) for name, count in counts.items())
    return DeviceClaim("", tuple(DeviceRequest((option,)) for option in options))


def objections(books: Books, pod: Pod, placed: Iterable[Pod] = ()) -> Iterator[str]:
    """Those `placed` in this round don't vouch for a shared claim's devices."""
    if not (pod.devices or pod.shape.claims or pod.asked.plain):
        return
    plain = plain_claim(books, pod, pod.node)
    yield from _number_objections(books, pod, plain)
    by_claim: defaultdict[str, list[Grant]] = defaultdict(list)
    for grant in pod.devices:
        if grant.claim or grant.request:
            by_claim[grant.claim].append(grant)
    for claim in (*pod.shape.claims, plain):
        grants = by_claim.pop(claim.name, [])
        for text in _claim_objections(books, pod, claim, grants, placed):
            yield f"{text}, for {f'its claim {claim.name}' if claim.name else 'its requests'}"
    for name in by_claim:
        yield f"is given devices for {name}, which is no claim of it"


def _number_objections(books: Books, pod: Pod, plain: DeviceClaim) -> Iterator[str]:
    resource, numbers = pod.asked.numbered, pod.numbers
    is_named = any(request.options[0].name == resource for request in plain.requests)
    asked = 0 if is_named else pod.asked.plain.get(resource, 0)
    wanted = -(-asked // WHOLE)
    if not numbers and not asked % WHOLE:
        return
    if not len(numbers) == len(set(numbers)) == wanted:
        yield f"is given the device numbers [{', '.join(numbers)}], but needs {wanted}"
        return
    count = -(-amounts(books.nodes[pod.node].allocatable).get(resource, 0) // WHOLE)
    # A node that has shrunk doesn't say which device it lost.
    in_use = {n for other in books.pods_on(pod.node) if other is not pod for n in other.numbers}
    for number in numbers:
        if not (number in in_use or (number.isdecimal() and int(number) < count)):
            yield f"is given device {number} of {resource}, of which there are {count}"


def _claim_objections(
    books: Books, pod: Pod, claim: DeviceClaim, grants: list[Grant], placed: Iterable[Pod]
) -> Iterator[str]:
    node = books.nodes[pod.node]
    listed = {device.name: device for device in node.devices} if grants else {}
    sharers = books.sharers(pod.node, "claim", claim.shared_as) - {pod}
    alike = {each for each in sharers if _is_same_allocation(claim, grants, pod.node, each)}
    if sharers and not alike:
        yield f"doesn't get the devices that {min(each.name for each in sharers)} has"
    if any(grant.shared_as != claim.shared_as for grant in grants):
        yield "is given a device under another claim's name"
    if unlisted := [
        g.device for g in grants if g.device not in listed and not _is_promise(claim, g)
    ]:
        yield f"is given {unlisted[0]}, which the node doesn't list"
    elif not alike.difference(placed):  # else it is allocated already, as someone saw fit
        homes = (books.nodes[each.node] for each in alike if each.node in books.nodes)
        if all(any(_unmet(claim, grants, home)) for home in homes):
            yield from _unmet(claim, grants, node)


def _is_promise(claim: DeviceClaim, grant: Grant) -> bool:
    """Of a shared device that is yet to be made on the node, which an option of 0 names."""
    return bool(claim.shared_as) and any(
        (option.name, option.selector, option.count) == (grant.request, grant.device, 0)
        and not (option.takes_all or grant.roaming)
        for request in claim.requests
        for option in request.options
    )


def _is_same_allocation(claim: DeviceClaim, grants: list[Grant], node_id: str, other: Pod) -> bool:
    def essence(some: Iterable[Grant]) -> list[object]:
        return [*sorted((g.device, g.request, sorted(g.consumed.items())) for g in some)]

    theirs = [grant for grant in other.devices if grant.shared_as == claim.shared_as]
    reaches = other.node == node_id or all(grant.roaming for grant in theirs)
    return reaches and essence(theirs) == essence(grants)


def _unmet(claim: DeviceClaim, grants: list[Grant], node: NodeEvent) -> Iterator[str]:
    listed = {device.name: device for device in node.devices} if grants else {}
    by_option: defaultdict[str, list[Grant]] = defaultdict(list)
    for grant in grants:
        by_option[grant.request].append(grant)
    for request in claim.requests:
        given = [option for option in request.options if option.name in by_option]
        if len(given) > 1:
            yield f"is given both {given[0].name} and {given[1].name}"
        elif given and all(_is_promise(claim, each) for each in by_option[given[0].name]):
            if not passes_affinities(given[0].nodes, node):
                yield f"is given {given[0].name}, which is for other nodes"
        elif given:
            yield from _option_objections(given[0], by_option[given[0].name], node, listed)
        elif not any(_is_free(option, node) for option in request.options):
            yield f"is given nothing of {' or '.join(each.name for each in request.options)}"
    options = {option.name for request in claim.requests for option in request.options}
    for name in sorted(by_option.keys() - options):
        yield f"is given {by_option[name][0].device} unasked"
    for constraint in claim.constraints:
        bound = (listed.get(each.device) for each in grants if each.request in constraint.options)
        values = [device and device.attributes.get(constraint.attribute) for device in bound]
        kinds = len(set(values))
        if None in values or (kinds < len(values) if constraint.distinct else kinds > 1):
            yield f"breaks the constraint on {constraint.attribute}"


def _is_free(option: DeviceOption, node: NodeEvent) -> bool:
    return not (option.count or option.takes_all) and passes_affinities(option.nodes, node)


def _option_objections(
    option: DeviceOption, grants: list[Grant], node: NodeEvent, listed: dict[str, Device]
) -> Iterator[str]:
    matching = {name for name, device in listed.items() if option.selector in device.matches}
    count = len(matching) if option.takes_all else option.count
    if not passes_affinities(option.nodes, node):
        yield f"is given {option.name}, which is for other nodes"
    if not len(grants) == len({grant.device for grant in grants}) == count:
        yield f"is given [{', '.join(g.device for g in grants)}] where {option.name} takes {count}"
    for grant in grants:
        if grant.device not in matching:
            yield f"is given {grant.device}, which {option.name} doesn't select"
            continue
        device = listed[grant.device]
        consumed = device.matches[option.selector] if device.shareable else {}
        if (amounts(grant.consumed), grant.roaming) != (amounts(consumed), device.roaming):
            yield f"is given {grant.device} on other terms than the node's"
