"""Rounds' records, and where to start reading so as to know all of a round."""

from collections.abc import Generator
from contextlib import closing

from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import (
    RoundReader,
    WholeRound,
    find_round,
    find_snapshot,
    open_envelope,
)
from fairtide.log.topics import Topic
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.processors.replica import Replica
from fairtide.views.records.rounds import RoundView


def records_before(
    log: Log, end: int | None
) -> Generator[tuple[int, RoundEnvelope, RoundRecord], None, None]:
    """The records before a position in `rounds`, with their offsets, the newest first."""
    codec = Codec(log)
    with closing(log.read_backwards(Topic.ROUNDS, end)) as messages:
        for message in messages:
            yield message.offset, *open_envelope(codec, message.value)


def end_in(log: Log, topic: Topic, end: int) -> int:
    """Where the last round before a position that wrote to a topic ends there."""
    with closing(records_before(log, end)) as records:
        return next((each.spans[topic].end for _, each, _ in records if topic in each.spans), 0)


def whole_round(log: Log, number: int) -> WholeRound:
    with closing(RoundReader(log, find_round(log, number))) as reader:
        return next(reader.read())


def round_view(envelope: RoundEnvelope, record: RoundRecord) -> RoundView:
    return RoundView(
        number=record.number,
        time_ms=record.time_ms,
        hash=envelope.hash,
        events=sum(span.count for span in record.inputs),
        rejects=record.rejects.count,
        snapshot=record.snapshot is not None,
        timings_us=envelope.timings_us,
        report=record.report,
    )


def latest_rounds(log: Log, end: int, limit: int) -> list[RoundView]:
    """So many rounds before a position, the newest first."""
    views: list[RoundView] = []
    for _, envelope, record in records_before(log, end):
        if not views or record.number < views[-1].number:  # else a torn attempt
            views.append(round_view(envelope, record))
        if len(views) >= limit:
            break
    return views


def preempting_rounds(log: Log, end: int) -> list[RoundView]:
    """All before a position. Of a round's attempts, the last is the one that counts."""
    views: dict[int, RoundView] = {}
    for _, envelope, record in envelopes(log, None, end):
        views.pop(record.number, None)
        if record.report.pods_preempted:
            views[record.number] = round_view(envelope, record)
    return list(views.values())


def snapshot_for(log: Log, end: int) -> int:
    """Where to start so as to pass a round with all rows before a position, or as early as can be.

    A snapshot holds the ledger but no rows. The round after one writes them all.
    """
    earliest = next((offset + 1 for offset, _, record in envelopes(log) if record.snapshot), None)
    if earliest is None:
        raise Damaged("no round with a snapshot is left to start from")
    if end > earliest:
        _, envelope, _ = next(records_before(log, end))
        if envelope.snapshot_offset is not None and envelope.snapshot_offset + 1 >= earliest:
            return envelope.snapshot_offset
    return find_snapshot(log, earliest) or 0


def has_torn_rounds(log: Log, end: int) -> bool:
    """Whether any was attempted twice, from the last snapshot before a position up to it."""
    numbers = [record.number for _, _, record in envelopes(log, find_snapshot(log, end), end)]
    return len(set(numbers)) < len(numbers)


def replica_for(log: Log, end: int) -> Replica:
    return Replica(log, before=snapshot_for(log, end) + 1)


def first_record(log: Log, start: int) -> RoundRecord | None:
    """That of the first round from a position: its last attempt, since no hash covers the rest."""
    found = None
    for _, _, record in envelopes(log, start):
        if found and record.number != found.number:
            break
        found = record
    return found
