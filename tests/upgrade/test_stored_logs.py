"""What an earlier release stored opens whole: today's commands answer as its own did."""

import json
import re
import subprocess
import urllib.request
from contextlib import ExitStack, closing
from dataclasses import dataclass
from datetime import date

import pytest
from redis import Redis as RedisClient

from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from fairtide.model.events import Outcome, OutcomeEvent
from servers import Redis
from support.daemons import Daemons
from support.pools import FAIRTIDE, eventually, job
from support.upgrade import OldProducer, Rounds, force_snapshot, json_of, output_of, send_odd_inputs

# Of the moment of asking, or of how today's release words and checks what it finds.
_MAY_DIFFER = {"age_ms", "unchecked_ms", "check", "sentences", "sentence", "remedy", "notes"}


class OldPool(ExitStack):
    """A pool on Kafka that an earlier release leads. Its job `low` is preempted, and waits."""

    def __init__(self, release, brokers, pool, folder):
        super().__init__()
        self._release, self._brokers, self._pool = release, brokers, pool
        self.daemons = Daemons(brokers, pool, folder)
        self.where = self.daemons.where

    def write(self):
        self.callback(self.daemons.close)
        settings = KafkaSettings(self._brokers, self._pool)
        self.log = self.enter_context(closing(KafkaLog(settings, create=True)))
        self.rounds = rounds = self.enter_context(closing(Rounds(self.log)))
        self.leader = self.daemons.start("run", program=(self._release.program,))
        producer = OldProducer(self._release, self._brokers, self._pool)
        self.producer = self.enter_context(closing(producer))
        producer.call("add_node", "n", {"cpu": 4})
        producer.call("submit_job", "early", {"cpu": 4}, queue="early", uid="early")
        eventually(lambda: rounds.decisions("early"))
        producer.call("report_end", "early")
        producer.emit([job("low", "4")])
        eventually(lambda: rounds.decisions("low"))
        force_snapshot(self.log, rounds)
        producer.emit([job("high", "4", priority=10)])
        (preempted,) = eventually(lambda: rounds.decisions("low")[1:])
        stopped = OutcomeEvent(time_ms=1, uid="low", decision=preempted.id, outcome=Outcome.STOPPED)
        producer.emit([stopped])
        send_odd_inputs(producer, self.log, rounds, "stored")


@dataclass
class Stored:
    where: list  # for the commands that read a log
    folder: list  # for those that take only a folder
    preempted_pod: str


