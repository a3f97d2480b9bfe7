"""Results, as Markdown and as JSON."""

import os
import platform
import re
import shlex
import statistics
import subprocess
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import psutil

from .process import ROOT, Run


class Spread(msgspec.Struct):
    median: float
    least: float
    most: float


class Line(msgspec.Struct, kw_only=True):
    """One figure over several runs."""

    what: str
    figure: str  # a key of each run's figures; it ends with its unit
    value: Spread | None  # absent if a run was cut off
    at_least: float | None  # given only then
    runs: list[Run]
    goal: float | None = None  # how many times as good as on an earlier release it should be


class Verdict(msgspec.Struct):
    target: str
    found: str
    met: bool | None  # None: the runs can't tell


class Comparison(msgspec.Struct):
    """A line of this tree, and the same of an earlier release."""

    now: Spread
    earlier: Line
    verdict: Verdict


class Result(msgspec.Struct):
    workload: str
    title: str
    lines: list[Line]
    verdict: Verdict
    comparisons: list[Comparison] = []


def line(what: str, figure: str, runs: list[Run], goal: float | None = None) -> Line:
    values = [run.figures.get(figure, 0) if run.cut_off else run.figures[figure] for run in runs]
    known = {"what": what, "figure": figure, "runs": runs, "goal": goal}
    if any(run.cut_off for run in runs):
        return Line(**known, value=None, at_least=min(values))
    spread = Spread(statistics.median(values), min(values), max(values))
    return Line(**known, value=spread, at_least=None)


def machine() -> dict[str, object]:
    cpuinfo = Path("/proc/cpuinfo")
    model = cpuinfo.exists() and re.search(r"model name\s*: (.*)", cpuinfo.read_text())
    describe = f"git -C {shlex.quote(str(ROOT))} describe --always --dirty 2>/dev/null"
    return {
        "processor": model[1] if model else platform.machine(),
        "cores": os.cpu_count(),
        "memory_gib": round(psutil.virtual_memory().total / 2**30),
        "system": f"{platform.system()} {platform.machine()}",
        "python": platform.python_version(),
        "load_at_start": round(os.getloadavg()[0], 2),
        "commit": subprocess.getoutput(describe) or "unknown",
        "date": datetime.now(UTC).date().isoformat(),
    }


def markdown(
    results: list[Result], hardware: dict[str, object], scale: float, release: str | None
) -> str:
    figures = [("work", "what", "median", "least to most", "runs", "CPU", "peak MiB", "work done")]
    targets = [("work", "target", "found", "met")]
    compared = [("work", "what", "this tree", release, "its work", "target", "found", "met")]
    for result in results:
        for index, each in enumerate(result.lines):
            figures.append(("" if index else result.title, each.what, *_cells(each)))
        targets.append((result.workload, *_judged(result.verdict)))
        compared += [(result.workload, *_side_by_side(each)) for each in result.comparisons]
    heading = (
        "{processor}, {cores} cores, {memory_gib} GiB, {system}, Python {python}; "
        "load {load_at_start} at the start; commit {commit}."
    ).format(**hardware)
    if scale != 1:
        heading += f" Sizes are scaled by {scale:g}; the targets are for full size."
    note = "CPU and peak memory are medians for the whole process, set-up included."
    parts = [heading, _table(figures), note, _table(targets)]
    return "\n\n".join([*parts, _table(compared)] if release else parts)


def digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(figure: str, value: float) -> str:
    if figure.endswith("_s"):
        return f"{digits(value)} s" if value >= 1 else f"{digits(value * 1000)} ms"
    return f"{digits(value)} {'B' if figure.endswith('_bytes') else 'events/s'}"


def _judged(verdict: Verdict) -> tuple[str, ...]:
    return (
        verdict.target,
        verdict.found,
        {True: "yes", False: "**no**", None: "unknown"}[verdict.met],
    )


def _side_by_side(each: Comparison) -> tuple[str, ...]:
    earlier = each.earlier
    median, spread, *_, work = _cells(earlier)
    theirs = f"{median} ({spread})" if earlier.value else "hit the time limit"
    return (
        earlier.what,
        amount(earlier.figure, each.now.median),
        theirs,
        work,
        *_judged(each.verdict),
    )


def _cells(each: Line) -> tuple[str, ...]:
    runs, value = each.runs, each.value
    cpu = amount("cpu_s", statistics.median(run.cpu_s for run in runs))
    peak = digits(statistics.median(run.peak_mib for run in runs))
    if value is None:
        bound = f"at least {amount(each.figure, each.at_least)}" if each.at_least else "not reached"
        return bound, "", str(len(runs)), f"at least {cpu}", f"at least {peak}", "cut off"
    spread = f"{amount(each.figure, value.least)} to {amount(each.figure, value.most)}"
    counts = {key: sorted({run.work[key] for run in runs}) for key in runs[0].work}
    work = ", ".join(
        f"{key} {seen[0]:,}" + f" to {seen[-1]:,}" * (len(seen) > 1) for key, seen in counts.items()
    )
    return amount(each.figure, value.median), spread, str(len(runs)), cpu, peak, work


def _table(rows: list[tuple[str, ...]]) -> str:
    header, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *body])
