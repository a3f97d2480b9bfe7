"""What the pool and its queues are entitled to, hold and wait for, from the rounds' rows."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from fairtide.model.latest_rows import fold_rows
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import PodState, QueueRow, Report, Row, ShareRow


@dataclass(frozen=True, eq=False)
class QueueFigures:
    """As of one round. Rows are by the queue's path."""

    report: Report = field(default_factory=Report)
    queues: Mapping[str, QueueRow] = field(default_factory=dict)
    shares: Mapping[str, ShareRow] = field(default_factory=dict)

    @cached_property
    def waiting_pods(self) -> Counter[str]:
        """A parent has those of its leaves."""
        waiting = Counter[str]()
        for row in self.queues.values():
            path = row.name
            while path and (count := row.pods.get(PodState.WAITING)):
                waiting[path] += count
                path = path.rpartition(".")[0]
        return waiting


class QueueFollower:
    def __init__(self) -> None:
        self._report = Report()
        self._queues: dict[str, QueueRow] = {}
        self._shares: dict[str, ShareRow] = {}

    def note(self, record: RoundRecord, rows: Sequence[Row]) -> None:
        self._report = record.report
        fold_rows(self._queues, QueueRow, rows, refresh=record.refresh)
        fold_rows(self._shares, ShareRow, rows, refresh=record.refresh)

    def figures(self) -> QueueFigures:
        """A copy, which another thread may read."""
        return QueueFigures(self._report, dict(self._queues), dict(self._shares))
