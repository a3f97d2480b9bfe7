"""`fairtide rounds`."""

from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, show
from fairtide.cli.render.output import Format, OutputOption, human_duration, print_table
from fairtide.formats.times import format_moment
from fairtide.views.query import MAX_ROUNDS, Rounds, RoundView

_FIGURES = ("events", "rejects", "placed", "preempted", "withdrawn", "waiting", "took")


def rounds(
    where: QueryOptions,
    last: Annotated[
        int, typer.Option("--last", "-n", min=1, max=MAX_ROUNDS, help="How many to show.")
    ] = 20,
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Show the latest rounds: what each read and decided, and how long that took."""
    with where.open(at) as query:
        show(query.rounds(last), output, _print_rounds)


def _print_rounds(answer: Rounds) -> None:
    rows = [_row(each) for each in reversed(answer.rounds)]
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
    return each.number, format_moment(each.time_ms), *(f"{n:,}" for n in counts), took, report.ended
