"""What-if: the workload that a log gives, and the comparison."""

import random
from contextlib import closing
from pathlib import Path

import pytest
from msgspec.structs import replace

from fairtide.audit.what_if.comparison import compare
from fairtide.audit.what_if.recording import read_recording
from fairtide.cli.commands.simulate import read_trace, run_workload
from fairtide.formats.policy_file import read_policy
from fairtide.log.folder.log import FolderLog
from fairtide.model.errors import FairtideError
from fairtide.model.events import (
    BudgetEvent,
    GangSpec,
    GroupEvent,
    ObjectKind,
    Outcome,
    Phase,
    SyncEvent,
)
from fairtide.model.policy import HOUR_MS, parse_policy
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker
from fairtide.processors.scheduler import Scheduler
from fairtide.simulation.simulator import Simulation, simulate
from fairtide.simulation.summary import summarise
from support.command import in_process
from support.memory_log import MemoryLog
from support.stories import Story, answer_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "trace"
EAST = {"cluster": "east"}


@pytest.fixture(scope="module")
def busy(tmp_path_factory):
    """Two queues that want more than there is, with gangs and preemptions."""
    path, choose = tmp_path_factory.mktemp("busy"), random.Random(1).choice
    rows = [
        f"j{n},{'ab'[n % 2]},{n * 20},{choose([300, 900, 2400])},{choose([1, 1, 1, 3])},"
        f"{choose([1, 2])},{choose([0, 0, 0, 5])}"
        for n in range(120)
    ]
    header = "name,queue,submit_seconds,run_seconds,pods,cpu,priority"
    (path / "jobs.csv").write_text("\n".join([header, *rows]))
    (path / "nodes.csv").write_text("name,cpu\nn1,8\nn2,8\nn3,8\n")
    (path / "double.yaml").write_text("queues: {a: {weight: 2}, b: {}}")
    workload = read_trace(path / "nodes.csv", path / "jobs.csv", None)
    return path, summarise(run_workload(workload, path / "log", for_report=False))


@pytest.fixture
def story():
    return Story(MemoryLog(), min_snapshot_work=20)


def what_if(log, *rounds, **policy):
    recording = read_recording(log, *rounds)
    other = parse_policy(policy) if policy else None
    history = simulate(recording.workload(other))
    return compare(recording, recording.history, history), recording, history


def run_times_s(recording):
    return {p.event.uid: p.run_ms and p.run_ms / 1000 for job in recording.jobs for p in job.pods}


def sync(story, version=1):
    kinds = (ObjectKind.NODE, ObjectKind.POD)
    return [story.event(SyncEvent, kind=kind, version=version, **EAST) for kind in kinds]


def bridged(story, cpu="4"):
    patient = story.policy(events={"cluster_silent_after_seconds": 10_000})
    story.play(patient, story.node(cpu=cpu, bridged=True, version=1, **EAST), *sync(story))


def test_its_own_policy_reproduces_a_log(busy):
    path, summary = busy
    answer = answer_of("what-if", "--log", path / "log")
    assert (answer["jobs_moved"], answer["complete"], answer["estimated_pods"]) == (0, True, 0)
    assert summary.preempted.runs > 5
    for name, queue in summary.queues.items():
        pair = answer["queues"][name]
        assert pair["baseline"] == pair["what_if"]
        assert pair["baseline"]["wait"]["mean_seconds"] == queue.jobs.wait.mean_seconds
        assert pair["baseline"]["delay"]["mean_seconds"] == queue.jobs.delay.mean_seconds
        assert pair["baseline"]["preemptions"] == queue.preemptions


