"""The scheduler's Prometheus metrics."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from fairtide.log.topics import Topic
from fairtide.processors.step import Step

_BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30)


class Metrics:
    def __init__(self, pool: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._pool = pool

        def counter(name: str, doc: str) -> Counter:
            return Counter(f"fairtide_{name}", doc, ["pool"], registry=registry).labels(pool)

        def gauge(name: str, doc: str, *labels: str) -> Gauge:
            return Gauge(f"fairtide_{name}", doc, ["pool", *labels], registry=registry)

        self.leader = gauge("leader", "1 while this process leads the pool.").labels(pool)
        self._lag = gauge("input_lag_offsets", "Offsets of an input topic still unread.", "topic")
        self._rounds = counter("rounds", "Rounds committed by this process.")
        self._placed = counter("pods_placed", "Pods placed.")
        self._preempted = counter("pods_preempted", "Pods preempted.")
        self._rejects = counter("rejects", "Input events rejected.")
        self._cycle = Histogram(
            "fairtide_cycle_seconds",
            "A round's time, by phase: fold, decide, encode, commit, and total.",
            ["pool", "phase"],
            registry=registry,
            buckets=_BUCKETS_S,
        )

    def observe_round(self, step: Step) -> None:
        self._rounds.inc()
        self._placed.inc(step.record.report.pods_placed)
        self._preempted.inc(step.record.report.pods_preempted)
        self._rejects.inc(len(step.rejects))
        for phase, time_us in (step.timings_us | {"total": sum(step.timings_us.values())}).items():
            self._cycle.labels(self._pool, phase).observe(time_us / 1e6)

    def observe_lag(self, lag: Mapping[Topic, int]) -> None:
        for topic, offsets in lag.items():
            self._lag.labels(self._pool, topic.value).set(offsets)
