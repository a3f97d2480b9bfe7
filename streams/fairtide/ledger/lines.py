"""Lines of waiting pods, and lanes of placed ones."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

from fairtide.model.shape import digest_of

if TYPE_CHECKING:
    from fairtide.ledger.gangs import Gang
    from fairtide.ledger.peers import Watch
    from fairtide.ledger.pods import Pod
    from fairtide.ledger.profiles import Blocked, Profile
    from fairtide.ledger.queues import Queue

# What sorts a pod in its line or lane, then its id, and last the pod, which so never compares.
Entry = tuple[Any, ...]


class LineKey(NamedTuple):
    """All that a round reads of a waiting pod, apart from its age."""

    queue: Queue
    profile: Profile
    cluster: str
    namespace: str
    gang: Gang | None
    watches: tuple[Watch, ...]
    restrained: bool  # it was preempted, and so takes only victims of lower priority
    patient: bool  # its last victims are slow to go, so it takes no more for now
    pause: Blocked | None
    held_as: str  # a pod with a hold stands in a line of its own


class Line:
    """Waiting pods that the rules can't tell apart, so that one verdict serves them all."""

    __slots__ = ("_id", "blocked", "entries", "key")

    def __init__(self, key: LineKey) -> None:
        self.key = key
        self.entries: list[Entry] = []  # by seniority, and never empty between rounds
        self.blocked = (
            key.queue.problem
            or key.profile.blocked
            or key.queue.refusal(
                key.namespace, key.profile.shape.priority_class, key.profile.priority
            )
            or key.pause
        )
        self._id = ""

    @property
    def id(self) -> str:
        """The same on every machine."""
        if not self._id:
            key = self.key
            self._id = digest_of(
                (
                    key.queue.label,
                    key.profile.shape.key,
                    key.cluster,
                    key.namespace,
                    key.gang.id if key.gang else "",
                    [watch.key for watch in key.watches],
                    key.restrained,
                    key.patient,
                    key.pause,
                    key.held_as,
                )
            )
        return self._id

    @property
    def oldest(self) -> Pod:
        """The pod at its head."""
        pod: Pod = self.entries[0][-1]
        return pod


class Lane:
    """A gang's placed members by age, or a leaf's other placed pods of one profile by start."""

    __slots__ = ("entries", "key", "queue", "rank", "youngest")

    def __init__(self, queue: Queue, rank: int, key: Gang | Profile) -> None:
        self.queue, self.rank, self.key = queue, rank, key
        self.entries: list[Entry] = []
        self.youngest: Entry = ()  # a seniority that none of its pods passes, once asked for

    def may_have_younger(self, seniority: Entry) -> bool:
        """False only if no pod of it is younger."""
        self.youngest = self.youngest or max([entry[-1].seniority for entry in self.entries])
        return self.youngest > seniority
