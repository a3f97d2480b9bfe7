"""The jobs' submitter: it sends them, runs them where they are placed, and reports their ends."""

from collections.abc import Callable, Iterable
from heapq import heappop, heappush
from itertools import count

from msgspec.structs import replace

from fairtide.model.changes import Change, Decision, Kind, Ready
from fairtide.model.events import (
    NO_CLUSTER,
    Event,
    Outcome,
    OutcomeEvent,
    Phase,
    PodEvent,
    bound_node_id,
    object_id,
)
from fairtide.model.quantity import GPU
from fairtide.model.reasons import Cause
from fairtide.model.shape import Shape
from fairtide.simulation.charges import Charges
from fairtide.simulation.device_numbers import DeviceNumbers
from fairtide.simulation.history import History, JobRecord, Run, RunOutcome
from fairtide.simulation.meter import Meter
from fairtide.simulation.workload import SOURCE, Job, Pod


class Team:
    """A job, and how many of its pods are in each state."""

    __slots__ = ("latecomers", "lockstep", "members", "record", "running", "unfinished")

    def __init__(self, job: Job) -> None:
        self.record = JobRecord(
            name=job.name,
            queue=job.queue,
            submit_ms=min(pod.event.time_ms for pod in job.pods),
            run_ms=max(pod.run_ms or 0 for pod in job.pods),
            recorded_wait_ms=job.recorded_wait_ms,
        )
        self.lockstep = job.lockstep
        self.members: dict[str, Member] = {}  # submitted and not ended, by pod id
        self.latecomers = [pod for pod in job.pods if pod.after_start_ms is not None]
        self.running = 0
        self.unfinished = len(job.pods)


class Member:
    """A pod of a job."""

    __slots__ = ("charge", "gpus", "id", "placement", "pod", "start_ms", "team", "timer")

    def __init__(self, pod: Pod, team: Team) -> None:
        self.pod = pod
        self.id = object_id(pod.event.cluster, pod.event.uid)
        self.team = team
        self.placement: Decision | None = None
        self.start_ms: int | None = None
        self.charge: dict[str, str] = {}  # for its run
        self.gpus: tuple[int, ...] = ()
        self.timer: int | None = None  # the number of the timer that will finish its run


_Action = Callable[["Submitter", Member], None]
_Timer = tuple[int, int, _Action, Member]  # its time and number first


