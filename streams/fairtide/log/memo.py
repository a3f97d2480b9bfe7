"""Bounded memory of the small values that recur in records."""

from collections.abc import Callable
from typing import Any

# Fields in which many records have the same value, by name. Others, such as ids, aren't remembered.
RECURRING_FIELDS = frozenset(
    {
        *("source", "cluster", "namespace", "queue", "node", "node_type", "priority_class"),
        *("reason", "line", "parent", "topic", "labels"),
    }
)
MOST_REMEMBERED = 8_192
_SMALL_BYTES = 200


class Memo(dict[Any, Any]):
    """Quicker than `lru_cache`, since a hit is no call."""

    def __init__(self, work_out: Callable[[Any], Any]) -> None:
        self._work_out = work_out

    def __missing__(self, key: Any) -> Any:
        if len(self) >= MOST_REMEMBERED:
            self.clear()
        value = self._work_out(key)
        if isinstance(value, int) or len(value) <= _SMALL_BYTES:
            self[key] = value
        return value
