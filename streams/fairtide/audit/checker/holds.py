"""Guarantee 4: held room goes only to its holder, to higher priority, to backfill and to guests.

A round's records don't say which came first, a placement or a hold. So a placement is judged
against the holds that stood all through its round.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

from fairtide.audit.checker import room
from fairtide.audit.checker.amounts import Amounts, add, amounts, spell, total_of
from fairtide.audit.checker.books import ACTIVE, Books, Pod
from fairtide.audit.checker.requests import is_accelerator
from fairtide.audit.checker.runs import HOUR_SECONDS, SECOND_MS, whole
from fairtide.audit.checker.time_limits import least
from fairtide.audit.checker.victims import budgets_selecting
from fairtide.model.changes import Decision, Hold
from fairtide.model.events import Mode
from fairtide.model.reasons import Cause


class _Stay(NamedTuple):
    """A pod on a held node as a round began."""

    pod: Pod
    end_ms: float  # by its limit or deadline; a guest can be stopped at once


def _span_ms(pod: Pod) -> float:
    return least(pod.run.limit_seconds, pod.shape.deadline_seconds) * SECOND_MS or math.inf


def is_bound_by(books: Books, pod: Pod, hold: Hold) -> bool:
    if hold.unit in (pod.id, pod.unit):
        return False
    return pod.revocable or books.priority_of(pod) <= hold.priority


def guest_objections(books: Books, pod: Pod, holds: list[Hold]) -> list[str]:
    """Why the pod may be the guest of none of these holds."""
    mode = books.policy.preemption.mode
    its_class = books.policy.priority_classes.get(pod.shape.priority_class)
    own_queue = any(hold.queue == pod.event.queue for hold in holds)
    lends = mode == "all" or (mode == "within-queue" and own_queue)
    objections = {
        "its node has no hold": not holds,
        "it is in a gang": pod.gang,
        "it is revocable": pod.revocable,
        "it isn't preemptible": its_class and not its_class.preemptible,
        "it is under a disruption budget": budgets_selecting(books, pod),
        "it was stopped as one before": pod.past.was_guest,
        "evictions are paused": books.mode is not Mode.RUNNING,
        "the policy allows no guests": not books.policy.holds.guests,
        f"the policy's preemption mode is {mode}": not lends,
    }
    return [why for why, applies in objections.items() if applies]


def _double_holds(books: Books) -> Iterator[str]:
    holder: dict[str, Hold] = {}
    for hold in books.holds.values():
        kept = (*(f"node {n}" for n in hold.nodes), *(f"the limit of {q}" for q in hold.limits))
        for what in kept:
            if holder.setdefault(what, hold) is not hold:
                yield f"{what} is held for both {holder[what].name} and {hold.name}"
        if hold.amounts and len(hold.amounts) != len(hold.nodes):
            yield f"the hold for {hold.name} doesn't have one amount for each node"


class HeldRoom:
    """The holds of one round. Make it before the round's changes are entered."""

    def __init__(self, books: Books, records: list[Hold], placed_on: set[str]) -> None:
        self._books = books
        self._holds, self._held = books.holds, books.held
        self._records = records
        self._ended = {record.unit for record in records if record.ended}
        self._stays = {
            node_id: [self._stay(pod) for pod in books.pods_on(node_id)]
            for unit in {books.held[node_id][0].unit for node_id in placed_on & books.held.keys()}
            for node_id in books.holds[unit].nodes
        }
        self._start_ms: dict[str, float] = {}

    def _stay(self, pod: Pod) -> _Stay:
        now_ms, run = self._books.now_ms, pod.run
        start_ms = now_ms if run.started_ms is None else run.started_ms
        return _Stay(pod, now_ms if run.guest else start_ms + _span_ms(pod))

    def _stood(self, hold: Hold) -> bool:
        return hold.unit not in self._ended

    def _holds_of(self, node_id: str) -> list[Hold]:
        """Those that the node has had in this round."""
        first = [self._held[node_id][0]] if node_id in self._held else []
        return first + [hold for hold in self._records if node_id in hold.nodes]

    def problems(
        self, decided: list[tuple[Decision, Pod]], placed: dict[str, Pod], guests: set[Pod]
    ) -> Iterator[str]:
        """`guests` has the stopped pods that were guests."""
        if self._records:
            yield from _double_holds(self._books)
        owners = {pod.event.owner for each, pod in decided if each.reason == Cause.GUEST}
        any_owner = any(guest.event.uid in owners for guest in guests)
        for decision, pod in decided:
            if decision.guest and pod.id in placed:
                for why in guest_objections(self._books, pod, self._holds_of(pod.node)):
                    yield f"{pod.name} is a guest, but {why}"
            elif decision.reason == Cause.GUEST:
                claimant = placed.get(decision.claimant.id) if decision.claimant else None
                if pod not in guests and (pod.event.owner or pod.gang) and any_owner:
                    continue  # it goes with a guest that has come to own it
                if pod not in guests:
                    yield f"{pod.name} is stopped as a guest, but is none"
                elif claimant and not self._is_host(
                    claimant, f"{decision.cluster}/{decision.node}"
                ):
                    yield f"{pod.name} is stopped as a guest for {claimant.name}, not the holder"
        if self._holds:
            yield from self._room_problems(list(placed.values()))

    def _is_host(self, claimant: Pod, node_id: str) -> bool:
        return any(hold.unit in (claimant.id, claimant.unit) for hold in self._holds_of(node_id))

    def _room_problems(self, placed: list[Pod]) -> Iterator[str]:
        spans_ms: dict[str, float] = {}
        on_held: dict[str, list[Pod]] = {}
        for pod in placed if self._stays else ():
            if pod.gang:
                spans_ms[pod.gang] = max(spans_ms.get(pod.gang, 0), _span_ms(pod))
            if pod.node in self._held and pod.node in self._books.nodes:
                on_held.setdefault(pod.node, []).append(pod)
        for node_id, pods in on_held.items():
            yield from self._node_problems(node_id, pods, spans_ms)
        for hold in self._holds.values():
            if hold.limits and self._stood(hold):
                for queue in hold.limits:
                    if queue in self._books.holds[hold.unit].limits:
                        yield from self._limit_problems(hold, queue, placed)

    def _node_problems(
        self, node_id: str, placed: list[Pod], spans_ms: dict[str, float]
    ) -> Iterator[str]:
        books, (hold, kept) = self._books, self._held[node_id]
        if not self._stood(hold) or books.held.get(node_id, (None, None))[1] != kept:
            return
        bound = [
            pod
            for pod in placed
            if is_bound_by(books, pod, hold) and not pod.run.guest
            if not self._is_backfill(hold, spans_ms.get(pod.gang) or _span_ms(pod))
        ]
        # The others may have come later, and taken what these had left.
        later = set(placed).difference(bound)
        staying = [p for p in books.pods_on(node_id) if p.state in ACTIVE and p not in later]
        for pod in bound:
            if kept is None:
                yield f"{pod.name} is placed on {node_id}, which is held for {hold.name}"
                continue
            for resource in pod.requests:
                left = room.left_beside(books, node_id, resource, staying)
                if resource in kept and left < kept[resource]:
                    yield (
                        f"{pod.name} leaves {spell(resource, int(left))} of {resource} on "
                        f"{node_id}, where {spell(resource, kept[resource])} is held for "
                        f"{hold.name}"
                    )

    def _is_backfill(self, hold: Hold, span_ms: float) -> bool:
        if span_ms == math.inf:
            return False
        if hold.unit not in self._start_ms:
            self._start_ms[hold.unit] = max(map(self._clear_ms, hold.nodes))
        return self._books.now_ms + span_ms <= self._start_ms[hold.unit] < math.inf

    def _clear_ms(self, node_id: str) -> float:
        """When the limits of the node's pods have made room for the holder."""
        books, kept = self._books, self._held[node_id][1]
        if kept is None or node_id not in books.nodes:
            return math.inf
        stays = sorted(self._stays[node_id], key=self._gone_ms)
        pods = [stay.pod for stay in stays]
        lacking = {name: kept[name] - room.left_beside(books, node_id, name, pods) for name in kept}
        clear_ms: float = books.now_ms
        for stay in stays:
            if all(amount <= 0 for amount in lacking.values()):
                break
            clear_ms = self._gone_ms(stay)
            for name in lacking:
                lacking[name] -= stay.pod.requests.get(name, 0)
        return clear_ms

    def _gone_ms(self, stay: _Stay) -> float:
        leaves = stay.end_ms == math.inf and stay.pod.state not in ACTIVE
        return self._books.now_ms if leaves else stay.end_ms

    def _limit_problems(self, hold: Hold, queue: str, placed: list[Pod]) -> Iterator[str]:
        books, request = self._books, amounts(hold.request)
        under = [pod for pod in placed if queue in pod.queues]
        fresh: dict[str, Amounts] = {}
        for pod in under:
            for each in pod.queues:
                add(fresh.setdefault(each, {}), books.charged(pod))
        # Holders don't wait for one another.
        holders = {*self._holds, *(record.unit for record in self._records)}
        bound = [
            pod
            for pod in under
            if is_bound_by(books, pod, hold) and holders.isdisjoint((pod.id, pod.unit))
            if not self._is_reserved(pod, queue, fresh)
        ]
        for resource, limit in books.limits.get(queue, {}).items() if bound else ():
            used = books.allocated[queue].get(resource, 0) - fresh[queue].get(resource, 0)
            used += total_of(resource, map(books.charged, bound))
            if request.get(resource) and used + request[resource] > limit:
                for pod in bound:
                    if resource in books.charged(pod):
                        yield (
                            f"{pod.name} takes {resource} under the limit of {queue} "
                            f"that is held for {hold.name}"
                        )

    def _is_reserved(self, pod: Pod, limit: str, fresh: dict[str, Amounts]) -> bool:
        """Whether a queue below the limit could have had the pod within its reservation."""
        books, charged = self._books, self._books.charged(pod)

        def stays_within(queue: str) -> bool:
            reserved = amounts(books.policy.queues[queue].reservation)
            before = dict(books.allocated[queue])
            add(before, fresh[queue], -1)
            within = {
                name
                for name in reserved
                if before.get(name, 0) + charged.get(name, 0) <= reserved[name]
            }
            devices = {r for r in charged if "@" in r or is_accelerator(books.policy.nodes, r)}
            return bool(within) and (within == reserved.keys() or bool(within & devices))

        below = pod.queues[pod.queues.index(limit) + 1 :]
        return any(stays_within(queue) for queue in below if queue in books.policy.queues)

    def close(self, placed: list[Pod]) -> None:
        """Enter what the ends of holds do to pods."""
        books = self._books
        most_seconds = whole(books.policy.holds.max_protection_hours, HOUR_SECONDS)
        standing = dict(self._holds)
        for record in self._records:
            if not record.ended:
                standing[record.unit] = record
            elif (hold := standing.pop(record.unit, None)) is None:
                continue
            elif hold.overdue and record.ended == "started":
                for pod in placed:
                    if hold.unit in (pod.id, pod.unit):
                        waited_seconds = (books.now_ms - pod.age_ms) // SECOND_MS
                        pod.run.waited_seconds = max(0, min(waited_seconds, most_seconds))
        newcomers = set(placed)
        for hold in (*self._holds.values(), *self._records) if self._records else ():
            lasts = self._stood(hold)
            for node_id in hold.nodes:
                if not (is_held := node_id in books.held) or not lasts:
                    for pod in books.pods_on(node_id):
                        pod.run.guest &= is_held and pod in newcomers
