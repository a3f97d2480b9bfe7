import json

import pytest
import yaml

from fairtide.formats.manifests import read_manifests
from fairtide.model.errors import InputError
from fairtide.model.events import topic_of

NODE = {
    "apiVersion": "v1",
    "kind": "Node",
    "metadata": {"name": "n1"},
    "status": {"allocatable": {"cpu": 4, "pods": 110}},
}
POD_YAML = """\
apiVersion: v1
kind: Pod
metadata:
  name: p
spec:
  schedulerName: fairtide
  containers:
    - name: main
      resources:
        requests:
          cpu: 0.5
"""
POD = yaml.safe_load(POD_YAML)
LIST = {"apiVersion": "v1", "kind": "List", "items": [NODE, POD]}


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(content, **options):
        (tmp_path / "f").write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_manifests(["f"], now_ms=10_000, **options)

    return read


def typed_list(item):
    bare = {key: value for key, value in item.items() if key not in ("kind", "apiVersion")}
    return {"apiVersion": "v1", "kind": item["kind"] + "List", "items": [bare]}


def named(item, name, **metadata):
    return {**item, "metadata": {"name": name, **metadata}}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(yaml.dump(LIST), id="YAML list"),
        pytest.param(yaml.dump(LIST, default_flow_style=True), id="YAML in braces"),
        pytest.param(f"---\n# empty\n---\n{POD_YAML}---\n{yaml.dump(NODE)}---\n", id="documents"),
        pytest.param(yaml.dump_all(map(typed_list, [NODE, POD])), id="typed lists"),
        pytest.param(json.dumps([NODE, POD]), id="JSON array"),
        pytest.param(f"{json.dumps(NODE)}\n{json.dumps(POD)}\n", id="JSON lines"),
        pytest.param(json.dumps([NODE, POD, NODE]), id="an object twice"),
        pytest.param(json.dumps(LIST).encode("utf-8-sig"), id="byte order mark"),
        pytest.param(yaml.dump(LIST).replace("\n", "\r\n").encode("utf-16"), id="PowerShell"),
    ],
)
def test_every_way_of_saving_objects_reads_alike(read, content):
    node, pod = read(content).events
    assert (node.name, node.allocatable) == ("n1", {"cpu": "4", "pods": "110"})
    assert (pod.namespace, pod.name, pod.shape.requests) == ("default", "p", {"cpu": "500m"})
    assert [node, pod] == read(json.dumps(LIST)).events


def test_unquoted_yaml_values_stay_as_they_were_written(read):
    metadata = """\
  name: 007
  creationTimestamp: 1970-01-01 00:00:02
  labels: {<<: {a: true, b: 0}, b: 8, c: 1.10, d: no, e: 2027-01-01, f: }
"""
    (pod,) = read(POD_YAML.replace("  name: p\n", metadata)).events
    assert pod.labels == {"a": "true", "b": "8", "c": "1.10", "d": "no", "e": "2027-01-01", "f": ""}
    assert (pod.name, pod.created_ms) == ("007", 2_000)


def test_pods_without_a_creation_time_are_as_old_as_their_place_in_the_file(read):
    pods = read(json.dumps([named(POD, name) for name in "zam"])).events
    assert [(pod.uid, pod.created_ms) for pod in pods] == [
        ("default.z", 9_998),
        ("default.a", 9_999),
        ("default.m", 10_000),
    ]


def test_of_two_versions_of_an_object_the_newer_is_kept(read):
    copies = [named(NODE, "n1", resourceVersion=version) for version in ("10", "9")]
    assert [event.version for event in read(json.dumps(copies)).events] == [10]


def test_namespaces_and_groups_serve_jobs_too(read):
    others = [{"kind": kind, "metadata": {"name": "x"}} for kind in ("Namespace", "PodGroup")]
    events = read(json.dumps([POD, *others]), jobs=True).events
    assert [topic_of(event) for event in events] == ["pods", "jobs", "pods", "jobs", "jobs"]


