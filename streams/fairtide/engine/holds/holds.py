"""Holds: keeping nodes for a unit that smaller work would otherwise pass for ever."""

import math
from collections.abc import Iterator, Mapping

import msgspec

from fairtide.engine.fairness.costs import NOTHING
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.holds.nodes import nearest, nodes_to_hold
from fairtide.engine.packing import Packer
from fairtide.engine.placement.eligibility import copies_in, relieve
from fairtide.engine.recorder import Recorder
from fairtide.engine.units import LineUnit, Unit
from fairtide.ledger import Ledger
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.index.running import RunningIndex
from fairtide.ledger.state.objects import STAYING, Gang, Pod, minds_neighbours
from fairtide.ledger.state.queues import Queue
from fairtide.model.changes import Hold
from fairtide.model.policy import HOUR_MS, MINUTE_MS, to_ms
from fairtide.model.quantity import PODS, Amounts


def _younger_pods(running: RunningIndex, unit: Unit) -> Iterator[Pod]:
    """The queue's placed pods that are younger than the unit, and of no higher rank."""
    seniority = unit.seniority
    for rank, lanes in running.lanes_of.get(unit.queue, {}).items():
        for key, lane in lanes.items() if rank <= unit.rank else ():
            for entry in reversed(lane.in_order()) if lane.may_have_younger(seniority) else ():
                # Only what started since can be younger. A gang's lane isn't by start.
                if entry[0] < seniority[0] and not isinstance(key, Gang):
                    break
                if entry[1] > seniority[0] or entry[-1].seniority > seniority:
                    yield entry[-1]


def _overtook(pod: Pod, seniority: Entry) -> bool:
    """Whether `_younger_pods` would name the pod."""
    return pod.seniority > seniority and bool(pod.gang or pod.work_since_ms >= seniority[0])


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
        self._count_holds()
        self._younger: dict[tuple[Queue, int], tuple[Entry, list[Pod]]] = {}  # than a seniority

    def _count_holds(self) -> None:
        self._rank_to_beat = -math.inf
        if len(self._holds) >= self._policy.max_holds:
            self._rank_to_beat = min([math.inf, *(each.priority for each in self._holds.values())])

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
        if self._limits.check(unit):
            return False
        nodes = {self._ledger.nodes.by_id[node_id] for node_id in hold.nodes}
        if not any(each is None or nodes.issubset(each) for each in self._packer.domains(unit)):
            return False
        pod = unit.pods[0]
        if len(unit.lines) > 1 or minds_neighbours(pod):
            return nearest(self._packer, unit, nodes) is not None
        usable = nodes & self._packer.fits.of(pod).eligibility.nodes
        return sum(copies_in(n.own_room_soon, pod.profile.items) for n in usable) >= len(unit.pods)

    def end(self, unit_id: str, why: str) -> None:
        """End a hold."""
        hold = self._holds[unit_id]
        self._sliverless.clear()
        self._recorder.record(
            msgspec.structs.replace(hold, round=self._ledger.round, nodes=(), ended=why)
        )
        self._count_holds()

    def consider(self, unit: Unit) -> None:
        """Give a hold to a unit that has just failed to fit, if it is due one."""
        if unit.rank <= self._rank_to_beat or not self._qualifies(unit):
            return
        due_ms = unit.seniority[0] + to_ms(self._policy.wait_minutes, MINUTE_MS)
        if self._ledger.now_ms < due_ms:
            self._recorder.wake_at(due_ms)
            return
        if node_ids := nodes_to_hold(self._packer, unit):
            self._grant(unit, node_ids)

    def are_ruled_out(self, smallest: list[Unit]) -> bool:
        """Whether `consider` does nothing for these pods of one leaf and rank, or larger ones."""
        queue = smallest[0].queue
        return (
            smallest[0].rank <= self._rank_to_beat
            or self._entitlements.exceeded(queue, queue.allocated)
            or not any(map(self._sees_slivers, smallest))
        )

    def _qualifies(self, unit: Unit) -> bool:
        if unit.revocable or (unit.gang and not unit.whole) or unit.id in self._holds:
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
        if not over or self._is_overtaken_by(unit, over):
            return True
        if short := self._others_are_short(queue):
            self._outweighed.add(queue)
        return not short

    def _is_overtaken_by(self, unit: Unit, amounts: Amounts) -> bool:
        """A queue's units come from the oldest, so one full search serves those that follow."""
        key, seniority = (unit.queue, unit.rank), unit.seniority
        pods, found = _younger_pods(self._ledger.pods.running, unit), []
        if (known := self._younger.get(key)) and known[0] <= seniority:
            pods = (pod for pod in known[1] if _overtook(pod, seniority))
        for pod in pods:
            found.append(pod)
            is_own = pod.gang is not None and pod.gang is unit.gang
            if pod.node and pod.presence is STAYING and not is_own and relieve(amounts, pod):
                return True
        if self._packer.fits.shortcuts:
            self._younger[key] = (seniority, found)
        return False

    def _others_are_short(self, queue: Queue) -> bool:
        placed = self._packer.transaction.placed_by_leaf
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
                if self._packer.fits.shortcuts:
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
        self._count_holds()
