"""The Helm chart, and its containers on real Kafka and Redis."""

import json
from contextlib import ExitStack, closing

import pytest
import yaml
from confluent_kafka.admin import AdminClient

from control_plane import Cluster, collection_path
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.processors.replica import Replica
from servers import Redis, free_ports
from support.deployment import CHART, get, image, pod_of, refusal, render, samples, start, tool
from support.pools import eventually

BROKERS = "kafka.example:9092"
INGRESS = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}
FULL = {
    "kafka": {
        "brokers": BROKERS,
        "prefix": "batch",
        "properties": {"socket.send.buffer.bytes": 2_000_000, "socket.nagle.disable": True},
        "envSecret": "kafka-login",
        "filesSecret": "kafka-files",
    },
    "redis": {"urlSecret": {"name": "redis-login"}},
    "scheduler": {"cycleBuckets": [0.05, 7], "nodeSelector": {"role": "system"}},
    "views": {"kafka": {"envSecret": "reader-login"}},
    "gateway": {"enabled": True, "kafka": {"envSecret": "gateway-login"}},
    "policy": {
        "queues": {"a": {"weight": 2}},
        "teams": {"a": {}},
        "round": {"max_jobs_per_round": 1_000_000},
    },
    "serviceMonitor": {"enabled": True, "labels": {"release": "monitoring"}},
    "networkPolicy": {"webFrom": [INGRESS]},
    "kinds": [
        {"kind": "Sweep", "group": "a.example", "plural": "sweeps", "roles": [{"at": "spec"}]}
    ],
}
# Other files run these parts.
OPTIONAL = {
    "login": {
        "enabled": True,
        "issuerUrl": "https://id.example.com",
        "clientId": "fairtide",
        "secret": "web-login",
        "caSecret": "provider-ca",
        "allowedGroups": ["ml"],
    },
    "ingress": {"enabled": True, "host": "a.example", "className": "a", "annotations": {"b": "c"}},
    "archive": {"enabled": True, "storageClassName": "cold", "dropExportsAfter": "400d"},
    "restore": {"enabled": True},
}
SERVERS = [("Deployment", "scheduler"), ("Deployment", "views"), ("Deployment", "gateway")]
POLICY_JOB = ("Job", "policy")
WORKLOADS = [*SERVERS, POLICY_JOB]


@pytest.fixture(scope="module")
def objects():
    return render(FULL)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as running:
        yield running


def admitting(**policy):
    parts = {"redis": {"url": "redis://r"}, "gateway": {"enabled": True}}
    return parts | {"kafka": {"brokers": BROKERS}, "networkPolicy": policy}


def admitted(values):
    """The peers that may connect to each Deployment's pods, with None for everyone."""
    objects = render(values)
    policies = [each["spec"] for (kind, _), each in objects.items() if kind == "NetworkPolicy"]
    found = {}
    for component in ("scheduler", "bridge", "gateway", "views"):
        labels = objects["Deployment", component]["spec"]["template"]["metadata"]["labels"]
        own = [p for p in policies if p["podSelector"]["matchLabels"].items() <= labels.items()]
        assert all(each["policyTypes"] == ["Ingress"] for each in own)
        rules = [rule for each in own for rule in each.get("ingress", ())]
        assert all(rule["ports"] == [{"port": 8080}] for rule in rules)
        closed = own and all(rule.get("from") for rule in rules)
        found[component] = [peer for rule in rules for peer in rule["from"]] if closed else None
    return found


@pytest.mark.parametrize(
    "values", [{"kafka": {"brokers": BROKERS}}, FULL | OPTIONAL], ids=["least", "full"]
)
def test_helm_lint_passes(values, tmp_path):
    (tmp_path / "values.json").write_text(json.dumps(values))
    tool("helm", "lint", "--strict", CHART, "--values", tmp_path / "values.json")


def test_the_defaults_for_reused_values_are_those_of_the_values_file():
    values, defaults = (
        yaml.safe_load((CHART / f"{name}.yaml").read_text()) for name in ("values", "defaults")
    )
    for section, own in defaults.items():
        assert own.items() <= values[section].items()
        assert not any(value for key, value in values[section].items() if key not in own), section


@pytest.mark.parametrize("key", WORKLOADS, ids=str)
def test_pods_are_confined_and_have_resources(objects, key):
    pod, container = pod_of(objects[key])
    assert (pod["automountServiceAccountToken"], pod["enableServiceLinks"]) == (False, False)
    security = pod["securityContext"] | container["securityContext"]
    assert [f"{security['runAsUser']}:{security['runAsGroup']}"] == image("USER")
    assert (security["runAsNonRoot"], security["readOnlyRootFilesystem"]) == (True, True)
    assert security["capabilities"] == {"drop": ["ALL"]}
    assert container["resources"]["requests"].keys() == {"cpu", "memory"}
    assert {"name": "tmp", "mountPath": "/tmp"} in container["volumeMounts"]


