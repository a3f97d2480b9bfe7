"""Chargeback by queue, namespace, flavor and day, and the work lost to preemption."""

import csv
import json
import random
from contextlib import closing
from urllib.request import ProxyHandler, build_opener

import pytest
from msgspec.structs import replace

from fairtide.log.folder.log import FolderLog
from fairtide.model.events import Outcome, OutcomeEvent
from fairtide.model.quantity import GPU
from fairtide.views.live.store import Key
from fairtide.views.log_query import LogQuery
from fairtide.views.query import NotFound
from fairtide.views.records.usage import Grouping
from fairtide.views.web import Archive, serve_web
from support.pools import end, fairtide, node
from support.views import DAY_MS, HOUR_MS, Cluster, limited, policy, queued, unstamped

QUEUE, NAMESPACE, FLAVOR, DAY = Grouping


def pod(name, queue, namespace, gpus, priority=0, model=None):
    event = queued(name, queue, priority=priority, namespace=namespace)
    requests, selector = {"cpu": "1", GPU: gpus}, {"model": model} if model else {}
    return replace(event, shape=replace(event.shape, requests=requests, node_selector=selector))


def machine(name, model):
    return replace(node(name), allocatable={"cpu": "8", GPU: "4"}, labels={"model": model})


def answer(cluster, uid, outcome):
    ending = cluster.scheduler.ledger.pods[f"/{uid}"].ending
    return OutcomeEvent(time_ms=1, uid=uid, decision=ending, outcome=outcome)


def write_story(cluster):
    """Over three hours. `victim` is preempted after two, on the first day's last stroke."""
    cluster.now_ms += DAY_MS - cluster.now_ms % DAY_MS + 22 * HOUR_MS
    flavors = {"h100": {"node_labels": {"model": ["h100"]}}}
    cluster.round(
        *(policy(flavors=flavors), machine("new", "h100"), machine("old", "v100")),
        pod("victim", "lab.x", "ml", "4", model="h100"),
        pod("small", "lab.x", "=web", "1", model="v100"),
        pod("part", "ads", "ml", "500m", model="v100"),
        after_ms=0,
    )
    cluster.round(pod("urgent", "lab.x", "ops", "2", 9, "h100"), after_ms=2 * HOUR_MS)
    cluster.round(answer(cluster, "victim", Outcome.STOPPED), after_ms=0)
    cluster.round(*map(end, ["victim", "small", "part", "urgent"]), after_ms=HOUR_MS)


def gpu_hours(usage):
    return {
        tuple(getattr(row, key) for key in usage.by): (row.hours.get(GPU), row.lost_hours.get(GPU))
        for row in usage.rows
    }


def test_hours_and_losses_by_any_keys(views):
    write_story(views.cluster)
    views.step()
    for query in (views.query, LogQuery(views.cluster.log)):
        assert gpu_hours(query.usage()) == {("ads",): (1.5, None), ("lab.x",): (13, 8)}
        assert gpu_hours(query.usage(by=[QUEUE, NAMESPACE])) == {
            ("ads", "ml"): (1.5, None),
            ("lab.x", "=web"): (3, None),
            ("lab.x", "ml"): (8, 8),
            ("lab.x", "ops"): (2, None),
        }
        by_flavor = query.usage(by=[FLAVOR])
        assert gpu_hours(by_flavor) == {("",): (4.5, None), ("h100",): (10, 8)}
        assert by_flavor.rows[1].hours == {"cpu": 3, GPU: 10}
        by_day = query.usage("lab", by=[DAY], namespace="ml")
        assert list(gpu_hours(by_day).values()) == [(8, None), (None, 8)]
        with pytest.raises(NotFound, match="did you mean ops"):
            query.usage(namespace="opss")


