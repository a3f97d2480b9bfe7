"""Bridges that are killed or overlap, and API servers that restart or are restored."""

import os
import random
import re
import signal
import time
from collections import Counter

from fairtide.log.topics import Topic
from fairtide.model.events import Mode, NodeEvent, ObjectKind, PodEvent
from fairtide.model.rows import PodState
from support.kube import (
    audit,
    bound,
    cpu_by_node,
    foreign_pod,
    gang,
    holding,
    node,
    pod,
    pods,
    remove,
    set_phase,
    terminating,
)
from support.pools import eventually

KILLS = 20 if os.environ.get("FAIRTIDE_TEST_ALL_KILLS") else 10
NODES = [f"n{index}" for index in range(12)]
NODE_MILLICORES = 8_000


class Workload:
    """Plays the users and the kubelets. Only it frees room, and it checks every node first."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.random = random.Random(6)
        self.evictions = 0

    def check(self):
        listed = pods(self.cluster)
        held = cpu_by_node(listed.values())
        assert max(held.values(), default=0) <= NODE_MILLICORES, held
        return listed

    def submit(self, wave):
        choose = self.random.choice
        made = [pod(f"w{wave}-{i}", choose([1, 1, 2]), queue=choose("abc")) for i in range(20)]
        made += gang(f"g{wave}", 4, queue=choose("abc"))
        made.append(pod(f"urgent{wave}", 4, queue="a", priorityClassName="urgent"))
        self.cluster.create_many(made)

    def contest(self, wave):
        """A claimant that can start only once a victim, which never ends by itself, is evicted."""
        name = f"arena{wave}"
        self.cluster.create(
            pod(f"victim{wave}", 8, queue="b", nodeName=name),
            node(name, cpu=8, labels={"is": name}),
            pod(f"claimant{wave}", 8, priorityClassName="urgent", nodeSelector={"is": name}),
        )

    def retire(self, share):
        """End the evicted pods, and a share of the others that are bound."""
        for name, raw in self.check().items():
            if "deletionTimestamp" in raw["metadata"]:
                self.evictions += 1
                remove(self.cluster, name)
                if name.startswith("g"):  # as its Job would, or a mate not yet bound waits for ever
                    marks = {key: raw["metadata"][key] for key in ("labels", "annotations")}
                    self.cluster.create(pod(f"{name}r", **marks))
            elif name.startswith("victim"):
                continue
            elif "nodeName" in raw["spec"] and holding([raw]) and self.random.random() < share:
                if name.startswith("g") or self.random.random() < 0.3:
                    set_phase(self.cluster, name, "Succeeded")
                else:
                    remove(self.cluster, name)

    def intrude(self, wave):
        """Another scheduler fills a node, whatever Fairtide has placed there and not yet bound."""
        held = cpu_by_node(self.check().values())
        name = min(NODES, key=held.__getitem__)
        if free := NODE_MILLICORES - held[name]:
            self.cluster.create(foreign_pod(f"other{wave}", f"{free}m", nodeName=name))

    def waiting(self):
        return [name for name, raw in self.check().items() if "nodeName" not in raw["spec"]]


def owed(deployment):
    unfinished = {PodState.PLACED, PodState.WITHDRAWN, PodState.PREEMPTED}
    return [each for each in deployment.ledger.pods.by_id.values() if each.state in unfinished]


def test_through_being_killed_and_a_restart_of_the_api_server(deployment, cluster):
    deployment.set_policy(binding={"backoff_seconds": 0.05, "max_backoff_seconds": 0.2})
    cluster.create_many(node(name, cpu=8) for name in NODES)
    load, kills_with_work_owed = Workload(cluster), 0
    for wave in range(KILLS):
        if wave % 5 == 2:
            load.contest(wave)
        bridge = deployment.bridge(cluster.bridge_config)
        load.submit(wave)
        if wave % 5 == 4:
            bridge.wait_to_say("listing")  # and so is killed in the middle of its lists
        else:
            bridge.wait_to_work()
        if wave == KILLS // 2:
            load.submit("x")
            cluster.api.kill()
            cluster.start()
            load.retire(0.5)  # before the bridge is back, so that only a list can tell it
            bridge.wait_to_say("in step", times=2)
        time.sleep(load.random.uniform(0, 0.05))
        bridge.kill()
        kills_with_work_owed += bool(owed(deployment))
        load.retire(0.3)
        if wave % 3 == 0:
            load.intrude(wave)
    assert kills_with_work_owed >= KILLS // 2

    deployment.bridge(cluster.bridge_config).wait_to_work()
    eventually(lambda: load.retire(1) or not load.waiting(), timeout_s=300)
    eventually(lambda: load.retire(0) or (deployment.mirrors(cluster) and not owed(deployment)))
    assert load.evictions >= KILLS // 5


def test_rights_that_lapse_for_a_moment_cost_no_decision(deployment, cluster):
    cluster.create(node("full", cpu=1), node("free", cpu=2), pod("victim", nodeName="full"))
    cluster.request("PATCH", "/api/v1/nodes/full", {"metadata": {"labels": {"is": "full"}}})
    path = "/apis/rbac.authorization.k8s.io/v1/clusterroles"
    roles = cluster.request("GET", path)["items"]
    live = (each for each in roles if "live" in each["metadata"]["name"])
    (role,) = (each for each in live if "pods/binding" in str(each["rules"]))
    path += f"/{role['metadata']['name']}"
    bridge = deployment.bridge(cluster.bridge_config).wait_to_work()
    reading = [rule for rule in role["rules"] if "create" not in rule["verbs"]]
    cluster.request("PATCH", path, {"rules": reading})
    try:
        cluster.create(pod("plain", 2))
        cluster.create(pod("claimant", priorityClassName="urgent", nodeSelector={"is": "full"}))
        bridge.wait_to_say("pods/binding").wait_to_say("pods/eviction")
    finally:
        cluster.request("PATCH", path, {"rules": role["rules"]})
    eventually(lambda: terminating(cluster) == {"victim"})
    remove(cluster, "victim")
    eventually(lambda: bound(cluster) == {"plain": "free", "claimant": "full"})
    assert [len(deployment.decisions(name)) for name in ("plain", "claimant")] == [1, 1]


def test_what_vanished_while_a_watch_was_down_is_found_by_listing_again(deployment, cluster):
    cluster.create(node("stays"), node("goes"), pod("stays", nodeName="stays"))
    cluster.create(pod("goes", 3, nodeName="stays"))
    bridge = deployment.bridge(cluster.bridge_config).wait_to_work()
    bridge.process.send_signal(signal.SIGSTOP)
    cluster.api.kill()
    cluster.start()
    remove(cluster, "goes")
    cluster.request("DELETE", "/api/v1/nodes/goes")
    cluster.create(pod("comes", 3, priorityClassName="urgent"))
    bridge.process.send_signal(signal.SIGCONT)
    eventually(lambda: "comes" in bound(cluster) and deployment.mirrors(cluster))
    assert bound(cluster) == {"stays": "stays", "comes": "stays"}
    assert deployment.decisions("goes") == deployment.decisions("stays") == []
    assert bridge.said.count("listing") == 1  # so no new epoch swept them away
    sent = [*deployment.sent(Topic.NODES), *deployment.sent(Topic.PODS)]
    states = [(e.name, e.deleted) for e in sent if isinstance(e, NodeEvent | PodEvent)]
    assert (states.count(("goes", True)), states.count(("stays", False))) == (2, 2)


def test_a_restarted_bridge_does_what_is_still_owed_and_nothing_else(deployment, cluster):
    cluster.create(*(node(name, cpu=1, labels={"is": name}) for name in "abcd"))

    def on(name, title, **more):
        return pod(title, nodeSelector={"is": name}, **more)

    first = deployment.bridge(cluster.bridge_config).wait_to_work()
    cluster.create(on("a", "victim"), on("b", "spared"))
    eventually(lambda: len(bound(cluster)) == 2)
    deployment.control(Mode.PAUSED)
    urgent = {"priorityClassName": "urgent"}
    cluster.create(on("a", "claimant", **urgent), on("b", "fickle", **urgent))
    cluster.create(on("c", "owed"), on("d", "outrun"))
    eventually(lambda: deployment.mirrors(cluster))
    first.kill()
    deployment.control(Mode.RUNNING)
    assert len(owed(deployment)) == 4

    remove(cluster, "fickle")
    cluster.create(foreign_pod("intruder", nodeName="d"))
    before = len(audit(cluster, "live"))
    deployment.bridge(cluster.bridge_config).wait_to_work()
    eventually(lambda: terminating(cluster) == {"victim"} and len(owed(deployment)) == 1)
    remove(cluster, "victim")
    eventually(lambda: "claimant" in bound(cluster) and deployment.mirrors(cluster))
    assert bound(cluster) == {"claimant": "a", "spared": "b", "owed": "c", "intruder": "d"}
    assert deployment.decisions("outrun")[-1] == ("withdrawn", "d", "node-overfull")
    acts = {
        uri.partition("/pods/")[2]
        for verb, uri in audit(cluster, "live")[before:]
        if verb == "create"
    }
    assert acts - {""} == {
        "victim/eviction?dryRun=All",
        "victim/eviction",
        "claimant/binding",
        "owed/binding",
    }


def test_two_bridges_of_one_cluster_overlap_without_harm(deployment, cluster):
    deployment.set_policy(events={"cluster_silent_after_seconds": 16})
    cluster.create_many(node(name, cpu=8) for name in NODES)
    load = Workload(cluster)
    old = deployment.bridge(cluster.bridge_config).wait_to_work()
    load.submit(0)
    old.process.send_signal(signal.SIGSTOP)  # it wakes with orders that have been overtaken
    new = deployment.bridge(cluster.bridge_config).wait_to_work()
    for wave in range(1, 4):
        load.submit(wave)
        load.retire(0.2)
    old.process.send_signal(signal.SIGCONT)
    old.wait_to_say("standing by")
    new.process.terminate()
    assert new.process.wait(60) == 0
    load.submit(4)
    eventually(lambda: load.retire(1) or not load.waiting(), timeout_s=200)
    eventually(lambda: load.retire(0) or deployment.mirrors(cluster))
    assert old.said.count("listing") >= 2


def test_a_silent_cluster_takes_no_work_and_a_restored_one_gets_a_new_epoch(
    deployment, other_cluster, tmp_path
):
    cluster = other_cluster
    deployment.set_policy(events={"cluster_silent_after_seconds": 3})
    cluster.create(node("kept", cpu=1, labels={"is": "kept"}), pod("early", 2))
    cluster.etcd.back_up(tmp_path / "backup")
    bridge = deployment.bridge(cluster.bridge_config, "--http", "0").wait_to_work()
    cluster.create_many(node(f"lost{index}", cpu=2) for index in range(100))
    cluster.create(pod("lost"))
    eventually(lambda: len(bound(cluster)) == 2 and deployment.mirrors(cluster))
    epoch = deployment.ledger.versions.syncs["main", ObjectKind.POD].epoch
    assert bridge.get("/readyz")[0] == 200
    eventually(lambda: re.search(r'outcome="bound".*} 2.0', bridge.get("/metrics")[1]))

    cluster.kill()
    eventually(lambda: bridge.get("/readyz")[0] == 503)
    eventually(lambda: deployment.ledger.clusters.is_closed("main"))
    assert bridge.get("/healthz")[0] == 200
    cluster.etcd.restore(tmp_path / "backup")
    cluster.start()
    bridge.wait_to_say("the cluster was restored")
    eventually(lambda: deployment.mirrors(cluster))
    assert deployment.ledger.versions.syncs["main", ObjectKind.POD].epoch > epoch
    assert Counter(each.state for each in deployment.ledger.pods.by_id.values()) == {"waiting": 1}
    cluster.create(node("new", cpu=2))
    eventually(lambda: bound(cluster) == {"early": "new"})
