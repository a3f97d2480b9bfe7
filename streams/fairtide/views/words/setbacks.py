"""The sentences about a preemption, or a placement that was withdrawn."""

from fairtide.formats.times import moment_in_words
from fairtide.model.hints import cause_in_words
from fairtide.model.reasons import Cause
from fairtide.views.records.pods import Setback


def what_befell(setback: Setback) -> str:
    """Plainly. It follows the pod's name."""
    what = "was preempted" if setback.kind == "preempted" else "lost its place"
    if setback.reason == Cause.TIMED_OUT:
        what = "was stopped"
    if setback.gang_mates:  # which may be only members that the gang can spare
        what += " with its gang" if setback.went_with else " with others of its gang"
    return f"{what}, because {_cause(setback)}"


def setback_details(setback: Setback) -> str:
    """A sentence with what `what_befell` leaves out."""
    details = f"It {_where_and_when(setback)}."
    if setback.went_with:
        details += f" Its own node wasn't needed, but that of {setback.went_with} was,"
        details += " and a gang stops as a whole."
    return details


def setback_clause(setback: Setback) -> str:
    """Both in one, for a pod that has moved on. It follows the pod's name."""
    return f"{_where_and_when(setback)}, because {_cause(setback)}"


def _cause(setback: Setback) -> str:
    return cause_in_words(Cause(setback.reason), of_a_gang=bool(setback.gang_mates))


def _where_and_when(setback: Setback) -> str:
    what = "was preempted from" if setback.kind == "preempted" else "lost its placement on"
    text = f"{what} {setback.node} at {moment_in_words(setback.time_ms)}"
    text += f" for {setback.claimant}" if setback.claimant else ""
    text += f" of queue {setback.claimant_queue}" if setback.claimant_queue else ""
    if mates := setback.gang_mates:
        text += f", with {mates:,} other member{'s' * (mates > 1)} of its gang"
    return text
