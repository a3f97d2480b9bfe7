"""Kueue's labels, and what replaces those that Fairtide doesn't honour."""

from fairtide.formats.markers import GANG_MINIMUM
from fairtide.formats.time_limits import TIME_LIMIT

_PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME = _PREFIX + "queue-name"
ADMITTED_QUEUE_NAME = _PREFIX + "local-queue-name"  # Kueue puts it on the pods that it admits
PRIORITY_CLASS = _PREFIX + "priority-class"
REPLACEMENTS = {
    _PREFIX + "job-min-parallelism": f"the annotation {GANG_MINIMUM}",
    _PREFIX + "max-exec-time-seconds": f"the annotation {TIME_LIMIT}",
}
