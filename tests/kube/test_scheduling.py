"""One bridge under the chart's role, on a real API server and real Kafka."""

import json
from collections import Counter
from datetime import datetime, timedelta
from itertools import pairwise

import pytest

from control_plane import RefusedError, collection_path, render_chart
from fairtide.log.topics import Topic
from fairtide.model.events import Mode, NodeEvent, OutcomeEvent, PodEvent, UsageEvent
from support.kube import (
    PODS,
    Deployment,
    audit,
    bound,
    condition,
    events,
    foreign_pod,
    gang,
    node,
    patch,
    pod,
    pods,
    remove,
    set_phase,
    succeeds,
    terminating,
    thing,
    timestamp,
    waits,
)
from support.pools import eventually

BATCH_CPU = "kubernetes.io/batch-cpu"
QUICK_RETRIES = {"backoff_seconds": 0.05, "max_backoff_seconds": 0.2}


@pytest.fixture(scope="module")
def shared(control_planes, kafka, tmp_path_factory):
    with Deployment(kafka, "bridged", tmp_path_factory.mktemp("bridged")) as deployment:
        options = ["--metrics-interval", "0.5", "--node-selector", "owner!=others"]
        deployment.bridge(control_planes[0].bridge_config, *options).wait_to_work()
        yield deployment


@pytest.fixture
def live(shared, cluster):
    shared.set_policy(binding=QUICK_RETRIES)
    eventually(lambda: shared.mirrors(cluster))
    return shared


def run_all(cluster, *made):
    cluster.create(*made)
    names = [each["metadata"]["name"] for each in made if each["kind"] == "Pod"]
    eventually(lambda: bound(cluster).keys() >= set(names))
    for name in names:
        set_phase(cluster, name, "Running")


def budget(cluster, app, *, allowed, **spec):
    spec |= {"maxUnavailable": allowed, "selector": {"matchLabels": {"app": app}}}
    made = thing("policy/v1", "PodDisruptionBudget", app, "default", spec=spec)
    cluster.create(made)
    counts = {"currentHealthy": 2, "desiredHealthy": 2 - allowed, "expectedPods": 2}
    status = {"observedGeneration": 1, "disruptionsAllowed": allowed, **counts}
    patch(cluster, made, {"status": status}, "/status")


def misjudged_budget(live, cluster, app, *, allowed, **spec):
    """One that only the bridge's own checks keep."""
    budget(cluster, app, allowed=allowed, **spec)
    eventually(lambda: live.budgets == {app: allowed})
    live.misjudge_budgets()


def shielded(live):
    def answered():
        return all(each.state != "preempted" for each in live.ledger.pods.by_id.values())

    eventually(answered)
    return {each.event.name for each in live.ledger.pods.by_id.values() if each.immune_until_ms}


def event_writes(cluster):
    """When each request for an Event reached the server."""
    entries = map(json.loads, cluster.api.audit_log.read_text().split("\n")[:-1])
    return [
        datetime.fromisoformat(each["requestReceivedTimestamp"])
        for each in entries
        if (each["stage"], each["verb"]) == ("RequestReceived", "create")
        and each["requestURI"].startswith("/apis/events.k8s.io/")
    ]


def test_three_queues_are_bound_in_their_fair_shares(live, cluster):
    live.set_policy(queues={"a": {"weight": 1}, "b": {"weight": 2}, "c": {"weight": 3}})
    live.control(Mode.PAUSED)
    earlier = len(event_writes(cluster))
    cluster.create(*(node(f"n{index}") for index in range(3)))
    cluster.create(*(pod(f"{queue}-{index}", queue=queue) for queue in "abc" for index in range(8)))
    eventually(lambda: live.mirrors(cluster))
    live.control(Mode.RUNNING)
    eventually(lambda: len(bound(cluster)) == 12 and live.mirrors(cluster))
    placed = bound(cluster)
    assert Counter(name[0] for name in placed) == {"a": 2, "b": 4, "c": 6}
    assert Counter(placed.values()) == {"n0": 4, "n1": 4, "n2": 4}
    note = eventually(lambda: events(cluster, "c-0").get("Scheduled"))
    assert note == f"Assigned default/c-0 to {placed['c-0']}, in queue c"
    eventually(lambda: len(event_writes(cluster)) >= earlier + 12)
    gaps = (b - a for a, b in pairwise(event_writes(cluster)[earlier:]))
    assert min(gaps) >= timedelta(seconds=1 / 25)


