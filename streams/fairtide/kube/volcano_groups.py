"""Volcano's PodGroups in namespaces that are taken over.

Its Job controller creates no pod until a group's phase changes from pending, which its scheduler
would grant only within its own quotas. It notices no group that is created in another phase, so
this is no job for the webhook.
"""

import asyncio
from collections.abc import Callable

from fairtide.formats.metadata import Object
from fairtide.formats.workloads.paths import value_at
from fairtide.formats.workloads.take_over import is_taken_over
from fairtide.kube.api import Api, ApiError
from fairtide.kube.work import WorkQueue

_GROUP_PATH = "/apis/scheduling.volcano.sh/v1beta1/namespaces/{}/podgroups/{}"


def is_pending(group: Object) -> bool:
    return value_at(group, "status.phase") in (None, "", "Pending")


class PendingGroups:
    """By `namespace/name`. `due` hears of each that is in a namespace that is taken over."""

    def __init__(self) -> None:
        self.due: Callable[[str], None] = lambda key: None
        self._versions: dict[str, str] = {}
        self._taken_over: set[str] = set()

    def see_namespace(self, name: str, raw: Object | None) -> None:
        if raw is None or not is_taken_over(raw):
            self._taken_over.discard(name)
        elif name not in self._taken_over:
            self._taken_over.add(name)
            for key in filter(self.version_if_due, self._versions):
                self.due(key)

    def see_group(self, key: str, raw: Object | None) -> None:
        self._versions.pop(key, None)
        if raw is not None and is_pending(raw):
            self._versions[key] = raw["metadata"]["resourceVersion"]
        if self.version_if_due(key):
            self.due(key)

    def version_if_due(self, key: str) -> str | None:
        return self._versions.get(key) if key.partition("/")[0] in self._taken_over else None


class Enqueuer:
    """Lets their pods be created, so that they wait in Fairtide's queues."""

    def __init__(self, api: Api, groups: PendingGroups, gate: asyncio.Event) -> None:
        self._api, self._groups = api, groups
        self.queue = WorkQueue("enqueue a PodGroup of Volcano's", self._enqueue, gate, workers=2)
        groups.due = self.queue.add

    async def _enqueue(self, key: str) -> None:
        if version := self._groups.version_if_due(key):
            change = {"metadata": {"resourceVersion": version}, "status": {"phase": "Inqueue"}}
            try:
                await self._api.patch(_GROUP_PATH.format(*key.split("/")), change)
            except ApiError as error:  # the watch will tell of what came between
                if not error.outdated:
                    raise
