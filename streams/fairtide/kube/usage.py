"""Nodes' usage: from Koordinator's `NodeMetric`, or else by polling the metrics API."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable
from itertools import count

from msgspec.structs import replace

from fairtide.formats.metadata import Object, Origin
from fairtide.formats.nodes import usage_event
from fairtide.formats.times import parse_time
from fairtide.kube.api import Api, ApiError
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.resources import NODE_METRICS, POD_METRICS
from fairtide.kube.tables import EventTable, name_key, send_state
from fairtide.kube.work import Complaint
from fairtide.model.errors import InputError
from fairtide.model.events import Measurement, PodEvent, UsageEvent
from fairtide.model.quantity import CPU, MEMORY, Amounts, format_amounts, parse_amount

_SAMPLES = 5


class UsageTable(EventTable[UsageEvent]):
    """`NodeMetric`s, and polled readings of the nodes that have none.

    The ledger holds one usage for a node, and a reading has no `resourceVersion`. So both are
    numbered in the order in which they are sent.
    """

    def __init__(self, producer: EventProducer, origin: Origin) -> None:
        super().__init__("NodeMetric", producer, lambda raw: usage_event(raw, origin))
        self._numbers = count(1)
        self._polled: dict[str, UsageEvent] = {}

    def put(self, raw: Object, version: int) -> None:
        super().put(raw, next(self._numbers))
        if name_key(raw) in self.events:
            self._polled.pop(name_key(raw), None)

    def drop(self, key: str, version: int) -> None:
        super().drop(key, next(self._numbers))

    def put_polled(self, event: UsageEvent) -> None:
        if event.name not in self.events and event != self._polled.get(event.name):
            self._polled[event.name] = event
            send_state(self._producer, event, next(self._numbers))

    def keep_polled(self, names: set[str]) -> None:
        """Withdraw the readings of all other nodes."""
        for name in self._polled.keys() - names:
            gone = replace(self._polled.pop(name), deleted=True)
            send_state(self._producer, gone, next(self._numbers))


class _Smoother:
    """Over the last few samples: the mean of CPU, and the peak of memory, which can't be shared."""

    def __init__(self) -> None:
        self._samples: dict[str, deque[tuple[int, int]]] = {}

    def smooth(self, latest: dict[str, tuple[int, int]]) -> dict[str, Amounts]:
        self._samples = {key: self._samples.get(key) or deque(maxlen=_SAMPLES) for key in latest}
        smoothed = {}
        for key, samples in self._samples.items():
            samples.append(latest[key])
            cpus, memories = zip(*samples, strict=True)
            smoothed[key] = {CPU: -(-sum(cpus) // len(cpus)), MEMORY: max(memories)}
        return smoothed


def _sample(parts: list[Object] | None) -> tuple[int, int]:
    cpu, memory = (
        sum(parse_amount(name, part["usage"].get(name, "0")) for part in parts or ())
        for name in (CPU, MEMORY)
    )
    return cpu, memory


class UsagePoller:
    """Sends each node's smoothed usage, with that of its pods."""

    def __init__(
        self, api: Api, producer: EventProducer, origin: Origin, table: UsageTable
    ) -> None:
        self._api = api
        self._producer = producer
        self._origin = origin
        self._nodes = _Smoother()
        self._pods = _Smoother()
        self._table = table
        self._complain = Complaint("read the metrics API")

    async def run(
        self,
        interval_s: float,
        nodes: Callable[[], Iterable[str]],
        pods: Callable[[], Iterable[PodEvent]],
    ) -> None:
        """Poll for the nodes that `nodes` names at the time."""
        while True:
            wanted = set(nodes())
            self._table.keep_polled(wanted)
            try:
                if wanted:
                    await self._poll(wanted, pods)
            except (ApiError, InputError) as error:  # the figures go stale, and are withdrawn
                self._complain(error)
            await asyncio.sleep(interval_s)

    async def _poll(self, wanted: set[str], pods: Callable[[], Iterable[PodEvent]]) -> None:
        node_path, pod_path = [await each.locate(self._api) for each in (NODE_METRICS, POD_METRICS)]
        if not node_path or not pod_path:
            return
        listed = (await self._api.get(node_path))["items"] or ()
        nodes = {name: raw for raw in listed if (name := name_key(raw)) in wanted}
        listed = (await self._api.get(pod_path))["items"] or ()
        by_pod = self._pods.smooth({name_key(raw): _sample(raw["containers"]) for raw in listed})
        by_node = self._nodes.smooth({name: _sample([raw]) for name, raw in nodes.items()})
        measured: dict[str, list[tuple[PodEvent, Amounts]]] = {name: [] for name in nodes}
        for pod in pods():
            if pod.node in measured and (usage := by_pod.get(f"{pod.namespace}/{pod.name}")):
                measured[pod.node].append((pod, usage))
        for name, raw in nodes.items():
            self._table.put_polled(self._event(raw, by_node[name], measured[name]))
        await self._producer.drain()

    def _event(
        self, raw: Object, total: Amounts, pods: list[tuple[PodEvent, Amounts]]
    ) -> UsageEvent:
        system = {r: max(0, total[r] - sum(usage[r] for _, usage in pods)) for r in total}
        return UsageEvent(
            source=self._origin.source,
            time_ms=parse_time(raw["timestamp"]),
            cluster=self._origin.cluster,
            epoch=self._origin.epoch,
            name=name_key(raw),
            total=format_amounts(total),
            system=format_amounts(system),
            pods=tuple(
                Measurement(namespace=pod.namespace, name=pod.name, usage=format_amounts(usage))
                for pod, usage in pods
            ),
        )
