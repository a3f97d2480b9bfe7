"""A selector's cache: a decision tree over what its evaluations read of their devices.

An evaluation depends only on its readings so far, and so does what it reads next. Devices that
give the same readings therefore have the same verdict, however the expression came by its keys.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import NamedTuple

from fairtide.formats.devices.cel.facts import DeviceFacts

MOST_BRANCHES = 100_000

Probe = Callable[[DeviceFacts], Hashable]
Reading = tuple[Probe, Hashable]
Verdict = bool | str  # a string is an error's cause


class _Fork(NamedTuple):
    probe: Probe
    branches: dict[Hashable, "_Fork | Verdict"]


class Verdicts:
    def __init__(self) -> None:
        self._top: dict[Hashable, _Fork | Verdict] = {}  # holds the root, under None
        self._size = 0

    def get(self, device: DeviceFacts) -> Verdict | None:
        node = self._top.get(None)
        while isinstance(node, _Fork):
            probe, branches = node
            node = branches.get(probe(device))
        return node

    def add(self, readings: Iterable[Reading], verdict: Verdict) -> None:
        if self._size >= MOST_BRANCHES:
            self._top, self._size = {}, 0
        branches = self._top
        key: Hashable = None
        for probe, answer in readings:
            if not isinstance(fork := branches.get(key), _Fork):
                fork = branches[key] = _Fork(probe, {})
                self._size += 1
            branches, key = fork.branches, answer
        branches[key] = verdict
        self._size += 1