def test_a_gang_binds_whole_or_not_at_all(live, cluster):
    cluster.create(node("n"), foreign_pod("other", nodeName="n"))
    run_all(cluster, pod("single"))
    *first, last = gang("team", 3)
    cluster.create(*first)
    assert "2 of 3" in eventually(
        lambda: "2 of" in (m := waits(cluster, "team-1", "GangIncomplete")) and m
    )
    cluster.create(last)
    waits(cluster, "team-2", "Unschedulable")
    assert bound(cluster).keys() == {"other", "single"}
    set_phase(cluster, "single", "Succeeded")
    eventually(lambda: bound(cluster).keys() >= {"team-0", "team-1", "team-2"})


def test_a_pod_group_gives_its_gang_the_minimum(live, cluster):
    member = {"labels": {"scheduling.x-k8s.io/pod-group": "crew"}}
    cluster.create(node("n", cpu=2), *(pod(f"crew-{index}", **member) for index in range(3)))
    waits(cluster, "crew-2", "GangGroupMissing")
    group = thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "crew", "default")
    cluster.create(group | {"spec": {"minMember": 2}})
    waits(cluster, "crew-2", "Unschedulable")
    eventually(lambda: bound(cluster).keys() == {"crew-0", "crew-1"})


def test_a_preemption_evicts_then_waits_then_binds(live, cluster):
    run_all(cluster, node("n"), pod("victim", 4))
    cluster.create(pod("claimant", 4, priorityClassName="urgent"))
    eventually(lambda: terminating(cluster) == {"victim"})
    assert condition(cluster, "victim", "DisruptionTarget")["reason"] == "EvictionByEvictionAPI"
    waits(cluster, "claimant", "AwaitingVictims")
    assert pods(cluster)["claimant"]["status"]["nominatedNodeName"] == "n"
    assert eventually(lambda: events(cluster, "victim").get("Preempted")) == (
        "Preempted on n for default/claimant: a pod of higher priority needed its room (priority). "
        "If it mustn't stop, give it a higher or a non-preemptible priority class."
    )
    assert "claimant" not in bound(cluster)
    remove(cluster, "victim")
    eventually(lambda: bound(cluster) == {"claimant": "n"})
    assert condition(cluster, "claimant")["status"] == "True"


def test_a_gang_is_evicted_whole_and_a_gang_binds_only_once_all_its_victims_are_gone(live, cluster):
    run_all(cluster, *(node(f"n{index}") for index in range(3)), *gang("old", 3, 4))
    cluster.create(*gang("new", 2, 4, priorityClassName="urgent"))
    eventually(lambda: terminating(cluster) == {"old-0", "old-1", "old-2"})  # two would make room
    for name in ("new-0", "new-1"):
        waits(cluster, name, "AwaitingVictims")
    slow_node = pods(cluster)["new-1"]["status"]["nominatedNodeName"]
    (last,) = (name for name, on in bound(cluster).items() if on == slow_node)
    remove(cluster, *(terminating(cluster) - {last}))
    # A pod that is bound after this shows that the bridge has acted on those ends.
    run_all(cluster, node("small", cpu=1), pod("later"))
    assert bound(cluster).keys() == {last, "later"}
    assert [live.decisions(name)[-1][0] for name in ("old-0", "old-1", "old-2")] == [
        "preempted"
    ] * 3
    remove(cluster, last)
    eventually(lambda: bound(cluster).keys() == {"new-0", "new-1", "later"})


