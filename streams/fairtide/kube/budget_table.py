"""Disruption budgets as they were last sent, each with the unready pods that it lets go."""

import asyncio
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.formats.budgets import budget_event, exempting, lets_unready_go
from fairtide.formats.metadata import Object, Origin
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.pods import PodTable
from fairtide.kube.tables import name_key, send_state
from fairtide.kube.work import logger
from fairtide.model.errors import InputError
from fairtide.model.events import BudgetEvent, Phase
from fairtide.model.matching import selects

_REFRESH_SECONDS = 1.0  # most pods are unready for a moment, which is no news


class _Budget(NamedTuple):
    event: BudgetEvent
    version: int


class BudgetTable:
    """A budget is sent again under its version when its pods change, and the later one wins."""

    def __init__(self, origin: Origin, producer: EventProducer, pods: PodTable) -> None:
        self.events: dict[str, BudgetEvent] = {}
        self._origin = origin
        self._producer = producer
        self._pods = pods
        self._lenient: dict[str, _Budget] = {}  # those that let unready pods go
        self._unready: dict[str, set[str]] = {}  # uids, by namespace
        self._namespace_of: dict[str, str] = {}  # of those pods
        self._stale: set[str] = set()  # namespaces

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self.events.keys()

    def put(self, raw: Object, version: int) -> None:
        key = name_key(raw)
        try:
            event = replace(budget_event(raw, self._origin, 0), version=0)
        except InputError as error:
            logger.warning("budget %s is left out: %s", key, error)
            self.drop(key, version)
            return
        self._lenient.pop(key, None)
        if lets_unready_go(raw):
            self._lenient[key] = _Budget(event, version)
            event = self._with_exempt(event)
        self._send(key, event, version)

    def drop(self, key: str, version: int) -> None:
        self._lenient.pop(key, None)
        if event := self.events.pop(key, None):
            send_state(self._producer, replace(event, deleted=True, exempt=()), version)

    def see_pod(self, uid: str) -> None:
        if namespace := self._namespace_of.pop(uid, None):
            self._stale.add(namespace)
            self._unready[namespace].remove(uid)
            if not self._unready[namespace]:
                del self._unready[namespace]
        pod = self._pods.own.get(uid)
        runs = pod and not pod.terminating and self._pods.events[uid].phase is Phase.RUNNING
        if pod and runs and not pod.ready:
            self._stale.add(pod.namespace)
            self._unready.setdefault(pod.namespace, set()).add(uid)
            self._namespace_of[uid] = pod.namespace

    def refresh(self) -> None:
        stale, self._stale = self._stale, set()
        for key, (event, version) in self._lenient.items() if stale else ():
            if event.namespace in stale:
                self._send(key, self._with_exempt(event), version)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            self.refresh()

    def _with_exempt(self, event: BudgetEvent) -> BudgetEvent:
        if (selector := event.selector) is None:
            return event
        unready, pods = self._unready.get(event.namespace, ()), self._pods.events
        return exempting(event, (uid for uid in unready if selects(selector, pods[uid].labels)))

    def _send(self, key: str, event: BudgetEvent, version: int) -> None:
        if event != self.events.get(key):
            self.events[key] = event
            send_state(self._producer, event, version)
