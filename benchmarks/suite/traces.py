"""Whole traces through `fairtide simulate`, timed from the command's start to its exit.

Both schedulers get one copy of the trace, changed in two ways. A job that no empty cluster could
hold is left out. And times are rounded up to whole cycle periods, because Fairtide decides whenever
something happens and Armada only once a period: now both see the same instants.
"""

import csv
import json
import math
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from fairtide.formats.trace import GPU_MODEL_LABEL, TraceJob, read_jobs, read_nodes
from fairtide.model.events import NodeEvent
from fairtide.model.quantity import GPU, parse_amounts
from fairtide.model.shape import Shape

from .pool import NODE_CPUS, PERIOD_S
from .process import Run, launch
from .rounds import SCRIPTS, Batch


@dataclass(frozen=True)
class Trace:
    nodes_file: Path
    nodes: list[NodeEvent]
    batches: list[Batch]  # one for each job
    period_s: int
    left_out: int


def files_of(name: str, folder: Path) -> tuple[Path, Path]:
    return folder / f"{name}-nodes.csv", folder / f"{name}-jobs.csv"


def gpu_models(shape: Shape) -> tuple[str, ...]:
    """Those that a trace's job allows; none means any."""
    return shape.node_affinity[0].terms[0].labels[0].values if shape.node_affinity else ()


def kind_of(node: NodeEvent) -> tuple[tuple[tuple[str, str], ...], str]:
    return tuple(node.allocatable.items()), node.labels.get(GPU_MODEL_LABEL, "")


def load(name: str, folder: Path, scale: float) -> Trace:
    """All of the nodes, and that fraction of the jobs, from the top of the file."""
    nodes_file, jobs_file = files_of(name, folder)
    nodes, jobs = read_nodes(nodes_file), read_jobs(jobs_file)
    jobs = jobs[: math.ceil(len(jobs) * scale)]
    kinds = Counter(map(kind_of, nodes))
    batches = [
        Batch(j.queue, j.pods, _rounded_s(j.submit_ms), _rounded_s(j.run_ms), j.shape, j.pods > 1)
        for j in jobs
        if _could_run(j, kinds)
    ]
    # The longest period that delays no job spares Armada rounds in which nothing has happened.
    period_s = math.gcd(*(time_s for each in batches for time_s in (each.submit_s, each.run_s)))
    return Trace(nodes_file, nodes, batches, period_s or PERIOD_S, len(jobs) - len(batches))


def fill(nodes: int, folder: Path) -> Trace:
    """The jobs of the `fill` round, which all end a period later."""
    nodes_file = folder / "fill-nodes.csv"
    rows = (f"node-{number},{NODE_CPUS},256Gi\n" for number in range(nodes))
    nodes_file.write_text("name,cpu,memory\n" + "".join(rows), encoding="utf-8")
    batches = SCRIPTS["fill"](nodes).batches
    jobs = [Batch(each.queue, 1, run_s=PERIOD_S) for each in batches for _ in range(each.count)]
    return Trace(nodes_file, read_nodes(nodes_file), jobs, PERIOD_S, 0)


def measure(trace: Trace, folder: Path, python: Path | str, *, logged: bool) -> Run:
    """It writes every run to a file, as Armada does and, if `logged`, a whole log too."""
    jobs_file = folder / "jobs.csv"
    _write_jobs(trace, jobs_file)
    options = ["--nodes", trace.nodes_file, "--jobs", jobs_file, "--output", "json"]
    with tempfile.TemporaryDirectory(dir=folder) as output:
        options += ["--runs", Path(output, "runs.csv"), *["--log", Path(output, "log")] * logged]
        ended = launch([python, "-m", "fairtide", "simulate", *options])
    if ended.status:
        raise ended.failure("fairtide simulate")
    summary = json.loads("".join(ended.lines))
    runs, preempted = summary["runs"], summary["preempted"]["runs"]
    work = {"placed": runs, "preempted": preempted, "finished": runs - preempted}
    return Run(
        figures={"whole_s": ended.wall_s, "whole_cpu_s": ended.cpu_s},
        work=work | {"rounds": summary["rounds"]},
        cpu_s=ended.cpu_s,
        peak_mib=ended.peak_mib,
    )


def _rounded_s(time_ms: int) -> int:
    return -(-time_ms // (PERIOD_S * 1000)) * PERIOD_S


def _could_run(job: TraceJob, kinds: Counter) -> bool:
    needs, models, room = parse_amounts(job.shape.requests), gpu_models(job.shape), 0
    for (allocatable, model), count in kinds.items():
        if not models or model in models:
            has = parse_amounts(dict(allocatable))
            room += count * min((has.get(r, 0) // n for r, n in needs.items()), default=job.pods)
    return room >= job.pods


def _write_jobs(trace: Trace, path: Path) -> None:
    header = "name queue submit_seconds run_seconds pods cpu memory gpu priority gpu_model"
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(header.split())
        for number, job in enumerate(trace.batches):
            requests = [job.shape.requests.get(name, 0) for name in ("cpu", "memory", GPU)]
            times = job.submit_s, job.run_s
            wishes = job.shape.priority, "|".join(gpu_models(job.shape))
            writer.writerow([f"job-{number}", job.queue, *times, job.count, *requests, *wishes])
