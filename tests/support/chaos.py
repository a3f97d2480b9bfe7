"""Faults of brokers and schedulers, inflicted on a live pool with three brokers."""

import random
import re
import signal
import socket
import sys
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import StrEnum
from itertools import count, pairwise
from pathlib import Path

from relay import Link
from servers import Broker
from support.live_pool import LivePool

# A broker that goes silent can swallow a commit's marker. Nobody can read past that commit until
# the coordinator sends it again, after once or twice its `request.timeout.ms`.
SHORT_REQUEST_TIMEOUT = {"request.timeout.ms": 10_000}
LOST_MARKER = "a lost commit marker"
# For many takeovers in little time.
SHORT_SESSION = {"session_timeout_ms": 2_000}
ALLOW_SHORT_SESSION = {"group.min.session.timeout.ms": 2_000}

_STOCK_REQUEST_TIMEOUT_MS = 30_000
_MARKER_WAIT = re.compile(r"Cancelled in-flight WRITE_TXN_MARKERS .*since send: (\d+)ms")
_SCHEDULER = Path(__file__).with_name("chaos_scheduler.py")
# Past a broker's session of 9 s, so that its partitions move, and it has to win them back.
_BROKER_OUTAGE_S = 12


class Kind(StrEnum):
    KILL_LEADER = "kill the leader"
    STOP_LEADER = "stop the leader"
    FREEZE_LEADER = "freeze the leader"
    CUT_LEADER = "cut off the leader"
    KILL_BROKER = "kill a broker"
    STOP_BROKER = "stop a broker"
    FREEZE_BROKER = "freeze a broker"
    CUT_BROKER = "cut off a broker"


_HARM_TO_BROKER = {
    Kind.KILL_BROKER: Broker.kill,
    Kind.STOP_BROKER: Broker.stop,
    Kind.FREEZE_BROKER: Broker.freeze,
    Kind.CUT_BROKER: Broker.cut_off,
}
# Of every 30 faults. A broker's takes several times as long as a scheduler's.
_MIX = dict.fromkeys(_HARM_TO_BROKER, 1) | {
    Kind.KILL_LEADER: 14,
    Kind.STOP_LEADER: 4,
    Kind.FREEZE_LEADER: 4,
    Kind.CUT_LEADER: 4,
}


@dataclass(frozen=True)
class Fault:
    kind: Kind
    broker: int | None = None

    def __str__(self):
        return self.kind.replace("a broker", f"broker {self.broker}")


def each_broker_in_turn():
    return [Fault(kind, n) for kind in (Kind.KILL_BROKER, Kind.FREEZE_BROKER) for n in (1, 2, 3)]


def mixed(total, seed):
    rng, faults = random.Random(seed), []
    while len(faults) < total:
        for kind in rng.sample(list(_MIX), sum(_MIX.values()), counts=list(_MIX.values())):
            faults.append(Fault(kind, rng.randint(1, 3) if kind in _HARM_TO_BROKER else None))
    return faults[:total]


