import re
from datetime import date
from functools import partial

import pytest
from msgspec.structs import replace

from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.ranges import last_whole_round
from fairtide.log.topics import Topic
from fairtide.model.errors import InputError
from fairtide.model.events import Outcome, OutcomeEvent
from fairtide.model.reasons import Exclusion, Wait
from fairtide.model.rows import LineRow, PodRow, PodState
from fairtide.model.shape import Shape, Taint
from fairtide.views.log_query import LogQuery
from fairtide.views.node_views import node_view
from fairtide.views.query import Ambiguous, NotFound, NotReady
from fairtide.views.records.explanations import ExcludedNodes, NodeCount
from fairtide.views.words.explanation import Facts, explanation
from support.memory_log import MemoryLog
from support.pools import end, foreign_pod, node
from support.views import DAY_MS, Cluster, flat, policy, queued, usage_from_decisions


@pytest.fixture
def cluster():
    return Cluster(MemoryLog())


def test_a_waiting_pod_is_told_why_which_nodes_are_out_and_what_would_help(cluster):
    tainted = replace(node("tainted"), taints=(Taint("gpu"),))
    cordoned = replace(node("cordoned"), cordoned=True)
    cluster.round(node("full"), node("small", "1"), tainted, cordoned, queued("first", "a", "3"))
    cluster.round(queued("second", "a", "2"))
    answer = LogQuery(cluster.log).explain("second")
    assert answer.sentence == "default/second waits because no node has room for it now."
    assert answer.remedy.startswith("Wait: it starts once default/first has ended")
    assert (
        answer.alternatives[0]
        == "Or delete it and submit it again tolerating the taint gpu:NoSchedule."
    )
    assert answer.alternatives[1] == "Or have an operator uncordon default/cordoned."
    assert {(each.reason, each.detail, each.nodes) for each in answer.nodes.excluded} == {
        ("insufficient", "cpu", 1),
        ("too-small", "cpu", 1),
        ("taint", "gpu", 1),
        ("cordoned", "", 1),
    }
    assert answer.notes == (
        "No node that it may use has 2 cpu free.",
        "Its queue, a, holds 3 cpu; it is entitled to 9 cpu.",
    )


def test_the_limit_that_stops_a_pod_is_named(cluster):
    queues = {"lab": {"limit": {"cpu": 1}}, "lab.x": {}}
    cluster.round(policy(queues=queues), node("n"), queued("a", "lab.x"), queued("b", "lab.x"))
    answer = LogQuery(cluster.log).explain("b")
    assert (answer.reason, answer.nodes.fitting) == ("queue-limit", 1)
    assert answer.notes[0] == "Queue lab may hold 1 of cpu."


def test_a_preemption_names_its_claimant_while_the_pod_stops_waits_and_after_it_ends(cluster):
    cluster.round(node("n"), queued("victim", "a", "4"))
    cluster.round(queued("urgent", "b", "4", priority=5))
    stopping = LogQuery(cluster.log).explain("victim")
    assert stopping.sentence == (
        "default/victim was preempted, because a pod of higher priority needed its room."
    )
    assert stopping.notes[0] == (
        "It was preempted from default/n at 2023-11-14 22:13:22 UTC for default/urgent of queue b."
    )
    assert (
        LogQuery(cluster.log).explain("urgent").remedy
        == "Nothing to do: it waits for default/victim to stop."
    )
    decision = cluster.scheduler.ledger.pods["/victim"].ending
    cluster.round(OutcomeEvent(time_ms=1, uid="victim", decision=decision, outcome=Outcome.STOPPED))
    cluster.round(end("victim"))
    query = LogQuery(cluster.log)
    waiting, ended = LogQuery(cluster.log, "3").explain("victim"), query.explain("victim")
    assert (waiting.pod.state, waiting.setback) == (PodState.WAITING, stopping.setback)
    assert ended.sentence == "default/victim ended at 2023-11-14 22:13:24 UTC, and holds nothing."
    assert ended.setback == stopping.setback


def test_without_advice_every_reason_and_exclusion_has_a_hint_that_promises_nothing(cluster):
    cluster.round(queued("pod", "a"))
    known = LogQuery(cluster.log).explain("pod")
    assert known.sentence == "default/pod waits because the pool has no nodes."
    for wait in Wait:
        for exclusion in Exclusion:
            out = ExcludedNodes(reason=exclusion, detail="{x}", sentence="", nodes=1)
            count = NodeCount(round=1, time_ms=1, fitting=0, excluded=(out,))
            line = LineRow(round=1, id="", reason=wait)
            answer = explanation(Facts(known.stamp, known.pod, line, None, count, None, None, None))
            assert wait.sentence in answer.sentence or wait is Wait.NEVER_FITS
            assert answer.remedy.removesuffix("What would start it hasn't been worked out yet.")
            assert not re.search(r"\b(can start|it starts|to start it)\b", answer.remedy.lower())


