"""The cluster's nodes: the pool's, and those outside it, whose pods count as neighbours."""

from collections.abc import Callable, Collection

from msgspec.structs import replace

from fairtide.formats.metadata import Object, Origin
from fairtide.formats.node_selector import parse_selector
from fairtide.formats.nodes import node_event
from fairtide.formats.references import References
from fairtide.kube.advertiser import is_marked
from fairtide.kube.event_producer import Sender
from fairtide.kube.tables import EventTable, name_key
from fairtide.kube.work import Complaint
from fairtide.log.codec import encode
from fairtide.model.errors import InputError
from fairtide.model.events import NodeEvent, ReclaimSettings
from fairtide.model.limits import MAX_EVENT_BYTES, MAX_LABELS
from fairtide.model.matching import selects
from fairtide.model.node_labels import NO_ROOM, OUTSIDE_LABEL, is_outside
from fairtide.model.quantity import BATCH_RESOURCES

_NO_RECLAIM = ReclaimSettings(problem="it is outside the bridge's --node-selector")
_FEW_DEVICES = 32  # so many are sure to fit in an event
_ROOM_BYTES = MAX_EVENT_BYTES - 100  # its version and time are added later


class NodeTable:
    """`changed` hears of the pool's nodes, with None for one that is gone or has left the pool."""

    def __init__(
        self,
        producer: Sender,
        origin: Origin,
        selector: str,
        references: References,
        changed: Callable[[str, Object | None], None],
    ) -> None:
        self.events: dict[str, NodeEvent] = {}  # of the pool's nodes
        self.sent = EventTable("node", producer, self._read, self._note)
        self._origin = origin
        self._selector = parse_selector(selector)
        self._references = references
        self._changed = changed
        self._versions: dict[str, int] = {}
        self._complain = Complaint("list all of a node's devices")

    def key(self, raw: Object) -> str:
        return name_key(raw)

    def keys(self) -> Collection[str]:
        return self.sent.keys()

    def put(self, raw: Object, version: int) -> None:
        self._versions[name_key(raw)] = version
        self.sent.put(raw, version)

    def drop(self, key: str, version: int) -> None:
        self._versions.pop(key, None)
        self.sent.drop(key, version)

    def equip_again(self, name: str) -> None:
        """Its devices, free volumes or attach limits may have changed."""
        if event := self.events.get(name):
            bare = replace(event, devices=(), counters={}, attach_limits={})
            self.events[name] = event = self._equipped(bare)
            self.sent.send(name, event, self._versions[name])

    def _equipped(self, bare: NodeEvent) -> NodeEvent:
        try:
            event = self._references.equipped(bare)
        except InputError as error:
            self._complain(f"{bare.name}: {error}")
            return bare
        # The pool would reject it, and lose the whole node.
        while len(event.devices) > _FEW_DEVICES and len(encode(event)) > _ROOM_BYTES:
            self._complain(f"those of {bare.name} take over {MAX_EVENT_BYTES:,} bytes")
            event = replace(event, devices=event.devices[: len(event.devices) * 3 // 4])
        return event

    def _read(self, raw: Object) -> NodeEvent | None:
        event = node_event(raw, self._origin, 0)
        if not selects(self._selector, event.labels):
            return _outside(event)
        if is_marked(raw):  # those figures came from the ledger, and are no news to it
            for name in BATCH_RESOURCES:
                event.allocatable.pop(name, None)
                event.capacity.pop(name, None)
        return self._equipped(event)

    def _note(self, name: str, raw: Object | None) -> None:
        event = self.sent.events.get(name)
        self._references.catalog.note_node(name, event)
        if event is not None and not is_outside(event):
            self.events[name] = event
            self._changed(name, raw)
        elif self.events.pop(name, None):
            self._changed(name, None)


def _outside(event: NodeEvent) -> NodeEvent | None:
    """Only where it lies. It takes no pod, and lends nothing."""
    if len(event.labels) == MAX_LABELS:
        return None
    return replace(
        event,
        labels={**event.labels, OUTSIDE_LABEL: "true"},
        allocatable=NO_ROOM,
        capacity={},
        cordoned=False,
        reclaim=_NO_RECLAIM,
    )
