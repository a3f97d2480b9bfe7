"""Credentials, permissions and options: what is wrong is said in one line."""

import asyncio
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from kubernetes_asyncio.config import incluster_config

from control_plane import render_chart
from fairtide.formats.groups import POD_GROUP_APIS
from fairtide.formats.workloads.kinds import known_kinds
from fairtide.kube.api import Api
from fairtide.kube.credentials import Credentials
from fairtide.kube.permissions import check_access
from fairtide.kube.resources import CATALOG, CLAIM_TEMPLATES, CSI_NODES, RESOURCE_CLAIMS, STORAGE
from fairtide.model.errors import FairtideError
from servers import HOST, free_ports
from support.pools import fairtide

RIGHTS = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
BRIDGE = ["bridge", "--cluster", "main", "--brokers", f"{HOST}:1", "--pool", "unused"]


def complaint(kubeconfig, *, read_only=False, selector=""):
    async def start():
        credentials = Credentials(kubeconfig, None)
        await credentials.load()
        api = Api(credentials, read_only=read_only)
        try:
            await check_access(api, node_selector=selector, polls_metrics=True)
        finally:
            await api.close()

    try:
        asyncio.run(start())
    except FairtideError as error:
        return str(error)
    return None


def rights(release, *settings):
    made = [each for each in render_chart(release, *settings) if each["kind"] in RIGHTS]
    return made, next(each for each in made if each["kind"] == "ClusterRole")["rules"]


def test_missing_permissions_are_named_in_one_line(cluster):
    made, rules = rights("partial", "bridge.policyFromObjects=true")
    next(rule for rule in rules if "fairtidepools/status" in rule["resources"])["resources"].pop()
    rules[0]["resources"].remove("persistentvolumes")
    rules[:] = [rule for rule in rules if "pods/binding" not in rule["resources"]]
    kubeconfig = cluster.sign_in("partial", made)
    started = fairtide(*BRIDGE, "--kubeconfig", kubeconfig, "--policy-from-objects")
    assert started.returncode == 2
    assert started.stderr == (
        f"fairtide: kubeconfig {kubeconfig} lacks permission to list persistentvolumes, "
        "watch persistentvolumes, create pods/binding, create pods/eviction, "
        "patch fairtidequeues/status.fairtide.io\n"
    )


def test_the_chart_grants_just_what_the_bridge_asks_for(cluster):
    made, rules = rights("none")
    granted = {
        f"{verb} {resource}.{group}".rstrip(".")
        for rule in rules
        for verb in rule["verbs"]
        for resource in rule["resources"]
        for group in rule["apiGroups"]
    }
    rules.clear()
    asked = complaint(cluster.sign_in("none", made)).partition("permission to ")[2].split(", ")
    optional = {f"podgroups.{group}" for group in POD_GROUP_APIS[1:]}
    optional |= {str(kind) for kind in known_kinds() if kind.group != "batch"}
    optional |= {str(resource) for resource in STORAGE.values()}
    optional |= set(map(str, (*CATALOG.values(), RESOURCE_CLAIMS, CLAIM_TEMPLATES, CSI_NODES)))
    optional |= {f"resourceclaims/{part}.resource.k8s.io" for part in ("status", "binding")}
    for needed_for_volumes in ("persistentvolumeclaims", "persistentvolumes"):
        granted.remove(f"patch {needed_for_volumes}")
    assert set(asked) == {each for each in granted if each.split()[1] not in optional}
    _, rules = rights("trial", "bridge.dryRun.enabled=true")
    assert {verb for rule in rules for verb in rule["verbs"]} == {"list", "watch"}


@pytest.mark.parametrize(
    ("settings", "granted"),
    [
        (["policy=null"], False),
        (["policy.reclaim.enabled=true"], True),
        (["policy=null", "bridge.reclaim=true"], True),
    ],
)
def test_the_chart_lets_the_bridge_write_capacity_only_for_reclaim(settings, granted):
    _, rules = rights("any", *settings)
    patched = {each for rule in rules if "patch" in rule["verbs"] for each in rule["resources"]}
    more = {"nodes/status", "noderesourcetopologies"} if granted else set()
    always = {"pods/status", "poddisruptionbudgets/status", "jobs", "jobs/status", "leases"}
    always |= {"persistentvolumeclaims", "persistentvolumes", "resourceclaims"}
    always |= {"resourceclaims/status", "resourceclaims/binding", "podgroups"}
    assert patched == always | more | {kind.plural for kind in known_kinds() if kind.suspend}


@pytest.mark.parametrize(
    ("settings", "granted"),
    [
        ([], False),
        (["policy.preemption.reservations_override_budgets=true"], True),
        (["policy=null", "bridge.overrideBudgets=true"], True),
        (["bridge.dryRun.enabled=true", "bridge.overrideBudgets=true"], False),
    ],
)
def test_the_chart_lets_the_bridge_delete_pods_only_to_override_budgets(settings, granted):
    _, rules = rights("any", *settings)
    assert [rule["resources"] for rule in rules if "delete" in rule["verbs"]] == [
        ["pods"]
    ] * granted


