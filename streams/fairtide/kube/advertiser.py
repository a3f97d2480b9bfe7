"""Writing reclaimed capacity to nodes and to their NUMA zones."""

import asyncio
from collections.abc import Callable
from http import HTTPStatus
from typing import NamedTuple

from fairtide.formats.metadata import Object
from fairtide.kube.api import Api, ApiError
from fairtide.kube.board import Board
from fairtide.kube.orders import Standing
from fairtide.kube.work import WorkQueue
from fairtide.model.quantity import BATCH_RESOURCES, Amounts, parse_amounts

# Marks an object whose batch resources are Fairtide's. So they are removed even if reclaim was
# turned off while no bridge ran, and are never mistaken for the node's own.
RECLAIMED = "fairtide.io/reclaimed"

_NODES_AT_ONCE = 4


def is_marked(raw: Object) -> bool:
    return RECLAIMED in raw["metadata"].get("annotations", ())


def _batch(quantities: dict[str, str]) -> Amounts:
    return parse_amounts({name: quantities[name] for name in BATCH_RESOURCES if name in quantities})


class _Advertised(NamedTuple):
    capacity: Amounts
    allocatable: Amounts
    marked: bool


class Advertiser:
    """With reclaim off, it touches only what it wrote itself."""

    def __init__(
        self, api: Api, board: Board, topology_path: Callable[[], str | None], gate: asyncio.Event
    ) -> None:
        self.queue = WorkQueue("advertise capacity", self._handle, gate, workers=_NODES_AT_ONCE)
        self._api = api
        self._board = board
        self._topology_path = topology_path
        self._nodes: dict[str, _Advertised] = {}
        self._topologies: dict[str, Object] = {}
        self._writing: dict[str, asyncio.Lock] = {}

    def see_node(self, name: str, raw: Object | None) -> None:
        if raw is None:
            self._nodes.pop(name, None)
            self._writing.pop(name, None)
            return
        status = raw.get("status", {})
        capacity, allocatable = (_batch(status.get(key, {})) for key in ("capacity", "allocatable"))
        self._nodes[name] = _Advertised(capacity, allocatable, is_marked(raw))
        self.queue.add(name)

    def see_topology(self, name: str, raw: Object | None) -> None:
        if raw is None:
            self._topologies.pop(name, None)
        else:
            self._topologies[name] = raw
            self.queue.add(name)

    def see_standing(self, before: Standing) -> None:
        now = self._board.standing
        everything = now.policy.reclaim.enabled != before.policy.reclaim.enabled
        for name in self._nodes if everything else now.figures.keys() | before.figures.keys():
            if everything or now.figures.get(name) is not before.figures.get(name):
                self.queue.add(name)

    async def advertise_node(self, name: str) -> None:
        """Return once the node's status has the ledger's figure."""
        if name not in self._nodes:
            return
        async with self._writing.setdefault(name, asyncio.Lock()):
            standing, seen = self._board.standing, self._nodes.get(name)
            if seen is None or not (standing.policy.reclaim.enabled or seen.marked):
                return
            figure = standing.figures.get(name)
            quantities = (figure and figure.reclaimable) or {}
            wanted = _Advertised(_batch(quantities), _batch(quantities), bool(quantities))
            if seen == wanted:
                return
            values = {resource: quantities.get(resource) for resource in BATCH_RESOURCES}
            patch = {
                "metadata": {"annotations": {RECLAIMED: "true" if quantities else None}},
                "status": {"capacity": values, "allocatable": values},
            }
            await self._api.patch(f"/api/v1/nodes/{name}/status", patch)
            if self._nodes.get(name) is seen:
                self._nodes[name] = wanted

    async def _handle(self, name: str) -> None:
        try:
            await self.advertise_node(name)
            await self._advertise_zones(name)
        except ApiError as error:
            # After either, the watch brings the object's latest state.
            if error.status not in (HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                raise

    async def _advertise_zones(self, name: str) -> None:
        standing, raw, path = (
            self._board.standing,
            self._topologies.get(name),
            self._topology_path(),
        )
        if raw is None or path is None or name not in self._nodes:
            return
        if not (standing.policy.reclaim.enabled or is_marked(raw)):
            return
        figure = standing.figures.get(name)
        figures = {zone.name: zone.resources for zone in figure.zones} if figure else {}
        zones = raw.get("zones") or []
        wanted = [_with_figure(zone, figures.get(zone["name"])) for zone in zones]
        if wanted != zones or is_marked(raw) != bool(figures):
            metadata = {
                "resourceVersion": raw["metadata"]["resourceVersion"],  # the list is replaced whole
                "annotations": {RECLAIMED: "true" if figures else None},
            }
            await self._api.patch(f"{path}/{name}", {"metadata": metadata, "zones": wanted})


def _with_figure(zone: Object, figure: dict[str, str] | None) -> Object:
    """The zone with these batch resources or, without a figure, with those that it has at zero."""
    listed = {each["name"]: each for each in zone.get("resources") or ()}
    for name in BATCH_RESOURCES:
        if figure is None and name not in listed:
            continue
        quantity = (figure or {}).get(name, "0")
        written = {name: str(listed.get(name, {}).get("allocatable", "0"))}
        if name not in listed or _batch(written) != _batch({name: quantity}):
            values = dict.fromkeys(("capacity", "allocatable", "available"), quantity)
            listed[name] = {"name": name, **values}
    return {**zone, "resources": list(listed.values())} if listed else zone
