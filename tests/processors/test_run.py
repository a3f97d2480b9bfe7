"""`run`, `submit` and `watch` as processes, on real Kafka."""

import json
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from threading import Event

import pytest

from fairtide.ledger import Ledger
from fairtide.log.contract import Message
from fairtide.log.folder.log import FolderLog
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import INPUTS, Topic
from fairtide.processors.election import Election, Load
from fairtide.processors.scheduler import Scheduler
from fairtide.processors.service import Service, serve
from fairtide.sdk import Pool
from support.faulty_log import Broker, FaultyLog
from support.pools import FAIRTIDE, Run, eventually, fairtide, job, node, send, settle


@pytest.fixture
def where(kafka, pool):
    return ["--brokers", kafka.brokers, "--pool", pool]


def connect(kafka, pool):
    return closing(KafkaLog(KafkaSettings(kafka.brokers, pool)))


def node_object(name, cpu="10"):
    status = {"allocatable": {"cpu": cpu, "pods": "110"}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": status}


def pod_object(name, cpu="1", **spec):
    containers = [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]
    spec = {"schedulerName": "fairtide", "containers": containers} | spec
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def write(path, objects):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": list(objects)}))
    return path


def watched(where):
    result = fairtide("watch", *where, "--from-start", "--no-follow", "--output", "json")
    assert (result.returncode, result.stderr) == (0, "")
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_each_pod_is_placed_once_through_a_kill_in_mid_load(kafka, pool, where, tmp_path):
    nodes = write(tmp_path / "nodes.json", (node_object(f"n{index}") for index in range(200)))
    pods = write(tmp_path / "pods.json", (pod_object(f"p{index}") for index in range(2_000)))
    policy = tmp_path / "policy.yaml"  # many rounds, so that the kill comes among them
    policy.write_text("round: {max_jobs_per_round: 50, retry_seconds: 0.001}")
    with Run(kafka.brokers, pool, tmp_path / "first.log", session_timeout_ms=1_500) as first:
        sent = fairtide("submit", nodes, pods, "--policy", policy, *where)
        assert sent.stdout == f"Sent to pool {pool}: the policy, 200 nodes, 2,000 jobs.\n"
        eventually(lambda: first.metric("pods_placed_total"))
    before = len(watched(where))
    assert 0 < before < 2_000
    with Run(kafka.brokers, pool, tmp_path / "second.log") as second:
        eventually(lambda: second.metric("pods_placed_total") >= 2_000 - before)
        second.process.terminate()
        assert second.process.wait(30) == 0
    decisions = watched(where)
    assert Counter((each["kind"], each["pod"]) for each in decisions) == {
        ("placed", f"default/p{index}"): 1 for index in range(2_000)
    }
    assert set(Counter(each["node"] for each in decisions).values()) == {10}
    replayed = fairtide("replay", *where)
    assert replayed.returncode == 0, replayed.stdout + replayed.stderr


def test_bad_events_go_to_rejects_and_scheduling_goes_on(kafka, pool, tmp_path):
    with Run(kafka.brokers, pool, tmp_path / "run.log") as run, connect(kafka, pool) as log:
        for topic in INPUTS:
            log.append(topic, [Message(b""), Message(b"hunter2" * 100_000)])
        send(log, node("n"), job("a"))
        eventually(lambda: run.metric("pods_placed_total") == 1)
        rejects = [each for whole in RoundReader(log).read() for each in whole.rejects()]
        assert sorted((each.topic, each.offset) for each in rejects) == sorted(
            (topic, offset) for topic in INPUTS for offset in (0, 1)
        )
        assert "hunter2" not in repr(rejects) + run.said
        assert (run.metric("rejects_total"), run.metric("leader")) == (12, 1)
        assert [run.get(path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 200, 404]
        run.process.send_signal(signal.SIGINT)
        assert run.process.wait(30) == 0
        assert run.said.endswith("stopped\n")


def test_submit_works_before_any_scheduler_and_overbooks_nothing(kafka, pool, where, tmp_path):
    other = pod_object("other", cpu="10", schedulerName="default-scheduler", nodeName="full")
    objects = [pod_object("mine"), node_object("full"), node_object("free", cpu="20"), other]
    good = write(tmp_path / "good.json", objects)
    assert fairtide("submit", good, *where).stdout.endswith("2 nodes, 1 job, 1 other pod.\n")
    bad = write(tmp_path / "bad.json", [node_object("more"), pod_object("bad", cpu="lots")])
    refused = fairtide("submit", bad, *where)
    assert (refused.returncode, "bad.json" in refused.stderr) == (2, True)
    with connect(kafka, pool) as log:
        assert [log.span(topic).end for topic in (Topic.NODES, Topic.PODS, Topic.JOBS)] == [2, 1, 1]
        settle(Scheduler(log))
    assert [(each["pod"], each["node"]) for each in watched(where)] == [("default/mine", "free")]


def test_a_fenced_leader_steps_down_and_later_leads_again(kafka, pool, tmp_path):
    with Run(kafka.brokers, pool, tmp_path / "run.log") as run, connect(kafka, pool) as log:
        eventually(lambda: "leading" in run.said)
        log.lead().close()
        send(log, node("n"), job("a"))
        eventually(lambda: run.metric("pods_placed_total") == 1)
        roles = re.findall("leading|taken over", run.said)
        assert roles == ["leading", "taken over", "leading"]


def test_an_outage_makes_a_scheduler_unready_but_not_unhealthy(kafka, pool):
    settings, outage, stop = KafkaSettings(kafka.brokers, pool), Event(), Event()
    KafkaLog(settings, create=True).close()
    log = FaultyLog(Broker(), lambda fault: fault == "outage" and outage.is_set())
    service = Service(log, Election(settings, Load()))
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        stack.callback(stop.set)
        serving = threads.submit(serve, [service], stop)
        eventually(lambda: service.ready)
        outage.set()
        eventually(lambda: not service.ready)
        assert service.healthy
        outage.clear()
        send(log, node("n"), job("a"))
        assert next(Pool(log).rounds(0)).starts[0].uid == "a"
        assert service.ready
    serving.result()


def test_a_long_round_keeps_its_leader_elected_and_a_hung_one_does_not(kafka, pool, monkeypatch):
    limits = {"max.poll.interval.ms": "4000", "session.timeout.ms": "4000"}
    settings, stop, seen = KafkaSettings(kafka.brokers, pool, properties=limits), Event(), set()
    KafkaLog(settings, create=True).close()
    log, election, fold = FaultyLog(Broker()), Election(settings, Load()), Ledger.fold
    service = Service(log, election)

    def slow_fold(ledger, event, **options):
        stop.wait(None if event.name == "hang" else 0.1)
        seen.add((election.term, service.healthy))
        fold(ledger, event, **options)

    monkeypatch.setattr(Ledger, "fold", slow_fold)
    send(log, node("n"), *(job(f"j{number}") for number in range(50)))
    with ThreadPoolExecutor() as threads, ExitStack() as stack:
        stack.callback(stop.set)
        serving = threads.submit(serve, [service], stop)
        eventually(lambda: log.span(Topic.ROUNDS).end)
        assert seen == {(1, True)}
        send(log, job("hang"))
        eventually(lambda: not service.healthy and not election.term)
    serving.result()


IMPATIENT = """
from fairtide.cli.app import main
from fairtide.log.kafka import admin as kafka_admin

kafka_admin.PATIENCE_S = 2
main()
"""


def test_an_unreachable_broker_is_one_line(tmp_path):
    nodes = write(tmp_path / "nodes.json", [node_object("n")])
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        where = ["--brokers", f"127.0.0.1:{unused.getsockname()[1]}", "--pool", "p"]
        processes = [
            subprocess.Popen(
                [sys.executable, "-c", IMPATIENT, *command, *where],
                stderr=subprocess.PIPE,
                text=True,
            )
            for command in (["run"], ["submit", nodes], ["watch"])
        ]
        for process in processes:
            (line,) = process.communicate(timeout=60)[1].splitlines()
            assert line.startswith(f"fairtide: can't reach Kafka at {where[1]}")
            assert process.returncode == 1


@pytest.fixture
def folder(tmp_path):
    with closing(FolderLog.create(tmp_path / "log")) as log:
        send(log, node("n", cpu="5000"), job("\x1b[2Jfirst"), *map(job, map(str, range(3_000))))
        settle(Scheduler(log, lambda: 86_400_000))
    return tmp_path / "log"


def test_watch_shows_a_folder_as_a_table_of_plain_text(folder):
    header, *rows = fairtide("watch", "--log", folder, "--no-follow").stdout.splitlines()
    assert header.split()[:5] == ["ROUND", "TIME", "KIND", "POD", "NODE"]
    assert rows[0].split() == [
        *("1", "1d", "00:00:00", "placed", r"default/\x1b[2Jfirst", "n", "default", "cpu=1")
    ]
    assert len(rows) == 3_001


@pytest.mark.parametrize("ending", ["closed pipe", "interrupt"])
def test_watch_ends_quietly(folder, ending):
    command = [FAIRTIDE, "watch", "--log", folder, "--from-start"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        if ending == "interrupt":
            process.send_signal(signal.SIGINT)
            process.stdout.read()
        process.stdout.close()
        assert (process.wait(30), process.stderr.read()) == (0, b"")