def test_victims_are_chosen_within_the_budgets_that_the_ledger_follows(live, cluster):
    run_all(cluster, node("n"), pod("served", 4, labels={"app": "served"}))
    made = thing("policy/v1", "PodDisruptionBudget", "served", "default")
    budget(cluster, "served", allowed=1)
    eventually(lambda: live.budgets == {"served": 1})
    patch(cluster, made, {"spec": {"maxUnavailable": 2}})  # its status now lags
    eventually(lambda: live.budgets == {"served": 0})
    cluster.create(pod("held-up", 4, priorityClassName="urgent"))
    assert "(disruption-budget: default/served)" in waits(cluster, "held-up", "Unschedulable")
    assert not live.decisions("held-up")
    patch(cluster, made, {"status": {"observedGeneration": 2}}, "/status")
    eventually(lambda: terminating(cluster) == {"served"})
    cluster.request("DELETE", f"{collection_path(made)}/served")
    eventually(lambda: not live.budgets)


def test_a_budget_is_overridden_only_with_the_right_to_delete(live, cluster):
    preemption = {"reservations_override_budgets": True, "skip_kept_victim_seconds": 1}
    queues = {"owner": {"reservation": {"cpu": 4}}, "default": {}}
    live.set_policy(preemption=preemption, queues=queues, binding=QUICK_RETRIES)
    run_all(cluster, node("n"), pod("squatter", 4, labels={"app": "squatter"}))
    budget(cluster, "squatter", allowed=0)
    eventually(lambda: live.budgets == {"squatter": 0})
    eventually(lambda: all(p.event.phase == "running" for p in live.ledger.pods.by_id.values()))
    start = live.log.span(Topic.PODS).end
    cluster.create(pod("entitled", 4, queue="owner"))
    eventually(lambda: ("withdrawn", "n", "victims-stayed") in live.decisions("entitled"))
    kept = next(each for each in live.sent(Topic.PODS, start) if isinstance(each, OutcomeEvent))
    assert (kept.outcome, "bridge.overrideBudgets" in kept.detail) == ("kept", True)
    assert not terminating(cluster)
    assert not condition(cluster, "squatter", "DisruptionTarget")

    role = next(each for each in render_chart("live") if each["kind"] == "ClusterRole")
    rules = cluster.request("GET", f"{collection_path(role)}/{role['metadata']['name']}")["rules"]
    deleting = {"apiGroups": [""], "resources": ["pods"], "verbs": ["delete"]}
    patch(cluster, role, {"rules": [*rules, deleting]})
    try:
        note = eventually(lambda: events(cluster, "squatter").get("Preempted"))
    finally:
        patch(cluster, role, {"rules": rules})
    assert "(reservation), in spite of a disruption budget" in note
    assert pods(cluster)["squatter"]["metadata"]["deletionGracePeriodSeconds"] == 30
    assert condition(cluster, "squatter", "DisruptionTarget")
    remove(cluster, "squatter")
    eventually(lambda: bound(cluster) == {"entitled": "n"})


