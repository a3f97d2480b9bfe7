"""Guarantee 8: a run is stopped at its time limit, no sooner, and doesn't start again."""

import heapq
from collections.abc import Iterator

from fairtide.audit.checker import gangs
from fairtide.audit.checker.books import ACTIVE, Books, Pod
from fairtide.audit.checker.runs import HOUR_SECONDS, whole
from fairtide.model.events import Mode
from fairtide.model.rows import PodState


def _queue_limits_seconds(books: Books, pod: Pod) -> tuple[int, int]:
    """The default and the maximum, or 0."""
    default = most = 0
    listed = books.policy.queues
    for queue in map(listed.get, pod.queues if pod.queues[-1] in listed else ()):
        if queue and queue.default_time_limit_hours:
            default = whole(queue.default_time_limit_hours, HOUR_SECONDS)
        if queue and queue.max_time_limit_hours:
            most = least(most, whole(queue.max_time_limit_hours, HOUR_SECONDS))
    return default, most


def least(one: int, other: int) -> int:
    """Of two limits, where 0 is none."""
    return min(one, other) or one or other


def limit_seconds(books: Books, pod: Pod) -> int:
    """The limit of a run that begins now, or 0."""
    if pod.shape.foreign:
        return 0
    if not books.queues_limit_time:
        return pod.shape.time_limit_seconds
    default, most = _queue_limits_seconds(books, pod)
    return least(pod.shape.time_limit_seconds or default, most)


def placement_problems(books: Books, pod: Pod) -> Iterator[str]:
    if pod.past.timed_out:
        yield "is placed, though it or the pod that it replaces has timed out"
    if pod.shape.time_limit_seconds > pod.run.limit_seconds:
        most = _queue_limits_seconds(books, pod)[1]
        yield f"is placed with a time limit above its queue's maximum of {most} s"


def is_due(books: Books, pod: Pod) -> bool:
    """Whether its own limit lets a round stop it."""
    end_ms = pod.run.end_ms
    return end_ms is not None and max(end_ms, pod.run.immune_until_ms) <= books.now_ms


def stop_problems(books: Books, stopped: list[Pod], due: set[Pod]) -> Iterator[str]:
    """Of all the pods that a round stops as timed out. `due` has those that `is_due` named."""
    rest = set(stopped) - due
    found, cut = [pod for pod in stopped if pod in due], set()
    by_gang: dict[str, list[Pod]] = {}
    by_owner: dict[str, list[Pod]] = {}
    for pod in rest:
        by_gang.setdefault(pod.gang, []).append(pod)
        by_owner.setdefault(pod.owner, []).append(pod)
    while found and rest:
        pod = found.pop()
        taken = by_owner.pop(pod.id, [])
        if pod.gang and pod.gang not in cut:
            mates = by_gang.get(pod.gang, [])
            left = [mate for mate in mates if mate in rest]
            gang, lost = books.gangs[pod.gang], (each for each in stopped if each.gang == pod.gang)
            strength = gangs.strength_of(books, gang) + len(left)
            minimums = (gangs.minimum_of(books, each) for each in (pod, *left))
            too_few = any(minimum is None or strength < minimum for minimum in minimums)
            if too_few or any(gangs.absentees(books, gang, lost, left)):
                cut.add(pod.gang)
                taken = taken + left
        found += rest.intersection(taken)
        rest.difference_update(taken)
    for pod in stopped:
        if books.mode is not Mode.RUNNING:
            yield f"{pod.name} is timed out while evictions are paused"
        if pod in rest:
            yield f"{pod.name} is timed out before its limit, and not with its gang or its owner"


class Alarms:
    """The runs that have a limit, by when each can be stopped. A round looks only at those due."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._set_ms: dict[str, int] = {}

    def follow(self, books: Books) -> None:
        """Take in the pods that have changed."""
        for pod_id in books.touched:
            pod = books.pods.get(pod_id)
            if pod and pod.state is PodState.RUNNING and (end_ms := pod.run.end_ms) is not None:
                due_ms = max(end_ms, pod.run.immune_until_ms)
                if self._set_ms.get(pod_id) != due_ms:
                    self._set_ms[pod_id] = due_ms
                    heapq.heappush(self._heap, (due_ms, pod_id))
            elif self._set_ms:
                self._set_ms.pop(pod_id, None)
        if len(self._heap) > 2 * len(self._set_ms) + 64:
            self._heap = sorted((due_ms, pod_id) for pod_id, due_ms in self._set_ms.items())

    def overruns(self, books: Books) -> Iterator[str]:
        """After a round that could have stopped them."""
        put_off, excused = [], set[Pod]()
        while self._heap and self._heap[0][0] <= books.now_ms:
            due_ms, pod_id = alarm = heapq.heappop(self._heap)
            if self._set_ms.get(pod_id) != due_ms:
                continue
            pod = books.pods[pod_id]
            company = set() if pod in excused else _company(books, pod)
            if pod in excused or any(each.run.immune_until_ms > books.now_ms for each in company):
                excused |= company
                put_off.append(alarm)
            else:
                del self._set_ms[pod_id]
                yield f"{pod.name} runs on past its time limit of {pod.run.limit_seconds} s"
        for alarm in put_off:
            heapq.heappush(self._heap, alarm)


def _company(books: Books, pod: Pod) -> set[Pod]:
    """The pods that might have to stop with it. While one of them is immune, none is stopped."""
    company, found, gang_ids = set(), [pod], {""}
    while found:
        if (each := found.pop()) not in company and each.state in ACTIVE:
            company.add(each)
            found += books.owned.get(each.id, {}).values()
            if each.gang not in gang_ids:
                gang_ids.add(each.gang)
                found += books.gangs[each.gang].active.values()
    return company
