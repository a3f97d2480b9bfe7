"""The cluster's pods: what was last sent of each, and what acting on Fairtide's own needs."""

from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from fairtide.formats.metadata import Object, Origin
from fairtide.formats.pods import pod_event
from fairtide.formats.references import References
from fairtide.kube.adoption import Adoption
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.jobs import TRACKING_FINALIZER, JobRef, job_of
from fairtide.kube.tables import send_state
from fairtide.kube.withheld import Withheld
from fairtide.kube.work import logger
from fairtide.model.errors import InputError
from fairtide.model.events import GangSpec, Phase, PodEvent
from fairtide.model.quantity import MEMORY
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, Shape

# Holds a time of the ledger. No bridge binds a placement made at or before it.
WITHDRAWN_AT = "fairtide.io/withdrawn-at-ms"
# Holds the id of the decision for which its Job was kept from counting it.
UNTRACKED_FOR = "fairtide.io/untracked-for"
QOS_CLASS_LABEL = "koordinator.sh/qosClass"

_ENDED = {"Succeeded": Phase.SUCCEEDED, "Failed": Phase.FAILED}


class OwnPod(NamedTuple):
    """One of Fairtide's pods, as the API server showed it."""

    uid: str
    namespace: str
    name: str
    version: str
    node: str
    terminating: bool
    withdrawn_at_ms: int
    nominated: str
    reason: str  # of its PodScheduled condition
    message: str
    since: str  # when that condition last changed its status
    ready: bool
    disrupted: bool  # it has the condition DisruptionTarget
    confined: bool  # something limits its memory, even if it is revocable
    job: JobRef | None
    tracked: bool  # its Job will count its end
    untracked: bool  # it won't, by a bridge's doing

    @classmethod
    def of(cls, raw: Object) -> "OwnPod":
        metadata, status = raw["metadata"], raw.get("status", {})
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        scheduled, annotations = conditions.get("PodScheduled", {}), metadata.get("annotations", {})
        withdrawn_at = annotations.get(WITHDRAWN_AT, "")
        return cls(
            metadata["uid"],
            metadata["namespace"],
            metadata["name"],
            metadata["resourceVersion"],
            raw["spec"].get("nodeName", ""),
            "deletionTimestamp" in metadata,
            int(withdrawn_at) if withdrawn_at.isdecimal() and len(withdrawn_at) < 19 else 0,
            status.get("nominatedNodeName", ""),
            scheduled.get("reason", ""),
            scheduled.get("message", ""),
            scheduled.get("lastTransitionTime") or "",
            conditions.get("Ready", {}).get("status") == "True",
            conditions.get("DisruptionTarget", {}).get("status") == "True",
            metadata.get("labels", {}).get(QOS_CLASS_LABEL) == "BE" or _limits_memory(raw["spec"]),
            job_of(metadata),
            TRACKING_FINALIZER in metadata.get("finalizers", ()),
            UNTRACKED_FOR in annotations,
        )

    @property
    def path(self) -> str:
        return f"/api/v1/namespaces/{self.namespace}/pods/{self.name}"

    @property
    def preconditions(self) -> Object:
        """In a request's metadata, these make it fail unless the pod is still just this one."""
        return {"uid": self.uid, "resourceVersion": self.version}


def _limits_memory(spec: Object) -> bool:
    """As a whole, or in every container."""

    def limits(part: Object) -> bool:
        return bool(part.get("resources", {}).get("limits", {}).get(MEMORY, "0") != "0")

    return limits(spec) or all(map(limits, (*spec["containers"], *spec.get("initContainers", ()))))


class _Referrer(NamedTuple):
    raw: bytes  # as JSON, which takes a fraction of the memory
    version: int
    names: tuple[str, ...]


