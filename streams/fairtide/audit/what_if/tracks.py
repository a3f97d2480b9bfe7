"""Following Fairtide's pods through a log: when each was submitted, and how long it needs to run.

A controller replaces a pod that was evicted or lost its node, where the simulator runs the same pod
again. So a *track* is a pod together with its replacements.
"""

from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairtide.core import Changed, LedgerView, ReadOnlyPod
from fairtide.model.events import ObjectEvent, Phase, PodEvent
from fairtide.model.policy import HOUR_MS
from fairtide.model.reasons import Cause
from fairtide.model.rows import PodState
from fairtide.simulation import workload
from fairtide.simulation.history import History, JobRecord, Run, RunOutcome

_REPLACED_WITHIN_MS = HOUR_MS

_Event = TypeVar("_Event", bound=ObjectEvent)


def unversioned(event: _Event, time_ms: int) -> _Event:
    """The event as the simulator sends it."""
    return replace(event, source=workload.SOURCE, time_ms=time_ms, epoch=0, version=0)


@dataclass(eq=False, slots=True)
class _Team:
    """A gang or a single pod: one job of the workload."""

    record: JobRecord
    gang_name: str = ""
    minimum: int | None = None
    tracks: list["_Track"] = field(default_factory=list)
    live: int = 0  # of the ledger's pods


@dataclass(eq=False, slots=True)
class _Track:
    team: _Team
    event: PodEvent  # as it is to be submitted
    pod_id: str  # of its latest pod
    began_ms: int | None = None  # its latest run
    longest_ms: int = 0  # of its runs
    end_ms: int | None = None
    finished: bool = False
    timed_out: bool = False


class _Run(NamedTuple):
    key: tuple[str, str]  # node and placement
    since_ms: int  # no earlier than the recording
    requests: dict[str, str]


@dataclass(slots=True)
class _Stay:
    """One of the ledger's pods."""

    track: _Track
    run: _Run | None = None
    preempted: bool = False
    replaceable: bool = False


