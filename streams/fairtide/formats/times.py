"""Moments as text, and as milliseconds since 1970."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_TIME_MS

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_YEAR_FIRST = re.compile(r"^(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[T ] *(\d\d?)(?=:))?")
_SPELT_ZONE = re.compile(r" *(?:([-+][\d:]+)(?: [A-Z]+)?|UTC|GMT|Z)$")


def _padded(date: re.Match[str]) -> str:
    return f"{date[1]}-{date[2]:0>2}-{date[3]:0>2}" + (f"T{date[4]:0>2}" if date[4] else "")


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
            f"{text[:80]!r} is not a time such as 2027-01-31T09:30:00Z (without a zone it is UTC)"
        ) from None
    time_ms = (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND
    if not 0 <= time_ms <= MAX_TIME_MS:
        raise InputError(f"{text!r} is outside the years 1970 to 9999")
    return time_ms


def format_time(time_ms: int) -> str:
    """RFC 3339 in UTC, with milliseconds only where there are any."""
    precision = "milliseconds" if time_ms % 1000 else "seconds"
    return (_EPOCH + time_ms * _MILLISECOND).isoformat(timespec=precision).replace("+00:00", "Z")


def format_moment(time_ms: int) -> str:
    """A round's time for people, to the second."""
    return format_time(time_ms - time_ms % 1000)
