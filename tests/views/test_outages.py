"""Workers that are frozen or cut off, and brokers that are lost, on real servers."""

import os
import re
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import ExitStack, closing

from confluent_kafka import Consumer, TopicPartition

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.views.redis_query import RedisQuery
from servers import HOST, Kafka, free_ports
from support.pools import eventually, node
from support.views import Cluster, flat, shown_round, start_views, usage_from_decisions

# On a line of input the limits shrink. The thread that does it is one that never ends.
IMPATIENT_VIEWS = """
import os, threading
from fairtide.cli.app import main

def shrink_limits():
    os.read(0, 1)
    from fairtide.processors.faust_worker import watchdog, worker
    from fairtide.views.live import service
    watchdog.UNHEALTHY_S, watchdog.FATAL_S, worker._STOP_S, service._EXIT_S = 2, 8, 1, 1
    threading.Event().wait()

assert os.getpid() == 1
threading.Thread(target=shrink_limits).start()
main()
"""


def committed_positions(settings):
    positions = []
    with closing(Consumer(settings.consumer_config("reader"))) as consumer:
        consumer.assign([TopicPartition(settings.name("views-positions-changelog"), 0, 0)])
        while not (message := consumer.poll(30)).error():
            if message.key() == b"rounds":
                positions.append(int(message.value()))
    return positions


def probe(port):
    try:
        with urllib.request.urlopen(f"http://{HOST}:{port}/healthz", timeout=30) as answer:
            return answer.status
    except urllib.error.HTTPError as error:
        with error:
            return error.status


def test_a_frozen_worker_that_wakes_overwrites_nothing(kafka, redis, pool, tmp_path):
    settings = KafkaSettings(kafka.brokers, pool)
    with ExitStack() as stack:
        log = stack.enter_context(closing(KafkaLog(settings, create=True)))
        query = stack.enter_context(closing(RedisQuery(redis.url, pool)))
        cluster = Cluster(log)
        stack.callback(cluster.scheduler.close)

        def start():
            worker = stack.enter_context(start_views(kafka.brokers, pool, redis.url, tmp_path))
            stack.callback(worker.kill)
            return worker

        def catch_up():
            cluster.churn()
            eventually(lambda: shown_round(query) == cluster.scheduler.ledger.round, 300)

        frozen = start()
        catch_up()
        for _ in range(20):  # so that it stops with rounds in hand
            cluster.churn()
        frozen.send_signal(signal.SIGSTOP)
        successor = start()
        for _ in range(20):
            cluster.churn()
        catch_up()
        successor.kill()
        frozen.send_signal(signal.SIGCONT)
        wanted = cluster.scheduler.ledger.round
        cluster.churn()
        while (shown := shown_round(query)) <= wanted:
            assert (shown, frozen.poll()) == (wanted, None), (tmp_path / "views.log").read_text()
            time.sleep(0.005)
        catch_up()
        positions = committed_positions(settings)
        assert positions == sorted(positions)
        assert flat(query.usage()) == usage_from_decisions(log)


def test_as_pid_1_it_fails_its_probe_and_exits_when_kafka_goes_silent(redis, pool, tmp_path):
    (port,), said = free_ports(1), tmp_path / "views.log"
    with Kafka(tmp_path / "kafka") as kafka, said.open("w") as stderr:
        with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
            Cluster(log).round(node("n"))
        as_pid_1 = ["unshare", "--map-root-user", "--pid", "--kill-child"]
        where = ["--brokers", kafka.brokers, "--pool", pool, "--redis", redis.url]
        command = [*as_pid_1, sys.executable, "-c", IMPATIENT_VIEWS, "views", *where]
        with subprocess.Popen(
            [*command, "--http", str(port)],
            stdin=subprocess.PIPE,
            stderr=stderr,
            env=os.environ | {"TMPDIR": str(tmp_path)},
        ) as views:
            try:
                eventually(lambda: re.search("filled Redis|Error", said.read_text()), 300)
                assert probe(port) == 200, said.read_text()
                kafka.freeze()
                views.stdin.write(b"\n")
                views.stdin.flush()
                eventually(lambda: probe(port) == 503)
                assert views.wait(90) == 1
            finally:
                views.kill()
    assert "stopping: no progress for 8 seconds" in said.read_text()
