"""The judges of the random clusters can fail: each objects to a round that was made worse."""

import pytest

from fairtide.audit.checker import Checker
from fairtide.engine import Engine
from fairtide.ledger import Ledger
from fairtide.model.changes import Hold, Kind
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.policy import parse_policy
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
    assert overlooked_room(decided_on_one_cpu(pods, judged_on=1)[0]) == ""
    checker, _ = decided_on_one_cpu(pods, judged_on=2)
    assert overlooked_room(checker) == "default/b on default/n"


@pytest.mark.parametrize(
    ("cpu", "guests", "named"), [(2, False, False), (3, False, True), (2, True, True)]
)
def test_so_is_one_that_fits_beside_held_room_or_as_a_guest(cpu, guests, named):
    checker, _ = decided_on_one_cpu([job("a"), job("b")], judged_on=cpu)
    kept = {"nodes": ("default/n",), "amounts": ({"cpu": "1"},)}
    hold = Hold(round=1, unit="/c", name="c", queue="default", priority=0, since_ms=0, **kept)
    checker.books.set_holds([hold])
    checker.books.set_policy(parse_policy({"holds": {"guests": guests}}))
    assert overlooked_room(checker) == "default/b on default/n" * named
