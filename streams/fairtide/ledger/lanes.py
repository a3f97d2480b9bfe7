"""Lanes: placed pods, in the order in which a search for victims wants them."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fairtide.ledger.entries import Entry, merge

if TYPE_CHECKING:
    from fairtide.ledger.gangs import Gang
    from fairtide.ledger.pods import Pod
    from fairtide.ledger.profiles import Profile
    from fairtide.ledger.queues import Queue


class Lane:
    """A gang's placed members by age, or a leaf's other placed pods of one profile by start.

    A pod gets its entry only when someone looks, which a standby or a pool with room never does.
    """

    __slots__ = ("_youngest", "entries", "key", "queue", "rank", "unsorted")

    def __init__(self, queue: Queue, rank: int, key: Gang | Profile) -> None:
        self.queue, self.rank, self.key = queue, rank, key
        self.entries: list[Entry] = []
        self.unsorted: dict[Pod, str] = {}  # each with its node's id
        self._youngest: Entry = ()  # a seniority that none of the entries passes, once asked for

    def in_order(self) -> list[Entry]:
        """All its pods. An entry starts with the pod's start (0 in a gang) and its age."""
        if self.unsorted:
            new: list[Entry] = []
            for pod, node_id in self.unsorted.items():
                # Among equals, a node's pods lie together, so that a search for victims ends soon.
                since_ms, place = (0, "") if pod.gang else (pod.work_since_ms, node_id)
                pod.entry = (since_ms, pod.age_ms, place, pod.event.name, pod.id, pod)
                new.append(pod.entry)
            merge(self.entries, new)
            if self._youngest:
                self._youngest = max(self._youngest, *[pod.seniority for pod in self.unsorted])
            self.unsorted.clear()
        return self.entries

    def may_have_younger(self, seniority: Entry) -> bool:
        """False only if no pod of it is younger."""
        entries = self.in_order()
        self._youngest = self._youngest or max([entry[-1].seniority for entry in entries])
        return self._youngest > seniority