def test_secrets_are_references_and_each_component_can_have_its_own(objects):
    assert [component for kind, component in objects if kind == "Secret"] == ["webhook"]
    logins = [pod_of(objects[key])[1]["envFrom"][0]["secretRef"]["name"] for key in WORKLOADS]
    assert logins == ["kafka-login", "reader-login", "gateway-login", "kafka-login"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"kafka": {"brokers": ""}}, "set kafka.brokers"),
        ({"kafka": {"brokers": BROKERS, "properties": {"sasl.password": "hunter2"}}}, "envSecret"),
        ({"kafka": {"brokers": BROKERS}, "redis": {"url": "redis://:hunter2@r"}}, "urlSecret"),
        ({"kafka": {"brokers": BROKERS}, "pool": "Big Pool"}, "pool"),
        ({"kafka": {"brokers": BROKERS}, "polcy": {}}, "polcy"),
        ({"kafka": {"brokers": BROKERS}, "scheduler": {"replica": 3}}, "replica"),
        ({"kafka": {"brokers": BROKERS}, "gateway": {"enable": True}}, "enable"),
        (admitting(webFrom=[{"namespaceSelector": {"team": "web"}}]), "team"),
        (admitting(metricsFrom=[{"namespace": "monitoring"}]), "namespace"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    said = refusal(values)
    assert complaint in said
    assert "hunter2" not in said


@pytest.mark.parametrize("component", ["scheduler", "gateway"])
def test_a_leader_has_a_standby_and_the_service_monitor_reaches_both(objects, component):
    monitor, service = objects["ServiceMonitor", component], objects["Service", component]
    deployment = objects["Deployment", component]
    assert deployment["spec"]["replicas"] == 2
    assert pod_of(deployment)[0]["topologySpreadConstraints"]
    assert objects["PodDisruptionBudget", component]["spec"]["maxUnavailable"] == 1
    assert monitor["metadata"]["labels"]["release"] == "monitoring"
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    pod_labels = deployment["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["selector"].items() <= pod_labels.items()
    (port,) = service["spec"]["ports"]
    assert monitor["spec"]["endpoints"][0]["port"] == port["name"]
    assert port["targetPort"] == pod_of(deployment)[1]["ports"][0]["name"]


def test_no_pod_may_connect_unless_it_is_admitted():
    nobody = {"scheduler": [], "bridge": [], "gateway": [], "views": []}
    assert admitted(admitting()) == nobody
    # As in an upgrade with --reuse-values, which leaves out the defaults of newer values.
    assert admitted(admitting() | {"networkPolicy": None}) == nobody
    assert admitted(admitting(enabled=False)) == dict.fromkeys(nobody)


def test_prometheus_is_admitted_to_the_metrics_and_an_ingress_to_the_page():
    prometheus = {
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "monitoring"}},
        "podSelector": {"matchLabels": {"app.kubernetes.io/name": "prometheus"}},
    }
    scraped = ("scheduler", "bridge", "gateway")
    assert admitted(FULL) == {name: [prometheus] for name in scraped} | {"views": [INGRESS]}
    own = [{"ipBlock": {"cidr": "10.1.0.0/24"}}]
    chosen = admitted(FULL | admitting(metricsFrom=own))
    assert chosen == dict.fromkeys(scraped, own) | {"views": []}


@pytest.mark.parametrize("component", ["scheduler", "bridge", "gateway", "views"])
def test_every_server_listens_on_both_ip_families(objects, component):
    assert "--http=[::]:8080" in pod_of(objects["Deployment", component])[1]["args"]


def test_the_policy_goes_first_and_the_job_and_views_can_be_left_out(objects):
    hooks = objects["Job", "policy"]["metadata"]["annotations"]["helm.sh/hook"]
    assert "pre-install" in hooks.split(",")
    bare = render({"kafka": {"brokers": BROKERS}, "policy": None})
    assert {component for _, component in bare} - {"bridge", "webhook"} == {"scheduler"}


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_bridge_that_reads_the_policy_from_objects_takes_the_jobs_place(objects, dry_run):
    def rights(rendered):
        rules = rendered["ClusterRole", "bridge"]["rules"]
        return [verb for r in rules if r["apiGroups"] == ["fairtide.io"] for verb in r["verbs"]]

    bridge = {"policyFromObjects": True, "dryRun": {"enabled": dry_run}}
    told = render(FULL | {"bridge": bridge})
    assert ("Job", "policy") not in told
    assert "--policy-from-objects" in pod_of(told["Deployment", "bridge"])[1]["args"]
    assert rights(told) == ["list", "watch", *["patch"] * (not dry_run)]
    assert "--policy-from-objects" not in pod_of(objects["Deployment", "bridge"])[1]["args"]
    assert rights(objects) == []


def test_an_api_server_accepts_every_object_and_the_pods_count_as_restricted(cluster):
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    cluster.request("PATCH", "/api/v1/namespaces/default", {"metadata": {"labels": labels}})
    for (kind, component), each in (render(FULL) | render(FULL | OPTIONAL)).items():
        if kind != "ServiceMonitor":  # the Prometheus operator's kind
            cluster.request("POST", f"{collection_path(each)}?fieldValidation=Strict", each)
        if kind in {"Deployment", "Job", "CronJob"}:
            pod = {"metadata": {"name": component}, "spec": pod_of(each)[0]}
            cluster.request("POST", "/api/v1/namespaces/default/pods", pod)
    assert len(cluster.request("GET", "/api/v1/pods")["items"]) == 9


