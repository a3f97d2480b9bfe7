"""`fairtide archive`."""

from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Annotated, cast

import typer

from fairtide.audit.archiving import Archive, Exported, Trimming, opened_archive
from fairtide.audit.readers import readers_behind
from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import Format, OutputOption, print_json, say
from fairtide.cli.render.progress import round_progress
from fairtide.formats.readable import human_size
from fairtide.formats.times import parse_time_limit
from fairtide.formats.words import counted
from fairtide.log.kafka.log import KafkaLog
from fairtide.model.errors import FairtideError, InputError
from fairtide.views.usage import carry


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
    trim_age_ms = _age_ms("--trim-after", trim_after)
    drop_age_ms = _age_ms("--drop-exports-after", drop_exports_after)
    with ExitStack() as stack:
        log = stack.enter_context(closing(cast(KafkaLog, where.open())))
        with round_progress("Replaying the export") as progress:
            kept = stack.enter_context(opened_archive(folder, log, carry, progress))
            trimmed, dropped = None, _drop_exports(kept, drop_age_ms)  # or a full disk stays full
            added = kept.extend()
        last = kept.chain[-1].range if kept.chain else None
        if output is Format.TABLE:
            _print_exports(added)
            if last:
                say(f"The archive ends at {last.last_round}:{last.last_hash}")
        if trim_age_ms:
            behind = partial(readers_behind, log.settings, log)
            trimmed = kept.trim(kept.time_ago_ms(trim_age_ms), behind)
        dropped += _drop_exports(kept, drop_age_ms)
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


def _drop_exports(kept: Archive, age_ms: int) -> list[str]:
    return kept.drop_exports(kept.time_ago_ms(age_ms)) if age_ms else []


def _age_ms(flag: str, age: str) -> int:
    """A bare number would be minutes, as in a time limit, and so could drop far too much."""
    if not age:
        return 0
    with blaming(flag):
        try:
            seconds = parse_time_limit(age) if age.strip()[-1:].isalpha() else 0
        except InputError:
            seconds = 0
        if not seconds:
            raise InputError(f"{age[:80]!r} is not an age with a unit, such as 36h or 7d")
    return 1000 * seconds


def _print_exports(added: list[Exported]) -> None:
    for each in added:
        rounds = f"{each.first_round}-{each.last_round}"
        say(
            f"Exported and verified rounds {rounds}: {human_size(each.size_bytes)} in {each.folder}"
        )
    if not added:
        say("The pool has no new rounds.")


def _print_drops(trimmed: Trimming | None, dropped: list[str]) -> None:
    if trimmed and trimmed.records:
        what = f"{counted(trimmed.records, 'record')} ({human_size(trimmed.size_bytes)})"
        say(f"Trimmed {what}; the pool now starts at round {trimmed.first_round}.")
    elif trimmed and trimmed.archive_is_new:
        say("Nothing was trimmed, since this run began the archive. One that finds it there will.")
    elif trimmed:
        say("Nothing was trimmed.")
    for each in dropped:
        say(f"Deleted {each}")
