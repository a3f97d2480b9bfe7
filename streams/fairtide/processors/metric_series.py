"""The series that only a leader exports, worked out when they are scraped."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from fairtide.model.errors import InputError
from fairtide.model.quantity import (
    BATCH_CPU,
    BATCH_MEMORY,
    CPU,
    MAX_QUANTITY,
    MEMORY,
    Quantities,
    parse_quantity,
)
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState, QueueRow, Report, ShareRow
from fairtide.processors.metric_labels import OTHER
from fairtide.processors.metric_state import PoolState


class Family(NamedTuple):
    """Its labels follow `pool`. A name that ends in `_total` is a counter's."""

    labels: tuple[str, ...]
    meaning: str


_QUEUE = ("queue",)
_CLASS = ("queue", "priority_class")
_RESOURCE = ("resource",)
_BOTH = ("queue", "resource")

FAMILIES = {
    "round": Family((), "The number of the last committed round."),
    "round_timestamp_seconds": Family((), "The time of the last committed round."),
    "paused": Family((), "1 while an operator has paused scheduling."),
    "nodes": Family((), "Nodes in the pool."),
    "pods_waiting": Family((), "Pods that wait, in all queues."),
    "input_lag_offsets": Family(("topic",), "Offsets of an input topic still unread."),
    "input_open_transaction_seconds": Family(
        ("topic",), "For how long a producer's open transaction has held back an input topic."
    ),
    "capacity": Family(_RESOURCE, "What the queues share."),
    "allocated": Family(_RESOURCE, "What all queues hold."),
    "reclaimable": Family(_RESOURCE, "Capacity for revocable pods."),
    "queue_info": Family(("queue", "parent", "leaf"), "A queue's place in the tree; always 1."),
    "fair_share": Family(_QUEUE, "Weight over the weights of active queues, down the tree."),
    "adjusted_fair_share": Family(_QUEUE, "The fair share, capped by demand."),
    "actual_share": Family(_QUEUE, "The dominant share of capacity that the queue holds."),
    "recent_share": Family(_QUEUE, "The actual share over time, the latest counting most."),
    "weight_factor": Family(_QUEUE, "What recent use multiplies the queue's weights by."),
    "queue_entitlement": Family(_BOTH, "What the queue was entitled to in the last round."),
    "queue_allocated": Family(_BOTH, "What the queue holds."),
    "considered_jobs": Family(_QUEUE, "Pods that the last round considered."),
    "queue_pods_waiting": Family(_QUEUE, "Pods that wait in the queue."),
    "queue_pods_waiting_by_reason": Family(("queue", "reason"), "The same, by why they wait."),
    "queue_longest_wait_seconds": Family(_QUEUE, "The longest wait of a pod that still waits."),
    "queue_holds": Family(_QUEUE, "The queue's pods and gangs for which room is held."),
    "scheduled_jobs_total": Family(_CLASS, "Pods placed."),
    "preempted_jobs_total": Family(_CLASS, "Pods preempted."),
    "revocations_total": Family(_QUEUE, "Revocable pods preempted for lack of reclaimed room."),
    "timed_out_jobs_total": Family(_QUEUE, "Pods stopped at their time limits."),
    "guest_jobs_total": Family(_QUEUE, "Pods placed as guests in held room."),
}

Series = tuple[str, tuple[str, ...], float]  # a family's name, label values, and a value


def series_of(state: PoolState, now_ms: int) -> dict[str, dict[tuple[str, ...], float]]:
    """Values by family and label values. Queues that share a label add up."""
    values: dict[str, dict[tuple[str, ...], float]] = defaultdict(lambda: defaultdict(float))
    if not (state.record or state.is_new_pool):  # it has just taken over, and zeros would be false
        return values
    for part in (_pool(state), _queues(state), _counts(state), _longest_waits(state, now_ms)):
        for family, labels, value in part:
            values[family][labels] += value
    return values


def _number(quantities: Quantities, resource: str) -> float:
    """In cores, bytes or devices."""
    try:
        value = float(parse_quantity(quantities.get(resource, "0")))
    except InputError:  # a total can pass the limit of one quantity
        value = float(MAX_QUANTITY)
    return value / 1000 if resource == BATCH_CPU else value


