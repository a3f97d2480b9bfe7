"""What was read from another system's file, in words."""

from collections import Counter
from collections.abc import Iterator

from fairtide.cli.render.output import note
from fairtide.formats.traces.intake import Intake, TraceFormat
from fairtide.formats.traces.reading import Trace
from fairtide.formats.words import counted, some_of
from fairtide.model.policy import Policy

_QUEUES_NAMED = 5
_SOURCES = {
    TraceFormat.SLURM: "sacct's output",
    TraceFormat.SWF: "the Standard Workload Format",
    TraceFormat.ALIBABA: "Alibaba's GPU trace",
}


def intake_lines(intake: Intake) -> Iterator[str]:
    """The totals, and each reason for skipping a row or adjusting a job."""
    rows = counted(intake.rows, "row")
    yield f"read {counted(intake.jobs, 'job')} from {rows} of {_SOURCES[intake.format]}"
    for verb, noun, counts in (
        ("skipped", "row", intake.skipped),
        ("adjusted", "job", intake.adjusted),
    ):
        for each in counts:
            where = f"{'first ' * (each.count > 1)}on line {each.first_line}"
            why = f"{each.reason.sentence} ({each.reason}, {where})"
            yield f"{verb} {counted(each.count, noun)}: {why}"


def note_intake(trace: Trace, policy: Policy) -> None:
    """Said before the simulation, which may take long."""
    if trace.intake is None:
        return
    for line in intake_lines(trace.intake):
        note(line)
    if trace.intake.format is TraceFormat.SWF and len(trace.nodes) == 1:
        note("all processors are on one node, so each job is one pod")
    parents = {name.rpartition(".")[0] for name in policy.queues}
    known = policy.queues.keys() - parents | policy.queue_aliases().keys()
    strays = Counter(job.queue for job in trace.jobs if job.queue not in known)
    if policy.queues and strays:
        names = some_of([name for name, _ in strays.most_common()], _QUEUES_NAMED)
        note(
            f"{counted(strays.total(), 'job')} won't start, since the policy has no leaf queue "
            f"for {names}; list each under queues, or in a queue's aliases"
        )
