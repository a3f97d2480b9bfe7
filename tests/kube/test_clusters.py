"""Two clusters in one pool, a dry run, and a pool that is full."""

from collections import Counter

from msgspec.structs import replace

from fairtide.log.topics import Topic
from fairtide.model.events import Mode, NodeEvent, ObjectKind, PodEvent
from support.kube import (
    PODS,
    audit,
    bound,
    foreign_pod,
    node,
    patch,
    pod,
    pods,
    remove,
    terminating,
    thing,
    timestamp,
)
from support.pools import eventually, fairtide


def test_each_pod_is_bound_in_its_own_cluster_and_shares_hold_across_both(
    deployment, cluster, other_cluster
):
    clusters = {"east": cluster, "west": other_cluster}
    deployment.control(Mode.PAUSED)
    for name, each in clusters.items():
        deployment.bridge(each.bridge_config, cluster=name)
    # The same names on both sides. Only `b` is in the west, so `a` gets more than half the east.
    cluster.create(node("n", cpu=8), *(pod(f"{q}-{i}", queue=q) for q in "ab" for i in range(8)))
    other_cluster.create(node("n", cpu=4), *(pod(f"b-{i}", queue="b") for i in range(8)))
    deployment.client.add_node("n", {"cpu": 1}, cluster="elsewhere")
    deployment.client.submit_job("a-7", {"cpu": 1}, queue="c")
    eventually(lambda: all(deployment.mirrors(each, name) for name, each in clusters.items()))
    eventually(lambda: len(deployment.ledger.clusters.silent_at_ms) == 2)
    deployment.control(Mode.RUNNING)

    def settled():
        for each in clusters.values():
            for name in terminating(each):
                remove(each, name)
        counts = Counter(name[0] for each in clusters.values() for name in bound(each))
        return counts == {"a": 6, "b": 6} and all(
            map(deployment.mirrors, clusters.values(), clusters)
        )

    eventually(settled)
    assert Counter(name[0] for name in bound(cluster)) == {"a": 6, "b": 2}
    assert Counter(name[0] for name in bound(other_cluster)) == {"b": 4}

    twin = fairtide(
        "bridge",
        *deployment.where,
        "--cluster",
        "east",
        "--kubeconfig",
        other_cluster.bridge_config,
    )
    assert twin.returncode == 2
    assert "the name 'east' is in use in this pool by another cluster" in twin.stderr
    options = ["--cluster", "east", "--kubeconfig", cluster.bridge_config, "--dry-run"]
    assert "is no dry run" in fairtide("bridge", *deployment.where, *options).stderr


def test_a_dry_run_makes_no_write_request_and_its_ledger_follows_the_cluster(deployment, cluster):
    kubeconfig = cluster.install_bridge_role("trial", "bridge.dryRun.enabled=true")
    deployment.set_policy(binding={"deadline_seconds": 1}, reclaim={"enabled": True})
    agent = foreign_pod("agent", 0, nodeName="full")
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "agent", "uid": "1"}
    agent["metadata"]["ownerReferences"] = [owner]
    cluster.create(
        *(node(name, cpu=2, labels={"is": name}) for name in ("full", "free", "real")),
        thing("v1", "Namespace", "vision"),
        agent,
        foreign_pod("system", 0, namespace="kube-system", nodeName="full"),
        foreign_pod("mapped", 0, namespace="vision", nodeName="full"),
        foreign_pod("victim", 2, labels={"team": "ads"}, nodeName="full"),
        foreign_pod("claimant", 2, priorityClassName="urgent", nodeSelector={"is": "full"}),
        foreign_pod("pending", nodeSelector={"is": "free"}),
    )
    before = {name: raw["metadata"]["resourceVersion"] for name, raw in pods(cluster).items()}
    options = ["--dry-run", "--queue-label", "team", "--namespace-queue", "vision=research.vision"]
    deployment.bridge(kubeconfig, *options).wait_to_work()

    eventually(lambda: ("withdrawn", "full", "victims-stayed") in deployment.decisions("claimant"))
    eventually(lambda: len(deployment.decisions("pending")) >= 3)
    assert deployment.decisions("pending")[:3] == [
        ("placed", "free", ""),
        ("withdrawn", "free", "bind-overdue"),
        ("placed", "free", ""),
    ]
    assert {
        name: raw["metadata"]["resourceVersion"] for name, raw in pods(cluster).items()
    } == before
    binding = {"metadata": {"name": "pending"}, "target": {"name": "real"}}
    cluster.request("POST", f"{PODS}/pending/binding", binding)  # as the present scheduler

    def ledger():
        return {
            each.event.name: (
                each.queue and each.queue.name,
                each.state,
                each.node and each.node.name,
            )
            for each in deployment.ledger.pods.by_id.values()
        }

    eventually(lambda: ledger()["pending"] == ("default", "running", "real"))
    assert ledger() == {
        "agent": (None, "running", "full"),
        "system": (None, "running", "full"),
        "mapped": ("research.vision", "running", "full"),
        "victim": ("ads", "running", "full"),
        "claimant": ("default", "waiting", None),
        "pending": ("default", "running", "real"),
    }
    assert {verb for verb, _ in audit(cluster, "trial")} == {"get", "list", "watch"}
    compared = fairtide("what-if", *deployment.where)
    assert compared.returncode == 0, compared.stderr
    assert "ads" in compared.stdout


