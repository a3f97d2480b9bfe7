"""Keeping nodes' devices, free volumes and attach limits current, and the pods that rest on them.

What takes something is sent at once. Nodes follow in paced passes, and waiting pods after those.
"""

import asyncio
import time
from collections.abc import Callable, Collection, Iterator
from itertools import count

from fairtide.formats.claim_users import VOLUME_CLAIM, ClaimKey
from fairtide.formats.devices.catalog import Catalog
from fairtide.formats.devices.slices import EVERY_NODE
from fairtide.formats.references import References
from fairtide.kube.gang_table import gang_of
from fairtide.kube.nodes import NodeTable
from fairtide.kube.outbox import Outbox
from fairtide.kube.pods import ANY_DEVICES, ANY_STORAGE, PodTable
from fairtide.kube.resources import Resource
from fairtide.kube.tables import ReferenceTable
from fairtide.kube.watch import Table
from fairtide.model.matching import HOSTNAME

_NODES_AT_ONCE = 100  # between turns of the event loop
_SHORTEST_REST_SECONDS = 0.1
_RESTS_FOR_A_PASS = 2  # so that churn takes at most a third of the bridge's time
_REVIEW_SECONDS = 5


class Equipment:
    def __init__(
        self, references: References, nodes: NodeTable, pods: PodTable, outbox: Outbox
    ) -> None:
        self._references = references
        self._catalog = references.catalog
        self._existing = references.volumes.existing
        self._limits = references.volumes.attach_limits
        self._nodes = nodes
        self._pods = pods
        self._outbox = outbox
        self._drivers: set[str] = set()  # those with limits, as pods were read
        self._volume_revision = 0  # as waiting pods were read
        self._is_all_stale = False

    def table(self, kind: str) -> Table:
        """For a kind that nodes or claims rest on."""
        heard: dict[str, Callable[[str], None]] = {
            **dict.fromkeys(Catalog.KINDS, self._catalog_changed),
            **dict.fromkeys(("PersistentVolume", VOLUME_CLAIM), self._volume_changed),
            "CSINode": self._limits_changed,
            "ResourceClaimTemplate": self._template_changed,
        }
        return ReferenceTable(kind, self._references, heard[kind])

    def set_unseen(self, why: str) -> None:
        """While some allocations may be unknown, nodes list no devices and pods say why."""
        claims = self._references.resource_claims
        if why != claims.unseen:
            claims.unseen, self._is_all_stale = why, True
            self._outbox.stale.set()

    def set_storage_unseen(self, needed: tuple[Resource, ...], why: str) -> None:
        """While limits on volumes may be unknown, the pods that they could bear on wait."""
        self._pods.storage_gaps.unseen[needed] = why
        self._read_mounting_pods_again()

    def _read_mounting_pods_again(self) -> None:
        self._pods.read_pods_again(sorted(self._references.users.all_of(VOLUME_CLAIM)))

    def _catalog_changed(self, _: str) -> None:
        self._outbox.stale.set()
        self._pods.claims.pools_changed(self._catalog.take_stale_pools())

    def _volume_changed(self, name: str) -> None:
        if self._existing.revision != self._volume_revision:
            self._outbox.stale.set()
        namespace, _, claim = name.rpartition("/")
        self._pods.claims.volume_claim_changed(namespace, claim)
        self._pods.read_again(name)
        users = self._references.users.of(ClaimKey(VOLUME_CLAIM, namespace, claim))
        self._pods.read_pods_again(uid for uid, user in users.items() if user.is_placeholder)
        for twin in self._existing.take_stale_claims():
            self._volume_changed("/".join(twin))

    def _limits_changed(self, _: str) -> None:
        if self._limits.stale_nodes:
            self._outbox.stale.set()
        if self._limits.drivers.keys() != self._drivers:
            self._drivers = set(self._limits.drivers)
            self._read_mounting_pods_again()

    def _template_changed(self, name: str) -> None:
        self._pods.read_again(name)
        self._model_placeholders_again()

    def _model_placeholders_again(self) -> None:
        """They may have claims that no member has. Reading a member models them afresh."""
        placeholders = self._pods.gangs.placeholders.values()
        claiming = (e for e in placeholders if e.shape and (e.shape.claims or e.shape.blockers))
        for gang in sorted(set(map(gang_of, claiming))):
            self._pods.read_again(gang)

    def begin(self) -> None:
        """All pods have been listed."""
        self._pods.claims.begin()
        self.settle()

    def settle(self) -> None:
        """A whole pass, at once."""
        for _ in self._pass():
            pass

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._review_now_and_then())
            while await self._outbox.stale.wait():
                began_s = time.process_time()
                for _ in self._pass():
                    await asyncio.sleep(0)
                rest_s = _RESTS_FOR_A_PASS * (time.process_time() - began_s)
                await asyncio.sleep(max(_SHORTEST_REST_SECONDS, rest_s))

    async def _review_now_and_then(self) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            self.review()

    def review(self) -> None:
        """Look at what no change to an object brings up."""
        self._pods.claims.expire()
        self._pods.read_pods_again(self._references.refused())
        if self._catalog.has_new_labels:
            self._outbox.stale.set()

    def _pass(self) -> Iterator[None]:
        is_all_stale, self._is_all_stale = self._is_all_stale, False
        if self._catalog.take_news() or is_all_stale:
            self._pods.read_again(ANY_DEVICES)
            self._model_placeholders_again()
        if self._existing.revision != self._volume_revision:
            self._volume_revision = self._existing.revision
            self._pods.read_again(ANY_STORAGE)
        self._outbox.begin_nodes()
        for name, number in zip(sorted(self._take_stale(is_all_stale)), count(1)):
            self._nodes.equip_again(name)
            if not number % _NODES_AT_ONCE:
                yield
        self._outbox.end_nodes()

    def _take_stale(self, is_all_stale: bool) -> Collection[str]:
        nodes, hosts = self._nodes.events, self._existing.take_stale_hosts()
        names = self._catalog.take_stale_nodes() | self._limits.stale_nodes | hosts
        self._limits.stale_nodes.clear()
        if EVERY_NODE in names or (is_all_stale and self._catalog.has_devices):
            return nodes.keys()
        if hosts:
            names.update(name for name, each in nodes.items() if each.labels.get(HOSTNAME) in hosts)
        return names
