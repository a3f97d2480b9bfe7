"""The position in a log that a round's number or a time means."""

import re
from collections.abc import Callable

from fairtide.core import MAX_SKEW_MS
from fairtide.formats.times import DAY_MS, moment_in_words, parse_moment
from fairtide.log.contract import Log
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import doubt_end_before, find_round
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.rounds import RoundRecord
from fairtide.views.reading.rounds import first_record, records_before

_LONGEST_ROUND_NUMBER = 18
_SCANNED_OFFSETS = 1_000
_TIME_OF_DAY = re.compile(r"([01]?\d|2[0-3]):[\d:.]+")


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
