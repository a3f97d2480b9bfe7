"""Losing one of three brokers. `tests/faults/test_chaos.py` does it under the whole system."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest
from confluent_kafka.admin import AdminClient, NewTopic

from fairtide.log.contract import Message
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import INPUTS, Topic
from support.pools import eventually

JOBS, ROUNDS = Topic.JOBS, Topic.ROUNDS
BEFORE, AFTER = [Message(b"before")], [Message(b"after")]


@pytest.fixture
def connect(kafka_cluster, pool):
    with ExitStack() as logs:

        def connect(brokers=kafka_cluster.brokers, **keywords):
            return logs.enter_context(closing(KafkaLog(KafkaSettings(brokers, pool), **keywords)))

        yield connect


def admin_of(broker):
    return AdminClient({"bootstrap.servers": broker.brokers, "log_level": 0})


def partition_of(broker, name):
    return admin_of(broker).list_topics(name, timeout=30).topics[name].partitions[0]


def leader_and_other(cluster, name):
    leader = cluster.nodes[partition_of(cluster.nodes[1], name).leader]
    return leader, cluster.nodes[leader.node_id % 3 + 1]


def values(records):
    return [record.value for record in records]


def test_a_topic_with_two_replicas_of_three_is_used_and_named(kafka_cluster, connect, pool, caplog):
    settings = KafkaSettings(kafka_cluster.brokers, pool)
    name, admin = settings.name(JOBS), Admin(settings)
    config = {"retention.ms": "-1", "min.insync.replicas": "2"}
    admin.client.create_topics([NewTopic(name, 1, 2, config=config)])[name].result()
    connect(create=True).append(JOBS, BEFORE)
    (warning,) = caplog.messages
    assert warning.startswith(f"topic {name} has only 2 replicas")


def test_every_use_of_the_log_outlasts_a_frozen_broker(kafka_cluster, connect):
    producer, asker, leader = connect(create=True), connect(), connect()
    producer.append(JOBS, BEFORE)
    follower, writer = connect().follow({JOBS: 0}), leader.lead()
    assert values(follower.poll(timeout_s=60)[JOBS]) == [b"before"]
    assert asker.ends(INPUTS)[JOBS] == 1

    def append_to_each():
        for topic in INPUTS:
            producer.append(topic, AFTER)

    frozen, _ = leader_and_other(kafka_cluster, producer.settings.name(JOBS))
    frozen.freeze()
    with ThreadPoolExecutor(5) as threads:
        ends = threads.submit(asker.ends, INPUTS)
        appended = threads.submit(append_to_each)
        committed = threads.submit(writer.commit, {ROUNDS: AFTER})
        command = threads.submit(lambda: values(connect(create=True).read(JOBS, 0, 1)))
        heard = threads.submit(follower.poll, timeout_s=45)  # a stock client would wait for 60
    assert ends.result()[JOBS] >= 1
    assert min(ends.result().values()) >= 0
    appended.result()
    assert values(heard.result()[JOBS]) == [b"after"]
    assert command.result() == [b"before"]
    assert values(asker.read(ROUNDS, *committed.result()[ROUNDS])) == [b"after"]
    assert values(asker.read(JOBS)) == [b"before", b"after"]


def test_a_replaced_leader_that_still_answers_is_not_believed(kafka_cluster, connect, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka.cursor._QUIET_S", 0.5)
    monkeypatch.setattr("fairtide.log.kafka.cursor._RECONNECT_S", 1)
    reader, resumer, doubter = connect(create=True), connect(), connect()
    reader.append(JOBS, BEFORE)
    follower = reader.follow({JOBS: 0})
    assert values(follower.poll(timeout_s=60)[JOBS]) == [b"before"]
    assert resumer.span(JOBS) == doubter.span(JOBS) == (0, 1)

    name = reader.settings.name(JOBS)
    stale, other = leader_and_other(kafka_cluster, name)
    stale.cut_off(from_clients=False)
    eventually(lambda: partition_of(other, name).leader not in (-1, stale.node_id))
    connect(other.brokers).append(JOBS, AFTER * 2)
    assert reader.span(JOBS) == resumer.span(JOBS) == (0, 1)  # nothing has told them yet

    assert doubter.span(JOBS) == (0, 1)
    assert doubter.end_reaching(JOBS, 2) == doubter.span(JOBS).end == 3
    assert values(reader.read(JOBS, 0, 3)) == [b"before", b"after", b"after"]
    assert values(resumer.follow({JOBS: 2}).poll(timeout_s=60)[JOBS]) == [b"after"]
    assert values(follower.poll(timeout_s=60)[JOBS]) == [b"after", b"after"]


def test_topics_made_while_a_broker_is_down_get_a_replica_on_it(kafka_cluster, connect):
    down, up = kafka_cluster.nodes[3], kafka_cluster.nodes[1]
    down.stop()
    eventually(lambda: len(admin_of(up).list_topics(timeout=30).brokers) == 2)
    log = connect(create=True)
    log.append(JOBS, BEFORE)
    for topic in Topic:
        assert sorted(partition_of(up, log.settings.name(topic)).replicas) == [1, 2, 3]
