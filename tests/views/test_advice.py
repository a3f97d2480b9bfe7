"""What an explanation tells people to do, from a log and from Redis."""

from itertools import cycle

import pytest
from msgspec.structs import replace

from fairtide.engine.advice import search
from fairtide.engine.advice.search import MOST_PODS_AND_NODES
from fairtide.model.events import GangSpec, Outcome, OutcomeEvent
from fairtide.model.hints import CAUSE_HINTS, WAIT_HINTS
from fairtide.model.reasons import Cause, Wait
from fairtide.model.shape import Shape, Taint
from fairtide.processors.allowance import Allowance
from fairtide.views.live.store import Key
from fairtide.views.log_query import LogQuery
from support.memory_log import MemoryLog
from support.pools import end, foreign_pod, node
from support.views import HOUR_MS, Cluster, hold_and_lend, policy, queued, unstamped


def cordoned(name, cpu):
    taint = Taint("node.kubernetes.io/unschedulable")
    return replace(node(name, cpu), cordoned=True, taints=(taint,))


def told(name, *rounds):
    cluster = Cluster(MemoryLog())
    for events in rounds:
        cluster.round(*events)
    answer = LogQuery(cluster.log).explain(name)
    return [answer.remedy, *answer.alternatives]


def test_only_a_cordoned_node_that_would_hold_the_pod_is_named():
    nodes = cordoned("small", "2"), cordoned("large", "8"), cordoned("larger", "9")
    assert told("p", (*nodes, queued("p", "a", "8"))) == [
        "To start it, have an operator uncordon default/large."
    ]


def test_a_pod_that_is_too_large_for_the_cordoned_nodes_too_is_not_told_to_uncordon():
    assert told("p", (node("open", "4"), cordoned("shut", "4"), queued("p", "a", "8"))) == [
        "To start it, delete it and submit it again asking for at most 4 cpu.",
        "Or have an operator add 1 node like default/open (with 8 cpu free).",
    ]


def test_all_the_steps_are_said_where_several_things_are_in_the_way():
    tainted = replace(node("n"), cordoned=True, taints=(Taint("team", "x"),))
    shape = Shape(requests={"cpu": "1"}, node_selector={"kubernetes.io/hostname": "gone"})
    rules = policy(queues={"a": {"limit": {"cpu": 0}}})
    assert told("p", (rules, tainted, queued("p", "a", shape=shape))) == [
        (
            "To start it, delete it and submit it again tolerating the taint team=x:NoSchedule and "
            "without the node selector kubernetes.io/hostname, and have an operator uncordon "
            "default/n and raise the limit of queue a to 1 cpu."
        )
    ]


def test_advice_counts_the_pods_that_would_take_the_room_first():
    pods = [queued(name, "a", "4") for name in ("first", "second", "third")]
    assert told("third", (node("n"), queued("running", "a", "4")), pods) == [
        (
            "Wait for its turn: it starts once about 3 other pods have ended, "
            "unless new work goes ahead."
        ),
        "Or have an operator add 3 nodes like default/n (with 4 cpu free on each).",
    ]


def test_nobody_is_told_to_wait_for_room_that_another_scheduler_keeps():
    full = node("n"), foreign_pod("theirs", "n", "3"), queued("small", "a")
    assert told("p", full, [queued("p", "a", "4")]) == [
        "To start it, have an operator add 1 node like default/n (with 4 cpu free)."
    ]


def test_nobody_is_told_to_tolerate_a_node_that_is_not_ready():
    sick = replace(node("n"), taints=(Taint("node.kubernetes.io/not-ready"),))
    assert "tolerat" not in " ".join(told("p", (sick, queued("p", "a"))))


def test_past_the_bound_on_work_nothing_is_promised(monkeypatch):
    monkeypatch.setattr(search, "MOST_WORK", 1)
    assert told("p", (node("n"), queued("p", "a", "8"))) == [
        (
            "No node that it may use has 8 cpu, even when empty. "
            "The pool is too large to try out what would start it."
        )
    ]


