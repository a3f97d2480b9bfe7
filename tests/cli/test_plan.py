import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.command import in_process

ROOT = Path(__file__).parents[2]
EXAMPLE = ["examples/cluster.yaml", "--policy", "examples/policy.yaml"]
NOW = ["--now", "2027-01-31T09:30:00Z"]
FAIRTIDE = [sys.executable, "-m", "fairtide"]

MEASURED_NODE = """
kind: Node
metadata: {name: n1}
status: {allocatable: {cpu: 100, memory: 100Gi, pods: 110}}
---
kind: NodeMetric
metadata: {name: n1}
status:
  updateTime: 2027-01-31T09:29:00Z
  nodeMetric: {systemUsage: {resources: {cpu: 10, memory: 5Gi}}}
---
kind: Pod
metadata: {name: spare}
spec:
  schedulerName: fairtide
  containers: [{resources: {limits: {kubernetes.io/batch-cpu: 1000, memory: 1Gi}}}]
"""


def fairtide(*arguments, stdin=""):
    return in_process(*arguments, stdin=stdin, cwd=ROOT)


def process(*arguments, stdin="", **environment):
    return subprocess.run(
        [*FAIRTIDE, *map(str, arguments)],
        input=stdin,
        cwd=ROOT,
        env=os.environ | environment,
        capture_output=True,
        text=True,
        check=False,
    )


def many_pods(count):
    node = {"kind": "Node", "metadata": {"name": "n1"}, "status": {"allocatable": {"pods": 25}}}
    spec = {"schedulerName": "fairtide", "containers": [{"name": "main"}]}
    pods = [{"kind": "Pod", "metadata": {"name": f"p{n:04}"}, "spec": spec} for n in range(count)]
    return json.dumps([node, *pods])


@pytest.fixture
def reclaiming(tmp_path):
    (tmp_path / "policy.yaml").write_text("reclaim: {enabled: true}")
    return ["plan", "-", "--policy", tmp_path / "policy.yaml"]


def test_the_example_places_preempts_and_explains():
    plan = json.loads(fairtide("plan", *EXAMPLE, *NOW, "--output", "json").stdout)
    placed = {row["pod"]: row for row in plan["placed"]}
    assert placed.keys() == {"web/serve", "nlp/tune-0", "nlp/tune-1", "bi/etl-0"}
    assert (placed["bi/etl-0"]["node"], placed["bi/etl-0"]["ready"]) == ("cpu-1", True)
    assert len(plan["preempted"]) == 2
    for victim in plan["preempted"]:
        assert victim["queue"] == "research.vision"
        assert victim["pod"] in placed[victim["claimant"]]["after"]

    waiting = {row["pod"]: row for row in plan["waiting"]}
    assert {pod: row["reason"] for pod, row in waiting.items()} == {
        "nlp/giant": "never-fits",
        "bi/etl-1": "queue-limit",
    }
    for row in waiting.values():
        assert sum(each["nodes"] for each in row["excluded"]) + row["fitting_nodes"] == 3

    gpus = {row["name"]: row["entitlement"].get("nvidia.com/gpu", "0") for row in plan["queues"]}
    assert gpus == {
        "analytics": "0",
        "production": "2",
        "research": "6",
        "research.language": "2",
        "research.vision": "4",
    }


def test_the_docs_show_what_the_example_prints():
    done = process("plan", *EXAMPLE, *NOW)
    assert (done.returncode, done.stderr) == (0, "")
    assert "Preempted" in done.stdout
    assert done.stdout in (ROOT / "docs" / "plan.md").read_text()


