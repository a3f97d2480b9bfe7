"""The text of a trace's file, which is read once, since it may come through a pipe."""

import io
from collections.abc import Iterator
from pathlib import Path

from fairtide.formats.documents import MEBIBYTE, file_name, read_text
from fairtide.model.errors import InputError

MAX_TRACE_BYTES = 128 * MEBIBYTE
MAX_LINE_CHARACTERS = 1_000_000


class TraceFile:
    """Plain or gzipped."""

    def __init__(self, path: Path) -> None:
        self.name = file_name(path)
        try:
            self.utf8 = read_text(path, MAX_TRACE_BYTES, unzip=True).encode()
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None

    def lines(self) -> Iterator[str]:
        """Each with its end, whichever that is."""
        text = io.TextIOWrapper(io.BytesIO(self.utf8), "utf-8", newline="")
        for number, line in enumerate(text, 1):
            if len(line) > MAX_LINE_CHARACTERS:
                limit = f"the limit of {MAX_LINE_CHARACTERS:,} characters"
                raise self.error(number, f"it is over {limit}")
            yield line

    def filled_lines(self) -> Iterator[tuple[int, str]]:
        """Those that aren't blank, after their numbers and without their ends."""
        for number, line in enumerate(self.lines(), 1):
            if not line.isspace():
                yield number, line.rstrip("\r\n")

    def error(self, line: int, cause: object, column: str = "") -> InputError:
        """An error that names the place."""
        place = f"line {line}, column {column}" if column else f"line {line}"
        return InputError(f"{self.name}: {place}: {cause}")
