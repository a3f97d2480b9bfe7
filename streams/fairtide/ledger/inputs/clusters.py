"""Whether a bridged cluster may take work: synced, and not silent."""

from collections import Counter

from fairtide.ledger.inputs.versions import Versions
from fairtide.ledger.state.clock import Clock
from fairtide.model.events import NodeEvent, ObjectKind
from fairtide.model.policy import SECOND_MS, Policy, to_ms


class Clusters:
    """Which clusters have nodes, which a bridge manages, and which are ready."""

    def __init__(self, policy: Policy, clock: Clock, versions: Versions) -> None:
        self.node_counts: Counter[tuple[str, bool]] = Counter()  # by cluster, and being bridged
        self.silent_at_ms: dict[str, int] = {}  # of the synced clusters that aren't silent yet
        self._clock = clock
        self._versions = versions
        self.configure(policy)

    def configure(self, policy: Policy) -> None:
        """Take a policy's time of silence, for the next `review`."""
        self._silence_ms = to_ms(policy.events.cluster_silent_after_seconds, SECOND_MS)

    def count(self, node: NodeEvent, sign: int) -> None:
        """A node came or, with sign -1, went."""
        key = (node.cluster, node.bridged)
        self.node_counts[key] += sign
        if not self.node_counts[key]:
            del self.node_counts[key]

    def is_bridged(self, cluster: str) -> bool:
        """Whether a bridge manages the cluster."""
        return (cluster, True) in self.node_counts

    def is_closed(self, cluster: str) -> bool:
        """Whether the cluster has a bridge, and isn't synced or has gone silent."""
        return self.is_bridged(cluster) and cluster not in self.silent_at_ms

    def is_ready(self, node: NodeEvent) -> bool:
        """Whether the node's cluster lets it take work."""
        return not node.bridged or node.cluster in self.silent_at_ms

    def review(self) -> set[str]:
        """Look at the sync markers again. Returns the clusters whose readiness changed."""
        syncs, heard_ms, before = self._versions.syncs, self._versions.heard_ms, self.silent_at_ms
        self.silent_at_ms = {}
        for (cluster, kind), nodes in syncs.items():
            if kind is ObjectKind.NODE and (pods := syncs.get((cluster, ObjectKind.POD))):
                latest_ms = max(heard_ms[cluster, kind], heard_ms[cluster, ObjectKind.POD])
                silent_at_ms = latest_ms + self._silence_ms
                if self._clock.now_ms < silent_at_ms and nodes.epoch == pods.epoch:
                    self.silent_at_ms[cluster] = silent_at_ms
        return before.keys() ^ self.silent_at_ms.keys()
