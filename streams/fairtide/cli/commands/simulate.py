"""`fairtide simulate`: a trace through the scheduler, in simulated time."""

import os
from collections.abc import Mapping
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from fairtide.cli.render.output import Format, OutputOption, note, print_json
from fairtide.cli.render.policy_notes import note_absent_resources
from fairtide.cli.render.progress import progress_bar
from fairtide.cli.render.simulation_page import render_report
from fairtide.cli.render.simulation_tables import print_summary
from fairtide.cli.render.trace_notes import note_intake
from fairtide.formats.policy_file import read_policy
from fairtide.formats.readable import human_duration
from fairtide.formats.trace import TraceJob, read_usage
from fairtide.formats.traces.reading import read_any_trace
from fairtide.formats.words import some_of
from fairtide.log.folder.log import FolderLog
from fairtide.log.folder.manifest import MANIFEST_NAME, topic_path
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent
from fairtide.model.policy import SECOND_MS, Policy
from fairtide.model.quantity import BATCH_CPU
from fairtide.simulation.history import History, format_runs
from fairtide.simulation.simulator import Simulation
from fairtide.simulation.summary import summarise
from fairtide.simulation.workload import Workload, trace_workload

_INSTANTS_BETWEEN_UPDATES = 20
_NODES_NAMED = 3


