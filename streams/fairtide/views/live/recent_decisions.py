"""The latest rounds' decisions, as many as Redis is to hold."""

from collections import deque
from collections.abc import Sequence
from contextlib import closing

from msgspec.json import encode

from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from fairtide.model.changes import Change
from fairtide.model.rounds import RoundRecord
from fairtide.views.live.publisher import Update
from fairtide.views.live.store import Key
from fairtide.views.query import MAX_ROUNDS
from fairtide.views.reading.rounds import records_before
from fairtide.views.round_details import decided_in, decision_count

DECISIONS_KEPT = 50_000


class RecentDecisions:
    """A round is kept whole or not at all."""

    def __init__(self) -> None:
        self.by_round: dict[str, bytes] = {}  # each a `Decided`
        self._counts: deque[tuple[int, int]] = deque()  # with each round's number, the oldest first
        self._total = 0

    def read_back(self, log: Log, end: int, update: Update) -> None:
        """Start with the rounds before a position."""
        start, total, newest = end, 0, 0
        with closing(records_before(log, end)) as records:
            for offset, _, record in records:
                newest, count = newest or record.number, decision_count(record.report)
                total += count if count <= DECISIONS_KEPT else 0
                if total > DECISIONS_KEPT or record.number <= newest - MAX_ROUNDS:
                    break
                start = offset
        with closing(RoundReader(log, start, parts=[Topic.DECISIONS])) as reader:
            for whole in reader.read(end):
                is_kept = decision_count(whole.record.report) <= DECISIONS_KEPT
                self.take(whole.record, whole.changes() if is_kept else (), update)

    def take(self, record: RoundRecord, changes: Sequence[Change], update: Update) -> None:
        fields, counts = update.fields[Key.DECISIONS], self._counts
        if 0 < (count := decision_count(record.report)) <= DECISIONS_KEPT:
            field = str(record.number)
            fields[field] = self.by_round[field] = encode(decided_in(changes))
            counts.append((record.number, count))
            self._total += count
        while counts and (
            self._total > DECISIONS_KEPT or counts[0][0] <= record.number - MAX_ROUNDS
        ):
            number, count = counts.popleft()
            self._total -= count
            fields[str(number)] = None
            del self.by_round[str(number)]
