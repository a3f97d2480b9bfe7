"""`fairtide watch`."""

import logging
import os
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Annotated

import msgspec
import typer

from fairtide.cli.common.connection import LogOptions
from fairtide.cli.common.teams import TeamOption, connect_team
from fairtide.cli.render.output import Format, OutputOption, note, short_device
from fairtide.formats.readable import human_quantities, plain
from fairtide.formats.times import format_moment
from fairtide.model.changes import Decision, Kind
from fairtide.model.devices import device_names
from fairtide.model.errors import InputError, quoted
from fairtide.model.reasons import Cause
from fairtide.processors.handovers import handovers_in
from fairtide.sdk.feed import decision_fields
from fairtide.sdk.subscription import Round, subscribe
from fairtide.sdk.team import News

_LEAST_WIDTHS = {
    "ROUND": 6,
    "TIME": 12,
    "KIND": 9,
    "POD": 24,
    "NODE": 12,
    "QUEUE": 10,
    "DETAIL": 0,
}
_WIDEST_PADDING = 48
_WAITING = "waiting for new decisions; --from-start shows the earlier ones too"
_ROUND_AND_HASH = re.compile(r"(\d{1,18}):([0-9a-f]{64})", re.ASCII)


def watch(
    where: LogOptions,
    from_start: Annotated[
        bool, typer.Option("--from-start", help="Begin with the first round, not the next.")
    ] = False,
    after: Annotated[
        str | None,
        typer.Option(
            metavar="ROUND:HASH",
            help="Go on after this round, or fail if the log no longer has it.",
        ),
    ] = None,
    no_follow: Annotated[
        bool, typer.Option("--no-follow", help="Show the rounds so far, and stop.")
    ] = False,
    team: TeamOption = None,
    output: OutputOption = Format.TABLE,
) -> None:
    """Show a pool's decisions as they are committed, a whole round at a time.

    With --team, show that team's decisions and refusals, from the gateway's feed.
    """
    logging.basicConfig(format="fairtide: %(message)s")
    if after and from_start:
        raise InputError("give either --after or --from-start")
    if team is not None and (after or where.log):
        raise InputError("--team reads the feed on Kafka, so it takes neither --after nor --log")
    handled = _round_and_hash(after) if after else None
    start = 0 if (from_start or no_follow) and not handled else None
    if team is not None:
        with _until_interrupted():
            _watch_team(where, team, start, output, follow=not no_follow)
        return
    render = _json_lines if output is Format.JSON else _Table().lines
    shown = None
    with _until_interrupted():
        with closing(where.open()) as opened:
            rounds = subscribe(opened, start, follow=not no_follow, after=handled)
            if start is None and not handled and sys.stderr.isatty():
                note(_WAITING)
            with closing(rounds):
                for each in rounds:
                    if each.decisions:
                        print("\n".join(render(each)), flush=True)
                        shown = each
        if not shown and output is Format.TABLE:
            note(f"there are no {'later ' if handled else ''}decisions yet")
    if shown and sys.stderr.isatty():
        note(f"to go on from here: --after {shown.number}:{shown.hash}")


def _watch_team(
    where: LogOptions, team: str, start: int | None, output: Format, *, follow: bool
) -> None:
    table, is_shown = _Table(), False
    with connect_team(where, team) as connection:
        if start is None and sys.stderr.isatty():
            note(_WAITING)
        for news in connection.feed(start, follow=follow):
            lines = [news.json] if output is Format.JSON else table.lines_of_news(news)
            print("\n".join(lines), flush=True)
            is_shown = True
    if not is_shown and output is Format.TABLE:
        note(f"the feed has nothing for team {team} yet")


@contextmanager
def _until_interrupted() -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        # Python flushes once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except KeyboardInterrupt:
        pass


def _round_and_hash(text: str) -> tuple[int, str]:
    if not (match := _ROUND_AND_HASH.fullmatch(text.strip().lower())):
        raise InputError(f"--after: {quoted(text)} is not a round, a colon and 64 hex digits")
    return int(match[1]), match[2]


def _json_lines(whole: Round) -> Iterable[str]:
    for decision in whole.decisions:
        yield msgspec.json.encode(decision_fields(decision, whole.time_ms, whole.hash)).decode()


class _Table:
    """A table of rows that are still to come, so its columns widen as they must."""

    def __init__(self) -> None:
        self._widths = list(_LEAST_WIDTHS.values())
        self._unprinted = [list(_LEAST_WIDTHS)]  # the header

    def lines(self, whole: Round) -> Iterable[str]:
        time, kept_by = format_moment(whole.time_ms), handovers_in(whole.changes)
        return self._lines(
            _cells(each, time, each.kind, kept_by.get(each.id)) for each in whole.decisions
        )

    def lines_of_news(self, news: News) -> Iterable[str]:
        time = format_moment(news.time_ms)
        if news.decision:
            return self._lines([_cells(news.decision, time, news.kind, None)])
        return self._lines([("-", time, news.kind, news.uid or "-", "-", "-", news.cause)])

    def _lines(self, cells: Iterable[Sequence[str]]) -> Iterable[str]:
        rows, self._unprinted = self._unprinted, []
        rows += ([plain(cell) for cell in row] for row in cells)
        self._widths = [
            min(_WIDEST_PADDING, max(width, *map(len, column)))
            for width, column in zip(self._widths, zip(*rows, strict=True), strict=True)
        ]
        return ("  ".join(map(str.ljust, row, self._widths)).rstrip() for row in rows)


def _cells(each: Decision, time: str, kind: str, handover: Decision | None) -> Sequence[str]:
    return str(each.round), time, kind, each.pod, each.node, each.queue, _detail(each, handover)


def _detail(decision: Decision, handover: Decision | None) -> str:
    if decision.reason == Cause.HANDED_OVER:
        return f"{decision.reason}: the pod that it kept room for has come"
    if decision.kind is not Kind.PLACED:
        claimant = f", for {decision.claimant.pod}" if decision.claimant else ""
        return decision.reason + claimant + ", despite its budget" * decision.despite_budget
    waits = "" if decision.ready else ", once room is freed"
    kept = f", in place of {handover.pod}" if handover else ""
    devices = "|".join(map(short_device, device_names(decision.devices)))
    asked = human_quantities(decision.requests) + (devices and f", on {devices}")
    return asked + ", as a guest" * decision.guest + kept + waits
