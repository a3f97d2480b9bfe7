"""Follows advice to the letter, from its JSON, on a copy of a pool. It shares no code with it."""

import json
from itertools import count

from msgspec.structs import replace

from fairtide.core import Core
from fairtide.model.changes import Decision, Kind, Ready
from fairtide.model.events import (
    BudgetEvent,
    ControlEvent,
    GroupEvent,
    Mode,
    NodeEvent,
    Outcome,
    OutcomeEvent,
    Phase,
    PolicyEvent,
)
from fairtide.model.quantity import parse_quantity
from fairtide.model.rows import PodState
from fairtide.model.shape import Toleration

_RESUBMITTING = {
    *("resubmit", "ask-for", "tolerate", "drop-selector", "drop-constraint"),
    *("set-time-limit", "use-queue"),
}
_DROPPED = {
    "priority": {"priority": 0, "priority_class": ""},
    "never-preempts": {"never_preempts": False},
}
_ROUNDS_TO_SETTLE = 12


def _refuse(event, error):
    raise AssertionError(f"{event} was rejected: {error}")


class Follower:
    """Its cluster answers each decision in a second, and nothing else happens there."""

    def __init__(self, snapshot, pod_id):
        self.core, self.pod_id, self.started = Core(snapshot), pod_id, False
        self.ledger, self.serial, self.deadline_ms = self.core.ledger, count(), None
        self.budgets = [each for each in snapshot if isinstance(each, BudgetEvent)]
        self.policy = json.loads(self.ledger.policy.full_document())
        self.alive = {each for each, _ in self.ledger.syncs if not self.ledger.is_closed(each)}
        self.alive &= {node.cluster for node in self.ledger.nodes.values() if node.bridged}
        self.outbox = []
        for pod in self.ledger.pods.values():
            if pod.node and pod.presence.name != "STUCK":
                self._answer(pod)

    def starts(self, steps):
        self._change_pods(steps)
        for step in steps:
            self._operate(step)
        if any(step["action"] in ("raise-limit", "set-policy") for step in steps):
            self.outbox.insert(0, PolicyEvent(time_ms=0, document=json.dumps(self.policy)))
        self._settle()
        for each in steps[-1].get("pods", ()):
            if pod := self.ledger.pods.get(each["id"]):
                self._send(pod.event, phase=Phase.SUCCEEDED)
            self._settle()
        while steps[-1]["action"] == "wait-for-turn" and not self.started and self._end_oldest():
            self._settle()
        until_ms = steps[-1].get("until_ms") or 0
        while not self.started and self.deadline_ms and self.deadline_ms <= until_ms:
            self._settle(self.deadline_ms)
        return self.started

    def _end_oldest(self):
        """One at a time, and for as long as it takes: the step's count is only a rough one."""
        gang = self.ledger.pods[self.pod_id].gang
        running = [p for p in self.ledger.pods.values() if p.queue and p.state is PodState.RUNNING]
        others = [pod for pod in running if not (gang and pod.gang is gang)]
        for pod in sorted(others, key=lambda pod: (pod.since_ms, pod.id))[:1]:
            self._send(pod.event, phase=Phase.SUCCEEDED)
        return bool(others)

    def _send(self, event, **fields):
        self.outbox.append(replace(event, version=0, **fields))

    def _create(self, like):
        uid, now_ms = f"{like.uid}+{next(self.serial)}", self.ledger.now_ms + 1000
        fresh = {"node": "", "phase": Phase.PENDING, "started_ms": 0, "devices": ()}
        self._send(like, uid=uid, time_ms=now_ms, created_ms=now_ms, **fresh)
        return f"{like.cluster}/{uid}"

    def _change_pods(self, steps):
        pod, actions = self.ledger.pods[self.pod_id], {step["action"] for step in steps}
        members = [
            each
            for each in self.ledger.pods.values()
            if each is pod or (pod.gang and each.gang is pod.gang)
            if each.state is PodState.WAITING and not each.event.terminating_ms
        ]
        for each in members if actions & _RESUBMITTING else ():
            self._send(each.event, deleted=True)
        for each in members:
            event = each.event
            for step in steps:
                event = _edited(event, step)
            if actions & _RESUBMITTING:
                new_id = self._create(event)
                self.pod_id = new_id if each is pod else self.pod_id
            elif event != each.event:
                self._send(event)
            for step in steps if each is pod else ():
                for _ in range(step["count"] if step["action"] == "add-members" else 0):
                    self._create(event)
        self.where = {"cluster": pod.event.cluster, "namespace": pod.event.namespace}

    def _operate(self, step):
        match step["action"]:
            case "uncordon":
                for node_id in step["nodes"]:
                    self._send(self.ledger.nodes[node_id], cordoned=False)
            case "add-nodes":
                for _ in range(step["count"]):
                    self._add_node(step)
            case "raise-limit":
                self.policy["queues"][step["queue"]]["limit"][step["resource"]] = step["limit"]
            case "set-policy":
                section = self.policy
                for name in step["key"][:-1]:
                    section = section[name]
                section[step["key"][-1]] = step["value"]
            case "allow-disruptions":
                by_id = {f"{b.cluster}/{b.namespace}/{b.name}": b for b in self.budgets}
                self._send(by_id[step["budget"]], disruptions_allowed=step["count"])
            case "resume":
                self._send(ControlEvent(time_ms=0, mode=Mode.RUNNING))
            case "create-group":
                group = GroupEvent(time_ms=0, name=step["name"], minimum=step["minimum"])
                self._send(group, **self.where)

    def _add_node(self, step):
        name, cluster = f"new-{next(self.serial)}", step["cluster"]
        bridged = any(n.bridged for n in self.ledger.nodes.values() if n.cluster == cluster)
        bare = NodeEvent(
            time_ms=0, cluster=cluster, name=name, labels=step["labels"], bridged=bridged
        )
        like = self.ledger.nodes.get(step["like"], bare)
        labels = like.labels | {"kubernetes.io/hostname": name}
        self._send(like, name=name, labels=labels, allocatable=step["allocatable"], cordoned=False)

    def _settle(self, at_ms=0):
        for _ in range(0 if self.started else _ROUNDS_TO_SETTLE):
            now_ms = max(at_ms, self.ledger.now_ms + 1000)
            syncs = [each for each in self.ledger.syncs.values() if each.cluster in self.alive]
            events = [*(replace(each, time_ms=now_ms) for each in syncs), *self.outbox]
            result, self.outbox = self.core.run_round(now_ms, events, _refuse), []
            self.deadline_ms = result.next_deadline_ms
            decided = [each for each in result.changes if isinstance(each, Decision | Ready)]
            self.started |= any(
                each.pod_id == self.pod_id and _lets_start(each) for each in decided
            )
            for pod_id in dict.fromkeys(each.pod_id for each in decided):
                self._answer(self.ledger.pods[pod_id])
            is_due = self.deadline_ms and self.deadline_ms <= now_ms + 1000
            if self.started or not (self.outbox or is_due):
                return

    def _answer(self, pod):
        event, now_ms = pod.event, self.ledger.now_ms + 1000
        is_stopped = pod.state in (PodState.PREEMPTED, PodState.WITHDRAWN)
        if event.terminating_ms and pod.node:
            self._send(event, deleted=True)
        elif is_stopped and event.cluster and event.node:
            self._send(event, deleted=True)
            if event.owner and pod.state is PodState.PREEMPTED:
                self._create(event)
        elif is_stopped:
            about = {"cluster": event.cluster, "uid": event.uid, "decision": pod.ending}
            self.outbox.append(OutcomeEvent(time_ms=now_ms, outcome=Outcome.STOPPED, **about))
        elif pod.state is PodState.PLACED and not event.shape.placeholder:
            self._send(event, node=pod.node.name, phase=Phase.RUNNING, started_ms=now_ms)


