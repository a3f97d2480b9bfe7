"""Which part of a live pool to blame, when its last round may not show it as it is."""

from fairtide.formats.readable import human_duration
from fairtide.views.records.stamps import Culprit, Stamp, Trouble

PATIENCE_MS = 15_000  # a large round or a failover takes less


def trouble_of(stamp: Stamp) -> Trouble | None:
    """Views that don't hear from the log know nothing of the scheduler, so they come first."""
    if (span_ms := stamp.unchecked_ms or 0) > PATIENCE_MS:
        sentence = (
            f"The views haven't heard from the log for {human_duration(span_ms / 1000)}, so there "
            "may be later rounds: `fairtide views` is stopped, behind, or can't reach Kafka."
        )
        return Trouble(cause=Culprit.VIEWS, for_ms=span_ms, sentence=sentence)
    if (span_ms := stamp.stalled_ms or 0) > PATIENCE_MS:
        sentence = (
            "The scheduler is stopped or stuck, so no pod starts: its next round has been due for "
            f"{human_duration(span_ms / 1000)}."
        )
        return Trouble(cause=Culprit.SCHEDULER, for_ms=span_ms, sentence=sentence)
    return None
