"""One event for many alike jobs."""

import csv
from contextlib import closing

import pytest
from msgspec.structs import replace

from fairtide.core import Core
from fairtide.ledger import admission
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic
from fairtide.model.arrays import array_index, member_name, member_uid, members
from fairtide.model.errors import InputError
from fairtide.model.events import GangSpec, PolicyEvent
from support.command import in_process
from support.pools import end, job, node
from support.stories import Story, answer_of


def array(size, name="sweep", **fields):
    return replace(job(name), array_size=size, **fields)


def play(core, *events):
    causes = []
    result = core.run_round(5, events, lambda _, error: causes.append(str(error)))
    return result, causes


@pytest.mark.parametrize("gang", [None, GangSpec("sweep", size=12)])
def test_an_array_gives_what_its_jobs_would_one_by_one(gang):
    whole, apart, event = Core(), Core(), array(12, gang=gang, labels={"a": "b"})
    jobs = [
        replace(event, uid=f"sweep[{index}]", name=f"sweep[{index:02}]", array_size=0)
        for index in range(12)
    ]
    assert play(whole, node("n", "12"), event) == play(apart, node("n", "12"), *jobs)
    assert list(whole.ledger.dump()) == list(apart.ledger.dump())
    assert len(whole.ledger.pods) == 12


@pytest.mark.parametrize("size", [1, 10, 11, 101])
def test_each_job_tells_its_index(size):
    for index, member in enumerate(members(array(size))):
        assert member.uid == member_uid("sweep", index)
        assert member.name == member_name("sweep", index, size)
        assert array_index(member.uid) == index
    assert array_index("sweep") is None


def test_its_jobs_start_in_the_order_of_their_indexes():
    result, _ = play(Core(), node("n", "4"), array(120))
    assert [array_index(each.uid) for each in result.changes] == [0, 1, 2, 3]


def test_one_job_ends_by_its_own_uid_and_all_by_the_arrays():
    core = Core()
    play(core, node("n"), array(3), job("other"))
    play(core, end("sweep[1]"))
    assert sorted(core.ledger.pods) == ["/other", "/sweep[0]", "/sweep[2]"]
    play(core, replace(end("sweep"), array_size=3))
    assert sorted(core.ledger.pods) == ["/other"]


def test_a_retry_runs_no_job_twice_and_an_array_is_refused_whole():
    core = Core()
    play(core, node("n"), array(3))
    result, causes = play(core, array(3))
    assert (result.changes, causes) == ([], [])
    play(core, end("sweep[2]"))
    _, (cause,) = play(core, array(5))
    assert "default/sweep[2] has ended" in cause
    assert sorted(core.ledger.pods) == ["/sweep[0]", "/sweep[1]"]


def test_an_array_that_would_pass_the_ledgers_budget_is_refused():
    core, policy = Core(), PolicyEvent(time_ms=1, document='{"events": {"max_ledger_mib": 1}}')
    _, (cause,) = play(core, policy, array(2_000, "large"), array(500))
    assert "with its 2,000 jobs, the pool would hold over 1 MiB" in cause
    assert len(core.ledger.pods) == 500


def test_a_round_takes_only_so_many_jobs_by_arrays(monkeypatch):
    monkeypatch.setattr(admission, "MOST_ARRAY_JOBS_A_ROUND", 10)
    core = Core()
    _, (cause,) = play(core, array(6, "a"), array(6, "b"), array(4, "c"))
    assert "at most 10 jobs" in cause
    assert play(core, array(6, "b"))[1] == []
    assert len(core.ledger.pods) == 16


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"cluster": "east"}, "no cluster or node"),
        ({"node": "n"}, "no cluster or node"),
        ({"uid": "x" * 301}, "at most 300 characters"),
    ],
)
def test_what_an_array_cannot_be(fields, cause):
    with pytest.raises(InputError, match=cause):
        array(2, **fields)


def test_a_log_with_arrays_replays_recovers_and_tells_each_jobs_life(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = Story(log)
        story.play(story.node())
        story.play(story.pod("sweep", array_size=6))
        story.play(story.end("sweep[0]"))
        recovered = Story(log, story.now_ms)
        assert list(recovered.scheduler.ledger.dump()) == list(story.scheduler.ledger.dump())
        recovered.play(recovered.end("sweep", array_size=6))
    assert in_process("replay", "--log", tmp_path).returncode == 0
    told = in_process("history", "sweep[4]", "--log", tmp_path).stdout
    assert told.index("submitted") < told.index("placed") < told.index("succeeded")


def test_an_array_is_asked_about_by_its_name(tmp_path):
    with closing(FolderLog.create(tmp_path)) as log:
        story = Story(log)
        story.play(story.node(), story.pod("sweep", array_size=6), story.pod("sweeper"))
        story.play(story.end("sweep[0]"))
    for name in ("sweep", "array/sweep"):
        told = " ".join(in_process("explain", name, "--log", tmp_path).stdout.split())
        assert "Array default/sweep has 5 pods: 1 waiting, 4 running" in told
    lives = answer_of("history", "sweep", "--log", tmp_path)["lives"]
    assert [life["pod"] for life in lives] == [f"default/sweep[{index}]" for index in range(6)]


def test_a_traces_row_is_one_event_and_many_jobs(tmp_path):
    (tmp_path / "nodes.csv").write_text("name,cpu\nn,4\n")
    (tmp_path / "jobs.csv").write_text(
        "name,submit_seconds,run_seconds,cpu,pods,Array Size\nsweep,0,10,1,1,12\nmpi,40,10,2,2,2\n"
    )
    files = [f"--{name}={tmp_path / name}.csv" for name in ("nodes", "jobs", "runs")]
    assert answer_of("simulate", *files, "--log", tmp_path / "log")["runs"] == 16
    with (tmp_path / "runs.csv").open() as runs:
        starts = {run["job"]: float(run["start_seconds"]) for run in csv.DictReader(runs)}
    expected = {f"sweep[{index:02}]": index // 4 * 10 for index in range(12)}
    assert starts == expected | {"mpi[0]": 40, "mpi[1]": 50}
    with closing(FolderLog(tmp_path / "log")) as log:
        assert len(list(log.read(Topic.JOBS))) == 1 + 4 + 16  # the array, the gangs, the ends
    assert in_process("replay", "--log", tmp_path / "log").returncode == 0
