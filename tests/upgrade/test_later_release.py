"""`run` on real Kafka, after a release that doesn't exist yet."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from fairtide.engine import ENGINE_REVISION
from fairtide.log.contract import Message
from fairtide.log.kafka.log import KafkaLog
from fairtide.log.kafka.settings import KafkaSettings
from fairtide.log.topics import Topic
from support.pools import fairtide

LATER_RELEASE = Path(__file__).parent.parent / "support" / "later_release.py"


@pytest.mark.parametrize(
    ("novelty", "cause"),
    [
        ("field", "this Decision has fields that this release doesn't know: carbon_grams"),
        ("revision", f"was made by engine revision {ENGINE_REVISION + 1}"),
    ],
    ids=["field", "revision"],
)
def test_the_log_of_a_later_release_stops_run_with_the_cause(novelty, cause, kafka, pool):
    subprocess.run([sys.executable, LATER_RELEASE, kafka.brokers, pool, novelty], check=True)
    with closing(KafkaLog(KafkaSettings(kafka.brokers, pool))) as log:
        writer, before = log.lead(), log.span(Topic.ROUNDS)
        result = fairtide("run", "--brokers", kafka.brokers, "--pool", pool)
        assert result.returncode == 1
        assert cause in result.stderr.splitlines()[-1]
        assert log.span(Topic.ROUNDS) == before
        writer.commit({Topic.REJECTS: [Message(b"the leader wasn't fenced")]})
