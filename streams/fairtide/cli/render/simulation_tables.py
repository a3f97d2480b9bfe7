"""A summary in words and tables, for the terminal and the page alike."""

from collections import defaultdict
from typing import NamedTuple

from fairtide.cli.render.output import print_table, say
from fairtide.formats.readable import (
    human_duration,
    human_quantity,
    in_reading_order,
    short_resource,
)
from fairtide.formats.words import counted, some_of
from fairtide.model.quantity import BATCH_CPU, MAX_QUANTITY, is_bytes, unflavored
from fairtide.model.reasons import Exclusion, Explained, Wait
from fairtide.simulation.history import ExcludedNodes, Stop, Unfinished
from fairtide.simulation.spans import Span
from fairtide.simulation.summary import JobFigures, Loss, Summary, Waits

MAX_NAMED_JOBS = 10
MAX_EXPLANATIONS = 20
SPAN_COLUMNS = ("Gangs", "In one", "In fewest", "Mean", "Fewest", "Most")

_STOPS = {
    Stop.TIME_UP: " It stopped at the workload's end.",
    Stop.LIVELOCK: " It stopped early: jobs were preempted over and over, and none finished.",
}


class Grid(NamedTuple):
    """A table of plain text. The first column names the row, and the others are figures."""

    title: str
    header: list[str]
    rows: list[list[str]]


class Explanation(NamedTuple):
    """Why some jobs didn't finish."""

    headline: str
    nodes: list[str]


def print_summary(summary: Summary) -> None:
    """Print the outcome, the tables, and why any job is left."""
    say(headline(summary))
    grids = utilisation_grid, queue_grid, wait_grid, recorded_wait_grid, span_grid, preemption_grid
    for make in grids:
        if (grid := make(summary)).rows:
            print_table(grid.header, grid.rows, title=grid.title, figures=grid.header[1:])
    if not summary.preempted.runs:
        say()
        say("Nothing was preempted.")
    if summary.jobs.timed_out:
        say()
        say(time_outs(summary))
    for explanation in explanations(summary):
        say()
        say(explanation.headline)
        for line in explanation.nodes:
            say(f"  {line}")


def amount(resource: str, value: float) -> str:
    """An amount that need not be whole."""
    return human_quantity(resource, f"{min(value, MAX_QUANTITY / 2):.3f}")


def percent(fraction: float | None) -> str:
    """A fraction, if there is one."""
    if fraction is None:
        return "-"
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def headline(summary: Summary) -> str:
    """The outcome in a sentence."""
    return (
        f"{summary.jobs.finished:,} of {counted(summary.jobs.submitted, 'job')} finished in "
        f"{human_duration(summary.end_seconds - summary.start_seconds)} of simulated time and "
        f"{counted(summary.rounds, 'round')}.{_STOPS.get(summary.stop, '')}"
    )


def time_outs(summary: Summary) -> str:
    """The jobs that were stopped at their time limits, and what their last runs held."""
    loss = summary.timed_out
    held = ", ".join(
        f"{short_resource(name)} {_lost(loss, name)}" for name in in_reading_order(loss.fraction)
    )
    jobs = counted(summary.jobs.timed_out, "job")
    return f"{jobs} timed out" + (f", losing {held}." if held else ".")


def utilisation_grid(summary: Summary) -> Grid:
    """One row for each resource."""
    measured = any(use.measured is not None for use in summary.utilisation.values())
    header = ["Resource", "Capacity", "Allocated", "During arrivals"] + ["Measured"] * measured
    rows = [
        [
            short_resource(name),
            amount(name, use.mean_capacity),
            *map(percent, (use.allocated, use.allocated_during_arrivals, use.measured)),
        ][: len(header)]
        for name, use in (
            (name, summary.utilisation[name]) for name in in_reading_order(summary.utilisation)
        )
    ]
    return Grid("Utilisation", header, rows)


def queue_grid(summary: Summary) -> Grid:
    """One row for each queue."""
    header = ["Queue", "Finished", "Share", "Fair share", "Timed out"]
    rows = [
        [
            name,
            _finished(queue.jobs),
            f"{percent(queue.share)} {short_resource(queue.dominant_resource)}".strip(),
            percent(queue.fair_share),
            f"{queue.jobs.timed_out:,}",
        ]
        for name, queue in summary.queues.items()
    ]
    width = len(header) - (not summary.jobs.timed_out)
    return Grid("Queues", header[:width], [row[:width] for row in rows])


def wait_grid(summary: Summary) -> Grid:
    """One row for each queue, and one for all."""
    header = ["Queue", "Mean wait", "p50", "p95", "Mean delay", "p95", "Worst"]
    rows = [[name, *_waits(jobs.wait), *_delays(jobs.delay)] for name, jobs in _by_queue(summary)]
    return Grid("Waits for the first start, and delays until the run that finished", header, rows)


