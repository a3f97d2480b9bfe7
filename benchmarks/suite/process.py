"""One run is one fresh process."""

import gc
import json
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path

import msgspec

ROOT = Path(__file__).resolve().parents[2]
GC_THRESHOLDS = (100_000, 20, 20)  # those of the `fairtide` command
_LAUNCHER = Path(__file__).with_name("launcher.py")


class BenchError(Exception):
    """A run failed, or didn't do the work that it was given."""


class Run(msgspec.Struct, kw_only=True):
    """What a process measured and did, and what it cost from start to end, set-up included."""

    figures: dict[str, float] = {}
    work: dict[str, int] = {}
    cpu_s: float = 0.0
    peak_mib: float = 0.0
    cut_off: bool = False  # by a time limit, so every number is a lower bound
    earlier: "Run | None" = None  # the same on an earlier release, run next


class Exit(msgspec.Struct):
    status: int
    timed_out_at_s: float | None  # Unix time
    wall_s: float
    cpu_s: float
    peak_mib: float
    lines: list[str] = []

    def failure(self, who: str) -> BenchError:
        return BenchError(f"{who} ended with status {self.status}:\n{''.join(self.lines[-20:])}")


def launch(
    command: list[object], limit_s: float = 0, until: Callable[[str], bool] = lambda _: False
) -> Exit:
    """Run a command to its end, to the limit, or to a line of output that satisfies `until`."""
    lines = []
    with tempfile.NamedTemporaryFile() as cost:
        launcher = [sys.executable, "-I", "-S", _LAUNCHER, cost.name, limit_s]
        with subprocess.Popen(
            list(map(str, launcher + command)),
            cwd=ROOT,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                for line in process.stdout:
                    lines.append(line)
                    if until(line):
                        process.terminate()
                process.wait()
            finally:
                process.terminate()
        if process.returncode:
            raise BenchError(f"can't run {command[0]}:\n{''.join(lines[-20:])}")
        ended = msgspec.json.decode(cost.read(), type=Exit)
    ended.lines = lines
    return ended


def fresh(
    function: Callable[..., Run],
    *arguments: object,
    python: Path | str = sys.executable,
    limit_s: float = 0,
) -> Run:
    """Call a function of this package in a new interpreter. The arguments travel as JSON."""
    with tempfile.NamedTemporaryFile() as answer:
        call = json.dumps([answer.name, function.__module__, function.__name__, arguments])
        program = f"import {__name__} as p; p.answer()"
        ended = launch([python, "-c", program, call, sysconfig.get_path("purelib")], limit_s)
        if ended.timed_out_at_s:
            return Run(cpu_s=ended.cpu_s, peak_mib=ended.peak_mib, cut_off=True)
        if ended.status:
            raise ended.failure(function.__name__)
        run = msgspec.json.decode(answer.read(), type=Run)
    run.cpu_s, run.peak_mib = run.cpu_s or ended.cpu_s, run.peak_mib or ended.peak_mib
    return run


def answer() -> None:
    """The other side of `fresh`."""
    gc.set_threshold(*GC_THRESHOLDS)
    sys.path.append(sys.argv[2])  # last: for libraries that only the suite needs
    path, module, name, arguments = json.loads(sys.argv[1])
    run = getattr(import_module(module), name)(*arguments)
    Path(path).write_bytes(msgspec.json.encode(run))
