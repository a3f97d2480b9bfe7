"""A gang's topology, through the SDK and `fairtide submit`."""

import json

import pytest

import fairtide
from fairtide.cli.common.connection import KafkaOptions
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.processors.scheduler import Scheduler
from support.command import in_process
from support.memory_log import MemoryLog
from support.pools import settle

RACKS = {"a": "r1", "b": "r2", "c": "r2", "d": "r3"}


@pytest.fixture
def log():
    return MemoryLog()


@pytest.fixture
def client(log):
    client = fairtide.Pool(log)
    client.set_policy({"topology": {"levels": ["rack"]}})
    for name, rack in RACKS.items():
        client.add_node(name, {"cpu": 4}, labels={"rack": rack})
    return client


@pytest.fixture
def submit(log, monkeypatch, tmp_path):
    monkeypatch.setattr(KafkaOptions, "open", lambda *_, **__: log)
    monkeypatch.setattr(log, "close", lambda: None)

    def submit(annotations, *options):
        container = {"name": "main", "resources": {"requests": {"cpu": "4"}}}
        pod = {"spec": {"schedulerName": "fairtide", "containers": [container]}}
        annotations = {"fairtide.io/gang-scheduling": "true", **annotations}
        labels = {"fairtide.io/queue": "team"}
        job = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": "train", "labels": labels, "annotations": annotations},
            "spec": {"parallelism": 2, "completions": 2, "template": pod},
        }
        where = ("--brokers", "unused.invalid:1", "--pool", "p")
        return in_process("submit", "-", *where, *options, stdin=json.dumps(job), cwd=tmp_path)

    return submit


def nodes_taken(log, client):
    settle(Scheduler(log))
    return sorted(start.node for each in client.rounds(1, follow=False) for start in each.starts)


@pytest.mark.parametrize(
    ("size", "terms", "taken"),
    [
        (2, {}, "ab"),
        (2, {"topology_required": "rack"}, "bc"),
        (3, {"topology_required": "rack"}, ""),
        (3, {"topology_preferred": "rack"}, "abc"),
        (2, {"topology_preferred": " rack "}, "bc"),
        (2, {"topology_slices": {"rack": 2}}, "bc"),
        (4, {"topology_slices": "rack=2"}, ""),
    ],
)
def test_a_gang_is_placed_by_its_terms(log, client, size, terms, taken):
    client.submit_gang("train", size, {"cpu": 4}, **terms)
    assert nodes_taken(log, client) == list(taken)


def test_a_shapes_own_rules_stay(log, client):
    shape = fairtide.Shape(requests={"cpu": "4"}, topology=(fairtide.TopologyRule("rack"),))
    client.submit_gang("train", 3, shape, topology_preferred="rack")
    assert nodes_taken(log, client) == []


@pytest.mark.parametrize(
    ("terms", "cause"),
    [
        ({"topology_required": ""}, "topology_required must name a level"),
        ({"topology_required": True}, "not text such as rack"),
        ({"topology_preferred": "block,rack"}, "not such as rack"),
        ({"topology_slices": 4}, "not text such as rack=4"),
        ({"topology_slices": "rack"}, "not such as rack=4"),
        ({"topology_slices": "rack=4 host=2"}, "not such as rack=4,"),
        ({"topology_slices": {"rack": 0}}, "not a whole number"),
        ({"topology_slices": {"rack": 3}}, "don't divide its size of 4"),
        ({"topology_slices": {"rack": 2}, "minimum": 2}, "all its members as its minimum"),
    ],
)
def test_malformed_terms_send_nothing(log, client, terms, cause):
    with pytest.raises(InputError, match=f"gang 'train': .*{cause}"):
        client.submit_gang("train", 4, {"cpu": 1}, **terms)
    assert log.span(Topic.JOBS).end == 0


def test_submit_sends_a_workloads_annotations(log, client, submit):
    assert submit({"fairtide.io/topology-required": "rack"}).returncode == 0
    assert nodes_taken(log, client) == ["b", "c"]


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("topology-required", " ", "must name a level"),
        ("topology-require", "rack", "is unknown"),
        ("topology-slices", "rack", "not such as rack=4"),
        ("topology-slices", "rack=4", "don't divide its size of 2"),
    ],
)
def test_submit_refuses_malformed_annotations(log, submit, key, value, cause):
    done = submit({f"fairtide.io/{key}": value})
    assert (done.returncode, log.span(Topic.JOBS).end) == (2, 0)
    assert cause in done.stderr


@pytest.mark.usefixtures("client")
def test_submit_notes_a_level_that_the_nodes_or_the_policy_lack(submit, tmp_path):
    (tmp_path / "policy.yaml").write_text("topology: {levels: [block, rack]}")
    done = submit({"fairtide.io/topology-preferred": "row"}, "--policy", "policy.yaml")
    assert done.returncode == 0
    assert "will wait: the policy's topology.levels don't include row" in done.stderr
    assert done.stderr.count("a label that no node has") == 1
    assert "topology.levels names block" in done.stderr
