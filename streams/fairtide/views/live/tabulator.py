"""Following whole rounds, and working out what changes in the tables and in Redis.

It keeps a replica of the ledger, since rows alone can't say which nodes exclude a pod.
"""

import logging
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence

from msgspec.json import decode, encode
from msgspec.structs import replace

from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Log, LogError
from fairtide.log.rounds import WholeRound
from fairtide.log.topics import Topic
from fairtide.model.changes import Decision
from fairtide.model.events import object_id
from fairtide.model.rounds import RoundRecord
from fairtide.model.rows import NodeRow, NodeTypeRow, PodRow, PodState, Row
from fairtide.views.board import Board
from fairtide.views.departures import Departures
from fairtide.views.history import Frame, closing_frame, goes_back
from fairtide.views.live.adviser import Adviser
from fairtide.views.live.node_counts import NodeCounts
from fairtide.views.live.prospects import LineObstacles, Outlooks
from fairtide.views.live.publisher import Listing, Update
from fairtide.views.live.recent_decisions import RecentDecisions
from fairtide.views.live.setback_table import SetbackTable
from fairtide.views.live.stall import StallWatch
from fairtide.views.live.store import COVERAGE, FRAME_INTERVAL_MS, FRAMES_KEPT, Head, Key
from fairtide.views.node_views import occupancy_of
from fairtide.views.pods import pod_view
from fairtide.views.query import MAX_ROUNDS
from fairtide.views.reading.rounds import latest_rounds, records_before, replica_for, round_view
from fairtide.views.records.pods import PodView
from fairtide.views.round_details import decision_count
from fairtide.views.steps import Trails, stops_in
from fairtide.views.usage.accounts import Account, Coverage, Day, is_of_namespace
from fairtide.views.usage.meter import Meter
from fairtide.views.words.gaps import gap_sentence

# What Faust keeps, in the order of writing: a day is safe before its account lets go of it.
_DAYS = (Key.DAYS, Key.NAMESPACE_DAYS)
_ACCOUNTS = (Key.ACCOUNTS, Key.NAMESPACE_ACCOUNTS)
TABLES = (*_DAYS, *_ACCOUNTS, Key.FRAMES, Key.SETBACKS, Key.NODES, Key.QUEUES, Key.POSITIONS)
ENDED_PODS_KEPT = 50_000
_LONGEST_TURN_S = 1.0

logger = logging.getLogger("fairtide")


