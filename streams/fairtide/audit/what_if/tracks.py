"""Following Fairtide's pods through a log: when each was submitted, and how long it needs to run.

A controller replaces a pod that was evicted or lost its node, where the simulator runs the same pod
again. So a *track* is a pod together with its replacements. A placeholder has a track too, and
counts as running while it keeps room beside a member that does.
"""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from fairtide.audit.what_if.jobs import Jobs, jobs_of
from fairtide.audit.what_if.spells import Spells, is_made_up
from fairtide.audit.what_if.teams import Team, Terms, Track
from fairtide.core import Changed, LedgerView, ReadOnlyPod
from fairtide.formats import kueue
from fairtide.formats.placeholders import REST
from fairtide.model.events import (
    DRY_RUN_SOURCE,
    GroupEvent,
    ObjectEvent,
    ObjectKind,
    Phase,
    PodEvent,
    gang_id,
)
from fairtide.model.policy import HOUR_MS, SECOND_MS
from fairtide.model.quantity import Quantities
from fairtide.model.queue_aliases import queue_for
from fairtide.model.reasons import Cause
from fairtide.model.rows import PodState
from fairtide.simulation import workload
from fairtide.simulation.history import History, JobRecord, Run, RunOutcome

_REPLACED_WITHIN_MS = HOUR_MS

_Event = TypeVar("_Event", bound=ObjectEvent)


def unversioned(event: _Event, time_ms: int) -> _Event:
    """The event as the simulator sends it."""
    return replace(event, source=workload.SOURCE, time_ms=time_ms, epoch=0, version=0)


class _Run(NamedTuple):
    key: tuple[str, str]  # node and placement
    since_ms: int  # no earlier than the recording
    requests: dict[str, str]


@dataclass(slots=True)
class _Stay:
    """One of the ledger's pods."""

    track: Track
    gang_id: str
    run: _Run | None = None
    preempted: bool = False
    replaceable: bool = False


class _Vacancy(NamedTuple):
    since_ms: int
    track: Track
    pod_id: str  # that left it


