"""The peer: Armada's `cmd/simulator`, as of commit 207cc9e04ef07aaeacfb446d1517446bb702a8e6.

Where there is a choice of settings, it goes Armada's way. `traces` says how a trace is prepared.

What it is given
- The same nodes, jobs, gangs, GPU models, weights and cycle period, and no job that can never be
  placed, which would keep it running for ever. Jobs start and are resubmitted without delay.
- No cap on a round's resources, time or look-back, and no rate limit. Fairtide keeps its default
  policy, with its cap of 50,000 jobs a round, which no timed round reaches.
- It fast-forwards, skipping cycles in which nothing has changed. A skipped cycle still costs it a
  few microseconds, which on a trace of months is seconds that no option saves.
- Queues within their fair share are protected, as in Armada's shipped configuration and Fairtide's
  default. Without that it evicts and replaces every running job in every round. The steady round
  keeps every queue within its share, so it is Armada's best case.
- One preemptible priority class, since each class adds indexes to its node database. A trace's
  priorities order the jobs of a queue.
- It knows and indexes only the resources that jobs ask for, each at the coarsest resolution that
  loses no fit. GPU models are indexed, and a job with one model has a selector, not an affinity.
- It may use every core. Times that are compared are wall-clock times.

What is timed
- A round runs from its log line "Evicting preemptible jobs" to "Finished unbinding", by its own
  timestamps, which are whole milliseconds. That leaves out its start-up, taking in jobs and their
  ends, computing fair shares, updating its job database, making events and writing files. It also
  leaves out the node database, which the simulator keeps and Armada proper rebuilds every round.
  Fairtide's decide time leaves out taking in jobs and encoding too, but includes fair shares,
  applying the decisions, and the rows that report them. After a preemption it also includes the
  second round, which lets the claimants start.
- A trace takes what it logs as "Simulation took", with the scheduler's logs off. That leaves out
  start-up, reading the workload and closing the files. Fairtide's time includes all of those.
  Armada writes each run, and each queue's figures in each round. Without `--log` Fairtide writes
  only the runs, which is less; with it, every event, decision and row, which is more.
- A run that meets the time limit gives only a lower bound: how long the timed part had lasted.

What it did
- A round's counts come from its log, and it is stopped once the timed rounds are over. A trace's
  come from its Parquet files. In both schedulers a preempted job starts again from zero, but they
  choose victims differently, so on a trace only the finished counts must agree.
"""

import json
import math
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from fairtide.formats.trace import GPU_MODEL_LABEL
from fairtide.model.events import NodeEvent
from fairtide.model.quantity import GPU, format_amount, parse_amounts

from .pool import PERIOD_S, make_nodes
from .process import Exit, Run, launch
from .rounds import Batch, Script
from .traces import Trace, gpu_models, kind_of

_CLASS = "preemptible"
_UNITS = {GPU: "1", "cpu": "1m", "memory": "1"}  # in the order of its shipped index
_SIMULATION_BEGINS = "No termination time set"
_ROUND_BEGINS = "Evicting preemptible jobs"
_ROUND_ENDS = "Finished unbinding preempted and evicted jobs"
_SUMMARIES = {"Scheduling new jobs;": "placed", "Preempting running jobs;": "preempted"}
_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 1e-3, "µs": 1e-6, "ns": 1e-9}


@dataclass(frozen=True)
class Armada:
    binary: Path
    limit_s: float
    folder: Path

    def rounds(self, script: Script) -> Run:
        begun = 0

        def is_over(line: str) -> bool:
            nonlocal begun
            begun += _ROUND_BEGINS in line
            return begun > script.timed.stop

        ended = self._run(make_nodes(script.nodes), script.batches, PERIOD_S, is_over)
        starts_s, lengths_s, counts = _read_rounds(ended.lines)
        if begun > script.timed.stop:
            work = {key: sum(counts[n][key] for n in script.timed) for key in _SUMMARIES.values()}
            figure = statistics.median(lengths_s[n] for n in script.timed)
            return _run_of(ended, {"decide_s": figure}, work | {"rounds": len(script.timed)})
        if not ended.timed_out_at_s:
            raise ended.failure("Armada")
        lengths_s += [ended.timed_out_at_s - start_s for start_s in starts_s[len(lengths_s) :]]
        lengths_s += [0.0] * script.timed.stop
        return _run_of(ended, {"decide_s": statistics.median(lengths_s[n] for n in script.timed)})

    def trace(self, trace: Trace) -> Run:
        ended = self._run(trace.nodes, trace.batches, trace.period_s)
        if ended.timed_out_at_s:
            starts_s = [_time_s(line) for line in ended.lines if _SIMULATION_BEGINS in line]
            whole_s = ended.timed_out_at_s - min(starts_s, default=ended.timed_out_at_s)
            return _run_of(ended, {"whole_s": whole_s})
        took = re.search(r"Simulation took (\S+)", "".join(ended.lines))
        if ended.status or not took:
            raise ended.failure("Armada")
        parts = re.findall(r"([\d.]+)([^\d.]+)", took[1])
        whole_s = sum(float(number) * _SECONDS[unit] for number, unit in parts)
        return _run_of(ended, {"whole_s": whole_s}, _read_work(self.folder / "output"))

    def _run(
        self,
        nodes: list[NodeEvent],
        batches: list[Batch],
        period_s: int,
        until: Callable[[str], bool] | None = None,
    ) -> Exit:
        command = [self.binary, "--enableFastForward", f"--schedulerCyclePeriodSeconds={period_s}"]
        command += [f"--outputDir={self.folder / 'output'}", "--overwriteOutputDir"]
        files = {
            "clusters": _clusters(nodes),
            "workloads": _workloads(batches),
            "config": _config(batches),
        }
        for name, content in files.items():
            path = self.folder / f"{name}.json"
            path.write_text(json.dumps(content))
            command.append(f"--{name}={path}")
        if until:
            return launch([*command, "--showSchedulerLogs"], self.limit_s, until)
        return launch(command, self.limit_s)


