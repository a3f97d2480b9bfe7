"""Queues as rows: what each holds, and what waits in it and why."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import (
    PODS,
    Amounts,
    Quantities,
    add_amounts,
    format_amount,
    format_amounts,
)
from fairtide.model.reasons import ALONE, Wait
from fairtide.model.rows import QueueRow, Waiters
from fairtide.report.node_rows import STATE_NAMES, at_priorities, by_priority

_EXAMPLES = 3
_COULD_RUN = frozenset(
    {
        Wait.NO_NODE_FITS,
        Wait.SEARCH_GAVE_UP,
        Wait.AWAITING_ROOM,
        Wait.QUEUE_LIMIT,
        Wait.CLASS_CAP,
        Wait.SLACK_LIMIT,
        Wait.STATIC_RESERVATION,
        Wait.ROUND_LIMIT,
        Wait.EVICTION_RATE,
        Wait.DISRUPTION_BUDGET,
        Wait.PAUSED,
        Wait.CATCHING_UP,
    }
)


class Activity(NamedTuple):
    """What a round saw of one leaf, and did for it."""

    placed: list[tuple[Profile, int]]
    preempted: list[tuple[Profile, int]]
    considered: int


IDLE = Activity([], [], 0)


def _without_pods(amounts: Mapping[str, int]) -> Quantities:
    return {r: format_amount(r, amounts[r]) for r in sorted(amounts) if amounts[r] and r != PODS}


def _row(queue: Queue, **particulars: object) -> QueueRow:
    return QueueRow(
        round=0,
        name=queue.name,
        parent=queue.parent.name if queue.parent else "",
        leaf=not queue.children,
        weight=float(queue.policy.weight),
        reservation=format_amounts(queue.reservation) if queue.reservation else {},
        limit=format_amounts(queue.limit) if queue.limit else {},
        allocated=_without_pods(queue.allocated),
        **particulars,  # type: ignore[arg-type]
    )


def parent_row(queue: Queue) -> QueueRow:
    """A parent, with no round yet."""
    return _row(queue)


def leaf_row(
    leaf: Queue, activity: Activity, lines: Collection[Line], verdicts: Mapping[Line, Blocked]
) -> QueueRow:
    """A leaf, with no round yet."""
    allocated: dict[int, Amounts] = {}
    for (priority, *_), totals in leaf.by_class().items():
        if priority in allocated:
            add_amounts(allocated[priority], totals)
        else:
            allocated[priority] = dict(totals)
    demand, waiting = _waiting(lines, verdicts) if lines else ({}, ())
    counts = leaf.pod_counts
    return _row(
        leaf,
        allocated_by_priority=at_priorities(allocated),
        usage=format_amounts(leaf.usage) if leaf.usage else {},
        demand=demand,
        pods={name: counts[state] for state, name in STATE_NAMES if counts[state]},
        placed=by_priority(activity.placed),
        preempted=by_priority(activity.preempted),
        considered=activity.considered,
        waiting=waiting,
    )


def _waiting(
    lines: Collection[Line], verdicts: Mapping[Line, Blocked]
) -> tuple[Quantities, tuple[Waiters, ...]]:
    """What the pods that could run ask for, and all waiting pods by reason."""
    demand: defaultdict[str, int] = defaultdict(int)
    counts: defaultdict[Wait, int] = defaultdict(int)
    oldest: defaultdict[Wait, list[Entry]] = defaultdict(list)
    for line in lines:
        reason, count = verdicts[line].reason, len(line.entries)
        counts[reason] += count
        oldest[reason] += line.entries[:_EXAMPLES]
        if reason in _COULD_RUN and not verdicts[line].detail.endswith(ALONE):
            for name, amount in line.key.profile.items:
                demand[name] += amount * count
    waiters = [
        Waiters(
            str(reason), counts[reason], tuple([e[-1].title for e in sorted(entries)[:_EXAMPLES]])
        )
        for reason, entries in sorted(oldest.items())
    ]
    return _without_pods(demand), tuple(waiters)