def test_reclaimable_capacity_is_slack_entitlement(reclaiming):
    plan = json.loads(fairtide(*reclaiming, *NOW, "-o", "json", stdin=MEASURED_NODE).stdout)
    (node,), (queue,) = plan["nodes"], plan["queues"]
    assert node["reclaimable"] == {
        "kubernetes.io/batch-cpu": "50000",
        "kubernetes.io/batch-memory": "60Gi",
    }
    assert node["reclaim"]["lines"]
    assert [row["pod"] for row in plan["placed"]] == ["default/spare"]
    assert queue["slack_entitlement"]["kubernetes.io/batch-cpu"] == "50000"
    assert queue["slack_entitlement"]["memory"] == "1Gi"
    assert queue["non_slack_entitlement"]["kubernetes.io/batch-cpu"] == "0"
    assert queue["non_slack_entitlement"]["memory"] == "99Gi"


def test_a_lone_nodes_arithmetic_is_shown_or_why_it_has_none(reclaiming):
    shown = fairtide(*reclaiming, *NOW, stdin=MEASURED_NODE).stdout
    assert "Reclaimable on n1" in shown
    assert shown.split()[-2:] == ["50", "60Gi"]
    stale = fairtide(*reclaiming, "--now", "2027-02-01", "--node", "n1", stdin=MEASURED_NODE)
    assert "Nothing is reclaimable on n1: " in stale.stdout


def test_long_lists_are_summarised_unless_all_is_asked_for():
    short = fairtide("plan", "-", stdin=many_pods(100)).stdout
    assert "25 placed, 0 preempted, 75 waiting" in short
    assert "... and 5 more rows" in short
    assert "default/p0025 and 74 more" in short
    assert fairtide("plan", "-", "--all", stdin=many_pods(100)).stdout.count("default/p") == 100


def test_options_can_be_set_in_the_environment():
    done = process(
        "plan",
        "examples/cluster.yaml",
        FAIRTIDE_OUTPUT="JSON",
        FAIRTIDE_POLICY="examples/policy.yaml",
        FAIRTIDE_NOW="2027-01-31 09:30",
        TZ="Asia/Tokyo",
    )
    plan = json.loads(done.stdout)
    assert plan["time"] == "2027-01-31T09:30:00Z"
    assert {row["name"]: row["weight"] for row in plan["queues"]}["research"] == 2


def test_notes_stay_out_of_the_json():
    done = process("plan", "-", "-o", "json", stdin="kind: Service")
    assert json.loads(done.stdout)["placed"] == []
    assert "skipped kinds" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent\x1b.yaml"], r"absent\x1b.yaml: cannot be read: No such file or directory"),
        (["examples"], "examples: it is a folder"),
        (
            ["-", "--policy", "examples/cluster.yaml"],
            "examples/cluster.yaml: these Kubernetes objects make no",
        ),
        (["-", "--policy", "-"], "standard input (-) can be read only once"),
        (["-", "--now", "noon"], "--now: 'noon' is not a time"),
        (["-", "--node", "n1"], "--node shows reclaim"),
    ],
)
def test_a_mistake_is_one_line_and_status_two(arguments, message):
    done = fairtide("plan", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith(f"fairtide: {message}")


@pytest.mark.parametrize("output", ["table", "json"])
def test_a_closed_pipe_is_no_error_to_report(output):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*FAIRTIDE, "plan", *EXAMPLE, "-o", output]
    done = subprocess.run(command, cwd=ROOT, stdout=writer, stderr=subprocess.PIPE, check=False)
    os.close(writer)
    assert done.stderr == b""


def test_a_command_imports_only_what_it_runs():
    assert "fairtide.engine" not in process("--help", PYTHONPROFILEIMPORTTIME="1").stderr
    imported = process("plan", *EXAMPLE, PYTHONPROFILEIMPORTTIME="1").stderr
    assert "fairtide.engine" in imported
    assert not [name for name in ("confluent_kafka", "fastavro", "redis") if name in imported]


def test_the_version_is_shown():
    assert fairtide("--version").stdout.startswith("fairtide 0.")


