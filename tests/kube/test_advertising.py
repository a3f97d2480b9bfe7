"""Batch resources on a real API server's nodes, as a kubelet and koord-manager would meet them."""

import json
from datetime import datetime

import pytest

from fairtide.log.topics import Topic
from fairtide.model.events import Outcome, OutcomeEvent
from support.kube import (
    PODS,
    Deployment,
    audit,
    bound,
    foreign_pod,
    node,
    patch,
    pod,
    remove,
    set_phase,
    thing,
    timestamp,
)
from support.pools import eventually

BATCH_CPU, BATCH_MEMORY = "kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"
TOPOLOGIES = "/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies"
FLAG = "--noderesource-plugins=*,-BatchResource"


@pytest.fixture(scope="module")
def shared(control_planes, kafka, tmp_path_factory):
    with Deployment(kafka, "advertised", tmp_path_factory.mktemp("advertised")) as deployment:
        deployment.started = deployment.bridge(control_planes[0].bridge_config).wait_to_work()
        yield deployment


@pytest.fixture
def live(shared, cluster):
    shared.set_policy(reclaim={"enabled": True})
    eventually(lambda: shared.mirrors(cluster))
    return shared


def metric(name, cpu):
    usage = {"resources": {"cpu": str(cpu), "memory": "1Gi"}}
    status = {"updateTime": timestamp(), "nodeMetric": {"nodeUsage": usage, "systemUsage": usage}}
    return thing("slo.koordinator.sh/v1alpha1", "NodeMetric", name, status=status)


def measure(cluster, name, cpu):
    """Of 10 CPUs, 6 may be filled."""
    patch(cluster, metric(name, cpu), metric(name, cpu))


def asking(millicores):
    return {"resources": {"limits": {BATCH_CPU: str(millicores)}}}


def fetch(cluster, name):
    return cluster.request("GET", f"/api/v1/nodes/{name}")


def advertised(cluster, name):
    return fetch(cluster, name)["status"]["allocatable"].get(BATCH_CPU)


def figure(live, name):
    found = live.ledger.nodes.figures.get(f"main/{name}")
    return found and found.reclaimable[BATCH_CPU]


def overwrite(cluster, name, value):
    values = {BATCH_CPU: value, BATCH_MEMORY: value}
    patch(cluster, node(name), {"status": {"capacity": values, "allocatable": values}}, "/status")


def last_received(cluster, path):
    entries = map(json.loads, cluster.api.audit_log.read_text().split("\n")[:-1])
    times = [each["requestReceivedTimestamp"] for each in entries if each["requestURI"] == path]
    return datetime.fromisoformat(times[-1])


def test_a_pod_that_needs_a_rise_is_bound_only_once_it_has_settled(live, cluster):
    cluster.create(node("rising", cpu=10), metric("rising", 4), pod("first", **asking(2000)))
    eventually(lambda: bound(cluster) == {"first": "rising"})
    cluster.create(pod("second", **asking(2000)))
    measure(cluster, "rising", 1)
    eventually(lambda: "second" in bound(cluster))
    raised = last_received(cluster, "/api/v1/nodes/rising/status")
    assert (last_received(cluster, f"{PODS}/second/binding") - raised).total_seconds() >= 2


def test_a_node_never_has_less_than_its_pods_hold(live, cluster):
    theirs = foreign_pod("theirs", nodeName="held", **asking(1000))
    cluster.create(node("held", cpu=10), metric("held", 1), theirs, pod("ours", **asking(3000)))
    eventually(lambda: "ours" in bound(cluster))
    measure(cluster, "held", 5)
    eventually(lambda: advertised(cluster, "held") != "5k")
    assert (figure(live, "held"), advertised(cluster, "held")) == ("1000", "4k")

    cluster.request("DELETE", "/apis/slo.koordinator.sh/v1alpha1/nodemetrics/held")
    eventually(lambda: BATCH_MEMORY not in fetch(cluster, "held")["status"]["allocatable"])
    assert (figure(live, "held"), advertised(cluster, "held")) == (None, "4k")

    live.set_policy()
    set_phase(cluster, "theirs", "Succeeded")
    eventually(lambda: advertised(cluster, "held") == "3k")
    assert BATCH_CPU not in live.ledger.nodes.by_id["main/held"].allocatable
    remove(cluster, "ours")
    eventually(lambda: advertised(cluster, "held") is None)
    assert not fetch(cluster, "held")["metadata"].get("annotations")


def test_the_bridge_backs_off_from_a_rival_says_why_and_comes_back(live, cluster):
    halves = [{"name": "cpu", "allocatable": "5"}, {"name": "memory", "allocatable": "32Gi"}]
    zones = [{"name": f"node-{index}", "type": "Node", "resources": halves} for index in (0, 1)]
    topology = thing("topology.node.k8s.io/v1alpha1", "NodeResourceTopology", "torn", zones=zones)
    cluster.create(node("torn", cpu=10), topology, metric("torn", 1))

    def has_zone_figures():
        return cluster.request("GET", f"{TOPOLOGIES}/torn")["zones"] != zones

    def undo_until_it_says_so():
        if advertised(cluster, "torn"):
            overwrite(cluster, "torn", None)
        if has_zone_figures():
            patch(cluster, topology, {"zones": zones})
        said = live.started.said
        return "batch resources of node torn" in said and "NodeResourceTopology torn" in said

    eventually(undo_until_it_says_so)
    writes = [uri for verb, uri in audit(cluster, "live") if verb == "patch" and "/torn" in uri]
    assert 0 < writes.count("/api/v1/nodes/torn/status") <= 3
    assert 0 < writes.count(f"{TOPOLOGIES}/torn") <= 3
    assert FLAG in live.started.said

    cluster.create(pod("denied", **asking(1000)))
    eventually(lambda: "denied" in bound(cluster) and has_zone_figures())
    assert advertised(cluster, "torn") == "5k"


def test_a_pod_is_not_bound_on_what_a_rival_keeps_taking_away(live, cluster):
    start = live.log.span(Topic.PODS).end
    cluster.create(node("bare", cpu=10), metric("bare", 1))

    def failures():
        if advertised(cluster, "bare") == "5k":
            overwrite(cluster, "bare", "0")
        outcomes = (each for each in live.sent(Topic.PODS, start) if isinstance(each, OutcomeEvent))
        return [each.detail for each in outcomes if each.outcome is Outcome.FAILED]

    eventually(lambda: failures() or advertised(cluster, "bare") == "0")
    cluster.create(pod("doomed", **asking(1000)))
    eventually(lambda: failures() or bound(cluster))
    assert not bound(cluster)
    assert FLAG in failures()[0]


def test_with_reclaim_off_the_resources_pass_to_whoever_rewrites_them(live, cluster):
    cluster.create(node("passed", cpu=10), metric("passed", 1), pod("stayer", **asking(1000)))
    eventually(lambda: bound(cluster))
    live.set_policy()
    eventually(lambda: advertised(cluster, "passed") == "1k")
    overwrite(cluster, "passed", "7k")
    eventually(lambda: not fetch(cluster, "passed")["metadata"].get("annotations"))
    assert advertised(cluster, "passed") == "7k"
    eventually(lambda: live.ledger.nodes.by_id["main/passed"].allocatable.get(BATCH_CPU) == 7000)
