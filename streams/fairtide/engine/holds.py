"""Holds: keeping nodes for a unit that smaller work would otherwise pass for ever."""

import heapq
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby

import msgspec

from fairtide.engine.costs import NOTHING
from fairtide.engine.eligibility import copies_in, has_room, relieve
from fairtide.engine.entitlement import Entitlements
from fairtide.engine.limits import Limits
from fairtide.engine.neighbours import Neighbours, minds_neighbours
from fairtide.engine.packing import Packer, Within
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.booking import book, unbook
from fairtide.ledger.gangs import Gang
from fairtide.ledger.nodes import Node
from fairtide.ledger.pods import STAYING, Pod
from fairtide.ledger.queues import Queue
from fairtide.model.changes import Hold
from fairtide.model.policy import HOUR_MS, MINUTE_MS, to_ms
from fairtide.model.quantity import PODS, Amounts, add_amounts


def _shortfall(pod: Pod, node: Node) -> int:
    """How much of the pod's request the node has yet to free, in thousandths."""
    return max(0, *(1000 - 1000 * node.soon[name] // amount for name, amount in pod.profile.items))


def _overtakers(unit: Unit) -> Iterator[Pod]:
    """The queue's running pods that are younger than the unit, and of no higher rank."""
    age_ms = unit.seniority[0]
    for rank, lanes in unit.queue.lanes.items():
        for key, lane in lanes.items() if rank <= unit.rank else ():
            # Only what started since can be younger. A gang's lane isn't in the order of starts.
            first = 0 if isinstance(key, Gang) else bisect_left(lane.entries, (age_ms,))
            for entry in lane.entries[first:] if key is not unit.gang else ():
                pod = entry[-1]
                if pod.node and pod.presence is STAYING and pod.seniority > unit.seniority:
                    yield pod


class Holds:
    """For one round."""

    def __init__(
        self,
        ledger: Ledger,
        recorder: Recorder,
        packer: Packer,
        limits: Limits,
        entitlements: Entitlements,
        wanting: Mapping[Queue, Amounts],
    ) -> None:
        self._ledger = ledger
        self._holds = ledger.pods.holds
        self._policy = ledger.policy.holds
        self._recorder = recorder
        self._packer = packer
        self._limits = limits
        self._entitlements = entitlements
        self._wanting = wanting  # what each leaf's ordinary pods that could run wait for
        self._outweighed: set[Queue] = set()  # denied a hold only because others were short
        self._sliverless: set[object] = set()

    def review(self, units: Mapping[str, Unit]) -> None:
        """End the holds that have no more use. `units` has those that could run, by id."""
        for index, (unit_id, hold) in enumerate(sorted(self._holds.items())):
            unit = units.get(unit_id)
            if unit is None:
                self.end(unit_id, "hopeless" if self._ledger.pods_of_unit(unit_id) else "gone")
            elif self._ledger.now_ms >= self._lapse_ms(hold):
                self.end(unit_id, "timed-out")
            elif index >= self._policy.max_holds or not self._can_succeed(unit, hold):
                self.end(unit_id, "hopeless")

    def _lapse_ms(self, hold: Hold) -> int:
        return hold.since_ms + to_ms(self._policy.timeout_hours, HOUR_MS)

    def ask_for_deadlines(self) -> None:
        """A round is due when a hold times out, or when this one has served all who were short."""
        if not all(map(self._others_are_short, self._outweighed)):
            self._recorder.retry_soon()
        for hold in self._holds.values():
            self._recorder.wake_at(self._lapse_ms(hold))

    def _can_succeed(self, unit: Unit, hold: Hold) -> bool:
        if unit.rank != hold.priority or not self._is_entitled(unit):
            return False
        if self._limits.refusal(unit) or self._limits.excess(
            unit.queue, unit.request, unit.request
        ):
            return False
        nodes = {self._ledger.nodes.by_id[node_id] for node_id in hold.nodes}
        if not any(each is None or nodes.issubset(each) for each in self._packer.domains(unit)):
            return False
        pod = unit.pods[0]
        if len(unit.lines) > 1 or minds_neighbours(pod):
            return self._nearest(unit, nodes) is not None
        usable = nodes & self._packer.fits.of(pod).eligibility.nodes
        return sum(copies_in(n.own_room_soon, pod.profile.items) for n in usable) >= len(unit.pods)

    def end(self, unit_id: str, why: str) -> None:
        """End a hold."""
        hold = self._holds[unit_id]
        self._sliverless.clear()
        self._recorder.record(
            msgspec.structs.replace(hold, round=self._ledger.round, nodes=(), ended=why)
        )

    def consider(self, unit: Unit) -> None:
        """Give a hold to a unit that has just failed to fit, if it is due one."""
        if not self._qualifies(unit):
            return
        due_ms = unit.seniority[0] + to_ms(self._policy.wait_minutes, MINUTE_MS)
        if self._ledger.now_ms < due_ms:
            self._recorder.wake_at(due_ms)
            return
        domains = self._packer.domains(unit)
        options = [option for within in domains if (option := self._nearest(unit, within))]
        if options:
            self._grant(unit, min(options)[1])

    def _qualifies(self, unit: Unit) -> bool:
        if unit.revocable or (unit.gang and not unit.whole) or unit.id in self._holds:
            return False
        if len(self._holds) >= self._policy.max_holds and not any(
            hold.priority < unit.rank for hold in self._holds.values()
        ):
            return False
        lapsed_round = max([pod.hold_lapsed_round for pod in unit.pods])
        if lapsed_round and self._ledger.clock.progress_round <= lapsed_round:
            return False
        exceeded, queue = self._entitlements.exceeded, unit.queue
        return (
            self._sees_slivers(unit)
            and not exceeded(queue, queue.allocated)
            and self._is_entitled(unit)
        )

    def _is_entitled(self, unit: Unit) -> bool:
        """Whether it would be within its queue's entitlement, had no younger pod gone first.

        If no other queue is short, it is enough that the unit alone is within the entitlement.
        """
        entitlements, queue = self._entitlements, unit.queue
        if entitlements.exceeded(queue, unit.request):
            return False
        over = {}
        for name, amount in unit.request.items():
            numerator, denominator = entitlements.of(queue, name)
            excess = queue.allocated.get(name, 0) + amount - numerator // denominator
            if excess > 0 and name != PODS:
                over[name] = excess
        if not over or any(relieve(over, pod) for pod in _overtakers(unit)):
            return True
        if short := self._others_are_short(queue):
            self._outweighed.add(queue)
        return not short

    def _others_are_short(self, queue: Queue) -> bool:
        placed = self._packer.draft.placed_by_leaf
        return any(
            leaf is not queue
            and placed.get(leaf, NOTHING).get(PODS, 0) < demand[PODS]
            and not self._entitlements.exceeded(leaf, leaf.allocated)
            for leaf, demand in self._wanting.items()
        )

    def _sees_slivers(self, unit: Unit) -> bool:
        """Where nothing of use to a unit is free, nothing can be taken from under it either."""
        for pod in {pod.profile: pod for pod in unit.pods}.values():
            fit = unit.fit if isinstance(unit, LineUnit) else self._packer.fits.of(pod)
            kind = (fit.eligibility, unit.rank, *pod.profile.request)
            if kind not in self._sliverless:
                if any(not self._packer.is_withheld(node, unit) for node in fit.sliver.nodes()):
                    return True
                self._sliverless.add(kind)
        return False

    def _grant(self, unit: Unit, node_ids: list[str]) -> None:
        by_id = self._ledger.nodes.by_id
        for holder in sorted({by_id[node_id].held_for for node_id in node_ids} - {""}):
            self.end(holder, "outranked")
        if len(self._holds) >= self._policy.max_holds:
            least = min(self._holds.values(), key=lambda h: (h.priority, -h.since_ms, h.unit))
            self.end(least.unit, "outranked")
        self._recorder.record(
            Hold(
                round=self._ledger.round,
                unit=unit.id,
                name=unit.title,
                queue=unit.queue.label,
                priority=unit.rank,
                since_ms=self._ledger.now_ms,
                nodes=tuple(node_ids),
            )
        )

    def _nearest(self, unit: Unit, within: Within) -> tuple[int, list[str]] | None:
        """The nodes closest to holding the unit, after how far they are from it."""
        members = sorted(unit.pods, key=lambda pod: pod.profile.size, reverse=True)
        taken: defaultdict[Node, Amounts] = defaultdict(dict)
        total: int | None = 0
        for _, alike in groupby(members, key=lambda pod: pod.line):
            shortfall = self._seat(unit, list(alike), within, taken)
            if shortfall is None or total is None:
                total = None
                break
            total += shortfall
        node_ids = sorted({pod.node.id for pod in members if pod.node})
        for pod in members:
            if pod.node is not None:
                unbook(self._ledger.nodes, pod)
        return None if total is None else (total, node_ids)

    def _seat(
        self, unit: Unit, pods: list[Pod], within: Within, taken: defaultdict[Node, Amounts]
    ) -> int | None:
        """Book alike pods over the pods that run there now, to see where they would end up."""
        sample = pods[0]
        nodes: Iterable[Node] = self._packer.fits.of(sample).eligibility.nodes
        if within is not None:
            nodes = [node for node in within if node in nodes]
        heap = [(_shortfall(sample, node), node.id, node) for node in nodes]
        heapq.heapify(heap)
        total = 0
        for pod in pods:
            while heap and not self._could_take(unit, pod, heap[0][-1], taken):
                heapq.heappop(heap)
            if not heap:
                return None
            shortfall, _, node = heap[0]
            total += shortfall
            book(self._ledger.nodes, pod, node)
            add_amounts(taken[node], pod.profile.request)
            heapq.heapreplace(heap, (_shortfall(sample, node), node.id, node))
        return total

    def _could_take(
        self, unit: Unit, pod: Pod, node: Node, taken: defaultdict[Node, Amounts]
    ) -> bool:
        """Whether the pod could run on the node once Fairtide's other pods there have ended."""
        room = dict(node.own_room_soon)
        add_amounts(room, taken[node], -1)
        if self._packer.is_withheld(node, unit) or not has_room(room, pod.profile.items):
            return False
        if not minds_neighbours(pod):
            return True
        neighbours = Neighbours(self._packer.fits, pod)
        lasting = (
            rival.queue is None or rival.node is not node or (rival.gang and rival.gang is pod.gang)
            for rival in neighbours.conflicts(node)
        )
        return (
            not any(lasting)
            and neighbours.has_company(node, soon=True)
            and neighbours.spreads_on(node)
        )
