"""Answers from Redis, which `fairtide views` fills. Each is read in one transaction."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, TypeVar

from msgspec.json import decode
from redis import Redis

from fairtide.formats.times import wall_clock_ms
from fairtide.log.topics import DEFAULT_PREFIX
from fairtide.model.events import object_id
from fairtide.model.rows import OWN_PODS_SUFFIX, LineRow, NodeRow, NodeTypeRow, PodState
from fairtide.views.answers import Answers
from fairtide.views.history import Frame, thinned
from fairtide.views.live.setback_table import preemption_in
from fairtide.views.live.store import (
    ALL_PODS,
    COVERAGE,
    FRAME_INTERVAL_MS,
    FRAMES_KEPT,
    SEPARATOR,
    Head,
    Key,
    Store,
)
from fairtide.views.names import is_in, is_named, is_within
from fairtide.views.node_views import NodeRows, Occupancy
from fairtide.views.query import MAX_ROUNDS, NotFound, NotReady, States
from fairtide.views.records.explanations import Advice, NodeCount, Obstacles, Outlook
from fairtide.views.records.pods import Pods, PodView, Setback
from fairtide.views.records.queues import Queues, QueueView
from fairtide.views.records.rounds import Rounds, RoundView
from fairtide.views.records.stamps import Overview, Stamp
from fairtide.views.round_details import Decided
from fairtide.views.steps import Trail
from fairtide.views.usage.accounts import Account, Coverage, Day, all_days
from fairtide.views.usage.sums import Counted
from fairtide.views.words.explanation import Facts
from fairtide.views.words.trouble import trouble_of
from fairtide.views.workload_names import bare_names_in

_SCAN_FIELDS = 5_000
_ATTEMPTS = 20
_ANSWER_S = 4.0  # someone is waiting; refilling a large pool blocks Redis for less

_T = TypeVar("_T")


def _one(value: bytes | None, kind: type[_T]) -> _T | None:
    return decode(value, type=kind) if value else None


def _all(values: Iterable[bytes | None], kind: type[_T]) -> tuple[_T, ...]:
    return tuple([decode(value, type=kind) for value in values if value])


def _listed_as(key: Key, name: str) -> tuple[Any, ...]:
    start = b"[" + name.encode() + SEPARATOR
    return "ZRANGEBYLEX", key, start, start + SEPARATOR


class RedisQuery(Answers):
    """Connects when first asked."""

    def __init__(self, url: str, pool: str, prefix: str = DEFAULT_PREFIX) -> None:
        self._store = Store(url, pool, prefix, _ANSWER_S)

    def close(self) -> None:
        self._store.close()

    def overview(self) -> Overview:
        head, _ = self._read()
        stamp = self._stamp(head)
        return Overview(stamp=stamp, report=head.report, trouble=trouble_of(stamp))

    def _read(self, *commands: tuple[Any, ...]) -> tuple[Head, list[Any]]:
        """The head, and the answers to commands that each name one key."""
        store = self._store

        def read(client: Redis) -> list[Any]:
            pipeline: Any = client.pipeline()
            for command, key, *arguments in (("GET", Key.HEAD), *commands):
                pipeline.execute_command(command, store.keys[key], *arguments)
            return list(pipeline.execute())

        head, *answers = store.use(read)
        if head is None:
            raise NotReady(
                f"Redis at {store.where} holds no round of pool {store.pool}; "
                "`fairtide views` fills it, once the pool has had a round"
            )
        return decode(head, type=Head), answers

    def _stamp(self, head: Head) -> Stamp:
        now_ms = wall_clock_ms()
        return Stamp(
            pool=self._store.pool,
            round=head.round,
            time_ms=head.time_ms,
            age_ms=max(0, now_ms - head.time_ms),
            unchecked_ms=max(0, now_ms - head.checked_ms),
            stalled_ms=head.stalled_ms,
        )

    def _read_queues(self) -> Queues:
        head, (values,) = self._read(("HVALS", Key.QUEUES))
        queues = _all(values, QueueView)
        return Queues(stamp=self._stamp(head), capacity=head.report.capacity, queues=queues)

    def _read_frames(self, since_ms: int, points: int) -> Sequence[Frame]:
        head, (values,) = self._read(("HVALS", Key.FRAME_TIMES))
        since_ms = max(since_ms, head.time_ms - FRAMES_KEPT * FRAME_INTERVAL_MS)
        times = thinned(sorted(each for each in map(int, values) if each >= since_ms), points)
        if not times:
            return ()
        slots = [time_ms // FRAME_INTERVAL_MS % FRAMES_KEPT for time_ms in times]
        _, (values,) = self._read(("HMGET", Key.FRAMES, *slots))
        return sorted(_all(values, Frame), key=lambda frame: frame.time_ms)

    def _read_nodes(self, *, devices: bool = False) -> NodeRows:
        head, (types, nodes, unused) = self._read(
            ("HVALS", Key.TYPES), ("HVALS", Key.NODES), ("HGETALL", Key.UNUSED_DEVICES)
        )
        counts = {id_.decode(): decode(each, type=dict[str, int]) for id_, each in unused.items()}
        return NodeRows(
            stamp=self._stamp(head),
            types=_all(types, NodeTypeRow),
            nodes=_all(nodes, NodeRow),
            levels=head.levels,
            accelerators=head.accelerators,
            unused=counts if devices else None,
        )

    def _read_occupancy(self, row: NodeRow) -> tuple[Occupancy, Pods]:
        _, (stored,) = self._read(("HGET", Key.OCCUPANCIES, object_id(row.cluster, row.name)))
        occupancy = _one(stored, Occupancy) or Occupancy()
        return occupancy, self._read_pods(occupancy.pod_ids)

    def _read_rounds(self, before: int | None, limit: int) -> Rounds:
        return self._read_preempting_rounds()

    def _read_preempting_rounds(self) -> Rounds:
        head, (values,) = self._read(("HVALS", Key.ROUNDS))
        numbers = range(head.round, head.round - MAX_ROUNDS, -1)
        rounds = [each for each in _all(values, RoundView) if each.number in numbers]
        rounds.sort(key=lambda each: -each.number)
        return Rounds(
            stamp=self._stamp(head),
            rounds=tuple(rounds),
            more=False,
            first_round=rounds[-1].number if rounds else head.round,
            first_time_ms=rounds[-1].time_ms if rounds else head.time_ms,
        )

    def _read_decided(self, number: int) -> Decided | None:
        _, (stored,) = self._read(("HGET", Key.DECISIONS, number))
        return _one(stored, Decided)

    def _read_preemptions(self) -> Mapping[str, Setback]:
        _, (stored,) = self._read(("HGETALL", Key.SETBACKS))
        latest = {id_.decode(): preemption_in(each) for id_, each in stored.items()}
        return {pod_id: setback for pod_id, setback in latest.items() if setback}

    def _read_trail(self, pod_id: str) -> tuple[Stamp, Trail]:
        head, (stored,) = self._read(("HGET", Key.STEPS, pod_id))
        return self._stamp(head), _one(stored, Trail) or Trail(complete=False)

    def _read_usage(self) -> Counted:
        head, (closed, closed_parts, accounts, parts, coverage) = self._read(
            *(("HVALS", Key.DAYS), ("HVALS", Key.NAMESPACE_DAYS)),
            *(("HVALS", Key.ACCOUNTS), ("HVALS", Key.NAMESPACE_ACCOUNTS)),
            ("HGET", Key.POSITIONS, COVERAGE),
        )
        days = all_days(
            _all(closed + closed_parts, Day), _all(accounts + parts, Account), head.time_ms
        )
        return Counted(self._stamp(head), days, (_one(coverage, Coverage) or Coverage()).gaps)

    def _read_pods(self, ids: Iterable[str]) -> Pods:
        head, (values,) = self._read(("HMGET", Key.PODS, "", *dict.fromkeys(ids)))
        return Pods(stamp=self._stamp(head), pods=_all(values, PodView))

    def _read_matches(self, text: str, states: States, limit: int, queue: str = "") -> Pods:
        pattern = b"*%b*%b*" % (re.sub(rb"([][*?\\])", rb"\\\1", text.encode()), SEPARATOR)

        def scan(client: Redis) -> Pods:
            found = client.hscan_iter(self._store.keys[Key.TITLES], pattern, _SCAN_FIELDS)
            fields = (field for field, value in found if is_in(PodState(value.decode()), states))
            ids = (field.partition(SEPARATOR)[2].decode() for field in fields)
            pods, step = list[PodView](), _SCAN_FIELDS if queue else limit  # no index has the queue
            while True:
                read = self._read_pods(some := list(islice(ids, step)))
                pods += (
                    p for p in read.pods if is_in(p.state, states) and is_within(p.queue, queue)
                )
                if len(some) < step or len(pods) >= limit:
                    return Pods(stamp=read.stamp, pods=tuple(pods[:limit]))

        return self._store.use(scan)

    def _read_named(self, text: str) -> list[PodView]:
        head, (members,) = self._read(_listed_as(Key.NAMES, text.rpartition("/")[2]))
        ids = [text, *(object_id(cluster, text) for cluster in head.clusters)]
        ids += [member.partition(SEPARATOR)[2].decode() for member in members]
        return [pod for pod in self._read_pods(ids).pods if is_named(pod.id, pod.pod, text)]

    def _read_members(self, text: str) -> Pods:
        head, found = self._read(*(_listed_as(Key.MEMBERS, name) for name in bare_names_in(text)))
        ids = (member.partition(SEPARATOR)[2].decode() for members in found for member in members)
        return Pods(stamp=self._stamp(head), pods=self._read_pods(ids).pods)

    def _read_lines(self, ids: Collection[str]) -> dict[str, LineRow]:
        _, (values,) = self._read(("HMGET", Key.LINES, "", *ids))
        return {line.id: line for line in _all(values, LineRow)}

    def _read_count(self, pod: PodView) -> NodeCount | None:
        _, (count,) = self._read(("HGET", Key.COUNTS, pod.fit))
        return _one(count, NodeCount)

    def _read_facts(self, pod: PodView) -> Facts:
        """The pod names the other fields, so it is read with them, until it names the same."""
        for _ in range(_ATTEMPTS):
            head, (stored, line, queues, count, outlook, obstacles, setback, advice) = self._read(
                ("HGET", Key.PODS, pod.id),
                ("HGET", Key.LINES, pod.line),
                ("HMGET", Key.QUEUES, pod.queue + OWN_PODS_SUFFIX, pod.queue),
                ("HGET", Key.COUNTS, pod.fit),
                ("HGET", Key.OUTLOOKS, pod.id),
                ("HGET", Key.OBSTACLES, pod.line),
                ("HGET", Key.SETBACKS, pod.id),
                ("HMGET", Key.ADVICE, pod.id, ALL_PODS),
            )
            latest = _one(stored, PodView)
            if latest is None:
                raise NotFound("pod", pod.pod)
            if (latest.line, latest.fit, latest.queue) == (pod.line, pod.fit, pod.queue):
                return Facts(
                    stamp=self._stamp(head),
                    pod=latest,
                    line=_one(line, LineRow),
                    queue=next(iter(_all(queues, QueueView)), None),
                    nodes=_one(count, NodeCount),
                    outlook=_one(outlook, Outlook),
                    obstacles=_one(obstacles, Obstacles),
                    setback=_one(setback, Setback),
                    advice=next(iter(_all(advice, Advice)), None),
                )
            pod = latest
        raise NotReady(f"pod {pod.pod} is changing with every round; ask again")
