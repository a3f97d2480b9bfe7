"""Refusing jobs whose topology could never be met, before any is sent."""

from collections import Counter
from collections.abc import Iterable

from fairtide.cli.render.output import note
from fairtide.formats.job_topology import check_slices
from fairtide.formats.topology import OWN_KEYS
from fairtide.model.errors import InputError
from fairtide.model.events import NO_CLUSTER, Event, PodEvent
from fairtide.model.policy import Policy
from fairtide.model.reasons import Wait

_KEY_STEM = OWN_KEYS[0].rpartition("-")[0]


def check_topology(events: Iterable[Event], policy: Policy | None) -> None:
    """Raises `InputError`. A level that the policy lacks gets a note, since it may come later."""
    jobs = [
        (event, event.shape)
        for event in events
        if isinstance(event, PodEvent) and event.cluster == NO_CLUSTER and event.shape
        if not (event.node or event.ended)
    ]
    alike = Counter((job.namespace, job.gang, job.gang_run, shape.key) for job, shape in jobs)
    for job, shape in jobs:
        try:
            for blocker in shape.blockers:
                if blocker.reason == Wait.INVALID and _KEY_STEM in blocker.detail.lower():
                    raise InputError(blocker.detail)
            # Only of a whole gang of one kind: the scheduler judges any other once it has it all.
            members = alike[job.namespace, job.gang, job.gang_run, shape.key]
            if job.gang and members == (job.gang.size or job.gang.minimum):
                check_slices(shape.topology, members, job.gang.minimum)
        except InputError as error:
            raise InputError(f"{job.namespace}/{job.name}: {error}") from None
    if policy:
        askers = {rule.level: job for job, shape in jobs[::-1] for rule in shape.topology}
        for level in sorted(askers.keys() - set(policy.topology.levels)):
            title = f"{askers[level].namespace}/{askers[level].name}"
            note(f"{title} will wait: the policy's topology.levels don't include {level}")
