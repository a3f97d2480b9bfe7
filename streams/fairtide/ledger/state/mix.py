"""The mix: the shapes of the accelerator pods that have arrived, from which packing learns."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import msgspec

from fairtide.ledger.state.profiles import Profile
from fairtide.model.matching import without_node_names
from fairtide.model.quantity import (
    CPU,
    MEMORY,
    WHOLE_DEVICE,
    format_amounts,
    is_device,
    parse_amounts,
)
from fairtide.model.shape import Shape
from fairtide.model.state import MixCount, MixRecord

_PERIOD = 2_048  # arrivals
_MOST_COUNTED = 512
_MOST_CONSTRAINT_BYTES = 2_048


class MixShape(NamedTuple):
    """A shape, as far as packing cares."""

    resource: str
    gpu: int
    cpu: int
    memory: int
    constraints: str  # equal for those that select and tolerate the same nodes
    shape: Shape

    @property
    def bulk(self) -> int:
        """The weight of one pod. Without the second factor, large pods would starve."""
        return self.gpu * max(1, self.gpu // WHOLE_DEVICE)


def _as_json(shape: Shape) -> str:
    return msgspec.json.encode(shape, order="sorted").decode()


def _key_of(profile: Profile) -> str:
    """A pin to one node, as by a volume, says nothing of the pods to come."""
    shape = without_node_names(profile.shape)
    if len(_as_json(shape)) > _MOST_CONSTRAINT_BYTES:
        shape = Shape()
    asked = {name: profile.request.get(name, 0) for name in (profile.accelerators[0], CPU, MEMORY)}
    return _as_json(msgspec.structs.replace(shape, requests=format_amounts(asked)))


@lru_cache(maxsize=4 * _MOST_COUNTED)
def mix_shape(key: str) -> MixShape:
    """What a key of the counts stands for."""
    shape = msgspec.json.decode(key, type=Shape)
    asked = parse_amounts(shape.requests)
    cpu, memory = asked.pop(CPU), asked.pop(MEMORY)
    ((resource, gpu),) = asked.items()
    constraints = _as_json(msgspec.structs.replace(shape, requests={}))
    return MixShape(resource, gpu, cpu, memory, constraints, shape)


def _periods(arrivals: int) -> tuple[int, int]:
    """It changes at the 1st, 2nd, 4th ... arrival up to a period, and then with each period."""
    return min(arrivals, _PERIOD).bit_length(), arrivals // _PERIOD


class Mix:
    """It is refreshed once a round's events are folded, so their order doesn't matter."""

    def __init__(self) -> None:
        self.refreshed: dict[str, int] = {}  # replaced, never changed
        self.has_fractions = False
        self._counts: dict[str, int] = {}
        self._arrivals = self._refreshed_at = 0

    def count(self, profile: Profile) -> None:
        """One of Fairtide's pods that asks for an accelerator has arrived."""
        if not (key := profile.mix_key):
            if not is_device(profile.accelerators[0]):  # a policy may list any resource
                return
            key = profile.mix_key = _key_of(profile)
        self._counts[key] = self._counts.get(key, 0) + 1
        self._arrivals += 1
        if profile.fraction:
            self.has_fractions = True

    def settle(self) -> None:
        """Refresh it, if that is due."""
        if self._arrivals == self._refreshed_at:
            return
        before, now = _periods(self._refreshed_at), _periods(self._arrivals)
        if before == now:
            return
        counts, self._refreshed_at = self._counts, self._arrivals
        by_weight = sorted(counts, key=lambda key: (-counts[key] * mix_shape(key).bulk, key))
        self.refreshed = {key: counts[key] for key in by_weight[:_MOST_COUNTED]}
        self._counts = dict(self.refreshed)
        for _ in range(now[1] - before[1]):
            self._counts = {key: count * 3 // 4 for key, count in self._counts.items() if count > 1}

    def dump(self) -> Iterator[MixRecord]:
        """Nothing for a pool that has had no such pod."""
        if self._arrivals:
            yield MixRecord(
                arrivals=self._arrivals,
                refreshed_at=self._refreshed_at,
                has_fractions=self.has_fractions,
                counts=tuple(
                    MixCount(key, self._counts.get(key, 0), self.refreshed.get(key, 0))
                    for key in sorted({*self._counts, *self.refreshed})
                ),
            )

    def restore(self, record: MixRecord) -> None:
        """Take a snapshot's state."""
        self._arrivals, self._refreshed_at = record.arrivals, record.refreshed_at
        self.has_fractions = record.has_fractions
        self._counts = {each.shape: each.count for each in record.counts if each.count}
        self.refreshed = {each.shape: each.refreshed for each in record.counts if each.refreshed}