def _unneeded(row: QueueRow) -> int:
    """Placeholders that wait only to be deleted."""
    return sum(each.count for each in row.waiting if each.reason == Wait.PLACEHOLDER)


def _pool(state: PoolState) -> Iterator[Series]:
    record = state.record
    report = record.report if record else Report()
    yield "round", (), record.number if record else 0
    yield "round_timestamp_seconds", (), record.time_ms / 1000 if record else 0
    yield "paused", (), state.paused
    yield "nodes", (), report.nodes
    yield "pods_waiting", (), report.pods_waiting - sum(map(_unneeded, state.queues.values()))
    for resource in state.resources:
        yield "capacity", (resource,), _number(report.capacity, resource)
        yield "allocated", (resource,), _number(report.allocated, resource)
    yield "reclaimable", (CPU,), _number(report.capacity, BATCH_CPU)
    yield "reclaimable", (MEMORY,), _number(report.capacity, BATCH_MEMORY)


def _queues(state: PoolState) -> Iterator[Series]:
    has_others = False
    for name, row in state.queues.items():
        share = state.shares.get(name) or ShareRow(round=0, name=name)
        if name in state.named:
            parent = row.parent if not row.parent or row.parent in state.named else OTHER
            yield "queue_info", (name, parent, str(row.leaf).lower()), 1
            yield from _queue(name, row, share, state.resources)
        elif row.leaf:  # a parent would count its leaves twice
            has_others = True
            yield from _queue(OTHER, row, share, state.resources)
    if has_others:
        yield "queue_info", (OTHER, "", "true"), 1


def _queue(label: str, row: QueueRow, share: ShareRow, resources: list[str]) -> Iterator[Series]:
    yield "fair_share", (label,), share.fair_share
    yield "adjusted_fair_share", (label,), share.adjusted_fair_share
    yield "actual_share", (label,), share.actual_share
    yield "recent_share", (label,), share.recent_share
    if label != OTHER:  # factors don't add up
        yield "weight_factor", (label,), share.weight_factor
    for resource in resources:
        yield "queue_entitlement", (label, resource), _number(share.entitlement, resource)
        yield "queue_allocated", (label, resource), _number(row.allocated, resource)
    if row.leaf:
        yield "considered_jobs", (label,), row.considered
        yield "queue_pods_waiting", (label,), row.pods.get(PodState.WAITING, 0) - _unneeded(row)
        for waiters in row.waiting:
            if waiters.reason != Wait.PLACEHOLDER:
                yield "queue_pods_waiting_by_reason", (label, waiters.reason), waiters.count
        yield "queue_longest_wait_seconds", (label,), 0
        yield "scheduled_jobs_total", (label, ""), 0
        yield "preempted_jobs_total", (label, ""), 0
        for family in ("revocations_total", "timed_out_jobs_total", "guest_jobs_total"):
            yield family, (label,), 0
        yield "queue_holds", (label,), 0


def _counts(state: PoolState) -> Iterator[Series]:
    for labels in state.scheduled.keys() | state.preempted.keys():
        yield "scheduled_jobs_total", labels, state.scheduled[labels]
        yield "preempted_jobs_total", labels, state.preempted[labels]
    for label, count in state.revoked.items():
        yield "revocations_total", (label,), count
    for label, count in state.timed_out.items():
        yield "timed_out_jobs_total", (label,), count
    for label, count in state.guests.items():
        yield "guest_jobs_total", (label,), count
    for queue in state.holders:
        yield "queue_holds", (state.label(queue),), 1


def _longest_waits(state: PoolState, now_ms: int) -> Iterator[Series]:
    earliest_ms: dict[str, int] = {}
    waits = {wait for pod_id, wait in state.waiting.items() if pod_id not in state.placeholders}
    for queue, since_ms in waits:
        label = state.label(queue)
        earliest_ms[label] = min(since_ms, earliest_ms.get(label, now_ms))
    for label, since_ms in earliest_ms.items():
        yield "queue_longest_wait_seconds", (label,), (now_ms - since_ms) / 1000
