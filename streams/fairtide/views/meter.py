"""Resource-seconds by leaf queue and day: each queue's allocation, summed over round time."""

from collections.abc import Iterable, Iterator

from msgspec import Struct

from fairtide.formats.times import DAY_MS, date_of
from fairtide.ledger.queues import OWN_PODS_SUFFIX
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts, units_per_whole
from fairtide.views.board import Board
from fairtide.views.query import DayUsage


class Day(Struct, frozen=True):
    """A queue's total for a day since 1970, in each resource's unit times milliseconds."""

    queue: str
    day: int
    held: Amounts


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


class Meter:
    """A round that an account has seen changes nothing, so rounds may be read again."""

    def __init__(self, accounts: Iterable[Account] = ()) -> None:
        self.accounts = {account.queue: account for account in accounts}
        self.changed: set[str] = set()
        self.closed: list[Day] = []  # store these before the accounts that no longer hold them

    def take(self, board: Board, names: Iterable[str]) -> None:
        """Note the allocations of these queues after the board's round."""
        if (record := board.record) is None:
            return
        labels = {name.removesuffix(OWN_PODS_SUFFIX) for name in names}
        for label in labels.union(self.accounts) if record.refresh else labels:
            row = board.queues.get(label + OWN_PODS_SUFFIX) or board.queues.get(label)
            allocated = parse_amounts(row.allocated) if row and row.leaf else {}
            account = self.accounts.get(label) or Account(label)
            if account.round < record.number and account.allocated != allocated:
                days = {each.day: each for each in account.days_until(record.time_ms)}
                today = days.pop(record.time_ms // DAY_MS, None)
                self.closed += days.values()
                self.accounts[label] = Account(
                    label, record.number, record.time_ms, allocated, today.held if today else {}
                )
                self.changed.add(label)


def usage_by_day(
    closed: Iterable[Day], accounts: Iterable[Account], time_ms: int
) -> list[DayUsage]:
    """Every queue's days up to a time, by day and then queue."""
    days = [*closed, *(day for account in accounts for day in account.days_until(time_ms))]
    held = {(each.day, each.queue): each.held for each in days}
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
