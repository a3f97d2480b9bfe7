"""A scheduler without its log: encoded events in, encoded rounds out, and what they took.

Rounds are `State.step`, with the scheduler's batch size and the default policy. Making and
encoding the events is the submitter's work, and isn't timed. No round takes a snapshot.
"""

import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple, dataclass
from itertools import islice

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Record
from fairtide.log.topics import Topic
from fairtide.model.changes import Change, Decision, Hold, Kind, Ready
from fairtide.model.events import (
    Event,
    NodeEvent,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    topic_of,
)
from fairtide.model.reasons import Ending
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import MAX_BATCH_RECORDS
from fairtide.processors.step import State, Step

from .process import BenchError

PERIOD_S = 10
HOSTNAME = "kubernetes.io/hostname"
NODE_CPUS = 32
SMALL = Shape(requests={"cpu": "1", "memory": "4Gi"})
MAX_SETTLING_PERIODS = 1_000
_CPU_NODE = {"cpu": str(NODE_CPUS), "memory": "256Gi"}
_START_MS = 1_800_000_000_000


def make_nodes(count: int, allocatable: dict[str, str] = _CPU_NODE) -> list[NodeEvent]:
    return [
        NodeEvent(time_ms=_START_MS, name=name, allocatable=allocatable, labels={HOSTNAME: name})
        for name in map("node-{:05}".format, range(count))
    ]


def make_job(number: int, queue: str, shape: Shape, time_ms: int = _START_MS, **more) -> PodEvent:
    """Its uid is as long as one of Kubernetes."""
    uid, name = f"00000000-0000-4000-8000-{number:012}", f"job-{number:07}"
    return PodEvent(time_ms=time_ms, uid=uid, name=name, queue=queue, shape=shape, **more)


@dataclass
class Cost:
    """The sum of some rounds."""

    decide_s: float = 0.0
    step_s: float = 0.0
    step_cpu_s: float = 0.0
    placed: int = 0  # and free to start
    preempted: int = 0
    decisions: int = 0
    rounds: int = 0

    def __add__(self, other: "Cost") -> "Cost":
        return Cost(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def work(self) -> dict[str, int]:
        return {"placed": self.placed, "preempted": self.preempted, "rounds": self.rounds}


class Pool:
    def __init__(
        self, events: Iterable[Event], watch: Callable[[Change], None] | None = None
    ) -> None:
        self.now_ms = _START_MS
        self.waiting = 0
        self.placed: deque[str] = deque()  # uids, oldest first
        self.holds: set[str] = set()  # their units
        self._watch = watch
        self._state = State(Codec())
        self._offset = 0
        self.play(events)

    def play(self, events: Iterable[Event]) -> Cost:
        """A period later, run rounds until the events have had all their effects.

        Victims stop at once, and the round that then lets their claimants start counts too.
        """
        self.now_ms += PERIOD_S * 1000
        cost, events = Cost(), iter(events)
        batch = self._encode(events)
        while True:
            following = self._encode(events)
            step = self._step(batch, cost, decide=not following)
            batch = following or self._encode(self._obey(step, cost))
            if not batch and step.record.report.ended != Ending.ROUND_LIMIT:
                return cost

    def settle(self, events: Iterable[Event]) -> Cost:
        """Play the events, and then empty periods until one decides nothing."""
        cost = self.play(events)
        for _ in range(MAX_SETTLING_PERIODS):
            cost += (last := self.play([]))
            if not last.decisions:
                return cost
        raise BenchError("the scheduler goes on deciding without input")

    def ending(self, uid: str) -> PodEvent:
        return PodEvent(time_ms=self.now_ms, uid=uid, phase=Phase.SUCCEEDED)

    def _encode(self, events: Iterator[Event]) -> dict[Topic, list[Record]]:
        batch = defaultdict(list)
        for event in islice(events, MAX_BATCH_RECORDS):
            batch[Topic(topic_of(event))].append(Record(self._offset, encode(event)))
            self._offset += 1
        return dict(batch)

    def _step(self, batch: dict[Topic, list[Record]], cost: Cost, *, decide: bool) -> Step:
        state = self._state
        started_s, started_cpu_s = time.perf_counter(), time.process_time()
        step = state.step(
            batch, self.now_ms, schemas_end=0, refresh=state.needs_refresh, decide=decide
        )
        cost.step_s += time.perf_counter() - started_s
        cost.step_cpu_s += time.process_time() - started_cpu_s
        cost.decide_s += step.timings_us["decide"] / 1e6
        cost.rounds += 1
        if step.rejects:
            raise BenchError(f"the scheduler rejected an event: {step.rejects[0].cause}")
        self.waiting = step.record.report.pods_waiting
        return step

    def _obey(self, step: Step, cost: Cost) -> Iterator[OutcomeEvent]:
        victims = []
        for change in step.changes:
            if self._watch:
                self._watch(change)
            cost.decisions += isinstance(change, Decision)
            if isinstance(change, Ready):
                cost.placed += 1
            elif isinstance(change, Decision) and change.kind is Kind.PLACED:
                cost.placed += change.ready
                self.placed.append(change.uid)
            elif isinstance(change, Decision):
                cost.preempted += change.kind is Kind.PREEMPTED
                victims += [change] * change.pending
            elif isinstance(change, Hold):
                (self.holds.add if change.nodes else self.holds.discard)(change.unit)
        return (
            OutcomeEvent(time_ms=self.now_ms, uid=v.uid, decision=v.id, outcome=Outcome.STOPPED)
            for v in victims
        )
