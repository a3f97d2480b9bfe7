"""For a dry run: which of the present scheduler's pods count as Fairtide's, and in what queue."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from fairtide.formats.metadata import QUEUE_LABEL, Object
from fairtide.formats.workloads.opt_in import OWNERS_OF_NODE_AGENTS

_SYSTEM_NAMESPACE = "kube-system"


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
        spec["schedulerName"] = scheduler_name
        labels, namespace = metadata.setdefault("labels", {}), metadata["namespace"]
        queue = labels.get(self.queue_label) or self.queues.get(namespace, namespace)
        labels.setdefault(QUEUE_LABEL, queue)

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
