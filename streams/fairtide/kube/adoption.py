"""For a dry run: which of the present scheduler's pods count as Fairtide's, and in what queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from fairtide.formats.foreign_queues import VOLCANO_SCHEDULER
from fairtide.formats.metadata import QUEUE_LABEL, QUEUED, Object
from fairtide.formats.pods import Reading, their_queue
from fairtide.formats.references import References
from fairtide.formats.workloads.opt_in import OWNERS_OF_NODE_AGENTS
from fairtide.formats.workloads.take_over import lift_gates
from fairtide.model.events import DEFAULT_QUEUE
from fairtide.model.policy import queue_name_problem

_SYSTEM_NAMESPACE = "kube-system"
_UNNAMED = "fairtide.io/queue-is-a-guess"  # only on the bridge's own copy


@dataclass(frozen=True, kw_only=True)
class Adoption:
    """With no namespaces named, all but kube-system are."""

    namespaces: frozenset[str] = frozenset()
    labels: Mapping[str, str | None] = field(default_factory=dict)  # None matches any value
    queue_label: str = ""
    queues: Mapping[str, str] = field(default_factory=dict)  # by namespace

    def apply(self, raw: Object, scheduler_name: str) -> None:
        """Rewrite the bridge's own copy of a chosen pod, as if it had been written for Fairtide."""
        metadata, spec = raw["metadata"], raw["spec"]
        if spec.get("schedulerName") == scheduler_name or not self._chooses(metadata):
            return
        labels, namespace = metadata.setdefault("labels", {}), metadata["namespace"]
        queue = labels.get(self.queue_label) or self.queues.get(namespace)
        if not queue and QUEUE_LABEL not in labels:
            queue = DEFAULT_QUEUE if spec.get("schedulerName") == VOLCANO_SCHEDULER else namespace
            metadata.setdefault("annotations", {})[_UNNAMED] = ""
        labels.setdefault(QUEUE_LABEL, queue)
        spec["schedulerName"] = scheduler_name
        lift_gates(raw)

    def _chooses(self, metadata: Object) -> bool:
        namespace, labels = metadata["namespace"], metadata.get("labels", {})
        owners = metadata.get("ownerReferences", ())
        return (
            (namespace in self.namespaces if self.namespaces else namespace != _SYSTEM_NAMESPACE)
            and all(
                key in labels and want in (None, labels[key]) for key, want in self.labels.items()
            )
            and not any(owner["kind"] in OWNERS_OF_NODE_AGENTS for owner in owners)
        )


def adopted(reading: Reading, references: References) -> Reading:
    """In Kueue's or Volcano's queue, which only its group or its workload may name."""
    event, pod, membership, lineage = reading
    if _UNNAMED in pod.metadata.annotations:
        queue = their_queue(pod.metadata, membership, lineage, references)
        if not queue_name_problem(queue):
            event = replace(event, queue=queue)
    if QUEUED in event.labels and event.gang:  # all of it is there, and no real pod is among it
        event, membership = (
            replace(event, gang_run=f"{event.gang_run}-queued"),
            membership._replace(roles=()),
        )
    return Reading(event, pod, membership, lineage)
