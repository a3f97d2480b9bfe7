"""Answers from a log, with no server. Each part of it is read once, when first needed."""

from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from contextlib import closing, suppress
from functools import cached_property
from itertools import chain, islice
from threading import RLock

from fairtide.core import LedgerView, ReadOnlyPod
from fairtide.log.codec import Codec
from fairtide.log.contract import Log
from fairtide.log.rounds import RoundReader, WholeRound, find_round
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision, Kind
from fairtide.model.errors import InputError
from fairtide.model.events import PodEvent
from fairtide.model.rows import LineRow, NodeTypeRow, PodRow, PodState, QueueRow, ShareRow
from fairtide.model.state import PodRecord
from fairtide.views.accounts import usage_by_day
from fairtide.views.answers import Answers, is_named
from fairtide.views.board import Board
from fairtide.views.departures import Departures
from fairtide.views.history import Frame, closing_frame, goes_back, thinned
from fairtide.views.meter import Meter
from fairtide.views.pods import (
    count_nodes,
    nominees_in,
    obstacles_of,
    outlook_of,
    pod_view,
    setbacks_in,
)
from fairtide.views.query import (
    MAX_POINTS,
    MAX_ROUNDS,
    NodeCount,
    Nodes,
    NotReady,
    Overview,
    Pods,
    PodView,
    PoolState,
    Queues,
    Rounds,
    Setback,
    Stamp,
    Usage,
)
from fairtide.views.sieve import Sieve
from fairtide.views.starts import (
    latest_rounds,
    position_after,
    records_before,
    replica_for,
)
from fairtide.views.wording import Facts
from fairtide.views.workload_names import searched_texts

_Match = Callable[[str, str, str, str], bool]  # of a pod's id, title, workload and gang


