"""What a placed pod needs before it can be bound."""

from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

from fairtide.kube.orders import Order
from fairtide.kube.own_pod import OwnPod


class Step(IntEnum):
    """In their order."""

    VOLUMES = 0
    CLAIMS = 1  # its resource claims exist, and it names them
    MARKS = 2  # they have the finalizer, and say who allocates them
    ALLOCATIONS = 3
    BIND = 4


class Placement(NamedTuple):
    pod: OwnPod
    order: Order


# Given all the placements that need the object written, as pods that share a claim do.
Write = Callable[[Sequence[Placement]], Awaitable[None]]


class Todo(NamedTuple):
    """A pod's next step. With no writes, it waits for a controller."""

    step: Step
    writes: Mapping[Hashable, Write] = {}  # by the object
    polls: bool = False  # what it waits for is nothing that it names


class Obstacle(Exception):  # noqa: N818
    """Why a placement can't be carried out."""
