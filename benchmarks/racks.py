"""What asking for a rack buys a trace's gangs, and what it costs in delay.

python benchmarks/racks.py NODES.csv JOBS.csv [--rack-nodes 8] [--rules none preferred required]

Nodes are put in racks in the file's order. Under `none` the policy has no levels.
Figures are means over shuffles of the jobs' names, and delays are measured as in `delay.py`.
"""

import argparse
import gc
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from delay import LARGE_GPUS, measure, shuffled
from msgspec.structs import replace

from fairtide.formats.trace import TraceJob, read_jobs, read_nodes
from fairtide.model.errors import FairtideError
from fairtide.model.events import NodeEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import TopologyRule
from fairtide.simulation.history import format_runs
from fairtide.simulation.simulator import simulate
from fairtide.simulation.spans import spans_of
from fairtide.simulation.workload import trace_workload

RACK = "rack"
GC_THRESHOLDS = (100_000, 20, 20)  # those of the `fairtide` command
RULES = {
    "none": None,
    "preferred": TopologyRule(RACK, preferred=True),
    "required": TopologyRule(RACK),
}
COLUMNS = {
    "gangs in one rack": "{:.1%}",
    "in the fewest": "{:.1%}",
    "mean racks": "{:.2f}",
    "mean delay, minutes": "{:,.1f}",
    f"{LARGE_GPUS}+ GPUs": "{:,.0f}",
    "worst": "{:,.0f}",
    "GPU time lost": "{:.2f}%",
    "unfinished": "{:g}",
    "CPU": "{:.0f} s",
}


def in_racks(nodes: Sequence[NodeEvent], rack_nodes: int) -> list[NodeEvent]:
    return [
        replace(node, labels=node.labels | {RACK: f"rack-{number // rack_nodes:05}"})
        for number, node in enumerate(nodes)
    ]


def with_rule(job: TraceJob, rule: TopologyRule) -> TraceJob:
    return replace(job, shape=replace(job.shape, topology=(rule,))) if job.pods > 1 else job


def run(
    nodes: Sequence[NodeEvent], jobs: Sequence[TraceJob], rule: TopologyRule | None
) -> list[float]:
    """A figure for each of `COLUMNS`."""
    policy = parse_policy({"topology": {"levels": [RACK]}} if rule else {})
    jobs = [with_rule(job, rule) for job in jobs] if rule else jobs
    started_s = time.process_time()
    history = simulate(trace_workload(nodes, jobs, policy))
    cpu_s = time.process_time() - started_s
    span = spans_of(history.runs, nodes, [RACK])[RACK]
    if not span.gangs:
        raise FairtideError("no gang ran, so there is nothing to compare")
    with tempfile.TemporaryDirectory() as folder:
        (runs := Path(folder, "runs.csv")).write_text(format_runs(history.runs), encoding="utf-8")
        return [span.within_one, span.at_fewest, span.mean_domains, *measure(jobs, runs), cpu_s]


def row(title: str, figures: Sequence[float]) -> str:
    return f"| {title} | {' | '.join(map(str.format, COLUMNS.values(), figures))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("nodes", type=Path)
    parser.add_argument("jobs", type=Path)
    parser.add_argument("--rack-nodes", type=int, default=8, metavar="N")
    parser.add_argument("--shuffles", type=int, default=3, metavar="N")
    parser.add_argument("--rules", nargs="+", choices=RULES, default=list(RULES), help="for gangs")
    arguments = parser.parse_args()
    if min(arguments.rack_nodes, arguments.shuffles) < 1:
        parser.error("--rack-nodes and --shuffles must be at least 1")
    gc.set_threshold(*GC_THRESHOLDS)
    nodes = in_racks(read_nodes(arguments.nodes), arguments.rack_nodes)
    jobs = read_jobs(arguments.jobs)
    sides = {title: RULES[title] for title in arguments.rules}
    results: dict[str, list[list[float]]] = {title: [] for title in sides}
    for seed in range(arguments.shuffles):
        for title, rule in sides.items():
            results[title].append(figures := run(nodes, shuffled(jobs, seed), rule))
            print(row(f"{title}, shuffle {seed + 1}", figures), file=sys.stderr, flush=True)
    print(f"| rule | {' | '.join(COLUMNS)} |", "| --- " * (len(COLUMNS) + 1) + "|", sep="\n")
    for title, each in results.items():
        print(row(title, [fmean(column) for column in zip(*each, strict=True)]))


if __name__ == "__main__":
    try:
        main()
    except FairtideError as error:
        sys.exit(str(error))
