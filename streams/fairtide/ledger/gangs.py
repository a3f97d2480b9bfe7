"""Gangs: their members, their minimum, and whether they have fallen below it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import msgspec

from fairtide.ledger.pods import STAYING, Pod
from fairtide.ledger.profiles import Blocked
from fairtide.ledger.versions import version_of
from fairtide.model.events import NO_CLUSTER, GroupEvent, PodEvent, SyncEvent
from fairtide.model.reasons import Wait
from fairtide.model.state import GangRecord, Success

if TYPE_CHECKING:
    from fairtide.ledger.lines import Line


def gang_id(cluster: str, namespace: str, name: str) -> str:
    """A gang's pool-wide id, which is its `PodGroup`'s too."""
    return f"{cluster}/{namespace}/{name}"


class Gang:
    """It exists until all its pods are gone."""

    __slots__ = (
        "_credit", "active", "age_ms", "broken_since_ms", "id", "lines", "members", "minimum",
        "problem", "revision", "senior", "succeeded", "uniform_label",
    )  # fmt: skip

    def __init__(self, id_: str) -> None:
        self.id = id_
        self.succeeded: dict[str, Success] = {}
        self.broken_since_ms: int | None = None
        self.members: set[Pod] = set()
        self.active: set[Pod] = set()  # on a node, and staying
        self.lines: set[Line] = set()
        self.minimum: int | None = None  # unknown while its PodGroup is
        self.uniform_label = ""
        self.age_ms = 0
        self.senior: Pod | None = None  # the oldest active member, or else the oldest
        self._credit = 0  # the successes that count toward the minimum
        self.problem: Blocked | None = None
        self.revision = 0  # rises when it is touched, and again when it is reviewed

    @property
    def title(self) -> str:
        """`namespace/name`."""
        return self.id.partition("/")[2]

    @property
    def unit(self) -> str:
        """Its id among those of pods, as holds name it."""
        return f"gang:{self.id}"

    @property
    def missing(self) -> int:
        """How many more must run for it to reach its minimum. Negative if it has some to spare."""
        if self.minimum is None:
            return len(self.members) - len(self.active)
        return self.minimum - len(self.active) - self._credit

    @property
    def broken(self) -> bool:
        """Whether it holds room while below its minimum."""
        return self.minimum is not None and bool(self.active) and self.missing > 0

    @property
    def over(self) -> bool:
        """Whether all its pods are gone."""
        return not self.members and all(success.gone for success in self.succeeded.values())

    def review(self, group: GroupEvent | None) -> None:
        """Work out its settings from its members."""
        members = [p for p in self.members if p.presence is STAYING] or [*self.members]
        if not members:
            return
        # A member that runs has the say, so that a newcomer can't get the gang released.
        senior = self.senior = min(self.active or members, key=lambda pod: pod.seniority)
        spec = senior.event.gang
        assert spec is not None
        self.age_ms = min(pod.age_ms for pod in self.members)
        self.uniform_label = spec.uniform_label
        self.minimum = spec.minimum or spec.size or (group.minimum if group else None)
        self._credit = self._count_successes(spec.size or self.minimum or 0)
        self.problem = None
        if disagreement := _disagreement(members):
            self.problem = Blocked(Wait.GANG_MISMATCH, disagreement)
        elif self.minimum is None:
            self.problem = Blocked(Wait.GANG_GROUP_MISSING, self.title)
        elif 0 < spec.size < spec.minimum:
            self.problem = Blocked(Wait.INVALID, "the gang's minimum is above its size")

    def _count_successes(self, size: int) -> int:
        """Leave out a whole earlier run by another controller, such as a CronJob's last Job."""
        owners = {pod.event.owner for pod in self.members} if self.succeeded else set()
        by_owner = Counter(success.owner for success in self.succeeded.values())
        return sum(n for owner, n in by_owner.items() if not owner or owner in owners or n < size)


def _predates(event: PodEvent, gang: Gang) -> bool:
    """Whether the event is a late one, from before a member succeeded."""
    successes = gang.succeeded.values()
    return bool(event.version) and any(version_of(event) < version_of(each) for each in successes)