def recorded_wait_grid(summary: Summary) -> Grid:
    """One row for each queue whose jobs' real waits are known, and one for all."""
    header = ["Queue", "Jobs", "Recorded mean", "p50", "p95", "Simulated mean", "p50", "p95"]
    rows = [
        [name, f"{waits.jobs:,}", *_waits(waits.recorded), *_waits(waits.simulated)]
        for name, jobs in _by_queue(summary)
        if (waits := jobs.compared_waits)
    ]
    return Grid("Waits of the same jobs, as recorded and as simulated", header, rows)


def _by_queue(summary: Summary) -> list[tuple[str, JobFigures]]:
    figures = [(name, queue.jobs) for name, queue in summary.queues.items()]
    return figures + [("all queues", summary.jobs)] * (len(figures) > 1)


def span_grid(summary: Summary) -> Grid:
    """One row for each level of the topology."""
    rows = [[level, *span_cells(span)] for level, span in (summary.topology or {}).items()]
    return Grid("Domains that gangs spanned", ["Level", *SPAN_COLUMNS], rows)


def span_cells(span: Span) -> list[str]:
    """As `SPAN_COLUMNS` names them."""
    if not span.gangs:
        return ["0", *"-" * (len(SPAN_COLUMNS) - 1)]
    return [
        f"{span.gangs:,}",
        *map(percent, (span.within_one, span.at_fewest)),
        *(f"{mean:,.2f}" for mean in (span.mean_domains, span.mean_fewest)),
        f"{span.most_domains:,}",
    ]


def preemption_grid(summary: Summary) -> Grid:
    """One row for each cause, and one for all; none if nothing was preempted."""
    resources = in_reading_order(summary.preempted.resource_seconds)
    losses = dict(summary.preempted_by_cause)
    if len(losses) > 1:
        losses["all causes"] = summary.preempted
    header = ["Cause", "Runs", *(f"{short_resource(name)} lost" for name in resources)]
    rows = [
        [cause, f"{loss.runs:,}", *(_lost(loss, name) for name in resources)]
        for cause, loss in losses.items()
    ]
    return Grid("Preemptions", header, rows)


def explanations(summary: Summary) -> list[Explanation]:
    """The jobs left waiting, grouped by why."""
    groups: dict[object, list[Unfinished]] = defaultdict(list)
    for job in summary.unfinished:
        groups[job.started, job.reason, job.detail, job.excluded].append(job)
    ordered = sorted(groups.values(), key=len, reverse=True)
    shown = [_explanation(jobs) for jobs in ordered[:MAX_EXPLANATIONS]]
    if any(len(jobs) > MAX_NAMED_JOBS for jobs in ordered) or len(ordered) > len(shown):
        total = counted(len(summary.unfinished), "job")
        shown.append(Explanation(f"--output json has the reason for each of the {total}.", []))
    return shown


def _explanation(jobs: list[Unfinished]) -> Explanation:
    first = jobs[0]
    names = some_of([job.job for job in jobs], MAX_NAMED_JOBS)
    fate = "never ran again after a preemption" if first.started else "never ran"
    why = _sentence(Wait, first.reason, first.detail)
    return Explanation(f"{names} {fate}: {why}", [_excluded(nodes) for nodes in first.excluded])


def _excluded(nodes: ExcludedNodes) -> str:
    return f"{counted(nodes.nodes, 'node')}: {_sentence(Exclusion, nodes.reason, nodes.detail)}"


def _sentence(names: type[Explained], reason: str, detail: str) -> str:
    return f"{names(reason).sentence} ({reason}{': ' if detail else ''}{detail})"


def _lost(loss: Loss, resource: str) -> str:
    if resource not in loss.fraction:
        return "-"
    hours = _hours(resource, loss.resource_seconds[resource])
    return f"{hours} ({percent(loss.fraction[resource])})"


def _hours(resource: str, resource_seconds: float) -> str:
    size, unit = (2**30, "Gi-h") if is_bytes(resource) else (1, "h")
    hours = resource_seconds / 3_600 / (1_000 if unflavored(resource) == BATCH_CPU else size)
    return f"{hours:,.{0 if hours >= 100 else 1}f} {unit}"


def _finished(jobs: JobFigures) -> str:
    unfinished = jobs.submitted - jobs.finished
    return f"{jobs.finished:,}" + (f" of {jobs.submitted:,}" if unfinished else "")


def _waits(wait: Waits | None) -> list[str]:
    if wait is None:
        return ["-"] * 3
    return list(map(human_duration, (wait.mean_seconds, wait.p50_seconds, wait.p95_seconds)))


def _delays(delay: Waits | None) -> list[str]:
    if delay is None:
        return ["-"] * 3
    return list(map(human_duration, (delay.mean_seconds, delay.p95_seconds, delay.max_seconds)))
