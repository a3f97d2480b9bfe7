"""Free room by domain."""

import json
from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.log.folder.log import FolderLog
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.quantity import GPU
from fairtide.model.shape import Shape
from fairtide.views.log_query import LogQuery
from support.command import in_process
from support.views import Cluster, policy, queued

LEVELS = policy(topology={"levels": ["block", "rack"]})


def node(name, block, rack="", **fields):
    labels = {"block": block} | ({"rack": rack} if rack else {})
    return NodeEvent(
        time_ms=1, name=name, allocatable={"cpu": "20", GPU: "16"}, labels=labels, **fields
    )


def others(on, requests):
    shape = Shape(requests=requests, foreign=True)
    return PodEvent(time_ms=1, cluster="default", uid=on, name=on, node=on, shape=shape)


EVENTS = (
    *(node("used", "b1", "r1"), queued("one", "lab", "4", node="used", node_cluster="default")),
    node("cordoned", "b1", "r1", cordoned=True),
    *(node("daemon", "b2", "r1"), others("daemon", {"cpu": "1"})),
    *(node("gpu-taken", "b2", "r2"), others("gpu-taken", {GPU: "1"})),
    *(node("cpu-taken", "b2", "r2"), others("cpu-taken", {"cpu": "10"})),
    node("stray", "b1"),
)


def figures(domain):
    counts = domain.nodes, domain.schedulable_nodes, domain.free_nodes
    return ("/".join(domain.path), *counts, domain.available["cpu"], domain.available[GPU])


@pytest.fixture
def folder(tmp_path):
    with closing(FolderLog.create(tmp_path, group_commits=True)) as log:
        cluster = Cluster(log)
        cluster.round(*EVENTS)
        cluster.round(LEVELS)
    return tmp_path


def test_only_room_that_takes_pods_is_free_and_a_stray_node_counts_apart(folder):
    with closing(LogQuery(FolderLog(folder))) as query:
        block, rack = query.nodes().levels
        assert query.nodes("used").levels == ()
    with closing(LogQuery(FolderLog(folder), "1")) as query:
        assert query.nodes().levels == ()
    assert list(map(figures, block.domains)) == [
        ("default/b1", 2, 1, 0, "16", "16"),
        ("default/b2", 3, 3, 1, "49", "47"),
    ]
    assert list(map(figures, rack.domains)) == [
        ("default/b1/r1", 2, 1, 0, "16", "16"),
        ("default/b2/r1", 1, 1, 1, "19", "16"),
        ("default/b2/r2", 2, 2, 0, "30", "31"),
    ]
    assert (block.lacking, figures(rack.lacking)) == (None, ("", 1, 1, 1, "20", "16"))


def test_the_command_lists_the_roomiest_first(folder):
    said = " ".join(in_process("nodes", "--log", folder).stdout.split())
    assert (
        "Level rack: 3 domains, 1 wholly free (free/allocatable) "
        "domain schedulable wholly free cpu gpu default/b2/r1 1/1 1 19/20 16/16 "
        "default/b2/r2 2/2 0 30/40 31/32 default/b1/r1 1/2 0 16/40 16/32 "
        "Without the label rack, and so in no domain: 1 node"
    ) in said
    assert "Level" not in in_process("nodes", "--log", folder, "--at", "1").stdout
    answer = json.loads(in_process("nodes", "--log", folder, "-o", "json").stdout)
    assert answer["levels"][1]["domains"][0]["path"] == ["default", "b1", "r1"]


def test_redis_follows_the_levels_and_the_labels_as_the_log_does(views):
    moved = replace(node("stray", "b3", "r1"), time_ms=2)
    for events, domains in ((EVENTS, []), ([LEVELS], [2, 3]), ([moved], [3, 4]), ([policy()], [])):
        views.cluster.round(*events)
        views.step()
        levels = views.query.nodes().levels
        assert levels == LogQuery(views.cluster.log).nodes().levels
        assert [len(level.domains) for level in levels] == domains


def test_a_gang_that_is_larger_than_any_rack_is_not_told_that_no_node_holds_its_pods(tmp_path):
    files = {
        "nodes": "name,gpu,rack\nn1,8,r1\nn2,8,r2\n",
        "jobs": "name,submit_seconds,run_seconds,pods,gpu,topology_required\ng,0,60,2,8,rack\n",
        "policy": "topology: {levels: [rack]}",
    }
    options = []
    for name, text in files.items():
        (tmp_path / name).write_text(text)
        options += [f"--{name}", tmp_path / name]
    in_process("simulate", *options, "--log", tmp_path / "log")
    said = in_process("explain", "g", "--log", tmp_path / "log").stdout
    assert "its gang wouldn't fit even on empty nodes." in said
    assert "the best rack has room for 1 of 2." in said
