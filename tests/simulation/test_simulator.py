from pathlib import Path

import pytest
from msgspec.structs import replace

from fairtide.cli.commands.simulate import read_trace, run_workload
from fairtide.cli.render.simulation_page import render_report
from fairtide.formats.trace import Sample, TraceJob
from fairtide.model.events import NodeEvent, Phase, PodEvent, PolicyEvent
from fairtide.model.policy import parse_policy
from fairtide.model.quantity import BATCH_CPU
from fairtide.model.shape import Shape
from fairtide.processors.scheduler import Scheduler
from fairtide.simulation.history import Stop
from fairtide.simulation.simulator import Simulation, simulate
from fairtide.simulation.steps import Steps
from fairtide.simulation.summary import summarise
from fairtide.simulation.workload import Job, Pod, Workload, trace_job, trace_workload
from support.memory_log import MemoryLog

EXAMPLE = Path(__file__).parents[2] / "examples" / "trace"
RECLAIM = {"reclaim": {"enabled": True}}


def node(name="n", cpu=4, at=0, **fields):
    allocatable = {"cpu": str(cpu), "memory": "16Gi"}
    return NodeEvent(time_ms=at * 1000, name=name, allocatable=allocatable, **fields)


def job(name, submit, run, cpu=4, *, queue="a", pods=1, revocable=False, series="", **shape):
    requests = {BATCH_CPU: str(cpu * 1000)} if revocable else {"cpu": str(cpu)}
    shape = Shape(requests=requests, **shape)
    return TraceJob(name, queue, submit * 1000, run * 1000, pods, shape, series)


def trace(jobs, nodes=None, policy=None, usage=None):
    return simulate(trace_workload(nodes or [node()], jobs, parse_policy(policy or {}), usage))


def runs(history):
    return sorted(
        (run.job, run.start_ms / 1000, run.end_ms / 1000, run.outcome) for run in history.runs
    )


def test_the_figures_of_a_small_trace():
    jobs = [job("x", 100, 100), job("y", 110, 50, queue="b"), job("z", 400, 100, 2)]
    summary = summarise(trace(jobs, policy={"preemption": {"mode": "none"}}))
    assert (summary.stop, summary.start_seconds, summary.end_seconds) == (Stop.DONE, 100, 500)
    assert summary.utilisation["cpu"].allocated == 800 / 1600
    assert summary.utilisation["cpu"].allocated_during_arrivals == 600 / 1200
    assert [queue.share for queue in summary.queues.values()] == [600 / 1600, 200 / 1600]
    wait = summary.jobs.wait
    assert (wait.mean_seconds, wait.p50_seconds, wait.p95_seconds) == (30, 0, 90)


def test_a_claimant_starts_at_once_and_its_victim_starts_again_from_zero():
    history = trace([job("low", 0, 100), job("high", 30, 10, priority=5)])
    assert runs(history) == [
        ("high", 30, 40, "finished"),
        ("low", 0, 30, "preempted"),
        ("low", 40, 140, "finished"),
    ]
    summary = summarise(history)
    assert summary.preempted_by_cause["priority"].resource_seconds == {"cpu": 120}
    assert summary.preempted.fraction == {"cpu": 120 / 560}
    assert (summary.jobs.wait.max_seconds, summary.jobs.delay.max_seconds) == (0, 40)


def test_a_gang_stops_and_starts_together():
    jobs = [job("gang", 0, 100, pods=2), job("high", 30, 10, priority=5)]
    history = trace(jobs, [node("m"), node("n")])
    assert runs(history)[:4] == 2 * [("gang", 0, 30, "preempted")] + 2 * [
        ("gang", 40, 140, "finished")
    ]


