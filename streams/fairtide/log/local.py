"""Transactions, fencing and following, for a log that one process writes."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping, Sequence

from fairtide.log.contract import (
    Batch,
    Fenced,
    Follower,
    LogError,
    Message,
    Record,
    Span,
    Writer,
    check_sizes,
)
from fairtide.log.follower import FairFollower, check_position
from fairtide.log.topics import Topic


class LocalLog(ABC):
    def __init__(self, pool: str) -> None:
        self.pool = pool
        self._writer: _Writer | None = None
        self._followers: list[FairFollower] = []

    @abstractmethod
    def span(self, topic: Topic) -> Span: ...

    @abstractmethod
    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]: ...

    @abstractmethod
    def _store(self, records: dict[Topic, list[Record]]) -> None:
        """Add all of these records or none. No list is empty."""

    def append(self, topic: Topic, messages: Sequence[Message]) -> None:
        check_sizes({topic: messages})
        self._commit({topic: messages})

    def ends(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        return {topic: self.span(topic).end for topic in topics}

    def end_reaching(self, topic: Topic, position: int) -> int:
        return self.span(topic).end

    def follow(self, positions: Mapping[Topic, int]) -> Follower:
        for topic, position in positions.items():
            check_position(topic, position, self.span(topic))
        follower = FairFollower({t: _Cursor(self, t, at) for t, at in positions.items()})
        self._followers = [other for other in self._followers if not other.closed] + [follower]
        return follower

    def lead(self) -> Writer:
        self._writer = _Writer(self)
        return self._writer

    def close(self) -> None:
        if self._writer:
            self._writer.close()
        for follower in self._followers:
            follower.close()

    def _commit(self, batch: Batch) -> None:
        records = {
            topic: [
                Record(offset, message.value, message.key)
                for offset, message in enumerate(messages, self.span(topic).end)
            ]
            for topic, messages in batch.items()
            if messages
        }
        if records:
            self._store(records)


class _Writer:
    def __init__(self, log: LocalLog) -> None:
        self._log = log
        self._staged: dict[Topic, list[Message]] = {}
        self._finished = False

    def stage(self, batch: Batch) -> dict[Topic, Span]:
        if self._log._writer is not self:
            raise Fenced(f"another writer has taken over pool {self._log.pool}")
        if self._finished:
            raise LogError("the writer is closed")
        check_sizes(batch)
        spans = {}
        for topic, messages in batch.items():
            if messages:
                staged = self._staged.setdefault(topic, [])
                start = self._log.span(topic).end + len(staged)
                staged.extend(messages)
                spans[topic] = Span(start, start + len(messages))
        return spans

    def commit(self, batch: Batch) -> dict[Topic, Span]:
        spans = self.stage(batch)
        staged, self._staged = self._staged, {}
        self._finished = True  # and so it stays, if the commit fails
        self._log._commit(staged)
        self._finished = False
        return spans

    def unsettled(self) -> list[Topic]:
        return []

    def abort_leftovers(self) -> None:
        """A local commit leaves none."""

    def read_uncommitted(self, topic: Topic, span: Span) -> list[Record]:
        return list(self._log.read(topic, *span))

    def broker_time_ms(self) -> int | None:
        """A local log has no clock of its own."""
        return None

    def close(self) -> None:
        self._finished = True
        self._staged = {}


class _Cursor:
    def __init__(self, log: LocalLog, topic: Topic, position: int) -> None:
        self.position = position
        self._log = log
        self._topic = topic
        self._reading: Generator[Record, None, None] | None = None
        self._reading_end = position

    def take(self) -> Record | None:
        while True:
            # Put back only once it has yielded: a generator that raised would look finished.
            reading, self._reading = self._reading, None
            if reading is None:
                self._reading_end = self.known_end()
                if self.position >= self._reading_end:
                    return None
                reading = self._log.read(self._topic, self.position, self._reading_end)
            record = next(reading, None)
            if record is not None:
                self._reading = reading
                self.position = record.offset + 1
                return record
            self.position = self._reading_end

    def known_end(self) -> int:
        return self._log.span(self._topic).end

    def check_alive(self) -> None:
        """A local log has no outages."""

    def close(self) -> None:
        if self._reading:
            self._reading.close()
