"""The rows of `sacct --parsable2`, which doesn't escape its delimiter or line breaks in texts."""

import csv
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import TypeVar

from fairtide.formats.table import MAX_COLUMNS
from fairtide.formats.trace_file import TraceFile
from fairtide.formats.traces.intake import Skip, Tally
from fairtide.model.errors import InputError, quoted

# The columns that users fill as they like.
_TEXTS = re.compile(
    "jobname|(admin|system)?comment|constraints|container|extra|submitline|workdir|wckey"
    "|std(in|out|err)"
)
_TITLE = r'"?[A-Za-z][A-Za-z_ ]*+"?'
_FIRST_DELIMITER = re.compile(rf'\s*{_TITLE} *([^\w\s"]+|\t)|\s*([,;])')
_KNOWN_TITLES = frozenset({"jobid", "jobidraw", "submit", "alloctres", "reqtres", "alloccpus"})
_SPREADSHEET_DELIMITERS = (",", ";", "\t")
_MAX_STRAY_DELIMITERS = 1_000

_T = TypeVar("_T")
Parsers = Mapping[str, Callable[[str], object]]  # by title


def find_header(line: str) -> tuple[str, list[str]] | None:
    """The delimiter and the titles in lower case, if the line is a header of sacct's."""
    if not (match := _FIRST_DELIMITER.match(line)):
        return None
    delimiter = match[1] or match[2]
    titles = [re.sub(r'[\s"_]', "", title).lower() for title in line.split(delimiter, MAX_COLUMNS)]
    # Many a CSV file has one such title.
    needed = 2 if delimiter in _SPREADSHEET_DELIMITERS else 1
    return (delimiter, titles) if len(_KNOWN_TITLES.intersection(titles)) >= needed else None


class SacctRows:
    """Iterating moves from row to row, and `get` reads a cell of the current one.

    Where a row has too many cells, the parsers tell which of them are in their own columns.
    """

    def __init__(self, file: TraceFile, parsers: Parsers, tally: Tally) -> None:
        self._file = file
        self._tally = tally
        self._lines = file.filled_lines()
        self.line, self._header, (self._delimiter, self._titles) = next(
            (line, text, header) for line, text in self._lines if (header := find_header(text))
        )
        self._is_quoted = self._delimiter in _SPREADSHEET_DELIMITERS or (
            self._header.startswith('"') and len(self._delimiter) == 1
        )
        self._positions = {
            title: self._titles.index(title.lower())
            for title in parsers
            if title.lower() in self._titles
        }
        self._cells: dict[str, str] = {}
        self._parsers = parsers
        # Between two texts, all cells are out of place by the same amount.
        texts = [at for at, title in enumerate(self._titles) if _TEXTS.fullmatch(title)]
        self._stretches = [
            [title for title, at in self._positions.items() if start < at < end]
            for start, end in pairwise((-1, *texts, len(self._titles)))
        ]

    def has(self, *titles: str) -> bool:
        """Whether the header has any of them."""
        return not self._positions.keys().isdisjoint(titles)

    def get(self, title: str, parse: Callable[[str], _T]) -> _T:
        """The parsed cell. A column that the file lacks is empty."""
        try:
            return parse(self._cells.get(title, ""))
        except InputError as error:
            raise self._file.error(self.line, error, title) from None

    def __iter__(self) -> Iterator[None]:
        for line, cells in self._joined_lines():
            self.line = line
            self._tally.rows += 1
            row = self._aligned(cells)
            if isinstance(row, Skip):
                self._tally.skip(row, line)
            else:
                self._cells = row
                yield None

    def _joined_lines(self) -> Iterator[tuple[int, list[str]]]:
        """A line with too few cells ends in a text that the next line goes on with."""
        width, has_texts = len(self._titles), len(self._stretches) > 1
        first, begun = 0, list[str]()
        for line, text in self._lines:
            cells = self._split(line, text)
            if text == self._header or not (begun or any(cells)):
                continue
            if begun and len(cells) < width and has_texts:
                begun += cells[1:]
            else:
                if begun:
                    yield first, begun
                first, begun = line, cells
            if (len(begun) == width and first == line) or self._is_whole(begun):
                yield first, begun
                begun = []
        if begun:
            yield first, begun

    def _is_whole(self, cells: Sequence[str]) -> bool:
        surplus = len(cells) - len(self._titles)
        return surplus > _MAX_STRAY_DELIMITERS or (surplus >= 0 and bool(self._shifts(cells)))

    def _split(self, line: int, text: str) -> list[str]:
        if not self._is_quoted:
            return text.split(self._delimiter)
        try:
            return next(csv.reader([text], delimiter=self._delimiter, skipinitialspace=True))
        except csv.Error as error:
            raise self._file.error(line, error) from None

    def _aligned(self, cells: Sequence[str]) -> dict[str, str] | Skip:
        """By title. Of the readings that parse, the one with the fewest empty cells is meant."""
        if len(cells) == len(self._titles):
            return {title: cells[at].strip() for title, at in self._positions.items()}
        if len(cells) > len(self._titles) and len(self._stretches) == 1:
            cause = f"the row has more cells than the header; is {quoted(self._delimiter)} in one?"
            raise self._file.error(self.line, cause)
        if not (earliest := self._shifts(cells)):
            return Skip.BROKEN
        row: dict[str, str] = {}
        bounds = zip(earliest, self._shifts(cells, latest=True), strict=True)
        for titles, (least, most) in zip(self._stretches, bounds, strict=True):
            readings = {
                self._read(cells, titles, shift)
                for shift in range(least, most + 1)
                if self._fits(cells, titles, shift)
            }
            fewest_empty = min(reading.count("") for reading in readings)
            best, *rivals = (each for each in readings if each.count("") == fewest_empty)
            if rivals:
                return Skip.AMBIGUOUS
            row.update(zip(titles, best, strict=True))
        return row

    def _shifts(self, cells: Sequence[str], *, latest: bool = False) -> list[int]:
        """How far right each stretch lies, at least or at most. Empty if they can't all fit."""
        surplus, last = len(cells) - len(self._titles), len(self._stretches) - 1
        if not 0 <= surplus <= _MAX_STRAY_DELIMITERS:
            return []
        shifts: list[int] = []
        for index in range(last, -1, -1) if latest else range(last + 1):
            if index in (0, last):
                options = range(surplus, surplus + 1) if index else range(1)
            else:
                options = range(shifts[-1], -1, -1) if latest else range(shifts[-1], surplus + 1)
            shift = next(
                (by for by in options if self._fits(cells, self._stretches[index], by)), None
            )
            if shift is None:
                return []
            shifts.append(shift)
        return shifts[::-1] if latest else shifts

    def _fits(self, cells: Sequence[str], titles: Sequence[str], shift: int) -> bool:
        try:
            for title, cell in zip(titles, self._read(cells, titles, shift), strict=True):
                self._parsers[title](cell)
        except InputError:
            return False
        return True

    def _read(self, cells: Sequence[str], titles: Sequence[str], shift: int) -> tuple[str, ...]:
        return tuple(cells[self._positions[title] + shift].strip() for title in titles)
