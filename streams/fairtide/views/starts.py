"""Where to start reading so as to know all of a round, and the rounds at given moments."""

from collections.abc import Callable, Iterator
from contextlib import closing

from fairtide.core import MAX_SKEW_MS
from fairtide.formats.times import format_moment, parse_moment
from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import doubt_end_before, find_round, open_envelope
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.processors.replica import Replica
from fairtide.views.query import RoundView

_LONGEST_ROUND_NUMBER = 18
_SCANNED_OFFSETS = 1_000


def records_before(log: Log, end: int | None) -> Iterator[tuple[int, RoundEnvelope, RoundRecord]]:
    """The records before a position in `rounds`, with their offsets, the newest first."""
    codec = Codec(log)
    with closing(log.read_backwards(Topic.ROUNDS, end)) as messages:
        for message in messages:
            yield message.offset, *open_envelope(codec, message.value)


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


def replica_for(log: Log, end: int) -> Replica:
    """A replica that passes a round with all rows before a position, or as early as it can.

    A snapshot holds the ledger but no rows. The round after one writes them all.
    """
    earliest = next((offset + 1 for offset, _, record in envelopes(log) if record.snapshot), None)
    if earliest is None:
        raise Damaged("no round with a snapshot is left to start from")
    if end <= earliest:
        return Replica(log, before=earliest)
    _, envelope, _ = next(records_before(log, end))
    return Replica(log, before=max(earliest, (envelope.snapshot_offset or 0) + 1))


def position_after(log: Log, moment: str) -> int:
    """The position in `rounds` after the round with a number, or the last by a time."""
    digits = moment.strip().replace(",", "")
    if is_number := digits.isdecimal() and len(digits) <= _LONGEST_ROUND_NUMBER:
        doubt_end_before(log, int(digits))
    last = next(records_before(log, None), None)
    first = _first_record(log, log.span(Topic.ROUNDS).start)
    if last is None or first is None:
        return 0
    if is_number:
        if not first.number <= int(digits) <= last[2].number:
            raise InputError(f"the log has rounds {first.number} to {last[2].number}, not {digits}")
        return find_round(log, int(digits) + 1)
    time_ms = parse_moment(moment)
    start, end = log.span(Topic.ROUNDS)
    if time_ms >= last[2].time_ms:
        return end
    position = _first_later(log, time_ms, start, end)
    # A leap past the time may be that of a clock which was ahead, and was set back later.
    while (leap := _first_record(log, position)) and leap.time_ms > time_ms + MAX_SKEW_MS:
        corrected = _first_earlier(log, leap.time_ms, position, end)
        if corrected is None or (later := _first_later(log, time_ms, corrected, end)) <= corrected:
            break
        position = later
    if position == start:
        span = f"{format_moment(first.time_ms)} to {format_moment(last[2].time_ms)}"
        raise InputError(f"the log runs from {span}, so nothing is known of {moment.strip()}")
    return position


def _first_later(log: Log, time_ms: int, low: int, high: int) -> int:
    return _bisect(log, low, high, lambda record: record.time_ms > time_ms)


def _first_earlier(log: Log, time_ms: int, start: int, end: int) -> int | None:
    """Reading all later rounds could take minutes, so beyond the nearest it takes samples."""

    def is_earlier(record: RoundRecord) -> bool:
        return record.time_ms < time_ms

    low = min(start + _SCANNED_OFFSETS, end)
    for offset, _, record in envelopes(log, start, low):
        if is_earlier(record):
            return offset
    while low < end:
        high = min(low + (low - start) // 8 + 1, end)
        sample = next(records_before(log, end))[2] if high == end else _first_record(log, high)
        if sample and is_earlier(sample):
            return _bisect(log, low, high, is_earlier)
        low = high
    return None


def _bisect(log: Log, low: int, high: int, is_past: Callable[[RoundRecord], bool]) -> int:
    while low < high:
        middle = (low + high) // 2
        record = _first_record(log, middle)
        low, high = (middle + 1, high) if record and not is_past(record) else (low, middle)
    return low


def _first_record(log: Log, start: int) -> RoundRecord | None:
    """That of the first round from a position: its last attempt, since no hash covers the rest."""
    found = None
    for _, _, record in envelopes(log, start):
        if found and record.number != found.number:
            break
        found = record
    return found
