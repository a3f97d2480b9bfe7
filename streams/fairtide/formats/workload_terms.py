"""What a pod takes from its workload, besides its gang: priority, owner and reasons to wait."""

from collections.abc import Iterator

from fairtide.formats.fields import read_fields
from fairtide.formats.pod_spec import Pod, Priority
from fairtide.formats.references import References
from fairtide.formats.workloads.index import Lineage
from fairtide.formats.workloads.operators import operator_of
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker


def take_workers_priority(
    pod: Pod, role: str, lineage: Lineage, references: References, *, in_files: bool
) -> None:
    """A gang has one priority, and a launcher's template may name another class."""
    if (sizer := lineage.sizer) is None:
        return
    own, workers = sizer.role(role), sizer.workers
    if own and workers and own.priority != workers.priority:
        name, number = workers.priority
        granted = references.class_of(name)
        # On a cluster only a class grants a priority: admission would refuse a bare number.
        value = (in_files and number) or (granted.value if granted else 0)
        pod.spec.priority = read_fields(value, Priority, "priority")
        pod.spec.priority_class_name = granted.metadata.name if granted else name
        pod.spec.preemption_policy = granted.preemption_policy if granted else ""


def owner_of(pod: Pod, lineage: Lineage, references: References) -> str:
    """Who replaces it. A RayJob does so with a new cluster."""
    known = lineage.known
    if len(known) > 1 and known[0].kind.gang and known[-1].uid:
        return known[-1].uid
    return references.owner_uid(pod.metadata)


def _cleans_up(pod: Pod, lineage: Lineage) -> bool:
    return any(operator_of(each.kind).cleans_up(pod.metadata) for each in lineage.known)


def endings(pod: Pod, lineage: Lineage) -> Iterator[Blocker]:
    """Why an unbound pod is no longer wanted. A RayJob's cluster may outlive it, and still is."""
    nearest = next((each for each in lineage.known if each.kind.gang), None)
    if nearest and nearest.finished and not _cleans_up(pod, lineage):
        yield Blocker(Wait.GATED, f"its {nearest.kind.kind} {nearest.name} has finished")
    for each in lineage.known:
        if each.deleting and not _cleans_up(pod, lineage):
            yield Blocker(Wait.GATED, f"its {each.kind.kind} {each.name} is being deleted")


def delays(
    pod: Pod, lineage: Lineage, references: References, *, is_marked: bool
) -> Iterator[Blocker]:
    """Why an unbound pod on a cluster waits for its workload.

    A watch may be behind, and a write that resumes a workload may change its terms too.
    """
    if _cleans_up(pod, lineage):
        return
    if unseen := lineage.unseen:
        its = f"its {unseen.kind.kind} {unseen.name}"
        if str(unseen.kind) not in references.workloads.forbidden:
            yield Blocker(Wait.GATED, f"{its} is gone, or hasn't been seen yet")
        elif not is_marked:
            lacking = f"the bridge lacks permission to list and watch {unseen.kind}"
            yield Blocker(Wait.UNSUPPORTED, f"{its} can't be read: {lacking}")
    for each in lineage.known:
        if each.suspended:
            yield Blocker(Wait.GATED, f"its {each.kind.kind} {each.name} is suspended")
