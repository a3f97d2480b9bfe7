"""The way in: every watch of one epoch, and the markers that say how far they can be trusted."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec.structs import replace

from fairtide.formats.groups import namespace_event
from fairtide.formats.metadata import Object, Origin
from fairtide.formats.nodes import topology_event
from fairtide.formats.references import References
from fairtide.kube import resources
from fairtide.kube.api import Api
from fairtide.kube.budget_table import BudgetTable
from fairtide.kube.event_producer import EventProducer, now_ms
from fairtide.kube.holdings import Holdings
from fairtide.kube.nodes import NodeTable
from fairtide.kube.pods import ANY_STORAGE, PodTable
from fairtide.kube.resender import Resender
from fairtide.kube.resources import Resource
from fairtide.kube.settings import Settings
from fairtide.kube.tables import EventTable, ObservedTable, ReferenceTable
from fairtide.kube.usage import UsagePoller, UsageTable
from fairtide.kube.watch import Table, Watcher
from fairtide.kube.workload_table import Marked, WorkloadTable
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.events import NamedEvent, ObjectKind, SyncEvent

_STORAGE_INTERVAL_SECONDS = 1.0


class Listener(Protocol):
    """Hears of what the watches see. An object that is gone comes as None."""

    def pod_changed(self, uid: str) -> None: ...

    def node_changed(self, name: str, raw: Object | None) -> None: ...

    def topology_changed(self, name: str, raw: Object | None) -> None: ...

    def timed_out_workload_changed(self, ref: WorkloadRef, raw: Object) -> None: ...

    def health_changed(self) -> None: ...


class Mirror:
    """The cluster as the ledger has been told of it."""

    def __init__(
        self,
        api: Api,
        producer: EventProducer,
        settings: Settings,
        origin: Origin,
        listener: Listener,
    ) -> None:
        self.markers: dict[ObjectKind, SyncEvent] = {}  # the last sent of each kind
        self._api = api
        self._producer = producer
        self._settings = settings
        self._origin = origin
        self._listener = listener
        self._references = References(settings.kinds, can_provision=not origin.for_first_release)
        self.volumes = self._references.volumes
        self.workloads, self.marked = self._references.workloads, Marked()
        self._storage_changed = asyncio.Event()
        self._watchers: dict[Resource, Watcher] = {}
        self._usage = UsageTable(producer, origin)
        self.nodes = NodeTable(producer, origin, settings.node_selector, self._node_changed)
        self.pods = PodTable(
            origin,
            producer,
            self.nodes.events,
            self._references,
            settings.adoption,
            listener.pod_changed,
            self._want,
        )
        self.holdings = Holdings(self.pods.events)
        self._budgets = BudgetTable(origin, producer, self.pods)
        self.resender = Resender(producer, origin)
        self.resender.follow(ObjectKind.BUDGET, self._budgets.events)
        self.resender.follow(ObjectKind.NODE, self.nodes.sent.events)
        self.resender.follow(ObjectKind.POD, self.pods.events)
        self.resender.follow(ObjectKind.POD, self.pods.gangs.placeholders)
        self.resender.follow(ObjectKind.GROUP, self.pods.gangs.groups)

    @property
    def healthy(self) -> bool:
        """Whether nodes and pods have been listed, and are being watched."""
        return ObjectKind.POD in self.markers and all(
            self._watchers[each].healthy for each in (resources.NODES, resources.PODS)
        )

    def topology_path(self) -> str | None:
        return self._watchers[resources.TOPOLOGIES].path

    def renew(self, kinds: Iterable[ObjectKind]) -> None:
        """Send the markers again as a heartbeat, each later than the last whatever the clock."""
        for kind in kinds:
            if marker := self.markers.get(kind):
                self.markers[kind] = replace(marker, time_ms=max(now_ms(), marker.time_ms + 1))
                self._producer.send(self.markers[kind])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            # The namespaces' marker claims the cluster for this epoch, before anything else of it.
            namespaces = self._events(ObjectKind.NAMESPACE, namespace_event)
            await self._sync(ObjectKind.NAMESPACE, {resources.NAMESPACES: namespaces})
            # With nodes of this epoch and pods of the last, the cluster takes no work. So no pod
            # is placed, or preempts, on half a list.
            await self._sync(ObjectKind.NODE, {resources.NODES: self.nodes})
            await self._producer.drain(down_to=0)
            await self._sync_the_rest()
            pods = ObservedTable(self.pods, self._pod_changed)
            watchers = await self._start({resources.PODS: pods})
            self._mark(ObjectKind.GROUP, [])  # only now, since some groups follow from pods
            self._mark(ObjectKind.POD, watchers)
            self._budgets.refresh()  # in the marker's batch, so before any victim is chosen
            self._tasks.create_task(self._budgets.run())
            self._listener.health_changed()
            if interval_s := self._settings.metrics_interval_s:
                poller = UsagePoller(self._api, self._producer, self._origin, self._usage)
                await poller.run(interval_s, self._unmeasured_nodes, self.pods.events.values)

    async def _sync_the_rest(self) -> None:
        groups: dict[Resource, Table] = {
            each: ReferenceTable("PodGroup", self._references, self.pods.group_changed)
            for each in resources.POD_GROUPS
        }
        heard = (self._listener.timed_out_workload_changed, self.pods.read_again)
        workloads: dict[Resource, Table] = {
            resources.resource_of(kind): WorkloadTable(kind, self.workloads, self.marked, *heard)
            for kind in self._settings.kinds
            if kind.watched
        }
        topologies = self._events(
            ObjectKind.TOPOLOGY, topology_event, self._listener.topology_changed
        )
        referred: dict[Resource, Table] = {
            resources.PRIORITY_CLASSES: self._referred("PriorityClass"),
            resources.VOLUMES: self._referred("PersistentVolume"),
            resources.CLAIMS: self._referred("PersistentVolumeClaim"),
        }
        self._tasks.create_task(self._follow_storage())
        for kind, resource in resources.STORAGE.items():
            referred[resource] = ReferenceTable(
                kind, self._references, lambda _: self._storage_changed.set()
            )
        await asyncio.gather(
            self._sync_budgets(),
            self._sync(ObjectKind.TOPOLOGY, {resources.TOPOLOGIES: topologies}),
            # Usage gets no marker, which would shut out other senders of it. It expires instead.
            self._start({resources.KOORDINATOR_METRICS: self._usage}),
            self._start(workloads | groups | referred),
        )

    async def _sync_budgets(self) -> None:
        if not self._origin.for_first_release:
            await self._sync(ObjectKind.BUDGET, {resources.BUDGETS: self._budgets})

    async def _start(self, tables: dict[Resource, Table]) -> list[Watcher]:
        for resource, table in tables.items():
            self._watchers[resource] = watcher = Watcher(
                self._api, self._producer, resource, table, self._health_changed
            )
            self._tasks.create_task(watcher.run())
        watchers = [self._watchers[resource] for resource in tables]
        for watcher in watchers:
            await watcher.settled.wait()
        return watchers

    async def _sync(self, kind: ObjectKind, tables: dict[Resource, Table]) -> None:
        self._mark(kind, await self._start(tables))

    def _mark(self, kind: ObjectKind, watchers: list[Watcher]) -> None:
        origin, versions = self._origin, [watcher.first_version for watcher in watchers]
        self.markers[kind] = SyncEvent(
            source=origin.source,
            time_ms=now_ms(),
            cluster=origin.cluster,
            kind=kind,
            epoch=origin.epoch,
            version=min(filter(None, versions), default=1),
        )
        self._producer.send(self.markers[kind])

    def _events(
        self,
        kind: ObjectKind,
        read: Callable[[Object, Origin, int], NamedEvent],
        changed: Callable[[str, Object | None], None] = lambda key, raw: None,
    ) -> Table:
        table = EventTable(kind, self._producer, lambda raw: read(raw, self._origin, 0), changed)
        self.resender.follow(kind, table.events)
        return table

    def _referred(self, kind: str) -> ReferenceTable:
        return ReferenceTable(kind, self._references, self.pods.read_again)

    async def _follow_storage(self) -> None:
        """Capacities change all the time, and each change bears on every pod with an open claim."""
        while await self._storage_changed.wait():
            self._storage_changed.clear()
            self.pods.read_again(ANY_STORAGE)
            await asyncio.sleep(_STORAGE_INTERVAL_SECONDS)

    def _want(self, name: str) -> None:
        for resource, watcher in self._watchers.items():
            if name in (str(resource), resource.plural):
                watcher.want()

    def _health_changed(self) -> None:
        forbidden = {str(each) for each, watcher in self._watchers.items() if watcher.forbidden}
        before, self.workloads.forbidden = self.workloads.forbidden, forbidden
        for name in before ^ forbidden:
            self.pods.read_again(name)
        self._listener.health_changed()

    def _pod_changed(self, uid: str) -> None:
        self.holdings.recount(uid)
        self._budgets.see_pod(uid)

    def _node_changed(self, name: str, raw: Object | None) -> None:
        self.pods.reveal(name)
        self._listener.node_changed(name, raw)

    def _unmeasured_nodes(self) -> Iterable[str]:
        return self.nodes.events.keys() - self._usage.events.keys()
