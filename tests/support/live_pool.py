"""A pool under a steady load of jobs and pods, and the audit of all that then happened in it.

The chaos run and the upgrade test start its schedulers, bridge and views, and disturb them.
"""

import json
import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import pytest

from control_plane import Cluster
from fairtide.audit.replay import replay
from fairtide.formats.times import wall_clock_ms
from fairtide.log.contract import Unavailable
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.rounds import RoundReader
from fairtide.model.changes import Decision
from fairtide.sdk import Pool
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotReady
from fairtide.views.redis_query import RedisQuery
from servers import Redis
from support.daemons import Daemons
from support.pod_load import PodLoad
from support.pools import FAIRTIDE
from support.submitter import QUEUES, Submitter
from support.views import flat, usage_from_decisions

# What the pool's users wait for: a job placed, a pod bound, a later round in Redis.
DECISIONS, BINDS, VIEWS = SIGNS_OF_LIFE = "decisions", "binds", "views"

_NODES = 10
_MOST_UNFINISHED = 60  # about three times what fits, so that some always wait
_LONGEST_RUN_MS = 1_000
_SEND_EVERY_S = 0.05
_LOOK_EVERY_S = 0.2
_PATIENCE_S = 180


class LivePool(ExitStack):
    """Entering starts Redis and an API server. The load begins at `start_load`."""

    def __init__(self, brokers, pool, folder, seed=0):
        super().__init__()
        self.daemons = Daemons(brokers, pool, folder)
        self.redis = Redis(folder / "redis")
        self.emit = None  # how the load's events are sent; it may be changed at any time
        self.seen_s = {sign: [] for sign in SIGNS_OF_LIFE}  # by the monotonic clock
        self.shown_round = 0  # in Redis
        self._settings = KafkaSettings(brokers, pool)
        self._cluster = Cluster(folder / "cluster")
        self._seed = seed
        self._submitter = Submitter(random.Random(seed), _NODES, _LONGEST_RUN_MS)
        self._lock = threading.Lock()  # of the submitter
        self._clients, self._watches = [], []
        self._submitting = True
        self._over = threading.Event()

    def __enter__(self):
        with ExitStack() as stack:
            stack.enter_context(self.redis)
            stack.enter_context(self._cluster)
            kubeconfig = self._cluster.install_bridge_role("live", "bridge.reclaim=true")
            self.push(stack.pop_all())
        self.callback(self.daemons.close)
        self.bridge_options = ["--cluster", "main", "--kubeconfig", kubeconfig]
        self.views_options = ["--redis", self.redis.url]
        return self

    def connect(self, *, create=False):
        return KafkaLog(self._settings, create=create)

    def start_load(self):
        """The pool's topics must exist."""
        self.client = self.enter_context(Pool(self.connect()))
        self.emit = self.emit or self.client.emit
        self._query = self.enter_context(closing(RedisQuery(self.redis.url, self._settings.pool)))
        self._pods = PodLoad(self._cluster, random.Random(self._seed))
        self.start_watch()
        threads = self.enter_context(ThreadPoolExecutor(4))
        self.callback(self._over.set)
        work = (self._send, self._listen, self._run_pods, self._look_at_views)
        self._clients = [threads.submit(each) for each in work]

    def start_watch(self, program=(FAIRTIDE,)):
        """A subscriber in a process of its own. It must print each decision once."""
        options = ["--from-start", "--output", "json"]
        self._watches.append(self.daemons.start("watch", *options, program=program))

    def wait_for(self, what, condition):
        """Fails as soon as a process exits, or a client is told something wrong."""
        deadline_s = time.monotonic() + _PATIENCE_S
        while not (result := condition()):
            for client in self._clients:
                if client.done():
                    client.result()
            self.daemons.check()
            assert time.monotonic() < deadline_s, f"waited {_PATIENCE_S} s for {what}"
            time.sleep(0.05)
        return result

    def wait_for_life(self):
        """Until a round that began after this call is heard of, and shown, and a pod is bound."""
        since_ms, since_s, rounds = wall_clock_ms(), time.monotonic(), self._submitter.rounds
        self.wait_for("a decision", lambda: rounds and rounds[-1].time_ms > since_ms)
        number = rounds[-1].number
        self.wait_for(f"views to show round {number}", lambda: self.shown_round >= number)
        for sign, times_s in self.seen_s.items():
            self.wait_for(sign, lambda times_s=times_s: times_s and times_s[-1] > since_s)

    def drain(self):
        """Submit no more, and wait until all work has ended and the pool knows it."""
        self._submitting = False
        self.wait_for("every job to finish", lambda: not self._submitter.unfinished)
        self.wait_for("every pod to finish", lambda: not self._pods.unfinished)
        self.wait_for("views to show the last ends", self._is_shown_empty)

    def judge(self):
        """After `drain`. Ends the processes, and returns the replay's verdict and counts."""
        with closing(self.connect()) as log:
            with closing(RoundReader(log)) as reader:
                committed = [change for whole in reader.read() for change in whole.changes()]
            decisions = [each for each in committed if isinstance(each, Decision)]
            self._judge_subscribers(committed, decisions)
            self._judge_usage(log)
            self.daemons.check()
            self.daemons.close()
            verdict = replay(log, settle_s=5)
        assert verdict.verified, verdict.fault
        counts = self._submitter.counts + self._pods.judge(decisions)
        counts["jobs finished"] = len(self._submitter.jobs)
        counts["rounds replayed"] = verdict.last_round
        counts["torn rounds"] = len(verdict.void_rounds)
        return verdict, counts

    def _judge_subscribers(self, committed, decisions):
        def heard():
            return [change for round_ in self._submitter.rounds for change in round_.changes]

        def printed(watch):
            return watch.output_file.read_text().split("\n")[:-1]

        ids = [each.id for each in decisions]
        assert len(set(ids)) == len(ids), "a decision was committed twice"
        self.wait_for("the subscriber to hear all", lambda: len(heard()) >= len(committed))
        assert heard() == committed, "the subscriber didn't hear exactly what was committed"
        for watch in self._watches:
            self.wait_for(watch.name, lambda watch=watch: len(printed(watch)) >= len(ids))
            printed_ids = [json.loads(line)["id"] for line in printed(watch)]
            assert printed_ids == ids, f"{watch.name} didn't print exactly what was committed"

    def _judge_usage(self, log):
        def of_load(usage, queues):
            return {key: seconds for key, seconds in usage.items() if key[1] in queues}

        # A job is charged by its decisions alone. A pod's charge also follows what its cluster did.
        usage = self._query.usage()
        assert not usage.gaps
        shown, queues = flat(usage), (*QUEUES, "pods")
        assert {queue for _, queue, _ in shown} >= set(queues), "a queue was charged nothing"
        for what, due, charged in (
            ("the decisions", of_load(usage_from_decisions(log), QUEUES), of_load(shown, QUEUES)),
            ("the log", of_load(flat(LogQuery(log).usage()), queues), of_load(shown, queues)),
        ):
            assert charged == pytest.approx(due, abs=1e-6), f"usage is {charged}; by {what}, {due}"

    def _is_shown_empty(self):
        with suppress(NotReady):
            rows = [each for each in self._query.queues().queues if each.name in (*QUEUES, "pods")]
            return not any(each.allocated or each.demand for each in rows)

    def _send(self):
        submitter = self._submitter
        unsent = submitter.cluster(wall_clock_ms())
        while not self._over.wait(_SEND_EVERY_S):
            with self._lock:
                unsent += submitter.due(wall_clock_ms())
                if self._submitting and submitter.unfinished < _MOST_UNFINISHED:
                    unsent += submitter.submit(wall_clock_ms())
            with suppress(Unavailable):
                self.emit(unsent)
                unsent = []

    def _listen(self):
        with closing(_Interruptible(self.connect(), self._over)) as log, suppress(_OverError):
            for round_ in Pool(log).rounds(0):
                with self._lock:
                    self._submitter.hear(round_, wall_clock_ms())
                if any(each.job for each in round_.starts):
                    self.seen_s[DECISIONS].append(time.monotonic())

    def _run_pods(self):
        while not self._over.wait(_LOOK_EVERY_S):
            before_s = self._pods.last_bind_s
            self._pods.turn(submitting=self._submitting)
            if self._pods.last_bind_s > before_s:
                self.seen_s[BINDS].append(self._pods.last_bind_s)

    def _look_at_views(self):
        while not self._over.wait(_LOOK_EVERY_S):
            with suppress(NotReady):
                if (number := self._query.overview().stamp.round) > self.shown_round:
                    self.shown_round = number
                    self.seen_s[VIEWS].append(time.monotonic())


class _OverError(Exception):
    pass


class _Interruptible:
    """A log whose followers end when the run does. A subscription never ends by itself."""

    def __init__(self, inner, over):
        self._inner, self._over = inner, over

    def __getattr__(self, name):
        return getattr(self._inner, name)

    def follow(self, positions):
        return _Interruptible(self._inner.follow(positions), self._over)

    def poll(self, **caps):
        if self._over.is_set():
            raise _OverError
        return self._inner.poll(**caps)
