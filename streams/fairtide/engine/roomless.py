"""What is known to find no room, until room is freed. Ranks are tried from the highest."""

from fairtide.engine.placement.eligibility import Eligibility, has_room
from fairtide.engine.placement.fit import Fit

# A request is compared with so many that failed before it.
_COMPARED = 16
_UNKNOWN = 2**62


class Roomless(dict[Fit, int]):
    """The fewest pods of each kind that found no room. Where one found none, no larger one does."""

    def __init__(self) -> None:
        self._singles: dict[Eligibility, list[Fit]] = {}

    def __missing__(self, kind: Fit) -> int:
        request = dict(kind.items)
        for smaller in self._singles.get(kind.eligibility, ())[-_COMPARED:]:
            if has_room(request, smaller.items):
                self[kind] = 1
                return 1
        return _UNKNOWN

    def note(self, kind: Fit, count: int) -> None:
        """So many pods found no room."""
        self[kind] = count
        if count == 1:
            self._singles.setdefault(kind.eligibility, []).append(kind)

    def forget(self) -> None:
        """Room was freed."""
        self.clear()
        self._singles.clear()
