"""Lines: waiting pods that the rules can't tell apart, so that one verdict serves them all."""

from typing import Any, NamedTuple

from fairtide.ledger.containers.entries import Entry
from fairtide.ledger.state.profiles import Blocked, Profile
from fairtide.ledger.state.queues import Queue
from fairtide.ledger.state.selections import Selection
from fairtide.ledger.state.time_limits import handicap_ms
from fairtide.model.events import NO_CLUSTER
from fairtide.model.policy import OrderPolicy
from fairtide.model.shape import digest_of


class LineKey(NamedTuple):
    """All that a round reads of a waiting pod, apart from its age."""

    queue: Queue
    profile: Profile
    cluster: str
    namespace: str
    gang_id: str
    selections: tuple[Selection[Any], ...]
    restrained: bool  # it was preempted, and so takes only victims of lower priority
    patient: bool  # its last victims are slow to go, so it takes no more for now
    was_guest: bool
    pause: Blocked | None
    held_as: str  # a pod with a hold stands in a line of its own

    @property
    def blocked(self) -> Blocked | None:
        """Why such pods wait, whatever room there is."""
        queue, profile = self.queue, self.profile
        return (
            queue.problem
            or profile.blocked
            or queue.refusal(self.namespace, profile.class_name, profile.priority)
            or queue.time_limits.refusal(profile.shape)
            or self.pause
            or (queue.stall if self.cluster == NO_CLUSTER else None)
        )


class Line:
    """Never empty between rounds."""

    __slots__ = ("_id", "blocked", "entries", "handicap_ms", "key", "limit_seconds")

    def __init__(self, key: LineKey, order: OrderPolicy) -> None:
        self.key = key
        self.entries: list[Entry] = []  # by seniority
        self._id = ""
        self.admit(order)

    def admit(self, order: OrderPolicy) -> None:
        """Work out what the policy says of its pods."""
        key = self.key
        self.blocked = key.blocked
        self.limit_seconds = key.queue.time_limits.expected_seconds(key.profile.shape)
        self.handicap_ms = handicap_ms(order, self.limit_seconds)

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
                    key.gang_id,
                    [selection.key for selection in key.selections],
                    key.restrained,
                    key.patient,
                    key.pause,
                    key.held_as,
                    *[True] * key.was_guest,  # so that other lines keep the ids in stored rows
                )
            )
        return self._id
