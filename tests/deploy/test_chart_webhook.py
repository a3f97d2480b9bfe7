"""The chart's webhook, its certificate, and the kinds of workload that the chart knows."""

import base64
import json
import re
from functools import partial

import pytest
import yaml

from control_plane import Cluster
from fairtide.formats import kueue
from fairtide.formats.foreign_queues import VOLCANO_QUEUE_KEYS
from fairtide.formats.groups import POD_GROUP_APIS
from fairtide.formats.workloads.kinds import Kind, RoleSpec, known_kinds, read_kinds
from fairtide.formats.workloads.opt_in import ANSWERED, OWNERS_OF_NODE_AGENTS, SYSTEM_NAMESPACES
from fairtide.formats.workloads.take_over import TAKE_OVER
from support.deployment import CHART, tool
from support.deployment import render as render_values

KAFKA = {"kafka": {"brokers": "kafka.example:9092"}}
CONFIGURATION = ("MutatingWebhookConfiguration", "webhook")
AUTHORITY = "-----BEGIN CERTIFICATE-----\nb3du\n-----END CERTIFICATE-----\n"
OWN_CERTIFICATE = {"secret": "own", "caBundle": AUTHORITY}
ROWS = [
    {"kind": "Sweep", "group": "a.example", "plural": "sweeps", "suspend": "spec.paused"},
    {"kind": "Model", "group": "a.example", "plural": "models", "watched": False},
    {"kind": "RayCluster", "group": "ray.io", "plural": "rayclusters"},  # without its switch
]
ROWS = [row | {"roles": [{"at": "spec"}]} for row in ROWS]


def render(**values):
    return render_values(KAFKA | values)


@pytest.fixture(scope="module")
def usual():
    return render()


def pod_of(objects, component="webhook"):
    pod = objects["Deployment", component]["spec"]["template"]["spec"]
    return pod, pod["containers"][0]


def secret_of(objects):
    (volume,) = (each for each in pod_of(objects)[0]["volumes"] if each["name"] == "tls")
    return volume["secret"]["secretName"]


def resources_in(rules):
    return {f"{r}.{g}" for each in rules for r in each["resources"] for g in each["apiGroups"]}


def granted(objects, verb):
    rules = objects["ClusterRole", "bridge"]["rules"]
    return resources_in(rule for rule in rules if verb in rule["verbs"])


def bundle_of(configuration):
    (bundle,) = {each["clientConfig"].get("caBundle", "") for each in configuration["webhooks"]}
    return base64.b64decode(bundle).decode()


def test_the_charts_kinds_are_those_of_the_table():
    keys = ("kind", "group", "plural", "suspend", "watched")
    listed = yaml.safe_load((CHART / "kinds.yaml").read_text())
    assert [{"suspend": "", "watched": True} | row for row in listed] == [
        {key: getattr(row, key) for key in keys} for row in known_kinds()
    ]
    definitions = json.loads((CHART / "values.schema.json").read_text())["definitions"]
    for name, struct in (("kind", Kind), ("role", RoleSpec)):
        assert tuple(definitions[name]["properties"]) == struct.__struct_fields__


@pytest.mark.parametrize("rows", [[], ROWS], ids=["own", "users"])
def test_rights_and_rules_follow_the_kinds(rows, tmp_path):
    objects, file = render(kinds=rows), tmp_path / "kinds.yaml"
    file.write_text(objects["ConfigMap", "kinds"]["data"]["kinds.yaml"] if rows else "")
    kinds = list(read_kinds(file))
    every, watched = {*map(str, kinds)}, {str(each) for each in kinds if each.watched}
    switched = {str(each) for each in kinds if each.watched and each.suspend}
    assert ("sweeps.a.example" in switched) == bool(rows) != ("rayclusters.ray.io" in switched)
    groups = {f"podgroups.{group}" for group in POD_GROUP_APIS}
    for verb in ("list", "watch"):
        assert granted(objects, verb) & (every | groups) == watched | groups
    assert granted(objects, "patch") & every == switched
    assert granted(objects, "get") & every == switched | {"cronjobs.batch"}
    assert [resources_in(each["rules"]) for each in objects[CONFIGURATION]["webhooks"]] == [
        *({"pods."}, {"pods."}),
        *(every - {"replicasets.apps"}, every - watched - {"replicasets.apps"}),
        *({"pods."}, every - {"replicasets.apps"}),
    ]
    trial = render(kinds=rows, bridge={"dryRun": {"enabled": True}})
    assert granted(trial, "watch") == granted(objects, "watch")
    assert not granted(trial, "get") | granted(trial, "patch")


