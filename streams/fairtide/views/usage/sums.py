"""Chargeback: what was counted, summed over a period by queue, namespace, flavor or day."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import asdict

from fairtide.formats.times import DAY_MS
from fairtide.model.errors import InputError, quoted
from fairtide.model.quantity import (
    BATCH_CPU,
    Amounts,
    add_amounts,
    is_bytes,
    is_flavored,
    summed_over_flavors,
    unflavored,
    units_per_whole,
)
from fairtide.views.records.queues import Figures
from fairtide.views.records.stamps import Stamp
from fairtide.views.records.usage import DayUsage, Gap, GapView, Grouping, Usage, UsageRow
from fairtide.views.usage.accounts import LOST, Day
from fairtide.views.usage.days import day_name
from fairtide.views.words.gaps import gap_sentence

HOUR_S = 3_600


class Counted(NamedTuple):
    """All of a pool's usage."""

    stamp: Stamp
    days: Sequence[Day]
    gaps: Sequence[Gap]


class _Share(NamedTuple):
    """Of one queue on one day. Amounts are in each resource's unit times milliseconds."""

    namespace: str
    held: Amounts
    lost: Amounts


def parse_grouping(texts: Iterable[str]) -> tuple[Grouping, ...]:
    """From names, apart or with commas between them. A plural does too."""
    names = [name for text in texts for name in text.lower().replace(",", " ").split()]
    try:
        return tuple(dict.fromkeys(Grouping(name.removesuffix("s")) for name in names))
    except ValueError:
        known = ", ".join(Grouping)
        raise InputError(
            f"usage can be grouped by {known}, not {quoted(','.join(names))}"
        ) from None


def billed(resource: str) -> tuple[str, int]:
    """The unit that people bill in, and how many resource-seconds make one."""
    if is_bytes(resource):
        return "GiB-hours", HOUR_S * 2**30
    return "hours", HOUR_S * (1000 if unflavored(resource) == BATCH_CPU else 1)


def summed(
    counted: Counted, days: range, by: Sequence[Grouping], namespace: str | None = None
) -> Usage:
    stamp, groups, total = counted.stamp, dict[tuple[str | int, ...], _Share](), _Share("", {}, {})
    by_day: dict[tuple[int, str], Amounts] = {}
    is_split = namespace is not None or bool({Grouping.NAMESPACE, Grouping.FLAVOR} & set(by))
    for (day, queue), records in _by_day_and_queue(counted.days, days):
        whole, shares = _shares(records)
        for share in shares if is_split else [whole]:
            if namespace not in {None, share.namespace}:
                continue
            shown = _only(share, whole.held)
            add_amounts(by_day.setdefault((day, queue), {}), shown.held)
            parts = _by_flavor(share) if Grouping.FLAVOR in by else {"": shown}
            for flavor, part in parts.items():
                names: tuple[str | int, ...] = (queue, share.namespace, flavor, day)
                keys = dict(zip(Grouping, names, strict=True))
                key = tuple(keys[each] for each in by)
                _add(groups.setdefault(key, _Share("", {}, {})), part)
                _add(total, part)
    used = [day for (day, _), held in by_day.items() if held]
    return Usage(
        stamp=stamp,
        by=tuple(by),
        first=day_name(used[0], stamp) if used else None,
        last=day_name(used[-1], stamp) if used else None,
        units={name: billed(name)[0] for name in sorted({*total.held, *total.lost})},
        rows=tuple(
            _row(groups[key], dict(zip(by, key, strict=True)), stamp)
            for key in sorted(groups)
            if groups[key].held or groups[key].lost
        ),
        total=_row(total, {}, stamp),
        days=tuple(
            DayUsage(day=day_name(day, stamp), queue=queue, resource_seconds=_seconds(held))
            for (day, queue), held in by_day.items()
            if held
        ),
        gaps=tuple(
            GapView(**asdict(gap), sentence=f"U{gap_sentence(gap)[1:]}.")
            for gap in counted.gaps
            if days.start <= max(0, gap.until_ms - 1) // DAY_MS
            and (gap.from_ms or 0) // DAY_MS < days.stop
        ),
    )


def _by_day_and_queue(
    records: Iterable[Day], days: range
) -> list[tuple[tuple[int, str], list[Day]]]:
    found: dict[tuple[int, str], list[Day]] = {}
    for each in records:
        if each.day in days:
            found.setdefault((each.day, each.queue), []).append(each)
    return sorted(found.items(), key=lambda item: item[0])


def _shares(records: Iterable[Day]) -> tuple[_Share, list[_Share]]:
    """The queue's total, and its namespaces'. What those leave of it is under no namespace."""
    whole, shares = _Share("", {}, {}), []
    for each in records:
        if each.namespace is None:
            add_amounts(whole.held, each.held)
        else:
            held = {name: a for name, a in each.held.items() if not name.startswith(LOST)}
            lost = {name.removeprefix(LOST): a for name, a in each.held.items() if name not in held}
            shares.append(_Share(each.namespace, held, lost))
            add_amounts(whole.lost, lost)
    rest = dict(whole.held)
    for share in shares:
        add_amounts(rest, share.held, -1)
    if any(amount < 0 for name, amount in rest.items() if not is_flavored(name)):
        return whole, [whole]  # an earlier release has counted since, and only the total
    rest = {name: a for name, a in rest.items() if a > 0 and unflavored(name) in rest}
    return whole, [*shares, _Share("", rest, {})]


def _only(share: _Share, named: Mapping[str, int]) -> _Share:
    """Without the flavored resources that the policy doesn't count."""
    held, lost = (
        {name: amount for name, amount in each.items() if name in named or not is_flavored(name)}
        for each in (share.held, share.lost)
    )
    return _Share(share.namespace, held, lost)


def _by_flavor(share: _Share) -> dict[str, _Share]:
    parts: dict[str, _Share] = {}
    for is_lost, amounts in enumerate((share.held, share.lost)):
        for flavor, name, amount in _flavored(amounts):
            part = parts.setdefault(flavor, _Share(share.namespace, {}, {}))
            (part.lost if is_lost else part.held)[name] = amount
    return parts


def _flavored(amounts: Amounts) -> Iterator[tuple[str, str, int]]:
    with_flavor = summed_over_flavors(amounts)
    for name, amount in amounts.items():
        resource, _, flavor = name.partition("@")
        if (own := amount if flavor else amount - with_flavor.get(name, 0)) > 0:
            yield flavor, resource, own


def _add(total: _Share, share: _Share) -> None:
    add_amounts(total.held, share.held)
    add_amounts(total.lost, share.lost)


def _row(share: _Share, keys: Mapping[Grouping, str | int], stamp: Stamp) -> UsageRow:
    held, lost, day = _seconds(share.held), _seconds(share.lost), keys.get(Grouping.DAY)
    return UsageRow(
        **{each.value: str(name) for each, name in keys.items() if each is not Grouping.DAY},
        day=None if day is None else day_name(int(day), stamp),
        hours=_hours(held),
        lost_hours=_hours(lost),
        resource_seconds=held,
        lost_resource_seconds=lost,
    )


def _seconds(amounts: Amounts) -> Figures:
    return {name: amounts[name] / (1000 * units_per_whole(name)) for name in sorted(amounts)}


def _hours(seconds: Figures) -> Figures:
    return {name: each / billed(name)[1] for name, each in seconds.items()}
