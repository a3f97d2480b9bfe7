"""Writing reclaimed capacity to nodes and to their NUMA zones.

A kubelet admits a pod by its cached copy of the node, and admits all its pods again when it
restarts. So a rise must settle before a pod relies on it, and a node is never left with less than
its pods hold. The ledger's own figure may be lower, and is what places and revokes pods.
"""

import asyncio
import time
from collections.abc import Callable

from fairtide.formats.metadata import Object
from fairtide.kube.api import Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.holdings import Holdings, batch_amounts
from fairtide.kube.orders import Standing
from fairtide.kube.rivalry import Rivalry
from fairtide.kube.work import WorkQueue
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, format_amounts

# Marks an object whose batch resources are Fairtide's. So they are removed even if reclaim was
# turned off while no bridge ran, and are never mistaken for the node's own.
RECLAIMED = "fairtide.io/reclaimed"
SETTLE_SECONDS = 2.0

_NODES_AT_ONCE = 4


def is_marked(raw: Object) -> bool:
    return RECLAIMED in raw["metadata"].get("annotations", ())


def _version(raw: Object) -> int:
    return int(raw["metadata"]["resourceVersion"])


def _covers(amounts: Amounts, needed: Amounts) -> bool:
    return all(amounts.get(name, 0) >= amount for name, amount in needed.items())


class _Node:
    """A node's batch resources, now and lately. What it had before it was first seen is unknown."""

    def __init__(self) -> None:
        self.capacity: Amounts = {}
        self.allocatable: Amounts = {}
        self.marked = False
        self.writing: Amounts | None = None  # on its way, or it may have landed
        self._version = 0
        self._before_rises: list[tuple[float, Amounts]] = []  # each with when the rise settles

    def see(self, raw: Object) -> None:
        """The answer to a write may come before the watch's older states."""
        if _version(raw) <= self._version:
            return
        status, before, now = raw.get("status", {}), self.allocatable, time.monotonic()
        self._version, self.marked = _version(raw), is_marked(raw)
        self.capacity = batch_amounts(status.get("capacity", {}))
        self.allocatable = batch_amounts(status.get("allocatable", {}))
        if not _covers(before, self.allocatable):
            unsettled = (each for each in self._before_rises if now < each[0])
            self._before_rises = [*unsettled, (now + SETTLE_SECONDS, before)]

    def admits(self, needed: Amounts) -> bool:
        now = time.monotonic()
        cached = [amounts for settled_at, amounts in self._before_rises if now < settled_at]
        coming = [] if self.writing is None else [self.writing]
        return all(_covers(each, needed) for each in (*cached, self.allocatable, *coming))


