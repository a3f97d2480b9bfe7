"""A pod's shape, built once for all the pods that share it."""

from collections.abc import Iterator
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from fairtide.formats.claim_needs import ClaimNeeds
from fairtide.formats.constraints import Constraints
from fairtide.formats.features import feature_selector
from fairtide.formats.fields import Fields, read_fields
from fairtide.formats.gpu_markers import gpu_blockers, gpu_marker
from fairtide.formats.pod_spec import Container, Pod, PodSpec
from fairtide.formats.preferences import preferred_nodes, preferred_pods, preferred_spread
from fairtide.formats.requests import (
    Resize,
    host_ports,
    is_best_effort,
    pod_requests,
    unknown_resource_fields,
)
from fairtide.model.errors import InputError
from fairtide.model.limits import MAX_RESOURCES, MAX_TERMS, MAX_VALUES
from fairtide.model.quantity import CPU, MEMORY
from fairtide.model.reasons import Wait
from fairtide.model.shape import (
    Attachment,
    Blocker,
    Claimed,
    DeviceClaim,
    NodeAffinity,
    Shape,
    TopologyRule,
)

_CACHED_SHAPES = 1 << 14
_MAX_DETAIL_CHARACTERS = 1_000
_CLASS_AS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_PREEMPTION_POLICIES = ("", "never", "preemptlowerpriority")


class _Inputs(Fields):
    """All that a shape depends on. Its encoding is the cache's key."""

    spec: PodSpec
    foreign: bool
    resize: Resize
    volume_affinity: tuple[NodeAffinity, ...] = ()
    blockers: tuple[Blocker, ...] = ()
    gpu_marker: str = ""
    time_limit_seconds: int = 0
    role: str = ""
    placeholder: bool = False
    awaits_volumes: bool = False
    claims: tuple[DeviceClaim, ...] = ()
    claimed: tuple[Claimed, ...] = ()
    attachments: tuple[Attachment, ...] = ()
    exclusive_volumes: tuple[str, ...] = ()
    topology: tuple[TopologyRule, ...] = ()
    labels: dict[str, str] = {}
    with_preferences: bool = True


_encode = msgspec.json.Encoder().encode


def shape_of(
    pod: Pod,
    *,
    foreign: bool,
    demands: tuple[NodeAffinity | Blocker, ...] = (),
    time_limit_seconds: int = 0,
    role: str = "",
    placeholder: bool = False,
    needs: ClaimNeeds | None = None,
    topology: tuple[TopologyRule, ...] = (),
    with_preferences: bool = True,
) -> Shape:
    """The pod's shape, with what its markers and claims demand. Equal shapes are one object."""
    spec, status = pod.spec, pod.status
    inputs = _Inputs(
        replace(spec, node_name="", volumes=(), scheduling_group={}), foreign, Resize()
    )
    if not foreign:
        inputs.gpu_marker = gpu_marker(pod.metadata)
        inputs.time_limit_seconds = time_limit_seconds
        inputs.role, inputs.placeholder, inputs.topology = role, placeholder, topology
    inputs.with_preferences = with_preferences
    if spec.resource_claims:
        inputs.spec = _without_claims(inputs.spec)
    if needs is not None:
        demands += tuple(needs.demands)
        inputs.awaits_volumes = needs.awaits_volumes
        inputs.claims, inputs.claimed = tuple(needs.claims), tuple(needs.claimed)
        inputs.attachments = tuple(needs.attachments)
        inputs.exclusive_volumes = tuple(needs.exclusive_volumes)
    if demands:
        inputs.volume_affinity = tuple(each for each in demands if isinstance(each, NodeAffinity))
        inputs.blockers = tuple(each for each in demands if isinstance(each, Blocker))
    statuses = status.container_statuses + status.init_container_statuses
    if statuses or status.resources or status.allocated_resources:
        inputs.resize = Resize(
            statuses,
            any(
                (each.type, each.reason) == ("PodResizePending", "Infeasible")
                for each in status.conditions
            ),
            status.resources,
            status.allocated_resources,
        )
    encoded = _encode(inputs)
    # Labels often differ from pod to pod, and only matchLabelKeys and mismatchLabelKeys read them.
    if b"matchLabelKeys" in encoded:
        encoded = _encode(replace(inputs, labels=pod.metadata.labels))
    return _built(encoded)


def _without_claims(spec: PodSpec) -> PodSpec:
    """Their names often differ from pod to pod."""

    def bare(container: Container) -> Container:
        resources = {key: value for key, value in container.resources.items() if key != "claims"}
        return replace(container, resources=resources)

    return replace(spec, containers=tuple(map(bare, spec.containers)), resource_claims=())


