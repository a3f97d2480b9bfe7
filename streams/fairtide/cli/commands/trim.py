"""`fairtide trim`."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, cast

import typer
from msgspec.structs import asdict

from fairtide.audit.readers import readers_behind
from fairtide.audit.trim import TrimPlan, carry_out, plan_trim
from fairtide.cli.common.connection import KafkaOptions
from fairtide.cli.render.output import Format, OutputOption, print_json, print_table, say
from fairtide.cli.render.progress import round_progress
from fairtide.formats.readable import human_size
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.model.errors import FairtideError


def trim(
    where: KafkaOptions,
    export: Annotated[
        Path, typer.Option(metavar="DIR", help="An export that holds all that is to be dropped.")
    ],
    before_round: Annotated[
        int | None,
        typer.Option(min=1, metavar="N", help="Keep this round and all later ones."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", help="Drop the records, for good.")] = False,
    pass_readers: Annotated[
        bool, typer.Option("--pass-readers", help="Also if a reader has yet to read them.")
    ] = False,
    output: OutputOption = Format.TABLE,
) -> None:
    """Drop a pool's history on Kafka, up to the last snapshot in an export.

    The export is replayed, and each record to drop is compared with its copy. Without --yes, this
    only says what would be dropped, and exits with 1 if anything would. It refuses to pass
    `fairtide views`, the gateway or a consumer group that has yet to read them.
    """
    with (
        closing(FolderLog(export)) as copy,
        closing(where.open()) as log,
    ):
        with round_progress("Replaying the export") as progress:
            plan = plan_trim(log, copy, before_round, progress)
        behind = readers_behind(cast(KafkaLog, log).settings, log, plan)
        is_refused = bool(behind) and not pass_readers
        if output is Format.TABLE:
            _print_plan(plan)
        if yes and not is_refused:
            carry_out(log, plan)
    if output is Format.JSON:
        trimmed = yes and bool(plan.drops) and not is_refused
        print_json(asdict(plan) | {"readers_behind": behind, "trimmed": trimmed})
    if is_refused:
        raise FairtideError(
            f"nothing was dropped, since these records are still to be read by "
            f"{' and '.join(behind)}; wait for that, keep more with --before-round, "
            "or add --pass-readers"
        )
    if plan.drops and not yes:
        raise FairtideError("nothing was dropped; add --yes to drop these records for good")
    if plan.drops and output is Format.TABLE:
        say()
        say(f"Dropped. Pool {plan.pool} now starts at {plan.snapshot_round}:{plan.snapshot_hash}")


def _print_plan(plan: TrimPlan) -> None:
    if not plan.drops:
        say(
            f"Nothing to drop: pool {plan.pool} starts at round {plan.first_round}, and the "
            f"export's last usable snapshot is of round {plan.snapshot_round}."
        )
        return
    say(f"The export verifies, and holds every record before round {plan.snapshot_round}.")
    columns = ("topic", "records", "size", "before offset")
    rows = [
        (
            drop.topic,
            f"{drop.records:,}",
            human_size(drop.size_bytes),
            drop.before_offset,
        )
        for drop in plan.drops
    ]
    print_table(columns, rows, title=f"To drop from pool {plan.pool}", figures=columns[1:])
