"""A busy pool on any log, and what its views should then hold."""

import os
import random
import subprocess
from collections import Counter, defaultdict
from datetime import UTC, datetime

from msgspec.structs import replace
from redis import Redis

from fairtide.log.codec import Codec, encode
from fairtide.log.contract import Fenced, Message
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import DEFAULT_PREFIX, Topic
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import Outcome, OutcomeEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import parse_amounts, units_per_whole
from fairtide.model.shape import HostPort
from fairtide.processors.scheduler import Scheduler
from fairtide.views.live.publisher import Publisher
from fairtide.views.live.store import SORTED_SETS, Key, Store
from fairtide.views.live.tabulator import TABLES, Tabulator
from fairtide.views.query import NotReady
from fairtide.views.redis_query import RedisQuery
from support.memory_log import MemoryLog
from support.pools import FAIRTIDE, end, eventually, job, node, send

START_MS = 1_700_000_000_000  # 2023-11-14T22:13:20Z
DAY_MS = 86_400_000
HOUR_MS = 3_600_000


def policy(**keys):
    return PolicyEvent(time_ms=1, document=parse_policy(keys).document())


def queued(name, queue, cpu="1", priority=0, **fields):
    return replace(job(name, cpu, priority), time_ms=START_MS, queue=queue, **fields)


def limited(name, queue, cpu, hours, **fields):
    event = queued(name, queue, cpu, **fields)
    return replace(event, shape=replace(event.shape, time_limit_seconds=hours * 3_600))


def hold_and_lend(cluster):
    """A node is held for `big`, behind `first`. `lent` is a guest there, and `ported` can't be."""
    cluster.round(node("n", "4"), limited("first", "lab", "1", 2), after_ms=0)
    cluster.round(limited("big", "lab", "4", 3), after_ms=HOUR_MS)
    ported = limited("ported", "lab", "1", 6)
    ported = replace(ported, shape=replace(ported.shape, host_ports=(HostPort(port=80),)))
    cluster.round(limited("lent", "lab", "1", 5), ported, after_ms=0)