def test_an_earlier_release_gains_each_part_with_its_values_reused(old_release, cluster):
    def helm(*arguments, values=None):
        where = (f"--kubeconfig={cluster.kubeconfig()}", "--namespace=old", "--no-hooks")
        options = ["--values=-"] if values else []
        tool("helm", *arguments, *where, *options, stdin=json.dumps(values))

    def upgrade(values):
        helm("upgrade", "fairtide", CHART, "--reuse-values", values=values)

    def specs(api, plural):
        found = cluster.request("GET", f"/{api}/namespaces/old/{plural}")["items"]
        return {each["metadata"]["name"].removeprefix("fairtide-"): each["spec"] for each in found}

    def running():
        replicas = {k: v["replicas"] for k, v in specs("apis/apps/v1", "deployments").items()}
        return replicas, not specs("apis/batch/v1", "cronjobs")["archive"]["suspend"]

    first = {"kafka": {"brokers": BROKERS}, "redis": {"url": "redis://r"}}
    old_chart = old_release.source / "deploy/helm/fairtide"
    helm("install", "fairtide", old_chart, "--create-namespace", values=first)
    # The cluster's one webhook may be taken.
    parts = OPTIONAL | {"gateway": {"enabled": True}, "webhook": {"enabled": False}}
    upgrade(parts | {"restore": {"enabled": False}})
    usual = {"scheduler": 2, "bridge": 1, "gateway": 2, "views": 1}
    assert running() == (usual, True)
    views = specs("apis/apps/v1", "deployments")["views"]["template"]["spec"]["containers"]
    ports = {each["name"]: [p["containerPort"] for p in each.get("ports", ())] for each in views}
    assert ports == {"views": [], "login": [8080, 8082]}

    upgrade({"restore": {"enabled": True}, "image": {"tag": "later"}})
    assert running() == (dict.fromkeys(usual, 0), False)
    upgrade(
        {"restore": {"enabled": False}, "login": {"enabled": False}, "ingress": {"enabled": False}}
    )
    assert running() == (usual, True)

    helm("uninstall", "fairtide")
    (claim,) = cluster.request("GET", "/api/v1/namespaces/old/persistentvolumeclaims")["items"]
    assert "deletionTimestamp" not in claim["metadata"]


def test_an_install_and_an_upgrade_run_as_rendered(kafka, pool, tmp_path):
    objects = render(FULL | {"pool": pool})
    ports = dict(zip(WORKLOADS, free_ports(len(WORKLOADS)), strict=True))
    with ExitStack() as stack:
        redis = stack.enter_context(Redis(tmp_path / "redis"))
        login = {"FAIRTIDE_KAFKA_CLIENT_ID": "from-a-secret"}
        secrets = dict.fromkeys(("kafka-login", "reader-login", "gateway-login"), login)
        secrets["redis-login"] = {"url": redis.url}

        def run(name, objects, key):
            places = {BROKERS: kafka.brokers, "[::]:8080": f"127.0.0.1:{ports[key]}"}
            return stack.enter_context(start(tmp_path / name, objects, key, secrets, places))

        def policy():
            with closing(Replica(log)) as replica:
                replica.catch_up()
                return replica.state.ledger.policy

        job = run("install", objects, POLICY_JOB)
        assert job.process.wait(90) == 0, job.said
        started = {key: run(key[1], objects, key) for key in SERVERS}
        for key, container in started.items():
            spec = pod_of(objects[key])[1]
            assert spec["ports"] == [{"name": "http", "containerPort": 8080}]
            for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
                assert spec[probe]["httpGet"]["port"] == "http"
                where = (ports[key], spec[probe]["httpGet"]["path"])
                eventually(lambda c=container, where=where: c.alive and get(*where)[0] == 200)
        log = stack.enter_context(closing(KafkaLog(KafkaSettings(kafka.brokers, pool, "batch"))))
        eventually(lambda: policy().queues)
        assert (policy().preemption.mode, policy().round.max_jobs_per_round) == ("none", 1_000_000)
        assert [
            each.labels["le"]
            for each in samples(get(ports[SERVERS[0]], "/metrics")[1])
            if each.name == "fairtide_schedule_cycle_seconds_bucket"
        ] == ["0.05", "7.0", "+Inf"]
        team_topic = f"batch.{pool}.submit.a"
        admin = AdminClient({"bootstrap.servers": kafka.brokers})
        eventually(lambda: team_topic in admin.list_topics(timeout=30).topics)

        upgraded = render(FULL | {"pool": pool, "policy": {"preemption": {"mode": "all"}}})
        job = run("upgrade", upgraded, POLICY_JOB)
        assert job.process.wait(90) == 0, job.said
        eventually(lambda: policy().preemption.mode == "all")
        assert all(each.alive and not list(each.root.iterdir()) for each in started.values())
