"""Moments as text and as milliseconds since 1970, and time limits."""

import math
import re
import time
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import lru_cache

from fairtide.model.errors import InputError, quoted
from fairtide.model.limits import MAX_RUN_SECONDS, MAX_TIME_MS
from fairtide.model.policy import HOUR_MS, MINUTE_MS, SECOND_MS

DAY_MS = 24 * HOUR_MS

_ELAPSED_BEFORE_MS = 3_652 * DAY_MS  # the year 1980, as in the page's format.js
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ] *(\d\d?)(?=:))?")
_SPELT_ZONE = re.compile(r" *(?:([-+][\d:]+)(?: [A-Z]+)?|UTC|GMT|Z)$")
_CLOCK = re.compile(r"(\d{1,9}):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$")
_ELAPSED = re.compile("".join(rf"(?:(\d{{1,12}}(?:\.\d{{1,9}})?){unit} *)?" for unit in "dhms"))

_LIMIT_SPELLINGS = "write 45s, 90m, 4h, 1h30m, 2d, or Slurm's 12:00:00, 2-12 or 2-12:00:00"
_UNIT_SECONDS = (86_400, 3_600, 60, 1)
_UNIT_WORDS = ("d|days?", "h|hrs?|hours?", "m|mins?|minutes?", "s|secs?|seconds?")
_NUMBER = r"\d{1,12}(?:\.\d{1,9})?"
# Each gives days, hours, minutes and seconds.
_LIMIT_FORMS = (
    re.compile("".join(rf"(?:({_NUMBER}) *(?:{words}) *)?" for words in _UNIT_WORDS)),
    re.compile(r"(\d{1,12})-(\d\d?)(?::([0-5]?\d)(?::([0-5]?\d))?)?"),
    re.compile(r"()(\d{1,12}):([0-5]?\d):([0-5]?\d)"),
)
_NO_LIMIT = re.compile(r"0+|-1|none|unlimited|infinite")


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


def _padded(day: re.Match[str]) -> str:
    return f"{day[1]}-{day[2]:0>2}-{day[3]:0>2}" + (f"T{day[4]:0>2}" if day[4] else "")


@lru_cache(maxsize=4096)
def parse_time(text: str) -> int:
    """An RFC 3339 time, in any of its usual spellings. Without a zone it is UTC."""
    spelt = _YEAR_FIRST.sub(_padded, text.strip().upper())
    if ":" in spelt:
        spelt = _SPELT_ZONE.sub(lambda zone: zone[1] or "Z", spelt)
    try:
        if spelt.isdecimal() and len(spelt) != len("YYYYMMDD"):
            raise ValueError("Python would read a count of seconds as a date")
        moment = datetime.fromisoformat(spelt)
    except ValueError:
        raise InputError(
            f"{quoted(text)} is not a time such as 2027-01-31T09:30:00Z (without a zone it is UTC)"
        ) from None
    time_ms = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND
    if not 0 <= time_ms <= MAX_TIME_MS:
        raise InputError(f"{quoted(text)} is outside the years 1970 to 9999")
    return time_ms


def format_time(time_ms: int) -> str:
    """RFC 3339 in UTC, with milliseconds only where there are any."""
    precision = "milliseconds" if time_ms % 1000 else "seconds"
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec=precision).replace("+00:00", "Z")


def timestamp_now() -> str:
    """To the second, as Kubernetes' conditions have it."""
    return format_moment(wall_clock_ms())


def date_of(time_ms: int) -> date:
    """The day in UTC."""
    return (_EPOCH + time_ms * _MILLISECOND).date()


def is_elapsed(time_ms: int) -> bool:
    """Whether a round's time is on the clock of a trace that starts at 0, and so is no date."""
    return time_ms < _ELAPSED_BEFORE_MS


def format_moment(time_ms: int) -> str:
    """A round's time for people, to the second: RFC 3339, or elapsed as in `2d 09:30:00`."""
    text = format_time(time_ms - time_ms % 1000)
    return f"{time_ms // DAY_MS}d {text[11:19]}" if is_elapsed(time_ms) else text


def moment_in_words(time_ms: int) -> str:
    """The same within a sentence, where a date reads `2027-01-31 09:30:00 UTC`."""
    return format_moment(time_ms).replace("T", " ").replace("Z", " UTC")


def parse_moment(text: str) -> int:
    """A time, or an elapsed one such as `2d 09:30`, `9h30m` or `34200s`."""
    spelt = _CLOCK.sub(
        lambda clock: f"{clock[1]}h{clock[2]}m{clock[3] or 0}s", text.lower().strip()
    )
    if spelt and (elapsed := _ELAPSED.fullmatch(spelt)):
        parts = zip(elapsed.groups("0"), (DAY_MS, HOUR_MS, MINUTE_MS, SECOND_MS), strict=True)
        return min(MAX_TIME_MS, int(sum(Decimal(count) * unit_ms for count, unit_ms in parts)))
    try:
        return parse_time(text)
    except InputError as error:
        raise InputError(f"{error}; on a simulated trace, write 2d 09:30") from None


def parse_time_limit(text: str) -> int:
    """A time limit in whole seconds, rounded up. A wrong guess would kill work, so none is made."""
    spelt = text.strip().lower()
    form = next(filter(None, (each.fullmatch(spelt) for each in _LIMIT_FORMS)), None)
    if not spelt or form is None:
        raise InputError(f"{quoted(text)} {_why_no_limit(spelt)}; {_LIMIT_SPELLINGS}")
    parts = zip(form.groups(), _UNIT_SECONDS, strict=True)
    seconds = math.ceil(sum(Decimal(count or 0) * unit for count, unit in parts))
    if not seconds:
        raise InputError(f"{quoted(text)} {_why_no_limit('0')}; {_LIMIT_SPELLINGS}")
    if seconds > MAX_RUN_SECONDS:
        raise InputError(f"{quoted(text)} is over 68 years; {_LIMIT_SPELLINGS}")
    return seconds


def format_time_limit(seconds: int) -> str:
    """As `parse_time_limit` reads it, such as `1h30m`."""
    parts = []
    for letter, unit in zip("dhms", _UNIT_SECONDS, strict=True):
        count, seconds = divmod(seconds, unit)
        parts += [f"{count}{letter}"] if count else []
    return "".join(parts)


def _why_no_limit(spelt: str) -> str:
    if _NO_LIMIT.fullmatch(spelt):
        return "is no time limit (to set none, leave it out)"
    if re.fullmatch(_NUMBER, spelt):  # minutes to Slurm, but seconds to Kubernetes
        return f"could mean {spelt}m or {spelt}s"
    if clock := re.fullmatch(r"(\d{1,12}):(\d\d?)", spelt):  # Slurm reads the second
        return f"could mean {clock[1]}h{clock[2]}m or {clock[1]}m{clock[2]}s"
    return "is not a time limit"
