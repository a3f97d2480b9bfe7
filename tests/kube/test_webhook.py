"""The webhook as the chart ships it, on a real API server with real controllers."""

import base64
import json
import socket
import ssl
from contextlib import ExitStack, closing, contextmanager
from copy import deepcopy
from http.client import HTTPSConnection
from itertools import count

import pytest

from control_plane import Cluster, JobController, RefusedError, collection_path, run
from servers import HOST
from support.kube import node, thing
from support.operators import WORKLOADS, Kubelets, Operators, install_kinds, remove_workloads
from support.operators.kinds import list_all
from support.operators.objects import annotations_of, dig, labels_of, marked, merged
from support.pools import eventually, fairtide
from support.webhook import QUEUE, Webhook, path_of

LIMIT = "fairtide.io/time-limit"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
SETTINGS = (
    r"bridge.managedNodes=pool=batch\,zone in (a\,b)\,!spot",
    "webhook.tolerations={gpu:NoSchedule,tier=low}",
    *("kinds[0].kind=Sweep", "kinds[0].group=example.com", "kinds[0].plural=sweeps"),
    *("kinds[0].roles[0].at=spec", "kinds[0].roles[0].template=pod"),
    "kinds[0].suspend=spec.paused",
)
TOLERATIONS = [
    {"key": "pool", "operator": "Equal", "value": "batch"},
    {"key": "zone", "operator": "Equal", "value": "a"},
    {"key": "zone", "operator": "Equal", "value": "b"},
    {"key": "gpu", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "tier", "operator": "Equal", "value": "low"},
]
EXPRESSIONS = [
    {"key": "zone", "operator": "In", "values": ["a", "b"]},
    {"key": "spot", "operator": "DoesNotExist"},
]
_numbers = count()


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """Its own, since the other tests' pods must meet no webhook."""
    with Cluster(tmp_path_factory.mktemp("hooked")) as started:
        install_kinds(started)
        started.create(
            node("n"),
            thing("v1", "Namespace", "plain"),
            labelled(thing("v1", "Namespace", "team"), "teams"),
        )
        yield started


@pytest.fixture(scope="module", autouse=True)
def webhook(cluster):
    with Webhook(cluster, cluster.folder, *SETTINGS) as started:
        yield started


@pytest.fixture(scope="module")
def controllers(cluster):
    with JobController(cluster.folder / "controllers", cluster.kubeconfig(), for_operators=True):
        yield


@pytest.fixture
def operators(cluster, controllers):
    with Operators(cluster) as started, Kubelets(cluster):
        yield started
    remove_workloads(cluster)


@pytest.fixture(scope="module")
def sweeps(cluster):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Sweep", "plural": "sweeps"},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    name = "sweeps.example.com"
    cluster.create(thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec=spec))
    eventually(lambda: not refusal(cluster.request, "GET", "/apis/example.com/v1/sweeps"))


def labelled(raw, queue="research"):
    return marked(raw, {QUEUE: queue})


def fresh_name():
    return f"w{next(_numbers)}"


def template(**spec):
    made = {"containers": [{"name": "main", "image": "none"}], **spec}
    return {"metadata": {"labels": {"app": "any"}}, "spec": made}


def pod(namespace="default", **spec):
    return thing("v1", "Pod", fresh_name(), namespace, spec=template(**spec)["spec"])


def job(namespace="default", **spec):
    spec = {"template": template(restartPolicy="Never"), **spec}
    return marked(thing("batch/v1", "Job", fresh_name(), namespace, spec=spec), {"app": "any"})


def cron_job(namespace="default"):
    spec = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job()["spec"]}}
    return thing("batch/v1", "CronJob", fresh_name(), namespace, spec=spec)


def deployment(namespace="default", kind="Deployment", **spec):
    own = {"of": fresh_name()}
    spec = {"selector": {"matchLabels": own}, "template": marked(template(), own), **spec}
    return thing("apps/v1", kind, own["of"], namespace, spec=spec)


def stateful_set(namespace="default"):
    return deployment(namespace, "StatefulSet")


def sweep():
    return thing("example.com/v1", "Sweep", fresh_name(), "default", spec={"pod": template()})


def custom(kind, **changes):
    return WORKLOADS[kind](fresh_name(), 2, **changes)[-1]


