"""The fold of rows that every reader shares. The checker keeps its own."""

from collections.abc import Sequence
from typing import TypeVar

from fairtide.model.rows import LineRow, NodeTypeRow, QueueRow, Row, ShareRow

# The kinds that a round with `refresh` writes in full.
_RowT = TypeVar("_RowT", NodeTypeRow, QueueRow, ShareRow, LineRow)


def fold_rows(
    latest: dict[str, _RowT], kind: type[_RowT], rows: Sequence[Row], *, refresh: bool
) -> set[str]:
    """Take a round's rows of one kind, by name or id. Returns the keys that may have changed."""
    changed: set[str] = set()
    if refresh:
        changed.update(latest)
        latest.clear()
    for row in rows:
        if type(row) is kind:
            key = row.name if isinstance(row, (QueueRow, ShareRow)) else row.id
            changed.add(key)
            if row.deleted:
                latest.pop(key, None)
            else:
                latest[key] = row
    return changed
