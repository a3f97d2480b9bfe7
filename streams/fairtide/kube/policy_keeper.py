"""Keeping the pool's policy equal to the one that the cluster's objects make."""

import asyncio
from contextlib import suppress

from fairtide.formats.policy_objects.names import POOL, QUEUE
from fairtide.formats.policy_objects.reading import Reading, read_objects
from fairtide.kube.api import Api
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.policy_conditions import IN_FORCE, Condition, Reason, conditions_of, held_back
from fairtide.kube.policy_sender import PolicySender
from fairtide.kube.policy_status import StatusWriter
from fairtide.kube.policy_table import PolicyTable
from fairtide.kube.resources import POLICY_OBJECTS
from fairtide.kube.watch import Watcher
from fairtide.kube.work import logger

_TICK_SECONDS = 0.1
_HEAD_START_SECONDS = 10
_PASSING = (Reason.PENDING, Reason.NOT_SENT)  # these may change though nothing else does


class PolicyKeeper:
    """It judges only a whole set: both kinds are listed and watched, and neither is changing."""

    def __init__(
        self, api: Api, producer: EventProducer, desired: DesiredState, pool: str, cluster: str
    ) -> None:
        self._desired = desired
        self._pool = pool
        self._tables = {kind: PolicyTable(pool) for kind in POLICY_OBJECTS}
        self._watchers = {
            resource: Watcher(api, producer, resource, self._tables[kind], lambda: None)
            for kind, resource in POLICY_OBJECTS.items()
        }
        self._sender = PolicySender(producer, cluster)
        self._status = StatusWriter(api, desired, self._tables)
        self._writes_status = not api.read_only
        self._reading, self._read_edits = Reading(), -1
        self._whole: Condition | None = None
        self._judged: object = None  # all that `_whole` was found from
        self._concluded = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for watcher in self._watchers.values():
                tasks.create_task(watcher.run())
            if self._writes_status:
                tasks.create_task(self._status.run())
            while True:
                await self._review()
                await asyncio.sleep(_TICK_SECONDS)

    async def go_first(self) -> None:
        """For a pool without a policy, which would place any pod that it hears of beyond quotas."""
        if self._desired.standing.policy_intake.source is None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._concluded.wait(), _HEAD_START_SECONDS)

    async def _review(self) -> None:
        standing, tables = self._desired.standing, self._tables.values()
        lack, edits = self._lack(), sum(table.edits for table in tables)
        is_listed = all(each.listed and each.healthy for each in self._watchers.values())
        if not (lack or (is_listed and standing.current and all(t.is_quiet for t in tables))):
            return
        basis = (lack, edits, standing.policy_intake)
        if basis == self._judged and self._whole and self._whole.reason not in _PASSING:
            return
        objects = [raw for table in tables for raw in table.objects.values()]
        whole = Condition(Reason.INCOMPLETE, lack) if lack else await self._judge(edits)
        if (basis, whole) != (self._judged, self._whole):
            reading = Reading() if lack else self._reading
            self._status.conditions = conditions_of(objects, reading, whole, standing.policy)
        if whole != self._whole:
            _log(whole)
        self._judged, self._whole = basis, whole
        self._concluded.set()

    def _lack(self) -> str:
        for resource, watcher in self._watchers.items():
            if watcher.absent or watcher.forbidden:
                watcher.want()
                cause = "aren't installed; apply the chart's crds/"
                return f"{resource} {cause if watcher.absent else 'may not be read'}"
        return ""

    async def _judge(self, edits: int) -> Condition:
        pool = self._tables[POOL].objects.get(self._pool)
        if edits != self._read_edits:
            queues = [raw for _, raw in sorted(self._tables[QUEUE].objects.items())]
            self._reading = read_objects(pool, queues) if pool else Reading()
            self._read_edits = edits
        if pool is None:
            return Condition(Reason.INCOMPLETE, f"there is no {POOL} named {self._pool}")
        if self._reading.policy is None:
            return held_back(self._reading.faults)
        return await self._sender.bring_about(self._reading.policy, self._desired.standing)


def _log(whole: Condition) -> None:
    if whole == IN_FORCE:
        logger.info("the objects' policy is in force")
    elif whole.reason is not Reason.PENDING:
        logger.warning("the pool keeps the policy that it has: %s", whole.message)