def test_a_pod_is_found_by_any_of_its_names_and_a_slip_gets_near_matches(cluster):
    cluster.round(
        queued("train-17", "a", uid="u1"),
        queued("eval", "a", uid="u2"),
        queued("eval", "a", uid="u3", namespace="other"),
    )
    query = LogQuery(cluster.log)
    for name in ("train-17", "default/train-17", "u1", "/u1", " train-17 "):
        assert query.explain(name).pod.id == "/u1"
    for slip in ("rtain-17", "train-71", "TRAIN-17", "other/train-17"):
        with pytest.raises(NotFound, match="did you mean default/train-17"):
            query.explain(slip)
    with pytest.raises(Ambiguous, match="default/eval, other/eval"):
        query.explain("eval")
    with pytest.raises(InputError, match="at most 700 characters"):
        query.search("x" * 701)
    assert query.search("EVAL", limit=1).more
    assert query.search("trian-17").near


def test_a_name_used_again_means_the_live_pod(cluster):
    cluster.round(queued("nightly", "a", uid="old"))
    cluster.round(end("old"), queued("nightly", "a", uid="new"))
    query = LogQuery(cluster.log)
    assert query.explain("nightly").pod.id == "/new"
    assert query.explain("old").pod.state is PodState.ENDED


def test_a_parent_sums_its_children_and_an_unknown_queue_gets_near_matches(cluster):
    cluster.round(node("n", "1"), *(queued(f"{q}{n}", f"lab.{q}") for q in "xy" for n in (1, 2)))
    query = LogQuery(cluster.log)
    lab, *children = query.queues("lab").queues
    assert [each.name for each in children] == ["lab.x", "lab.y"]
    assert lab.pods == {"running": 1, "waiting": 3}
    assert [(each.reason, each.count) for each in lab.waiting] == [("no-node-fits", 3)]
    for ask in (query.queues, query.usage, lambda name: query.history([name])):
        with pytest.raises(NotFound, match="did you mean lab"):
            ask("labs")


def test_every_round_reads_as_it_stood_whichever_snapshot_is_before_it():
    cluster, stood = Cluster(MemoryLog(), snapshot_work=40), {}
    for _ in range(40):
        cluster.churn()
        ledger = cluster.scheduler.ledger
        counts = {
            leaf.name: sum(leaf.pod_counts.values())
            for leaf in ledger._ledger.pods.queues.leaves.values()
        }
        stood[ledger.round] = sorted(ledger.node_rows(), key=lambda row: row.name), counts
    latest = LogQuery(cluster.log)
    assert sum(each.snapshot for each in latest.rounds(40).rounds) > 3
    for number, (nodes, counts) in stood.items():
        query = LogQuery(cluster.log, str(number))
        assert list(query.nodes().nodes) == [node_view(row, ()) for row in nodes]
        leaves = [queue for queue in query.queues().queues if queue.leaf]
        assert {queue.name: sum(queue.pods.values()) for queue in leaves} == counts


def test_a_time_means_the_last_round_by_then(cluster):
    with pytest.raises(NotReady, match="no rounds yet"):
        LogQuery(cluster.log)
    for name in "abc":
        cluster.round(node(name), after_ms=10_000)
    at = partial(LogQuery, cluster.log)
    times = {"2023-11-14 22:13:39": 1, "2023-11-14T22:13:40Z": 2, "2030-01-01": 3}
    assert {time: at(time).overview().stamp.round for time in times} == times
    with pytest.raises(InputError, match="rounds 1 to 3, not 4"):
        at("4")
    with pytest.raises(InputError, match="the log runs from"):
        at("2020-01-01")


def test_usage_is_split_at_midnight_and_counted_up_to_the_last_round(cluster):
    cluster.round(node("n"), queued("long", "lab.x", "1500m"), after_ms=0)
    cluster.round(node("m"), after_ms=DAY_MS + 7_000_000)
    query = LogQuery(cluster.log)
    seconds = [(day.day.day, day.resource_seconds) for day in query.usage("lab").days]
    assert seconds == [(14, {"cpu": 9600}), (15, {"cpu": 129_600}), (16, {"cpu": 900})]
    assert len(query.usage(first=date(2023, 11, 15), last=date(2023, 11, 15)).days) == 1


@pytest.mark.parametrize("seed", range(2))
def test_usage_equals_what_the_decisions_come_to(seed):
    cluster = Cluster(MemoryLog(), seed)
    for turn in range(60):
        cluster.churn()
        if turn % 30 == 20:
            cluster.tear_a_round(queued(f"torn-{turn}", "c", priority=9))
    assert flat(LogQuery(cluster.log).usage()) == usage_from_decisions(cluster.log)


def test_a_round_that_lost_only_its_rows_counts_once(cluster):
    cluster.round(node("n"))
    cluster.tear_a_round(queued("huge", "lab", "99"))
    cluster.round(queued("next", "lab"))
    assert [pod.id for pod in LogQuery(cluster.log).search().pods] == ["/huge", "/next"]