class Tracks:
    """Fills in a history of what happened, as the simulator would have."""

    def __init__(self, history: History) -> None:
        self._history = history
        self._now_ms = history.start_ms
        self._teams: list[_Team] = []
        self._gangs: dict[str, _Team] = {}
        self._stays: dict[str, _Stay] = {}
        self._vacancies: defaultdict[object, deque[tuple[int, _Track]]] = defaultdict(deque)
        self._causes: dict[str, str] = {}  # of each pod's last preemption or withdrawal
        self._uses: Counter[str] = Counter()
        self._watched_since_ms: dict[str, int] = {}

    @property
    def all_ended(self) -> bool:
        return not self._stays

    def take(self, ledger: LedgerView, changed: Changed) -> None:
        """The pods that a round touched. Those that go come first, as others may replace them."""
        self._now_ms = ledger.now_ms
        endings, causes = changed.endings, self._causes
        causes |= changed.causes
        for cluster in ledger.clusters():
            self._watched_since_ms.setdefault(cluster, self._now_ms)
        own = [pod for pod in changed.pods.values() if not pod.profile.shape.foreign]
        for pod in own:
            if stay := self._stays.get(pod.id):
                if pod.state is PodState.ENDED or pod.id in endings:
                    self._end(ledger, pod, endings.get(pod.id), causes.pop(pod.id, ""))
                else:
                    self._follow(stay, pod, causes.get(pod.id, ""))
        for pod in own:
            if pod.id not in self._stays and pod.state is not PodState.ENDED:
                track = self._replaced_by(pod)
                if track is None and _is_spent(pod):
                    continue
                stay = self._stays[pod.id] = _Stay(track or self._new_track(pod))
                stay.track.team.live += 1
                self._follow(stay, pod, "")

    def finish(self, end_ms: int) -> tuple[list[workload.Job], int]:
        """The jobs, and the number of pods whose run time had to be estimated."""
        self._now_ms = self._history.end_ms = end_ms
        for stay in self._stays.values():
            self._stop(stay, RunOutcome.CUT_OFF)
        known = {track: run_ms for team in self._teams for track, run_ms in _run_times(team)}
        estimates = _Estimates(known)
        jobs = []
        for team in self._teams:
            pods = tuple(
                workload.Pod(_with_gang(track), known[track])
                if track in known
                else workload.Pod(_with_gang(track), estimates.of(track), _cancel_ms(track))
                for track in team.tracks
            )
            team.record.submit_ms = min(pod.event.time_ms for pod in pods)
            jobs.append(workload.Job(team.record.name, pods, _is_lockstep(team)))
        return jobs, sum(len(job.pods) for job in jobs) - len(known)

    def _unique(self, id_: str, name: str) -> str:
        """Under another policy, the bearers of one id may overlap."""
        self._uses[id_] += 1
        return name if self._uses[id_] == 1 else f"{name[:300]}~{self._uses[id_]}"

    def _new_track(self, pod: ReadOnlyPod) -> _Track:
        team = self._gangs.get(pod.gang.id) if pod.gang else None
        if team is None or not team.live:
            name = f"{len(self._teams)}:{pod.gang.title if pod.gang else pod.title}"
            team = _Team(JobRecord(name, pod.event.queue, self._now_ms, 0))
            self._teams.append(team)
            self._history.jobs.append(team.record)
            if pod.gang and pod.event.gang:
                team.gang_name = self._unique(pod.gang.unit, pod.event.gang.name)
                self._gangs[pod.gang.id] = team
        track = _Track(team, self._submission(pod, self._unique(pod.id, pod.event.uid)), pod.id)
        if pod.node is not None and pod.started_ms is not None and self._was_running(pod):
            started_ms = min(pod.started_ms, self._now_ms)
            place = {"node": pod.node.name, "node_cluster": pod.node.cluster * pod.is_job}
            track.event = replace(track.event, started_ms=started_ms, **place)
        team.tracks.append(track)
        return track

    def _was_running(self, pod: ReadOnlyPod) -> bool:
        """Whether it began before the recording could see it wait.

        In a dry run, another scheduler may bind a new pod before the bridge first reports it.
        """
        if pod.placement and pod.since_ms == self._now_ms and not pod.event.node:
            return False
        since_ms = self._watched_since_ms.get(pod.event.cluster, self._now_ms)
        return pod.is_job or pod.age_ms < since_ms

    def _submission(self, pod: ReadOnlyPod, uid: str) -> PodEvent:
        return replace(
            unversioned(pod.event, self._now_ms),
            uid=uid,
            phase=Phase.RUNNING,  # so that a disruption budget covers it once it has started
            node="",
            node_cluster="",
            created_ms=pod.age_ms or min(self._now_ms, 1),
            started_ms=0,
            terminating_ms=0,
        )

    def _follow(self, stay: _Stay, pod: ReadOnlyPod, cause: str) -> None:
        track, team = stay.track, stay.track.team
        if pod.gang and pod.gang.minimum is not None:
            team.minimum = pod.gang.minimum
        # A pod whose gates are lifted, or whose requests are mended, counts as submitted then.
        if track.began_ms is None and not track.event.node and track.event.shape != pod.event.shape:
            track.event = self._submission(pod, track.event.uid)
        key = (pod.node.id, pod.placement) if pod.node and pod.started_ms is not None else None
        if stay.run and stay.run.key != key:
            self._stop(stay, RunOutcome.PREEMPTED, cause)
        if key and not stay.run:
            self._start(stay, _Run(key, self._now_ms, pod.profile.shape.requests))
        stay.preempted = pod.state is PodState.PREEMPTED
        if stay.preempted and pod.event.terminating_ms:
            track.timed_out = cause == Cause.TIMED_OUT
            self._vacate(stay, pod)

    def _start(self, stay: _Stay, run: _Run) -> None:
        track, record = stay.track, stay.track.team.record
        stay.run = run
        arrived_running = track.began_ms is None and track.event.node
        track.began_ms = (arrived_running and track.event.started_ms) or self._now_ms
        if record.start_ms is None:
            record.start_ms = self._now_ms
        self._history.allocated[record.queue].add(self._now_ms, run.requests, 1)

    def _stop(self, stay: _Stay, outcome: RunOutcome, cause: str = "") -> None:
        run, track, job = stay.run, stay.track, stay.track.team.record
        if run is None or track.began_ms is None:
            return
        stay.run = None
        if cause == Cause.TIMED_OUT:
            outcome, track.timed_out, job.timed_out = RunOutcome.TIMED_OUT, True, True
        track.longest_ms = max(track.longest_ms, self._now_ms - min(track.began_ms, run.since_ms))
        self._history.allocated[job.queue].add(self._now_ms, run.requests, -1)
        times = run.since_ms, self._now_ms
        self._history.runs.append(
            Run(job.name, job.queue, run.key[0], *times, outcome, cause, run.requests)
        )

    def _end(
        self, ledger: LedgerView, pod: ReadOnlyPod, ending: PodEvent | None, cause: str
    ) -> None:
        stay = self._stays.pop(pod.id)
        track, run = stay.track, stay.run
        track.team.live -= 1
        succeeded = ending is not None and ending.phase is Phase.SUCCEEDED
        evicted = stay.preempted and not (succeeded and pod.is_job)
        lost = run and not succeeded and run.key[0] not in ledger.nodes
        if evicted or lost:
            self._stop(stay, RunOutcome.PREEMPTED, cause if evicted else Cause.NODE_GONE)
            self._vacate(stay, pod)
        else:
            self._stop(stay, RunOutcome.FINISHED)
        if track.pod_id == pod.id:
            track.end_ms, track.finished = self._now_ms, bool(run) and not (evicted or lost)

    def _vacate(self, stay: _Stay, pod: ReadOnlyPod) -> None:
        if not stay.replaceable:
            stay.replaceable = True
            self._vacancies[_role(pod)].append((self._now_ms, stay.track))

    def _replaced_by(self, pod: ReadOnlyPod) -> _Track | None:
        vacancies = self._vacancies.get(_role(pod))
        while vacancies:
            since_ms, track = vacancies.popleft()
            # A workload that is resumed after it timed out is new work.
            resumed = track.timed_out and not _is_spent(pod)
            if self._now_ms - since_ms <= _REPLACED_WITHIN_MS and not resumed:
                track.pod_id, track.end_ms = pod.id, None
                return track
        return None


