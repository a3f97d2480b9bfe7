"""Notes on a policy that is valid, but can't mean what it says for this pool."""

from collections.abc import Iterable

from fairtide.cli.render.output import note
from fairtide.formats.policy_objects.names import SOURCE_PREFIX
from fairtide.model.events import NodeEvent, PolicyEvent
from fairtide.model.flavors import Flavors
from fairtide.model.node_labels import is_outside
from fairtide.model.policy import Policy
from fairtide.model.quantity import BATCH_RESOURCES, PODS


def note_kept_by_objects(present: PolicyEvent) -> None:
    if present.source.startswith(SOURCE_PREFIX):
        note(
            f"the pool's policy is from {present.source}: while that bridge has "
            "--policy-from-objects, it sends theirs again in place of any other"
        )


def note_absent_resources(policy: Policy, events: Iterable[object]) -> None:
    """A limit on a misspelt resource or label would limit nothing, silently."""
    nodes = [e for e in events if isinstance(e, NodeEvent) and not (e.deleted or is_outside(e))]
    flavors, taken, present = Flavors(policy), set(), set()
    for node in nodes:
        taken.add(flavor := flavors.of(node.labels))
        classes = {each for device in node.devices for each in device.classes.items()}
        provided = (policy.nodes.resource_of(*each) for each in classes)
        for resource in (*node.allocatable, *provided, PODS, *BATCH_RESOURCES):
            present |= {resource, f"{resource}@{flavor}"}
    for name in flavors.names if nodes else ():
        if name not in taken:
            is_shadowed = any(flavors.matches(name, node.labels) for node in nodes)
            but = " that an earlier flavor doesn't" if is_shadowed else ""
            note(f"flavors.{name} matches no node{but}")
    _note_absent_levels(policy, nodes)
    extended = {name: r for n in nodes for d in n.devices for name, r in d.classes.items()}
    for name, resource in policy.nodes.device_classes.items() if nodes else ():
        if name not in extended:
            note(f"nodes.device_classes names {name}, of which no node has a device")
        elif extended[name] not in ("", resource):
            note(f"device class {name} counts as {extended[name]}, its extendedResourceName")
    for name, queue in policy.queues.items() if nodes else ():
        for key, quota in (("limit", queue.limit), ("reservation", queue.reservation)):
            for resource in sorted(quota.keys() - present):
                note(f"queues.{name}.{key} names {resource}, which no node has")


def _note_absent_levels(policy: Policy, nodes: list[NodeEvent]) -> None:
    for level in policy.topology.levels if nodes else ():
        if not any(level in node.labels for node in nodes):
            note(f"topology.levels names {level}, a label that no node has")