class Chaos:
    """Two schedulers, a bridge, `views` and two subscribers, none of which may exit.

    A broker stays out until all of them work without it. Faults of schedulers go on while it
    comes back and catches up. `properties` are the schedulers' Kafka properties.
    """

    def __init__(self, kafka, pool, folder, *, seed=0, fencing=True, **properties):
        # By cause, which is a kind of fault or `LOST_MARKER`: each time's longest silences.
        self.silences_s = defaultdict(list)
        self._markers_lost = Counter()  # by coordinator
        self._kafka, self._properties = kafka, properties
        self._program = (sys.executable, _SCHEDULER, "fenced" if fencing else "unfenced")
        self._rng = random.Random(seed)
        self._pool = LivePool(kafka.brokers, pool, folder, seed)
        self._schedulers = []
        self._restoring = None
        self._numbers = count()
        self._links = {}  # by software name
        self._link_of = {}  # by scheduler
        kafka.links_of_client = self._links_of_client

    def run(self, faults, progress=lambda *_: None):
        """Inflict the faults in order, and audit the pool. Returns counts, or raises."""
        with ThreadPoolExecutor(1) as self._restorer, self._pool as pool:
            pool.connect(create=True).close()
            self._schedulers += [self._start_scheduler(), self._start_scheduler()]
            pool.daemons.start("bridge", *pool.bridge_options)
            pool.daemons.start("views", *pool.views_options)
            pool.start_load()
            pool.wait_for_life()
            measured_s = time.monotonic()
            for fault, following in pairwise([*faults, None]):
                self._inflict(fault)
                if following is None or following.broker:
                    self._wait_for_three_brokers()
                pool.wait_for_life()
                silences_s, measured_s = self._silences_since(measured_s), time.monotonic()
                cause = LOST_MARKER if self._lost_a_marker(fault) else fault.kind
                self.silences_s[cause].append(silences_s)
                progress(fault, cause, silences_s)
            pool.drain()
            verdict, counts = pool.judge()
        assert not verdict.rejects
        said = "".join(each.said for each in pool.daemons.started if each.name.startswith("run"))
        counts["takeovers"] = said.count(": leading") - 1
        counts["leaders fenced"] = said.count("has taken over")
        counts["commits given up"] = said.count("given up")
        return counts

    def _inflict(self, fault):
        leader, standby = self._pool.wait_for("one leader and a standby", self._roles)
        time.sleep(self._rng.uniform(0, 0.2))  # to a random moment of its work
        if fault.broker:
            self._lose_broker(fault)
        elif fault.kind in (Kind.KILL_LEADER, Kind.STOP_LEADER):
            leader.kill() if fault.kind is Kind.KILL_LEADER else leader.stop()
            self._schedulers = [standby, self._start_scheduler()]
        elif fault.kind is Kind.FREEZE_LEADER:
            leader.process.send_signal(signal.SIGSTOP)
            self._wait_for_takeover(standby)
            leader.process.send_signal(signal.SIGCONT)
        else:
            self._link_of[leader].cut()
            self._wait_for_takeover(standby)
            self._link_of[leader].restore()

    def _lose_broker(self, fault):
        back_s = time.monotonic() + _BROKER_OUTAGE_S
        _HARM_TO_BROKER[fault.kind](self._kafka.nodes[fault.broker])
        self._pool.wait_for("the outage to last", lambda: time.monotonic() > back_s)
        self._pool.wait_for_life()
        self._restoring = self._restorer.submit(self._kafka.restore)

    def _wait_for_three_brokers(self):
        if self._restoring:
            self._pool.wait_for("the broker to catch up", self._restoring.done)
            self._restoring.result()

    def _wait_for_takeover(self, standby):
        self._pool.wait_for("the standby to take over", lambda: standby.role == "leading")
        time.sleep(self._rng.uniform(0, 0.5))

    def _roles(self):
        by_role = {each.role: each for each in self._schedulers}
        if by_role.keys() == {"leading", "standing by"}:
            return by_role["leading"], by_role["standing by"]
        return None

    def _start_scheduler(self):
        name = f"scheduler-{next(self._numbers):05}"
        link = self._links[name.encode()] = Link()
        started = self._pool.daemons.start(
            "run", program=self._program, client_software_name=name, **self._properties
        )
        self._link_of[started] = link
        return started

    def _links_of_client(self, caller):
        """A connection's first request names its software. Client ids differ within a process."""
        names = re.findall(rb"scheduler-\d{5}", caller.recv(256, socket.MSG_PEEK))
        return [self._links[name] for name in names]

    def _silences_since(self, since_s):
        """The longest gap in each sign of life, of those that ended since then."""
        longest_s = {}
        for sign, times_s in self._pool.seen_s.items():
            recent_s = times_s[bisect_left(times_s, since_s) - 1 :]
            longest_s[sign] = max(later - earlier for earlier, later in pairwise(recent_s))
        return longest_s

    def _lost_a_marker(self, fault):
        """Whether a broker that was left alone has just waited out a stock timeout for one."""
        if not fault.broker:
            return False
        before, self._markers_lost = self._markers_lost, Counter()
        for number, node in self._kafka.nodes.items():
            for waited_ms in _MARKER_WAIT.findall(node.log.read_text(errors="replace")):
                self._markers_lost[number] += int(waited_ms) >= _STOCK_REQUEST_TIMEOUT_MS
        return bool((self._markers_lost - before).keys() - {fault.broker})