def test_a_dry_run_gives_way_to_a_real_bridge_for_good(deployment, cluster):
    trial = deployment.bridge(cluster.bridge_config, "--dry-run").wait_to_work()
    its_claim = deployment.ledger.versions.syncs["main", ObjectKind.NAMESPACE]
    real = deployment.bridge(cluster.bridge_config).wait_to_work()
    assert trial.process.wait(60) == 2
    assert "fairtide: this dry run ends, since a real bridge has taken over 'main'" in trial.said

    epoch = deployment.ledger.versions.syncs["main", ObjectKind.NAMESPACE].epoch
    deployment.client.emit([replace(its_claim, epoch=epoch + 1)])  # as if both had started at once
    real.wait_to_say("in step", times=2)
    assert "standing by" not in real.said
    cluster.create(node("n"), pod("p"))
    eventually(lambda: bound(cluster) == {"p": "n"})


def test_the_right_to_write_capacity_is_missed_only_once_there_is_a_figure(deployment, cluster):
    cluster.create(node("n", cpu=10), pod("p"))
    bridge = deployment.bridge(cluster.install_bridge_role("modest"))
    eventually(lambda: bound(cluster) == {"p": "n"})
    assert "can't" not in bridge.said
    deployment.set_policy(reclaim={"enabled": True})
    usage = {"resources": {"cpu": "1", "memory": "1Gi"}}
    status = {"updateTime": timestamp(), "nodeMetric": {"nodeUsage": usage, "systemUsage": usage}}
    cluster.create(thing("slo.koordinator.sh/v1alpha1", "NodeMetric", "n", status=status))
    bridge.wait_to_say('cannot patch resource "nodes/status"')
    cluster.create(pod("q"))
    eventually(lambda: "q" in bound(cluster))


def test_what_a_full_ledger_rejected_is_sent_again_and_nothing_else(deployment, cluster):
    quick = {"cluster_silent_after_seconds": 2}
    deployment.set_policy(events=quick)
    barred = {"nodeSelector": {"is": "changed"}, "schedulingGates": [{"name": "a.b/c"}]}
    cluster.create(
        node("known", cpu=1), pod("known", 8), node("changed", 1), pod("changed", **barred)
    )
    bridge = deployment.bridge(cluster.bridge_config).wait_to_work()
    deployment.set_policy(events=quick | {"max_ledger_mib": 1})
    deployment.client.emit(
        [NodeEvent(time_ms=1, cluster="elsewhere", name=f"n{index}") for index in range(1_100)]
    )
    deployment.catch_up(Topic.NODES)
    cluster.create(node("late"), pod("late", 4))
    cluster.create(thing("v1", "Namespace", "late"))
    # The ledger holds these two, and refuses to let them grow or change their shape.
    labels = {"is": "changed"} | {f"label-{index}": "" for index in range(50)}
    patch(cluster, node("changed"), {"metadata": {"labels": labels}})
    patch(cluster, pod("changed"), {"spec": {"schedulingGates": None}})
    for kind in ("node", "pod", "namespace"):
        bridge.wait_to_say(f"can't get every {kind} into")

    def offers(topic):
        named = (e for e in deployment.sent(topic) if isinstance(e, NodeEvent | PodEvent))
        return Counter(each.name for each in named)

    eventually(lambda: min(offers(t)["changed"] for t in (Topic.NODES, Topic.PODS)) > 2)
    assert not bound(cluster)
    deployment.set_policy(events=quick)
    eventually(lambda: bound(cluster) == {"late": "late", "changed": "changed"})
    eventually(lambda: "main/late" in deployment.ledger.namespaces)
    assert offers(Topic.NODES)["known"] == offers(Topic.PODS)["known"] == 1
