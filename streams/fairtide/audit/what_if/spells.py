"""The time that a dry run's workload spent without pods, in Kueue's or Volcano's queue.

The bridge reports made-up pods meanwhile. If real ones follow, they are the job, submitted when
the made-up ones were. Otherwise those are, and it never started.
"""

from dataclasses import dataclass, field

from fairtide.audit.what_if.teams import Track
from fairtide.formats.metadata import QUEUED
from fairtide.model.events import PodEvent
from fairtide.model.policy import MINUTE_MS

_CREATED_WITHIN_MS = 10 * MINUTE_MS  # of the first real pod; a later one is no part of the start


def is_made_up(event: PodEvent) -> bool:
    return QUEUED in event.labels


@dataclass(slots=True)
class _Spell:
    first: PodEvent
    made_up: list[Track] = field(default_factory=list)
    to_come: int = 0  # real pods
    admitted_ms: int | None = None


class Spells:
    """The latest of each workload."""

    def __init__(self) -> None:
        self._spells: dict[tuple[str, str, str], _Spell] = {}
        self._replaced: list[Track] = []  # made-up ones that others stand for

    def meet(self, track: Track, now_ms: int) -> None:
        """A new track, which is moved back in time if it is what a workload waited for."""
        key = _key(track.event)
        spell = self._spells.get(key)
        if is_made_up(track.event):
            if spell is None or spell.admitted_ms is not None:
                spell = self._spells[key] = _Spell(track.event)
            # A workload that is changed as it waits gets new ones.
            while spell.made_up and spell.made_up[-1].end_ms is not None:
                self._replaced.append(spell.made_up.pop())
            spell.made_up.append(track)
            track.date_from(spell.first)
        elif spell and not track.event.node:
            if spell.admitted_ms is None:
                spell.admitted_ms, spell.to_come = now_ms, len(spell.made_up)
                self._replaced += spell.made_up
            if spell.to_come and now_ms - spell.admitted_ms <= _CREATED_WITHIN_MS:
                spell.to_come -= not track.is_placeholder
                track.date_from(spell.first)

    def cancel(self, event: PodEvent) -> None:
        """The pod's workload was deleted as it waited, so a later one of its name is another."""
        self._spells.pop(_key(event), None)

    def finish(self) -> None:
        """Take the made-up pods that were replaced out of their teams."""
        for track in self._replaced:
            del track.team.tracks[track]


def _key(event: PodEvent) -> tuple[str, str, str]:
    return event.cluster, event.namespace, event.workload
