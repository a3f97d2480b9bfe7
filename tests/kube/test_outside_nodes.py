"""Nodes outside `--node-selector`, on a real API server and beside the real kube-scheduler."""

from urllib.parse import urlencode

import pytest

from control_plane import KubeScheduler
from fairtide.engine.explain.nodes import explain_pod
from fairtide.formats.metadata import Origin
from fairtide.formats.node_selector import parse_selector
from fairtide.formats.pods import read_pod
from fairtide.formats.references import References
from fairtide.kube.withheld import Withheld
from fairtide.model.matching import selects
from support.kube import Deployment, bound, foreign_pod, node, patch, pod, remove, thing, waits
from support.pools import eventually, fairtide

ZONE, HOST = "topology.kubernetes.io/zone", "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TAINT = {"key": "theirs", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def shared(control_planes, kafka, tmp_path_factory):
    with Deployment(kafka, "outside", tmp_path_factory.mktemp("outside")) as deployment:
        options = ("--node-selector", "pool=batch")
        deployment.bridge(control_planes[0].bridge_config, *options).wait_to_work()
        yield deployment


@pytest.fixture
def live(shared, cluster):
    """Zone a has the tighter node, which a pod takes unless a rule forbids it."""
    eventually(lambda: shared.mirrors(cluster))
    for name, cpu in (("ours-a", 8), ("ours-b", 64), ("theirs-a", 64), ("theirs-b", 64)):
        made = node(name, cpu, {ZONE: name[-1], HOST: name})
        if name.startswith("ours"):
            made["metadata"]["labels"]["pool"] = "batch"
        else:
            made["spec"] = {"taints": [TAINT]}
        cluster.create(made)
    eventually(lambda: shared.mirrors(cluster))
    return shared


def rule(kind, app, **more):
    term = {"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": app}}, **more}
    return {"affinity": {kind: {REQUIRED: [term]}}}


def spread(app, key):
    constraint = {"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule"}
    selector = {"labelSelector": {"matchLabels": {"app": app}}}
    return {"labels": {"app": app}, "topologySpreadConstraints": [constraint | selector]}


def test_pods_outside_count_as_they_do_for_kube_scheduler(live, cluster, tmp_path):
    for name in ("named", "selected", "wary"):
        cluster.create(thing("v1", "Namespace", f"outside-{name}"))
    on_a = {"nodeName": "theirs-a"}
    cluster.create(
        foreign_pod("db", labels={"app": "db"}, **on_a),
        foreign_pod("cache", labels={"app": "cache"}, nodeName="theirs-b"),
        foreign_pod("web", labels={"app": "web"}, **on_a),
        foreign_pod("named", labels={"app": "named"}, namespace="outside-named", **on_a),
        foreign_pod("selected", labels={"app": "selected"}, namespace="outside-selected", **on_a),
        foreign_pod(
            "wary",
            namespace="outside-wary",
            **on_a,
            **rule("podAntiAffinity", "noisy", namespaces=["default"]),
        ),
    )
    cases = {
        "shunned": {"labels": {"app": "noisy"}},
        "apart": rule("podAntiAffinity", "db"),
        "near": rule("podAffinity", "cache"),
        "spread": spread("web", ZONE),
        "by-name": rule("podAntiAffinity", "named", namespaces=["outside-named"]),
        "by-selector": rule("podAntiAffinity", "selected", namespaceSelector={}),
    }
    with KubeScheduler(tmp_path / "scheduler", cluster.kubeconfig()):
        for name, spec in cases.items():
            for make in (pod, foreign_pod):
                cluster.create(make(name, **spec))
                eventually(lambda name=name: name in bound(cluster), 30)
                assert (name, bound(cluster)[name]) == (name, "ours-b")
                remove(cluster, name)
            # Held to zone a, neither scheduler finds it a node.
            pinned = {**spec, "nodeSelector": {ZONE: "a"}}
            if name != "spread":  # where the selector would leave only one domain
                for make in (pod, foreign_pod):
                    cluster.create(make(name, **pinned))
                    waits(cluster, name, "Unschedulable")
                    remove(cluster, name)


def test_a_domain_with_none_of_the_pools_nodes_holds_no_spread_back(live, cluster):
    cluster.create(*(pod(f"even-{index}", **spread("even", HOST)) for index in range(6)))
    eventually(lambda: len(bound(cluster)) == 6)
    assert sorted(bound(cluster).values()) == ["ours-a"] * 3 + ["ours-b"] * 3


