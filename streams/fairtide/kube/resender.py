"""Offering the ledger again what it rejected, as it does while it is at a limit of size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from fairtide.formats.metadata import Origin
from fairtide.kube.event_producer import Sender
from fairtide.kube.tables import StateEvent, send_state
from fairtide.kube.work import Complaint
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import KIND_OF_EVENT, BudgetEvent, GroupEvent, ObjectKind, PodEvent
from fairtide.model.rounds import Reject

_MOST_AT_ONCE = 500  # of each kind


def rejected_states(log: Log, codec: Codec, rejects: list[Reject]) -> Iterator[StateEvent]:
    """Usage is left out, since the next measurement replaces it."""
    for topic in (Topic.NODES, Topic.PODS):
        if offsets := {each.offset for each in rejects if each.topic == topic}:
            for record in log.read(topic, min(offsets), max(offsets) + 1):
                if record.offset in offsets:
                    with suppress(InputError):  # a malformed one would only be rejected again
                        if isinstance(event := codec.decode_event(topic, record.value), StateEvent):
                            yield event


class Resender:
    """Sends an object's present state under the version that was rejected.

    So it changes nothing if a later version has got in. One that is rejected again goes to the
    back, so that some that never fit can't block the rest.
    """

    def __init__(self, producer: Sender, origin: Origin) -> None:
        self._producer = producer
        self._origin = origin
        self._tables: list[tuple[ObjectKind, Mapping[str, StateEvent]]] = []
        self._versions: dict[ObjectKind, dict[str, int]] = defaultdict(dict)
        self._complain = {
            kind: Complaint(f"get every {kind} into the ledger") for kind in ObjectKind
        }

    def follow(self, kind: ObjectKind, events: Mapping[str, StateEvent]) -> None:
        """`events` is a table's own, and so always has the present states."""
        self._tables.append((kind, events))

    def note(self, rejected: Iterable[StateEvent]) -> None:
        for event in rejected:
            if (event.cluster, event.epoch) == (self._origin.cluster, self._origin.epoch):
                versions, key = self._versions[KIND_OF_EVENT[type(event)]], _key(event)
                versions[key] = max(event.version, versions.get(key, 0))

    def send_some(self) -> None:
        for kind, versions in self._versions.items():
            if versions:
                self._complain[kind](f"the scheduler has rejected {len(versions):,}; trying again")
            for key in list(islice(versions, _MOST_AT_ONCE)):
                version = versions.pop(key)
                for held, events in self._tables:
                    if held is kind and key in events:
                        send_state(self._producer, events[key], version)


def _key(event: StateEvent) -> str:
    if isinstance(event, PodEvent):
        return event.uid
    if isinstance(event, GroupEvent | BudgetEvent):
        return f"{event.namespace}/{event.name}"
    return event.name
