"""Rounds written out record by record, and what the checker says of them."""

from msgspec.structs import replace

from fairtide.audit.checker import Checker
from fairtide.model.changes import Decision, Hold, Kind, PodRef
from fairtide.model.events import (
    NodeEvent,
    ObjectKind,
    OutcomeEvent,
    PodEvent,
    PolicyEvent,
    SyncEvent,
)
from fairtide.model.policy import parse_policy
from fairtide.model.rows import Report
from fairtide.model.shape import (
    Shape,
)


def node(name="n", cpu="4", cluster="c", more=None, **fields):
    room = {"cpu": cpu, **(more or {})}
    return NodeEvent(time_ms=0, cluster=cluster, name=name, allocatable=room, **fields)


def pod(name, cpu="1", shape=None, **fields):
    shape = Shape(**{"requests": {"cpu": cpu}, **(shape or {})})
    return PodEvent(time_ms=0, uid=name, name=name, shape=shape, **fields)


def running(name, cpu="1", shape=None, on="n", **fields):
    return pod(name, cpu, shape, node=on, node_cluster="c", **fields)


def foreign(name, cpu, **fields):
    return pod(name, cpu, {"foreign": True}, cluster="c", node="n", **fields)


def policy(**data):
    return PolicyEvent(time_ms=0, document=parse_policy(data).document())


def synced(version=1):
    kinds = (ObjectKind.NODE, ObjectKind.POD)
    return [SyncEvent(time_ms=0, cluster="c", kind=kind, version=version) for kind in kinds]


def ref(name):
    return PodRef(name if "/" in name else f"/{name}", name)


def decision(kind, name, on, **fields):
    fields = {"round": 0, "id": "", "job": True, "cluster": "c", "plan": name, **fields}
    return Decision(kind=kind, pod=name, uid=name, node=on, queue="default", priority=0, **fields)


def placed(name, on="n", after=(), **fields):
    fields = {"ready": not after, "after": tuple(map(ref, after)), **fields}
    return decision(Kind.PLACED, name, on, **fields)


def preempted(name, claimant, on="n", reason="priority", **fields):
    fields = {"claimant": claimant and ref(claimant), "pending": True, **fields}
    return decision(Kind.PREEMPTED, name, on, reason=reason, **fields)


def held(name, **fields):
    fields = {"round": 0, "queue": "default", "priority": 0, "nodes": ("c/n",), **fields}
    return Hold(unit=f"/{name}", name=f"default/{name}", since_ms=0, **fields)


def outcome(name, decision_id, what):
    return OutcomeEvent(time_ms=0, uid=name, decision=decision_id, outcome=what)


class Rounds:
    """Numbers the changes, and leaves rows and reports aside unless they are given."""

    def __init__(self, snapshot=()):
        self.checker, self.number = Checker(snapshot), 0

    def __call__(self, events=(), changes=(), rows=(), report=None, time_ms=0, **how):
        self.number += 1
        numbered = [
            replace(change, round=self.number, id=change.id or f"{self.number}-{index}")
            if isinstance(change, Decision)
            else replace(change, round=self.number)
            for index, change in enumerate(changes)
        ]
        found = self.checker.check(
            self.number, time_ms, events, numbered, rows, report or Report(), **how
        )
        about_rows = () if report else ("but no row", "but the report")
        return "; ".join(text for text in map(str, found) if not any(x in text for x in about_rows))
