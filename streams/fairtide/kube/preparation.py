"""Taking placed pods through the steps before their binds.

A gang finishes each step for all its members before the next. Those that it can spare may lag.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Mapping

from fairtide.kube.api import ApiError
from fairtide.kube.claim_pins import ClaimPins
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.gang_table import gang_of
from fairtide.kube.orders import Order
from fairtide.kube.pods import PodTable
from fairtide.kube.provisioning import Provisioning
from fairtide.kube.reservations import Reservations, has_resource_claims
from fairtide.kube.steps import Obstacle, Placement, Step, Todo, Write
from fairtide.kube.work import WorkQueue, logger
from fairtide.model.events import Outcome, Phase
from fairtide.model.rows import PodState

RECHECK_SECONDS = 0.25
_UNITS_AT_ONCE = 16
_WRITES_AT_ONCE = 32
_REST_SECONDS_FOR_A_MEMBER = 0.0005  # a large gang's claims change one by one
_MAX_DETAIL_CHARACTERS = 999


class Preparation:
    """`obstacle` says why a placed pod can't be bound. `release` is told those that now may be.

    A unit is a lone pod's uid, or a gang's `namespace/name`.
    """

    def __init__(
        self,
        desired: DesiredState,
        pods: PodTable,
        pins: ClaimPins,
        provisioning: Provisioning,
        reservations: Reservations,
        obstacle: Callable[[str, Order], str],
        release: Callable[[str], None],
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("prepare claims", self._handle, gate, workers=_UNITS_AT_ONCE)
        self._desired = desired
        self._pods = pods
        self._pins = pins
        self._provisioning = provisioning
        self._reservations = reservations
        self._obstacle = obstacle
        self._release = release
        self._gate = gate
        self._units: set[str] = set()  # of which some placed member isn't ready
        self._unit_of: dict[str, str] = {}  # of the pods that are held back
        self._ready: dict[str, str] = {}  # the placement for which each pod has been released
        self._refused: dict[str, tuple[str, str]] = {}  # by uid: the placement, and why
        self._writes = asyncio.Semaphore(_WRITES_AT_ONCE)

    def consider(self, uid: str) -> None:
        """The pod has changed or is gone, or its order has, or one of its claims."""
        lacks_volumes = uid in self._pods.late_claims and any(self._pins.unbound_claims(uid))
        if unit := self._unit_of.get(uid):
            self.queue.add(unit)
        if (placement := self._placement(uid)) is None:
            self._ready.pop(uid, None)
            self._refused.pop(uid, None)
            self._unit_of.pop(uid, None)
            self._provisioning.forget(uid)
            if lacks_volumes:
                self._pins.queue.add(uid)
        elif (unit or lacks_volumes or has_resource_claims(placement)) and not self._is_ready(
            placement
        ):
            self._hold(uid)

    def holds_back(self, placement: Placement) -> bool:
        """Whether a placed pod must wait for its own claims, or those of its gang."""
        uid = placement.pod.uid
        if not self._units or uid not in self._pods.events or self._is_ready(placement):
            return False
        if uid not in self._unit_of and self._unit_for(uid) in self._units:
            self._hold(uid)
        return uid in self._unit_of

    def _is_ready(self, placement: Placement) -> bool:
        return self._ready.get(placement.pod.uid) == placement.order.decision

    def _unit_for(self, uid: str) -> str:
        return gang_of(self._pods.events[uid]) or uid

    def _hold(self, uid: str) -> None:
        self._unit_of[uid] = unit = self._unit_for(uid)
        self._units.add(unit)
        self.queue.add(unit)

    def _placement(self, uid: str) -> Placement | None:
        order = self._desired.owed(uid)
        if order is None or order.state is not PodState.PLACED:
            return None
        pod = self._pods.own.get(uid)
        return Placement(pod, order) if pod and not pod.node else None

    async def _handle(self, unit: str) -> None:
        runs: dict[str, dict[str, Placement]] = {}
        for uid in self._pods.gangs.members(unit) or [unit]:
            if placement := self._placement(uid):
                runs.setdefault(self._pods.events[uid].gang_run, {})[uid] = placement
        writes: dict[Hashable, tuple[Write, list[Placement]]] = {}
        for placed in runs.values():
            for uid, todo in self._advance(unit, placed).items():
                if todo.polls:
                    self.queue.add_later(unit, after_s=RECHECK_SECONDS)
                for key, write in todo.writes.items():
                    writes.setdefault(key, (write, []))[1].append(placed[uid])
        members = [uid for placed in runs.values() for uid in placed]
        if not any(uid in self._unit_of for uid in members):
            self._units.discard(unit)
            return
        done = await asyncio.gather(*(self._write(unit, *each) for each in writes.values()))
        if error := next(filter(None, done), None):
            raise error
        await asyncio.sleep(_REST_SECONDS_FOR_A_MEMBER * (len(members) - 1))

    def _advance(self, unit: str, placed: Mapping[str, Placement]) -> dict[str, Todo]:
        """Fails and releases members of one run. Returns the steps that are due of the others."""
        todos, failures = {}, {}
        for uid, placement in placed.items():
            self._unit_of[uid] = unit
            try:
                todos[uid] = self._todo(placement)
            except Obstacle as obstacle:
                failures[uid] = str(obstacle)
        if failures and not self._is_enough(unit, todos):
            failures = dict.fromkeys(todos, next(iter(failures.values()))) | failures
            todos = {}
        for uid, why in failures.items():
            self._fail(placed[uid], why)
        reached = min((each.step for each in todos.values()), default=Step.BIND)
        for step in sorted({each.step for each in todos.values()} - {reached}):
            if self._is_enough(unit, [uid for uid, each in todos.items() if each.step >= step]):
                reached = step
        due = {uid: each for uid, each in todos.items() if each.step <= reached}
        for uid in [uid for uid, each in due.items() if each.step is Step.BIND]:
            del self._unit_of[uid], due[uid]
            if not self._is_ready(placed[uid]):
                self._ready[uid] = placed[uid].order.decision
                self._release(uid)
        return due

    def _todo(self, placement: Placement) -> Todo:
        if self._is_ready(placement):
            return Todo(Step.BIND)
        decision, why = self._refused.get(placement.pod.uid, ("", ""))
        if decision == placement.order.decision:
            raise Obstacle(why)
        for_volumes = self._provisioning.todo(placement)
        if obstacle := self._obstacle(placement.pod.uid, placement.order):
            raise Obstacle(obstacle)
        return for_volumes or self._reservations.todo(placement)

    def _is_enough(self, unit: str, uids: Collection[str]) -> bool:
        """Whether these make their gang's minimum, each role's included, with those that run."""
        events = self._pods.events
        if not uids or (gang := (first := events[next(iter(uids))]).gang) is None:
            return False
        counted = [events[uid] for uid in uids]
        for each in map(events.__getitem__, self._pods.gangs.members(unit)):
            is_lost = each.terminating_ms or each.phase is Phase.FAILED
            if each.node and each.gang_run == first.gang_run and not is_lost:
                counted.append(each)
        group = self._pods.gangs.groups.get(unit)
        minimum = gang.minimum or gang.size or (group.minimum if group else 0)
        roles = Counter(each.shape.role for each in counted if each.shape)
        return 0 < minimum <= len(counted) and roles >= Counter(group.roles if group else {})

    def _fail(self, placement: Placement, why: str) -> None:
        uid, detail = placement.pod.uid, why[:_MAX_DETAIL_CHARACTERS]
        self._unit_of.pop(uid, None)
        self._desired.answer(uid, placement.order, Outcome.FAILED, detail)

    async def _write(self, unit: str, write: Write, placements: list[Placement]) -> ApiError | None:
        """Returns an error that may pass, so that the unit's other writes end first."""
        async with self._writes:
            orders = (self._desired.owed(pod.uid) == order for pod, order in placements)
            try:
                if self._gate.is_set() and all(orders):
                    await write(placements)
            except ApiError as error:
                if error.transient:
                    return error
                if not error.outdated:
                    self._refuse(unit, placements, error)
        self.queue.add_later(unit, after_s=RECHECK_SECONDS)
        return None

    def _refuse(self, unit: str, placements: list[Placement], error: ApiError) -> None:
        # An admission webhook's words may quote the pod, so they stay out of the pool.
        detail = f"the API server refused a write for one of its claims with status {error.status}"
        pod = placements[0].pod
        logger.warning("pod %s/%s can't get its claims: %s", pod.namespace, pod.name, error)
        for pod, order in placements:
            if self._placement(pod.uid):
                self._refused[pod.uid] = (order.decision, detail)
        self.queue.add(unit)
