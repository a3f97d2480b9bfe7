"""Measured usage, by node and queue."""

from fairtide.ledger.nodes import Node
from fairtide.ledger.queues import QueueTree
from fairtide.model.events import UsageEvent
from fairtide.model.quantity import Amounts, add_amounts, parse_amounts


def attribute_usage(node: Node, event: UsageEvent | None, queues: QueueTree) -> None:
    """Replace what the node's measurements add to each queue's usage."""
    by_queue: dict[str, Amounts] = {}
    if event is not None and node.pods:
        measured = {(each.namespace, each.name): each for each in event.pods}
        for pod in node.pods:
            if pod.queue and (each := measured.get((pod.event.namespace, pod.event.name))):
                add_amounts(by_queue.setdefault(pod.queue.label, {}), parse_amounts(each.usage))
    if by_queue == node.usage_by_queue:
        return
    for sign, usage_by_queue in ((-1, node.usage_by_queue), (1, by_queue)):
        for label, usage in usage_by_queue.items():
            if leaf := queues.leaves.get(label):
                add_amounts(leaf.usage, usage, sign)
                queues.touched.add(leaf)
    node.usage_by_queue = by_queue
