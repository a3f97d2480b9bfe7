"""A few of the faults that `benchmarks/gateway.py` inflicts fifty of, on three brokers."""

from support.gateway_chaos import GatewayChaos


def test_the_feed_equals_the_decisions_and_each_submission_counts_once(kafka, tmp_path, pool):
    with GatewayChaos(kafka.brokers, pool, tmp_path) as chaos:
        counts = chaos.run(faults=3)
    assert min(counts[key] for key in ("decisions", "forwarded", "refused", "rejects")) > 0
    assert [counts[key] for key in ("kill gateway", "freeze gateway", "kill run")] == [1, 1, 1]
