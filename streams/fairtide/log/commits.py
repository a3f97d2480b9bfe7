"""Committing a round, and mending what the last leader's commit left.

Kafka can end a transaction early, with a late commit or abort that was meant for an earlier one,
and a broker that is stopping can lose its markers. So a new leader does, in this order:

    settle_leftovers(log, writer)         # then it reads to the end, with `reader`
    void_orphans(log, writer, reader, ...)
    repeat_shown_round(writer, reader)

Each can be cut short at any point, and done again by the next leader.
"""

import logging
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from itertools import takewhile

from msgspec.structs import replace

from fairtide.log.codec import Codec, Unreadable, encode
from fairtide.log.contract import (
    CommitUnknown,
    Damaged,
    Log,
    Message,
    Record,
    Span,
    Unavailable,
    Writer,
    last_record,
)
from fairtide.log.rounds import (
    PARTS,
    BadRound,
    RoundReader,
    doubt_end_before,
    open_envelope,
    stated_tally,
    tally_in,
)
from fairtide.log.topics import INPUTS, Topic
from fairtide.model.rounds import (
    Fragment,
    InputSpan,
    OutputSpan,
    RoundEnvelope,
    RoundRecord,
    Tally,
    round_hash,
)
from fairtide.model.rows import Report

# It adds nothing to the next fragment, so even a reader that scans a whole topic passes over it.
_FILLER = encode(Fragment(data=b"", last=False))
_MARKER_OFFSETS = 1  # after each commit, so a gap of this size hides no other

logger = logging.getLogger("fairtide")


def commit_round(
    writer: Writer,
    values: Mapping[Topic, Sequence[bytes]],
    envelope: RoundEnvelope,
    reader: RoundReader | None,
) -> Span:
    """Give the envelope its spans, and return its own. It must be next after `reader`'s last."""
    batch = {topic: list(map(Message, each)) for topic, each in values.items()}
    # A stray abort loses what was written before it. With the decisions first, a consumer
    # that reads only those sees the tear.
    spans = writer.stage({Topic.DECISIONS: batch.pop(Topic.DECISIONS)})
    spans |= writer.stage(batch)
    return commit_envelope(writer, envelope, spans, reader)


def settle_leftovers(log: Log, writer: Writer) -> None:
    """Commit the open messages that a committed round names, and abort the rest."""
    if not (unsettled := writer.unsettled()):
        return
    if last := last_record(log, Topic.ROUNDS):
        codec = Codec(log)
        envelope, record = open_envelope(codec, last.value)
        held = [
            topic
            for topic, end in log.ends(unsettled).items()
            if topic in envelope.spans and end < envelope.spans[topic].end
        ]
        if held and _as_written(writer, codec, envelope, record):
            what = (log.pool, record.number, " and ".join(held))
            logger.warning("pool %s: completing round %d, whose commit never reached %s", *what)
            # A marker ends all that is open under this id, but goes only to topics just written.
            writer.commit({topic: [Message(_FILLER)] for topic in held})
    writer.abort_leftovers()


def refuse_lost_rounds(log: Log, codec: Codec) -> None:
    """For a log without rounds: to begin again would repeat every decision."""
    for topic in PARTS:
        number = 1
        with suppress(Unreadable):
            if last := last_record(log, topic):
                number = getattr(codec.decode(last.value), "round", 1)
        if number > 1:
            doubt_end_before(log, 1)
            with closing(log.read(Topic.ROUNDS)) as rounds:
                if next(rounds, None):
                    raise Unavailable("a broker told an old end of rounds")
            raise Damaged(
                f"its topics were replaced in part: {topic} reaches round {number}, but rounds is "
                "empty; restore them all, or start a pool with another name"
            )


