"""Pods as events."""

from functools import lru_cache
from itertools import islice

from fairtide.formats.fields import near_name, read_fields, read_time_ms
from fairtide.formats.groups import foreign_gang_marker, gang_of
from fairtide.formats.koordinator import RESOURCE_STATUS, numa_zones
from fairtide.formats.metadata import Metadata, Object, Origin
from fairtide.formats.pod_spec import Pod, PodSpec
from fairtide.formats.references import References
from fairtide.formats.shapes import shape_of
from fairtide.formats.time_limits import time_limit_seconds
from fairtide.model.errors import InputError, quoted
from fairtide.model.events import DEFAULT_QUEUE, NO_CLUSTER, GangSpec, Phase, PodEvent
from fairtide.model.limits import MAX_LABELS
from fairtide.model.policy import queue_name_problem
from fairtide.model.reasons import Wait
from fairtide.model.shape import Blocker, NodeAffinity

QUEUE_LABEL = "fairtide.io/queue"

_PHASES = {phase.value: phase for phase in Phase}
_SPEC_FIELDS = frozenset(PodSpec.__struct_encode_fields__)

_Demands = list[NodeAffinity | Blocker]


def pod_event(raw: Object, origin: Origin, now_ms: int, references: References) -> PodEvent:
    """A `Pod`, Fairtide's or another scheduler's.

    What Fairtide can't honour becomes a blocker in its shape. Only what an API server would refuse
    too, such as a malformed quantity, raises `InputError`.
    """
    pod = read_fields(raw, Pod)
    metadata, spec = pod.metadata, pod.spec
    foreign = spec.scheduler_name != origin.scheduler_name
    job = origin.jobs and not foreign
    if spec.priority is None and (granted := references.class_of(spec)):
        spec.priority, spec.priority_class_name = granted.value, granted.metadata.name
        spec.preemption_policy = spec.preemption_policy or granted.preemption_policy

    demands: _Demands = []
    queue, gang, limit_seconds = DEFAULT_QUEUE, None, 0
    if not foreign:
        queue, gang = _queue(metadata, demands), _gang(pod, references, demands)
        if origin.for_first_release:
            spec.active_deadline_seconds = 0
        else:
            limit_seconds = _time_limit_seconds(pod, origin, references, demands)
        demands += _misspellings(frozenset(raw["spec"]))
        if spec.volumes:
            demands += references.volume_demands(pod)
    labels, zones = _labels(metadata, demands), _zones(metadata, demands)
    return PodEvent(
        source=origin.source,
        time_ms=now_ms,
        cluster=NO_CLUSTER if job else origin.cluster,
        epoch=origin.epoch,
        version=metadata.version,
        uid=metadata.uid or f"{metadata.namespace}.{metadata.name}",
        namespace=metadata.namespace,
        name=metadata.name,
        queue=queue,
        shape=shape_of(
            pod, foreign=foreign, demands=tuple(demands), time_limit_seconds=limit_seconds
        ),
        phase=_phase(pod),
        node=spec.node_name,
        node_cluster=origin.cluster if job and spec.node_name else "",
        created_ms=read_time_ms(metadata.creation_timestamp, "metadata.creationTimestamp"),
        started_ms=read_time_ms(pod.status.start_time, "status.startTime"),
        terminating_ms=read_time_ms(metadata.deletion_timestamp, "metadata.deletionTimestamp"),
        labels=labels,
        owner=references.owner_uid(metadata),
        gang=gang,
        numa_zones=zones,
    )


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


def _time_limit_seconds(pod: Pod, origin: Origin, references: References, demands: _Demands) -> int:
    """The lesser of its own and its Job's."""
    metadata, owner = pod.metadata, pod.metadata.owner
    own = of_job = 0
    try:
        own = time_limit_seconds(metadata)
    except InputError as error:
        demands.append(Blocker(Wait.INVALID, str(error)))
    if owner and owner.is_job:
        job = references.job_of(metadata.namespace, owner)
        of_job = job.time_limit_seconds if job else 0
        if job and job.problem:
            demands.append(Blocker(Wait.INVALID, job.problem))
        # The watch of Jobs may be behind, and a write that resumes one may change its limit too.
        if origin.bridged and not pod.spec.node_name and (job is None or job.suspended):
            state = "is suspended" if job else "is gone, or hasn't been seen yet"
            demands.append(Blocker(Wait.GATED, f"its Job {owner.name} {state}"))
    return min(own, of_job) or own or of_job


def _gang(pod: Pod, references: References, demands: _Demands) -> GangSpec | None:
    if marker := foreign_gang_marker(pod):
        demands.append(Blocker(Wait.UNSUPPORTED, marker))
    try:
        gang = gang_of(pod)
    except InputError as error:
        demands.append(Blocker(Wait.INVALID, str(error)))
        return None
    if (
        gang is None
        or (group := references.groups.get((pod.metadata.namespace, gang.name))) is None
    ):
        return gang
    if group.unsupported:
        demands.append(Blocker(Wait.UNSUPPORTED, f"{group.unsupported} of PodGroup {gang.name}"))
    return None if group.independent and gang == GangSpec(gang.name) else gang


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
