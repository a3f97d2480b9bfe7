"""Binding placed pods, and making sure that a withdrawn placement can't land any more.

Both name the pod's `resourceVersion` as a precondition, so of a bind and a withdrawal that race,
the server takes exactly one. That holds between two bridges as well.
"""

import asyncio
from http import HTTPStatus

from fairtide.formats.claim_users import VOLUME_CLAIM, ClaimKey
from fairtide.kube.advertiser import SETTLE_SECONDS, Advertiser
from fairtide.kube.api import Api, ApiError
from fairtide.kube.claim_pins import ClaimPins
from fairtide.kube.claim_writer import ClaimWriter
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.mirror import Mirror
from fairtide.kube.notices import Notices
from fairtide.kube.orders import Order
from fairtide.kube.own_pod import WITHDRAWN_AT, OwnPod
from fairtide.kube.preparation import RECHECK_SECONDS, Preparation
from fairtide.kube.provisioning import Provisioning
from fairtide.kube.reservations import Reservations
from fairtide.kube.rivalry import REMEDY
from fairtide.kube.steps import Placement
from fairtide.kube.work import WorkQueue
from fairtide.model.events import Outcome
from fairtide.model.matching import CORDON, repelling_taint, tolerates, wants_node
from fairtide.model.reasons import Wait
from fairtide.model.rows import PodState

_REQUESTS_AT_ONCE = 32
_RECHECK_SECONDS = SETTLE_SECONDS / 4
_STATES = frozenset({PodState.PLACED, PodState.WITHDRAWN, PodState.PREEMPTED})


