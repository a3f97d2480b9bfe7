"""Which claims have each device. The API server would let any number of them have one."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from fairtide.formats.claim_users import ClaimKey
from fairtide.formats.devices.allocation import NodeDevices
from fairtide.formats.devices.slices import DeviceId
from fairtide.formats.devices.specs import ResourceClaim, Result
from fairtide.formats.indexes import unindex
from fairtide.model.quantity import parse_amounts


class DeviceHolders:
    """An allocation counts from before it is written, since a write may land with no answer."""

    def __init__(self) -> None:
        self._results: dict[ClaimKey, Sequence[Result]] = {}
        self._holders: dict[DeviceId, set[ClaimKey]] = {}
        self._promised: set[ClaimKey] = set()

    def see(self, key: ClaimKey, claim: ResourceClaim | None) -> None:
        """The claim has a new version, or is gone. So no write that names an older one can land."""
        self._promised.discard(key)
        self._file(key, claim.results if claim else ())

    def promise(self, key: ClaimKey, results: Sequence[Result]) -> None:
        """They are about to be written to the claim's present version."""
        earlier = self._results.get(key, ())  # of a write that may yet land
        self._promised.add(key)
        self._file(key, [*earlier, *(each for each in results if each not in earlier)])

    def is_promised(self, key: ClaimKey) -> bool:
        return key in self._promised

    def _file(self, key: ClaimKey, results: Sequence[Result]) -> None:
        for device in {each.id for each in self._results.pop(key, ())}:
            unindex(self._holders, device, key)
        for result in results:
            self._holders.setdefault(result.id, set()).add(key)
            self._results[key] = results

    def rivals(self, key: ClaimKey, wanted: Sequence[Result], node: NodeDevices) -> set[ClaimKey]:
        """The claims with which it would overdraw something. Itself, if it does so alone."""
        rivals = set()
        for device in self._overdrawn(key, wanted, node):
            rivals |= self._others(key, device)
            rivals.add(key)
        return rivals - {key} or rivals

    def _others(self, key: ClaimKey, device: DeviceId) -> set[ClaimKey]:
        return self._holders.get(device, set()) - {key}

    def _overdrawn(
        self, key: ClaimKey, wanted: Sequence[Result], node: NodeDevices
    ) -> Iterator[DeviceId]:
        own = {each.id for each in wanted}
        for id_ in own:
            held = (each for other in self._others(key, id_) for each in self._results[other])
            shares = [each for each in (*wanted, *held) if each.id == id_]
            device = node.by_id[id_]
            taken = [each.consumed_capacity or device.capacity for each in shares]
            if _excess(taken, device.capacity) if device.shareable else len(shares) > 1:
                yield id_
        if counters := {name for id_ in own for name in node.by_id[id_].counters}:
            in_use = {i: d for i, d in node.by_id.items() if i in own or self._others(key, i)}
            short = counters & _excess([each.counters for each in in_use.values()], node.counters)
            yield from (id_ for id_, device in in_use.items() if short & device.counters.keys())


def _excess(taken: Sequence[Mapping[str, str]], whole: Mapping[str, str]) -> set[str]:
    """The names of which more is taken than there is."""
    total: Counter[str] = Counter()
    for each in taken:
        total.update(parse_amounts(each))
    limits = parse_amounts(whole)
    return {name for name, amount in total.items() if amount > limits.get(name, 0)}