def _role(pod: ReadOnlyPod) -> object:
    event = pod.event
    return event.cluster, event.namespace, event.owner or event.name, pod.profile.shape.key


def _is_spent(pod: ReadOnlyPod) -> bool:
    """It waits for ever, since it or the pod that it replaces has timed out."""
    return pod.node is None and pod.memory is not None and pod.memory.timed_out


def _cancel_ms(track: _Track) -> int | None:
    """The end that follows a time-out is no wish of its owner's."""
    return None if track.timed_out else track.end_ms


def _is_lockstep(team: _Team) -> bool:
    return (team.minimum or 0) >= len(team.tracks)


def _run_times(team: _Team) -> Iterable[tuple[_Track, int]]:
    """Of the pods that finished. A rigid gang's work starts over when its last member does."""
    starts = sorted(track.began_ms for track in team.tracks if track.began_ms is not None)
    for track in team.tracks:
        if track.finished and track.began_ms is not None and track.end_ms is not None:
            began_ms = track.began_ms
            if _is_lockstep(team) and began_ms != (track.event.started_ms or None):
                began_ms = max(began_ms, starts[max(bisect_left(starts, track.end_ms) - 1, 0)])
            yield track, track.end_ms - began_ms


def _with_gang(track: _Track) -> PodEvent:
    team, spec = track.team, track.event.gang
    if spec is None or not team.gang_name:
        return track.event
    minimum = spec.minimum if spec.minimum or spec.size else team.minimum or 0
    return replace(track.event, gang=replace(spec, name=team.gang_name, minimum=minimum))


class _Estimates:
    """Run times for the pods that didn't finish."""

    def __init__(self, known: Mapping[_Track, int]) -> None:
        self._all = sorted(known.values())
        self._by_queue: defaultdict[str, list[int]] = defaultdict(list)
        for track in sorted(known, key=known.__getitem__):
            self._by_queue[track.team.record.queue].append(known[track])

    def of(self, track: _Track) -> int | None:
        """The median of the longer runs in its queue, or else in the pool; failing both, none.

        A run that timed out gets twice its length instead: with no limit, it must still end.
        """
        for times_ms in (self._by_queue[track.team.record.queue], self._all):
            first = bisect_right(times_ms, track.longest_ms)
            if first < len(times_ms):
                return times_ms[(first + len(times_ms)) // 2]
        return 2 * track.longest_ms if track.timed_out else None