class Tracks:
    """Fills in a history of what happened, as the simulator would have.

    Jobs count for the queues that `aliases` give them or, with None, for those that they were in.
    """

    def __init__(
        self,
        history: History,
        charged: Callable[[Quantities, str], Quantities],
        aliases: Mapping[str, str] | None,
    ) -> None:
        self._history, self._charged, self._aliases = history, charged, aliases
        self._spells = Spells()
        self._now_ms = history.start_ms
        self._teams: list[Team] = []
        self._gangs: dict[str, Team] = {}
        self._members: Counter[str] = Counter()  # of the ledger's gangs
        self._groups: dict[str, GroupEvent] = {}  # the last of each, though it may be gone
        self._stays: dict[str, _Stay] = {}
        self._vacancies: defaultdict[object, deque[_Vacancy]] = defaultdict(deque)
        self._turned: dict[Team, None] = {}  # that have started or stopped in this round
        self._causes: dict[str, str] = {}  # of each pod's last preemption or withdrawal
        self._uses: Counter[str] = Counter()
        self._watched_since_ms: dict[str, int] = {}

    @property
    def all_ended(self) -> bool:
        return all(stay.track.is_placeholder for stay in self._stays.values())

    def take(self, ledger: LedgerView, changed: Changed) -> None:
        """The pods that a round touched. Those that go come first, as others may replace them."""
        self._now_ms = ledger.now_ms
        endings, causes = changed.endings, self._causes
        causes |= changed.causes
        for cluster in ledger.clusters():
            self._watched_since_ms.setdefault(cluster, self._now_ms)
        for (kind, id_), event in changed.objects.items():
            if kind is ObjectKind.GROUP and isinstance(event, GroupEvent):
                self._groups[id_] = event
        own = [pod for pod in changed.pods.values() if not pod.profile.shape.foreign]
        self._regroup(own)
        for pod in own:
            if stay := self._stays.get(pod.id):
                if pod.state is PodState.ENDED or pod.id in endings:
                    self._end(ledger, pod, endings.get(pod.id), causes.pop(pod.id, ""))
                else:
                    self._follow(stay, pod, causes.get(pod.id, ""))
        for pod in own:
            if pod.id not in self._stays and pod.state is not PodState.ENDED:
                self._meet(pod)
        self._follow_placeholders(ledger)

    def finish(self, end_ms: int) -> Jobs:
        self._now_ms = self._history.end_ms = end_ms
        for stay in self._stays.values():
            self._stop(stay, RunOutcome.CUT_OFF)
        self._spells.finish()
        return jobs_of(self._teams, self._history)

    def _unique(self, id_: str, name: str) -> str:
        """Under another policy, the bearers of one id may overlap."""
        self._uses[id_] += 1
        return name if self._uses[id_] == 1 else f"{name[:300]}~{self._uses[id_]}"

    def _meet(self, pod: ReadOnlyPod) -> None:
        track = None if is_made_up(pod.event) else self._replaced_by(pod)
        if track is None and _is_spent(pod):
            return
        if track and pod.gang:
            self._continue_in(track.team, pod.gang.id)
        stay = self._stays[pod.id] = _Stay(track or self._new_track(pod), _gang_id(pod))
        self._members[stay.gang_id] += 1
        self._follow(stay, pod, "")

    def _live_team(self, gang: str) -> Team | None:
        return self._gangs.get(gang) if self._members[gang] else None

    def _team_of(self, pod: ReadOnlyPod) -> Team:
        if team := self._live_team(_gang_id(pod)):
            return team
        name = f"{len(self._teams)}:{pod.gang.title if pod.gang else pod.title}"
        team = Team(JobRecord(name, self._queue_of(pod), self._now_ms, 0))
        self._teams.append(team)
        if pod.gang and pod.event.gang:
            team.gang_name = self._unique(f"gang:{_group_id(pod)}", pod.event.gang.name)
            self._gangs[pod.gang.id] = team
        return team

    def _queue_of(self, pod: ReadOnlyPod) -> str:
        return pod.queue_name if self._aliases is None else queue_for(pod.event, self._aliases)

    def _continue_in(self, team: Team, gang: str) -> None:
        """The team's pods are now that gang's, unless it has others. Placeholders come first."""
        other = self._live_team(gang)
        if other is None:
            self._gangs[gang] = team
        elif other is not team and all(track.is_placeholder for track in other.tracks):
            self._gangs[gang] = team
            for track in list(other.tracks):
                _transfer(track, team)

    def _regroup(self, pods: list[ReadOnlyPod]) -> None:
        """A bridge parts the runs of one name only once it has seen that there are several."""
        moved = [
            (stay, pod)
            for pod in pods
            if (stay := self._stays.get(pod.id)) and pod.gang and pod.gang.id != stay.gang_id
        ]
        for stay, _ in moved:
            self._members[stay.gang_id] -= 1
        for stay, pod in sorted(moved, key=lambda each: each[0].track.began_ms is None):
            track, stay.gang_id = stay.track, _gang_id(pod)
            if track.began_ms is None:
                _transfer(track, self._team_of(pod))
                track.event = replace(track.event, gang=pod.event.gang)
                track.after_start_ms = None
            elif track.team.gang_name:
                self._continue_in(track.team, stay.gang_id)
            self._members[stay.gang_id] += 1

    def _new_track(self, pod: ReadOnlyPod) -> Track:
        team = self._team_of(pod)
        track = Track(team, self._submission(pod, self._unique(pod.id, pod.event.uid)), pod.id)
        if team.running and team.running_since_ms is not None:
            track.after_start_ms = self._now_ms - team.running_since_ms or None
        if pod.node is not None and pod.started_ms is not None and self._was_running(pod):
            started_ms = min(pod.started_ms, self._now_ms)
            place = {"node": pod.node.name, "node_cluster": pod.node.cluster * pod.is_job}
            track.event = replace(track.event, started_ms=started_ms, **place)
        team.tracks[track] = None
        self._spells.meet(track, self._now_ms)
        return track

    def _was_running(self, pod: ReadOnlyPod) -> bool:
        """Whether it began before the recording could see it wait.

        In a dry run, another scheduler may bind a new pod before the bridge first reports it.
        """
        if pod.placement and pod.since_ms == self._now_ms and not pod.event.node:
            return False
        since_ms = self._watched_since_ms.get(pod.event.cluster, self._now_ms)
        # Kubernetes rounds the time of creation down to a second.
        return pod.is_job or pod.age_ms < since_ms - since_ms % SECOND_MS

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
            group = self._groups.get(_group_id(pod))
            roles = group.roles if group else {}
            # Room for the rest of `minResources` is in pieces, which its pods don't match.
            if REST not in roles or team.terms is None or REST in team.terms.roles:
                team.terms = Terms(pod.gang.minimum, roles)
        if track.began_ms is None and not track.event.node:
            self._follow_submission(track, pod)
        runs = pod.started_ms is not None
        if track.is_placeholder:
            runs = pod.state is PodState.PLACED and team.running > 0
            track.handed_over = not pod.node and cause == Cause.HANDED_OVER
        key = (pod.node.id, pod.placement) if pod.node and runs else None
        if stay.run and track.is_placeholder and (track.handed_over or not (key or cause)):
            self._stop(stay, RunOutcome.FINISHED)
            track.end_ms, track.finished = self._now_ms, True
        elif stay.run and stay.run.key != key:
            self._stop(stay, RunOutcome.PREEMPTED, cause)
        if key and not stay.run:
            self._start(
                stay, _Run(key, self._now_ms, self._charged(pod.profile.quantities, key[0]))
            )
        # A dry run's victim may end by itself before the bridge has answered that it stays.
        stay.preempted = pod.state is PodState.PREEMPTED and not _is_in_dry_run(pod)
        if stay.preempted and pod.event.terminating_ms:
            track.timed_out = cause == Cause.TIMED_OUT
            self._vacate(stay, pod)

    def _follow_submission(self, track: Track, pod: ReadOnlyPod) -> None:
        """A pod whose gates are lifted, or whose requests are mended, counts as submitted then.

        Not so one that Kueue admits, and gives the selector of a flavor: it has waited all along.
        """
        before, event, record = track.event, pod.event, track.team.record
        if before.shape != event.shape:
            track.event = self._submission(pod, before.uid)
            is_admitted = _is_in_dry_run(pod) and kueue.MANAGED in event.labels
            if track.was_queued or (is_admitted and before.shape and not before.shape.blockers):
                track.date_from(before)
        if (before.queue, before.queue_alias) != (event.queue, event.queue_alias):
            track.event = replace(track.event, queue=event.queue, queue_alias=event.queue_alias)
        if record.start_ms is None:
            record.queue = self._queue_of(pod)

    def _follow_placeholders(self, ledger: LedgerView) -> None:
        """No round touches them when the first of their gang is bound, or the last ends."""
        turned, self._turned = self._turned, {}
        for track in [track for team in turned for track in team.tracks if track.is_placeholder]:
            stay, pod = self._stays.get(track.pod_id), ledger.pods.get(track.pod_id)
            if stay and stay.track is track and pod and pod.node:
                self._follow(stay, pod, "")

    def _start(self, stay: _Stay, run: _Run) -> None:
        track, team, record = stay.track, stay.track.team, stay.track.team.record
        stay.run = run
        if track.is_placeholder:
            team.kept_since_ms, track.end_ms, track.finished = self._now_ms, None, False
        else:
            is_kept = team.kept_since_ms is not None and (
                track.began_ms is None or team.kept_since_ms > track.began_ms
            )
            track.kept_since_ms = team.kept_since_ms if is_kept else None
            team.running += 1
            if team.running == 1:
                team.running_since_ms, self._turned[team] = self._now_ms, None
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
        if not track.is_placeholder:
            track.team.running -= 1
            if not track.team.running:
                self._turned[track.team] = None
        elif outcome is not RunOutcome.PREEMPTED:
            return  # its pod's run will cover this time
        times, track.last_run = (run.since_ms, self._now_ms), len(self._history.runs)
        self._history.runs.append(
            Run(job.name, job.queue, run.key[0], *times, outcome, cause, run.requests)
        )

    def _end(
        self, ledger: LedgerView, pod: ReadOnlyPod, ending: PodEvent | None, cause: str
    ) -> None:
        stay = self._stays.pop(pod.id)
        track, run = stay.track, stay.run
        self._members[stay.gang_id] -= 1
        succeeded = ending is not None and ending.phase is Phase.SUCCEEDED
        if ending is not None and ending.phase is Phase.FAILED and is_made_up(track.event):
            self._spells.cancel(track.event)
        evicted = stay.preempted and not (succeeded and pod.is_job)
        lost = run and not succeeded and run.key[0] not in ledger.nodes
        if evicted or lost:
            self._stop(stay, RunOutcome.PREEMPTED, cause if evicted else Cause.NODE_GONE)
            self._vacate(stay, pod)
        else:
            self._stop(stay, RunOutcome.FINISHED)
        if track.pod_id == pod.id and not (track.is_placeholder and track.finished):
            track.end_ms, track.finished = self._now_ms, bool(run) and not (evicted or lost)

    def _vacate(self, stay: _Stay, pod: ReadOnlyPod) -> None:
        if not stay.replaceable:
            stay.replaceable = True
            for post in _posts(pod, stay.track.team):
                self._vacancies[post].append(_Vacancy(self._now_ms, stay.track, pod.id))

    def _replaced_by(self, pod: ReadOnlyPod) -> Track | None:
        for post in _posts(pod, self._live_team(_gang_id(pod))):
            vacancies = self._vacancies.get(post)
            while vacancies:
                since_ms, track, left_by = vacancies.popleft()
                # A workload that is resumed after it timed out is new work.
                resumed = track.timed_out and not _is_spent(pod)
                is_recent = self._now_ms - since_ms <= _REPLACED_WITHIN_MS
                if is_recent and track.pod_id == left_by and not resumed:
                    track.pod_id, track.end_ms = pod.id, None
                    return track
        return None


def _is_in_dry_run(pod: ReadOnlyPod) -> bool:
    return pod.event.source.startswith(DRY_RUN_SOURCE)


def _gang_id(pod: ReadOnlyPod) -> str:
    return pod.gang.id if pod.gang else ""


def _group_id(pod: ReadOnlyPod) -> str:
    event = pod.event
    return gang_id(event.cluster, event.namespace, event.gang.name if event.gang else "")


def _transfer(track: Track, team: Team) -> None:
    del track.team.tracks[track]
    track.team, team.tracks[track] = team, None


def _posts(pod: ReadOnlyPod, team: Team | None) -> list[object]:
    """What it has in common with its replacement. A new leader's workers have a new owner."""
    event, shape = pod.event, pod.profile.shape
    posts: list[object] = [
        (event.cluster, event.namespace, event.owner or event.name, shape.kin_key)
    ]
    return posts + [(team, shape.kin_key)] * bool(team and shape.role)


def _is_spent(pod: ReadOnlyPod) -> bool:
    """It waits for ever, since it or the pod that it replaces has timed out."""
    return pod.node is None and pod.memory is not None and pod.memory.timed_out
