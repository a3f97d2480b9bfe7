"""Two gateways and two schedulers under teams' load, while their leaders are killed and frozen."""

import json
import re
import signal
import time
from collections import Counter
from contextlib import ExitStack, closing, suppress
from random import Random

from confluent_kafka import Producer

from fairtide.audit.replay import replay
from fairtide.log.contract import Unavailable
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.side_topics import FEED, team_topic
from fairtide.sdk import Pool
from support.daemons import Daemons
from support.gateway import Runner, judge

QUICK_ELECTIONS = {"group.min.session.timeout.ms": 500, "group.initial.rebalance.delay.ms": 0}
# Of each ten faults. CI has the first three.
FAULTS = (
    *(("gateway", "kill"), ("gateway", "freeze"), ("run", "kill"), ("gateway", "kill")),
    *(("gateway", "kill"), ("run", "kill"), ("gateway", "kill"), ("run", "freeze")),
    *(("gateway", "kill"), ("run", "kill")),
)
_SESSION_MS = 2_000
_MOST_UNFINISHED = 60
_TURN_S = 0.01
_PATIENCE_S = 180


def role(daemon):
    roles = re.findall(": (leading|standing by)|(recovering)", daemon.said)
    return "".join(roles[-1]) if roles else "starting"


class GatewayChaos(ExitStack):
    def __init__(self, brokers, pool, folder, seed=0):
        super().__init__()
        self._settings, self._random = KafkaSettings(brokers, pool), Random(seed)
        self._daemons = self.enter_context(closing(Daemons(brokers, pool, folder)))
        self._runner = Runner(self._random)
        self._log = self.enter_context(closing(KafkaLog(self._settings, create=True)))
        self._producer = Producer(self._settings.producer_config())
        self._feed = None
        self._submitting = True
        self._last_start_s = 0.0
        self._synced = set()

    def run(self, faults, report=lambda _: None):
        """Returns the counts of all that was judged."""
        trusted = Pool(self._log)
        trusted.set_policy(Runner.POLICY)
        trusted.add_node("n", {"cpu": 20})
        alive = {name: [self._start(name), self._start(name)] for name in ("run", "gateway")}
        admin = Admin(self._settings)
        topics = [self._settings.name(team_topic(team)) for team in Runner.TEAMS]
        self._work_until("the teams' topics", lambda: all(map(admin.partitions, topics)))
        self._feed = self._log.follow({FEED: 0})
        counts = Counter()
        for number in range(faults):
            name, fault = FAULTS[number % len(FAULTS)]
            gap_s = self._inflict(name, fault, alive[name])
            counts[f"{fault} {name}"] += 1
            report(f"{number + 1}: {fault} {name}; a job started {gap_s:.1f} s later")
        self._submitting = False
        self._work_until("every job to finish", lambda: not self._runner.unfinished)
        self._send([(team, {"kind": "sync"}) for team in Runner.TEAMS])
        self._work_until("the last ends", lambda: self._synced == set(Runner.TEAMS))
        counts += self._work_until(
            "the feed to catch up", self._judged, pause_s=2, last=self._judge
        )
        self._daemons.close()
        verdict = replay(self._log, settle_s=5)
        assert verdict.verified, verdict.fault
        return counts

    def _start(self, name):
        return self._daemons.start(name, session_timeout_ms=_SESSION_MS)

    def _inflict(self, name, fault, pair):
        self._work_until(
            f"a leader and a standby of {name}",
            lambda: sorted(map(role, pair)) == ["leading", "standing by"],
        )
        self._work_until_a_start()
        at_s = time.monotonic() + self._random.uniform(0, 1.5)
        self._work_until("the moment", lambda: time.monotonic() > at_s)
        pair.sort(key=role)
        leader, standby = pair
        if fault == "kill":
            leader.kill()
            pair[0] = self._start(name)
        else:
            leader.process.send_signal(signal.SIGSTOP)
        self._work_until(
            "a takeover", lambda: "leading" in (role(standby), fault == "kill" and role(pair[0]))
        )
        if fault == "freeze":
            leader.process.send_signal(signal.SIGCONT)
        self._work_until_a_start()
        return time.monotonic() - at_s

    def _work_until_a_start(self):
        since_s = time.time()
        self._work_until("a job to start", lambda: self._last_start_s > since_s)

    def _judge(self):
        return judge(self._log, Runner.TEAMS)

    def _judged(self):
        with suppress(AssertionError):
            return self._judge()

    def _work_until(self, what, condition, pause_s=_TURN_S, last=lambda: None):
        deadline_s = time.monotonic() + _PATIENCE_S
        while not (result := condition()):
            self._daemons.check()
            assert time.monotonic() < deadline_s or last(), f"waited {_PATIENCE_S} s for {what}"
            if self._feed:
                with suppress(Unavailable):
                    self._work()
            time.sleep(pause_s)
        return result

    def _work(self):
        runner, now_s = self._runner, time.monotonic()
        for record in self._feed.poll().get(FEED, ()):
            news = json.loads(record.value)
            self._send(runner.hear(news, now_s))
            if news.get("ready"):
                self._last_start_s = news["time_ms"] / 1000
            elif news["kind"] == "synced":
                self._synced.add(news["team"])
        self._send(runner.due(now_s))
        if self._submitting and len(runner.unfinished) < _MOST_UNFINISHED:
            self._send(runner.submit())

    def _send(self, messages):
        for team, message in messages:
            self._producer.produce(self._settings.name(team_topic(team)), json.dumps(message))
