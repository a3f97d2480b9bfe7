"""From a round, a node or a pod to what it names, on a log and in Redis."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.log.codec import encode
from fairtide.log.contract import Message
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import GangSpec, Outcome, OutcomeEvent
from fairtide.model.quantity import GPU
from fairtide.model.rows import PodState
from fairtide.views import steps
from fairtide.views.live import recent_decisions, stall
from fairtide.views.live.store import Key
from fairtide.views.live.tabulator import Tabulator
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotFound
from fairtide.views.records.queues import PodCounts
from fairtide.views.records.rounds import RoundOrder
from support.pools import end, eventually, node, send
from support.views import HOUR_MS, Cluster, hold_and_lend, limited, policy, queued


@pytest.fixture(params=["log", "redis"])
def ask(request, views):
    def ask():
        views.step()
        return views.query if request.param == "redis" else LogQuery(views.cluster.log)

    return ask


def preempt(cluster):
    """Round 2 stops two pods for `urgent`."""
    cluster.round(node("n", "4"), *(queued(name, "lab.x", "2") for name in "ab"))
    cluster.round(queued("urgent", "lab.y", "4", priority=9), after_ms=HOUR_MS)


def confirm_stops(cluster):
    leaving = [pod for pod in cluster.scheduler.ledger.pods.values() if pod.ending]
    cluster.round(
        *(
            OutcomeEvent(time_ms=1, uid=pod.event.uid, decision=pod.ending, outcome=Outcome.STOPPED)
            for pod in leaving
        )
    )


def asking_for_gpus(name, amount):
    event = queued(name, "lab")
    return replace(event, shape=replace(event.shape, requests={GPU: amount}))


def test_a_round_names_its_placements_victims_and_claimants(views, ask):
    preempt(views.cluster)
    detail = ask().round(2)
    assert [(each.pod, each.ready, each.victims) for each in detail.placements] == [
        ("default/urgent", False, 2)
    ]
    assert {(each.pod, each.node, each.reason, each.claimant.pod) for each in detail.victims} == {
        (f"default/{name}", "default/n", "priority", "default/urgent") for name in "ab"
    }
    assert [(each.id, each.queue, each.victims) for each in detail.claimants] == [
        ("/urgent", "lab.y", 2)
    ]
    page = ask().round(2, offset=1, limit=1)
    assert (page.placements, page.victims, page.totals) == ((), detail.victims[1:], detail.totals)
    with pytest.raises(NotFound, match="rounds 1 to 2 are known"):
        ask().round(3)


def test_rounds_page_back_and_rank_by_preemptions(views, ask):
    for _ in range(30):
        views.cluster.churn()
    views.cluster.tear_a_round(queued("torn", "c", "3", priority=9))
    views.cluster.churn()
    query = ask()
    pages = [query.rounds(7)]
    while pages[-1].more:
        pages.append(query.rounds(7, before=pages[-1].rounds[-1].number))
    every = [each for page in pages for each in page.rounds]
    assert [each.number for each in every] == list(range(pages[0].stamp.round, 0, -1))
    ranked = query.rounds(2, order=RoundOrder.PREEMPTED)
    most = sorted(every, key=lambda each: -each.report.pods_preempted)[:2]
    assert (list(ranked.rounds), ranked.more, ranked.first_round) == (most, True, 1)


def test_redis_keeps_the_latest_decisions_that_it_has_room_for(views, monkeypatch):
    monkeypatch.setattr(recent_decisions, "DECISIONS_KEPT", 3)
    views.cluster.round(node("n", "20"))
    for number, pods in enumerate([2, 1, 4, 2]):
        views.step()
        views.cluster.round(*(queued(f"job-{number}-{n}", "lab") for n in range(pods)))
    for _ in ("as it followed", "after a restart"):
        views.step()
        kept = [views.query.round(number).kept for number in range(1, 6)]
        assert kept == [True, False, True, False, True]
        assert views.query.round(4).totals.placements == 4
        views.crash()


def test_pods_that_wait_for_their_victims_are_counted(views, ask):
    preempt(views.cluster)
    assert {each.name: each.counts for each in ask().queues().queues} == {
        "lab": PodCounts(claiming=1, stopping=2),
        "lab.x": PodCounts(stopping=2),
        "lab.y": PodCounts(claiming=1),
    }


def test_pods_that_were_preempted_are_found_whatever_they_do_now(views, ask):
    preempt(views.cluster)
    confirm_stops(views.cluster)
    views.cluster.round(end("b"))
    found = ask().preempted()
    assert [(pod.pod, pod.state) for pod in found.pods] == [
        ("default/a", "waiting"),
        ("default/b", "ended"),
    ]
    assert found.preemptions["/b"].claimant == "default/urgent"
    assert [pod.id for pod in ask().preempted("T/B").pods] == ["/b"]
    assert ask().preempted(limit=1).more


def test_pods_are_listed_by_the_branch_of_their_queue(views, ask):
    def names(found):
        return [pod.id for pod in found.pods]

    preempt(views.cluster)
    views.cluster.round(queued("own", "lab"), queued("other", "labs"))
    query = ask()
    assert names(query.search(queue="lab")) == ["/a", "/b", "/own", "/urgent"]
    assert names(query.search(queue="lab.(own)")) == ["/own"]
    assert names(query.search(queue="lab", states=[PodState.WAITING])) == ["/own"]
    assert names(query.search("other", queue="lab")) == []
    assert query.search(queue="lab.x", limit=1).more
    assert [names(query.preempted(queue=each)) for each in ("lab.x", "lab.y")] == [["/a", "/b"], []]


def test_a_live_pods_whole_name_leaves_out_ended_pods_unless_they_are_asked_for(views, ask):
    views.cluster.round(node("n"), queued("run-1", "lab"), queued("run-10", "lab"))
    views.cluster.round(end("run-10"))
    query = ask()
    assert [pod.id for pod in query.search("run-1").pods] == ["/run-1"]
    assert [pod.id for pod in query.search("run-").pods] == ["/run-1", "/run-10"]
    assert [pod.id for pod in query.search("run-1", states=[PodState.ENDED]).pods] == ["/run-10"]


def test_a_pods_history_has_each_state_and_the_cause(views, ask):
    preempt(views.cluster)
    confirm_stops(views.cluster)
    views.cluster.round(end("urgent"))
    views.cluster.round(end("a"))
    answer = ask().steps("a")
    assert answer.complete
    assert [(s.round, s.state, s.node, s.reason, s.claimant) for s in answer.steps] == [
        (1, "running", "default/n", "", ""),
        (2, "preempted", "default/n", "priority", "default/urgent"),
        (3, "waiting", "", "", ""),
        (4, "running", "default/n", "", ""),
        (5, "ended", "", "", ""),
    ]


def test_redis_says_when_a_history_lacks_its_start(views, monkeypatch):
    monkeypatch.setattr(steps, "STEPS_KEPT", 2)
    preempt(views.cluster)
    confirm_stops(views.cluster)
    views.step()
    cut = views.query.steps("a")
    assert (cut.complete, [step.round for step in cut.steps]) == (False, [2, 3])
    assert views.query.steps("urgent").complete
    for number in range(30):  # past a snapshot
        views.cluster.round(node("n", f"{4000 + number}m"))
    views.step()
    views.crash()
    views.step()
    assert not views.query.steps("urgent").complete


def test_a_hold_and_its_guest_lead_to_the_holder(views, ask):
    hold_and_lend(views.cluster)
    detail = ask().nodes("n").detail
    assert [pod.pod for pod in detail.pods] == ["default/first", "default/lent"]
    assert detail.holder == detail.pods[1].guest_of_unit == "/big"


def test_a_gang_that_holds_room_is_told_from_a_pod_of_its_name(views, ask):
    views.cluster.round(node("n", "4"), limited("train", "lab", "1", 2), after_ms=0)
    gang = GangSpec(name="train", size=2)
    members = [limited(f"train-{n}", "lab", "2", 3, gang=gang) for n in range(2)]
    views.cluster.round(*members, after_ms=HOUR_MS)
    holder = ask().nodes("n").detail.holder
    assert ask().explain(holder).workload.kind == "gang"
    page = ask().members(holder, offset=1)
    assert (page.name, page.total, page.pods[0].pod) == ("default/gang/train", 2, "default/train-1")


def test_parts_of_two_gpus_make_no_whole_one_and_a_cordoned_node_has_none_free(views, ask):
    def gpus(name, **fields):
        labels = {"rack": "r1", "model": "a100"}
        return replace(node(name), allocatable={"cpu": "4", GPU: "3"}, labels=labels, **fields)

    flavors = {"a100": {"node_labels": {"model": ["a100"]}}}
    views.cluster.round(gpus("closed", cordoned=True), gpus("n"))
    views.cluster.round(policy(flavors=flavors, topology={"levels": ["rack"]}))
    views.cluster.round(asking_for_gpus("a", "500m"), asking_for_gpus("b", "600m"))
    views.cluster.round(asking_for_gpus("c", "500m"), asking_for_gpus("d", "500m"))
    views.cluster.round(end("c"), end("b"))
    query = ask()
    found = query.node_map(devices=True)
    assert (found.resources, found.accelerators, found.levels) == (("cpu", GPU), (GPU,), ("rack",))
    assert {(each.flavor, each.domain) for each in found.nodes} == {("a100", ("default", "r1"))}
    assert [(each.available[1], each.free[1], each.whole[1]) for each in found.nodes] == [
        (3, 0, 0),
        (2, 2, 1),
    ]
    devices = query.nodes("n").detail.devices
    assert sorted((each.free, [pod.pod for pod in each.pods]) for each in devices) == [
        (0.5, ["default/a"]),
        (0.5, ["default/d"]),
        (1, []),
    ]
    closed = query.nodes("closed")
    assert (closed.nodes[0].free, {each.free for each in closed.detail.devices}) == ({}, {0})
    views.cluster.round(gpus("n", deleted=True))
    views.step()
    assert list(views.contents()[1][Key.OCCUPANCIES]) == [b"default/closed"]


def test_only_a_round_that_is_due_shows_that_the_scheduler_has_stopped(views, monkeypatch):
    def trouble_after(seconds):
        views.step()
        clock.append(clock[-1] + seconds)
        views.step()
        return views.query.overview().trouble

    clock = [0.0]
    monkeypatch.setattr(stall, "monotonic", lambda: clock[-1])
    views.cluster.round(node("n"))
    assert trouble_after(3600) is None  # it is idle
    send(views.cluster.log, queued("late", "lab"))
    assert trouble_after(5) is None
    trouble = trouble_after(60)
    assert (trouble.cause, trouble.for_ms) == ("scheduler", 65_000)
    views.cluster.round(node("m"))
    assert trouble_after(0) is None


def test_on_kafka_only_committed_events_make_a_round_due(kafka, pool, monkeypatch):
    def stalled_ms():
        clock.append(clock[-1] + 1)
        return tabulator.head().stalled_ms

    clock = [0.0]
    monkeypatch.setattr(stall, "monotonic", lambda: clock[-1])
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool), create=True)) as log:
        cluster = Cluster(log)
        cluster.round(node("n"))
        cluster.scheduler.close()
        with closing(log.lead()) as writer:  # it leaves an aborted record, and a marker
            writer.stage({Topic.JOBS: [Message(encode(queued("aborted", "lab")))]})
        log.lead().close()
        with closing(Tabulator(log, lambda _: {})) as tabulator:
            eventually(lambda: tabulator.advance(0) and tabulator.current)
            jobs, end_ = tabulator._replica.reader.topics[Topic.JOBS], log.span(Topic.JOBS).end
            eventually(lambda: stalled_ms() or jobs._follower.positions[Topic.JOBS] >= end_ > 0)
            assert stalled_ms() == stalled_ms() == 0
            send(log, queued("late", "lab"))
            assert eventually(stalled_ms)


def test_views_that_have_stopped_dont_blame_the_scheduler(views):
    views.cluster.round(node("n"))
    views.step()
    head = views.tabulator.head()
    silent = replace(head, checked_ms=head.checked_ms - 60_000, stalled_ms=20_000)
    views.publisher.refill(silent, views.tabulator.everything())
    assert views.query.overview().trouble.cause == "views"
