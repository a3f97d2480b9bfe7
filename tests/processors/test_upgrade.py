"""`run` on real Kafka, after a release with other schemas and another engine revision."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

from fairtide.engine import ENGINE_REVISION
from fairtide.log.contract import Message
from fairtide.log.kafka import KafkaLog
from fairtide.log.kafka_settings import KafkaSettings
from fairtide.log.ranges import last_whole_round
from fairtide.log.rounds import RoundReader
from fairtide.log.topics import Topic
from support.pools import Run, end, eventually, fairtide, send
from support.stories import answer_of

OTHER_RELEASE = Path(__file__).parent.parent / "support" / "other_release.py"


def written_by(age, kafka, pool):
    subprocess.run([sys.executable, OTHER_RELEASE, kafka.brokers, pool, age], check=True)
    return closing(KafkaLog(KafkaSettings(kafka.brokers, pool)))


def test_the_log_of_an_older_release_is_taken_over(kafka, pool, tmp_path):
    with written_by("older", kafka, pool) as log, Run(kafka.brokers, pool, tmp_path / "run.log"):
        send(log, end("first"))
        eventually(lambda: last_whole_round(log).record.report.pods_waiting == 0)
        placed = [each for whole in RoundReader(log).read() for each in whole.changes()]
    # The older schema has no score, so it reads as its default.
    assert [(each.uid, each.score) for each in placed] == [
        *(("first", 0), ("second", 0), ("third", 1000))
    ]
    stretches = answer_of("replay", "--brokers", kafka.brokers, "--pool", pool)["stretches"]
    assert [
        (each["first_round"], each["check"], each["engine_revision"]) for each in stretches
    ] == [
        (1, "applied", ENGINE_REVISION - 1),
        (4, "redecided", ENGINE_REVISION),
    ]


def test_the_log_of_a_newer_release_stops_run_with_the_cause(kafka, pool):
    with written_by("newer", kafka, pool) as log:
        writer, before = log.lead(), log.span(Topic.ROUNDS)
        result = fairtide("run", "--brokers", kafka.brokers, "--pool", pool)
        assert result.returncode == 1
        assert result.stderr.splitlines()[-1].endswith(
            "this Decision has fields that this release doesn't know: carbon_grams"
        )
        assert log.span(Topic.ROUNDS) == before
        writer.commit({Topic.REJECTS: [Message(b"the leader wasn't fenced")]})
