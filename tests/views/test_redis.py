"""The tabulator and Redis, with dictionaries in place of Faust's tables."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest

from fairtide.log.contract import LogError
from fairtide.model.rows import PodState
from fairtide.processors import allowance
from fairtide.views.live import tabulator
from fairtide.views.live.store import Key
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotFound, NotReady
from servers import Redis
from support.memory_log import MemoryLog
from support.pools import end, node
from support.views import (
    Cluster,
    Views,
    flat,
    hold_and_lend,
    limited,
    queued,
    unstamped,
    usage_from_decisions,
)


def test_redis_answers_as_the_log_does(views):
    for turn in range(45):
        views.cluster.churn()
        if turn == 20:
            views.cluster.tear_a_round(queued("torn", "c", priority=9))
        views.step()
        if turn % 11 == 0:
            live, past = views.query, LogQuery(views.cluster.log)
            for method in ("overview", "queues", "node_map", "rounds", "usage"):
                assert unstamped(getattr(live, method)()) == unstamped(getattr(past, method)())
            pods = past.search(limit=200).pods
            assert live.search(limit=200).pods == pods
            for pod in pods:
                assert unstamped(live.explain(pod.pod)) == unstamped(past.explain(pod.pod))
    assert views.refills == 1
    assert {pod.state for pod in pods} >= {PodState.WAITING, PodState.RUNNING, PodState.ENDED}
    assert views.tables[Key.SETBACKS]


def test_estimates_and_obstacles_come_and_go_as_in_the_log(views):
    hold_and_lend(views.cluster)
    for events in ([limited("next", "lab", "4", 1)], [end("first")], [end("big"), end("next")]):
        views.step()
        past = LogQuery(views.cluster.log)
        for pod in past.search().pods:
            assert unstamped(views.query.explain(pod.id)) == unstamped(past.explain(pod.id))
        assert views.contents()[1][Key.OUTLOOKS]
        views.cluster.round(*events)
    views.cluster.round(end("ported"), end("lent"))
    views.step()
    assert views.contents()[1][Key.OUTLOOKS] == views.contents()[1][Key.OBSTACLES] == {}


def test_without_time_to_spare_an_outlook_says_how_old_it_is(views, monkeypatch):
    hold_and_lend(views.cluster)
    views.step()
    monkeypatch.setattr(allowance.Allowance, "is_left", False)
    views.cluster.round(limited("next", "lab", "4", 1), after_ms=60_000)
    views.step()
    answer = views.query.explain("ported")
    assert answer.outlook.round == answer.obstacles.round == answer.stamp.round - 1
    assert answer.estimate.startswith("As of 2023-11-14 23:13:20 UTC, it should start by")
    assert answer.notes[0].startswith("As of 2023-11-14 23:13:20 UTC, it would fit in room")
    assert views.query.explain("next").outlook is None


@pytest.mark.parametrize("lost", [list(Key), [Key.PODS]], ids=["all", "one key"])
def test_a_wiped_redis_is_refilled_with_just_what_it_held(views, lost, monkeypatch):
    monkeypatch.setattr(tabulator, "ENDED_PODS_KEPT", 5)
    for _ in range(30):
        views.cluster.churn()
        views.step()
    held = views.contents()
    assert len(views.query.search(states=[PodState.ENDED]).pods) == 5
    views.client.delete(*(views.store.keys[key] for key in lost))
    views.step()
    assert (views.refills, views.contents()) == (2, held)


def test_usage_survives_a_crash_between_any_two_writes(views):
    pick = random.Random(3)
    for _ in range(40):
        views.cluster.churn()
        views.step(pick.choice([None, None, 0, 1, 2, 3, 5, 8, 13, 1000]))
    views.step()
    assert flat(views.query.usage()) == usage_from_decisions(views.cluster.log)
    assert views.query.node_map().nodes == LogQuery(views.cluster.log).node_map().nodes


def test_a_reader_sees_only_whole_rounds(views):
    def write():
        for number in range(1, 30):
            views.cluster.round(*(node(f"n{n}", str(number)) for n in range(20)))
            views.step()

    views.cluster.round(*(node(f"n{n}", "0") for n in range(20)))
    views.step()
    with ThreadPoolExecutor() as threads:
        writing, seen = threads.submit(write), set()
        while not writing.done():
            answer = views.query.nodes()
            assert {row.allocatable["cpu"] for row in answer.nodes} == {str(answer.stamp.round - 1)}
            seen.add(answer.stamp.round)
        writing.result()
    assert len(seen) > 1


def test_a_round_is_shown_with_its_age_and_history_by_the_minute(views):
    views.cluster.round(node("n"), queued("a", "lab"))
    views.cluster.round(queued("b", "lab"))
    views.cluster.round(queued("c", "lab"), after_ms=60_000)
    views.step()
    answer = views.query.history()
    assert [each.allocated["cpu"] for each in answer.series[0].points] == [2, 3]
    assert answer.stamp.age_ms > 10**9 > answer.stamp.unchecked_ms


def test_users_text_stays_text(views):
    names = ["a*", "a?", "[ab]", "a\\", "ab", "x/y", "sp ace\r\nFLUSHALL", "nul\0", "ü{x}:head"]
    views.cluster.round(node("n", "99"), *(queued(name, name) for name in names))
    views.step()
    for name in names:
        assert views.query.explain(name).pod.queue == name
        assert [pod.pod for pod in views.query.search(f"/{name}").pods] == [f"default/{name}"]
        assert views.query.queues(name).queues[0].allocated == {"cpu": "1"}
    written = views.client.keys(f"*{views.store.pool}*")
    assert {key.decode() for key in written} <= set(views.store.keys.values())


def test_a_renamed_or_ended_pod_is_found_as_it_now_is(views):
    views.cluster.round(queued("before", "a", uid="u"))
    views.step()
    views.cluster.round(queued("after", "a", uid="u"))
    views.cluster.round(end("u"))
    views.step()
    assert views.query.explain("u").sentence.startswith("default/after ended")
    with pytest.raises(NotFound):
        views.query.explain("before")
    with pytest.raises(NotFound, match="did you mean default/after"):
        views.query.explain("aftre")


def test_tables_of_another_log_are_refused(views):
    for _ in range(9):
        views.cluster.churn()
    views.step()
    views.cluster = Cluster(MemoryLog())
    views.cluster.churn()
    views.crash()
    with pytest.raises(LogError, match="delete its topics"):
        views.step()


def test_an_outage_is_one_line_and_a_restarted_redis_is_refilled(tmp_path):
    with Redis(tmp_path) as server:
        views = Views(server.url, "gpu")
        with pytest.raises(NotReady, match="holds no round of pool gpu"):
            views.query.queues()
        views.cluster.round(node("n"))
        views.step()
        server.kill()
        views.cluster.round(node("m"))
        with pytest.raises(NotReady, match=f"can't use Redis at 127.0.0.1:{server.port}: "):
            views.step()
        server.start()
        views.step()
        assert len(views.query.nodes().nodes) == 2


def test_a_pod_whose_victims_were_slow_says_until_when_it_takes_no_more(views):
    cluster = views.cluster
    cluster.round(
        *(node(f"n{n}") for n in range(3)), *(queued(f"v{n}", "a", "4") for n in range(3))
    )
    cluster.round(queued("urgent", "b", "4", priority=5))

    def notes_after(wait_ms):
        cluster.round(node("tiny", "1m"), after_ms=wait_ms)
        views.step()
        answer = views.query.explain("urgent")
        assert unstamped(answer) == unstamped(LogQuery(cluster.log).explain("urgent"))
        return " ".join(answer.notes)

    assert "slow to go" not in notes_after(300_000) + notes_after(3_000)
    assert "so it preempts no others until 2023-11-14 22:28:25 UTC" in notes_after(300_000)
    assert "slow to go" not in notes_after(300_000)
