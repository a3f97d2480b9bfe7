"""`fairtide rounds`."""

from functools import partial
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, show
from fairtide.cli.render.output import Format, OutputOption, print_table, say
from fairtide.formats.readable import human_duration
from fairtide.formats.times import format_moment
from fairtide.views.query import MAX_ROUNDS
from fairtide.views.records.rounds import RoundOrder, Rounds, RoundView

_FIGURES = ("events", "rejects", "placed", "preempted", "withdrawn", "waiting", "took")


def rounds(
    where: QueryOptions,
    last: Annotated[
        int, typer.Option("--last", "-n", min=1, max=MAX_ROUNDS, help="How many to show.")
    ] = 20,
    before: Annotated[
        int | None, typer.Option(min=1, metavar="ROUND", help="Only those before this one.")
    ] = None,
    order: Annotated[
        RoundOrder,
        typer.Option(case_sensitive=False, help="Which: the latest, or those that preempted most."),
    ] = RoundOrder.LATEST,
    at: AtOption = "",
    output: OutputOption = Format.TABLE,
) -> None:
    """Show the latest rounds: what each read and decided, and how long that took."""
    with where.open(at) as query:
        answer = query.rounds(last, before=before, order=order)
    show(answer, output, partial(_print_rounds, order=order))


def _print_rounds(answer: Rounds, order: RoundOrder) -> None:
    since = f"since round {answer.first_round}, at {format_moment(answer.first_time_ms)}"
    if not answer.rounds:
        say(f"There is no such round {since}, which is the oldest that is known.")
        return
    is_ranked = order is RoundOrder.PREEMPTED
    rows = [_row(each) for each in (answer.rounds if is_ranked else reversed(answer.rounds))]
    title = f"Rounds that preempted most {since}" if is_ranked else "Rounds"
    columns = ("round", "time", *_FIGURES, "ended")
    print_table(columns, rows, title=title, figures=("round", "time", *_FIGURES))


def _row(each: RoundView) -> tuple[object, ...]:
    report = each.report
    counts = (
        *(each.events, each.rejects, report.pods_placed),
        *(report.pods_preempted, report.pods_withdrawn, report.pods_waiting),
    )
    took_s = sum(each.timings_us.values()) / 1e6
    took = f"{took_s * 1000:.1f}ms" if took_s < 0.01 else human_duration(took_s)
    return each.number, format_moment(each.time_ms), *(f"{n:,}" for n in counts), took, report.ended
