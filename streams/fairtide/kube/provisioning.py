"""Getting placed pods their volumes. No member of a gang is bound until all have theirs."""

import asyncio
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http import HTTPStatus

from fairtide.formats.volumes import SELECTED_NODE, Claim, Volumes
from fairtide.kube.api import Api, ApiError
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
    selected: dict[str, int] = field(default_factory=dict)  # by claim: the version that this wrote


class Provisioning:
    """`obstacle` says why a placed pod can't be bound. `release` is told those that now may be."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        pods: PodTable,
        volumes: Volumes,
        obstacle: Callable[[str, Order], str],
        release: Callable[[str], None],
        gate: asyncio.Event,
    ) -> None:
        self.queue = WorkQueue("provision volumes", self._handle, gate, workers=_UNITS_AT_ONCE)
        self._api = api
        self._desired = desired
        self._pods = pods
        self._volumes = volumes
        self._obstacle = obstacle
        self._release = release
        self._units: dict[_UnitKey, _Unit] = {}
        self._unit_of: dict[str, _UnitKey] = {}

    def consider(self, uid: str) -> None:
        """The pod has changed or is gone, or its order has, or one of its claims."""
        is_new = uid in self._pods.late_claims and uid not in self._unit_of
        if is_new and self._placement(uid) and any(self._unbound_claims(uid)):
            self._enter(uid)
        if key := self._unit_of.get(uid):
            self.queue.add(key)

    def holds_back(self, uid: str) -> bool:
        """Whether a placed pod must wait for its own volumes, or those of its gang."""
        if self._units and uid not in self._unit_of and self._key_of(uid) in self._units:
            self._enter(uid)
        return uid in self._unit_of

    async def undo(self, uid: str, order: Order) -> None:
        """Free the claims of a pod that won't be bound to that node. A volume that exists stays."""
        for claim in list(self._unbound_claims(uid)):
            if claim.selected_node == order.node and not claim.spec.volume_name:
                try:
                    await self._select(claim, None)
                except ApiError as error:
                    if error.status != HTTPStatus.NOT_FOUND:
                        raise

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

    def _unbound_claims(self, uid: str) -> Iterator[Claim]:
        for key in self._pods.late_claims.get(uid, ()):
            if (claim := self._volumes.claims.get(key)) and not self._volumes.is_bound(claim):
                yield claim

    async def _handle(self, key: _UnitKey) -> None:
        if (unit := self._units.get(key)) is None:
            return
        placed = {uid: order for uid in unit.members if (order := self._placement(uid))}
        unbound = [(uid, claim) for uid in placed for claim in self._unbound_claims(uid)]
        unit.selected = {
            name: unit.selected[name]
            for _, claim in unbound
            if (name := claim.metadata.name) in unit.selected
        }
        if failure := self._failure(unit, placed, unbound):
            await self._fail(key, placed, failure)
        elif not unbound:
            self._close(key)
        else:
            for uid, claim in unbound:
                is_open = not (claim.selected_node or claim.spec.volume_name)
                if is_open and claim.metadata.name not in unit.selected:
                    unit.selected[claim.metadata.name] = await self._select(claim, placed[uid].node)

    def _failure(
        self, unit: _Unit, placed: dict[str, Order], unbound: list[tuple[str, Claim]]
    ) -> str:
        for _, claim in unbound:
            written = unit.selected.get(claim.metadata.name)
            is_open = not (claim.selected_node or claim.spec.volume_name)
            if is_open and written and claim.metadata.version > written:
                return f"the provisioner gave up on claim {claim.metadata.name}"
        return next(filter(None, (self._obstacle(*each) for each in placed.items())), "")

    async def _fail(self, key: _UnitKey, placed: dict[str, Order], detail: str) -> None:
        for uid, order in placed.items():
            await self.undo(uid, order)
        for uid in self._units[key].members:
            if order_now := self._placement(uid):
                self._desired.answer(uid, order_now, Outcome.FAILED, detail)
        self._close(key)

    def _close(self, key: _UnitKey) -> None:
        for uid in self._units.pop(key).members:
            del self._unit_of[uid]
            self._release(uid)

    async def _select(self, claim: Claim, node: str | None) -> int:
        """Returns the claim's new version. The write fails if the watch is behind."""
        known = claim.metadata
        path = f"/api/v1/namespaces/{known.namespace}/persistentvolumeclaims/{known.name}"
        change = {"resourceVersion": known.resource_version, "annotations": {SELECTED_NODE: node}}
        written = await self._api.patch(path, {"metadata": change})
        return int(written["metadata"]["resourceVersion"])
