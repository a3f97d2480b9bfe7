"""Kueue's labels and annotations that Fairtide doesn't honour, and what replaces each."""

from collections.abc import Iterator

from fairtide.formats.markers import GANG_MINIMUM, GANG_UNIFORM_LABEL
from fairtide.formats.metadata import Metadata
from fairtide.formats.time_limits import TIME_LIMIT
from fairtide.model.events import GangSpec
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker

_PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME = _PREFIX + "queue-name"
REPLACEMENTS = {
    _PREFIX + "priority-class": "priorityClassName in the pod template",
    _PREFIX + "job-min-parallelism": f"the annotation {GANG_MINIMUM}",
    _PREFIX + "max-exec-time-seconds": f"the annotation {TIME_LIMIT}",
}

_REQUIRED = _PREFIX + "podset-required-topology"
_SLICES = _PREFIX + "podset-slice-required-topology"
_ADMITTED_AS = _PREFIX + "workload"


def topology_blockers(pod: Metadata, gang: GangSpec | None) -> Iterator[Blocker]:
    """Hard demands that nothing meets. Kueue picks the nodes of a pod that it has admitted."""
    if _ADMITTED_AS in pod.annotations:
        return
    for key in (_REQUIRED, _SLICES, _SLICES + "-constraints"):
        level = pod.annotations.get(key, "").strip()
        if level and not (gang and gang.uniform_label == level):
            yield Blocker(
                Wait.UNSUPPORTED, f"{key}; {GANG_UNIFORM_LABEL} keeps a gang in one domain"
            )