def void_orphans(
    log: Log,
    writer: Writer,
    reader: RoundReader,
    *,
    engine_revision: int,
    time_ms: int,
    snapshot_offset: int | None,
) -> Span | None:
    """Record, as a torn attempt at the next round, its messages that were committed without it.

    Every reader skips a torn attempt, and no messages can match this one's digests.
    """
    last = reader.last
    number = last.record.number + 1 if last else 1
    orphans = {
        topic: _of_round(reader.codec, number, _unnamed(log, reader, topic, end))
        for topic, end in log.ends(PARTS).items()
        if end > reader.named_ends.get(topic, 0) + _MARKER_OFFSETS
    }
    spans = {t: Span(each[0].offset, each[-1].offset + 1) for t, each in orphans.items() if each}
    if not spans:
        return None
    unmet = {topic: Tally(len(orphans.get(topic, ())) + 1, "") for topic in PARTS}
    ends = {span.topic: span.end for span in last.record.inputs} if last else {}
    record = RoundRecord(
        number=number,
        time_ms=time_ms,
        previous_hash=last.hash if last else "",
        engine_revision=engine_revision,
        inputs=tuple(InputSpan(t.value, ends.get(t, 0), ends.get(t, 0), 0) for t in INPUTS),
        input_digest="",
        schemas_end=0,
        decided=False,
        refresh=False,
        report=Report(),
        decisions=unmet[Topic.DECISIONS],
        rows=unmet[Topic.LEDGER],
        rejects=unmet[Topic.REJECTS],
    )
    what = (log.pool, " and ".join(spans), number)
    logger.warning("pool %s: messages in %s were committed without round %d, and are void", *what)
    sealed = encode(record)
    envelope = RoundEnvelope(
        record=sealed, hash=round_hash(sealed), snapshot_offset=snapshot_offset
    )
    return commit_envelope(writer, envelope, spans, reader)


def repeat_shown_round(writer: Writer, reader: RoundReader) -> Span | None:
    """Write a torn round again, byte for byte, if consumers may have acted on its decisions."""
    if reader.shown is None:
        return None
    envelope, record = reader.shown
    values = _as_written(writer, reader.codec, envelope, record)
    if values is None:
        cause = "messages of it were lost, and consumers may have acted on its decisions"
        raise BadRound(record.number, cause)
    return commit_round(writer, values, envelope, reader)


def commit_envelope(
    writer: Writer, envelope: RoundEnvelope, spans: Mapping[Topic, Span], reader: RoundReader | None
) -> Span:
    """Commit a round's record with all that is staged. Returns the record's own span."""
    named = replace(envelope, spans={str(t): OutputSpan(*span) for t, span in spans.items()})
    own = writer.stage({Topic.ROUNDS: [Message(encode(named))]})[Topic.ROUNDS]
    # A broker that doesn't know it was replaced tells an old end, but a write's offset is true.
    if reader and own.start > reader.position + _MARKER_OFFSETS:
        unread = list(reader.topics[Topic.ROUNDS].read(reader.position, own.start))
        if unread:
            raise CommitUnknown("the log has rounds that this leader hadn't read")
    writer.commit({})
    return own


def _as_written(
    writer: Writer, codec: Codec, envelope: RoundEnvelope, record: RoundRecord
) -> dict[Topic, list[bytes]] | None:
    """An attempt's messages, be they committed, aborted or open, if they match its digests."""
    values = {}
    for topic in PARTS:
        span = envelope.spans.get(topic)
        found = writer.read_uncommitted(topic, Span(span.start, span.end)) if span else []
        values[topic] = [message.value for message in found]
        if tally_in(codec, topic, record.number, values[topic]) != stated_tally(record, topic):
            return None
    return values


def _unnamed(log: Log, reader: RoundReader, topic: Topic, end: int) -> Iterable[Record]:
    """Newest first. If the reader has met no span of the topic, older rounds' messages follow."""
    if topic in reader.named_ends:
        yield from reversed(list(reader.topics[topic].read(reader.named_ends[topic], end)))
    else:
        # A filler follows a span of the last round, so here it is an old one, and void already.
        yield from takewhile(lambda each: each.value != _FILLER, log.read_backwards(topic, end))


def _of_round(codec: Codec, number: int, newest_first: Iterable[Record]) -> list[Record]:
    """The messages at a topic's end that are of this round, oldest first."""
    found: list[Record] = []
    fragments: list[Record] = []  # of one whole record, whose round only their join tells
    try:
        for message in newest_first:
            record = codec.decode(message.value)
            if fragments and (not isinstance(record, Fragment) or record.last):
                if _round_of(codec, fragments) != number:
                    return found[::-1]
                found, fragments = found + fragments, []
            if isinstance(record, Fragment):
                (fragments if record.last or fragments else found).append(message)
            elif getattr(record, "round", None) == number:
                found.append(message)
            else:
                break
        if fragments and _round_of(codec, fragments) == number:
            found += fragments
    except Unreadable:
        pass  # no scheduler wrote it, so it stays for replay to report
    return found[::-1]


def _round_of(codec: Codec, newest_first: Sequence[Record]) -> int | None:
    slices = [codec.decode(message.value, Fragment).data for message in reversed(newest_first)]
    return getattr(codec.decode(b"".join(slices)), "round", None)