def test_every_reason_but_a_lack_of_room_and_every_cause_has_a_hint():
    assert {*Wait} - WAIT_HINTS.keys() == {Wait.NO_NODE_FITS, Wait.NEVER_FITS}
    assert CAUSE_HINTS.keys() == {*Cause}


def test_a_member_that_was_preempted_with_its_gang_is_told_so_until_the_others_are_back():
    cluster, gang = Cluster(MemoryLog()), GangSpec("g", 2)
    members = [queued(name, "a", "4", gang=gang) for name in ("m0", "m1")]
    cluster.round(node("n0"), node("n1"), *members)
    cluster.round(queued("urgent", "b", "4", priority=5))
    pods = cluster.scheduler.ledger.pods
    needed, other = sorted(
        ("m0", "m1"), key=lambda m: pods[f"/{m}"].node is not pods["/urgent"].node
    )
    query = LogQuery(cluster.log)
    assert query.explain(needed).setback.went_with == ""
    answer = query.explain(other)
    assert (answer.setback.gang_mates, answer.setback.went_with) == (1, f"default/{needed}")
    assert answer.sentence.startswith(f"default/{other} was preempted with its gang, because")
    assert f"Its own node wasn't needed, but that of default/{needed} was" in answer.notes[0]
    ending = pods[f"/{other}"].ending
    cluster.round(OutcomeEvent(time_ms=1, uid=other, decision=ending, outcome=Outcome.STOPPED))
    answer = LogQuery(cluster.log).explain(other)
    assert answer.reason == Wait.GANG_INCOMPLETE
    assert answer.sentence.startswith(f"default/{other} was preempted with its gang, because")
    assert answer.sentence.endswith("it waits for the other members to come back.")


@pytest.fixture
def advised(views, monkeypatch):
    monkeypatch.setattr(search, "MOST_PODS_AND_NODES", MOST_PODS_AND_NODES)
    hold_and_lend(views.cluster)
    views.step()
    return views


def test_redis_gives_the_advice_that_the_log_does_while_pods_wait(advised):
    for events in ([queued("next", "lab", "4")], [end("first")], [end("big"), end("next")]):
        past = LogQuery(advised.cluster.log)
        for pod in past.search().pods:
            answer = advised.query.explain(pod.id)
            assert unstamped(answer) == unstamped(past.explain(pod.id))
        assert advised.contents()[1][Key.ADVICE]
        advised.cluster.round(*events)
        advised.step()
    advised.cluster.round(end("ported"), end("lent"))
    advised.step()
    assert advised.contents()[1][Key.ADVICE] == {}


def test_without_time_to_spare_advice_says_how_old_it_is_and_then_lapses(advised, monkeypatch):
    monkeypatch.setattr(Allowance, "is_left", False)
    advised.cluster.round(queued("next", "lab", "4"), after_ms=60_000)
    advised.step()
    assert advised.query.explain("big").remedy.endswith(" That was so at 2023-11-14 23:13:20 UTC.")
    assert advised.query.explain("next").remedy.endswith("hasn't been worked out yet.")
    advised.cluster.round(end("next"), after_ms=HOUR_MS // 4)
    advised.step()
    assert advised.query.explain("big").advice is None


def test_a_search_that_spans_rounds_leaves_no_advice_for_a_pod_that_no_longer_waits(
    advised, monkeypatch
):
    turns, its_own = cycle([True] * 30 + [False]), advised.tabulator._adviser._allowance
    monkeypatch.setattr(Allowance, "is_left", property(lambda a: a is its_own and next(turns)))
    ever = set()
    for _ in range(25):
        advised.cluster.churn()
        advised.step()
        pods, stored = advised.cluster.scheduler.ledger.pods, advised.contents()[1][Key.ADVICE]
        assert all(pods[pod_id.decode()].line for pod_id in stored)
        ever.update(stored)
    assert len(ever) > 3
