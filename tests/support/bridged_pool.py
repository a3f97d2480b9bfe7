"""A bridge's real tables in front of a checked pool. A test plays the server and operators."""

from copy import deepcopy
from itertools import count

from msgspec.structs import replace

from fairtide.formats.metadata import Origin
from fairtide.formats.references import References
from fairtide.formats.times import format_time
from fairtide.kube.claim_table import ClaimTable
from fairtide.kube.equipment import Equipment
from fairtide.kube.nodes import NodeTable
from fairtide.kube.outbox import Outbox
from fairtide.kube.pods import PodTable
from fairtide.kube.tables import ReferenceTable
from fairtide.kube.workload_table import Marked, WorkloadTable
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import ObjectKind, SyncEvent
from support.scenario_pool import Pool

_CLUSTER_WIDE = ("PersistentVolume", "CSINode", "ResourceSlice", "DeviceClass", "DeviceTaintRule")
_EQUIPMENT = (*_CLUSTER_WIDE, "PersistentVolumeClaim", "ResourceClaimTemplate")


def _ignore(*_):
    pass


def node(name, cpu, labels=None, **more):
    room = {"cpu": str(cpu), "pods": "1000", **more}
    metadata = {"name": name, "labels": labels or {}}
    return {"kind": "Node", "metadata": metadata, "status": {"allocatable": room}}


class BridgedPool:
    def __init__(self, *nodes, first_release=False, selector=""):
        self._selector = selector
        self.pool, self.objects, self.sent, self.stopped = Pool(), {}, 0, []
        self._nodes, self._versions, self._epochs = nodes, count(10), count(1)
        self.restart(first_release=first_release)

    def send(self, event):
        self.pool.inbox.append(replace(event, time_ms=self.pool.now_ms))
        self.sent += 1

    def fence(self):
        """Its events are in one order anyway."""

    def restart(self, *, first_release=False, pods_first=False):
        self._origin = origin = Origin(
            epoch=next(self._epochs), bridged=True, for_first_release=first_release
        )
        self.references = references = References(can_provision=not first_release, bridged=True)
        outbox, selector = Outbox(self, references), self._selector
        nodes = NodeTable(self, origin, selector, references, lambda name, _: pods.reveal(name))
        pods = PodTable(origin, outbox, nodes.events, references, None, _ignore, _ignore)
        self.equipment = Equipment(references, nodes, pods, outbox)
        known, marked = references.workloads, Marked()
        self._tables = {
            kind.kind: WorkloadTable(kind, known, marked, _ignore, pods.read_again)
            for kind in known.kinds
        } | {"Pod": pods, "PodGroup": ReferenceTable("PodGroup", references, pods.group_changed)}
        self._tables |= {kind: self.equipment.table(kind) for kind in _EQUIPMENT} | {"Node": nodes}
        self._tables["StorageClass"] = ReferenceTable("StorageClass", references, _ignore)
        self._tables["ResourceClaim"] = ClaimTable(references, pods.claims, _ignore)
        self._listed = next(self._versions)
        for raw in self._nodes:
            nodes.put(raw, self._listed)
        for raw in sorted(self.objects.values(), key=lambda o: (o["kind"] == "Pod") != pods_first):
            self._tables[raw["kind"]].put(deepcopy(raw), self._listed)
        self.equipment.begin()
        self._sync(ObjectKind.GROUP, 1)

    def _sync(self, kind, version):
        about = {"cluster": "default", "epoch": self._origin.epoch}
        self.send(SyncEvent(time_ms=0, kind=kind, version=version, **about))

    def put(self, *objects):
        for raw in objects:
            metadata = raw["metadata"]
            if raw["kind"] not in ("Node", "StorageClass", *_CLUSTER_WIDE):
                metadata.setdefault("namespace", "default")
            metadata["resourceVersion"] = str(version := next(self._versions))
            metadata.setdefault("uid", metadata["name"])
            metadata.setdefault("creationTimestamp", format_time(self.pool.now_ms // 1000 * 1000))
            for reference in metadata.get("ownerReferences", ()):
                reference["uid"] = reference["name"]
            self.objects[metadata["uid"]] = raw
            self._tables[raw["kind"]].put(deepcopy(raw), version)
        return objects[0]

    def set_status(self, name, **status):
        self.put(self.objects[name] | {"status": status})

    def terminate(self, *names):
        for raw in map(self.objects.get, names):
            raw["metadata"]["deletionTimestamp"] = format_time(self.pool.now_ms + 30_000)
            self.put(raw)

    def drop(self, *names):
        for raw in map(self.objects.pop, names):
            table = self._tables[raw["kind"]]
            table.drop(table.key(raw), next(self._versions))

    def run(self, seconds=0):
        """Bind what is placed, until nothing changes, now and after so long."""
        for step_ms in (0, 1000 * seconds):
            self.pool.now_ms += step_ms
            while self._round():
                pass

    def _round(self):
        self.equipment.settle()
        self._sync(ObjectKind.NODE, self._listed)
        self._sync(ObjectKind.POD, self._listed)
        rejections, changes = self.pool.round()
        assert not rejections
        decisions = [each for each in changes if isinstance(each, Decision)]
        self.stopped += [each.uid for each in decisions if each.kind is Kind.PREEMPTED]
        for pod in list(self.pool.ledger.pods.by_id.values()):
            if pod.shown_state == "placed" and (raw := self.objects.get(pod.event.uid)):
                raw["spec"]["nodeName"] = pod.node.name
                self.set_status(pod.event.uid, phase="Running")
        return decisions or self.pool.inbox

    def named(self, state):
        pods = self.pool.ledger.pods.by_id.values()
        return {pod.event.name for pod in pods if pod.shown_state == state}