def owned_by(kind, raw):
    owner = {"apiVersion": "v1", "kind": kind, "name": "n", "uid": "1", "controller": True}
    return marked(raw, ownerReferences=[owner])


def admitted(cluster, raw):
    return cluster.request("POST", f"{collection_path(raw)}?dryRun=All", raw)


def change(cluster, raw, patch, **more):
    return cluster.request("PATCH", path_of(raw), patch, **more)


def refusal(action, *arguments, **more):
    try:
        action(*arguments, **more)
    except RefusedError as error:
        return str(error)
    return ""


def warnings(cluster, method, path, body):
    kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
    headers = {"Authorization": f"Bearer {cluster.api.admin_token}", "Content-Type": kind}
    with closing(cluster.connect()) as connection:
        connection.request(method, path, json.dumps(body), headers)
        answer = connection.getresponse()
        assert answer.status < 300, answer.read()
        return answer.getheader("Warning", "")


def queues_in(value):
    """Every queue label in a workload's spec."""
    if isinstance(value, list):
        return [queue for each in value for queue in queues_in(each)]
    if not isinstance(value, dict):
        return []
    return [value[QUEUE]] if QUEUE in value else queues_in(list(value.values()))


def terms_of(raw):
    return dig(raw, "spec", "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")


def affinity(*terms):
    return {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": list(terms)}}}


def assert_sent(raw, queue="research"):
    spec = raw["spec"]
    assert (spec["schedulerName"], labels_of(raw)[QUEUE]) == ("fairtide", queue)
    assert [each for each in spec["tolerations"] if each in TOLERATIONS] == TOLERATIONS
    assert spec["nodeSelector"]["pool"] == "batch"
    assert all(term["matchExpressions"][-2:] == EXPRESSIONS for term in terms_of(raw))


def assert_left_alone(raw, scheduler="default-scheduler"):
    spec = raw["spec"]
    assert spec["schedulerName"] == scheduler
    assert not spec.keys() & {"nodeSelector", "affinity"}
    assert not [each for each in spec.get("tolerations", ()) if each in TOLERATIONS]


def pods_of(cluster, counts):
    """Binds each workload's pods as they come, until it has that many. Returns them all."""

    def gather():
        found = {name: [] for name in counts}
        for each in list_all(cluster, "Pod"):
            name = each["metadata"]["name"]
            found.get(name.partition("-")[0], []).append(each)
            if "nodeName" not in each["spec"]:
                binding = {"metadata": {"name": name}, "target": {"name": "n"}}
                refusal(cluster.request, "POST", f"{path_of(each)}/binding", binding)
        is_whole = all(len(found[name]) >= counts[name] for name in counts)
        return is_whole and [each for pods in found.values() for each in pods]

    return eventually(gather)


def run_now(cluster, made):
    """Its controller starts the run that it seems to have missed."""
    long_ago = {"status": {"lastScheduleTime": "2020-01-01T00:00:00Z"}}
    cluster.request("PATCH", f"{path_of(made)}/status", long_ago)
    change(cluster, made, {"spec": {"suspend": False}})


@contextmanager
def labelling(cluster, namespace, queue):
    """The API server's cache of namespaces follows a moment later."""

    def set_label(value):
        change(
            cluster, thing("v1", "Namespace", namespace), {"metadata": {"labels": {QUEUE: value}}}
        )

    set_label(queue)
    try:
        yield
    finally:
        set_label(None)


@contextmanager
def stopped(webhook):
    webhook.stop()
    try:
        yield
    finally:
        webhook.start()


def test_a_label_on_kubernetes_own_kinds_sends_their_pods(cluster, operators):
    made = [labelled(each) for each in (job(), deployment(), stateful_set(), cron_job())]
    cluster.create(*made)
    run_now(cluster, made[-1])
    for each in pods_of(cluster, {each["metadata"]["name"]: 1 for each in made}):
        assert_sent(each)
    assert len(list_all(cluster, "ReplicaSet")) == 1


def test_a_label_on_an_operators_kind_sends_all_its_pods(cluster, operators):
    """A TrainJob's come through its JobSet, and a RayJob's fourth is its default submitter."""
    counts = {}
    for kind in (
        "jobset",
        "trainjob",
        "pytorchjob",
        "mpijob",
        "raycluster",
        "rayjob",
        "lws",
        "spark",
    ):
        *needed, workload = WORKLOADS[kind](kind, 2)
        cluster.create(*needed, labelled(workload))
        counts[kind] = 4 if kind == "rayjob" else 3
    for each in pods_of(cluster, counts):
        assert_sent(each)


def test_kuberays_batch_scheduler_is_overruled(cluster, operators):
    operators.ray_batch_scheduler = "volcano"
    cluster.create(labelled(WORKLOADS["rayjob"]("ours", 1)[0]), *WORKLOADS["rayjob"]("theirs", 1))
    for each in pods_of(cluster, {"ours": 3}):
        assert_sent(each)
    for each in pods_of(cluster, {"theirs": 2}):
        assert_left_alone(each, "volcano")


def test_spark_may_name_another_pools_scheduler(cluster, operators):
    """Its webhook writes that name, so Fairtide's must not have added its selector before."""
    cluster.create(labelled(WORKLOADS["spark"]("s", 1, driver={"schedulerName": "other"})[0]))
    driver, *_ = pods_of(cluster, {"s": 1})
    assert_left_alone(driver, "other")


def test_what_a_later_webhook_overwrites_is_put_back(cluster, operators):
    configurations = list_all(cluster, "MutatingWebhookConfiguration")
    (sparks,) = (each for each in configurations if "spark" in each["metadata"]["name"])
    (later,) = cluster.create(sparks | {"metadata": {"name": "zzz-spark"}})
    operators.callback(cluster.request, "DELETE", path_of(later))
    own = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    mark = {"key": "spark", "operator": "Exists"}
    role = {"affinity": affinity(own), "tolerations": [mark]}
    changes = {"batchScheduler": "volcano", "driver": role, "executor": role}
    by_own_label = labelled(WORKLOADS["spark"]("own", 1, **changes)[0])
    by_namespace = marked(WORKLOADS["spark"]("inherited", 1, **changes)[0], namespace="team")
    probe = marked(
        pod(),
        {
            "spark-role": "driver",
            "sparkoperator.k8s.io/app-name": "probe",
            "sparkoperator.k8s.io/launched-by-spark-operator": "true",
        },
    )
    cluster.create(*WORKLOADS["spark"]("probe", 1, suspend=True, **changes))
    eventually(lambda: admitted(cluster, probe)["spec"]["tolerations"].count(mark) == 2)

    cluster.create(by_own_label, by_namespace)
    for each in pods_of(cluster, {"own": 2, "inherited": 2}):
        assert_sent(each, "teams" if each["metadata"]["namespace"] == "team" else "research")
        assert each["spec"]["tolerations"][-1] == mark  # so Spark's came after Fairtide's
        assert terms_of(each) == [{"matchExpressions": own["matchExpressions"] + EXPRESSIONS}]


def test_a_namespaces_label_sends_pods_and_passes_annotations_on(cluster, operators):
    made = [each("team") for each in (deployment, stateful_set, cron_job)]
    made = [marked(each, annotations={LIMIT: "1h"}) for each in made]
    cluster.create(*made)
    run_now(cluster, made[-1])
    pods = pods_of(cluster, {each["metadata"]["name"]: 1 for each in made})
    for each in pods:
        assert_sent(each, "teams")
    (its_job,) = list_all(cluster, "Job")
    assert [annotations_of(each)[LIMIT] for each in (*pods[:2], its_job)] == ["1h"] * 3


def test_a_pods_own_label_wins_over_its_namespaces(cluster):
    assert_sent(admitted(cluster, labelled(pod("team"))))
    assert_sent(admitted(cluster, pod("team")), "teams")
    assert_left_alone(admitted(cluster, pod("plain")))


def test_a_users_own_kind_passes_the_label_on(cluster, sweeps):
    assert labels_of(admitted(cluster, labelled(sweep()))["spec"]["pod"])[QUEUE] == "research"


def test_a_workload_without_a_template_is_warned_of(cluster):
    borrowing = labelled(custom("rayjob", clusterSelector={"ray.io/cluster": "other"}))
    del borrowing["spec"]["rayClusterSpec"]
    for made, is_warned in ((borrowing, True), (labelled(custom("spark")), False)):
        said = warnings(cluster, "POST", f"{collection_path(made)}?dryRun=All", made)
        assert ("has no pod template" in said) == is_warned


def test_a_pod_keeps_its_own_constraints(cluster):
    disk = {"key": "disk", "operator": "Exists"}
    named = [{"key": "metadata.name", "operator": "In", "values": ["n"]}]
    own = {"key": "own", "operator": "Exists"}
    made = pod(
        affinity=affinity({"matchExpressions": [disk]}, {"matchFields": named}, {}),
        nodeSelector={"disk": "ssd"},
        tolerations=[own, TOLERATIONS[0]],
    )
    sent = admitted(cluster, labelled(made))
    assert terms_of(sent) == [
        {"matchExpressions": [disk, *EXPRESSIONS]},
        {"matchExpressions": EXPRESSIONS, "matchFields": named},
        {},
    ]
    assert sent["spec"]["nodeSelector"] == {"disk": "ssd", "pool": "batch"}
    given = [each for each in sent["spec"]["tolerations"] if "tolerationSeconds" not in each]
    assert given == [own, *TOLERATIONS]
    assert admitted(cluster, labelled(pod(**sent["spec"])))["spec"] == sent["spec"]


def test_a_selector_for_other_nodes_doesnt_lead_out_of_the_pool(cluster):
    sent = admitted(cluster, labelled(pod(nodeSelector={"pool": "web"})))
    assert sent["spec"]["nodeSelector"] == {"pool": "web"}
    ours = {"key": "pool", "operator": "In", "values": ["batch"]}
    assert terms_of(sent) == [{"matchExpressions": [ours, *EXPRESSIONS]}]


def test_a_pod_that_names_another_scheduler_is_left_to_it(cluster):
    made = labelled(pod(schedulerName="other"))
    assert_left_alone(admitted(cluster, made), "other")
    said = warnings(cluster, "POST", f"{collection_path(made)}?dryRun=All", made)
    assert "it names the scheduler other" in said


@pytest.mark.parametrize("is_down", [False, True], ids=["up", "down"])
def test_agents_system_namespaces_and_fairtide_itself_are_left_alone(cluster, webhook, is_down):
    with ExitStack() as stack:
        if is_down:
            stack.enter_context(stopped(webhook))
        for namespace in ("kube-system", "default"):
            stack.enter_context(labelling(cluster, namespace, "all"))

        def is_taken(raw):
            return (
                refusal(admitted, cluster, raw) or "nodeSelector" in admitted(cluster, raw)["spec"]
            )

        eventually(lambda: is_taken(pod()))  # though it is in the release's namespace
        spared = [
            *(labelled(pod("kube-system")), pod("kube-system"), pod("plain")),
            *(labelled(pod("plain", nodeName="n")), pod("team", nodeName="n")),
            *(labelled(owned_by("DaemonSet", pod("plain"))), owned_by("DaemonSet", pod("team"))),
            owned_by("Node", pod("team")),
        ]
        for each in webhook.objects:
            if own := dig(each, "spec", "template"):
                admitted(cluster, each)
                spared.append(marked(pod(), labels_of(own)))
        for each in spared:
            assert_left_alone(admitted(cluster, each))
        assert is_taken(labelled(spared[-1]))
        assert is_taken(marked(spared[-1], namespace="team"))
        for each in (
            deployment("kube-system"),
            deployment(kind="DaemonSet"),
            deployment(kind="ReplicaSet"),
        ):
            assert not queues_in(admitted(cluster, labelled(each))["spec"])
    eventually(lambda: not refusal(admitted, cluster, pod()))


def test_while_it_is_down_only_what_opted_in_is_refused(cluster, webhook, sweeps):
    made = [job(suspend=True), custom("pytorchjob"), sweep(), deployment(replicas=0)]
    its_job, torch, its_sweep, serving = cluster.create(*map(labelled, made))
    (unlabelled,) = cluster.create(deployment("team", replicas=0))
    rights = ("ServiceAccount", "ClusterRole", "ClusterRoleBinding")
    kubeconfig = cluster.sign_in("bridge", [webhook.rendered(each, "bridge") for each in rights])
    bridge = json.loads(kubeconfig.read_text())["users"][0]["user"]["token"]
    eventually(lambda: not refusal(cluster.request, "GET", path_of(its_sweep), token=bridge))
    limited = {"metadata": {"annotations": {LIMIT: "1h"}}}
    with stopped(webhook):
        opted_in = [labelled(pod()), pod("team"), labelled(job()), labelled(custom("jobset"))]
        for each in (*opted_in, merged(deployment("team"), limited)):
            assert "failed calling webhook" in refusal(admitted, cluster, each)
        for each, patch in (
            (serving, {"spec": {"template": {"metadata": {"labels": {QUEUE: None}}}}}),
            (serving, {"metadata": {"labels": {QUEUE: None}}}),
            (serving, {"metadata": {"labels": {QUEUE: "other"}}}),
            (serving, limited),
            (unlabelled, labelled({})),
            (unlabelled, limited),
            (its_sweep, {"spec": {"pod": None}}),
        ):
            assert "failed calling webhook" in refusal(change, cluster, each, patch)

        for each in (pod(), job(), custom("jobset"), job("team"), deployment("team")):
            admitted(cluster, each)
        change(cluster, unlabelled, {"spec": {"minReadySeconds": 1}})
        cluster.request("PATCH", f"{path_of(serving)}/scale", {"spec": {"replicas": 1}})
        change(cluster, its_job, {"spec": {"activeDeadlineSeconds": 1_000}})
        change(cluster, its_job, {"spec": {"suspend": False}})
        change(cluster, torch, {"spec": {"runPolicy": {"suspend": True}}})
        for is_paused in (True, False):
            change(cluster, its_sweep, {"spec": {"paused": is_paused}}, token=bridge)
        for each in (its_job, torch, its_sweep, serving, unlabelled):
            change(cluster, each, marked({}, {"a": "b"}, {"c": "d"}, finalizers=["example.com/e"]))
            cluster.request("DELETE", path_of(each), {"propagationPolicy": "Background"})
            change(cluster, each, {"metadata": {"finalizers": None, "labels": {QUEUE: None}}})
            assert "NotFound" in refusal(cluster.request, "GET", path_of(each))
    assert_sent(admitted(cluster, labelled(pod())))


def half_labelled_job_set():
    made = custom("jobset")
    job_spec = made["spec"]["replicatedJobs"][0]["template"]["spec"]
    job_spec["template"] = labelled(job_spec["template"])
    return made


MUTABLE = {
    "deployment": deployment,
    "statefulset": stateful_set,
    "cronjob": cron_job,
    **{kind: lambda kind=kind: custom(kind) for kind in ("pytorchjob", "rayjob", "lws")},
}
FIXED = {
    "job": job,
    "jobset": lambda: custom("jobset"),
    "trainjob": lambda: custom("trainjob", runtimePatches=[{"manager": "user"}]),
}
ANY = MUTABLE | FIXED | {"spark": lambda: custom("spark"), "half": half_labelled_job_set}


@pytest.fixture
def create(cluster):
    """Creates a workload for one test."""
    with ExitStack() as stack:

        def create_one(raw):
            options = {"propagationPolicy": "Background"}
            (made,) = cluster.create(raw)
            stack.callback(cluster.request, "DELETE", path_of(made), options)
            return made

        yield create_one


@pytest.mark.parametrize("build", ANY.values(), ids=ANY)
def test_applying_a_manifest_again_changes_nothing(cluster, create, build):
    """As a merge patch, which replaces lists, and as a whole, where the API server takes that."""
    manifest = marked(labelled(build()), annotations={LIMIT: "1h"})
    spec = create(manifest)["spec"]
    assert not warnings(cluster, "PATCH", path_of(manifest), manifest)
    assert cluster.request("GET", path_of(manifest))["spec"] == spec

    def replaced():
        latest = cluster.request("GET", path_of(manifest))["metadata"]["resourceVersion"]
        return cluster.request("PUT", path_of(manifest), marked(manifest, resourceVersion=latest))

    if manifest["kind"] != "Job":
        eventually(lambda: not refusal(replaced))
        assert cluster.request("GET", path_of(manifest))["spec"] == spec


@pytest.mark.parametrize("build", MUTABLE.values(), ids=MUTABLE)
def test_templates_follow_the_label_where_they_can(cluster, create, build):
    made = create(build())
    for queue in ("first", "second", None):
        changed = change(cluster, made, labelled({}, queue))
        assert set(queues_in(changed["spec"])) == {queue} - {None}


@pytest.mark.parametrize("build", FIXED.values(), ids=FIXED)
@pytest.mark.parametrize(("first", "then"), [("a", "b"), ("a", None), (None, "b")])
def test_fixed_templates_keep_their_queue_with_a_warning(cluster, create, build, first, then):
    manifest = build()
    made = create(labelled(manifest, first) if first else manifest)
    said = warnings(cluster, "PATCH", path_of(made), labelled(manifest, then))
    assert "keep the queue that it was created with" in said
    assert cluster.request("GET", path_of(made))["spec"] == made["spec"]


def test_a_workload_gives_up_only_what_it_passed_on(cluster, create):
    gang = "fairtide.io/gang-scheduling"
    made = create(marked(labelled(deployment()), annotations={LIMIT: "1h", gang: "false"}))
    own = marked({}, {QUEUE: "own"}, {LIMIT: "2h"})
    patch = marked({"spec": {"template": own}}, {QUEUE: None}, {LIMIT: None, gang: None})
    left = change(cluster, made, patch)["spec"]["template"]
    assert (labels_of(left)[QUEUE], annotations_of(left)) == ("own", {LIMIT: "2h"})

    made = create(marked(cron_job("team"), annotations={LIMIT: "1h"}))
    changed = change(cluster, made, {"metadata": {"annotations": None}})
    assert not annotations_of(changed["spec"]["jobTemplate"])


@pytest.mark.parametrize("queue", ["a..b", ""])
def test_a_bad_queue_name_is_refused(cluster, create, queue):
    words = "but a queue's dotted path may have no empty part"
    for each in (pod(), job(), custom("spark")):
        assert words in refusal(admitted, cluster, labelled(each, queue))
    assert words in refusal(change, cluster, create(cron_job()), labelled({}, queue))
    name = fresh_name()
    cluster.create(labelled(thing("v1", "Namespace", name), queue))
    assert f"of namespace {name} is" in refusal(admitted, cluster, pod(name))
    assert_sent(admitted(cluster, labelled(pod(name))))


def test_a_malformed_workload_is_refused_by_its_field(cluster):
    made = labelled(custom("jobset", replicatedJobs=[3]))
    assert "spec.replicatedJobs" in refusal(admitted, cluster, made)


def test_a_pod_is_refused_if_its_namespace_cant_be_read(cluster, webhook):
    role = webhook.rendered("ClusterRole")
    change(cluster, role, {"rules": []})
    try:
        said = eventually(lambda: refusal(admitted, cluster, pod("team")))
        assert "the labels of namespace team can't be read" in said
        assert_sent(admitted(cluster, labelled(pod("team"))))
    finally:
        change(cluster, role, {"rules": role["rules"]})
        eventually(lambda: not refusal(admitted, cluster, pod("team")))


def trusting(webhook):
    client = webhook.rendered("MutatingWebhookConfiguration")["webhooks"][0]["clientConfig"]
    return ssl.create_default_context(cadata=base64.b64decode(client["caBundle"]).decode())


def call(webhook, body, method="POST", path="/mutate"):
    with closing(HTTPSConnection(HOST, webhook.port, context=trusting(webhook))) as connection:
        connection.request(method, path, body)
        answer = connection.getresponse()
        return answer.status, answer.read().decode()


def review(raw, kind="Pod", group=""):
    request = {"uid": "1", "kind": {"kind": kind, "group": group}, "namespace": "plain"}
    return json.dumps({"request": request | {"object": raw}}).encode()


def nested(depth):
    return review(labelled({"spec": "HERE"})).replace(b'"HERE"', b"[" * depth + b"]" * depth)


BAD_REVIEWS = {
    "empty": (b"", 400),
    "cut-short": (review(pod())[:-9], 400),
    "no-request": (b"{}", 400),
    "no-object": (review(None), 400),
    "no-utf-8": (review(pod()).replace(b"main", b"\xff"), 400),
    "half-a-character": (review(pod()).replace(b"main", rb"\ud800"), 400),
    "too-deep-to-copy": (nested(800), 400),
    "too-deep-to-read": (nested(200_000), 400),
    "oversized": (b" " * (8 * 2**20 + 1), 413),
}


@pytest.mark.parametrize(("body", "status"), BAD_REVIEWS.values(), ids=BAD_REVIEWS)
def test_a_bad_review_gets_an_error_and_stops_nothing(webhook, body, status):
    assert call(webhook, body)[0] == status
    assert call(webhook, None, "GET", "/healthz") == (200, "ok")
    assert "Traceback" not in webhook.said


def test_a_review_that_is_broken_off_stops_nothing(webhook):
    with closing(HTTPSConnection(HOST, webhook.port, context=trusting(webhook))) as connection:
        connection.request("POST", "/mutate", b"{", {"Content-Length": "100"})
        assert call(webhook, None, "GET", "/healthz") == (200, "ok")
    assert call(webhook, review(pod()))[0] == 200
    assert "Traceback" not in webhook.said


def spoiled(value):
    """The value with each of its parts in turn replaced by one of another type."""
    yield from (7, [[]], {"a": None})
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for each in spoiled(value[key]):
                copy = deepcopy(value)
                copy[key] = each
                yield copy


def test_no_field_of_the_wrong_type_fails_the_server(webhook):
    """A mutating webhook sees a custom object before its schema has judged it."""
    constrained = pod(
        affinity=affinity({"matchExpressions": []}), tolerations=[{}], nodeSelector={}
    )
    with closing(HTTPSConnection(HOST, webhook.port, context=trusting(webhook))) as connection:
        for plain in (constrained, *(build() for build in ANY.values())):
            made = marked(labelled(plain), annotations={LIMIT: "1h"})
            for each in spoiled({key: made[key] for key in ("metadata", "spec")}):
                group = made["apiVersion"].rpartition("/")[0]
                connection.request("POST", "/mutate", review(each, made["kind"], group))
                answer = connection.getresponse()
                assert answer.read()
                assert answer.status in (200, 400), (each, webhook.said)


def test_a_labelled_object_of_a_kind_that_it_doesnt_know_is_refused(webhook):
    answer = json.loads(call(webhook, review(labelled({}), "Newer", "example.com"))[1])["response"]
    assert not answer["allowed"]
    assert "--kinds" in answer["status"]["message"]


def test_the_largest_object_is_reviewed(cluster, create):
    made = labelled(custom("pytorchjob", notes=["x" * 1_000] * 1_400))
    assert set(queues_in(change(cluster, create(made), labelled({}, "b"))["spec"])) == {"b"}


def served_certificate(webhook, tls, name=HOST):
    with (
        socket.create_connection((HOST, webhook.port)) as plain,
        tls.wrap_socket(plain, server_hostname=name) as connection,
    ):
        return connection.getpeercert(binary_form=True)


def test_the_certificate_is_for_the_service_that_the_api_server_calls(webhook):
    service = webhook.rendered("Service")["metadata"]
    name = f"{service['name']}.{service['namespace']}.svc"
    assert served_certificate(webhook, trusting(webhook), name)


def test_a_renewed_certificate_is_served_once_it_is_whole(cluster, webhook, tmp_path):
    request = "req -x509 -newkey rsa:2048 -nodes -keyout tls.key -out tls.crt -subj /CN=renewed"
    run("openssl", *request.split(), "-addext", f"subjectAltName=IP:{HOST}", cwd=tmp_path)
    files = [webhook.mounts["tls"] / name for name in ("tls.crt", "tls.key")]
    old = [each.read_text() for each in files]
    new = [(tmp_path / each.name).read_text() for each in files]
    either = trusting(webhook)
    either.load_verify_locations(cadata=new[0])

    def serves(certificate):
        return served_certificate(webhook, either) == ssl.PEM_cert_to_DER_cert(certificate)

    try:
        files[0].write_text(new[0])
        eventually(lambda: "can't read the certificate again" in webhook.said)
        assert serves(old[0])
        assert_sent(admitted(cluster, labelled(pod())))
        files[1].write_text(new[1])
        eventually(lambda: serves(new[0]))
    finally:
        for file, text in zip(files, old, strict=True):
            file.write_text(text)
        eventually(lambda: serves(old[0]))


@pytest.mark.parametrize(
    ("option", "words"),
    [
        ("--tls-key={tls}/absent", "No such file"),
        ("--tls-key={tls}/ca.crt", "they are no PEM certificate and its key"),
        ("--https={port}", "can't serve HTTP on"),
    ],
)
def test_what_keeps_it_from_starting_is_said_in_one_line(cluster, webhook, option, words):
    tls = webhook.mounts["tls"]
    usual = [f"--tls-cert={tls}/tls.crt", f"--tls-key={tls}/tls.key", f"--https={webhook.port}"]
    wrong = option.format(tls=tls, port=webhook.port)
    done = fairtide("webhook", f"--kubeconfig={cluster.kubeconfig()}", *usual, wrong)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert words in done.stderr
