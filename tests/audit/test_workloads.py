"""`history`, `what-if` and the preview of a policy, on workloads with roles, runs and stages."""

from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.audit.preview import preview_policy
from fairtide.audit.what_if.comparison import compare
from fairtide.audit.what_if.recording import read_recording
from fairtide.formats.placeholders import REST
from fairtide.log.folder.log import FolderLog
from fairtide.model.events import GangSpec
from fairtide.model.policy import parse_policy
from fairtide.simulation.simulator import simulate
from support.command import in_process
from support.memory_log import MemoryLog
from support.stories import START_MS, answer_of
from support.workload_story import WorkloadStory

NO_PREEMPTION = {"preemption": {"mode": "none"}}
ETL = ("etl-driver", "etl-exec-1", "etl-exec-2")


@pytest.fixture
def story():
    return WorkloadStory(MemoryLog(), min_snapshot_work=20)


@pytest.fixture
def on_disk(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        yield WorkloadStory(log)


def what_if(story, from_round=None, **policy):
    """The comparison, and each job's start and finish in the simulation, in seconds."""
    recording = read_recording(story.log, from_round)
    history = simulate(recording.workload(parse_policy(policy) if policy else None))
    spans = {
        job.name.rpartition("/")[2]: tuple(
            ms and (ms - START_MS) // 1000 for ms in (job.start_ms, job.finish_ms)
        )
        for job in history.jobs
    }
    return compare(recording, recording.history, history), spans


def assert_reproduced(story, jobs):
    comparison, spans = what_if(story)
    assert (comparison.jobs_moved, comparison.total.jobs, comparison.stop) == (0, jobs, "done")
    assert comparison.total.what_if == comparison.total.baseline
    return spans


def behind_another(story):
    """`etl` waits 600 s for `first`, which is of lower priority, and its driver then runs."""
    story.bind(story.policy(**NO_PREEMPTION), story.node(cpu="7"), then_s=0)
    story.bind(story.member("first", cpu="4", priority=-1), then_s=100)
    story.bind(*story.app("etl"), then_s=600)
    story.bind(*story.done("first"), then_s=30)


def test_a_staged_workload_is_one_job_and_moves_as_a_whole(story):
    behind_another(story)
    story.bind(*story.executors("etl", 1), then_s=10)
    story.bind(*story.executors("etl", 2), then_s=160)
    story.bind(*story.done(*ETL))
    assert assert_reproduced(story, jobs=2)["etl"] == (700, 900)
    comparison, spans = what_if(story, preemption={"mode": "all"})
    assert (spans["etl"], comparison.estimated_pods) == ((100, 300), 0)


def test_members_beyond_the_minimum_come_as_long_after_its_start(story):
    behind_another(story)
    story.bind(*story.executors("etl", 1, 2), then_s=70)
    story.bind(*story.executors("etl", 3), then_s=100)
    story.bind(*story.done(*ETL, "etl-exec-3"))
    assert assert_reproduced(story, jobs=2)["etl"] == (700, 900)
    assert what_if(story, preemption={"mode": "all"})[1]["etl"] == (100, 300)


def test_a_placeholder_whose_pod_never_came_keeps_its_room_in_the_simulation(story):
    behind_another(story)
    story.bind(story.member("next", cpu="4", priority=-1), then_s=70)
    story.bind(*story.done("etl-driver"), *story.gone("etl-placeholder-0", "etl-placeholder-1"))
    story.bind(*story.done("next"))
    spans = assert_reproduced(story, jobs=3)
    assert (spans["etl"], spans["next"]) == ((700, 800), (800, 860))


def test_a_staged_workload_that_never_started_waits_in_the_simulation_too(story):
    story.bind(story.node(cpu="2"), *story.app("etl"), *story.app("stray")[:-1])
    story.bind(story.end("nobody"))
    comparison, _ = what_if(story)
    assert (comparison.total.jobs, comparison.estimated_pods) == (1, 1)
    assert comparison.unstarted == {"never-fits": {"default": 1}}


def test_a_staged_workload_that_was_preempted_and_came_back_is_one_job(story):
    story.bind(story.node(cpu="5"), *story.app("etl"), then_s=30)
    story.bind(*story.executors("etl", 1, 2), then_s=70)
    story.bind(story.member("urgent", cpu="5", priority=9), then_s=0)
    story.bind(*story.gone(*ETL), then_s=0)
    *placeholders, driver = story.app("etl", driver="driver-2", gang_run="run-2")
    story.bind(story.bound("urgent"), *placeholders, then_s=0)
    story.bind(driver, then_s=400)
    story.bind(*story.done("urgent"), then_s=30)
    again = story.executors("etl", 3, 4, gang_run="run-2", owner="etl-driver-2")
    story.bind(*again, then_s=170)
    story.bind(*story.done("etl-driver-2", "etl-exec-3", "etl-exec-4"))
    assert assert_reproduced(story, jobs=2)["etl"] == (0, 700)
    assert what_if(story, **NO_PREEMPTION)[1] == {"etl": (0, 200), "urgent": (200, 600)}


def test_a_range_may_start_while_room_is_kept(story):
    story.bind(story.node(cpu="5"), *story.app("etl"))
    first = story.snapshot() + 1
    story.bind(*story.executors("etl", 1, 2))
    story.bind(*story.done(*ETL), then_s=0)
    comparison, spans = what_if(story, first)
    assert (comparison.stop, spans["etl"][1]) == ("done", (story.now_ms - START_MS) // 1000)


def test_room_kept_in_pieces_goes_to_the_pods_that_came(story):
    def member(name, cpu, role="", **fields):
        return story.member(name, "", role, cpu, gang=GangSpec("g"), **fields)

    pieces = [member(f"p{n}", "1", REST, shape={"placeholder": True}) for n in range(4)]
    story.bind(story.node(cpu="5"), story.group("g", 5, **{REST: 4}), *pieces, member("d", "1"))
    gone = story.gone(*(piece.uid for piece in pieces))
    story.bind(story.group("g", 3), *gone, member("e1", "2"), member("e2", "2"))
    story.bind(*story.done("d", "e1", "e2"))
    assert assert_reproduced(story, jobs=1) == {"g": (0, 120)}


def test_each_role_keeps_its_minimum(story):
    def member(name, role):
        return story.member(name, "TFJob/t", role, gang=GangSpec("g"))

    workers = [member(f"w{n}", "worker") for n in range(2)]
    story.bind(story.node(), story.group("g", server=1, worker=1), *workers, then_s=300)
    story.bind(member("s", "server"))
    story.bind(*story.done("s", "w0", "w1"))
    assert assert_reproduced(story, jobs=1) == {"g": (300, 360)}


@pytest.mark.parametrize("is_parted_late", [False, True])
def test_runs_of_one_name_stay_apart(story, is_parted_late):
    def member(name, is_parted=True):
        run = name[0] if is_parted or not is_parted_late else ""
        return story.member(name, gang=GangSpec("g", 2), owner=name[0], gang_run=run)

    story.bind(story.node(cpu="2"), member("a1", False), member("a2", False))
    story.bind(member("b1", False), then_s=0)
    parted = [story.bound(member(name).uid) for name in ("a1", "a2")]
    story.bind(*parted, member("b1"), member("b2"))
    story.bind(*story.done("a1", "a2"))
    story.bind(*story.done("b1", "b2"))
    assert_reproduced(story, jobs=2)


def test_nominated_room_is_taken_in_the_simulation_too(story):
    nominee = story.member("theirs", cpu="4", foreign=True, nominated_node="n1")
    story.bind(story.node(), nominee, story.member("ours"))
    story.bind(story.bound("theirs"))
    story.bind(*story.done("theirs"))
    story.bind(*story.done("ours"))
    assert assert_reproduced(story, jobs=1) == {"ours": (120, 180)}


def test_the_preview_of_a_policy_lists_no_placeholder_or_nominee(story):
    nominee = story.member("theirs", foreign=True, nominated_node="n1")
    story.bind(story.policy(**NO_PREEMPTION), story.node(cpu="6"), nominee, *story.app("etl"))
    story.bind(*story.app("urgent", priority=9))
    victims = preview_policy(story.log, story.policy(), [], story.now_ms)
    assert [victim.pod for victim in victims] == ["ml/etl-driver"]


def told(tmp_path, name):
    lives = answer_of("history", name, "--log", tmp_path)["lives"]
    return {life["pod"]: [f"{s['what']} {s['detail']}" for s in life["steps"]] for life in lives}


def test_history_tells_a_workloads_pods_and_then_its_placeholders(on_disk, tmp_path):
    on_disk.bind(on_disk.node(), *on_disk.app("etl", executors=1))
    on_disk.bind(*on_disk.executors("etl", 1))
    lives = told(tmp_path, "ml/sparkapplication/etl")
    assert list(lives) == ["ml/etl-driver", "ml/etl-exec-1", "ml/etl-placeholder-0"]
    _, heir, kept = lives.values()
    assert "workload SparkApplication/etl" in heir[0]
    assert heir[1] == "placed on default/n1, in room that a placeholder kept"
    assert kept[0].startswith("submitted a placeholder")
    assert kept[1] == "placed on default/n1, to keep room for a member yet to be created"
    assert "ml/SparkApplication/etl" in in_process("history", "ettl", "--log", tmp_path).stderr


def test_history_of_a_large_workload_leaves_out_placeholders_first(on_disk, tmp_path):
    on_disk.bind(*on_disk.app("etl", executors=12), on_disk.member("other", "Job/etl"))
    said = in_process("history", "sparkapplication/etl", "--log", tmp_path)
    assert "ml/etl-driver" in said.stdout
    assert "3 other pods belonged to it" in said.stderr
    assert "ml/Job/etl, ml/Spark" in in_process("history", "etl", "--log", tmp_path).stderr


def test_history_tells_the_hold_of_a_run_and_a_nomination(on_disk, tmp_path):
    story = on_disk
    story.bind(story.node(cpu="5"), story.member("first"))
    story.bind(*story.app("etl"), then_s=700)
    nominee = story.member("theirs", foreign=True, nominated_node="n1")
    story.play(nominee)
    story.play(replace(nominee, labels={"a": "b"}))
    assert told(tmp_path, "etl-driver")["ml/etl-driver"][2].startswith("hold room is kept")
    assert told(tmp_path, "theirs")["ml/theirs"][1:] == [
        "nominated for default/n1, where its room counts as taken"
    ]
