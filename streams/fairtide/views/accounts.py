"""What is stored of usage. Each queue's allocation is summed over round time, by the day."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from fairtide.formats.times import DAY_MS, date_of
from fairtide.model.quantity import Amounts, add_amounts, units_per_whole
from fairtide.views.query import DayUsage, Gap


class Day(Struct, frozen=True, omit_defaults=True):
    """A queue's total for a day since 1970, in each resource's unit times milliseconds."""

    queue: str
    day: int
    held: Amounts
    filled_before: int = 0  # if it was counted from an export, the round that ended the gap

    @property
    def key(self) -> str:
        part = f"@{self.filled_before}" if self.filled_before else ""
        return f"{self.day}{part}/{self.queue}"


class Account(Struct, frozen=True):
    """A queue's allocation since the round that last changed it, and that day's total before."""

    queue: str
    round: int = 0
    since_ms: int = 0
    allocated: Amounts = {}
    earlier_today: Amounts = {}

    def days_until(self, time_ms: int) -> Iterator[Day]:
        """Each day's total, from the day of the last change, if nothing changes until then."""
        held, start_ms = dict(self.earlier_today), self.since_ms
        last_day = (time_ms if self.allocated else start_ms) // DAY_MS
        for day in range(start_ms // DAY_MS, last_day + 1):
            end_ms = min(time_ms, (day + 1) * DAY_MS)
            add_amounts(held, self.allocated, end_ms - start_ms)
            if held:
                yield Day(self.queue, day, held)
            held, start_ms = {}, end_ms


class Coverage(Struct, frozen=True):
    """The last round that was counted, and the spans before it that were not."""

    round: int = 0
    time_ms: int = 0
    gaps: tuple[Gap, ...] = ()


def all_days(closed: Iterable[Day], accounts: Iterable[Account], time_ms: int) -> list[Day]:
    days = [*closed, *(day for account in accounts for day in account.days_until(time_ms))]
    return list({each.key: each for each in days}.values())


def usage_by_day(
    closed: Iterable[Day], accounts: Iterable[Account], time_ms: int
) -> list[DayUsage]:
    """Every queue's days up to a time, by day and then queue."""
    held: dict[tuple[int, str], Amounts] = {}
    for each in all_days(closed, accounts, time_ms):
        add_amounts(held.setdefault((each.day, each.queue), {}), each.held)
    return [
        DayUsage(
            day=date_of(day * DAY_MS),
            queue=queue,
            resource_seconds={
                name: total / (1000 * units_per_whole(name))
                for name, total in sorted(held[day, queue].items())
            },
        )
        for day, queue in sorted(held)
    ]
