"""A log in memory, for simulations."""

from collections.abc import Generator

from fairtide.log.contract import PastEnd, Record, Span, Trimmed
from fairtide.log.local import LocalLog
from fairtide.log.topics import INPUTS, OUTPUTS, Topic, check_pool

_RECORDS_BETWEEN_SWEEPS = 1_000


class MemoryLog(LocalLog):
    """Without `keep_history`, a record is soon trimmed once every open follower has passed it.

    An input that nobody follows yet is kept, an output that nobody follows isn't, and schemas stay.
    """

    def __init__(self, pool: str = "default", *, keep_history: bool = True) -> None:
        super().__init__(check_pool(pool))
        self._keep_history = keep_history
        self._records: dict[Topic, list[Record]] = {topic: [] for topic in Topic}
        self._spans = dict.fromkeys(Topic, Span(0, 0))
        self._unswept = 0

    def span(self, topic: Topic) -> Span:
        return self._spans[topic]

    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]:
        span = self._spans[topic]
        start = span.start if start is None else start
        for offset in range(start, span.end if end is None else min(end, span.end)):
            first = self._spans[topic].start
            if offset < first:
                raise Trimmed(topic, offset, first)
            yield self._records[topic][offset - first]

    def read_backwards(self, topic: Topic, end: int | None = None) -> Generator[Record, None, None]:
        span = self._spans[topic]
        offset = span.end if end is None else min(end, span.end)
        while offset > (first := self._spans[topic].start):
            offset -= 1
            yield self._records[topic][offset - first]

    def trim(self, topic: Topic, before: int) -> None:
        first, end = self._spans[topic]
        if before > end:
            raise PastEnd(topic, before, end)
        if before > first:
            del self._records[topic][: before - first]
            self._spans[topic] = Span(before, end)

    def verify(self) -> list[str]:
        """Memory has no checksums."""
        return []

    def _store(self, records: dict[Topic, list[Record]]) -> None:
        if not self._keep_history and self._unswept >= _RECORDS_BETWEEN_SWEEPS:
            self._sweep()
        for topic, added in records.items():
            self._records[topic] += added
            self._spans[topic] = Span(self._spans[topic].start, added[-1].offset + 1)
            self._unswept += len(added)

    def _sweep(self) -> None:
        self._unswept = 0
        followed = [follower.positions for follower in self._followers if not follower.closed]
        for topic in INPUTS + OUTPUTS:
            unfollowed = 0 if topic in INPUTS else self._spans[topic].end
            self.trim(topic, min((at[topic] for at in followed if topic in at), default=unfollowed))