def _run_of(ended: Exit, figures: dict[str, float], work: dict[str, int] | None = None) -> Run:
    """Without its work, the run was cut off."""
    costs = {"cpu_s": ended.cpu_s, "peak_mib": ended.peak_mib}
    return Run(figures=figures, work=work or {}, cut_off=work is None, **costs)


def _time_s(line: str) -> float:
    return datetime.fromisoformat(line.split()[0]).timestamp()


def _read_rounds(lines: list[str]) -> tuple[list[float], list[float], list[Counter[str]]]:
    starts_s, lengths_s, counts = [], [], []
    for line in lines:
        if _ROUND_BEGINS in line:
            starts_s.append(_time_s(line))
            counts.append(Counter())
        elif _ROUND_ENDS in line:
            lengths_s.append(round(_time_s(line) - starts_s[-1], 3))
        elif by_queue := re.search(r"jobs per queue map\[(.*?)\]", line):
            key = next(key for prefix, key in _SUMMARIES.items() if prefix in line)
            counts[-1][key] = sum(map(int, re.findall(r":(\d+)", by_queue[1])))
    return starts_s, lengths_s, counts


def _read_work(output: Path) -> dict[str, int]:
    from pyarrow.parquet import ParquetFile

    def column(file: str, name: str) -> list:
        return ParquetFile(output / f"{file}.parquet").read([name])[name].to_pylist()

    states = Counter(column("jobs", "state"))
    return {
        "placed": states.total(),
        "preempted": states["PREEMPTED"],
        "finished": states["SUCCEEDED"],
        "rounds": len(set(column("queue_stats", "ts"))),
    }


def _clusters(nodes: list[NodeEvent]) -> dict:
    templates = [
        {
            "number": count,
            "labels": {GPU_MODEL_LABEL: model} if model else {},
            "totalResources": {"resources": dict(allocatable)},
        }
        for (allocatable, model), count in Counter(map(kind_of, nodes)).items()
    ]
    return {"clusters": [{"name": "bench", "pool": "bench", "nodeTemplates": templates}]}


def _workloads(batches: list[Batch]) -> dict:
    highest = max(batch.shape.priority for batch in batches)
    templates = defaultdict(list)
    for batch in batches:
        templates[batch.queue].append(
            {
                "number": batch.count,
                "jobSet": "bench",
                "priorityClassName": _CLASS,
                "queuePriority": highest - batch.shape.priority,  # the lowest goes first
                "gangCardinality": batch.count * batch.gang,
                "requirements": _requirements(batch),
                "earliestSubmitTime": {"seconds": batch.submit_s},
                "runtimeDistribution": {"minimum": {"seconds": batch.run_s}},
            }
        )
    queues = [{"name": name, "weight": 1, "jobTemplates": each} for name, each in templates.items()]
    return {"randomSeed": 1, "queues": queues}


def _requirements(batch: Batch) -> dict:
    requirements = {"resourceRequirements": {"requests": batch.shape.requests}}
    models = gpu_models(batch.shape)
    if len(models) == 1:
        requirements["nodeSelector"] = {GPU_MODEL_LABEL: models[0]}
    elif models:
        term = {"matchExpressions": [{"key": GPU_MODEL_LABEL, "operator": "In", "values": models}]}
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
        requirements["affinity"] = {"nodeAffinity": required}
    return requirements


def _config(batches: list[Batch]) -> dict:
    """A cap that is left out doesn't apply, and the simulator has no rate limits."""
    requests = [parse_amounts(batch.shape.requests) for batch in batches]
    steps = {name: math.gcd(*(each.get(name, 0) for each in requests)) for name in _UNITS}
    used = [name for name in _UNITS if steps[name]]
    return {
        "supportedResourceTypes": [{"name": name, "resolution": _UNITS[name]} for name in used],
        "indexedResources": [
            {"name": name, "resolution": format_amount(name, steps[name])} for name in used
        ],
        "indexedNodeLabels": [GPU_MODEL_LABEL] * any(gpu_models(b.shape) for b in batches),
        "dominantResourceFairnessResourcesToConsider": used,
        "protectedFractionOfFairShare": 1.0,
        "priorityClasses": {_CLASS: {"priority": 1000, "preemptible": True}},
        "defaultPriorityClassName": _CLASS,
    }
