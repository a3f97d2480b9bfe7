"""What pods belong to: namespaces, `PodGroup`s and gangs."""

from typing import Annotated, Any

from msgspec import Meta, field

from fairtide.formats.fields import Fields, read_fields, unknown_fields
from fairtide.formats.metadata import Metadata, Named, Object, Origin, header
from fairtide.formats.pod_spec import Pod
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import GangSpec, GroupEvent, NamespaceEvent
from fairtide.model.limits import MAX_GANG_SIZE, MAX_LABELS

GANG = "fairtide.io/gang"
GANG_SIZE = "fairtide.io/gang-size"
GANG_MINIMUM = "fairtide.io/gang-min"
GANG_UNIFORM_LABEL = "fairtide.io/gang-uniform-label"
POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"

_GANG_KEYS = (GANG, GANG_SIZE, GANG_MINIMUM, GANG_UNIFORM_LABEL)
_MAX_NAME_CHARACTERS = 317  # a label's key, with its prefix

# Labels or annotations by which other schedulers know their gangs.
FOREIGN_GANG_MARKERS = {
    "armadaproject.io/gangId": "Armada",
    "armadaproject.io/gangCardinality": "Armada",
    "gang.scheduling.koordinator.sh/name": "Koordinator",
    "gang.scheduling.koordinator.sh/min-available": "Koordinator",
    "godel.bytedance.com/pod-group-name": "Godel",
    "kai.scheduler/subgroup-name": "KAI",
    "kueue.x-k8s.io/pod-group-name": "Kueue",
    "pod-group-name": "KAI",
    "pod-group.scheduling.sigs.k8s.io": "the coscheduling plugin",
    "pod-group.scheduling.sigs.k8s.io/name": "the coscheduling plugin",
    "scheduling.k8s.io/group-name": "Volcano",
    "scheduling.volcano.sh/group-min-member": "Volcano",
    "scheduling.volcano.sh/group-name": "Volcano",
    "yunikorn.apache.org/task-group-name": "YuniKorn",
    "yunikorn.apache.org/task-groups": "YuniKorn",
}

_Members = Annotated[int, Meta(ge=0, le=MAX_GANG_SIZE)]


def namespace_event(raw: Object, origin: Origin, now_ms: int) -> NamespaceEvent:
    """A `Namespace`, with the label that Kubernetes gives every one."""
    metadata = read_fields(raw, Named).metadata
    labels = {**metadata.labels, "kubernetes.io/metadata.name": metadata.name}
    if len(labels) > MAX_LABELS:
        raise InputError(f"metadata.labels: a namespace may have at most {MAX_LABELS} labels")
    return NamespaceEvent(**header(metadata, origin, now_ms), name=metadata.name, labels=labels)


class _GangPolicy(Fields):
    min_count: _Members


class _GroupPolicy(Fields):
    basic: Fields | None = None
    gang: _GangPolicy | None = None


class _GroupSpec(Fields):
    min_member: _Members = 1  # scheduling.x-k8s.io
    scheduling_policy: _GroupPolicy = field(default_factory=_GroupPolicy)  # scheduling.k8s.io
    scheduling_constraints: Any = None
    resource_claims: Any = None
    parent_composite_pod_group_name: Any = None
    disruption_mode: Any = None


class _PodGroup(Fields):
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)


class Group(Fields):
    """What a `PodGroup` asks of the scheduler."""

    metadata: Metadata
    minimum: int
    independent: bool  # its pods are no gang
    unsupported: str  # the first of its fields that Fairtide can't honour


