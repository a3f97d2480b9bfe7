"""Which events count: the highest version of an object wins, and an end is remembered a while."""

from collections import OrderedDict, defaultdict

from msgspec.structs import replace

from fairtide.model.events import ObjectEvent, ObjectKind, SyncEvent
from fairtide.model.state import Tombstone

Version = tuple[int, int]

_MOST_TOMBSTONES = 1_000_000  # past this, the end of an object that was never seen leaves none


class Versions:
    def __init__(self) -> None:
        self.syncs: dict[tuple[ObjectKind, str], SyncEvent] = {}  # dated when they count from
        self._live: defaultdict[tuple[ObjectKind, str], dict[str, Version]] = defaultdict(dict)
        self._ended: OrderedDict[tuple[ObjectKind, str], Tombstone] = OrderedDict()  # oldest first

    def counts(self, kind: ObjectKind, object_id: str, event: ObjectEvent, *, ends: bool) -> bool:
        """Of equal versions the later event counts, unless it would bring an object back."""
        if event.version == 0:
            return True
        version = (event.epoch, event.version)
        sync = self.syncs.get((kind, event.cluster))
        if sync and version < (sync.epoch, sync.version):
            return False
        if tombstone := self._ended.get((kind, object_id)):
            ended = (tombstone.epoch, tombstone.version)
            return version > ended or (version == ended and ends)
        return version >= self._live[kind, event.cluster].get(object_id, (0, 0))

    def note_live(self, kind: ObjectKind, object_id: str, event: ObjectEvent) -> None:
        self._ended.pop((kind, object_id), None)
        self._live[kind, event.cluster][object_id] = (event.epoch, event.version)

    def note_ended(self, tombstone: Tombstone, *, restored: bool = False) -> bool:
        """True if the object wasn't known to have ended."""
        key = (tombstone.kind, tombstone.id)
        seen = self._live[tombstone.kind, tombstone.id.partition("/")[0]].pop(tombstone.id, None)
        known = self._ended.get(key)
        if not (seen or known or restored) and len(self._ended) >= _MOST_TOMBSTONES:
            return True
        if known is None or (known.epoch, known.version) != (tombstone.epoch, tombstone.version):
            self._ended[key] = tombstone
            self._ended.move_to_end(key)
        return known is None

    def is_retry(self, kind: ObjectKind, object_id: str, event: ObjectEvent) -> bool:
        """Whether the object has ended, and no versions show that the event came after that."""
        tombstone = self._ended.get((kind, object_id))
        return tombstone is not None and 0 in (tombstone.version, event.version)

    def turn_back(self, now_ms: int) -> None:
        """Nothing has happened after this time."""
        for key, tombstone in self._ended.items():
            self._ended[key] = replace(tombstone, since_ms=min(tombstone.since_ms, now_ms))
        for place, sync in self.syncs.items():
            self.syncs[place] = replace(sync, time_ms=min(sync.time_ms, now_ms))

    def forget_ended(self, before_ms: int) -> None:
        while self._ended and next(iter(self._ended.values())).since_ms <= before_ms:
            self._ended.popitem(last=False)

    def note_sync(self, sync: SyncEvent) -> list[str] | None:
        """The ids of the objects that the list lacked. None if it ends no newer list."""
        key, version = (sync.kind, sync.cluster), (sync.epoch, sync.version)
        last = self.syncs.get(key)
        if last is None or (*version, sync.time_ms) > (last.epoch, last.version, last.time_ms):
            self.syncs[key] = sync
        if last and version <= (last.epoch, last.version):
            return None
        for ended in list(self._ended.values()):
            same_list = (ended.kind, ended.id.partition("/")[0]) == key
            if same_list and (ended.epoch, ended.version) < version:
                del self._ended[ended.kind, ended.id]
        lacking = [name for name, seen in self._live[key].items() if seen < version]
        for name in lacking:
            del self._live[key][name]
        return lacking
