"""The metrics of a real scheduler on a log in memory."""

import math
import re
import sys
from contextlib import closing
from threading import Event, Thread

import pytest
from msgspec.structs import replace
from prometheus_client import generate_latest

from fairtide.kube.metrics import BridgeMetrics
from fairtide.log.contract import Message
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import ControlEvent, Mode, NodeEvent, PodEvent, PolicyEvent, UsageEvent
from fairtide.model.policy import HOUR_MS, MINUTE_MS, parse_policy
from fairtide.model.quantity import BATCH_CPU
from fairtide.model.shape import Shape
from fairtide.processors.metric_labels import (
    MAX_RESOURCE_NAMES,
    MAX_UNLISTED_CLASSES,
    MAX_UNLISTED_QUEUES,
)
from fairtide.processors.metrics import Metrics
from fairtide.processors.scheduler import Scheduler
from support.deployment import ROOT, samples, tool
from support.memory_log import MemoryLog
from support.pools import Run, end, eventually, fairtide, node, send
from support.workload_story import WorkloadStory


def pod(name, queue, cpu="1", **shape):
    shape = Shape(**{"requests": {"cpu": cpu}} | shape)
    return PodEvent(time_ms=1, uid=name, name=name, queue=queue, shape=shape)


def policy(**keys):
    return PolicyEvent(time_ms=1, document=parse_policy(keys).document())


class Process:
    """A scheduler and its metrics, joined as the service joins them."""

    def __init__(self, log=None, now_ms=1_000):
        self.log, self.now_ms = log or MemoryLog("p"), now_ms
        self.metrics = Metrics(self.log, clock_ms=lambda: self.now_ms)
        self.lead()

    def lead(self):
        self.scheduler = Scheduler(self.log, lambda: self.now_ms, min_snapshot_work=50)
        self.metrics.observe(self.scheduler)

    def take(self, *events):
        send(self.log, *events)
        while True:
            self.metrics.observe(self.scheduler, step := self.scheduler.step())
            if not step:
                return

    @property
    def page(self):
        return generate_latest(self.metrics.registry).decode()

    def __getitem__(self, name):
        """A metric's values, by the values of its labels after `pool`."""
        found = {}
        for family in self.metrics.registry.collect():
            for each in family.samples:
                if each.name == f"fairtide_{name}":
                    pool, *labels = each.labels.values()
                    assert pool == "p"
                    found[labels[0] if len(labels) == 1 else tuple(labels)] = each.value
        return found.get((), found)

    def label_values(self, label):
        return {each.labels[label] for each in samples(self.page) if label in each.labels}


@pytest.fixture
def process():
    return Process()


def test_an_idle_pool_gives_zeros(process):
    process.take()
    assert {each.value for each in samples(process.page) if each.name != "fairtide_leader"} == {0}
    process.take(policy(queues={"a": {}, "b": {"weight": 0}}))
    for name in ("fair_share", "adjusted_fair_share", "actual_share", "considered_jobs"):
        assert process[name] == {"a": 0, "b": 0}
    assert process["scheduled_jobs_total"] == {("a", ""): 0, ("b", ""): 0}
    assert all(math.isfinite(each.value) for each in samples(process.page))


def test_shares_follow_weights_demand_and_holdings(process):
    queues = {"r": {"weight": 3}, "r.x": {}, "r.y": {}, "s": {}, "idle": {}}
    process.take(policy(queues=queues), node("n", cpu="20"), pod("y", "r.y", cpu="500m"))
    assert process["actual_share"]["r.y"] == 0.025  # a lone queue's is not 1
    process.take(*[pod(f"{q}{index}", q) for q in ("r.x", "s") for index in range(30)])
    assert process["fair_share"] == {"r": 0.75, "r.x": 0.375, "r.y": 0.375, "s": 0.25, "idle": 0}
    adjusted = {"r": 0.75, "r.x": 0.725, "r.y": 0.025, "s": 0.25, "idle": 0}
    assert process["adjusted_fair_share"] == adjusted
    assert process["actual_share"] == adjusted | {"r": 0.725, "r.x": 0.7}
    assert process["queue_entitlement"]["r.x", "cpu"] == 14.5
    assert process["queue_allocated"]["r.x", "cpu"] == 14
    assert (process["capacity"], process["allocated"]) == ({"cpu": 20}, {"cpu": 19.5})
    assert process["queue_pods_waiting"] == {"r.x": 16, "r.y": 0, "s": 25, "idle": 0}
    assert process["queue_pods_waiting_by_reason"]["s", "no-node-fits"] == 25
    assert process["considered_jobs"]["r.x"] >= 14
    assert process["queue_info"].keys() >= {("r", "", "false"), ("r.x", "r", "true")}
    assert (process["pods_waiting"], process["nodes"]) == (41, 1)


