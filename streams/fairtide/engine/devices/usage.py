"""What grants take of a node's named devices."""

from collections import Counter
from collections.abc import Iterable, Iterator

from fairtide.ledger.state.layouts import Layout
from fairtide.model.devices import Device, Grant
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts

# A bit for each device in use; and of shareable ones, each index, capacity and amount consumed.
Usage = tuple[int, tuple[tuple[int, str, int], ...]]

UNUSED: Usage = (0, ())


def consumption(device: Device, grant: Grant) -> Amounts:
    """One that names no amount was made before the device could be shared, and has all of it."""
    return parse_amounts(grant.consumed or device.capacity)


def usage_of(layout: Layout, grants: Iterable[Grant]) -> Usage:
    """Grants of devices that the node doesn't list take nothing."""
    in_use, index_of = 0, layout.index_of
    consumed: Counter[tuple[int, str]] | None = None
    shared: set[tuple[str, str, int]] = set()
    for grant in grants:
        if (index := index_of.get(grant.device)) is None:
            continue
        in_use |= 1 << index
        if (device := layout.devices[index]).shareable:
            if grant.shared_as:
                if (grant.shared_as, grant.request, index) in shared:
                    continue
                shared.add((grant.shared_as, grant.request, index))
            consumed = consumed or Counter()
            consumed.update({(index, r): each for r, each in consumption(device, grant).items()})
    return in_use, tuple(sorted((*key, each) for key, each in consumed.items())) if consumed else ()


def counters_left(layout: Layout, in_use: int) -> Amounts:
    """What the devices in use leave of the node's counters. Negative where they are overdrawn."""
    left = parse_amounts(layout.counters)
    for index, device in enumerate(layout.devices):
        if device.counters and in_use >> index & 1:
            add_amounts(left, parse_amounts(device.counters), -1)
    return left


def clashing(layout: Layout, own: Iterable[Grant], others: list[Grant]) -> Iterator[Grant]:
    """Those of the others that have a part in overdrawing something that `own` takes."""
    own = [grant for grant in own if grant.device in layout.index_of]
    claims = {grant.shared_as for grant in own} - {""}
    in_use, consumed = usage_of(layout, [*own, *others])
    devices = {grant.device: layout.devices[layout.index_of[grant.device]] for grant in own}
    contested = {name for name, device in devices.items() if not device.shareable}
    for index, capacity, amount in consumed:
        device = layout.devices[index]
        if device.name in devices and amount > parse_amounts(device.capacity).get(capacity, 0):
            contested.add(device.name)
    if counters := {name for device in devices.values() for name in device.counters}:
        left = counters_left(layout, in_use)
        overdrawn = {name for name in counters if left.get(name, 0) < 0}
        contested.update(each.name for each in layout.devices if overdrawn & each.counters.keys())
    return (each for each in others if each.device in contested and each.shared_as not in claims)
