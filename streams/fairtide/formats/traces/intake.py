"""What became of a file's rows: how many were skipped or adjusted, and why."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Generic, TypeVar

import msgspec

from fairtide.model.reasons import Explained


class TraceFormat(StrEnum):
    """Whose file it is."""

    FAIRTIDE = "fairtide"
    SLURM = "slurm"
    SWF = "swf"
    ALIBABA = "alibaba"


class Skip(Explained):
    """Why a row is no job."""

    STEP = "job-step", "a step runs inside its job's allocation"
    PENDING = "pending", "the job was still pending, so it has no run time"
    NEVER_STARTED = "never-started", "the job ended without starting, so it has no run time"
    ARRAY_RANGE = "array-range", "a range of an array's tasks that hadn't started"
    REPEATED = "repeated", "another row records the same run"
    PARTIAL_RUN = "partial-run", "a part of a run that another row covers"
    NO_TIME = "no-time", "the job's submission or run time isn't recorded"
    NO_PROCESSORS = "no-processors", "the job's processors aren't recorded"
    BROKEN = "broken-row", "it is cut short, or the rest of a text of several lines"
    AMBIGUOUS = "ambiguous-row", "delimiters in its texts leave its columns in doubt"


class Adjustment(Explained):
    """How a job is simulated otherwise than its row says."""

    HELD = "held", "arrival and wait count from when a hold or dependency ended"
    STILL_RUNNING = "still-running", "not ended when the file was written, so run only that far"
    RUN_AGAIN = "run-again", "an id that came before, as after a requeue, gets #2, #3 and so on"
    EARLY_START = "early-start", "started before submission, so arriving then with no recorded wait"
    OVERRAN = "overran-limit", "ran past the time limit, which is raised to the run time"
    NO_ACCOUNT = "no-account", "no account is recorded, so the queue is default"
    RENAMED_QUEUE = "renamed-queue", "the queue's name has _ for each dot or parenthesis"
    OTHER_CLUSTER = "other-cluster", "of another cluster than the first job, but on the same nodes"
    OTHER_TRES = "other-tres", "licences, and generic resources other than GPUs, are left out"
    NO_MEMORY = "no-memory", "memory is left out, since the nodes give none"
    ANY_GPU = "any-gpu", "no node has the type of GPU, so any will do"
    NO_TIMES = "no-times", "the file has no times, so all arrive at once and run for an hour"


_Reason = TypeVar("_Reason", Skip, Adjustment)


class Count(msgspec.Struct, Generic[_Reason]):
    """The rows or jobs that one reason applies to."""

    reason: _Reason
    count: int
    first_line: int


class Intake(msgspec.Struct, frozen=True, kw_only=True):
    """How a jobs file was read."""

    format: TraceFormat
    rows: int
    jobs: int  # the rows that weren't skipped, with a heterogeneous job's as one
    skipped: list[Count[Skip]]
    adjusted: list[Count[Adjustment]]


class Tally:
    """Counts while a file is read."""

    def __init__(self) -> None:
        self.rows = 0
        self._skipped: dict[Skip, Count[Skip]] = {}
        self._adjusted: dict[Adjustment, Count[Adjustment]] = {}

    def skip(self, reason: Skip, line: int) -> None:
        """Count a row that is no job."""
        self._skipped.setdefault(reason, Count(reason, 0, line)).count += 1

    def adjust(self, reason: Adjustment, line: int) -> None:
        """Count a job that differs from its row."""
        self._adjusted.setdefault(reason, Count(reason, 0, line)).count += 1

    def intake(self, trace_format: TraceFormat, jobs: int) -> Intake:
        """The counts so far."""
        return Intake(
            format=trace_format,
            rows=self.rows,
            jobs=jobs,
            skipped=_commonest_first(self._skipped),
            adjusted=_commonest_first(self._adjusted),
        )


def _commonest_first(counts: Mapping[_Reason, Count[_Reason]]) -> list[Count[_Reason]]:
    return sorted(counts.values(), key=lambda each: -each.count)