class Submitter:
    """Acts at `now_ms`, and leaves what it has to say in `outbox`."""

    def __init__(self, history: History, meter: Meter | None) -> None:
        self.now_ms = history.start_ms
        self.outbox: list[Event] = []
        self.charges = Charges()
        self.arrivals: list[JobRecord] = []
        self.live: dict[str, Member] = {}  # submitted and not ended, by pod id
        self.running = 0
        self.jobs_ended = 0
        self.setbacks = 0  # the runs preempted since a pod last arrived or ended
        self._history = history
        self._meter = meter
        self._numbers = DeviceNumbers()
        self._timers: list[_Timer] = []
        self._timer_numbers = count()

    def add(self, job: Job) -> None:
        """Take a job whose pods are due now or later."""
        team = Team(job)
        for pod in job.pods:
            if pod.after_start_ms is None:
                self._expect(pod, team)

    def _expect(self, pod: Pod, team: Team) -> None:
        member = Member(pod, team)
        self._at(pod.event.time_ms, Submitter._submit, member)
        if pod.cancel_ms is not None:
            self._at(max(pod.cancel_ms, pod.event.time_ms), Submitter._cancel, member)

    def due_ms(self) -> int | None:
        """When a pod next arrives, finishes or is cancelled."""
        timers = self._timers
        while timers and not self._stands(timers[0]):
            heappop(timers)
        return timers[0][0] if timers else None

    def run_timers(self) -> None:
        """Do all that is due."""
        timers = self._timers
        while timers and timers[0][0] <= self.now_ms:
            if self._stands(timer := heappop(timers)):
                timer[2](self, timer[3])
                self.setbacks = 0
                self._history.end_ms = self.now_ms

    def _stands(self, timer: _Timer) -> bool:
        _, number, action, member = timer
        if action is Submitter._finish:
            return member.timer == number
        return action is Submitter._submit or member.id in self.live

    def obey(self, changes: Iterable[Change]) -> None:
        """Carry out a round's decisions. One may be about a pod whose end is still on its way."""
        timed_out: list[Member] = []
        for change in changes:
            if isinstance(change, Decision) and (member := self.live.get(change.pod_id)):
                if change.reason == Cause.TIMED_OUT:
                    self._answer(member, change, Outcome.STOPPED)
                    timed_out.append(member)
                    continue
                if change.kind is not Kind.PLACED:
                    if member.placement and not member.placement.id:
                        self.outbox.append(member.pod.event)  # it is bound no more
                    self._preempt(member, change.reason)
                    if change.pending:
                        self._answer(member, change, Outcome.STOPPED)
                    continue
                member.placement = change
                if change.ready:
                    self._start(member)
            elif isinstance(change, Ready):
                member = self.live.get(change.pod_id)
                if member and member.placement and member.placement.id == change.decision:
                    self._start(member)
        for member in timed_out:
            if member.id in self.live:
                self._time_out(member)
        self._history.waiting_pods.set(self.now_ms, len(self.live) - self.running)

    def lose_node(self, cluster: str, name: str) -> None:
        """The node's pods fail, and new ones of the same age take their places."""
        for member in list(self.live.values()):
            at = member.placement
            if at and member.start_ms is not None and (at.cluster, at.node) == (cluster, name):
                self._preempt(member, Cause.NODE_GONE)
                self._remove(member, Phase.FAILED)
                event = member.pod.event
                event = replace(
                    event,
                    uid=f"again-{next(self._timer_numbers)}",
                    time_ms=self.now_ms,
                    created_ms=max(event.created_ms or event.time_ms, 1),
                )
                member.pod = replace(member.pod, event=event, submission=None)
                member.id = object_id(event.cluster, event.uid)
                self._enter(member)

    def cut_off(self) -> None:
        """Record the runs that are still going."""
        for member in self.live.values():
            self._stop(member, RunOutcome.CUT_OFF)

    def _at(self, time_ms: int, action: _Action, member: Member) -> int:
        number = next(self._timer_numbers)
        heappush(self._timers, (time_ms, number, action, member))
        return number

    def _submit(self, member: Member) -> None:
        team = member.team
        if not (team.members or team.record.cancelled or team.record.start_ms is not None):
            self._history.jobs.append(team.record)
            self.arrivals.append(team.record)
        self._enter(member)
        if member.pod.event.node:
            self._adopt(member)

    def _adopt(self, member: Member) -> None:
        """It arrives running, so only the rest of its first run is left."""
        event, run_ms = member.pod.event, member.pod.run_ms
        cluster, _, node = bound_node_id(event).partition("/")
        member.placement = Decision(
            round=0, id="", kind=Kind.PLACED, pod=f"{event.namespace}/{event.name}", uid=event.uid,
            job=event.cluster == NO_CLUSTER, cluster=cluster, node=node, queue=event.queue,
            priority=0,
        )  # fmt: skip
        unbound = replace(event, node="", node_cluster="", started_ms=0)
        member.pod = replace(member.pod, event=unbound)
        if run_ms is not None:
            end_ms = max(self.now_ms, (event.started_ms or self.now_ms) + run_ms)
            member.timer = self._at(end_ms, Submitter._finish, member)
        self._start(member)

    def _enter(self, member: Member) -> None:
        self.live[member.id] = member.team.members[member.id] = member
        pod = member.pod
        self.outbox += (pod.event,) if pod.submission is None else pod.submission

    def _start(self, member: Member) -> None:
        team, placement = member.team, member.placement
        assert placement is not None
        member.start_ms = self.now_ms
        self.running += 1
        team.running += 1
        if team.record.start_ms is None:
            team.record.start_ms = self.now_ms
            for pod in team.latecomers:
                self._expect(_moved(pod, self.now_ms + (pod.after_start_ms or 0)), team)
        member.charge = self.charges.of(_shape(member), _node_id(placement))
        self._history.allocated[team.record.queue].add(self.now_ms, member.charge, 1)
        if gpus := _shape(member).requests.get(GPU):
            member.gpus = self._numbers.take(_node_id(placement), placement, gpus)
        if self._meter:
            self._meter.start(self.now_ms, _node_id(placement), member.id, member.pod)
        if member.pod.event.cluster != NO_CLUSTER and placement.id:
            self._answer(member, placement, Outcome.BOUND)
        if team.lockstep:
            self._start_clocks(team)
        else:
            self._start_clock(member)

    def _start_clocks(self, team: Team) -> None:
        if team.running == len(team.members):
            for member in team.members.values():
                self._start_clock(member)

    def _start_clock(self, member: Member) -> None:
        if member.timer is None and member.pod.run_ms is not None:
            member.timer = self._at(self.now_ms + member.pod.run_ms, Submitter._finish, member)

    def _preempt(self, member: Member, cause: str) -> None:
        team = member.team
        if member.start_ms is not None:
            self.setbacks += 1
            if team.lockstep and member.timer is not None:
                for other in team.members.values():
                    other.timer = None
        self._stop(member, RunOutcome.PREEMPTED, cause)

    def _finish(self, member: Member) -> None:
        self._stop(member, RunOutcome.FINISHED)
        self._end(member, Phase.SUCCEEDED)

    def _time_out(self, member: Member) -> None:
        """It may not start again, so nor can the pods that make no progress without it."""
        team = member.team
        team.record.timed_out = True
        self.setbacks = 0
        for each in list(team.members.values()) if team.lockstep else [member]:
            self._stop(each, RunOutcome.TIMED_OUT, Cause.TIMED_OUT)
            self._end(each, Phase.FAILED)

    def _cancel(self, member: Member) -> None:
        was_awaited = member.team.lockstep and member.start_ms is None
        member.team.record.cancelled = True
        self._stop(member, RunOutcome.CANCELLED)
        self._end(member, Phase.FAILED)
        if was_awaited:
            self._start_clocks(member.team)

    def _stop(self, member: Member, outcome: RunOutcome, cause: str = "") -> None:
        placement, start_ms, job = member.placement, member.start_ms, member.team.record
        member.placement = member.start_ms = member.timer = None
        if placement is None or start_ms is None:
            return
        self.running -= 1
        member.team.running -= 1
        requests, history = member.charge, self._history
        history.end_ms = self.now_ms
        history.allocated[job.queue].add(self.now_ms, requests, -1)
        stay = (placement.node, start_ms, self.now_ms, outcome, cause)
        history.runs.append(
            Run(job.name, job.queue, *stay, requests, member.gpus, placement.cluster)
        )
        if member.gpus:
            self._numbers.give_back(_node_id(placement), member.gpus)
        if self._meter:
            self._meter.stop(self.now_ms, _node_id(placement), member.id)

    def _end(self, member: Member, phase: Phase) -> None:
        self._remove(member, phase)
        team = member.team
        team.unfinished -= 1
        if not team.unfinished:
            self.jobs_ended += 1
            if not (team.record.cancelled or team.record.timed_out):
                team.record.finish_ms = self.now_ms

    def _remove(self, member: Member, phase: Phase) -> None:
        del self.live[member.id], member.team.members[member.id]
        event = member.pod.event
        self.outbox.append(
            PodEvent(
                source=SOURCE,
                time_ms=self.now_ms,
                cluster=event.cluster,
                uid=event.uid,
                phase=phase,
            )
        )

    def _answer(self, member: Member, decision: Decision, outcome: Outcome) -> None:
        self.outbox.append(
            OutcomeEvent(
                source=SOURCE,
                time_ms=self.now_ms,
                cluster=member.pod.event.cluster,
                uid=decision.uid,
                decision=decision.id,
                outcome=outcome,
            )
        )


def _moved(pod: Pod, time_ms: int) -> Pod:
    event = replace(pod.event, time_ms=time_ms, created_ms=time_ms)
    cancel_ms = None if pod.cancel_ms is None else pod.cancel_ms + time_ms - pod.event.time_ms
    return replace(pod, event=event, cancel_ms=cancel_ms)


def _shape(member: Member) -> Shape:
    assert member.pod.event.shape is not None
    return member.pod.event.shape


def _node_id(placement: Decision) -> str:
    return object_id(placement.cluster, placement.node)
