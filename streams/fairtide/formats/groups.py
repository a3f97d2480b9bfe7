"""What pods belong to: namespaces, and the `PodGroup`s of any scheduler."""

from collections import Counter
from typing import Annotated, Any

from msgspec import Meta, field

from fairtide.formats.fields import Fields, read_fields, read_quantities, unknown_fields
from fairtide.formats.metadata import Metadata, Named, Object, Origin, header
from fairtide.model.errors import InputError
from fairtide.model.events import NamespaceEvent
from fairtide.model.limits import MANY, MAX_GANG_SIZE, MAX_LABELS, Name, Text
from fairtide.model.quantity import PODS, Amounts, to_amount

POD_GROUP_APIS = (
    *("scheduling.x-k8s.io", "scheduling.k8s.io", "scheduling.sigs.k8s.io"),
    *("scheduling.volcano.sh", "scheduling.run.ai", "scheduling.godel.kubewharf.io"),
)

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


class _SubGroup(Fields):
    """KAI's. One that is the parent of others has no members of its own."""

    name: Name
    parent: str = ""
    min_member: _Members = 0
    min_sub_group: _Members | None = None
    topology_constraint: dict[str, Any] = {}


class _GroupSpec(Fields):
    min_member: _Members = 1
    min_resources: dict[str, str] = {}
    scheduling_policy: _GroupPolicy = field(default_factory=_GroupPolicy)  # Kubernetes' own
    scheduling_constraints: Any = None
    resource_claims: Any = None
    parent_composite_pod_group_name: Any = None
    disruption_mode: Any = None
    queue: Text = ""  # Volcano's
    min_task_member: Annotated[dict[Name, _Members], MANY] = {}  # Volcano's
    sub_group_policy: Any = None
    network_topology: dict[str, Any] = {}
    sub_groups: Annotated[tuple[_SubGroup, ...], MANY] = ()  # KAI's
    min_sub_group: _Members | None = None
    topology_constraint: dict[str, Any] = {}
    affinity: Any = None  # Godel's


GROUP_FIELDS = _GroupSpec.__struct_encode_fields__


class _PodGroup(Fields):
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)


class Group(Fields):
    """What a `PodGroup` asks of the scheduler."""

    minimum: int
    roles: dict[str, int] = {}  # the minimum of each
    resources: Amounts = {}  # that its members need together, whether they exist yet or not
    succeeded: int = 0  # as its controller counts them
    independent: bool = False  # its pods are no gang
    queue: str = ""
    unsupported: str = ""  # the first of its fields that Fairtide can't honour


def read_group(raw: Object) -> Group:
    """A `PodGroup` of any of `POD_GROUP_APIS`. No two of them use one field differently."""
    spec = read_fields(raw, _PodGroup).spec
    policy, written_policy = spec.scheduling_policy, (raw.get("spec") or {}).get("schedulingPolicy")
    constraints = [
        spec.topology_constraint,
        *(each.topology_constraint for each in spec.sub_groups),
    ]
    demands = {
        "spec.schedulingConstraints": spec.scheduling_constraints,
        "spec.resourceClaims": spec.resource_claims,
        "spec.parentCompositePodGroupName": spec.parent_composite_pod_group_name,
        "spec.disruptionMode": spec.disruption_mode not in (None, "Pod", {"single": {}}),
        "spec.subGroupPolicy": spec.sub_group_policy,
        "spec.networkTopology": spec.network_topology
        and spec.network_topology.get("mode") != "soft",
        "minSubGroup": _needs_only_some_subgroups(spec),
        "topologyConstraint": any(each.get("requiredTopologyLevel") for each in constraints),
        "spec.affinity": spec.affinity,
    }
    unsupported = [
        *(path for path, demand in demands.items() if demand),
        *unknown_fields(written_policy, _GroupPolicy, "spec.schedulingPolicy"),
    ]
    minimum, roles = _minimums(spec)
    return Group(
        minimum=max(1, min(minimum, MAX_GANG_SIZE)),
        roles={role.lower(): count for role, count in roles.items() if count},
        resources=_resources(spec.min_resources),
        queue=spec.queue,
        independent=policy.basic is not None and policy.gang is None,
        unsupported=unsupported[0] if unsupported else "",
    )


def _minimums(spec: _GroupSpec) -> tuple[int, dict[str, int]]:
    if spec.sub_groups:
        parents = {each.parent for each in spec.sub_groups}
        roles = {each.name: each.min_member for each in spec.sub_groups if each.name not in parents}
        return sum(roles.values()), roles
    minimum = (
        spec.scheduling_policy.gang.min_count if spec.scheduling_policy.gang else spec.min_member
    )
    # Volcano ignores them all when they add up to more.
    return minimum, spec.min_task_member if sum(spec.min_task_member.values()) <= minimum else {}


def _needs_only_some_subgroups(spec: _GroupSpec) -> bool:
    children = Counter(each.parent for each in spec.sub_groups)
    needed = {"": spec.min_sub_group} | {each.name: each.min_sub_group for each in spec.sub_groups}
    return any(least is not None and least < children[name] for name, least in needed.items())


def _resources(written: dict[str, str]) -> Amounts:
    """Volcano writes them as a quota would: also as `requests.cpu`, and with limits and counts."""
    amounts = {}
    for key, value in read_quantities(written, "spec.minResources").items():
        if value and not key.startswith(("limits.", "count/")) and key != PODS:
            name = key.removeprefix("requests.")
            amounts[name] = to_amount(name, value)
    return amounts
