"""Reading whole rounds. Imports neither the ledger nor the engine.

    with closing(RoundReader(log)) as reader:     # or start=find_round(log, 500)
        for whole in reader.read():               # to the present end; call again for more
            whole.record, whole.hash, whole.changes(), whole.rows(), whole.rejects()
            reader.inputs(whole.record)           # the raw records that it read, checked

A round is *torn* if messages that its record counts are missing. It is void, and the next record
must be another attempt at the same number. That holds because the leader reads each round back
before it writes the next. If its decisions are whole, consumers may have acted on them, so it is
made again with the same hash. Any other mismatch is damage, and raises `BadRound`.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass

from fairtide.log import snapshots
from fairtide.log.codec import Codec, Unreadable
from fairtide.log.contract import Damaged, Log, Record, last_record
from fairtide.log.spans import SpanReader
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.changes import Change
from fairtide.model.rounds import Reject, RoundEnvelope, RoundRecord, Tally, round_hash, tally_of
from fairtide.model.rows import Row
from fairtide.model.state import StateRecord

PARTS = (Topic.DECISIONS, Topic.LEDGER, Topic.REJECTS, Topic.SNAPSHOTS)

Inputs = Mapping[Topic, Sequence[Record]]


class BadRound(Damaged):
    """A round is not as it was committed, or can't be read."""

    def __init__(self, number: int, cause: str) -> None:
        super().__init__(f"round {number}: {cause}")
        self.number = number
        self.cause = cause


@contextmanager
def _blaming(number: int) -> Iterator[None]:
    try:
        yield
    except BadRound:
        raise
    except (Damaged, Unreadable) as error:
        raise BadRound(number, str(error)) from None


@dataclass(frozen=True)
class WholeRound:
    """A round whose messages match its record. They are decoded on request."""

    offset: int  # in `rounds`
    envelope: RoundEnvelope
    record: RoundRecord
    values: Mapping[Topic, Sequence[bytes]]  # of the parts that the reader was asked for
    codec: Codec

    @property
    def hash(self) -> str:
        return self.envelope.hash

    def changes(self) -> list[Change]:
        with _blaming(self.record.number):
            return self.codec.decode_all(self.values[Topic.DECISIONS], Change)

    def rows(self) -> list[Row]:
        with _blaming(self.record.number):
            return self.codec.decode_all(self.values[Topic.LEDGER], Row)

    def rejects(self) -> list[Reject]:
        with _blaming(self.record.number):
            return self.codec.decode_all(self.values[Topic.REJECTS], Reject)

    def snapshot(self) -> Iterator[StateRecord]:
        """The ledger after this round, if `record.snapshot` is set."""
        with _blaming(self.record.number):
            yield from snapshots.unpack(
                self.codec, self.record.number, self.values[Topic.SNAPSHOTS]
            )


def input_digest(inputs: Inputs) -> str:
    records = (record for topic in INPUTS for record in inputs.get(topic, ()))
    return tally_of(record.offset.to_bytes(8) + record.value for record in records).digest


def stated_tally(record: RoundRecord, topic: Topic) -> Tally:
    tallies = (record.decisions, record.rows, record.rejects, record.snapshot)
    return tallies[PARTS.index(topic)] or tally_of(())


def tally_in(codec: Codec, topic: Topic, number: int, values: Sequence[bytes]) -> Tally:
    """That of a round's messages in one topic."""
    is_snapshot = topic is Topic.SNAPSHOTS
    return tally_of(snapshots.slices_of(codec, number, values) if is_snapshot else values)


def open_envelope(codec: Codec, value: bytes) -> tuple[RoundEnvelope, RoundRecord]:
    """Decode a message of `rounds`, and check its hash."""
    envelope = codec.decode(value, RoundEnvelope)
    if round_hash(envelope.record) != envelope.hash:
        raise Damaged("its record doesn't match its hash")
    return envelope, codec.decode(envelope.record, RoundRecord)


def find_round(log: Log, number: int) -> int:
    """The position in `rounds` of the first record with at least this number, or its end."""
    codec = Codec(log)
    low, high = log.span(Topic.ROUNDS)
    while low < high:
        middle = (low + high) // 2
        with closing(log.read(Topic.ROUNDS, middle, high)) as records:
            record = next(records, None)
        if record and open_envelope(codec, record.value)[1].number < number:
            low = record.offset + 1
        else:
            high = middle
    return low


def doubt_end_before(log: Log, number: int) -> None:
    """If `rounds` seems to end before this round, make sure that the end isn't a stale one."""
    end = log.span(Topic.ROUNDS).end
    last = last_record(log, Topic.ROUNDS, end)
    if (open_envelope(Codec(log), last.value)[1].number if last else 0) < number:
        log.end_reaching(Topic.ROUNDS, end + 1)


def find_snapshot(log: Log, end: int | None = None) -> int | None:
    """The offset in `rounds` of the latest whole round before position `end` with a snapshot."""
    last = last_record(log, Topic.ROUNDS, end)
    if last is None:
        return None
    with closing(RoundReader(log, last.offset)) as reader:
        envelope, record = open_envelope(reader.codec, last.value)
        if record.snapshot and reader.gather(last.offset, envelope, record):
            return last.offset
    return envelope.snapshot_offset


