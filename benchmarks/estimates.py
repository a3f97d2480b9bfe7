"""How often `explain` gives a trace's waiting jobs a start time, and how often they keep it.

python benchmarks/estimates.py NODES.csv JOBS.csv [--sample 0.25]

Jobs get the rough limits of delay.py. A job is asked about once, if it still waits after the rounds
of the instant at which it was submitted. Its start is its first, whether or not that run finishes.
"""

import argparse
import random
import sys
import time
from collections import deque
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import NamedTuple

from delay import LARGE_GPUS, rough_limits
from msgspec.structs import replace

from fairtide.formats.policy_file import read_policy
from fairtide.formats.trace import read_jobs, read_nodes
from fairtide.model.errors import FairtideError
from fairtide.model.events import object_id
from fairtide.model.quantity import GPU
from fairtide.simulation.simulator import Simulation
from fairtide.simulation.workload import Workload, trace_workload


class Waited(NamedTuple):
    is_large: bool
    was_asked: bool
    estimated_ms: int | None  # this and the next are waits, from submission
    actual_ms: int | None


def ask(workload: Workload, sample: float, seed: int) -> tuple[list[Waited], list[float]]:
    """The jobs that waited, and the CPU seconds of each question."""
    simulation, chance = Simulation(workload), random.Random(f"sample {seed}")
    due = deque(sorted(workload.jobs, key=lambda job: job.pods[0].event.time_ms))
    waited: dict[str, Waited] = {}
    costs_s: dict[int, float] = {}  # by round, since one survey serves all its pods
    while simulation.advance():
        ledger = simulation.ledger
        while due and due[0].pods[0].event.time_ms <= simulation.now_ms:
            job = due.popleft()
            event, estimated_ms = job.pods[0].event, None
            pod = ledger.pods.get(object_id(event.cluster, event.uid))
            if pod is None or pod.line is None:
                continue
            if was_asked := chance.random() < sample:
                began_s = time.process_time()
                start_ms = ledger.survey().starts_ms.get(pod.id)
                costs_s.setdefault(ledger.round, time.process_time() - began_s)
                estimated_ms = None if start_ms is None else start_ms - event.time_ms
            gpus = len(job.pods) * float(pod.profile.quantities.get(GPU, 0))
            waited[job.name] = Waited(gpus >= LARGE_GPUS, was_asked, estimated_ms, None)
    for record in simulation.finish().jobs:
        if record.name in waited and record.start_ms is not None:
            actual_ms = record.start_ms - record.submit_ms
            waited[record.name] = waited[record.name]._replace(actual_ms=actual_ms)
    return list(waited.values()), list(costs_s.values())


def row(title: str, jobs: Sequence[Waited]) -> str:
    asked = sum(job.was_asked for job in jobs)
    ratios = [
        float("inf") if job.actual_ms is None else job.actual_ms / job.estimated_ms
        for job in jobs
        if job.estimated_ms
    ]
    kept = sum(ratio <= 1 for ratio in ratios)
    cells = (
        *(title, f"{len(jobs):,}", f"{asked:,}"),
        f"{len(ratios):,} ({len(ratios) / (asked or 1):.1%})",
        f"{kept:,} ({kept / (len(ratios) or 1):.1%})",
        f"{median(ratios):.2f}" if ratios else "-",
    )
    return f"| {' | '.join(cells)} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nodes", type=Path)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--policy", type=Path)
    parser.add_argument("--sample", type=float, default=1, help="the fraction to ask about")
    parser.add_argument("--seed", type=int, default=0, help="of the limits and the sample")
    arguments = parser.parse_args()
    if not 0 < arguments.sample <= 1:
        parser.error("--sample must be above 0, and at most 1")
    policy = read_policy(arguments.policy)
    jobs = read_jobs(arguments.jobs, levels=policy.topology.levels)
    limited = [
        replace(job, shape=replace(job.shape, time_limit_seconds=seconds))
        for job, seconds in zip(jobs, rough_limits(jobs, arguments.seed), strict=True)
    ]
    workload = trace_workload(read_nodes(arguments.nodes, policy.topology.levels), limited, policy)
    waited, costs_s = ask(workload, arguments.sample, arguments.seed)
    print("| jobs | waited | asked | got an estimate | started by it | median actual / estimated |")
    print("| --- " * 6 + "|")
    print(row(f"all {len(jobs):,}", waited))
    print(row(f"{LARGE_GPUS}+ GPUs", [job for job in waited if job.is_large]))
    if costs_s:
        typical_ms, worst_ms = 1000 * median(costs_s), 1000 * max(costs_s)
        print(f"\nA question took {typical_ms:.0f} ms of CPU, and at most {worst_ms:.0f} ms.")


if __name__ == "__main__":
    try:
        main()
    except FairtideError as error:
        sys.exit(str(error))