def test_other_kinds_are_skipped_with_a_note(read):
    others = [
        {"apiVersion": "example.com/v1", "kind": "Job"},
        {"apiVersion": "longhorn.io/v1beta2", "kind": "Node", "metadata": {"name": "n1"}},
    ]
    manifests = read(json.dumps([NODE, *others]))
    assert len(manifests.events) == 1
    assert manifests.notes == [
        "skipped kinds that Fairtide doesn't use: 1 Job.example.com, 1 Node.longhorn.io",
    ]


def test_what_would_surprise_the_author_of_a_file_is_noted(read):
    closed, foreign = read(
        POD_YAML.replace("fairtide", "fairtyde") + "---\nkind: Node\nmetadata: {name: n1}"
    ).notes
    assert closed.endswith("lists `pods`: n1")
    assert foreign.endswith("left to another scheduler: default/p")


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)
)
ALIAS_TOWER = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2_000))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            POD_YAML.replace("0.5", "half"),
            "line 11: Pod default/p: spec.containers[0].resources.requests.cpu: 'half' is not a",
        ),
        (
            json.dumps(LIST).replace("0.5", "-1"),
            "items[1]: Pod default/p: spec.containers[0].resources.requests.cpu: quantity '-1' is",
        ),
        (
            POD_YAML + "  priority: high\n",
            "line 12: Pod default/p: spec.priority: expected a whole",
        ),
        (POD_YAML + "  nodeSelector: [a]\n", "line 12: Pod default/p: spec.nodeSelector: expected"),
        (POD_YAML.replace("  name: p", "  uid: p"), "line 3: Pod: metadata: it has no name"),
        (POD_YAML + "kind: Pod\n", "line 12: key 'kind' is already on line 2"),
        ('{"items": [{"a": 1, "a": 2}]}', "items[0].a: this key appears twice"),
        (
            f"{POD_YAML}---\n{POD_YAML.replace('0.5', '1')}",
            "line 13: Pod default/p: it is also defined, differently, at f: line 1",
        ),
        (
            json.dumps([named(POD, name, uid="u") for name in "ab"]),
            "[1]: Pod default/b: metadata.uid: Pod default/a has the same uid",
        ),
        ('{"kind": "List",\n"items": [', "line 2, column 11: not valid JSON: it is cut short"),
        ("kind: Pod\nspec:\n\tx: 1\n", "line 3: not valid YAML: it is indented with a tab"),
        ("NAME   STATUS\nn1     Ready\n", "expected a Kubernetes object"),
        ("queues: {}\n", "line 1: this is no Kubernetes object"),
        (b"kind: Pod\n\xff\n", "line 2: this is not UTF-8 text"),
        (
            r'["\ud83d\ude00", "\\ud800", "\ud800"]',
            "line 1, column 30: not valid JSON: this is half",
        ),
        ("", "it holds no Kubernetes object"),
        (
            "a:\xa0b\nkind: Pod\n",
            "line 2: not valid YAML: this line or the one before has a no-break",
        ),
        ("[" * 100_000, "values nest too deeply"),
        ("a: " + "[" * 150 + "]" * 150, "line 1: values may nest at most 100 deep"),
        (ALIAS_TOWER, "line 100: values may nest at most 100 deep"),
        (ALIAS_BOMB, "line 19: aliases may expand to at most 2,000,000 values"),
        ("a: &a [*a]", "line 1: alias *a names no value"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_malformed_file_is_refused_with_its_place_and_cause(read, content, message):
    with pytest.raises(InputError) as refusal:
        read(content)
    assert str(refusal.value).startswith(f"f: {message}")


@pytest.mark.parametrize("own", [{}, {"uid": "u"}], ids=["no uid", "uid"])
@pytest.mark.parametrize("given", [{}, {"uid": "u", "controller": True}], ids=["by name", "by uid"])
def test_a_driver_owns_its_executors_with_or_without_uids(read, own, given):
    reference = {"apiVersion": "v1", "kind": "Pod", "name": "driver", **given}
    made = [named(POD, "exec", ownerReferences=[reference]), named(POD, "driver", **own)]
    executor, driver = read(json.dumps(made)).events
    assert executor.owner == driver.uid


def read_budget(read, spec, metadata=(), **more):
    """Of five selected pods three are ready. Returns the budget's event and the notes."""
    unready = {"phase": "Running", "conditions": [{"type": "Ready", "status": "False"}]}
    states = [*[{"phase": "Running"}] * 3, unready, {"phase": "Pending"}, {"phase": "Succeeded"}]
    made = [
        named(POD, f"p{index}", labels={"app": "web"}) | {"status": status}
        for index, status in enumerate(states)
    ]
    made += [named(made[0], "other"), named(made[0], "far", namespace="x", labels={"app": "web"})]
    budget = {
        "kind": "PodDisruptionBudget",
        "metadata": {"name": "web", **dict(metadata)},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, **spec},
    }
    manifests = read(json.dumps([*made, budget | more]))
    return manifests.events[0], manifests.notes