def test_history_steps_with_the_queue_and_ends_at_the_present(cluster):
    cluster.round(node("n"), queued("a", "lab", "3"))
    cluster.round(queued("b", "lab", "3"))
    cluster.round(end("a"), end("b"))
    query = LogQuery(cluster.log)
    (series,) = query.history().series
    steps = [(each.allocated, each.entitlement, each.waiting) for each in series.points]
    assert steps == [({"cpu": 3}, {"cpu": 4}, 0), ({"cpu": 3}, {"cpu": 4}, 1), ({}, {}, 0)]
    assert len(query.history(points=2).series[0].points) == 2


def test_a_trimmed_log_is_read_from_its_first_snapshot():
    cluster = Cluster(MemoryLog(), snapshot_work=40)
    for _ in range(30):
        cluster.churn()
    whole = LogQuery(cluster.log).queues()
    cluster.log.trim(Topic.ROUNDS, 7)
    assert LogQuery(cluster.log).queues() == whole


def test_a_selector_that_nothing_matches_is_the_remedy(cluster):
    shape = Shape(requests={"cpu": "1"}, node_selector={"zone": "b"})
    cluster.round(node("n"), queued("picky", "a", shape=shape))
    assert "without the node selector zone" in LogQuery(cluster.log).explain("picky").remedy


def test_a_pod_is_not_told_to_expect_room_that_is_promised_to_another(cluster):
    now_ms = cluster.now_ms
    leaving = replace(foreign_pod("old", "n", "2"), time_ms=now_ms, terminating_ms=now_ms + 30_000)
    cluster.round(node("n"), leaving, queued("big", "a", "4", priority=1), queued("small", "a"))
    big, small = map(LogQuery(cluster.log).explain, ("big", "small"))
    assert (big.reason, small.reason) == ("awaiting-room", "awaiting-room")
    assert big.remedy.startswith("Nothing to do: it is about to start")
    assert small.sentence.endswith("because the free room goes first to a pod ahead of it.")
    assert "about to start" not in small.remedy


def test_a_pod_larger_than_its_limit_is_not_told_just_to_wait(cluster):
    cluster.round(policy(queues={"a": {"limit": {"cpu": 1}}}), node("n"), queued("big", "a", "2"))
    answer = LogQuery(cluster.log).explain("big")
    assert answer.remedy == "To start it, delete it and submit it again asking for at most 1 cpu."
    assert answer.alternatives == ("Or have an operator raise the limit of queue a to 2 cpu.",)


def test_a_pod_with_a_priority_but_no_class_is_told_to_drop_it(cluster):
    rules = policy(
        queues={"a": {"priority_classes": ["up"]}}, priority_classes={"up": {"priority": 5}}
    )
    cluster.round(rules, node("n"), queued("pushy", "a", priority=3))
    answer = LogQuery(cluster.log).explain("pushy")
    assert answer.reason == "not-admitted"
    assert "without a priority" in answer.remedy


def test_a_withdrawn_pod_is_not_told_that_it_will_be_replaced(cluster):
    cluster.round(node("n"), queued("job", "a"))
    placement = cluster.scheduler.ledger.pods["/job"].placement
    cluster.round(OutcomeEvent(time_ms=1, uid="job", decision=placement, outcome=Outcome.FAILED))
    answer = LogQuery(cluster.log).explain("job")
    assert answer.pod.state is PodState.WITHDRAWN
    assert answer.notes[1] == (
        "It waits again once its bridge or submitter confirms that it never started."
    )


def test_a_pod_that_never_preempts_is_told_so_and_not_whose_room_it_may_take(cluster):
    polite = Shape(requests={"cpu": "4"}, priority=5, never_preempts=True)
    said = "Its preemptionPolicy is Never, so it stops no other pod and waits for free room."
    cluster.round(node("n"), queued("first", "a", shape=polite))
    cluster.round(queued("urgent", "a", "4", priority=9), queued("second", "a", shape=polite))
    decision = cluster.scheduler.ledger.pods["/first"].ending
    cluster.round(OutcomeEvent(time_ms=1, uid="first", decision=decision, outcome=Outcome.STOPPED))
    preempted, fresh = map(LogQuery(cluster.log).explain, ("first", "second"))
    assert said in fresh.notes
    assert said in preempted.notes
    assert preempted.pod.restrained_until_ms
    assert not any("takes room only from" in note for note in preempted.notes)


def test_a_row_that_no_round_names_is_not_shown():
    cluster = Cluster(MemoryLog())
    cluster.round(queued("real", "a"))
    cluster.round(end("real"))
    (row,) = [r for r in last_whole_round(cluster.log).rows() if isinstance(r, PodRow)]
    cluster.log.append(Topic.LEDGER, [Message(encode(replace(row, id="/x", pod="default/void")))])
    cluster.round(node("n"))
    assert [pod.pod for pod in LogQuery(cluster.log).search().pods] == ["default/real"]
