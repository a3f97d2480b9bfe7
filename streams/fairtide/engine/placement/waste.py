"""Waste: how much of a node's free accelerators the pods to come could not use.

Pods to come are taken to be like the mix. Amounts are thousandths of a device.
"""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from operator import or_
from typing import NamedTuple

from fairtide.model.quantity import WHOLE_DEVICE

_UNUSABLE_WEIGHT = 1_000
_UNFED_WEIGHT = 3_000
_MOST_REMEMBERED = 1 << 15


class Weighed(NamedTuple):
    """A shape of the mix."""

    gpu: int
    cpu: int
    memory: int
    group: int  # one bit, which the nodes that it may use have
    weight: int


class Spare(NamedTuple):
    """What a node has free."""

    groups: int
    whole: int  # devices
    partly_free: tuple[int, ...]  # on each of the others
    cpu: int
    memory: int


class _Sizes:
    """The shapes that ask for no more than an amount, as a bit for each."""

    def __init__(self, amounts: Sequence[int]) -> None:
        order = sorted(range(len(amounts)), key=amounts.__getitem__)
        self.amounts = [amounts[index] for index in order]
        self.within = list(accumulate((1 << index for index in order), or_, initial=0))


class _Weights(dict[int, int]):
    """By bits, the sum over those shapes."""

    def __init__(self, weights: Sequence[int]) -> None:
        self._weights = weights

    def __missing__(self, bits: int) -> int:
        if len(self) > _MOST_REMEMBERED:
            self.clear()
        self[bits] = total = sum([each for i, each in enumerate(self._weights) if bits >> i & 1])
        return total


class Waste:
    """For one resource and one mix. `fed_by` has the accelerators, CPU and memory of its pods."""

    def __init__(self, shapes: Sequence[Weighed], fed_by: tuple[int, int, int]) -> None:
        self.basis = (tuple(shapes), fed_by)
        if not any(shape.gpu % WHOLE_DEVICE for shape in shapes):
            # No sliver can be stranded, and sparing some nodes keeps the others from draining.
            shapes = [shape._replace(gpu=WHOLE_DEVICE, cpu=0, memory=0) for shape in shapes]
        self._gpus = _Sizes([shape.gpu for shape in shapes])
        self._cpus = _Sizes([shape.cpu for shape in shapes])
        self._memories = _Sizes([shape.memory for shape in shapes])
        self._weights = _Weights([shape.weight for shape in shapes])
        self._total = sum(shape.weight for shape in shapes)
        self._allowed: dict[int, int] = {}  # by a node's groups

    def of(self, groups: int, whole: int, partly_free: Sequence[int], cpu: int, memory: int) -> int:
        """For a node that has this much spare."""
        on_whole = whole * WHOLE_DEVICE
        free = on_whole + sum(partly_free)
        if not (free and self._total):
            return 0
        if (bits := self._allowed.get(groups)) is None:
            shapes = enumerate(self.basis[0])
            bits = self._allowed[groups] = sum(1 << i for i, each in shapes if each.group & groups)
        cpus, memories, gpus, weights = self._cpus, self._memories, self._gpus, self._weights
        bits &= cpus.within[bisect_right(cpus.amounts, cpu)]
        bits &= memories.within[bisect_right(memories.amounts, memory)]
        usable = 0
        for amount in (on_whole, *partly_free):
            usable += amount * weights[bits & gpus.within[bisect_right(gpus.amounts, amount)]]
        of_gpu, of_cpu, of_memory = self.basis[1]
        fed = min(
            free,
            cpu * of_gpu // of_cpu if of_cpu else free,
            memory * of_gpu // of_memory if of_memory else free,
        )
        unusable = _UNUSABLE_WEIGHT * (self._total * free - usable) // self._total
        return unusable + _UNFED_WEIGHT * (free - fed) ** 2 // free

    def after(self, spare: Spare, gpu: int, cpu: int, memory: int) -> tuple[int, int] | None:
        """The least that a request would leave, and what is free on the device of its fraction."""
        groups, whole, partly_free, free_cpu, free_memory = spare
        devices, fraction = divmod(gpu, WHOLE_DEVICE)
        whole, cpu, memory = whole - devices, free_cpu - cpu, free_memory - memory
        if whole < 0 or cpu < 0 or memory < 0:
            return None
        if not fraction:
            return self.of(groups, whole, partly_free, cpu, memory), 0
        ways = []
        for index, free in enumerate(partly_free):
            if free >= fraction and (not index or free != partly_free[index - 1]):
                left = (*partly_free[:index], free - fraction, *partly_free[index + 1 :])
                ways.append((self.of(groups, whole, left, cpu, memory), free))
        if whole:
            left = (*partly_free, WHOLE_DEVICE - fraction)
            ways.append((self.of(groups, whole - 1, left, cpu, memory), WHOLE_DEVICE))
        return min(ways, default=None)


NO_WASTE = Waste((), (0, 0, 0))
