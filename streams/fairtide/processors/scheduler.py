"""The leading scheduler of one pool, over any log and any clock.

    scheduler = Scheduler(log, clock_ms=lambda: now_ms, read_back=False)   # as a simulation would
    log.append(Topic.JOBS, [Message(encode(event))])
    while step := scheduler.step():       # None once there is nothing to do
        step.changes, step.rows, step.rejects, step.record    # as committed
    scheduler.next_deadline_ms            # step again by then, even without input
    scheduler.close()

After any `LogError`, close it and make another. Its replica can serve again unless it is `ahead`.
"""

import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from typing import NamedTuple

from fairtide.core import ENGINE_REVISION, LedgerView, Pulse, SnapshotDraft, no_pulse
from fairtide.formats.times import format_time, wall_clock_ms
from fairtide.log import commits
from fairtide.log.contract import CommitUnknown, Log, LogError, Span, Unavailable
from fairtide.log.links import UNFINISHED
from fairtide.log.topics import Topic
from fairtide.model.rounds import RoundEnvelope, RoundRecord
from fairtide.processors.intake import Intake
from fairtide.processors.leader_clock import LeaderClock
from fairtide.processors.replica import Replica
from fairtide.processors.step import Step

MAX_BATCH_RECORDS = 50_000
MAX_BATCH_BYTES = 64 << 20
MIN_SNAPSHOT_WORK = 20_000
# A round encodes so many records of a coming snapshot, and more for each event that it read.
_DRAFT_RECORDS = 250
_DRAFT_RECORDS_AN_EVENT = 2

logger = logging.getLogger("fairtide")


def refuse_later_revision(record: RoundRecord | None) -> None:
    """Revisions never fall, so that no forger can name an old one to escape replay."""
    if record and record.engine_revision > ENGINE_REVISION:
        raise LogError(
            f"round {record.number} was made by engine revision {record.engine_revision}, and this "
            f"release has {ENGINE_REVISION}, so it can't lead this pool; upgrade it"
        )


class _Written(NamedTuple):
    number: int
    hash: str
    end: int  # in `rounds`


