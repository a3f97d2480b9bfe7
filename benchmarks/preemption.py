"""What preemption buys and costs on a trace: the default policy, with preemption on and off.

python benchmarks/preemption.py NODES.csv JOBS.csv
"""

import argparse
import heapq
import math
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from fairtide.formats.trace import TraceJob, read_jobs, read_nodes
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import GPU
from fairtide.simulation.history import History, JobRecord
from fairtide.simulation.simulator import simulate
from fairtide.simulation.summary import job_figures, summarise
from fairtide.simulation.workload import trace_workload


def figures(history: History, trace: Sequence[TraceJob]) -> dict[str, str]:
    summary = summarise(history)
    gpus = summary.utilisation.get(GPU)
    return {
        "jobs finished": f"{summary.jobs.finished:,} of {summary.jobs.submitted:,}",
        "runs preempted": f"{summary.preempted.runs:,}",
        "GPU time lost": f"{summary.preempted.fraction.get(GPU, 0):.2%}",
        "GPUs allocated during arrivals": f"{(gpus and gpus.allocated_during_arrivals) or 0:.1%}",
        "GPU-hours short of fair shares": f"{shortfall_gpu_hours(history):,.0f}",
        **waits("all jobs", history.jobs),
        **waits("within share", list(within_share(history, trace))),
        **waits("under share", [job for job in history.jobs if job.under_share]),
        **waits("at or over share", [job for job in history.jobs if not job.under_share]),
    }


def shortfall_gpu_hours(history: History) -> float:
    """What queues were entitled to and had use for, but didn't hold, judged minute by minute."""
    minutes = (history.end_ms - history.start_ms) // 60_000
    period = (history.start_ms, history.end_ms, minutes)
    capacity = history.capacity[GPU].means(*period)
    short = 0.0
    for queue, levels in history.allocated.items():
        shares, held = history.fair_share[queue].means(*period), levels[GPU].means(*period)
        short += sum(max(s * c - h, 0) for s, c, h in zip(shares, capacity, held, strict=True))
    return short / 60


def within_share(history: History, trace: Sequence[TraceJob]) -> Iterator[JobRecord]:
    """Jobs that, with their queue's earlier unfinished ones, fit in an equal part of the GPUs."""
    gpus = {job.name: job.pods * int(job.shape.requests.get(GPU, 0)) for job in trace}
    part = history.capacity[GPU].value / len({job.queue for job in trace})
    asked: Counter[str] = Counter()
    ends: list[tuple[float, str, int]] = []
    for job in sorted(history.jobs, key=lambda job: (job.submit_ms, job.name)):
        while ends and ends[0][0] <= job.submit_ms:
            _, queue, freed = heapq.heappop(ends)
            asked[queue] -= freed
        asked[job.queue] += gpus[job.name]
        heapq.heappush(ends, (job.finish_ms or math.inf, job.queue, gpus[job.name]))
        if asked[job.queue] <= part:
            yield job


def waits(label: str, jobs: Sequence[JobRecord]) -> dict[str, str]:
    result = job_figures(jobs)
    rows = {f"{label}: jobs": f"{len(jobs):,}"}
    for name, spread in (("wait", result.wait), ("delay", result.delay)):
        rows[f"{label}: {name} mean, p95 (min)"] = (
            f"{spread.mean_seconds / 60:,.1f}; {spread.p95_seconds / 60:,.1f}" if spread else "-"
        )
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("nodes", type=Path)
    parser.add_argument("jobs", type=Path)
    arguments = parser.parse_args()
    nodes, jobs = read_nodes(arguments.nodes), read_jobs(arguments.jobs)
    columns = []
    for mode in ("all", "none"):
        started = time.process_time()
        policy = parse_policy({"preemption": {"mode": mode}})
        column = figures(simulate(trace_workload(nodes, jobs, policy)), jobs)
        columns.append(column | {"CPU seconds": f"{time.process_time() - started:.0f}"})
    on, off = columns
    print("| | preemption on | off |\n| --- | --- | --- |")
    for name in on:
        print(f"| {name} | {on[name]} | {off[name]} |")


if __name__ == "__main__":
    main()
