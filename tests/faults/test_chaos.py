"""A short run of `make chaos`, without its limits on time, which a busy machine would break."""

from servers import KafkaCluster
from support.chaos import (
    ALLOW_SHORT_SESSION,
    SHORT_REQUEST_TIMEOUT,
    SHORT_SESSION,
    Chaos,
    Fault,
    Kind,
)

FAULTS = [
    Fault(Kind.KILL_BROKER, 1),
    Fault(Kind.KILL_LEADER),
    Fault(Kind.CUT_LEADER),
    Fault(Kind.CUT_BROKER, 2),
    Fault(Kind.FREEZE_LEADER),
    Fault(Kind.STOP_LEADER),
    Fault(Kind.FREEZE_BROKER, 3),
    Fault(Kind.KILL_LEADER),
]


def test_nothing_is_lost_or_repeated_through_faults_of_brokers_and_schedulers(pool, tmp_path):
    with KafkaCluster(tmp_path / "kafka", SHORT_REQUEST_TIMEOUT | ALLOW_SHORT_SESSION) as kafka:
        counts = Chaos(kafka, pool, tmp_path, **SHORT_SESSION).run(FAULTS)
    assert counts["takeovers"] >= 5
    assert counts["gangs"]
    assert counts["pods bound"]
    assert counts["placed"] >= counts["jobs finished"] > 0
