"""The real command on a real broker: the manual's walk-through, the SDK, and teams' topics."""

import json
import re
import shlex
import subprocess
import sys
import urllib.request
from contextlib import closing, suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic

import fairtide
from fairtide.gateway.checkpoints import last_checkpoint
from fairtide.gateway.term import Term
from fairtide.gateway.topics import provide_own_topics
from fairtide.gateway.transactions import Transactions
from fairtide.log.contract import Message
from fairtide.log.kafka.admin import Admin
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.ranges import last_whole_round
from fairtide.log.side_topics import FEED, team_topic
from fairtide.log.topics import Topic
from fairtide.processors.replica import Replica
from fairtide.processors.scheduler import Scheduler
from support import pools
from support.backups import exported
from support.command import in_process
from support.daemons import Daemons
from support.gateway import MemoryGateway, job, outcome
from support.gateway_chaos import role
from support.pools import eventually, node, send, settle

ROOT = Path(__file__).parents[2]
MANUAL = (ROOT / "docs" / "gateway.md").read_text()
POOL = "gateway-manual"
PODS = """
apiVersion: v1
kind: Namespace
metadata: {name: vision}
---
apiVersion: batch/v1
kind: Job
metadata: {name: pair, labels: {fairtide.io/queue: vision}}
spec:
  parallelism: 2
  template:
    spec: {containers: [{name: c, resources: {requests: {cpu: 1}}}]}
---
apiVersion: v1
kind: Pod
metadata: {name: sly, labels: {fairtide.io/queue: language}}
spec: {schedulerName: fairtide, containers: [{name: c}]}
"""


@pytest.fixture(scope="module")
def running(kafka, tmp_path_factory):
    """The pool as the manual sets it up, but that the gateway starts before there is one."""
    section = MANUAL.partition("## A job's life")[2].partition("\n## ")[0]
    section = section.replace("127.0.0.1:9092", kafka.brokers).replace("demo", POOL)
    blocks = re.findall(r"^```(\w+)\n(.*?)^```", section, re.MULTILINE | re.DOTALL)
    (_, set_up), (_, follow), *steps = blocks
    submit, run, gateway = (shlex.split(line)[1:] for line in set_up.splitlines())
    settings = KafkaSettings(kafka.brokers, POOL)
    with closing(Daemons(kafka.brokers, POOL, tmp_path_factory.mktemp("gateway"))) as daemons:
        assert [run, gateway] == [[name, *daemons.where, "&"] for name in ("run", "gateway")]
        process = daemons.start("gateway", "--http", "0")
        eventually(lambda: "waiting for `fairtide run`" in process.said)
        assert in_process(*submit, cwd=ROOT).returncode == 0
        daemons.start("run")
        eventually(lambda: daemons.check() or role(process) == "leading")
        yield SimpleNamespace(
            daemons=daemons,
            process=process,
            follow=follow,
            steps=steps,
            settings=settings,
            admin=AdminClient(settings.client_config()),
            connect=lambda **team: fairtide.connect(kafka.brokers, POOL, **team),
        )
        daemons.check()
        process.stop()


def get(running, path):
    address = re.search(r"on (127\.0\.0\.1:\d+)", running.process.said)[1]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(f"http://{address}{path}", timeout=30) as answer:
        return answer.read().decode()


def metric(running, name):
    found = re.search(rf"^fairtide_gateway_{name}.*}} (.*)", get(running, "/metrics"), re.MULTILINE)
    return float(found[1]) if found else 0


def heard(running, count, start, **wanted):
    """The feed's messages with those values, once there are so many."""
    found = []
    with closing(KafkaLog(running.settings)) as log:
        follower = log.follow({FEED: start})

        def has_enough():
            news = (json.loads(each.value) for each in follower.poll(timeout_s=1).get(FEED, ()))
            found.extend(each for each in news if each.items() >= wanted.items())
            return len(found) >= count

        eventually(has_enough)
    return found


def feed_end(running):
    with closing(KafkaLog(running.settings)) as log:
        return log.span(FEED).end


def create(running, team, partitions=1):
    name = running.settings.name(f"submit.{team}")
    running.admin.create_topics([NewTopic(name, partitions)])[name].result()
    return name


