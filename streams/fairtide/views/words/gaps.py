"""Why some usage is not counted."""

from fairtide.formats.times import moment_in_words
from fairtide.views.records.usage import Gap, GapCause


def gap_sentence(gap: Gap) -> str:
    until = moment_in_words(gap.until_ms)
    span = f"before {until}"
    if gap.from_ms is not None:
        span = f"from {moment_in_words(gap.from_ms)} to {until}"
    if gap.cause is GapCause.CLOCK:
        return f"usage {span} is not counted: the scheduler's clock was ahead"
    if gap.cause is GapCause.LOST:
        return f"usage {span} is not counted: the pool was lost, and restored from an export"
    rounds = f"{gap.after_round + 1} to {gap.before_round - 1}"
    return f"usage {span} is not counted: it takes an export of rounds {rounds}"
