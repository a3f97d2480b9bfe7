"""What only Kafka can get wrong, on a real broker."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

from fairtide.log.contract import CommitUnknown, Fenced, LogError, Message, Record, Unavailable
from fairtide.log.kafka import writer as kafka_writer
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from servers import Kafka
from support.pools import eventually

DECISIONS, ROUNDS, PODS = Topic.DECISIONS, Topic.ROUNDS, Topic.PODS
MARKER_BYTES = 78

KILLED_LEADER = """
import os, sys
from fairtide.log.contract import Message
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic

writer = KafkaLog(KafkaSettings(*sys.argv[1:])).lead()
writer.commit({Topic.DECISIONS: [Message(b"committed")]})
writer.stage({Topic.DECISIONS: [Message(b"open")] * 100})
os.kill(os.getpid(), 9)
"""


UNFINISHED_READER = """
import sys
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings

records = KafkaLog(KafkaSettings(*sys.argv[1:])).read("pods")
next(records)
"""


@pytest.fixture
def connect(request, pool):
    with ExitStack() as logs:

        def connect(server=None, *, create=True):
            brokers = (server or request.getfixturevalue("kafka")).brokers
            return logs.enter_context(
                closing(KafkaLog(KafkaSettings(brokers, pool), create=create))
            )

        yield connect


def one(topic, value):
    return {topic: [Message(value)]}


def values(records):
    return [record.value for record in records]


def test_a_missing_pool_is_named_and_not_created(connect, pool):
    for _ in range(2):
        with pytest.raises(InputError, match=f"pool {pool} isn't on Kafka.*fairtide run"):
            connect(create=False)


def test_two_schedulers_may_create_a_pool_at_once(connect):
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: connect(), range(2))
    first.append(PODS, [Message(b"pod")])
    assert values(second.read(PODS)) == [b"pod"]


@pytest.mark.parametrize(
    ("partitions", "config", "message"),
    [
        (2, {}, "has 2 partitions, and must have 1"),
        (1, {}, "retention.ms=604800000; fix it with.*--add-config retention.ms=-1"),
        (
            1,
            {
                "retention.ms": "-1",
                "cleanup.policy": "compact",
                "retention.bytes": "1000",
                "unclean.leader.election.enable": "true",
                "max.message.bytes": "1000",
            },
            "cleanup.policy=compact, retention.bytes=1000, unclean.*=true, max.message.bytes=1000;",
        ),
    ],
)
def test_topics_that_would_lose_history_are_refused(
    kafka, connect, pool, partitions, config, message
):
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    name = f"fairtide.{pool}.rounds"
    admin.create_topics([NewTopic(name, partitions, 1, config=config)])[name].result()
    with pytest.raises(LogError, match=f"topic {name} .*{message}"):
        connect()


@pytest.mark.parametrize(
    ("staged", "last"), [(True, []), (True, [DECISIONS]), (True, [ROUNDS]), (False, [DECISIONS])]
)
def test_a_deposed_leader_can_commit_nothing(connect, staged, last, capfd):
    old = connect().lead()
    old.commit(one(DECISIONS, b"old"))
    if staged:
        old.stage(one(DECISIONS, b"staged"))
    log = connect()
    new = log.lead()
    for _ in range(2):
        with pytest.raises(Fenced):
            old.commit({topic: [Message(b"late")] for topic in last})
    new.commit(one(DECISIONS, b"new"))
    assert values(log.read(DECISIONS)) == [b"old", b"new"]
    assert values(log.read(ROUNDS)) == []
    assert capfd.readouterr().err == ""


def test_a_takeover_settles_a_killed_leaders_transaction(kafka, connect, pool):
    log = connect()
    command = [sys.executable, "-c", KILLED_LEADER, kafka.brokers, pool]
    assert subprocess.run(command, check=False).returncode == -signal.SIGKILL
    assert log.span(DECISIONS) == (0, 2)  # a record and a marker; the open transaction holds it
    log.lead()
    assert log.span(DECISIONS) == (0, 103)
    assert values(log.read(DECISIONS)) == values(log.read_backwards(DECISIONS)) == [b"committed"]
    follower = log.follow({DECISIONS: 1})
    assert follower.poll(timeout_s=60) == {}
    assert follower.positions == {DECISIONS: 103}


def test_reading_a_span_waits_for_its_transaction(connect):
    reader, writer = connect(), connect().lead()
    span = writer.stage(one(DECISIONS, b"slow"))[DECISIONS]
    committing = threading.Timer(0.3, writer.commit, [{}])
    committing.start()
    assert values(reader.read(DECISIONS, *span)) == [b"slow"]
    committing.join()


def test_readers_and_writers_take_properties_meant_for_the_other_clients(kafka, pool):
    properties = {"max.poll.interval.ms": "10000", "transaction.timeout.ms": "4000"}
    with closing(
        KafkaLog(KafkaSettings(kafka.brokers, pool, properties=properties), create=True)
    ) as log:
        log.lead().commit(one(DECISIONS, b"read"))
        assert values(log.read(DECISIONS)) == [b"read"]


def test_a_reader_passes_a_marker_without_waiting_for_an_empty_fetch(kafka, pool):
    never = {"fetch.wait.max.ms": "300000"}
    with closing(
        KafkaLog(KafkaSettings(kafka.brokers, pool, properties=never), create=True)
    ) as log:
        log.lead().commit(one(DECISIONS, b"read"))
        follower = log.follow({DECISIONS: 0})
        assert values(follower.poll(timeout_s=30)[DECISIONS]) == [b"read"]
        assert eventually(lambda: follower.poll() == {} and follower.positions[DECISIONS] == 2, 30)


def test_an_idle_reader_fetches_once_a_second_at_most(kafka, connect, pool):
    connect()
    sent = []
    config = KafkaSettings(kafka.brokers, pool).reader_config()
    reader = Consumer(config | {"statistics.interval.ms": 500, "stats_cb": sent.append})
    with closing(reader):
        started = time.monotonic()
        reader.assign([TopicPartition(f"fairtide.{pool}.pods", 0, 0)])
        eventually(lambda: reader.poll(0.1) is None and len(sent) >= 5)
        fetches = sum(each["req"]["Fetch"] for each in json.loads(sent[-1])["brokers"].values())
        assert 1 <= fetches <= time.monotonic() - started + 1


def test_a_program_may_end_in_the_middle_of_a_read(kafka, connect, pool):
    connect().append(PODS, [Message(b"pod")] * 2)
    command = [sys.executable, "-c", UNFINISHED_READER, kafka.brokers, pool]
    ended = subprocess.run(command, capture_output=True, timeout=60, check=False)
    assert (ended.returncode, ended.stderr) == (0, b"")


def test_a_null_value_reads_as_empty(kafka, connect, pool):
    log = connect()
    with Producer({"bootstrap.servers": kafka.brokers}) as producer:
        producer.produce(f"fairtide.{pool}.pods", None, b"key")
    assert list(log.read(PODS)) == [Record(0, b"", b"key")]


def test_an_unreachable_broker_is_one_line_and_no_chatter(pool, capfd, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka.admin.PATIENCE_S", 1)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        brokers = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(Unavailable, match=f"^can't reach Kafka at {brokers} .*refused.*$"):
            KafkaLog(KafkaSettings(brokers, pool))
    assert capfd.readouterr() == ("", "")


def lose_last_marker(server, topic_name):
    """As a broker may when it shuts down: its coordinator takes the transaction for complete."""
    (segment,) = (server.folder / "data" / f"{topic_name}-0").glob("*.log")
    os.truncate(segment, segment.stat().st_size - MARKER_BYTES)


def test_outages_lose_and_repeat_nothing(tmp_path, connect, monkeypatch):
    with Kafka(tmp_path) as server:
        log = connect(server)
        follower, writer = log.follow({DECISIONS: 0}), log.lead()
        monkeypatch.setattr("fairtide.log.kafka.topics.PATIENCE_S", 3)
        log.append(PODS, [Message(b"before")])

        # A pause outlasts one attempt to commit, so the commit is repeated.
        monkeypatch.setattr("fairtide.log.kafka.sender.PATIENCE_S", 1)
        writer.stage(one(DECISIONS, b"first"))
        os.kill(server.pid, signal.SIGSTOP)
        threading.Timer(1.5, os.kill, [server.pid, signal.SIGCONT]).start()
        writer.commit({})
        seen = follower.poll(timeout_s=30)[DECISIONS]

        writer.commit(one(ROUNDS, b"hanging"))
        writer.stage(one(DECISIONS, b"given up"))
        assert log.span(ROUNDS) == (0, 2)
        server.kill()
        lose_last_marker(server, log.settings.name(ROUNDS))
        monkeypatch.setattr(kafka_writer, "TRANSACTION_TIMEOUT_S", 1)
        monkeypatch.setattr("fairtide.log.kafka.admin.PATIENCE_S", 1)
        with pytest.raises(CommitUnknown):
            writer.commit({})
        with pytest.raises(Unavailable, match="write topic"):
            log.append(PODS, [Message(b"refused")])
        with pytest.raises(Unavailable):
            follower.poll(timeout_s=30)
        monkeypatch.undo()

        server.start()
        writer = log.lead()
        writer.abort_leftovers()
        writer.commit(one(DECISIONS, b"second") | one(ROUNDS, b"again"))
        assert values(log.read(ROUNDS)) == [b"again"]
        log.append(PODS, [Message(b"after")])
        seen += follower.poll(timeout_s=30)[DECISIONS]
        assert values(seen) == values(log.read(DECISIONS)) == [b"first", b"second"]
        assert values(log.read(PODS)) == [b"before", b"after"]
        log.close()
