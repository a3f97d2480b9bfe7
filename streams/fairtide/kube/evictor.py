"""Stopping a plan's victims: all of them or, if a disruption budget forbids one, none."""

import asyncio
from collections.abc import Container, Iterable

from fairtide.formats.times import wall_clock_ms
from fairtide.kube.api import Api, ApiError
from fairtide.kube.budgets import Budget, read_budgets
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.jobs import Job, fetch_workload, is_job
from fairtide.kube.notices import Notices
from fairtide.kube.orders import Order
from fairtide.kube.own_pod import OwnPod
from fairtide.kube.pods import PodTable
from fairtide.kube.suspender import Suspender
from fairtide.kube.timeouts import Timeouts
from fairtide.kube.tracking import Tracking
from fairtide.kube.work import Complaint, WorkQueue, logger
from fairtide.kube.workloads import LiveWorkload, WorkloadRef
from fairtide.model.events import CALLED_OFF, Outcome, Phase
from fairtide.model.rows import PodState

_PLANS_AT_ONCE = 8
_SOON_SECONDS = 0.2
_RECHECK_SECONDS = 5
_RECOUNT_SECONDS = 2  # for a budget's controller
_MAY_NOT_DELETE = (
    "overriding a disruption budget takes the right to delete pods, which the bridge lacks "
    "(in the chart, set bridge.overrideBudgets)"
)

_Victims = dict[OwnPod, Order]
_Refusals = dict[str, str]  # why, by pod uid
_Batch = str | WorkloadRef  # a plan, or all of a workload's victims that stand alone