class LogQuery(Answers):
    """The log as it was after its last round or, with `at`, after an earlier one."""

    def __init__(self, log: Log, at: str = "") -> None:
        self._log = log
        self._lock = RLock()  # a log is for one thread at a time
        self._sieve = Sieve(Codec(log))
        self._end = position_after(log, at) if at else log.span(Topic.ROUNDS).end
        if next(records_before(log, self._end), None) is None:
            raise NotReady(f"the log of pool {log.pool} has no rounds yet")

    def at(self, moment: str) -> "LogQuery":
        """The same log after a round, by number or time; its last, if empty. Close only one."""
        with self._lock:
            other = LogQuery(self._log, moment)
        other._lock = self._lock
        return other

    def close(self) -> None:
        with self._lock:
            self._log.close()

    def overview(self) -> Overview:
        with self._lock:
            return Overview(stamp=self._stamp, report=self._last.record.report)

    def rounds(self, limit: int = 20) -> Rounds:
        with self._lock:
            views = latest_rounds(self._log, self._last.offset + 1, min(limit, MAX_ROUNDS))
            return Rounds(stamp=self._stamp, rounds=tuple(views))

    def state(self) -> PoolState:
        with self._lock:
            (ledger, board), nodes = self._present, self.nodes()
            pods = sorted(self._live_pods(lambda *_: True, None), key=lambda pod: pod.pod)
            return PoolState(
                stamp=self._stamp,
                hash=self._last.hash,
                report=self._last.record.report,
                control=ledger.control,
                policy=ledger.policy,
                policy_source=ledger.policy_event.source,
                queues=self.queues().queues,
                node_types=nodes.types,
                nodes=nodes.nodes,
                pods=tuple(pods),
                reasons={p.id: board.lines[p.line].reason for p in pods if p.line in board.lines},
            )

    @cached_property
    def _last(self) -> WholeRound:
        with closing(RoundReader(self._log)) as reader:
            for offset, envelope, record in records_before(self._log, self._end):
                if whole := reader.gather(offset, envelope, record):
                    return whole
        raise NotReady(f"the log of pool {self._log.pool} has no whole round yet")

    @cached_property
    def _stamp(self) -> Stamp:
        record = self._last.record
        return Stamp(pool=self._log.pool, round=record.number, time_ms=record.time_ms)

    @cached_property
    def _present(self) -> tuple[LedgerView, Board]:
        board = Board()
        with closing(replica_for(self._log, self._last.offset + 1)) as replica:
            for whole in replica.follow(self._last.offset + 1):
                rows = self._sieve.rows(whole, NodeTypeRow, QueueRow, ShareRow, LineRow)
                board.take(whole.record, rows)
        if board.record is None:
            raise self._only_a_snapshot()
        return replica.state.ledger, board

    @cached_property
    def _nodes(self) -> Nodes:
        ledger, board = self._present
        types, nodes = tuple(board.types.values()), tuple(ledger.node_rows())
        return Nodes(stamp=self._stamp, types=types, nodes=nodes)

    @cached_property
    def _frames(self) -> list[Frame]:
        board, frames, interval_ms = Board(), list[Frame](), 0
        for whole in self._all_rounds():
            time_ms = whole.record.time_ms
            if goes_back(board, time_ms):
                frames = [frame for frame in frames if frame.time_ms < time_ms]
            if time_ms <= self._stamp.time_ms:  # else the clock was ahead
                interval_ms = interval_ms or (self._stamp.time_ms - time_ms) // MAX_POINTS + 1
            if interval_ms and (frame := closing_frame(board, time_ms, interval_ms)):
                frames.append(frame)
            board.take(whole.record, self._sieve.rows(whole, QueueRow, ShareRow))
        return frames

    @cached_property
    def _usage(self) -> Usage:
        meter = Meter(self._log)
        meter.count(0, self._last.offset + 1)
        days = usage_by_day(meter.closed_days(), meter.accounts.values(), self._stamp.time_ms)
        if not meter.coverage.round:
            raise self._only_a_snapshot()
        return Usage(stamp=self._stamp, days=tuple(days), gaps=meter.coverage.gaps)

    @cached_property
    def _ended(self) -> list[PodView]:
        """The latest first."""
        live, ended, departures = self._present[0].pods, {}, self._departures()
        for whole in self._all_rounds():
            for row in self._sieve.rows(whole, PodRow):
                if isinstance(row, PodRow) and row.id not in live and (pod := departures.take(row)):
                    ended[row.id] = pod
        return list(ended.values())[::-1]

    def _departures(self) -> Departures:
        """Having heard of every pod up to this round."""
        departures, codec, starts = Departures(), Codec(self._log), {}
        with closing(self._all_rounds()) as rounds:
            base = next((whole for whole in rounds if whole.record.snapshot), None)
        if base and base.record.number > 1:  # the events before it may be gone
            starts = {span.topic: span.end for span in base.record.inputs}
            for record in base.snapshot():
                if isinstance(record, PodRecord):
                    departures.hear(record.event, record.state)
        codec.refresh()
        ends = {span.topic: span.end for span in self._last.record.inputs}
        for topic in (Topic.PODS, Topic.JOBS):
            for message in self._log.read(topic, starts.get(topic), ends[topic]):
                with suppress(InputError):
                    if isinstance(event := codec.decode_event(topic, message.value), PodEvent):
                        departures.hear(event)
        return departures

    @cached_property
    def _nominees(self) -> list[ReadOnlyPod]:
        return nominees_in(self._present[0])

    def _only_a_snapshot(self) -> InputError:
        return InputError(
            f"round {self._stamp.round} only gives the snapshot that the log starts from; "
            "ask for the next"
        )

    def _all_rounds(self) -> Generator[WholeRound, None, None]:
        with closing(RoundReader(self._log)) as reader:
            yield from reader.read(self._last.offset + 1)

    def _end_of(self, topic: Topic) -> int:
        """Where this round, or the last that wrote there, ends in a topic."""
        records = records_before(self._log, self._last.offset + 1)
        return next((e.spans[topic].end for _, e, _ in records if topic in e.spans), 0)

    def _read_queues(self) -> Queues:
        with self._lock:
            views, capacity = self._present[1].queue_views(), self._last.record.report.capacity
            return Queues(stamp=self._stamp, capacity=capacity, queues=tuple(views))

    def _read_frames(self, since_ms: int, points: int) -> Sequence[Frame]:
        with self._lock:
            frames = {frame.time_ms: frame for frame in self._frames if frame.time_ms >= since_ms}
            return [frames[time_ms] for time_ms in thinned(list(frames), points)]

    def _read_nodes(self) -> tuple[Nodes, tuple[str, ...]]:
        with self._lock:
            return self._nodes, self._present[0].policy.topology.levels

    def _read_usage(self) -> Usage:
        with self._lock:
            return self._usage

    def _read_matches(self, text: str, state: PodState | None, limit: int) -> Pods:
        def matches(_: str, title: str, workload: str, gang: str) -> bool:
            return any(text in each for each in searched_texts(title, workload, gang))

        with self._lock:
            ended = self._ended_pods(matches) if state in {None, PodState.ENDED} else ()
            pods = islice(chain(self._live_pods(matches, state), ended), limit)
            return Pods(stamp=self._stamp, pods=tuple(pods))

    def _read_named(self, text: str) -> list[PodView]:
        def matches(pod_id: str, title: str, *_: str) -> bool:
            return is_named(pod_id, title, text)

        with self._lock:
            return list(self._live_pods(matches, None)) or list(self._ended_pods(matches))

    def _read_members(self, text: str) -> Pods:
        def matches(_: str, __: str, workload: str, gang: str) -> bool:
            return any(text.endswith(name.rpartition("/")[2]) for name in (workload, gang) if name)

        with self._lock:
            pods = (*self._live_pods(matches, None), *self._ended_pods(matches))
            return Pods(stamp=self._stamp, pods=pods)

    def _read_lines(self, ids: Collection[str]) -> dict[str, LineRow]:
        with self._lock:
            return self._present[1].lines

    def _read_count(self, pod: PodView) -> NodeCount | None:
        with self._lock:
            return (
                count_nodes(self._present[0], pod.id, lambda: self._nominees) if pod.line else None
            )

    def _live_pods(self, matches: _Match, state: PodState | None) -> Iterator[PodView]:
        ledger = self._present[0]
        for pod in ledger.pods.values():
            if pod.queue and state in {None, pod.shown_state}:
                event = pod.event
                if matches(
                    pod.id, pod.title, event.workload, event.gang.name if event.gang else ""
                ):
                    yield pod_view(ledger, pod)

    def _ended_pods(self, matches: _Match) -> Iterator[PodView]:
        yield from (pod for pod in self._ended if matches(pod.id, pod.pod, pod.workload, pod.gang))

    def _read_facts(self, pod: PodView) -> Facts:
        with self._lock:
            ledger, board = self._present
            live = ledger.pods.get(pod.id)
            untroubled = live is not None and live.memory is None and not live.failures
            return Facts(
                stamp=self._stamp,
                pod=pod,
                line=board.lines.get(pod.line),
                queue=board.queue_view(live.queue.name) if live and live.queue else None,
                nodes=self._read_count(pod),
                outlook=outlook_of(ledger.survey(), pod.id) if pod.line else None,
                obstacles=obstacles_of(ledger, pod.id) if pod.line else None,
                setback=None if untroubled else self._setback(pod.id),
            )

    def _setback(self, pod_id: str) -> Setback | None:
        codec, uid = Codec(self._log), pod_id.partition("/")[2].encode()
        messages = self._log.read_backwards(Topic.DECISIONS, self._end_of(Topic.DECISIONS))
        with closing(messages):
            for value in (message.value for message in messages):
                if uid in value and isinstance(change := codec.decode(value), Decision):
                    stopped = change.pod_id == pod_id and change.kind is not Kind.PLACED
                    if stopped and (setback := self._setbacks_of(change.round).get(pod_id)):
                        return setback
        return None

    def _setbacks_of(self, number: int) -> dict[str, Setback]:
        start = find_round(self._log, number)
        with closing(RoundReader(self._log, start)) as reader:
            whole = next(reader.read())
            return dict(setbacks_in(whole.record, whole.changes()))
