"""Pools with gangs, devices, flavors and holds: a log's rows, its ledger and Redis all agree."""

from collections import Counter

import pytest
from msgspec.structs import replace

from fairtide.log.rounds import RoundReader
from fairtide.model.changes import Decision, Kind
from fairtide.model.events import object_id
from fairtide.processors.replica import Replica
from fairtide.views.log_query import LogQuery
from fairtide.views.records.rounds import RoundOrder
from fairtide.views.records.usage import Grouping
from support.memory_log import MemoryLog
from support.random_cluster import random_case
from support.random_cluster_log import record_case
from support.views import unstamped


@pytest.mark.parametrize("seed", range(16))
def test_redis_and_the_log_answer_alike(views, seed):
    log = views.cluster.log = MemoryLog()
    record_case(random_case(seed), log, views.step, min_snapshot_work=30)
    live, past, replica = views.query, LogQuery(log), Replica(log)
    replica.catch_up()

    def same(method, *arguments, **named):
        answers = [getattr(query, method)(*arguments, **named) for query in (live, past)]
        assert unstamped(answers[0]) == unstamped(answers[1]), (method, arguments)
        return answers[1]

    same("queues")
    same("node_map", devices=True)
    same("rounds", 1000, order=RoundOrder.PREEMPTED)
    for each in same("rounds", 1000).rounds:
        same("round", each.number)
    for row in replica.state.ledger.node_rows():
        answer = past.nodes(id_ := object_id(row.cluster, row.name))
        assert (answer.nodes[0].available, answer.nodes[0].pods) == (row.available, row.pods)
        assert live.nodes(id_).detail == answer.detail
        assert Counter(pod.state for pod in answer.detail.pods) == row.pods
        assert all(0 <= each.used + each.free <= 1 for each in answer.detail.devices)
        named = {(user.id, each.name) for each in answer.detail.devices for user in each.pods}
        listed = {each.name for each in answer.detail.devices}
        assert named >= {(p.id, name) for p in answer.detail.pods for name in listed & {*p.devices}}
        if holder := answer.detail.holder:
            assert past.steps(holder) if "/gang/" not in holder else past.members(holder).total
    assert replace(past.nodes(), nodes=(), stamp=0) == replace(live.nodes(), nodes=(), stamp=0)

    split = same("usage", by=list(Grouping))
    assert all(row.namespace for row in split.rows)
    plain = {name: each for name, each in same("usage").total.hours.items() if "@" not in name}
    assert split.total.hours == plain

    changes = [change for whole in RoundReader(log).read() for change in whole.changes()]
    stops = [c for c in changes if isinstance(c, Decision) and c.kind is not Kind.PLACED]
    preempted = {each.pod_id for each in stops if each.kind is Kind.PREEMPTED}
    assert {pod.id for pod in same("preempted", limit=200).pods} == preempted
    for pod in past.search(limit=200).pods:
        steps = same("steps", pod.id).steps
        assert (steps[-1].state, steps[-1].node) == (pod.state, pod.node)
        assert [(step.round, step.reason) for step in steps if step.reason] == [
            (each.round, each.reason) for each in stops if each.pod_id == pod.id
        ]
