"""Queues as objects on a real API server, with the chart's definitions and role."""

import json
import subprocess
import time
from functools import partial

import pytest
import yaml

from control_plane import RefusedError, collection_path
from fairtide.formats.policy_file import parse_policy_text
from fairtide.formats.policy_objects.writing import objects_of
from fairtide.log.topics import Topic
from fairtide.model.events import Mode
from support.command import in_process
from support.deployment import CHART, tool
from support.kube import Deployment, audit, bound, node, patch, pod, remove, succeeds
from support.policy_objects import API_VERSION, policy_with_every_key, pool_object, queue
from support.pools import eventually

DEFINITIONS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
POOLS, QUEUES = (f"/apis/{API_VERSION}/fairtide{kind}" for kind in ("pools", "queues"))


def define(cluster):
    for file in (CHART / "crds").iterdir():
        definition = yaml.safe_load(file.read_text())
        if not succeeds(cluster, "GET", f"{DEFINITIONS}/{definition['metadata']['name']}"):
            apply(cluster, definition)
    eventually(lambda: succeeds(cluster, "GET", POOLS) and succeeds(cluster, "GET", QUEUES))


def undefine(cluster, *paths):
    for path in paths:
        definition = f"{DEFINITIONS}/{path.rpartition('/')[2]}.fairtide.io"
        succeeds(cluster, "DELETE", definition)
        eventually(lambda definition=definition: not succeeds(cluster, "GET", definition))


@pytest.fixture
def defined(cluster):
    define(cluster)
    yield cluster
    for path in (POOLS, QUEUES):
        succeeds(cluster, "DELETE", path)


def apply(cluster, *objects):
    """As `kubectl apply` creates them."""
    for each in objects:
        cluster.request("POST", f"{collection_path(each)}?fieldValidation=Strict", each)


def fetch(cluster, raw):
    return cluster.request("GET", f"{collection_path(raw)}/{raw['metadata']['name']}")


def shows(cluster, raw, reason, **figures):
    """Returns the message, once the status of the object's present spec has these."""

    def message():
        now = fetch(cluster, raw)
        status = now.get("status", {})
        if status.get("observedGeneration") != now["metadata"]["generation"]:
            return None
        (ready,) = status["conditions"]
        assert (ready["type"], ready["status"]) == ("Ready", str(ready["reason"] == "InForce"))
        return ready["reason"] == reason and status.items() >= figures.items() and ready["message"]

    return eventually(message)


def weights(deployment):
    return {name: each.weight for name, each in deployment.ledger.policy.queues.items()}


def test_the_api_server_refuses_a_typo(defined):
    for raw, complaint in [
        (queue("a", wieght=2), r"unknown field \\\"spec.wieght"),
        (queue("a", weight=-1), "spec.weight.*greater than or equal to 0"),
        (queue("a", limit={"memory": "4GB"}), "spec.limit.memory.*should match"),
        (queue("a", limit={"cpu": -1}), "spec.limit.cpu.*greater than or equal to 0"),
        (queue("a", reservation={"gpu": 1}), "spec.reservation.*like nvidia.com/gpu"),
        (queue("a", aliases="b"), "spec.aliases.*must be of type array"),
        (pool_object(preemption={"mode": "non"}), "Unsupported value.*within-queue"),
        (pool_object(topology={"level": ["rack"]}), "unknown field.*spec.topology.level"),
        (
            pool_object(priority_classes={"a": {"max_fraction_per_queue": {"cpus": 1}}}),
            "a resource",
        ),
        (pool_object(flavors=[{"node_labels": {}}]), "name: Required"),
    ]:
        with pytest.raises(RefusedError, match=complaint):
            apply(defined, raw)
    apply(defined, queue("a"))
    with pytest.raises(RefusedError, match="can't move to another pool"):
        patch(defined, queue("a"), {"spec": {"pool": "other"}})


def test_every_key_comes_back_from_the_api_server(defined):
    policy = policy_with_every_key()
    apply(defined, *objects_of(policy, "default"))
    dump = "\n---\n".join(
        json.dumps(defined.request("GET", path), ensure_ascii=False) for path in (POOLS, QUEUES)
    )
    assert parse_policy_text(dump).is_same(policy)