def test_a_job_that_passes_its_limit_is_over_and_one_that_meets_it_finishes():
    jobs = [
        job("gang", 0, 100, 2, pods=2, time_limit_seconds=60),
        job("exact", 1, 90, time_limit_seconds=90),
    ]
    history = trace(jobs)
    assert runs(history) == [("exact", 60, 150, "finished")] + 2 * [("gang", 0, 60, "timed-out")]
    summary = summarise(history)
    assert (summary.stop, summary.jobs.finished, summary.jobs.timed_out) == (Stop.DONE, 1, 1)
    assert (summary.preempted.runs, summary.timed_out.resource_seconds) == (0, {"cpu": 240})
    assert summary.jobs.delay.mean_seconds == 59
    assert "1 job timed out, losing cpu 0.1 h (40.0%)." in render_report(history, summary)
    logged, unlogged = both_ways(jobs, MemoryLog())
    assert logged == unlogged


def test_a_job_is_under_share_if_its_queue_held_too_little_when_it_came():
    jobs = [job("x", 0, 100, 3), job("y", 10, 100, 2, queue="b"), job("z", 20, 10, 2)]
    history = trace(jobs, policy={"preemption": {"mode": "none"}})
    assert [each.under_share for each in history.jobs] == [True, True, False]


def test_a_job_of_no_length_finishes():
    assert runs(trace([job("x", 0, 0), job("y", 0, 0)])) == [
        ("x", 0, 0, "finished"),
        ("y", 0, 0, "finished"),
    ]


def test_each_job_that_never_runs_has_its_reason():
    jobs = [job("big", 0, 1, 5), job("lost", 0, 1, queue="b"), job("capped", 0, 1, 3)]
    history = trace(jobs, [node("m"), node("n")], {"queues": {"a": {"limit": {"cpu": 2}}}})
    assert history.stop is Stop.STUCK
    left = {each.job: each for each in history.unfinished}
    assert {name: each.reason for name, each in left.items()} == {
        "big": "never-fits",
        "lost": "unknown-queue",
        "capped": "queue-limit",
    }
    assert [(each.reason, each.nodes) for each in left["big"].excluded] == [("too-small", 2)]


def test_it_stops_though_the_scheduler_would_retry_forever():
    policy = RECLAIM | {"round": {"max_fraction_per_round": {"cpu": 0.1}}}
    jobs = [job("x", 0, 10), job("r", 0, 10, 100, revocable=True)]
    history = trace(jobs, policy=policy, usage={"s": [Sample(0, 1, 1)]})
    assert history.stop is Stop.STUCK
    assert "r" in {each.job for each in history.unfinished}


def test_pods_follow_their_series_in_turn_and_wrap_around():
    usage = {"s": [Sample(0, 10, 0), Sample(300_000, 30, 0)], "t": [Sample(0, 100, 0)]}
    history = trace([job("x", 0, 1200, 2), job("y", 0, 1200, 1)], usage=usage)
    assert history.measured["cpu"].means(0, 1_200_000, 4) == pytest.approx([1.2, 1.6, 1.2, 1.6])
    assert summarise(history).utilisation["cpu"].measured == pytest.approx(1.4 / 4)


def test_a_revocable_job_runs_on_unused_cpu_until_its_owner_needs_it():
    usage = {"s": [Sample(0, 10, 0), Sample(1_800_000, 60, 0), Sample(86_400_000, 60, 0)]}
    jobs = [job("owner", 0, 7200, 10), job("filler", 600, 3600, 4, revocable=True)]
    history = trace(jobs, [node(cpu=10)], RECLAIM, usage)
    first, _, second = history.runs
    assert (first.job, first.start_ms, first.cause) == ("filler", 600_000, "revoked")
    assert first.end_ms == pytest.approx(1_800_000 + 300_000, abs=1)  # the grace period
    assert (second.job, second.outcome) == ("filler", "finished")
    assert history.measured["cpu"].means(600_000, 900_000, 1) == [1 + 4]


def test_a_job_waits_for_another_schedulers_pod_to_end():
    shape = Shape(requests={"cpu": "1"}, foreign=True)
    other = PodEvent(time_ms=0, cluster="default", uid="o", name="o", node="n", shape=shape)
    events = [replace(other, time_ms=50_000, phase=Phase.SUCCEEDED), node(), other]
    history = simulate(Workload(events=events, jobs=[trace_job(0, job("x", 0, 10))]))
    assert runs(history) == [("x", 50, 60, "finished")]


