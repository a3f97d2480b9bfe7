"""How long a trace's jobs are delayed: from submission to the start of the run that finishes.

python benchmarks/delay.py NODES.csv JOBS.csv [--against 0.1.0]

Figures are means over shuffles of the jobs' names, which break ties, and come from the runs file of
`fairtide simulate`, so that every release is measured alike. The trace's own limits are dropped.
"""

import argparse
import csv
import random
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.policy_file import read_policy
from fairtide.formats.table import format_table
from fairtide.formats.trace import TraceJob, read_jobs
from fairtide.model.errors import FairtideError
from fairtide.model.quantity import BATCH_CPU, BATCH_MEMORY, CPU, GPU, MEMORY
from fairtide.model.shape import TopologyRule

sys.path.insert(0, str(Path(__file__).parents[1] / "tools"))

from releases import RELEASES, ReleaseError

LARGE_GPUS = 8
LIMIT_HOURS = (0.5, 1, 2, 4, 8, 12, 24, 48, 72, 120, 168, 336)
MOST_OVERESTIMATE = 5
COLUMNS = (
    *("name", "queue", "submit_seconds", "run_seconds", "limit_seconds", "pods", "cpu", "memory"),
    *("gpu", "gpu_model", "priority", "priority_class", "revocable"),
    *("topology_required", "topology_preferred", "topology_slices"),
)


class Figures(NamedTuple):
    mean_minutes: float
    large_minutes: float
    worst_minutes: float
    lost_percent: float
    unfinished: float


def shuffled(jobs: Sequence[TraceJob], seed: int) -> list[TraceJob]:
    """The same jobs in the same order, under each other's names."""
    names = [job.name for job in jobs]
    random.Random(seed).shuffle(names)
    return [replace(job, name=name) for job, name in zip(jobs, names, strict=True)]


def rough_limits(jobs: Sequence[TraceJob], seed: int) -> list[int]:
    """Each run time times 5^U, rounded up to a usual limit. One that outlasts them all has none."""
    chance, steps = random.Random(f"limits {seed}"), [int(hours * 3_600) for hours in LIMIT_HOURS]
    limits = []
    for job in jobs:
        guess = job.run_ms / 1000 * MOST_OVERESTIMATE ** chance.random()
        limit = next((step for step in steps if step >= guess), steps[-1])
        limits.append(limit if limit * 1000 >= job.run_ms else 0)
    return limits


def topology_cells(rules: Sequence[TopologyRule]) -> tuple[str, str, str]:
    levels = {rule.preferred: rule.level for rule in rules if not rule.slice_size}
    slices = "|".join(f"{rule.level}={rule.slice_size}" for rule in rules if rule.slice_size)
    return levels.get(False, ""), levels.get(True, ""), slices


def write_jobs(path: Path, jobs: Sequence[TraceJob], limits: Sequence[int]) -> None:
    rows = []
    for job, limit in zip(jobs, limits, strict=True):
        shape, requests = job.shape, job.shape.requests
        revocable = BATCH_CPU in requests
        cpu = f"{requests[BATCH_CPU]}m" if revocable else requests.get(CPU, "")
        memory = requests.get(BATCH_MEMORY if revocable else MEMORY, "")
        models = shape.node_affinity[0].terms[0].labels[0].values if shape.node_affinity else ()
        rows.append(
            (
                *(job.name, job.queue, job.submit_ms / 1000, job.run_ms / 1000, limit or ""),
                *(job.pods, cpu, memory, requests.get(GPU, ""), "|".join(models)),
                *(shape.priority, shape.priority_class, revocable),
                *topology_cells(shape.topology),
            )
        )
    path.write_text(format_table(COLUMNS, rows), encoding="utf-8")


