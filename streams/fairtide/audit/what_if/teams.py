"""A log's jobs while it is being read: each a team of tracks."""

from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.model.events import PodEvent
from fairtide.simulation.history import JobRecord


class Terms(NamedTuple):
    """What a gang needs in order to start."""

    minimum: int
    roles: dict[str, int]


@dataclass(eq=False, slots=True)
class Team:
    """A gang or a single pod: one job of the workload."""

    record: JobRecord
    gang_name: str = ""
    terms: Terms | None = None
    tracks: dict["Track", None] = field(default_factory=dict)  # in the order of their arrival
    running: int = 0  # of its pods, without placeholders
    running_since_ms: int | None = None  # its latest start
    kept_since_ms: int | None = None  # when a placeholder last began to keep room for it


@dataclass(eq=False, slots=True)
class Track:
    """A pod together with its replacements, which the simulator runs as one."""

    team: Team
    event: PodEvent  # as it is to be submitted
    pod_id: str  # of its latest pod
    after_start_ms: int | None = None  # how long its team had been running when it came
    began_ms: int | None = None  # its latest run
    kept_since_ms: int | None = None  # when room began to be kept for that run
    last_run: int | None = None  # its index in the history
    longest_ms: int = 0  # of its runs
    end_ms: int | None = None
    finished: bool = False
    timed_out: bool = False
    handed_over: bool = False
    was_queued: bool = False  # by Kueue or Volcano, since its event's time

    def date_from(self, earlier: PodEvent) -> None:
        """Have it submitted when that was."""
        self.event = replace(self.event, time_ms=earlier.time_ms, created_ms=earlier.created_ms)
        self.after_start_ms, self.was_queued = None, True

    @property
    def is_placeholder(self) -> bool:
        return self.event.shape is not None and self.event.shape.placeholder

    @property
    def role(self) -> str:
        return self.event.shape.role if self.event.shape else ""
