"""Whether a live pool's last round is all there is. An idle pool writes none, so age can't tell."""

from time import monotonic

from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from fairtide.model.rounds import RoundRecord


class StallWatch:
    """A scheduler that runs makes a round as soon as an event arrives or its deadline comes."""

    def __init__(self) -> None:
        self._round = 0
        self._since_s: float | None = None

    def stalled_ms(self, last: RoundRecord, reader: RoundReader, now_ms: int) -> int:
        """For how long the next round has been seen to be due. Doesn't wait."""
        if last.number != self._round:
            self._round, self._since_s = last.number, None
        if self._since_s is None:
            is_overdue = last.next_deadline_ms is not None and last.next_deadline_ms <= now_ms
            unread = (
                reader.topics[Topic(span.topic)].has_records(span.end) for span in last.inputs
            )
            self._since_s = monotonic() if is_overdue or any(unread) else None
        return 0 if self._since_s is None else int((monotonic() - self._since_s) * 1000)
