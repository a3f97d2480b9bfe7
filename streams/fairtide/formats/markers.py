"""The labels and annotations by which a pod names its gang: Fairtide's, and other schedulers'."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from fairtide.formats.documents import parse_documents
from fairtide.formats.fields import FLAGS
from fairtide.formats.metadata import Metadata
from fairtide.formats.pod_spec import Pod
from fairtide.model.errors import InputError, quoted, shortened
from fairtide.model.events import GangSpec
from fairtide.model.limits import MAX_GANG_SIZE

GANG = "fairtide.io/gang"
GANG_SIZE = "fairtide.io/gang-size"
GANG_MINIMUM = "fairtide.io/gang-min"
GANG_UNIFORM_LABEL = "fairtide.io/gang-uniform-label"
GANG_SCHEDULING = "fairtide.io/gang-scheduling"
GANG_MISPLACED = "fairtide.io/gang-misplaced-on"  # tells the pods of a workload that isn't watched
POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
VOLCANO_MINIMUM = "scheduling.volcano.sh/group-min-member"
VOLCANO_GROUP_KEYS = ("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name")
VOLCANO_ROLE = "volcano.sh/task-spec"
LWS = "leaderworkerset.sigs.k8s.io/"
LWS_SIZE, LWS_EXCLUSIVE = LWS + "size", LWS + "exclusive-topology"
TASK_GROUPS = "yunikorn.apache.org/task-groups"
MISPLACED_GANG = (
    f"{GANG} and {GANG_SIZE} belong in the pod template; a Job takes {GANG_SCHEDULING} instead"
)

_GANG_KEYS = (GANG, GANG_SIZE, GANG_MINIMUM, GANG_UNIFORM_LABEL, GANG_SCHEDULING)
_MAX_NAME_CHARACTERS = 317  # a label's key, with its prefix
_KUEUE, _KOORDINATOR = "kueue.x-k8s.io/", "gang.scheduling.koordinator.sh/"
_OLD_COSCHEDULING = "pod-group.scheduling.sigs.k8s.io"
_OLD_NAME, _OLD_MINIMUM = _OLD_COSCHEDULING + "/name", _OLD_COSCHEDULING + "/min-available"
_KOORDINATOR_MINIMUM, _KOORDINATOR_TOTAL = (
    _KOORDINATOR + "min-available",
    _KOORDINATOR + "total-number",
)
_TASK_GROUP = "yunikorn.apache.org/task-group-name"
_APPLICATION_IDS = ("yunikorn.apache.org/app-id", "applicationId", "spark-app-selector")


class UnsupportedError(InputError):
    """A marker asks for what Fairtide can't do."""


class _Dialect(NamedTuple):
    """A scheduler's keys. With neither size nor minimum, the `PodGroup` of that name gives one."""

    name: str
    size: str = ""
    minimum: str = ""
    uniform_label: str = ""
    role: str = ""
    has_groups: bool = True  # its scheduler has `PodGroup`s


_DIALECTS = (
    *(_Dialect(name, minimum=VOLCANO_MINIMUM, role=VOLCANO_ROLE) for name in VOLCANO_GROUP_KEYS),
    _Dialect(_KUEUE + "pod-group-name", size=_KUEUE + "pod-group-total-count", has_groups=False),
    _Dialect(_OLD_COSCHEDULING),
    _Dialect(_OLD_NAME, _KOORDINATOR_TOTAL, _OLD_MINIMUM),
    _Dialect(_KOORDINATOR + "name", _KOORDINATOR_TOTAL, _KOORDINATOR_MINIMUM),
    _Dialect("pod-group-name", role="kai.scheduler/subgroup-name"),
    _Dialect(
        "armadaproject.io/gangId",
        "armadaproject.io/gangCardinality",
        "armadaproject.io/gangMinimumCardinality",
        "armadaproject.io/gangNodeUniformityLabel",
        has_groups=False,
    ),
    _Dialect("godel.bytedance.com/pod-group-name"),
)
# Without the name that goes with it, each would leave its pods to start one by one.
_NEEDS_A_NAME = {key: each.name for each in _DIALECTS[2:] for key in each[1:3] if key}
_FOREIGN_KEYS = frozenset({*(each.name for each in _DIALECTS), *_NEEDS_A_NAME, _TASK_GROUP})


class Marks(NamedTuple):
    """What a pod's markers say."""

    gang: GangSpec
    role: str = ""
    first_comes_alone: bool = False  # the others may be created only once the first runs


def member_count(values: Mapping[str, str], key: str, least: int = 1) -> int:
    """0 if it is absent."""
    if key not in values:
        return 0
    text = values[key].strip()
    if not (text.isdecimal() and len(text) < 10 and least <= int(text) <= MAX_GANG_SIZE):
        raise InputError(f"{key} is {quoted(text)}, not a whole number from 1 to {MAX_GANG_SIZE:,}")
    return int(text)


def wants_gang(metadata: Metadata) -> bool | None:
    """What `gang-scheduling` says. Raises `InputError` for any misspelt or misplaced key."""
    annotations = metadata.annotations
    if owner := annotations.get(GANG_MISPLACED):
        raise InputError(f"on {shortened(owner)}, {MISPLACED_GANG}")
    for key in metadata.labels:
        if key in _GANG_KEYS and key not in annotations:
            raise InputError(f"{key} must be an annotation, not a label")
    for key in annotations:
        if key.lower().startswith(GANG) and key not in _GANG_KEYS:
            raise InputError(f"{key} is unknown; gangs take {', '.join(_GANG_KEYS)}")
    if (text := annotations.get(GANG_SCHEDULING)) is None:
        return None
    if text.strip().lower() not in FLAGS:
        raise InputError(f"{GANG_SCHEDULING} is {quoted(text)}, not true or false")
    return FLAGS[text.strip().lower()]