class Advertiser:
    """With reclaim off, it touches only what it wrote itself."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        holdings: Holdings,
        topology_path: Callable[[], str | None],
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("advertise capacity", self._handle, gate, workers=_NODES_AT_ONCE)
        self.holdings = holdings
        holdings.changed = self.queue.add
        self._api = api
        self._desired = desired
        self._topology_path = topology_path
        self._nodes: dict[str, _Node] = {}
        self._topologies: dict[str, Object] = {}
        self._node_rivalry = Rivalry("node", self.queue.add)
        self._zone_rivalry = Rivalry("NodeResourceTopology", self.queue.add)

    def see_node(self, name: str, raw: Object | None) -> None:
        if raw is None:
            self._nodes.pop(name, None)
            self._node_rivalry.forget(name)
        else:
            self._nodes.setdefault(name, _Node()).see(raw)
            self.queue.add(name)

    def see_topology(self, name: str, raw: Object | None) -> None:
        if raw is None:
            self._topologies.pop(name, None)
            self._zone_rivalry.forget(name)
        else:
            self._topologies[name] = max(raw, self._topologies.get(name, raw), key=_version)
            self.queue.add(name)

    def see_standing(self, before: Standing) -> None:
        now = self._desired.standing
        everything = now.policy.reclaim.enabled != before.policy.reclaim.enabled
        for name in self._nodes if everything else now.figures.keys() | before.figures.keys():
            if everything or now.figures.get(name) is not before.figures.get(name):
                self.queue.add(name)

    def admits(self, name: str, needed: Amounts) -> bool:
        """Whether the node's kubelet can be expected to know of so much."""
        return name in self._nodes and self._nodes[name].admits(needed)

    def is_denied(self, name: str, needed: Amounts) -> bool:
        """Whether another controller has left the node with less, and has it to itself for now."""
        paused = self._node_rivalry.is_paused(name)
        return paused and not _covers(self._nodes[name].allocatable, needed)

    async def _handle(self, name: str) -> None:
        try:
            await self._advertise_node(name)
            await self._advertise_zones(name)
        except ApiError as error:
            # After either, the watch brings the object's latest state.
            if not error.outdated:
                raise

    def _wanted(self, name: str) -> Amounts:
        figure, held = self._desired.standing.figures.get(name), self.holdings.on(name)
        lent = batch_amounts((figure and figure.reclaimable) or {})
        return {each: max(lent.get(each, 0), held.get(each, 0)) for each in lent | held}

    async def _advertise_node(self, name: str) -> None:
        node, reclaims = self._nodes.get(name), self._desired.standing.policy.reclaim.enabled
        if node is None:
            return
        node.writing, rivalry = None, self._node_rivalry
        if not (reclaims or node.marked):
            rivalry.forget(name)
            return
        wanted, path = self._wanted(name), f"/api/v1/nodes/{name}/status"
        if (node.capacity, node.allocatable, node.marked) == (wanted, wanted, bool(wanted)):
            return
        if not reclaims and rivalry.was_overwritten(name, node.allocatable):
            # They are another controller's now.
            node.see(await self._api.patch(path, {"metadata": {"annotations": {RECLAIMED: None}}}))
        elif rivalry.may_write(name, node.allocatable):
            values = dict.fromkeys(BATCH_RESOURCES) | format_amounts(wanted)
            patch = {
                "metadata": {"annotations": {RECLAIMED: "true" if wanted else None}},
                "status": {"capacity": values, "allocatable": values},
            }
            node.writing = wanted
            node.see(await self._api.patch(path, patch))
            node.writing = None
            rivalry.wrote(name, wanted)

    async def _advertise_zones(self, name: str) -> None:
        standing, raw, path = (
            self._desired.standing,
            self._topologies.get(name),
            self._topology_path(),
        )
        if raw is None or path is None or name not in self._nodes:
            return
        if not (standing.policy.reclaim.enabled or is_marked(raw)):
            self._zone_rivalry.forget(name)
            return
        figure = standing.figures.get(name)
        figures = {zone.name: zone.resources for zone in figure.zones} if figure else {}
        zones = raw.get("zones") or []
        wanted = [_with_figure(zone, figures.get(zone["name"])) for zone in zones]
        if wanted == zones and is_marked(raw) == bool(figures):
            return
        if self._zone_rivalry.may_write(name, list(map(_zone_amounts, zones))):
            metadata = {
                "resourceVersion": raw["metadata"]["resourceVersion"],  # the list is replaced whole
                "annotations": {RECLAIMED: "true" if figures else None},
            }
            patch = {"metadata": metadata, "zones": wanted}
            patched = await self._api.patch(f"{path}/{name}", patch)
            if name in self._topologies:
                self._topologies[name] = max(patched, self._topologies[name], key=_version)
                self._zone_rivalry.wrote(name, list(map(_zone_amounts, wanted)))


def _zone_amounts(zone: Object) -> Amounts:
    listed = zone.get("resources") or ()
    return batch_amounts({each["name"]: str(each.get("allocatable", "0")) for each in listed})


def _with_figure(zone: Object, figure: dict[str, str] | None) -> Object:
    """The zone with these batch resources or, without a figure, with those that it has at zero."""
    listed, written = (
        {each["name"]: each for each in zone.get("resources") or ()},
        _zone_amounts(zone),
    )
    for name in BATCH_RESOURCES:
        if figure is None and name not in listed:
            continue
        quantity = (figure or {}).get(name, "0")
        if written.get(name) != batch_amounts({name: quantity})[name]:
            values = dict.fromkeys(("capacity", "allocatable", "available"), quantity)
            listed[name] = {"name": name, **values}
    return {**zone, "resources": list(listed.values())} if listed else zone
