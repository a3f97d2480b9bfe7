"""`fairtide what-if`."""

from contextlib import closing
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import asdict

from fairtide.audit.what_if.comparison import Comparison, Figures, Pair, compare
from fairtide.audit.what_if.recording import Recording, read_recording
from fairtide.cli.commands.simulate import run_workload
from fairtide.cli.common.connection import FromRoundOption, LogOptions, ToRoundOption
from fairtide.cli.render.output import Format, OutputOption, print_json, print_table, say
from fairtide.cli.render.progress import round_progress
from fairtide.cli.render.simulation_tables import SPAN_COLUMNS, percent, span_cells
from fairtide.formats.policy_file import read_policy
from fairtide.formats.readable import human_duration, short_resource
from fairtide.formats.times import format_moment
from fairtide.formats.words import counted, some_of
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent, PolicyEvent
from fairtide.model.policy import SECOND_MS, parse_policy_document
from fairtide.model.reasons import Wait
from fairtide.simulation.history import History, Stop
from fairtide.simulation.spans import Span, spans_of

_QUEUES_NAMED = 5
_IF_ANY = ("timed out", "unstarted")


class Baseline(StrEnum):
    RECORDED = "recorded"
    SIMULATED = "simulated"


def what_if(
    where: LogOptions,
    policy: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The policy to try. Without one, those in the log."),
    ] = None,
    baseline: Annotated[
        Baseline,
        typer.Option(
            case_sensitive=False,
            help="Compare with what happened, or with a simulation under the log's own policies.",
        ),
    ] = Baseline.RECORDED,
    from_round: FromRoundOption = None,
    to_round: ToRoundOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Simulate a log's workload under another policy, and compare waits, shares and preemptions."""
    if policy is None and baseline is Baseline.SIMULATED:
        raise InputError("--baseline simulated needs a --policy to compare it with")
    other = read_policy(policy, where.pool) if policy else None
    with (
        closing(where.open()) as opened,
        round_progress("Reading") as progress,
    ):
        aliases = other.queue_aliases() if other else None
        recording = read_recording(opened, from_round, to_round, progress, aliases)
    before = recording.history
    if baseline is Baseline.SIMULATED:
        before = run_workload(recording.workload(), None, for_report=False)
    after = run_workload(recording.workload(other), None, for_report=False)
    comparison = compare(recording, before, after)
    spans = _spans(recording, before, after)
    if output is Format.JSON:
        topology = {"topology": spans} if spans else {}
        print_json({"pool": opened.pool, "baseline": baseline} | asdict(comparison) | topology)
        return
    span = human_duration((comparison.end_ms - comparison.start_ms) / SECOND_MS)
    rounds = f"Rounds {comparison.first_round}-{comparison.last_round}"
    say(f"{rounds} of pool {opened.pool}: {counted(comparison.total.jobs, 'job')} in {span}.")
    say(f"Each pair is as {baseline}, then simulated under {policy or 'the same policy'}.")
    _print_table(comparison)
    if spans:
        _print_spans(spans)
    say()
    start, end = map(format_moment, (comparison.shares_start_ms, comparison.shares_end_ms))
    window = human_duration((comparison.shares_end_ms - comparison.shares_start_ms) / SECOND_MS)
    say(f"Shares cover the {window} from {start} to {end}.")
    _print_conclusions(comparison)


def _spans(recording: Recording, before: History, after: History) -> dict[str, dict[str, Span]]:
    """Both sides by the same levels: those of the policy that is tried, or else the log's last."""
    policies = [event for event in recording.events if isinstance(event, PolicyEvent)]
    levels = after.topology_levels or parse_policy_document(policies[-1].document).topology.levels
    if not levels:
        return {}
    nodes = [event for event in recording.events if isinstance(event, NodeEvent)]
    baseline, tried = (spans_of(side.runs, nodes, levels) for side in (before, after))
    return {level: {"baseline": baseline[level], "what_if": tried[level]} for level in levels}


def _print_spans(spans: dict[str, dict[str, Span]]) -> None:
    rows = [
        [level, *map(" -> ".join, zip(*map(span_cells, sides.values()), strict=True))]
        for level, sides in spans.items()
    ]
    figures = [name.lower() for name in SPAN_COLUMNS]
    print_table(["level", *figures], rows, title="Domains that gangs spanned", figures=figures)


def _print_table(comparison: Comparison) -> None:
    pairs = [*comparison.queues.items()]
    pairs += [("all queues", comparison.total)] * (len(pairs) > 1)
    totals = _cells(comparison.total.baseline), _cells(comparison.total.what_if)
    shown = [n for n in totals[0] if n not in _IF_ANY or any(side[n] != "0" for side in totals)]
    cells = [(_cells(pair.baseline), _cells(pair.what_if)) for _, pair in pairs]
    widths = {column: max(len(after[column]) for _, after in cells) for column in shown}
    resources = {pair.resource for _, pair in pairs if pair.resource}
    header = ["queue", "jobs", *shown]
    if len(resources) == 1:
        header[header.index("share")] = f"{short_resource(*resources)} share"
    rows = []
    for (name, pair), (before, after) in zip(pairs, cells, strict=True):
        row = {each: f"{before[each]} -> {after[each]:>{widths[each]}}" for each in shown}
        if len(resources) > 1:
            row["share"] = f"{short_resource(pair.resource)} {row['share']}"
        rows.append([name, f"{pair.jobs:,}", *row.values()])
    print_table(header, rows, title="Queues", figures=header[1:])


def _cells(figures: Figures) -> dict[str, str]:
    wait, delay = figures.wait, figures.delay
    return {
        "mean wait": human_duration(wait.mean_seconds) if wait else "-",
        "p95 wait": human_duration(wait.p95_seconds) if wait else "-",
        "mean delay": human_duration(delay.mean_seconds) if delay else "-",
        "share": percent(figures.share),
        "preempted": f"{figures.preemptions:,}",
        "timed out": f"{figures.timed_out:,}",
        "unstarted": f"{figures.never_started:,}",
    }


def _change_seconds(pair: Pair) -> float:
    before, after = pair.baseline.wait, pair.what_if.wait
    return after.mean_seconds - before.mean_seconds if before and after else 0.0


def _print_conclusions(comparison: Comparison) -> None:
    if not comparison.jobs_moved:
        say("Every job starts at the same time in both.")
    changes = {name: _change_seconds(pair) for name, pair in comparison.queues.items()}
    for title, sign in (("Wait less", -1), ("Wait more", 1)):
        ranked = sorted(((sign * change, name) for name, change in changes.items()), reverse=True)
        names = [f"{name} by {human_duration(gap)}" for gap, name in ranked if gap >= 1]
        if names:
            say(f"{title}, on average: {some_of(names, _QUEUES_NAMED)}.")
    for reason, queues in comparison.unstarted.items():
        jobs = counted(queues.total(), "job")
        whose = some_of([name for name, _ in queues.most_common()], _QUEUES_NAMED)
        say(f"Unstarted in the simulation, {jobs} of {whose}: {Wait(reason).sentence} ({reason}).")
    if comparison.estimated_pods:
        pods = counted(comparison.estimated_pods, "pod")
        say(f"The log doesn't show how long {pods} would run, so that is estimated.")
    if not comparison.complete:
        say("Pods were left when the log ended, so the simulation stops there too.")
    if comparison.stop is Stop.LIVELOCK:
        say("The simulation stopped early: jobs were preempted over and over, and none finished.")
