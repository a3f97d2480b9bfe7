"""What every back end of the log promises. The log carries opaque bytes.

Offsets rise within a topic and may have gaps: Kafka's transaction markers and aborted records
take offsets too. A *position* is the offset to read next; it need not be any record's. There is
no order between topics.

One step of a leader:

    spans = writer.stage({Topic.DECISIONS: decisions, Topic.LEDGER: rows})
    writer.commit({Topic.ROUNDS: [round_record_naming(spans)]})

A reader takes a round record and calls `log.read(topic, *span)`. Spans differ between back ends
and attempts, so they stay outside any hash that replay recomputes. They also tell a round from
the leftovers of a torn attempt at it. A new leader calls `lead`, then finds the last round and the
latest snapshot with `read_backwards`, at a cost that doesn't depend on the length of history.

A log, and each follower, writer and iterator, is for one thread at a time.
"""

# ruff: noqa: N818 (the errors are named for what happened, as in `except Fenced`)

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple, Protocol

from msgspec import Struct

from fairtide.log.topics import Topic
from fairtide.model.errors import FairtideError, InputError

# Key and value together. It fits under Kafka's default limit, and all back ends hold to it.
MAX_RECORD_BYTES = 1_000_000


class Message(Struct, frozen=True, gc=False):
    """What is written."""

    value: bytes
    key: bytes | None = None


class Record(Struct, frozen=True, gc=False):
    """What is read. A null value, which a foreign Kafka producer can write, reads as empty."""

    offset: int
    value: bytes
    key: bytes | None = None


class Span(NamedTuple):
    """The offsets from `start` up to, but not including, `end`."""

    start: int
    end: int


Batch = Mapping[Topic, Sequence[Message]]


class LogError(FairtideError):
    """The log can't do what was asked."""


class Unavailable(LogError):
    """The brokers didn't answer in time. Trying again later may work."""


class OpenTransaction(Unavailable):
    """The records are written, but not settled. If their markers were lost, only a leader helps."""


class Trimmed(LogError):
    """The position lies before the first record that the topic still holds."""

    def __init__(self, topic: str, position: int, first: int) -> None:
        super().__init__(f"{topic}: offset {position} has been trimmed; history starts at {first}")


class PastEnd(LogError):
    """The position was never reached by this topic: it was cut short, or deleted and made anew."""

    def __init__(self, topic: str, position: int, end: int) -> None:
        super().__init__(f"{topic}: offset {position} is past its end, {end}; records were lost")


class Damaged(LogError):
    """Stored bytes can't be read, or aren't the ones committed."""


class Fenced(LogError):
    """Another writer has taken over. Don't call `lead` again without winning an election."""


class CommitUnknown(LogError):
    """The writer gave up, and the batch may or may not be in the log. Call `lead` and recover."""


class RecordTooLarge(InputError):
    """A message is over `MAX_RECORD_BYTES`. Nothing from the call was written."""


def check_sizes(batch: Batch) -> None:
    for topic, messages in batch.items():
        for message in messages:
            size = len(message.value) + len(message.key or b"")
            if size > MAX_RECORD_BYTES:
                raise RecordTooLarge(
                    f"{topic}: a record of {size:,} bytes is over the limit of {MAX_RECORD_BYTES:,}"
                )


class Writer(Protocol):
    """A pool's only transactional writer.

    After any `LogError` the writer is finished and the caller's state may be ahead of the log:
    rebuild it from the log, and never write the same batch again on a guess. That holds for
    `Fenced` too, since a commit may have landed just before the takeover.
    """

    def stage(self, batch: Batch) -> dict[Topic, Span]:
        """Add to the open transaction, and say where the records will lie if it commits.

        Readers see none of them until then. Topics without messages get no span. A topic's span
        holds exactly these records, provided that nobody appends to that topic meanwhile (so
        don't rely on one for `schemas`). Commit within seconds: Kafka aborts an idle transaction,
        which then shows as `Fenced`.
        """

    def commit(self, batch: Batch) -> dict[Topic, Span]:
        """Stage `batch`, then commit all that is staged, atomically. Returns the spans of `batch`.

        On return the records are durable, and this log's own reads see them. Elsewhere the topics
        may show them a moment apart; `Log.read` with an `end` waits for that.
        """

    def unsettled(self) -> list[Topic]:
        """The outputs in which an earlier writer left records open.

        A broker that is shutting down can lose a transaction's markers, and `lead` doesn't mend
        that. This writer's first commit to such a topic commits those records too.
        """

    def abort_leftovers(self) -> None:
        """Abort the unsettled records. Call it with nothing staged."""

    def read_uncommitted(self, topic: Topic, span: Span) -> list[Record]:
        """The records in a span, with those that are aborted or unsettled."""

    def broker_time_ms(self) -> int | None:
        """The brokers' time, if they tell it. Call it with nothing staged or unsettled.

        It costs a transaction, which takes offsets but shows readers nothing.
        """

    def close(self) -> None:
        """Drop whatever is staged. Returns within a few seconds, and never raises."""


