"""Labels that Fairtide gives nodes itself. With a colon, none can be a Kubernetes label."""

from fairtide.model.events import NodeEvent
from fairtide.model.quantity import PODS

# On a node with no room, which isn't the pool's: it only tells which domains its pods lie in.
OUTSIDE_LABEL = "fairtide:outside"
# Followed by the name of a feature that the node's kubelet declares.
FEATURE_LABEL_PREFIX = "fairtide:feature/"
# Among the labels of a node type, and so of its nodes' rows.
FLAVOR_LABEL = "fairtide:flavor"

NO_ROOM = {PODS: "0"}


def is_outside(node: NodeEvent | None) -> bool:
    """Whether the node is known, but not as one of the pool's."""
    return node is not None and OUTSIDE_LABEL in node.labels and node.allocatable == NO_ROOM
