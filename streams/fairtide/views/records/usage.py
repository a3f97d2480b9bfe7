"""What pods held over a period, and the spans in which that is unknown."""

from datetime import date
from enum import StrEnum

from msgspec import Struct

from fairtide.views.records.queues import Figures
from fairtide.views.records.stamps import Answer

DayName = date | int  # in UTC; on a trace that starts at 0, the day's number from 0


class DayUsage(Struct, frozen=True, kw_only=True):
    """What a leaf queue's pods held on one day."""

    day: DayName
    queue: str
    resource_seconds: Figures


class GapCause(StrEnum):
    TRIMMED = "trimmed"  # the log lacked the rounds
    CLOCK = "clock"  # the scheduler's clock was ahead, so the rounds' true times are unknown
    LOST = "lost"  # from an export's last round until the pool that was restored from it ran


class Gap(Struct, frozen=True, kw_only=True):
    """A span in which no queue's usage is counted, since it isn't known."""

    cause: GapCause
    from_ms: int | None  # absent if it reaches back to the pool's first round
    until_ms: int
    after_round: int  # 0 if unknown, or if there is none
    before_round: int
    last_hash: str  # of the round before `before_round`


class GapView(Gap, frozen=True, kw_only=True):
    sentence: str


class Grouping(StrEnum):
    QUEUE = "queue"
    NAMESPACE = "namespace"
    FLAVOR = "flavor"
    DAY = "day"


class UsageRow(Struct, frozen=True, kw_only=True):
    """What some pods held, and what their preempted runs had held. It has the keys asked for."""

    queue: str | None = None  # a leaf
    namespace: str | None = None  # empty for usage that was counted without one
    flavor: str | None = None  # empty on nodes that have none
    day: DayName | None = None
    hours: Figures  # this and the next: in `Usage.units`
    lost_hours: Figures
    resource_seconds: Figures
    lost_resource_seconds: Figures


class Usage(Answer, frozen=True, kw_only=True):
    """Counted up to the stamp's time, but for the gaps."""

    by: tuple[Grouping, ...]
    first: DayName | None  # this and the next: of the period's days that have usage
    last: DayName | None
    units: dict[str, str]  # by resource: hours or GiB-hours
    rows: tuple[UsageRow, ...]  # in the order of their keys
    total: UsageRow
    days: tuple[DayUsage, ...]  # by day, then queue
    gaps: tuple[GapView, ...] = ()  # that touch the period, the oldest first
