"""Counting usage for a restore or an archive, which carry it past the rounds that they lose."""

from fairtide.log.contract import Log
from fairtide.views.accounts import all_days
from fairtide.views.carried import Carried, unpack
from fairtide.views.meter import Meter
from fairtide.views.query import Gap


def count_usage(log: Log, end: int) -> bytes:
    meter = Meter(log)
    meter.count(0, end)
    return Carried(meter.coverage, list(meter.accounts.values()), meter.closed_days()).packed()


def is_same_usage(one: bytes, other: bytes) -> bool:
    """By what they come to, since the bytes differ with the build of zlib."""
    return _substance(unpack(one)) == _substance(unpack(other))


def gaps_in(usage: bytes) -> tuple[Gap, ...]:
    return unpack(usage).coverage.gaps


def _substance(usage: Carried) -> object:
    days = all_days(usage.days, usage.accounts, usage.coverage.time_ms)
    return usage.coverage, {day.key: day for day in days}