def test_a_pod_past_its_limit_is_evicted_once_its_budget_allows(live, cluster):
    live.set_policy(preemption={"mode": "none", "skip_kept_victim_seconds": 1})
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "x", "uid": "x"}
    limited = {"labels": {"app": "late"}, "annotations": {"fairtide.io/time-limit": "2s"}}
    owned, replacement = (pod(name, **limited) for name in ("late", "late-again"))
    for each in (owned, replacement):
        each["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    budget(cluster, "late", allowed=0)
    run_all(cluster, node("n"), owned, pod("bare", annotations=limited["annotations"]))
    refusal = eventually(lambda: events(cluster, "late").get("FailedTimeout"))
    assert "limit of 2s, but" in refusal
    assert "disruption budget" in refusal
    eventually(lambda: terminating(cluster) == {"bare"})
    cluster.request("DELETE", "/apis/policy/v1/namespaces/default/poddisruptionbudgets/late")
    assert "time limit of 2s" in eventually(lambda: events(cluster, "late").get("TimedOut"))
    assert terminating(cluster) == {"bare", "late"}
    cluster.create(replacement)
    assert "Delete this pod" in waits(cluster, "late-again", "TimedOut")
    assert "(timed-out" in eventually(lambda: events(cluster, "late-again").get("FailedScheduling"))


def test_a_guest_is_told_when_it_is_placed_and_when_it_is_stopped(live, cluster):
    live.set_policy(holds={"wait_minutes": 0})
    run_all(cluster, node("n"), pod("in-the-way", 2))
    cluster.create(pod("holder", 4))
    eventually(lambda: live.ledger.pods.holds)
    run_all(cluster, pod("visitor", 2))
    assert "as a guest" in eventually(lambda: events(cluster, "visitor").get("Scheduled"))
    remove(cluster, "in-the-way")
    note = eventually(lambda: events(cluster, "visitor").get("Preempted"))
    assert note.startswith("Preempted on n for default/holder: it borrowed room")


def test_a_disruption_budget_is_honoured_and_the_claimant_is_planned_again(live, cluster):
    run_all(cluster, node("n1"), pod("spare", 4, priorityClassName=None, labels={"app": "spare"}))
    patch(cluster, node("n1"), {"spec": {"unschedulable": True}})
    guarded, beside = pod("guarded", 2, labels={"app": "db"}), pod("beside", 2)
    run_all(cluster, node("n2"), guarded, beside)
    misjudged_budget(live, cluster, "db", allowed=0)
    cluster.create(pod("planned-twice", 4, priorityClassName="urgent"))
    eventually(lambda: ("withdrawn", "n2", "victims-stayed") in live.decisions("planned-twice"))
    assert not terminating(cluster)  # not even the victim that no budget guards
    assert shielded(live) == {"guarded"}
    waits(cluster, "planned-twice", "Unschedulable")
    assert "nominatedNodeName" not in pods(cluster)["planned-twice"]["status"]
    patch(cluster, node("n1"), {"spec": {"unschedulable": False}})
    eventually(lambda: terminating(cluster) == {"spare"})
    remove(cluster, "spare")
    eventually(lambda: bound(cluster) == {"guarded": "n2", "beside": "n2", "planned-twice": "n1"})


def test_a_budget_that_allows_one_of_two_victims_costs_neither(live, cluster):
    run_all(
        cluster, node("n"), *(pod(f"web-{index}", 2, labels={"app": "web"}) for index in (0, 1))
    )
    misjudged_budget(live, cluster, "web", allowed=1)
    eventually(lambda: all(p.event.phase == "running" for p in live.ledger.pods.by_id.values()))
    cluster.create(pod("greedy", 4, priorityClassName="urgent"))
    eventually(lambda: ("withdrawn", "n", "victims-stayed") in live.decisions("greedy"))
    assert not terminating(cluster)
    (excess,) = shielded(live)
    waits(cluster, "greedy", "Unschedulable")
    cluster.create(pod("modest", 2, priorityClassName="urgent"))
    eventually(lambda: terminating(cluster) == {"web-0", "web-1"} - {excess})
    assert [each[0] for each in live.decisions("greedy")] == ["placed", "withdrawn"]


@pytest.mark.parametrize(
    ("allowed", "healthy", "rule", "evicted"),
    [
        (0, 2, "IfHealthyBudget", True),
        (0, 0, "AlwaysAllow", True),
        (1, 0, "IfHealthyBudget", False),
    ],
)
def test_unready_pods_take_from_a_budget_only_where_the_api_server_says_so(
    live, cluster, allowed, healthy, rule, evicted
):
    names = {f"sick-{allowed}-{healthy}-{index}" for index in (0, 1)}
    cluster.create(node("n"), *(pod(name, 2, labels={"app": "sick"}) for name in names))
    eventually(lambda: bound(cluster).keys() == names)
    for name in names:
        patch(cluster, pod(name), {"status": {"phase": "Running"}}, "/status")
    eventually(lambda: [p.event.phase for p in live.ledger.pods.by_id.values()] == ["running"] * 2)
    budget(cluster, "sick", allowed=allowed, unhealthyPodEvictionPolicy=rule)
    eventually(lambda: live.exempt == names)
    made = thing("policy/v1", "PodDisruptionBudget", "sick", "default")
    patch(cluster, made, {"status": {"currentHealthy": healthy}}, "/status")
    eventually(lambda: live.exempt == (names if evicted else set()))
    live.misjudge_budgets()
    claimant = f"claimant-{allowed}-{healthy}"
    cluster.create(pod(claimant, 4, priorityClassName="urgent"))
    eventually(lambda: terminating(cluster) == names or len(live.decisions(claimant)) > 1)
    assert terminating(cluster) == (names if evicted else set())


def test_a_budget_shields_a_pod_only_while_it_is_ready(live, cluster):
    def set_ready(status):
        conditions = [{"type": "Ready", "status": status}]
        patch(cluster, pod("ailing"), {"status": {"conditions": conditions}}, "/status")

    run_all(cluster, node("n"), pod("ailing", 4, labels={"app": "ailing"}))
    budget(cluster, "ailing", allowed=0, unhealthyPodEvictionPolicy="AlwaysAllow")
    set_ready("False")
    eventually(lambda: live.exempt == {"ailing"})
    set_ready("True")
    eventually(lambda: not live.exempt)
    cluster.create(pod("heir", 4, priorityClassName="urgent"))
    assert "(disruption-budget: default/ailing)" in waits(cluster, "heir", "Unschedulable")
    set_ready("False")
    eventually(lambda: terminating(cluster) == {"ailing"})
    eventually(lambda: not live.exempt)


def test_a_pod_whose_job_is_gone_waits_only_until_it_is_orphaned(live, cluster):
    made = pod("orphan")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "gone", "uid": "u"}
    made["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    cluster.create(node("n"), made, pod("later"))
    eventually(lambda: bound(cluster) == {"later": "n"})
    assert not live.decisions("orphan")
    patch(cluster, made, {"metadata": {"ownerReferences": None}})  # as the garbage collector does
    eventually(lambda: "orphan" in bound(cluster))


def node_metric(name, system_cpu):
    usage = {"resources": {"cpu": system_cpu, "memory": "1Gi"}}
    status = {"updateTime": timestamp(), "nodeMetric": {"nodeUsage": usage, "systemUsage": usage}}
    return thing("slo.koordinator.sh/v1alpha1", "NodeMetric", name, status=status)


def advertised(cluster, name):
    status = cluster.request("GET", f"/api/v1/nodes/{name}")["status"]
    assert status["capacity"].get(BATCH_CPU) == status["allocatable"].get(BATCH_CPU)
    return status["allocatable"].get(BATCH_CPU)


def zone_figures(cluster, name):
    found = cluster.request(
        "GET", f"/apis/topology.node.k8s.io/v1alpha1/noderesourcetopologies/{name}"
    )
    listed = (each for zone in found["zones"] for each in zone["resources"])
    return [each["allocatable"] for each in listed if each["name"] == BATCH_CPU]


def test_a_revocable_pod_runs_on_reclaimed_capacity_and_is_revoked(live, cluster):
    live.set_policy(reclaim={"enabled": True, "grace_minutes": 0})
    halves = [{"name": "cpu", "allocatable": "5"}, {"name": "memory", "allocatable": "32Gi"}]
    zones = [{"name": f"node-{index}", "type": "Node", "resources": halves} for index in (0, 1)]
    topology = thing("topology.node.k8s.io/v1alpha1", "NodeResourceTopology", "lender", zones=zones)
    batch = {BATCH_CPU: "4000"}
    cluster.create(node("lender", cpu=10), topology, pod("cheap", resources={"limits": batch}))
    waits(cluster, "cheap", "Unschedulable")
    cluster.create(node_metric("lender", "1"))
    eventually(lambda: bound(cluster) == {"cheap": "lender"})
    writes = [uri for verb, uri in audit(cluster, "live") if verb in ("patch", "create")]
    assert writes.index("/api/v1/nodes/lender/status") < writes.index(f"{PODS}/cheap/binding")
    assert advertised(cluster, "lender") == "5k"  # 60% of 10 CPUs, less the system's one
    eventually(lambda: zone_figures(cluster, "lender") == ["2500", "2500"])

    set_phase(cluster, "cheap", "Running")
    busier = node_metric("lender", "5")
    patch(cluster, busier, busier)
    eventually(lambda: terminating(cluster) == {"cheap"} and advertised(cluster, "lender") == "4k")
    assert live.decisions("cheap")[-1] == ("preempted", "lender", "revoked")
    remove(cluster, "cheap")
    eventually(lambda: advertised(cluster, "lender") == "1k")

    live.set_policy()
    eventually(lambda: advertised(cluster, "lender") is None)
    eventually(lambda: zone_figures(cluster, "lender") == ["0", "0"])
    echoes = [e for e in live.sent(Topic.NODES) if isinstance(e, NodeEvent) and e.name == "lender"]
    assert len(echoes) == 1


def test_a_revocable_pod_that_nothing_confines_is_told_so(live, cluster):
    live.set_policy(reclaim={"enabled": True})
    batch = {"limits": {BATCH_CPU: "100"}}
    limited = {"limits": {BATCH_CPU: "100", "memory": "1Gi"}, "requests": {"memory": "1Mi"}}
    confined = [
        pod("labelled", resources=batch, labels={"koordinator.sh/qosClass": "BE"}),
        pod("memory-limited", resources=limited),
        pod("ordinary"),
    ]
    run_all(cluster, node("host", cpu=10), node_metric("host", "1"), *confined)
    run_all(cluster, pod("loose", resources=batch))
    note = eventually(lambda: events(cluster, "loose").get("Unconfined"))
    assert "koordinator.sh/qosClass: BE" in note
    assert "memory limit" in note
    assert not [
        each for each in confined if "Unconfined" in events(cluster, each["metadata"]["name"])
    ]


def test_without_koordinator_usage_comes_from_the_metrics_api(live, cluster):
    live.set_policy(reclaim={"enabled": True})
    cluster.create(node("plain", cpu=10), foreign_pod("server", 8, nodeName="plain"))
    eventually(lambda: live.mirrors(cluster))
    containers = [{"usage": {"cpu": "750000000n", "memory": "512Mi"}}] * 2
    total = {"usage": {"cpu": "2", "memory": "3Gi"}, "timestamp": timestamp()}
    cluster.create(
        thing("metrics.k8s.io/v1beta1", "PodMetrics", "server", "default", containers=containers),
        thing("metrics.k8s.io/v1beta1", "PodMetrics", "starting", "default", containers=None),
        thing("metrics.k8s.io/v1beta1", "NodeMetrics", "plain", **total),
    )
    eventually(lambda: advertised(cluster, "plain") == "4k")
    usage = [e for e in live.sent(Topic.USAGE) if isinstance(e, UsageEvent)][-1]
    assert usage.system == {"cpu": "500m", "memory": "2Gi"}
    assert [(each.name, each.usage) for each in usage.pods] == [
        ("server", {"cpu": "1500m", "memory": "1Gi"})
    ]

    def system_cpu():
        known = live.ledger.usage.get("main/plain")
        return known and known.system["cpu"]

    cluster.create(node_metric("plain", "3"))  # it wins for as long as it exists
    eventually(lambda: system_cpu() == "3")
    cluster.request("DELETE", "/apis/slo.koordinator.sh/v1alpha1/nodemetrics/plain")
    eventually(lambda: system_cpu() == "500m")
    sent = [e for e in live.sent(Topic.USAGE) if isinstance(e, UsageEvent) and e.name == "plain"]
    assert [each.system["cpu"] for each in sent if each.deleted] == ["3"]


def test_a_pod_waits_for_its_claim_and_then_goes_where_its_volume_is(live, cluster):
    cluster.create(node("a", labels={"disk": "a"}), node("b", cpu=64, labels={"disk": "b"}))
    storage = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    wanted = {**storage, "resources": {"requests": {"storage": "1Gi"}}}
    claim = thing("v1", "PersistentVolumeClaim", "data", "default", spec=wanted)
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]
    cluster.create(claim, pod("reader", volumes=volumes))
    eventually(lambda: "claim data isn't bound" in waits(cluster, "reader", "UnboundVolume"))
    on_b = {"matchExpressions": [{"key": "disk", "operator": "In", "values": ["b"]}]}
    volume = {
        **storage,
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/data"},
        "claimRef": {"namespace": "default", "name": "data"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [on_b]}},
    }
    patch(cluster, claim, {"spec": {"volumeName": "disk-b"}})
    patch(cluster, claim, {"status": {"phase": "Bound"}}, "/status")
    eventually(lambda: "hasn't been seen" in waits(cluster, "reader", "UnboundVolume"))
    cluster.create(thing("v1", "PersistentVolume", "disk-b", spec=volume))
    eventually(lambda: bound(cluster) == {"reader": "b"})


