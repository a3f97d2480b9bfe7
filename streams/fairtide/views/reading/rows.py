"""What a log's rows tell without its ledger, which takes seconds to rebuild in a large pool.

Rows are absolute, so of each queue, line or node only the last is decoded.
"""

from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import groupby, islice
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.core import Core
from fairtide.log.codec import Codec
from fairtide.log.contract import Log, Record
from fairtide.log.ranges import envelopes
from fairtide.log.rounds import BadRound, RoundReader, WholeRound, find_snapshot
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import Event
from fairtide.model.policy import Policy
from fairtide.model.rounds import RoundRecord, tally_of
from fairtide.model.rows import LineRow, NodeRow, NodeTypeRow, QueueRow, ShareRow
from fairtide.views.board import Board
from fairtide.views.history import Frame, frame_of, thinned
from fairtide.views.query import MAX_POINTS
from fairtide.views.reading.rounds import end_in, snapshot_for
from fairtide.views.reading.sieve import RawRows, Sieve, is_deleted

# Passing over so many rows takes about as long as loading one record of a snapshot.
_ROWS_FOR_A_RECORD = 10


def rounds_with_rows(
    log: Log, start: int | None, end: int
) -> Generator[tuple[RoundRecord, list[bytes]], None, None]:
    """Each with its messages in `ledger`, up to a position after a whole round. It reads no more.

    The rows are checked against their round, but the chain of rounds is left to `RoundReader`.
    """
    with ExitStack() as stack:
        messages: Iterator[Record] | None = None
        for _, attempts in groupby(envelopes(log, start, end), lambda entry: entry[2].number):
            *_, (_, envelope, record) = attempts  # the others were torn
            values = []
            if span := envelope.spans.get(Topic.LEDGER):
                messages = messages or stack.enter_context(
                    closing(log.read(Topic.LEDGER, span.start, end_in(log, Topic.LEDGER, end)))
                )
                own = (each.value for each in messages if each.offset >= span.start)
                values = list(islice(own, record.rows.count))
            if tally_of(values) != record.rows:
                raise BadRound(record.number, "its rows don't match their count and digest")
            yield record, values


class RecentRows:
    """Those from a snapshot up to a position, which include all but the nodes' and the pods'."""

    def __init__(self, log: Log, end: int) -> None:
        self.board = Board()
        self._log, self._sieve = log, Sieve(Codec(log))
        self._start = snapshot_for(log, end)
        self._nodes: RawRows = {}
        self._ledger_records = 0
        rows: RawRows = {}
        last, is_whole = None, False
        for last, messages in rounds_with_rows(log, self._start, end):
            self._ledger_records += last.snapshot_records + sum(each.count for each in last.inputs)
            rows, is_whole = ({}, True) if last.refresh else (rows, is_whole)
            rows |= self._sieve.raw(messages, NodeTypeRow, QueueRow, ShareRow, LineRow)
            self._nodes |= self._sieve.raw(messages, NodeRow)
        if last and is_whole:
            self.board.take(replace(last, refresh=True), self._sieve.decoded(rows.values()))

    def nodes(self) -> list[NodeRow] | None:
        """Reads back until it has all. None if that takes longer than the ledger would."""
        record = self.board.record
        assert record is not None
        nodes, end, rows_left = self._nodes, self._start, _ROWS_FOR_A_RECORD * self._ledger_records
        while len(present := [row for row in nodes.values() if not is_deleted(row)]) < (
            record.report.nodes
        ):
            if (start := find_snapshot(self._log, end)) is None or start < self._first_offset():
                return None
            earlier: RawRows = {}
            with closing(rounds_with_rows(self._log, start, end + 1)) as rounds:
                for _, messages in rounds:
                    if (rows_left := rows_left - len(messages)) < 0:
                        return None
                    earlier |= self._sieve.raw(messages, NodeRow)
            nodes, end = earlier | nodes, start
        rows = self._sieve.decoded(present)
        return [replace(row, round=record.number) for row in rows if isinstance(row, NodeRow)]

    def policy(self) -> Policy:
        """By a ledger that is given nothing but the snapshot's, and those that were sent since."""
        last = self.board.record
        assert last is not None
        with closing(RoundReader(self._log, self._start)) as reader:
            base = next(reader.read())
        core, events = Core(islice(base.snapshot(), 2)), list[Event]()  # the clock, then the policy
        base.codec.refresh()
        for message in self._log.read(Topic.POLICY, *map(_policy_end, (base.record, last))):
            with suppress(InputError):
                events.append(base.codec.decode_event(Topic.POLICY, message.value))
        core.apply_round(base.record.number + 1, last.time_ms, events, lambda *_: None)
        return core.ledger.policy

    def _first_offset(self) -> int:
        return self._log.span(Topic.ROUNDS).start


def _policy_end(record: RoundRecord) -> int:
    return next(span.end for span in record.inputs if span.topic == Topic.POLICY)


class _Interval(NamedTuple):
    last: RoundRecord  # with `refresh` if any of its rounds has it
    rows: RawRows


class QueueHistory:
    """The queues' rows in a whole log. Only those that a frame shows are decoded."""

    def __init__(self, log: Log, last: WholeRound) -> None:
        self._sieve = Sieve(Codec(log))
        self._intervals: list[_Interval] = []
        self._shown: list[int] = []  # the intervals that end at a credible time
        self._latest: tuple[list[int], list[Frame]] = ([], [])
        self._read(log, last)

    def frames(self, since_ms: int, points: int) -> Sequence[Frame]:
        by_time = {self._intervals[index].last.time_ms: index for index in self._shown}
        times_ms = thinned([time_ms for time_ms in by_time if time_ms >= since_ms], points)
        if (wanted := [by_time[time_ms] for time_ms in times_ms]) != self._latest[0]:
            self._latest = wanted, self._frames(wanted)
        return self._latest[1]

    def _read(self, log: Log, end: WholeRound) -> None:
        last, refresh, interval_ms, end_ms = None, False, 0, end.record.time_ms
        rows: RawRows = {}
        for record, messages in rounds_with_rows(log, None, end.offset + 1):
            while self._shown and self._intervals[self._shown[-1]].last.time_ms >= record.time_ms:
                self._shown.pop()  # the clock was ahead
            if record.time_ms <= end_ms:  # likewise, if not
                interval_ms = interval_ms or (end_ms - record.time_ms) // MAX_POINTS + 1
            if last and interval_ms and last.time_ms // interval_ms < record.time_ms // interval_ms:
                self._shown.append(len(self._intervals))
                self._intervals.append(_Interval(replace(last, refresh=refresh), rows))
                rows, refresh = {}, False
            if record.refresh:
                rows, refresh = {}, True
            if last or refresh:
                rows |= self._sieve.raw(messages, QueueRow, ShareRow)
                last = record

    def _frames(self, wanted: Sequence[int]) -> list[Frame]:
        board, frames, start = Board(), [], 0
        for end in wanted:
            rows: RawRows = {}
            refresh = False
            for last, changed in self._intervals[start : end + 1]:
                rows, refresh = ({}, True) if last.refresh else (rows, refresh)
                rows |= changed
            board.take(replace(last, refresh=refresh), self._sieve.decoded(rows.values()))
            frames.append(frame_of(board.queue_views(), last.time_ms, last.number))
            start = end + 1
        return frames
