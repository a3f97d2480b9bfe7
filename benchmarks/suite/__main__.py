"""Measure Fairtide against its targets. Tables go to standard output, progress to standard error.

make bench
make bench PEER=path/to/simulator ARGS="fill steady --runs 5 --json results.json"
make bench ARGS="philly alibaba --traces DIR"
make bench ARGS="turnover exclusive --against 0.1.0"
"""

import argparse
import compileall
import math
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import msgspec

import fairtide
from fairtide.model.errors import FairtideError

from .armada import Armada
from .comparison import with_earlier
from .process import BenchError
from .report import machine, markdown
from .sides import EARLIER, ReleaseError, Side
from .traces import files_of
from .workloads import TRACES, WORKLOADS, Suite


def _path(text: str) -> Path:
    return Path(text).resolve()


def _parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m benchmarks.suite",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("workloads", nargs="*", metavar="WORKLOAD", help=f"{', '.join(WORKLOADS)} (default: all)")
    add("--runs", type=int, default=3, metavar="N", help="of each workload (default: 3)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiplies every size")
    add("--traces", type=_path, metavar="DIR", help="holds NAME-nodes.csv and NAME-jobs.csv")
    add("--json", type=_path, metavar="FILE", help="gets every run, as each workload ends")
    add("--peer", type=_path, metavar="FILE", help="the binary of Armada's simulator")
    add("--peer-runs", type=int, metavar="N", help="of each workload (default: --runs)")
    add("--peer-limit", type=float, default=1800, metavar="SECONDS", help="a run (default: 1800)")
    add("--against", choices=EARLIER, help="an earlier release, to run in turns with this tree")
    add(
        "--against-limit",
        type=float,
        default=300,
        metavar="SECONDS",
        help="its run of a workload of constraints or priorities (default: 300)",
    )
    options = parser.parse_intermixed_args()
    if options.peer_runs is None:
        options.peer_runs = options.runs
    if problem := _problem(options):
        parser.error(problem)
    if not options.workloads:
        options.workloads = [name for name in WORKLOADS if options.traces or name not in TRACES]
        if not options.traces:
            print(f"Without --traces, {' and '.join(TRACES)} are left out.", file=sys.stderr)
    return options


def _problem(options: argparse.Namespace) -> str:
    for name in ("runs", "scale", "peer_runs", "peer_limit", "against_limit"):
        if not 0 < getattr(options, name) < math.inf:
            return f"--{name.replace('_', '-')} must be above 0"
    for name in options.workloads or TRACES * bool(options.traces):
        if name not in WORKLOADS:
            return f"there is no workload {name!r}; choose from {', '.join(WORKLOADS)}"
        if name in TRACES and not options.traces:
            return f"{name} needs --traces"
        for path in files_of(name, options.traces) if name in TRACES else ():
            if not path.is_file():
                return f"--traces: {path} is missing"
    if options.peer and not (options.peer.is_file() and os.access(options.peer, os.X_OK)):
        return f"--peer: {options.peer} is not a program"
    if options.json and not options.json.parent.is_dir():
        return f"--json: the folder {options.json.parent} doesn't exist"
    return ""


def _installed(version: str, limit_s: float) -> Side:
    try:
        EARLIER[version].install()
    except ReleaseError as error:
        sys.exit(str(error))
    # pip has compiled the release, so this tree mustn't pay for that in every run.
    compileall.compile_dir(Path(fairtide.__file__).parent, quiet=1)
    return Side(EARLIER[version].python, limit_s)


def main() -> None:
    """A missed target is a result. Only a run that fails makes the status 1."""
    options, hardware, results, failures = _parse(), machine(), [], {}
    keys = ("runs", "scale", "peer_runs", "peer_limit", "against", "against_limit")
    settings = {key: getattr(options, key) for key in keys}
    earlier = options.against and _installed(options.against, options.against_limit)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        peer = options.peer and Armada(options.peer, options.peer_limit, folder)
        suite = Suite(
            options.runs,
            options.scale,
            options.traces,
            peer,
            options.peer_runs,
            earlier,
            folder,
            stack,
        )
        for name in options.workloads:
            print(f"{name}: ", end="", file=sys.stderr, flush=True)
            started_s = time.monotonic()
            try:
                results.append(result := WORKLOADS[name](suite, name))
                result.comparisons = with_earlier(result.lines)
                said = result.verdict.found
            except (BenchError, FairtideError) as error:
                said = failures[name] = str(error)
            print(f"{said} [{time.monotonic() - started_s:.0f} s]", file=sys.stderr)
            if options.json:
                whole = {"hardware": hardware, **settings, "results": results, "failures": failures}
                options.json.write_bytes(msgspec.json.format(msgspec.json.encode(whole)) + b"\n")
    print(markdown(results, hardware, options.scale, options.against))
    if failures:
        sys.exit(f"These workloads failed: {', '.join(failures)}")


main()
