"""A pod's gang: the one that its markers name, or else the one that its workload is."""

from typing import Annotated, Any, NamedTuple

from msgspec import Meta

from fairtide.formats.documents import parse_documents
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.groups import Group
from fairtide.formats.markers import (
    GANG,
    GANG_MINIMUM,
    GANG_SCHEDULING,
    GANG_SIZE,
    GANG_UNIFORM_LABEL,
    TASK_GROUPS,
    VOLCANO_MINIMUM,
    Marks,
    UnsupportedError,
    foreign_marks,
    leader_worker_marks,
    member_count,
    own_marks,
    wants_gang,
)
from fairtide.formats.metadata import Metadata, Object
from fairtide.formats.pod_spec import Pod
from fairtide.formats.topology import asks_for_topology, check_keys
from fairtide.formats.workloads.index import Lineage
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.opt_in import queue_of
from fairtide.formats.workloads.paths import value_at
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError
from fairtide.model.events import GangSpec
from fairtide.model.limits import MANY, MAX_GANG_SIZE, Name
from fairtide.model.shape import digest_of


class Membership(NamedTuple):
    """What one pod tells of its gang."""

    gang: GangSpec | None = None
    run: str = ""
    role: str = ""
    group: Group | None = None  # in place of a `PodGroup`
    roles: tuple[Role, ...] = ()  # of its gang, if any of them is staged
    is_marked: bool = False
    owner_width: int = 0  # how many pods its owner runs at once, if that is known
    is_alone: bool = False  # it would be in a gang if its workload had more pods


NO_GANG = Membership()
_HOW_TO_MARK = f"write {GANG} and {GANG_SIZE} on each pod, or in the pod template"


class _TaskGroup(Fields, rename=lambda name: name.replace("_", "")):
    name: Name
    min_member: Annotated[int, Meta(ge=1, le=MAX_GANG_SIZE)]
    min_resource: dict[str, str]
    labels: dict[str, str] = {}
    node_selector: Any = None
    tolerations: Any = None
    affinity: Any = None


_TaskGroups = Annotated[tuple[_TaskGroup, ...], MANY]


def membership_of(pod: Pod, lineage: Lineage, scheduler_name: str) -> Membership:
    """Raises `InputError` for markers that are malformed, or `UnsupportedError`."""
    metadata = pod.metadata
    said = (wants_gang(metadata), *(each.wants_gang for each in reversed(lineage.known)))
    wanted = next((each for each in said if each is not None), None)
    check_keys(metadata)
    marks = own_marks(pod)
    marks = marks or (leader_worker_marks(metadata) if wanted is not False else None)
    marks, sizer, unseen = marks or foreign_marks(metadata), lineage.sizer, lineage.unseen
    # What outlives it, as a RayJob's cluster does, will never be whole again.
    if sizer and sizer.kind.gang and sizer.finished:
        return NO_GANG
    if marks:
        return _marked(marks, pod, lineage)
    if wanted is False or any(each.deleting for each in lineage.known):
        return NO_GANG
    has_topology = asks_for_topology(metadata.annotations)
    if unseen and (wanted or has_topology or unseen.kind.gang):
        return Membership(GangSpec(f"{unseen.kind.kind.lower()}/{unseen.name}"))
    if sizer and (wanted or has_topology or sizer.kind.gang):
        return _of_workload(metadata, lineage, sizer, scheduler_name)
    return _of_owner(metadata, lineage, wanted=bool(wanted))


def _of_owner(metadata: Metadata, lineage: Lineage, *, wanted: bool) -> Membership:
    """Volcano makes a gang of any controller's pods, given only a minimum."""
    annotations, owner = metadata.annotations, metadata.owner
    if owner and (minimum := member_count(annotations, VOLCANO_MINIMUM, least=0)) > 1:
        return Membership(GangSpec(f"{owner.kind.lower()}/{owner.name}", minimum=minimum))
    if wanted:
        raise InputError(f"{GANG_SCHEDULING} is for a Job; {_HOW_TO_MARK}")
    if not lineage.unseen and (GANG_MINIMUM in annotations or GANG_UNIFORM_LABEL in annotations):
        raise InputError(f"{GANG} must name the gang; {_HOW_TO_MARK}")
    return NO_GANG