def test_from_no_nodes_only_what_the_limit_allows_is_unschedulable_and_in_whole_gangs(
    live, cluster
):
    live.set_policy(queues={"default": {"limit": {"cpu": "6"}}})
    cluster.create(*gang("a", 3), *gang("b", 4), *gang("c", 3)[:2])
    cluster.create(*(pod(f"d-{index}", 2) for index in range(3)))

    def reasons():
        return Counter((name[0], condition(cluster, name).get("reason")) for name in pods(cluster))

    waiting = {("b", "QueueLimit"): 4, ("c", "GangIncomplete"): 2, ("d", "QueueLimit"): 2}
    eventually(
        lambda: reasons() == {("a", "Unschedulable"): 3, ("d", "Unschedulable"): 1} | waiting
    )
    assert "More nodes wouldn't start it" in waits(cluster, "b-0", "QueueLimit")
    assert "0/0 nodes are available." in waits(cluster, "d-0", "Unschedulable")
    remove(cluster, "a-0", "a-1", "a-2")
    eventually(lambda: reasons()["b", "Unschedulable"] == 4)
    assert reasons()["d", "Unschedulable"] == 1


def test_room_that_kube_scheduler_has_nominated_stays_free(live, cluster):
    theirs = foreign_pod("theirs", 2)
    cluster.create(node("n", cpu=3), theirs)
    patch(cluster, theirs, {"status": {"nominatedNodeName": "n"}}, "/status")
    cluster.create(pod("a"), pod("b"))
    assert "1 with insufficient cpu" in waits(cluster, "b", "Unschedulable")
    patch(cluster, theirs, {"status": {"nominatedNodeName": None}}, "/status")
    eventually(lambda: bound(cluster) == {"a": "n", "b": "n"})


