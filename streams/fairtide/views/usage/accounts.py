"""What is stored of usage. Each queue's allocation is summed over round time, by the day.

So is that of each of its namespaces, in tables of their own. Those also have the work lost.
"""

from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.json import encode

from fairtide.formats.times import DAY_MS
from fairtide.model.quantity import Amounts, add_amounts
from fairtide.views.records.usage import Gap

LOST = "lost:"  # before a resource, in a namespace's sums: what its preempted runs had held


def account_key(queue: str, namespace: str | None) -> str:
    return queue if namespace is None else encode([queue, namespace]).decode()


def is_of_namespace(key: str) -> bool:
    """Whether a day's or an account's key is. No queue's name starts with a bracket."""
    return key.startswith("[")


class Day(Struct, frozen=True, omit_defaults=True):
    """A queue's total for a day since 1970, in each resource's unit times milliseconds."""

    queue: str
    day: int
    held: Amounts
    filled_before: int = 0  # if it was counted from an export, the round that ended the gap
    namespace: str | None = None  # if it is only this one's part

    @property
    def account(self) -> str:
        return account_key(self.queue, self.namespace)

    @property
    def key(self) -> str:
        day = f"{self.day}@{self.filled_before}" if self.filled_before else str(self.day)
        return f"{day}/{self.queue}" if self.namespace is None else f"{self.account}/{day}"


class Account(Struct, frozen=True):
    """A queue's allocation since the round that last changed it, and that day's total before."""

    queue: str
    round: int = 0
    since_ms: int = 0
    allocated: Amounts = {}
    earlier_today: Amounts = {}
    namespace: str | None = None  # if it is only this one's part

    @property
    def key(self) -> str:
        return account_key(self.queue, self.namespace)

    def days_until(self, time_ms: int) -> Iterator[Day]:
        """Each day's total, from the day of the last change, if nothing changes until then."""
        held, start_ms = dict(self.earlier_today), self.since_ms
        last_day = (time_ms if self.allocated else start_ms) // DAY_MS
        for day in range(start_ms // DAY_MS, last_day + 1):
            end_ms = min(time_ms, (day + 1) * DAY_MS)
            add_amounts(held, self.allocated, end_ms - start_ms)
            if held:
                yield Day(self.queue, day, held, namespace=self.namespace)
            held, start_ms = {}, end_ms


class Coverage(Struct, frozen=True):
    """The last round that was counted, and the spans before it that were not."""

    round: int = 0
    time_ms: int = 0
    gaps: tuple[Gap, ...] = ()


def all_days(closed: Iterable[Day], accounts: Iterable[Account], time_ms: int) -> list[Day]:
    days = [*closed, *(day for account in accounts for day in account.days_until(time_ms))]
    return list({each.key: each for each in days}.values())
