"""The names that Kueue and Volcano have for a pod's queue and priority class."""

from collections.abc import Mapping

from fairtide.formats import kueue
from fairtide.formats.metadata import Metadata

VOLCANO_SCHEDULER = "volcano"
VOLCANO_QUEUE_KEYS = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_MAX_NAME_CHARACTERS = 253


def asked_queue(labels: Mapping[str, object], annotations: Mapping[str, object]) -> str:
    """The one that the author of a pod or a workload named. Empty if there is none."""
    names = (
        labels.get(kueue.QUEUE_NAME),
        *(annotations.get(key) or labels.get(key) for key in VOLCANO_QUEUE_KEYS),
    )
    texts = (name.strip() for name in names if isinstance(name, str))
    return next(filter(None, texts), "")[:_MAX_NAME_CHARACTERS]


def foreign_queue(metadata: Metadata) -> str:
    """The one that it asked for, or that Kueue has admitted it to."""
    labels = metadata.labels
    admitted = labels.get(kueue.ADMITTED_QUEUE_NAME, "").strip()[:_MAX_NAME_CHARACTERS]
    return admitted or asked_queue(labels, metadata.annotations)


def kueue_class(metadata: Metadata) -> str:
    """The name of its WorkloadPriorityClass, if any."""
    return metadata.labels.get(kueue.PRIORITY_CLASS, "").strip()[:_MAX_NAME_CHARACTERS]
