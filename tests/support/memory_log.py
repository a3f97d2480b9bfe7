"""A log in memory. It keeps the contract of the real ones, and is tested against it."""

from collections.abc import Generator

from fairtide.log.contract import PastEnd, Record, Span, Trimmed
from fairtide.log.local import LocalLog
from fairtide.log.topics import Topic, check_pool


class MemoryLog(LocalLog):
    def __init__(self, pool: str = "default") -> None:
        super().__init__(check_pool(pool))
        self._records: dict[Topic, list[Record]] = {topic: [] for topic in Topic}
        self._spans = dict.fromkeys(Topic, Span(0, 0))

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
        for topic, added in records.items():
            self._records[topic] += added
            self._spans[topic] = Span(self._spans[topic].start, added[-1].offset + 1)
