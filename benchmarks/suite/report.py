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


class Verdict(msgspec.Struct):
    target: str
    found: str
    met: bool | None  # None: the runs can't tell


class Result(msgspec.Struct):
    workload: str
    title: str
    lines: list[Line]
    verdict: Verdict


def line(what: str, figure: str, runs: list[Run]) -> Line:
    values = [run.figures[figure] for run in runs]
    if any(run.cut_off for run in runs):
        return Line(what=what, figure=figure, value=None, at_least=min(values), runs=runs)
    spread = Spread(statistics.median(values), min(values), max(values))
    return Line(what=what, figure=figure, value=spread, at_least=None, runs=runs)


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


def markdown(results: list[Result], hardware: dict[str, object], scale: float) -> str:
    figures = [("work", "what", "median", "least to most", "runs", "CPU", "peak MiB", "work done")]
    targets = [("work", "target", "found", "met")]
    for result in results:
        for index, each in enumerate(result.lines):
            figures.append(("" if index else result.title, each.what, *_cells(each)))
        met = {True: "yes", False: "**no**", None: "unknown"}[result.verdict.met]
        targets.append((result.workload, result.verdict.target, result.verdict.found, met))
    heading = (
        "{processor}, {cores} cores, {memory_gib} GiB, {system}, Python {python}; "
        "load {load_at_start} at the start; commit {commit}."
    ).format(**hardware)
    if scale != 1:
        heading += f" Sizes are scaled by {scale:g}; the targets are for full size."
    note = "CPU and peak memory are medians for the whole process, set-up included."
    return "\n\n".join([heading, _table(figures), note, _table(targets)])


def digits(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def amount(figure: str, value: float) -> str:
    if figure.endswith("_s"):
        return f"{digits(value)} s" if value >= 1 else f"{digits(value * 1000)} ms"
    return f"{digits(value)} {'B' if figure.endswith('_bytes') else 'events/s'}"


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
