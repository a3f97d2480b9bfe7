"""The pods whose events rest on other objects, kept so that they can be read again."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from fairtide.formats.indexes import unindex
from fairtide.formats.metadata import Object


class _Referrer(NamedTuple):
    raw: bytes  # as JSON, which takes a fraction of the memory
    version: int
    names: tuple[str, ...]


class Referrers:
    """By uid, and by the names of those objects."""

    def __init__(self) -> None:
        self._by_uid: dict[str, _Referrer] = {}
        self._by_name: dict[str, set[str]] = {}

    def of(self, name: str) -> Collection[str]:
        return self._by_name.get(name, ())

    def get(self, uid: str) -> tuple[Object, int] | None:
        """The pod and its version."""
        kept = self._by_uid.get(uid)
        return (msgspec.json.decode(kept.raw), kept.version) if kept else None

    def put(self, uid: str, raw: Object, version: int, names: tuple[str, ...]) -> None:
        self.drop(uid)
        _drop_bulk(raw)
        self._by_uid[uid] = _Referrer(msgspec.json.encode(raw), version, names)
        for name in names:
            self._by_name.setdefault(name, set()).add(uid)

    def drop(self, uid: str) -> None:
        if referrer := self._by_uid.pop(uid, None):
            for name in referrer.names:
                unindex(self._by_name, name, uid)


def _drop_bulk(raw: Object) -> None:
    """Every waiting pod of a workload is kept, and nothing reads these parts of it."""
    raw["metadata"].pop("managedFields", None)
    for container in (*raw["spec"]["containers"], *raw["spec"].get("initContainers", ())):
        for key in ("env", "envFrom", "command", "args"):
            container.pop(key, None)
