"""Progress bars, shown only on a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[str, float], None] | None]:
    """On a terminal, a function that takes a caption and the fraction done."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (title, progress.BarColumn(), "{task.description}")
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, refresh_per_second=4) as bar:
        task = bar.add_task("", total=1)
        yield lambda caption, done: bar.update(task, completed=done, description=caption)


@contextmanager
def round_progress(title: str) -> Iterator[Callable[[int, float], None] | None]:
    """The same, for the round reached."""
    with progress_bar(title) as show:
        yield show and (lambda number, done: show(f"round {number:,}", done))
