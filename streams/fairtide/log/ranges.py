"""Where a range of rounds lies in `rounds`, and what it needs of the other topics."""

from collections.abc import Iterator
from contextlib import closing

from fairtide.log.codec import Codec
from fairtide.log.contract import Log, Span
from fairtide.log.rounds import (
    RoundReader,
    WholeRound,
    doubt_end_before,
    find_round,
    find_snapshot,
    open_envelope,
)
from fairtide.log.topics import Topic
from fairtide.model.changes import Change, Decision, Ready
from fairtide.model.errors import FairtideError, InputError
from fairtide.model.rounds import Fragment, RoundEnvelope, RoundRecord
from fairtide.model.rows import PodState
from fairtide.model.state import PodRecord


def envelopes(
    log: Log, start: int | None = None, end: int | None = None
) -> Iterator[tuple[int, RoundEnvelope, RoundRecord]]:
    """The messages of `rounds` with their offsets, torn attempts included."""
    codec = Codec(log)
    with closing(log.read(Topic.ROUNDS, start, end)) as messages:
        for message in messages:
            yield message.offset, *open_envelope(codec, message.value)


def last_whole_round(log: Log, end: int | None = None) -> WholeRound | None:
    """The last round before a position that isn't torn."""
    with (
        closing(RoundReader(log)) as reader,
        closing(log.read_backwards(Topic.ROUNDS, end)) as all_,
    ):
        for message in all_:
            if whole := reader.gather(message.offset, *open_envelope(reader.codec, message.value)):
                return whole
    return None


def snapshot_before(log: Log, position: int) -> int:
    """The offset of the last round with a snapshot before a position, or the topic's start."""
    return max(find_snapshot(log, position) or 0, log.span(Topic.ROUNDS).start)


def span_of_rounds(log: Log, from_round: int | None, to_round: int | None) -> Span:
    """From the last snapshot before `from_round`, so that it can be decided again, to `to_round`.

    By default, all the whole rounds that the log holds.
    """
    doubt_end_before(log, max(from_round or 0, to_round or 0))
    last = last_whole_round(log)
    if last is None:
        raise FairtideError(f"the log of pool {log.pool} has no rounds yet")
    held = range(next(envelopes(log))[2].number, last.record.number + 1)
    for number in (from_round, to_round):
        if number is not None and number not in held:
            raise InputError(f"the log has rounds {held[0]} to {held[-1]}, not {number}")
    if from_round and to_round and from_round > to_round:
        raise InputError(f"--to-round {to_round} is before --from-round {from_round}")
    start = snapshot_before(log, find_round(log, from_round or 0))
    if next(envelopes(log, start))[2].number == held[0]:
        start = log.span(Topic.ROUNDS).start  # with the void attempts at that round
    end = last.offset + 1
    if to_round is not None and to_round < held[-1]:
        end = find_round(log, to_round + 1)
    return Span(start, end)


def oldest_open_claim(log: Log, base: WholeRound, before: int) -> int:
    """Where `decisions` must start for a log that starts with this snapshot; at most `before`.

    A `Ready` record only names its placement, which consumers look up.
    """
    wanted = {change.decision for change in base.changes() if isinstance(change, Ready)}
    for record in base.snapshot():
        if isinstance(record, PodRecord) and record.state is PodState.CLAIMING:
            wanted.add(record.placement)
    wanted -= {change.id for change in base.changes() if isinstance(change, Decision)}
    if not wanted:
        return before
    with closing(log.read_backwards(Topic.DECISIONS, before)) as messages:
        for message in messages:
            if isinstance(change := base.codec.decode(message.value, Change | Fragment), Decision):
                wanted.discard(change.id)
                if not wanted:
                    return message.offset
    return min(before, log.span(Topic.DECISIONS).start)
