"""What acting on one of Fairtide's pods needs."""

from typing import NamedTuple

from fairtide.formats.claim_users import resource_claim_names
from fairtide.formats.metadata import Object
from fairtide.formats.pods import Reading
from fairtide.formats.workloads.index import Lineage
from fairtide.kube.jobs import TRACKING_FINALIZER, is_job
from fairtide.kube.workloads import WorkloadRef, controller_of
from fairtide.model.quantity import MEMORY

# Holds a time of the ledger. No bridge binds a placement made at or before it.
WITHDRAWN_AT = "fairtide.io/withdrawn-at-ms"
# Holds the id of the decision for which its Job was kept from counting it.
UNTRACKED_FOR = "fairtide.io/untracked-for"
QOS_CLASS_LABEL = "koordinator.sh/qosClass"


_NO_LINEAGE = Lineage()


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
    job: WorkloadRef | None  # that controls it
    workload: WorkloadRef | None  # the highest that is known, or else its controller
    created_with: int  # how many pods its workload creates before any runs
    tracked: bool  # its Job will count its end
    untracked: bool  # it won't, by a bridge's doing
    resource_claims: tuple[str | None, ...]  # as `resource_claim_names` gives them
    extended_claim: str  # the one that its status names for its extended resources

    @classmethod
    def of(cls, raw: Object, reading: Reading | None = None) -> "OwnPod":
        metadata, status = raw["metadata"], raw.get("status", {})
        lineage = reading.lineage if reading else _NO_LINEAGE
        has_claims = "resourceClaims" in raw["spec"]
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        scheduled, annotations = conditions.get("PodScheduled", {}), metadata.get("annotations", {})
        withdrawn_at = annotations.get(WITHDRAWN_AT, "")
        nearest = WorkloadRef.of(lineage.known[0]) if lineage.known else None
        roles = sizer.roles if (sizer := lineage.sizer) else ()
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
            nearest if nearest and is_job(nearest) else None,
            _workload_of(metadata, lineage),
            sum(role.at_once for role in roles if not role.stage),
            TRACKING_FINALIZER in metadata.get("finalizers", ()),
            UNTRACKED_FOR in annotations,
            tuple(resource_claim_names(reading.pod)) if reading and has_claims else (),
            status.get("extendedResourceClaimStatus", {}).get("resourceClaimName", ""),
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


def _workload_of(metadata: Object, lineage: Lineage) -> WorkloadRef | None:
    if lineage.known:
        return WorkloadRef.of(lineage.known[-1])
    owner = controller_of(metadata)
    if owner is None or owner["kind"] == "Pod":
        return None
    keys = (owner["uid"], metadata["namespace"], owner["name"], owner["kind"], owner["apiVersion"])
    return WorkloadRef(*keys)