class PodTable:
    """Keyed by uid. `changed` hears of each change to one of Fairtide's pods.

    Another scheduler's pod is withheld until its node is among `nodes`, or a rule can count it.
    """

    def __init__(
        self,
        origin: Origin,
        producer: EventProducer,
        nodes: Collection[str],
        references: References,
        adoption: Adoption | None,
        changed: Callable[[str], None],
    ) -> None:
        self.events: dict[str, PodEvent] = {}
        self.own: dict[str, OwnPod] = {}
        self._origin = origin
        self._producer = producer
        self._withheld = Withheld(nodes)
        self._references = references
        self._adoption = adoption
        self._changed = changed
        self._referrers: dict[str, _Referrer] = {}  # waiting pods that name a claim, group or Job
        self._referrers_of: dict[str, set[str]] = {}
        self._of_job: dict[JobRef, set[str]] = {}

    def key(self, raw: Object) -> str:
        return str(raw["metadata"]["uid"])

    def keys(self) -> Collection[str]:
        return self.events.keys()

    def of_job(self, job: JobRef) -> Iterator[OwnPod]:
        """Those that haven't ended."""
        return (self.own[uid] for uid in self._of_job.get(job, ()))

    def put(self, raw: Object, version: int) -> None:
        scheduler_name = self._origin.scheduler_name
        if self._adoption:
            self._adoption.apply(raw, scheduler_name)
        metadata, spec = raw["metadata"], raw["spec"]
        uid, own = metadata["uid"], spec.get("schedulerName") == scheduler_name
        bound, ended = "nodeName" in spec, raw.get("status", {}).get("phase") in _ENDED
        # Such pods hold no room and want none from Fairtide. The server binds no deleted pod.
        if (not own and (ended or not bound)) or (not bound and "deletionTimestamp" in metadata):
            self.drop(uid, version)
            return
        event = self._read(raw, own)
        if event != self.events.get(uid):
            unsent = uid not in self.events or self._withheld.discard(uid)
            self.events[uid] = event
            if not (unsent and self._withheld.keep(event, version)):
                self._send_late(self._withheld.release_for(event))
                send_state(self._producer, event, version)
        if own:
            self._forget_names(uid)
            if not (bound or ended):
                self._note_names(raw, event, version)
            self._forget_job(uid)
            self.own[uid] = pod = OwnPod.of(raw)
            if pod.job and not ended:
                self._of_job.setdefault(pod.job, set()).add(uid)
            self._changed(uid)

    def drop(self, key: str, version: int) -> None:
        if event := self.events.pop(key, None):
            if not self._withheld.discard(key):
                send_state(self._producer, replace(event, deleted=True), version)
            self._forget_names(key)
            self._forget_job(key)
            self.own.pop(key, None)

    def reveal(self, node: str) -> None:
        """Call it in the same turn as the node's event is sent, so that these are written first."""
        self._send_late(self._withheld.release_on(node))

    def _send_late(self, released: Iterable[tuple[str, int]]) -> None:
        for uid, version in released:
            send_state(self._producer, self.events[uid], version)

    def read_again(self, name: str) -> None:
        """The claim, group or Job of that name has changed. Of equal versions, the later wins."""
        for uid in list(self._referrers_of.get(name, ())):
            raw, version, _ = self._referrers[uid]
            self.put(msgspec.json.decode(raw), version)

    def _read(self, raw: Object, own: bool) -> PodEvent:
        try:
            return replace(pod_event(raw, self._origin, 0, self._references), version=0)
        except InputError as error:
            metadata, origin = raw["metadata"], self._origin
            logger.warning("pod %s/%s: %s", metadata["namespace"], metadata["name"], error)
            return PodEvent(
                source=origin.source,
                time_ms=0,
                cluster=origin.cluster,
                epoch=origin.epoch,
                uid=metadata["uid"],
                namespace=metadata["namespace"],
                name=metadata["name"],
                shape=Shape(
                    foreign=not own, blockers=(Blocker(Wait.UNSUPPORTED, str(error)[:999]),)
                ),
                phase=_ENDED.get(raw.get("status", {}).get("phase"), Phase.PENDING),
                node=raw["spec"].get("nodeName", ""),
            )

    def _note_names(self, raw: Object, event: PodEvent, version: int) -> None:
        if names := tuple({f"{event.namespace}/{name}" for name in _names(raw, event.gang)}):
            _drop_bulk(raw)
            self._referrers[event.uid] = _Referrer(msgspec.json.encode(raw), version, names)
            for name in names:
                self._referrers_of.setdefault(name, set()).add(event.uid)

    def _forget_job(self, uid: str) -> None:
        if (pod := self.own.get(uid)) and pod.job in self._of_job:
            self._of_job[pod.job].discard(uid)
            if not self._of_job[pod.job]:
                del self._of_job[pod.job]

    def _forget_names(self, uid: str) -> None:
        if referrer := self._referrers.pop(uid, None):
            for name in referrer.names:
                self._referrers_of[name].remove(uid)
                if not self._referrers_of[name]:
                    del self._referrers_of[name]


def _drop_bulk(raw: Object) -> None:
    """Every waiting pod of a Job is kept, and nothing reads these parts of it."""
    raw["metadata"].pop("managedFields", None)
    for container in (*raw["spec"]["containers"], *raw["spec"].get("initContainers", ())):
        for key in ("env", "envFrom", "command", "args"):
            container.pop(key, None)


def _names(raw: Object, gang: GangSpec | None) -> Iterator[str]:
    if gang:
        yield gang.name
    if job := job_of(raw["metadata"]):
        yield job.name
    for volume in raw["spec"].get("volumes", ()):
        if claim := volume.get("persistentVolumeClaim"):
            yield claim["claimName"]
        elif "ephemeral" in volume:
            yield f"{raw['metadata']['name']}-{volume['name']}"
