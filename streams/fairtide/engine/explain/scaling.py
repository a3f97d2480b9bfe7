"""Which waiting pods more nodes would start: whole gangs, and only as far as limits allow."""

import heapq
from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

from fairtide.engine.fairness.limits import Excess
from fairtide.engine.flavors.choices import usable_flavors
from fairtide.engine.gangs.members import choose_members, too_few, unplaced
from fairtide.engine.placement.fit import FitIndex
from fairtide.ledger import Ledger
from fairtide.ledger.index.waiting import oldest
from fairtide.ledger.state.lines import Line
from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.model.policy import MINUTE_MS
from fairtide.model.quantity import Amounts, add_amounts
from fairtide.model.reasons import Wait

# Autoscalers give up on a new node after so long. Then no node may ever hold the unit, and it
# must not keep unlike work behind it from getting any.
_PROVISIONING_MS = 15 * MINUTE_MS


class Shortfall(NamedTuple):
    """Why more nodes wouldn't start all of a line's pods."""

    reason: Wait
    detail: str
    starting: frozenset[str]  # the uids of those that they would


def shortfalls(ledger: Ledger, fits: FitIndex) -> dict[str, Shortfall]:
    """By line id. Units use up the limits by priority, and then in turn."""
    refused: dict[Line, Blocked] = {}
    by_gang: defaultdict[Gang | Line, list[Line]] = defaultdict(list)
    for line in ledger.pods.waiting.lines.values():
        if line.blocked is None:
            by_gang[oldest(line).gang or line].append(line)
    quota = _Quota(ledger, fits)
    for key, lines in by_gang.items():
        gang = key if isinstance(key, Gang) else None
        if gang and (problem := gang.problem or too_few(gang, lines)):
            refused.update(dict.fromkeys(lines, problem))
        elif any(queue.limit for queue in lines[0].key.queue.path):
            quota.enter(lines, _units(gang, lines))
    refused.update(quota.use_up())
    return {
        line.id: Shortfall(*verdict, frozenset(quota.starting.get(line, ())))
        for line, verdict in refused.items()
    }


def _units(gang: Gang | None, lines: list[Line]) -> Iterator[list[Pod]]:
    """The members that make its minimum, then each other pod, from the oldest."""
    first: list[Pod] = []
    if gang and gang.missing > 0:
        pods = [pod for line in lines for pod in unplaced(line, gang.missing)]
        yield (first := choose_members(gang, sorted(pods, key=lambda pod: pod.seniority)))
    taken = set(first)
    real = (line.entries for line in lines if not line.key.profile.shape.placeholder)
    yield from ([entry[-1]] for entry in heapq.merge(*real) if entry[-1] not in taken)


class _Quota:
    """The room under the limits, as units take it in turn."""

    def __init__(self, ledger: Ledger, fits: FitIndex) -> None:
        self.starting: defaultdict[Line, list[str]] = defaultdict(list)
        self._ledger, self._fits = ledger, fits
        self._heap: list[tuple[object, int, list[Pod], list[Line], Iterator[list[Pod]]]] = []
        self._serial = count()
        self._taken: defaultdict[object, Amounts] = defaultdict(dict)  # by queue, or with a shape

    def enter(self, lines: list[Line], units: Iterator[list[Pod]]) -> None:
        if pods := next(units, None):
            senior, line = min(pod.seniority for pod in pods), lines[0]
            turn = (-line.key.profile.rank, senior[0] + line.handicap_ms, senior[1:])
            heapq.heappush(self._heap, (turn, next(self._serial), pods, lines, units))

    def use_up(self) -> Iterator[tuple[Line, Blocked]]:
        while self._heap:
            _, _, pods, lines, units = heapq.heappop(self._heap)
            if excess := self._take(pods):
                yield from ((line, excess.verdict) for line in lines)
            else:
                self.enter(lines, units)

    def _charge(self, pods: list[Pod]) -> Amounts:
        """A pod that can use only one of today's flavors is taken to need more of that."""
        total: Amounts = {}
        for pod in pods:
            profile = pod.profile
            usable = profile.flavored and usable_flavors(self._fits, profile, self._fits.of(pod))
            add_amounts(
                total, (profile.on(usable[0]) if usable and not usable[1:] else profile).request
            )
        return total

    def _take(self, pods: list[Pod]) -> Excess | None:
        request, leaf = self._charge(pods), pods[0].queue
        assert leaf is not None
        shape = max(pods, key=lambda pod: pod.profile.size).profile.member_kind
        limited = [queue for queue in reversed(leaf.path) if queue.limit]
        for queue in limited:
            for name in sorted(queue.limit.keys() & request.keys()):
                taken = sum(self._taken[key].get(name, 0) for key in (queue, (queue, shape)))
                if queue.allocated.get(name, 0) + taken + request[name] > queue.limit[name]:
                    return Excess(queue, name)
        is_hopeless = any(
            pod.since_ms <= self._ledger.now_ms - _PROVISIONING_MS
            and not self._fits.of(pod).could_fit()
            for pod in pods
        )
        for queue in limited:
            add_amounts(self._taken[(queue, shape) if is_hopeless else queue], request)
        for pod in pods:
            assert pod.line is not None
            self.starting[pod.line].append(pod.event.uid)
        return None