class Evictor:
    """Acts on bound victims. A workload that loses them all is suspended instead."""

    def __init__(
        self,
        api: Api,
        desired: DesiredState,
        pods: PodTable,
        notices: Notices,
        suspender: Suspender,
        timeouts: Timeouts,
        tracking: Tracking,
        gate: asyncio.Event,
        *,
        require_policy: bool,
    ) -> None:
        self.queue = WorkQueue("evict", self._handle, gate, workers=_PLANS_AT_ONCE)
        self._api = api
        self._desired = desired
        self._pods = pods
        self._notices = notices
        self._suspender = suspender
        self._timeouts = timeouts
        self._tracking = tracking
        self._require_policy = require_policy
        self._complain = Complaint("evict")
        # Two plans that each fit a budget may not fit it together. Budgets are per namespace.
        self._busy_namespaces: set[str] = set()
        self._turn = asyncio.Condition()

    def consider(self, pod: OwnPod, order: Order) -> None:
        if order.state is PodState.PREEMPTED and pod.node and not pod.terminating:
            self.queue.add(_batch_of(pod, order))

    def _members(self, batch: _Batch) -> _Victims:
        if isinstance(batch, str):
            uids = self._desired.victims(batch)
        else:
            uids = sorted(pod.uid for pod in self._pods.of_workload(batch))
        victims = self._victims(uids).items()
        return {pod: order for pod, order in victims if _batch_of(pod, order) == batch}

    def _victims(self, uids: Iterable[str]) -> _Victims:
        victims = {}
        for uid in uids:
            order, pod = self._desired.owed(uid), self._pods.own.get(uid)
            preempted = order is not None and order.state is PodState.PREEMPTED
            if order and preempted and pod and pod.node and not pod.terminating:
                victims[pod] = order
        return victims

    def _staying(self, workload: WorkloadRef) -> set[str]:
        """A Job goes on with its waiting pods. An operator may give up once those that run go."""
        pods = (pod for pod in self._pods.of_workload(workload) if not pod.terminating)
        return {pod.uid for pod in pods if pod.node or is_job(workload)}

    async def _handle(self, batch: _Batch) -> None:
        namespaces = {pod.namespace for pod in self._members(batch)}
        async with self._turn:
            await self._turn.wait_for(lambda: namespaces.isdisjoint(self._busy_namespaces))
            self._busy_namespaces |= namespaces
        try:
            await self._stop(batch, self._members(batch))
        except ApiError as error:
            if not error.outdated:
                raise
            # Something has changed since it was read, which is no cause for a warning.
            self.queue.add_later(batch, after_s=_SOON_SECONDS)
        finally:
            async with self._turn:
                self._busy_namespaces -= namespaces
                self._turn.notify_all()

    async def _stop(self, batch: _Batch, victims: _Victims) -> None:
        """Each step takes from `victims` those that it has dealt with."""
        workloads = await self._unfinished(pod.workload for pod in victims)
        tops = {each.ref: each for each in workloads if each.is_top_owner}
        for workload in tops.values():
            # Its controller is about to delete its pods, whoever suspended it.
            if await self._time_out(workload, victims) or workload.is_suspended:
                self._leave_to(workload, batch, victims)
        if self._call_off(victims):
            return
        workloads += await self._unfinished(pod.job for pod in victims if pod.job != pod.workload)
        last = self._last_workers([each for each in workloads if isinstance(each, Job)], victims)
        why = "its Job would be marked complete without it"
        self._refuse(batch, victims, dict.fromkeys(last, why))
        emptied = await self._emptied(tops.values(), victims)
        within = [pod for pod, order in victims.items() if not order.despite_budget]
        budgets = await read_budgets(self._api, self._pods, within)
        suspended = {ref for ref, workload in tops.items() if workload.is_suspended}
        if charged := {pod for each in budgets for pod in each.paid if pod.workload in suspended}:
            for budget in budgets:
                await budget.refund(self._api, charged)
            self.queue.add_later(batch, after_s=_RECOUNT_SECONDS)
            return
        if refusals := await self._rehearse(victims, budgets, emptied):
            self._refuse(batch, victims, refusals)
            emptied = {}
        if self._call_off(victims):
            return
        for budget in budgets:
            await budget.charge(self._api, {pod for pod in victims if pod.workload in emptied})
        # Before any is stopped: a gang's other members may exit as soon as one goes.
        for pod, order in victims.items():
            if pod.job in tops and pod.job not in emptied:
                await self._tracking.lift(pod, order)
        for workload in emptied.values():
            await self._suspend(workload, batch, victims)
        await self._evict_all(batch, victims)

    async def _emptied(
        self, tops: Iterable[LiveWorkload], victims: _Victims
    ) -> dict[WorkloadRef, LiveWorkload]:
        """Those that lose all their pods, and are to be suspended."""
        # One that was suspended here would be resumed, which one that has timed out must not be.
        uids = {pod.uid for pod, order in victims.items() if not order.timed_out}
        named = {pod.workload for pod in victims}
        return {
            each.ref: each
            for each in tops
            if each.ref in named and not each.is_suspended and self._staying(each.ref) <= uids
            if await self._suspender.can_suspend(each)
        }

    async def _rehearse(
        self, victims: _Victims, budgets: list[Budget], emptied: Container[WorkloadRef]
    ) -> _Refusals:
        paid = {pod for each in budgets for pod in each.paid if pod.workload in emptied}
        refusals = {
            pod.uid: f"the plan would break disruption budget {each.title}"
            for each in budgets
            for pod in each.excess
        }
        for pod, order in victims.items():
            if pod not in paid and (refusal := await self._remove(pod, order, rehearse=True)):
                refusals[pod.uid] = refusal
        return refusals

    def _refuse(self, batch: _Batch, victims: _Victims, refusals: _Refusals) -> None:
        """A refusal ends a plan. Victims that stand alone go on without those refused."""
        ends_plan = bool(refusals) and isinstance(batch, str)
        for pod in [pod for pod in victims if ends_plan or pod.uid in refusals]:
            # Only a refusal shields a pod. The others may still serve another plan.
            why = refusals.get(pod.uid, f"{CALLED_OFF}another eviction of its plan was refused")
            self._keep(pod, victims.pop(pod), why)

    async def _time_out(self, workload: LiveWorkload, victims: _Victims) -> bool:
        """Whether one of its pods has timed out, and nothing is left to do about it."""
        ref = workload.ref
        if not any(pod.workload == ref and order.timed_out for pod, order in victims.items()):
            return False
        its_victims = self._victims(sorted(self._staying(ref)))
        late = {pod: order for pod, order in its_victims.items() if order.timed_out}
        return self._call_off(late) or await self._timeouts.end(workload, late)

    def _leave_to(self, workload: LiveWorkload, batch: _Batch, victims: _Victims) -> None:
        """The orders stay owed until the pods go, since someone may resume the workload first.

        Past the deadline of its suspension, its pods stay among the victims, to be evicted.
        """
        pods = [pod for pod in victims if pod.workload == workload.ref]
        since_ms = wall_clock_ms()
        if workload.is_suspended:
            since_ms = workload.switched_ms or max(victims[pod].since_ms for pod in pods)
        if (left_s := self._suspender.seconds_left(since_ms)) <= 0 and workload.is_suspended:
            logger.warning("%s is suspended, but its controller has left its pods", workload.ref)
            return
        for pod in pods:
            del victims[pod]
        self.queue.add_later(batch, after_s=min(max(left_s, _SOON_SECONDS), _RECHECK_SECONDS))

    async def _unfinished(self, refs: Iterable[WorkloadRef | None]) -> list[LiveWorkload]:
        """Of these, those that have a switch."""
        switched = (ref for ref in dict.fromkeys(refs) if ref and ref.row and ref.row.suspend)
        found = [await self._fetch(ref) for ref in switched]
        return [each for each in found if each and not each.is_over]

    async def _fetch(self, ref: WorkloadRef) -> LiveWorkload | None:
        try:
            return await fetch_workload(self._api, ref)
        except ApiError as error:
            if is_job(ref) or not error.lacks_right:
                raise
            self._complain(f"{ref} can't be suspended, so its pods are evicted: {error}")
            return None

    def _last_workers(self, jobs: Iterable[Job], victims: _Victims) -> list[str]:
        """A victim of each Job that would be left with no pod, and would make no other."""
        last = []
        for job in (each for each in jobs if each.is_work_queue):
            uids = {
                pod.uid
                for pod, order in victims.items()
                if pod.job == job.ref and not order.timed_out
            }
            if uids and self._has_success(job):
                others = self._staying(job.ref) - uids
                if all(map(self._is_dealt_with, others)):
                    last.append(min(uids))
        return last

    def _has_success(self, job: Job) -> bool:
        """Also one that its controller has yet to note."""
        return job.has_success or any(
            pod.job == job.ref and pod.tracked and self._pods.events[uid].phase is Phase.SUCCEEDED
            for uid, pod in self._pods.own.items()
        )

    def _is_dealt_with(self, uid: str) -> bool:
        """Such a victim may have been evicted, though the watch hasn't yet said so."""
        order = self._desired.orders.get(uid)
        return bool(order and order.state is PodState.PREEMPTED and not self._desired.owed(uid))

    def _call_off(self, victims: _Victims) -> bool:
        """Whether none is to be stopped after all. They are then answered."""
        latest = [self._desired.owed(pod.uid) for pod in victims]
        orders = [
            new
            for new, old in zip(latest, victims.values(), strict=True)
            if new and new.decision == old.decision
        ]
        if self._require_policy and any(order.by_default_policy for order in orders):
            why = "the pool had been sent no policy"
            self._complain(f"{why}, and --require-policy is set")
            # A claimant backs off, but a release or revocation would be decided again at once.
            if all(order.preemption and order.preemption.claimant for order in orders):
                why = CALLED_OFF + why
        elif not any(order.needed for order in orders):
            why = f"{CALLED_OFF}its claimant no longer waits for it"
        else:
            return False
        for pod, order in victims.items():
            self._keep(pod, order, why)
        victims.clear()
        return True

    async def _suspend(self, workload: LiveWorkload, batch: _Batch, victims: _Victims) -> None:
        pods = [pod for pod in victims if pod.workload == workload.ref]
        await self._suspender.suspend(workload, pods)
        for pod in pods:
            self._notices.evicted(pod, victims[pod])
        self._leave_to(workload, batch, victims)

    async def _evict_all(self, batch: _Batch, victims: _Victims) -> None:
        # A deletion takes from a budget too, so first come the evictions that rely on it.
        for pod, order in sorted(victims.items(), key=lambda each: each[1].despite_budget):
            if pod not in victims or self._call_off({pod: order}):
                victims.pop(pod, None)
            elif refusal := await self._remove(pod, order, rehearse=False):
                self._refuse(batch, victims, {pod.uid: refusal})
            else:
                self._desired.finish(pod.uid, victims.pop(pod))  # the watch reports when it is gone
                self._notices.evicted(pod, order)

    async def _remove(self, pod: OwnPod, order: Order, *, rehearse: bool) -> str:
        """Returns why it is refused, if it is."""
        remove = self._delete if order.despite_budget else self._evict
        return await remove(pod, rehearse=rehearse)

    async def _delete(self, pod: OwnPod, *, rehearse: bool) -> str:
        """As gracefully as an eviction, but no budget is asked."""
        options = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if rehearse else []}
        try:
            if not rehearse:
                latest = OwnPod.of(await self._api.get(pod.path))  # its Job's finalizer may be off
                if latest.uid == pod.uid:
                    await self._suspender.mark_disrupted([latest], "preempting despite a budget")
            await self._api.delete(pod.path, options)
        except ApiError as error:
            if error.lacks_right:
                self._complain(_MAY_NOT_DELETE)
                return _MAY_NOT_DELETE
            if error.transient or error.outdated:
                raise
            logger.info("a deletion was refused: %s", error)
            return f"the API server refused its deletion: status {error.status}"
        return ""

    async def _evict(self, pod: OwnPod, *, rehearse: bool) -> str:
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
            if error.transient or error.outdated:
                raise
            logger.info("an eviction was refused: %s", error)
            cause = "a disruption budget" if error.by_budget else f"status {error.status}"
            return f"the API server refused its eviction: {cause}"
        return ""

    def _keep(self, pod: OwnPod, order: Order, why: str) -> None:
        logger.info("pod %s/%s is not evicted: %s", pod.namespace, pod.name, why)
        self._desired.answer(pod.uid, order, Outcome.KEPT, why)
        if order.timed_out and not why.startswith(CALLED_OFF):
            self._notices.overruns(pod, order, why)


def _batch_of(pod: OwnPod, order: Order) -> _Batch:
    return pod.workload if pod.workload and order.stands_alone else order.plan