@pytest.mark.parametrize("component", ["bridge", "webhook"])
def test_the_users_kinds_are_mounted_and_a_change_replaces_the_pods(component):
    objects, fewer = render(kinds=ROWS), render(kinds=ROWS[:1])
    pod, container = pod_of(objects, component)
    (mount,) = (each for each in container["volumeMounts"] if each["name"] == "kinds")
    assert f"--kinds={mount['mountPath']}/kinds.yaml" in container["args"]
    name = objects["ConfigMap", "kinds"]["metadata"]["name"]
    assert {"name": "kinds", "configMap": {"name": name}} in pod["volumes"]
    assert objects["Deployment", component]["spec"] != fewer["Deployment", component]["spec"]


def test_its_conditions_name_what_the_code_does(usual):
    hooks = usual[CONFIGURATION]["webhooks"]
    for each in hooks:
        assert (each["failurePolicy"], each["reinvocationPolicy"]) == ("Fail", "IfNeeded")
        assert each["namespaceSelector"]["matchExpressions"][0]["values"] == [*SYSTEM_NAMESPACES]
    assert str([*OWNERS_OF_NODE_AGENTS]) in str(hooks[0]["matchConditions"])
    assert str([*ANSWERED]) in hooks[3]["matchConditions"][-1]["expression"]
    theirs = [kueue.QUEUE_NAME, kueue.PRIORITY_CLASS, *VOLCANO_QUEUE_KEYS]
    assert str(theirs) in hooks[5]["matchConditions"][-1]["expression"]
    paths = {
        (each["clientConfig"]["service"]["path"], test["operator"], *test["values"])
        for each in hooks
        for test in each["namespaceSelector"]["matchExpressions"]
        if test["key"] == TAKE_OVER
    }
    assert paths == {("/mutate", "NotIn", "true"), ("/take-over", "In", "true")}


@pytest.mark.parametrize(
    ("bridge", "enabled", "is_on"),
    [
        ({}, "auto", True),
        ({}, False, False),
        ({"schedulerName": "other"}, "auto", False),
        ({"schedulerName": "other"}, True, True),
        ({"dryRun": {"enabled": True}}, True, False),
        ({"enabled": False}, True, False),
    ],
)
def test_it_is_on_only_with_a_real_bridge_and_by_default_for_one_name(bridge, enabled, is_on):
    objects = render(bridge=bridge, webhook={"enabled": enabled})
    assert any(component == "webhook" for _, component in objects) == is_on
    assert (CONFIGURATION in objects) == is_on


def test_it_gets_the_bridges_name_and_nodes_and_nothing_of_kafka():
    own = [{"key": "system", "operator": "Exists"}]
    objects = render(
        kafka=KAFKA["kafka"] | {"envSecret": "a", "filesSecret": "b", "properties": {"c": "d"}},
        bridge={"schedulerName": "other", "managedNodes": "pool in (a, b)"},
        webhook={"enabled": True, "tolerations": ["gpu:NoSchedule"], "ownTolerations": own},
    )
    pod, container = pod_of(objects)
    assert container["args"][-3:] == [
        *("--scheduler-name=other", "--node-selector=pool in (a, b)"),
        "--toleration=gpu:NoSchedule",
    ]
    assert pod["tolerations"] == own
    assert pod["topologySpreadConstraints"]
    assert objects["PodDisruptionBudget", "webhook"]["spec"]["maxUnavailable"] == 1
    assert not container.keys() & {"env", "envFrom"}
    assert [each["name"] for each in pod["volumes"]] == ["tmp", "tls"]
    assert objects["ClusterRole", "webhook"]["rules"] == [
        {"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get"]}
    ]
    for ours, bridges in zip((pod, container), pod_of(objects, "bridge"), strict=True):
        assert ours["securityContext"] == bridges["securityContext"]


def test_the_api_server_is_led_to_its_port_and_admitted(usual):
    peers = [{"ipBlock": {"cidr": "10.1.0.0/28"}}]
    objects = render(webhook={"port": 10250}, networkPolicy={"webhookFrom": peers})
    service, (_, container) = objects["Service", "webhook"], pod_of(objects)
    (port,), called = (
        service["spec"]["ports"],
        objects[CONFIGURATION]["webhooks"][0]["clientConfig"],
    )
    place = {key: service["metadata"][key] for key in ("name", "namespace")}
    assert called["service"] == place | {"port": port["port"], "path": "/mutate"}
    labels = objects["Deployment", "webhook"]["spec"]["template"]["metadata"]["labels"]
    assert service["spec"]["selector"].items() <= labels.items()
    assert container["ports"] == [{"name": port["targetPort"], "containerPort": 10250}]
    assert "--https=[::]:10250" in container["args"]
    policies = [each["NetworkPolicy", "webhook"]["spec"]["ingress"] for each in (objects, usual)]
    assert policies == [
        [{"ports": [{"port": 10250}], "from": peers}],
        [{"ports": [{"port": 9443}]}],
    ]


