"""What a simulated run is charged: its requests, and what they count as on its node's flavor."""

from fairtide.model.events import Event, NodeEvent, PolicyEvent, object_id
from fairtide.model.flavors import Flavors
from fairtide.model.policy import Policy, parse_policy_document
from fairtide.model.quantity import Quantities


class Charges:
    """It follows the events, since a pod may arrive running before any round has read its node."""

    def __init__(self) -> None:
        self._flavors = Flavors(Policy())
        self._labels: dict[str, dict[str, str]] = {}  # by node id

    def see(self, event: Event) -> None:
        """Take in an event that is sent to the scheduler."""
        if isinstance(event, PolicyEvent):
            self._flavors = Flavors(parse_policy_document(event.document))
        elif isinstance(event, NodeEvent):
            self._labels[object_id(event.cluster, event.name)] = event.labels

    def of(self, requests: Quantities, node_id: str) -> Quantities:
        """For a run that starts now."""
        flavors = self._flavors
        if not flavors.names or node_id not in self._labels:
            return requests
        return requests | flavors.counted(requests, flavors.of(self._labels[node_id]))
