"""`fairtide export`."""

import shlex
from contextlib import closing
from pathlib import Path
from typing import Annotated

import typer

from fairtide.audit.export import export as export_rounds
from fairtide.cli.common.connection import FromRoundOption, LogOptions, ToRoundOption
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.formats.readable import human_size
from fairtide.formats.words import counted


def export(
    where: LogOptions,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    from_round: FromRoundOption = None,
    to_round: ToRoundOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Copy rounds, with all that they read and wrote, into a log folder that replays alone."""
    with closing(where.open()) as opened:
        done = export_rounds(opened, folder, from_round, to_round)
    if output is Format.JSON:
        print_json(done)
        return
    say(
        f"Exported rounds {done.first_round}-{done.last_round} of pool {done.pool} to {folder}: "
        f"{counted(sum(done.records.values()), 'record')} in {human_size(done.size_bytes)}."
    )
    expect = f"{done.last_round}:{done.last_hash}"
    say(f"To verify: fairtide replay --log {shlex.quote(str(folder))} --expect {expect}")
