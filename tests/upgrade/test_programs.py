"""An earlier release's programs: on today's SDK, and as installed against today's scheduler."""

import re
import subprocess
import sys
from contextlib import closing

import pytest

import fairtide
from fairtide.log.codec import Codec
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from servers import Redis
from support.daemons import Daemons
from support.pools import FAIRTIDE, eventually
from support.upgrade import Rounds, json_of, output_of

DOCUMENTED_BROKERS, DOCUMENTED_POOL = "127.0.0.1:9092", "demo"


@pytest.fixture
def daemons(kafka, pool, tmp_path):
    """A pool that today's scheduler leads."""
    with closing(Daemons(kafka.brokers, pool, tmp_path)) as daemons:
        leader = daemons.start("run")
        eventually(lambda: daemons.check() or leader.role == "leading")
        yield daemons


def documented_programs(release, brokers, pool):
    """The whole programs in its README and docs, with only the address and the pool changed."""
    pages = [release.source / "README.md", *sorted(release.source.glob("docs/*.md"))]
    text = "".join(page.read_text() for page in pages)
    blocks = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    return [
        each.replace(DOCUMENTED_BROKERS, brokers).replace(DOCUMENTED_POOL, pool)
        for each in blocks
        if DOCUMENTED_BROKERS in each
    ]


@pytest.mark.parametrize("sdk", ["today's", "its own"])
def test_its_examples_run(old_release, sdk, daemons, kafka, pool):
    examples = old_release.source / "examples"
    assert {each.name for each in examples.glob("*.py")} == {"producer.py", "consumer.py"}
    python = sys.executable if sdk == "today's" else old_release.python
    output_of(python, examples / "producer.py", kafka.brokers, pool)
    said = output_of(python, examples / "consumer.py", kafka.brokers, pool, "--jobs", 5)
    assert sorted(re.findall(r"start default/(\S+) on gpu-[12]", said)) == [
        "notebook",
        *(f"pretrain-{index}" for index in range(4)),
    ]


def test_its_consumer_stops_a_job_that_timed_out_and_ends_at_a_hold(
    old_release, daemons, kafka, pool
):
    script = f"""
import fairtide
with fairtide.connect({kafka.brokers!r}, {pool!r}) as pool:
    for whole in pool.rounds(start=1):
        for each in whole.decisions:
            print(each.uid, each.reason or "starts", flush=True)
        for stop in whole.stops:
            pool.report_stopped(stop)
"""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with (
        fairtide.connect(kafka.brokers, pool) as client,
        subprocess.Popen([old_release.python, "-P", "-c", script], **pipes) as consumer,
    ):
        try:
            client.add_node("n", {"cpu": 4})
            client.submit_job("slow", {"cpu": 4}, uid="slow", time_limit="1s")
            heard = [consumer.stdout.readline() for _ in range(2)]
            client.submit_job("next", {"cpu": 3}, uid="next")
            heard.append(consumer.stdout.readline())
            assert heard == ["slow starts\n", "slow timed-out\n", "next starts\n"]
            client.set_policy({"holds": {"wait_minutes": 0}})
            client.submit_job("large", {"cpu": 4})
            said = consumer.communicate(timeout=60)[0]
        finally:
            consumer.kill()
    assert "this Hold has fields that this release doesn't know" in said


def test_the_programs_in_its_docs_run_on_todays_sdk(old_release, daemons, kafka, pool, tmp_path):
    submitter, agent = documented_programs(old_release, kafka.brokers, pool)
    with Redis(tmp_path / "redis") as redis:
        views = daemons.start("views", "--redis", redis.url)
        command = [sys.executable, "-u", "-c", submitter]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as following:
            try:
                assert following.stdout.readline().split()[1:] == ["default/train", "gpu-1"]
            finally:
                following.kill()
        eventually(lambda: daemons.check() or "filled Redis" in views.said)
        output_of(sys.executable, "-c", agent)
        with closing(KafkaLog(KafkaSettings(kafka.brokers, pool))) as log:
            (smoothed,) = eventually(lambda: list(log.read(Topic.USAGE)))
            assert [each.name for each in Codec(log).decode(smoothed.value).pods] == ["web-0"]


def test_its_commands_that_only_send_work_with_todays_scheduler(old_release, daemons, kafka, pool):
    examples, old = old_release.source / "examples", old_release.program
    with (
        closing(KafkaLog(KafkaSettings(kafka.brokers, pool))) as log,
        closing(Rounds(log)) as rounds,
    ):
        output_of(old, "pause", *daemons.where)
        rounds.wait_to_read_all(Topic.CONTROL)
        policy = ["--policy", examples / "policy.yaml", "--yes"]
        output_of(old, "submit", *daemons.where, *policy, examples / "cluster.yaml")
        rounds.wait_to_read_all(Topic.POLICY, Topic.NODES, Topic.PODS, Topic.JOBS)
        assert not any(whole.record.report.pods_placed for whole in rounds)
        output_of(old, "resume", *daemons.where)
        eventually(lambda: any(whole.record.report.pods_placed for whole in rounds))
    verdict = json_of(FAIRTIDE, "replay", *daemons.where)
    assert (verdict["verified"], verdict["rejects"]) == (True, 0)
