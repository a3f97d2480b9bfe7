"""What preemption buys and costs on a trace: the default policy, with preemption on and off.

python benchmarks/preemption.py NODES.csv JOBS.csv
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import GPU
from fairtide.simulation.history import History, JobRecord
from fairtide.simulation.simulator import simulate
from fairtide.simulation.summary import job_figures, summarise
from fairtide.simulation.workload import trace_workload


def figures(history: History) -> dict[str, str]:
    summary = summarise(history)
    gpus = summary.utilisation.get(GPU)
    return {
        "jobs finished": f"{summary.jobs.finished:,} of {summary.jobs.submitted:,}",
        "runs preempted": f"{summary.preempted.runs:,}",
        "GPU time lost": f"{summary.preempted.fraction.get(GPU, 0):.2%}",
        "GPUs allocated during arrivals": f"{(gpus and gpus.allocated_during_arrivals) or 0:.1%}",
        **waits("all jobs", history.jobs),
        **waits("under share", [job for job in history.jobs if job.under_share]),
        **waits("at or over share", [job for job in history.jobs if not job.under_share]),
    }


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
        column = figures(simulate(trace_workload(nodes, jobs, policy)))
        columns.append(column | {"CPU seconds": f"{time.process_time() - started:.0f}"})
    on, off = columns
    print("| | preemption on | off |\n| --- | --- | --- |")
    for name in on:
        print(f"| {name} | {on[name]} | {off[name]} |")


if __name__ == "__main__":
    main()
