"""The cluster's objects other than pods, as they were last sent."""

from collections.abc import Callable, Collection
from typing import Generic, TypeVar

from msgspec.structs import replace

from fairtide.formats.metadata import Object
from fairtide.formats.references import References
from fairtide.formats.times import wall_clock_ms
from fairtide.kube.event_producer import Sender
from fairtide.kube.watch import Table
from fairtide.kube.work import logger
from fairtide.model.errors import InputError
from fairtide.model.events import NamedEvent, PodEvent

StateEvent = NamedEvent | PodEvent
_EventT = TypeVar("_EventT", bound=NamedEvent)


def name_key(raw: Object) -> str:
    """`namespace/name`, or only the name of an object that has no namespace."""
    metadata = raw["metadata"]
    return "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))


def send_state(producer: Sender, event: StateEvent, version: int) -> None:
    """Events are kept with no version or time, so that only what scheduling reads can differ."""
    producer.send(replace(event, version=version, time_ms=event.time_ms or wall_clock_ms()))


class EventTable(Generic[_EventT]):
    """Objects that `read` turns into events. `changed` hears of each, with None once it is gone."""

    def __init__(
        self,
        kind: str,
        producer: Sender,
        read: Callable[[Object], _EventT | None],
        changed: Callable[[str, Object | None], None] = lambda key, raw: None,
    ) -> None:
        self.events: dict[str, _EventT] = {}
        self._kind = kind
        self._producer = producer
        self._read = read
        self._changed = changed

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self.events.keys()

    def put(self, raw: Object, version: int) -> None:
        key = name_key(raw)
        try:
            event = self._read(raw)
        except InputError as error:
            logger.warning("%s %s is left out: %s", self._kind, key, error)
            event = None
        if event is None:
            self.drop(key, version)
            return
        self.send(key, replace(event, version=0), version)
        self._changed(key, raw)

    def send(self, key: str, event: _EventT, version: int) -> None:
        """Unless it was the last. Of equal versions, the later wins."""
        if event != self.events.get(key):
            self.events[key] = event
            send_state(self._producer, event, version)

    def drop(self, key: str, version: int) -> None:
        if event := self.events.pop(key, None):
            send_state(self._producer, replace(event, deleted=True), version)
            self._changed(key, None)


class ObservedTable:
    """Another table. `changed` is told each key that it has taken in or dropped."""

    def __init__(self, table: Table, changed: Callable[[str], None]) -> None:
        self._table = table
        self._changed = changed

    def key(self, raw: Object) -> str:
        return self._table.key(raw)

    def keys(self) -> Collection[str]:
        return self._table.keys()

    def put(self, raw: Object, version: int) -> None:
        self._table.put(raw, version)
        self._changed(self.key(raw))

    def drop(self, key: str, version: int) -> None:
        self._table.drop(key, version)
        self._changed(key)


class TappedTable:
    """Another table. `see` gets each object first, or None; `after` then gets its key."""

    def __init__(
        self,
        table: Table,
        see: Callable[[str, Object | None], None],
        after: Callable[[str], None] = lambda key: None,
    ) -> None:
        self._table, self._see, self._after = table, see, after
        self.key, self.keys = table.key, table.keys

    def put(self, raw: Object, version: int) -> None:
        self._see(key := self.key(raw), raw)
        self._table.put(raw, version)
        self._after(key)

    def drop(self, key: str, version: int) -> None:
        self._see(key, None)
        self._table.drop(key, version)


class ReferenceTable:
    """Objects that shape the events of the pods that name them. `changed` is told that name."""

    def __init__(self, kind: str, references: References, changed: Callable[[str], None]) -> None:
        self._kind = kind
        self._references = references
        self._changed = changed
        self._known_as: dict[str, str] = {}
        self._versions: dict[str, str] = {}

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self._known_as.keys()

    def put(self, raw: Object, version: int) -> None:
        key, its_version = name_key(raw), raw["metadata"]["resourceVersion"]
        if its_version != self._versions.get(key):  # most of what is listed again is no news
            self._versions[key] = its_version
            self.follow(key, raw)

    def drop(self, key: str, version: int) -> None:
        self._versions.pop(key, None)
        self.follow(key, None)

    def follow(self, key: str, raw: Object | None) -> None:
        namespace, _, name = key.rpartition("/")
        self._references.remove(self._kind, namespace, name)
        names = {self._known_as.pop(key, key)}
        if raw is not None:
            try:
                self._references.add(self._kind, raw)
            except (InputError, RecursionError) as error:
                logger.warning("%s %s is left out: %s", self._kind, key, error)
            claim = raw.get("spec", {}).get("claimRef", {})  # pods know a volume by its claim
            self._known_as[key] = name_key({"metadata": claim}) if "name" in claim else key
            names.add(self._known_as[key])
        for each in names:
            self._changed(each)
