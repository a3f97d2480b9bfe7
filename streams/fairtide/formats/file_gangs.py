"""The gangs of the pods in some files, where all that will ever be known is there at once."""

from collections import Counter
from collections.abc import Iterator

from msgspec.structs import replace

from fairtide.formats.metadata import Origin
from fairtide.formats.pods import Reading
from fairtide.formats.references import References
from fairtide.formats.roster import Roster
from fairtide.formats.words import some_of
from fairtide.model.events import NO_CLUSTER, GangSpec, GroupEvent, NamedEvent, Phase, PodEvent

_NAMED = 3


class FileGangs:
    """Pods whose workload isn't in the files stand for all of it."""

    def __init__(self, origin: Origin, references: References) -> None:
        self.notes: list[str] = []
        self._origin = origin
        self._roster = Roster(origin, references)
        self.note_group = self._roster.note_group
        self._of_unseen: dict[tuple[str, str], dict[str, Reading]] = {}  # by gang, then uid
        self._taken_for_no_gang: dict[str, None] = {}

    def put(self, reading: Reading) -> PodEvent:
        """Returns the pod's event so far."""
        event, unseen = reading.event, reading.lineage.unseen
        self._roster.put(reading)
        if event.gang and unseen and (unseen.kind.gang or not reading.membership.is_marked):
            self._of_unseen.setdefault((event.namespace, event.gang.name), {})[event.uid] = reading
        elif unseen and not (event.gang or event.node or event.ended):
            self._taken_for_no_gang[f"{unseen.kind.kind} {event.namespace}/{unseen.name}"] = None
        return event

    def completed(
        self, events: list[NamedEvent | PodEvent], now_ms: int
    ) -> list[NamedEvent | PodEvent]:
        """The events, with groups before them and placeholders after."""
        amended = {each.event.uid: each.event for each in self._standing_for_workloads()}
        if titles := list(self._taken_for_no_gang):
            self.notes.append(
                "these workloads aren't in the files, so each is taken to be no gang: "
                f"{some_of(titles, _NAMED)}"
            )
        said = [each for each in self._roster.settle() if isinstance(each, GroupEvent | PodEvent)]
        said = [replace(each, time_ms=now_ms) for each in said]
        groups = [each for each in said if isinstance(each, GroupEvent)]
        if self._origin.jobs:
            groups += [replace(each, cluster=NO_CLUSTER) for each in groups]
        own = (
            self._roster.with_run(amended.get(each.uid, each))
            if isinstance(each, PodEvent) and each.gang
            else each
            for each in events
        )
        return [*groups, *own, *(each for each in said if isinstance(each, PodEvent))]

    def _standing_for_workloads(self) -> Iterator[Reading]:
        """Each gang has its workers' priority and, if no marker gives one, the size that it has."""
        titles = []
        for (namespace, name), by_uid in self._of_unseen.items():
            members = list(by_uid.values())
            counted = [
                each.event
                for each in members
                if each.event.phase is not Phase.FAILED and not each.event.terminating_ms
            ]
            shapes = [each.event.shape for each in members if each.event.shape]
            commonest = Counter((shape.priority, shape.priority_class) for shape in shapes)
            priority, priority_class = max(commonest, key=lambda key: (commonest[key], -key[0]))
            if not members[0].membership.is_marked:
                titles.append(f"{namespace}/{name}")
            for member in members:
                event = member.event
                assert event.shape is not None
                shape = replace(event.shape, priority=priority, priority_class=priority_class)
                gang = (
                    event.gang
                    if member.membership.is_marked
                    else GangSpec(name, max(1, len(counted)))
                )
                amended = member._replace(event=replace(event, shape=shape, gang=gang))
                self._roster.put(amended)
                yield amended
        if titles:
            self.notes.append(
                "these workloads aren't in the files, so each is taken to be a gang of the pods "
                f"that are: {some_of(titles, _NAMED)}"
            )