class RoundReader:
    """Follows `rounds` from a position (by default its first), checking hashes and the chain.

    Only the given `parts` are fetched and checked, so only those topics need be readable. But an
    attempt that is torn in another part then passes for whole, and is the round that counts only if
    it has decisions. After an `Unavailable`, reading may go on.
    """

    def __init__(
        self,
        log: Log,
        start: int | None = None,
        *,
        parts: Collection[Topic] = PARTS,
        codec: Codec | None = None,
    ) -> None:
        self.codec = codec or Codec(log)
        self.position = log.span(Topic.ROUNDS).start if start is None else start
        self.last: WholeRound | None = None
        self.torn: RoundRecord | None = None  # a void round that hasn't been made again yet
        self.shown: tuple[RoundEnvelope, RoundRecord] | None = None  # torn, but not its decisions
        self.named_ends: dict[Topic, int] = {}  # of the last spans, those of torn rounds too
        self._log = log
        self._parts = [topic for topic in PARTS if topic in parts]
        self._from_first = self.position == 0
        self.topics = {topic: SpanReader(log, topic) for topic in Topic}

    def read(self, end: int | None = None) -> Iterator[WholeRound]:
        """The whole rounds up to a position; by default, all that are committed by now."""
        end = self._log.ends([Topic.ROUNDS])[Topic.ROUNDS] if end is None else end
        for message in self.topics[Topic.ROUNDS].read(self.position, end):
            whole = self._check(message)
            self.position = message.offset + 1
            if whole:
                self.last = whole
                yield whole

    def has_more(self) -> bool:
        """Whether another record has arrived. Cheap, and doesn't wait."""
        return self.topics[Topic.ROUNDS].has_records(self.position)

    def inputs(self, record: RoundRecord) -> dict[Topic, list[Record]]:
        """The records that a round read, checked against its counts and digest."""
        inputs = {}
        with _blaming(record.number):
            for span in record.inputs:
                topic = Topic(span.topic)
                inputs[topic] = list(self.topics[topic].read(span.start, span.end))
                if (found := len(inputs[topic])) != span.count:
                    raise Damaged(f"it read {span.count} records of {topic}, but {found} are there")
            if input_digest(inputs) != record.input_digest:
                raise Damaged("its inputs are not the ones that it read")
        return inputs

    def gather(
        self, offset: int, envelope: RoundEnvelope, record: RoundRecord
    ) -> WholeRound | None:
        """Fetch and check one round's messages, leaving the chain aside. None if it is torn."""
        values = self._whole_parts(envelope, record)
        is_whole = len(values) == len(self._parts)
        return WholeRound(offset, envelope, record, values, self.codec) if is_whole else None

    def close(self) -> None:
        for reader in self.topics.values():
            reader.close()

    def _whole_parts(
        self, envelope: RoundEnvelope, record: RoundRecord
    ) -> dict[Topic, list[bytes]]:
        """Up to the first that lacks messages."""
        values = {}
        with _blaming(record.number):
            for topic in self._parts:
                span, tally = envelope.spans.get(topic), stated_tally(record, topic)
                messages = self.topics[topic].read(span.start, span.end) if span else ()
                found = [message.value for message in messages]
                if len(found) < tally.count:
                    break
                if tally_in(self.codec, topic, record.number, found) != tally:
                    raise Damaged(f"its messages in {topic} don't match their count and digest")
                values[topic] = found
        return values

    def _check(self, message: Record) -> WholeRound | None:
        with _blaming(self.last.record.number + 1 if self.last else 1):
            envelope, record = open_envelope(self.codec, message.value)
        self._check_chain(record)
        values, last = self._whole_parts(envelope, record), self.last
        self.named_ends |= {t: envelope.spans[t].end for t in PARTS if t in envelope.spans}
        is_whole = len(values) == len(self._parts)
        if last and last.record.number == record.number and last.record.decisions.count:
            if is_whole and envelope.hash != last.hash:
                raise BadRound(record.number, "it was made again, with other decisions")
            return None  # it was torn in a part that this reader doesn't fetch
        if is_whole:
            self.torn = self.shown = None
            return WholeRound(message.offset, envelope, record, values, self.codec)
        self.torn = record
        if values.get(Topic.DECISIONS):
            self.shown = envelope, record
        return None

    def _check_chain(self, record: RoundRecord) -> None:
        last = self.last
        if self.torn:
            number, previous = self.torn.number, self.torn.previous_hash
            if record.number > number:
                raise BadRound(number, "messages of it are missing, and later rounds build on it")
        elif last and record.number == last.record.number and len(self._parts) < len(PARTS):
            number, previous = record.number, last.record.previous_hash
        elif last:
            number, previous = last.record.number + 1, last.hash
        elif self._from_first and not record.restored_from:
            number, previous = 1, ""
        else:
            return
        if record.number != number:
            raise BadRound(number, f"its record is missing: round {record.number} is in its place")
        if record.previous_hash != previous:
            raise BadRound(number, "it doesn't name the hash of the round before")
        if last and last.record.number < number:
            if record.restored_from:
                raise BadRound(number, "it is a restore's link, which only a log's first round is")
            starts = [(span.topic, span.start) for span in record.inputs]
            if starts != [(span.topic, span.end) for span in last.record.inputs]:
                raise BadRound(number, "its inputs don't start where the round before ended")
