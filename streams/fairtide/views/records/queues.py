"""Queues, now and over time."""

from msgspec import Struct

from fairtide.model.quantity import Quantities
from fairtide.model.rows import Waiters
from fairtide.views.records.stamps import Answer

Figures = dict[str, float]


class PodCounts(Struct, frozen=True, kw_only=True):
    """Each pod counts once."""

    waiting: int = 0
    claiming: int = 0  # placed, and waiting for their victims to stop
    running: int = 0  # or being bound
    stopping: int = 0  # preempted, withdrawn or being deleted


class QueueView(Struct, frozen=True, kw_only=True):
    """A queue. In an answer, a parent's usage, demand, pods and waiters are its children's."""

    name: str
    parent: str = ""
    leaf: bool = True
    weight: float = 0.0
    reservation: Quantities = {}
    limit: Quantities = {}
    entitlement: Quantities = {}
    slack_entitlement: Quantities = {}
    allocated: Quantities = {}
    usage: Quantities = {}  # as measured
    demand: Quantities = {}  # of the waiting pods that could run
    pods: dict[str, int] = {}  # by state
    counts: PodCounts = PodCounts()  # the same, in fewer groups
    waiting: tuple[Waiters, ...] = ()  # by reason, each a `Wait`
    fair_share: float = 0.0
    adjusted_fair_share: float = 0.0
    actual_share: float = 0.0
    recent_share: float = 0.0  # its dominant share over time, decayed
    weight_factor: float = 1.0  # by which that bends its weight


class Queues(Answer, frozen=True, kw_only=True):
    capacity: Quantities
    queues: tuple[QueueView, ...]  # each parent, then its children by name


class Point(Struct, frozen=True, kw_only=True):
    """A queue from this time until its next point."""

    time_ms: int
    round: int = 0  # if it is known
    allocated: Figures = {}
    entitlement: Figures = {}
    demand: Figures = {}
    waiting: int = 0  # pods


class Series(Struct, frozen=True, kw_only=True):
    queue: str
    points: tuple[Point, ...]  # the oldest first; the last holds until the stamp's time


class History(Answer, frozen=True, kw_only=True):
    series: tuple[Series, ...]