def test_placements_and_preemptions_count_by_queue_and_class(process):
    process.take(node("n", cpu="2"), *[pod(name, "a", priority_class="low") for name in "xy"])
    process.take(pod("z", "a", priority=9, priority_class="high"))
    assert process["scheduled_jobs_total"] == {("a", ""): 0, ("a", "low"): 2, ("a", "high"): 1}
    assert process["preempted_jobs_total"] == {("a", ""): 0, ("a", "low"): 1, ("a", "high"): 0}
    assert (process["stops_total"]["priority"], process["revocations_total"]) == (1, {"a": 0})
    rounds = process["rounds_total"]
    assert rounds == process["round"] == process["schedule_cycle_seconds_count"] == 2
    assert 0 < process["reconcile_cycle_seconds_sum"] < process["schedule_cycle_seconds_sum"]


def test_placeholders_are_no_pods_and_handovers_no_stops(process):
    story = WorkloadStory(MemoryLog(), start_ms=1)
    process.take(*story.app("etl"))
    process.now_ms += MINUTE_MS
    process.take(node("n1", cpu="8"))
    process.take(story.bound("etl-driver"), *story.executors("etl", 1, 2))
    process.take(story.bound("etl-exec-1"), story.bound("etl-exec-2"))
    counts = ("pods_placed_total", "placeholders_placed_total", "handovers_total")
    assert [process[name] for name in counts] == [3, 2, 2]
    assert process["scheduled_jobs_total"] == {("default", ""): 3}
    assert not any(process["stops_total"].values())
    assert (process["wait_seconds_count"], process["wait_seconds_sum"]) == (3, 180)
    for _ in range(2):  # the placeholders are slow to go, and then another scheduler leads
        process.now_ms += HOUR_MS
        process.take(end("nobody"))
        assert process["queue_longest_wait_seconds"] == process["queue_pods_waiting"]
        assert (process["queue_pods_waiting"], process["pods_waiting"]) == ({"default": 0}, 0)
        assert process["queue_pods_waiting_by_reason"] == {}
        process.lead()


def test_holds_guests_and_time_outs_count(process):
    process.take(node("n", cpu="4"), pod("old", "a", cpu="3"))
    process.take(pod("large", "a", cpu="4"))
    process.now_ms += 11 * MINUTE_MS
    process.take()
    process.take(pod("guest", "a", time_limit_seconds=60))
    assert (process["queue_holds"], process["guest_jobs_total"]) == ({"a": 1}, {"a": 1})
    process.now_ms += MINUTE_MS
    process.take()
    assert (process["timed_out_jobs_total"], process["stops_total"]["timed-out"]) == ({"a": 1}, 1)
    process.take(end("guest"), end("old"))
    assert (process["queue_holds"], process["holds_ended_total"]["started"]) == ({"a": 0}, 1)


def test_recent_use_lowers_a_heavy_queues_weight(process):
    history = policy(fair_share={"history_weight": 1}, queues={"a": {}, "b": {}})
    process.take(history, node("n", cpu="4"), pod("heavy", "a", cpu="4"))
    process.now_ms += 24 * HOUR_MS
    process.take(pod("light", "b", cpu="4"))
    assert process["recent_share"] == {"a": pytest.approx(0.5, abs=0.01), "b": 0}
    assert process["weight_factor"]["a"] < process["weight_factor"]["b"]


def test_waits_grow_without_rounds_and_are_counted_at_placement(process):
    process.take(node("n", cpu="1"), pod("first", "a"), pod("second", "a"))
    process.now_ms += 90_000
    assert process["queue_longest_wait_seconds"] == {"a": 90}
    process.take(end("first"))
    assert process["queue_longest_wait_seconds"] == {"a": 0}
    assert (process["wait_seconds_count"], process["wait_seconds_sum"]) == (2, 90)


