"""Each workload: its sizes, its runs and its target."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from operator import truediv
from pathlib import Path

from fairtide.processors.scheduler import MAX_BATCH_RECORDS

from . import changes, claims, constraints, growth, rounds, topology, traces
from .armada import Armada
from .comparison import against_peer
from .pool import NODE_CPUS
from .process import BenchError, Run, fresh
from .report import Line, Result, Verdict, amount, digits, line
from .sides import Side

_LINEAR = 15  # the most times the CPU that ten times the size may cost in a hard case
_TIMES_WITH_LOG = 8
_SMALL_TRANSACTION = 1_000
_PHASES = ("fold", "decide", "encode", "commit")


@dataclass
class Suite:
    runs: int
    scale: float
    traces: Path | None
    peer: Armada | None
    peer_runs: int
    earlier: Side | None
    folder: Path
    servers: ExitStack

    def sized(self, full: int, least: int) -> int:
        return max(least, round(full * self.scale))

    def on_each_side(self, measure: Callable[[Side], Run | None]) -> Run:
        """This tree's run, with the earlier release's in it."""
        run = measure(Side())
        run.earlier = self.earlier and measure(self.earlier)
        return run

    def fresh(self, function: Callable[..., Run], *arguments: object) -> Run:
        return self.on_each_side(lambda side: side.fresh(function, *arguments))

    def limited(self, function: Callable[..., Run], *arguments: object) -> Run:
        return self.on_each_side(lambda side: side.limited(function, *arguments))

    def repeat(self, *ways: Callable[[], Run]) -> list[list[Run]]:
        """The runs of each. They take turns."""
        turns = [[measure() for measure in ways] for _ in range(self.runs)]
        return list(map(list, zip(*turns, strict=True)))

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
        broker.make_backlog(*(backlog := (brokers, broker.new_name(), jobs)))
        broker.measure_bare(*backlog, 10_000)
        return brokers


def _trace(times: int, goal_with_log: float, suite: Suite, name: str) -> Result:
    trace = traces.load(name, suite.traces, suite.scale)

    def measure(logged: bool, side: Side) -> Run:
        return traces.measure(trace, suite.folder, side.python, logged=logged)

    ways = (partial(suite.on_each_side, partial(measure, each)) for each in (False, True))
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
    verdict = against_peer(ours, theirs, times, same=("finished",))
    with_log = line("Fairtide, with --log", "whole_s", logged)
    if theirs and theirs.value:
        logging = against_peer(with_log, theirs, _TIMES_WITH_LOG, same=("finished",))
        verdict = Verdict(
            f"{verdict.target}; with --log {_TIMES_WITH_LOG} times",
            f"{verdict.found}; with --log {logging.found}",
            verdict.met and logging.met,
        )
    cpu = line("CPU of the whole command", "whole_cpu_s", runs, goal=1)
    cpu_with_log = line("CPU with --log", "whole_cpu_s", logged, goal_with_log)
    return Result(
        name, title, [ours, with_log, cpu, cpu_with_log, *filter(None, [theirs])], verdict
    )


def _round(title: str, full_nodes: int, times: int, suite: Suite, name: str) -> Result:
    nodes = suite.sized(full_nodes, 20)
    peer_runs, runs = suite.in_turns(
        lambda peer: peer.rounds(rounds.SCRIPTS[name](nodes)),
        partial(suite.fresh, rounds.measure, name, nodes),
    )
    ours = line("Fairtide, decide", "decide_s", runs)
    whole = line("Fairtide, whole step", "step_s", runs)
    theirs = line("Armada, round", "decide_s", peer_runs) if peer_runs else None
    verdict = against_peer(whole, theirs, times, same=("placed", "preempted"))
    if theirs and theirs.value:
        verdict.found += f"; deciding alone {digits(theirs.value.median / ours.value.median)} times"
    title = title.format(nodes=nodes, jobs=nodes * NODE_CPUS)
    cpu = line("CPU of the whole step", "step_cpu_s", runs, goal=1)
    return Result(name, title, [ours, whole, cpu, *filter(None, [theirs])], verdict)


def _logged_fill(suite: Suite, name: str) -> Result:
    trace = traces.fill(suite.sized(1_000, 20), suite.folder)

    def measure(side: Side) -> Run:
        return traces.measure(trace, suite.folder, side.python, logged=True)

    [runs] = suite.repeat(partial(suite.on_each_side, measure))
    cpu = line("CPU with --log", "whole_cpu_s", runs, goal=1.5)
    verdict = Verdict("judged against a release", amount("_s", cpu.value.median), None)
    return Result(
        name, f"simulate --log of a fill with {len(trace.batches):,} jobs", [cpu], verdict
    )


def _arrays(suite: Suite, name: str) -> Result:
    from . import broker

    jobs = suite.sized(100_000, 100)

    def measure(side: Side) -> Run:
        backlog = suite.brokers, broker.new_name(), jobs
        side.fresh(broker.make_backlog, *backlog, side is not suite.earlier)
        return side.fresh(broker.measure_scheduler, *backlog)

    [runs] = suite.repeat(partial(suite.on_each_side, measure))
    ours = line("Fairtide, jobs", "events_a_second", runs, goal=3)
    phases = [line(f"of which {each}", f"{each}_s", runs) for each in _PHASES]
    verdict = Verdict("judged against a release", amount(ours.figure, ours.value.median), None)
    return Result(name, f"{jobs:,} jobs in arrays, decisions committed", [ours, *phases], verdict)


def _throughput(suite: Suite, name: str) -> Result:
    from . import broker

    jobs = suite.sized(100_000, 100)
    bare = {MAX_BATCH_RECORDS: [], _SMALL_TRANSACTION: []}

    def measure(side: Side) -> Run:
        backlog = suite.brokers, broker.new_name(), jobs
        side.fresh(broker.make_backlog, *backlog)
        for size, runs in bare.items() if side is not suite.earlier else ():
            runs.append(fresh(broker.measure_bare, *backlog, size))
        return side.fresh(broker.measure_scheduler, *backlog)

    [scheduler] = suite.repeat(partial(suite.on_each_side, measure))
    ours = line("Fairtide", "events_a_second", scheduler, goal=1.5)
    loops = [line(f"bare loop, {n:,} a transaction", ours.figure, bare[n]) for n in bare]
    like, small = (ours.value.median / loop.value.median for loop in loops)
    found = f"{like:.1%} at the same transaction size; {small:.1%} at {_SMALL_TRANSACTION:,}"
    verdict = Verdict("a quarter of the bare loop's rate", found, like >= 0.25)
    phases = [line(f"of which {each}", f"{each}_s", scheduler) for each in _PHASES]
    return Result(name, f"{jobs:,} jobs in, decisions committed", [ours, *phases, *loops], verdict)


def _latency(suite: Suite, name: str) -> Result:
    from . import broker

    nodes, seconds = suite.sized(5_000, 100), suite.sized(180, 2)
    [runs] = suite.repeat(
        partial(suite.fresh, broker.measure_latency, suite.brokers, nodes, seconds)
    )
    goals = {"p99": 1, "median": 1, "most": None}
    lines = [line(f"Fairtide, {what}", f"{what}_s", runs, goal) for what, goal in goals.items()]
    p99_s = lines[0].value.median
    title = f"submit to decision: 1,000 pods a second for {seconds} s, on {nodes:,} nodes"
    return Result(
        name, title, lines, Verdict("p99 under 250 ms", amount("_s", p99_s), p99_s < 0.25)
    )


def _growth(title: str, small_nodes: int, most: int, suite: Suite, name: str) -> Result:
    nodes, lines = suite.sized(small_nodes, 2), []
    sizes = (nodes, 10 * nodes)
    ways = (partial(suite.fresh, growth.measure, name, size) for size in sizes)
    for size, runs in zip(sizes, suite.repeat(*ways), strict=True):
        lines.append(line(f"{size:,} nodes, CPU of all steps", "step_cpu_s", runs, goal=1))
        lines.append(line("of which after the fill", "churn_cpu_s", runs))
    ratio, churn = (lines[n + 2].value.median / lines[n].value.median for n in (0, 1))
    target = f"ten times the size costs at most {most} times the CPU"
    found = f"{digits(ratio)} times; after the fill {digits(churn)} times"
    return Result(name, title, lines, Verdict(target, found, ratio <= most))


def _memory(suite: Suite, name: str) -> Result:
    pods = suite.sized(1_000_000, 1_000)
    [runs] = suite.repeat(partial(suite.fresh, growth.measure_waiting, pods))
    each = line("resident memory a pod", "pod_bytes", runs, goal=1)
    size = each.value.median
    verdict = Verdict("under 1 KB a waiting pod", amount(each.figure, size), size < 1000)
    return Result(name, f"{pods:,} waiting pods", [each], verdict)


def _priorities(suite: Suite, name: str) -> Result:
    pods = 8 * suite.sized(100, 1)
    sizes, lines = (pods, 10 * pods), []
    ways = (partial(suite.limited, growth.measure_priorities, size) for size in sizes)
    for size, runs in zip(sizes, suite.repeat(*ways), strict=True):
        lines.append(line(f"{size:,} priorities, CPU of all steps", "step_cpu_s", runs, goal=1))
        lines.append(line("of which the fill", "fill_cpu_s", runs))
    ratio, fill = (lines[n + 2].value.median / lines[n].value.median for n in (0, 1))
    target = f"ten times as many cost at most {_LINEAR} times the CPU"
    verdict = Verdict(target, f"{digits(ratio)} times; the fill {digits(fill)}", ratio <= _LINEAR)
    return Result(name, "every pod its own priority; half fill the pool", lines, verdict)


def _turnover(suite: Suite, name: str) -> Result:
    nodes, queues = suite.sized(500, 25), suite.sized(80, 4)
    sizes, lines = (queues, 100 * queues), []
    ways = (partial(suite.fresh, changes.measure_turnover, nodes, queues, n) for n in sizes)
    for size, runs in zip(sizes, suite.repeat(*ways), strict=True):
        lines.append(line(f"behind {size:,}, CPU of the step", "step_cpu_s", runs, goal=1))
        lines.append(line("whatever follows the ending", "any_cpu_s", runs))
    ratio, whatever = (lines[n + 2].value.median / lines[n].value.median for n in (0, 1))
    target = "100 times the backlog costs at most 3 times the CPU"
    found = f"{digits(ratio)} times; whatever follows, {digits(whatever)} times"
    title = f"one job ends and one starts, in {queues} queues on {nodes:,} full nodes"
    return Result(name, title, lines, Verdict(target, found, ratio <= 3))


def _idle_gang(suite: Suite, name: str) -> Result:
    members = suite.sized(6_000, 60)
    ways = (partial(suite.fresh, changes.measure_idle, kind, members) for kind in changes.GANGS)
    lines = [
        line(f"{what}, CPU of the step", "step_cpu_s", runs, goal=1)
        for what, runs in zip(changes.GANGS.values(), suite.repeat(*ways), strict=True)
    ]
    title = f"an idle round while a gang of {members:,} waits"
    return Result(name, title, lines, _each_under(0.005, lines))


def _weight(suite: Suite, name: str) -> Result:
    pods = suite.sized(100_000, 200)
    pools = {"all run": pods // growth.ORDINARY_PODS_A_NODE, "a fifth wait": pods // 40}
    ways = (partial(suite.fresh, changes.measure_weight, nodes, pods) for nodes in pools.values())
    lines = [
        line(f"{what}, CPU of the steps", "step_cpu_s", runs, goal=1)
        for what, runs in zip(pools, suite.repeat(*ways), strict=True)
    ]
    return Result(name, f"a weight changes, at {pods:,} pods", lines, _each_under(0.1, lines))


def _each_under(most_s: float, lines: list[Line]) -> Verdict:
    medians_s = [each.value.median for each in lines]
    found = ", ".join(amount("_s", each) for each in medians_s)
    return Verdict(f"each under {amount('_s', most_s)}", found, max(medians_s) < most_s)


def _constraint(
    title: str, suite: Suite, name: str, case: str = "", gangs: bool = False, room: int = 1
) -> Result:
    jobs = suite.sized(50 if room == 1 else 13, 2)
    cases = [(each, size) for size in (jobs, 10 * jobs) for each in ("plain", case or name)]
    ways = (partial(suite.limited, constraints.measure, *each, gangs, room) for each in cases)
    lines = [
        line(f"{size:,} jobs, {each}, CPU of all steps", "step_cpu_s", runs, goal=1)
        for (each, size), runs in zip(cases, suite.repeat(*ways), strict=True)
    ]
    _, small_s, plain_s, large_s = (each.value.median for each in lines)
    over_plain, over_small = large_s / plain_s, large_s / small_s
    verdict = Verdict(
        f"at most 4 times the CPU of plain pods, and {_LINEAR} times that of a tenth of the size",
        f"{digits(over_plain)} times, and {digits(over_small)} times",
        over_plain <= 4 and over_small <= _LINEAR,
    )
    nodes = len(constraints.nodes_for(10 * jobs * room))
    return Result(name, f"{title}: jobs of 8 pods, on up to {nodes:,} nodes", lines, verdict)


def _claims(suite: Suite, name: str) -> Result:
    nodes, lines = suite.sized(5_000, 5), []
    ways = (partial(fresh, claims.measure, way, nodes) for way in claims.WAYS)
    figures = {"CPU of all steps": "step_cpu_s", "deciding": "decide_s", "reading": "read_cpu_s"}
    for way, runs in zip(claims.WAYS.values(), suite.repeat(*ways), strict=True):
        lines += [line(f"{way}, {what}", figure, runs) for what, figure in figures.items()]
    steps, deciding, reading = (lines[n + 3].value.median / lines[n].value.median for n in range(3))
    found = f"{digits(steps)} times; deciding {digits(deciding)}, reading {digits(reading)}"
    verdict = Verdict("claims cost at most 3 times the CPU", found, steps <= 3)
    return Result(name, f"fill {nodes:,} nodes of 8 GPUs, one to a pod", lines, verdict)


def _topology(suite: Suite, name: str) -> Result:
    members, lines = topology.SLICE * suite.sized(250, 2), []
    ways = (partial(fresh, topology.measure, case, members) for case in topology.CASES)
    figures = {"first gang": "cold_cpu_s", "later gangs": "warm_cpu_s", "loading": "load_cpu_s"}
    medians_s = {}
    for case, runs in zip(topology.CASES, suite.repeat(*ways), strict=True):
        lines += [line(f"{case}, {what}", figure, runs) for what, figure in figures.items()]
        medians_s[case] = [each.value.median for each in lines[-3:-1]]
    ratios = {case: list(map(truediv, own, medians_s["plain"])) for case, own in medians_s.items()}
    cold, warm = map(max, *(ratios[case] for case, rules in topology.CASES.items() if rules))
    verdict = Verdict(
        "each rule costs at most twice the CPU of deciding a plain gang",
        f"at worst {digits(cold)} times for the first gang, and {digits(warm)} for later ones; "
        f"levels only, {' and '.join(map(digits, ratios['levels only']))}",
        max(cold, warm) <= 2,
    )
    title = f"a gang of {members:,} among {members * topology.NODES_A_MEMBER:,} nodes in 3 levels"
    return Result(name, title, lines, verdict)


TRACES = ("philly", "alibaba")
WORKLOADS: dict[str, Callable[[Suite, str], Result]] = {
    "philly": partial(_trace, 15, 2),
    "alibaba": partial(_trace, 10, 1),
    "fill": partial(_round, "fill {nodes:,} nodes with {jobs:,} jobs of 10 queues", 1_000, 3),
    "steady": partial(_round, "a round with {jobs:,} running, 100 replaced", 10_000, 125),
    "preempt": partial(_round, "a new queue preempts 10 others on {nodes:,} nodes", 1_000, 5),
    "preempt-one": partial(_round, "a new queue preempts one other on {nodes:,} nodes", 1_000, 3),
    "logged-fill": _logged_fill,
    "throughput": _throughput,
    "arrays": _arrays,
    "latency": _latency,
    "scaling": partial(_growth, "an ordinary pool, 20 pods a node", 5_000, 12),
    "memory": _memory,
    "shapes": partial(_growth, "every pod its own shape, 32 a node", 100, _LINEAR),
    "queues": partial(_growth, "as many queues as nodes, 40 pods each", 100, _LINEAR),
    "gangs": partial(_growth, "40 gangs, each of as many pods as nodes", 100, _LINEAR),
    "anti-affinity": partial(_growth, "anti-affinity on every pod, 15 a node", 100, _LINEAR),
    "backlog": partial(_growth, "a full cluster, about 100 waiting a node", 100, _LINEAR),
    "priorities": _priorities,
    "turnover": _turnover,
    "idle-gang": _idle_gang,
    "weight": _weight,
    "claims": _claims,
    "topology": _topology,
    "exclusive": partial(_constraint, "JobSet's exclusive placement"),
    "exclusive-gangs": partial(
        _constraint, "exclusive placement of gangs", case="exclusive", gangs=True
    ),
    "job-anti-affinity": partial(_constraint, "anti-affinity by app and job"),
    "job-spread": partial(_constraint, "each job spread over zones"),
    "app-spread": partial(_constraint, "all jobs spread over zones together"),
    "prefer-zone": partial(_constraint, "a preferred zone that fills up"),
    "prefer-job-apart": partial(_constraint, "each job would rather be on separate nodes"),
    "prefer-job-near": partial(_constraint, "each job would rather be in one rack"),
    "prefer-job-spread": partial(_constraint, "each job would rather be spread in two ways"),
    "prefer-app-apart": partial(_constraint, "all pods would rather be apart, and can't be"),
    "prefer-replicas": partial(
        _constraint, "all pods would rather be apart", case="prefer-app-apart", room=16
    ),
}
