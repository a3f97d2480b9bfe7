"""Kueue's labels, annotations and scheduling gates."""

_PREFIX = "kueue.x-k8s.io/"
QUEUE_NAME = _PREFIX + "queue-name"
ADMITTED_QUEUE_NAME = _PREFIX + "local-queue-name"  # Kueue puts it on the pods that it admits
PRIORITY_CLASS = _PREFIX + "priority-class"
MIN_PARALLELISM = _PREFIX + "job-min-parallelism"
MANAGED = _PREFIX + "managed"  # a label and a finalizer of the pods that it queues one by one
GATES = (_PREFIX + "admission", _PREFIX + "topology", _PREFIX + "elastic-job")
DEFAULT_LOCAL_QUEUE = "default"
