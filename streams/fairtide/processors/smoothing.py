"""Raw samples of a node's usage, smoothed into the usage events that reclaim reads.

A sample is a `UsageEvent` of one instant. CPU follows a moving average. Memory can't be
throttled, so it rises at once, and only its fall is averaged.
"""

import math
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from fairtide.model.events import Measurement, UsageEvent
from fairtide.model.policy import MINUTE_MS
from fairtide.model.quantity import (
    MAX_QUANTITY,
    MEMORY,
    Quantities,
    format_amounts,
    is_bytes,
    parse_amount,
    parse_amounts,
)

TIME_CONSTANT_MS = 5 * MINUTE_MS
SEND_EVERY_MS = MINUTE_MS
URGENT_RISE = 1.02  # of the node's memory since the last event sent


class Smoothed(Struct, frozen=True):
    """What is kept for a node."""

    usage: UsageEvent
    sent_ms: int
    sent_memory_bytes: int


def smooth(known: Smoothed | None, sample: UsageEvent) -> tuple[Smoothed | None, UsageEvent | None]:
    """What to keep after a sample, and the event to send, if one is due.

    A sample no newer than the last changes nothing, so one may be delivered twice.
    """
    if known and sample.time_ms <= known.usage.time_ms:
        return known, None
    usage = replace(sample, version=sample.time_ms)  # so a repeated event undoes no later one
    if sample.deleted:
        return None, usage
    if known:
        before = known.usage
        weight = -math.expm1((before.time_ms - sample.time_ms) / TIME_CONSTANT_MS)
        usage = replace(
            usage,
            total=_blend(before.total, sample.total, weight),
            system=_blend(before.system, sample.system, weight),
            pods=_blend_each(before.pods, sample.pods, weight),
            host_applications=_blend_each(
                before.host_applications, sample.host_applications, weight
            ),
        )
    memory_bytes = _memory_bytes(usage)
    if (
        known
        and sample.time_ms < known.sent_ms + SEND_EVERY_MS
        and memory_bytes <= known.sent_memory_bytes * URGENT_RISE
    ):
        return replace(known, usage=usage), None
    return Smoothed(usage, sample.time_ms, memory_bytes), usage


def _memory_bytes(usage: UsageEvent) -> int:
    parts = [usage.system, *(each.usage for each in (*usage.pods, *usage.host_applications))]
    summed = sum(parse_amount(MEMORY, part.get(MEMORY, "0")) for part in parts)
    return max(summed, parse_amount(MEMORY, usage.total.get(MEMORY, "0")))


def _blend(before: Quantities, sample: Quantities, weight: float) -> Quantities:
    amounts, earlier = parse_amounts(sample), parse_amounts(before)
    for name, amount in amounts.items():
        gap = earlier.get(name, amount) - amount
        # Cut toward the sample, so that a steady one is reached.
        if gap > 0 or not is_bytes(name):
            amounts[name] = min(amount + int(gap * (1 - weight)), MAX_QUANTITY)
    return format_amounts(amounts)


def _blend_each(
    before: Iterable[Measurement], sample: Iterable[Measurement], weight: float
) -> tuple[Measurement, ...]:
    earlier = {(each.namespace, each.name): each.usage for each in before}
    return tuple(
        replace(
            each, usage=_blend(earlier.get((each.namespace, each.name), {}), each.usage, weight)
        )
        for each in sample
    )
