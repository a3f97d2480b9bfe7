"""What reclaim gives on a fully requested cluster, with reclaim on and off.

    python benchmarks/reclaim.py USAGE.csv

Each node is filled by ten ordinary pods, which follow series drawn at random from the file. Once
they have been measured, 30-minute revocable jobs of 1% of a node arrive without end, and each uses
all that it requests. Exits with status 1 if a target is missed.
"""

import argparse
import sys
import time
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from random import Random
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.trace import Sample, TraceJob, read_usage
from fairtide.model.events import NodeEvent
from fairtide.model.policy import HOUR_MS, MINUTE_MS, parse_policy
from fairtide.model.quantity import BATCH_CPU, BATCH_MEMORY, CPU, MEMORY
from fairtide.model.shape import Shape
from fairtide.simulation.history import RunOutcome
from fairtide.simulation.simulator import Simulation
from fairtide.simulation.summary import summarise
from fairtide.simulation.workload import trace_job, trace_workload

MIN_GAIN = 2.5
MAX_REVOKED = 0.01

NODE = {CPU: "100", MEMORY: "400Gi"}
TENTH = Shape(requests={CPU: "10", MEMORY: "40Gi"})
HUNDREDTH = Shape(requests={BATCH_CPU: "1000", BATCH_MEMORY: "4Gi"})
SUPPLY_FROM_MS = 5 * MINUTE_MS
WAITING_PER_NODE = 5


class Result(NamedTuple):
    cpu: float
    memory: float
    runs: int
    revoked: int
    cpu_seconds: float


def run(usage: Mapping[str, Sequence[Sample]], nodes: int, hours: int, enabled: bool) -> Result:
    started, until_ms = time.process_time(), hours * HOUR_MS
    series = Random(0).choices(list(usage), k=nodes * 10)
    workload = trace_workload(
        [NodeEvent(time_ms=0, name=f"node-{n}", allocatable=NODE) for n in range(nodes)],
        [
            TraceJob(f"service-{n}", "services", 0, until_ms + 1, 1, TENTH, name)
            for n, name in enumerate(series)
        ],
        parse_policy({"reclaim": {"enabled": enabled}}),
        usage,
    )
    numbers = count(len(series))
    simulation = Simulation(replace(workload, until_ms=until_ms))
    while simulation.advance():
        if simulation.now_ms >= SUPPLY_FROM_MS and not simulation.pods_waiting:
            # These arrive at this same instant, so the supply never runs dry.
            for _, n in zip(range(nodes * WAITING_PER_NODE), numbers, strict=False):
                job = TraceJob(
                    f"batch-{n}", "batch", simulation.now_ms, 30 * MINUTE_MS, 1, HUNDREDTH, ""
                )
                simulation.submit(trace_job(n, job))
    history = simulation.finish()
    use = summarise(history).utilisation
    assert use[CPU].allocated > 0.9999, "the nodes were not fully requested"
    outcomes = [run.outcome for run in history.runs if run.queue == "batch"]
    revoked = outcomes.count(RunOutcome.PREEMPTED)
    return Result(
        cpu=use[CPU].measured or 0.0,
        memory=use[MEMORY].measured or 0.0,
        runs=outcomes.count(RunOutcome.FINISHED) + revoked,
        revoked=revoked,
        cpu_seconds=time.process_time() - started,
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("usage", type=Path)
    parser.add_argument("--nodes", type=int, default=200)
    parser.add_argument("--hours", type=int, default=24)
    arguments = parser.parse_args()
    usage = read_usage(arguments.usage)
    off, on = (run(usage, arguments.nodes, arguments.hours, enabled) for enabled in (False, True))
    print("| reclaim | CPU used | memory used | revocable runs | revoked | CPU seconds |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, each in (("off", off), ("on", on)):
        print(
            f"| {name} | {each.cpu:.1%} | {each.memory:.1%} | {each.runs:,} | {each.revoked:,} "
            f"| {each.cpu_seconds:.0f} |"
        )
    gain, revoked = on.cpu / off.cpu, on.revoked / max(on.runs, 1)
    print(f"\n{gain:.2f} times the CPU utilisation (target: at least {MIN_GAIN})")
    print(f"{revoked:.2%} of revocable runs revoked (target: under {MAX_REVOKED:.0%})")
    return 0 if gain >= MIN_GAIN and revoked < MAX_REVOKED else 1


if __name__ == "__main__":
    sys.exit(main())
