"""`fairtide usage`."""

from collections import Counter, defaultdict
from datetime import date
from enum import StrEnum
from typing import Annotated

import typer

from fairtide.cli.common.asking import AtOption, QueryOptions, say_round, warn_if_stale
from fairtide.cli.common.options import blaming
from fairtide.cli.render.output import (
    in_reading_order,
    note,
    plain,
    print_json,
    print_table,
    say,
    short_resource,
)
from fairtide.formats.table import as_text, format_table
from fairtide.formats.times import DAY_MS, date_of, is_elapsed, parse_moment
from fairtide.model.errors import InputError
from fairtide.model.quantity import BATCH_CPU, is_bytes, unflavored
from fairtide.views.query import Usage
from fairtide.views.wording import gap_sentence

_HOUR_S = 3600
_LONGEST_DAY_NUMBER = 3  # digits; more are a year or a date


class UsageFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def usage(
    where: QueryOptions,
    queue: Annotated[str, typer.Argument(help="Only this queue, and those below it.")] = "",
    first: Annotated[
        str,
        typer.Option(
            "--from", metavar="DAY", help="The first day: a date in UTC, or a trace's number."
        ),
    ] = "",
    last: Annotated[str, typer.Option("--to", metavar="DAY", help="The last day.")] = "",
    daily: Annotated[
        bool, typer.Option("--daily", help="A row for each day, as JSON and CSV always have.")
    ] = False,
    at: AtOption = "",
    output: Annotated[
        UsageFormat,
        typer.Option("--output", "-o", case_sensitive=False, help="Tables, JSON or CSV."),
    ] = UsageFormat.TABLE,
) -> None:
    """Show what each queue's pods held over time, for chargeback."""
    first_day, last_day = _day("--from", first) or date.min, _day("--to", last) or date.max
    if first_day > last_day:
        raise InputError(f"--from {first} is after --to {last}")
    with where.open(at) as query:
        answer = query.usage(queue, first=first_day, last=last_day)
    warn_if_stale(answer.stamp)
    if output is UsageFormat.JSON:
        print_json(answer)
    elif output is UsageFormat.CSV:
        _print_csv(answer, first_day, last_day)
    else:
        say_round(answer.stamp)
        _print_table(answer, daily=daily)
    for gap in answer.gaps:
        sentence = gap_sentence(gap)
        if output is UsageFormat.TABLE:
            say(f"{sentence[0].upper()}{sentence[1:]}.")
        else:
            note(sentence)


def _day(flag: str, text: str) -> date | None:
    is_number = text.isdecimal() and len(text) <= _LONGEST_DAY_NUMBER
    with blaming(flag):
        return date_of(parse_moment(text + "d" * is_number)) if text else None


def _day_name(day: date, answer: Usage) -> str:
    return str((day - date_of(0)).days if is_elapsed(answer.stamp.time_ms) else day)


def _billed(resource: str) -> tuple[str, int]:
    """The unit that people bill in, and how many resource-seconds make one."""
    if is_bytes(resource):
        return "GiB-hours", _HOUR_S * 2**30
    return "hours", _HOUR_S * (1000 if unflavored(resource) == BATCH_CPU else 1)


def _uncounted_ms(answer: Usage, first: date, last: date) -> Counter[int]:
    """By day since 1970. A gap with no start shows from `--from`, or else on its last day."""
    first_day, last_day = ((each - date_of(0)).days for each in (first, last))
    uncounted_ms: Counter[int] = Counter()
    for gap in answer.gaps:
        end = min(last_day, (gap.until_ms - 1) // DAY_MS)
        is_open = gap.from_ms is None and first == date.min
        from_ms = gap.from_ms or 0
        for day in range(end if is_open else max(first_day, from_ms // DAY_MS), end + 1):
            uncounted_ms[day] += min(gap.until_ms, (day + 1) * DAY_MS) - max(from_ms, day * DAY_MS)
    return uncounted_ms


def _print_csv(answer: Usage, first: date, last: date) -> None:
    rows = []
    for day in answer.days:
        for name, seconds in day.resource_seconds.items():
            unit, size = _billed(name)
            names = (as_text(plain(day.queue)), as_text(plain(name)))
            amounts = (f"{seconds:.3f}", f"{seconds / size:.6f}")
            rows.append((_day_name(day.day, answer), *names, *amounts, unit))
    for number, span_ms in _uncounted_ms(answer, first, last).items():
        amounts = (f"{span_ms / 1000:.3f}", f"{span_ms / 1000 / _HOUR_S:.6f}")
        day_name = _day_name(date_of(number * DAY_MS), answer)
        rows.append((day_name, "(gap)", "uncounted-time", *amounts, "hours"))
    header = ("day", "queue", "resource", "resource_seconds", "amount", "unit")
    print(format_table(header, rows), end="")


def _print_table(answer: Usage, *, daily: bool) -> None:
    if not answer.days:
        say("No usage was counted then." if answer.gaps else "No pod held anything then.")
        return
    totals: dict[tuple[str, ...], dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for day in answer.days if daily else sorted(answer.days, key=lambda each: each.queue):
        for name, seconds in day.resource_seconds.items():
            totals[(_day_name(day.day, answer), day.queue) if daily else (day.queue,)][name] += (
                seconds
            )
    names = in_reading_order({name for held in totals.values() for name in held})
    overall = {name: sum(held[name] for held in totals.values()) for name in names}
    rows = [
        (*key, *(f"{held[name] / _billed(name)[1]:,.2f}" for name in names))
        for key, held in (*totals.items(), (("", "(all)") if daily else ("(all)",), overall))
    ]
    figures = [f"{short_resource(name)} {_billed(name)[0]}" for name in names]
    span = " to ".join(_day_name(answer.days[end].day, answer) for end in (0, -1))
    elapsed = is_elapsed(answer.stamp.time_ms)
    title = (
        f"Allocated on days {span} of the trace" if elapsed else f"Allocated from {span}, in UTC"
    )
    print_table(
        (*(["day"] if daily else []), "queue", *figures), rows, title=title, figures=figures
    )
