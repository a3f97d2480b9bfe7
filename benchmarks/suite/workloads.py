"""Each workload: its sizes, its runs and its target."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from fairtide.processors.scheduler import MAX_BATCH_RECORDS

from . import growth, rounds, traces
from .armada import Armada
from .pool import NODE_CPUS
from .process import BenchError, Run, fresh
from .report import Line, Result, Verdict, amount, digits, line

# How far counts may differ for the same work: schedulers round a fair share differently.
_SLACK = {"placed": 0.001, "preempted": 0.001, "finished": 0}
_SMALL_TRANSACTION = 1_000
_PHASES = ("fold", "decide", "encode", "commit")


@dataclass
class Suite:
    runs: int
    scale: float
    traces: Path | None
    peer: Armada | None
    peer_runs: int
    folder: Path
    servers: ExitStack

    def sized(self, full: int, least: int) -> int:
        return max(least, round(full * self.scale))

    def repeat(self, function: Callable[..., Run], *arguments: object) -> list[Run]:
        return [fresh(function, *arguments) for _ in range(self.runs)]

    def in_turns(self, peer: Callable[[Armada], Run], *ours: Callable[[], Run]) -> list[list[Run]]:
        """The peer's runs, then each of ours. They take turns, so a slow spell slows them all."""
        theirs, runs = [], [[] for _ in ours]
        for turn in range(max(self.runs, self.peer_runs)):
            for each, measure in zip(runs, ours, strict=True) if turn < self.runs else ():
                each.append(measure())
            if self.peer and turn < self.peer_runs and not (theirs and theirs[-1].cut_off):
                theirs.append(peer(self.peer))
        return [theirs, *runs]

    @cached_property
    def brokers(self) -> str:
        from . import broker

        brokers = self.servers.enter_context(broker.Kafka(self.folder / "kafka")).brokers
        jobs = self.sized(100_000, 100)  # to warm it up
        broker.measure_bare(brokers, broker.pool_with_backlog(brokers, jobs), jobs, 10_000)
        return brokers


def against_peer(ours: Line, theirs: Line | None, times: int, same: tuple[str, ...]) -> Verdict:
    target = f"{times} times Armada's speed"
    if theirs is None:
        return Verdict(target, "no peer was given", None)
    if theirs.value is None:
        ratio = theirs.at_least / ours.value.median
        found = f"at least {digits(ratio)} times" if ratio else "Armada didn't get that far"
        return Verdict(target, f"{found} (time limit; work unchecked)", ratio >= times or None)
    ratio, work = theirs.value.median / ours.value.median, ours.runs[0].work
    differing = [
        key
        for key, slack in _SLACK.items()
        if key in work
        and any(
            abs(work[key] - run.work[key]) > math.ceil(slack * work[key]) for run in theirs.runs
        )
    ]
    note = f" ({' and '.join(differing)} counts differ)" if differing else ""
    comparable = not set(differing) & set(same)
    return Verdict(target, f"{digits(ratio)} times{note}", ratio >= times if comparable else None)


def _trace(suite: Suite, name: str) -> Result:
    trace = traces.load(name, suite.traces, suite.scale)
    ways = (partial(traces.measure, trace, suite.folder, logged=each) for each in (False, True))
    peer_runs, runs, logged = suite.in_turns(lambda peer: peer.trace(trace), *ways)
    pods = sum(batch.count for batch in trace.batches)
    for run in runs + logged:
        if run.work != runs[0].work | {"finished": pods}:
            raise BenchError(f"of {pods:,} pods, one run did {runs[0].work} and one {run.work}")
    ours = line("Fairtide, whole command", "whole_s", runs)
    theirs = line("Armada, simulation only", "whole_s", peer_runs) if peer_runs else None
    title = (
        f"{name.title()} trace: {len(trace.batches):,} jobs ({trace.left_out} left out) "
        f"on {len(trace.nodes):,} nodes, period {trace.period_s} s"
    )
    verdict = against_peer(ours, theirs, 10, same=("finished",))
    with_log = line("Fairtide, with --log", "whole_s", logged)
    if theirs and theirs.value:
        verdict.found += f"; with --log {digits(theirs.value.median / with_log.value.median)} times"
    return Result(name, title, [ours, with_log, *filter(None, [theirs])], verdict)


def _round(title: str, full_nodes: int, times: int, suite: Suite, name: str) -> Result:
    nodes = suite.sized(full_nodes, 20)
    peer_runs, runs = suite.in_turns(
        lambda peer: peer.rounds(rounds.SCRIPTS[name](nodes)),
        partial(fresh, rounds.measure, name, nodes),
    )
    ours = line("Fairtide, decide", "decide_s", runs)
    whole = line("Fairtide, whole step", "step_s", runs)
    theirs = line("Armada, round", "decide_s", peer_runs) if peer_runs else None
    verdict = against_peer(ours, theirs, times, same=("placed", "preempted"))
    if theirs and theirs.value:
        verdict.found += f"; whole step {digits(theirs.value.median / whole.value.median)} times"
    title = title.format(nodes=nodes, jobs=nodes * NODE_CPUS)
    return Result(name, title, [ours, whole, *filter(None, [theirs])], verdict)


