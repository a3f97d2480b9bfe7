from servers import Kafka
from support.chaos import KILL, PAUSE, RESTART, Chaos


def test_no_decision_is_lost_or_repeated_through_kills_a_pause_and_a_restart(pool, tmp_path):
    with Kafka(tmp_path / "kafka") as kafka:
        counts = Chaos(kafka, pool, tmp_path).run({KILL: 3, PAUSE: 1, RESTART: 1})
    assert counts["takeovers"] >= 5
    assert counts["gangs"]
    assert counts["placed"] >= counts["jobs finished"] > 0