def _marked(marks: Marks, pod: Pod, lineage: Lineage) -> Membership:
    metadata, sizer, size = pod.metadata, lineage.sizer, marks.gang.size
    owner = lineage.known[0] if lineage.known else None
    width = sum(role.count for role in owner.roles) if owner and owner.kind.operator == "job" else 0
    marked = Membership(marks.gang, role=marks.role, is_marked=True, owner_width=width)
    if TASK_GROUPS in metadata.annotations and marks.role:
        roles = _task_groups(metadata.annotations[TASK_GROUPS])
        return marked._replace(group=_group_of(roles), roles=roles)
    if sizer and sizer.kind.gang:
        own = sizer.role(operator_of(sizer.kind).role_of(sizer.kind, metadata))
        roles = tuple(role for role in sizer.roles if own and role.stage == own.stage)
        if own and marks.role in ("", own.name):
            return marked._replace(role=own.name, roles=_if_staged(roles, lineage))
    # Until more is known of the others, they are taken to be like the first.
    elif marks.first_comes_alone:
        alike = Role(name=marks.role, count=size, minimum=size, at_once=1, template={})
        return marked._replace(roles=(alike,))
    elif size and marks.role == "leader":
        workers = Role(name="worker", count=size - 1, minimum=size - 1, at_once=0, template={})
        return marked._replace(roles=(workers,))
    return marked


def _task_groups(text: str) -> tuple[Role, ...]:
    """YuniKorn's. Any of them may be created only once another runs."""
    try:
        listed = [
            {key.lower(): value for key, value in read_fields(each, Object).items()}
            for each in read_fields(next(iter(parse_documents(text)), None), list[Any])
        ]
        groups = read_fields(listed, _TaskGroups)
    except InputError as error:
        raise InputError(f"{TASK_GROUPS}: {error}") from None
    return tuple(map(_role_of_task_group, groups))


def _role_of_task_group(group: _TaskGroup) -> Role:
    spec = {
        "containers": [{"resources": {"requests": group.min_resource}}],
        "nodeSelector": group.node_selector,
        "tolerations": group.tolerations,
        "affinity": group.affinity,
    }
    template, count = {"metadata": {"labels": group.labels}, "spec": spec}, group.min_member
    return Role(name=group.name.lower(), count=count, minimum=count, at_once=0, template=template)


def _group_of(roles: tuple[Role, ...]) -> Group:
    minimums = {role.name: role.minimum for role in roles if role.minimum}
    return Group(minimum=max(1, _checked_size(sum(minimums.values()))), roles=minimums)


def _checked_size(size: int) -> int:
    if size > MAX_GANG_SIZE:
        raise UnsupportedError(f"its gang would have {size:,} members, over {MAX_GANG_SIZE:,}")
    return size


def _if_staged(roles: tuple[Role, ...], lineage: Lineage) -> tuple[Role, ...]:
    is_idle = any(each.finished or each.suspended or each.deleting for each in lineage.known)
    return roles if not is_idle and any(role.is_staged for role in roles) else ()


def _of_workload(
    metadata: Metadata, lineage: Lineage, sizer: Workload, scheduler_name: str
) -> Membership:
    own = sizer.role(operator_of(sizer.kind).role_of(sizer.kind, metadata))
    stage = own.stage if own else 0
    roles = tuple(role for role in sizer.roles if role.stage == stage)
    # Where templates opt in one by one, the roles that don't are another scheduler's.
    if own and _opts_in(own, scheduler_name):
        roles = tuple(role for role in roles if _opts_in(role, scheduler_name))
    top, annotations = lineage.known[-1], metadata.annotations
    name = f"{top.kind.kind.lower()}/{top.name}"
    if any(role.stage for role in sizer.roles):
        name += f"/{stage + 1}"
    label = annotations.get(GANG_UNIFORM_LABEL, "").strip() or top.uniform_label
    label = (label or sizer.uniform_label)[:320]
    size, least = sum(role.count for role in roles), sum(role.minimum for role in roles)
    given = member_count(annotations, GANG_MINIMUM) or top.minimum or sizer.minimum
    run = digest_of((top.uid, metadata.labels.get(sizer.kind.run_label)))[:12]
    membership = Membership(None, run, own.name if own else "", roles=_if_staged(roles, lineage))
    is_elastic = least < size or any(role.may_grow for role in roles)
    if not given and is_elastic and len(roles) > 1 and own:
        return membership._replace(gang=GangSpec(name, uniform_label=label), group=_group_of(roles))
    if _checked_size(size) <= 1:
        return Membership(is_alone=True)
    minimum = max(1, min(given or least, size))
    return membership._replace(
        gang=GangSpec(name, size, minimum * (minimum < size), label),
        group=Group(minimum=minimum, succeeded=sizer.succeeded) if sizer.succeeded else None,
    )


def _opts_in(role: Role, scheduler_name: str) -> bool:
    named = value_at(role.template, "spec.schedulerName")
    return named == scheduler_name or queue_of(role.template) is not None
