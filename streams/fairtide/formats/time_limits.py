"""The time limit that a pod or a Job carries."""

from fairtide.formats.metadata import Metadata
from fairtide.formats.times import parse_time_limit
from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import MAX_RUN_SECONDS

TIME_LIMIT = "fairtide.io/time-limit"
KUEUE_TIME_LIMIT = "kueue.x-k8s.io/max-exec-time-seconds"

_SEPARATORS = str.maketrans("", "", "-_")
_SQUEEZED = TIME_LIMIT.translate(_SEPARATORS)


def time_limit_seconds(metadata: Metadata) -> int:
    """The lesser of the annotation and Kueue's label, or 0. Raises `InputError` for a bad one."""
    annotations, labels = metadata.annotations, metadata.labels
    limits = []
    if TIME_LIMIT in annotations:
        try:
            limits.append(parse_time_limit(annotations[TIME_LIMIT]))
        except InputError as error:
            raise InputError(f"{TIME_LIMIT}: {error}") from None
    elif TIME_LIMIT in labels:
        raise InputError(f"{TIME_LIMIT} must be an annotation, not a label")
    else:
        for key in annotations:
            if key.lower().translate(_SEPARATORS).startswith(_SQUEEZED):
                raise InputError(f"{quoted(key)} is unknown; did you mean {TIME_LIMIT}?")
    if KUEUE_TIME_LIMIT in labels:
        limits.append(_whole_seconds(labels[KUEUE_TIME_LIMIT].strip()))
    elif KUEUE_TIME_LIMIT in annotations:
        raise InputError(f"{KUEUE_TIME_LIMIT} must be a label, not an annotation")
    return min(limits, default=0)


def _whole_seconds(text: str) -> int:
    if not (text.isdecimal() and len(text) < 19 and 1 <= int(text) <= MAX_RUN_SECONDS):
        raise InputError(
            f"{KUEUE_TIME_LIMIT} is {quoted(text)}, not a whole number of seconds from 1 to "
            f"{MAX_RUN_SECONDS:,}; the annotation {TIME_LIMIT} takes 90m, 4h, 2d or 2-12:00:00"
        )
    return int(text)
