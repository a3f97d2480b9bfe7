"""A gang that had placeholders, as one that the simulator can run.

When its later members come depends on when it starts, so their recorded times won't do. Those that
make its minimum are there from the first, in their placeholders' stead: they take the same room for
as long. The others come as long after its start as they did.
"""

from collections import Counter

from msgspec.structs import replace

from fairtide.audit.what_if.teams import Team, Terms, Track
from fairtide.simulation.history import History


def unstage(team: Team, history: History) -> list[Track]:
    """The team's tracks that are to be simulated, each changed as need be."""
    placeholders = [track for track in team.tracks if track.is_placeholder]
    members = [track for track in team.tracks if not track.is_placeholder]
    if not placeholders:
        # If its start was held back, so were the pods that came as others ended.
        if not any(track.was_queued for track in members):
            for track in members:
                track.after_start_ms = None
        return members
    # A placeholder whose pod never came runs as that pod. The latest of them tell most.
    stand_ins = sorted(placeholders, key=lambda track: (track.handed_over, -track.event.time_ms))
    needed = _quorum([*members, *stand_ins], team.terms or Terms(0, {}))
    sent_ms = min(track.event.time_ms for track in placeholders)
    for track in needed:
        _bring_forward(track, sent_ms, history)
    return [*members, *(track for track in needed if track.is_placeholder)]


def _quorum(by_preference: list[Track], terms: Terms) -> list[Track]:
    lacks = Counter(terms.roles)
    any_role, chosen = terms.minimum - lacks.total(), []
    for track in by_preference:
        if lacks[track.role] > 0:
            lacks[track.role] -= 1
            chosen.append(track)
        elif any_role > 0:
            any_role -= 1
            chosen.append(track)
    return chosen


def _bring_forward(track: Track, time_ms: int, history: History) -> None:
    event, track.after_start_ms = track.event, None
    if event.time_ms > time_ms:
        track.event = replace(event, time_ms=time_ms, created_ms=min(event.created_ms, time_ms))
    if track.kept_since_ms is not None and not track.is_placeholder:
        track.began_ms = track.kept_since_ms
        if (at := track.last_run) is not None:
            history.runs[at] = replace(history.runs[at], start_ms=track.kept_since_ms)
