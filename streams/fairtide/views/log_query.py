"""Answers from a log, with no server. Each part of it is read once, when first needed."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property
from itertools import chain, islice
from threading import Lock, RLock

from msgspec.structs import replace

from fairtide.core import LedgerView, ReadOnlyPod
from fairtide.log.contract import Log
from fairtide.log.rounds import PARTS, RoundReader, WholeRound, find_round
from fairtide.log.topics import Topic
from fairtide.model.arrays import without_index
from fairtide.model.errors import InputError
from fairtide.model.events import object_id
from fairtide.model.quantity import is_device
from fairtide.model.rows import LineRow, NodeRow, PodState
from fairtide.processors.replica import Replica
from fairtide.views.answers import Answers
from fairtide.views.board import Board
from fairtide.views.history import Frame
from fairtide.views.names import is_in, is_named, is_within
from fairtide.views.node_views import NodeRows, Occupancy, occupancy_of
from fairtide.views.pods import (
    count_nodes,
    nominees_in,
    obstacles_of,
    outlook_of,
    pod_view,
)
from fairtide.views.query import NotReady, States
from fairtide.views.reading.ended import ended_pods
from fairtide.views.reading.moments import position_after
from fairtide.views.reading.rounds import (
    end_in,
    first_record,
    has_torn_rounds,
    latest_rounds,
    preempting_rounds,
    records_before,
    whole_round,
)
from fairtide.views.reading.rows import QueueHistory, RecentRows
from fairtide.views.reading.setbacks import latest_setback, preemptions_before
from fairtide.views.records.explanations import Advice, NodeCount
from fairtide.views.records.pods import Pods, PodView, Setback
from fairtide.views.records.queues import Queues
from fairtide.views.records.rounds import Rounds, RoundView
from fairtide.views.records.stamps import Overview, Stamp
from fairtide.views.records.state import PoolState
from fairtide.views.round_details import Decided, decided_in
from fairtide.views.steps import Trail, read_trail
from fairtide.views.usage.accounts import all_days
from fairtide.views.usage.meter import Meter
from fairtide.views.usage.sums import Counted
from fairtide.views.words.advice import advice_of
from fairtide.views.words.explanation import Facts
from fairtide.views.workload_names import searched_texts

_Match = Callable[[str, str, str, str], bool]  # of a pod's id, title, workload and gang


class LogQuery(Answers):
    """The log as it was after its last round or, with `at`, after an earlier one."""

    def __init__(self, log: Log, at: str = "") -> None:
        self._log = log
        self._lock = RLock()  # a log is for one thread at a time
        self._searching = Lock()  # for advice: one search at a time, and none twice
        self._advice: dict[str, Advice] = {}  # by pod id
        self._end = position_after(log, at) if at else log.span(Topic.ROUNDS).end
        if next(records_before(log, self._end), None) is None:
            raise NotReady(f"the log of pool {log.pool} has no rounds yet")

    def close(self) -> None:
        with self._lock:
            self._log.close()

    def overview(self) -> Overview:
        with self._lock:
            return Overview(stamp=self._stamp, report=self._last.record.report)

    def state(self) -> PoolState:
        with self._lock:
            ledger, board, nodes = self._ledger, self._board, self.nodes()
            pods = sorted(self._live_pods(lambda *_: True, ()), key=lambda pod: pod.pod)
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
    def _rows(self) -> RecentRows:
        rows = RecentRows(self._log, self._last.offset + 1)
        if rows.board.record is None:
            raise self._only_a_snapshot()
        return rows

    @property
    def _board(self) -> Board:
        return self._rows.board

    @cached_property
    def _ledger(self) -> LedgerView:
        """It takes seconds in a large pool, so what rows can tell is read from them."""
        end = self._last.offset + 1
        # Rebuilding needs no rows, but only they can show which of two attempts was the torn one.
        parts = PARTS if has_torn_rounds(self._log, end) else set(PARTS) - {Topic.LEDGER}
        with closing(Replica(self._log, before=end, parts=parts)) as replica:
            for _ in replica.follow(end):
                pass
        return replica.state.ledger

    @cached_property
    def _nodes(self) -> NodeRows:
        nodes, policy = self._rows.nodes(), self._rows.policy()
        return NodeRows(
            stamp=self._stamp,
            types=list(self._board.types.values()),
            nodes=self._ledger.node_rows() if nodes is None else nodes,
            levels=policy.topology.levels,
            accelerators=policy.nodes.accelerators,
        )

    @cached_property
    def _history(self) -> QueueHistory:
        return QueueHistory(self._log, self._last)

    @cached_property
    def _preempting_rounds(self) -> list[RoundView]:
        return preempting_rounds(self._log, self._last.offset + 1)

    @cached_property
    def _preemptions(self) -> dict[str, Setback]:
        return preemptions_before(self._log, self._last.offset + 1)

    @cached_property
    def _usage(self) -> Counted:
        meter = Meter(self._log)
        meter.count(0, self._last.offset + 1)
        days = all_days(meter.closed_days(), meter.accounts.values(), self._stamp.time_ms)
        if not meter.coverage.round:
            raise self._only_a_snapshot()
        return Counted(self._stamp, days, meter.coverage.gaps)

    @cached_property
    def _ended(self) -> dict[str, PodView]:
        return ended_pods(self._log, self._last, self._ledger.pods)

    @cached_property
    def _nominees(self) -> list[ReadOnlyPod]:
        return nominees_in(self._ledger)

    def _only_a_snapshot(self) -> InputError:
        return InputError(
            f"round {self._stamp.round} only gives the snapshot that the log starts from; "
            "ask for the next"
        )

    def _read_queues(self) -> Queues:
        with self._lock:
            views, capacity = self._board.queue_views(), self._last.record.report.capacity
            return Queues(stamp=self._stamp, capacity=capacity, queues=tuple(views))

    def _read_frames(self, since_ms: int, points: int) -> Sequence[Frame]:
        with self._lock:
            return self._history.frames(since_ms, points)

    def _read_nodes(self, *, devices: bool = False) -> NodeRows:
        with self._lock:
            if not devices:
                return self._nodes
            ids = (object_id(row.cluster, row.name) for row in self._nodes.nodes)
            is_counted = any(is_device(name) for row in self._nodes.types for name in row.capacity)
            unused = {id_: self._ledger.unused_devices(id_) for id_ in ids if is_counted}
            return replace(self._nodes, unused=unused)

    def _read_occupancy(self, row: NodeRow) -> tuple[Occupancy, Pods]:
        with self._lock:
            occupancy = occupancy_of(self._ledger, row)
            return occupancy, self._read_pods(occupancy.pod_ids)

    def _read_rounds(self, before: int | None, limit: int) -> Rounds:
        with self._lock:
            end = self._last.offset + 1
            end = end if before is None else min(end, find_round(self._log, before))
            return self._as_rounds(latest_rounds(self._log, end, limit))

    def _read_preempting_rounds(self) -> Rounds:
        with self._lock:
            return self._as_rounds(self._preempting_rounds)

    def _as_rounds(self, views: Sequence[RoundView]) -> Rounds:
        first = first_record(self._log, self._log.span(Topic.ROUNDS).start) or self._last.record
        return Rounds(
            stamp=self._stamp,
            rounds=tuple(views),
            more=False,
            first_round=first.number,
            first_time_ms=first.time_ms,
        )

    def _read_decided(self, number: int) -> Decided | None:
        with self._lock:
            return decided_in(whole_round(self._log, number).changes())

    def _read_preemptions(self) -> Mapping[str, Setback]:
        with self._lock:
            return self._preemptions

    def _read_pods(self, ids: Iterable[str]) -> Pods:
        def view_of(pod_id: str) -> PodView | None:
            pod = self._ledger.pods.get(pod_id)
            return pod_view(self._ledger, pod) if pod and pod.queue else self._ended.get(pod_id)

        with self._lock:
            return Pods(stamp=self._stamp, pods=tuple(filter(None, map(view_of, ids))))

    def _read_trail(self, pod_id: str) -> tuple[Stamp, Trail]:
        with self._lock:
            rows_end = end_in(self._log, Topic.LEDGER, self._last.offset + 1)
            return self._stamp, read_trail(self._log, self._last, rows_end, pod_id)

    def _read_usage(self) -> Counted:
        with self._lock:
            return self._usage

    def _read_matches(self, text: str, states: States, limit: int, queue: str = "") -> Pods:
        def matches(_: str, title: str, workload: str, gang: str) -> bool:
            if not (workload or gang):  # quick, since all pods may be asked
                return text in title.lower()
            return any(text in each for each in searched_texts(title, workload, gang))

        with self._lock:
            ended = self._ended_pods(matches) if is_in(PodState.ENDED, states) else ()
            every = chain(self._live_pods(matches, states), ended)
            pods = islice((pod for pod in every if is_within(pod.queue, queue)), limit)
            return Pods(stamp=self._stamp, pods=tuple(pods))

    def _read_named(self, text: str) -> list[PodView]:
        def matches(pod_id: str, title: str, *_: str) -> bool:
            return is_named(pod_id, title, text)

        with self._lock:
            return list(self._live_pods(matches, ())) or list(self._ended_pods(matches))

    def _read_members(self, text: str) -> Pods:
        def matches(_: str, title: str, workload: str, gang: str) -> bool:
            names = (workload, gang, without_index(title) if title.endswith("]") else "")
            return any(text.endswith(name.rpartition("/")[2]) for name in names if name)

        with self._lock:
            pods = (*self._live_pods(matches, ()), *self._ended_pods(matches))
            return Pods(stamp=self._stamp, pods=pods)

    def _read_lines(self, ids: Collection[str]) -> dict[str, LineRow]:
        with self._lock:
            return self._board.lines

    def _read_count(self, pod: PodView) -> NodeCount | None:
        with self._lock:
            return count_nodes(self._ledger, pod.id, lambda: self._nominees) if pod.line else None

    def _live_pods(self, matches: _Match, states: States) -> Iterator[PodView]:
        ledger = self._ledger
        for pod in ledger.pods.values():
            if pod.queue and is_in(pod.shown_state, states):
                event = pod.event
                if matches(
                    pod.id, pod.title, event.workload, event.gang.name if event.gang else ""
                ):
                    yield pod_view(ledger, pod)

    def _ended_pods(self, matches: _Match) -> Iterator[PodView]:
        ended = self._ended.values()
        yield from (pod for pod in ended if matches(pod.id, pod.pod, pod.workload, pod.gang))

    def _read_facts(self, pod: PodView) -> Facts:
        with self._lock:
            ledger, board = self._ledger, self._board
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
                setback=None if untroubled else latest_setback(self._log, self._last, pod.id),
            )

    def _advised(self, facts: Facts) -> Facts:
        """The search works on a copy of the ledger, so other answers needn't wait for it."""
        stamp, pod = facts.stamp, facts.pod
        if not pod.line:
            return facts
        with self._searching:
            if pod.id not in self._advice:
                with self._lock:
                    search = self._ledger.search_for_ways(pod.id)
                self._advice[pod.id] = advice_of(
                    search.finish(), stamp.round, stamp.time_ms, in_gang=bool(pod.gang)
                )
        return facts._replace(advice=self._advice[pod.id])
