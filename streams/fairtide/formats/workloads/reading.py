"""An object of one of the table's kinds, as a workload."""

from msgspec.structs import replace

from fairtide.formats.fields import read_fields
from fairtide.formats.foreign_queues import foreign_queue, kueue_class
from fairtide.formats.markers import (
    GANG_MINIMUM,
    GANG_UNIFORM_LABEL,
    MISPLACED_GANG,
    VOLCANO_MINIMUM,
    member_count,
    misplaces_gang,
    wants_gang,
)
from fairtide.formats.metadata import QUEUE_LABEL, Metadata, Named, Object
from fairtide.formats.time_limits import time_limit_seconds
from fairtide.formats.topology import OWN_KEYS, check_keys
from fairtide.formats.workloads.kinds import Kind
from fairtide.formats.workloads.operators import operator_of
from fairtide.formats.workloads.operators.base import listed_roles
from fairtide.formats.workloads.paths import count_at, flag_at, list_at, mapping_at, text_at
from fairtide.formats.workloads.workload import Role, Workload
from fairtide.model.errors import InputError

_READ_OF_ANY_TEMPLATE = ("schedulerName", "priorityClassName", "priority")
_READ_OF_A_CONTAINER = ("name", "resources", "ports", "restartPolicy")


def read_workload(kind: Kind, raw: Object) -> Workload:
    """Raises `InputError` for a malformed spec. A malformed annotation is its `problem`."""
    metadata = read_fields(raw, Named).metadata
    workload = replace(
        identity_of(kind, metadata),
        api_version=text_at(raw, "apiVersion"),
        roles=tuple(operator_of(kind).roles(raw, listed_roles(kind, raw))),
        minimum=count_at(raw, kind.minimum, 0),
        succeeded=operator_of(kind).succeeded(raw),
        suspended=flag_at(raw, kind.suspend),
        finished=is_finished(kind, raw),
        foreign_queue=foreign_queue(metadata),
        kueue_class=kueue_class(metadata),
    )
    annotations = metadata.annotations
    try:
        volcanos = member_count(annotations, VOLCANO_MINIMUM, least=0)
        gang = wants_gang(metadata)
        check_keys(metadata)
        of_pods = (mapping_at(role.template, "metadata.annotations") for role in workload.roles)
        if misplaces_gang(annotations, of_pods):
            raise InputError(MISPLACED_GANG)
        return replace(
            workload,
            gang=volcanos > 1 or None if gang is None else gang,
            minimum=member_count(annotations, GANG_MINIMUM) or volcanos or workload.minimum,
            uniform_label=annotations.get(GANG_UNIFORM_LABEL, "").strip(),
            topology={key: annotations[key] for key in OWN_KEYS if key in annotations},
            time_limit_seconds=time_limit_seconds(metadata),
        )
    except InputError as error:
        return replace(workload, problem=f"on {kind.kind} {metadata.name}, {error}")


def identity_of(kind: Kind, metadata: Metadata) -> Workload:
    """All that its metadata says of where it stands."""
    return Workload(
        kind=kind,
        namespace=metadata.namespace,
        name=metadata.name,
        uid=metadata.uid,
        owner=metadata.owner,
        deleting=bool(metadata.deletion_timestamp),
    )


def is_finished(kind: Kind, raw: Object) -> bool:
    """Whether it will create no more pods."""
    if kind.state:
        return text_at(raw, kind.state) in kind.finished
    return any(
        each.get("type") in kind.finished and each.get("status") == "True"
        for each in list_at(raw, "status.conditions")
    )


def slimmed(workload: Workload) -> Workload:
    """Without what only creating its pods would need. A bridge keeps every workload."""
    slim = _for_placeholders if any(role.is_staged for role in workload.roles) else _for_priority
    return replace(workload, roles=tuple(replace(r, template=slim(r)) for r in workload.roles))


def _for_priority(role: Role) -> Object:
    labels, spec = mapping_at(role.template, "metadata.labels"), mapping_at(role.template, "spec")
    return {
        "metadata": {"labels": _only(labels, (QUEUE_LABEL,))},
        "spec": _only(spec, _READ_OF_ANY_TEMPLATE),
    }


def _for_placeholders(role: Role) -> Object:
    spec = mapping_at(role.template, "spec")
    containers = {
        key: [_only(each, _READ_OF_A_CONTAINER) for each in list_at(spec, key)]
        for key in ("containers", "initContainers")
    }
    labels = mapping_at(role.template, "metadata.labels")
    return {"metadata": {"labels": labels}, "spec": spec | containers}


def _only(mapping: Object, keys: tuple[str, ...]) -> Object:
    return {key: mapping[key] for key in keys if key in mapping}