def test_another_policy_gives_what_simulating_the_trace_under_it_does(busy):
    path, _ = busy
    policy = path / "double.yaml"
    direct = summarise(simulate(read_trace(path / "nodes.csv", path / "jobs.csv", policy)))
    recording = read_recording(FolderLog(path / "log"))
    history = simulate(recording.workload(read_policy(policy)))
    queues = compare(recording, recording.history, history).queues
    assert {name: pair.what_if.wait for name, pair in queues.items()} == {
        name: queue.jobs.wait for name, queue in direct.queues.items()
    }
    said = in_process(
        "what-if", "--log", path / "log", "--policy", policy, "--baseline", "simulated"
    )
    assert "Wait less, on average: a by" in said.stdout
    assert "Wait more, on average: b by" in said.stdout


def test_a_log_cut_short_is_reproduced_up_to_its_end(busy):
    comparison, _, _ = what_if(FolderLog(busy[0] / "log"), None, 150)
    assert (comparison.jobs_moved, comparison.complete) == (0, False)
    assert comparison.total.baseline == comparison.total.what_if
    assert comparison.total.baseline.never_started > 0


def test_recorded_usage_and_a_lost_node_are_reproduced():
    files = (EXAMPLE / name for name in ("nodes.csv", "jobs.csv", "policy.yaml", "usage.csv"))
    workload = read_trace(*files)
    node = next(event for event in workload.events if getattr(event, "name", "") == "gpu-0")
    outage = [replace(node, time_ms=400_000, deleted=True), replace(node, time_ms=500_000)]
    with closing(MemoryLog()) as log:
        simulation = Simulation(replace(workload, events=[*workload.events, *outage]), log)
        while simulation.advance():
            pass
        original = simulation.finish()
        comparison, recording, history = what_if(log)
    assert "node-gone" in {run.cause for run in original.runs}
    assert (comparison.jobs_moved, len(recording.jobs)) == (0, len(workload.jobs))
    assert sorted((run.start_ms, run.end_ms) for run in history.runs) == sorted(
        (run.start_ms, run.end_ms) for run in original.runs
    )


def test_a_run_that_timed_out_needs_longer_than_its_limit(story):
    policy = story.policy(queues={"default": {"default_time_limit_hours": 1}})
    story.play(policy, story.node(), story.pod("own", limit_s=3_600), story.pod("x"), then_s=3_600)
    story.play(*(story.end(stop.uid, phase=Phase.FAILED) for stop in story.play(then_s=0)))
    same, recording, _ = what_if(story.log)
    assert (same.total.baseline, same.total.baseline.timed_out) == (same.total.what_if, 2)
    assert (run_times_s(recording), same.estimated_pods) == ({"own": 7_200, "x": 7_200}, 2)
    _, _, history = what_if(story.log, queues={"default": {}})
    assert [(run.job, run.outcome) for run in history.runs] == [
        ("0:default/own", "timed-out"),
        ("1:default/x", "finished"),
    ]


def test_only_a_workload_that_is_resumed_after_its_time_out_is_new_work(story):
    def pod(name):
        return story.pod(name, limit_s=600, owner="job", **EAST)

    bridged(story)
    story.play(story.answer(*story.play(pod("first"), then_s=0), Outcome.BOUND), then_s=600)
    (stop,) = story.play(then_s=0)
    story.play(story.end("first", phase=Phase.FAILED, **EAST))
    assert story.play(pod("barred")) == []
    story.play(story.end("barred", deleted=True, **EAST), story.answer(stop))
    story.play(story.answer(*story.play(pod("resumed"), then_s=0), Outcome.BOUND))
    story.play(story.end("resumed", **EAST))
    comparison, recording, _ = what_if(story.log)
    assert run_times_s(recording) == {"first": 1_200, "resumed": 60}
    assert (comparison.jobs_moved, comparison.total.what_if.timed_out) == (0, 1)


def test_a_budget_protects_a_clusters_pods_in_the_simulation_too(story):
    bridged(story)
    story.play(story.event(BudgetEvent, name="all", selector=(), **EAST), story.pod("web", **EAST))
    story.play(story.pod("web", node="n1", phase=Phase.RUNNING, **EAST))
    assert story.play(story.pod("urgent", "4", priority=9, **EAST)) == []
    story.play(story.answer(*story.play(story.end("web", **EAST), then_s=0), Outcome.BOUND))
    comparison, _, _ = what_if(story.log)
    assert comparison.total.what_if.preemptions == 0


