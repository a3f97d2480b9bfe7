"""Views on real Kafka and Redis, killed under load. `VIEWS_KILLS=20` runs it at length."""

import os
import random
import time
from contextlib import closing

import psutil
from confluent_kafka import Consumer, TopicPartition
from msgspec.json import decode
from msgspec.structs import replace
from redis import Redis

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.model.quantity import PODS, parse_amounts
from fairtide.model.rows import NodeRow
from fairtide.views.log_query import LogQuery
from fairtide.views.node_views import node_view
from fairtide.views.records.queues import QueueView
from fairtide.views.records.usage import Grouping
from fairtide.views.redis_query import RedisQuery
from support.pools import eventually, node
from support.views import Cluster, flat, queued, shown_round, start_views, usage_from_decisions

KILLS = int(os.environ.get("VIEWS_KILLS", "2"))


def changelog(settings, table, kind):
    partition = TopicPartition(settings.name(f"views-{table}-changelog"), 0, 0)
    rows = {}
    with closing(Consumer(settings.consumer_config("reader"))) as consumer:
        consumer.assign([partition])
        while not (message := consumer.poll(30)).error():
            rows[message.key().decode()] = message.value()
    return {key: decode(value, type=kind) for key, value in rows.items() if value}


def test_tables_and_usage_end_right_after_kills_aborts_and_a_flush(kafka, redis, pool, tmp_path):
    settings, pick = KafkaSettings(kafka.brokers, pool), random.Random(1)
    log, query = KafkaLog(settings, create=True), RedisQuery(redis.url, pool)
    cluster, workers = Cluster(log), []

    def start():
        workers.append(start_views(kafka.brokers, pool, redis.url, tmp_path))

    def churn_until_shown():
        cluster.churn()
        wanted = cluster.scheduler.ledger.round

        def is_shown():
            assert all(each.poll() is None for each in workers), said()
            cluster.churn()
            return shown_round(query) >= wanted

        eventually(is_shown, timeout_s=300)

    def said():
        return (tmp_path / "views.log").read_text()

    try:
        start()
        for kill in range(KILLS):
            # An aborted round has a giant node and job, which its next attempt sees gone.
            cluster.abort_a_round(node("ghost", "900"), queued(f"ghost-{kill}", "ghosts", "900"))
            cluster.round(
                replace(node("ghost"), deleted=True), queued(f"ghost-{kill}", "c", deleted=True)
            )
            churn_until_shown()
            if kill == KILLS // 2:
                Redis.from_url(redis.url).flushall()
                cluster.tear_a_round(queued("torn", "c", priority=9))
                churn_until_shown()
            if kill % 4 == 3:  # the next is there to take over, or to be killed in a rebalance
                start()
            deadline = time.monotonic() + pick.uniform(0.1, 3 if len(workers) > 1 else 1.5)
            while time.monotonic() < deadline:
                cluster.churn()
            with workers.pop(0) as victim:
                victim.kill()
            if not workers:
                start()
        churn_until_shown()
        ledger = cluster.scheduler.ledger
        eventually(lambda: shown_round(query) == ledger.round)

        sockets = psutil.Process(workers[0].pid).net_connections()
        assert not [each for each in sockets if each.status == psutil.CONN_LISTEN]
        workers[0].terminate()
        assert workers[0].wait(60) == 0, said()
    finally:
        for worker in workers:
            worker.kill()
            worker.wait()
    with closing(log), closing(cluster.scheduler):
        expected = {f"default/{r.name}": replace(r, round=0) for r in ledger.node_rows()}
        table = changelog(settings, "nodes", NodeRow)
        assert {id_: replace(row, round=0) for id_, row in table.items()} == expected
        assert list(query.nodes().nodes) == [node_view(table[id_], ()) for id_ in sorted(table)]
        assert {
            name: parse_amounts(queue.allocated)
            for name, queue in changelog(settings, "queues", QueueView).items()
        } == {
            queue.name: {r: held for r, held in queue.allocated.items() if held and r != PODS}
            for queue in ledger._ledger.pods.queues.all
        }
        assert query.queues().queues == LogQuery(log).queues().queues
        usage = usage_from_decisions(log)
        assert len(usage) > 10
        assert flat(query.usage()) == usage
        assert query.usage(by=list(Grouping)).rows == LogQuery(log).usage(by=list(Grouping)).rows
    assert not list(tmp_path.glob("fairtide-views-*")), "RocksDB folders were left behind"
    print(f"{KILLS} kills, {ledger.round} rounds, {len(usage)} queue-days\n{said()}")
