"""Counts and lists in messages, and notes that repeat."""

from collections.abc import Iterable, Iterator, Sequence

from fairtide.model.errors import shortened


def counted(count: int, noun: str) -> str:
    """`1 pod`, `1,200 pods`."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int) -> str:
    """`a, b and 40 more`."""
    hidden = len(names) - most
    shown = ", ".join(map(shortened, names[:most]))
    return shown + (f" and {hidden:,} more" if hidden > 0 else "")


def each_said_once(remarks: Iterable[tuple[str, str]]) -> Iterator[str]:
    """From titles and what is said of them. A cluster can have thousands that are alike."""
    titles_of: dict[str, dict[str, None]] = {}
    for title, text in remarks:
        titles_of.setdefault(text, {})[title] = None
    for text, (first, *others) in titles_of.items():
        yield f"{first} {text}" + (f" ({len(others):,} more alike)" if others else "")
