"""`run` after a real broker has lost markers, forgotten a leader, or lost a pool's topics."""

import os
import time
from contextlib import ExitStack, closing

import pytest
from confluent_kafka.admin import AdminClient

from fairtide.audit.replay import replay
from fairtide.log.contract import Message
from fairtide.log.kafka.identity import TopicIdentity
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.processors.leader_clock import monotonic_ms
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk import Pool
from servers import Kafka
from support.pools import Run, eventually, fairtide, job, node, send

MARKER_BYTES = 78


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Kafka(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def connect(server):
    with ExitStack() as logs:
        yield lambda pool: logs.enter_context(
            closing(KafkaLog(KafkaSettings(server.brokers, pool), create=True))
        )


def heard(log):
    return [(each.hash, each.starts[0].uid) for each in Pool(log).rounds(1, follow=False)]


def test_a_pool_goes_on_whichever_markers_of_a_commit_were_lost(server, connect, tmp_path):
    losses = {
        "decisions": [Topic.DECISIONS],
        "rows": [Topic.LEDGER],
        "both": [Topic.DECISIONS, Topic.LEDGER],
        "record": [Topic.ROUNDS],
        "aborted": [Topic.LEDGER],
    }
    hashes = {}
    for pool in losses:
        with closing(connect(pool)) as log, closing(Scheduler(log)) as scheduler:
            for name in "ab":
                send(log, node("n"), job(name))
                hashes[pool, name] = scheduler.step().hash
    server.kill()
    for pool, topics in losses.items():
        for topic in topics:  # the coordinator still takes the transaction for complete
            (segment,) = (server.folder / "data" / f"fairtide.{pool}.{topic}-0").glob("*.log")
            os.truncate(segment, segment.stat().st_size - MARKER_BYTES)
    server.start()
    logs = {pool: connect(pool) for pool in losses}
    # A leader dies as it completes the commit, so the next one's fence aborts the open rows.
    logs["aborted"].lead().stage({Topic.LEDGER: [Message(b"")]})
    logs["aborted"].lead().close()

    for log in logs.values():
        send(log, job("c"))
    with Run(server.brokers, ",".join(losses), tmp_path / "run.log") as run:
        eventually(lambda: run.leads == set(losses))
        for log in logs.values():
            send(log, job("d"))
            eventually(lambda log=log: "d" in started(log))
    assert "completing round 2, whose commit never reached decisions and ledger" in run.said
    for pool, log in logs.items():
        assert started(log) == ["a", "b", "c", "d"]
        # Without its record, the round was nobody's, and is decided again.
        assert (heard(log)[1][0] == hashes[pool, "b"]) == (pool != "record")
        verdict = replay(log, settle_s=5)
        assert verdict.fault is None
        assert verdict.void_rounds == [2 if pool in {"record", "aborted"} else 3]


def started(log):
    return [each.uid for round_ in Pool(log).rounds(1, follow=False) for each in round_.starts]


def delete(server, pool, topics):
    admin = AdminClient({"bootstrap.servers": server.brokers})
    names = [f"fairtide.{pool}.{topic}" for topic in topics]
    for answer in admin.delete_topics(names).values():
        answer.result()
    eventually(lambda: not {*names} & {*admin.list_topics(timeout=10).topics})


def test_a_pool_is_said_to_be_new_and_its_topics_to_be_replaced(server, connect, pool, tmp_path):
    with Run(server.brokers, pool, tmp_path / "first.log") as first:
        assert f"pool {pool} is new: it begins at round 1, under the default policy" in first.said
        send(connect(pool), node("n"), job("a"))
        eventually(lambda: first.metric("pods_placed_total"))
        with Run(server.brokers, pool, tmp_path / "second.log", until="standing by") as second:
            assert "is new" not in second.said
            delete(server, pool, Topic)
            connect(pool)
            for run in (first, second):
                assert run.process.wait(90) == 1
                assert f"pool {pool}: its topics were " in run.said.splitlines()[-1]
    assert connect(pool).span(Topic.ROUNDS).end == 0


def test_topics_that_stay_deleted_are_noticed(server, connect, pool, monkeypatch):
    monkeypatch.setattr("fairtide.log.kafka.identity._CHECK_S", 0.1)
    identity = TopicIdentity(connect(pool).settings)
    with identity.watching():
        delete(server, pool, Topic)
        assert eventually(lambda: identity.change).startswith("its topics were deleted")


def test_a_pool_that_lost_only_its_rounds_does_not_begin_again(server, connect, pool):
    with closing(connect(pool)) as log, closing(Scheduler(log)) as scheduler:
        for name in "ab":
            send(log, node("n"), job(name))
            scheduler.step()
    delete(server, pool, [Topic.ROUNDS])
    done = fairtide("run", "--brokers", server.brokers, "--pool", pool, timeout=60)
    assert done.returncode == 1
    assert "replaced in part: decisions reaches round 2, but rounds is empty" in done.stderr


def test_an_idle_leader_outlives_its_transactional_id(server, connect, monkeypatch, tmp_path):
    server.kill()
    server.properties |= {
        "transactional.id.expiration.ms": 3_000,
        "transaction.remove.expired.transaction.cleanup.interval.ms": 200,
        "producer.id.expiration.ms": 3_000,
        "producer.id.expiration.check.interval.ms": 200,
    }
    server.start()
    monkeypatch.setattr("fairtide.processors.leader_clock._RECHECK_MS", 500)  # for the hour
    kept, lapsed = connect("kept"), connect("lapsed")
    send(lapsed, node("n"), job("a"))
    with Run(server.brokers, "lapsed", tmp_path / "run.log") as run:
        eventually(lambda: started(lapsed))
        with closing(Scheduler(kept, steady_ms=monotonic_ms)) as scheduler:
            idle_until = time.monotonic() + 5
            while time.monotonic() < idle_until:
                assert scheduler.step(0.1) is None
            send(kept, node("n"), job("a"))
            assert scheduler.step().changes

        # Where ids expire within the hour, the leader recovers from the log.
        send(lapsed, job("b"))
        eventually(lambda: started(lapsed) == ["a", "b"], 30)
        assert "recovering from the log" in run.said
        assert run.process.poll() is None
    assert replay(lapsed, settle_s=5).verified
