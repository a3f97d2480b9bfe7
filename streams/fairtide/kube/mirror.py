"""The way in: every watch of one epoch, and the markers that say how far they can be trusted."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Protocol

from msgspec.structs import replace

from fairtide.formats.groups import namespace_event
from fairtide.formats.metadata import Object, Origin
from fairtide.formats.nodes import topology_event
from fairtide.formats.references import References
from fairtide.formats.times import wall_clock_ms
from fairtide.formats.workloads.kinds import Kind
from fairtide.kube import resources
from fairtide.kube.api import Api
from fairtide.kube.backlog import Backlog
from fairtide.kube.budget_table import BudgetTable
from fairtide.kube.claim_table import ClaimTable
from fairtide.kube.equipment import Equipment
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.holdings import Holdings
from fairtide.kube.nodes import NodeTable
from fairtide.kube.outbox import Outbox
from fairtide.kube.pods import ANY_STORAGE, PodTable
from fairtide.kube.resender import Resender
from fairtide.kube.resources import Resource
from fairtide.kube.settings import Settings
from fairtide.kube.sight import Regained, Sight
from fairtide.kube.tables import EventTable, ObservedTable, ReferenceTable, TappedTable
from fairtide.kube.usage import UsagePoller, UsageTable
from fairtide.kube.volcano_groups import PendingGroups
from fairtide.kube.watch import Table, Watcher
from fairtide.kube.workload_table import Marked, WorkloadTable
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.events import (
    Event,
    NamedEvent,
    NamespaceEvent,
    NodeEvent,
    ObjectKind,
    PodEvent,
    SyncEvent,
)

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
        self.references = references = References(
            settings.kinds, can_provision=not origin.for_first_release, bridged=True
        )
        self.workloads, self.marked = self.references.workloads, Marked()
        self._storage_changed = asyncio.Event()
        self._watchers: dict[Resource, Watcher] = {}
        self._usage = UsageTable(producer, origin)
        self.nodes = NodeTable(
            producer, origin, settings.node_selector, references, self._node_changed
        )
        outbox = Outbox(producer, references)
        self.pods = PodTable(
            origin,
            outbox,
            self.nodes.events,
            self.references,
            settings.adoption,
            listener.pod_changed,
            self._want,
        )
        self.pending_groups = PendingGroups()
        self._backlog = Backlog(self.pods, self.workloads)
        self.claims = ClaimTable(references, self.pods.claims, listener.pod_changed)
        self.sight = Sight(self._watchers)
        self._equipment = Equipment(references, self.nodes, self.pods, outbox)
        self.holdings = Holdings(self.pods.events)
        self._budgets = BudgetTable(origin, producer, self.pods)
        self.resender = Resender(outbox, origin)
        self.resender.follow(ObjectKind.BUDGET, self._budgets.events)
        self.resender.follow(ObjectKind.NODE, self.nodes.sent.events)
        self.resender.follow(ObjectKind.POD, self.pods.events)
        self.resender.follow(ObjectKind.POD, self.pods.gangs.placeholders)
        self.resender.follow(ObjectKind.POD, self.pods.claims.stand_ins.events)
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
                self.markers[kind] = replace(
                    marker, time_ms=max(wall_clock_ms(), marker.time_ms + 1)
                )
                self._producer.send(self.markers[kind])

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._tasks:
            # The namespaces' marker claims the cluster for this epoch, before anything else of it.
            namespaces = self._events(
                ObjectKind.NAMESPACE, namespace_event, self.pending_groups.see_namespace
            )
            await self._sync(ObjectKind.NAMESPACE, {resources.NAMESPACES: namespaces})
            await self._list_equipment()
            # With nodes of this epoch and pods of the last, the cluster takes no work. So no pod
            # is placed, or preempts, on half a list.
            catalog, existing = self.references.catalog, self.references.volumes.existing
            if (catalog.has_devices or existing.has_free) and not self._origin.for_first_release:
                watchers = await self._list_nodes_with_pods()
            else:
                watchers = await self._list_nodes_then_pods()
            self._mark(ObjectKind.GROUP, [])  # only now, since some groups follow from pods
            self._mark(ObjectKind.POD, watchers)
            self._budgets.refresh()  # in the marker's batch, so before any victim is chosen
            self._tasks.create_task(self._budgets.run())
            if not self._origin.for_first_release:
                self._tasks.create_task(self._equipment.run())
                self._tasks.create_task(self._follow_sight_of_devices())
                for needed in self.pods.storage_gaps.unseen:
                    self._tasks.create_task(self._follow_sight_of_storage(needed))
            self._listener.health_changed()
            if interval_s := self._settings.metrics_interval_s:
                poller = UsagePoller(self._api, self._producer, self._origin, self._usage)
                await poller.run(interval_s, self._unmeasured_nodes, self.pods.events.values)

    async def _list_equipment(self) -> None:
        """All that nodes' events rest on."""
        table = self._equipment.table
        tables = {resources.VOLUMES: table("PersistentVolume")}
        if not self._origin.for_first_release:
            tables |= {resource: table(kind) for kind, resource in resources.CATALOG.items()}
            tables[resources.CSI_NODES] = table("CSINode")
            tables[resources.CLAIM_TEMPLATES] = table("ResourceClaimTemplate")
            tables[resources.RESOURCE_CLAIMS] = self.claims
        await self._start(tables)
        if not self._origin.for_first_release:
            self._equipment.set_unseen(self.sight.gap(watching=False))

    async def _list_nodes_then_pods(self) -> list[Watcher]:
        await self._sync(ObjectKind.NODE, {resources.NODES: self.nodes})
        await self._producer.drain(down_to=0)
        return await self._list_pods()

    async def _list_nodes_with_pods(self) -> list[Watcher]:
        """Nodes list what waiting pods ask for, so nothing is sent until both are known."""
        with self._producer.diverting(_follows_the_claim) as events:
            node_watchers = await self._start({resources.NODES: self.nodes})
            watchers = await self._list_pods()
        stand_ins = self.pods.claims.stand_ins.events
        nodes, rest = {}, []
        for event in events:
            if isinstance(event, NodeEvent):
                nodes[event.name] = event
            elif isinstance(event, PodEvent) and event.uid in stand_ins:
                self._producer.send(event)
            else:
                rest.append(event)
        for event in nodes.values():
            self._producer.send(event)
        self._mark(ObjectKind.NODE, node_watchers)
        self._producer.fence()
        for event in rest:
            self._producer.send(event)
        return watchers

    async def _list_pods(self) -> list[Watcher]:
        await self._sync_the_rest()
        if not self._origin.for_first_release:
            for needed in self.pods.storage_gaps.unseen:
                self._equipment.set_storage_unseen(needed, self.sight.gap(needed, watching=False))
        watchers = await self._start({resources.PODS: ObservedTable(self.pods, self._pod_changed)})
        self._backlog.start()
        self._equipment.begin()
        return watchers

    async def _follow_sight_of_devices(self) -> None:
        async for gap in self.sight.gaps(resources.DEVICES, self.references.resource_claims.unseen):
            if not gap and self.references.catalog.has_devices:
                raise Regained  # or pods could preempt while only some nodes have their devices
            self._equipment.set_unseen(gap)

    async def _follow_sight_of_storage(self, needed: tuple[Resource, ...]) -> None:
        async for gap in self.sight.gaps(needed, self.pods.storage_gaps.unseen[needed]):
            if not gap:
                raise Regained  # or pods could be placed while only some nodes have their limits
            self._equipment.set_storage_unseen(needed, gap)

    async def _sync_the_rest(self) -> None:
        groups = {each: self._group_table(each) for each in resources.POD_GROUPS}
        workloads = {
            resources.resource_of(kind): self._workload_table(kind)
            for kind in self._settings.kinds
            if kind.watched
        }
        topologies = self._events(
            ObjectKind.TOPOLOGY, topology_event, self._listener.topology_changed
        )
        referred: dict[Resource, Table] = {
            resources.PRIORITY_CLASSES: self._referred("PriorityClass"),
            resources.CLAIMS: self._equipment.table("PersistentVolumeClaim"),
        }
        self._tasks.create_task(self._follow_storage())
        for kind, resource in resources.STORAGE.items():
            referred[resource] = ReferenceTable(
                kind, self.references, lambda _: self._storage_changed.set()
            )
        await asyncio.gather(
            self._sync_budgets(),
            self._sync(ObjectKind.TOPOLOGY, {resources.TOPOLOGIES: topologies}),
            # Usage gets no marker, which would shut out other senders of it. It expires instead.
            self._start({resources.KOORDINATOR_METRICS: self._usage}),
            self._start(workloads | groups | referred),
        )

    def _group_table(self, resource: Resource) -> Table:
        table = ReferenceTable("PodGroup", self.references, self.pods.group_changed)
        if resource != resources.VOLCANO_GROUPS:
            return table
        if self._settings.dry_run:
            return self._backlog.of_volcano(table)
        return TappedTable(table, self.pending_groups.see_group)

    def _workload_table(self, kind: Kind) -> Table:
        heard = (self._listener.timed_out_workload_changed, self.pods.read_again)
        table = WorkloadTable(kind, self.workloads, self.marked, *heard)
        return self._backlog.of_kind(kind, table) if self._settings.dry_run else table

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
            time_ms=wall_clock_ms(),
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
        return ReferenceTable(kind, self.references, self.pods.read_again)

    async def _follow_storage(self) -> None:
        """Capacities change all the time, and each change bears on every pod with an open claim."""
        while await self._storage_changed.wait():
            self._storage_changed.clear()
            self.pods.read_again(ANY_STORAGE)
            await asyncio.sleep(_STORAGE_INTERVAL_SECONDS)

    def _want(self, name: str) -> None:
        for resource, watcher in self._watchers.items():
            if name in (str(resource), resource.plural, resource.group):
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


def _follows_the_claim(event: Event) -> bool:
    is_marker = isinstance(event, SyncEvent) and event.kind is ObjectKind.NAMESPACE
    return not (is_marker or isinstance(event, NamespaceEvent))
