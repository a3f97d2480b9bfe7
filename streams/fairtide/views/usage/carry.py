"""Counting usage for a restore or an archive, which carry it past the rounds that they lose."""

from fairtide.formats.times import DAY_MS
from fairtide.log.contract import Log
from fairtide.views.records.usage import Gap
from fairtide.views.usage.accounts import Day, all_days
from fairtide.views.usage.carried import Carried, unpack
from fairtide.views.usage.meter import Meter


def count_usage(log: Log, end: int) -> bytes:
    meter = Meter(log)
    meter.count(0, end)
    return Carried(meter.coverage, list(meter.accounts.values()), meter.closed_days()).packed()


def is_same_usage(one: bytes, other: bytes) -> bool:
    """As far as both were counted: one may come from fewer exports, and start with a gap."""
    one, other = sorted((one, other), key=first_counted_ms)
    full, late, since_ms = unpack(one), unpack(other), first_counted_ms(other)
    if since_ms == first_counted_ms(one):
        return (full.coverage, _days(full)) == (late.coverage, _days(late))
    day, full_days, late_days = since_ms // DAY_MS, _days(full), _days(late)
    return (
        (full.coverage.round, full.coverage.time_ms) == (late.coverage.round, late.coverage.time_ms)
        and all(late_days.get(key) == each for key, each in full_days.items() if each.day > day)
        and all(
            each.day >= day and key in full_days and _is_within(each, full_days[key])
            for key, each in late_days.items()
        )
    )


def gaps_in(usage: bytes) -> tuple[Gap, ...]:
    return unpack(usage).coverage.gaps


def first_counted_ms(usage: bytes) -> int:
    """0 if it was counted from the pool's first round."""
    return next((gap.until_ms for gap in gaps_in(usage) if gap.from_ms is None), 0)


def _days(usage: Carried) -> dict[str, Day]:
    return {day.key: day for day in all_days(usage.days, usage.accounts, usage.coverage.time_ms)}


def _is_within(part: Day, whole: Day) -> bool:
    return all(0 <= held <= whole.held.get(name, 0) for name, held in part.held.items())