def test_the_pool_follows_its_objects_and_their_status_follows_the_pool(defined, deployment, pool):
    cluster, settings = defined, pool_object(pool, preemption={"mode": "none"})
    team, vision = (
        queue("team", pool=pool),
        queue("v", pool=pool, path="team.Vision", limit={"cpu": 1}),
    )
    apply(cluster, team, vision, settings, stranger := queue("stranger"))
    cluster.create(node("n"), *(pod(name, queue="team.Vision") for name in ("first", "second")))
    kubeconfig = cluster.install_bridge_role("keeper", "bridge.policyFromObjects=true")
    deployment.bridge(kubeconfig, "--policy-from-objects")

    # The limit holds from the pool's first pod on.
    for each in (vision, team, settings):
        shows(cluster, each, "InForce", allocation={"cpu": "1"}, waiting_pods=1)
    assert len(bound(cluster)) == 1
    summary = {"entitlement": "cpu=1 memory=64Gi", "allocation": "cpu=1"}
    assert fetch(cluster, vision)["status"]["summary"] == summary
    assert "status" not in fetch(cluster, stranger)

    # A child that comes before its parent holds up the set, and every change with it.
    apply(cluster, child := queue("ads.search", pool=pool))
    patch(cluster, vision, {"spec": {"limit": {"cpu": 2}}})
    assert shows(cluster, child, "Invalid") == "spec: its parent, 'ads', is not listed"
    for each in (vision, settings):
        assert shows(cluster, each, "HeldBack").startswith("FairtideQueue ads.search: ")
    shows(cluster, team, "InForce")
    assert len(deployment.sent(Topic.POLICY)) == 1
    apply(cluster, queue("ads", pool=pool, weight=3))
    eventually(lambda: len(bound(cluster)) == 2)
    remove(cluster, "first", "second")

    # Another policy doesn't last, even in a paused pool.
    deployment.control(Mode.PAUSED)
    submitted = in_process("submit", "--policy=-", *deployment.where, stdin="{}")
    assert "from the objects of cluster main" in submitted.stderr
    eventually(lambda: len(deployment.sent(Topic.POLICY)) == 4)
    deployment.catch_up(Topic.POLICY)
    kept = {"ads": 3, "ads.search": 1, "team": 1, "team.Vision": 1}
    assert weights(deployment) == kept

    # Nor does losing the queues, with their definition, lift a limit.
    shows(cluster, vision, "InForce", allocation={}, waiting_pods=0)
    undefine(cluster, QUEUES)
    assert "fairtidequeues.fairtide.io aren't installed" in shows(cluster, settings, "Incomplete")
    define(cluster)
    assert "any_queue" in shows(cluster, settings, "Invalid", allocation={})
    assert len(deployment.sent(Topic.POLICY)) == 4

    def status_writes():
        return [each for each in audit(cluster, "keeper") if "/status" in each[1]]

    before = status_writes()
    time.sleep(1.5)
    assert status_writes() == before != []


def test_a_release_of_an_earlier_chart_moves_to_objects_with_its_policy_intact(
    old_release, cluster, kafka, pool, tmp_path
):
    """Hooks and pods don't run here, so their commands are run as Helm has stored them."""
    undefine(cluster, POOLS, QUEUES)
    helm = partial(tool, "helm", f"--kubeconfig={cluster.kubeconfig()}", "--namespace=default")

    def stored(part):
        found = filter(None, yaml.safe_load_all(helm("get", part, "moved")))
        return {(each["kind"], each["metadata"]["name"]): each for each in found}

    def hooked_policy():
        maps = [each for (kind, _), each in stored("hooks").items() if kind == "ConfigMap"]
        return maps[0]["data"]["policy.yaml"] if maps else None

    written = {"queues": {"ML_Team": {"weight": 2, "limit": {"cpu": 1.5}}, "default": {}}}
    values = {"pool": pool, "kafka": {"brokers": kafka.brokers}, "policy": written}
    old_chart = old_release.source / "deploy/helm/fairtide"
    helm("install", "moved", old_chart, "--no-hooks", "--values=-", stdin=json.dumps(values))
    upgrade = ("upgrade", "moved", CHART, "--reuse-values", "--no-hooks")
    try:
        with Deployment(kafka, pool, tmp_path, old_release.program) as live:
            (file := tmp_path / "policy.yaml").write_text(first := hooked_policy())
            subprocess.run(
                [old_release.program, "submit", "--policy", file, *live.where], check=True
            )
            live.catch_up(Topic.POLICY)
            policy = live.ledger.policy
            assert (policy.preemption.mode, weights(live)) == ("none", {"ML_Team": 2, "default": 1})

            helm(*upgrade, "--set=webhook.enabled=false")  # other tests share this cluster
            live.leader.process.terminate()
            live.leader.process.wait()
            live.scheduler()
            assert hooked_policy() == first
            assert not succeeds(cluster, "GET", QUEUES)

            define(cluster)
            objects = list(yaml.safe_load_all(in_process("objects", *live.where).stdout))
            apply(cluster, *objects)
            settings = ("bridge.policyFromObjects=true", "bridge.dryRun.enabled=true")
            looker = cluster.install_bridge_role("looker", *settings)
            trial = live.bridge(looker, "--policy-from-objects", "--dry-run")
            trial.wait_to_say("the objects' policy is in force").wait_to_work().kill()
            assert {verb for verb, _ in audit(cluster, "looker")} == {"get", "list", "watch"}

            helm(*upgrade, "--set=bridge.policyFromObjects=true")
            assert hooked_policy() is None
            pod_spec = stored("manifest")["Deployment", "moved-fairtide-bridge"]["spec"][
                "template"
            ]["spec"]
            path = f"/api/v1/namespaces/default/serviceaccounts/{pod_spec['serviceAccountName']}"
            token = cluster.request("POST", f"{path}/token", {"spec": {}})["status"]["token"]
            options = [a for a in pod_spec["containers"][0]["args"][1:] if "--http" not in a]
            live.bridge(cluster.kubeconfig("moved", token), *options)
            for each in objects:
                shows(cluster, each, "InForce")
            assert live.ledger.policy.is_same(policy)
            assert len(live.sent(Topic.POLICY)) == 1
    finally:
        helm("uninstall", "moved", "--no-hooks")
        for path in (POOLS, QUEUES):
            succeeds(cluster, "DELETE", path)
