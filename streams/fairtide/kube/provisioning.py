"""Getting placed pods their volumes. No member of a gang is bound until all have theirs."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field

from fairtide.formats.volumes import Claim, Volumes
from fairtide.kube.claim_pins import ClaimPins
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.orders import Order
from fairtide.kube.pods import PodTable
from fairtide.kube.work import WorkQueue
from fairtide.model.events import Outcome
from fairtide.model.rows import PodState

_UNITS_AT_ONCE = 8

_UnitKey = tuple[str, ...]


@dataclass
class _Unit:
    """A gang or a lone pod, of which some claim isn't bound."""

    members: dict[str, None] = field(default_factory=dict)  # by uid: those placed or held back
    # By claim: the node that was written to it, and its version since.
    selected: dict[str, tuple[str, int]] = field(default_factory=dict)


class Provisioning:
    """`obstacle` says why a placed pod can't be bound. `release` is told those that now may be."""

    def __init__(
        self,
        pins: ClaimPins,
        desired: DesiredState,
        pods: PodTable,
        volumes: Volumes,
        obstacle: Callable[[str, Order], str],
        release: Callable[[str], None],
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("provision volumes", self._handle, gate, workers=_UNITS_AT_ONCE)
        self._pins = pins
        self._desired = desired
        self._pods = pods
        self._volumes = volumes
        self._obstacle = obstacle
        self._release = release
        self._units: dict[_UnitKey, _Unit] = {}
        self._unit_of: dict[str, _UnitKey] = {}

    def consider(self, uid: str) -> None:
        """The pod has changed or is gone, or its order has, or one of its claims."""
        if uid in self._pods.late_claims and any(self._pins.unbound_claims(uid)):
            if not self._placement(uid):
                self._pins.queue.add(uid)
            elif uid not in self._unit_of:
                self._enter(uid)
        if key := self._unit_of.get(uid):
            self.queue.add(key)

    def holds_back(self, uid: str) -> bool:
        """Whether a placed pod must wait for its own volumes, or those of its gang."""
        if self._units and uid not in self._unit_of and self._key_of(uid) in self._units:
            self._enter(uid)
        return uid in self._unit_of

    def _key_of(self, uid: str) -> _UnitKey:
        event = self._pods.events.get(uid)
        if event is None or event.gang is None:
            return (uid,)
        return (event.namespace, event.gang.name, event.gang_run)

    def _enter(self, uid: str) -> None:
        self._unit_of[uid] = key = self._key_of(uid)
        self._units.setdefault(key, _Unit()).members[uid] = None

    def _placement(self, uid: str) -> Order | None:
        order, pod = self._desired.owed(uid), self._pods.own.get(uid)
        return order if order and order.state is PodState.PLACED and pod and not pod.node else None

    async def _handle(self, key: _UnitKey) -> None:
        if (unit := self._units.get(key)) is None:
            return
        placed = {uid: order for uid in unit.members if (order := self._placement(uid))}
        unbound = [(uid, claim) for uid in placed for claim in self._pins.unbound_claims(uid)]
        names = {claim.metadata.name for _, claim in unbound}
        unit.selected = {name: each for name, each in unit.selected.items() if name in names}
        failure = self._given_up(unit, [claim for _, claim in unbound])
        failure = failure or next(filter(None, map(self._problem, placed.items())), "")
        for uid, order in placed.items() if failure else ():
            self._desired.answer(uid, order, Outcome.FAILED, failure)
        if failure or not unbound:
            self._close(key)
            return
        for uid, claim in unbound:
            if claim.is_open and claim.metadata.name not in unit.selected:
                node = placed[uid].node
                unit.selected[claim.metadata.name] = node, await self._pins.select(claim, node)

    def _given_up(self, unit: _Unit, unbound: list[Claim]) -> str:
        """A provisioner does so by removing the selected node."""
        failure = ""
        for claim in unbound:
            node, written = unit.selected.get(claim.metadata.name, ("", 0))
            if node and claim.is_open and claim.metadata.version > written:
                del unit.selected[claim.metadata.name]
                self._pins.avoid(claim, node)
                failure = f"the provisioner gave up on claim {claim.metadata.name}"
        return failure

    def _problem(self, placement: tuple[str, Order]) -> str:
        for key in self._pods.late_claims.get(placement[0], ()):
            claim = self._volumes.claims.get(key)
            if claim is None or claim.metadata.deletion_timestamp:
                return f"claim {key[1]} has been deleted"
        return self._obstacle(*placement)

    def _close(self, key: _UnitKey) -> None:
        for uid in self._units.pop(key).members:
            del self._unit_of[uid]
            self._release(uid)
