"""Usage as a spreadsheet takes it: a row for each group and resource."""

from collections import Counter
from collections.abc import Iterator

from fairtide.formats.readable import plain
from fairtide.formats.table import as_text, format_table
from fairtide.formats.times import DAY_MS
from fairtide.views.records.usage import DayName, Grouping, Usage
from fairtide.views.usage.days import day_name, period
from fairtide.views.usage.sums import HOUR_S, billed

DAILY = (Grouping.DAY, Grouping.QUEUE)
_GAP = "(gap)"


def usage_csv(usage: Usage, first: DayName | None, last: DayName | None, *, losses: bool) -> str:
    """Of the period that was asked for. With `losses`, two more columns have the work lost."""
    header = (*usage.by, "resource", "resource_seconds", "amount", "unit")
    rows = [*_counted_rows(usage, losses=losses), *_gap_rows(usage, first, last)]
    if losses:
        return format_table((*header, "lost_resource_seconds", "lost_amount"), rows)
    return format_table(header, [row[: len(header)] for row in rows])


def _counted_rows(usage: Usage, *, losses: bool) -> Iterator[tuple[str, ...]]:
    for row in usage.rows:
        keys = [as_text(plain(str(getattr(row, each)))) for each in usage.by]
        for name in sorted({*row.resource_seconds, *(row.lost_resource_seconds if losses else ())}):
            unit, size = billed(name)
            held = _figures(row.resource_seconds.get(name, 0), size)
            lost = _figures(row.lost_resource_seconds.get(name, 0), size)
            yield *keys, as_text(plain(name)), *held, unit, *lost


def _gap_rows(
    usage: Usage, first: DayName | None, last: DayName | None
) -> Iterator[tuple[str, ...]]:
    """A gap with no start shows from the period's first day, or else only on its own last."""
    days, uncounted_ms = period(first, last), Counter[str]()
    for gap in usage.gaps:
        end, from_ms = min(days[-1], (gap.until_ms - 1) // DAY_MS), gap.from_ms or 0
        is_open = gap.from_ms is None and first is None
        for day in range(end if is_open else max(days.start, from_ms // DAY_MS), end + 1):
            name = str(day_name(day, usage.stamp)) if Grouping.DAY in usage.by else ""
            uncounted_ms[name] += min(gap.until_ms, (day + 1) * DAY_MS) - max(from_ms, day * DAY_MS)
    for name, span_ms in uncounted_ms.items():
        keys = [name if each is Grouping.DAY else _GAP for each in usage.by]
        yield *keys, "uncounted-time", *_figures(span_ms / 1000, HOUR_S), "hours", *_figures(0, 1)


def _figures(seconds: float, size: int) -> tuple[str, str]:
    return f"{seconds:.3f}", f"{seconds / size:.6f}"
