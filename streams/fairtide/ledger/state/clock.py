"""The ledger's time."""

from collections import deque
from dataclasses import dataclass, field

from fairtide.model.policy import MINUTE_MS
from fairtide.model.state import ClockState, Evictions, Memory

# Clocks that differ by no more are taken to agree.
MAX_SKEW_MS = MINUTE_MS


@dataclass(slots=True)
class Clock:
    """The round, its time, and what is counted by them."""

    round: int = 0
    now_ms: int = 0
    progress_round: int = 0
    finished_ms: int | None = None  # when a pod last did
    evictions: deque[Evictions] = field(default_factory=deque)  # of the last minute

    def advance(self, number: int, now_ms: int) -> None:
        """Enter a round. Time stands still for a clock that is behind."""
        self.round = number
        self.now_ms = max(self.now_ms, now_ms)
        while self.evictions and self.evictions[0].time_ms + MINUTE_MS <= self.now_ms:
            self.evictions.popleft()

    def note_progress(self) -> None:
        """A pod finished, or the nodes or policy changed: preemption may have a new outcome."""
        self.progress_round = self.round

    def note_eviction(self) -> None:
        """Count a pod preempted for a claimant."""
        count = 1
        if self.evictions and self.evictions[-1].time_ms == self.now_ms:
            count += self.evictions.pop().count
        self.evictions.append(Evictions(self.now_ms, count))

    def restrains(self, memory: Memory | None) -> bool:
        """Whether a pod with this memory still takes only victims of lower priority."""
        return memory is not None and (
            self.now_ms < memory.until_ms or self.progress_round <= memory.round
        )

    def record(self) -> ClockState:
        """Its state, for a snapshot."""
        return ClockState(
            round=self.round,
            time_ms=self.now_ms,
            progress_round=self.progress_round,
            evictions=tuple(self.evictions),
            finished_ms=self.finished_ms,
        )

    def restore(self, state: ClockState) -> None:
        """Take a snapshot's state."""
        self.round, self.now_ms, self.finished_ms = state.round, state.time_ms, state.finished_ms
        self.progress_round, self.evictions = state.progress_round, deque(state.evictions)