def _disagreement(members: list[Pod]) -> str:
    if len({pod.event.queue for pod in members}) > 1:
        return "on their queue"
    if len({pod.profile.priority for pod in members}) > 1:
        return "on their priority"
    settings = {
        (spec.size, spec.minimum or spec.size, spec.uniform_label)
        for pod in members
        if (spec := pod.event.gang)
    }
    return "on the gang's size, minimum or uniform label" if len(settings) > 1 else ""


class GangTable:
    """All gangs."""

    def __init__(self) -> None:
        self.by_id: dict[str, Gang] = {}
        self.broken: set[Gang] = set()  # as of the end of the last round
        self.touched: set[Gang] = set()
        self._unsettled: set[Gang] = set()
        self._gang_of_success: dict[str, Gang] = {}

    def touch(self, gang: Gang) -> None:
        """Something about the gang changed in this round."""
        gang.revision += 1
        self.touched.add(gang)
        self._unsettled.add(gang)

    def get(self, id_: str) -> Gang:
        """The gang with this id, made if need be."""
        gang = self.by_id.get(id_)
        if gang is None:
            gang = self.by_id[id_] = Gang(id_)
        self.touch(gang)
        return gang

    def of(self, event: PodEvent) -> Gang | None:
        """The gang that an event names."""
        if event.gang is None:
            return None
        return self.get(gang_id(event.cluster, event.namespace, event.gang.name))

    def join(self, pod: Pod, *, is_new: bool) -> None:
        """Make a pod a member of the gang that it names, which is a new one if the last is over."""
        gang = pod.gang = self.of(pod.event)
        if gang is not None:
            if is_new and gang.over and not _predates(pod.event, gang):
                gang.broken_since_ms = None
                for pod_id in list(gang.succeeded):
                    self.forget_success(pod_id)
            gang.members.add(pod)

    def note_end(
        self, pod_id: str, event: PodEvent, succeeded_in: Gang | None, last_known: PodEvent
    ) -> None:
        """Count a member's success, or note that a member that succeeded is gone."""
        if gang := succeeded_in or self._gang_of_success.get(pod_id):
            gone = event.deleted or event.cluster == NO_CLUSTER
            owner = gang.succeeded[pod_id].owner if succeeded_in is None else last_known.owner
            self.restore_success(gang, Success(pod_id, event.epoch, event.version, gone, owner))

    def restore_success(self, gang: Gang, success: Success) -> None:
        """Count a success toward a gang's minimum, and toward no other's."""
        self.forget_success(success.pod_id)
        gang.succeeded[success.pod_id] = success
        self._gang_of_success[success.pod_id] = gang
        self.touch(gang)

    def forget_success(self, pod_id: str) -> None:
        """The pod runs again."""
        if gang := self._gang_of_success.pop(pod_id, None):
            del gang.succeeded[pod_id]
            self.touch(gang)

    def sync(self, event: SyncEvent) -> None:
        """Members that succeeded and that a full list lacked are gone."""
        for pod_id, gang in self._gang_of_success.items():
            success = gang.succeeded[pod_id]
            if pod_id.startswith(f"{event.cluster}/") and version_of(success) < version_of(event):
                gang.succeeded[pod_id] = msgspec.structs.replace(success, gone=True)
                self.touch(gang)

    def settle(self, groups: Mapping[str, GroupEvent]) -> None:
        """Review the gangs that changed, and drop those whose pods are all gone."""
        while self._unsettled:
            gang = self._unsettled.pop()
            gang.revision += 1
            gang.review(groups.get(gang.id))
            if gang.over:
                del self.by_id[gang.id]
                for pod_id in gang.succeeded:
                    del self._gang_of_success[pod_id]

    def end_round(self, now_ms: int) -> None:
        """Start or stop each touched gang's time below its minimum."""
        for gang in self.touched:
            if gang.broken:
                self.broken.add(gang)
                if gang.broken_since_ms is None:
                    gang.broken_since_ms = now_ms
            else:
                self.broken.discard(gang)
                gang.broken_since_ms = None
        self.touched = set()

    def dump(self) -> Iterator[GangRecord]:
        """The gangs that are more than their live members."""
        for id_, gang in sorted(self.by_id.items()):
            if gang.succeeded or gang.broken_since_ms is not None:
                succeeded = tuple(success for _, success in sorted(gang.succeeded.items()))
                yield GangRecord(id=id_, succeeded=succeeded, broken_since_ms=gang.broken_since_ms)
