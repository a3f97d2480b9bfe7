"""The gateway's metrics. Only operators make teams, so their names are safe as labels."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from fairtide.gateway.output import Output
from fairtide.sdk.feed import Expired, Gap, Refused

_COMMIT_BUCKETS_S = (0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics:
    def __init__(self, pool: str) -> None:
        self.registry = registry = CollectorRegistry()
        self._pool = pool

        def gauge(name: str, meaning: str, *labels: str) -> Gauge:
            return Gauge(name, meaning, ("pool", *labels), "fairtide_gateway", registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> Counter:
            return Counter(name, meaning, ("pool", *labels), "fairtide_gateway", registry=registry)

        self.leader = gauge("leader", "1 while this gateway leads the pool.").labels(pool)
        self.round = gauge("round", "The last round read for the feed.").labels(pool)
        self.feed_lag = gauge("feed_lag_offsets", "Offsets of rounds still to read.").labels(pool)
        self.unread = gauge("unread_topics", "Teams' topics that it can't read.").labels(pool)
        self._team_lag = gauge("team_lag_offsets", "Offsets of its topic still to read.", "team")
        self._forwarded = counter("forwarded", "Events written to jobs.", "team")
        self._refused = counter("refused", "Refusals, the scheduler's too.", "team")
        self._gaps = counter("gaps", "Rounds or messages were deleted unread.").labels(pool)
        self._commits = Histogram(
            "fairtide_gateway_commit_seconds",
            "From a transaction's start to its commit.",
            ("pool",),
            registry=registry,
            buckets=_COMMIT_BUCKETS_S,
        ).labels(pool)
        self._teams: set[str] = set()

    def observe(self, output: Output, commit_s: float) -> None:
        self._commits.observe(commit_s)
        for team, count in output.forwarded.items():
            self._forwarded.labels(self._pool, team).inc(count)
        for notice in output.notices:
            if isinstance(notice, Refused):
                self._refused.labels(self._pool, notice.team).inc()
            elif isinstance(notice, Gap | Expired):
                self._gaps.inc()

    def set_team_lags(self, lags: Mapping[str, int]) -> None:
        for team in self._teams - lags.keys():
            self._team_lag.remove(self._pool, team)
        self._teams = set(lags)
        for team, lag in lags.items():
            self._team_lag.labels(self._pool, team).set(lag)

    def stand_by(self) -> None:
        for gauge in (self.leader, self.feed_lag, self.unread):
            gauge.set(0)
        self.set_team_lags({})
