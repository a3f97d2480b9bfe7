import subprocess
import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

import pytest

import fairtide
from fairtide.formats.times import wall_clock_ms
from fairtide.log.folder.log import FolderLog
from fairtide.log.topics import Topic
from fairtide.processors.scheduler import Scheduler
from fairtide.sdk.subscription import subscribe
from support.memory_log import MemoryLog
from support.pools import Run, job, node, settle
from support.stories import Story
from support.workload_story import WorkloadStory

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def log():
    return MemoryLog()


@pytest.fixture
def client(log):
    return fairtide.Pool(log)


@pytest.fixture
def scheduler(log):
    return Scheduler(log)


def names(decisions):
    return [each.pod.removeprefix("default/") for each in decisions]


def python(*arguments):
    command = [sys.executable, *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout


def test_importing_the_package_loads_nothing_else():
    loaded = python("-c", "import sys, fairtide; print(*sys.modules)").split()
    assert [name for name in loaded if name.startswith(("fairtide.", "msgspec"))] == []


def test_a_claimant_starts_only_after_its_victim_has_stopped(client, scheduler):
    def next_round():
        settle(scheduler)
        return list(client.rounds(1, follow=False))[-1]

    client.add_node("n", {"cpu": 4})
    client.submit_gang("low", 2, {"cpu": 2})
    assert names(next_round().starts) == ["low-0", "low-1"]
    urgent = client.submit_job("urgent", fairtide.Shape(requests={"cpu": "4"}, priority=9))
    claim = next_round()
    assert (sorted(names(claim.stops)), claim.starts) == (["low-0", "low-1"], ())
    for stop in claim.stops:
        client.report_stopped(stop)
    ready = next_round()
    assert [(each.uid, each.node) for each in ready.starts] == [(urgent, "n")]
    assert list(client.rounds(ready.number, follow=False)) == [ready]  # without seeing the claim
    client.report_end(urgent)
    assert names(next_round().starts) == ["low-0", "low-1"]


@pytest.mark.parametrize("time_limit", ["90m", "01:30:00", timedelta(hours=1.5)])
def test_a_job_that_timed_out_never_starts_again_even_if_only_reported_stopped(
    log, client, time_limit
):
    story = Story(log, wall_clock_ms())
    client.add_node("n", {"cpu": 4})
    client.submit_job("slow", {"cpu": 4}, time_limit=time_limit)
    story.play(then_s=5_399)
    assert story.play(then_s=1) == []
    (stop,) = story.play()
    assert (stop.reason, stop.pending) == (fairtide.Cause.TIMED_OUT, True)
    client.report_stopped(stop)
    assert story.play() == []
    client.submit_job("next", {"cpu": 4})
    assert names(story.play()) == ["next"]


@pytest.mark.parametrize("time_limit", [90, "soon", "", timedelta(), timedelta(hours=-1)])
def test_no_time_limit_is_guessed(client, time_limit):
    with pytest.raises(fairtide.InputError, match=r"time_limit: .*90m"):
        client.submit_gang("g", 2, {"cpu": 1}, time_limit=time_limit)


def test_a_budget_keeps_its_jobs_until_it_is_removed(log, client):
    story = Story(log, wall_clock_ms())
    client.add_node("n", {"cpu": 4})
    client.set_budget("serving", {"app": "web"}, 0)
    client.submit_job("web", {"cpu": 4}, labels={"app": "web"})
    story.play()
    client.submit_job("urgent", fairtide.Shape(requests={"cpu": "4"}, priority=9))
    assert story.play() == []
    client.remove_budget("serving")
    assert names(story.play()) == ["web", "urgent"]


def test_a_handover_is_nothing_for_a_submitter_to_act_on():
    story = WorkloadStory(MemoryLog())
    story.bind(story.node(), *story.app("etl", executors=1))
    story.bind(*story.executors("etl", 1))
    started, handed_over = subscribe(story.log, 1, follow=False)
    assert not any(start.job for start in started.starts)
    assert (handed_over.decisions[0].reason, handed_over.stops) == (fairtide.Cause.HANDED_OVER, ())


def test_resuming_from_any_round_repeats_and_skips_nothing(client, scheduler):
    for name in "abcd":
        client.submit_job(name, {"cpu": 1})
        settle(scheduler)
        client.add_node(name, {"cpu": 1})
        settle(scheduler)
    for start in range(10):
        numbers = [each.number for each in client.rounds(start, follow=False)]
        assert numbers == [number for number in (2, 4, 6, 8) if number >= start]


def test_resuming_from_a_trimmed_round_is_an_error(log, client, scheduler):
    client.add_node("n", {"cpu": 4})
    for name in "abc":
        client.submit_job(name, {"cpu": 1})
        settle(scheduler)
    log.trim(Topic.ROUNDS, 2)
    with pytest.raises(fairtide.LogError, match="round 2 was trimmed; history starts at 3"):
        list(client.rounds(2, follow=False))
    assert [each.number for each in client.rounds(0, follow=False)] == [3]


def test_a_policy_is_checked_and_then_obeyed(client, scheduler):
    with pytest.raises(fairtide.InputError, match="wieght"):
        client.set_policy({"queues": {"a": {"wieght": 1}}})
    client.set_policy({"queues": {"a": {"limit": {"cpu": 1}}}})
    client.add_node("n", {"cpu": 4})
    for name in "xy":
        client.submit_job(name, {"cpu": 1}, queue="a", uid=name)
    settle(scheduler)
    assert [names(each.starts) for each in client.rounds(1, follow=False)] == [["x"]]


@pytest.mark.parametrize(
    "bad",
    [
        job("x" * 400),
        job("\ud800"),
        job("big", priority=2**70),
        fairtide.NodeEvent(time_ms=1, name="n", labels={"gpus": 8}),
        fairtide.PolicyEvent(time_ms=1, document="weight: 1"),
    ],
    ids=range(5),
)
def test_nothing_is_sent_if_any_event_is_malformed(log, client, bad):
    with pytest.raises(fairtide.InputError):
        client.emit([node("n"), bad])
    assert not any(log.span(topic).end for topic in Topic)


def test_a_value_of_the_wrong_type_is_named(client):
    with pytest.raises(fairtide.InputError, match=r"node 'n': labels\.gpus: expected text"):
        client.emit([fairtide.NodeEvent(time_ms=1, name="n", labels={"gpus": 8})])


def test_a_folder_takes_events_and_gives_rounds(tmp_path):
    FolderLog.create(tmp_path).close()
    with fairtide.open_folder(tmp_path) as client:
        client.emit([node("n"), job("a")])
    with closing(FolderLog(tmp_path)) as log:
        settle(Scheduler(log))
    with fairtide.open_folder(tmp_path) as client:
        assert [names(each.starts) for each in client.rounds(1, follow=False)] == [["a"]]


def test_the_examples_run_on_kafka(kafka, pool, tmp_path):
    python(EXAMPLES / "producer.py", kafka.brokers, pool)
    checkpoint = tmp_path / "checkpoint"

    def consume():
        options = ("--jobs", "5", "--checkpoint", checkpoint)
        lines = python(EXAMPLES / "consumer.py", kafka.brokers, pool, *options).splitlines()
        return sorted(line.split()[3] for line in lines if line.split()[2] == "start")

    with Run(kafka.brokers, pool, tmp_path / "run.log"):
        assert consume() == ["default/notebook", *(f"default/pretrain-{n}" for n in range(4))]
        with fairtide.connect(kafka.brokers, pool) as client:
            client.submit_gang("later", 5, {"cpu": 1})
        assert consume() == [f"default/later-{n}" for n in range(5)]
    checkpoint.write_text(f"1000:{'0' * 64}")
    with pytest.raises(subprocess.CalledProcessError) as failure:
        consume()
    assert "can't start at round 1001" in failure.value.stderr
