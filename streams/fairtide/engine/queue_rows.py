"""Queues as rows: what each holds, what waits in it and why, and its shares."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice
from typing import NamedTuple

from fairtide.engine.entitlement import Entitlements, Ratio
from fairtide.engine.node_rows import at_priorities, by_priority
from fairtide.ledger.lines import Line
from fairtide.ledger.pods import WAITING
from fairtide.ledger.profiles import Blocked, Profile
from fairtide.ledger.queues import Queue, QueueTree
from fairtide.model.quantity import (
    BATCH_RESOURCES,
    PODS,
    Amounts,
    Quantities,
    add_amounts,
    format_amounts,
    format_ratio,
)
from fairtide.model.reasons import Wait
from fairtide.model.rows import QueueRow, ShareRow, Waiters

_EXAMPLES = 3
_SHARE_DIGITS = 6
_COULD_RUN = frozenset(
    {
        Wait.NO_NODE_FITS,
        Wait.AWAITING_ROOM,
        Wait.QUEUE_LIMIT,
        Wait.CLASS_CAP,
        Wait.SLACK_LIMIT,
        Wait.STATIC_RESERVATION,
        Wait.ROUND_LIMIT,
        Wait.EVICTION_RATE,
        Wait.PAUSED,
        Wait.CATCHING_UP,
    }
)


class Activity(NamedTuple):
    """What a round saw of one leaf, and did for it."""

    placed: Counter[Profile] | None
    preempted: Counter[Profile] | None
    considered: int


def _without_pods(amounts: Mapping[str, int]) -> Quantities:
    return format_amounts({r: amount for r, amount in amounts.items() if amount and r != PODS})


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


def leaf_row(leaf: Queue, activity: Activity, verdicts: Mapping[Line, Blocked]) -> QueueRow:
    """A leaf, with no round yet."""
    allocated: dict[int, Amounts] = {}
    for (priority, _), totals in leaf.by_class().items():
        add_amounts(allocated.setdefault(priority, {}), totals)
    demand: Amounts = {}
    for line in leaf.lines:
        if verdicts[line].reason in _COULD_RUN:
            add_amounts(demand, line.key.profile.request, len(line.entries))
    return _row(
        leaf,
        allocated_by_priority=at_priorities(allocated),
        usage=format_amounts(leaf.usage),
        demand=_without_pods(demand),
        pods={state.value: count for state, count in sorted(leaf.pod_counts.items()) if count},
        placed=by_priority(activity.placed.items()) if activity.placed else (),
        preempted=by_priority(activity.preempted.items()) if activity.preempted else (),
        considered=activity.considered,
        waiting=_waiters(leaf, verdicts) if leaf.lines else (),
    )


def _waiters(leaf: Queue, verdicts: Mapping[Line, Blocked]) -> tuple[Waiters, ...]:
    by_reason: dict[str, list[Line]] = {}
    for line in leaf.lines:
        by_reason.setdefault(verdicts[line].reason.value, []).append(line)
    return tuple(
        Waiters(reason, sum([len(line.entries) for line in lines]), _oldest(lines))
        for reason, lines in sorted(by_reason.items())
    )


def _oldest(lines: list[Line]) -> tuple[str, ...]:
    entries = [entry for line in lines for entry in islice(line.entries, _EXAMPLES)]
    return tuple(entry[-1].title for entry in sorted(entries)[:_EXAMPLES])


def _active_queues(tree: QueueTree) -> set[Queue]:
    return {
        queue
        for leaf in tree.leaves.values()
        if leaf.allocated.get(PODS) or leaf.pod_counts[WAITING]
        for queue in leaf.path
    }


def fair_shares(tree: QueueTree) -> dict[Queue, float]:
    """Each active queue's weight over its active siblings', down the tree."""
    active, shares = _active_queues(tree), {tree.root: 1.0}
    for parent in (tree.root, *tree.all):
        if parent.children and parent in shares:
            children = [child for child in parent.children if child in active]
            # Summed in the order of the names, so every machine rounds alike.
            total = 0.0
            for child in children:
                total += child.policy.weight
            for child in children:
                shares[child] = shares[parent] * child.policy.weight / total if total else 0.0
    return shares


def _dominant_share(ratios: list[tuple[str, Ratio]], capacity: Amounts) -> float:
    most = 0.0
    for name, (numerator, denominator) in ratios:
        if name not in BATCH_RESOURCES:
            most = max(most, numerator / (denominator * capacity[name]))
    return round(most, _SHARE_DIGITS)


def share_row(
    queue: Queue, entitlements: Entitlements, capacity: Amounts, fair_share: float
) -> ShareRow:
    """A queue's shares, with no round yet."""
    parts = entitlements.by_resource.items()
    held = [(name, (queue.allocated.get(name, 0), 1)) for name in capacity]
    return ShareRow(
        round=0,
        name=queue.name,
        entitlement={r: format_ratio(r, *each.entitlement[queue]) for r, each in parts},
        slack_entitlement={
            r: format_ratio(r, *each.slack[queue]) for r, each in parts if queue in each.slack
        },
        fair_share=round(fair_share, _SHARE_DIGITS),
        adjusted_fair_share=_dominant_share([(r, e.wanted[queue]) for r, e in parts], capacity),
        actual_share=_dominant_share(held, capacity),
    )