def test_a_change_of_policy_takes_effect_at_its_time():
    closed, opened = parse_policy({"queues": {"b": {}}}), parse_policy({})
    events = [
        node(),
        PolicyEvent(time_ms=0, document=closed.document()),
        PolicyEvent(time_ms=70_000, document=opened.document()),
    ]
    history = simulate(Workload(events=events, jobs=[trace_job(0, job("x", 0, 10))]))
    assert runs(history) == [("x", 70, 80, "finished")]


def test_a_gang_that_loses_a_node_runs_in_full_once_it_is_repaired():
    events = [node("m"), node("n"), node("n", at=90, deleted=True), node("o", at=120)]
    history = simulate(Workload(events=events, jobs=[trace_job(0, job("g", 0, 100, pods=2))]))
    assert runs(history) == [
        ("g", 0, 90, "preempted"),
        ("g", 0, 220, "finished"),
        ("g", 120, 220, "finished"),
    ]
    assert summarise(history).jobs.finished == 1


def test_a_clusters_pods_are_bound_cancelled_and_cut_off():
    def single(name, run_ms, cancel_ms=None):
        shape = Shape(requests={"cpu": "1"})
        event = PodEvent(time_ms=0, cluster="default", uid=name, name=name, shape=shape)
        return Job(name, (Pod(event, run_ms, cancel_ms),))

    jobs = [single("long", 900_000), single("dropped", 900_000, 5_000), single("endless", None)]
    history = simulate(Workload(events=[node()], jobs=jobs, until_ms=1_000_000))
    assert history.stop is Stop.TIME_UP
    assert runs(history) == [
        ("dropped", 0, 5, "cancelled"),
        ("endless", 0, 1000, "cut-off"),
        ("long", 0, 900, "finished"),
    ]


def test_steps_integrate_over_any_interval():
    steps = Steps()
    for time_ms, value in ((10, 9), (10, 2), (20, 4), (40, 0)):
        steps.set(time_ms, value)
    assert [steps.area(0, 50), steps.area(15, 25), steps.area(20, 20)] == [100, 30, 0]
    assert steps.means(0, 40, 2) == [1, 4]


@pytest.mark.parametrize("entitlements", [False, True])
def test_a_log_changes_no_result(tmp_path, entitlements):
    files = [EXAMPLE / name for name in ("nodes.csv", "jobs.csv", "policy.yaml", "usage.csv")]
    workload = read_trace(*files)
    logged, unlogged = (
        run_workload(workload, folder, for_report=entitlements) for folder in (tmp_path, None)
    )
    assert any(run.outcome == "preempted" for run in logged.runs)
    assert (unlogged.runs, unlogged.jobs) == (logged.runs, logged.jobs)
    assert summarise(unlogged) == summarise(logged)
    if entitlements:
        assert render_report(unlogged, summarise(logged)) == render_report(
            logged, summarise(logged)
        )


def both_ways(jobs, log):
    workload = trace_workload([node()], jobs, parse_policy({}))
    logged = Simulation(workload, log)
    while logged.advance():
        pass
    return summarise(logged.finish()), summarise(simulate(workload))


def test_a_queue_that_empties_in_the_round_after_a_snapshot_loses_its_share():
    jobs = [job("a1", 0, 10, 2), job("b1", 0, 1000, 2, queue="b")]
    logged, unlogged = both_ways(jobs, MemoryLog())
    assert logged == unlogged
    assert logged.queues["a"].fair_share == pytest.approx(0.5 * 10 / 1000)


def test_a_job_that_arrives_in_a_backlog_of_events_keeps_its_reason(monkeypatch):
    monkeypatch.setitem(Scheduler.__init__.__kwdefaults__, "max_batch_records", 10)
    jobs = [job(f"early{n}", n, 100, 1) for n in range(3)] + [job("big", 9, 10, 999)]
    logged, unlogged = both_ways(jobs + [job(f"j{n}", 9, 10, 1) for n in range(12)], MemoryLog())
    assert logged.rounds > unlogged.rounds
    assert replace(logged, rounds=0) == replace(unlogged, rounds=0)