def _throughput(suite: Suite, name: str) -> Result:
    from . import broker

    jobs, scheduler = suite.sized(100_000, 100), []
    bare = {MAX_BATCH_RECORDS: [], _SMALL_TRANSACTION: []}
    for _ in range(suite.runs):
        backlog = suite.brokers, broker.pool_with_backlog(suite.brokers, jobs), jobs
        for size, runs in bare.items():
            runs.append(fresh(broker.measure_bare, *backlog, size))
        scheduler.append(fresh(broker.measure_scheduler, *backlog))
    ours = line("Fairtide", "events_a_second", scheduler)
    loops = [line(f"bare loop, {n:,} a transaction", ours.figure, bare[n]) for n in bare]
    like, small = (ours.value.median / loop.value.median for loop in loops)
    found = f"{like:.1%} at the same transaction size; {small:.1%} at {_SMALL_TRANSACTION:,}"
    verdict = Verdict("a quarter of the bare loop's rate", found, like >= 0.25)
    phases = [line(f"of which {each}", f"{each}_s", scheduler) for each in _PHASES]
    return Result(name, f"{jobs:,} jobs in, decisions committed", [ours, *phases, *loops], verdict)


def _latency(suite: Suite, name: str) -> Result:
    from . import broker

    nodes, seconds = suite.sized(5_000, 100), suite.sized(180, 2)
    runs = suite.repeat(broker.measure_latency, suite.brokers, nodes, seconds)
    lines = [line(f"Fairtide, {what}", f"{what}_s", runs) for what in ("p99", "median", "most")]
    p99_s = lines[0].value.median
    title = f"submit to decision: 1,000 pods a second for {seconds} s, on {nodes:,} nodes"
    return Result(
        name, title, lines, Verdict("p99 under 250 ms", amount("_s", p99_s), p99_s < 0.25)
    )


def _growth(title: str, small_nodes: int, most: int, suite: Suite, name: str) -> Result:
    nodes, lines = suite.sized(small_nodes, 2), []
    sizes = (nodes, 10 * nodes)
    turns = [[fresh(growth.measure, name, size) for size in sizes] for _ in range(suite.runs)]
    for size, *runs in zip(sizes, *turns, strict=True):
        lines.append(line(f"{size:,} nodes, CPU of all steps", "step_cpu_s", runs))
        lines.append(line("of which after the fill", "churn_cpu_s", runs))
    ratio, churn = (lines[n + 2].value.median / lines[n].value.median for n in (0, 1))
    target = f"ten times the size costs at most {most} times the CPU"
    found = f"{digits(ratio)} times; after the fill {digits(churn)} times"
    return Result(name, title, lines, Verdict(target, found, ratio <= most))


def _memory(suite: Suite, name: str) -> Result:
    pods = suite.sized(1_000_000, 1_000)
    each = line("resident memory a pod", "pod_bytes", suite.repeat(growth.measure_waiting, pods))
    size = each.value.median
    verdict = Verdict("under 1 KB a waiting pod", amount(each.figure, size), size < 1000)
    return Result(name, f"{pods:,} waiting pods", [each], verdict)


TRACES = ("philly", "alibaba")
WORKLOADS: dict[str, Callable[[Suite, str], Result]] = {
    **dict.fromkeys(TRACES, _trace),
    "fill": partial(_round, "fill {nodes:,} nodes with {jobs:,} jobs of 10 queues", 1_000, 5),
    "steady": partial(_round, "a round with {jobs:,} running, 100 replaced", 10_000, 100),
    "preempt": partial(_round, "a new queue preempts 10 others on {nodes:,} nodes", 1_000, 5),
    "preempt-one": partial(_round, "a new queue preempts one other on {nodes:,} nodes", 1_000, 5),
    "throughput": _throughput,
    "latency": _latency,
    "scaling": partial(_growth, "an ordinary pool, 20 pods a node", 5_000, 12),
    "memory": _memory,
    "shapes": partial(_growth, "every pod its own shape, 32 a node", 100, 15),
    "queues": partial(_growth, "as many queues as nodes, 40 pods each", 100, 15),
    "gangs": partial(_growth, "40 gangs, each of as many pods as nodes", 100, 15),
    "anti-affinity": partial(_growth, "anti-affinity on every pod, 15 a node", 100, 15),
    "backlog": partial(_growth, "a full cluster, about 100 waiting a node", 100, 15),
}
