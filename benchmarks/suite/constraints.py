"""Jobs of eight pods, with the constraints that operators write for them.

Four pods fill a node and two nodes make a rack. There are 12 nodes for every 5 jobs, so all fit.
Plain pods have the same labels and requests. The figure is the CPU of all steps from the jobs'
arrival until nothing more is decided.
"""

from collections.abc import Callable

from msgspec.structs import replace

from fairtide.model import shape as shapes  # 0.1.0 runs this too, and has no preferences
from fairtide.model.events import GangSpec, NodeEvent, PodEvent
from fairtide.model.shape import (
    NodeTerm,
    PodTerm,
    Requirement,
    Shape,
    Spread,
)

from .pool import HOSTNAME, Pool, make_job, make_nodes
from .process import BenchError, Run

PODS_A_JOB = 8
RACK = "example.com/rack"
ZONE = "topology.kubernetes.io/zone"
JOB = "jobset.sigs.k8s.io/job-key"
_ZONES = 3
_QUEUES = 3  # with more taking turns, no two pods of a job would meet on a node anyway
_REQUESTS = {"cpu": "8", "memory": "32Gi"}
_OF_THE_APP = Requirement("app", "In", ("trainer",))
_FIRST_ZONE = NodeTerm((Requirement(ZONE, "In", ("zone-0",)),))


def _exclusive(of_the_job: Requirement) -> dict:
    """JobSet's terms: all of a job in one rack, and no other job there. Every pod has them."""
    of_another = Requirement(JOB, "Exists"), Requirement(JOB, "NotIn", of_the_job.values)
    return {
        "pod_affinity": (PodTerm(RACK, (of_the_job,), namespace_selector=()),),
        "pod_anti_affinity": (PodTerm(RACK, of_another, namespace_selector=()),),
    }


def _prefer(weight: int, key: str, *selector: Requirement) -> dict:
    return {"preferred_pods": (shapes.PreferredPods(weight, PodTerm(key, selector)),)}


CASES: dict[str, Callable[[Requirement], dict]] = {
    "plain": lambda _: {},
    "exclusive": _exclusive,
    "job-anti-affinity": lambda job: {
        "pod_anti_affinity": (PodTerm(HOSTNAME, (_OF_THE_APP, job)),)
    },
    "job-spread": lambda job: {"spread": (Spread(ZONE, selector=(_OF_THE_APP, job)),)},
    "app-spread": lambda _: {"spread": (Spread(ZONE, selector=(_OF_THE_APP,)),)},
    "prefer-zone": lambda _: {"preferred_nodes": (shapes.PreferredNodes(100, _FIRST_ZONE),)},
    "prefer-job-apart": lambda job: _prefer(-100, HOSTNAME, _OF_THE_APP, job),
    "prefer-job-near": lambda job: _prefer(100, RACK, _OF_THE_APP, job),
    "prefer-app-apart": lambda _: _prefer(-100, HOSTNAME, _OF_THE_APP),
    "prefer-job-spread": lambda job: {
        "preferred_spread": tuple(
            Spread(key, selector=(_OF_THE_APP, job)) for key in (ZONE, HOSTNAME)
        )
    },
}


def nodes_for(jobs: int) -> list[NodeEvent]:
    return [
        replace(
            node, labels=node.labels | {RACK: f"rack-{n // 2}", ZONE: f"zone-{n // 2 % _ZONES}"}
        )
        for n, node in enumerate(make_nodes(2 * -(-jobs * 6 // 5)))
    ]


def pods_of(case: str, jobs: int, gangs: bool) -> list[PodEvent]:
    pods = []
    for job in range(jobs):
        key = f"job-{job}"
        shape = Shape(requests=_REQUESTS, **CASES[case](Requirement(JOB, "In", (key,))))
        more = {
            "labels": {"app": "trainer", JOB: key},
            "gang": GangSpec(key, PODS_A_JOB) if gangs else None,
        }
        numbers = range(job * PODS_A_JOB, (job + 1) * PODS_A_JOB)
        pods += [make_job(number, f"team-{job % _QUEUES}", shape, **more) for number in numbers]
    return pods


def measure(case: str, jobs: int, gangs: bool, room: int = 1) -> Run:
    """With `room`, there are nodes for so many times the jobs."""
    pods = pods_of(case, jobs, gangs)
    cost = Pool(nodes_for(jobs * room)).settle(pods)
    if cost.placed != len(pods):
        raise BenchError(f"{cost.placed:,} of {len(pods):,} pods were placed")
    return Run(figures={"step_cpu_s": cost.step_cpu_s}, work=cost.work())
