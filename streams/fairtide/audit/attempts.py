"""Each message of `rounds`, with the records that lie where it points, whatever they are.

The scheduler's reader stops at a digest that doesn't match. An audit needs the records all the
same, to say how they differ, and must also notice records that no round names.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from fairtide.audit.wording import describe
from fairtide.log.codec import Codec, Unreadable
from fairtide.log.contract import Damaged, Log, Record
from fairtide.log.rounds import PARTS, WholeRound, input_digest, stated_tally, tally_in
from fairtide.log.spans import SpanReader
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision
from fairtide.model.rounds import Fragment, RoundEnvelope, RoundRecord

_INPUTS_NAMED = 3


@dataclass(frozen=True)
class Attempt(WholeRound):
    """A round as the log has it. Nothing about it has been checked."""

    def shortfall(self) -> str:
        """Which messages are missing, as they are from a torn round."""
        for topic, values in self.values.items():
            if len(values) < (count := stated_tally(self.record, topic).count):
                return f"{topic} holds only {len(values):,} of its {count:,} messages"
        return ""

    def matches_digest(self, topic: Topic) -> bool:
        found = tally_in(self.codec, topic, self.record.number, self.values[topic])
        return found == stated_tally(self.record, topic)

    @property
    def was_shown(self) -> bool:
        """Whether a consumer, which reads only the decisions, would take it for whole."""
        return 0 < self.record.decisions.count <= len(self.values.get(Topic.DECISIONS, ()))

    def foreign_message(self) -> str:
        """The first message that no attempt at this round could have written, in words.

        No hash covers a void attempt. A consumer looks a placement up by its id, newest first, so
        a void one does no harm only if the round that gives out that id comes after it.
        """
        number = self.record.number
        for topic, values in self.values.items():
            records = [self.codec.decode(value) for value in values]
            if topic is Topic.DECISIONS:
                if _ends_in_open_fragments(records):
                    return f"{topic} holds part of a record"
                records = self.changes()
            for record in records:
                is_own = isinstance(record, Fragment) or getattr(record, "round", None) == number
                if not is_own or (
                    isinstance(record, Decision) and not record.id.startswith(f"{number}-")
                ):
                    return f"{topic} holds {describe(record)}"
        return ""


def _ends_in_open_fragments(records: list[object]) -> bool:
    """They would be joined to the next attempt's."""
    for record in reversed(records):
        if not isinstance(record, Fragment) or record.last:
            return False
        if record.data:
            return True
    return False


class AttemptReader:
    """Reads each topic once, front to back. With `whole`, nothing may precede the first round."""

    def __init__(self, log: Log, codec: Codec, *, whole: bool) -> None:
        self._log = log
        self._codec = codec
        self._readers = {topic: SpanReader(log, topic) for topic in Topic}
        self._claimed = {topic: log.span(topic).start for topic in PARTS} if whole else {}

    def messages(self, start: int, end: int) -> Iterator[Record]:
        return self._readers[Topic.ROUNDS].read(start, end)

    def gather(
        self,
        offset: int,
        envelope: RoundEnvelope,
        record: RoundRecord,
        parts: tuple[Topic, ...] = PARTS,
    ) -> Attempt:
        values: dict[Topic, list[bytes]] = {topic: [] for topic in parts}
        for topic in PARTS:
            if span := envelope.spans.get(topic):
                if span.start < self._claimed.get(topic, 0):
                    raise Damaged(
                        f"its messages in {topic} start before those of the last record end"
                    )
                if topic in parts:
                    if stray := self.stray(topic, span.start):
                        raise Damaged(stray)
                    found = self._readers[topic].read(span.start, span.end)
                    values[topic] = [message.value for message in found]
                self._claimed[topic] = span.end
        return Attempt(offset, envelope, record, values, self._codec)

    def stray(self, topic: Topic, end: int) -> str:
        """The first record between the last round's messages and `end`, in words."""
        start = self._claimed.get(topic, end)
        for message in self._readers[topic].read(start, end):
            what = _in_words(self._codec, message.value)
            self._readers[topic].close()  # so that it can be read again
            return f"{topic} holds {what} at offset {message.offset}, which no round accounts for"
        return ""

    def inputs(self, record: RoundRecord) -> dict[Topic, list[Record]]:
        return {
            Topic(span.topic): list(self._readers[Topic(span.topic)].read(span.start, span.end))
            for span in record.inputs
            if span.start < span.end
        }

    def close(self) -> None:
        for reader in self._readers.values():
            reader.close()


def input_difference(codec: Codec, record: RoundRecord, inputs: dict[Topic, list[Record]]) -> str:
    """Empty if the inputs are those that the round read. One digest covers them all."""
    for span in record.inputs:
        found = inputs.get(Topic(span.topic), [])
        if len(found) != span.count:
            return (
                f"an input was {'removed' if len(found) < span.count else 'added'}: "
                f"the round read {span.count:,} at {_offsets(span.topic, span.start, span.end)}, "
                f"and the log holds {len(found):,} there"
            )
    if input_digest(inputs) == record.input_digest:
        return ""
    places = ", ".join(_offsets(s.topic, s.start, s.end) for s in record.inputs if s.count)
    values = [each.value for records in inputs.values() for each in records]
    if 0 < len(values) <= _INPUTS_NAMED:
        places += f" (now {', '.join(_in_words(codec, value) for value in values)})"
    return f"an input was changed, at {places}" if places else "its input digest was changed"


def _offsets(topic: str, start: int, end: int) -> str:
    return f"{topic} offset {start}" if end == start + 1 else f"{topic} offsets {start}-{end - 1}"


def _in_words(codec: Codec, value: bytes) -> str:
    try:
        return describe(codec.decode(value))
    except Unreadable:
        return "an unreadable record"
