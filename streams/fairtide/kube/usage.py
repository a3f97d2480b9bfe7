"""Usage from the metrics API, for a cluster without Koordinator. It can't be watched."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterable

from msgspec.structs import replace

from fairtide.formats.metadata import Object, Origin
from fairtide.formats.times import parse_time
from fairtide.kube.api import Api, ApiError
from fairtide.kube.outlet import Outlet, now_ms
from fairtide.kube.resources import NODE_METRICS, POD_METRICS
from fairtide.kube.tables import name_key
from fairtide.kube.work import Complaint
from fairtide.model.errors import InputError
from fairtide.model.events import Measurement, PodEvent, UsageEvent
from fairtide.model.quantity import CPU, MEMORY, Amounts, format_amounts, parse_amount

_SAMPLES = 5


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


def _sample(parts: list[Object]) -> tuple[int, int]:
    cpu, memory = (
        sum(parse_amount(name, part["usage"].get(name, "0")) for part in parts)
        for name in (CPU, MEMORY)
    )
    return cpu, memory


class UsagePoller:
    """Sends each node's smoothed usage, with that of its pods."""

    def __init__(self, api: Api, outlet: Outlet, origin: Origin) -> None:
        self._api = api
        self._outlet = outlet
        self._origin = origin
        self._nodes = _Smoother()
        self._pods = _Smoother()
        self._sent: dict[str, UsageEvent] = {}
        self._complain = Complaint("read the metrics API")

    async def run(
        self,
        interval_s: float,
        nodes: Callable[[], Iterable[str]],
        pods: Callable[[], Iterable[PodEvent]],
    ) -> None:
        """Poll for the nodes that `nodes` names at the time."""
        while True:
            try:
                if wanted := set(nodes()):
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
            self._send(self._event(raw, by_node[name], measured[name]))
        for name in self._sent.keys() - wanted:
            self._outlet.send(replace(self._sent.pop(name), deleted=True, version=now_ms()))
        await self._outlet.drain()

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

    def _send(self, event: UsageEvent) -> None:
        if event != self._sent.get(event.name):
            self._sent[event.name] = event
            self._outlet.send(replace(event, version=now_ms()))  # these objects have no version