def _lets_start(change):
    return isinstance(change, Ready) or (change.kind is Kind.PLACED and change.ready)


def _edited(event, step):
    shape, fields = event.shape, {}
    match step["action"]:
        case "use-queue":
            return replace(event, queue=step["queue"])
        case "drop-constraint" if step["constraint"] == "uniform-label":
            return replace(event, gang=replace(event.gang, uniform_label=""))
        case "drop-constraint":
            name = step["constraint"]
            fields = _DROPPED.get(name, {name.replace("-", "_"): ()})
        case "ask-for":
            most = step["requests"].items()
            asked = {name: parse_quantity(text) for name, text in shape.requests.items()}
            less = {name: text for name, text in most if parse_quantity(text) < asked.get(name, 0)}
            fields = {"requests": shape.requests | less}
        case "tolerate":
            fields = {"tolerations": (*shape.tolerations, Toleration(**step["taint"]))}
        case "drop-selector":
            kept = {k: v for k, v in shape.node_selector.items() if k != step["label"]}
            fields = {"node_selector": kept}
        case "set-time-limit":
            fields = {"time_limit_seconds": step["seconds"]}
        case "remove-gates":
            fields = {"blockers": [b for b in shape.blockers if b.reason != "scheduling-gated"]}
            fields["blockers"] = tuple(fields["blockers"])
    return replace(event, shape=replace(shape, **fields))
