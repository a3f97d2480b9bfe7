"""A submitter that runs its jobs where it is told, and judges what it is told.

It does no I/O and knows nothing of the ledger: `hear` takes the SDK's rounds, and `due` gives the
events to send. The chaos run and the fault simulation share it.
"""

import heapq
from collections import Counter
from dataclasses import dataclass
from itertools import count

from fairtide.model.events import (
    GangSpec,
    NodeEvent,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    PolicyEvent,
)
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Shape

NODE_CPUS = 4
QUEUES = ("a", "b")
# Short enough for one job to be preempted several times.
POLICY = {"preemption": {"backoff_seconds": 0.5, "max_backoff_seconds": 2}}


@dataclass
class Job:
    cpus: int
    run_ms: int
    placement: str = ""  # the decision in force
    node: str = ""  # while it runs
    stopping: bool = False
    finished: bool = False


def _is_ours(decision):
    """A pool may also hold a cluster's pods, and jobs in other namespaces."""
    return decision.job and decision.pod.startswith("default/")


class Submitter:
    def __init__(self, rng, nodes, longest_run_ms):
        self.rounds = []
        self.jobs = {}
        self.unfinished = 0
        self.counts = Counter()
        self._rng = rng
        self._longest_run_ms = longest_run_ms
        self._used = {f"n{index}": 0 for index in range(nodes)}
        self._decision_ids = set()
        self._agenda = []
        self._order = count()

    @property
    def next_due_ms(self):
        return self._agenda[0][0] if self._agenda else None

    def cluster(self, now_ms):
        policy = PolicyEvent(time_ms=now_ms, version=1, document=parse_policy(POLICY).document())
        common = {"time_ms": now_ms, "version": 1, "allocatable": {"cpu": str(NODE_CPUS)}}
        return [policy, *(NodeEvent(name=name, **common) for name in self._used)]

    def submit(self, now_ms):
        """The events of a new job or gang, which fits on two nodes."""
        rng, name = self._rng, f"j{len(self.jobs)}"
        size = rng.choice((1, 1, 1, 2, 3))
        cpus = rng.randint(1, NODE_CPUS if size == 1 else NODE_CPUS // 2)
        run_ms = rng.randint(1, self._longest_run_ms)
        common = {
            "time_ms": now_ms,
            "version": 1,
            "queue": rng.choice(QUEUES),
            "shape": Shape(requests={"cpu": str(cpus)}, priority=rng.choice((0, 0, 5, 10))),
            "gang": GangSpec(name, size) if size > 1 else None,
        }
        uids = [f"{name}-{index}" for index in range(size)]
        self.jobs.update((uid, Job(cpus, run_ms)) for uid in uids)
        self.unfinished += size
        self.counts["gangs"] += size > 1
        return [PodEvent(uid=uid, name=uid, **common) for uid in uids]

    def hear(self, round_, now_ms):
        last = self.rounds[-1].number if self.rounds else 0
        assert round_.number > last, f"round {round_.number} came after round {last}"
        self.rounds.append(round_)
        for decision in filter(_is_ours, round_.decisions):
            assert decision.id not in self._decision_ids, f"{decision.id} was repeated"
            self._decision_ids.add(decision.id)
            self.counts[decision.kind.value] += 1
            self._note(decision, self.jobs[decision.uid], now_ms)
        for decision in filter(_is_ours, round_.starts):
            self._start(decision, self.jobs[decision.uid], now_ms)

    def due(self, now_ms):
        """End the jobs whose time has come, and return the events that say so."""
        events = []
        while self._agenda and self._agenda[0][0] <= now_ms:
            _, _, decision = heapq.heappop(self._agenda)
            job, common = self.jobs[decision.uid], {"time_ms": now_ms, "uid": decision.uid}
            if decision.pending:
                events.append(OutcomeEvent(decision=decision.id, outcome=Outcome.STOPPED, **common))
                job.placement, job.stopping = "", False
            elif job.placement == decision.id and not job.stopping:
                events.append(PodEvent(version=2, phase=Phase.SUCCEEDED, **common))
                job.finished = True
                self.unfinished -= 1
            else:
                continue
            if job.node:
                self._used[job.node] -= job.cpus
                job.node = ""
        return events

    def _note(self, decision, job, now_ms):
        what = f"round {decision.round} {decision.kind} {decision.uid}"
        if decision.kind == "placed":
            assert not job.finished, f"{what}, which had finished"
            assert not job.placement, f"{what}, which already had placement {job.placement}"
            job.placement = decision.id
            self.counts["claims"] += not decision.ready
        elif not job.finished:
            assert job.placement, f"{what}, whose placement was never heard of"
            if decision.pending:
                job.stopping = True
                self._plan(now_ms + self._rng.randint(0, self._longest_run_ms // 10), decision)
            else:
                assert not job.node, f"{what} as if it hadn't started"
                job.placement = ""

    def _start(self, decision, job, now_ms):
        assert job.placement == decision.id, f"{decision.id} started, though it isn't in force"
        assert not job.node, f"{decision.uid} was started twice"
        job.node = decision.node
        self._used[job.node] += job.cpus
        assert self._used[job.node] <= NODE_CPUS, f"{decision.id} overbooked node {job.node}"
        self._plan(now_ms + job.run_ms, decision)

    def _plan(self, time_ms, decision):
        heapq.heappush(self._agenda, (time_ms, next(self._order), decision))
