"""What a simulation is given: things that happen at set times, and jobs that wait for room."""

from collections.abc import Mapping, Sequence

import msgspec
from msgspec.structs import replace

from fairtide.formats.trace import ArrayPlace, Sample, TraceJob
from fairtide.formats.traces.intake import Intake
from fairtide.model.arrays import member_uid
from fairtide.model.events import Event, GangSpec, NodeEvent, PodEvent, PolicyEvent
from fairtide.model.policy import Policy
from fairtide.model.queue_aliases import named_queue, queue_for

SOURCE = "simulator"


class Pod(msgspec.Struct, frozen=True, gc=False):
    """One of Fairtide's pods, submitted at its event's time.

    The event is unversioned, and its id is unique in the workload. If it names a node, the pod has
    run there since `started_ms`. The simulator binds a cluster's pods, but sends no sync markers.
    """

    event: PodEvent
    run_ms: int | None  # None: it runs until it is cancelled or the workload ends
    cancel_ms: int | None = None  # when its owner deletes it, if it hasn't finished by then
    usage_series: str = ""
    # It comes so long after its job first starts, and `cancel_ms` moves with its event's time.
    after_start_ms: int | None = None
    # What is sent in place of its event: an array for the first of its jobs, nothing for the rest.
    submission: tuple[PodEvent, ...] | None = None


class Job(msgspec.Struct, frozen=True, gc=False):
    """The pods of one queue that count as one piece of work: a gang, or a single pod."""

    name: str
    pods: tuple[Pod, ...]
    lockstep: bool = True  # its pods make progress only while all unfinished ones run
    reported_in: str = ""  # a queue, whichever one a policy's aliases put it in
    recorded_wait_ms: int | None = None  # under the scheduler that the trace comes from

    @property
    def queue(self) -> str:
        """The queue of all its pods."""
        return self.reported_in or self.pods[0].event.queue

    def under(self, aliases: Mapping[str, str]) -> "Job":
        """Naming the queue that a policy's aliases put it in, so that it is reported there."""
        if self.reported_in or (queue := queue_for(self.pods[0].event, aliases)) == self.queue:
            return self
        # The ledger must look up the name as it was written: the queue's own may be an alias too.
        names = {"queue": queue, "queue_alias": named_queue(self.pods[0].event)}
        pods = (replace(pod, event=replace(pod.event, **names)) for pod in self.pods)
        return replace(self, pods=tuple(pods))


class Workload(msgspec.Struct, frozen=True, kw_only=True):
    """All that a simulation runs. Neither list need be in order of time."""

    # Sent as they are, each at its `time_ms`: nodes, policy, other schedulers' pods, usage, ...
    events: Sequence[Event]
    jobs: Sequence[Job] = ()
    # With series, the simulator measures the nodes itself, so `events` should have no usage.
    usage: Mapping[str, Sequence[Sample]] = {}
    until_ms: int | None = None  # stop then, whatever still runs or waits
    intake: Intake | None = None  # of a trace in another system's format


def trace_job(number: int, job: TraceJob) -> Job:
    """A trace's job as pods. Their uids follow `number`, so the file's order breaks ties of age."""
    shapes = (job.shape,) * job.pods + job.other_shapes
    gang = GangSpec(job.name, size=len(shapes)) if len(shapes) > 1 else None
    events = (
        PodEvent(
            source=SOURCE,
            time_ms=job.submit_ms,
            uid=f"{number:07d}-{member}",
            name=f"{job.name}-{member}" if gang else job.name,
            queue=job.queue,
            shape=shape,
            gang=gang,
        )
        for member, shape in enumerate(shapes)
    )
    pods = tuple(Pod(event, job.run_ms, None, job.usage_series) for event in events)
    if job.array and not gang:
        pods = (_in_array(pods[0], f"{number - job.array.index:07d}", job.array),)
    return Job(job.name, pods, recorded_wait_ms=job.recorded_wait_ms)


def _in_array(pod: Pod, array_uid: str, place: ArrayPlace) -> Pod:
    array = replace(pod.event, uid=array_uid, name=place.name, array_size=place.size)
    event = replace(pod.event, uid=member_uid(array_uid, place.index))
    return replace(pod, event=event, submission=() if place.index else (array,))


def trace_workload(
    nodes: Sequence[NodeEvent],
    jobs: Sequence[TraceJob],
    policy: Policy,
    usage: Mapping[str, Sequence[Sample]] | None = None,
) -> Workload:
    """A trace, whose policy and nodes are there from the first submission on."""
    start_ms = min(job.submit_ms for job in jobs)
    return Workload(
        events=[
            PolicyEvent(source=SOURCE, time_ms=start_ms, document=policy.document()),
            *(replace(node, source=SOURCE, time_ms=start_ms) for node in nodes),
        ],
        jobs=[trace_job(number, job) for number, job in enumerate(jobs)],
        usage=usage or {},
    )
