"""What one small change, or none, costs in a large pool. A figure is the CPU of whole steps."""

import random
import statistics
from itertools import count

from fairtide.model.changes import Change, Decision, Kind
from fairtide.model.events import GangSpec, PodEvent, PolicyEvent
from fairtide.model.policy import MINUTE_MS, Policy, parse_policy, to_ms
from fairtide.model.quantity import GPU
from fairtide.model.shape import Shape

from .growth import ordinary_jobs
from .pool import MAX_SETTLING_PERIODS, Cost, Pool, make_job, make_nodes
from .process import BenchError, Run

NODE_GPUS = 8
GANGS = {"alike": "members alike", "led": "with a launcher", "held": "with a launcher and a hold"}
_GPU_NODE = {"cpu": "96", "memory": "1024Gi", GPU: str(NODE_GPUS)}
_JOB_GPUS = (1, 1, 1, 1, 2, 2, 4, 8)
_WORKER = Shape(requests={"cpu": "8", "memory": "64Gi", GPU: "1"})
_LAUNCHER = Shape(requests={"cpu": "4", "memory": "16Gi"})
_HOLD_WAIT_MS = to_ms(Policy().holds.wait_minutes, MINUTE_MS)
_SEED = 1
_TURNOVERS = 30
_IDLE_ROUNDS = 10
_WEIGHTS = (100, 101, 102, 103)


class _BusyPool:
    """A full pool of GPUs, with a backlog that keeps its length and its mix.

    A job that starts is followed by one of the same queue, GPUs and age; a victim is cancelled.
    """

    def __init__(self, nodes: int, queues: int, waiting: int) -> None:
        self._chance, self._numbers = random.Random(_SEED), count()
        self._jobs: dict[str, PodEvent] = {}
        self._running: dict[str, PodEvent] = {}
        self._started: list[PodEvent] = []
        self._victims: list[str] = []
        self.pool = Pool(make_nodes(nodes, _GPU_NODE), watch=self._note)
        self._fill(nodes * NODE_GPUS, queues)
        backlog = [
            self._job(f"team-{number % queues}", self._chance.choice(_JOB_GPUS), self.pool.now_ms)
            for number in range(waiting)
        ]
        self.pool.play(backlog)
        self.pool.now_ms += _HOLD_WAIT_MS
        self.restore()

    def end_one(self) -> Cost:
        """A job of one GPU, so that at most one fits in its place."""
        small = [uid for uid, job in self._running.items() if job.shape.requests[GPU] == "1"]
        del self._running[uid := self._chance.choice(small)]
        return self.pool.play([self.pool.ending(uid)])

    def restore(self) -> None:
        for _ in range(MAX_SETTLING_PERIODS):
            cancelled = [uid for uid in self._victims if uid not in self._running]
            events = list(map(self.pool.ending, cancelled))
            for job in self._started:
                events.append(self._job(job.queue, int(job.shape.requests[GPU]), job.time_ms))
            self._started, self._victims = [], []
            if not self.pool.play(events).decisions:
                return
        raise BenchError("the pool reached no steady state")

    def _fill(self, gpus: int, queues: int) -> None:
        """Queues get unequal parts, by chance."""
        jobs = []
        while gpus:
            gpus -= (taken := min(gpus, self._chance.choice(_JOB_GPUS)))
            jobs.append(
                self._job(f"team-{self._chance.randrange(queues)}", taken, self.pool.now_ms)
            )
        self.pool.settle(jobs)
        self.pool.play(self.pool.ending(job.uid) for job in jobs if job.uid not in self._running)
        self._started, self._victims = [], []

    def _job(self, queue: str, gpus: int, time_ms: int) -> PodEvent:
        """No other asks for the same memory. Only GPUs run short."""
        number = next(self._numbers)
        cpus, memory_mib = self._chance.randint(2, 11), self._chance.randint(8 << 10, 120 << 10)
        memory = str((gpus * memory_mib << 20) + number)
        shape = Shape(requests={"cpu": str(gpus * cpus), "memory": memory, GPU: str(gpus)})
        job = make_job(number, queue, shape, time_ms)
        self._jobs[job.uid] = job
        return job

    def _note(self, change: Change) -> None:
        if isinstance(change, Decision) and change.kind is Kind.PLACED:
            self._running[change.uid] = self._jobs[change.uid]
            if change.uid in self._victims:
                self._victims.remove(change.uid)
            else:
                self._started.append(self._jobs[change.uid])
        elif isinstance(change, Decision):
            del self._running[change.uid]
            self._victims.append(change.uid)


