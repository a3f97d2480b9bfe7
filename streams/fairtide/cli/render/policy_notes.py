"""Notes on a policy that is valid, but can't mean what it says for these nodes."""

from collections.abc import Iterable

from fairtide.cli.render.output import note
from fairtide.model.events import NodeEvent
from fairtide.model.flavors import Flavors
from fairtide.model.node_labels import is_outside
from fairtide.model.policy import Policy
from fairtide.model.quantity import BATCH_RESOURCES, PODS


def note_absent_resources(policy: Policy, events: Iterable[object]) -> None:
    """A limit on a misspelt resource or label would limit nothing, silently."""
    nodes = [e for e in events if isinstance(e, NodeEvent) and not (e.deleted or is_outside(e))]
    flavors, taken, present = Flavors(policy), set(), set()
    for node in nodes:
        taken.add(flavor := flavors.of(node.labels))
        for resource in (*node.allocatable, PODS, *BATCH_RESOURCES):
            present |= {resource, f"{resource}@{flavor}"}
    for name in flavors.names if nodes else ():
        if name not in taken:
            is_shadowed = any(flavors.matches(name, node.labels) for node in nodes)
            but = " that an earlier flavor doesn't" if is_shadowed else ""
            note(f"flavors.{name} matches no node{but}")
    for name, queue in policy.queues.items() if nodes else ():
        for key, quota in (("limit", queue.limit), ("reservation", queue.reservation)):
            for resource in sorted(quota.keys() - present):
                note(f"queues.{name}.{key} names {resource}, which no node has")
