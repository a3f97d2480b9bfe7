"""A story with workloads in it, whose events are those that a bridge would send."""

from msgspec.structs import replace

from fairtide.model.changes import Kind
from fairtide.model.events import GangSpec, GroupEvent, Phase
from support.stories import Story

CLUSTER = "default"


class WorkloadStory(Story):
    """All its pods are in the namespace `ml` of one cluster, unless they say otherwise."""

    def __init__(self, log, **settings):
        super().__init__(log, **settings)
        self.sent = {}

    def member(self, name, workload="", role="", cpu="1", priority=0, shape=None, **fields):
        fields = {"cluster": CLUSTER, "namespace": "ml", "workload": workload, **fields}
        event = self.pod(name, cpu, priority, **fields)
        event = replace(event, shape=replace(event.shape, role=role, **(shape or {})))
        self.sent[event.uid] = event
        return event

    def group(self, name, minimum=0, **roles):
        minimum = minimum or sum(roles.values())
        where = {"cluster": CLUSTER, "namespace": "ml"}
        return self.event(GroupEvent, name=name, minimum=minimum, roles=roles, **where)

    def of_app(self, app, name, role, **fields):
        gang = GangSpec(f"sparkapplication/{app}")
        fields = {"gang": gang, "gang_run": "run-1", "owner": app, **fields}
        return self.member(f"{app}-{name}", f"SparkApplication/{app}", role, **fields)

    def app(self, app, executors=2, driver="driver", **fields):
        """A driver of 1 core, after the placeholders for its executors, of 2 each."""
        kept = {"cpu": "2", "owner": "", "shape": {"placeholder": True}, **fields}
        return [
            self.group(f"sparkapplication/{app}", driver=1, executor=executors),
            *(self.of_app(app, f"placeholder-{n}", "executor", **kept) for n in range(executors)),
            self.of_app(app, driver, "driver", **fields),
        ]

    def executors(self, app, *numbers, **fields):
        fields = {"cpu": "2", "owner": f"{app}-driver", **fields}
        return [self.of_app(app, f"exec-{number}", "executor", **fields) for number in numbers]

    def bind(self, *events, then_s=60):
        """Play the events, bind what is then placed, and delete the placeholders handed over."""
        decisions = pending = self.play(*events, then_s=0)
        while answers := [answer for each in pending for answer in self._carry_out(each)]:
            pending = self.play(*answers, then_s=0)
            decisions = decisions + pending
        self.now_ms += then_s * 1000
        return decisions

    def _carry_out(self, decision):
        event = self.sent[decision.uid]
        if decision.reason == "handed-over":
            yield from self.gone(decision.uid)
        elif decision.kind is Kind.PLACED and decision.ready and not event.shape.placeholder:
            yield self.bound(decision.uid, decision.node)

    def bound(self, uid, node="n1"):
        return replace(self.sent[uid], node=node, phase=Phase.RUNNING, time_ms=self.now_ms)

    def gone(self, *uids):
        return [self.event(type(self.sent[u]), cluster=CLUSTER, uid=u, deleted=True) for u in uids]

    def done(self, *uids):
        return [self.end(uid, cluster=CLUSTER) for uid in uids]