@pytest.mark.parametrize(
    ("settings", "required"),
    [([], True), (["policy=null"], False), (["policy=null", "scheduler.replicas=0"], True)],
)
def test_under_the_chart_a_bridge_requires_the_policy_that_a_release_sends(settings, required):
    made = {(each["kind"], each["metadata"]["name"]): each for each in render_chart("x", *settings)}
    spec = made["Deployment", "x-fairtide-bridge"]["spec"]["template"]["spec"]
    assert ("--require-policy" in spec["containers"][0]["args"]) == required


def test_the_guides_command_for_another_cluster_installs_only_a_bridge_and_its_webhook():
    guide = (Path(__file__).parents[2] / "docs" / "kubernetes.md").read_text()
    settings = re.findall(r"--set (\S+)", guide.partition("## Several clusters")[2].split("```")[1])
    made = render_chart("west", "redis.url=redis://redis", "redis.urlSecret.name=login", *settings)
    workloads = (each for each in made if each["kind"] in ("Deployment", "Job"))
    running, webhook = (each for each in workloads if each["spec"].get("replicas") != 0)
    assert webhook["metadata"]["name"] == "west-fairtide-webhook"
    arguments = running["spec"]["template"]["spec"]["containers"][0]["args"]
    assert {"bridge", "--cluster=west", "--node-selector=pool=batch"} <= set(arguments)


def test_the_chart_passes_its_values_to_the_bridge_and_ships_without_preemption():
    values = [
        "managedNodes=pool=batch",
        "schedulerName=trial",
        "dryRun.enabled=true",
        "dryRun.namespaceQueues.ml=research",
    ]
    made = render_chart("trial", *(f"bridge.{each}" for each in values))
    by_name = {(each["kind"], each["metadata"]["name"]): each for each in made}
    spec = by_name["Deployment", "trial-fairtide-bridge"]["spec"]["template"]["spec"]
    assert spec["serviceAccountName"] == "trial-fairtide-bridge"
    assert spec["containers"][0]["args"] == [
        "bridge",
        "--cluster=main",
        "--http=[::]:8080",
        "--metrics-interval=60",
        "--scheduler-name=trial",
        "--node-selector=pool=batch",
        "--dry-run",
        "--namespace-queue=ml=research",
    ]
    assert "mode: none" in by_name["ConfigMap", "trial-fairtide-policy"]["data"]["policy.yaml"]


def test_in_a_pod_the_service_account_is_used(cluster, tmp_path, monkeypatch):
    token = json.loads(cluster.bridge_config.read_text())["users"][0]["user"]["token"]
    (tmp_path / "token").write_text(token)
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(tmp_path / "token"))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(cluster.api.certificate))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG", raising=False)
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    assert complaint(None).startswith("no cluster to connect to: give --kubeconfig")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", HOST)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.api.port))
    assert complaint(None) is None


def test_a_wrong_kubeconfig_is_explained_without_quoting_it(cluster, other_cluster, tmp_path):
    path, good = tmp_path / "config", cluster.bridge_config.read_text()
    assert complaint(path) == f"kubeconfig {path} doesn't exist"
    token = json.loads(good)["users"][0]["user"]["token"]
    certificate = str(cluster.api.certificate)
    for text, cause in {
        "": "it is not laid out as a kubeconfig",
        f"users:\n  - token: {token}\n bad": "line 3 is not YAML",
        good.replace('"current-context": "live"', '"current-context": "typo"'): "name typo",
        good.replace('"server"', '"host"'): "its cluster has no server",
        good.replace(token, "wrong"): "doesn't accept the credentials",
        good.replace(certificate, "absent.pem"): "absent.pem",
        good.replace(
            certificate, str(other_cluster.api.certificate)
        ): "its certificate isn't signed",
        good.replace(
            cluster.api.url, f"https://{HOST}:{free_ports(1)[0]}"
        ): "connection was refused",
    }.items():
        path.write_text(text)
        said = complaint(path)
        assert cause in said
        assert str(path) in said
        assert "\n" not in said
        assert token not in said
    assert complaint(cluster.bridge_config, selector="a b").startswith("--node-selector: unable")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--cluster", "a/b"], "--cluster: 'a/b' must be"),
        (["--scheduler-name", "Fair tide"], "--scheduler-name: 'Fair tide' must be"),
        (["--queue-label", "team"], "only a dry run adopts pods or maps them to queues"),
        (
            ["--dry-run", "--namespace-queue", "ml"],
            "--namespace-queue: 'ml' is not NAMESPACE=QUEUE",
        ),
        (["--dry-run", "--adopt-label", "a!=b"], "--adopt-label: 'a!=b' is not KEY or KEY=VALUE"),
    ],
)
def test_a_wrong_option_is_named(options, message, tmp_path):
    started = fairtide(*BRIDGE, "--kubeconfig", tmp_path / "absent", *options)
    assert started.returncode == 2
    assert started.stderr.startswith(f"fairtide: {message}")


def test_without_the_client_library_it_says_what_to_install(tmp_path):
    program = (
        "import sys; sys.modules['kubernetes_asyncio'] = sys.modules['aiohttp'] = None;"
        "from fairtide.cli.app import main; main()"
    )
    command = [sys.executable, "-c", program, *BRIDGE, "--kubeconfig", tmp_path / "absent"]
    started = subprocess.run(command, capture_output=True, text=True, check=False)
    assert started.returncode == 1
    assert started.stderr == (
        "fairtide: the bridge needs the Kubernetes client; in a clone: pip install -e '.[kube]'\n"
    )
