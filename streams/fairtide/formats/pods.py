"""Pods as events."""

from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from fairtide.formats.claim_users import placeholders_uid, template_keys, uid_of
from fairtide.formats.fields import near_name, read_fields, read_time_ms
from fairtide.formats.foreign_queues import foreign_queue, kueue_class
from fairtide.formats.koordinator import RESOURCE_STATUS, numa_zones
from fairtide.formats.markers import GANG, UnsupportedError
from fairtide.formats.membership import NO_GANG, Membership, membership_of
from fairtide.formats.metadata import QUEUE_LABEL, Metadata, Object, Origin
from fairtide.formats.pod_spec import Pod, PodSpec
from fairtide.formats.pod_topology import lacks_a_gang, rules_for
from fairtide.formats.references import References
from fairtide.formats.shapes import shape_of
from fairtide.formats.time_limits import time_limit_seconds
from fairtide.formats.workload_terms import delays, endings, owner_of, take_workers_priority
from fairtide.formats.workloads.index import Lineage, title_of
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import DEFAULT_QUEUE, NO_CLUSTER, GangSpec, Phase, PodEvent
from fairtide.model.limits import MAX_DEVICES, MAX_LABELS
from fairtide.model.policy import queue_name_problem
from fairtide.model.queue_aliases import KUEUE_CLASS_PREFIX
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, NodeAffinity, TopologyRule

_PHASES = {phase.value: phase for phase in Phase}
_ENDED = (Phase.SUCCEEDED, Phase.FAILED)
_SPEC_FIELDS = frozenset(PodSpec.__struct_encode_fields__)
_NO_LINEAGE = Lineage()

_Demands = list[NodeAffinity | Blocker]


class Reading(NamedTuple):
    """A pod's event, and what a `Roster` needs besides."""

    event: PodEvent
    pod: Pod
    membership: Membership
    lineage: Lineage


def read_pod(raw: Object, origin: Origin, now_ms: int, references: References) -> Reading:
    """A `Pod`, Fairtide's or another scheduler's.

    What Fairtide can't honour becomes a blocker in its shape. Only what an API server would refuse
    too, such as a malformed quantity, raises `InputError`.
    """
    pod = read_fields(raw, Pod)
    metadata, spec = pod.metadata, pod.spec
    foreign = spec.scheduler_name != origin.scheduler_name
    job, is_current = origin.jobs and not foreign, not origin.for_first_release
    if spec.priority is None and (granted := references.class_of(spec.priority_class_name)):
        spec.priority, spec.priority_class_name = granted.value, granted.metadata.name
        spec.preemption_policy = spec.preemption_policy or granted.preemption_policy

    demands: _Demands = []
    topology: tuple[TopologyRule, ...] = ()
    queue, alias, limit_seconds, lineage, membership = DEFAULT_QUEUE, "", 0, _NO_LINEAGE, NO_GANG
    if not foreign:
        queue, lineage = _queue(metadata, demands), references.workloads.lineage_of(metadata)
        membership = _membership(pod, lineage, origin, references, demands)
        topology = _topology(pod, membership, lineage, origin, demands)
        if is_current:
            if QUEUE_LABEL not in metadata.labels:
                alias = their_queue(metadata, membership, lineage, references)
            spec.priority_class_name = spec.priority_class_name or _kueue_class(metadata, lineage)
            limit_seconds = _time_limit_seconds(metadata, lineage, demands)
        else:
            spec.active_deadline_seconds = 0
        demands += (Blocker(Wait.INVALID, each.problem) for each in lineage.known if each.problem)
        if not spec.node_name:
            demands += endings(pod, lineage)
        if origin.bridged and not spec.node_name:
            demands += delays(pod, lineage, references, is_marked=membership.is_marked)
        demands += _misspellings(frozenset(raw["spec"]))
    phase = _phase(pod)
    if membership.roles and is_current and not (origin.jobs or phase in _ENDED):
        _expect_placeholders(pod, membership, references)
    needs = None if phase in _ENDED else references.needs_of(pod, foreign=foreign)
    labels, zones = _labels(metadata, demands), _zones(metadata, demands)
    is_held_back = spec.scheduling_gates or any(isinstance(each, Blocker) for each in demands)
    if needs and is_held_back and not spec.node_name:
        references.release(uid_of(pod))  # it keeps no place from pods that could run
    is_nominee = foreign and is_current and not spec.node_name
    event = PodEvent(
        source=origin.source,
        time_ms=now_ms,
        cluster=NO_CLUSTER if job else origin.cluster,
        epoch=origin.epoch,
        version=metadata.version,
        uid=uid_of(pod),
        namespace=metadata.namespace,
        name=metadata.name,
        queue=queue,
        queue_alias=alias,
        shape=shape_of(
            pod,
            foreign=foreign,
            demands=tuple(demands),
            time_limit_seconds=limit_seconds,
            role=membership.role if is_current else "",
            needs=needs,
            topology=topology,
            with_preferences=is_current,
        ),
        phase=phase,
        node=spec.node_name,
        node_cluster=origin.cluster if job and spec.node_name else "",
        created_ms=read_time_ms(metadata.creation_timestamp, "metadata.creationTimestamp"),
        started_ms=read_time_ms(pod.status.start_time, "status.startTime"),
        terminating_ms=read_time_ms(metadata.deletion_timestamp, "metadata.deletionTimestamp"),
        labels=labels,
        owner=owner_of(pod, lineage, references),
        gang=membership.gang,
        numa_zones=zones,
        gang_run=membership.run if is_current else "",
        workload=title_of(metadata, lineage)[:320] if is_current and not foreign else "",
        nominated_node=pod.status.nominated_node_name if is_nominee else "",
        devices=tuple(needs.devices[:MAX_DEVICES]) if needs else (),
    )
    return Reading(event, pod, membership, lineage)


