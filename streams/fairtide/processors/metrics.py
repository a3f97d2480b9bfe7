"""One pool's Prometheus metrics. `docs/metrics.md` lists them.

    metrics = Metrics(log)                # serve `metrics.registry`
    metrics.observe(scheduler, step)      # on taking over, and after each step, even a None
    metrics.observe(None)                 # on stepping down

A round is taken in, and a scrape is copied out, under one lock, so a scrape sees whole rounds.
"""

import logging
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping, Sequence
from threading import Lock

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Log, LogError
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Hold, Kind
from fairtide.model.reasons import Cause
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import Row
from fairtide.processors.metric_labels import Labels
from fairtide.processors.metric_series import FAMILIES, series_of
from fairtide.processors.metric_state import PoolState, recall_rows
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.step import Step

CYCLE_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)
_WAIT_BUCKETS_S = (0.1, 1, 5, 15, 60, 300, 900, 3_600, 14_400, 43_200, 86_400, 604_800)
_HOLD_ENDINGS = ("started", "gone", "outranked", "hopeless", "timed-out")
_PHASES = ("fold", "decide", "encode", "commit")

logger = logging.getLogger("fairtide")


class Metrics(Collector):
    """One thread observes, and any may scrape."""

    def __init__(
        self,
        log: Log,
        cycle_buckets_s: Sequence[float] = CYCLE_BUCKETS_S,
        clock_ms: Callable[[], int] = wall_clock_ms,
    ) -> None:
        self._log = log
        self._clock_ms = clock_ms
        self._totals = _Totals(log.pool, cycle_buckets_s)
        self._labels = Labels()
        self._lock = Lock()
        self._scheduler: Scheduler | None = None
        self._state: PoolState | None = None  # while this process leads
        self._has_rows = False
        self._of_inputs: Mapping[str, Mapping[Topic, float]] = {}  # by metric
        self.registry = CollectorRegistry()
        self.registry.register(self)

    def observe(self, scheduler: Scheduler | None, step: Step | None = None) -> None:
        """Say who leads here, if anyone does, and which round it has just committed."""
        state, recalled = self._state, None
        if scheduler is not self._scheduler:
            self._scheduler, self._has_rows = scheduler, False
            state = PoolState(scheduler.ledger, self._labels) if scheduler else None
        elif scheduler and not self._has_rows and not (step and step.record.refresh):
            recalled = self._recall()
        of_inputs: dict[str, Mapping[Topic, float]] = {}
        if scheduler:
            of_inputs["input_lag_offsets"] = scheduler.lag()
            of_inputs["input_open_transaction_seconds"] = scheduler.held_s()
        with self._lock:
            self._state, self._of_inputs = state, of_inputs
            self._totals.leader.set(state is not None)
            if state and recalled:
                state.take_rows(*recalled)
            if state and step:
                self._take(step, state)

    def observe_catching_up(self, seconds: float) -> None:
        """A standby has applied the rounds that were new."""
        with self._lock:
            self._totals.reconcile.observe(seconds)

    def collect(self) -> Iterator[Metric]:
        with self._lock:
            totals = list(self._totals.registry.collect())
            state, of_inputs = self._state.frozen() if self._state else None, self._of_inputs
        yield from totals
        if state is None:
            return
        series = series_of(state, self._clock_ms())
        for name, values in of_inputs.items():
            series[name] = {(topic.value,): value for topic, value in values.items()}
        for name, (label_names, meaning) in FAMILIES.items():
            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            family = kind(f"fairtide_{name}", meaning, labels=("pool", *label_names))
            for labels, value in sorted(series[name].items()):
                family.add_metric((self._log.pool, *labels), value)
            yield family

    def _recall(self) -> tuple[RoundRecord, list[Row]] | None:
        """A new leader's first round writes every row. Only if there is none is the log read."""
        self._has_rows = True
        try:
            return recall_rows(self._log)
        except LogError as error:
            logger.warning("pool %s: no queue metrics until a round: %s", self._log.pool, error)
            return None

    def _take(self, step: Step, state: PoolState) -> None:
        record, totals = step.record, self._totals
        self._has_rows |= record.refresh
        decisions = [change for change in step.changes if isinstance(change, Decision)]
        for wait_s in state.waits_s(decisions, record.time_ms):
            totals.wait.observe(wait_s)
        state.take_rows(record, step.rows)
        of_pods = state.of_pods(decisions)
        state.count(of_pods)
        for reason, count in Tally([each.reason for each in of_pods if each.reason]).items():
            totals.stops[reason].inc(count)
        placed = sum(each.kind is Kind.PLACED for each in of_pods)
        totals.placeholders.inc(record.report.pods_placed - placed)
        totals.handovers.inc(sum(each.reason == Cause.HANDED_OVER for each in decisions))
        for change in step.changes:
            if type(change) is Hold and change.ended:
                totals.count_ended_hold(change.ended)
        totals.rounds.inc()
        totals.placed.inc(placed)
        totals.preempted.inc(record.report.pods_preempted)
        totals.rejects.inc(len(step.rejects))
        for phase, counter in totals.phases.items():
            counter.inc(step.timings_us[phase] / 1e6)
        totals.schedule.observe(sum(step.timings_us.values()) / 1e6)
        totals.reconcile.observe(step.timings_us["fold"] / 1e6)


class _Totals:
    """What a process exports whether it leads or not."""

    def __init__(self, pool: str, cycle_buckets_s: Sequence[float]) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(f"fairtide_{name}", meaning, ("pool", *labels), registry=registry)

        def histogram(name: str, meaning: str, bounds: Sequence[float]) -> Histogram:
            name = f"fairtide_{name}_seconds"
            return Histogram(name, meaning, ["pool"], registry=registry, buckets=bounds).labels(
                pool
            )

        meaning = "1 while this process leads the pool."
        self.leader = Gauge("fairtide_leader", meaning, ["pool"], registry=registry).labels(pool)
        self.rounds = counter("rounds", "Rounds committed by this process.").labels(pool)
        self.placed = counter("pods_placed", "Pods placed, in all queues.").labels(pool)
        self.preempted = counter("pods_preempted", "Pods preempted, in all queues.").labels(pool)
        meaning = "Placeholders placed, to keep room for members that are yet to be created."
        self.placeholders = counter("placeholders_placed", meaning).labels(pool)
        self.handovers = counter("handovers", "Placeholders whose pods have come.").labels(pool)
        self.rejects = counter("rejects", "Input events rejected.").labels(pool)
        stops = counter("stops", "Preemptions and withdrawn placements.", "reason")
        causes = [cause.value for cause in Cause if cause is not Cause.HANDED_OVER]
        self.stops = {cause: stops.labels(pool, cause) for cause in causes}
        self._pool, self._holds = pool, counter("holds_ended", "Holds that ended.", "reason")
        for reason in _HOLD_ENDINGS:
            self._holds.labels(pool, reason)
        phases = counter("round_phase_seconds", "Time spent in a phase of rounds.", "phase")
        self.phases = {phase: phases.labels(pool, phase) for phase in _PHASES}
        self.schedule = histogram(
            "schedule_cycle", "A round's time, from folding to its commit.", cycle_buckets_s
        )
        self.reconcile = histogram(
            "reconcile_cycle", "The time to bring the ledger up to date.", cycle_buckets_s
        )
        self.wait = histogram("wait", "How long placed pods had waited.", _WAIT_BUCKETS_S)

    def count_ended_hold(self, reason: str) -> None:
        self._holds.labels(self._pool, reason).inc()