def test_no_work_is_lost_to_a_refused_eviction_or_a_time_limit(views):
    cluster = views.cluster
    cluster.round(node("n", "4"), queued("kept", "a", "3"), limited("slow", "b", "1", 2))
    cluster.round(queued("urgent", "a", "3", priority=9), after_ms=HOUR_MS)
    cluster.round(answer(cluster, "kept", Outcome.KEPT), end("urgent"))
    cluster.round(node("n", "5"), after_ms=2 * HOUR_MS)
    cluster.round(answer(cluster, "slow", Outcome.STOPPED), end("kept"))
    query = LogQuery(cluster.log)
    assert {pod.id for pod in query.preempted().pods} == {"/kept", "/slow"}
    assert query.usage().total.lost_hours == {}


def test_a_node_that_changes_its_flavor_moves_the_charge_from_then(views):
    flavors = {name: {"node_labels": {"model": [name]}} for name in ("a", "b")}
    views.cluster.round(policy(flavors=flavors), machine("n", "a"), queued("cpus", "lab"))
    views.cluster.round(machine("n", "b"), after_ms=HOUR_MS)
    views.cluster.round(end("cpus"), after_ms=2 * HOUR_MS)
    rows = LogQuery(views.cluster.log).usage(by=[FLAVOR]).rows
    assert {row.flavor: row.hours for row in rows} == {"a": {"cpu": 1}, "b": {"cpu": 2}}


def test_namespaces_and_losses_survive_a_crash_between_any_two_writes(views):
    pick = random.Random(5)
    for _ in range(40):
        views.cluster.churn()
        views.step(pick.choice([None, None, 0, 1, 2, 3, 5, 8, 13, 1000]))
    views.step()
    live, past = (
        each.usage(by=list(Grouping)) for each in (views.query, LogQuery(views.cluster.log))
    )
    assert unstamped(live) == unstamped(past)
    assert live.total.lost_hours
    assert {row.namespace for row in live.rows} == {"default"}


def test_what_was_counted_without_namespaces_stays_in_the_total(views):
    views.cluster.round(node("n"), queued("one", "lab", "2", namespace="ml"))
    views.cluster.round(node("m"), after_ms=HOUR_MS)
    views.step()
    assert all(json.loads(each)["queue"] == key for key, each in views.tables[Key.ACCOUNTS].items())
    del views.tables[Key.NAMESPACE_ACCOUNTS]  # as release 0.1.0 leaves its tables
    views.crash()
    views.cluster.round(end("one"), after_ms=3 * HOUR_MS)
    views.step()
    rows = views.query.usage(by=[NAMESPACE]).rows
    assert {row.namespace: row.hours["cpu"] for row in rows} == pytest.approx({"": 2, "ml": 6})


@pytest.mark.parametrize(("start_ms", "day"), [(0, "1"), (1_700_000_000_000, "2023-11-15")])
def test_the_command_and_the_api_give_the_same(tmp_path, start_ms, day):
    with closing(FolderLog.create(tmp_path, "lab", group_commits=True)) as log:
        cluster = Cluster(log)
        cluster.now_ms = start_ms
        write_story(cluster)
    command = ("usage", "--log", tmp_path, "--by", "Queue, namespaces", "--from", day, "-o")
    printed = [fairtide(*command, output).stdout for output in ("json", "csv")]
    with closing(Archive(tmp_path)) as archive, serve_web(archive, "127.0.0.1", 0) as port:
        replies = [
            build_opener(ProxyHandler({})).open(
                f"http://127.0.0.1:{port}/api/{path}?by=queue&by=namespace&first={day}"
            )
            for path in ("usage", "usage.csv")
        ]
        answer, table = (reply.read().decode() for reply in replies)
    assert (json.loads(answer), table) == (json.loads(printed[0]), printed[1])
    assert str(json.loads(answer)["first"]) == str(json.loads(answer)["days"][0]["day"]) == day
    assert f'attachment; filename="usage-lab-{day}-to-' in replies[1].headers["Content-Disposition"]
    rows = {(r["namespace"], r["resource"]): r for r in csv.DictReader(table.splitlines())}
    assert rows["'=web", GPU]["amount"] == "3.000000"
    assert (rows["ml", GPU]["queue"], rows["ml", GPU]["lost_amount"]) == ("lab.x", "8.000000")
