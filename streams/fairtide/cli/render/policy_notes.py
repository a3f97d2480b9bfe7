"""Notes on a policy that is valid, but can't mean what it says for these nodes."""

from collections.abc import Iterable

from fairtide.cli.render.output import note
from fairtide.model.events import NodeEvent
from fairtide.model.policy import Policy
from fairtide.model.quantity import BATCH_RESOURCES, PODS


def note_absent_resources(policy: Policy, events: Iterable[object]) -> None:
    """A limit on a misspelt resource would limit nothing, silently."""
    present = {name for each in events if isinstance(each, NodeEvent) for name in each.allocatable}
    for name, queue in policy.queues.items() if present else ():
        for key, quota in (("limit", queue.limit), ("reservation", queue.reservation)):
            for resource in sorted(quota.keys() - {*present, PODS, *BATCH_RESOURCES}):
                note(f"queues.{name}.{key} names {resource}, which no node has")
