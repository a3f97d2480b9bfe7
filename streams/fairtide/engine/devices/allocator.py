"""The search for named devices that meet all of a pod's claims on one node.

As kube-scheduler's does, it takes requests, options and devices in their order, and goes back on
a choice that leaves a later request unmet. Of devices that are alike, it tries only one.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from msgspec.json import encode
from msgspec.structs import replace

from fairtide.engine.devices.usage import Usage, counters_left
from fairtide.ledger.state.layouts import Layout
from fairtide.model.devices import Grant, Grants
from fairtide.model.limits import MAX_DEVICES_OF_A_CLAIM
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts
from fairtide.model.shape import DeviceClaim, DeviceConstraint, DeviceOption, DeviceRequest

# After so many choices have been taken back, a node is taken to have no way.
MAX_RETREATS = 2_000


def allocate(
    layout: Layout, claims: Sequence[DeviceClaim], usage: Usage, last_resort: int = 0
) -> Grants | None:
    """None if there is no way. `last_resort` has a bit for each device to try after the others."""
    search = _Search(layout, usage, last_resort)
    requests = [(claim, request) for claim in claims for request in claim.requests]
    path: list[Iterator[bool]] = []
    while len(path) < len(requests):
        path.append(search.ways(*requests[len(path)]))
        while not next(path[-1], False):
            path.pop()
            search.retreats += 1  # or options that take no device would have no bound
            if not path or search.retreats > MAX_RETREATS:
                return None
    return tuple(search.grants)


def _likenesses(layout: Layout) -> list[bytes]:
    """Equal for devices that differ only in name."""
    if _likenesses not in layout.memo:
        unnamed = (replace(device, name="-") for device in layout.devices)
        layout.memo[_likenesses] = [encode(device, order="sorted") for device in unnamed]
    known: list[bytes] = layout.memo[_likenesses]
    return known


class _Search:
    def __init__(self, layout: Layout, usage: Usage, last_resort: int) -> None:
        self.grants: list[Grant] = []
        self.retreats = 0
        self._layout, self._last_resort, self._likenesses = layout, last_resort, _likenesses(layout)
        self._users = Counter(i for i in range(len(layout.devices)) if usage[0] >> i & 1)
        self._consumed: defaultdict[int, Amounts] = defaultdict(dict)
        for index, name, amount in usage[1]:
            self._consumed[index][name] = amount
        self._counters = counters_left(layout, usage[0])
        self._values: defaultdict[tuple[str, DeviceConstraint], list[str]] = defaultdict(list)

    def ways(self, claim: DeviceClaim, request: DeviceRequest) -> Iterator[bool]:
        """Each step leaves the request met in another way. After the last it has no device."""
        for option in request.options:
            if claim.is_to_be_made(option):
                self.grants.append(
                    Grant(option.selector, claim.name, option.name, {}, claim.shared_as)
                )
                yield True
                self.grants.pop()
                self.retreats += 1
                continue
            matching = self._layout.by_selector.get(option.selector, [])
            count = max(1, len(matching)) if option.takes_all else option.count
            if count + sum(g.claim == claim.name for g in self.grants) > MAX_DEVICES_OF_A_CLAIM:
                continue
            usable = [index for index in matching if self._is_open(claim, option, index)]
            usable.sort(key=self._order)
            yield from self._subsets(claim, option, usable, count)

    def _order(self, index: int) -> tuple[int, list[int]]:
        """The fullest shareable device first, which keeps the others whole."""
        consumed = self._consumed[index]
        return self._last_resort >> index & 1, [-consumed[name] for name in sorted(consumed)] or [0]

    def _subsets(
        self, claim: DeviceClaim, option: DeviceOption, usable: list[int], count: int
    ) -> Iterator[bool]:
        taken: list[int] = []  # positions in `usable`
        tried: list[set[object]] = [set()]  # for each of those, and for the next
        position = 0
        while self.retreats <= MAX_RETREATS:
            if len(taken) == count:
                yield True
            elif len(usable) - position >= count - len(taken):
                index, position = usable[position], position + 1
                consumed = sorted(self._consumed[index].items())
                likeness = (self._likenesses[index], self._users[index] > 0, *consumed)
                if likeness not in tried[-1] and self._is_open(claim, option, index):
                    tried[-1].add(likeness)
                    self._count(claim, option, index, 1)
                    taken.append(position - 1)
                    tried.append(set())
                continue
            if not taken:
                return
            tried.pop()
            position = taken.pop() + 1
            self._count(claim, option, usable[position - 1], -1)
            self.retreats += 1

    def _is_open(self, claim: DeviceClaim, option: DeviceOption, index: int) -> bool:
        device = self._layout.devices[index]
        if device.shareable:
            capacity, consumed = parse_amounts(device.capacity), self._consumed[index]
            wanted = parse_amounts(device.matches[option.selector] or device.capacity)
            if any(consumed.get(r, 0) + each > capacity.get(r, 0) for r, each in wanted.items()):
                return False
        elif self._users[index]:
            return False
        counters = {} if self._users[index] else parse_amounts(device.counters)
        if any(amount > self._counters.get(name, 0) for name, amount in counters.items()):
            return False
        return all(
            self._keeps(claim, each, device.attributes.get(each.attribute))
            for each in claim.constraints
            if option.name in each.options
        )

    def _keeps(self, claim: DeviceClaim, constraint: DeviceConstraint, value: str | None) -> bool:
        values = self._values[claim.name, constraint]
        if value is None or not values:
            return value is not None
        return value not in values if constraint.distinct else value == values[0]

    def _count(self, claim: DeviceClaim, option: DeviceOption, index: int, sign: int) -> None:
        device = self._layout.devices[index]
        consumed = device.matches[option.selector] if device.shareable else {}
        self._users[index] += sign
        if self._users[index] == (sign > 0):  # the first to come, or the last to go
            add_amounts(self._counters, parse_amounts(device.counters), -sign)
        if device.shareable:
            add_amounts(self._consumed[index], parse_amounts(consumed or device.capacity), sign)
        for constraint in (each for each in claim.constraints if option.name in each.options):
            if sign > 0:
                self._values[claim.name, constraint].append(device.attributes[constraint.attribute])
            else:
                self._values[claim.name, constraint].pop()
        if sign > 0:
            where = (claim.name, option.name, consumed, claim.shared_as, device.roaming)
            self.grants.append(Grant(device.name, *where))
        else:
            self.grants.pop()
