import os
import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from confluent_kafka import Consumer, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

import servers
from servers import HOST, Kafka, Redis, ServerError

TIMEOUT_SECONDS = 60


def listening_addresses(server):
    connections = psutil.Process(server.pid).net_connections()
    return {tuple(each.laddr) for each in connections if each.status == psutil.CONN_LISTEN}


def ask(redis, command):
    with socket.create_connection((HOST, redis.port), TIMEOUT_SECONDS) as connection:
        connection.sendall(f"{command}\r\n".encode())
        return connection.makefile().readline().strip()


def write_aborted_then_committed(kafka, topic):
    admin = AdminClient({"bootstrap.servers": kafka.brokers})
    admin.create_topics([NewTopic(topic, 1)])[topic].result(TIMEOUT_SECONDS)
    producer = Producer({"bootstrap.servers": kafka.brokers, "transactional.id": topic})
    producer.init_transactions(TIMEOUT_SECONDS)
    for value, finish in [
        (b"aborted", producer.abort_transaction),
        (b"committed", producer.commit_transaction),
    ]:
        producer.begin_transaction()
        producer.produce(topic, value)
        assert producer.flush(TIMEOUT_SECONDS) == 0
        finish(TIMEOUT_SECONDS)


def first_committed(kafka, topic):
    consumer = Consumer(
        {"bootstrap.servers": kafka.brokers, "group.id": topic, "isolation.level": "read_committed"}
    )
    try:
        consumer.assign([TopicPartition(topic, 0, 0)])
        return consumer.poll(TIMEOUT_SECONDS).value()
    finally:
        consumer.close()


def test_kafka_hides_aborted_records(kafka, pool):
    write_aborted_then_committed(kafka, pool)
    assert first_committed(kafka, pool) == b"committed"


def test_kafka_listens_on_loopback_only(kafka):
    assert listening_addresses(kafka) == {(HOST, kafka.port), (HOST, kafka.controller_port)}


def test_kafka_restarts_after_a_crash_with_its_data_and_properties(tmp_path, pool):
    with Kafka(tmp_path, {"num.partitions": 7}) as kafka:
        write_aborted_then_committed(kafka, pool)
        kafka.kill()
        assert servers.is_free(kafka.port)
        kafka.start()
        assert first_committed(kafka, pool) == b"committed"
        admin = AdminClient({"bootstrap.servers": kafka.brokers})
        (settings,) = admin.describe_configs([ConfigResource("broker", "1")]).values()
        assert settings.result(TIMEOUT_SECONDS)["num.partitions"].value == "7"


def test_redis_answers_on_loopback_only(tmp_path):
    with Redis(tmp_path) as redis:
        assert ask(redis, "PING") == "+PONG"
        assert listening_addresses(redis) == {(HOST, redis.port)}


def test_redis_keeps_its_data_between_starts(tmp_path):
    with Redis(tmp_path) as redis:
        ask(redis, "INCR starts")
        redis.stop()
        redis.start()
        assert ask(redis, "INCR starts") == ":2"


def test_starting_a_running_server_changes_nothing(tmp_path):
    with Redis(tmp_path) as redis:
        pid = redis.pid
        servers.up([Redis(tmp_path, redis.port)])
        assert redis.pid == pid


def test_a_taken_port_is_named_and_nothing_starts(tmp_path):
    with socket.create_server((HOST, 0)) as other:
        port = other.getsockname()[1]
        first = Redis(tmp_path / "first")
        with pytest.raises(ServerError, match=f"another program is using {HOST}:{port}"):
            servers.up([first, Redis(tmp_path / "second", port)])
    assert first.pid is None


def test_stopping_spares_a_process_that_reused_the_pid(tmp_path):
    with Redis(tmp_path / "other") as other:
        stale = Redis(tmp_path)
        stale.pid_file.write_text(str(other.pid))
        stale.stop()
        assert ask(other, "PING") == "+PONG"


def test_a_server_dies_with_the_process_that_started_it(tmp_path):
    redis = Redis(tmp_path)
    script = (
        "import os, pathlib, servers;"
        f"servers.Redis(pathlib.Path({os.fspath(tmp_path)!r}), {redis.port}).start();"
        "os.kill(os.getpid(), 9)"
    )
    subprocess.run([sys.executable, "-c", script], cwd=Path(servers.__file__).parent, check=False)
    assert redis.ready_line in redis.log.read_bytes()
    assert servers.wait_until(lambda: redis.pid is None, TIMEOUT_SECONDS)
