"""A scheduler under a clock of the test's, for the tests of the audit commands."""

import json

from fairtide.model.changes import Decision
from fairtide.model.events import NodeEvent, Outcome, OutcomeEvent, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import Scheduler
from support.command import in_process
from support.pools import fairtide, send, settle

START_MS = 1_800_000_000_000  # 2027-01-15T08:00:00Z


class Story:
    def __init__(self, log, start_ms=START_MS, **settings):
        self.log, self.now_ms, self.steps = log, start_ms, []
        self.scheduler = Scheduler(log, lambda: self.now_ms, **settings)

    def event(self, kind_, **fields):
        return kind_(**{"source": "test", "time_ms": self.now_ms, **fields})

    def policy(self, **keys):
        return self.event(PolicyEvent, source="ops", document=parse_policy(keys).document())

    def node(self, name="n1", cpu="4", **fields):
        return self.event(NodeEvent, name=name, allocatable={"cpu": cpu}, **fields)

    def pod(self, name, cpu="1", priority=0, foreign=False, limit_s=0, **fields):
        shape = Shape(
            requests={"cpu": cpu}, priority=priority, foreign=foreign, time_limit_seconds=limit_s
        )
        return self.event(PodEvent, **{"uid": name, "name": name, "shape": shape, **fields})

    def end(self, uid, **fields):
        return self.event(PodEvent, uid=uid, **{"phase": Phase.SUCCEEDED, **fields})

    def answer(self, decision, outcome=Outcome.STOPPED):
        cluster = "" if decision.job else decision.cluster
        about = {"cluster": cluster, "uid": decision.uid, "decision": decision.id}
        return self.event(OutcomeEvent, outcome=outcome, **about)

    def play(self, *events, then_s=60):
        """Returns the decisions that follow, and moves the clock on."""
        send(self.log, *events)
        steps = settle(self.scheduler)
        self.steps += steps
        self.now_ms += then_s * 1000
        return [each for step in steps for each in step.changes if isinstance(each, Decision)]

    def snapshot(self):
        """Play rounds until one has a snapshot, and return its number."""
        while True:
            self.play(self.end("nobody"), then_s=1)
            if self.steps[-1].record.snapshot:
                return self.steps[-1].record.number

    def claim_across_a_snapshot(self, name="urgent"):
        """A placement, a snapshot, and only then its `Ready`. Returns the snapshot's round."""
        self.play(self.node(), self.pod(f"low-{name}", "4"))
        victim, _ = self.play(self.pod(name, "4", priority=9), then_s=1)
        self.play(self.end("nobody"), then_s=1)
        number = self.snapshot()
        self.play(self.answer(victim))
        self.play(self.end(name), self.end(f"low-{name}"))
        return number


def answer_of(*arguments):
    run = in_process if "--log" in arguments else fairtide
    result = run(*arguments, "--output", "json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)