class Follower(Protocol):
    """Reads committed records from several topics as they arrive, in bounded memory."""

    @property
    def positions(self) -> Mapping[Topic, int]:
        """Per topic, a position such that exactly the records before it have been returned."""

    @property
    def caught_up(self) -> bool:
        """Whether `poll` has returned all that was committed when following began."""

    def poll(
        self, *, max_records: int = 10_000, max_bytes: int = 16 << 20, timeout_s: float = 0.0
    ) -> dict[Topic, list[Record]]:
        """Return as soon as there are records, or with none on catching up or after `timeout_s`.

        Topics come in the order given to `follow`, and only those with records. The caps are
        shared evenly among topics that have records waiting, so a flood on one starves no other.
        `max_bytes` may be passed by one record, so that any record can be read. In a Kafka outage
        this may block for 40 seconds and raise `Unavailable`, after which polling may go on.
        """

    def lag(self) -> dict[Topic, int]:
        """Per topic, the offsets between the position and the last known end. Doesn't block."""

    def close(self) -> None: ...


class Log(Protocol):
    """The topics of one pool."""

    @property
    def pool(self) -> str: ...

    def append(self, topic: Topic, messages: Sequence[Message]) -> None:
        """Write as a plain producer, in order. The messages are durable on return.

        Each call costs a round trip, so pass many at once. It isn't atomic: after a `LogError`
        some of the messages may be in the log.
        """

    def span(self, topic: Topic) -> Span:
        """The first position not trimmed, and the position after all that is committed.

        On Kafka an open transaction holds the end back, and `end - 1` is often not a record.
        """

    def ends(self, topics: Sequence[Topic]) -> dict[Topic, int]:
        """The ends of these topics' spans, in one round trip and in no particular order."""

    def end_reaching(self, topic: Topic, position: int) -> int:
        """The end, for a caller with reason to think that the topic has reached this position.

        A broker that was cut off tells an old end, so ask this before refusing anything as past
        the end. A lesser answer may take ten seconds. Later spans don't fall short of the answer.
        """

    def read(
        self, topic: Topic, start: int | None = None, end: int | None = None
    ) -> Generator[Record, None, None]:
        """Yield committed records in order, lazily. Close the generator if you leave it early.

        The defaults are the topic's span when iteration begins. Raises `Trimmed` if `start` is
        gone, even midway. If `end` was written but its transaction is still being completed, this
        waits for it. If the topic never got that far, it yields what there is: count the records.

        Finding `start` costs milliseconds, so replay keeps one iterator open for each topic.
        """

    def read_backwards(self, topic: Topic, end: int | None = None) -> Generator[Record, None, None]:
        """Yield the committed records before `end`, newest first, down to the first not trimmed."""

    def follow(self, positions: Mapping[Topic, int]) -> Follower:
        """Follow these topics from these positions. Raises `Trimmed` or `PastEnd`.

        A record may arrive before the `schemas` record that describes it, though that was written
        first: `read` that topic before calling a schema unknown.
        """

    def lead(self) -> Writer:
        """Fence every earlier writer and settle its open transaction. The last caller wins.

        Call this *before* reading to the end of the outputs: only then is that end final. A
        follower made earlier must be polled until its positions reach the ends of fresh spans.
        """

    def trim(self, topic: Topic, before: int) -> None:
        """Drop the records before an offset, for good. Raises `PastEnd` beyond the topic's end."""

    def verify(self) -> list[str]:
        """Check the storage against its own checksums; one line for each fault, none if sound."""

    def close(self) -> None:
        """Close the log's writer and followers too. Returns within a few seconds."""


def last_record(log: Log, topic: Topic, end: int | None = None) -> Record | None:
    """The newest that is committed, or the newest before `end`."""
    with closing(log.read_backwards(topic, end)) as records:
        return next(records, None)
