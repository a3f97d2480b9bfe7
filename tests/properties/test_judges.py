"""The judges of the random clusters can fail: each objects to a round that was made worse."""

from fairtide.audit.checker import Checker
from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.changes import Kind
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.shape import Shape
from support.random_cluster_judge import needless_victims, overlooked_room


def node(cpu):
    return NodeEvent(time_ms=0, name="n", allocatable={"cpu": str(cpu)})


def job(name, priority=0, **fields):
    shape = Shape(requests={"cpu": "1"}, priority=priority)
    return PodEvent(time_ms=0, uid=name, name=name, shape=shape, **fields)


def decided_on_one_cpu(pods, *, judged_on):
    ledger, checker = Ledger(), Checker()
    ledger.begin_round(1, 0)
    for event in (node(1), *pods):
        ledger.fold(event)
    result = Engine(ledger).decide()
    events = [node(judged_on), *pods]
    assert checker.check(1, 0, events, result.changes, result.rows, result.report) == []
    return checker, result


def test_a_victim_for_whom_there_was_room_is_named():
    pods = [job("victim", node="n"), job("claimant", priority=1)]
    for cpu, spared in ((1, []), (2, ["default/victim"])):
        checker, result = decided_on_one_cpu(pods, judged_on=cpu)
        assert result.changes[0].kind is Kind.PREEMPTED
        assert needless_victims(checker.books, result.changes, result.report) == spared


def test_a_pod_that_waits_beside_free_unheld_room_is_named():
    pods = [job("a"), job("b")]
    assert overlooked_room(decided_on_one_cpu(pods, judged_on=1)[0], set()) == ""
    checker, _ = decided_on_one_cpu(pods, judged_on=2)
    assert overlooked_room(checker, set()) == "default/b on default/n"
    assert overlooked_room(checker, {"default/n"}) == ""
