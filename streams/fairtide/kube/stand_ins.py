"""The stand-ins of allocated claims that no pod's event accounts for, as they were last sent."""

from collections.abc import Collection
from itertools import count

from msgspec.structs import replace

from fairtide.formats.claim_users import ClaimKey
from fairtide.formats.indexes import unindex
from fairtide.kube.event_producer import Sender
from fairtide.kube.gang_table import FIRST_OWN_VERSION
from fairtide.kube.tables import send_state
from fairtide.model.events import PodEvent


class StandIns:
    """One whose devices only a node outside the pool has is withheld.

    They come and go while their claims stay as they are, so their versions are the bridge's own.
    """

    def __init__(self, producer: Sender, nodes: Collection[str]) -> None:
        self.events: dict[str, PodEvent] = {}  # those that the ledger has, by uid
        self._producer = producer
        self._nodes = nodes
        self._of_claim: dict[ClaimKey, PodEvent] = {}
        self._withheld: dict[str, dict[str, PodEvent]] = {}  # by node and uid
        self._versions = count(FIRST_OWN_VERSION)

    def put(self, key: ClaimKey, event: PodEvent) -> None:
        event, known = replace(event, version=0), self._of_claim.get(key)
        if event == known:
            return
        is_wanted = event.node in self._nodes or any(each.roaming for each in event.devices)
        if known and not (is_wanted and known.uid == event.uid and known.uid in self.events):
            self.drop(key)
        self._of_claim[key] = event
        if is_wanted:
            self._send(event)
        else:
            self._withheld.setdefault(event.node, {})[event.uid] = event

    def drop(self, key: ClaimKey) -> None:
        if (event := self._of_claim.pop(key, None)) is None:
            return
        if self.events.pop(event.uid, None):
            send_state(self._producer, replace(event, deleted=True), next(self._versions))
            return
        unindex(self._withheld, event.node, event.uid)

    def reveal(self, node: str) -> None:
        """The node is the pool's."""
        for event in self._withheld.pop(node, {}).values():
            self._send(event)

    def _send(self, event: PodEvent) -> None:
        self.events[event.uid] = event
        send_state(self._producer, event, next(self._versions))
