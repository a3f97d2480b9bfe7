"""Every queue that a log's jobs have named, which is what a policy for them must cover."""

from collections import defaultdict

from msgspec import Struct

from fairtide.audit.what_if.recording import Recording
from fairtide.model.events import PodEvent
from fairtide.model.queue_aliases import named_queue


class QueueSeen(Struct, frozen=True, kw_only=True):
    name: str
    namespaces: list[str]
    jobs: int
    last_submit_ms: int


def queues_seen(recording: Recording) -> list[QueueSeen]:
    """By name, before any alias."""
    firsts: defaultdict[str, list[PodEvent]] = defaultdict(list)
    for job in recording.jobs:
        firsts[named_queue(job.pods[0].event)].append(job.pods[0].event)
    return [
        QueueSeen(
            name=name,
            namespaces=sorted({each.namespace for each in events}),
            jobs=len(events),
            last_submit_ms=max(each.time_ms for each in events),
        )
        for name, events in sorted(firsts.items())
    ]
