"""A progress bar for commands that go through rounds."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def round_progress(title: str) -> Iterator[Callable[[int, float], None] | None]:
    """On a terminal, a function that takes the round reached and the fraction done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (title, progress.BarColumn(), "{task.description}")
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda number, done: bar.update(task, completed=done, description=f"round {number:,}")
