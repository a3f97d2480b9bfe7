"""What commands print, and the options that shape it.

All text is shown as text: never as markup, and with control characters spelt out.
"""

import sys
from collections.abc import Collection, Iterable, Sequence
from enum import StrEnum
from typing import Annotated

import msgspec
import typer

from fairtide.formats.readable import plain
from fairtide.formats.words import counted

LISTED_ROWS = 50
_COLUMN_GAP = 2
_NARROWEST_COLUMN = 10


class Format(StrEnum):
    """How a command prints its result."""

    TABLE = "table"
    JSON = "json"


OutputOption = Annotated[
    Format,
    typer.Option("--output", "-o", case_sensitive=False, help="Tables for people, or JSON."),
]
AllOption = Annotated[
    bool, typer.Option("--all", help="Show long lists in full. JSON always does.")
]


def say(text: str = "") -> None:
    """Print one line of the result."""
    print(plain(text), flush=True)


def note(text: str) -> None:
    """Print one line on standard error."""
    print(f"fairtide: {plain(text)}", file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    """Print structs and built-in values as indented JSON."""
    sys.stdout.buffer.write(msgspec.json.format(msgspec.json.encode(value)) + b"\n")
    sys.stdout.buffer.flush()


def print_table(
    columns: Sequence[str],
    rows: Sequence[Sequence[object]],
    *,
    title: str = "",
    figures: Collection[str] = (),
    most: int | None = None,
) -> None:
    """Print a table, after an empty line if it has a title.

    The columns named in `figures` are aligned right and never wrapped. Others wrap to fit a
    terminal. In a pipe each row is one line, however long. Rows past `most` are only counted.
    """
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    cells = [[plain(str(cell)) for cell in row] for row in rows[:most]]
    widths = _column_widths(columns, cells, figures, Console().width if sys.stdout.isatty() else 0)
    table = Table(box=None, padding=(0, _COLUMN_GAP, 0, 0), pad_edge=False, header_style="dim")
    for name, width in zip(columns, widths, strict=True):
        align_right = name in figures
        table.add_column(
            Text(plain(name)),
            width=width,
            overflow="fold",
            justify="right" if align_right else "left",
        )
    for row in cells:
        table.add_row(*map(Text, row))
    console = Console(width=sum(widths) + _COLUMN_GAP * len(widths), height=25)
    with console.capture() as captured:
        if title:
            console.print(Text("\n" + plain(title), style="bold"), soft_wrap=True)
        console.print(table)
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)
    if hidden := len(rows) - len(cells):
        say(f"... and {counted(hidden, 'more row')}; --all shows them")


def _column_widths(
    columns: Sequence[str], cells: list[list[str]], figures: Collection[str], room: int
) -> list[int]:
    """Each column's width, within `room` (0 for no bound) if the figures allow."""
    from rich.cells import cell_len

    def widest(texts: Iterable[str]) -> int:
        return max([1, *map(cell_len, texts)])

    texts = list(zip(map(plain, columns), *cells, strict=True))
    widths = [widest(column) for column in texts]
    if not room:
        return widths
    between_words = [
        widest([*column[0].split(), *column[1:]] if name in figures else " ".join(column).split())
        for name, column in zip(columns, texts, strict=True)
    ]
    within_words = [
        width if name in figures else min(width, _NARROWEST_COLUMN)
        for name, width in zip(columns, between_words, strict=True)
    ]
    room -= _COLUMN_GAP * (len(columns) - 1)
    widths = [
        min(width, max(room, least)) for width, least in zip(widths, within_words, strict=True)
    ]
    for least in (between_words, within_words):
        while sum(widths) > room:
            loose = [index for index, width in enumerate(widths) if width > least[index]]
            if not loose:
                break
            widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def short_device(device: str) -> str:
    """Without its driver and pool. A bare number would read as a count."""
    return f"#{device}" if device.isdecimal() else device.rpartition("/")[2]