def _expect_placeholders(pod: Pod, membership: Membership, references: References) -> None:
    """A member must know that it shares a claim with them, though they are modelled after it."""
    if gang := membership.gang:
        namespace, staged = pod.metadata.namespace, (r for r in membership.roles if r.is_staged)
        keys = (key for role in staged for key in template_keys(namespace, role.template))
        references.users.expect(placeholders_uid(namespace, gang.name), keys, uid_of(pod))


def _phase(pod: Pod) -> Phase:
    # A pod in phase Unknown, or in one added later, still holds its room.
    written = pod.status.phase.lower() or Phase.PENDING
    return _PHASES.get(written, Phase.RUNNING if pod.spec.node_name else Phase.PENDING)


def _queue(metadata: Metadata, demands: _Demands) -> str:
    queue = metadata.labels.get(QUEUE_LABEL)
    if queue is None:
        if QUEUE_LABEL in metadata.annotations:
            demands.append(
                Blocker(Wait.INVALID, f"{QUEUE_LABEL} must be a label, not an annotation")
            )
        return DEFAULT_QUEUE
    if problem := queue_name_problem(queue):
        demands.append(Blocker(Wait.INVALID, f"{QUEUE_LABEL} is {quoted(queue)}, but {problem}"))
        return DEFAULT_QUEUE
    return queue


def their_queue(
    metadata: Metadata, membership: Membership, lineage: Lineage, references: References
) -> str:
    """Kueue's or Volcano's name for a pod's queue: its own, its group's, or its owners'."""
    group = membership.gang and references.groups.get((metadata.namespace, membership.gang.name))
    names = (
        foreign_queue(metadata),
        group.queue if group else "",
        *(each.foreign_queue for each in lineage.known),
    )
    return next(filter(None, names), "")


def _kueue_class(metadata: Metadata, lineage: Lineage) -> str:
    names = (kueue_class(metadata), *(each.kueue_class for each in lineage.known))
    return next((KUEUE_CLASS_PREFIX + name for name in names if name), "")


def _topology(
    pod: Pod, membership: Membership, lineage: Lineage, origin: Origin, demands: _Demands
) -> tuple[TopologyRule, ...]:
    try:
        rules = rules_for(pod.metadata.annotations, pod.spec, membership, lineage)
    except InputError as error:
        demands.append(Blocker(Wait.INVALID, str(error)))
        return ()
    binding = [each for each in rules if not each.preferred]
    if binding and origin.for_first_release:
        demands.append(Blocker(Wait.UNSUPPORTED, "topology, until the scheduler is upgraded"))
    elif lacks_a_gang(binding, pod.metadata, membership):
        detail = f"its topology binds a gang, but it is in none; see {GANG}"
        demands.append(Blocker(Wait.INVALID, detail))
    return () if origin.for_first_release else rules


def _time_limit_seconds(metadata: Metadata, lineage: Lineage, demands: _Demands) -> int:
    """The least of its own and its workloads'."""
    limits = [each.time_limit_seconds for each in lineage.known]
    try:
        limits.append(time_limit_seconds(metadata))
    except InputError as error:
        demands.append(Blocker(Wait.INVALID, str(error)))
    return min(filter(None, limits), default=0)


def _membership(
    pod: Pod, lineage: Lineage, origin: Origin, references: References, demands: _Demands
) -> Membership:
    try:
        membership = membership_of(pod, lineage, origin.scheduler_name)
    except InputError as error:
        reason = Wait.UNSUPPORTED if isinstance(error, UnsupportedError) else Wait.INVALID
        demands.append(Blocker(reason, str(error)))
        return NO_GANG
    if (gang := membership.gang) is None:
        return membership
    take_workers_priority(pod, membership.role, lineage, references, in_files=not origin.bridged)
    # Without placeholders, that engine would release it for lack of the members still to come.
    if origin.for_first_release and membership.roles and pod.spec.node_name:
        return NO_GANG
    if (group := references.groups.get((pod.metadata.namespace, gang.name))) is None:
        return membership
    if group.unsupported:
        demands.append(Blocker(Wait.UNSUPPORTED, f"{group.unsupported} of PodGroup {gang.name}"))
    return NO_GANG if group.independent and gang == GangSpec(gang.name) else membership


@lru_cache(maxsize=1024)
def _misspellings(written: frozenset[str]) -> tuple[Blocker, ...]:
    """A field that Fairtide doesn't read is harmless, unless it was meant as one that it does."""
    return tuple(
        Blocker(Wait.UNSUPPORTED, f"spec.{name} (did you mean {meant}?)")
        for name in sorted(written - _SPEC_FIELDS)
        if (meant := near_name(name, _SPEC_FIELDS, 0.85))
    )


def _labels(metadata: Metadata, demands: _Demands) -> dict[str, str]:
    if len(metadata.labels) <= MAX_LABELS:
        return metadata.labels
    demands.append(Blocker(Wait.UNSUPPORTED, f"it has more than {MAX_LABELS} labels"))
    return dict(islice(metadata.labels.items(), MAX_LABELS))


def _zones(metadata: Metadata, demands: _Demands) -> tuple[int, ...]:
    text = metadata.annotations.get(RESOURCE_STATUS)
    try:
        return numa_zones(text) if text else ()
    except InputError as error:
        demands.append(Blocker(Wait.INVALID, f"{RESOURCE_STATUS}: {error}"))
        return ()