def test_a_limit_on_a_resource_that_no_node_has_is_noted(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("queues: {default: {limit: {nvidia.com/gpus: 1, cpu: 4}}}")
    done = fairtide("plan", "examples/cluster.yaml", "--policy", str(policy), *NOW)
    assert "queues.default.limit names nvidia.com/gpus, which no node has" in done.stderr
    assert "names cpu" not in done.stderr


def _pod(name, queue, cpu, created, **spec):
    metadata = {
        "name": name,
        "labels": {"fairtide.io/queue": queue},
        "creationTimestamp": f"2027-01-31T{created}:00Z",
    }
    containers = [{"resources": {"requests": {"cpu": cpu}}}]
    status = {"phase": "Running", "startTime": metadata["creationTimestamp"]}
    return {
        "kind": "Pod",
        "metadata": metadata,
        "spec": {"schedulerName": "fairtide", "containers": containers, **spec},
        "status": status if "nodeName" in spec else {},
    }


def test_holds_show_what_they_keep_with_their_guests_and_estimates(tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("queues: {a: {}, b: {limit: {cpu: 2}}}\npreemption: {mode: within-queue}")
    objects = [
        {
            "kind": "Node",
            "metadata": {"name": "n1"},
            "status": {"allocatable": {"cpu": 8, "pods": 9}},
        },
        {
            "kind": "Node",
            "metadata": {"name": "n2"},
            "status": {"allocatable": {"cpu": 1, "pods": 9}},
        },
        {
            "kind": "Node",
            "metadata": {"name": "n3"},
            "spec": {"taints": [{"key": "other", "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": 8, "pods": 9}},
        },
        _pod("a-runs", "a", 1, "09:00", nodeName="n1", activeDeadlineSeconds=3600),
        _pod("b-runs", "b", 1, "09:00", nodeName="n2"),
        _pod("a-big", "a", 8, "04:00"),
        _pod("b-big", "b", 2, "09:00"),
        _pod("a-small", "a", 1, "09:29"),
    ]
    arguments = ("plan", "-", "--policy", policy, *NOW)
    stdin = json.dumps({"kind": "List", "items": objects})
    tables = " ".join(fairtide(*arguments, stdin=stdin).stdout.split())
    assert "default/a-small a n1 cpu=1 now, as a guest" in tables
    assert "default/a-big a n1 cpu=8" in tables
    assert "default/b-big b limit of b cpu=2" in tables
    assert "default/a-big a no-node-fits 2027-01-31T10:00:00Z" in tables
    waiting = json.loads(fairtide(*arguments, "-o", "json", stdin=stdin).stdout)["waiting"]
    assert [(pod["place"], pod["start_by"]) for pod in waiting] == [
        (1, "2027-01-31T10:00:00Z"),
        (1, None),
    ]


@pytest.mark.parametrize(
    ("name", "pods"),
    [("pytorchjob", 4), ("jobset", 3), ("rayjob", 6), ("leaderworkerset", 4), ("spark", 6)],
)
def test_each_example_of_a_workload_is_placed(name, pods):
    files = [f"examples/workloads/{each}.yaml" for each in ("nodes", name)]
    done = fairtide("plan", *files, "--policy", "examples/policy.yaml", "-o", "json")
    plan = json.loads(done.stdout)
    assert (len(plan["placed"]), plan["waiting"], done.stderr) == (pods, [], "")


def test_a_lack_of_nodes_is_noted():
    nodes, job = "examples/workloads/nodes.yaml", "examples/workloads/jobset.yaml"
    assert "the files have no Node" in fairtide("plan", job).stderr
    assert "matches no node" in fairtide("plan", nodes, job, "--node-selector", "a=b").stderr
    assert not fairtide("plan", nodes, job, "--node-selector", "a!=b").stderr


@pytest.mark.parametrize("page", ["devices.md", "topology.md", "moving-in.md"])
def test_a_page_shows_what_its_command_prints(page):
    root = Path(__file__).parents[2]
    shown = (root / "docs" / page).read_text().split("```console\n$ fairtide ")[1]
    command, _, output = shown.partition("```")[0].partition("\n")
    done = in_process(*command.split(), cwd=root)
    assert done.stdout + done.stderr == output
