"""The names that Kueue and Volcano have for a pod's queue and priority class."""

from fairtide.formats import kueue
from fairtide.formats.metadata import Metadata

_VOLCANO_QUEUE_KEYS = ("scheduling.volcano.sh/queue-name", "volcano.sh/queue-name")
_MAX_NAME_CHARACTERS = 253


def foreign_queue(metadata: Metadata) -> str:
    """Of a pod or a workload. Empty if it names none."""
    labels, annotations = metadata.labels, metadata.annotations
    names = (
        labels.get(kueue.QUEUE_NAME) or labels.get(kueue.ADMITTED_QUEUE_NAME),
        *(annotations.get(key) or labels.get(key) for key in _VOLCANO_QUEUE_KEYS),
    )
    return next(filter(None, names), "").strip()[:_MAX_NAME_CHARACTERS]


def kueue_class(metadata: Metadata) -> str:
    """The name of its WorkloadPriorityClass, if any."""
    return metadata.labels.get(kueue.PRIORITY_CLASS, "").strip()[:_MAX_NAME_CHARACTERS]
