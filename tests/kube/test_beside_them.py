"""A dry run beside Kueue and Volcano, and taking a namespace over from them.

The API server, the Job controller, the chart's webhook and the bridge are real. Kueue and Volcano
aren't there: the tests write what they would.
"""

import json
from contextlib import closing

import pytest

from control_plane import Cluster, JobController
from support.kube import Deployment, foreign_pod, node, succeeds, thing
from support.operators import WORKLOADS, install_kinds
from support.operators.kinds import list_all
from support.operators.objects import annotations_of, labels_of, marked
from support.pools import eventually
from support.stories import answer_of
from support.webhook import QUEUE, Webhook, path_of

KUEUE, TAKE_OVER = "kueue.x-k8s.io/queue-name", "fairtide.io/take-over"
VOLCANO = "scheduling.volcano.sh/v1beta1"
GATES = [{"name": "kueue.x-k8s.io/admission"}]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own, since the other tests' pods must meet no webhook."""
    with Cluster(tmp_path_factory.mktemp("beside")) as started:
        anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
        version = {"name": "v1beta1", "served": True, "storage": True}
        spec = {
            "group": "scheduling.volcano.sh",
            "scope": "Namespaced",
            "names": {"kind": "PodGroup", "plural": "podgroups"},
            "versions": [version | {"schema": {"openAPIV3Schema": anything}}],
        }
        name = "podgroups.scheduling.volcano.sh"
        definition = thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec)
        started.create(definition, node("n", cpu=4))
        install_kinds(started)
        eventually(lambda: succeeds(started, "GET", f"/apis/{VOLCANO}/podgroups"))
        with JobController(started.folder / "controllers", started.kubeconfig()):
            yield started


@pytest.fixture(scope="module")
def webhook(cluster):
    with Webhook(cluster, cluster.folder) as started:
        yield started


def job(name, namespace, pods=2, cpu="1", queue="user-queue"):
    container = {"name": "main", "image": "none", "resources": {"requests": {"cpu": cpu}}}
    template = {"spec": {"restartPolicy": "Never", "containers": [container]}}
    spec = {"parallelism": pods, "completions": pods, "suspend": True, "template": template}
    return marked(thing("batch/v1", "Job", name, namespace, spec=spec), {KUEUE: queue})


def pod_group(name, namespace, **spec):
    owner = {"apiVersion": "batch.volcano.sh/v1alpha1", "kind": "Job", "name": name, "uid": "1"}
    made = thing(VOLCANO, "PodGroup", name, namespace, spec=spec, status={"phase": "Pending"})
    return marked(made, ownerReferences=[owner | {"controller": True}])


def namespace(cluster, name):
    return cluster.create(thing("v1", "Namespace", name))[0]


def take_over(cluster, raw, value="true"):
    """The API server's cache of namespaces follows a moment later."""
    cluster.request("PATCH", path_of(raw), {"metadata": {"labels": {TAKE_OVER: value}}})
    name = raw["metadata"]["name"]
    path = f"/apis/batch/v1/namespaces/{name}/jobs?dryRun=All"
    probe = job("probe", name)
    eventually(lambda: cluster.request("POST", path, probe)["spec"]["suspend"] is not bool(value))


def switch(cluster, raw, suspend):
    path = f"{path_of(raw)}?fieldManager=kubectl-patch"
    return cluster.request("PATCH", path, {"spec": {"suspend": suspend}})


def apply(cluster, raw):
    """On the server's side, as Flux does."""
    kind = "application/apply-patch+yaml"
    headers = {"Authorization": f"Bearer {cluster.api.admin_token}", "Content-Type": kind}
    with closing(cluster.connect()) as connection:
        path = f"{path_of(raw)}?fieldManager=git&force=true"
        connection.request("PATCH", path, json.dumps(raw), headers)
        answer = connection.getresponse()
        body = answer.read()
    assert answer.status < 300, body
    return json.loads(body)


def pods_of(cluster, raw):
    uid = cluster.request("GET", path_of(raw))["metadata"]["uid"]
    return [p for p in list_all(cluster, "Pod") if uid in labels_of(p).values()]


def nodes_of(cluster, raw):
    return [each["spec"].get("nodeName") for each in pods_of(cluster, raw)]


def remove_work(cluster, name):
    for plural in ("/apis/batch/v1/namespaces/{}/jobs", "/api/v1/namespaces/{}/pods"):
        options = {"gracePeriodSeconds": 0, "propagationPolicy": "Background"}
        cluster.request("DELETE", plural.format(name), options)


