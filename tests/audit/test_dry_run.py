"""What-if on a dry run's log."""

import pytest
from msgspec.structs import replace

from fairtide.audit.what_if.comparison import compare
from fairtide.audit.what_if.recording import read_recording
from fairtide.formats.metadata import QUEUED
from fairtide.log.folder.log import FolderLog
from fairtide.model.events import GangSpec, ObjectKind, Phase, SyncEvent
from fairtide.simulation.simulator import simulate
from support.memory_log import MemoryLog
from support.stories import START_MS, Story, answer_of

EAST = {"cluster": "east", "source": "dry-run/1"}


class DryRun(Story):
    def marker(self, kind):
        return self.event(SyncEvent, kind=kind, version=0, **EAST)

    def list_nodes(self, then_s=0, silent_s=10_000):
        policy = self.policy(events={"cluster_silent_after_seconds": silent_s})
        node = self.node(bridged=True, **EAST)
        self.play(policy, node, self.marker(ObjectKind.NODE), then_s=then_s)

    def list_pods(self, *pods, then_s=0):
        self.play(*pods, self.marker(ObjectKind.POD), then_s=then_s)

    def pod(self, name, cpu="4", *more, **fields):
        return super().pod(name, cpu, *more, **EAST, **fields)

    def end(self, uid, **fields):
        return super().end(uid, **EAST, **fields)

    def made_up(self, name, cpu="4", **fields):
        return self.pod(name, cpu, labels={QUEUED: "true"}, workload="Job/w", **fields)

    def compared(self):
        recording = read_recording(self.log)
        return compare(recording, recording.history, simulate(recording.workload()))


@pytest.fixture
def run():
    return DryRun(MemoryLog())


def shares(comparison):
    return comparison.total.baseline.share, comparison.total.what_if.share


def waits_s(comparison):
    return comparison.total.baseline.wait.max_seconds, comparison.total.what_if.wait.max_seconds


def test_a_cluster_is_not_idle_between_the_list_of_its_nodes_and_that_of_its_pods(run):
    run.list_nodes(then_s=2)
    run.list_pods(run.pod("old", node="n1", created_ms=1), waiter := run.pod("new"), then_s=6)
    run.play(run.end("old"), replace(waiter, node="n1"))
    run.play(run.end("new"))
    comparison = run.compared()
    assert (shares(comparison), comparison.shares_start_ms) == ((1, 1), START_MS + 2_000)


def test_pods_that_run_on_while_the_bridge_is_away_hold_no_more_than_there_is(run):
    run.list_nodes(silent_s=100)
    run.list_pods(run.pod("old", node="n1", created_ms=1), then_s=100)
    run.play(then_s=300)
    run.list_pods(run.end("old"))
    assert shares(run.compared()) == (1, 1)


def test_a_victim_that_ends_before_the_bridge_answers_was_not_preempted(run):
    run.list_nodes()
    run.list_pods(run.pod("first", node="n1", owner="job"), then_s=60)
    urgent = run.pod("urgent", "4", 9)
    assert run.play(urgent, then_s=1)[0].uid == "first"
    run.play(run.end("first"), replace(urgent, node="n1"), second := run.pod("second", owner="job"))
    run.play(run.end("urgent"), replace(second, node="n1"))
    run.play(run.end("second"))
    total = run.compared().total
    assert (total.jobs, total.baseline.preemptions) == (3, 0)


def test_a_gang_whose_other_members_succeeded_earlier_runs_in_the_simulation(run):
    run.list_nodes()
    run.list_pods(then_s=60)
    run.play(run.pod("last", node="n1", gang=GangSpec("g", size=3)))
    run.play(run.end("last"))
    assert run.compared().jobs_moved == 0


def test_time_in_their_queue_counts_as_waiting_and_the_real_pods_are_the_job(run):
    gang = {"gang": GangSpec("job/w", size=2)}
    run.list_nodes()
    run.list_pods(*(run.made_up(name, "1", gang_run="q", **gang) for name in "ab"), then_s=600)
    run.play(*(run.end(name, deleted=True, phase=Phase.PENDING) for name in "ab"), then_s=1)
    run.play(*(run.pod(name, "2", node="n1", workload="Job/w", **gang) for name in "xy"))
    run.play(run.end("x"), run.end("y"))
    comparison = run.compared()
    assert (comparison.total.jobs, waits_s(comparison)) == (1, (601, 0))
    assert [pod.event.uid for pod in read_recording(run.log).jobs[0].pods] == ["x", "y"]


def test_work_that_they_never_admit_counts_too(run):
    run.list_nodes()
    run.list_pods(run.made_up("a"), then_s=600)
    run.play(run.end("a", deleted=True, phase=Phase.FAILED), then_s=300)
    run.play(run.pod("namesake", node="n1", workload="Job/w"))
    run.play(run.end("namesake"))
    comparison = run.compared()
    assert (comparison.total.jobs, waits_s(comparison)) == (2, (600, 0))
    assert (comparison.total.baseline.never_started, comparison.total.what_if.never_started) == (
        1,
        0,
    )


def test_a_pod_that_kueue_gives_a_flavor_has_waited_since_it_was_created(run):
    run.list_nodes()
    run.list_pods(gated := run.pod("p", labels={"kueue.x-k8s.io/managed": "true"}), then_s=600)
    run.play(replace(gated, shape=run.pod("p", "3").shape, node="n1"))
    run.play(run.end("p"))
    assert waits_s(run.compared()) == (600, 0)


def test_every_queue_is_listed_and_a_policys_aliases_name_both_sides(tmp_path):
    run = DryRun(FolderLog.create(tmp_path / "log"))
    run.list_nodes()
    run.list_pods(run.pod("a", node="n1", queue="user-queue", namespace="ads"), then_s=60)
    run.play(run.end("a"), run.pod("b", node="n1", queue="user-queue", namespace="ml"))
    run.play(run.end("b"), replace(run.pod("c", node="n1"), queue_alias="other"))
    run.log.close()
    seen = answer_of("state", "--seen", "--log", tmp_path / "log")["queues"]
    assert [(each["name"], each["jobs"], each["namespaces"]) for each in seen] == [
        ("other", 1, ["default"]),
        ("user-queue", 2, ["ads", "ml"]),
    ]
    policy = tmp_path / "policy.yaml"
    policy.write_text("queues: {a: {aliases: [ads/user-queue]}, b: {aliases: [ml/user-queue]}}")
    for baseline in ("recorded", "simulated"):
        options = ("--log", tmp_path / "log", "--policy", policy, "--baseline", baseline)
        queues = answer_of("what-if", *options)["queues"]
        for name in "ab":
            assert queues[name]["baseline"]["share"] == queues[name]["what_if"]["share"] == 0.5
