"""Backfill: a unit may use held room if its time limit ends before the holder could start."""

from collections.abc import Sequence

from fairtide.engine.packing import Packer, Within
from fairtide.engine.placement.eligibility import relieve
from fairtide.engine.transaction import Plan
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.state.objects import STAYING, Node
from fairtide.model.changes import Hold
from fairtide.model.policy import SECOND_MS


def free_by_ms(ledger: Ledger, hold: Hold) -> int | None:
    """When the limits of the pods in its way free the hold's nodes. None if one has no limit."""
    latest_ms = ledger.now_ms
    for node_id in hold.nodes:
        if (time_ms := _free_by_ms(ledger.nodes.by_id[node_id], ledger.now_ms)) is None:
            return None
        latest_ms = max(latest_ms, time_ms)
    return latest_ms


def _free_by_ms(node: Node, now_ms: int) -> int | None:
    lack = {name: amount - node.soon[name] for name, amount in (node.held or {}).items()}
    staying = [pod for pod in node.pods if pod.queue and pod.presence is STAYING]
    for guest in staying:
        if guest.guest:
            relieve(lack, guest)
    if not (lack := {name: amount for name, amount in lack.items() if amount > 0}):
        return now_ms
    ends = []
    for pod in staying:
        if not (pod.guest or lack.keys().isdisjoint(pod.profile.request)):
            if (end_ms := pod.ends_by_ms(now_ms)) is None:
                return None
            ends.append((end_ms, pod))
    ends.sort(key=lambda each: each[0])
    return next((end_ms for end_ms, pod in ends if relieve(lack, pod)), None)


class Backfill:
    """For one round. A hold's time is fixed when it is reviewed or granted."""

    def __init__(self, ledger: Ledger, packer: Packer) -> None:
        self.longest_seconds = 0  # no unit with a longer limit can backfill
        self._ledger, self._packer = ledger, packer
        self._windows_seconds: dict[str, int] = {}  # by holder

    def note(self, hold: Hold) -> None:
        """The hold goes on, has changed, or has ended."""
        ledger = self._ledger
        if not ledger.pods.waiting.has_had_limits:
            return
        until_ms = free_by_ms(ledger, hold) or ledger.now_ms
        self._windows_seconds[hold.unit] = (until_ms - ledger.now_ms) // SECOND_MS
        self.longest_seconds = max(self._windows_seconds.values())

    def plan(self, unit: Unit, domains: Sequence[Within]) -> Plan | None:
        """For a unit that has found no other room."""
        if not 0 < unit.limit_seconds <= self.longest_seconds or unit.fit.now.first() is None:
            return None
        windows = sorted(self._windows_seconds.items())
        unit.borrows = tuple(holder for holder, seconds in windows if seconds >= unit.limit_seconds)
        plan, unit.borrows = self._packer.fit_in_room(unit, domains, soon=False), ()
        return plan