@pytest.fixture(scope="module", params=["kafka", "folder"])
def stored(request, old_release, kafka, tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    in_folder = ["--log", folder / "log"]
    if request.param == "folder":
        trace = old_release.source / "examples" / "trace"
        files = [f"--{each.stem}={each}" for each in trace.iterdir()]
        output_of(old_release.program, "simulate", *files, *in_folder)
        preempted = (each for each in decisions(FAIRTIDE, in_folder) if each["kind"] == "preempted")
        return Stored(in_folder, in_folder, next(preempted)["pod"])
    pool = f"stored-{old_release.engine_revision}"
    with OldPool(old_release, kafka.brokers, pool, folder) as old:
        old.write()
        old.leader.stop()
    output_of(old_release.program, "export", *old.where, folder / "log")
    return Stored(old.where, in_folder, "default/low")


def decisions(program, where):
    lines = output_of(program, "watch", *where, "--no-follow", "--output", "json").splitlines()
    return [json.loads(line) for line in lines]


def as_far_as(old, new):
    """Both answers, without what only the new release says."""
    if isinstance(old, dict) and isinstance(new, dict):
        if isinstance(new.get("day"), int):  # 0.1.0 dates a trace's days in 1970
            old = old | {"day": (date.fromisoformat(old["day"]) - date(1970, 1, 1)).days}
        if "its gang" in str(new.get("detail")):  # 0.1.0 gives the gang's cause as the pod's own
            old = old | {"detail": new["detail"]}
        pairs = {key: as_far_as(old[key], new.get(key)) for key in old.keys() - _MAY_DIFFER}
        return tuple({key: pair[side] for key, pair in pairs.items()} for side in (0, 1))
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = list(map(as_far_as, old, new))
        return tuple([pair[side] for pair in pairs] for side in (0, 1))
    return old, new


def assert_says_all(old, new):
    old, new = as_far_as(old, new)
    assert old
    assert new == old


@pytest.mark.parametrize("command", ["replay", "state", "history"])
def test_a_command_reads_the_log_as_the_old_release_does(old_release, stored, command):
    arguments = [command, *stored.where, *[stored.preempted_pod] * (command == "history")]
    assert_says_all(json_of(old_release.program, *arguments), json_of(FAIRTIDE, *arguments))


@pytest.mark.parametrize("command", ["explain", "queues", "nodes", "rounds", "usage"])
def test_a_command_reads_the_folder_as_the_old_release_does(old_release, stored, command):
    arguments = [command, *stored.folder, *[stored.preempted_pod] * (command == "explain")]
    old, new = json_of(old_release.program, *arguments), json_of(FAIRTIDE, *arguments)
    if command == "explain" and old["pod"]["state"] == "ended":
        assert old["pod"].pop("gang") in {"", new["pod"]["gang"]}  # 0.1.0 forgets it
    assert_says_all(old, new)


def test_watch_shows_every_decision(old_release, stored):
    assert_says_all(decisions(old_release.program, stored.where), decisions(FAIRTIDE, stored.where))


def test_what_if_starts_from_the_same_history(old_release, stored):
    def recorded(program):
        answer = json_of(program, "what-if", *stored.where)
        figures = answer["total"]["baseline"]
        return answer["last_round"], answer["total"]["jobs"], figures["preemptions"]

    assert recorded(FAIRTIDE) == recorded(old_release.program)


def test_the_old_release_decides_its_rounds_again_from_a_new_export(old_release, stored, tmp_path):
    exported = json_of(FAIRTIDE, "export", *stored.where, tmp_path / "export")
    decider = f"--decide-with={old_release.engine_revision}={old_release.program}"
    verdict = json_of(FAIRTIDE, "replay", "--log", tmp_path / "export", decider)
    assert [
        (each["first_round"], each["last_round"], each["check"]) for each in verdict["stretches"]
    ] == [(1, exported["last_round"], "redecided")]


def test_serve_answers_from_the_folder(old_release, stored):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    command = [FAIRTIDE, "serve", *stored.folder, "--http", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://\S+/", server.stdout.readline())[0]
            answers = {
                path: json.load(opener.open(f"{address}api/{path}", timeout=120))
                for path in ("overview", "queues", "history", "node-map", "pods", "usage", "about")
            }
        finally:
            server.kill()
    assert_says_all(json_of(old_release.program, "usage", *stored.folder), answers["usage"])


def test_views_keep_what_only_old_changelogs_hold_and_trim_goes_on(
    old_release, kafka, pool, tmp_path
):
    def usage(program):
        return json_of(program, "usage", "--pool", pool, "--redis", redis.url, "early")["days"]

    def show_all(program):
        views = old.daemons.start("views", "--redis", redis.url, program=(program,))
        eventually(lambda: old.daemons.check() or "filled Redis" in views.said)
        asking = ["rounds", "--pool", pool, "--redis", redis.url, "--last", 1]
        last = old.rounds.last.number
        eventually(lambda: json_of(program, *asking)["stamp"]["round"] >= last)
        return views

    with (
        Redis(tmp_path / "redis") as redis,
        OldPool(old_release, kafka.brokers, pool, tmp_path) as old,
    ):
        old.write()
        old_views = show_all(old_release.program)
        charged = usage(old_release.program)
        assert charged
        old_views.stop()
        output_of(old_release.program, "export", *old.where, tmp_path / "first")
        output_of(old_release.program, "trim", *old.where, "--export", tmp_path / "first", "--yes")
        assert old.log.span(Topic.DECISIONS).start  # the queue `early` is gone from the log
        with RedisClient.from_url(redis.url) as client:
            client.flushall()

        force_snapshot(old.log, old.rounds)
        views = show_all(FAIRTIDE)
        assert_says_all(charged, usage(FAIRTIDE))
        views.stop()

        old.leader.stop()
        exported = json_of(old_release.program, "export", *old.where, tmp_path / "second")
        trimmed = json_of(FAIRTIDE, "trim", *old.where, "--export", tmp_path / "second", "--yes")
    verdict = json_of(FAIRTIDE, "replay", *old.where)
    assert trimmed["trimmed"]
    assert verdict["stretches"][0]["first_round"] == trimmed["snapshot_round"]
    assert verdict["last_hash"] == exported["last_hash"]