def test_pods_that_never_finished_get_the_median_of_longer_runs(story):
    story.play(story.node(), *map(story.pod, ("short", "middling", "long", "endless")))
    story.play(story.end("short"), story.pod("cancelled", "9"))
    story.play(story.end("middling"), story.end("cancelled", phase=Phase.FAILED))
    story.play(story.end("long"), story.pod("young"), then_s=130)
    story.play(story.end("nobody"))
    comparison, recording, _ = what_if(story.log)
    assert run_times_s(recording) == {
        "short": 60,
        "middling": 120,
        "long": 180,
        "endless": None,
        "cancelled": 120,
        "young": 180,
    }
    assert (comparison.estimated_pods, comparison.jobs_moved) == (3, 0)
    assert comparison.total.what_if.wait.max_seconds == 60


def test_a_policy_that_starves_a_queue_does_not_look_good(story):
    story.play(story.node(), story.pod("a"), then_s=600)
    story.play(story.end("a"))
    figures = what_if(story.log, queues={"other": {}})[0].total.what_if
    assert (figures.never_started, figures.wait.mean_seconds, figures.share) == (1, 600, 0)


def test_a_policy_that_omits_a_queue_is_named_as_why_its_jobs_never_start(busy, tmp_path):
    policy = tmp_path / "only-a.yaml"
    policy.write_text("queues: {a: {}}")
    arguments = ("what-if", "--log", busy[0] / "log", "--policy", policy)
    assert answer_of(*arguments)["unstarted"] == {"unknown-queue": {"b": 60}}
    said = " ".join(in_process(*arguments).stdout.split())
    assert f"60 jobs of b: {Wait.UNKNOWN_QUEUE.sentence} (unknown-queue)." in said


@pytest.mark.parametrize("cluster", ["", "default"])
def test_pods_that_run_where_a_range_starts_keep_their_nodes_and_can_be_preempted(story, cluster):
    at = {"cluster": cluster}
    (placed,) = story.play(story.node(), story.pod("old", "4", queue="a", **at), then_s=0)
    story.play(story.answer(placed, Outcome.BOUND), then_s=600)
    base = story.snapshot()
    story.play(story.policy(preemption={"mode": "none"}), story.pod("new", "4", 9), then_s=300)
    story.play(story.end("old", **at), then_s=100)
    story.play(story.end("new"))
    same, recording, _ = what_if(story.log, base + 1, None)
    assert (same.first_round, same.jobs_moved, same.total.jobs) == (base, 0, 1)
    comparison, _, history = what_if(story.log, base + 1, None, preemption={"mode": "all"})
    assert comparison.queues["default"].baseline.wait.mean_seconds == 300
    assert comparison.queues["default"].what_if.wait.mean_seconds == 0
    assert comparison.queues["a"].what_if.preemptions == 1
    again = history.runs[-1]
    assert again.end_ms - again.start_ms == run_times_s(recording)["old"] * 1000 > 900_000


def test_an_evicted_pod_and_its_replacement_are_one_job(story):
    bridged(story)
    low = story.pod("low-1", "4", owner="job", version=2, **EAST)
    (placed,) = story.play(low, then_s=0)
    story.play(story.answer(placed, Outcome.BOUND))
    _, claim = story.play(story.pod("high", "4", 9, version=3, **EAST), then_s=0)
    going = replace(low, node="n1", terminating_ms=story.now_ms, version=4)
    story.play(going, story.pod("low-2", "4", owner="job", version=5, **EAST), then_s=0)
    story.play(story.end("low-1", deleted=True, version=6, **EAST), then_s=0)
    story.play(story.answer(claim, Outcome.BOUND))
    (placed,) = story.play(story.end("high", version=7, **EAST), then_s=0)
    story.play(story.answer(placed, Outcome.BOUND), then_s=200)
    story.play(story.end("low-2", version=8, **EAST))
    comparison, recording, history = what_if(story.log)
    assert run_times_s(recording) == {"low-1": 200, "high": 60}
    assert (comparison.jobs_moved, history.end_ms) == (0, recording.end_ms)
    assert comparison.total.baseline.preemptions == comparison.total.what_if.preemptions == 1


