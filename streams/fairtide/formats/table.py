"""CSV tables, as spreadsheets save them and people type them."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import islice
from pathlib import Path
from typing import TypeVar

from fairtide.formats.columns import Column, Match, count_known, match_columns
from fairtide.formats.trace_file import TraceFile
from fairtide.model.errors import InputError, quoted

MAX_COLUMNS = 1_000
MAX_CELL_CHARACTERS = 253
MAX_TITLE_LINES = 20

_SEPARATORS = ",;\t"
_SPLITS = re.compile(r'[,;"\t\r\n]')
_FORMULA_START = re.compile(r"(^|[,;\t\r\n])(?=[\s\"]*[-=+@])")
_NUMBER = re.compile(r"([-+]?)([\d.,]+(?:[\s'\u2019]\d{3}[\d.,]*)*)\s*(.*)")
_TOTAL = re.compile(r"(grand )?totals?:?", re.IGNORECASE)
_TWO_READINGS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")
_SPELLINGS = {
    ".": re.compile(r"(\d*|[1-9]\d{0,2}(,\d{3})+)(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?"),
}

_T = TypeVar("_T")


class Table:
    """Iterating moves from row to row, and `get` reads a cell of the current one."""

    def __init__(self, file: Path | TraceFile, columns: Sequence[Column]) -> None:
        self._file = file if isinstance(file, TraceFile) else TraceFile(file)
        self.name = self._file.name
        self._columns = columns
        self._column = ""  # the one being parsed
        self._decimal_marks: dict[str, str] = {}
        self._cells: list[str] = []
        self._matches: dict[str, Match] = {}
        self._parsed: dict[tuple[str, str], object] = {}
        self._separator, self._header_line, self._header = self._find_header()
        self.line = self._header_line
        if len(self._header) > MAX_COLUMNS:
            raise self.error("", f"the header is over the limit of {MAX_COLUMNS:,} columns")
        self._matches = match_columns(self._header, columns, self.error)
        self._positions = {name: match.position for name, match in self._matches.items()}

    def __iter__(self) -> Iterator[None]:
        width = len(self._header)
        for line, cells in self._body():
            self.line = line
            if len(cells) > width and any(cells[width:]):
                raise self.error(
                    "",
                    f"the row has more cells than the header; quote any {quoted(self._separator)}",
                )
            self._cells = cells + [""] * (width - len(cells))
            yield None
        if self.line == self._header_line:
            raise InputError(f"{self.name}: there are no rows under the header")
        if _TOTAL.fullmatch(next(filter(None, self._cells))):
            raise self.error("", "the last row looks like a total; remove or rename it")

    def limit_rows(self, most: int, noun: str) -> None:
        """Refuse too many rows by counting them, which is far quicker than reading them."""
        if max(map(self._file.utf8.count, (b"\n", b"\r"))) > most:
            for line, _ in islice(self._body(), most, most + 1):
                self.line = line
                raise self.error("", f"the trace is over the limit of {most:,} {noun}")

    def has(self, column: str) -> bool:
        """Whether the header names the column."""
        return column in self._positions

    @property
    def scale(self) -> Decimal | None:
        """The factor on the numbers of the column being parsed, if its title gives a unit."""
        return self._matches[self._column].scale

    def get(self, column: str, parse: Callable[[str], _T], default: _T) -> _T:
        """The parsed cell, or the default if it is empty. A column takes only one `parse`."""
        position = self._positions.get(column)
        if position is None or not (cell := self._cells[position]):
            return default
        if (column, cell) not in self._parsed:
            self._parsed[column, cell] = self.require(column, parse)
        return self._parsed[column, cell]  # type: ignore[return-value]

    def cells_of(self, columns: Iterable[str]) -> Callable[[], object]:
        """Gives those cells of the current row, to tell whether an earlier row had the same."""
        positions = [self._positions[column] for column in columns if self.has(column)]
        return lambda: tuple(map(self._cells.__getitem__, positions))

    def require(self, column: str, parse: Callable[[str], _T]) -> _T:
        """The parsed cell of a required column."""
        cell = self._cells[self._positions[column]]
        if not cell:
            raise self.error(column, "it is empty")
        if len(cell) > MAX_CELL_CHARACTERS:
            raise self.error(column, f"it is over the limit of {MAX_CELL_CHARACTERS} characters")
        self._column = column
        if (unit := self._matches[column].unit) and not cell.isdigit():
            cell = re.sub(rf"(?i)(?<=\d)\s*({unit})$", "", cell)
        try:
            return parse(cell)
        except InputError as error:
            raise self.error(column, str(error)) from None

    def plain_number(self, cell: str) -> str:
        """The cell with a decimal point and no thousands separators. A suffix stays."""
        match = None if cell.isdigit() else _NUMBER.fullmatch(cell)
        if match is None:
            return cell
        sign, digits, suffix = match[1], re.sub(r"[^\d.,]", "", match[2]), match[3]
        marks = _possible_marks(digits)
        if _TWO_READINGS.fullmatch(digits):
            if not (marks := self._decimal_mark(self._column)):
                whole, part = digits[:-4], digits[-3:]
                decimal = f"{whole}.{part.rstrip('0')}".rstrip(".") + "0" * (part[-1] != "0")
                raise InputError(f"{quoted(cell)} is ambiguous: write {whole}{part} or {decimal}")
        elif not marks:
            return cell
        grouping = "," if marks[0] == "." else "."
        return sign + digits.replace(grouping, "").replace(",", ".") + suffix

    def error(self, column: str, cause: str) -> InputError:
        """An error that names the current line."""
        if column in self._matches and self._matches[column].scale:
            column = quoted(self._header[self._positions[column]])
        return self._file.error(self.line, cause, column)

    def _decimal_mark(self, column: str) -> str:
        """The mark that the column's clear numbers agree on, if any."""
        if column not in self._decimal_marks:
            position = self._positions[column]
            cells = {row[position] for _, row in self._body() if position < len(row)}
            matches = filter(None, map(_NUMBER.fullmatch, cells))
            seen = {_possible_marks(match[2]) for match in matches} & set(_SPELLINGS)
            # Semicolons are a sign of a locale in which a point may separate thousands.
            if not (seen or self._separator == ";" or any("," in cell for cell in cells)):
                seen = {"."}
            self._decimal_marks[column] = seen.pop() if len(seen) == 1 else ""
        return self._decimal_marks[column]

    def _rows(self, separator: str) -> Iterator[tuple[int, list[str]]]:
        reader = csv.reader(self._file.lines(), delimiter=separator, skipinitialspace=True)
        line = 1
        try:
            for row in reader:
                cells = list(map(str.strip, row))
                if any(cells):
                    yield line, cells
                line = reader.line_num + 1
        except csv.Error as error:
            raise InputError(f"{self.name}: line {line}: {error}; is a quote left open?") from None

    def _body(self) -> Iterator[tuple[int, list[str]]]:
        for line, cells in self._rows(self._separator):
            if line > self._header_line and cells != self._header:
                yield line, cells

    def _find_header(self) -> tuple[str, int, list[str]]:
        candidates = [
            (count_known(cells[: MAX_COLUMNS + 1], self._columns), -line, separator, cells)
            for separator in _SEPARATORS
            for line, cells in islice(self._rows(separator), MAX_TITLE_LINES + 1)
        ]
        if not candidates:
            raise InputError(f"{self.name}: the file is empty")
        matches, line, separator, cells = max(candidates, key=lambda candidate: candidate[:2])
        if not matches:
            raise InputError(
                f"{self.name}: found no header with these columns, split by commas, semicolons "
                f"or tabs: {', '.join(column.name for column in self._columns)}"
            )
        return separator, -line, cells


def _possible_marks(digits: str) -> str:
    """The decimal marks under which the digits are a number."""
    return "".join(mark for mark, spelling in _SPELLINGS.items() if spelling.fullmatch(digits))


def as_text(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, wherever it splits the line."""
    return _FORMULA_START.sub(r"\1'", text) if _FORMULA_START.search(text) else text


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Comma-separated text. A cell is quoted if any locale's spreadsheet might split it."""
    return "".join([_line(list(map(str, row))) for row in (header, *rows)])


def _line(cells: list[str]) -> str:
    return ",".join(map(_quoted, cells) if _SPLITS.search("".join(cells)) else cells) + "\n"


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"' if _SPLITS.search(cell) else cell
