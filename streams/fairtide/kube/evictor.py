"""Evicting a plan's victims: all of them or, if a disruption budget forbids one, none."""

import asyncio
from http import HTTPStatus

from fairtide.formats.constraints import label_selector
from fairtide.kube.api import Api, ApiError
from fairtide.kube.board import Board
from fairtide.kube.notices import Notices
from fairtide.kube.orders import Order
from fairtide.kube.pods import OwnPod, PodTable
from fairtide.kube.work import WorkQueue, logger
from fairtide.ledger.selectors import selects
from fairtide.model.events import Outcome, Phase
from fairtide.model.rows import PodState

_PLANS_AT_ONCE = 8

_Victims = dict[OwnPod, Order]


class Evictor:
    """Acts on preempted pods that are bound."""

    def __init__(
        self, api: Api, board: Board, pods: PodTable, notices: Notices, gate: asyncio.Event
    ) -> None:
        self.queue = WorkQueue("evict", self._handle, gate, workers=_PLANS_AT_ONCE)
        self._api = api
        self._board = board
        self._pods = pods
        self._notices = notices
        # Two plans that each fit a budget may not fit it together. Budgets are per namespace.
        self._busy_namespaces: set[str] = set()
        self._turn = asyncio.Condition()

    def consider(self, pod: OwnPod, order: Order) -> None:
        if order.state is PodState.PREEMPTED and pod.node and not pod.terminating:
            self.queue.add(order.plan)

    def _victims(self, plan: str) -> _Victims:
        victims = {}
        for uid in self._board.victims(plan):
            order, pod = self._board.owed(uid), self._pods.own.get(uid)
            if order and pod and pod.node and not pod.terminating:
                victims[pod] = order
        return victims

    async def _handle(self, plan: str) -> None:
        namespaces = {pod.namespace for pod in self._victims(plan)}
        async with self._turn:
            await self._turn.wait_for(lambda: namespaces.isdisjoint(self._busy_namespaces))
            self._busy_namespaces |= namespaces
        try:
            await self._carry_out(self._victims(plan))
        finally:
            async with self._turn:
                self._busy_namespaces -= namespaces
                self._turn.notify_all()

    async def _carry_out(self, victims: _Victims) -> None:
        if not any(order.needed for order in victims.values()):
            self._keep(victims, "its claimant no longer waits for it")
            return
        try:
            for pod in list(victims):
                if not await self._evict(pod, rehearse=True):
                    del victims[pod]
            if budget := await self._overdrawn_budget(list(victims)):
                self._keep(victims, f"together they would break disruption budget {budget}")
                return
            for pod, order in list(victims.items()):
                await self._evict_if_owed(pod, order)
                del victims[pod]
        except ApiError as error:
            if error.transient:
                raise
            logger.info("an eviction was refused: %s", error)
            cause = "a disruption budget" if error.by_budget else f"status {error.status}"
            self._keep(victims, f"the API server refused an eviction of its plan: {cause}")

    async def _evict_if_owed(self, pod: OwnPod, order: Order) -> None:
        latest = self._board.owed(pod.uid)
        if latest is None or latest.decision != order.decision:
            return
        if not latest.needed:
            self._keep({pod: order}, "its claimant no longer waits for it")
        elif await self._evict(pod, rehearse=False):
            self._board.finish(pod.uid, order)  # the watch reports when it is gone
            self._notices.evicted(pod, order)

    async def _evict(self, pod: OwnPod, *, rehearse: bool) -> bool:
        """False if the pod is gone, or another has taken its name."""
        eviction = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        try:
            query = {"dryRun": "All"} if rehearse else None
            await self._api.post(f"{pod.path}/eviction", eviction, query)
        except ApiError as error:
            replaced = error.status == HTTPStatus.CONFLICT and "UID" in str(error)
            if error.status == HTTPStatus.NOT_FOUND or replaced:
                return False
            if error.status == HTTPStatus.CONFLICT:  # over the budget's status, so try again
                raise ApiError(HTTPStatus.SERVICE_UNAVAILABLE, str(error)) from None
            raise
        return True

    async def _overdrawn_budget(self, victims: list[OwnPod]) -> str:
        """A dry run tries each eviction alone, so it misses a budget that allows only some."""
        labels: dict[str, list[dict[str, str]]] = {}
        for pod in victims:
            event = self._pods.events.get(pod.uid)
            if event and event.phase is Phase.RUNNING:  # budgets don't cover pending pods
                labels.setdefault(pod.namespace, []).append(event.labels)
        for namespace, running in labels.items():
            if len(running) < 2:
                continue
            path = f"/apis/policy/v1/namespaces/{namespace}/poddisruptionbudgets"
            for budget in (await self._api.get(path))["items"]:
                selector = label_selector(budget["spec"].get("selector"))
                covered = sum(selector is not None and selects(selector, each) for each in running)
                if covered > max(1, budget["status"].get("disruptionsAllowed", 0)):
                    return f"{namespace}/{budget['metadata']['name']}"
        return ""

    def _keep(self, victims: _Victims, why: str) -> None:
        for pod, order in victims.items():
            logger.info("pod %s/%s is not evicted: %s", pod.namespace, pod.name, why)
            self._board.answer(pod.uid, order, Outcome.KEPT, why)
