"""Kueue's labels and annotations that Fairtide doesn't honour, and what replaces each."""

from fairtide.formats.markers import GANG_MINIMUM
from fairtide.formats.time_limits import TIME_LIMIT

_PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME = _PREFIX + "queue-name"
REPLACEMENTS = {
    _PREFIX + "priority-class": "priorityClassName in the pod template",
    _PREFIX + "job-min-parallelism": f"the annotation {GANG_MINIMUM}",
    _PREFIX + "max-exec-time-seconds": f"the annotation {TIME_LIMIT}",
}