def test_a_node_outside_takes_no_pod_and_is_counted_nowhere(live, cluster):
    everywhere = {"tolerations": [{"operator": "Exists"}], "nodeSelector": {HOST: "theirs-a"}}
    (made,) = cluster.create(pod("eager", 0, **everywhere))
    assert "never-fits" in waits(cluster, "eager", "Unschedulable")

    def counts():
        ledger = live.ledger
        explained = explain_pod(ledger, f"main/{made['metadata']['uid']}")
        judged = explained.fitting_nodes + sum(each.nodes for each in explained.excluded)
        return ledger.nodes.types.node_count, ledger.nodes.types.capacity["cpu"], judged

    assert counts() == (2, 72_000, 2)
    patch(cluster, node("ours-b"), {"metadata": {"labels": {"pool": None}}})
    eventually(lambda: counts() == (1, 8_000, 1))
    shown = fairtide("state", *live.where).stdout
    assert [name in shown for name in ("ours-a", "ours-b", "theirs")] == [True, False, False]
    patch(cluster, node("theirs-a"), {"metadata": {"labels": {"pool": "batch"}}})
    eventually(lambda: bound(cluster) == {"eager": "theirs-a"})


def test_pods_outside_are_sent_only_from_namespaces_that_a_rule_looks_at():
    def read(raw):
        return read_pod(raw, Origin(), 1, References()).event

    def outsider(name, namespace):
        return read(foreign_pod(name, namespace=namespace, nodeName="theirs"))

    withheld = Withheld({"ours"})
    assert all(withheld.keep(outsider("p", each), 7) for each in ("default", "private"))
    assert not list(withheld.release_for(read(pod("plain"))))
    assert list(withheld.release_for(read(pod("even", **spread("p", ZONE))))) == [("default.p", 7)]
    assert not withheld.keep(outsider("q", "default"), 8)
    assert withheld.keep(outsider("q", "private"), 9)
    assert list(withheld.release_on("theirs")) == [("private.p", 7), ("private.q", 9)]


def test_pods_outside_are_sent_once_a_preference_counts_them_or_heeds_their_terms():
    def read(raw):
        return read_pod(raw, Origin(), 1, References()).event

    def outsider(name, namespace, **spec):
        return read(foreign_pod(name, namespace=namespace, nodeName="theirs", **spec))

    def shuns(*namespaces):
        term = {"topologyKey": ZONE, "labelSelector": {}, "namespaces": namespaces}
        terms = [{"weight": 1, "podAffinityTerm": term}]
        return {"affinity": {"podAntiAffinity": {REQUIRED.replace("required", "preferred"): terms}}}

    withheld = Withheld({"ours"})
    assert all(withheld.keep(outsider("p", each), 7) for each in ("default", "db", "private"))
    assert withheld.keep(outsider("shy", "private", **shuns("default")), 8)
    even = [{"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}]
    released = withheld.release_for(read(pod("even", topologySpreadConstraints=even)))
    assert list(released) == [("default.p", 7)]
    released = withheld.release_for(read(pod("apart", **shuns("db"))))
    assert list(released) == [("private.shy", 8), ("db.p", 7)]
    assert not withheld.keep(outsider("later", "private", **shuns("default")), 9)
    assert withheld.keep(outsider("q", "private"), 9)


def test_a_selector_chooses_the_nodes_that_the_api_server_does(cluster):
    labels = {
        "none": {},
        "empty": {"a": ""},
        "one": {"a": "1", "example.com/b": "x"},
        "ten": {"a": "10", "in": "in"},
        "word": {"a": "x-y", "example.com/b": "y"},
    }
    cluster.create(*(node(name, labels=each) for name, each in labels.items()))
    for text in (
        "", " ", "a", "!a", "! a", "a=", "a=1", "a == 1", "a!=1", "a!=", "a>1", "a < 10",
        "a in (1,10)", "a in(x-y)", "a notin ( 1 , x-y )", "a in ()", "a in (1,)", "a notin (,1)",
        "a=,!in", "a,example.com/b in (x,y),a!=1", "a in (1,10),example.com/b notin (x,y)",
        "in in (in)",
    ):  # fmt: skip
        listed = cluster.request("GET", f"/api/v1/nodes?{urlencode({'labelSelector': text})}")
        chosen = [name for name, each in labels.items() if selects(parse_selector(text), each)]
        assert sorted(chosen) == [each["metadata"]["name"] for each in listed["items"]], text
