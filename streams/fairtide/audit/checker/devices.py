"""Guarantee 1: no device or volume is given twice, whichever of the leaving pods go first."""

from collections import Counter
from collections.abc import Collection, Iterator
from itertools import chain, combinations

from fairtide.audit.checker.amounts import WHOLE, Amounts, add, amounts, spell
from fairtide.audit.checker.books import Books, Pod
from fairtide.audit.checker.room import capacity, named_amounts
from fairtide.model.events import NodeEvent
from fairtide.model.rows import PodState

# With more claimants around a pod than this, they start singly or all together.
_MOST_COMBINED = 6


def clashes(books: Books, pod: Pod, placed: Collection[Pod] = ()) -> Iterator[str]:
    """Of a pod on a known node. Those `placed` in this round have attached nothing yet."""
    shape = pod.shape
    if not (pod.devices or pod.asked.plain or shape.attachments or shape.exclusive_volumes):
        return
    found: dict[str, None] = {}
    for present in _companies(books, pod):
        found.update(dict.fromkeys(clashes_among(books, pod, present, placed)))
    yield from found


def clashes_at_start(books: Books, pod: Pod) -> Iterator[str]:
    """Of a claimant that is called ready: a bound pod may have taken its devices since."""
    started = [each for each in neighbours(books, pod) if each.state is not PodState.CLAIMING]
    return clashes_among(books, pod, started)


def neighbours(books: Books, pod: Pod) -> list[Pod]:
    """The others that could have a device or volume that bears on the pod."""
    roaming = (each.name for each in books.nodes[pod.node].devices if each.roaming)
    found = set(books.pods_on(pod.node)).union(
        *(books.sharers(pod.node, "device", name) for name in roaming),
        *(books.sharers(pod.node, "volume", name) for name in pod.shape.exclusive_volumes),
    )
    return sorted(found - {pod}, key=lambda each: each.id)


def _companies(books: Books, pod: Pod) -> Iterator[list[Pod]]:
    """Each set of pods that it could run beside. A leaving pod goes only to let another start."""
    own, others = books.awaited(pod), neighbours(books, pod)
    waits = list(dict.fromkeys(filter(None, (books.awaited(other) - own for other in others))))
    sizes = range(len(waits) + 1) if len(waits) <= _MOST_COMBINED else (0, 1, len(waits))
    for chosen in chain.from_iterable(combinations(waits, size) for size in sizes):
        gone = own.union(*chosen)
        yield [each for each in others if each.id not in gone and books.awaited(each) <= gone]


def clashes_among(
    books: Books, pod: Pod, others: list[Pod], placed: Collection[Pod] = ()
) -> Iterator[str]:
    """If these all run at once."""
    node, here = books.nodes[pod.node], [each for each in others if each.node == pod.node]
    for resource in pod.asked.plain:
        if resource not in named_amounts(books, pod.node):
            yield from _counted_clashes(books, pod, here, resource)
    if pod.devices and node.devices:
        yield from _named_clashes(node, pod, others)
    if pod.shape.attachments:
        yield from _attach_clashes(node, pod, here, placed)
    for name in pod.shape.exclusive_volumes:
        for other in others:
            if name in other.shape.exclusive_volumes:
                yield f"shares the exclusive volume {name} with {other.name}"


def _counted_clashes(books: Books, pod: Pod, here: list[Pod], resource: str) -> Iterator[str]:
    """A pod has whole devices to itself for whatever it has no number for."""
    users = [each for each in (pod, *here) if resource in each.asked.plain]
    if not any(each.numbers or each.asked.plain[resource] % WHOLE for each in users):
        return  # the sum of the requests tells all
    used: Counter[str] = Counter()
    unnumbered = 0
    for each in users:
        asked = each.asked.plain[resource]
        numbers = each.numbers if each.asked.numbered == resource else []
        for number in numbers:
            used[number] += min(asked, WHOLE)
        unnumbered += max(0, -(-asked // WHOLE) - len(numbers))
    for number in pod.numbers if pod.asked.numbered == resource else ():
        if used[number] > WHOLE:
            yield f"overfills device {number} of {resource}: {used[number]}m is taken"
    if len(used) + unnumbered > (count := capacity(books, pod.node).get(resource, 0) // WHOLE):
        yield f"has {len(used) + unnumbered} devices of {resource} in use, of {count}"


def _named_clashes(node: NodeEvent, pod: Pod, others: list[Pod]) -> Iterator[str]:
    listed = {device.name: device for device in node.devices}
    # By device, each allocation with a pod that has it. Pods that share a claim have one.
    uses: dict[str, dict[object, tuple[Pod, Amounts]]] = {}
    for each in (pod, *others):
        for index, grant in enumerate(each.devices):
            if (device := listed.get(grant.device)) and (each.node == pod.node or grant.roaming):
                key = (grant.shared_as, grant.request) if grant.shared_as else (each, index)
                taken = amounts(grant.consumed or device.capacity)
                uses.setdefault(device.name, {}).setdefault(key, (each, taken))
    drawn: Amounts = {}
    for name in uses:
        add(drawn, amounts(listed[name].counters))
    for name in sorted({grant.device for grant in pod.devices} & listed.keys()):
        device, users = listed[name], list(uses[name].values())
        if not device.shareable and len(users) > 1:
            yield f"shares the device {name} with {users[1][0].name}"
        consumed: Amounts = {}
        for _, taken in users if device.shareable else ():
            add(consumed, taken)
        yield from _overdrawn(f"the device {name}", consumed, amounts(device.capacity))
        own = {counter: drawn[counter] for counter in device.counters}
        yield from _overdrawn("a counter", own, amounts(node.counters))


def _overdrawn(what: str, taken: Amounts, there: Amounts) -> Iterator[str]:
    for name, value in taken.items():
        if value > (most := there.get(name, 0)):
            taken_of = f"{spell(name, value)} of {name} is taken, of {spell(name, most)}"
            yield f"overdraws {what}: {taken_of}"


def _attach_clashes(
    node: NodeEvent, pod: Pod, here: list[Pod], placed: Collection[Pod]
) -> Iterator[str]:
    """A pod that brings no new volume may join a node that is past its limit."""

    def volumes(driver: str, pods: list[Pod]) -> set[object]:
        return {
            attachment.shared_as or (each, index)
            for each in pods
            for index, attachment in enumerate(each.shape.attachments)
            if attachment.driver == driver
        }

    earlier = [each for each in here if each not in placed]
    for driver, limit in node.attach_limits.items():
        count = len(volumes(driver, [pod, *here]))
        if count > limit and volumes(driver, [pod]) - volumes(driver, earlier):
            yield f"attaches {count} volumes of {driver}, past its limit of {limit}"
