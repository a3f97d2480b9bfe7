"""Failover, Redis Cluster and a second writer, on real servers."""

import json
from contextlib import ExitStack, closing, suppress

import redis as redis_py

from fairtide.views.live.publisher import Publisher, Update
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotReady
from relay import Relay
from servers import HOST, Redis, free_ports
from support.pools import eventually, fairtide, node
from support.views import Views, queued


class ClusterNode(Redis):
    def __init__(self, folder):
        super().__init__(folder)
        (self.bus_port,) = free_ports(1)
        self.client = redis_py.Redis(HOST, self.port)

    def prepare(self):
        options = {
            "cluster-enabled": "yes",
            "cluster-port": self.bus_port,
            "repl-diskless-sync-delay": 0,
        }
        return [*super().prepare(), *(w for k, v in options.items() for w in (f"--{k}", str(v)))]

    def ask(self, *words):
        return self.client.execute_command("CLUSTER", *words)


def steps(views):
    with suppress(NotReady):
        views.step()
        return True
    return False


def is_synced(client):
    return client.info("replication").get("master_link_status") == "up"


def test_writes_go_on_when_the_name_moves_to_the_promoted_replica(tmp_path):
    (port,) = free_ports(1)
    with Redis(tmp_path / "old") as old, Redis(tmp_path / "new") as new:
        with closing(Relay((HOST, port), (HOST, old.port), lambda _: [])):
            views = Views(f"redis://{HOST}:{port}", "gpu")
            views.cluster.round(node("n"))
            views.step()
        # As with a name in DNS, connections that are open stay with the old server.
        with closing(Relay((HOST, port), (HOST, new.port), lambda _: [])):
            redis_py.Redis(HOST, old.port).replicaof(HOST, new.port)
            views.cluster.round(node("m"))
            views.step()
            assert len(views.query.nodes().nodes) == 2


def test_all_works_on_a_cluster_and_outlasts_the_node_that_was_named(tmp_path):
    with ExitStack() as stack:
        other, primary, replica = nodes = [
            stack.enter_context(ClusterNode(tmp_path / name)) for name in "abc"
        ]
        other.ask("ADDSLOTS", 0)
        primary.ask("ADDSLOTSRANGE", 1, 16383)
        for each in (primary, replica):
            each.ask("MEET", HOST, other.port, other.bus_port)
        for each in nodes:
            eventually(lambda each=each: b"cluster_state:ok" in each.ask("INFO"))
        replica.ask("REPLICATE", primary.ask("MYID"))
        eventually(lambda: is_synced(replica.client))

        views = Views(primary.url, "gpu")
        for _ in range(5):
            views.cluster.churn()
            views.step()
        views.cluster.round(queued("waiter", "a", "99"))
        views.step()
        assert views.refills == 1
        log = LogQuery(views.cluster.log)
        assert views.query.usage().days == log.usage().days
        assert views.query.search("job").pods == log.search("job").pods
        assert views.query.explain("waiter").sentence == log.explain("waiter").sentence
        asked = fairtide("queues", "--redis", other.url, "--pool", "gpu", "-o", "json")
        assert json.loads(asked.stdout)["stamp"]["round"] == log.overview().stamp.round

        primary.kill()
        replica.ask("FAILOVER", "TAKEOVER")
        views.cluster.round(node("after"))
        eventually(lambda: steps(views))
        assert views.query.nodes("after").nodes


def test_a_writer_that_was_replaced_changes_nothing(redis, pool):
    views = Views(redis.url, pool)
    views.cluster.round(node("n"))
    views.step()
    frozen, head, everything = views.publisher, views.tabulator.head(), views.tabulator.everything()
    frozen_in_refill = Publisher(views.store)
    frozen_in_refill.claim()
    views.crash()
    views.cluster.round(node("m"))
    views.step()
    assert not frozen.amend(head, Update())
    assert not frozen.refill(head, everything)
    assert not frozen_in_refill.refill(head, everything)
    assert len(views.query.nodes().nodes) == 2
