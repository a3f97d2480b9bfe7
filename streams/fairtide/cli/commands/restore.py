"""`fairtide restore`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, cast

import typer
from msgspec.structs import asdict

from fairtide.audit.readers import views_position
from fairtide.audit.restore import Restored, read_source
from fairtide.audit.restore import restore as restore_pool
from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.common.hashes import ExpectOption, expected_hashes
from fairtide.cli.render.output import Format, OutputOption, note, print_json, say
from fairtide.cli.render.progress import round_progress
from fairtide.formats.times import format_moment
from fairtide.formats.words import counted
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.ranges import envelopes
from fairtide.model.errors import FairtideError
from fairtide.model.events import Mode
from fairtide.views.usage import carry
from fairtide.views.words.gaps import gap_sentence


def restore(
    where: KafkaOptions,
    log: Annotated[
        Path, typer.Option(metavar="DIR", help="An export, or an archive, whose latest is taken.")
    ],
    expect: ExpectOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Seed an empty pool with an export's last state, linked to its hash.

    Stop the pool's schedulers first. The export is replayed before anything is written. A pool that
    has rounds is refused, and a restore that was cut short can be run again.
    """
    where.settings()  # refuse bad options before the long part
    with round_progress("Replaying the export") as progress:
        source = read_source(log, carry, expected_hashes(expect or []), progress)
    with closing(cast(KafkaLog, where.open(create=True))) as pool:
        if next(envelopes(pool), None) is None and views_position(pool.settings):
            raise FairtideError(
                f"the views' tables of pool {pool.pool} have outlived its rounds; stop `fairtide "
                f"views`, and delete the topics that start with {pool.settings.name('views-')}"
            )
        done = restore_pool(source, pool)
    gaps = carry.gaps_in(source.usage)
    if output is Format.JSON:
        print_json(asdict(done) | {"usage_gaps": gaps})
        return
    _print_summary(done)
    for gap in gaps:
        note(gap_sentence(gap))


def _print_summary(done: Restored) -> None:
    verb = "Restored" if done.written else "An earlier run had restored"
    say(
        f"{verb} pool {done.pool} from round {done.restored_from} of {done.export}: "
        f"{counted(done.nodes, 'node')}, {counted(done.running, 'pod')} on them "
        f"and {done.waiting:,} waiting."
    )
    if done.export_pool != done.pool:
        say(f"That export is of pool {done.export_pool}.")
    say(f"What the pool was sent or decided after {format_moment(done.export_time_ms)} is lost.")
    if (control := done.control) and control.mode is not Mode.RUNNING:
        what = "It is paused" if control.mode is Mode.PAUSED else "Its evictions are paused"
        say(f"{what}: {control.note or f'by {control.source}'}.")
    say("Send any policy or pause from after that time again, and then start its schedulers.")
    say(f"Consumers go on after {done.round}:{done.hash}")
