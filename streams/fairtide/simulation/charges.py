"""What a simulated run is charged: its requests and claims, also by its node's flavor."""

from fairtide.model.events import Event, NodeEvent, PolicyEvent, object_id
from fairtide.model.flavors import Flavors
from fairtide.model.policy import Policy, parse_policy_document
from fairtide.model.quantity import Quantities, add_amounts, format_amounts, parse_amounts
from fairtide.model.shape import Shape


class Charges:
    """It follows the events, since a pod may arrive running before any round has read its node."""

    def __init__(self) -> None:
        self._policy = Policy()
        self._flavors = Flavors(self._policy)
        self._labels: dict[str, dict[str, str]] = {}  # by node id

    def see(self, event: Event) -> None:
        """Take in an event that is sent to the scheduler."""
        if isinstance(event, PolicyEvent):
            self._policy = parse_policy_document(event.document)
            self._flavors = Flavors(self._policy)
        elif isinstance(event, NodeEvent):
            self._labels[object_id(event.cluster, event.name)] = event.labels

    def of(self, shape: Shape, node_id: str) -> Quantities:
        """For a run that starts now."""
        flavors, requests = self._flavors, shape.requests
        if shape.claimed:
            amounts = parse_amounts(requests)
            for each in shape.claimed:
                name = self._policy.nodes.resource_of(each.device_class, each.extended_resource)
                add_amounts(amounts, {name: each.most})
            requests = format_amounts(amounts)
        if not flavors.names or node_id not in self._labels:
            return requests
        return requests | flavors.counted(requests, flavors.of(self._labels[node_id]))
