"""Which events are news: versions, tombstones and sync markers."""

from collections import Counter, OrderedDict
from collections.abc import Iterator
from operator import attrgetter

from fairtide.model.events import NO_CLUSTER, ObjectEvent, ObjectKind, SyncEvent
from fairtide.model.state import Arrival, Tombstone, version_of
from fairtide.model.teams import RESERVED, unscoped

# Past this many, ends of objects that were never seen leave no more.
_MOST_TOMBSTONES = 1_000_000
_TOMBSTONE_BYTES = 300  # besides its id


class Versions:
    """Remembers ended objects and finished lists, so that late events can't bring anything back."""

    def __init__(self) -> None:
        self.syncs: dict[tuple[str, ObjectKind], SyncEvent] = {}
        self.heard_ms: dict[tuple[str, ObjectKind], int] = {}  # a marker's time, or its arrival
        self.tombstones: OrderedDict[tuple[ObjectKind, str], Tombstone] = OrderedDict()
        self.buried_bytes = Counter[str]()  # of each team's tombstones

    def is_stale(
        self, kind: ObjectKind, id_: str, event: ObjectEvent, known: ObjectEvent | None, ends: bool
    ) -> bool:
        """Whether the event is older than what is known. Of equal versions, the later one wins."""
        if not event.version:
            return False
        version = version_of(event)
        if known is not None:
            return version < version_of(known) or self._below_sync(kind, event)
        if tombstone := self.tombstones.get((kind, id_)):
            buried = version_of(tombstone)
            if version < buried or (version == buried and not ends):
                return True
        return self._below_sync(kind, event)

    def _below_sync(self, kind: ObjectKind, event: ObjectEvent) -> bool:
        sync = self.syncs.get((event.cluster, kind))
        return sync is not None and version_of(event) < version_of(sync)

    def bury(
        self, kind: ObjectKind, id_: str, event: ObjectEvent, now_ms: int, *, known: bool
    ) -> bool:
        """Leave a tombstone. True if the object wasn't known to have ended."""
        earlier = self.tombstones.get((kind, id_))
        if earlier is None and not known and len(self.tombstones) >= _MOST_TOMBSTONES:
            return True
        if earlier is None or version_of(earlier) != version_of(event):
            self.restore(
                Tombstone(
                    kind=kind, id=id_, epoch=event.epoch, version=event.version, since_ms=now_ms
                )
            )
        return earlier is None

    def restore(self, tombstone: Tombstone) -> None:
        """Add a tombstone that is no older than any other."""
        key = (tombstone.kind, tombstone.id)
        if key not in self.tombstones:
            self._count(tombstone, 1)
        self.tombstones[key] = tombstone
        self.tombstones.move_to_end(key)

    def revive(self, kind: ObjectKind, id_: str) -> None:
        """The object exists again."""
        if tombstone := self.tombstones.pop((kind, id_), None):
            self._count(tombstone, -1)

    def sync(self, event: SyncEvent, now_ms: int) -> bool:
        """Note a sync marker. True if it ends a newer list than any before."""
        key = (event.cluster, event.kind)
        known, heard_ms = self.syncs.get(key), min(event.time_ms, now_ms)
        if known is None or (version_of(event), heard_ms, event.time_ms) > (
            (version_of(known), self.heard_ms[key], known.time_ms)
        ):
            self.syncs[key], self.heard_ms[key] = event, heard_ms
        if known is not None and version_of(event) <= version_of(known):
            return False
        # The marker now does these tombstones' work.
        for (kind, id_), tombstone in list(self.tombstones.items()):
            covered = kind is event.kind and id_.startswith(f"{event.cluster}/")
            if covered and version_of(tombstone) < version_of(event):
                self._count(self.tombstones.pop((kind, id_)), -1)
        return True

    def expire(self, before_ms: int) -> None:
        """Forget the tombstones left at or before a time."""
        tombstones = self.tombstones
        while tombstones and next(iter(tombstones.values())).since_ms <= before_ms:
            self._count(tombstones.popitem(last=False)[1], -1)

    def _count(self, tombstone: Tombstone, sign: int) -> None:
        if RESERVED in (id_ := tombstone.id) and id_.startswith(f"{NO_CLUSTER}/"):
            team, _ = unscoped(id_[id_.index(RESERVED) :])
            self.buried_bytes[team] += sign * (_TOMBSTONE_BYTES + len(id_))

    def dump(self) -> Iterator[SyncEvent | Arrival | Tombstone]:
        """Sync markers, then tombstones from the oldest."""
        for key, sync in sorted(self.syncs.items()):
            yield sync
            if self.heard_ms[key] != sync.time_ms:
                yield Arrival(cluster=sync.cluster, kind=sync.kind, time_ms=self.heard_ms[key])
        yield from sorted(self.tombstones.values(), key=attrgetter("since_ms", "kind", "id"))
