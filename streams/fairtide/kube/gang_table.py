"""The groups and placeholders that follow from the cluster's gangs, as they were last sent."""

from collections.abc import Iterator
from itertools import count
from typing import TypeVar

from fairtide.formats.roster import Regrouped, Roster
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.tables import send_state
from fairtide.model.events import GroupEvent, PodEvent

# These are no objects of the server's, so their versions are the bridge's own: above any list's.
_FIRST_VERSION = 2**62

_EventT = TypeVar("_EventT", GroupEvent, PodEvent)


class GangTable:
    def __init__(self, roster: Roster, producer: EventProducer) -> None:
        self.roster = roster
        self.groups: dict[str, GroupEvent] = {}  # by `namespace/name`
        self.placeholders: dict[str, PodEvent] = {}  # by uid
        self._producer = producer
        self._versions = count(_FIRST_VERSION)

    def settle(self) -> Iterator[Regrouped]:
        """Send what has changed, but for the pods that are now of another gang."""
        for change in self.roster.settle():
            if isinstance(change, Regrouped):
                yield change
                continue
            if isinstance(change, GroupEvent):
                _keep(self.groups, f"{change.namespace}/{change.name}", change)
            else:
                _keep(self.placeholders, change.uid, change)
            send_state(self._producer, change, next(self._versions))


def _keep(events: dict[str, _EventT], key: str, event: _EventT) -> None:
    if event.deleted:
        del events[key]
    else:
        events[key] = event
