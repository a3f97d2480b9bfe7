"""Why a pod is as it is, and what would start it."""

from msgspec import Struct

from fairtide.core import Obstacle
from fairtide.core import steps as do
from fairtide.views.records.pods import PodView, Setback, WorkloadView
from fairtide.views.records.stamps import Answer


class ExcludedNodes(Struct, frozen=True, kw_only=True):
    reason: str  # an `Exclusion`
    detail: str  # the resource, taint or holder
    sentence: str
    nodes: int


class NodeCount(Struct, frozen=True, kw_only=True):
    """Excluded and fitting nodes add up to all nodes, as of this round, which may be earlier."""

    round: int
    time_ms: int
    fitting: int
    excluded: tuple[ExcludedNodes, ...]  # the commonest first
    best_domain: str = ""  # in words, how near one comes to holding its gang
    nominees: tuple[str, ...] = ()  # some of other schedulers' unbound pods whose room is taken


class Outlook(Struct, frozen=True, kw_only=True):
    """Where a waiting pod stands, as of this round, which may be earlier."""

    round: int
    time_ms: int
    place: int  # from 1, in the order that its queue is tried; a gang counts once
    waiting: int  # how many places that line has
    start_by_ms: int | None = None  # if time limits give a time, and no new work goes ahead


class Obstacles(Struct, frozen=True, kw_only=True):
    """The rules that keep a pod waiting, as of this round, which may be earlier."""

    round: int
    time_ms: int
    found: tuple[Obstacle, ...]


class Way(Struct, frozen=True, kw_only=True):
    """Steps that started the pod, on a copy of the pool where nothing else changed."""

    who: do.Actor  # an operator, if any step needs one
    sentence: str
    steps: do.Steps


class Advice(Struct, frozen=True, kw_only=True):
    """What would start a waiting pod, as of this round, which may be earlier."""

    round: int
    time_ms: int
    ways: tuple[Way, ...] = ()  # any one will do
    too_large: bool = False  # the pool is, for the search to be made or finished


class Explanation(Answer, frozen=True, kw_only=True):
    """Of a pod. For a workload, that is the one of its pods that tells most."""

    pod: PodView
    sentence: str  # why it waits or was preempted, or else what it is doing
    reason: str = ""  # a `Wait` while it waits, a `Cause` while it is being stopped
    detail: str = ""  # such as the limit
    remedy: str = ""  # what to do: the first of `advice`, or else a hint that promises nothing
    alternatives: tuple[str, ...] = ()  # the other ways of `advice`, in words
    estimate: str = ""  # `outlook`, in words
    notes: tuple[str, ...] = ()  # the details: figures, obstacles, its last preemption
    advice: Advice | None = None  # while it waits, once it has been worked out
    outlook: Outlook | None = None  # while it waits, if more room would start it
    obstacles: Obstacles | None = None  # if there are any
    nodes: NodeCount | None = None  # while it waits, once they have been counted
    setback: Setback | None = None
    workload: WorkloadView | None = None  # if a workload or gang was asked about
