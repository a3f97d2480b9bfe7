"""Lists in messages."""

from collections.abc import Sequence


def some_of(names: Sequence[str], most: int) -> str:
    """`a, b and 40 more`."""
    hidden = len(names) - most
    return ", ".join(names[:most]) + (f" and {hidden:,} more" if hidden > 0 else "")
