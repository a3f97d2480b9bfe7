"""All gangs, and the successes that count toward their minimums."""

from collections.abc import Iterator, Mapping

import msgspec

from fairtide.ledger.state.objects import Gang, Pod
from fairtide.ledger.state.replacements import Replacements
from fairtide.model.events import (
    NO_CLUSTER,
    GroupEvent,
    Phase,
    PodEvent,
    SyncEvent,
    gang_id,
    run_id,
)
from fairtide.model.state import GangRecord, Success, version_of


def _predates(event: PodEvent, gang: Gang) -> bool:
    """Whether the event is a late one, from before a member succeeded."""
    successes = gang.succeeded.values()
    return bool(event.version) and any(version_of(event) < version_of(each) for each in successes)


class GangTable:
    """All gangs."""

    def __init__(self, replacements: Replacements) -> None:
        self.by_id: dict[str, Gang] = {}
        self.broken: set[Gang] = set()  # as of the end of the last round
        self.touched: set[Gang] = set()
        self._unsettled: set[Gang] = set()
        self._gang_of_success: dict[str, Gang] = {}
        self._runs: dict[str, set[Gang]] = {}  # by the id of the group that they share
        self._replacements = replacements
        self._interrupted: set[Gang] = set()  # without pods, until preempted ones are replaced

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
            if group_id := id_.rpartition("#")[0]:
                self._runs.setdefault(group_id, set()).add(gang)
        self.touch(gang)
        return gang

    def note_group(self, group_id: str) -> None:
        """A group has changed."""
        self.get(group_id)
        for gang in self._runs.get(group_id, ()):
            self.touch(gang)

    def of(self, event: PodEvent) -> Gang | None:
        """The gang that an event names."""
        if event.gang is None:
            return None
        group_id = gang_id(event.cluster, event.namespace, event.gang.name)
        return self.get(run_id(group_id, event.gang_run))

    def of_success(self, pod_id: str, event: PodEvent) -> Gang | None:
        """One that is counted stays where it is: a new list may name its run only later."""
        return self._gang_of_success.get(pod_id) or self.of(event)

    def join(self, pod: Pod, *, is_new: bool) -> None:
        """Make a pod a member of the gang that it names, which is a new one if the last is over."""
        gang = pod.gang = self.of(pod.event)
        if gang is not None:
            if is_new and gang.over and not _predates(pod.event, gang):
                gang.broken_since_ms = None
                if pod.event.owner not in self._returning_owners(gang):
                    for pod_id in list(gang.succeeded):
                        self.forget_success(pod_id)
            gang.members.add(pod)

    def bring_successes(self, pod: Pod) -> None:
        """An owner's successes follow its pods, when they become a gang apart or stop being one."""
        event, gang = pod.event, pod.gang
        if gang is None or event.gang is None:
            return
        group_id = gang_id(event.cluster, event.namespace, event.gang.name)
        other = self.by_id.get(run_id(group_id, "" if event.gang_run else event.owner))
        if other is not None and other is not gang:
            for success in [each for each in other.succeeded.values() if each.owner == event.owner]:
                self.restore_success(gang, success)

    def _returning_owners(self, gang: Gang) -> set[str]:
        """Those that will replace preempted pods, but not the ones that succeeded."""
        owners = {success.owner for success in gang.succeeded.values()}
        return {owner for owner in owners if self._replacements.are_due(gang.id, owner)}

    def note_end(
        self, pod_id: str, event: PodEvent, succeeded_in: Gang | None, last_known: PodEvent
    ) -> None:
        """Count a member's success, or note that a member that succeeded is gone, or is lost."""
        if event.phase is Phase.FAILED and event.deleted:
            self.forget_success(pod_id)
        elif gang := succeeded_in or self._gang_of_success.get(pod_id):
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
        """Review the gangs that changed, and drop those whose pods are all gone for good."""
        over, self._interrupted = self._interrupted, set()
        while self._unsettled:
            gang = self._unsettled.pop()
            gang.revision += 1
            gang.review(groups)
            if gang.over:
                over.add(gang)
            else:
                over.discard(gang)
        for gang in over:
            if self._returning_owners(gang):
                self._interrupted.add(gang)
            else:
                self._drop(gang)

    def _drop(self, gang: Gang) -> None:
        del self.by_id[gang.id]
        for pod_id in gang.succeeded:
            del self._gang_of_success[pod_id]
        if group_id := gang.id.rpartition("#")[0]:
            self._runs[group_id].remove(gang)
            if not self._runs[group_id]:
                del self._runs[group_id]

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
