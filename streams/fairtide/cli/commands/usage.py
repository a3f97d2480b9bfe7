"""`fairtide usage`."""

from enum import StrEnum
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, say_round, warn_if_stale
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import note, print_json, print_table, say
from fairtide.formats.readable import in_reading_order, short_resource
from fairtide.model.errors import InputError
from fairtide.views.records.usage import DayName, Grouping, Usage, UsageRow
from fairtide.views.usage.days import day_number, parse_day
from fairtide.views.usage.spreadsheet import DAILY, usage_csv
from fairtide.views.usage.sums import parse_grouping
from fairtide.views.words.gaps import gap_sentence

_UNNAMED = {Grouping.NAMESPACE: "(unknown)", Grouping.FLAVOR: "(none)"}


class UsageFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def usage(
    where: QueryOptions,
    queue: Annotated[str, typer.Argument(help="Only this queue, and those below it.")] = "",
    by: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEYS", help="Group by any of queue, namespace, flavor and day, with commas."
        ),
    ] = None,
    namespace: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only the pods of this namespace.")
    ] = None,
    first: Annotated[
        str,
        typer.Option(
            "--from", metavar="DAY", help="The first day: a date in UTC, or a trace's number."
        ),
    ] = "",
    last: Annotated[str, typer.Option("--to", metavar="DAY", help="The last day.")] = "",
    daily: Annotated[bool, typer.Option("--daily", help="Group by day too.")] = False,
    at: AtOption = "",
    output: Annotated[
        UsageFormat,
        typer.Option("--output", "-o", case_sensitive=False, help="Tables, JSON or CSV."),
    ] = UsageFormat.TABLE,
) -> None:
    """Show what pods held over time, and the work lost to preemption, for chargeback."""
    first_day, last_day = _day("--from", first), _day("--to", last)
    if None not in {first_day, last_day} and day_number(first_day or 0) > day_number(last_day or 0):
        raise InputError(f"--from {first} is after --to {last}")
    with blaming("--by"):
        asked = parse_grouping(by or ())
    grouping = asked or (DAILY if output is UsageFormat.CSV else (Grouping.QUEUE,))
    if daily and Grouping.DAY not in grouping:
        grouping = (Grouping.DAY, *grouping)
    with where.open(at) as query:
        answer = query.usage(
            queue, first=first_day, last=last_day, by=grouping, namespace=namespace
        )
    warn_if_stale(answer.stamp)
    if output is UsageFormat.JSON:
        print_json(answer)
    elif output is UsageFormat.CSV:
        print(usage_csv(answer, first_day, last_day, losses=bool(asked)), end="")
    else:
        say_round(answer.stamp)
        _print_tables(answer)
    for gap in answer.gaps:
        if output is UsageFormat.TABLE:
            say(gap.sentence)
        else:
            note(gap_sentence(gap))


def _day(flag: str, text: str) -> DayName | None:
    with blaming(flag):
        return parse_day(text)


def _print_tables(answer: Usage) -> None:
    if not answer.rows:
        say("No usage was counted then." if answer.gaps else "No pod held anything then.")
        return
    span = f"{answer.first} to {answer.last}"
    when = (
        f"on days {span} of the trace" if isinstance(answer.first, int) else f"from {span}, in UTC"
    )
    if answer.total.hours:
        _print_hours(answer, f"Allocated {when}", "hours")
    if answer.total.lost_hours:
        _print_hours(answer, "Lost to preemption", "lost_hours")


def _print_hours(answer: Usage, title: str, field: str) -> None:
    def cells(row: UsageRow) -> list[str]:
        return [f"{getattr(row, field).get(name, 0):,.2f}" for name in names]

    names = in_reading_order(getattr(answer.total, field))
    rows = [(*_keys(row, answer), *cells(row)) for row in answer.rows if getattr(row, field)]
    rows.append((*[""] * (len(answer.by) - 1), "(all)", *cells(answer.total)))
    figures = [f"{short_resource(name)} {answer.units[name]}" for name in names]
    print_table((*answer.by, *figures), rows, title=title, figures=figures)


def _keys(row: UsageRow, answer: Usage) -> list[str]:
    return [str(getattr(row, each)) or _UNNAMED.get(each, "") for each in answer.by]
