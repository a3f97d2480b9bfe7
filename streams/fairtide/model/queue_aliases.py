"""Other names for a queue, such as those that pods written for Kueue or Volcano carry."""

from collections.abc import Mapping

from fairtide.model.events import PodEvent

# Before the name of a WorkloadPriorityClass. No `priorityClassName` has a slash, so a label that
# anyone may write reaches none of the classes that a ResourceQuota guards.
KUEUE_CLASS_PREFIX = "kueue/"


def named_queue(event: PodEvent) -> str:
    """The name that aliases are looked up by."""
    return event.queue_alias or event.queue


def queue_for(event: PodEvent, aliases: Mapping[str, str]) -> str:
    """The queue that a pod lands in. An alias for its namespace comes before one for all.

    A policy with no aliases ignores other schedulers' names. Under any other, one that is unknown
    makes its pod wait, as it would have there.
    """
    if not aliases:
        return event.queue
    return aliased(event.namespace, named_queue(event), aliases)


def aliased(namespace: str, name: str, aliases: Mapping[str, str]) -> str:
    """The queue that a name means in a namespace."""
    return aliases.get(f"{namespace}/{name}") or aliases.get(name, name)
