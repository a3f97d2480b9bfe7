"""One pool's FairtidePool or FairtideQueues, and when they last changed."""

import time
from collections.abc import Collection

from fairtide.formats.metadata import Object
from fairtide.formats.policy_objects.names import name_of, pool_of

# Objects are applied one by one, so a set counts only once it has stood still.
_QUIET_SECONDS = 1.0
# Their deletion is slower, and a set that lacks a queue costs that queue its running pods.
_QUIET_AFTER_DELETION_SECONDS = 3.0


def edition_of(raw: Object) -> tuple[str, int]:
    """It changes with the object's spec, and not with its status."""
    return raw["metadata"]["uid"], raw["metadata"]["generation"]


class PolicyTable:
    """Other pools' objects are left out."""

    def __init__(self, pool: str) -> None:
        self.objects: dict[str, Object] = {}  # by name
        self.edits = 0  # of specs
        self.updates = 0  # of anything
        self._pool = pool
        self._quiet_at = 0.0

    @property
    def is_quiet(self) -> bool:
        return time.monotonic() >= self._quiet_at

    def key(self, raw: Object) -> str:
        return name_of(raw)

    def keys(self) -> Collection[str]:
        return self.objects.keys()

    def put(self, raw: Object, version: int) -> None:
        name = name_of(raw)
        if pool_of(raw) != self._pool:
            self.drop(name, version)
            return
        raw["metadata"].pop("managedFields", None)  # most of its size
        if name not in self.objects or edition_of(self.objects[name]) != edition_of(raw):
            self._note_edit(_QUIET_SECONDS)
        self.objects[name] = raw
        self.updates += 1

    def drop(self, key: str, version: int) -> None:
        if self.objects.pop(key, None):
            self._note_edit(_QUIET_AFTER_DELETION_SECONDS)

    def _note_edit(self, quiet_s: float) -> None:
        self.edits += 1
        self._quiet_at = max(self._quiet_at, time.monotonic() + quiet_s)