@pytest.mark.parametrize(
    ("spec", "allowed"),
    [
        ({"minAvailable": 1}, 2),
        ({"minAvailable": 4}, 0),
        ({"minAvailable": "30%"}, 1),
        ({"maxUnavailable": 3}, 1),
        ({"maxUnavailable": "70%"}, 2),
        ({}, 0),
        ({"minAvailable": 0, "selector": {}}, 4),
        ({"minAvailable": 0, "selector": None}, 0),
    ],
)
def test_a_budget_without_a_status_is_counted_from_the_pods(read, spec, allowed):
    from_kubectl_create = {"disruptionsAllowed": 0, "expectedPods": 0}
    for status in (None, from_kubectl_create):
        event, (note,) = read_budget(read, spec, status=status)
        assert event.disruptions_allowed == allowed
        assert f"and {allowed} may be evicted" in note


@pytest.mark.parametrize(
    ("spec", "counts", "exempt"),
    [
        ({"minAvailable": 3}, None, True),
        ({"minAvailable": 4}, None, False),
        ({"minAvailable": 0}, None, False),
        ({"minAvailable": 4, "unhealthyPodEvictionPolicy": "AlwaysAllow"}, None, True),
        ({"minAvailable": 4}, {"currentHealthy": 4, "desiredHealthy": 4}, True),
        ({"minAvailable": 3}, {"currentHealthy": 2, "desiredHealthy": 3}, False),
    ],
)
def test_a_budget_exempts_the_unready_pods_that_it_lets_go(read, spec, counts, exempt):
    event, _ = read_budget(read, spec, status=counts and {"observedGeneration": 1, **counts})
    assert event.exempt == ("default.p3",) * exempt


def test_a_budget_says_that_it_does_not_shield_a_pod_without_a_phase(read):
    bound = POD | {"spec": POD["spec"] | {"nodeName": "n"}}
    spec = {"selector": {}, "minAvailable": 1}
    budget = {"kind": "PodDisruptionBudget", "metadata": {"name": "all"}, "spec": spec}
    (note,) = read(json.dumps([bound, budget])).notes
    assert "doesn't shield the 1 on nodes without `status.phase: Running`" in note


@pytest.mark.parametrize(("generation", "allowed"), [(2, 7), (3, 0)])
def test_a_budgets_status_counts_unless_it_lags(read, generation, allowed):
    status = {"disruptionsAllowed": 7, "observedGeneration": 2}
    event, notes = read_budget(read, {"minAvailable": 1}, {"generation": generation}, status=status)
    assert (event.disruptions_allowed, notes) == (allowed, [])


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        ({"selector": {"app": "web"}}, "spec.selector.app: unknown field"),
        ({"selector": {"matchExpressions": [{"key": "a", "operator": "in"}]}}, "not one of In"),
        ({"minAvailble": 1}, "spec.minAvailble: unknown field"),
        ({"minAvailable": "150%"}, "spec.minAvailable: '150%' is not a count"),
        ({"minAvailable": 1, "maxUnavailable": 1}, "not both"),
        ({"unhealthyPodEvictionPolicy": "Always"}, "'Always' is not AlwaysAllow or"),
    ],
)
def test_a_malformed_budget_is_refused(read, spec, words):
    with pytest.raises(InputError, match=f"PodDisruptionBudget default/web: .*{words}"):
        read_budget(read, spec)