def test_other_schedulers_pods_keep_their_room_and_jobs_stay_off_bridged_nodes(story):
    bridged(story)
    web = story.pod("web", "4", foreign=True, node="n1", version=2, **EAST)
    story.play(web, story.pod("mine", version=3, **EAST), story.pod("job"), then_s=400)
    (placed,) = story.play(sync(story, 3)[1], then_s=0)  # the list lacks `web`
    story.play(story.answer(placed, Outcome.BOUND))
    story.play(story.end("mine", version=4, **EAST))
    comparison, _, history = what_if(story.log, queues={"default": {}})
    assert (comparison.jobs_moved, [job.job for job in history.unfinished]) == (
        0,
        ["1:default/job"],
    )


def test_a_dry_run_compares_the_present_scheduler_with_fairtide(story):
    bridged(story)
    story.play(story.pod("hog", "4", queue="a", node="n1", version=2, **EAST))
    waiter = story.pod("waiter", "4", 9, queue="b", version=3, **EAST)
    victim, _ = story.play(waiter, then_s=0)
    story.play(story.answer(victim, Outcome.KEPT), then_s=240)
    story.play(story.end("hog", version=4, **EAST), replace(waiter, node="n1", version=5))
    story.play(story.end("waiter", version=6, **EAST))
    comparison, recording, _ = what_if(story.log)
    a, b = comparison.queues.values()
    assert run_times_s(recording) == {"hog": 300, "waiter": 60}
    assert (a.jobs, a.baseline.preemptions, a.what_if.preemptions) == (1, 0, 1)
    assert (b.baseline.wait.mean_seconds, b.what_if.wait.mean_seconds) == (240, 0)


def test_gates_pod_groups_and_reused_names_carry_over(story):
    gated = story.pod("gated")
    blocked = replace(gated, shape=replace(gated.shape, blockers=(Blocker("scheduling-gated"),)))
    story.play(story.node(), blocked, story.event(GroupEvent, cluster="", name="g", minimum=2))
    story.play(gated)
    for version in (1, 3):  # without versions, the second would be taken for a retry
        story.play(story.pod("x", gang=GangSpec("g"), version=version))
        story.play(story.pod("y", gang=GangSpec("g"), version=version))
        story.play(story.end("x", version=version + 1), story.end("y", version=version + 1))
    comparison, recording, _ = what_if(story.log)
    assert (comparison.jobs_moved, comparison.total.what_if.never_started) == (0, 0)
    assert sorted(run_times_s(recording)) == ["gated", "x", "x~2", "y", "y~2"]


def test_a_clock_that_was_turned_back_is_named_with_the_round_to_start_from(monkeypatch):
    def true_ms():
        return story.now_ms

    log = MemoryLog()
    story = Story(log)
    story.play(story.node())
    story.now_ms += HOUR_MS
    story.play(story.pod("early"))
    story.now_ms -= HOUR_MS
    monkeypatch.setattr("fairtide.log.local._Writer.broker_time_ms", lambda _: true_ms())
    story.scheduler = Scheduler(log, true_ms, steady_ms=true_ms)
    story.play(story.end("early"))
    story.play(story.pod("late"))
    story.play(story.end("late"))
    with pytest.raises(FairtideError, match=r"round 3 turned back .* use --from-round 4"):
        read_recording(log)
    assert [job.pods[0].run_ms for job in read_recording(log, 4).jobs] == [60_000]