def misplaces_gang(
    workload: Mapping[str, object], templates: Iterable[Mapping[str, object]]
) -> bool:
    """By their annotations: whether a workload has what only its pods can, and they lack it."""
    is_on_workload = GANG in workload or GANG_SIZE in workload
    return is_on_workload and not any(GANG in each or GANG_SIZE in each for each in templates)


def own_marks(pod: Pod) -> Marks | None:
    """Fairtide's annotations, or the name of a `PodGroup` of Kubernetes or its coscheduling."""
    annotations, labelled = pod.metadata.annotations, pod.metadata.labels.get(POD_GROUP_LABEL, "")
    if pod.spec.workload_ref is not None:
        raise UnsupportedError("spec.workloadRef may mark a gang")
    if unknown := set(pod.spec.scheduling_group) - {"podGroupName"}:
        raise UnsupportedError(f"spec.schedulingGroup.{min(unknown)} may mark a gang")
    group = str(pod.spec.scheduling_group.get("podGroupName") or labelled)
    name = annotations.get(GANG, "").strip() or group
    if not name:
        if GANG in annotations or GANG_SIZE in annotations:
            raise InputError(f"{GANG} must name the gang")
        return None
    if {group, labelled} - {"", name}:
        raise InputError(f"it names more than one gang or PodGroup, among them {quoted(name)}")
    if _KOORDINATOR_MINIMUM in annotations and annotations.keys().isdisjoint(_GANG_KEYS):
        _check_group_of_gangs(annotations, f"{pod.metadata.namespace}/{name}")
        return _koordinator_marks(name, annotations)
    return _marks(name, annotations, _Dialect(GANG, GANG_SIZE, GANG_MINIMUM, GANG_UNIFORM_LABEL))


def leader_worker_marks(metadata: Metadata) -> Marks | None:
    """A group of a LeaderWorkerSet is named after its leader."""
    labels, annotations = metadata.labels, metadata.annotations
    if LWS + "name" not in labels or LWS_SIZE not in annotations:
        return None
    is_leader, index = labels.get(LWS + "worker-index") == "0", labels.get(LWS + "group-index")
    leader = f"{labels[LWS + 'name']}-{index}" if index else annotations.get(LWS + "leader-name")
    marks = _marks(leader or metadata.name, annotations, _Dialect("", LWS_SIZE, "", LWS_EXCLUSIVE))
    return marks._replace(role="leader" if is_leader else "worker")


def foreign_marks(metadata: Metadata) -> Marks | None:
    """Those of another scheduler, as labels or annotations."""
    if _FOREIGN_KEYS.isdisjoint(metadata.labels) and _FOREIGN_KEYS.isdisjoint(metadata.annotations):
        return None
    values = metadata.labels | metadata.annotations
    if role := values.get(_TASK_GROUP):
        name = next((values[key] for key in _APPLICATION_IDS if values.get(key)), "")
        if not name:
            raise InputError(f"{_TASK_GROUP} needs the label applicationId, to name its gang")
        return _marks(name, {_TASK_GROUP: role}, _Dialect("", role=_TASK_GROUP))
    for dialect in _DIALECTS:
        if name := values.get(dialect.name, "").strip():
            _check_group_of_gangs(values, f"{metadata.namespace}/{name}")
            if dialect.size == _KOORDINATOR_TOTAL:
                return _koordinator_marks(name, values)
            if not dialect.has_groups and dialect.size not in values:
                raise InputError(f"{dialect.name} needs {dialect.size}, to give its gang's size")
            is_staged = values.get(_KUEUE + "pod-group-fast-admission") == "true"
            return _marks(name, values, dialect)._replace(first_comes_alone=is_staged)
    if key := min(_NEEDS_A_NAME.keys() & values.keys(), default=""):
        raise InputError(f"{key} needs {_NEEDS_A_NAME[key]}, to name its gang")
    return None


def _koordinator_marks(name: str, values: Mapping[str, str]) -> Marks:
    """Any of its names goes with either minimum. A total below that counts as none given."""
    key = _OLD_MINIMUM if _OLD_MINIMUM in values else _KOORDINATOR_MINIMUM
    is_enough = member_count(values, _KOORDINATOR_TOTAL, least=0) >= max(
        1, member_count(values, key)
    )
    return _marks(name, values, _Dialect("", _KOORDINATOR_TOTAL if is_enough else "", key))


def _check_group_of_gangs(values: Mapping[str, str], title: str) -> None:
    for listed in parse_documents(values.get(_KOORDINATOR + "groups", "")):
        if listed not in ([], [title]):
            raise UnsupportedError(f"{_KOORDINATOR}groups ties its gang to others")


def _marks(name: str, values: Mapping[str, str], keys: _Dialect) -> Marks:
    uniform_label, role = (values.get(key, "").strip() for key in (keys.uniform_label, keys.role))
    if max(len(name), len(uniform_label), len(role)) > _MAX_NAME_CHARACTERS:
        raise InputError(f"a gang's name or label has at most {_MAX_NAME_CHARACTERS} characters")
    size, minimum = member_count(values, keys.size), member_count(values, keys.minimum)
    if 0 < size < minimum:
        raise InputError(f"{keys.minimum} ({minimum}) is above {keys.size} ({size})")
    return Marks(GangSpec(name, size, minimum, uniform_label), role.lower())