class Cluster:
    """A real scheduler on a clock of its own. It is also the log that the scheduler leads."""

    def __init__(self, log, seed=0, snapshot_work=200):
        self.log, self.now_ms = log, START_MS
        self._random, self._snapshot_work = random.Random(seed), snapshot_work
        self._jobs, self._stopping, self._mishap = 0, [], None
        self.elect()

    def __getattr__(self, name):
        return getattr(self.log, name)

    def elect(self):
        self.scheduler = Scheduler(
            self, lambda: self.now_ms, steady_ms=lambda: 0, min_snapshot_work=self._snapshot_work
        )

    def lead(self):
        writer = self.log.lead()
        stage = writer.stage
        writer.stage = lambda batch: (
            self._mishap(writer, stage, batch)
            if self._mishap and Topic.ROUNDS in batch
            else stage(batch)
        )
        writer.broker_time_ms = lambda: self.now_ms
        return writer

    def round(self, *events, after_ms=1000):
        self.now_ms += after_ms
        send(self.log, *events)
        unread = len(events)
        while unread > 0:
            step = eventually(lambda: self.scheduler.step(0.1))
            unread -= sum(span.count for span in step.record.inputs)
            self._stopping += [c for c in step.changes if isinstance(c, Decision) and c.pending]

    def churn(self):
        """A round in which jobs arrive, end and are preempted, and nodes come and go."""
        pick, pods = self._random, self.scheduler.ledger.pods
        events = [
            OutcomeEvent(time_ms=1, uid=each.uid, decision=each.id, outcome=Outcome.STOPPED)
            for each in self._stopping
        ]
        self._stopping = []
        events += [end(pods[id_].event.uid) for id_ in sorted(pods) if pick.random() < 0.1]
        for _ in range(pick.randrange(5)):
            self._jobs += 1
            queue = pick.choice(["a", "a.x", "b.y", "b.z", "c"])
            cpu = pick.choice(["500m", "1", "3"])
            events.append(queued(f"job-{self._jobs}", queue, cpu, pick.randrange(3)))
        changed = node(f"node-{pick.randrange(5)}")
        events.append(replace(changed, deleted=pick.random() < 0.2, cordoned=pick.random() < 0.2))
        self.round(*events, after_ms=pick.choice([7, 30_000, 3_600_000, DAY_MS // 3]))

    def abort_a_round(self, *events):
        """All of a round reaches the topics, its record too, and is never committed."""

        def abort(_, stage, batch):
            stage(batch)
            raise Fenced("aborted")

        self._fail(abort, events)

    def tear_a_round(self, *events):
        """A round's record is committed, and its other messages are lost."""

        def tear(writer, _, batch):
            writer.close()
            envelope = Codec().decode(batch[Topic.ROUNDS][0].value)
            if isinstance(self.log, MemoryLog):  # unlike Kafka, it uses the lost offsets again
                envelope = replace(envelope, spans={})
            self.log.lead().commit({Topic.ROUNDS: [Message(encode(envelope))]})
            raise Fenced("torn")

        self._fail(tear, events)

    def _fail(self, mishap, events):
        self._mishap = mishap
        try:
            self.round(*events)
        except Fenced:
            self.scheduler.close()
        else:
            raise AssertionError("no round was written")
        self._mishap = None
        self.elect()


class Views:
    """The tabulator and Redis, with dictionaries in place of Faust's tables."""

    def __init__(self, url, pool):
        self.cluster = Cluster(MemoryLog(), snapshot_work=100)
        self.store, self.query = Store(url, pool, DEFAULT_PREFIX), RedisQuery(url, pool)
        self.client = Redis.from_url(url)
        self.tables, self.exports, self.refills = defaultdict(dict), [], 0
        self.crash()

    def crash(self):
        self.tabulator, self.publisher = None, Publisher(self.store)

    def step(self, crash_after_writes=None):
        log = self.cluster.log
        self.tabulator = self.tabulator or Tabulator(log, self.tables.__getitem__, self.exports)
        update = self.tabulator.advance(log.span(Topic.ROUNDS).end)
        writes = [(key, *item) for key in TABLES for item in update.fields[key].items()]
        for key, field, value in writes[:crash_after_writes]:
            self.tables[key][field] = value
            if value is None:
                del self.tables[key][field]
        if crash_after_writes is not None:
            self.crash()
        elif not self.tabulator.current:
            self.step()
        elif not self.publisher.amend(self.tabulator.head(), update):
            self.publisher.claim()
            assert self.publisher.refill(self.tabulator.head(), self.tabulator.everything())
            self.refills += 1

    def contents(self):
        client, keys, others = self.client, self.store.keys, {Key.HEAD, Key.WRITER, *SORTED_SETS}
        names = {key: client.zrange(keys[key], 0, -1) for key in SORTED_SETS}
        return names, {key: client.hgetall(keys[key]) for key in Key if key not in others}


def usage_from_decisions(log):
    """Resource-seconds by day, queue and resource, from placements, preemptions and ends alone."""
    running, totals = {}, Counter()

    def stop(uid, until_ms):
        if uid in running:
            decision, since_ms = running.pop(uid)
            for day in range(since_ms // DAY_MS, until_ms // DAY_MS + 1):
                held_ms = min(until_ms, (day + 1) * DAY_MS) - max(since_ms, day * DAY_MS)
                date = datetime.fromtimestamp(day * 86_400, UTC).date()
                for name, amount in parse_amounts(decision.requests).items():
                    totals[date, decision.queue, name] += amount * held_ms

    reader = RoundReader(log)
    for whole in reader.read():
        now_ms = whole.record.time_ms
        rejected = {each.offset for each in whole.rejects() if each.topic == Topic.JOBS}
        for record in reader.inputs(whole.record)[Topic.JOBS]:
            event = record.offset not in rejected and whole.codec.decode(record.value)
            if getattr(event, "ended", False):
                stop(event.uid, now_ms)
        for change in whole.changes():
            if isinstance(change, Decision):
                stop(change.uid, now_ms)
                if change.kind is Kind.PLACED:
                    running[change.uid] = change, now_ms
    reader.close()
    for uid in list(running):
        stop(uid, now_ms)
    return {key: total / (1000 * units_per_whole(key[2])) for key, total in (+totals).items()}


def unstamped(answer):
    return replace(answer, stamp=answer.stamp.round)


def flat(usage):
    return {
        (day.day, day.queue, name): seconds
        for day in usage.days
        for name, seconds in day.resource_seconds.items()
    }


def core_hours(usage):
    hours = Counter()
    for day in usage.days:
        hours[day.queue] += day.resource_seconds["cpu"] / 3600
    return {queue: round(total, 6) for queue, total in hours.items()}


def shown_round(query):
    try:
        return query.overview().stamp.round
    except NotReady:
        return 0


def start_views(brokers, pool, redis_url, folder, *arguments, properties=None):
    """A `fairtide views` process. It writes to `folder`/views.log, and is soon missed if killed."""
    properties = {"session.timeout.ms": "3000", **(properties or {})}
    variables = {f"FAIRTIDE_KAFKA_{k.replace('.', '_').upper()}": v for k, v in properties.items()}
    command = [FAIRTIDE, "views", "--brokers", brokers, "--pool", pool, "--redis", redis_url]
    with (folder / "views.log").open("a") as stderr:
        environment = os.environ | variables | {"TMPDIR": str(folder)}
        return subprocess.Popen([*command, *arguments], stderr=stderr, env=environment)
