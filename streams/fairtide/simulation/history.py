"""What happened in a simulation: every run, every job's fate, and amounts over time."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from enum import StrEnum
from functools import lru_cache

import msgspec

from fairtide.formats.table import as_text, format_table
from fairtide.model.events import NodeEvent, object_id
from fairtide.model.policy import SECOND_MS
from fairtide.model.quantity import PODS, Quantities, parse_quantity
from fairtide.model.rows import ShareRow
from fairtide.simulation.steps import Steps


class RunOutcome(StrEnum):
    """How a run ended."""

    FINISHED = "finished"
    PREEMPTED = "preempted"
    TIMED_OUT = "timed-out"  # stopped at its time limit, never to start again
    CANCELLED = "cancelled"
    CUT_OFF = "cut-off"  # the simulation stopped first


class Run(msgspec.Struct, frozen=True, gc=False):
    """One pod's stay on a node."""

    job: str
    queue: str
    node: str
    start_ms: int
    end_ms: int
    outcome: RunOutcome
    cause: str  # of a preemption
    requests: Quantities
    devices: tuple[int, ...] = ()  # the node's GPUs that it used, whole or in part
    cluster: str = ""  # without one, `node` is an id

    @property
    def node_id(self) -> str:
        """Unique in the pool."""
        return object_id(self.cluster, self.node) if self.cluster else self.node


class JobRecord(msgspec.Struct, gc=False):
    """One job's life."""

    name: str
    queue: str
    submit_ms: int
    run_ms: int  # of its longest pod
    under_share: bool = False  # its queue held less than its fair share when it arrived
    start_ms: int | None = None  # of its first run
    finish_ms: int | None = None
    cancelled: bool = False
    timed_out: bool = False
    recorded_wait_ms: int | None = None  # under the scheduler that the trace comes from


class ExcludedNodes(msgspec.Struct, frozen=True):
    """Nodes that don't take a pod, for one reason."""

    reason: str
    detail: str
    nodes: int


class Unfinished(msgspec.Struct, frozen=True, kw_only=True):
    """A job that was still waiting when the simulation stopped."""

    job: str
    queue: str
    started: bool  # it ran, and was preempted
    reason: str
    detail: str
    excluded: tuple[ExcludedNodes, ...]


class Stop(StrEnum):
    """Why a simulation stopped."""

    DONE = "done"
    STUCK = "stuck"  # jobs wait, and nothing that is left to happen helps them
    TIME_UP = "time-up"
    LIVELOCK = "livelock"  # jobs are preempted over and over, and none finishes


@lru_cache(maxsize=1 << 16)
def number(quantity: str) -> float:
    """A quantity in whole units: cores, bytes or devices."""
    return float(parse_quantity(quantity))


class Levels(defaultdict[str, Steps]):
    """Resources over time, in whole units."""

    def __init__(self) -> None:
        super().__init__(Steps)
        self._quantities: Quantities = {}

    def set(self, now_ms: int, quantities: Quantities) -> None:
        """Take these quantities from now on, and zero for the others."""
        if quantities != self._quantities:
            for name in self._quantities.keys() - quantities.keys():
                self[name].set(now_ms, 0.0)
            for name, quantity in quantities.items():
                if name != PODS:
                    self[name].set(now_ms, number(quantity))
            self._quantities = quantities

    def add(self, now_ms: int, quantities: Quantities, sign: int) -> None:
        """Rise or fall by these quantities."""
        for name, quantity in quantities.items():
            steps = self[name]
            value = steps.value + sign * number(quantity)
            # Rounded to millicores, so that sums of fractions come back to zero.
            steps.set(now_ms, value if value.is_integer() else round(value, 3))


class History:
    """Filled in as the simulation goes. Queues are keyed by their dotted paths."""

    def __init__(self, start_ms: int, *, entitlements: bool) -> None:
        self._entitlements = entitlements
        self.start_ms = start_ms
        self.end_ms = start_ms  # the last arrival, or the last end of a run
        self.rounds = 0
        self.stop = Stop.DONE
        self.jobs: list[JobRecord] = []
        self.runs: list[Run] = []
        self.unfinished: list[Unfinished] = []
        self.topology_levels: tuple[str, ...] = ()  # of the last policy
        self.nodes: list[NodeEvent] = []
        self.capacity = Levels()
        self.measured = Levels()
        self.allocated: defaultdict[str, Levels] = defaultdict(Levels)
        self.entitled: defaultdict[str, Levels] = defaultdict(Levels)
        self.fair_share: defaultdict[str, Steps] = defaultdict(Steps)  # capped by demand
        self.waiting_pods = Steps()
        self._shares: dict[str, ShareRow] = {}

    def see_shares(
        self, now_ms: int, rows: Iterable[ShareRow], arrivals: Sequence[JobRecord]
    ) -> None:
        """Take in the share rows of a round, which was the first to see these jobs."""
        held = [self._shares.get(job.queue) for job in arrivals]
        for row in rows:
            self._shares[row.name] = row
            if self._entitlements:
                self.entitled[row.name].set(now_ms, row.entitlement)
            self.fair_share[row.name].set(now_ms, row.adjusted_fair_share)
        for job, before in zip(arrivals, held, strict=True):
            if after := self._shares.get(job.queue):
                job.under_share = (before.actual_share if before else 0.0) < after.fair_share


def format_runs(runs: Iterable[Run]) -> str:
    """The runs as CSV, in order of their starts."""
    return format_table(
        ("job", "queue", "node", "start_seconds", "end_seconds", "outcome", "devices"),
        (
            (
                *map(as_text, (run.job, run.queue, run.node)),
                *map(_seconds, (run.start_ms, run.end_ms)),
                run.outcome,
                "|".join(map(str, run.devices)),
            )
            for run in sorted(runs, key=lambda run: run.start_ms)
        ),
    )


def _seconds(time_ms: int) -> str:
    whole, rest = divmod(time_ms, SECOND_MS)
    return f"{whole}.{rest:03d}" if rest else str(whole)
