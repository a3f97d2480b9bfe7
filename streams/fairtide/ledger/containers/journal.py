"""A list of what changed, which each cache reads from its own position."""

from typing import Generic, TypeVar

_T = TypeVar("_T")


class Journal(Generic[_T]):
    """Bounded: a reader that falls too far behind is told to start over."""

    __slots__ = ("_dropped", "_entries", "note")

    def __init__(self) -> None:
        self._entries: list[_T] = []
        self._dropped = 0
        self.note = self._entries.append

    @property
    def end(self) -> int:
        """The position after the last entry."""
        return self._dropped + len(self._entries)

    def pass_over(self, entry: _T, position: int) -> int:
        """The end, if nothing but this entry has been noted from a position on; or else -1."""
        end = self._dropped + len(self._entries)
        return (
            end if end == position or (end == position + 1 and self._entries[-1] is entry) else -1
        )

    def since(self, position: int) -> list[_T] | None:
        """The entries from a position on, or None if some were dropped."""
        return self._entries[position - self._dropped :] if position >= self._dropped else None

    def trim(self, keep: int) -> None:
        """Drop old entries once there are twice as many as `keep`."""
        excess = len(self._entries) - keep
        if excess > keep:
            del self._entries[:excess]
            self._dropped += excess
