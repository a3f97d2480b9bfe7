"""What operators' selectors cost, in function calls, which unlike time are the same in each run."""

import cProfile

import pytest
from msgspec.structs import replace

from fairtide.engine import Engine
from fairtide.engine.gangs import domains as gang_domains
from fairtide.ledger import Ledger
from fairtide.model.events import GangSpec, NodeEvent, PodEvent
from fairtide.model.shape import HostPort, PodTerm, Requirement, Shape, Spread

NOW_MS = 1_800_000_000_000
APP = Requirement("app", "In", ("trainer",))


def _exclusive(key, job):
    others = (Requirement("job", "Exists"), Requirement("job", "NotIn", job.values))
    return {"pod_affinity": (PodTerm(key, (job,)),), "pod_anti_affinity": (PodTerm(key, others),)}


# A pod's CPUs, of a node's 64, and its rules.
CASES = {
    "plain": (16, lambda _: {}),
    "exclusive-host": (4, lambda job: _exclusive("host", job)),
    "exclusive-rack": (16, lambda job: _exclusive("rack", job)),
    "rows-run-out": (16, lambda job: _exclusive("row", job)),
    "racks-too-small": (32, lambda job: _exclusive("rack", job)),
    "one-a-node": (16, lambda job: {"pod_anti_affinity": (PodTerm("host", (APP, job)),)}),
    "nodes-run-out": (4, lambda _: {"pod_anti_affinity": (PodTerm("host", (APP,)),)}),
    "job-spread": (16, lambda job: {"spread": (Spread("zone", selector=(APP, job)),)}),
    "app-spread": (16, lambda _: {"spread": (Spread("zone", selector=(APP,)),)}),
    "host-spread": (4, lambda _: {"spread": (Spread("host", selector=(APP,)),)}),
    "host-port": (4, lambda _: {"host_ports": (HostPort(80),)}),
}


def _cluster(jobs):
    ledger, count = Ledger(), 3 * jobs
    engine = Engine(ledger)
    nodes = [
        NodeEvent(
            time_ms=NOW_MS,
            name=f"n{n:04}",
            allocatable={"cpu": "64"},
            labels={
                "host": f"n{n}",
                "rack": f"r{n // 3}",
                "row": f"r{n // 12}",
                "zone": f"z{3 * n // count}",
            },
        )
        for n in range(count)
    ]

    def play(events=(), minutes=0):
        ledger.begin_round(ledger.round + 1, NOW_MS + ledger.round + 60_000 * minutes)
        for event in events:
            ledger.fold(event)
        return engine.decide()

    play(nodes)
    return ledger, play


def _pods(case, jobs, gangs):
    cpus, rules = CASES[case]
    for name in map("j{}".format, range(jobs)):
        shape = Shape(requests={"cpu": str(cpus)}, **rules(Requirement("job", "In", (name,))))
        for uid in (f"{name}-{member}" for member in range(8)):
            yield PodEvent(
                time_ms=NOW_MS,
                uid=uid,
                name=uid,
                shape=shape,
                labels={"app": "trainer", "job": name},
                gang=GangSpec(name, 8) if gangs else None,
            )


def _calls(case, jobs, gangs):
    """The jobs arrive; later those that still wait are due a hold, while one pod is leaving."""
    (_, play), pods = _cluster(jobs), list(_pods(case, jobs, gangs))
    with cProfile.Profile(subcalls=False) as profile:
        play(pods)
        play([replace(pods[0], version=2, terminating_ms=NOW_MS + 12 * 60_000)], minutes=11)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("case", "gangs"),
    [
        (case, gangs)
        for case in CASES
        for gangs in (False, True)
        if case != "host-port" or not gangs
    ],
)
def test_work_is_linear_in_the_number_of_jobs(case, gangs, monkeypatch):
    monkeypatch.setattr(gang_domains, "_NODES_THAT_RANK_DOMAINS", 16)  # as if the pool were large
    assert _calls(case, 100, gangs) < 2.15 * _calls(case, 50, gangs)


@pytest.mark.parametrize("case", ["exclusive-rack", "one-a-node", "job-spread", "host-spread"])
def test_no_selection_outlives_its_pods(case):
    (ledger, play), pods = _cluster(20), list(_pods(case, 20, gangs=True))
    index = ledger.pods.selectors
    kept = (index._selections, index._terms, index._users, index._families, index._anchored)
    play(pods)
    assert any(kept)
    play(replace(pod, version=2, deleted=True) for pod in pods)
    assert not any((*kept, index._unanchored, *index._pods_by_label.values()))
