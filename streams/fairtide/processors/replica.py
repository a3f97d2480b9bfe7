"""The ledger as the log has it: the latest snapshot, and then each recorded round."""

from collections.abc import Collection, Iterator

from fairtide.core import ENGINE_REVISION, Pulse, no_pulse
from fairtide.log.codec import Codec
from fairtide.log.contract import Damaged, Log
from fairtide.log.rounds import PARTS, RoundReader, WholeRound, find_snapshot
from fairtide.log.topics import Topic
from fairtide.model.rounds import RoundRecord
from fairtide.processors.step import State

# The cost of recovering a round, in units of one event folded.
_WORK_OF_A_ROUND = 5
_ROWS_IN_A_UNIT = 4


class SnapshotMark:
    """Where the latest snapshot is, and how much work a recovery would have after loading it."""

    def __init__(self) -> None:
        self.offset: int | None = None
        self.records = 0
        self.work_since = 0

    def note(self, offset: int, record: RoundRecord) -> None:
        if record.snapshot:
            self.offset, self.records, self.work_since = offset, record.snapshot_records, 0
        else:
            self.work_since += _WORK_OF_A_ROUND + sum(span.count for span in record.inputs)
            self.work_since += record.decisions.count + record.rows.count // _ROWS_IN_A_UNIT


class Replica:
    """Follows a pool's rounds, and never decides. `state.ledger` is the ledger so far.

    It starts from the latest snapshot, or the latest before position `before` of `rounds`. After
    an `Unavailable`, following may go on. `parts` are as for `RoundReader`.
    """

    def __init__(
        self,
        log: Log,
        *,
        before: int | None = None,
        parts: Collection[Topic] = PARTS,
        pulse: Pulse = no_pulse,
    ) -> None:
        start = find_snapshot(log, before)
        self.state = State(Codec(log))
        self.snapshot = SnapshotMark()
        self.reader = RoundReader(log, start, parts=parts, codec=self.state.codec)
        self.ahead = False  # a leader has put a round in `state` that the log may lack
        self._log = log
        self._pulse = pulse
        self._unapplied: WholeRound | None = None

    def follow(self, end: int | None = None) -> Iterator[WholeRound]:
        """Apply the rounds up to a position (by default, the present end), yielding after each."""
        if self._unapplied:
            yield self._apply(self._unapplied)
        for whole in self.reader.read(end):
            yield self._apply(whole)
        if self.state.last is None and self._log.span(Topic.ROUNDS).start:
            raise Damaged("rounds have been trimmed, and no snapshot is left to start from")

    @property
    def awaits_restore(self) -> bool:
        """Whether a restore has begun, and has yet to commit its link."""
        torn = self.reader.torn
        return self.state.last is None and torn is not None and bool(torn.restored_from)

    def catch_up(self) -> None:
        for _ in self.follow():
            pass

    def close(self) -> None:
        self.reader.close()

    def _apply(self, whole: WholeRound) -> WholeRound:
        record = whole.record
        self._unapplied = whole
        # Another revision may fold events otherwise, so its snapshots are the truth. A cold start
        # and a replay load them too, and all three must hand the same ledger to the next round.
        if record.snapshot and (
            self.state.last is None or record.engine_revision != ENGINE_REVISION
        ):
            self.state = State.from_snapshot(whole, pulse=self._pulse)
        elif record.previous_hash != self.state.hash:
            raise Damaged(f"round {record.number} has no snapshot to start from")
        else:
            if record.schemas_end > whole.codec.schemas_end:
                whole.codec.refresh(record.schemas_end)
            self.state.apply(whole, self.reader.inputs(record), pulse=self._pulse)
        self._unapplied = None
        self.snapshot.note(whole.offset, record)
        return whole
