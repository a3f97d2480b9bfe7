"""`fairtide archive`."""

from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import typer

from fairtide.audit.archiving import Exported, Trimming, opened_archive
from fairtide.audit.readers import readers_behind
from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import (
    Format,
    OutputOption,
    counted,
    human_quantity,
    print_json,
    say,
)
from fairtide.cli.render.progress import round_progress
from fairtide.formats.times import parse_time_limit, wall_clock_ms
from fairtide.log.kafka.log import KafkaLog
from fairtide.model.errors import FairtideError, InputError
from fairtide.views import carry


def archive(
    where: KafkaOptions,
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="This pool's folder of exports.")],
    trim_after: Annotated[
        str, typer.Option(metavar="AGE", help="Drop from Kafka what is older, such as 7d.")
    ] = "",
    drop_exports_after: Annotated[
        str, typer.Option(metavar="AGE", help="Delete the exports that are older, such as 400d.")
    ] = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Export a pool's new rounds, verify them, and only then trim Kafka. Run it on a schedule.

    It may be killed and run again. It trims nothing that isn't in a verified export, or that a
    reader has yet to read; if a reader holds it back, it exits with 1.
    """
    trim_before_ms = _time_ago("--trim-after", trim_after)
    drop_before_ms = _time_ago("--drop-exports-after", drop_exports_after)
    trimmed, dropped = None, []
    with (
        closing(cast(KafkaLog, where.open())) as log,
        opened_archive(folder, log, carry) as kept,
    ):
        with round_progress("Replaying the export") as progress:
            added = kept.extend(progress)
        last = kept.chain[-1].range if kept.chain else None
        if output is Format.TABLE:
            _print_exports(added)
            if last:
                say(f"The archive ends at {last.last_round}:{last.last_hash}")
        if trim_before_ms is not None:
            trimmed = kept.trim(trim_before_ms, partial(readers_behind, log.settings, log))
        if drop_before_ms is not None:
            dropped = kept.drop_exports(drop_before_ms)
    if output is Format.JSON:
        end = {"last_round": last and last.last_round, "last_hash": last and last.last_hash}
        print_json(
            {"pool": log.pool, "exported": added, **end, "trim": trimmed, "dropped": dropped}
        )
    else:
        _print_drops(trimmed, dropped)
    if trimmed and trimmed.readers_behind:
        raise FairtideError(
            f"the trim stopped at round {trimmed.first_round}, since later records are still to be "
            f"read by {' and '.join(trimmed.readers_behind)}"
        )


def _time_ago(flag: str, age: str) -> int | None:
    """A bare number would be minutes, as in a time limit, and so could drop far too much."""
    if not age:
        return None
    with blaming(flag):
        try:
            seconds = parse_time_limit(age) if age.strip()[-1:].isalpha() else 0
        except InputError:
            seconds = 0
        if not seconds:
            raise InputError(f"{age[:80]!r} is not an age with a unit, such as 36h or 7d")
    return wall_clock_ms() - 1000 * seconds


def _size(size_bytes: int) -> str:
    return human_quantity("memory", str(size_bytes)) + "B"


def _print_exports(added: list[Exported]) -> None:
    for each in added:
        rounds = f"{each.first_round}-{each.last_round}"
        say(f"Exported and verified rounds {rounds}: {_size(each.size_bytes)} in {each.folder}")
    if not added:
        say("The pool has no new rounds.")


def _print_drops(trimmed: Trimming | None, dropped: list[str]) -> None:
    if trimmed and trimmed.records:
        what = f"{counted(trimmed.records, 'record')} ({_size(trimmed.size_bytes)})"
        say(f"Trimmed {what}; the pool now starts at round {trimmed.first_round}.")
    elif trimmed:
        say("Nothing was trimmed.")
    for each in dropped:
        say(f"Deleted {each}")