def test_only_pods_that_more_nodes_would_help_are_unschedulable(live, cluster):
    live.set_policy(queues={"default": {}, "small": {"limit": {"cpu": "1"}}})
    cluster.create(
        node("n"),
        node("theirs", cpu=64, labels={"owner": "others"}),
        pod("huge", 32),
        pod("limited", 2, queue="small"),
        pod("lost", queue="nowhere"),
        pod("device", resourceClaims=[{"name": "gpu", "resourceClaimName": "gpu"}]),
        pod("gated", schedulingGates=[{"name": "example.com/quota"}]),
    )
    assert waits(cluster, "huge", "Unschedulable") == (
        "It waits in queue default: no node could hold it, even when empty (never-fits). "
        "Run `fairtide explain` on it to see what would start it. "
        "0/1 nodes are available: 1 too small in cpu."
    )
    assert "small may hold 1 of cpu" in waits(cluster, "limited", "QueueLimit")
    assert "nowhere" in waits(cluster, "lost", "UnknownQueue")
    assert "gpu" in waits(cluster, "device", "UnusableClaim")
    assert "never-fits" in eventually(lambda: events(cluster, "huge").get("FailedScheduling"))
    assert condition(cluster, "gated")["reason"] == "SchedulingGated"
    patch(cluster, pod("gated"), {"spec": {"schedulingGates": None}})
    patch(cluster, node("theirs"), {"metadata": {"labels": {"owner": "fairtide"}}})
    eventually(lambda: bound(cluster).keys() == {"huge", "gated"})


