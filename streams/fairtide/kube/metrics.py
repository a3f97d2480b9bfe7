"""A bridge's own metrics. What was decided is among the scheduler's."""

from prometheus_client import CollectorRegistry, Counter, Gauge, disable_created_metrics

from fairtide.model.events import Outcome


class BridgeMetrics:
    def __init__(self, pool: str, cluster: str) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        names = ("pool", "cluster")

        def gauge(name: str, meaning: str) -> Gauge:
            return Gauge(name, meaning, names, registry=self.registry).labels(pool, cluster)

        self.working = gauge(
            "fairtide_bridge_working", "1 while it is in step with the cluster and the ledger."
        )
        self.unsent = gauge("fairtide_bridge_unsent_events", "Events that aren't in Kafka yet.")
        outcomes = Counter(
            "fairtide_bridge_outcomes",
            "Answers to decisions.",
            (*names, "outcome"),
            registry=self.registry,
        )
        self._outcomes = {each: outcomes.labels(pool, cluster, each.value) for each in Outcome}

    def count(self, outcome: Outcome) -> None:
        self._outcomes[outcome].inc()
