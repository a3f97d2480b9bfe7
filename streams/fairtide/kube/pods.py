"""The cluster's pods: what was last sent of each, and what must be read again when."""

from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec.structs import replace

from fairtide.formats.claim_users import User, gang_of_placeholders, volume_claim_names
from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Object, Origin
from fairtide.formats.pods import Reading, read_pod
from fairtide.formats.references import References
from fairtide.formats.roster import Roster
from fairtide.kube.adoption import Adoption, adopted
from fairtide.kube.claim_links import ClaimLinks
from fairtide.kube.event_producer import Sender
from fairtide.kube.gang_table import GangTable
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.referrers import Referrers
from fairtide.kube.resources import CSI_NODES, RESOURCE_CLAIMS
from fairtide.kube.storage_gaps import StorageGaps
from fairtide.kube.tables import send_state
from fairtide.kube.withheld import Withheld
from fairtide.kube.work import logger
from fairtide.kube.workloads import WorkloadRef
from fairtide.model.errors import InputError
from fairtide.model.events import Phase, PodEvent
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, Shape

ANY_STORAGE = "(storage)"  # stands for every storage class, driver and capacity
ANY_DEVICES = "(devices)"  # stands for every slice and device class
_ENDED = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}


class PodTable:
    """Keyed by uid. `changed` hears of each change to one of Fairtide's pods.

    Another scheduler's pod is withheld until its node is among `nodes`, or a rule can count it.
    `lacks` is told the resource, such as `jobsets.jobset.x-k8s.io`, or API group that a pod needs.
    """

    def __init__(
        self,
        origin: Origin,
        producer: Sender,
        nodes: Collection[str],
        references: References,
        adoption: Adoption | None,
        changed: Callable[[str], None],
        lacks: Callable[[str], None],
    ) -> None:
        self.events: dict[str, PodEvent] = {}
        self.own: dict[str, OwnPod] = {}
        self.made_up: set[str] = set()  # by a dry run, so that no list has them
        # Of unbound pods that await volumes: the namespace and name of each claim.
        self.late_claims: dict[str, list[tuple[str, str]]] = {}
        self.gangs = GangTable(Roster(origin, references), producer)
        self.claims = ClaimLinks(origin, producer, nodes, references, self.read_pods_again)
        self.storage_gaps = StorageGaps(references.volumes)
        self._origin = origin
        self._producer = producer
        self._withheld = Withheld(nodes)
        self._references = references
        self._adoption = adoption
        self._changed = changed
        self._lacks = lacks
        self._referrers = Referrers()
        self._of_workload: dict[WorkloadRef, set[str]] = {}
        self._versions: dict[str, int] = {}  # of the pods in gangs
        self._rerun_if_deleted: set[str] = set()

    def key(self, raw: Object) -> str:
        return str(raw["metadata"]["uid"])

    def keys(self) -> Collection[str]:
        return self.events.keys() - self.made_up

    def put_made_up(self, raw: Object, version: int) -> None:
        self.put(raw, version)
        if (uid := self.key(raw)) in self.events:
            self.made_up.add(uid)

    def drop_made_up(self, uid: str, version: int, *, failed: bool) -> None:
        """`failed` says that no real pod will take its place."""
        if uid in self.made_up:
            self.made_up.remove(uid)
            if failed:
                self.events[uid] = replace(self.events[uid], phase=Phase.FAILED)
            self.drop(uid, version)

    def of_workload(self, workload: WorkloadRef, *, ended: bool = False) -> Iterator[OwnPod]:
        """Of a pod's `job` or its `workload`: those that haven't ended, or else those that have."""
        uids = self._of_workload.get(workload, ())
        return (self.own[uid] for uid in uids if self.events[uid].ended is ended)

    def put(self, raw: Object, version: int) -> None:
        scheduler_name = self._origin.scheduler_name
        if self._adoption:
            self._adoption.apply(raw, scheduler_name)
        metadata, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
        uid, own = metadata["uid"], spec.get("schedulerName") == scheduler_name
        bound, ended = "nodeName" in spec, status.get("phase") in _ENDED
        nominated = status.get("nominatedNodeName") and not self._origin.for_first_release
        # Such pods hold no room and want none from Fairtide. The server binds no deleted pod.
        is_idle = not own and (ended or not (bound or nominated))
        if is_idle or (not bound and "deletionTimestamp" in metadata):
            self.drop(uid, version)
            return
        keys = () if ended else self.claims.keys_in(raw)
        touched = self.claims.enter(uid, keys, User(own, bound))
        event, reading = self._read(raw, own)
        if keys and not reading:  # its event can't account for their devices
            self.claims.enter(uid, keys, User(is_own=False, is_bound=bound))
        if own:
            event = self._enter_in_gang(event, reading, version)
        self._send(event, version)
        if touched:
            self.claims.settle(touched)
        if own:
            self._keep_own(raw, reading, version, has_claims=bool(keys))
        elif keys:
            self._referrers.put(uid, raw, version, ())
        self.read_pods_again(self._references.users.take_outdated())

    def _keep_own(
        self, raw: Object, reading: Reading | None, version: int, *, has_claims: bool
    ) -> None:
        self._forget(uid := raw["metadata"]["uid"])
        if reading and not reading.event.ended:
            if (names := self._note_names(reading)) or has_claims:
                self._referrers.put(uid, raw, version, names)
        else:
            self._references.release(uid)
            if reading and _is_rerun_if_deleted(reading):
                self._rerun_if_deleted.add(uid)
        self.own[uid] = pod = OwnPod.of(raw, reading)
        for workload in filter(None, {pod.job, pod.workload}):
            self._of_workload.setdefault(workload, set()).add(uid)
        self._changed(uid)

    def drop(self, key: str, version: int) -> None:
        if key in self.events:
            touched = self.claims.enter(key, (), User(is_own=False, is_bound=False))
            event = self.events.pop(key)
            if key in self._rerun_if_deleted:  # its success no longer counts for its gang
                event = replace(event, phase=Phase.FAILED)
            if not self._withheld.discard(key):
                send_state(self._producer, replace(event, deleted=True), version)
            self.claims.settle(touched)
            self._references.release(key)
            self._forget(key)
            was_own = self.own.pop(key, None)
            if self._versions.pop(key, None) is not None:
                self.gangs.drop(key)
                self._settle_gangs()
            if was_own:
                self._changed(key)

    def _send(self, event: PodEvent, version: int) -> None:
        if event != self.events.get(uid := event.uid):
            unsent = uid not in self.events or self._withheld.discard(uid)
            self.events[uid] = event
            if not (unsent and self._withheld.keep(event, version)):
                self._send_late(self._withheld.release_for(event))
                send_state(self._producer, event, version)

    def _enter_in_gang(self, event: PodEvent, reading: Reading | None, version: int) -> PodEvent:
        """Its gang's group and placeholders are sent first, or it could start without them."""
        if reading and event.gang:
            self._versions[event.uid] = version
            self.gangs.put(reading)
        elif self._versions.pop(event.uid, None) is not None:
            self.gangs.drop(event.uid)
        self._settle_gangs(but=event.uid)
        return self.gangs.roster.with_run(event)

    def _settle_gangs(self, but: str = "") -> None:
        for uid, run in self.gangs.settle():
            if uid != but:
                self._send(replace(self.events[uid], gang_run=run), self._versions[uid])

    def group_changed(self, name: str) -> None:
        """The `PodGroup` of that `namespace/name` has."""
        self.gangs.roster.note_group(*name.split("/"))
        self._settle_gangs()
        self.read_again(name)

    def reveal(self, node: str) -> None:
        """Call it in the same turn as the node's event is sent, so that these are written first."""
        self._send_late(self._withheld.release_on(node))
        self.claims.stand_ins.reveal(node)

    def _send_late(self, released: Iterable[tuple[str, int]]) -> None:
        for uid, version in released:
            send_state(self._producer, self.events[uid], version)

    def read_again(self, name: str) -> None:
        """An object of that name, which pods may refer to, has changed."""
        self.read_pods_again(self._referrers.of(name))
        if name == ANY_STORAGE:
            self.read_pods_again(sorted(self._references.users.placeholders))

    def read_pods_again(self, uids: Iterable[str]) -> None:
        """Of equal versions, the later wins."""
        for uid in list(uids):
            if kept := self._referrers.get(uid):
                self.put(*kept)
            elif gang := gang_of_placeholders(uid):
                self.gangs.roster.remodel(*gang)
                self._settle_gangs()

    def _read(self, raw: Object, own: bool) -> tuple[PodEvent, Reading | None]:
        try:
            reading = read_pod(raw, self._origin, 0, self._references)
            if self._adoption and own:
                reading = adopted(reading, self._references)
            if reading.pod.spec.volumes and (blocked := self.storage_gaps.blocked(reading)):
                self._lacks(CSI_NODES.group)
                reading = blocked
            return replace(reading.event, version=0), reading
        except InputError as error:
            metadata, origin = raw["metadata"], self._origin
            logger.warning("pod %s/%s: %s", metadata["namespace"], metadata["name"], error)
            blocker = Blocker(Wait.UNSUPPORTED, str(error)[:999])
            event = PodEvent(
                source=origin.source,
                time_ms=0,
                cluster=origin.cluster,
                epoch=origin.epoch,
                uid=metadata["uid"],
                namespace=metadata["namespace"],
                name=metadata["name"],
                shape=Shape(foreign=not own, blockers=(blocker,)),
                phase=_ENDED.get(raw.get("status", {}).get("phase"), Phase.PENDING),
                node=raw["spec"].get("nodeName", ""),
            )
            return event, None

    def _note_names(self, reading: Reading) -> tuple[str, ...]:
        event, gang, unseen = reading.event, reading.event.gang, reading.lineage.unseen
        needs_group = gang and not (gang.size or gang.minimum or reading.membership.group)
        if unseen:
            self._lacks(str(unseen.kind))
        elif gang and needs_group and (event.namespace, gang.name) not in self._references.groups:
            self._lacks("podgroups")
        return tuple({*_names(reading), *self._note_claims(reading)})

    def _note_claims(self, reading: Reading) -> Iterator[str]:
        event, volumes = reading.event, self._references.volumes
        if event.node:
            return
        for entry in reading.pod.spec.resource_claims:
            if self._references.resource_claims.unseen:
                self._lacks(RESOURCE_CLAIMS.group)
            yield from (ANY_DEVICES, f"{event.namespace}/{entry.resource_claim_template_name}")
        if not reading.pod.spec.volumes:
            return
        keys = [(event.namespace, name) for name, _ in volume_claim_names(reading.pod)]
        if event.shape and event.shape.awaits_volumes:
            self.late_claims[event.uid] = keys
        if any((claim := volumes.claims.get(key)) and not claim.spec.volume_name for key in keys):
            self._lacks("storageclasses")
            yield ANY_STORAGE

    def _forget(self, uid: str) -> None:
        self.late_claims.pop(uid, None)
        self._rerun_if_deleted.discard(uid)
        if pod := self.own.get(uid):
            for workload in filter(None, {pod.job, pod.workload}):
                unindex(self._of_workload, workload, uid)
        self._referrers.drop(uid)


def _is_rerun_if_deleted(reading: Reading) -> bool:
    """Unlike a Job, an operator that makes its own pods knows of a success only by the pod."""
    event, owner, known = reading.event, reading.pod.metadata.owner, reading.lineage.known
    if not (event.gang and event.phase is Phase.SUCCEEDED and owner and known):
        return False
    return known[0].kind.gang and known[0].uid == owner.uid


def _names(reading: Reading) -> Iterator[str]:
    """Of the objects that its event rests on. Once it is bound, only its gang can still change."""
    event, lineage = reading.event, reading.lineage
    may_regroup = lineage.known and (event.gang or reading.membership.is_alone)
    if event.node and not (lineage.unseen or may_regroup):
        return
    names = [*lineage.names, *(name for name, _ in volume_claim_names(reading.pod))]
    yield from (f"{event.namespace}/{name}" for name in names)
    if lineage.unseen:
        yield str(lineage.unseen.kind)
    if event.gang:
        yield f"{event.namespace}/{event.gang.name}"
        yield reading.pod.spec.priority_class_name  # which it may have from its workers
