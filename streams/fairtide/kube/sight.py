"""Whether the bridge sees all that decides where devices and volumes can be had."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence

from fairtide.kube.resources import (
    ATTACH_LIMITS,
    CAPACITIES,
    DEVICES,
    NODES,
    PODS,
    RESOURCE_CLAIMS,
    TAINT_RULES,
    Resource,
)
from fairtide.kube.watch import Watcher

_LOOK_SECONDS = 0.5
_PATIENCE_SECONDS = 15  # longer than a watch backs off
_DISPENSABLE = (TAINT_RULES, *ATTACH_LIMITS, *CAPACITIES)  # where the cluster doesn't serve them


class Regained(Exception):  # noqa: N818
    """Devices or limits that nodes and pods were sent without can be read now."""


class Sight:
    def __init__(self, watchers: Mapping[Resource, Watcher]) -> None:
        self._watchers = watchers

    @property
    def claims_path(self) -> str:
        """Under which namespaces have their resource claims."""
        return (self._watchers[RESOURCE_CLAIMS].path or "").rpartition("/")[0]

    def gap(self, of: Sequence[Resource] = DEVICES, *, watching: bool = True) -> str:
        """What it can't see now, in words. Unless `watching`, to have listed is enough."""
        for resource in of:
            if (watcher := self._watchers.get(resource)) is None:
                return f"the bridge doesn't watch {resource}"
            if watcher.healthy if watching else watcher.listed:
                continue
            if watcher.forbidden:
                return f"the bridge lacks permission to list and watch {resource}"
            if not watcher.absent:
                return f"the bridge can't watch {resource}"
            if resource not in _DISPENSABLE:
                return f"the cluster doesn't serve {resource}"
        return ""

    async def gaps(self, of: Sequence[Resource], known: str) -> AsyncIterator[str]:
        """Each change to the gap, but for a short outage, or one of the whole server."""
        lasted_s = 0.0
        while True:
            await asyncio.sleep(_LOOK_SECONDS)
            gap, is_up = self.gap(of), all(self._watchers[each].healthy for each in (NODES, PODS))
            lasted_s = lasted_s + _LOOK_SECONDS if gap and is_up else 0
            if gap != known and is_up and (known or lasted_s > _PATIENCE_SECONDS):
                yield (known := gap)
