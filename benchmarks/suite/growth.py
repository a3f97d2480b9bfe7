"""How cost grows with size: an ordinary pool, the hard cases, and a waiting pod's memory.

A case is a function of the number of nodes. Its figure is the CPU time of all steps: taking in the
nodes, taking in and placing the jobs, and five rounds before each of which one job a node ends.
"""

import gc
import random
from collections.abc import Iterator

import psutil

from fairtide.model.events import GangSpec, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import PodTerm, Requirement, Shape

from .pool import HOSTNAME, NODE_CPUS, SMALL, Pool, make_job, make_nodes
from .process import BenchError, Run

ORDINARY_PODS_A_NODE = 20
_SEED = 1
_CHURN_ROUNDS = 5
_MEMORY_BATCH = 1_000  # small, so that what a round frees again hardly shows
_SHAPES = [Shape(requests={"cpu": f"{500 + 20 * n}m", "memory": "4Gi"}) for n in range(50)]


def ordinary_jobs(count: int, first: int = 0) -> Iterator[PodEvent]:
    """Of 20 queues and 50 shapes, asking for one CPU on average."""
    chance = random.Random(_SEED + first)
    for number in range(first, first + count):
        yield make_job(number, f"team-{chance.randrange(20)}", chance.choice(_SHAPES))


def _own_shapes(nodes: int) -> Iterator[PodEvent]:
    """About two thirds of them fit."""
    chance = random.Random(_SEED)
    for number, kib in enumerate(chance.sample(range(100 << 10, 20 << 20), NODE_CPUS * nodes)):
        shape = Shape(requests={"cpu": f"{chance.randint(100, 3000)}m", "memory": f"{kib}Ki"})
        yield make_job(number, f"team-{number % 10}", shape)


def _many_queues(nodes: int) -> Iterator[PodEvent]:
    """As many queues as nodes."""
    return (make_job(number, f"team-{number % nodes}", SMALL) for number in range(40 * nodes))


def _large_gangs(nodes: int) -> Iterator[PodEvent]:
    """Forty gangs, each with as many members as there are nodes."""
    for number in range(40 * nodes):
        gang = number // nodes
        yield make_job(number, f"team-{gang % 10}", SMALL, gang=GangSpec(f"gang-{gang}", nodes))


def _anti_affinity(nodes: int) -> Iterator[PodEvent]:
    """Ten applications, each wanting more nodes to itself than there are."""
    terms = [PodTerm(HOSTNAME, (Requirement("app", "In", (f"app-{n}",)),)) for n in range(10)]
    shapes = [Shape(requests=SMALL.requests, pod_anti_affinity=(term,)) for term in terms]
    for number in range(15 * nodes):
        app = number % 10
        yield make_job(number, f"team-{app}", shapes[app], labels={"app": f"app-{app}"})


CASES = {
    "scaling": lambda nodes: ordinary_jobs(ORDINARY_PODS_A_NODE * nodes),
    "shapes": _own_shapes,
    "queues": _many_queues,
    "gangs": _large_gangs,
    "anti-affinity": _anti_affinity,
    "backlog": lambda nodes: ordinary_jobs((NODE_CPUS + 100) * nodes),
}


def measure(name: str, nodes: int) -> Run:
    pool = Pool([])
    filling = [pool.play(make_nodes(nodes)), pool.play(CASES[name](nodes))]
    waiting = pool.waiting
    churn = [
        pool.play([pool.ending(pool.placed.popleft()) for _ in range(nodes)])
        for _ in range(_CHURN_ROUNDS)
    ]
    costs = filling + churn
    return Run(
        figures={
            "step_cpu_s": sum(cost.step_cpu_s for cost in costs),
            "churn_cpu_s": sum(cost.step_cpu_s for cost in churn),
        },
        work={
            "placed": sum(cost.placed for cost in costs),
            "preempted": sum(cost.preempted for cost in costs),
            "waiting when filled": waiting,
        },
    )


def measure_priorities(pods: int) -> Run:
    """Each pod has a priority of its own. Half of them fill the pool, and then the others come."""
    priorities = random.Random(_SEED).sample(range(10 * pods), pods)
    requests = {"cpu": str(NODE_CPUS // 4), "memory": "4Gi"}
    jobs = [
        make_job(number, f"team-{number % 10}", Shape(requests=requests, priority=priority))
        for number, priority in enumerate(priorities)
    ]
    pool = Pool(make_nodes(pods // 8))
    filling, preempting = pool.settle(jobs[: pods // 2]), pool.settle(jobs[pods // 2 :])
    cost = filling + preempting
    return Run(
        figures={"step_cpu_s": cost.step_cpu_s, "fill_cpu_s": filling.step_cpu_s},
        work=cost.work() | {"waiting": pool.waiting},
    )


def measure_waiting(pods: int) -> Run:
    """The growth of resident memory while jobs queue for a full node."""
    policy = parse_policy({"preemption": {"mode": "none"}})
    whole = make_job(pods, "incumbent", Shape(requests={"cpu": str(NODE_CPUS)}))
    pool = Pool([PolicyEvent(time_ms=1, document=policy.document()), *make_nodes(1), whole])
    before = _resident_bytes()
    for first in range(0, pods, _MEMORY_BATCH):
        pool.play(ordinary_jobs(min(_MEMORY_BATCH, pods - first), first))
    if pool.waiting != pods:
        raise BenchError(f"{pool.waiting:,} of {pods:,} pods wait")
    return Run(figures={"pod_bytes": (_resident_bytes() - before) / pods}, work={"waiting": pods})


def _resident_bytes() -> int:
    gc.collect()
    return psutil.Process().memory_info().rss
