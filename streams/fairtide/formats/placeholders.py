"""Placeholders for the members of a gang that don't exist yet, modelled on one that does."""

from collections.abc import Callable

from msgspec.structs import replace

from fairtide.formats.claim_needs import ClaimNeeds
from fairtide.formats.claim_users import RESOURCE_CLAIM, VOLUME_CLAIM, ClaimKey, claim_keys, uid_of
from fairtide.formats.fields import read_fields
from fairtide.formats.metadata import Object
from fairtide.formats.pod_spec import Pod, PodSpec, PodStatus
from fairtide.formats.pod_topology import rules_for
from fairtide.formats.pods import Reading
from fairtide.formats.references import References
from fairtide.formats.requests import Resize, pod_requests
from fairtide.formats.shapes import shape_of
from fairtide.formats.workloads.paths import list_at, mapping_at, value_at
from fairtide.formats.workloads.workload import Role
from fairtide.model.errors import InputError
from fairtide.model.events import Phase, PodEvent
from fairtide.model.limits import Labels
from fairtide.model.quantity import (
    PODS,
    WHOLE_DEVICE,
    Amounts,
    format_amounts,
    is_device,
    parse_amounts,
    units_per_whole,
)
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, TopologyRule

REST = "(rest)"  # the role of those that keep the rest of a group's `minResources`
_MOST_PIECES = 256


def placeholder_for(role: Role, member: Reading, references: References) -> PodEvent:
    """It has the role's template or, without one, the member's spec. Its caller names it."""
    labels, spec = member.event.labels, _without_own_claims(member.pod, references)
    try:
        if not role.template:
            topology = _rules(role, member, member.pod.metadata.annotations, spec)
            return _placeholder(role.name, member, labels, spec, topology, references)
        written = read_fields(mapping_at(role.template, "metadata.labels"), Labels, "labels")
        annotations = read_fields(mapping_at(role.template, "metadata.annotations"), dict[str, str])
        own_spec = _spec_of(role, member)
        topology = _rules(role, member, annotations, own_spec)
        return _placeholder(role.name, member, written, own_spec, topology, references)
    except InputError as error:
        problem = Blocker(Wait.INVALID, f"the template of the role {role.name}: {error}")
        return _placeholder(role.name, member, labels, spec, (), references, problem)


def _rules(
    role: Role, member: Reading, annotations: dict[str, str], spec: PodSpec
) -> tuple[TopologyRule, ...]:
    return rules_for(annotations, spec, member.membership._replace(role=role.name), member.lineage)


def _placeholder(
    role: str,
    member: Reading,
    labels: dict[str, str],
    spec: PodSpec,
    topology: tuple[TopologyRule, ...],
    references: References,
    *problems: Blocker,
) -> PodEvent:
    event, pod = member.event, member.pod
    assert event.shape is not None
    spec = replace(
        spec,
        priority=pod.spec.priority,
        priority_class_name=pod.spec.priority_class_name,
        preemption_policy=pod.spec.preemption_policy,
        scheduling_gates=(),
    )
    metadata = replace(
        pod.metadata, uid=f"{pod.metadata.namespace}/(placeholders)", labels=labels, annotations={}
    )
    model = Pod(metadata, replace(spec, node_name=""), PodStatus())
    needs = _needs_of(model, pod, references)
    shape = shape_of(
        model,
        foreign=False,
        demands=problems,
        needs=needs,
        topology=topology,
        time_limit_seconds=event.shape.time_limit_seconds,
        role=role,
        placeholder=True,
    )
    fresh = {"phase": Phase.PENDING, "node": "", "started_ms": 0, "numa_zones": (), "owner": ""}
    return replace(event, shape=shape, labels=labels, devices=(), **fresh)


def _with_claims(pod: Pod, is_kept: Callable[[ClaimKey], bool]) -> Pod:
    """With only some of those that it names. Ephemeral volumes are made with the pod."""
    spec, namespace = pod.spec, pod.metadata.namespace
    volumes = tuple(
        each
        for each in spec.volumes
        if (source := each.persistent_volume_claim)
        and is_kept(ClaimKey(VOLUME_CLAIM, namespace, source.claim_name))
    )
    claims = tuple(
        each
        for each in spec.resource_claims
        if each.resource_claim_template_name
        or is_kept(ClaimKey(RESOURCE_CLAIM, namespace, each.resource_claim_name or ""))
    )
    return replace(pod, spec=replace(spec, volumes=volumes, resource_claims=claims))


def _without_own_claims(member: Pod, references: References) -> PodSpec:
    """Others that are like it would each have their own, perhaps where its bound volumes are."""

    def is_kept(key: ClaimKey) -> bool:
        claim = references.volumes.claims.get(key[1:]) if key.kind == VOLUME_CLAIM else None
        return references.users.is_shared(key) or bool(claim and not claim.is_open)

    return _with_claims(member, is_kept).spec


def _needs_of(model: Pod, member: Pod, references: References) -> ClaimNeeds | None:
    """A claim that hasn't been seen is left out, since it may be created with its pod."""
    model, members = _with_claims(model, references.has_seen), claim_keys(member)
    # The member is charged for the claims that it has too.
    charged = references.needs_of(
        _with_claims(model, lambda key: key not in members), foreign=False
    )
    if needs := references.needs_of(model, foreign=False):
        needs.claimed, needs.awaits_volumes = charged.claimed if charged else [], False
    references.resource_claims.consumers.release(uid_of(model))
    return needs


def _spec_of(role: Role, member: Reading) -> PodSpec:
    """With the tolerations that admission would add: the member's, and those for its devices."""
    spec = read_fields(mapping_at(role.template, "spec"), PodSpec, "spec")
    own = next(
        (each for each in member.membership.roles if each.name == member.membership.role), None
    )
    written = list_at(own.template, "spec.tolerations") if own else []
    admitted: list[Object] = [each for each in member.pod.spec.tolerations if each not in written]
    admitted += (
        {"key": name, "operator": "Exists", "effect": "NoSchedule"}
        for name in pod_requests(spec, Resize())
        if "/" in name
    )
    return replace(spec, tolerations=(*spec.tolerations, *admitted))


def piece_of(resource: str, total: int, index: int, pieces: int) -> int:
    """As even as whole devices allow."""
    grain = WHOLE_DEVICE if is_device(resource) else 1
    return (-(-total // grain) + pieces - 1 - index) // pieces * grain


def in_pieces(rest: Amounts, member: Reading) -> list[Role]:
    """Room for pods of unknown shape, in pieces no larger than the member, or than one device.

    They go where the member may if it asks for their devices; a driver's nodes may have none.
    """
    assert member.event.shape is not None
    asked, spec = parse_amounts(member.event.shape.requests), member.pod.spec
    place = {
        "nodeSelector": spec.node_selector,
        "affinity": {"nodeAffinity": value_at(spec.affinity, "nodeAffinity")},
    }
    is_alike = any(map(is_device, rest.keys() & asked.keys()))

    def count(name: str) -> int:
        is_counted = is_device(name) or name == PODS
        most = asked.get(name) or (units_per_whole(name) if is_counted else rest[name])
        return -(-rest[name] // most)

    pieces = min(_MOST_PIECES, max(map(count, rest), default=0))
    roles = []
    for index in range(pieces):
        share = {name: piece_of(name, total, index, pieces) for name, total in rest.items()}
        requests = format_amounts({name: each for name, each in share.items() if name != PODS})
        containers = {"containers": [{"resources": {"requests": requests}}]}
        template = {"spec": containers | place if is_alike else containers}
        roles.append(Role(name=REST, count=1, minimum=1, at_once=0, template=template))
    return roles
