"""What an explanation says of when a pod should start, what is in its way, and how it runs."""

import pytest

from fairtide.core import Obstacle, Rule
from fairtide.processors import allowance
from fairtide.views.log_query import LogQuery
from fairtide.views.records.explanations import Obstacles
from fairtide.views.words.waiting import obstacle_sentences
from support.memory_log import MemoryLog
from support.pools import end, node
from support.views import HOUR_MS, START_MS, Cluster, hold_and_lend, policy, queued


@pytest.fixture(scope="module")
def held():
    hold_and_lend(cluster := Cluster(MemoryLog()))
    return LogQuery(cluster.log)


def test_a_holder_is_told_what_is_held_and_when_it_should_start(held):
    answer = held.explain("big")
    assert answer.outlook.start_by_ms == START_MS + 2 * HOUR_MS
    assert answer.estimate.startswith("It should start by 2023-11-15 00:13:20 UTC, going by time")
    assert "a hold keeps 4 cpu on 1 node for it" in answer.notes[1]
    assert answer.obstacles is None


def test_a_pod_behind_a_hold_is_told_how_to_backfill_and_why_it_is_no_guest(held):
    answer = held.explain("ported")
    assert answer.estimate.endswith("It is number 2 of 2 in its queue's line.")
    assert answer.notes[1] == (
        "It would fit in room that is held for default/big. A job may go first only if its time "
        "limit ends by 2023-11-15 00:13:20 UTC. It can't be a guest there, because affinity, "
        "spread, a host port or a claim bears on it."
    )


def test_a_guest_is_told_whose_it_is_and_when_it_times_out(held):
    guest, times_out = held.explain("lent").notes
    assert guest.startswith("It is a guest in room that is held for default/big")
    assert times_out == "It times out at 2023-11-15 04:13:20 UTC."


def test_a_hold_on_a_limit_is_described_to_both_sides():
    cluster = Cluster(MemoryLog())
    limit = policy(queues={"lab": {"limit": {"cpu": "4"}}})
    cluster.round(limit, node("n", "16"), queued("first", "lab"))
    cluster.round(queued("big", "lab", "4"), after_ms=HOUR_MS)
    cluster.round(queued("small-1", "lab"), queued("small-2", "lab"))
    query = LogQuery(cluster.log)
    assert "a hold keeps 4 cpu under the limit of lab for it" in query.explain("big").notes[1]
    answer = query.explain("small-2")
    assert answer.estimate.endswith("3 of 3 in its queue's line; time limits give no start time.")
    assert answer.notes[1] == (
        "The first pod like it, default/small-1, needs room under the limit of lab that is held "
        "for default/big."
    )


def test_a_protected_run_is_described_to_both_sides():
    cluster = Cluster(MemoryLog())
    cluster.round(policy(holds={"guests": False}), node("n", "4"), queued("b1", "b"))
    cluster.round(queued("big", "a", "4"), after_ms=5 * HOUR_MS - 1000)
    cluster.round(end("b1"), after_ms=0)
    cluster.round(queued("b2", "b"))
    query, until = LogQuery(cluster.log), "until 2023-11-15 08:13:20 UTC"
    assert query.explain("big").notes == (f"It is protected from fair share {until}.",)
    assert f"default/big, but that run is protected {until}" in query.explain("b2").notes[1]


@pytest.mark.parametrize("until_ms", [None, START_MS, 2 * START_MS])
def test_every_rule_has_a_sentence_that_names_the_other_pod(held, until_ms):
    answer, about = held.explain("big"), {"claimant": "default/big", "name": "x/y"}
    found = [Obstacle(rule=rule, until_ms=until_ms, has_room=True, **about) for rule in Rule]
    obstacles = Obstacles(round=answer.stamp.round, time_ms=0, found=tuple(found))
    sentences = set(obstacle_sentences(answer.stamp, answer.pod, obstacles))
    assert len(sentences) == len(Rule)
    assert all(each.startswith("It ") and "x/y" in each for each in sentences)


def test_work_that_overruns_its_allowance_is_paid_for_later(monkeypatch):
    class Clock:
        wall_s = cpu_s = 0.0

        def monotonic(self):
            return self.wall_s

        def thread_time(self):
            return self.cpu_s

    monkeypatch.setattr(allowance, "time", clock := Clock())
    share = allowance.Allowance()
    for _ in range(1000):
        clock.wall_s += 0.1
        with share.turn(0.05):
            while share.is_left:
                clock.cpu_s += 1
    assert 5 <= clock.cpu_s <= 6