class Binder:
    """Acts on pods that aren't bound yet."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        mirror: Mirror,
        writer: ClaimWriter,
        scheduler_name: str,
        advertiser: Advertiser,
        notices: Notices,
        gate: asyncio.Event,
    ) -> None:
        pods, nodes, references = mirror.pods, mirror.nodes, mirror.references
        self.queue = WorkQueue("bind or withdraw", self._handle, gate, workers=_REQUESTS_AT_ONCE)
        self.pins = ClaimPins(api, desired, pods, nodes.sent.events, references.volumes, gate)
        self._reservations = Reservations(
            writer,
            references,
            mirror.claims.holders,
            nodes.events,
            scheduler_name,
            mirror.sight.gap,
            desired.is_placed,
        )
        self.preparation = Preparation(
            desired,
            pods,
            self.pins,
            Provisioning(api, self.pins, pods, references.volumes),
            self._reservations,
            self._obstacle,
            self.queue.add,
            gate,
        )
        self._users = references.users
        self._api = api
        self._desired = desired
        self._pods = pods
        self._nodes = nodes
        self._advertiser = advertiser
        self._holdings = advertiser.holdings
        self._notices = notices

    def consider(self, pod: OwnPod, order: Order) -> None:
        if self._has_work(pod, order):
            self.queue.add(pod.uid)

    def _has_work(self, pod: OwnPod, order: Order) -> bool:
        if pod.node or order.state in _STATES:
            return not pod.node
        # A late write, or a pool that was lost, may have left devices with a pod that waits.
        has_claims = pod.resource_claims or pod.extended_claim
        return bool(has_claims and any(self._reservations.left_by(pod)))

    async def _handle(self, uid: str) -> None:
        order, pod = self._desired.owed(uid), self._pods.own.get(uid)
        if order is None or pod is None or not self._has_work(pod, order):
            return
        try:
            try:
                await self._carry_out(pod, order)
            except ApiError as error:
                if error.status != HTTPStatus.CONFLICT:
                    raise
                # The watch is behind, or an earlier attempt landed though its answer was lost.
                latest = OwnPod.of(await self._api.get(pod.path))
                if latest.uid == uid and self._desired.owed(uid) == order:
                    await self._carry_out(latest, order)
        except ApiError as error:
            if error.status != HTTPStatus.NOT_FOUND:  # else the watch reports its end
                raise

    async def _carry_out(self, pod: OwnPod, order: Order) -> None:
        if pod.node or pod.terminating:  # the watch reports that, and it overrides any order
            return
        if order.state is PodState.PLACED:
            await self._bind(pod, order)
            return
        if pod.withdrawn_at_ms < order.since_ms:
            # Through `status`, so that the bridge needs no right to change a pod's spec.
            marked = {**pod.preconditions, "annotations": {WITHDRAWN_AT: str(order.since_ms)}}
            await self._api.patch(f"{pod.path}/status", {"metadata": marked})
        self._holdings.cancel_bind(pod.uid)
        # Only now, or a bind could still land on a pod without its devices.
        if not await self._reservations.undo(self._pods.own.get(pod.uid, pod)):
            self.queue.add_later(pod.uid, after_s=RECHECK_SECONDS)
        elif order.state in _STATES:
            self._desired.answer(pod.uid, order, Outcome.STOPPED)

    async def _bind(self, pod: OwnPod, order: Order) -> None:
        if self.preparation.holds_back(Placement(pod, order)):
            return
        if obstacle := self._obstacle(pod.uid, order, pod.withdrawn_at_ms):
            self._desired.answer(pod.uid, order, Outcome.FAILED, obstacle)
            return
        if not self._reservations.are_reserved(self._pods.own[pod.uid]):
            self._desired.answer(pod.uid, order, Outcome.FAILED, "it has lost a resource claim")
            return
        if needed := self._holdings.needed_for(pod.uid, order.node):
            if self._advertiser.is_denied(order.node, needed):
                detail = f"another controller rewrites the node's batch resources; {REMEDY}"
                self._desired.answer(pod.uid, order, Outcome.FAILED, detail)
                return
            if not self._advertiser.admits(order.node, needed):  # its kubelet would fail the pod
                self.queue.add_later(pod.uid, after_s=_RECHECK_SECONDS)
                return
            self._holdings.begin_bind(pod.uid, order.node)
        binding = {
            "apiVersion": "v1",
            "kind": "Binding",
            "metadata": {"name": pod.name, **pod.preconditions},
            "target": {"kind": "Node", "name": order.node},
        }
        try:
            await self._api.post(f"{pod.path}/binding", binding)
        except ApiError as error:
            if error.transient or error.outdated:
                raise
            # An admission webhook's words may quote the pod, so they stay in the cluster.
            detail = f"the API server refused the binding with status {error.status}"
            self._desired.answer(pod.uid, order, Outcome.FAILED, detail)
            self._notices.refused(pod, order, error)
            return
        self._desired.answer(pod.uid, order, Outcome.BOUND)
        self._notices.bound(pod, order)

    def _obstacle(self, uid: str, order: Order, withdrawn_at_ms: int = 0) -> str:
        """What has changed since the decision. The server would bind to any node, or to none."""
        node, event = self._nodes.events.get(order.node), self._pods.events.get(uid)
        if withdrawn_at_ms >= order.since_ms:
            return "the placement has been withdrawn"
        if node is None or event is None or event.shape is None:
            return "the node or the pod is gone"
        shape = event.shape
        if node.cordoned and not tolerates(shape.tolerations, CORDON):
            return "the node has been cordoned"
        if repelling_taint(shape, node) or not wants_node(shape, node):
            return "the node's taints or labels have changed"
        lacks_volume = any(each.reason == Wait.UNBOUND_VOLUME for each in shape.blockers)
        if lacks_volume and uid not in self._pods.late_claims:
            return "one of its volume claims can no longer be used"
        for name in shape.exclusive_volumes:
            users = self._users.of(ClaimKey(VOLUME_CLAIM, *name.split("/")))
            if any(user.is_bound for other, user in users.items() if other != uid):
                return f"another pod has the ReadWriteOncePod claim {name}"
        unusable = (each.detail for each in shape.blockers if each.reason == Wait.UNUSABLE_CLAIM)
        return next(unusable, "")
