"""The placements that wait for a `Ready` record, which names one only by its id."""

from collections.abc import Generator
from contextlib import closing

from fairtide.log.contract import Log
from fairtide.log.rounds import BadRound, WholeRound
from fairtide.log.topics import Topic
from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.rounds import Fragment

_REMEMBERED_CLAIMS = 200_000


class Claims:
    def __init__(self, log: Log) -> None:
        self._log = log
        self._claims: dict[str, Decision] = {}  # by id

    def remember(self, change: Change) -> None:
        if isinstance(change, Decision) and change.kind is Kind.PLACED and not change.ready:
            if len(self._claims) >= _REMEMBERED_CLAIMS:
                self._claims.clear()  # most were withdrawn, and the rest can be looked up
            self._claims.setdefault(change.id, change)

    def take(self, decision_id: str, whole: WholeRound) -> Decision:
        """The placement that a `Ready` names, which may lie before where this reader began."""
        if decision_id in self._claims:
            return self._claims.pop(decision_id)
        found: Decision | None = None
        with closing(self._earlier_changes(whole)) as changes:
            for change in changes:
                if found and change.round < found.round:  # by now its whole gang is remembered
                    break
                self.remember(change)
                found = self._claims.get(decision_id)
        if found is None:
            raise BadRound(whole.record.number, f"decision {decision_id} is no longer in the log")
        return self._claims.pop(decision_id)

    def _earlier_changes(self, whole: WholeRound) -> Generator[Change, None, None]:
        """Newest first, so a round's true changes come before those of a torn attempt at it."""
        codec, end = whole.codec, whole.envelope.spans[Topic.DECISIONS].start
        slices: list[bytes] = []
        with closing(self._log.read_backwards(Topic.DECISIONS, end)) as messages:
            for message in messages:
                record = codec.decode(message.value, Change | Fragment)
                if slices and (not isinstance(record, Fragment) or record.last):
                    yield codec.decode(b"".join(reversed(slices)), Change)
                    slices = []
                if not isinstance(record, Fragment):
                    yield record
                elif record.last or slices:
                    slices.append(record.data)
        if slices:
            yield codec.decode(b"".join(reversed(slices)), Change)
