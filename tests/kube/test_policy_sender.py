"""When a bridge sends its objects' policy, and when it holds back."""

import asyncio
import threading
from contextlib import closing

import pytest

from fairtide.kube import policy_sender
from fairtide.kube.event_producer import EventProducer
from fairtide.kube.orders import OrderReader
from fairtide.kube.policy_sender import PolicySender
from fairtide.log.topics import Topic
from fairtide.model.events import PolicyEvent
from fairtide.model.policy import Policy, QueuePolicy, parse_policy
from fairtide.processors.scheduler import Scheduler
from support.memory_log import MemoryLog
from support.pools import send, settle

ONE, OTHER = (parse_policy({"queues": {name: {}}}) for name in ("one", "other"))


class Pool:
    """Its scheduler reads only when told to."""

    def __init__(self):
        self.log = MemoryLog("pool")
        self.producer = EventProducer(self.log)
        self.senders = {name: PolicySender(self.producer, name) for name in ("east", "west")}

    def want(self, policy, cluster="east", standing=None):
        """The reason, and how many policies the topic then has."""
        attempt = self.senders[cluster].bring_about(policy, standing or self.standing())
        self.condition = asyncio.run(attempt)
        return self.condition.reason, self.log.span(Topic.POLICY).end

    def standing(self, meanwhile=None):
        """With `meanwhile`, as a bridge sees it that was following the pool when that happened."""
        stop, updates = threading.Event(), []

        def deliver(update):
            updates.append(update)
            (meanwhile if meanwhile and len(updates) == 1 else stop.set)()

        OrderReader(self.log, "east", deliver, advises=False).run(stop)
        return updates[-1].standing

    def read(self, *events):
        send(self.log, *events)
        settle(Scheduler(self.log, lambda: 1, read_back=False))  # a reader closes its writer


@pytest.fixture
def pool(monkeypatch):
    monkeypatch.setattr(policy_sender, "_REST_SECONDS", 0)
    with closing((made := Pool()).producer):
        yield made


def test_it_is_sent_once_while_no_scheduler_reads_even_if_it_is_the_default(pool):
    assert [pool.want(Policy()) for _ in range(3)] == [("Pending", 1)] * 3
    pool.read()
    assert pool.want(Policy()) == ("InForce", 1)


def test_a_change_that_is_undone_on_its_way_is_followed_by_its_undoing(pool):
    pool.read(PolicyEvent(time_ms=1, document=ONE.document()))
    assert [pool.want(each) for each in (ONE, OTHER, ONE, ONE)] == [
        *(("InForce", 1), ("Pending", 2), ("Pending", 3), ("Pending", 3))
    ]


def test_of_two_clusters_the_first_keeps_the_pool_until_someone_hands_it_over(pool):
    pool.want(ONE)
    pool.read()
    assert pool.want(ONE, "west") == ("InForce", 1)
    assert pool.want(OTHER, "west") == ("OtherCluster", 1)
    assert "the objects of cluster east" in pool.condition.message
    pool.read(PolicyEvent(time_ms=1, source="someone", document="{}"))
    assert pool.want(OTHER, "west") == ("Pending", 3)


def test_one_that_is_too_large_for_an_event_is_not_sent(pool):
    large = parse_policy({"queues": {f"{'q' * 200}{number}": {} for number in range(3_000)}})
    assert pool.want(large) == ("NotSent", 0)
    assert "bytes" in pool.condition.message


def test_one_that_the_scheduler_rejects_is_not_sent_again_until_it_changes(pool):
    refused = Policy(queues={"a": QueuePolicy(limit={"cpu@unlisted": 1})})
    pool.want(refused)
    standing = pool.standing(meanwhile=pool.read)
    assert pool.want(refused, standing=standing) == ("Rejected", 1)
    assert "'unlisted' is unknown" in pool.condition.message
    assert pool.want(ONE, standing=standing) == ("Pending", 2)
