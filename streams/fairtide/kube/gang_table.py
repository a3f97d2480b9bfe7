"""The groups and placeholders that follow from the cluster's gangs, as they were last sent."""

from collections.abc import Collection, Iterator
from itertools import count
from typing import TypeVar

from fairtide.formats.indexes import unindex
from fairtide.formats.pods import Reading
from fairtide.formats.roster import Regrouped, Roster
from fairtide.kube.event_producer import Sender
from fairtide.kube.tables import send_state
from fairtide.model.events import GroupEvent, PodEvent

# These are no objects of the server's, so their versions are the bridge's own: above any list's.
FIRST_OWN_VERSION = 2**62

_EventT = TypeVar("_EventT", GroupEvent, PodEvent)


def gang_of(event: PodEvent) -> str:
    """As `namespace/name`, or empty for a lone pod."""
    return f"{event.namespace}/{event.gang.name}" if event.gang else ""


class GangTable:
    def __init__(self, roster: Roster, producer: Sender) -> None:
        self.roster = roster
        self.groups: dict[str, GroupEvent] = {}  # by `namespace/name`
        self.placeholders: dict[str, PodEvent] = {}  # by uid
        self._producer = producer
        self._versions = count(FIRST_OWN_VERSION)
        self._members: dict[str, dict[str, None]] = {}  # uids, by `namespace/name`
        self._gang_of: dict[str, str] = {}

    def members(self, gang: str) -> Collection[str]:
        """The pods, of any run, that name the gang `namespace/name`."""
        return self._members.get(gang, ())

    def put(self, reading: Reading) -> None:
        self.roster.put(reading)
        if self._gang_of.get(uid := reading.event.uid) != (gang := gang_of(reading.event)):
            self._leave(uid)
            self._gang_of[uid] = gang
            self._members.setdefault(gang, {})[uid] = None

    def drop(self, uid: str) -> None:
        self.roster.drop(uid)
        self._leave(uid)

    def _leave(self, uid: str) -> None:
        if gang := self._gang_of.pop(uid, None):
            unindex(self._members, gang, uid)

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