def test_reclaimed_capacity_is_in_cores_and_revocations_count(process):
    def usage(cpu):
        return UsageEvent(time_ms=process.now_ms, name="n", system={"cpu": cpu})

    revocable = pod("r", "a", requests={BATCH_CPU: "30000"})
    process.take(policy(reclaim={"enabled": True}), node("n", cpu="100"), usage("20"), revocable)
    assert process["reclaimable"] == {"cpu": 40, "memory": 0}
    assert process["queue_allocated"]["a", BATCH_CPU] == 30
    process.now_ms += 1
    process.take(usage("50"))
    process.now_ms += 6 * MINUTE_MS
    process.take()
    assert (process["reclaimable"]["cpu"], process["revocations_total"]) == (10, {"a": 1})


def test_rejects_and_a_pause_show(process):
    process.log.append(Topic.JOBS, [Message(b"junk")])
    process.take(ControlEvent(time_ms=1, mode=Mode.PAUSED))
    assert (process["rejects_total"], process["paused"]) == (1, 1)


def test_lag_is_what_the_last_round_left_unread(process):
    scheduler = Scheduler(process.log, max_batch_records=10)
    process.metrics.observe(scheduler)
    send(process.log, *[pod(str(index), "a") for index in range(25)])
    process.metrics.observe(scheduler, scheduler.step())
    assert process["input_lag_offsets"]["jobs"] == 15


def test_a_deleted_queues_series_disappear(process):
    process.take(policy(queues={"a": {}, "b": {}}), node("n"), pod("x", "a", priority_class="c"))
    process.take(pod("typo", "bb"), end("x"))
    assert process.label_values("queue") == {"a", "b", "bb"}
    process.take(policy(queues={"b": {}}), end("typo"))
    assert process.label_values("queue") == {"b"}
    assert process["pods_placed_total"] == 1


def test_a_parents_own_pods_are_a_leaf(process):
    process.take(node("n", cpu="2"), pod("x", "a"), pod("y", "a.b"))
    assert process["scheduled_jobs_total"] == {("a.(own)", ""): 1, ("a.b", ""): 1}


def test_a_deposed_leader_exports_no_state(process):
    process.take(node("n"), pod("x", "a"))
    process.metrics.observe(None)
    assert not process.label_values("queue") | process.label_values("topic")
    assert (process["leader"], process["nodes"], process["pods_placed_total"]) == (0, {}, 1)


@pytest.mark.parametrize("rounds", [1, 2, 7, 8, 9, 25])
def test_the_new_leader_of_an_idle_pool_exports_what_the_last_did(process, rounds):
    process.take(node("n", cpu="3"), pod("big", "b", cpu="9"), pod("gone", "c", cpu="9"))
    for index in range(rounds - 1):  # so that the last snapshot is at various distances
        process.take(pod(str(index), "a"), end("gone"))
    process.now_ms += 5_000
    successor = Process(process.log, process.now_ms)
    assert (successor["leader"], successor["nodes"]) == (1, {})
    successor.take()

    def state(each):
        counted = ("_total", "_bucket", "_sum", "_count")
        return [sample for sample in samples(each.page) if not sample.name.endswith(counted)]

    assert successor["rounds_total"] == 0
    assert successor["queue_longest_wait_seconds"]["b"] == 5
    assert state(successor) == state(process)


def test_invented_names_share_one_series_and_still_add_up(process):
    invented = [
        pod(f"p{i}", f"q{i}.x", priority_class=f"c{i}", requests={"cpu": "1", f"x.io/r{i}": "0"})
        for i in range(300)
    ]
    gadgets = {f"a.io/r{index}": "1" for index in range(60)}
    process.take(NodeEvent(time_ms=1, name="n", allocatable={"cpu": "250"} | gadgets), *invented)
    assert len(process["fair_share"]) == MAX_UNLISTED_QUEUES + 1
    assert len(process.label_values("priority_class")) == MAX_UNLISTED_CLASSES + 2
    assert len(process["capacity"]) == MAX_RESOURCE_NAMES
    assert process["capacity"]["cpu"] == sum(process["scheduled_jobs_total"].values()) == 250
    assert sum(process["queue_pods_waiting"].values()) == 50
    process.take(policy(queues={"mine": {}}, priority_classes={"urgent": {"priority": 9}}))
    process.take(node("m"), pod("late", "mine", priority_class="urgent"))
    assert process["scheduled_jobs_total"]["mine", "urgent"] == 1


