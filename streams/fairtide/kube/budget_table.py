"""Disruption budgets as they were last sent, each with the unready pods that it lets go."""

import asyncio

from fairtide.formats.budgets import budget_event, exempting, lets_unready_go
from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Object, Origin
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.pods import PodTable
from fairtide.kube.tables import EventTable
from fairtide.model.events import BudgetEvent, Phase
from fairtide.model.matching import selects

_REFRESH_SECONDS = 1.0  # most pods are unready for a moment, which is no news


class BudgetTable(EventTable[BudgetEvent]):
    """A budget is sent again under its version when its pods change, and the later one wins."""

    def __init__(self, origin: Origin, producer: EventProducer, pods: PodTable) -> None:
        super().__init__("budget", producer, self._read_budget)
        self._origin = origin
        self._pods = pods
        self._lenient: dict[str, int] = {}  # the versions of those that let unready pods go
        self._unready: dict[str, set[str]] = {}  # uids, by namespace
        self._namespace_of: dict[str, str] = {}  # of those pods
        self._stale: set[str] = set()  # namespaces

    def put(self, raw: Object, version: int) -> None:
        self._lenient.pop(key := self.key(raw), None)
        super().put(raw, version)
        if key in self.events and lets_unready_go(raw):
            self._lenient[key] = version

    def drop(self, key: str, version: int) -> None:
        self._lenient.pop(key, None)
        if event := self.events.get(key):
            self.events[key] = exempting(event, ())
        super().drop(key, version)

    def see_pod(self, uid: str) -> None:
        if namespace := self._namespace_of.pop(uid, None):
            self._stale.add(namespace)
            unindex(self._unready, namespace, uid)
        pod = self._pods.own.get(uid)
        runs = pod and not pod.terminating and self._pods.events[uid].phase is Phase.RUNNING
        if pod and runs and not pod.ready:
            self._stale.add(pod.namespace)
            self._unready.setdefault(pod.namespace, set()).add(uid)
            self._namespace_of[uid] = pod.namespace

    def refresh(self) -> None:
        stale, self._stale = self._stale, set()
        for key, version in self._lenient.items() if stale else ():
            if (event := self.events[key]).namespace in stale:
                self.send(key, self._with_exempt(event), version)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            self.refresh()

    def _read_budget(self, raw: Object) -> BudgetEvent:
        event = budget_event(raw, self._origin, 0)
        return self._with_exempt(event) if lets_unready_go(raw) else event

    def _with_exempt(self, event: BudgetEvent) -> BudgetEvent:
        if (selector := event.selector) is None:
            return event
        unready, pods = self._unready.get(event.namespace, ()), self._pods.events
        return exempting(event, (uid for uid in unready if selects(selector, pods[uid].labels)))
