"""Teams as the simulator's jobs: how long each pod needs to run, and what its gang needs."""

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from fairtide.audit.what_if.staging import unstage
from fairtide.audit.what_if.teams import Team, Terms, Track
from fairtide.model.events import GroupEvent, PodEvent
from fairtide.simulation.history import History
from fairtide.simulation.workload import SOURCE, Job, Pod


class Jobs(NamedTuple):
    jobs: list[Job]
    groups: list[GroupEvent]  # of the gangs that have a minimum for each role
    estimated_pods: int  # those whose run time the log doesn't show


def jobs_of(teams: Iterable[Team], history: History) -> Jobs:
    """It enters the jobs in the history. Placeholders alone are none."""
    casts = {
        team: unstage(team, history)
        for team in teams
        if not all(track.is_placeholder for track in team.tracks)
    }
    for team, tracks in casts.items():
        _ask_no_more_than_it_had(team, tracks)
    known = {
        track: run_ms
        for team, tracks in casts.items()
        for track, run_ms in _run_times(team, tracks)
    }
    estimates = _Estimates({track: ms for track, ms in known.items() if not track.is_placeholder})
    jobs, groups, estimated_pods = [], list[GroupEvent](), 0
    for team, tracks in casts.items():
        pods = tuple(
            Pod(_with_gang(track), known[track], after_start_ms=track.after_start_ms)
            if track in known
            else Pod(
                _with_gang(track),
                estimates.of(track),
                _cancel_ms(track),
                after_start_ms=track.after_start_ms,
            )
            for track in tracks
        )
        estimated_pods += sum(not (track in known or track.is_placeholder) for track in tracks)
        team.record.submit_ms = min(pod.event.time_ms for pod in pods)
        history.jobs.append(team.record)
        jobs.append(Job(team.record.name, pods, _is_lockstep(team, tracks), team.record.queue))
        groups += _group(team, pods[0].event)
    return Jobs(jobs, groups, estimated_pods)


def _ask_no_more_than_it_had(team: Team, tracks: Sequence[Track]) -> None:
    """A gang can run with fewer than its minimum, if others succeeded before it was seen."""
    if team.record.start_ms is not None and team.terms and team.terms.minimum > len(tracks):
        team.terms = Terms(len(tracks), {})
        for track in tracks:
            if gang := track.event.gang:
                track.event = replace(track.event, gang=replace(gang, size=len(tracks), minimum=0))


def _cancel_ms(track: Track) -> int | None:
    """The end that follows a time-out is no wish of its owner's."""
    return None if track.timed_out else track.end_ms


def _is_lockstep(team: Team, tracks: Sequence[Track]) -> bool:
    return team.terms is not None and team.terms.minimum >= len(tracks)


def _run_times(team: Team, tracks: Sequence[Track]) -> Iterator[tuple[Track, int]]:
    """Of the pods that finished. A rigid gang's work starts over when its last member does."""
    starts = sorted(track.began_ms for track in tracks if track.began_ms is not None)
    for track in tracks:
        if track.finished and track.began_ms is not None and track.end_ms is not None:
            began_ms = track.began_ms
            if _is_lockstep(team, tracks) and began_ms != (track.event.started_ms or None):
                began_ms = max(began_ms, starts[max(bisect_left(starts, track.end_ms) - 1, 0)])
            yield track, track.end_ms - began_ms


def _with_gang(track: Track) -> PodEvent:
    """Each team has a gang name of its own, so it needs no run."""
    team, event, spec = track.team, track.event, track.event.gang
    if spec is None or not team.gang_name:
        return event
    if event.shape and event.shape.placeholder:
        event = replace(event, shape=replace(event.shape, placeholder=False))
    minimum = spec.minimum if spec.minimum or spec.size or not team.terms else team.terms.minimum
    return replace(event, gang=replace(spec, name=team.gang_name, minimum=minimum), gang_run="")


def _group(team: Team, member: PodEvent) -> Iterator[GroupEvent]:
    if team.gang_name and team.terms and team.terms.roles:
        yield GroupEvent(
            source=SOURCE,
            time_ms=team.record.submit_ms,
            cluster=member.cluster,
            namespace=member.namespace,
            name=team.gang_name,
            minimum=team.terms.minimum,
            roles=team.terms.roles,
        )


class _Estimates:
    """Run times for the pods that didn't finish."""

    def __init__(self, known: Mapping[Track, int]) -> None:
        self._all = sorted(known.values())
        self._by_queue: defaultdict[str, list[int]] = defaultdict(list)
        for track in sorted(known, key=known.__getitem__):
            self._by_queue[track.team.record.queue].append(known[track])

    def of(self, track: Track) -> int | None:
        """The median of the longer runs in its queue, or else in the pool; failing both, none.

        A run that timed out gets twice its length instead: with no limit, it must still end.
        """
        for times_ms in (self._by_queue[track.team.record.queue], self._all):
            first = bisect_right(times_ms, track.longest_ms)
            if first < len(times_ms):
                return times_ms[(first + len(times_ms)) // 2]
        return 2 * track.longest_ms if track.timed_out else None
