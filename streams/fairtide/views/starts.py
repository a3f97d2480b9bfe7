"""Where to start reading so as to know all of a round, and the rounds at given moments."""

import re
from collections.abc import Callable, Generator
from contextlib import closing

from fairtide.core import MAX_SKEW_MS
from fairtide.formats.times import DAY_MS, moment_in_words, parse_moment
from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import doubt_end_before, find_round, find_snapshot, open_envelope
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.processors.replica import Replica
from fairtide.views.query import RoundView

_LONGEST_ROUND_NUMBER = 18
_SCANNED_OFFSETS = 1_000
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[\d:.]+")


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


def position_after(log: Log, moment: str) -> int:
    """The position in `rounds` after the round with a number, or the last by a time."""
    if (number := _round_number(moment)) is not None:
        doubt_end_before(log, number)
    last = next(records_before(log, None), None)
    first = first_record(log, log.span(Topic.ROUNDS).start)
    if last is None or first is None:
        return 0
    if number is not None:
        if not first.number <= number <= last[2].number:
            raise InputError(f"the log has rounds {first.number} to {last[2].number}, not {number}")
        return find_round(log, number + 1)
    time_ms = parse_moment(moment)
    start, end = log.span(Topic.ROUNDS)
    if time_ms >= last[2].time_ms:
        return end
    position = _first_later(log, time_ms, start, end)
    # A leap past the time may be that of a clock which was ahead, and was set back later.
    while (leap := first_record(log, position)) and leap.time_ms > time_ms + MAX_SKEW_MS:
        corrected = _first_earlier(log, leap.time_ms, position, end)
        if corrected is None or (later := _first_later(log, time_ms, corrected, end)) <= corrected:
            break
        position = later
    if position == start:
        raise _outside(log, moment)
    return position


def typed_moment(log: Log, text: str, shown_ms: int) -> str:
    """As `position_after` takes it. A time of day is on the day shown, and none is past the end."""
    if _round_number(text) is not None:
        return text
    time_ms = parse_moment(text)
    if _TIME_OF_DAY.fullmatch(text.strip()):
        time_ms += shown_ms - shown_ms % DAY_MS
        text = moment_in_words(time_ms)
    if time_ms > next(records_before(log, None))[2].time_ms:
        raise _outside(log, text)
    return text


def _round_number(moment: str) -> int | None:
    digits = moment.strip().replace(",", "")
    return int(digits) if digits.isdecimal() and len(digits) <= _LONGEST_ROUND_NUMBER else None


def _outside(log: Log, moment: str) -> InputError:
    first = first_record(log, log.span(Topic.ROUNDS).start)
    _, _, last = next(records_before(log, None))
    span = f"{moment_in_words((first or last).time_ms)} to {moment_in_words(last.time_ms)}"
    return InputError(f"the log runs from {span}, so nothing is known of {moment.strip()}")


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
        sample = next(records_before(log, end))[2] if high == end else first_record(log, high)
        if sample and is_earlier(sample):
            return _bisect(log, low, high, is_earlier)
        low = high
    return None


def _bisect(log: Log, low: int, high: int, is_past: Callable[[RoundRecord], bool]) -> int:
    while low < high:
        middle = (low + high) // 2
        record = first_record(log, middle)
        low, high = (middle + 1, high) if record and not is_past(record) else (low, middle)
    return low


def first_record(log: Log, start: int) -> RoundRecord | None:
    """That of the first round from a position: its last attempt, since no hash covers the rest."""
    found = None
    for _, _, record in envelopes(log, start):
        if found and record.number != found.number:
            break
        found = record
    return found