class Scheduler:
    """Making one fences every earlier leader, and recovers from the log.

    A standby passes the `replica` that it has kept warm, and may follow with it again afterwards.
    `read_back` checks that each round landed whole, before the next is written; while input waits,
    that next one is decided first. Turn it off only on a local log, which can't tear a round. With
    `steady_ms`, a clock that never jumps, `clock_ms` is checked against the brokers' time. `pulse`
    is called whenever work has progressed.
    """

    def __init__(
        self,
        log: Log,
        clock_ms: Callable[[], int] = wall_clock_ms,
        *,
        steady_ms: Callable[[], int] | None = None,
        pulse: Pulse = no_pulse,
        replica: Replica | None = None,
        read_back: bool = True,
        max_batch_records: int = MAX_BATCH_RECORDS,
        min_snapshot_work: int = MIN_SNAPSHOT_WORK,
    ) -> None:
        self._pool, self._clock_ms, self._pulse = log.pool, clock_ms, pulse
        with ExitStack() as stack:
            self._writer = log.lead()  # first, since only then is the end of the log final
            stack.callback(self._writer.close)
            commits.settle_leftovers(log, self._writer)
            if replica is None:
                replica = Replica(log, pulse=pulse)
                stack.callback(replica.close)
            self._replica = replica
            replica.catch_up()
            refuse_later_revision(replica.state.last)
            if replica.awaits_restore:
                raise Unavailable(UNFINISHED)
            if replica.state.last is None:
                commits.refuse_lost_rounds(log, replica.state.codec)
            self._checked_clock = None
            if steady_ms:
                broker_ms = self._writer.broker_time_ms
                self._checked_clock = LeaderClock(log, clock_ms, steady_ms, broker_ms)
            replica.state.codec.register()
            self._mend_last_commit(log)
            self._resources = stack.pop_all()
        positions, readers = replica.state.positions, replica.reader.topics
        self._intake = Intake(log, readers, positions, max_batch_records, MAX_BATCH_BYTES)
        self._state, self._snapshot, self._reader = replica.state, replica.snapshot, replica.reader
        self._read_back = read_back
        self._min_snapshot_work = min_snapshot_work
        self._finished = False
        self._draft: SnapshotDraft | None = None
        self._is_new = True
        self._unconfirmed: _Written | None = None

    @property
    def ledger(self) -> LedgerView:
        """The ledger after the last round."""
        return self._replica.state.ledger

    @property
    def confirmed_round(self) -> int:
        """The last round that is known to have landed whole."""
        return self.ledger.round - bool(self._unconfirmed)

    @property
    def next_deadline_ms(self) -> int | None:
        """When a round is due even without input. After a tear or an upgrade, it is at once."""
        last = self._state.last
        if self._is_new and self._reader.torn:
            return self.ledger.now_ms
        if last is None:
            return None
        return last.next_deadline_ms if last.engine_revision == ENGINE_REVISION else last.time_ms

    def lag(self) -> dict[Topic, int]:
        """About how many offsets of each input topic are unread."""
        return self._intake.lag()

    def held_s(self) -> dict[Topic, float]:
        """For how long an open transaction has held back each input topic; 0 if none does."""
        return self._intake.held_s()

    def step(self, wait_s: float = 0.0) -> Step | None:
        """Commit one round, if there is input or a deadline has come. Waits that long for input."""
        if self._finished:
            raise LogError("this scheduler has stopped; make another to recover from the log")
        self._finished = True  # and so it stays, if anything raises
        step = self._step(wait_s)
        self._finished = False
        return step

    def close(self) -> None:
        self._finished = True
        self._resources.close()

    def _mend_last_commit(self, log: Log) -> None:
        replica = self._replica
        void = commits.void_orphans(
            log,
            self._writer,
            replica.reader,
            engine_revision=ENGINE_REVISION,
            time_ms=self._now_ms(),
            snapshot_offset=replica.snapshot.offset,
        )
        self._follow_past(void)
        self._follow_past(commits.repeat_shown_round(self._writer, replica.reader))
        if replica.reader.shown:
            raise CommitUnknown(f"round {self.ledger.round + 1} was torn once more")

    def _follow_past(self, record: Span | None) -> None:
        if record:
            self._replica.catch_up()
            if self._replica.reader.position < record.end:
                raise CommitUnknown("the record that mends the last commit was aborted")

    def _now_ms(self) -> int:
        """Before the ledger's time only to turn that back, which takes a checked clock."""
        if self._checked_clock:
            return self._checked_clock.now_ms(self.ledger.now_ms)
        return max(self._clock_ms(), self.ledger.now_ms)

    def _step(self, wait_s: float) -> Step | None:
        if wait_s and not self._unconfirmed:
            arrived = self._intake.wait(min(wait_s, self._seconds_to_deadline()))
            if not arrived and self._seconds_to_deadline():
                return None
        inputs, complete = self._intake.take()
        if not inputs and self._seconds_to_deadline():
            self._confirm()
            return None
        state = self._state
        schemas_end = state.codec.refresh()
        now_ms, last_ms = self._now_ms(), self.ledger.now_ms
        self._pulse()
        self._replica.ahead = True
        # A range of rounds starts at a snapshot, so one lets readers leave a wrong clock behind.
        snapshot = now_ms < last_ms or self._prepare_snapshot(sum(map(len, inputs.values())))
        step = state.step(
            inputs,
            now_ms,
            schemas_end=schemas_end,
            refresh=state.needs_refresh,
            snapshot=snapshot,
            draft=self._draft,
            decide=complete,
            pulse=self._pulse,
        )
        if snapshot:
            self._draft = None
        self._pulse()
        started_ns = time.perf_counter_ns()
        self._commit(step)
        self._is_new = False
        # Brokers show a commit only some time after they accept it, which input needn't wait for.
        if self._unconfirmed and not self._intake.wait(0):
            self._confirm()
        step.timings_us["commit"] = (time.perf_counter_ns() - started_ns) // 1000
        if now_ms < last_ms:
            logger.warning(
                "pool %s: round %d turns its time back from %s to %s, "
                "since this machine's clock and Kafka's are both behind it",
                *(self._pool, step.record.number, format_time(last_ms), format_time(now_ms)),
            )
        return step

    def _seconds_to_deadline(self) -> float:
        now_ms, deadline_ms = self._now_ms(), self.next_deadline_ms
        if now_ms < self.ledger.now_ms:
            return 0
        return float("inf") if deadline_ms is None else max(0, deadline_ms - now_ms) / 1000

    def _prepare_snapshot(self, events: int) -> bool:
        """Whether this round has one."""
        last = self._state.last
        if last is None or last.engine_revision != ENGINE_REVISION:
            return True
        if self._is_new:  # the pool has waited long enough for this round
            return False
        # Sooner would make recovery quicker, but snapshots a larger part of all work and storage.
        if self._snapshot.work_since < max(self._min_snapshot_work, 2 * self._snapshot.records):
            return False
        self._draft = self._draft or self._state.draft_snapshot()
        return self._draft.advance(_DRAFT_RECORDS + _DRAFT_RECORDS_AN_EVENT * events)

    def _commit(self, step: Step) -> None:
        envelope = RoundEnvelope(
            record=step.encoded_record,
            hash=step.hash,
            snapshot_offset=self._snapshot.offset,
            timings_us=step.timings_us,
            work=step.work,
        )
        reader = self._reader if self._read_back else None
        self._confirm()
        offset, end = commits.commit_round(self._writer, step.values, envelope, reader)
        self._pulse()
        self._snapshot.note(offset, step.record)
        if reader:
            self._unconfirmed = _Written(step.record.number, step.hash, end)

    def _confirm(self) -> None:
        """Read back the round written last, if that is still to do."""
        if (written := self._unconfirmed) is None:
            return
        if [each.hash for each in self._reader.read(written.end)] != [written.hash]:
            raise CommitUnknown(f"round {written.number} was torn, and will be made again")
        self._unconfirmed = None
        self._replica.ahead = self.ledger.round > written.number