def read_group(raw: Object) -> Group:
    """A `PodGroup` of scheduling.x-k8s.io, or of Kubernetes' own scheduling.k8s.io."""
    group = read_fields(raw, _PodGroup)
    spec, policy = group.spec, group.spec.scheduling_policy
    written_policy = (raw.get("spec") or {}).get("schedulingPolicy")
    demands = {
        "spec.schedulingConstraints": spec.scheduling_constraints,
        "spec.resourceClaims": spec.resource_claims,
        "spec.parentCompositePodGroupName": spec.parent_composite_pod_group_name,
        "spec.disruptionMode": spec.disruption_mode not in (None, "Pod", {"single": {}}),
    }
    unsupported = [
        *(path for path, demand in demands.items() if demand),
        *unknown_fields(written_policy, _GroupPolicy, "spec.schedulingPolicy"),
    ]
    return Group(
        group.metadata,
        minimum=max(1, policy.gang.min_count if policy.gang else spec.min_member),
        independent=policy.basic is not None and policy.gang is None,
        unsupported=unsupported[0] if unsupported else "",
    )


def group_event(raw: Object, origin: Origin, now_ms: int) -> GroupEvent:
    """A `PodGroup`. One that Fairtide can't honour counts as absent, so that its pods wait."""
    group = read_group(raw)
    return GroupEvent(
        **header(group.metadata, origin, now_ms),
        deleted=bool(group.unsupported),
        namespace=group.metadata.namespace,
        name=group.metadata.name,
        minimum=group.minimum,
    )


def group_name(pod: Pod) -> str:
    """The `PodGroup` that the pod names, if any."""
    native = pod.spec.scheduling_group.get("podGroupName")
    return str(native) if native else pod.metadata.labels.get(POD_GROUP_LABEL, "")


def _member_count(annotations: dict[str, str], key: str) -> int:
    if key not in annotations:
        return 0
    text = annotations[key].strip()
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= MAX_GANG_SIZE):
        raise InputError(f"{key} is {quoted(text)}, not a whole number from 1 to {MAX_GANG_SIZE:,}")
    return int(text)


def gang_of(pod: Pod) -> GangSpec | None:
    """The pod's gang. Raises `InputError` for markers that are malformed or disagree."""
    annotations, group = pod.metadata.annotations, group_name(pod)
    for key in pod.metadata.labels:
        if key in _GANG_KEYS and key not in annotations:
            raise InputError(f"{key} must be an annotation, not a label")
    written = [key for key in annotations if key.lower().startswith(GANG)]
    if not written and not group:
        return None
    if unknown := [key for key in written if key not in _GANG_KEYS]:
        raise InputError(f"{unknown[0]} is unknown; gangs take {', '.join(_GANG_KEYS)}")
    name = annotations.get(GANG, "").strip() or group
    uniform_label = annotations.get(GANG_UNIFORM_LABEL, "").strip()
    if not name:
        raise InputError(f"{GANG} must name the gang")
    if {group, pod.metadata.labels.get(POD_GROUP_LABEL, "")} - {"", name}:
        raise InputError(f"it names more than one gang or PodGroup, among them {quoted(name)}")
    if max(len(name), len(uniform_label)) > _MAX_NAME_CHARACTERS:
        raise InputError(f"a gang's name or label has at most {_MAX_NAME_CHARACTERS} characters")
    size, minimum = _member_count(annotations, GANG_SIZE), _member_count(annotations, GANG_MINIMUM)
    if 0 < size < minimum:
        raise InputError(f"{GANG_MINIMUM} ({minimum}) is above {GANG_SIZE} ({size})")
    return GangSpec(name, size, minimum, uniform_label)


def foreign_gang_marker(pod: Pod) -> str:
    """Names the marker of a gang that Fairtide would otherwise split, if the pod has one."""
    markers = FOREIGN_GANG_MARKERS.keys()
    if found := markers & pod.metadata.labels.keys() or markers & pod.metadata.annotations.keys():
        return f"{min(found)} marks a gang of {FOREIGN_GANG_MARKERS[min(found)]}"
    if pod.spec.workload_ref is not None:
        return "spec.workloadRef may mark a gang"
    if pod.spec.scheduling_group and (unknown := set(pod.spec.scheduling_group) - {"podGroupName"}):
        return f"spec.schedulingGroup.{min(unknown)} may mark a gang"
    return ""
