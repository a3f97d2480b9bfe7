"""Who leads, on real Kafka."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, closing
from itertools import count

import pytest

from fairtide.log.contract import LogError, Message
from fairtide.log.kafka.group import Membership
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors import election
from fairtide.processors.election import Election, Load
from fairtide.sdk import Pool
from servers import Kafka
from support.pools import Run, eventually, fairtide, job, node, send

pytestmark = pytest.mark.filterwarnings("ignore:list_groups:DeprecationWarning")

SESSION_MS = 1_500
# It wins, freezes, and on waking asks at once. It hears of no loss, so only the broker can say no.
SLEEPER = """
import os, signal, sys, threading
from fairtide.log.kafka.group import Membership
from fairtide.log.kafka.settings import KafkaSettings

Membership._lose = lambda self, consumer, partitions: consumer.incremental_unassign([])
settings = KafkaSettings(*sys.argv[1:3], properties={"session.timeout.ms": sys.argv[3]})
member = Membership(settings, 0)
threading.Thread(target=lambda: any(member.poll(0.02) for _ in range(9999)), daemon=True).start()
print(any(member.confirm() for _ in range(3000)), flush=True)
os.kill(os.getpid(), signal.SIGSTOP)
print(member.elected, member.confirm(), flush=True)
os._exit(0)
"""


@pytest.fixture
def start(kafka, pool, tmp_path):
    with ExitStack() as processes:
        files = (tmp_path / f"{number}.log" for number in count())

        def start(pools=pool, until="leading", **properties):
            run = Run(kafka.brokers, pools, next(files), until=until, **properties)
            return processes.enter_context(run)

        yield start


@pytest.fixture
def log(kafka, pool):
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        yield log


@pytest.fixture
def seat(log):
    with ExitStack() as elections:

        def seat(load=None, **properties):
            properties = {name.replace("_", "."): str(value) for name, value in properties.items()}
            settings = KafkaSettings(log.settings.brokers, log.pool, properties=properties)
            made = Election(settings, load or Load())
            elections.enter_context(made.running())
            made.stand()
            return made

        yield seat


def members(seat):
    """How many others are in the group, once the seat has joined it."""
    membership = seat._membership
    return len(membership.other_loads()) if membership else 0


def test_a_paused_leader_is_replaced_and_takes_nothing_back(start, log):
    first = start(session_timeout_ms=SESSION_MS)
    second = start(until="standing by")
    rounds = Pool(log).rounds(0)
    send(log, node("n"), job("a"))
    assert next(rounds).starts[0].uid == "a"
    assert (second.get("/readyz")[0], second.leads) == (200, set())

    first.process.send_signal(signal.SIGSTOP)
    send(log, job("b"))
    assert [each.uid for each in next(rounds).starts] == ["b"]
    first.process.send_signal(signal.SIGCONT)
    eventually(lambda: "standing by" in first.said.partition("leading")[2])
    send(log, job("c"))
    assert [each.uid for each in next(rounds).starts] == ["c"]
    assert first.leads == set()
    assert second.said.count("leading") == 1
    assert "taken over" not in second.said

    second.process.terminate()
    assert second.process.wait(30) == 0
    send(log, job("d"))
    assert [each.uid for each in next(rounds).starts] == ["d"]
    assert first.leads == {log.pool}


def test_pools_spread_over_processes_and_then_stay(start, pool):
    pools = {f"{pool}-{name}" for name in "abc"}
    first = start(",".join(pools))
    eventually(lambda: first.leads == pools)
    second = start(",".join(pools))
    eventually(lambda: len(first.leads) == 2 and first.leads | second.leads == pools)
    time.sleep(election._SHED_AFTER_S + election._ANNOUNCE_AFTER_S)
    assert (first.said.count("leading"), second.said.count("leading")) == (3, 1)
    first.process.terminate()
    eventually(lambda: second.leads == pools)


def test_a_vacancy_goes_to_the_least_loaded_and_a_newcomer_takes_nothing(seat):
    def loaded(pools):
        load = Load()
        load.pools.update(map(str, range(pools)))
        return seat(load)

    leader = seat()
    term = eventually(lambda: leader.term)
    heavy, light, middling = loaded(10), loaded(1), loaded(2)
    eventually(lambda: members(leader) == 3 and leader.confirm())
    assert (leader.term, heavy.term, light.term, middling.term) == (term, 0, 0, 0)
    leader.sit_out()
    eventually(lambda: light.term)
    assert not any(each.term or each.confirm() for each in (leader, heavy, middling))


def test_a_busy_leader_stays_and_a_hung_one_is_voted_out(seat):
    leader = seat(session_timeout_ms=SESSION_MS, max_poll_interval_ms=3 * SESSION_MS)
    term = eventually(lambda: leader.term)
    standby = seat()
    leader.stand()
    busy_until = time.monotonic() + 1.5 * SESSION_MS / 1000
    while time.monotonic() < busy_until:
        pass  # holding the interpreter's lock, as a long round does
    assert (leader.term, leader.hung) == (term, False)
    eventually(lambda: standby.term)
    assert (leader.term, leader.hung) == (0, True)


def test_a_winner_that_is_never_confirmed_makes_way(seat, monkeypatch):
    monkeypatch.setattr(election, "_DOUBT_S", 0.1)
    winner = seat()
    eventually(lambda: winner.term)
    monkeypatch.setattr(winner._membership, "confirm", lambda: False)
    eventually(lambda: winner.confirm() or not winner.term)


def test_a_winner_that_was_voted_out_in_its_sleep_is_not_confirmed(kafka, log, seat):
    command = [sys.executable, "-c", SLEEPER, kafka.brokers, log.pool, str(SESSION_MS)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as sleeper:
        try:
            assert sleeper.stdout.readline() == "True\n"
            successor = seat()
            eventually(successor.confirm)
            sleeper.send_signal(signal.SIGCONT)
            assert sleeper.stdout.readline() == "True False\n"
        finally:
            sleeper.kill()


def test_asking_a_frozen_or_dead_broker_confirms_nothing_and_does_no_harm(tmp_path, pool):
    with Kafka(tmp_path) as kafka:
        settings, load = KafkaSettings(kafka.brokers, pool), Load()
        KafkaLog(settings, create=True).close()
        load.pools.update("ab")  # so that it asks for the standbys' loads as well
        seat = Election(settings, load)
        with seat.running():
            eventually(lambda: seat.stand() or seat.confirm())
            os.kill(kafka.pid, signal.SIGSTOP)
            assert not seat.confirm()
            assert not members(seat)
            kafka.kill()
            assert not seat.confirm()
            kafka.start()
            eventually(lambda: seat.stand() or (seat.term and seat.confirm()))


def test_one_that_resigns_must_win_again(seat):
    only = seat()
    term = eventually(lambda: only.term)
    only.resign()
    assert eventually(lambda: only.term) > term


def test_a_session_timeout_that_the_broker_refuses_is_explained(seat):
    refused = seat(session_timeout_ms=400)
    with pytest.raises(LogError, match="FAIRTIDE_KAFKA_SESSION_TIMEOUT_MS"):
        eventually(lambda: refused.term)


def test_a_process_that_cannot_read_the_log_stops_and_deposes_nobody(kafka, log):
    writer = log.lead()
    writer.commit({Topic.ROUNDS: [Message(b"\xc3\x01from a later release")]})
    stopped = fairtide("run", "--brokers", kafka.brokers, "--pool", log.pool)
    assert stopped.returncode == 1
    assert f"pool {log.pool}: a record can't be read: its schema" in stopped.stderr
    assert "leading" not in stopped.stderr
    writer.commit({Topic.ROUNDS: [Message(b"it wasn't fenced")]})


def test_a_standby_whose_consumer_never_joins_makes_another(kafka, pool, monkeypatch):
    settings, made = KafkaSettings(kafka.brokers, pool), []
    KafkaLog(settings, create=True).close()

    def membership(*arguments):
        made.append(Membership(*arguments))
        if len(made) == 1:
            made[0]._consumer.unsubscribe()  # as if an outage had lost it its coordinator
        return made[-1]

    monkeypatch.setattr("fairtide.processors.election.Membership", membership)
    monkeypatch.setattr("fairtide.processors.election._RENEW_AFTER_S", 2.0)
    election = Election(settings, Load())
    with election.running():
        eventually(lambda: election.stand() or election.term)
    assert len(made) > 1
