"""Two schedulers on real Kafka, under load, while they and the broker are killed and paused."""

import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from functools import partial
from itertools import count
from pathlib import Path

from fairtide.audit.replay import replay
from fairtide.formats.times import wall_clock_ms
from fairtide.log.codec import Codec
from fairtide.log.contract import Unavailable
from fairtide.log.kafka import KafkaLog
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.changes import Change
from fairtide.sdk import Pool
from support.schedulers import SchedulerProcess, for_chaos
from support.submitter import Submitter

KILL, PAUSE, RESTART = "kills", "pauses", "broker restarts"
_SESSION_MS = 1_000
_NODES = 10
_MOST_UNFINISHED = 60  # about three times what fits, so that some always wait
_LONGEST_RUN_MS = 1_000
_SEND_EVERY_S = 0.02
_PATIENCE_S = 180


class Chaos:
    def __init__(self, kafka, pool, folder, *, seed=0, fencing=True):
        self._kafka, self._pool, self._folder, self._fencing = kafka, pool, folder, fencing
        self._rng = random.Random(seed)
        self._submitter = Submitter(random.Random(seed), _NODES, _LONGEST_RUN_MS)
        self._lock = threading.Lock()  # of the submitter
        self._numbers = count()
        self._schedulers = []
        self._submitting = True
        self._over = threading.Event()

    def run(self, faults, progress=lambda _: None):
        """Inflict so many of each fault, in random order. Returns counts, or raises."""
        plan, done = list(Counter(faults).elements()), Counter()
        self._rng.shuffle(plan)
        actions = {KILL: self._kill, PAUSE: self._pause, RESTART: self._restart_broker}
        self._connect(create=True).close()
        with ThreadPoolExecutor() as threads, ExitStack() as stack:
            stack.callback(self._stop)
            self._schedulers += [self._start(), self._start()]
            self._clients = [threads.submit(self._send), threads.submit(self._listen)]
            for fault in plan:
                actions[fault](self._await_working_leader())
                done[fault] += 1
                progress(done)
            self._await_working_leader()
            self._submitting = False
            self._await("every job to finish", lambda: not self._submitter.unfinished)
            self._await("the last ends to be read", self._is_idle)
        return done + self._judge()

    def _kill(self, leader):
        leader.kill()
        self._schedulers[self._schedulers.index(leader)] = self._start()

    def _pause(self, leader):
        (other,) = set(self._schedulers) - {leader}
        leader.signal(signal.SIGSTOP)
        self._await("the standby to take over", lambda: other.role == "leading")
        time.sleep(self._rng.uniform(0, 0.5))
        leader.signal(signal.SIGCONT)

    def _restart_broker(self, _):
        # One that can't reach Kafka as it starts exits, and leaves retrying to its supervisor.
        logs = [each.log_file for each in self._schedulers]
        self._await("both to start", lambda: all(map(Path.read_text, logs)))
        self._rng.choice((self._kafka.kill, self._kafka.kill, self._kafka.stop))()
        self._kafka.start()

    def _await_working_leader(self):
        """Returns at a random moment of its work, once the consumer has heard from it."""
        while True:
            self._await("a leader", self._leaders)
            heard = len(self._submitter.rounds)
            self._await("a decision", lambda heard=heard: len(self._submitter.rounds) > heard)
            time.sleep(self._rng.uniform(0, 0.3))
            if len(leaders := self._leaders()) == 1:
                return leaders[0]

    def _leaders(self):
        return [each for each in self._schedulers if each.role == "leading"]

    def _is_idle(self):
        with closing(self._connect()) as log:
            before = log.ends([Topic.ROUNDS, Topic.DECISIONS])
            time.sleep(0.5)
            return len(self._leaders()) == 1 and before == log.ends(list(before))

    def _await(self, what, condition):
        deadline = time.monotonic() + _PATIENCE_S
        while not condition():
            for client in self._clients:
                if client.done():
                    client.result()
            self._leaders()  # fails if a scheduler has stopped
            assert time.monotonic() < deadline, f"waited {_PATIENCE_S} s for {what}"
            time.sleep(0.02)

    def _start(self):
        log_file = self._folder / f"scheduler-{next(self._numbers)}.log"
        prepare = partial(for_chaos, _SESSION_MS, fencing=self._fencing)
        return SchedulerProcess(self._kafka.brokers, self._pool, log_file, prepare)

    def _stop(self):
        self._over.set()
        for scheduler in self._schedulers:
            scheduler.kill()

    def _connect(self, *, create=False):
        return KafkaLog(KafkaSettings(self._kafka.brokers, self._pool), create=create)

    def _send(self):
        submitter = self._submitter
        unsent = submitter.cluster(wall_clock_ms())
        with Pool(self._connect()) as pool:
            while not self._over.wait(_SEND_EVERY_S):
                with self._lock:
                    unsent += submitter.due(wall_clock_ms())
                    if self._submitting and submitter.unfinished < _MOST_UNFINISHED:
                        unsent += submitter.submit(wall_clock_ms())
                with suppress(Unavailable):
                    pool.emit(unsent)
                    unsent = []

    def _listen(self):
        with closing(_Interruptible(self._connect(), self._over)) as log, suppress(_OverError):
            for round_ in Pool(log).rounds(0):
                with self._lock:
                    self._submitter.hear(round_, wall_clock_ms())

    def _judge(self):
        heard = [change for round_ in self._submitter.rounds for change in round_.changes]
        with closing(self._connect()) as log:
            values = [record.value for record in log.read(Topic.DECISIONS)]
            committed = Codec(log).decode_all(values, Change)
            assert heard == committed, "the consumer didn't hear exactly what was committed"
            verdict = replay(log)
        assert verdict.verified, verdict.fault
        assert not verdict.rejects
        said = "".join(each.read_text() for each in self._folder.glob("scheduler-*.log"))
        totals = {
            "jobs finished": len(self._submitter.jobs),
            "rounds replayed": verdict.last_round,
            "torn rounds": len(verdict.void_rounds),
            "takeovers": said.count(": leading"),
            "leaders fenced": said.count("has taken over"),
            "commits given up": said.count("given up"),
        }
        return self._submitter.counts + Counter(totals)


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