def test_kafka_gets_only_what_scheduling_needs(live, cluster):
    private = pod("private", annotations={"note": "hush-annotation"})
    private["spec"]["containers"][0] |= {
        "command": ["hush-command"],
        "args": ["hush-argument"],
        "env": [{"name": "HUSH_NAME", "value": "hush-value"}],
    }
    run_all(cluster, node("n"), private)
    eventually(lambda: [p for p in live.ledger.pods.by_id.values() if p.event.phase == "running"])
    starts = {topic: live.log.span(topic).end for topic in (Topic.PODS, Topic.NODES)}
    patch(cluster, private, {"metadata": {"annotations": {"note": "hush-again"}}})
    patch(cluster, private, {"status": {"podIP": "10.1.2.3", "podIPs": None}}, "/status")
    heartbeat = {"type": "Ready", "status": "True", "lastHeartbeatTime": timestamp()}
    patch(cluster, node("n"), {"status": {"conditions": [heartbeat]}}, "/status")
    cluster.create(foreign_pod("not-yet-bound"), node("last"), foreign_pod("last", nodeName="last"))
    eventually(lambda: live.mirrors(cluster))
    news = [event for topic, start in starts.items() for event in live.sent(topic, start)]
    assert [each.name for each in news if isinstance(each, PodEvent | NodeEvent)] == ["last"] * 2
    assert not [t for t in Topic for record in live.log.read(t) if b"hush" in record.value.lower()]


