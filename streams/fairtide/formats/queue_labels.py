"""What is wrong with a queue's label that was written by hand."""

import re

from fairtide.formats.fields import near_name
from fairtide.formats.kueue import QUEUE_NAME
from fairtide.formats.metadata import QUEUE_LABEL, Object, is_label_value
from fairtide.formats.workloads.paths import value_at
from fairtide.formats.workloads.take_over import TAKE_OVER
from fairtide.model.errors import quoted, shortened

_UNFILLED = re.compile(r"<no value>|<nil>|\{\{|\$")


def written_at(raw: Object, path: str) -> Object:
    """Empty unless it is a mapping. Reading the object says if it is malformed."""
    found = value_at(raw, path)
    return found if isinstance(found, dict) else {}


def lack_of_label(mistake: str) -> str:
    """What is said of an object."""
    return f"has no label {QUEUE_LABEL}" + (f" ({mistake})" if mistake else "")


def mistake_in_label(raw: Object, subject: str = "it") -> str:
    """What an object without the label has in its place, if anything."""
    labels = written_at(raw, "metadata.labels")
    if QUEUE_LABEL in labels:
        return f"{subject} has that key without a value" if labels[QUEUE_LABEL] is None else ""
    if QUEUE_LABEL in written_at(raw, "metadata.annotations"):
        return f"{subject} has an annotation of that name"
    if near := near_name(QUEUE_LABEL, [key for key in labels if "/" in key], 0.85):
        return f"{subject} has {shortened(near)}"
    return ""


def lack_of_take_over(raw: Object, subject: str = "it") -> str:
    """Why Kueue's label on an object doesn't send its pods to Fairtide."""
    if QUEUE_NAME not in written_at(raw, "metadata.labels"):
        return ""
    return f"{subject} has Kueue's {QUEUE_NAME}, but its namespace lacks {TAKE_OVER}=true"


def illegal_queue(raw: Object) -> str:
    """What is said of an object whose label an API server would refuse."""
    queue = written_at(raw, "metadata.labels").get(QUEUE_LABEL)
    if not queue or not isinstance(queue, str) or is_label_value(queue):
        return ""
    cause = "a label has up to 63 letters and digits, with `-`, `_` or `.` between them"
    if _UNFILLED.search(queue):
        cause = "it looks like a variable that wasn't filled in"
    return f"has the queue {quoted(queue)}, which Kubernetes would refuse: {cause}"