class Tabulator:
    """The tables hold all before the position in `rounds` that they name, and maybe more.

    So nothing may be shown before it is `current`: past all that an earlier worker could have seen.
    """

    def __init__(
        self,
        log: Log,
        stored: Callable[[Key], Mapping[str, bytes]],
        exports: Sequence[Log] = (),
        on_progress: Callable[[], None] = lambda: None,
    ) -> None:
        self.current = False
        self.position = 0  # all rounds before it have been taken
        self._log, self._stored, self._exports = log, stored, exports
        self._positions = dict(stored(Key.POSITIONS))
        resume = self._resume = int(self._positions.get(Topic.ROUNDS, 0))
        self._goal = log.end_reaching(Topic.ROUNDS, resume)
        if resume > self._goal:
            raise LogError(
                f"the views' tables are ahead of pool {log.pool}'s log, so they are of another; "
                "delete its topics whose names end in -changelog"
            )
        self._replica = replica_for(log, resume)
        self._board, self._counts, self._update = Board(), NodeCounts(), Update()
        self._outlooks, self._obstacles = Outlooks(), LineObstacles()
        self._adviser = Adviser()
        self._protection = self._replica.state.ledger.policy.preemption  # as pods in Redis have it
        accounts = [
            decode(each, type=Account) for key in _ACCOUNTS for each in stored(key).values()
        ]
        self._meter = Meter(
            log,
            accounts,
            self._find_coverage(accounts),
            lambda: (decode(each, type=Day) for key in _DAYS for each in stored(key).values()),
            on_progress,
        )
        if not self._meter.coverage.round:
            self._meter.take_carried(0)
        self._setbacks = SetbackTable(stored(Key.SETBACKS))
        self._decisions, self._trails, self._stall = RecentDecisions(), Trails(), StallWatch()
        self._ended: OrderedDict[str, PodView] = OrderedDict()  # the oldest first
        self._departures: Departures | None = None  # until the first round
        self._listings: dict[str, Listing] = {}  # of the pods in Redis, by id
        self._clusters: set[str] = set()
        self._types: dict[str, NodeTypeRow] = {}  # as in Redis
        self._pods: set[str] = set()  # this and the next two: changed since the last update
        self._nodes: dict[str, NodeRow] = {}
        self._queues: set[str] = set()

    def close(self) -> None:
        self._replica.close()

    def advance(self, end: int) -> Update:
        """Take rounds toward a position, for a second at most. Store the update before the next."""
        end, deadline = max(end, self._goal), time.monotonic() + _LONGEST_TURN_S
        for whole in self._replica.follow(end):
            self._take(whole)
            self.position = whole.offset + 1
            if time.monotonic() > deadline:
                break
        else:
            self.position = max(self.position, end)
        if not self.current and self.position >= self._goal and self._board.record:
            self._mend_tables()
            self._fill_gaps()
            self._decisions.read_back(self._log, self.position, self._update)
            self.current = True
        self._put_usage()
        if self.current:
            self._put_views()
        update, self._update = self._update, Update()
        return update

    def has_more(self) -> bool:
        """Whether a round is waiting to be taken."""
        return self._replica.reader.has_more()

    def head(self) -> Head:
        record, now_ms = self._board.record, wall_clock_ms()
        assert record is not None
        policy, is_behind = self._replica.state.ledger.policy, self.has_more()
        return Head(
            round=record.number,
            time_ms=record.time_ms,
            report=record.report,
            clusters=tuple(sorted(self._clusters)),
            checked_ms=record.time_ms if is_behind else now_ms,
            stalled_ms=0
            if is_behind
            else self._stall.stalled_ms(record, self._replica.reader, now_ms),
            levels=policy.topology.levels,
            accelerators=policy.nodes.accelerators,
        )

    def everything(self) -> Update:
        """All that Redis should hold, once the last update is in the tables."""
        update, ledger = Update(), self._replica.state.ledger
        for key in TABLES:
            update.fields[key].update(self._stored(key))
        for slot, frame in self._stored(Key.FRAMES).items():
            update.put(Key.FRAME_TIMES, slot, decode(frame, type=Frame).time_ms)
        board = self._board
        kept: dict[Key, Mapping[str, object]] = {
            Key.TYPES: board.types,
            Key.LINES: board.lines,
            Key.COUNTS: self._counts.by_fit,
            Key.OUTLOOKS: self._outlooks.by_pod,
            Key.OBSTACLES: self._obstacles.by_line,
            Key.ADVICE: self._adviser.by_pod,
        }
        for key, values in kept.items():
            for field, value in values.items():
                update.put(key, field, value)
        for view in latest_rounds(self._log, self.position, MAX_ROUNDS):
            update.put(Key.ROUNDS, str(view.number % MAX_ROUNDS), view)
        update.fields[Key.DECISIONS].update(self._decisions.by_round)
        for row in ledger.node_rows():
            self._put_occupancy(update, row)
        self._listings = {}
        for pod_id in (*ledger.pods, *self._ended):
            self._put_pod(update, pod_id)
        return update

    def _find_coverage(self, accounts: Sequence[Account]) -> Coverage:
        """Tables that lack the record were counted to their position, or to their last change."""
        if stored := self._positions.get(COVERAGE):
            return decode(stored, type=Coverage)
        start = self._log.span(Topic.ROUNDS).start
        if self._resume > start:
            for _, _, record in records_before(self._log, self._resume):
                return Coverage(record.number, record.time_ms)
        changes = [(account.round, account.since_ms) for account in accounts if start]
        number, time_ms = max(changes, default=(0, 0))
        return Coverage(number, time_ms)

    def _take(self, whole: WholeRound) -> None:
        record, rows, update = whole.record, whole.rows(), self._update
        is_news = whole.offset >= self._resume
        if is_news and goes_back(self._board, record.time_ms):
            self._drop_frames_from(record.time_ms)
        if is_news and (frame := closing_frame(self._board, record.time_ms, FRAME_INTERVAL_MS)):
            slot = str(frame.time_ms // FRAME_INTERVAL_MS % FRAMES_KEPT)
            update.put(Key.FRAMES, slot, frame)
            update.put(Key.FRAME_TIMES, slot, frame.time_ms)
        queues, lines = self._board.take(record, rows)
        if self._board.record and record.number > self._meter.coverage.round + 1:
            self._setbacks.keep_only((), update)  # later ones may have been trimmed
        pod_ids = [row.id for row in rows if isinstance(row, PodRow)]
        self._meter.follow(record, self._replica.state.ledger, pod_ids)
        self._meter.take(self._board, queues)
        has_stops = record.report.pods_preempted or record.report.pods_withdrawn
        is_wanted = has_stops or (self.current and decision_count(record.report))
        changes = whole.changes() if is_wanted else []
        if is_news and has_stops:
            self._setbacks.take(record, changes, update)
        self._take_rows(record, rows, stops_in(changes), is_news=is_news)
        if self.current:
            self._queues |= queues
            for line in lines:
                self._put_line(line)
            view = round_view(whole.envelope, record)
            update.put(Key.ROUNDS, str(record.number % MAX_ROUNDS), view)
            self._decisions.take(record, changes, update)

    def _take_rows(
        self,
        record: RoundRecord,
        rows: Sequence[Row],
        stops: Mapping[str, Sequence[Decision]],
        *,
        is_news: bool,
    ) -> None:
        departures = self._departures = self._departures or self._meet_pods(record)
        for row in rows:
            if isinstance(row, PodRow):
                self._trails.take(record, row, stops.get(row.id, ()))
                self._take_pod(row, departures, is_news=is_news)
            elif isinstance(row, NodeRow) and self.current:
                self._nodes[id_ := object_id(row.cluster, row.name)] = row
                self._update.put(Key.NODES, id_, None if row.deleted else row)

    def _put_line(self, line: str) -> None:
        self._update.put(Key.LINES, line, row := self._board.lines.get(line))
        self._adviser.note_line(line, row, self._update)
        if row is None:
            self._obstacles.forget(line, self._update)

    def _drop_frames_from(self, time_ms: int) -> None:
        for slot, frame in {**self._stored(Key.FRAMES), **self._update.fields[Key.FRAMES]}.items():
            if frame and decode(frame, type=Frame).time_ms >= time_ms:
                self._update.put(Key.FRAMES, slot, None)
                self._update.put(Key.FRAME_TIMES, slot, None)

    def _meet_pods(self, first: RoundRecord) -> Departures:
        departures, pods = Departures(), self._replica.state.ledger.pods.values()
        for pod in pods:
            departures.hear(pod.event, pod.shown_state)
        self._trails.meet(pod.id for pod in pods if pod.queue and first.number > 1)
        return departures

    def _take_pod(self, row: PodRow, departures: Departures, *, is_news: bool) -> None:
        before = self._ended.pop(row.id, None)
        if pod := self._replica.state.ledger.pods.get(row.id):
            departures.hear(pod.event)
        if ended := departures.take(row):
            self._ended[row.id] = ended
            departures.forget(row.id)
        elif before and is_news:  # a bridge uses a placeholder's uid again
            self._setbacks.forget(row.id, self._update)
        if self.current:
            self._pods.add(row.id)
            if row.state is not PodState.WAITING:
                self._outlooks.forget(row.id, self._update)
        if len(self._ended) > ENDED_PODS_KEPT:
            oldest, _ = self._ended.popitem(last=False)
            self._setbacks.forget(oldest, self._update)
            self._trails.by_pod.pop(oldest, None)
            if self.current:
                self._pods.add(oldest)

    def _mend_tables(self) -> None:
        """Write the nodes and queues in which the tables differ from the ledger."""
        ledger = self._replica.state.ledger
        stale = {id_: decode(row, type=NodeRow) for id_, row in self._stored(Key.NODES).items()}
        for row in ledger.node_rows():
            known = stale.pop(id_ := object_id(row.cluster, row.name), None)
            if known is None or replace(known, round=row.round) != row:
                self._update.put(Key.NODES, id_, row)
        self._update.fields[Key.NODES].update(dict.fromkeys(stale))
        self._queues = {*self._stored(Key.QUEUES), *self._board.queues}
        self._setbacks.keep_only(ledger.pods.keys() | self._ended.keys(), self._update)

    def _fill_gaps(self) -> None:
        self._meter.fill_gaps(self._exports)
        for gap in self._meter.coverage.gaps:
            logger.warning("%s", gap_sentence(gap))

    def _put_usage(self) -> None:
        meter, update = self._meter, self._update
        for key, day in meter.days.items():
            update.put(_DAYS[is_of_namespace(key)], key, day)
        for key in meter.changed:
            update.put(_ACCOUNTS[is_of_namespace(key)], key, meter.accounts[key])
        meter.days, meter.changed = {}, set()
        position = max(self.position, self._resume)
        positions = {COVERAGE: encode(meter.coverage), Topic.ROUNDS: encode(position)}
        if positions != self._positions:
            update.fields[Key.POSITIONS].update(positions)
            self._positions = positions

    def _put_views(self) -> None:
        update, board, ledger = self._update, self._board, self._replica.state.ledger
        if self._protection != ledger.policy.preemption:
            self._protection = ledger.policy.preemption
            self._pods.update(pod.id for pod in ledger.pods.values() if pod.node and pod.memory)
        for name in self._queues:
            update.put(Key.QUEUES, name, board.queue_view(name))
        for pod_id in self._pods:
            self._put_pod(update, pod_id)
            if (pod := ledger.pods.get(pod_id)) and pod.line:
                self._obstacles.note(pod.line.id, pod_id)
            self._adviser.note(pod_id, pod.line.id if pod and pod.line else "", update)
        for row in self._nodes.values():
            self._put_occupancy(update, row)
        for id_ in self._types.keys() | board.types.keys():
            if self._types.get(id_) is not board.types.get(id_):
                update.put(Key.TYPES, id_, board.types.get(id_))
        for fit, count in self._counts.refresh(ledger).items():
            update.put(Key.COUNTS, fit, count)
        self._outlooks.refresh(ledger, update)
        self._obstacles.refresh(ledger, update)
        self._adviser.refresh(ledger, update)
        self._queues, self._pods, self._nodes, self._types = set(), set(), {}, dict(board.types)

    def _put_occupancy(self, update: Update, row: NodeRow) -> None:
        ledger, id_ = self._replica.state.ledger, object_id(row.cluster, row.name)
        is_there = not row.deleted and id_ in ledger.nodes
        update.put(Key.OCCUPANCIES, id_, occupancy_of(ledger, row) if is_there else None)
        update.put(Key.UNUSED_DEVICES, id_, (is_there and ledger.unused_devices(id_)) or None)

    def _put_pod(self, update: Update, pod_id: str) -> None:
        ledger = self._replica.state.ledger
        pod = ledger.pods.get(pod_id)
        view = pod_view(ledger, pod) if pod and pod.queue else self._ended.get(pod_id)
        if listing := self._listings.pop(pod_id, None):
            update.drop_pod(listing)
        update.fields[Key.STEPS][pod_id] = self._trails.by_pod.get(pod_id) if view else None
        if view:
            self._listings[pod_id] = update.put_pod(view)
            self._clusters.add(pod_id.partition("/")[0])
