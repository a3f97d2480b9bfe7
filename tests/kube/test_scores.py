"""For each kind of preference alone, Fairtide's node is among the real kube-scheduler's best."""

import json
import re
from collections import defaultdict

import pytest

from control_plane import Cluster, KubeScheduler, collection_path
from fairtide.core import Core
from fairtide.formats.manifests import read_manifests
from fairtide.model.changes import Decision
from support.pools import eventually
from support.scoring_cases import PLUGINS, Case, shared_objects

CASES = {plugin: [Case(plugin, seed) for seed in range(100)] for plugin in PLUGINS}
ALL_CASES = [case for cases in CASES.values() for case in cases]
NOW_MS = 1_800_000_000_000
SCORE = re.compile(r'pod="one/(\S+)" plugin="(\w+)" node="(\w+)" score=(\d+)')


def _listed(cluster, kind):
    items = cluster.request("GET", f"/api/v1/{kind.lower()}s")["items"]
    return [{"apiVersion": "v1", "kind": kind, **each} for each in items]


def _fill(cluster):
    """Returns the objects as the API server has them. One running pod in seven is terminating."""
    running = [each for case in ALL_CASES for each in case.running]
    cluster.create_many(shared_objects())
    cluster.create_many(running)
    for each in running[::7]:
        path = f"{collection_path(each)}/{each['metadata']['name']}"
        cluster.request("DELETE", f"{path}?gracePeriodSeconds=3600")
    return [each for kind in ("Namespace", "Node", "Pod") for each in _listed(cluster, kind)]


def _scores(cluster):
    """By pod and plugin, the score of each node that passed the filters."""
    theirs = {"schedulerName": "default-scheduler"}
    cluster.create_many(c.waiting | {"spec": c.waiting["spec"] | theirs} for c in ALL_CASES)
    folder, unbound = cluster.folder / "scheduler", "/api/v1/pods?fieldSelector=spec.nodeName%3D"
    with KubeScheduler(folder, cluster.kubeconfig(), logs_scores=True) as scheduler:
        eventually(lambda: not cluster.request("GET", f"{unbound}&limit=1")["items"])
    scores = defaultdict(lambda: defaultdict(dict))
    for name, plugin, node, score in SCORE.findall(scheduler.log.read_text()):
        scores[name][plugin][node] = int(score)
    return scores


def _placements(objects, path):
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    events = read_manifests([path], now_ms=NOW_MS).events
    changes = Core().run_round(NOW_MS, events, lambda _, error: pytest.fail(str(error))).changes
    decisions = (each for each in changes if isinstance(each, Decision))
    return {each.pod.removeprefix("one/"): each.node for each in decisions}


@pytest.fixture(scope="module")
def outcome(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    with Cluster(folder) as cluster:
        objects = _fill(cluster)
        scores = _scores(cluster)
    waiting = [case.waiting for case in ALL_CASES]
    return scores, _placements(objects + waiting, folder / "objects.json")


@pytest.mark.parametrize("plugin", PLUGINS)
def test_the_node_is_among_kube_schedulers_best(outcome, plugin):
    (scores, placements), worse, telling = outcome, {}, 0
    for case in CASES[plugin]:
        by_plugin, node = scores[case.name], placements[case.name]
        # A plugin that has nothing to count is skipped.
        by_node = by_plugin[plugin] or dict.fromkeys(by_plugin["NodeResourcesFit"], 0)
        telling += len(set(by_node.values())) > 1
        if by_node[node] < max(by_node.values()):
            worse[case.name] = (node, by_node)
    assert worse == {}
    assert telling >= 80