def test_a_dry_run_counts_what_waits_in_their_queues(cluster, kafka, pool, tmp_path):
    namespace(cluster, "tried")
    admitted, held = job("admitted", "tried"), job("held", "tried", 3, queue="long")
    group = pod_group("vc", "tried", queue="vq", minMember=2, minResources={"cpu": "1"})
    gated = foreign_pod("gated", namespace="tried", labels={KUEUE: "plain"}, schedulingGates=GATES)
    job_set = marked(WORKLOADS["jobset"]("set", 2, suspend=True)[-1], {KUEUE: "sets"})
    paused = job("paused", "tried")
    paused["metadata"]["labels"] = {}
    cluster.create(admitted, group, gated, marked(job_set, namespace="tried"), paused)
    kubeconfig = cluster.install_bridge_role("trial", "bridge.dryRun.enabled=true")
    with Deployment(kafka, pool, tmp_path) as deployment:

        def queues():
            pods = deployment.ledger.pods.by_id.values()
            assert not [each.event.name for each in pods if each.event.shape.blockers]
            return sorted((each.queue.name, bool(each.event.node)) for each in pods)

        deployment.bridge(kubeconfig, "--dry-run", "--adopt-namespace=tried").wait_to_work()
        cluster.create(held)
        others = [("long", False)] * 3 + [("plain", False)] + [("sets", False)] * 3
        volcanos = [("vq", False)] * 2
        eventually(lambda: queues() == [*others, *[("user-queue", False)] * 2, *volcanos])

        switch(cluster, admitted, False)
        for each in eventually(lambda: len(found := pods_of(cluster, admitted)) == 2 and found):
            binding = {"metadata": {"name": each["metadata"]["name"]}, "target": {"name": "n"}}
            cluster.request("POST", f"{path_of(each)}/binding", binding)
        cluster.request("DELETE", path_of(group))
        eventually(lambda: queues() == [*others, *[("user-queue", True)] * 2])
        compared = answer_of("what-if", *deployment.where)["queues"]
    remove_work(cluster, "tried")
    assert {name: (q["jobs"], q["baseline"]["never_started"]) for name, q in compared.items()} == {
        **dict.fromkeys(("long", "plain", "sets", "vq"), (1, 1)),
        "user-queue": (1, 0),
    }


def test_their_work_runs_unedited_in_a_namespace_that_is_taken_over(
    cluster, webhook, kafka, pool, tmp_path
):
    team, other = namespace(cluster, "team"), namespace(cluster, "other")
    earlier, new, large = (job(n, "team", p) for n, p in (("earlier", 2), ("new", 2), ("large", 3)))
    groups = [pod_group("vc", each["metadata"]["name"]) for each in (team, other)]
    cluster.create(earlier, *groups, untouched := job("untouched", "other"))
    kubeconfig = cluster.install_bridge_role("live")
    with Deployment(kafka, pool, tmp_path) as deployment:
        deployment.set_policy(queues={"research": {"aliases": ["team/user-queue"]}})
        deployment.bridge(kubeconfig).wait_to_work()
        take_over(cluster, team)
        cluster.create(new)
        eventually(lambda: nodes_of(cluster, new) == ["n", "n"])
        cluster.create(large)

        def large_waits():
            pods = deployment.ledger.pods.by_id.values()
            return sum(p.event.workload == "Job/large" and not p.node for p in pods) == 3

        eventually(large_waits)
        assert not pods_of(cluster, earlier)
        switch(cluster, earlier, False)
        eventually(lambda: nodes_of(cluster, earlier) == ["n", "n"])
        assert nodes_of(cluster, large) == [None] * 3
        assert {each.queue.name for each in deployment.ledger.pods.by_id.values()} == {"research"}

        def phases():
            return [cluster.request("GET", path_of(each))["status"]["phase"] for each in groups]

        eventually(lambda: phases() == ["Inqueue", "Pending"])
        assert not pods_of(cluster, untouched)

        # Unlike a Job that is still Kueue's, it is suspended to be preempted.
        cluster.create(thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=100))
        urgent = job("urgent", "team", 1, cpu="4")
        urgent["spec"]["template"]["spec"]["priorityClassName"] = "urgent"
        cluster.create(urgent)
        eventually(lambda: cluster.request("GET", path_of(new))["spec"]["suspend"])
    remove_work(cluster, "team")


def test_a_manifest_applied_again_keeps_running_but_a_patch_suspends(cluster, webhook):
    place = namespace(cluster, "git")
    take_over(cluster, place)
    manifest = job("j", "git", pods=0)
    first, again = apply(cluster, manifest), apply(cluster, manifest)
    assert (again["spec"], labels_of(again)[QUEUE]) == (first["spec"], "user-queue")
    assert annotations_of(again)["fairtide.io/gang-scheduling"] == "true"
    assert not again["spec"]["suspend"]
    assert switch(cluster, manifest, True)["spec"]["suspend"]
    assert apply(cluster, manifest)["spec"]["suspend"]
    assert not switch(cluster, manifest, False)["spec"]["suspend"]

    running = job("edited", "git", pods=0)
    running["spec"]["suspend"] = False
    apply(cluster, running)
    assert apply(cluster, job("edited", "git", pods=0))["spec"]["suspend"]

    take_over(cluster, place, None)
    assert QUEUE not in labels_of(apply(cluster, job("back", "git")))


def test_a_deployment_follows_their_label(cluster, webhook):
    take_over(cluster, namespace(cluster, "web"))
    template = marked({"spec": foreign_pod("p")["spec"]}, {"app": "web"})
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "web"}}, "template": template}
    made = thing("apps/v1", "Deployment", "web", "web", spec=spec)
    for queue, ours in ((None, None), ("a", "a"), ("b", "b"), (None, "b")):
        applied = apply(cluster, marked(made, {KUEUE: queue} if queue else {}))
        assert labels_of(applied["spec"]["template"]).get(QUEUE) == ours


def test_a_pod_is_freed_of_what_kueues_webhook_added_before(cluster, webhook):
    take_over(cluster, namespace(cluster, "plain"))
    managed = "kueue.x-k8s.io/managed"
    made = foreign_pod("p", namespace="plain", labels={KUEUE: "a", managed: "true"})
    made["spec"]["schedulingGates"] = GATES
    (pod,) = cluster.create(marked(made, finalizers=[managed]))
    assert (pod["spec"]["schedulerName"], labels_of(pod)) == ("fairtide", {KUEUE: "a", QUEUE: "a"})
    assert not pod["spec"].get("schedulingGates")
    assert not pod["metadata"].get("finalizers")
    cluster.request("DELETE", path_of(pod))