def test_pods_on_other_nodes_are_sent_only_once_their_node_is_fairtides(live, cluster):
    start = live.log.span(Topic.PODS).end

    def sent():
        return [each.name for each in live.sent(Topic.PODS, start) if isinstance(each, PodEvent)]

    theirs = node("theirs", labels={"owner": "others"})
    cluster.create(theirs, *(foreign_pod(n, 2, nodeName="theirs") for n in ("tenant", "brief")))
    set_phase(cluster, "tenant", "Running")
    remove(cluster, "brief")
    cluster.create(pod("too-wide", 3))
    assert "never-fits" in waits(cluster, "too-wide", "Unschedulable")
    assert sent() == ["too-wide"]
    patch(cluster, theirs, {"metadata": {"labels": {"owner": "fairtide"}}})
    eventually(lambda: "no-node-fits" in condition(cluster, "too-wide")["message"])
    assert (sent(), live.decisions("too-wide")) == (["too-wide", "tenant"], [])
    remove(cluster, "tenant")
    eventually(lambda: bound(cluster) == {"too-wide": "theirs"})


def test_a_refused_binding_is_withdrawn_for_good_and_decided_again(live, cluster):
    api = "admissionregistration.k8s.io/v1"
    rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"]}
    rules = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["pods/binding"]}]},
        "validations": [{"expression": "object.target.name != 'shut'", "message": "hush: shut"}],
    }
    enforced = {"policyName": "shut", "validationActions": ["Deny"]}
    cluster.create(
        thing(api, "ValidatingAdmissionPolicy", "shut", spec=rules),
        thing(api, "ValidatingAdmissionPolicyBinding", "shut", spec=enforced),
    )
    (created,) = cluster.create(pod("refused"))

    def binding(target):
        metadata = {key: created["metadata"][key] for key in ("name", "uid")}
        return {"metadata": metadata, "target": {"name": target}}

    eventually(
        lambda: not succeeds(cluster, "POST", f"{PODS}/refused/binding?dryRun=All", binding("shut"))
    )
    waits(cluster, "refused", "Unschedulable")
    late = binding("elsewhere")  # as another bridge might still have on its way
    late["metadata"]["resourceVersion"] = pods(cluster)["refused"]["metadata"]["resourceVersion"]
    cluster.create(node("shut"))
    eventually(
        lambda: (
            [each[0] for each in live.decisions("refused")][:3] == ["placed", "withdrawn", "placed"]
        )
    )
    assert int(pods(cluster)["refused"]["metadata"]["annotations"]["fairtide.io/withdrawn-at-ms"])
    with pytest.raises(RefusedError) as conflict:
        cluster.request("POST", f"{PODS}/refused/binding", late)
    assert conflict.value.status == 409
    cluster.request("DELETE", f"/apis/{api}/validatingadmissionpolicybindings/shut")
    eventually(lambda: bound(cluster) == {"refused": "shut"} and live.mirrors(cluster))

    def outcomes():
        answers = (each for each in live.sent(Topic.PODS) if isinstance(each, OutcomeEvent))
        return [each for each in answers if each.uid == created["metadata"]["uid"]]

    eventually(lambda: outcomes()[-1].outcome == "bound")
    assert [(each.outcome, each.detail) for each in outcomes()[:2]] == [
        ("failed", "the API server refused the binding with status 422"),
        ("stopped", ""),
    ]