def test_a_job_is_submitted_started_preempted_and_ended_with_kcat_as_the_manual_shows(
    running, tmp_path
):
    def lines():
        news = map(json.loads, printed.read_text().split("\n")[:-1])
        return [each for each in news if each["kind"] != "mark"]

    printed, ids, shown = tmp_path / "feed", {}, []
    with (
        printed.open("w") as stdout,
        subprocess.Popen(shlex.split(running.follow), stdout=stdout) as follower,
    ):
        try:
            for language, text in running.steps:
                if language == "sh":
                    assert re.fullmatch(r"echo '[^']+' \|\s+kcat -P [^|;]+", text)
                    typed = re.sub(r'(?<="decision": ")[\d-]+', lambda id_: ids[id_[0]], text)
                    subprocess.run(["sh", "-c", typed], check=True, timeout=60)
                    continue
                shown += map(json.loads, text.splitlines())
                eventually(lambda due=shown: len(lines()) >= len(due))
                for wanted, found in zip(shown, lines(), strict=True):
                    real = (
                        {"id": ids.setdefault(wanted["id"], found["id"])} if "id" in wanted else {}
                    )
                    assert found.items() >= (wanted | real).items()
        finally:
            follower.kill()
    assert [each["kind"] for each in shown].count("preempted") == 1
    with closing(KafkaLog(running.settings)) as log, closing(Replica(log)) as replica:
        eventually(lambda: replica.catch_up() or not replica.state.ledger.pods)
    watched = in_process("watch", *running.daemons.where, "--no-follow", "--output", "json")
    decisions = [each for each in lines() if each["kind"] not in ("ready", "refused")]
    for line, found in zip(watched.stdout.splitlines(), decisions, strict=True):
        assert found.items() >= json.loads(line).items()


def test_the_example_and_the_commands_work_as_a_team(running):
    where = running.daemons.where
    command = [sys.executable, ROOT / "examples" / "teams" / "sweep.py", where[1], POOL, "vision"]
    said = subprocess.run(command, capture_output=True, text=True, timeout=90, check=True).stdout
    assert said.splitlines()[2] == "start vision/sweep[2] on gpu-1, with rate 0.001"
    start = feed_end(running)
    sent = in_process("submit", *where, "--team", "vision", "-", stdin=PODS)
    assert (sent.returncode, sent.stderr.count("\n")) == (1, 2), sent.stderr
    assert "Sent to pool gateway-manual as team vision: 3 jobs." in sent.stdout
    assert re.search("default.sly +queue: 'language' is not a leaf queue", sent.stdout)
    heard(running, 2, start, kind="placed", team="vision")
    table = in_process("watch", *where, "--team", "vision", "--no-follow").stdout
    assert re.search(r"placed +vision/pair-\S+ +gpu-1 +vision", table)
    assert re.search("refused +default.sly .* is not a leaf queue", table)
    assert not re.search("placed +language", table)
    missing = in_process("submit", *where, "--team", "Vision", "-", stdin=PODS)
    assert missing.returncode == 2
    assert "creates one for each of the policy's teams" in missing.stderr
    assert get(running, "/readyz") == get(running, "/healthz") == "ok\n"
    assert metric(running, "leader") == 1
    assert metric(running, 'refused_total{pool="gateway-manual",team="vision"') >= 1
    served = re.findall(r"^# TYPE (\w+)", get(running, "/metrics"), re.MULTILINE)
    assert {name for name in served if not name.endswith("_created")} == set(
        re.findall(r"^\| `(fairtide_gateway_\w+)`", MANUAL, re.MULTILINE)
    )


def test_later_topics_are_read_and_no_flood_or_open_transaction_holds_back_another(running):
    start, settings = feed_end(running), running.settings
    stuck, loud, _, _ = (
        create(running, *each) for each in (["stuck"], ["loud"], ["quiet"], ["wide", 2])
    )
    with running.connect() as trusted:
        trusted.set_policy({"teams": {"loud": {"max_events_per_second": 20}}})
    holder = Producer(settings.producer_config() | {"transactional.id": "a-teams-own"})
    holder.init_transactions(30)
    holder.begin_transaction()
    holder.produce(stuck, json.dumps(job("aborted")))
    assert holder.flush(30) == 0
    flooder = Producer(settings.producer_config())
    for index in range(10_000):
        flooder.produce(loud, json.dumps(outcome({"team_uid": index, "id": "1-1"})))
    assert flooder.flush(60) == 0
    heard(running, 1, start, kind="throttled", team="loud")
    with running.connect(team="quiet") as team:
        uid = team.submit_job("j", {"cpu": 1})
        assert next(team.feed()).uid == uid
    eventually(
        lambda: metric(running, 'team_lag_offsets{pool="gateway-manual",team="loud"') > 9_000
    )
    holder.abort_transaction(30)
    holder.begin_transaction()
    holder.produce(stuck, json.dumps(job("committed")))
    holder.commit_transaction(30)
    assert [each["team_uid"] for each in heard(running, 1, start, team="stuck")] == ["committed"]
    eventually(lambda: metric(running, "unread_topics") == 1)
    assert "submit.wide is not read: it has 2 partitions" in running.process.said

    # What is deleted before it is fetched is said; the rest of the flood comes whole.
    partition = TopicPartition(loud, 0, 9_000)
    running.admin.delete_records([partition])[partition].result()
    with running.connect() as trusted:
        trusted.set_policy({"teams": {"loud": {"max_events_per_second": 100_000}}})
    flooder.produce(loud, json.dumps({"kind": "sync"}))
    heard(running, 1, start, kind="synced", team="loud")
    (expired,) = heard(running, 1, start, kind="expired")
    forwarded = metric(running, 'forwarded_total{pool="gateway-manual",team="loud"')
    assert (expired["end_offset"], forwarded) == (9_000, expired["offset"] + 1_000)


