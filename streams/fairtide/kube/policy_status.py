"""The status of a policy's objects: whether each is in force, and its figures.

Writes are paced. A condition goes ahead of figures, and a status that is right isn't written.
"""

import asyncio
import heapq
import math
import time
from collections.abc import Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import API_VERSION, PLURALS, POOL, name_of, path_of
from fairtide.formats.readable import human_quantities
from fairtide.formats.times import timestamp_now
from fairtide.kube.api import Api, ApiError
from fairtide.kube.desired_state import DesiredState
from fairtide.kube.policy_conditions import Condition, Conditions, Reason
from fairtide.kube.policy_table import PolicyTable, edition_of
from fairtide.kube.queue_figures import QueueFigures
from fairtide.kube.work import Complaint
from fairtide.model.quantity import PODS, Quantities

_WRITES_A_SECOND = 10
_WRITES_A_LOOK = 10
_LOOK_SECONDS = 0.5
_FIGURES_SECONDS = 5  # between writes to one object: each wakes every tool that watches it
_REST_AFTER_FAILURE_SECONDS = 1


class _Write(NamedTuple):
    at: float
    onto_version: str
    status: Object


class _Urgency(IntEnum):
    CONDITION = 0
    FIRST_STATUS = 1  # hundreds may come at once, and mustn't hide a mistake or hold up an edit
    FIGURES = 2


class _Due(NamedTuple):
    urgency: _Urgency
    written_at: float
    raw: Object
    status: Object


_NEVER = _Write(-math.inf, "", {})


class StatusWriter:
    def __init__(self, api: Api, desired: DesiredState, tables: Mapping[str, PolicyTable]) -> None:
        self.conditions: Conditions = {}  # replaced whole; it lacks editions not yet judged
        self._api = api
        self._desired = desired
        self._tables = tables.values()
        self._last: dict[str, _Write] = {}  # by uid
        self._complain = Complaint("write the status of a queue or pool")

    async def run(self) -> None:
        settled_on = None
        while True:
            figures = self._desired.standing.queue_figures
            basis = (figures, self.conditions, [table.updates for table in self._tables])
            due = [] if basis == settled_on else list(self._due(figures))
            settled_on = None if due else basis
            rested_at = time.monotonic() - _FIGURES_SECONDS
            ready = [d for d in due if d.urgency < _Urgency.FIGURES or d.written_at < rested_at]
            for each in heapq.nsmallest(_WRITES_A_LOOK, ready, key=lambda each: each[:2]):
                await self._write(each.raw, each.status)
                await asyncio.sleep(1 / _WRITES_A_SECOND)
            if len(ready) <= _WRITES_A_LOOK:
                await asyncio.sleep(_LOOK_SECONDS)

    def _due(self, figures: QueueFigures) -> Iterator[_Due]:
        known, self._last = self._last, {}
        for raw in (raw for table in self._tables for raw in table.objects.values()):
            uid, generation = edition = edition_of(raw)
            last = self._last[uid] = known.get(uid, _NEVER)
            if condition := self.conditions.get(edition):
                shown = raw.get("status", {})
                status = _ready(condition, generation, shown) | _figures(raw, figures)
                # Its echo is on its way or, if the server changed nothing, never comes.
                is_written = (raw["metadata"]["resourceVersion"], status) == last[1:]
                if not is_written and any(shown.get(key) != status[key] for key in status):
                    yield _Due(_urgency(raw, condition, status), last.at, raw, status)

    async def _write(self, raw: Object, status: Object) -> None:
        uid, version = raw["metadata"]["uid"], raw["metadata"]["resourceVersion"]
        path = f"/apis/{API_VERSION}/{PLURALS[raw['kind']]}/{name_of(raw)}/status"
        change = _merge_patch(raw.get("status", {}), status)
        try:
            await self._api.patch(
                path, {"metadata": {"resourceVersion": version}, "status": change}
            )
        except ApiError as error:
            # After either, the watch brings the object's latest state.
            if not error.outdated:
                self._complain(f"{error}; trying again")
                self._last[uid] = _NEVER._replace(at=time.monotonic())
                await asyncio.sleep(_REST_AFTER_FAILURE_SECONDS)
                return
        self._last[uid] = _Write(time.monotonic(), version, status)


def _urgency(raw: Object, condition: Condition, status: Object) -> _Urgency:
    if shown := raw.get("status"):
        is_same = shown.get("conditions") == status["conditions"]
        return _Urgency.FIGURES if is_same else _Urgency.CONDITION
    is_news = raw["kind"] == POOL or condition.reason is Reason.INVALID
    return _Urgency.CONDITION if is_news else _Urgency.FIRST_STATUS


def _ready(condition: Condition, generation: int, shown: Object) -> Object:
    truth = str(condition.reason is Reason.IN_FORCE)
    before: Object = next(iter(shown.get("conditions", ())), {})
    since = before.get("lastTransitionTime") if before.get("status") == truth else None
    ready = {
        "type": "Ready",
        "status": truth,
        "reason": condition.reason.value,
        "message": condition.message,
        "observedGeneration": generation,
        "lastTransitionTime": since or timestamp_now(),
    }
    return {"observedGeneration": generation, "conditions": [ready]}


def _figures(raw: Object, figures: QueueFigures) -> Object:
    if raw["kind"] == POOL:
        report = figures.report
        held = {"allocation": report.allocated, "waiting_pods": report.pods_waiting}
        return {"capacity": report.capacity, **held}
    path = path_of(raw)
    row, share = figures.queues.get(path), figures.shares.get(path)
    return {
        "entitlement": share.entitlement if share else {},
        "allocation": row.allocated if row else {},
        "waiting_pods": figures.waiting_pods[path],
    }


def _merge_patch(shown: Object, status: Object) -> Object:
    """A resource that is no longer named has to be removed by a null."""
    amounts = {key: each for key, each in status.items() if isinstance(each, dict)}
    replaced = {key: dict.fromkeys(shown.get(key, ())) | each for key, each in amounts.items()}
    return status | replaced | {"summary": {key: _summary(each) for key, each in amounts.items()}}


def _summary(amounts: Quantities) -> str:
    """For kubectl's columns, which would show a mapping as JSON."""
    return human_quantities({r: each for r, each in amounts.items() if r != PODS and each != "0"})
