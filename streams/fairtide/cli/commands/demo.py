"""`fairtide demo`: a generated day of a shared GPU cluster, simulated and then replayed."""

import shlex
import shutil
import sys
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Annotated

import typer

from fairtide.audit.replay import replay
from fairtide.cli.commands.simulate import read_trace, run_workload
from fairtide.cli.render.output import say
from fairtide.cli.render.simulation_page import render_report
from fairtide.cli.render.simulation_tables import print_summary
from fairtide.formats.words import counted
from fairtide.log.folder.log import FolderLog
from fairtide.model.errors import FairtideError, InputError
from fairtide.simulation.demo import DESCRIPTION, demo_files
from fairtide.simulation.summary import summarise

DEFAULT_FOLDER = "fairtide-demo"


def demo(
    folder: Annotated[
        Path | None,
        typer.Option(
            "--dir",
            metavar="DIR",
            help=f"A new or empty folder for the files. By default, a new {DEFAULT_FOLDER}.",
        ),
    ] = None,
) -> None:
    """Schedule a generated day of a shared GPU cluster, show who got what, and replay the log."""
    folder = folder or _unused_folder()
    folder.mkdir(parents=True, exist_ok=True)
    if any(folder.iterdir()):
        raise InputError(f"--dir: {folder} is not empty; the demo needs a new or empty folder")
    for name, text in demo_files().items():
        (folder / name).write_text(text, encoding="utf-8")
    for line in DESCRIPTION:
        say(line)
    say()
    nodes, jobs, policy = folder / "nodes.csv", folder / "jobs.csv", folder / "policy.yaml"
    log, report = folder / "log", folder / "report.html"
    history = run_workload(read_trace(nodes, jobs, policy), log, for_report=True)
    summary = summarise(history)
    report.write_text(render_report(history, summary), encoding="utf-8")
    print_summary(summary)
    _replay(log)
    say()
    say("Try next")
    say("  See the day in charts, by opening this in a browser:")
    say(f"    {report.resolve().as_uri()}")
    say(f"  Change a weight or the preemption mode in {policy}, and run the day again:")
    _suggest("simulate", nodes=nodes, jobs=jobs, policy=policy, report=report)
    say("  Audit the log, which fails if any record in it is changed:")
    _suggest("replay", log=log)
    say("  Open the web page, to move through the day and ask why a pod waits:")
    _suggest("serve", log=log)


def _unused_folder() -> Path:
    names = (DEFAULT_FOLDER + (f"-{number}" if number > 1 else "") for number in count(1))
    return next(folder for folder in map(Path, names) if not folder.exists())


def _replay(folder: Path) -> None:
    with closing(FolderLog(folder)) as log:
        verdict = replay(log)
    if verdict.fault:
        raise FairtideError(f"the log in {folder} doesn't verify: {verdict.fault.difference}")
    say()
    say(f"Replayed the log: {counted(verdict.last_round, 'round')} decided again, all identical.")


def _suggest(command: str, **options: Path) -> None:
    words = [_program(), command]
    for flag, path in options.items():
        words += [f"--{flag}", str(path)]
    say(f"    {shlex.join(words)}")


def _program() -> str:
    """How the user's shell reaches this installation, which may not be on its PATH."""
    found, program = shutil.which("fairtide"), sys.argv[0]
    return "fairtide" if found and Path(found).resolve() == Path(program).resolve() else program
