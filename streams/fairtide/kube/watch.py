"""Listing and watching one resource, through any outage."""

import asyncio
from collections.abc import Callable, Collection
from contextlib import suppress
from http import HTTPStatus
from typing import Protocol

from fairtide.formats.metadata import Object
from fairtide.kube.api import Api, ApiError, refusal
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.resources import WATCHED, Resource
from fairtide.kube.work import Complaint, backoff_seconds

PAGE_SIZE = "500"
_ABSENT_SECONDS = 30  # between looks for a resource that isn't installed, or is forbidden
_SHORTEST_WATCH_SECONDS = 0.2
_SHORTEST_REST_SECONDS = 1


class Rewound(Exception):  # noqa: N818
    """The server's versions have gone back, as they do when a cluster is restored."""


class Table(Protocol):
    """Holds the objects of one resource, and sends what is new about them."""

    def key(self, raw: Object) -> str: ...

    def keys(self) -> Collection[str]: ...

    def put(self, raw: Object, version: int) -> None: ...

    def drop(self, key: str, version: int) -> None: ...


class Watcher:
    """Keeps a table equal to the server's. After any failure it lists again."""

    def __init__(
        self,
        api: Api,
        producer: EventProducer,
        resource: Resource,
        table: Table,
        health_changed: Callable[[], None],
    ) -> None:
        self.path: str | None = None  # None while the resource isn't installed
        self.healthy = False
        self.listed = False  # and nothing has failed since
        self.absent = False  # the server has said that it lacks the resource
        self.forbidden = False
        self.first_version = 0  # every object was sent with this version, or a later one
        self.settled = asyncio.Event()  # it has listed once or, if it is optional, has tried to
        self._api = api
        self._producer = producer
        self._resource = resource
        self._table = table
        self._health_changed = health_changed
        self._version = 0
        self._failures = 0
        self._wanted = asyncio.Event()
        self._complain = Complaint(f"watch {resource}")

    async def run(self) -> None:
        while True:
            try:
                await self._follow()
            except ApiError as error:
                self.listed = False
                self._set_health(False)
                if error.lacks_right and not (self._resource in WATCHED or self._table.keys()):
                    await self._do_without(error)
                    continue
                if error.status != HTTPStatus.GONE:
                    self._complain(f"{error}; trying again")
                if self._resource.optional:
                    self.settled.set()
                await asyncio.sleep(backoff_seconds(self._failures))
                self._failures += 1

    def want(self) -> None:
        """A pod needs one of its objects, so look again soon if they couldn't be read."""
        if not self.healthy:
            self._wanted.set()

    async def _do_without(self, error: ApiError) -> None:
        if self._wanted.is_set():
            self._complain(f"{error}; trying again")
        self._set_forbidden(True)
        await self._rest()

    async def _rest(self) -> None:
        self.settled.set()
        self._wanted.clear()
        await asyncio.sleep(_SHORTEST_REST_SECONDS)
        with suppress(TimeoutError):
            await asyncio.wait_for(self._wanted.wait(), _ABSENT_SECONDS)

    def _set_forbidden(self, forbidden: bool) -> None:
        if forbidden != self.forbidden:
            self.forbidden = forbidden
            self._health_changed()

    async def _follow(self) -> None:
        self.path = path = await self._resource.locate(self._api)
        self.absent = path is None
        if path is None:
            for key in list(self._table.keys()):
                self._table.drop(key, self._version)
            await self._rest()
            return
        await self._list(path)
        self.listed = True
        self.settled.set()
        while True:
            await self._watch(path)
            self._failures = 0
            await asyncio.sleep(_SHORTEST_WATCH_SECONDS)

    async def _list(self, path: str) -> None:
        table, query = self._table, {"limit": PAGE_SIZE}
        lacking = set(table.keys())
        again, newcomers = bool(lacking), []
        while True:
            page = await self._api.get(path, query)
            version = self._advance(int(page["metadata"]["resourceVersion"]))
            for raw in page["items"] or ():
                if again and table.key(raw) not in lacking:
                    newcomers.append(raw)
                else:
                    lacking.discard(table.key(raw))
                    table.put(raw, version)
            await self._producer.drain()
            if not (more := page["metadata"].get("continue")):
                break
            query["continue"] = more
        # Waiting pods come last, or one could preempt for room that has been freed meanwhile.
        for key in lacking:
            table.drop(key, version)
        for raw in sorted(newcomers, key=lambda raw: "nodeName" not in raw.get("spec", ())):
            table.put(raw, version)

    def _advance(self, listed_version: int) -> int:
        if listed_version < self._version:
            raise Rewound(f"{self._resource} went from version {self._version} to {listed_version}")
        self._version = listed_version
        self.first_version = self.first_version or listed_version
        return listed_version

    async def _watch(self, path: str) -> None:
        query = {"resourceVersion": str(self._version), "allowWatchBookmarks": "1"}
        async with self._api.watch(path, query) as batches:
            self._set_health(True)
            self._set_forbidden(False)
            async for batch in batches:
                for event in batch:
                    self._take(event["type"], event["object"])
                await self._producer.drain()

    def _take(self, change: str, raw: Object) -> None:
        if change == "ERROR":
            raise refusal(raw.get("code", 0), raw)
        self._version = int(raw["metadata"]["resourceVersion"])
        if change == "DELETED":
            self._table.drop(self._table.key(raw), self._version)
        elif change != "BOOKMARK":
            self._table.put(raw, self._version)

    def _set_health(self, healthy: bool) -> None:
        if healthy != self.healthy:
            self.healthy = healthy
            self._health_changed()