def test_queues_that_come_and_go_make_new_series_only_so_fast(process):
    seen = set()
    for wave in range(4):
        names = [f"{wave}-{index}" for index in range(60)]
        process.take(*[pod(name, name) for name in names])
        seen |= process["fair_share"].keys()
        process.take(*map(end, names))
    assert len(seen) == MAX_UNLISTED_QUEUES + 1
    process.now_ms += HOUR_MS
    process.take(pod("x", "later"))
    assert process["fair_share"] == {"later": 1}


def test_odd_names_and_huge_totals_make_a_valid_page(process):
    odd = 'a"} 1\n\\ü'
    nodes = [replace(node(name), allocatable={"cpu": "4", "memory": "7Ei"}) for name in "mn"]
    process.take(*nodes, pod("x", odd, priority_class=odd), pod("y", "(other)"), pod("z", "a..b"))
    assert process.label_values("queue") == {odd, "(other)", "(invalid) (other)", "(invalid) a..b"}
    tool("promtool", "check", "metrics", stdin=process.page)


def test_a_scrape_sees_one_whole_round(process):
    process.take(node("n", cpu="100"), pod("first", "a"))
    done, views = Event(), []

    def scrape():
        while not done.is_set():
            totals = {}
            for family in process.metrics.registry.collect():
                totals[family.name.removeprefix("fairtide_")] = sum(s.value for s in family.samples)
            names = ("round", "rounds", "pods_placed", "scheduled_jobs", "queue_allocated")
            views.append({totals[name] for name in names})

    interval_s = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    scraper = Thread(target=scrape)
    scraper.start()
    try:
        for index in range(99):
            process.take(pod(str(index), "ab"[index % 2]))
        eventually(lambda: {100} in views)
    finally:
        done.set()
        scraper.join()
        sys.setswitchinterval(interval_s)
    assert {len(view) for view in views} == {1}


def test_the_docs_list_every_metric(process):
    page = process.page + generate_latest(BridgeMetrics("pool", "cluster").registry).decode()
    exported = set(re.findall(r"^# TYPE fairtide_(\w+)", page, re.MULTILINE))
    rows = re.findall(r"^\| (`[a-z].*?) \|", (ROOT / "docs/metrics.md").read_text(), re.MULTILINE)
    assert set(re.findall(r"`(\w+)`", " ".join(rows))) == exported


def test_one_process_exports_each_of_its_pools(kafka, pool, tmp_path):
    pools = {f"{pool}-a": "x", f"{pool}-b": "y"}
    with Run(kafka.brokers, ",".join(pools), tmp_path / "run.log") as run:
        for name, queue in pools.items():
            with closing(KafkaLog(KafkaSettings(kafka.brokers, name))) as log:
                send(log, node("n"), pod("p", queue))

        def shares():
            found = [s for s in samples(run.get("/metrics")[1]) if s.name == "fairtide_fair_share"]
            return {each.labels["pool"]: each.labels["queue"] for each in found}

        eventually(lambda: shares() == pools)
        tool("promtool", "check", "metrics", stdin=run.get("/metrics")[1])


@pytest.mark.parametrize("text", ["fast", "1,nan"])
def test_bad_buckets_are_refused(kafka, pool, text):
    done = fairtide("run", "--brokers", kafka.brokers, "--pool", pool, "--cycle-buckets", text)
    assert (done.returncode, "--cycle-buckets" in done.stderr) == (2, True)


def test_a_flavored_resource_is_exported_beside_the_plain_one(process):
    flavors = {"fast": {"node_labels": {"kind": ["fast"]}}}
    fast = replace(node("n", cpu="4"), labels={"kind": "fast"})
    queues = {"a": {"reservation": {"cpu@fast": 2}}}
    process.take(policy(flavors=flavors, queues=queues), fast, node("m", cpu="1"), pod("p", "a"))
    assert process["capacity"] == {"cpu": 5, "cpu@fast": 4}
    assert process["queue_allocated"] == {("a", "cpu"): 1, ("a", "cpu@fast"): 1}
