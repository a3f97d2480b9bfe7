"""Fractions: a part of a GPU lies on one device, of a node that only counts its GPUs.

Devices are known by number. A pod that was given none has whole devices to itself.
"""

from collections.abc import Container, Iterable, Iterator
from itertools import count, islice
from typing import NamedTuple

from fairtide.ledger.state.objects import Pod
from fairtide.model.quantity import WHOLE_DEVICE


class Sharing(NamedTuple):
    """How some pods use a node's devices of one resource."""

    used: dict[str, int]  # by number
    partly_free: tuple[int, ...]  # from the least
    slack: int  # of what the node has free, the part that is on no wholly free device

    def whole(self, free: int) -> int:
        """How many devices nobody uses, if the node has so much free."""
        return (free - self.slack) // WHOLE_DEVICE

    def has(self, amount: int, free: int) -> bool:
        """Whether there is a place for a request."""
        if self.partly_free and amount <= self.partly_free[-1]:
            # Below zero, a pod without numbers may be waiting for that device.
            return self.whole(free) >= 0
        return self.whole(free) * WHOLE_DEVICE >= amount

    def copies(self, amount: int, free: int) -> int:
        """For how many such requests there is a place."""
        if (whole := self.whole(free)) < 0:
            return 0
        if amount >= WHOLE_DEVICE:
            return whole * WHOLE_DEVICE // amount
        return whole * (WHOLE_DEVICE // amount) + sum(each // amount for each in self.partly_free)

    def with_free(self, free: int) -> str:
        """The first device that has just so much left."""
        return min((n for n, used in self.used.items() if used + free == WHOLE_DEVICE), key=_order)

    def unused(self, wanted: int, devices: int, last_resort: Container[str]) -> list[str]:
        """So many of the node's devices, of those that nobody has by number."""
        numbers = (str(number) for number in count() if str(number) not in self.used)
        known = list(islice(numbers, max(wanted, min(devices - len(self.used), _MOST_COMPARED))))
        return sorted(sorted(known, key=last_resort.__contains__)[:wanted], key=_order)


UNSHARED = Sharing({}, (), 0)
_MOST_COMPARED = 64


def _order(number: str) -> tuple[int, str]:
    return len(number), number


def numbers_of(pod: Pod) -> Iterator[str]:
    """Of its devices of the resource `profile.numbered`."""
    return (grant.device for grant in pod.devices if not grant.request)


def sharing_of(pods: Iterable[Pod], resource: str) -> Sharing:
    """Overlapping claimants may put more than a whole on a device."""
    used: dict[str, int] = {}
    slack = 0
    for pod in pods:
        if pod.profile.numbered == resource:
            each = pod.profile.fraction or WHOLE_DEVICE
            has_numbers = False
            for grant in pod.devices:
                if not grant.request:
                    used[grant.device], has_numbers = used.get(grant.device, 0) + each, True
            if not has_numbers:
                slack += WHOLE_DEVICE - each
    left = [WHOLE_DEVICE - each for each in used.values()]
    return Sharing(used, tuple(sorted(each for each in left if each > 0)), slack + sum(left))


def crowding(pod: Pod, resource: str, sharing: Sharing, free: int, others: list[Pod]) -> list[Pod]:
    """Those of the others that leave the pod, which `sharing` counts, too little of its devices."""
    if sharing.whole(free) < 0:
        return [other for other in others if resource in other.profile.request]
    numbers = numbers_of(pod) if pod.profile.numbered == resource else ()
    overfull = {number for number in numbers if sharing.used[number] > WHOLE_DEVICE}
    alike = (other for other in (others if overfull else ()) if other.profile.numbered == resource)
    return [other for other in alike if not overfull.isdisjoint(numbers_of(other))]
