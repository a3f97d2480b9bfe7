"""`fairtide rounds`."""

from typing import Annotated

import typer

from fairtide.cli.asking import (
    AtOption,
    FolderOption,
    RedisOption,
    moment,
    open_query,
    say_round,
    warn_if_stale,
)
from fairtide.cli.connection import PoolOption, PrefixOption
from fairtide.cli.output import (
    Format,
    OutputOption,
    human_duration,
    print_json,
    print_table,
)
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.views.query import MAX_ROUNDS, RoundView

_FIGURES = ("events", "rejects", "placed", "preempted", "withdrawn", "waiting", "took")


def rounds(
    last: Annotated[
        int, typer.Option("--last", "-n", min=1, max=MAX_ROUNDS, help="How many to show.")
    ] = 20,
    redis: RedisOption = None,
    pool: PoolOption = None,
    log: FolderOption = None,
    at: AtOption = "",
    prefix: PrefixOption = DEFAULT_PREFIX,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show the latest rounds: what each read and decided, and how long that took."""
    with open_query(redis, pool, prefix, log, at) as query:
        answer = query.rounds(last)
    warn_if_stale(answer.stamp)
    if output is Format.JSON:
        print_json(answer)
        return
    say_round(answer.stamp)
    rows = map(_row, reversed(answer.rounds))
    columns = ("round", "time", *_FIGURES, "ended")
    print_table(columns, rows, title="Rounds", figures=("round", "time", *_FIGURES))


def _row(each: RoundView) -> tuple[object, ...]:
    report = each.report
    counts = (
        *(each.events, each.rejects, report.pods_placed),
        *(report.pods_preempted, report.pods_withdrawn, report.pods_waiting),
    )
    took_s = sum(each.timings_us.values()) / 1e6
    took = f"{took_s * 1000:.1f}ms" if took_s < 0.01 else human_duration(took_s)
    return each.number, moment(each.time_ms), *(f"{n:,}" for n in counts), took, report.ended