def test_a_topic_that_is_made_anew_is_read_from_its_start(running):
    with running.connect() as trusted:
        trusted.set_policy({"teams": {"phoenix": {}}})
    name, topic_ids = running.settings.name("submit.phoenix"), set()
    for life in range(2):
        start = feed_end(running)
        eventually(lambda: name in running.admin.list_topics(timeout=30).topics)
        with running.connect(team="phoenix") as team:
            team.submit_job("j", {"cpu": 1}, queue="other", uid=f"life-{life}")
        (refusal,) = heard(running, 1, start, team_uid=f"life-{life}")
        assert refusal["offset"] == 0
        topic_ids.add(refusal["topic_id"])
        running.admin.delete_topics([name])[name].result()
        with suppress(KafkaException):  # the gateway may have been first
            create(running, "phoenix")
    assert len(topic_ids) == 2


def test_a_trim_does_not_pass_the_gateway(kafka, pool, tmp_path):
    def trim():
        return in_process("trim", "--export", tmp_path / "export", *where, "--yes")

    def run_a_gateway():
        with closing(Transactions(settings)) as fenced, closing(Term(log, fenced)) as term:
            eventually(lambda: term.turn([]) and last_checkpoint(log).rounds.offset >= last.offset)

    settings, where = (
        KafkaSettings(kafka.brokers, pool),
        ["--brokers", kafka.brokers, "--pool", pool],
    )
    with closing(KafkaLog(settings, create=True)) as log:
        provide_own_topics(settings)
        with closing(Scheduler(log, min_snapshot_work=1)) as scheduler:
            for index in range(8):
                send(log, node(f"n{index}", "1"), pools.job(f"j{index}"))
                eventually(lambda: scheduler.step(1))
            settle(scheduler)
        last = last_whole_round(log)
        assert in_process("export", tmp_path / "export", *where).returncode == 0
        refused = trim()
        assert refused.returncode == 1
        assert "still to be read by `fairtide gateway`" in refused.stderr
        run_a_gateway()
        assert trim().returncode == 0
        assert log.span(Topic.ROUNDS).start > 0
        run_a_gateway()
        kinds = [json.loads(each.value)["kind"] for each in log.read(FEED)]
    assert kinds == ["mark", *["placed"] * 8, "mark"]


def test_a_restored_pool_is_said_and_a_team_goes_on_with_its_jobs(kafka, pool, tmp_path):
    lost = MemoryGateway({"teams": {"a": {"max_priority": 1}}})
    lost.send("a", job("before", 4))
    exported(lost.log, tmp_path / "export")
    settings = KafkaSettings(kafka.brokers, pool)
    with closing(Daemons(kafka.brokers, pool, tmp_path)) as daemons:
        daemons.start("gateway")
        assert in_process("restore", "--log", tmp_path / "export", *daemons.where).returncode == 0
        assert in_process("resume", *daemons.where).returncode == 0
        eventually(lambda: daemons.check() or Admin(settings).partitions(settings.name("submit.a")))
        with (
            closing(KafkaLog(settings)) as log,
            closing(Scheduler(log)) as scheduler,
            fairtide.connect(kafka.brokers, pool, team="a") as team,
        ):
            team.report_end("before")
            team.report_end("unheard-of")
            granted = json.dumps(job("after", 8, priority=1))
            log.append(team_topic("a"), [Message(granted.encode())])
            assert team.confirm() == []

            def said():
                scheduler.step(0.1)
                return [(each.kind, each.uid) for each in team.feed(0, follow=False)]

            eventually(lambda: ("placed", "after") in said())
            news = said()
    assert sorted(news[1:]) == [("placed", "after"), ("refused", "unheard-of")]
    assert news[0] == ("restored", "")