def measure(jobs: Sequence[TraceJob], runs: Path) -> Figures:
    gpus = {job.name: float(job.shape.requests.get(GPU, 0)) for job in jobs}
    starts: dict[str, float] = {}
    held = lost = 0.0
    with runs.open(encoding="utf-8", newline="") as file:
        for run in csv.DictReader(file):
            name = run["job"] if run["job"] in gpus else run["job"].replace("'", "", 1)
            start, end = float(run["start_seconds"]), float(run["end_seconds"])
            held += gpus[name] * (end - start)
            if run["outcome"] == "finished":
                starts[name] = max(start, starts.get(name, start))
            else:
                lost += gpus[name] * (end - start)
    finished = [job for job in jobs if job.name in starts]
    minutes = {job.name: (starts[job.name] - job.submit_ms / 1000) / 60 for job in finished}
    large = [minutes[job.name] for job in finished if job.pods * gpus[job.name] >= LARGE_GPUS]
    return Figures(
        mean_minutes=fmean(minutes.values() or [0]),
        large_minutes=fmean(large or [0]),
        worst_minutes=max(minutes.values(), default=0),
        lost_percent=100 * lost / held if held else 0,
        unfinished=len(jobs) - len(finished),
    )


def simulate(command: Sequence[object], jobs: Sequence[TraceJob], limits: Sequence[int]) -> Figures:
    with tempfile.TemporaryDirectory() as folder:
        trace, runs = Path(folder, "jobs.csv"), Path(folder, "runs.csv")
        write_jobs(trace, jobs, limits)
        words = [*map(str, command), f"--jobs={trace}", f"--runs={runs}"]
        if status := subprocess.run(words, stdout=subprocess.DEVNULL, check=False).returncode:
            sys.exit(status)
        return measure(jobs, runs)


def row(title: str, figures: Figures, base: Figures | None = None) -> str:
    cells = [f"{minutes:,.1f}" for minutes in figures[:3]]
    for index, minutes in enumerate(base[:3] if base else ()):
        cells[index] += f" ({figures[index] / minutes:.2f}x)" if minutes else ""
    cells += [f"{figures.lost_percent:.2f}%", f"{figures.unfinished:g}"]
    return f"| {title} | {' | '.join(cells)} |"


def average(
    title: str, command: Sequence[object], jobs: Sequence[TraceJob], shuffles: int, *, limits: bool
) -> Figures:
    """The mean over the shuffles. Each one's own figures go to standard error."""
    results = []
    for seed in range(shuffles):
        seconds = rough_limits(jobs, seed) if limits else [0] * len(jobs)
        results.append(simulate(command, shuffled(jobs, seed), seconds))
        print(row(f"{title}, shuffle {seed + 1}", results[-1]), file=sys.stderr, flush=True)
    return Figures(*map(fmean, zip(*results, strict=True)))


def main() -> None:
    releases = {release.version: release for release in RELEASES}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nodes", type=Path)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--policy", type=Path, help="for both sides")
    parser.add_argument("--against", choices=releases, help="a release, which gets no limits")
    parser.add_argument("--shuffles", type=int, default=3, metavar="N")
    parser.add_argument("--only", choices=("limits", "no-limits"))
    arguments = parser.parse_args()
    if arguments.shuffles < 1:
        parser.error("--shuffles must be at least 1")
    levels = read_policy(arguments.policy).topology.levels
    jobs, shuffles = read_jobs(arguments.jobs, levels=levels), arguments.shuffles
    options = ["simulate", f"--nodes={arguments.nodes}"]
    options += [f"--policy={arguments.policy}"] if arguments.policy else []
    rows, base = [], None
    if release := releases.get(arguments.against):
        release.install()
        base = average(release.version, [release.program, *options], jobs, shuffles, limits=False)
        rows.append(row(release.version, base))
    command = [sys.executable, "-m", "fairtide", *options]
    for kind, title in (("no-limits", "this tree"), ("limits", "this tree, rough limits")):
        if arguments.only in (None, kind):
            figures = average(title, command, jobs, shuffles, limits=kind == "limits")
            rows.append(row(title, figures, base))
    print(f"| minutes | mean delay | {LARGE_GPUS}+ GPUs | worst | GPU time lost | unfinished |")
    print("| --- " * 6 + "|", *rows, sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (FairtideError, ReleaseError) as error:
        sys.exit(str(error))
