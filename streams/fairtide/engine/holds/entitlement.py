"""Whether a unit's queue is entitled to the room that a hold would keep. Guests don't count."""

from collections.abc import Iterator, Mapping

from fairtide.engine.fairness.costs import NOTHING
from fairtide.engine.fairness.entitlement import Entitlements
from fairtide.engine.packing import Packer
from fairtide.engine.units import Unit
from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.index.running import RunningIndex
from fairtide.ledger.state.objects import STAYING, Gang, Pod
from fairtide.ledger.state.queues import Queue
from fairtide.model.quantity import PODS, Amounts, is_flavored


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


def _makes_up(excess: Amounts, pod: Pod) -> bool:
    """Take the pod's charge off an excess. True once none is left."""
    request = pod.charge.request
    for name in excess:
        excess[name] -= request.get(name, 0)
    return max(excess.values()) <= 0


class HoldEntitlement:
    """For one round. `wanting` is what each leaf's ordinary pods that could run wait for."""

    def __init__(
        self,
        running: RunningIndex,
        packer: Packer,
        entitlements: Entitlements,
        wanting: Mapping[Queue, Amounts],
    ) -> None:
        self._running, self._packer = running, packer
        self._entitlements, self._wanting = entitlements, wanting
        self._outweighed: set[Queue] = set()  # denied only because others were short
        self._younger: dict[tuple[Queue, int], tuple[Entry, list[Pod]]] = {}  # than a seniority

    def may_have_changed(self) -> bool:
        """Whether the round has since served all for whose sake a queue was denied."""
        return not all(map(self._others_are_short, self._outweighed))

    def allows_new(self, unit: Unit) -> bool:
        """Whether it may get a hold."""
        is_above = self._entitlements.exceeded(unit.queue, unit.queue.held())
        return self._has_own_claim(unit) or (not is_above and self._covers(unit))

    def allows(self, unit: Unit) -> bool:
        """Whether it may keep one."""
        return self._has_own_claim(unit) or self._covers(unit)

    def is_reserved(self, unit: Unit) -> bool:
        """Whether it would be within a reservation."""
        if unit.revocable or not unit.queue.path[0].summed_reservation:
            return False
        return any(self._entitlements.reserves(q, unit, unit.request) for q in unit.queue.path)

    def _has_own_claim(self, unit: Unit) -> bool:
        """Borrowed CPU voids no claim to reserved GPUs."""
        entitlements, queue = self._entitlements, unit.queue
        if not (unit.accelerators and entitlements.reserves(queue, unit, unit.request)):
            return False
        # A flavor that it doesn't reserve may be another queue's.
        others = [name for name in entitlements.divided_for(unit) if name not in queue.reservation]
        held = {name: queue.held()[name] + unit.request[name] for name in others}
        return not entitlements.exceeded(queue, held, flavored=others)

    def _covers(self, unit: Unit) -> bool:
        """Whether it would be within its queue's entitlement, had no younger pod gone first.

        If no other queue is short, it is enough that the unit alone is within the entitlement.
        """
        entitlements, queue = self._entitlements, unit.queue
        flavored = entitlements.divided_for(unit)
        if entitlements.exceeded(queue, unit.request, flavored=flavored):
            return False
        over, held = {}, queue.held()
        for name, amount in unit.request.items():
            numerator, denominator = entitlements.of(queue, name)
            excess = held.get(name, 0) + amount - numerator // denominator
            if excess > 0 and name != PODS and (name in flavored or not is_flavored(name)):
                over[name] = excess
        if not over or self._is_overtaken_by(unit, over):
            return True
        if short := self._others_are_short(queue):
            self._outweighed.add(queue)
        return not short

    def _is_overtaken_by(self, unit: Unit, amounts: Amounts) -> bool:
        """A queue's units come from the oldest, so one full search serves those that follow."""
        key, seniority = (unit.queue, unit.rank), unit.seniority
        pods, found = _younger_pods(self._running, unit), []
        if (known := self._younger.get(key)) and known[0] <= seniority:
            pods = (pod for pod in known[1] if _overtook(pod, seniority))
        for pod in pods:
            found.append(pod)
            counts = not (pod.guest or (pod.gang and pod.gang is unit.gang))
            if counts and pod.node and pod.presence is STAYING and _makes_up(amounts, pod):
                return True
        if self._packer.fits.shortcuts:
            self._younger[key] = (seniority, found)
        return False

    def _others_are_short(self, queue: Queue) -> bool:
        placed = self._packer.transaction.placed_by_leaf
        return any(
            leaf is not queue
            and placed.get(leaf, NOTHING).get(PODS, 0) < demand[PODS]
            and not self._entitlements.exceeded(leaf, leaf.held())
            for leaf, demand in self._wanting.items()
        )