def measure_turnover(nodes: int, queues: int, waiting: int) -> Run:
    """An ending may also start nothing, as on a held node, or lead to a preemption."""
    busy, costs = _BusyPool(nodes, queues, waiting), []
    for _ in range(_TURNOVERS):
        costs.append(busy.end_one())
        busy.restore()
        if busy.pool.waiting != waiting:
            raise BenchError(f"{busy.pool.waiting:,} jobs wait, not {waiting:,}")
    one_for_one = [cost for cost in costs if cost.placed == cost.decisions == 1]
    if not one_for_one:
        raise BenchError("no ending let just one job start")
    return Run(
        figures={"step_cpu_s": _mean_cpu_s(one_for_one), "any_cpu_s": _mean_cpu_s(costs)},
        work=sum(costs, Cost()).work()
        | {"one for one": len(one_for_one), "waiting": waiting, "holds": len(busy.pool.holds)},
    )


def measure_idle(kind: str, members: int) -> Run:
    """The gang needs three quarters of the GPUs, and other queues hold three tenths.

    Its members are `alike`, or it is `led` by a launcher with no GPU. If `held`, it is also within
    its queue's entitlement, but the others can't be preempted, so it has a hold.
    """
    nodes = -(-members * 4 // (3 * NODE_GPUS))
    queues = {"training": {"weight": 100}} | {f"team-{number}": {} for number in range(10)}
    rules = {"queues": queues, "priority_classes": {"service": {"preemptible": False}}}
    pool = Pool([_policy_event(rules)] * (kind == "held") + make_nodes(nodes, _GPU_NODE))
    service = Shape(requests=_WORKER.requests, priority_class="service")
    others = range(members, members + nodes * NODE_GPUS * 3 // 10)
    pool.settle(make_job(number, f"team-{number % 10}", service) for number in others)
    shapes = [_WORKER if kind == "alike" else _LAUNCHER] + [_WORKER] * (members - 1)
    gang = GangSpec("large", members)
    pool.settle(
        make_job(number, "training", shape, pool.now_ms, gang=gang)
        for number, shape in enumerate(shapes)
    )
    pool.now_ms += _HOLD_WAIT_MS
    pool.settle([])
    costs = [pool.play([]) for _ in range(_IDLE_ROUNDS)]
    if pool.waiting != members or any(cost.decisions for cost in costs):
        raise BenchError(f"the rounds weren't idle, or {pool.waiting:,} of {members:,} pods wait")
    work = sum(costs, Cost()).work() | {"waiting": members, "holds": len(pool.holds)}
    return Run(figures={"step_cpu_s": _mean_cpu_s(costs)}, work=work)


def measure_weight(nodes: int, pods: int) -> Run:
    """One of an ordinary pool's queues gains a hundredth, three times."""
    jobs = list(ordinary_jobs(pods))
    queues = {job.queue: {"weight": _WEIGHTS[0]} for job in jobs}
    pool = Pool([_policy_event({"queues": queues}), *make_nodes(nodes)])
    pool.settle(jobs)
    costs = []
    for weight in _WEIGHTS[1:]:
        queues[jobs[0].queue] = {"weight": weight}
        costs.append(pool.play([_policy_event({"queues": queues}, pool.now_ms)]))
        pool.settle([])
    work = sum(costs, Cost()).work() | {"waiting": pool.waiting}
    return Run(figures={"step_cpu_s": _mean_cpu_s(costs)}, work=work)


def _policy_event(rules: dict, time_ms: int = 1) -> PolicyEvent:
    return PolicyEvent(time_ms=time_ms, document=parse_policy(rules).document())


def _mean_cpu_s(costs: list[Cost]) -> float:
    return statistics.mean(cost.step_cpu_s for cost in costs)
