"""Kafka is destroyed under a bridged pool, and the pool is restored from an export."""

import shutil
from contextlib import ExitStack, closing

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import Mode
from servers import Kafka
from support.backups import exported, usage_in, usage_of
from support.kube import (
    BridgeProcess,
    Deployment,
    audit,
    bound,
    gang,
    node,
    pod,
    pods,
    remove,
    set_phase,
    terminating,
    waits,
)
from support.pools import eventually
from support.stories import answer_of


def start(cluster, *made):
    cluster.create(*made)
    names = [each["metadata"]["name"] for each in made]
    eventually(lambda: bound(cluster).keys() >= set(names))
    for name in names:
        set_phase(cluster, name, "Running")


def placements(cluster):
    return {n: (p["metadata"]["uid"], p["spec"].get("nodeName")) for n, p in pods(cluster).items()}


def removals(cluster):
    requests = audit(cluster, "live")
    return [each for each in requests if each[0] == "delete" or "/eviction" in each[1]]


def test_a_pool_survives_the_loss_of_kafka_and_no_pod_is_evicted(cluster, kafka, pool, tmp_path):
    archive, removed_before = tmp_path / "archive", removals(cluster)
    with Kafka(tmp_path / "doomed") as doomed, Deployment(doomed, pool, tmp_path) as old:
        old.set_policy(gangs={"repair_timeout_seconds": 12})  # which the outage outlasts
        cluster.create(node("n1"), node("n2"))
        bridge = old.bridge(cluster.bridge_config).wait_to_work()
        start(cluster, pod("stays", 2), pod("ends", 4), *gang("train", 2))
        cluster.create(pod("bound-later", 3))
        waits(cluster, "bound-later", "Unschedulable")

        # At the export, the gang is a member short. All that follows is lost with Kafka.
        remove(cluster, "train-1")
        eventually(lambda: old.ledger.pods.gangs.broken)
        last_round = old.ledger.round
        start(cluster, gang("train", 2)[1])
        exported(old.log, archive / "first", None, last_round)
        set_phase(cluster, "ends", "Succeeded")
        eventually(lambda: "bound-later" in bound(cluster))
        start(cluster, pod("made-later"))
        eventually(lambda: old.mirrors(cluster))
        lost_round, usage = old.ledger.round, usage_of(old.log, str(last_round))[0]
        bridge.kill()
    shutil.rmtree(doomed.folder / "data")
    cluster.create(pod("urgent", 2, priorityClassName="urgent"))
    remove(cluster, "stays")  # so it needs no victim, but the export doesn't know that
    before = placements(cluster)

    where = ["--brokers", kafka.brokers, "--pool", pool]
    done = answer_of("restore", "--log", archive, *where)
    assert (done["restored_from"], done["bridged_clusters"]) == (last_round, ["main"])
    assert done["round"] > lost_round
    with Deployment(kafka, pool, tmp_path) as new:
        eventually(lambda: new.ledger.round > done["round"])
        assert new.ledger.mode is Mode.PAUSED
        assert usage_of(new.log, str(done["round"] + 1)) == (usage, ["lost"])
        new.bridge(cluster.bridge_config).wait_to_work()
        eventually(lambda: "urgent" in bound(cluster) and new.mirrors(cluster))
        assert new.ledger.policy.gangs.repair_timeout_seconds == 12
        assert {name: new.decisions(name) for name in before if new.decisions(name)} == {
            "urgent": [("placed", bound(cluster)["urgent"], "")]
        }
        proof = answer_of("replay", *where, "--restored-from", archive)
        assert [each["check"] for each in proof["stretches"]] == ["redecided", "link", "redecided"]
        answer_of("archive", archive, *where)
    del before["urgent"]
    assert before.items() < placements(cluster).items()
    assert (terminating(cluster), removals(cluster)) == (set(), removed_before)
    assert [link["proven"] for link in answer_of("replay", "--log", archive)["links"]] == [True]
    assert sum(usage_in(archive)[0].values()) > sum(usage.values()) > 0


def test_a_bridge_that_started_before_the_restore_lists_again(cluster, kafka, pool, tmp_path):
    with Deployment(kafka, pool, tmp_path) as old:
        cluster.create(node("n1"))
        bridge = old.bridge(cluster.bridge_config, "--dry-run")  # which takes no lease
        eventually(lambda: old.ledger.nodes.by_id)
        bridge.kill()
        exported(old.log, tmp_path / "export")
    pool += "-new"
    where = ["--brokers", kafka.brokers, "--pool", pool]
    cluster.create(pod("waits"))
    with ExitStack() as stack:
        settings = KafkaSettings(kafka.brokers, pool)
        log = stack.enter_context(closing(KafkaLog(settings, create=True)))
        options = [*where, "--cluster", "main", "--kubeconfig", cluster.bridge_config]
        early = BridgeProcess(options, tmp_path / "early.log")
        stack.callback(early.kill)
        eventually(lambda: log.span(Topic.NODES).end)
        answer_of("restore", "--log", tmp_path / "export", *where)
        stack.enter_context(Deployment(kafka, pool, tmp_path))
        early.wait_to_say("the pool was restored")
        eventually(lambda: "waits" in bound(cluster))
