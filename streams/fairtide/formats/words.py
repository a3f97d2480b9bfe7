"""Lists in messages."""

from collections.abc import Sequence

from fairtide.model.errors import shortened


def some_of(names: Sequence[str], most: int) -> str:
    """`a, b and 40 more`."""
    hidden = len(names) - most
    shown = ", ".join(map(shortened, names[:most]))
    return shown + (f" and {hidden:,} more" if hidden > 0 else "")