def simulate(
    jobs: Annotated[
        Path,
        typer.Option(
            metavar="FILE",
            help="The output of `sacct --parsable2`, an SWF log, Alibaba's pod list, or CSV with "
            "the columns name, queue, submit_seconds, run_seconds, limit_seconds, pods, "
            "array_size, cpu, memory, gpu, gpu_model, priority, priority_class, revocable, "
            "usage_series, topology_required, topology_preferred, topology_slices.",
        ),
    ],
    nodes: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="The output of `scontrol show nodes` or `sinfo --Node`, slurm.conf, Alibaba's "
            "node list, or CSV with the columns name, cpu, memory, gpu, gpu_model, pods, and the "
            "policy's topology.levels. An SWF log needs none.",
        ),
    ] = None,
    policy: Annotated[
        Path | None, typer.Option(metavar="FILE", help="The policy, in YAML.")
    ] = None,
    usage: Annotated[
        Path | None,
        typer.Option(
            metavar="CSV",
            help="Usage to replay. Columns: series, seconds, cpu_percent, memory_percent.",
        ),
    ] = None,
    log: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the log, in a new or empty folder.")
    ] = None,
    runs: Annotated[
        Path | None, typer.Option(metavar="CSV", help="Write one row for each run of each pod.")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page of charts.")
    ] = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Run a trace of jobs through the scheduler in simulated time, and show who got what."""
    _check_outputs(
        {"--nodes": nodes, "--jobs": jobs, "--policy": policy, "--usage": usage},
        {"--runs": runs, "--report": report},
        log,
    )
    workload = read_trace(nodes, jobs, policy, usage)
    history = run_workload(workload, log, for_report=bool(report))
    summary = summarise(history, workload.intake)
    if runs:
        runs.write_text(format_runs(history.runs), encoding="utf-8")
    if report:
        report.write_text(render_report(history, summary), encoding="utf-8")
    if output is Format.JSON:
        print_json(summary)
    else:
        print_summary(summary)


def read_trace(
    nodes: Path | None, jobs: Path, policy: Path | None, usage: Path | None = None
) -> Workload:
    """The workload in these files."""
    rules, series = read_policy(policy), read_usage(usage) if usage else None
    trace = read_any_trace(nodes, jobs, rules, frozenset(series) if series else None)
    note_intake(trace, rules)
    note_absent_resources(rules, trace.nodes)
    _note_empty_cells(trace.nodes, rules.topology.levels)
    _note_surprises(trace.jobs, rules, measured=series is not None)
    return replace(trace_workload(trace.nodes, trace.jobs, rules, series), intake=trace.intake)


def run_workload(workload: Workload, folder: Path | None, *, for_report: bool) -> History:
    """Simulate, on a new log in the folder if there is one. A terminal shows the progress."""
    with ExitStack() as stack:
        log = None
        if folder:
            log = stack.enter_context(closing(FolderLog.create(folder, group_commits=True)))
        simulation = Simulation(workload, log, entitlements=for_report)
        show = stack.enter_context(progress_bar("Simulating"))
        start_ms, jobs, instants = simulation.now_ms, len(workload.jobs), count()
        while simulation.advance():
            if show and next(instants) % _INSTANTS_BETWEEN_UPDATES == 0:
                ended, elapsed_s = simulation.jobs_ended, (simulation.now_ms - start_ms) / SECOND_MS
                show(f"{ended:,}/{jobs:,} jobs, {human_duration(elapsed_s)}", ended / max(jobs, 1))
        return simulation.finish()


def _note_empty_cells(nodes: list[NodeEvent], levels: tuple[str, ...]) -> None:
    """A spreadsheet saves merged cells so, with the value in their first row alone."""
    for level in levels:
        lacking = [node.name for node in nodes if level not in node.labels]
        if 0 < len(lacking) < len(nodes):
            note(
                f"the column {level} is empty for {some_of(lacking, _NODES_NAMED)}; "
                "such nodes take no job that asks for topology"
            )


def _note_surprises(jobs: list[TraceJob], policy: Policy, *, measured: bool) -> None:
    if any(BATCH_CPU in job.shape.requests for job in jobs):
        lacking = ["--usage"] * (not measured)
        lacking += ["`reclaim: {enabled: true}` in the policy"] * (not policy.reclaim.enabled)
        if lacking:
            note(f"revocable jobs run on reclaimed capacity, which needs {' and '.join(lacking)}")
    classes = {job.shape.priority_class for job in jobs} - {"", *policy.priority_classes}
    if classes:
        note(f"the policy has no priority class {min(classes)!r}, so its jobs keep their priority")


def _check_outputs(
    inputs: Mapping[str, Path | None], files: Mapping[str, Path | None], log: Path | None
) -> None:
    """Refuse now what would fail after the simulation, or destroy an input or a log."""
    if log and log.exists() and (not log.is_dir() or any(log.iterdir())):
        raise InputError(f"--log: {log} already exists; a log needs a new or empty folder")
    taken = {_identity(path): flag for flag, path in inputs.items() if path}
    for flag, path in files.items():
        if path is None:
            continue
        if (other := taken.setdefault(_identity(path), flag)) != flag:
            raise InputError(f"{flag}: {path} is also the file of {other}")
        if problem := _write_problem(path, log):
            raise InputError(f"{flag}: can't write {path}: {problem}")


def _log_files(folder: Path) -> list[Path]:
    return [folder / MANIFEST_NAME, *(topic_path(folder, topic) for topic in Topic)]


def _identity(path: Path) -> object:
    if not path.exists():
        return os.path.realpath(path)
    status = path.stat()
    return status.st_dev, status.st_ino


def _write_problem(path: Path, log: Path | None) -> str:
    target = Path(os.path.realpath(path))
    if log:
        folder = Path(os.path.realpath(log))
        if target.is_relative_to(folder) or folder.is_relative_to(target):
            return "it overlaps the folder of --log"
        if folder.is_relative_to(target.parent) and not target.parent.exists():
            return ""  # making the log makes its folder
    if path.is_dir():
        return "it is a folder"
    if path.exists():
        if target.with_name(MANIFEST_NAME).exists() and target in _log_files(target.parent):
            return "it is part of a log"
        return "" if os.access(path, os.W_OK) else "permission denied"
    if not target.parent.is_dir():
        return "its folder doesn't exist"
    return "" if os.access(target.parent, os.W_OK) else "permission denied"