@lru_cache(maxsize=_CACHED_SHAPES)
def _built(encoded: bytes) -> Shape:
    inputs = read_fields(msgspec.json.decode(encoded), _Inputs)
    spec = inputs.spec
    constraints = Constraints(spec, inputs.labels)
    held = Shape(
        requests=pod_requests(spec, inputs.resize),
        foreign=inputs.foreign,
        priority=spec.priority or 0,
        priority_class=spec.priority_class_name,
        best_effort=is_best_effort(spec),
        host_ports=host_ports(spec),
        pod_anti_affinity=constraints.pod_anti_affinity(),
        role=inputs.role,
        placeholder=inputs.placeholder,
        claimed=inputs.claimed,
        attachments=inputs.attachments,
        exclusive_volumes=inputs.exclusive_volumes,
    )
    # Of another scheduler's pod, only what it denies to others matters.
    shape = held
    if not inputs.foreign:
        shape = replace(
            held,
            never_preempts=spec.preemption_policy.lower() == "never",
            node_selector=spec.node_selector | feature_selector(spec),
            node_affinity=(*constraints.node_affinity(), *dict.fromkeys(inputs.volume_affinity)),
            tolerations=constraints.tolerations(),
            pod_affinity=constraints.pod_affinity(),
            spread=constraints.spread(),
            blockers=tuple(map(_clipped, _blockers(inputs, constraints, held)))[:MAX_TERMS],
            time_limit_seconds=inputs.time_limit_seconds,
            deadline_seconds=spec.active_deadline_seconds,
            awaits_volumes=inputs.awaits_volumes,
            claims=inputs.claims,
            topology=inputs.topology,
        )
    if inputs.with_preferences and (spec.affinity or spec.topology_spread_constraints):
        shape = _with_preferences(shape, constraints)
    try:
        return _shared(shape)
    except InputError as error:
        return _shared(_cut_to_limits(held, error))


def _with_preferences(shape: Shape, constraints: Constraints) -> Shape:
    shape = replace(shape, preferred_pods=preferred_pods(constraints, foreign=shape.foreign))
    if shape.foreign:
        return shape
    nodes, spread = preferred_nodes(constraints), preferred_spread(constraints)
    return replace(shape, preferred_nodes=nodes, preferred_spread=spread)


def _blockers(inputs: _Inputs, constraints: Constraints, held: Shape) -> Iterator[Blocker]:
    spec = inputs.spec
    if spec.scheduling_gates:
        yield Blocker(Wait.GATED, ", ".join(gate.name for gate in spec.scheduling_gates))
    yield from inputs.blockers
    if not inputs.claimed:
        yield from gpu_blockers(inputs.gpu_marker, held.requests)
    for name in held.requests:
        if name.startswith(_CLASS_AS_RESOURCE):
            yield Blocker(Wait.UNSUPPORTED, f"the resource {name}; use a resource claim")
    if spec.preemption_policy.lower() not in _PREEMPTION_POLICIES:
        yield Blocker(Wait.UNSUPPORTED, f"spec.preemptionPolicy: {spec.preemption_policy}")
    for path in (*constraints.not_understood(), *unknown_resource_fields(spec)):
        yield Blocker(Wait.UNSUPPORTED, path)


def _clipped(blocker: Blocker) -> Blocker:
    return Blocker(blocker.reason, blocker.detail[:_MAX_DETAIL_CHARACTERS])


def _cut_to_limits(held: Shape, error: InputError) -> Shape:
    """A pod past an event's limits still takes up its room, and waits if it is Fairtide's."""
    names = sorted(held.requests, key=lambda name: (name not in (CPU, MEMORY), name))
    blocker = _clipped(Blocker(Wait.UNSUPPORTED, f"it is past Fairtide's limits: {error}"))
    return replace(
        held,
        requests={name: held.requests[name] for name in names[:MAX_RESOURCES]},
        pod_anti_affinity=held.pod_anti_affinity[:MAX_TERMS],
        claimed=held.claimed[:MAX_TERMS],
        attachments=held.attachments[:MAX_VALUES],
        exclusive_volumes=held.exclusive_volumes[:MAX_TERMS],
        blockers=() if held.foreign else (blocker,),
    )


def _shared(shape: Shape) -> Shape:
    return _decoded(msgspec.json.encode(shape, order="sorted"))


@lru_cache(maxsize=_CACHED_SHAPES)
def _decoded(encoded: bytes) -> Shape:
    return read_fields(msgspec.json.decode(encoded), Shape)
