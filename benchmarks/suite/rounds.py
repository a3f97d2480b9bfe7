"""Rounds that both schedulers are given: a fill, a steady pool, and a new queue's preemption.

Nodes have 32 CPUs, every job takes one, and all queues weigh the same.
"""

import statistics
from collections import defaultdict
from dataclasses import dataclass

from fairtide.model.shape import Shape

from .pool import NODE_CPUS, PERIOD_S, SMALL, Cost, Pool, make_job, make_nodes
from .process import Run

_QUEUES = [f"team-{number}" for number in range(10)]
_CHANGING_PER_QUEUE = 10
_STEADY_ROUNDS = 5
_FOR_EVER_S = 10**6


@dataclass(frozen=True)
class Batch:
    """Jobs that are alike."""

    queue: str
    count: int
    submit_s: int = 0
    run_s: int = _FOR_EVER_S
    shape: Shape = SMALL
    gang: bool = False


@dataclass(frozen=True)
class Script:
    """Round n is n periods in. Only jobs that start in round 0 may end."""

    nodes: int
    batches: list[Batch]
    timed: range  # rounds; a run's figure is their median, and its work their sum


def _filling(nodes: int, queues: list[str], spare: int = 0) -> list[Batch]:
    each, over = divmod(nodes * NODE_CPUS, len(queues))
    return [Batch(queue, each + (index < over) - spare) for index, queue in enumerate(queues)]


def _fill(nodes: int) -> Script:
    return Script(nodes, _filling(nodes, _QUEUES), range(1))


def _steady(nodes: int) -> Script:
    """Before each round 100 jobs end and 100 arrive, so no queue leaves its fair share."""
    timed = range(1, _STEADY_ROUNDS + 1)
    batches = _filling(nodes, _QUEUES, spare=_CHANGING_PER_QUEUE * len(timed))
    for number in timed:
        time_s = number * PERIOD_S - 1
        batches += [Batch(queue, _CHANGING_PER_QUEUE, run_s=time_s) for queue in _QUEUES]
        batches += [Batch(queue, _CHANGING_PER_QUEUE, submit_s=time_s) for queue in _QUEUES]
    return Script(nodes, batches, timed)


def _preempt(nodes: int, incumbents: list[str] = _QUEUES) -> Script:
    """The newcomer asks for the whole cluster, and is due an equal part."""
    newcomer = Batch("newcomer", nodes * NODE_CPUS, submit_s=PERIOD_S - 1)
    return Script(nodes, [*_filling(nodes, incumbents), newcomer], range(1, 2))


SCRIPTS = {
    "fill": _fill,
    "steady": _steady,
    "preempt": _preempt,
    "preempt-one": lambda nodes: _preempt(nodes, _QUEUES[:1]),
}


def measure(name: str, nodes: int) -> Run:
    script = SCRIPTS[name](nodes)
    pool, ends, costs, jobs = Pool(make_nodes(nodes)), defaultdict(list), [], 0
    for number in range(script.timed.stop):
        events = list(map(pool.ending, ends[number]))
        for batch in script.batches:
            if _round_at(batch.submit_s) == number:
                numbers = range(jobs, jobs := jobs + batch.count)
                arrivals = [make_job(n, batch.queue, batch.shape, pool.now_ms) for n in numbers]
                if batch.run_s != _FOR_EVER_S:
                    ends[_round_at(batch.run_s)] += [job.uid for job in arrivals]
                events += arrivals
        costs.append(pool.play(events))
    costs = costs[script.timed.start :]
    return Run(
        figures={
            key: statistics.median(getattr(cost, key) for cost in costs)
            for key in ("decide_s", "step_s", "step_cpu_s")
        },
        work=sum(costs, Cost()).work(),
    )


def _round_at(time_s: int) -> int:
    return -(-time_s // PERIOD_S)
