"""The sentences about a workload as a whole."""

from collections.abc import Iterator

from msgspec.structs import replace

from fairtide.formats.times import moment_in_words
from fairtide.formats.words import counted
from fairtide.model.reasons import Cause
from fairtide.model.rows import PodState
from fairtide.views.records.pods import Setback, WorkloadView
from fairtide.views.words.explanation import Facts, listed
from fairtide.views.words.setbacks import setback_clause


def worded(workload: WorkloadView, telling: Facts, victim: Facts | None) -> WorkloadView:
    """`victim` is the last of its pods that a preemption ended."""
    subject = f"{workload.kind[:1].upper()}{workload.kind[1:]}" or "Workload"
    subject += f" {workload.namespace}/{workload.name}"
    live = {state: count for state, count in workload.pods.items() if state != PodState.ENDED}
    notes = [*_placeholder_notes(workload)]
    if live:
        gangs = f" in {workload.gangs:,} gangs" if workload.gangs > 1 else ""
        states = ", ".join(f"{count:,} {state}" for state, count in live.items())
        ended = workload.pods.get(PodState.ENDED)
        more = f"; {ended:,} more {'has' if ended == 1 else 'have'} ended" if ended else ""
        sentence = f"{subject} has {counted(sum(live.values()), 'pod')}{gangs}: {states}{more}."
    elif telling.pod.last_state is PodState.PREEMPTED and telling.setback:
        sentence, outlook = _stopped(subject, telling.setback)
        return replace(workload, sentence=sentence, notes=(outlook, *notes))
    elif workload.pods:
        sentence = (
            f"{subject} has no pods now: it ended at {moment_in_words(telling.pod.since_ms)}."
        )
    else:
        sentence = f"{subject} has no pods now."
    if victim and victim.setback and not telling.setback:
        notes.append(f"Its earlier pod {victim.pod.pod} {setback_clause(victim.setback)}.")
    return replace(workload, sentence=sentence, notes=tuple(notes))


def _stopped(subject: str, setback: Setback) -> tuple[str, str]:
    when = moment_in_words(setback.time_ms)
    if setback.reason == Cause.TIMED_OUT:
        return (
            f"{subject} has no pods now: it was stopped at its time limit, at {when}.",
            "If it was suspended for that, it stays so until its owner resumes it.",
        )
    claimant = f" for {setback.claimant}" if setback.claimant else ""
    return (
        f"{subject} has no pods now: it was preempted at {when}{claimant}.",
        "If it was suspended for that, its bridge resumes it, and its new pods wait again.",
    )


def _placeholder_notes(workload: WorkloadView) -> Iterator[str]:
    waiting = workload.placeholders.get(PodState.WAITING, 0)
    if keeping := sum(workload.placeholders.values()) - waiting:
        room = f"{listed(workload.kept) or 'Room'} on {counted(workload.kept_nodes, 'node')}"
        yield f"{room} is kept for {counted(keeping, 'pod')} that it has yet to create."
    if waiting:
        yield f"It also needs room for {counted(waiting, 'pod')} that it has yet to create."
