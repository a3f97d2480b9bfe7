"""What nodes' labels say. Those that Fairtide gives have a colon, which Kubernetes' can't."""

from collections.abc import Mapping, Sequence

from fairtide.model.events import NodeEvent
from fairtide.model.quantity import PODS

# On a node with no room, which isn't the pool's: it only tells which domains its pods lie in.
OUTSIDE_LABEL = "fairtide:outside"
# Followed by the name of a feature that the node's kubelet declares.
FEATURE_LABEL_PREFIX = "fairtide:feature/"
# Among the labels of a node type, and so of its nodes' rows.
FLAVOR_LABEL = "fairtide:flavor"

NO_ROOM = {PODS: "0"}


def domain_path(cluster: str, labels: Mapping[str, str], levels: Sequence[str]) -> tuple[str, ...]:
    """What names a node's domain at the last of these levels. Empty if it lacks any."""
    if all(level in labels for level in levels):
        return (cluster, *(labels[level] for level in levels))
    return ()


def is_outside(node: NodeEvent | None) -> bool:
    """Whether the node is known, but not as one of the pool's."""
    return node is not None and OUTSIDE_LABEL in node.labels and node.allocatable == NO_ROOM
