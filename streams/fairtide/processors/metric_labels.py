"""Which of the names that pods and nodes invent may be label values."""

from collections.abc import Collection

from fairtide.model.policy import HOUR_MS

OTHER = "(other)"
MAX_UNLISTED_QUEUES = 100
MAX_UNLISTED_CLASSES = 16
MAX_RESOURCE_NAMES = 32


class Slots:
    """At most `limit` names, first come, first served.

    A name keeps its slot for an hour after its last use. Prometheus stores every series that it
    ever saw, so the rate of new names needs a bound as much as their number does.
    """

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unused_since_ms: dict[str, int | None] = {}

    def grant(self, names: Collection[str], now_ms: int) -> list[str]:
        """Of all the names now in use, those that have a slot."""
        held = self._unused_since_ms
        for name, since_ms in list(held.items()):
            if name in names:
                held[name] = None
            elif since_ms is None:
                held[name] = now_ms
            elif now_ms - since_ms >= HOUR_MS:
                del held[name]
        for name in names:
            if len(held) >= self._limit:
                break
            held[name] = None
        return [name for name, since_ms in held.items() if since_ms is None]


class Labels:
    """One pool's slots. They outlast a term as leader."""

    def __init__(self) -> None:
        self.queues = Slots(MAX_UNLISTED_QUEUES)
        self.resources = Slots(MAX_RESOURCE_NAMES)
        self._classes = {""}

    def priority_class(self, name: str, listed: Collection[str]) -> str:
        """A class labels counters, which stay, so it keeps its slot."""
        if name in listed:
            return name
        if len(self._classes) <= MAX_UNLISTED_CLASSES:
            self._classes.add(name)
        return name if name in self._classes else OTHER
