"""Teams' jobs that were told to stop, and haven't been reported stopped.

Such a job counts against its node but not its queue, and nothing makes a team stop it. So a team
that never answered could take the whole pool, past its limit and its share, a job at a time.
"""

from collections import Counter

from fairtide.ledger.index.waiting import WaitingIndex
from fairtide.ledger.state.objects import STUCK, Pod
from fairtide.ledger.state.profiles import Blocked
from fairtide.ledger.state.queues import Queue
from fairtide.model.reasons import Wait

_OVERDUE = Blocked(Wait.NOT_STOPPING, "are past preemption.eviction_deadline_seconds")


class UnstoppedJobs:
    """A leaf starts no job while any of these is stuck, or they alone fill one of its limits."""

    def __init__(self, waiting: WaitingIndex) -> None:
        self.pods: dict[Pod, tuple[Queue, Counter[str], bool]] = {}  # each as it was counted
        self._waiting = waiting
        self._held: dict[Queue, Counter[str]] = {}
        self._stuck = Counter[Queue]()
        self._changed: dict[Queue, None] = {}

    def add(self, pod: Pod, leaf: Queue) -> None:
        """It is on a node, and no longer stays."""
        request, is_stuck = Counter(pod.profile.request), pod.presence is STUCK
        self.pods[pod] = leaf, request, is_stuck
        self._held.setdefault(leaf, Counter()).update(request)
        self._stuck[leaf] += is_stuck
        self._changed[leaf] = None

    def remove(self, pod: Pod) -> None:
        """It has changed, or gone."""
        leaf, request, is_stuck = self.pods.pop(pod)
        self._held[leaf] -= request
        self._stuck[leaf] -= is_stuck
        self._changed[leaf] = None

    def review(self) -> None:
        """Close or open the lines of the leaves that changed."""
        for leaf in self._changed:
            if (stall := self._stall(leaf)) != leaf.stall:
                leaf.stall = stall
                self._waiting.readmit(leaf)
        self._changed.clear()

    def _stall(self, leaf: Queue) -> Blocked | None:
        if self._stuck[leaf]:
            return _OVERDUE
        for queue in leaf.path:
            if any(self._held[leaf][name] >= max(1, most) for name, most in queue.limit.items()):
                return Blocked(Wait.NOT_STOPPING, f"fill a limit of {queue.name}")
        return None
