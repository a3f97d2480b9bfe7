"""Waiting pods' events, held until the nodes that list what they ask for have been sent.

A pod that came first would see only some of those nodes, and might preempt there in vain.
"""

import asyncio

from fairtide.formats.references import References
from fairtide.kube.event_producer import EventProducer
from fairtide.model.events import Event, PodEvent


class Outbox:
    """Any other event passes at once. Set `stale` when nodes may have to be sent again."""

    def __init__(self, producer: EventProducer, references: References) -> None:
        self.stale = asyncio.Event()
        self._producer = producer
        self._asks = (references.catalog.asks, references.volumes.existing.asks)
        self._held: dict[str, PodEvent] = {}  # the latest of each, by uid
        self._covered: dict[str, PodEvent] | None = None  # by the nodes that are being sent

    def send(self, event: Event) -> None:
        if isinstance(event, PodEvent):
            if self._held or self._covered:
                self._held.pop(event.uid, None)
                (self._covered or {}).pop(event.uid, None)
            if _asks_of_nodes(event) and self._is_behind():
                self._held[event.uid] = event
                self.stale.set()
                return
        self._producer.send(event)

    def _is_behind(self) -> bool:
        is_sending = self._covered is not None
        return is_sending or self.stale.is_set() or any(each.changed for each in self._asks)

    def begin_nodes(self) -> None:
        """All that are stale now are about to be sent."""
        self.stale.clear()
        self._covered, self._held = self._held, {}

    def end_nodes(self) -> None:
        """They have been."""
        covered, self._covered = self._covered or {}, None
        self._producer.fence()
        for event in covered.values():
            self._producer.send(event)


def _asks_of_nodes(event: PodEvent) -> bool:
    shape = event.shape
    if event.node or event.ended or shape is None:
        return False
    return bool(shape.claims or shape.exclusive_volumes)  # rivals for one must stay in order
