"""Stands in for the agents that measure nodes, by replaying series of usage."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import cycle, pairwise

from fairtide.formats.trace import Sample
from fairtide.model.events import Measurement, NodeEvent, UsageEvent, object_id
from fairtide.model.limits import MAX_VALUES
from fairtide.model.policy import MINUTE_MS
from fairtide.model.quantity import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY, parse_amounts
from fairtide.simulation.history import Levels
from fairtide.simulation.workload import SOURCE, Pod

SHORTEST_INTERVAL_MS = MINUTE_MS
LONGEST_INTERVAL_MS = 5 * MINUTE_MS


class _Series:
    def __init__(self, samples: Sequence[Sample]) -> None:
        self._samples = samples
        self._offsets = [sample.offset_ms for sample in samples]
        self.gaps = [to - since for since, to in pairwise(self._offsets)] or [LONGEST_INTERVAL_MS]
        # The last sample lasts as long as the one before it.
        self._period_ms = self._offsets[-1] + self.gaps[-1]

    def at(self, offset_ms: int) -> Sample:
        return self._samples[bisect_right(self._offsets, offset_ms % self._period_ms) - 1]


_WHOLE_REQUEST = _Series([Sample(0, 100.0, 100.0)])


class _Gauge:
    """One running pod."""

    def __init__(self, pod: Pod, series: _Series | None, now_ms: int) -> None:
        assert pod.event.shape is not None
        requests = parse_amounts(pod.event.shape.requests)
        self._cpu_request = requests.get(CPU, 0) + requests.get(BATCH_CPU, 0)
        self._memory_request = requests.get(MEMORY, 0) + requests.get(BATCH_MEMORY, 0)
        self._event, self._low = pod.event, _is_revocable(pod)
        self._series, self._start_ms = series or _WHOLE_REQUEST, now_ms
        self._take(self._series.at(0))

    def update(self, now_ms: int) -> None:
        if (sample := self._series.at(now_ms - self._start_ms)) is not self._sample:
            self._take(sample)

    def _take(self, sample: Sample) -> None:
        self._sample = sample
        self.cpu_milli = round(self._cpu_request * sample.cpu_percent / 100)
        self.memory_bytes = round(self._memory_request * sample.memory_percent / 100)
        self.measurement: Measurement = Measurement(
            namespace=self._event.namespace,
            name=self._event.name,
            usage=_quantities(self.cpu_milli, self.memory_bytes),
            low=self._low,
        )


class Meter:
    """An ordinary pod follows its own series or the next in turn, from the start of its run.

    A revocable pod without a series uses all that it requests: the hardest case for its node.
    """

    def __init__(self, usage: Mapping[str, Sequence[Sample]], measured: Levels) -> None:
        self._series = {name: _Series(samples) for name, samples in usage.items()}
        self._turns = cycle(self._series.values())
        finest_ms = min(min(series.gaps) for series in self._series.values())
        self._interval_ms = min(max(finest_ms, SHORTEST_INTERVAL_MS), LONGEST_INTERVAL_MS)
        self._gauges: dict[str, dict[str, _Gauge]] = {}  # by node id and pod id
        self._measured = measured
        self._cpu_milli = self._memory_bytes = 0
        self.due_ms = 0

    def see_node(self, node: NodeEvent) -> None:
        """Start or stop measuring a node. A deleted one's pods have been stopped."""
        if node.deleted:
            self._gauges.pop(object_id(node.cluster, node.name), None)
        else:
            self._gauges.setdefault(object_id(node.cluster, node.name), {})

    def start(self, now_ms: int, node_id: str, pod_id: str, pod: Pod) -> None:
        """A pod has started."""
        series = self._series.get(pod.usage_series)
        if series is None and not _is_revocable(pod):
            series = next(self._turns)
        gauge = self._gauges.setdefault(node_id, {})[pod_id] = _Gauge(pod, series, now_ms)
        self._add(now_ms, gauge.cpu_milli, gauge.memory_bytes)

    def stop(self, now_ms: int, node_id: str, pod_id: str) -> None:
        """A pod has stopped."""
        gauge = self._gauges[node_id].pop(pod_id)
        self._add(now_ms, -gauge.cpu_milli, -gauge.memory_bytes)

    def measure(self, now_ms: int) -> list[UsageEvent]:
        """One event for each node."""
        self.due_ms = now_ms + self._interval_ms
        self._cpu_milli = self._memory_bytes = 0
        events = []
        for node_id, gauges in self._gauges.items():
            cpu_milli = memory_bytes = 0
            for gauge in gauges.values():
                gauge.update(now_ms)
                cpu_milli += gauge.cpu_milli
                memory_bytes += gauge.memory_bytes
            self._add(now_ms, cpu_milli, memory_bytes)
            cluster, _, name = node_id.partition("/")
            events.append(
                UsageEvent(
                    source=SOURCE,
                    time_ms=now_ms,
                    cluster=cluster,
                    name=name,
                    total=_quantities(cpu_milli, memory_bytes),
                    pods=tuple(gauge.measurement for gauge in gauges.values())[:MAX_VALUES],
                )
            )
        return events

    def _add(self, now_ms: int, cpu_milli: int, memory_bytes: int) -> None:
        self._cpu_milli += cpu_milli
        self._memory_bytes += memory_bytes
        self._measured[CPU].set(now_ms, self._cpu_milli / 1000)
        self._measured[MEMORY].set(now_ms, self._memory_bytes)


def _is_revocable(pod: Pod) -> bool:
    assert pod.event.shape is not None
    return BATCH_CPU in pod.event.shape.requests or BATCH_MEMORY in pod.event.shape.requests


def _quantities(cpu_milli: int, memory_bytes: int) -> dict[str, str]:
    return {CPU: f"{cpu_milli}m", MEMORY: str(memory_bytes)}
