"""What preferences cost, in function calls, which unlike time are the same in each run."""

import cProfile

import pytest

from fairtide.core import Core
from fairtide.model.changes import Decision
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.quantity import GPU
from fairtide.model.shape import (
    NodeTerm,
    PodTerm,
    PreferredNodes,
    PreferredPods,
    Requirement,
    Shape,
    Spread,
)

NOW_MS = 1_800_000_000_000
APP = Requirement("app", "In", ("trainer",))


def _pods(weight, key, *selector):
    return {"preferred_pods": (PreferredPods(weight, PodTerm(key, selector)),)}


def _nodes(key, value):
    return {"preferred_nodes": (PreferredNodes(1, NodeTerm((Requirement(key, "In", (value,)),))),)}


def _spread(*selector):
    return {"preferred_spread": tuple(Spread(key, selector=selector) for key in ("zone", "host"))}


def _other_jobs(job):
    return Requirement("job", "Exists"), Requirement("job", "NotIn", job.values)


CASES = {
    "a-zone-that-fills": lambda _: _nodes("zone", "z2"),
    "a-node-for-each-job": lambda job: _nodes("host", f"n{job.values[0]}"),
    "app-apart": lambda _: _pods(-1, "host", APP),
    "app-near": lambda _: _pods(1, "rack", APP),
    "job-apart": lambda job: _pods(-1, "host", APP, job),
    "job-near": lambda job: _pods(1, "rack", APP, job),
    "other-jobs-apart": lambda job: _pods(-1, "rack", *_other_jobs(job)),
    "app-spread": lambda _: _spread(APP),
    "job-spread": lambda job: _spread(APP, job),
    "apart-and-spread": lambda _: (
        _pods(-1, "host", APP) | {"spread": (Spread("zone", selector=(APP,)),)}
    ),
}


def calls(rules, jobs, resource):
    """Eight pods to a job, which fill two thirds of the nodes."""
    core, count = Core(), 3 * jobs
    nodes = [
        NodeEvent(
            time_ms=NOW_MS,
            name=f"n{n:04}",
            allocatable={resource: "4"},
            labels={"host": f"n{n}", "rack": f"r{n // 3}", "zone": f"z{3 * n // count}"},
        )
        for n in range(count)
    ]
    core.run_round(NOW_MS, nodes, pytest.fail)
    pods = []
    for job in map(str, range(jobs)):
        shape = Shape(requests={resource: "1"}, **rules(Requirement("job", "In", (job,))))
        labels = {"app": "trainer", "job": job}
        for uid in (f"{job:0>4}-{member}" for member in range(8)):
            pods.append(PodEvent(time_ms=NOW_MS, uid=uid, name=uid, shape=shape, labels=labels))
    with cProfile.Profile(subcalls=False) as profile:
        changes = core.run_round(NOW_MS + 1, pods, pytest.fail).changes
    assert sum(isinstance(each, Decision) for each in changes) == len(pods)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize("resource", ["cpu", GPU])
@pytest.mark.parametrize("case", CASES)
def test_work_is_linear_in_the_number_of_jobs(case, resource):
    assert calls(CASES[case], 100, resource) < 2.2 * calls(CASES[case], 50, resource)
