"""Reading orders from a log, and writing events to one that fails."""

import asyncio
import threading

import pytest

from fairtide.kube.event_producer import EventProducer
from fairtide.kube.orders import OrderReader
from fairtide.log.codec import Codec
from fairtide.log.contract import Unavailable
from fairtide.log.rounds import find_snapshot
from fairtide.log.topics import Topic
from fairtide.model.events import NodeEvent, PodEvent
from fairtide.model.limits import MAX_EVENT_BYTES
from fairtide.model.rounds import tally_of
from fairtide.model.shape import PodTerm, Shape
from fairtide.processors.scheduler import Scheduler
from support.attempts import commit_attempt
from support.memory_log import MemoryLog
from support.pools import job, node, send, settle


def pod(cluster, name, *, on="", priority=0, **shape):
    shape = Shape(requests={"cpu": "1"}, priority=priority, **shape)
    return PodEvent(time_ms=1, cluster=cluster, uid=name, name=name, shape=shape, node=on)


def first_orders(log, cluster):
    stop, updates = threading.Event(), []
    OrderReader(
        log, cluster, lambda update: (updates.append(update), stop.set()), advises=False
    ).run(stop)
    return {uid: order for uid, order in updates[0].orders.items() if order}


@pytest.mark.parametrize("torn", [False, True])
def test_orders_outlast_a_snapshot_and_leave_out_jobs_and_other_clusters(torn):
    log = MemoryLog("pool")
    scheduler = Scheduler(log, lambda: 1, read_back=False, min_snapshot_work=1)
    send(log, node("for-jobs"), job("job"))
    for cluster in ("east", "eastern"):
        send(log, NodeEvent(time_ms=1, cluster=cluster, name="n", allocatable={"cpu": "1"}))
        send(log, pod(cluster, f"victim-{cluster}", on="n"))
    settle(scheduler)
    if torn:
        commit_attempt(log, [], tally_of(()))
        scheduler = Scheduler(log, lambda: 1, read_back=False, min_snapshot_work=1)
    send(log, *(pod(each, f"claimant-{each}", priority=1) for each in ("east", "eastern")))
    settle(scheduler)
    decided = log.span(Topic.ROUNDS).end
    while find_snapshot(log) < decided:
        send(log, node("for-jobs"))
        settle(scheduler)

    orders = first_orders(log, "east")
    assert {uid: each.state for uid, each in orders.items()} == {
        "victim-east": "preempted",
        "claimant-east": "claiming",
    }
    victim = orders["victim-east"]
    assert victim.needed
    assert victim.preemption.claimant.pod == "default/claimant-east"
    assert victim.decision == victim.preemption.id


class FlakyLog(MemoryLog):
    failures = 2

    def append(self, topic, messages):
        if topic is Topic.PODS and self.failures:
            self.failures -= 1
            raise Unavailable("no broker answers")
        super().append(topic, messages)


def deliver(log, *events):
    async def scenario():
        producer = EventProducer(log)
        sender = asyncio.create_task(producer.run())
        for event in events:
            producer.send(event)
            await asyncio.sleep(0)
        await producer.drain(down_to=0)
        sender.cancel()

    asyncio.run(scenario())
    return [Codec().decode_event(Topic.PODS, each.value) for each in log.read(Topic.PODS)]


def test_events_arrive_in_order_through_an_outage():
    events = [pod("east", name) for name in "abc"]
    assert deliver(FlakyLog("pool"), *events) == events


def test_a_pod_too_large_to_send_still_holds_its_room():
    term = PodTerm("zone", namespaces=("n" * 300,) * (MAX_EVENT_BYTES // 300 + 1))
    (sent,) = deliver(MemoryLog("pool"), pod("east", "p", on="n", pod_anti_affinity=(term,)))
    assert (sent.node, sent.shape.requests) == ("n", {"cpu": "1"})
    assert sent.shape.blockers[0].reason == "unsupported-constraint"
