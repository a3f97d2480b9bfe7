"""Days as people name them: by date in UTC, or by number on a trace's clock."""

from contextlib import suppress
from datetime import date

from fairtide.formats.times import DAY_MS, date_of, is_elapsed, parse_moment, parse_time
from fairtide.model.errors import InputError, quoted
from fairtide.views.records.stamps import Stamp
from fairtide.views.records.usage import DayName

_FIRST_YEAR = 1970  # a smaller number is a trace's day


def parse_day(text: str) -> DayName | None:
    """A date in UTC, or the number of a trace's day. None for no text."""
    if not (text := text.strip()):
        return None
    if text.isdecimal() and len(text) <= len("1970") and int(text) < _FIRST_YEAR:
        return int(text)
    with suppress(ValueError):
        return date.fromisoformat(text)  # of any year
    with suppress(InputError):
        return date_of(parse_time(text))
    with suppress(InputError):
        return parse_moment(text) // DAY_MS  # such as 2d, which is no date
    raise InputError(f"{quoted(text)} is neither a date such as 2027-01-31 nor a trace's day")


def day_number(day: DayName) -> int:
    """Since 1970, or since a trace's start."""
    return day if isinstance(day, int) else (day - date_of(0)).days


def day_name(number: int, stamp: Stamp) -> DayName:
    return number if is_elapsed(stamp.time_ms) else date_of(number * DAY_MS)


def period(first: DayName | None, last: DayName | None) -> range:
    """The numbers of its days."""
    numbers = range(
        0 if first is None else max(0, day_number(first)),
        day_number(date.max if last is None else last) + 1,
    )
    if first is not None and last is not None and day_number(first) > day_number(last):
        raise InputError(f"the period's first day, {first}, is after its last, {last}")
    return numbers


def check_calendar(stamp: Stamp, *days: DayName | None) -> None:
    if not is_elapsed(stamp.time_ms) and any(isinstance(day, int) for day in days):
        today = date_of(stamp.time_ms)
        raise InputError(f"only a trace's days have numbers; give a date such as {today}")
