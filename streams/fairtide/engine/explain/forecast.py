"""Start estimates: time limits played forward, with the engine's own order, limits and packing.

Every pod runs to its limit, and nothing arrives. Nobody preempts, backfills, becomes a guest or
gets a new hold. Revocable pods get no estimate, since their room follows what others use.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from heapq import heapify, heappop, heappush

from fairtide.engine.admission import Candidates
from fairtide.engine.explain.places import Place
from fairtide.engine.fairness.limits import Limits
from fairtide.engine.fairness.order import Order
from fairtide.engine.fairness.shares import Shares
from fairtide.engine.flavors.preference import Preference
from fairtide.engine.holds.backfill import free_by_ms
from fairtide.engine.packing import Packer
from fairtide.engine.placement.fit import FitIndex
from fairtide.engine.roomless import Roomless
from fairtide.engine.transaction import Plan, Transaction
from fairtide.engine.units import Unit
from fairtide.ledger import Ledger
from fairtide.ledger.accounting import assume, forget, set_presence
from fairtide.ledger.state.objects import LEAVING, STAYING, Node, Pod, Presence
from fairtide.model.devices import Grants
from fairtide.model.events import Mode
from fairtide.model.policy import SECOND_MS, to_ms

# So many lines and gangs take part, from the front of each queue, besides those with holds.
MOST_PLAYED = 500
# A step is one look for room, or one pod that starts or ends.
MOST_STEPS = 30_000

_End = tuple[int, str, Pod]


class Forecast:
    """For one use."""

    def __init__(
        self, ledger: Ledger, fits: FitIndex, candidates: Candidates, shares: Shares
    ) -> None:
        self._steps = 0
        self._ledger, self._candidates, self._shares = ledger, candidates, shares
        self._transaction = Transaction(ledger.nodes, fits.devices.pick)
        self._packer = Packer(fits, self._transaction, ledger)
        # With a transaction of its own, since the play spans many rounds.
        self._limits = Limits(ledger, shares.entitlements, Transaction(ledger.nodes))
        self._limits.limit_holds = dict(ledger.pods.limit_holds)
        self._preference = Preference(ledger, self._packer, self._limits, shares)
        self._lifted: tuple[str, ...] = ()  # the holds whose units have started
        self._ends: list[_End] = []  # a heap
        self._gone: dict[Pod, tuple[Node, Presence, Grants]] = {}  # to be put back
        self._starts_ms: dict[str, int] = {}
        # By level, the units that need the same room.
        self._waiting: defaultdict[tuple[int, bool], dict[object, list[Unit]]] = defaultdict(dict)
        self._places: Mapping[str, Place] = {}
        self._last_place = math.inf

    def starts_ms(self, places: Mapping[str, Place]) -> dict[str, int]:
        """By pod id, the time by which each should start that the play reaches."""
        ledger = self._ledger
        if not (places and ledger.mode is Mode.RUNNING and self._list_ends()):
            return {}
        self._places = places
        units = [unit for unit in self._candidates.all_units() if not unit.revocable]
        promises = [self._promise(unit) for unit in units if unit.id in ledger.pods.holds]
        self._enter(self._front(units))
        try:
            self._play()
        finally:
            self._undo()
        starts_ms = self._starts_ms
        for pods, time_ms, is_within_limits in promises:
            # Others may backfill until then, so a holder can't count on an earlier time.
            for pod in pods if time_ms else ():
                if is_within_limits:
                    starts_ms[pod.id] = time_ms
                elif pod.id in starts_ms:
                    starts_ms[pod.id] = max(time_ms, starts_ms[pod.id])
        return starts_ms

    def _list_ends(self) -> bool:
        """Returns whether any pod has a limit."""
        ledger, rules, any_limit = self._ledger, self._ledger.policy.preemption, False
        grace_ms = to_ms(rules.max_grace_seconds, SECOND_MS)
        patience_ms = to_ms(rules.eviction_deadline_seconds, SECOND_MS)
        for pod in ledger.pods.by_id.values():
            if pod.node is None or pod.queue is None:
                continue
            if pod.presence is LEAVING:
                self._ends.append((pod.leave_by_ms(grace_ms) + patience_ms, pod.id, pod))
            elif pod.presence is STAYING and (end_ms := pod.ends_by_ms(ledger.now_ms)):
                self._ends.append((max(end_ms, pod.immune_until_ms), pod.id, pod))
                any_limit = True
        heapify(self._ends)
        return any_limit

    def _promise(self, unit: Unit) -> tuple[list[Pod], int, bool]:
        """A holder's pods, when its nodes should be free (or 0), and whether its limits allow."""
        hold = self._ledger.pods.holds[unit.id]
        time_ms = free_by_ms(self._ledger, hold) or 0
        is_ahead = time_ms > self._ledger.now_ms
        return unit.pods, time_ms if is_ahead else 0, bool(self._preference.within_limits(unit))

    def _place_of(self, unit: Unit) -> int:
        return self._places[unit.pods[0].id].number

    def _front(self, units: list[Unit]) -> Iterable[Unit]:
        if len(units) > MOST_PLAYED:
            self._last_place = max(1, sorted(map(self._place_of, units))[MOST_PLAYED] - 1)
        return filter(self._takes_part, units)

    def _takes_part(self, unit: Unit) -> bool:
        return self._place_of(unit) <= self._last_place or unit.id in self._ledger.pods.holds

    def _enter(self, units: Iterable[Unit]) -> None:
        for unit in units:
            need = (unit.alike, len(unit.pods)) if unit.alike else unit
            self._waiting[unit.rank, unit.repairs].setdefault(need, []).append(unit)

    def _play(self) -> None:
        ledger, ends = self._ledger, self._ends
        time_ms = ledger.now_ms + to_ms(ledger.policy.round.retry_seconds, SECOND_MS)
        while any(self._waiting.values()) and self._steps < MOST_STEPS:
            while ends and ends[0][0] <= time_ms and self._steps < MOST_STEPS:
                self._end(heappop(ends)[-1])
            lifted, roomless = self._lifted, Roomless()
            for level in sorted(self._waiting, reverse=True):
                self._start_level(level, time_ms, roomless)
            if self._lifted == lifted:  # or else what was held may serve others at once
                if not ends:
                    return
                time_ms = ends[0][0]

    def _end(self, pod: Pod) -> None:
        self._steps += 1
        if pod in self._transaction.placed:
            self._transaction.unplace(pod)
        elif pod.node is not None:
            self._gone[pod] = (pod.node, pod.presence, pod.devices)
            forget(self._ledger.nodes, pod)

    def _put_back(self, pod: Pod) -> None:
        node, presence, devices = self._gone.pop(pod)
        assume(self._ledger.nodes, pod, node, devices)
        if presence is not STAYING:
            set_presence(self._ledger.nodes, pod, presence)

    def _undo(self) -> None:
        for pod in list(self._transaction.placed):
            self._transaction.unplace(pod)
        for pod in list(self._gone):
            self._put_back(pod)

    def _start_level(self, level: tuple[int, bool], time_ms: int, roomless: Roomless) -> None:
        groups = self._waiting[level]
        needs = [need for need, alike in groups.items() if self._may_have_room(alike[0], roomless)]
        if not (units := [unit for need in needs for unit in groups.pop(need)]):
            return
        order = Order(self._ledger, units, self._shares.costs, self._shares.entitlements)
        while (unit := order.top.next_unit) is not None and self._steps < MOST_STEPS:
            if not self._takes_part(unit):
                order.move_on(unit, assumed=False)
            elif (plan := self._assume(unit, roomless)) is None:
                self._enter([unit])
                order.move_on(unit, assumed=False)
            else:
                spare = self._start(unit, plan, time_ms)
                order.move_on(unit, assumed=True)
                for each in spare:
                    if (each.rank, False) == level:
                        order.add(each)
                    elif not each.revocable:
                        self._enter([each])

    def _may_have_room(self, unit: Unit, roomless: Roomless) -> bool:
        """One look serves all the units that need the same."""
        if unit.alike is None:
            return True
        if (plan := self._in_room(unit, roomless)) is not None:
            self._steps += len(plan.pods)
            self._transaction.undo(plan)
        return plan is not None

    def _assume(self, unit: Unit, roomless: Roomless) -> Plan | None:
        guests = list(self._ledger.guests_of(unit.id))
        for guest in guests:
            self._end(guest)
        plan = None
        units = filter(None, (unit, unit.fallback))
        for each in [variant for one in units for variant in self._preference.variants(one)]:
            if plan is None and self._limits.check(each):
                self._steps += 1
            else:
                plan = plan or self._in_room(each, roomless)
        # A guest is stopped only if it is in the way.
        for guest in sorted(guests, key=lambda pod: pod.seniority):
            free = self._gone[guest][0].free
            if plan is None or all(free[name] >= amount for name, amount in guest.profile.items):
                self._put_back(guest)
        return plan

    def _in_room(self, unit: Unit, roomless: Roomless) -> Plan | None:
        self._steps += 1
        kind, count = unit.alike, len(unit.pods)
        if kind is not None and roomless[kind] <= count:
            return None
        unit.borrows = self._lifted
        plan = self._packer.fit_in_room(unit, self._packer.domains(unit), soon=False)
        unit.borrows = ()
        if plan is None and kind is not None:
            roomless.note(kind, count)
        return plan

    def _start(self, unit: Unit, plan: Plan, time_ms: int) -> Iterable[Unit]:
        """Returns the members that its gang has to spare."""
        self._steps += len(plan.pods)
        for pod in plan.pods:
            self._starts_ms.setdefault(pod.id, time_ms)
            if (end_ms := pod.ends_by_ms(time_ms)) is not None:
                heappush(self._ends, (end_ms, pod.id, pod))
        if hold := self._ledger.pods.holds.get(unit.id):
            self._lifted += (hold.unit,)
            for name in hold.limits:
                self._limits.limit_holds.pop(name, None)
        if unit.whole and unit.gang is not None:
            return list(self._candidates.gang_units(unit.gang))
        return ()
