"""A few of the faults that `benchmarks/gateway.py` inflicts fifty of."""

from servers import KafkaCluster
from support.gateway_chaos import QUICK_ELECTIONS, GatewayChaos


def test_the_feed_equals_the_decisions_and_each_submission_counts_once(tmp_path, pool):
    with (
        KafkaCluster(tmp_path / "kafka", QUICK_ELECTIONS) as cluster,
        GatewayChaos(cluster.brokers, pool, tmp_path) as chaos,
    ):
        counts = chaos.run(faults=3)
    assert min(counts[key] for key in ("decisions", "forwarded", "refused", "rejects")) > 0
    assert [counts[key] for key in ("kill gateway", "freeze gateway", "kill run")] == [1, 1, 1]