def test_absent_values_have_the_defaults_of_the_values_file(usual):
    absent = render(webhook=None, kinds=None, networkPolicy=None)
    assert absent.keys() == usual.keys()
    for key in usual.keys() - {CONFIGURATION, ("Secret", "webhook")}:
        assert absent[key] == usual[key]


def test_with_an_existing_secret_every_rendering_is_the_same():
    objects = render(webhook={"certificate": OWN_CERTIFICATE})
    assert objects == render(webhook={"certificate": OWN_CERTIFICATE})
    assert ("Secret", "webhook") not in objects
    assert (secret_of(objects), bundle_of(objects[CONFIGURATION])) == ("own", AUTHORITY)


def test_cert_manager_renews_it_under_an_authority_that_stays():
    objects = render(webhook={"certificate": {"certManager": True}})
    assert ("Secret", "webhook") not in objects
    assert not bundle_of(objects[CONFIGURATION])
    leaf, authority = objects["Certificate", "webhook"], objects["Certificate", "ca"]
    injected = objects[CONFIGURATION]["metadata"]["annotations"]["cert-manager.io/inject-ca-from"]
    assert injected == f"default/{leaf['metadata']['name']}"
    assert leaf["spec"]["secretName"] == secret_of(objects)
    service = objects["Service", "webhook"]["metadata"]["name"]
    assert leaf["spec"]["dnsNames"] == [f"{service}.default.svc"]
    for certificate, issuer in ((leaf, "ca"), (authority, "root")):
        assert (
            certificate["spec"]["issuerRef"]["name"]
            == objects["Issuer", issuer]["metadata"]["name"]
        )
    assert objects["Issuer", "ca"]["spec"]["ca"]["secretName"] == authority["spec"]["secretName"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"webhook": {"enabled": "yes"}}, "enabled"),
        ({"webhook": {"kafka": {}}}, "kafka"),
        ({"webhook": {"replicas": 0}}, "replicas"),
        ({"webhook": {"tolerations": [{"key": "gpu"}]}}, "tolerations"),
        ({"webhook": {"tolerations": ["gpu:Never"]}}, "tolerations"),
        ({"webhook": {"certificate": {"secret": "own"}}}, "go together"),
        ({"webhook": {"certificate": OWN_CERTIFICATE | {"caBundle": "LS0tLS1C"}}}, "caBundle"),
        ({"webhook": {"certificate": OWN_CERTIFICATE | {"certManager": True}}}, "either"),
        ({"kinds": [ROWS[0] | {"plural": "*"}]}, "plural"),
        ({"kinds": [ROWS[0] | {"supend": "spec.paused"}]}, "supend"),
    ],
)
def test_bad_values_are_refused_by_name(values, complaint):
    stdin = json.dumps(KAFKA | values)
    assert complaint in tool("helm", "template", CHART, "--values=-", stdin=stdin, status=1)


def test_it_isnt_installed_where_its_conditions_would_be_dropped():
    old = ("helm", "template", CHART, "--set=kafka.brokers=kafka:9092", "--kube-version=1.27.9")
    assert "webhook.enabled=false" in tool(*old, status=1)
    tool(*old, "--set=webhook.enabled=false")


def test_helm_upgrades_an_earlier_release_and_keeps_the_certificate_trusted(old_release, tmp_path):
    """No object here has the label, so the API server never calls the Service."""
    with Cluster(tmp_path) as cluster:
        helm = partial(tool, "helm", f"--kubeconfig={cluster.kubeconfig()}", "--namespace=default")
        secret = "/api/v1/namespaces/default/secrets/fairtide-webhook"
        configurations = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"

        def upgrade(*options):
            """The Secret's data, and the authorities that the API server trusts."""
            helm("upgrade", "fairtide", CHART, "--reuse-values", "--no-hooks", *options)
            (configuration,) = cluster.request("GET", configurations)["items"]
            trusted = re.findall(
                r"(?s)-----BEGIN.*?END CERTIFICATE-----\n", bundle_of(configuration)
            )
            return cluster.request("GET", secret)["data"], trusted

        def authority(data):
            return base64.b64decode(data["ca.crt"]).decode()

        values = ("--set=kafka.brokers=kafka:9092", "--no-hooks")
        helm("install", "fairtide", old_release.source / "deploy/helm/fairtide", *values)
        first, trusted = upgrade()
        assert trusted == [authority(first)]
        assert upgrade("--set=webhook.replicas=3") == (first, trusted)

        cluster.request("DELETE", secret)
        second, trusted = upgrade()
        assert trusted == [authority(second), authority(first)]
        assert upgrade() == (second, [authority(second)])

        other = ("install", "other", CHART, *values, "--set=bridge.schedulerName=other")
        assert "zz-fairtide" in helm(*other, "--set=webhook.enabled=true", status=1)
        helm(*other)
